"""Several readers as one, whose sequences are matched by id."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np

from cntk.io.reader import Chunk, DataError, Options, Reader
from cntk.io.sequences import Sequences, Streams, gather, offsets, take_rows
from reknit.ir import Array

#: How many chunks of a later reader stay in memory, beyond those that one chunk of the first needs.
SPARE_CHUNKS = 4


def _all_ids(reader: Reader) -> list[Array]:
    """Per chunk. Sequences without ids are numbered from 0."""
    result, count = [], 0
    for chunk in range(reader.chunks):
        ids = reader.ids(chunk)
        result.append(np.arange(count, count + ids, dtype=np.uint64) if isinstance(ids, int) else ids)
        count += len(result[-1])
    return result


class _Partner:
    """A later reader, and where in it the sequences of each chunk of the first are: at -1 if it lacks them."""

    def __init__(self, reader: Reader, own_ids: list[Array], wanted_ids: list[Array]) -> None:
        self.reader, self._bounds = reader, offsets(np.array([len(part) for part in own_ids]))
        ids = np.concatenate(own_ids)
        order = np.argsort(ids)
        ids = ids[order]
        if not len(ids):
            raise DataError(f"{reader.name} holds no data")
        if len(twice := ids[1:][ids[1:] == ids[:-1]]):
            raise DataError(f"{reader.name}: two sequences have the id {twice[0]}, so they cannot be joined")
        nearest = (np.searchsorted(ids, wanted).clip(max=len(ids) - 1) for wanted in wanted_ids)
        self.places = [np.where(ids[at] == wanted, order[at], -1) for at, wanted in zip(nearest, wanted_ids)]
        # If the files are in different orders, a smaller cache would have all of this one read for every chunk.
        needed = max(len(np.unique(np.searchsorted(self._bounds, places, "right"))) for places in self.places)
        kept = needed + SPARE_CHUNKS if reader.repeatable else 0
        self._load = functools.lru_cache(kept)(lambda chunk: reader.load(chunk).streams)

    def take(self, chunk: int) -> Streams:
        """The sequences that it lacks are empty."""
        places = self.places[chunk]
        streams = gather(self._load, self._bounds, np.where(places < 0, max(places.max(), 0), places))
        return _only(streams, places >= 0)


def _only(streams: Streams, chosen: Array) -> Streams:
    return [stream._replace(lengths=stream.lengths * chosen) for stream in streams]


def _broadcast(stream: Sequences, lengths: Array) -> Sequences:
    lengths = lengths * stream.lengths
    return Sequences.of(take_rows(stream.rows, np.repeat(stream.starts, lengths)), lengths)


class JoinedReader(Reader):
    """The first reader decides the chunks and the order. A sequence that any reader lacks is skipped."""

    def __init__(self, readers: Sequence[Reader], options: Options) -> None:
        self.name = " with ".join(reader.name for reader in readers)
        self.streams = [stream for reader in readers for stream in reader.streams]
        self.decoders = {name: decoder for reader in readers for name, decoder in reader.decoders.items()}
        self.concurrent = all(reader.concurrent for reader in readers)
        self.repeatable = all(reader.repeatable for reader in readers)
        first = self._first = readers[0]
        self.chunks, self.chunks_per_unit = first.chunks, first.chunks_per_unit

        ids = [_all_ids(reader) for reader in readers]
        if any(part.dtype.kind == "U" for part in itertools.chain(*ids)):
            ids = [[part.astype(str) for part in parts] for parts in ids]
        self._partners = [_Partner(reader, parts, ids[0]) for reader, parts in zip(readers[1:], ids[1:])]
        for partner in self._partners:
            missing = np.concatenate([part[places < 0] for part, places in zip(ids[0], partner.places)])
            if len(missing) == sum(map(len, ids[0])):
                raise DataError(f"{first.name} and {partner.reader.name} have no sequence id in common")
            if len(missing):
                lack = f"{partner.reader.name} lacks {len(missing)} of the sequences of {first.name}"
                options.warn(partner, f"{lack}, such as {missing[0]}; skipping them")

    def load(self, chunk: int) -> Chunk:
        parts = [self._first.load(chunk).streams]
        lengths = parts[0][0].lengths
        if len(lengths) != len(self._partners[0].places[chunk]):
            raise DataError(f"{self._first.name}: the number of sequences in chunk {chunk} has changed")
        if not len(lengths):
            return Chunk(parts[0][:1] * len(self.streams))
        for partner in self._partners:
            found = partner.take(chunk)
            parts.append([_broadcast(stream, lengths) for stream in found] if partner.reader.broadcast else found)
        whole = np.all([np.any([stream.lengths for stream in part], axis=0) for part in parts], axis=0)
        return Chunk(_only([stream for part in parts for stream in part], whole))
