"""A learner whose formula is a graph."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from cntk import graph, runtime
from cntk.functions import Function
from cntk.graph import Constant, Parameter
from cntk.learners.learner import Learner
from cntk.learners.schedules import learning_parameter_schedule
from reknit import ir


class UniversalLearner(Learner):
    def __init__(self, parameters: Sequence[Parameter], gradients: Sequence[Constant], update: Function) -> None:
        super().__init__(parameters, learning_parameter_schedule(1.0))
        graph.next_seed()  # every learner of CNTK's takes a seed, and so moves those of later parameters
        self._gradients, self._outputs = gradients, update.outputs
        leaves = graph.leaves(update.node)
        if unused := set(parameters).difference(leaves):
            raise ValueError(f"update_func does not use the {unused.pop().label}")
        given = {*parameters, *gradients}
        self._state = [x for x in leaves if isinstance(x, graph.Stored) and not x.literal and x not in given]

    @property
    def rate_storage(self) -> None:
        return None

    def _add_formula(self, cx: runtime.Lowering, gradients: Sequence[ir.Node], samples: ir.Node) -> None:
        for variable, gradient in zip(self._gradients, gradients, strict=True):
            cx.bind(variable, gradient)
        cx.lower(self._outputs)  # for the assignments under them

    def create_checkpoint(self) -> dict[str, Any]:
        return {
            **super().create_checkpoint(),
            "smoothed_gradients": [np.zeros((), p.storage.dtype) for p in self._parameters],  # CNTK asks for these
            "constants": [variable.value for variable in self._state],
        }

    def restore_from_checkpoint(self, checkpoint: Mapping[str, Any]) -> None:
        values = checkpoint.get("constants")  # CNTK does not save them
        if values is not None and [np.shape(value) for value in values] != [x.shape for x in self._state]:
            raise ValueError("the saved learner has another update function")
        super().restore_from_checkpoint(checkpoint)
        for variable, value in zip(self._state, values or ()):
            variable.value = value


def universal(
    update_func: Callable[[Sequence[Parameter], Sequence[Constant]], Function], parameters: Iterable[Parameter]
) -> Learner:
    """A learner that runs the graph `update_func(parameters, gradients)`, which changes them with `assign`.

    Each gradient has its parameter's shape, and is summed over the minibatch. The graph is compiled into the
    trainer's step. It may keep state in constants of its own, which checkpoints then hold.
    """
    parameters = list(parameters)
    try:
        inspect.signature(update_func).bind(parameters, parameters)
    except TypeError:
        raise ValueError("update_func must take two arguments: the parameters and their gradients") from None
    for parameter in parameters:
        if any(size < 0 for size in parameter.shape):
            raise ValueError(f"the shape of the {parameter.label} is still to be inferred: apply the model first")
    gradients = [Constant(0, parameter.shape, parameter.dtype, name="grad") for parameter in parameters]
    return UniversalLearner(parameters, gradients, update_func(parameters, gradients))
