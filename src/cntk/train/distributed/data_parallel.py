"""Data-parallel training: the workers add up their gradients, and each makes the same update."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cntk import runtime
from cntk.graph import Parameter
from cntk.learners import Learner, UserLearner
from cntk.learners.schedules import whole_number
from cntk.train.distributed.learner import DistributedLearner, Gradients, Report, Rows
from cntk.train.distributed.sums import ExactSum, QuantizedSum
from reknit import ir
from reknit.ir import Array

EXACT_BITS = 32


class DataParallel(DistributedLearner):
    def __init__(self, learner: Learner | UserLearner, distributed_after: int, bits: int) -> None:
        super().__init__(learner, distributed_after)
        self.shares_gradients = self._world.size > 1
        self._sum = ExactSum(self._world) if bits >= EXACT_BITS else QuantizedSum(self._world, bits)
        self._row_sum = ExactSum(self._world)
        #: The update's program, by the height of each gradient that is sparse, and 0 for each that is dense.
        self._calls: dict[tuple[int, ...], runtime.Call] = {}

    def own_state(self) -> dict[str, Any]:
        return {"residuals": {name: array.copy() for name, array in self._sum.residuals.items()}}

    def restore_own_state(self, state: Mapping[str, Any]) -> None:
        self._sum.residuals = {name: np.array(array) for name, array in state.get("residuals", {}).items()}

    def restore_from_checkpoint(self, checkpoint: Mapping[str, Any]) -> None:
        super().restore_from_checkpoint(checkpoint)
        self.restore_own_state({})

    def _end_step(self, reports: Sequence[Report], gradients: Gradients) -> bool:
        if not self.shares_gradients:
            return False  # the only worker has made its update, and reported on it
        samples, sweep_end = sum(x.samples for x in reports), any(x.sweep_end for x in reports)
        sums = self._add_up(gradients)
        if isinstance(self.local, UserLearner):
            return self.local._update({p: _dense(p, sums[p]).copy() for p in self._parameters}, samples, sweep_end)
        if not self.local.prepare():
            return False
        counted = max(map(sum, zip(*(report.counts for report in reports if report.samples))), default=samples)
        self._update(self.local, [sums[parameter] for parameter in self._parameters], counted)
        if sweep_end:
            self.local.end_sweep()
        return True

    def _add_up(self, gradients: Gradients) -> Gradients:
        """A gradient stays sparse if it is so on all workers that have one. It then has the rows that any has used."""
        own = [gradients.get(parameter) for parameter in self._parameters]
        forms = [(g.height, g.numbers) if isinstance(g, Rows) else None if g is None else (0, None) for g in own]
        everyone = self._world.gather("adds up gradients", forms)
        sparse: dict[Parameter, Rows] = {}
        dense: dict[Parameter, Array] = {}
        for parameter, gradient, theirs in zip(self._parameters, own, zip(*everyone)):
            height, *others = {form[0] for form in theirs if form}
            if others or not height:
                dense[parameter] = _dense(parameter, gradient)
                continue
            numbers = np.unique(np.concatenate([form[1] for form in theirs if form]))
            values = np.zeros((len(numbers), math.prod(parameter.shape) // height), parameter.storage.dtype)
            if isinstance(gradient, Rows):
                values[np.searchsorted(numbers, gradient.numbers)] = gradient.values
            sparse[parameter] = Rows(height, numbers, values)
        totals = self._row_sum([rows.values for rows in sparse.values()])
        sparse = {p: rows._replace(values=total) for (p, rows), total in zip(sparse.items(), totals)}
        return sparse | dict(zip(dense, self._sum(list(dense.values()))))

    def _update(self, learner: Learner, gradients: Sequence[Array | Rows], samples: float) -> None:
        heights = tuple(gradient.height if isinstance(gradient, Rows) else 0 for gradient in gradients)
        if heights not in self._calls:
            self._calls[heights] = runtime.Call([], functools.partial(_build_update, learner, heights))
        arguments: list[Any] = []
        for gradient in gradients:
            if isinstance(gradient, Rows):
                count, values = len(gradient.numbers), gradient.values
                places = ir.Csr(np.arange(count + 1, dtype=np.int32), gradient.numbers, np.ones(count, values.dtype))
                arguments += [count, places, values]
            else:
                arguments.append(gradient)
        self._calls[heights].run({}, [*arguments, np.array(samples, np.float64)])


def _dense(parameter: Parameter, gradient: Array | Rows | None) -> Array:
    if isinstance(gradient, np.ndarray):
        return gradient.reshape(parameter.shape)
    array = np.zeros(parameter.shape, parameter.storage.dtype)
    if gradient is not None:
        array.reshape(gradient.height, -1)[gradient.numbers] = gradient.values
    return array


def _build_update(learner: Learner, heights: Sequence[int], cx: runtime.Lowering) -> list[Any]:
    gradients = [
        _sparse_gradient(cx, parameter, height) if height else cx.extra_input(ir.read(parameter.storage).type)
        for parameter, height in zip(learner.parameters, heights)
    ]
    learner.add_updates(cx, gradients, cx.extra_input(ir.Type(ir.FLOAT64, ())))
    return []


def _sparse_gradient(cx: runtime.Lowering, parameter: Parameter, height: int) -> ir.Node:
    """Rows as the product that an embedding's gradient is, so that learners treat them as they do in one process."""
    layout, dtype, width = ir.Layout(), parameter.storage.dtype, math.prod(parameter.shape) // height
    places = ir.sparse_input(dtype, height, layout, f"the gradient of the {parameter.label}")
    cx.extra_inputs += [layout, places]
    values = ir.reshape(cx.extra_input(ir.Type(dtype, (width,), layout)), (1, width))
    return ir.reshape(ir.summed_dot(ir.transpose(ir.reshape(places, (1, height))), values, None), parameter.shape)


def data_parallel_distributed_learner(
    learner: Learner | UserLearner,
    distributed_after: int = 0,
    num_quantization_bits: int = EXACT_BITS,
    use_async_buffered_parameter_update: bool = False,
) -> DistributedLearner:
    """Has `learner` update from the sum of all workers' gradients, as if one process had all their samples.

    Args:
        distributed_after: for this many samples, each worker trains alone
        num_quantization_bits: below 32, dense gradients travel with so many bits per value. What is rounded off is
            added to the next gradient.
        use_async_buffered_parameter_update: must be False, as in CNTK
    """
    if use_async_buffered_parameter_update:
        raise ValueError("use_async_buffered_parameter_update is not supported: every update waits for its gradients")
    bits = whole_number(num_quantization_bits, "num_quantization_bits", least=1)
    return DataParallel(learner, distributed_after, bits)
