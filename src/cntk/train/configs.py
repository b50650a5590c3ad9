"""What a session does besides training, and how often."""

import enum
import os
import warnings
from collections.abc import Callable
from typing import Any

from cntk.formats.files import FileName
from cntk.functions import Function
from cntk.learners.schedules import Schedule, whole_number
from cntk.train.feeds import UNLIMITED, Feed, Measurement, Streams, as_sizes, is_source


class DataUnit(enum.IntEnum):
    """What a frequency counts."""

    sample = 1
    minibatch = 2
    sweep = 0


#: A number of samples, or `(number, unit)`. 0 is never, and None is only at the end of training.
type Frequency = int | tuple[int, DataUnit] | None


def period(frequency: Frequency) -> tuple[int, DataUnit]:
    if frequency is None:
        return UNLIMITED, DataUnit.sample
    count, unit = frequency if isinstance(frequency, tuple) else (frequency, DataUnit.sample)
    return whole_number(count, "a frequency"), DataUnit(unit)


def sample_limit(max_samples: int | None) -> int:
    return UNLIMITED if max_samples is None else whole_number(max_samples, "max_samples", least=1)


class CheckpointConfig:
    """Saves the trainer and the source's position to `filename`; with `restore`, a session starts from there.

    `preserve_all` keeps every checkpoint, by adding its number to the name.
    """

    def __init__(
        self, filename: FileName | None, frequency: Frequency = None, restore: bool = True, preserve_all: bool = False
    ) -> None:
        self.filename = os.fspath(filename or "")
        if not self.filename and (preserve_all or period(frequency or 0)[0]):
            raise ValueError("a checkpoint's frequency and preserve_all need a filename")
        self.period = period(frequency if self.filename else 0)
        self.restore, self.preserve_all = restore, preserve_all


class _Measuring:
    def __init__(
        self,
        minibatch_source: Any,
        minibatch_size: int | Schedule | None,
        streams: Streams | None,
        criterion: Function | None,
        source: Any,
        mb_size: int | Schedule | None,
    ) -> None:
        for old, new, value in [("source", "minibatch_source", source), ("mb_size", "minibatch_size", mb_size)]:
            if value is not None:
                warnings.warn(f"'{old}' is deprecated: use '{new}'", DeprecationWarning, stacklevel=3)
        self.data = minibatch_source if source is None else source
        size = minibatch_size if mb_size is None else mb_size
        self.sizes = as_sizes(1 if size is None else size)
        self.streams, self.criterion = streams, criterion
        self.max_samples = UNLIMITED

    def measurement(self, training: Feed, loss: Function) -> Measurement | None:
        if self.data is None:
            return None
        if is_source(self.data) and not self.streams:
            feed = Feed(self.data, training.names)
        else:
            feed = Feed.of(self.data, self.streams, loss if self.criterion is None else self.criterion, repeat=False)
        return Measurement(feed, self.sizes, self.max_samples)


class CrossValidationConfig(_Measuring):
    """Measures the metric during training, then calls `callback(index, average, samples, minibatches)`.

    Training stops if that returns False. The data is a source, whose streams are by default those of training, or a
    tuple of arrays in the order of `criterion`'s arguments, by default the loss's. With none, only the callback runs.
    """

    def __init__(
        self,
        minibatch_source: Any = None,
        frequency: Frequency = None,
        minibatch_size: int | Schedule | None = 32,
        callback: Callable[[int, float, int, int], bool | None] | None = None,
        max_samples: int | None = None,
        model_inputs_to_streams: Streams | None = None,
        criterion: Function | None = None,
        source: Any = None,
        mb_size: int | Schedule | None = None,
    ) -> None:
        super().__init__(minibatch_source, minibatch_size, model_inputs_to_streams, criterion, source, mb_size)
        if not (callback is None or callable(callback)):
            raise TypeError(f"the cross validation's callback must be a function, not {type(callback).__name__}")
        idle = self.data is None and callback is None
        if idle and period(frequency or 0)[0]:
            raise ValueError("cross validation needs a minibatch_source or a callback")
        self.period = period(0 if idle else frequency)
        self.callback, self.max_samples = callback, sample_limit(max_samples)


class TestConfig(_Measuring):
    """Measures the metric once training has ended. The data is as for `CrossValidationConfig`."""

    __test__ = False  # pytest would take this for a class of tests

    def __init__(
        self,
        minibatch_source: Any = None,
        minibatch_size: int | Schedule = 32,
        model_inputs_to_streams: Streams | None = None,
        criterion: Function | None = None,
        source: Any = None,
        mb_size: int | Schedule | None = None,
    ) -> None:
        super().__init__(minibatch_source, minibatch_size, model_inputs_to_streams, criterion, source, mb_size)
