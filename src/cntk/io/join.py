"""Several readers as one, whose sequences are matched by id."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

import numpy as np

from cntk.io.reader import Chunk, DataError, Options, Reader
from cntk.io.sequences import Sequences, Streams, gather, offsets, take_rows
from reknit.ir import Array

#: How many chunks of each later reader stay in memory.
KEPT_CHUNKS = 32


def _all_ids(reader: Reader) -> list[Array]:
    """Per chunk. Sequences without ids are numbered from 0."""
    result, count = [], 0
    for chunk in range(reader.chunks):
        ids = reader.ids(chunk)
        result.append(np.arange(count, count + ids, dtype=np.uint64) if isinstance(ids, int) else ids)
        count += len(result[-1])
    return result


class _Lookup:
    """Finds a reader's sequences by their ids."""

    def __init__(self, reader: Reader, parts: list[Array]) -> None:
        self.reader, self._bounds = reader, offsets(np.array([len(part) for part in parts]))
        ids = np.concatenate(parts)
        self._places = np.argsort(ids)
        self._ids = ids[self._places]
        if not len(ids):
            raise DataError(f"{reader.name} holds no data")
        if len(twice := self._ids[1:][self._ids[1:] == self._ids[:-1]]):
            raise DataError(f"{reader.name}: two sequences have the id {twice[0]}, so they cannot be joined")
        self._load = functools.lru_cache(KEPT_CHUNKS * reader.repeatable)(lambda chunk: reader.load(chunk).streams)

    def find(self, ids: Array) -> Array:
        """The place of each sequence, or -1."""
        at = np.searchsorted(self._ids, ids).clip(max=len(self._ids) - 1)
        return np.where(self._ids[at] == ids, self._places[at], -1)

    def take(self, places: Array) -> Streams:
        return gather(self._load, self._bounds, places)


class JoinedReader(Reader):
    """The first reader decides the chunks and the order. A sequence that any reader lacks is skipped."""

    def __init__(self, readers: Sequence[Reader], options: Options) -> None:
        self.name = " with ".join(reader.name for reader in readers)
        self.streams = [stream for reader in readers for stream in reader.streams]
        self.decoders = {name: decoder for reader in readers for name, decoder in reader.decoders.items()}
        self.concurrent = all(reader.concurrent for reader in readers)
        self.repeatable = all(reader.repeatable for reader in readers)
        self._first = readers[0]
        self.chunks, self.chunks_per_unit = self._first.chunks, self._first.chunks_per_unit

        ids = [_all_ids(reader) for reader in readers]
        if any(part.dtype.kind == "U" for part in itertools.chain(*ids)):
            ids = [[part.astype(str) for part in parts] for parts in ids]
        self._ids = ids[0]
        self._others = [_Lookup(reader, parts) for reader, parts in zip(readers[1:], ids[1:])]
        for other in self._others:
            self._report_missing(other, options)

    def _report_missing(self, other: _Lookup, options: Options) -> None:
        missing = np.concatenate([ids[other.find(ids) < 0] for ids in self._ids])
        if len(missing) == sum(map(len, self._ids)):
            raise DataError(f"{self._first.name} and {other.reader.name} have no sequence id in common")
        if len(missing):
            lack = f"{other.reader.name} lacks {len(missing)} of the sequences of {self._first.name}"
            options.warn(other, f"{lack}, such as {missing[0]}; skipping them")

    def load(self, chunk: int) -> Chunk:
        streams, ids = self._first.load(chunk).streams, self._ids[chunk]
        if len(ids) != len(streams[0].lengths):
            raise DataError(f"{self._first.name}: the number of sequences in chunk {chunk} has changed")
        if not len(ids):
            return Chunk(streams[:1] * len(self.streams), ids)
        whole = np.ones(len(ids), bool)
        for other in self._others:
            places = other.find(ids)
            whole &= places >= 0
            found = other.take(np.where(places < 0, max(places.max(), 0), places))
            whole &= np.any([stream.lengths for stream in found], axis=0)
            if other.reader.broadcast:
                lengths = streams[0].lengths * whole
                found = [Sequences.of(take_rows(s.rows, np.repeat(s.starts, lengths)), lengths) for s in found]
            streams = streams + found
        whole &= np.any([stream.lengths for stream in streams[: len(self._first.streams)]], axis=0)
        return Chunk([stream._replace(lengths=stream.lengths * whole) for stream in streams], ids)
