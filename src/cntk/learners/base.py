"""What all learners share: their parameters, their rate, and how far training has come."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from cntk.graph import Operand, Parameter
from cntk.learners.schedules import IGNORE, Schedule, whole_number
from reknit import ir


def scalar_storage(value: float = 0.0) -> ir.Storage:
    """A float64 that both Python and compiled code use. It holds counts exactly."""
    storage = ir.Storage((), ir.FLOAT64)
    storage.write(value)
    return storage


def _require_schedule(rate: object) -> None:
    if not isinstance(rate, Schedule):
        raise ValueError(f"the learning rate must come from learning_parameter_schedule(), but is {rate!r}")


class LearnerBase:
    """The base of `Learner` and `UserLearner`."""

    ignored_minibatch_size = IGNORE

    def __init__(self, parameters: Iterable[Parameter], rate: Schedule, minibatch_size: int | None = None) -> None:
        if isinstance(parameters, Operand):  # iterating would slice it
            raise TypeError(f"a learner takes a list of Parameters, such as model.parameters, but got {parameters!r}")
        self._parameters = tuple(parameters)
        for parameter in self._parameters:
            if not isinstance(parameter, Parameter):
                raise TypeError(f"a learner takes Parameters, such as model.parameters, but got {parameter!r}")
        if not self._parameters:
            raise ValueError("a learner needs at least one parameter")
        if len(set(self._parameters)) < len(self._parameters):
            raise ValueError("a learner's list of parameters must not have duplicates")
        _require_schedule(rate)
        self._learning_rate_schedule = replace(rate)
        self._minibatch_size = minibatch_size
        self._samples, self._minibatches, self._sweeps = scalar_storage(), scalar_storage(), 0

    @property
    def minibatch_size(self) -> int:
        """The minibatch size that the learner's settings are meant for, or `IGNORE`."""
        return self._minibatch_size or IGNORE

    @minibatch_size.setter
    def minibatch_size(self, size: int) -> None:
        self._minibatch_size = whole_number(size, "minibatch_size")
        self._changed()

    def is_compatible_mode(self) -> bool:
        """Whether the learner works on mean gradients, as other toolkits do, because `IGNORE` was asked for."""
        return self._minibatch_size == IGNORE

    def learning_rate(self) -> float:
        """The schedule's value for the next update."""
        return self._current(self._learning_rate_schedule)

    def reset_learning_rate(self, learning_rate: Schedule) -> None:
        """Follows a new schedule, which starts now. It keeps the old one's minibatch size unless it names its own."""
        _require_schedule(learning_rate)
        if not learning_rate.is_minibatch_size_explicitly_specified:
            learning_rate = learning_rate.meant_for(self._learning_rate_schedule.minibatch_size)
        now = self._position(learning_rate)
        self._learning_rate_schedule = replace(learning_rate, ends=tuple(now + end for end in learning_rate.ends))
        self._changed()

    def total_number_of_samples_seen(self) -> int:
        """The number of samples in all updates so far."""
        return int(self._samples.item())

    def total_number_of_minibatches_seen(self) -> int:
        """The number of updates so far."""
        return int(self._minibatches.item())

    def total_number_of_sweeps_seen(self) -> int:
        """The number of updates so far that ended a sweep over the data."""
        return self._sweeps

    def end_sweep(self) -> None:
        """Counts a sweep over the data, which moves the schedules that have no `epoch_size`."""
        self._sweeps += 1
        self._changed()

    def create_checkpoint(self) -> dict[str, Any]:
        """A copy of the learner's state, for `restore_from_checkpoint`."""
        return {
            "version": 3,
            "type": "Learner",
            "sample_count": self.total_number_of_samples_seen(),
            "minibatchCount": self.total_number_of_minibatches_seen(),
            "sweepCount": self._sweeps,
            "learnig_rate_schedule": self._learning_rate_schedule.serialize(),  # CNTK's spelling
        }

    def restore_from_checkpoint(self, checkpoint: Mapping[str, Any]) -> None:
        """Goes back to a state from `create_checkpoint`, whose schedule of rates replaces the learner's."""
        counts = checkpoint["sample_count"], checkpoint["minibatchCount"], checkpoint.get("sweepCount", 0)
        samples, minibatches, sweeps = (whole_number(count, "a learner's count") for count in counts)
        self._learning_rate_schedule = Schedule.deserialize(checkpoint["learnig_rate_schedule"])
        self._samples.write(samples)
        self._minibatches.write(minibatches)
        self._sweeps = sweeps
        self._changed()

    def _position(self, schedule: Schedule) -> int:
        return self._sweeps if schedule.is_sweep_based() else self.total_number_of_samples_seen()

    def _current(self, schedule: Schedule) -> float:
        return schedule[self._position(schedule)]

    def _changed(self) -> None:
        """Called when anything but the count of samples may have moved a schedule."""
