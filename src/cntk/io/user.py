"""Base classes for users' own formats and sources."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cntk.graph.records import Record
from cntk.io.minibatches import Minibatch, Source
from cntk.io.reader import Chunk, Reader
from cntk.io.sequences import Rows, Sequences, concatenate_rows, row_count, sparse_rows
from cntk.io.streams import StreamInformation


class UserMinibatchSource(Source):
    """A source that makes its own minibatches. Define `stream_infos` and `next_minibatch`."""

    def __init__(self) -> None:
        pass

    def next_minibatch(
        self, num_samples: int, number_of_workers: int, worker_rank: int, device: object = None
    ) -> Minibatch:
        """One worker's part of the next minibatch, as `{StreamInformation: MinibatchData}`, or `{}` at the end."""
        raise NotImplementedError(f"{type(self).__name__} must define next_minibatch()")

    def get_checkpoint_state(self) -> dict[str, Any]:
        """Whatever `restore_from_checkpoint` needs to continue from here."""
        return {}

    def restore_from_checkpoint(self, state: Mapping[str, Any]) -> None:
        """Returns to a state from `get_checkpoint_state`."""
        if state:
            raise NotImplementedError(f"{type(self).__name__} saves a state, so must define restore_from_checkpoint()")

    def is_infinite(self) -> bool:
        """Whether the data never runs out."""
        return False


class UserDeserializer:
    """A format of your own, in chunks. A `MinibatchSource` adds shuffling, joins, partitions and checkpoints."""

    #: The streams by name, once a source has opened this.
    streams: Record

    def __init__(self) -> None:
        pass

    def stream_infos(self) -> Sequence[StreamInformation]:
        """The streams that each chunk holds."""
        raise NotImplementedError(f"{type(self).__name__} must define stream_infos()")

    def num_chunks(self) -> int:
        """How many chunks `get_chunk` can give. Their ids count from 0."""
        raise NotImplementedError(f"{type(self).__name__} must define num_chunks()")

    def get_chunk(self, chunk_id: int) -> Mapping[str, Any]:
        """By stream name: an array or sparse matrix with one sample per row, or a list of those, one per sequence.

        It is called on a background thread, one call at a time.
        """
        raise NotImplementedError(f"{type(self).__name__} must define get_chunk()")


def copy_rows(data: Any, stream: StreamInformation) -> Rows:
    """An array or SciPy matrix of samples, in the stream's own form."""
    shape, width, is_sparse = stream.sample_shape, math.prod(stream.sample_shape), hasattr(data, "tocsr")
    data = data if is_sparse else np.asarray(data)
    if not (data.shape == shape or math.prod(data.shape[1:]) == width or data.shape == (0,)):
        raise ValueError(f"the stream {stream.name!r} has samples of shape {shape}, but got data of shape {data.shape}")
    if not stream.is_sparse:
        return np.array(data.toarray() if is_sparse else data, stream.dtype, order="C").reshape(-1, *shape)
    if is_sparse:
        matrix = data.reshape((-1, width)).tocsr()
        return sparse_rows(np.diff(matrix.indptr), matrix.indices.copy(), matrix.data.astype(stream.dtype))
    flat = data.reshape(-1, width)
    return sparse_rows(np.count_nonzero(flat, axis=1), flat.nonzero()[1], flat[flat != 0].astype(stream.dtype))


def copy_sequences(data: Any, stream: StreamInformation) -> Sequences:
    """A list holds sequences; anything else holds samples."""
    if not isinstance(data, list | tuple):
        return Sequences.of(copy_rows(data, stream))
    parts = [copy_rows(sequence, stream) for sequence in data]
    rows = concatenate_rows(parts) if parts else copy_rows([], stream)
    return Sequences.of(rows, np.array([row_count(part) for part in parts], np.int64))


class UserReader(Reader):
    concurrent = False
    repeatable = False  # it may augment its data

    def __init__(self, user: UserDeserializer) -> None:
        self._user, self.name = user, type(user).__name__
        self.streams, self.chunks = list(user.stream_infos()), int(user.num_chunks())
        if not self.streams or self.chunks < 1:
            raise ValueError(f"{self.name} must have at least one stream and one chunk")
        user.streams = Record(**{stream.name: stream for stream in self.streams})

    def load(self, chunk: int) -> Chunk:
        data = self._user.get_chunk(chunk)
        if missing := [stream.name for stream in self.streams if stream.name not in data]:
            raise ValueError(f"chunk {chunk} of {self.name} lacks the streams {missing}")
        streams = [copy_sequences(data[stream.name], stream) for stream in self.streams]
        counts = {info.name: len(stream.lengths) for info, stream in zip(self.streams, streams)}
        if len(set(counts.values())) > 1:
            raise ValueError(f"the streams in chunk {chunk} of {self.name} differ in their sequence counts: {counts}")
        return Chunk(streams)
