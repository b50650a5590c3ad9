"""Quick ways to read the usual forms of data. For a small model, reading is most of a call.

Each gives what `conversion.as_batch` would, or else None.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from cntk.graph import Variable
from cntk.graph.types import compute_dtype, is_concrete
from cntk.runtime import sparse
from cntk.runtime.batches import equal_lengths
from reknit import ir

#: From data to its rows, batch size and lengths.
type Shortcut = Callable[[Any], tuple[Any, int, ir.Array | None] | None]

# Looked up once, since each attribute costs a part of a microsecond.
_contiguous, _array, _Csr, _INDEX = np.ascontiguousarray, np.ndarray, ir.Csr, sparse.INDEX


def _stacked(members: list[Any], shape: tuple[int, ...]) -> ir.Array | None:
    """A list of samples of `shape` as one array."""
    if not members or type(members[0]) not in (_array, list):
        return None
    try:
        array = np.array(members)
    except ValueError:
        return None
    return array if array.shape[1:] == shape else None


def _dense_batch(shape: tuple[int, ...], dtype: ir.DType) -> Shortcut:
    def shortcut(data: Any) -> Any:
        if type(data) is list:
            data = _stacked(data, shape)
        if type(data) is _array and (data.dtype is dtype or data.dtype.kind in "biuf"):
            whole = data.shape
            if whole == one:
                return _contiguous(data, dtype), 1, None
            if whole == shape:
                return _contiguous(data[None], dtype), 1, None
            if whole[1:] == shape:
                return _contiguous(data, dtype), whole[0], None
        return None

    one = (1, *shape)
    return shortcut


def _dense_sequences(shape: tuple[int, ...], dtype: ir.DType) -> Shortcut:
    def shortcut(data: Any) -> Any:
        if isinstance(data, list):
            if len(data) != 1:
                return several(data)
            data = data[0]
            if type(data) is not _array or data.ndim > len(one):
                return None
        if type(data) is _array and (data.dtype is dtype or data.dtype.kind in "biuf"):
            whole = data.shape
            if whole == one:
                return _contiguous(data, dtype), 1, single
            if whole == shape:
                return _contiguous(data[None], dtype), 1, single
            if whole[1:] == shape:
                return _contiguous(data, dtype), 1, equal_lengths(1, whole[0])
            if whole[2:] == shape and data.size:
                return _contiguous(data, dtype).reshape(flat), whole[0], equal_lengths(whole[0], whole[1])
        return None

    def several(data: list[Any]) -> Any:
        if set(map(type, data)) != {_array} or data[0].shape[1:] != shape:
            return None
        try:
            rows = _contiguous(np.concatenate(data, dtype=dtype))
        except ValueError, TypeError:
            return None
        return rows, len(data), np.fromiter(map(len, data), np.int64)

    one, flat, single = (1, *shape), (-1, *shape), equal_lengths(1, 1)
    return shortcut


def _sparse_rows(width: int, dtype: ir.DType, sequences: bool) -> Shortcut:
    def shortcut(data: Any) -> Any:
        if sequences and type(data) is list and len(data) == 1:
            data = data[0]
        if getattr(data, "format", None) != "csr":
            return None
        starts, columns, values = data.indptr, data.indices, data.data
        count = len(starts) - 1
        plain = starts.dtype is _INDEX and columns.dtype is _INDEX and values.dtype.kind in "biuf"
        if not plain or data.shape != (count, width) or len(columns) != len(values):
            return None
        rows = tuple.__new__(_Csr, (_contiguous(starts), _contiguous(columns), _contiguous(values, dtype)))
        return (rows, 1, equal_lengths(1, count)) if sequences else (rows, count, None)

    return shortcut


def shortcut_for(variable: Variable) -> Shortcut:
    axes, shape, dtype = len(variable.dynamic_axes), variable.shape, compute_dtype(variable.dtype)
    if not axes or not is_concrete(shape):
        return lambda data: None
    if variable.is_sparse:
        return _sparse_rows(math.prod(shape), dtype, axes > 1)
    return _dense_sequences(shape, dtype) if axes > 1 else _dense_batch(shape, dtype)
