"""Learners written in Python, which a trainer calls after its compiled step."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np

from cntk.core import NDArrayView
from cntk.graph import Parameter
from cntk.learners.base import LearnerBase
from cntk.learners.schedules import Schedule
from reknit import ir


class _Gradient(np.ndarray[Any, Any]):
    """CNTK hands over an `NDArrayView` whatever `as_numpy` says, so learners written for it call these methods."""

    def asarray(self) -> ir.Array:
        return np.asarray(self)

    to_ndarray = asarray


class UserLearner(LearnerBase):
    """A learner written in Python: subclass it and override `update`.

    To have a trainer's checkpoints hold more than the rate and the counts, extend `create_checkpoint` and
    `restore_from_checkpoint`. Gradients arrive as NumPy arrays or, without `as_numpy`, as `NDArrayView`s.
    """

    def __init__(self, parameters: Iterable[Parameter], lr_schedule: Schedule, as_numpy: bool = True) -> None:
        super().__init__(parameters, lr_schedule)
        self.as_numpy = as_numpy

    def __disown__(self) -> Self:
        return self

    def parameters(self) -> tuple[Parameter, ...]:
        """The parameters that this learner updates."""
        return self._parameters

    def update(self, gradient_values: dict[Parameter, Any], training_sample_count: int, sweep_end: bool) -> bool:
        """Changes the parameters, given gradients summed over the minibatch. Returns False once learning has ended."""
        raise NotImplementedError(f"{type(self).__name__} must override update()")

    def restore_from_checkpoint(self, checkpoint: Mapping[str, Any]) -> None:
        if checkpoint:  # CNTK saves nothing for such a learner
            super().restore_from_checkpoint(checkpoint)

    def _update(self, gradients: Mapping[Parameter, ir.Array], samples: int, sweep_end: bool) -> bool:
        """What a trainer calls: `update`, and the counting that moves the schedule on."""
        values = {
            parameter: array.view(_Gradient) if self.as_numpy else NDArrayView.from_dense(array, borrow=True)
            for parameter, array in gradients.items()
        }
        updated = self.update(values, samples, sweep_end)
        if updated is not None and not updated:
            return False
        self._samples.write(self._samples.item() + samples)
        self._minibatches.write(self._minibatches.item() + 1)
        if sweep_end:
            self.end_sweep()
        return True
