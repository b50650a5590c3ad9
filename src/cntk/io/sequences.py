"""Many sequences of one stream, and ways to pick and combine them with no loop over the sequences."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from reknit.ir import Array, Csr

#: One sample per row.
type Rows = Array | Csr


def offsets(lengths: Array) -> Array:
    """Where runs of these lengths start when they lie end to end, followed by where the last one ends."""
    result = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=result[1:])
    return result


def ranges(starts: Array, lengths: Array) -> Array:
    """The runs `starts[i]`, `starts[i] + 1`... of `lengths[i]` integers each, end to end."""
    if (lengths == 1).all():
        return starts
    bounds = offsets(lengths)
    result: Array = np.arange(bounds[-1]) + np.repeat(starts - bounds[:-1], lengths)
    return result


def sparse_rows(counts: Array, columns: Array, values: Array) -> Csr:
    """Rows of `counts[i]` entries each."""
    if len(values) >= 2**31:
        raise ValueError("too many sparse entries at once: the limit is 2**31 - 1")
    return Csr(offsets(counts).astype(np.int32), columns.astype(np.int32, copy=False), values)


def row_count(rows: Rows) -> int:
    return len(rows.starts) - 1 if isinstance(rows, Csr) else len(rows)


def one_hot(columns: Array, dtype: DTypeLike = np.float32) -> Csr:
    return sparse_rows(np.ones(len(columns), np.int64), columns, np.ones(len(columns), dtype))


def take_rows(rows: Rows, index: Array) -> Rows:
    if not isinstance(rows, Csr):
        # `take` is the faster, but would first copy the whole of an array whose rows overlap.
        return rows.take(index, axis=0) if rows.flags.c_contiguous else rows[index]
    starts = rows.starts.take(index)
    counts = rows.starts[1:].take(index) - starts
    entries = ranges(starts, counts)
    return sparse_rows(counts, rows.columns.take(entries), rows.values.take(entries))


def slice_rows(rows: Rows, first: int, stop: int) -> Rows:
    if not isinstance(rows, Csr):
        return rows[first:stop]
    starts, columns, values = rows
    begin, end = starts[first], starts[stop]
    return Csr(starts[first : stop + 1] - begin, columns[begin:end], values[begin:end])


def concatenate_rows(parts: Sequence[Rows]) -> Rows:
    sparse = [(np.diff(part.starts), part.columns, part.values) for part in parts if isinstance(part, Csr)]
    return sparse_rows(*map(np.concatenate, zip(*sparse))) if sparse else np.concatenate(parts)


class Sequences(NamedTuple):
    """Sequence `i` is `lengths[i]` rows from row `starts[i]`. It is *packed* if they fill the rows, in order."""

    rows: Rows
    starts: Array
    lengths: Array

    @staticmethod
    def of(rows: Rows, lengths: Array | None = None) -> Sequences:
        """Packed sequences, of one row each by default."""
        if lengths is None:
            lengths = np.ones(row_count(rows), np.int64)
        return Sequences(rows, offsets(lengths)[:-1], lengths.astype(np.int64, copy=False))

    def take(self, index: Array) -> Sequences:
        """A packed copy of the chosen sequences."""
        lengths = self.lengths.take(index)
        return Sequences.of(take_rows(self.rows, ranges(self.starts.take(index), lengths)), lengths)

    def packed_bytes(self) -> int:
        if isinstance(self.rows, Csr):
            return sum(array.nbytes for array in self.rows)
        return self.rows[:1].nbytes * int(self.lengths.sum())

    def frames(self) -> Sequences:
        """Every sample as a sequence of its own."""
        starts = ranges(self.starts, self.lengths)
        return Sequences(self.rows, starts, np.ones(len(starts), np.int64))


#: The same sequences in each of several streams.
type Streams = list[Sequences]


def concatenate(parts: Sequence[Streams]) -> Streams:
    """Packed parts, one after the other."""
    if len(parts) == 1:
        return parts[0]
    return [
        Sequences.of(concatenate_rows([s.rows for s in stream]), np.concatenate([s.lengths for s in stream]))
        for stream in zip(*parts)
    ]


def gather(load: Callable[[int], Streams], bounds: Array, index: Array) -> Streams:
    """A packed copy of one or more sequences, numbered through parts of which `load(p)` begins at `bounds[p]`."""
    first, last = (np.searchsorted(bounds, [index.min(), index.max()], "right") - 1).tolist()
    if first == last:
        return [stream.take(index - bounds[first]) for stream in load(first)]
    order = np.argsort(index)
    rising = index[order]
    cuts = np.searchsorted(rising, bounds)
    pieces = [
        gather(load, bounds, rising[cuts[part] : cuts[part + 1]]) for part in np.flatnonzero(np.diff(cuts)).tolist()
    ]
    unsort = np.empty_like(order)
    unsort[order] = np.arange(len(order))
    return [stream.take(unsort) for stream in concatenate(pieces)]
