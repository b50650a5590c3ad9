"""The settings that all built-in learners take."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from cntk.learners.schedules import IGNORE, Schedule, ScheduleLike, learning_parameter_schedule, whole_number


@dataclass
class Options:
    """The arguments that `sgd` has besides its parameters and rate."""

    l1: float
    l2: float
    noise: ScheduleLike
    clipping_threshold: float
    truncate: bool
    use_mean_gradient: bool | None
    minibatch_size: int | None
    epoch_size: int | None

    @staticmethod
    def among(arguments: Mapping[str, Any]) -> Options:
        """From the arguments of a function that makes a learner. CNTK's signatures each spell all of these out."""
        return Options(
            l1=arguments["l1_regularization_weight"],
            l2=arguments["l2_regularization_weight"],
            noise=arguments["gaussian_noise_injection_std_dev"],
            clipping_threshold=arguments["gradient_clipping_threshold_per_sample"],
            truncate=arguments["gradient_clipping_with_truncation"],
            use_mean_gradient=arguments["use_mean_gradient"],
            minibatch_size=arguments["minibatch_size"],
            epoch_size=arguments["epoch_size"],
        )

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
