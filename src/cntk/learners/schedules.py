"""Values that change as training goes on: rates, momenta and minibatch sizes."""

import bisect
import enum
import itertools
import math
import numbers
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

#: As a `minibatch_size`: the value holds for a whole minibatch, whatever its size.
IGNORE = 0


class UnitType(enum.Enum):
    """Whether a value is meant for each sample or for each minibatch."""

    sample = "sample"
    minibatch = "minibatch"


@dataclass
class Schedule:
    """A step function of the samples seen or, with an `epoch_size` of 0, of the sweeps. Its last value never ends."""

    values: tuple[float, ...]
    #: The count at which each value gives way to the next.
    ends: tuple[int, ...]
    epoch_size: int = 0
    #: The minibatch size that the values are meant for, or `IGNORE`.
    minibatch_size: int = IGNORE
    #: If not, a learner's `minibatch_size` replaces the schedule's.
    is_minibatch_size_explicitly_specified: bool = field(default=False, compare=False)

    def is_sweep_based(self) -> bool:
        """Whether the schedule counts sweeps and not samples."""
        return not self.epoch_size

    def __getitem__(self, count: int) -> float:
        return self.values[self._piece(count)]

    def next_change(self, count: int) -> float:
        """The first count after `count` at which the value may differ; infinite if there is none."""
        piece = self._piece(count)
        return self.ends[piece] if piece < len(self.ends) - 1 else math.inf

    def is_zero_from(self, count: int) -> bool:
        """Whether the value is 0 at `count` and ever after."""
        return not any(self.values[self._piece(count) :])

    def _piece(self, count: int) -> int:
        return min(bisect.bisect_right(self.ends, count), len(self.ends) - 1)

    def meant_for(self, minibatch_size: int) -> Schedule:
        """A copy whose values are for minibatches of this size."""
        size = whole_number(minibatch_size, "minibatch_size")
        return replace(self, minibatch_size=size, is_minibatch_size_explicitly_specified=True)

    def serialize(self) -> dict[str, Any]:
        """The schedule as it stands in a checkpoint."""
        return {
            "version": 2,
            "type": "TrainingParameterSchedule",
            "epoch_size": self.epoch_size,
            "ref_mb_size": self.minibatch_size,
            "schedule": {str(end): value for end, value in zip(self.ends, self.values)},
        }

    @staticmethod
    def deserialize(dictionary: Mapping[str, Any]) -> Schedule:
        """The inverse of `serialize`."""
        # The first version has a unit instead of a size: 0 for samples, 1 for minibatches.
        size = 1 - dictionary["unit"] if dictionary["version"] == 1 else dictionary["ref_mb_size"]
        ends, values = zip(*sorted((int(end), _number(value)) for end, value in dictionary["schedule"].items()))
        return Schedule(values, ends, whole_number(dictionary["epoch_size"], "epoch_size")).meant_for(size)


#: A number; or a list with one number per epoch, or `(epochs, number)` for several; or a finished schedule.
type ScheduleLike = float | Sequence[float | tuple[int, float]] | Schedule


def whole_number(value: object, name: str, least: int = 0) -> int:
    """`value` as an `int`, or an error that names the argument."""
    if not isinstance(value, numbers.Real) or not (least <= float(value) and float(value).is_integer()):
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value if isinstance(value, int) else float(value))


def _number(value: object) -> float:
    if not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise ValueError(f"a schedule takes finite numbers, and lists of them or of (epochs, number), not {value!r}")
    return float(value)


def learning_parameter_schedule(
    schedule: ScheduleLike, minibatch_size: int | None = None, epoch_size: int | None = None
) -> Schedule:
    """A rate, or any other setting of a learner, over the course of training.

    `schedule` is a number, or a list with a number per epoch in which `(n, number)` stands for `n` epochs. An epoch is
    `epoch_size` samples, or by default one sweep over the data. The numbers are meant for minibatches of
    `minibatch_size` samples, and the learner rescales them for other sizes; by default they hold for any size.
    """
    if isinstance(schedule, Schedule):
        return schedule
    if not isinstance(schedule, list):
        result = Schedule((_number(schedule),), (0,))
        if epoch_size is not None:
            warnings.warn("epoch_size has no effect on a schedule of one number", RuntimeWarning, stacklevel=2)
    elif schedule:
        *pieces, (epochs, last) = [x if isinstance(x, tuple | list) and len(x) == 2 else (1, x) for x in schedule]
        pieces.append((epochs or 1, last))
        unit = whole_number(epoch_size or 0, "epoch_size")
        spans = (whole_number(n, "a number of epochs", least=1) * (unit or 1) for n, _ in pieces)
        result = Schedule(tuple(_number(value) for _, value in pieces), tuple(itertools.accumulate(spans)), unit)
    else:
        raise ValueError("a schedule needs at least one value")
    return result if minibatch_size is None else result.meant_for(minibatch_size)


def learning_parameter_schedule_per_sample(schedule: ScheduleLike, epoch_size: int | None = None) -> Schedule:
    """A `learning_parameter_schedule` whose numbers are meant for single samples."""
    return learning_parameter_schedule(schedule, 1, epoch_size)


def training_parameter_schedule(
    schedule: ScheduleLike, unit: UnitType | str = UnitType.minibatch, epoch_size: int | None = None
) -> Schedule:
    """The older form of `learning_parameter_schedule`, with a `unit` in place of the minibatch size."""
    result = learning_parameter_schedule(schedule, 1 if UnitType(unit) is UnitType.sample else IGNORE, epoch_size)
    return result.meant_for(result.minibatch_size)


def learning_rate_schedule(lr: ScheduleLike, unit: UnitType | str, epoch_size: int | None = None) -> Schedule:
    """Another name for `training_parameter_schedule`."""
    return training_parameter_schedule(lr, unit, epoch_size)


def momentum_schedule(
    momentum: ScheduleLike, epoch_size: int | None = None, minibatch_size: int | None = None
) -> Schedule:
    """A `learning_parameter_schedule` of momenta. A step on `n` samples uses `momentum ** (n / minibatch_size)`."""
    return learning_parameter_schedule(momentum, minibatch_size, epoch_size)


def momentum_schedule_per_sample(momentum: ScheduleLike, epoch_size: int | None = None) -> Schedule:
    """A `momentum_schedule` whose decay is applied once for each sample."""
    return learning_parameter_schedule(momentum, 1, epoch_size)


def momentum_as_time_constant_schedule(momentum: ScheduleLike, epoch_size: int | None = None) -> Schedule:
    """Momenta given as the number of samples over which a gradient's weight falls to 1/e. 0 turns momentum off."""
    if isinstance(momentum, Schedule):
        return momentum.meant_for(momentum.minibatch_size)
    spans = learning_parameter_schedule(momentum, 1, epoch_size)
    if min(spans.values) < 0:
        raise ValueError(f"a time constant must not be negative, but is {min(spans.values):g}")
    return replace(spans, values=tuple(math.exp(-1 / span) if span else 0.0 for span in spans.values))
