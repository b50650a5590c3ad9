"""The settings that all built-in learners take."""

from __future__ import annotations

from dataclasses import dataclass

from cntk.learners.schedules import IGNORE, Schedule, ScheduleLike, learning_parameter_schedule, whole_number


@dataclass
class Options:
    """The closing arguments of `sgd`, in its order."""

    l1: float
    l2: float
    noise: ScheduleLike
    clipping_threshold: float
    truncate: bool
    use_mean_gradient: bool | None
    minibatch_size: int | None
    epoch_size: int | None

    def __post_init__(self) -> None:
        for name, value in [
            ("l1_regularization_weight", self.l1),
            ("l2_regularization_weight", self.l2),
            ("gradient_clipping_threshold_per_sample", self.clipping_threshold),
            ("gaussian_noise_injection_std_dev", min(learning_parameter_schedule(self.noise).values)),
        ]:
            if not value >= 0:
                raise ValueError(f"{name} must not be negative, but is {value}")
        if self.minibatch_size is not None:
            self.minibatch_size = whole_number(self.minibatch_size, "minibatch_size")
        elif self.use_mean_gradient:
            self.minibatch_size = IGNORE

    def _schedule(self, value: ScheduleLike) -> Schedule:
        """A copy of a momentum or a rate, completed with the learner's minibatch size and epoch size."""
        schedule = learning_parameter_schedule(value, None, self.epoch_size if isinstance(value, list) else None)
        if schedule.is_minibatch_size_explicitly_specified or self.minibatch_size is None:
            return schedule.meant_for(schedule.minibatch_size)
        return schedule.meant_for(self.minibatch_size)

    def momentum(self, value: ScheduleLike, name: str) -> Schedule:
        schedule = self._schedule(value)
        if not all(0 <= momentum <= 1 for momentum in schedule.values):
            raise ValueError(f"{name} must lie between 0 and 1, but has the values {schedule.values}")
        return schedule

    def rate(self, value: ScheduleLike) -> Schedule:
        schedule = self._schedule(value)
        # Old scripts pair `use_mean_gradient` with a per-sample rate to mean a plain one.
        legacy = self.use_mean_gradient and isinstance(value, Schedule) and schedule.minibatch_size == 1
        return schedule.meant_for(IGNORE) if legacy else schedule
