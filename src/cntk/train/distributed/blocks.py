"""Training in blocks: each worker updates its own model, and after a block of samples they merge their models."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from cntk.learners import Learner, UserLearner
from cntk.learners.schedules import whole_number
from cntk.train.distributed.learner import DistributedLearner, Gradients, Report
from cntk.train.distributed.sums import ExactSum
from cntk.workers import world
from reknit.ir import Array

_VELOCITY_KEY = "blockLevelSmoothedGradient"


class ModelAveraging(DistributedLearner):
    """Merges to the mean of the models, each weighted by its samples."""

    def __init__(self, learner: Learner | UserLearner, block_size: int, distributed_after: int = 0) -> None:
        super().__init__(learner, distributed_after)
        self.minibatch_scale = self._world.size
        self._block_size = whole_number(block_size, "block_size", least=1)
        self._sum = ExactSum(self._world)
        self._own_in_block = 0

    def own_state(self) -> dict[str, Any]:
        return {"local": self.local.create_checkpoint()}

    def restore_own_state(self, state: Mapping[str, Any]) -> None:
        if "local" in state:
            self.local.restore_from_checkpoint(state["local"])

    def restore_from_checkpoint(self, checkpoint: Mapping[str, Any]) -> None:
        super().restore_from_checkpoint(checkpoint)
        self.in_block = self._own_in_block = 0

    def synchronize(self) -> None:
        if self.in_block:
            self._world.wait("merges models")
            for parameter, value in zip(self._parameters, self._merged(self._values()), strict=True):
                parameter.storage.write(value)
            self.in_block = self._own_in_block = 0

    def _values(self) -> list[Array]:
        return [parameter.storage.read() for parameter in self._parameters]

    def _end_step(self, reports: Sequence[Report], gradients: Gradients) -> bool:
        self.in_block += sum(report.samples for report in reports)
        self._own_in_block += reports[self._world.rank].samples
        if self.in_block >= self._block_size:
            self.synchronize()
        return any(report.updated for report in reports)

    def _merged(self, values: list[Array]) -> list[Array]:
        return self._sum([value * (self._own_in_block / self.in_block) for value in values])


class BlockMomentum(ModelAveraging):
    """Takes the sum of the workers' changes for a gradient, and follows it with momentum (Chen and Huo, 2016)."""

    def __init__(
        self,
        learner: Learner | UserLearner,
        block_size: int,
        momentum: Callable[[int], float],
        nesterov: bool,
        resets: bool,
        rate: float,
        distributed_after: int = 0,
    ) -> None:
        """`momentum` gives that of a block of so many samples."""
        super().__init__(learner, block_size, distributed_after)
        if not 0 <= rate < math.inf:
            raise ValueError(f"the block learning rate must be at least 0, not {rate}")
        self._momentum, self._nesterov, self._resets, self._rate = momentum, nesterov, resets, float(rate)
        self._velocities: list[Array] = []
        self._start: list[Array] = []

    def create_checkpoint(self) -> dict[str, Any]:
        return {
            "base": super().create_checkpoint(),
            "localTotalNumSamplesSeen": self._samples // self._world.size,  # CNTK adds these up over the workers
            _VELOCITY_KEY: [velocity.copy() for velocity in self._velocity()],
        }

    def restore_from_checkpoint(self, checkpoint: Mapping[str, Any]) -> None:
        saved, values = checkpoint.get(_VELOCITY_KEY, []), self._values()
        if saved and [np.shape(array) for array in saved] != [value.shape for value in values]:
            raise ValueError("the saved block momentum is for parameters of other shapes")
        super().restore_from_checkpoint(checkpoint)
        self._velocities = [np.array(array, value.dtype) for array, value in zip(saved, values)]

    def _velocity(self) -> list[Array]:
        """Made on first use, since shapes may be inferred after the learner is made."""
        self._velocities = self._velocities or [np.zeros_like(value) for value in self._values()]
        return self._velocities

    def _begin_step(self) -> None:
        super()._begin_step()
        if not self.in_block:
            self._start = [value.copy() for value in self._values()]

    def _merged(self, values: list[Array]) -> list[Array]:
        momentum = self._momentum(self.in_block)
        changes = self._sum([start - value for start, value in zip(self._start, values)])
        for velocity, change in zip(self._velocity(), changes):
            velocity *= momentum
            velocity += (1 - momentum) * self._rate * change
        if self._resets:
            self.reset_smoothed_gradients()
        reach = 1 + momentum if self._nesterov else 1
        return [start - reach * velocity for start, velocity in zip(self._start, self._velocities)]


def momentum_over(time_constant: float, samples: int) -> float:
    return math.exp(-samples / time_constant) if time_constant else 0.0


def block_momentum_distributed_learner(
    learner: Learner | UserLearner,
    block_size: int,
    block_momentum_as_time_constant: float | None = None,
    use_nestrov_momentum: bool = True,
    reset_sgd_momentum_after_aggregation: bool = True,
    block_learning_rate: float = 1.0,
    distributed_after: int = 0,
) -> DistributedLearner:
    """Has each worker train with `learner`, and merges their models after each `block_size` samples of all together.

    With `d` the sum over the workers of `start - w`, and `m = exp(-samples / block_momentum_as_time_constant)`:

        v = m * v + (1 - m) * block_learning_rate * d
        w = start - v, and with Nesterov momentum a further - m * v

    By default `m` is `1 - 1 / workers` for a whole block. For `distributed_after` samples, each worker trains alone.
    """
    time_constant, workers = block_momentum_as_time_constant, world().size
    if time_constant is None:
        time_constant = -block_size / math.log(1 - 1 / workers) if workers > 1 else 0
    elif not 0 <= time_constant < math.inf:
        raise ValueError(f"block_momentum_as_time_constant must be at least 0, not {time_constant}")
    options = use_nestrov_momentum, reset_sgd_momentum_after_aggregation, block_learning_rate, distributed_after
    return BlockMomentum(learner, block_size, functools.partial(momentum_over, time_constant), *options)
