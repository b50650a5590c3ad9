"""Minibatches from arrays in memory."""

import bisect
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from cntk.core import Value
from cntk.graph.records import VariableType
from cntk.io.minibatches import FULL_DATA_SWEEP, INFINITELY_REPEAT, Minibatch, MinibatchData, check_request
from cntk.io.sequences import Rows, Sequences, offsets, row_count, slice_rows, take_rows
from cntk.io.streams import StreamInformation
from cntk.io.user import UserMinibatchSource, copy_sequences
from cntk.runtime import Batch
from reknit.ir import Array


class _Stream(NamedTuple):
    info: StreamInformation
    rows: Rows
    lengths: Array | None  # without them, there is no sequence axis
    bounds: Any  # the row at which each member starts, and one more

    def batch(self, first: int, stop: int, step: int) -> Batch:
        """A view of the data, where it needs no conversion."""
        lengths = None if self.lengths is None else self.lengths[first:stop]
        rows = slice_rows(self.rows, self.bounds[first], self.bounds[stop])
        if step > 1:
            chosen = np.arange(0, stop - first, step)
            if lengths is None:
                rows = take_rows(rows, chosen)
            else:
                rows, _, lengths = Sequences.of(rows, lengths).take(chosen)
        if isinstance(rows, np.ndarray):
            rows = np.ascontiguousarray(rows, self.info.dtype)
        return Batch(rows, self.info.sample_shape, len(range(first, stop, step)), lengths)


def _stream(number: int, name: str, given: Any) -> _Stream:
    data, annotation = given if isinstance(given, tuple) else (given, VariableType())
    type = VariableType.of(annotation)
    if type is None:
        raise ValueError(f"the type of the stream {name!r} must be like Tensor[3], not {annotation!r}")
    is_sequence = len(type.get("dynamic_axes", ())) > 1
    if isinstance(data, Value):
        data = data.as_sequences() if is_sequence else data.asarray()
    if is_sequence and isinstance(data, np.ndarray):
        data = list(data)
    if isinstance(data, list) and not data:
        raise ValueError(f"the stream {name!r} is empty")
    example = data[0] if isinstance(data, list) else data
    is_sparse = hasattr(example, "tocsr")
    if not is_sparse and not isinstance(example, np.ndarray):
        raise TypeError(f"the stream {name!r} must be a NumPy array, a SciPy sparse matrix or a list of those")

    holds_one_sample = isinstance(data, list) and not is_sequence and not is_sparse
    shape = type.shape if type.shape_is_known else example.shape[0 if holds_one_sample else 1 :]
    dtype = type.get("dtype") or (example.dtype if example.dtype.kind == "f" else np.float32)
    info = StreamInformation(name, number, "sparse" if is_sparse else "dense", dtype, shape)
    if isinstance(data, np.ndarray):
        if np.prod(data.shape[1:]) != np.prod(shape):
            raise ValueError(f"the stream {name!r} has samples of shape {shape}, but got data of shape {data.shape}")
        return _Stream(info, data.reshape(len(data), *shape), None, range(len(data) + 1))
    rows, _, lengths = copy_sequences(data, info)
    if not is_sequence and (lengths != 1).any():
        raise ValueError(f"the stream {name!r} holds sequences, so give it as (data, Sequence[Tensor[...]])")
    return _Stream(info, rows, lengths if is_sequence else None, offsets(lengths).data)


class MinibatchSourceFromData(UserMinibatchSource):
    """Goes through data in memory, in order and again and again, until it has delivered `max_samples`.

    `data_streams` maps each name to an array or sparse matrix with one sample per row, or to `(data, type)`. With a
    type such as `Sequence[Tensor[3]]`, the data is a list of sequences. An array of samples is not copied.
    """

    def __init__(self, data_streams: Mapping[str, Any], max_samples: int = INFINITELY_REPEAT) -> None:
        if not data_streams:
            raise ValueError("MinibatchSourceFromData needs at least one stream")
        self._data = [_stream(number, name, given) for number, (name, given) in enumerate(data_streams.items())]
        counts = {stream.info.name: len(stream.bounds) - 1 for stream in self._data}
        if len(set(counts.values())) > 1:
            raise TypeError(f"the streams differ in their numbers of samples or sequences: {counts}")
        self._count = len(self._data[0].bounds) - 1
        if not any(stream.bounds[-1] for stream in self._data):
            raise ValueError("the data is empty")
        self._one_sweep = max_samples == FULL_DATA_SWEEP
        self._max_samples, self._cursor, self._samples = int(max_samples), 0, 0

    def stream_infos(self) -> list[StreamInformation]:
        return [stream.info for stream in self._data]

    def is_infinite(self) -> bool:
        return self._max_samples == INFINITELY_REPEAT

    def next_minibatch(
        self, num_samples: int, number_of_workers: int = 1, worker_rank: int = 0, device: object = None
    ) -> Minibatch:
        """As many members as fit in `num_samples` for every stream, but at least one, and all from one sweep."""
        check_request(num_samples, number_of_workers, worker_rank)
        first, room = self._cursor, min(int(num_samples), self._max_samples - self._samples)
        if room <= 0 or (self._one_sweep and self._samples and not first):
            return {}
        fitting = min(bisect.bisect_right(s.bounds, s.bounds[first] + room, first) for s in self._data) - 1
        stop = max(fitting, first + 1)
        samples = self._samples + max(s.bounds[stop] - s.bounds[first] for s in self._data)
        sweep_end = stop == self._count or samples >= self._max_samples
        minibatch = {}
        for stream in self._data:
            batch = stream.batch(min(first + worker_rank, stop), stop, number_of_workers)
            minibatch[stream.info] = MinibatchData(Value.of(batch), batch.count or 0, row_count(batch.rows), sweep_end)
        self._cursor, self._samples = stop % self._count, samples
        return minibatch

    def get_checkpoint_state(self) -> dict[str, Any]:
        return {"cursor": self._cursor, "total_num_samples": self._samples}

    def restore_from_checkpoint(self, checkpoint: Mapping[str, Any]) -> None:
        if not 0 <= checkpoint["cursor"] < self._count:
            raise ValueError(f"the checkpoint stands at {checkpoint['cursor']}, but the data ends at {self._count}")
        self._cursor, self._samples = int(checkpoint["cursor"]), int(checkpoint["total_num_samples"])
