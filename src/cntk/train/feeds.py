"""Minibatches for a session, from a source or straight from arrays."""

import numbers
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from cntk.eval.criteria import Total
from cntk.eval.evaluator import Evaluator
from cntk.functions import Function
from cntk.graph import Variable
from cntk.io import (
    FULL_DATA_SWEEP,
    INFINITELY_REPEAT,
    MinibatchData,
    MinibatchSource,
    MinibatchSourceFromData,
    StreamInformation,
    UserMinibatchSource,
)
from cntk.learners.schedules import Schedule, learning_parameter_schedule, whole_number
from cntk.workers import World

type Streams = Mapping[Variable, StreamInformation]
#: A limit or frequency that is never reached.
UNLIMITED = sys.maxsize


def minibatch_size_schedule(schedule: int | Sequence[int | tuple[int, int]], epoch_size: int = 1) -> Schedule:
    """A minibatch size, or a list with one for each `epoch_size` samples, in which `(n, size)` stands for `n`."""
    if isinstance(schedule, numbers.Real) and epoch_size != 1:
        raise ValueError("epoch_size has no effect on a schedule of one number")
    sizes = learning_parameter_schedule(schedule, None, epoch_size if isinstance(schedule, list) else None)
    return replace(sizes, values=tuple(whole_number(size, "a minibatch size", least=1) for size in sizes.values))


def as_sizes(size: int | Schedule) -> Schedule:
    return size if isinstance(size, Schedule) else minibatch_size_schedule(size)


def is_source(data: object) -> bool:
    return isinstance(data, MinibatchSource | UserMinibatchSource)


def as_arrays(data: Any, criterion: Function) -> dict[Variable, Any]:
    """Data given in the order of the criterion's arguments, by argument."""
    if isinstance(data, Mapping):
        raise TypeError("the data must be a minibatch source, or a tuple in the order of the criterion's arguments")
    arguments = criterion.arguments
    several = isinstance(data, tuple) or (isinstance(data, list) and len(data) == len(arguments))
    arrays = data if several else (data,)
    if len(arrays) != len(arguments):
        raise ValueError(f"the criterion has {len(arguments)} arguments, but the tuple of data has {len(arrays)}")
    return dict(zip(arguments, arrays))


@dataclass
class Feed:
    """A source, and the name of the stream that goes to each input."""

    source: MinibatchSource | UserMinibatchSource
    names: dict[Variable, str]

    @staticmethod
    def of(data: Any, streams: Streams | None, criterion: Function, repeat: bool) -> Feed:
        """From a source and its streams; or from arrays, which go by once unless they `repeat`."""
        if is_source(data):
            if not streams:
                raise ValueError("model_inputs_to_streams must say which of the source's streams feeds each input")
            return Feed(data, {variable: stream.name for variable, stream in streams.items()})
        if streams is not None:
            raise ValueError(
                "model_inputs_to_streams has no meaning for arrays, which follow the criterion's arguments"
            )
        arrays = as_arrays(data, criterion)
        names = {variable: f"{index} ({variable.label})" for index, variable in enumerate(arrays)}
        typed = {names[variable]: (array, variable._type) for variable, array in arrays.items()}
        return Feed(MinibatchSourceFromData(typed, INFINITELY_REPEAT if repeat else FULL_DATA_SWEEP), names)

    def require_end(self, role: str, most_samples: int = UNLIMITED) -> None:
        if most_samples >= UNLIMITED and self.source.is_infinite():
            raise ValueError(f"{role} minibatch source must have a limited number of samples or sweeps")

    def next(self, size: int, world: World | None = None) -> dict[Variable, MinibatchData] | None:
        """About `size` samples, or None at the end of the data. In a `world`: this worker's share, which may be {}."""
        workers, rank = (world.size, world.rank) if world else (1, 0)
        if isinstance(self.source, MinibatchSource):
            minibatch = self.source.next_minibatch(size, num_data_partitions=workers, partition_index=rank)
        else:
            minibatch = self.source.next_minibatch(size, workers, rank, None)
        if not (any(world.gather("reads a minibatch", bool(minibatch))) if world else minibatch):
            return None
        by_name = {stream.name: data for stream, data in (minibatch or {}).items()}
        try:
            return {variable: by_name[name] for variable, name in self.names.items()} if minibatch else {}
        except KeyError as error:
            raise ValueError(f"the minibatch source has no stream {error}, only {sorted(by_name)}") from None


@dataclass
class Measurement:
    """A pass over held-out data."""

    feed: Feed
    sizes: Schedule
    most_samples: int = UNLIMITED

    def run(self, evaluator: Evaluator, world: World | None = None) -> tuple[Total, int]:
        """The first metric over the whole pass, and the number of minibatches. A `world` shares the work."""
        metric, samples, minibatches = 0.0, 0, 0
        while samples < self.most_samples:
            minibatch = self.feed.next(min(int(self.sizes[samples]), self.most_samples - samples), world)
            if minibatch is None:
                break
            total = evaluator.test_metrics(minibatch, world is not None)[0]
            metric, samples, minibatches = metric + total.sum, samples + total.samples, minibatches + 1
        evaluator.summarize_test_progress()
        return Total(metric, samples), minibatches
