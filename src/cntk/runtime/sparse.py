"""Converts between SciPy's sparse matrices and the backends' `Csr`. SciPy is imported only to make a matrix."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from reknit import ir

INDEX = np.dtype(np.int32)


def is_matrix(value: object) -> bool:
    module = sys.modules.get("scipy.sparse")
    return module is not None and module.issparse(value)


def indices(array: ir.Array) -> ir.Array:
    """As int32. An index that does not fit stays out of range, so the call refuses it."""
    return np.ascontiguousarray(array if array.dtype == INDEX else array.clip(-1, 2**31 - 1), INDEX)


def stack(matrices: Sequence[Any], width: int) -> tuple[ir.Csr, ir.Array]:
    """The elements of all matrices in rows of `width`, and how many rows each matrix gave."""
    matrices = [m if m.format == "csr" and m.shape[1:] == (width,) else m.reshape(-1, width).tocsr() for m in matrices]
    pointers = [m.indptr for m in matrices]
    columns, values = [m.indices for m in matrices], [m.data for m in matrices]
    counts, sizes = np.array([len(p) - 1 for p in pointers], np.int64), [len(c) for c in columns]
    starts = np.concatenate(pointers)
    ends = np.cumsum(counts + 1) - 1
    if sizes != starts[ends].tolist() or sizes != [len(v) for v in values] or starts[ends - counts].any():
        raise ValueError("the row starts, indices and values of a sparse matrix do not agree")
    offsets = starts[ends].cumsum() - starts[ends]
    starts = np.delete(starts + offsets.repeat(counts + 1), ends[:-1])
    return ir.Csr(indices(starts), indices(np.concatenate(columns)), np.concatenate(values)), counts


def from_dense(sample: ir.Array) -> ir.Csr:
    """One sample as one row."""
    columns = np.flatnonzero(sample)
    return ir.Csr(np.array([0, len(columns)], INDEX), indices(columns), sample.ravel()[columns])


def to_matrix(rows: ir.Csr | ir.Array, width: int) -> Any:
    """A `csr_matrix` with a copy of the rows."""
    import scipy.sparse

    if isinstance(rows, ir.Csr):
        shape = (len(rows.starts) - 1, width)
        return scipy.sparse.csr_matrix((rows.values, rows.columns, rows.starts), shape, copy=True)
    return scipy.sparse.csr_matrix(rows.reshape(-1, width).astype(np.promote_types(rows.dtype, np.float32)))
