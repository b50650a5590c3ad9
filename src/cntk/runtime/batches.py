"""Data in the form that the backends take, and the way back to the form that users get."""

import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from cntk.runtime import sparse
from reknit import ir


class Batch(NamedTuple):
    """The data of one variable."""

    #: (n, *shape), or sparse with one row per sample. Sequences lie end to end.
    rows: Any
    #: The shape of one sample.
    shape: tuple[int, ...]
    #: The batch size. None means no dynamic axes, and then dense `rows` have just `shape`.
    count: int | None  # type: ignore[assignment]
    lengths: ir.Array | None = None
    #: For each sequence, False if it continues the one at the same index of the previous call.
    starts: tuple[bool, ...] | None = None
    #: Instead of `starts`: for each sequence, the index of the one that it continues, or -1.
    previous: ir.Array | None = None

    @property
    def is_sparse(self) -> bool:
        return isinstance(self.rows, ir.Csr)

    @property
    def dtype(self) -> ir.DType:
        dtype: ir.DType = (self.rows.values if self.is_sparse else self.rows).dtype
        return dtype

    @property
    def samples(self) -> int:
        return len(self.rows.starts) - 1 if self.is_sparse else 1 if self.count is None else len(self.rows)

    def astype(self, dtype: ir.DType) -> Batch:
        """With C-contiguous values of `dtype`, copied only if need be."""
        if self.dtype.kind not in "biuf":
            raise ValueError(f"expected real numbers, but got {self.dtype}")
        if self.is_sparse:
            return self._replace(rows=self.rows._replace(values=np.ascontiguousarray(self.rows.values, dtype)))
        return self._replace(rows=np.asarray(self.rows, dtype, order="C"))

    def copy(self) -> Batch:
        return self._replace(rows=copied(self.rows))

    def dense(self) -> ir.Array:
        """The rows as an array."""
        if not self.is_sparse:
            return np.asarray(self.rows)
        rows: ir.Array = sparse.to_matrix(self.rows, math.prod(self.shape)).toarray()
        return rows.reshape(self.shape if self.count is None else (len(rows), *self.shape))

    def padded(self) -> ir.Array:
        """As one array, (batch, time, *shape) if there are sequences, with zeros after their ends."""
        rows = self.dense()
        if self.lengths is None:
            return rows
        mask = self.mask()
        if mask.all():
            return rows.reshape(mask.shape + self.shape)
        result = np.zeros(mask.shape + self.shape, rows.dtype)
        result[mask] = rows
        return result

    def padded_matrix(self) -> Any:
        """Sparse rows, `padded`, as a matrix that is as wide as the last axis."""
        sizes = np.zeros(self.mask().shape, np.int32)
        sizes[self.mask()] = np.diff(self.rows.starts)
        rows = self.rows._replace(starts=np.concatenate([[0], sizes.cumsum()]))
        return present(Batch(rows, self.shape, sizes.size), as_sparse=True)

    def mask(self) -> ir.Array:
        """(batch, time): whether a sequence has that frame."""
        lengths = equal_lengths(self.samples, 1) if self.lengths is None else self.lengths
        return np.arange(lengths.max(initial=0)) < lengths[:, None]


class Holder:
    """An object that is fed as its `content`: a `Batch`, or an array whose axes the variable explains."""

    content: Any


def copied(argument: Any) -> Any:
    """An argument of a plan that shares no memory with the user's data."""
    if isinstance(argument, ir.Csr):
        return ir.Csr(*(part.copy() for part in argument))
    return argument.copy() if isinstance(argument, np.ndarray) else argument


@functools.lru_cache(256)
def equal_lengths(count: int, length: int) -> ir.Array:
    """Shared between calls, so never to be written to."""
    return np.full(count, length, np.int64)


class Sequences(list[Any]):
    """Scripts for CNTK pass its results to NumPy, which in its day made an array of objects of unequal sequences."""

    __slots__ = ()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> ir.Array:
        ragged = len({x.shape for x in self}) > 1
        return np.asarray(np.fromiter(self, object) if ragged else list(self), dtype)


def split(rows: Any, lengths: ir.Array, scale: int = 1) -> list[Any]:
    """One slice for each sequence, whose frames take `scale` rows each."""
    if len(lengths) == 1:
        return [rows]
    ends = itertools.accumulate(lengths.tolist(), initial=0)
    return Sequences([rows[start * scale : end * scale] for start, end in itertools.pairwise(ends)])


def present(batch: Batch, as_sparse: bool = False) -> Any:
    """An array, or a list of them for sequences. Sparse ones are matrices as wide as the last axis."""
    if not (as_sparse and batch.shape):
        return batch.dense() if batch.lengths is None else split(batch.dense(), batch.lengths)
    matrix = sparse.to_matrix(batch.rows, math.prod(batch.shape)).reshape(-1, batch.shape[-1]).tocsr()
    return matrix if batch.lengths is None else split(matrix, batch.lengths, math.prod(batch.shape[:-1]))
