"""The part of `Function` that evaluates and differentiates it."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from cntk import probes
from cntk.core import Value
from cntk.device import DeviceDescriptor, computing_on, is_current
from cntk.functions.structure import Structure
from cntk.graph import Operand, Variable
from cntk.runtime import BackPropState, Runner


class Runnable(Structure):
    """Any number of threads may run one function. It has one recurrent state: for another, `clone("share")` it."""

    _own_runner: Runner | None = None
    #: The plain `eval`, which is worth a shortcut.
    _evaluate: Callable[[Any], list[Any]] | None = None

    @property
    def _runner(self) -> Runner:
        if self._own_runner is None:
            self._own_runner = Runner(self.node)
        return self._own_runner

    def eval(
        self, arguments: Any = None, outputs: Any = None, device: DeviceDescriptor | None = None, as_numpy: bool = True
    ) -> Any:
        """The value of the only output, or a dict of several. Sequences come as lists of arrays.

        `arguments` maps inputs, or their names, to data; a function with one input also takes bare data. The pair
        `(arguments, starts)` continues each sequence whose start is False from the previous call.
        """
        if outputs is not None or not as_numpy:
            return _unwrapped(self.forward(arguments, outputs, None, device, as_numpy)[1])
        if device is not None and not is_current(device):
            with computing_on(device):
                return Runnable.eval(self, arguments)
        evaluate = self._evaluate
        if evaluate is None:
            evaluate = self._evaluate = self._runner.evaluation(self.outputs).run
        values = evaluate(arguments)
        return values[0] if len(values) == 1 else _unwrapped(dict(zip(self.node.outputs, values)))

    def forward(
        self,
        arguments: Any,
        outputs: Any = None,
        keep_for_backward: Iterable[Operand] | None = None,
        device: DeviceDescriptor | None = None,
        as_numpy: bool = True,
    ) -> tuple[BackPropState | None, dict[Any, Any]]:
        """A state for `backward`, and the values of `outputs`, which may be any variables of the graph.

        `keep_for_backward` names the variables that `backward` may start from, and turns on training mode.
        """
        if device is not None and not is_current(device):
            with computing_on(device):
                return Runnable.forward(self, arguments, outputs, keep_for_backward, None, as_numpy)
        keys = self.outputs if outputs is None else _keys(outputs)
        roots = variables_of(() if keep_for_backward is None else _keys(keep_for_backward))
        if roots:
            state, values = self._runner.forward(arguments, variables_of(keys), roots, not as_numpy)
            return state, _results(keys, values, as_numpy)
        return None, _results(keys, self._runner.evaluation(variables_of(keys), not as_numpy).run(arguments), as_numpy)

    def backward(
        self, state: BackPropState, root_gradients: Any, variables: Iterable[Operand], as_numpy: bool = True
    ) -> dict[Any, Any]:
        """The gradients of `variables`, given those of one or more roots. A parameter's is summed over the batch."""
        if not isinstance(state, BackPropState):
            raise ValueError("backward() needs the state from a forward() that was given keep_for_backward")
        if not isinstance(root_gradients, Mapping):
            root_gradients = {self.output: root_gradients}
        roots = [self._output_named(key) if isinstance(key, str) else key for key in root_gradients]
        seeds = dict(zip(variables_of(roots), root_gradients.values()))
        keys = _keys(variables)
        return _results(keys, self._runner.backward(state, seeds, variables_of(keys), not as_numpy), as_numpy)

    def _output_named(self, name: str) -> Variable:
        found = [x for x in self.outputs if x.name == name]
        if len(found) != 1:
            raise ValueError(f"{len(found) or 'no'} outputs are named {name!r}")
        return found[0]

    def grad(
        self,
        at: Any,
        wrt: Any = None,
        outputs: Any = None,
        device: DeviceDescriptor | None = None,
        as_numpy: bool = True,
        grad_root: Operand | None = None,
    ) -> Any:
        """The gradient of the sum of the output, or of `grad_root`, for `wrt`: by default, the inputs that need one.

        Several gradients come as a dict. With `outputs`, the result is the pair of gradients and their values.
        """
        if device is not None and not is_current(device):
            with computing_on(device):
                return Runnable.grad(self, at, wrt, outputs, None, as_numpy, grad_root)
        keys = _keys([x for x in self.arguments if x.needs_gradient] if wrt is None else wrt)
        if not keys:
            raise ValueError("there is no gradient to compute: give wrt, or an input with needs_gradient=True")
        root, fetched = (
            (self if grad_root is None else grad_root).as_variable(),
            _keys(() if outputs is None else outputs),
        )
        values = self._runner.gradients(at, root, variables_of(keys), variables_of(fetched), not as_numpy)
        gradients = _unwrapped(_results(keys, values, as_numpy))
        return (gradients, _unwrapped(_results(fetched, values[len(keys) :], as_numpy))) if fetched else gradients

    def print_node_timing(self) -> None:
        """Prints the time of each layer, as gathered under `debugging.set_node_timing`."""
        probes.print_node_timing(self.outputs)


def _keys(given: Any) -> tuple[Any, ...]:
    return (given,) if isinstance(given, Operand) else tuple(given)


def variables_of(keys: Iterable[Any]) -> tuple[Variable, ...]:
    found = []
    for key in keys:
        if not isinstance(key, Operand):
            raise TypeError(f"expected a Variable or a Function with one output, but got a {type(key).__name__}")
        found.append(key.as_variable())
    return tuple(found)


def _results(keys: tuple[Any, ...], values: list[Any], as_numpy: bool) -> dict[Any, Any]:
    return dict(zip(keys, values if as_numpy else map(Value.of, values)))


def _unwrapped(results: dict[Any, Any]) -> Any:
    return next(iter(results.values())) if len(results) == 1 else results
