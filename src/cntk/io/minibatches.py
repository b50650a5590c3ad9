"""Minibatches, and what all their sources have in common."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from cntk.core import Value
from cntk.graph.records import Record
from cntk.io.streams import StreamInformation
from cntk.runtime import Holder
from reknit.ir import Array

INFINITELY_REPEAT = 2**64 - 1
FULL_DATA_SWEEP = 2**64 - 2


class MinibatchData(Holder):
    """One stream's part of a minibatch. Feed it to a model as it is, or look at `data`."""

    def __init__(self, value: Value, num_sequences: int, num_samples: int, sweep_end: bool) -> None:
        self._value, self.content = value, value.content
        self.number_of_sequences, self.number_of_samples, self.sweep_end = num_sequences, num_samples, sweep_end

    @property
    def data(self) -> Value:
        return self._value

    @property
    def num_sequences(self) -> int:
        return self.number_of_sequences

    @property
    def num_samples(self) -> int:
        return self.number_of_samples

    @property
    def end_of_sweep(self) -> bool:
        """Whether the minibatch holds the last sequence of a sweep."""
        return self.sweep_end

    @property
    def shape(self) -> tuple[int, ...]:
        """From a file: (sequences, longest length, *sample shape)."""
        return self._value.shape

    @property
    def mask(self) -> Array:
        """(sequences, longest length): 2 where a sequence starts, 1 where it goes on, 0 after its end."""
        return self._value.mask

    @property
    def is_sparse(self) -> bool:
        return self._value.is_sparse

    def asarray(self) -> Any:
        return self._value.asarray()

    def as_sequences(self, variable: Any = None) -> Any:
        """One array or CSR matrix per sequence, without padding."""
        return self._value.as_sequences(variable)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.asarray(), dtype, copy=copy)

    def __len__(self) -> int:
        return self.number_of_sequences


#: By stream, or by the keys of an input map. It is empty once the data has run out.
type Minibatch = dict[Any, MinibatchData]


class Source:
    def stream_infos(self) -> Sequence[StreamInformation]:
        """The streams that this source delivers."""
        raise NotImplementedError(f"{type(self).__name__} must define stream_infos()")

    @functools.cached_property
    def streams(self) -> Record:
        """The streams by name: `source.streams.labels` or `source.streams['labels']`."""
        return Record(**{stream.name: stream for stream in self.stream_infos()})

    def stream_info(self, name: str) -> StreamInformation:
        """The stream of that name."""
        for stream in self.stream_infos():
            if stream.name == name:
                return stream
        raise RuntimeError(f"the source has no stream {name!r}, only {[s.name for s in self.stream_infos()]}")

    def __getitem__(self, name: str) -> StreamInformation:
        return self.stream_info(name)


def check_request(size: int, partitions: int, partition: int) -> None:
    if size < 1:
        raise ValueError(f"the minibatch size must be positive, not {size}")
    if not 0 <= partition < partitions:
        raise ValueError(f"there is no partition {partition} among {partitions}")
