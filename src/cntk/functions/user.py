"""Operations that users write in Python."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from cntk import graph
from cntk.core import Value
from cntk.device import cpu
from cntk.functions.function import Function
from cntk.graph import OperandLike, UserNode, Variable
from cntk.runtime import Batch, as_batch, present


class UserFunction(Function):
    """An operation in Python. A subclass defines `infer_outputs`, `forward` and, to be trained through, `backward`.

    With one output, `forward(arguments, device, outputs_to_retain)` returns a state and the result; with several,
    `forward(arguments, outputs, device, outputs_to_retain)` fills the dict `outputs` and returns the state.
    With one input, `backward(state, root_gradients)` returns its gradient; with several,
    `backward(state, root_gradients, variables)` fills the dict `variables`.
    Data crosses as `eval` returns it or, without `as_numpy`, as `Value`s. In a recurrence, a call gets one time step.
    """

    def __init__(
        self,
        inputs: Iterable[OperandLike],
        as_numpy: bool = True,
        attributes: dict[str, Any] | None = None,
        name: str = "",
    ) -> None:
        inputs = list(inputs)
        dtype = graph.common_dtype(inputs)
        self.as_numpy = as_numpy
        self.node = UserNode(self, [graph.as_variable(x, dtype) for x in inputs], attributes, name)

    def infer_outputs(self) -> Sequence[Variable]:
        """One `output_variable` for each output. It is asked again whenever the inputs change."""
        raise NotImplementedError(f"{type(self).__name__} must define infer_outputs()")

    def clone(self, cloned_inputs: Sequence[Variable]) -> Function:  # type: ignore[override]
        """The same operation on other inputs. Override this if the constructor takes more than those and `name`."""
        constructor: Any = type(self)
        twin: Function = constructor(*cloned_inputs, name=self.name)
        return twin

    def serialize(self) -> dict[str, Any]:
        """The state to save with a model, for `deserialize`."""
        return {}

    @staticmethod
    def deserialize(inputs: list[Variable], name: str, state: dict[str, Any]) -> Function:
        """Rebuilds the function when a model is loaded."""
        raise ValueError(f"the user function '{name}' must define deserialize(), or have a registered callback")

    @property
    def op_name(self) -> str:
        """The name under which the operation is saved."""
        return self._op_name()

    @classmethod
    def _op_name(cls) -> str:
        return f"{cls.__module__}.{cls.__name__}"

    def _shown(self, batch: Batch, variable: Variable) -> Any:
        batch = batch.astype(np.dtype(variable.dtype))
        return present(batch, variable.is_sparse) if self.as_numpy else Value.of(batch)

    def _invoke(self, name: str, **arguments: Any) -> Any:
        method = getattr(self, name)
        try:
            if getattr(type(self), name) is not getattr(Function, name):
                return method(*arguments.values())
        except TypeError as error:
            if error.__traceback__ and error.__traceback__.tb_next:  # it arose within the method, not in calling it
                raise
        raise RuntimeError(f"{type(self).__name__} must define {name}(self, {', '.join(arguments)})")

    def _forward(self, batches: Sequence[Batch], training: bool) -> tuple[Any, list[Batch]]:
        values = tuple(map(self._shown, batches, self.inputs))
        arguments = values[0] if len(values) == 1 else values
        context = {"device": cpu(), "outputs_to_retain": set(self.outputs if training else ())}
        results: dict[Variable, Any] = dict.fromkeys(self.outputs)
        if len(results) == 1:
            state, results[self.output] = self._invoke("forward", arguments=arguments, **context)
        else:
            state = self._invoke("forward", arguments=arguments, outputs=results, **context)
        if any(value is None for value in results.values()):
            raise ValueError(f"{type(self).__name__}.forward() did not give a value for every output")
        return state, [as_batch(x, results[x]).copy() for x in self.outputs]

    def _backward(self, state: Any, batches: Sequence[Batch], wanted: list[Variable]) -> list[Batch | None]:
        values = list(map(self._shown, batches, self.outputs))
        roots = values[0] if len(values) == 1 else dict(zip(self.outputs, values))
        results: dict[Variable, Any] = dict.fromkeys(wanted)
        if len(self.inputs) == 1:
            results[wanted[0]] = self._invoke("backward", state=state, root_gradients=roots)
        else:
            self._invoke("backward", state=state, root_gradients=roots, variables=results)
        return [None if results[x] is None else as_batch(x, results[x]) for x in wanted]

    def _composed(self) -> Function:
        try:
            self.node.outputs  # noqa: B018
        except AttributeError as error:  # which `Function.__getattr__` would otherwise mistake for a missing part
            raise RuntimeError(f"{type(self).__name__}.infer_outputs() failed: {error}") from error
        return Function.of(self.node)
