"""Turns a call's data into the arguments of a plan. The usual forms take shortcuts, since a small model is all this."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from cntk.graph import Operand, Variable
from cntk.graph.types import compute_dtype, is_concrete
from cntk.runtime import sparse
from cntk.runtime.batches import Batch, Holder, equal_lengths
from cntk.runtime.conversion import as_batch, as_starts
from cntk.runtime.lowering import Form
from reknit import ir

#: Rows, batch size and lengths; or None, where the data is not in the one form that the shortcut knows.
Shortcut: TypeAlias = Callable[[Any], tuple[Any, int, ir.Array | None] | None]
#: The inputs whose data is not as they declare it, by their index.
Surprises: TypeAlias = tuple[tuple[int, Form], ...]

_contiguous, _array, _Csr, _INDEX = np.ascontiguousarray, np.ndarray, ir.Csr, sparse.INDEX


def _dense_batch(shape: tuple[int, ...], dtype: ir.DType) -> Shortcut:
    def shortcut(data: Any) -> Any:
        if type(data) is list and len(data) == 1 and type(data[0]) is _array and data[0].shape == shape:
            data = data[0][None]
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
        if type(data) is list:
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
        except (ValueError, TypeError):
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


def _shortcut(variable: Variable) -> Shortcut:
    axes, shape, dtype = len(variable.dynamic_axes), variable.shape, compute_dtype(variable.dtype)
    if not axes or not is_concrete(shape):
        return lambda data: None
    if variable.is_sparse:
        return _sparse_rows(math.prod(shape), dtype, axes > 1)
    return _dense_sequences(shape, dtype) if axes > 1 else _dense_batch(shape, dtype)


class Feeder:
    """Feeds `variables`. Names, and data without a dictionary, refer to `arguments`."""

    def __init__(self, variables: Sequence[Variable], arguments: Sequence[Variable]) -> None:
        self.variables, self._arguments = variables, arguments
        #: For each variable: its key in the last dictionary, its shortcut, and where its lengths go.
        self._steps: list[tuple[Any, Variable, Shortcut, int]] = []
        self._slots: dict[Any, int] = {}
        size = 1
        for x in variables:
            if len(x.dynamic_axes) > 1 and x.dynamic_axes not in self._slots:
                self._slots[x.dynamic_axes], size = size, size + 1
            self._steps.append((x, x, _shortcut(x), self._slots.get(x.dynamic_axes, 0)))
            size += 1

    def feed(self, data: Any) -> tuple[list[Any], Surprises, Any]:
        """The arguments; how they differ from the declared forms; and the marks, if any sequence is continued."""
        starts = marks = size = None
        if type(data) is tuple:
            if len(data) != 2:
                raise ValueError("a tuple of arguments must be (data, sequence starts): give several inputs as a dict")
            data, starts = data
            if starts is not None and type(starts) is not list:
                starts = np.atleast_1d(starts).tolist()
        if type(data) is not dict:
            data = self._as_dict(data)
        arguments: list[Any] = [0]
        surprises: Surprises = ()
        steps = self._steps
        for key, variable, shortcut, slot in steps:
            try:
                value = data[key]
            except KeyError:
                return self._feed_by_other_keys(data, starts)
            found = shortcut(value)
            if found is None or (starts is not None and found[1] != len(starts)):
                batch = self._read(variable, value, starts if slot else None)
                found = batch[0], batch[2], batch[3]
                if batch.shape != variable.shape or batch.is_sparse != variable.is_sparse:
                    surprises += ((self.variables.index(variable), Form(batch.shape, batch.is_sparse)),)
                if batch.starts is not None or batch.previous is not None:
                    marks = _merged(marks, batch, variable)
            rows, count, lengths = found
            if count != size and count is not None:
                if size is not None:
                    raise self._mismatch(variable, f"batch sizes, {size} and {count}", 1)
                arguments[0] = size = count
            if slot == len(arguments):
                arguments.append(lengths)
            elif slot and lengths is not arguments[slot] and lengths.tobytes() != arguments[slot].tobytes():
                raise self._mismatch(variable, f"sequence lengths, {arguments[slot]} and {lengths}", 2)
            arguments.append(rows)
        if starts is not None:
            marks = self._marks(starts, size)
        if marks is not None and (all(marks) if type(marks) is tuple else not (marks >= 0).any()):
            marks = None
        return arguments, surprises, marks

    def _read(self, variable: Variable, value: Any, starts: Any) -> Batch:
        dtype = compute_dtype(variable.dtype)
        batch = value.content if isinstance(value, Holder) else None
        ready = type(batch) is Batch and batch.shape == variable.shape and batch.lengths is not None
        if not (ready and starts is None and len(variable.dynamic_axes) > 1):
            batch = as_batch(variable, value, starts)
        assert batch is not None
        return (
            batch
            if batch.dtype is dtype and (batch.is_sparse or batch.rows.flags.c_contiguous)
            else batch.astype(dtype)
        )

    def _marks(self, starts: Any, size: int | None) -> tuple[bool, ...]:
        if not self._slots:
            raise ValueError("sequence starts were given, but no input has a sequence axis")
        if len(starts) == 1 == size and type(starts[0]) is bool:
            return (starts[0],)
        return as_starts(starts, size)

    def _mismatch(self, variable: Variable, what: str, axes: int) -> ValueError:
        first = next(x for x in self.variables if x.dynamic_axes[:axes] == variable.dynamic_axes[:axes])
        hint = ". Give each its own sequence axis if that is meant" * (axes - 1)
        return ValueError(f"the {first.label} and the {variable.label} have different {what}{hint}")

    def _as_dict(self, data: Any) -> dict[Any, Any]:
        if type(data) is not _array and type(data) is not list and isinstance(data, Mapping):
            return dict(data)
        if data is None or (type(data) is list and not data):
            return {}
        if len(self._arguments) != 1:
            names = ", ".join(x.label for x in self._arguments) or "none"
            raise ValueError(f"data without a dictionary needs a function with one input, but this one has: {names}")
        return {self._arguments[0]: data}

    def _feed_by_other_keys(self, data: dict[Any, Any], starts: Any) -> tuple[list[Any], Surprises, Any]:
        keys = {self._variable(key): key for key in data}
        missing = [x.label for x in self.variables if x not in keys]
        if missing:
            raise ValueError(f"no data was given for the {' and the '.join(missing)}")
        twin = Feeder.__new__(Feeder)
        vars(twin).update(vars(self), _steps=[(keys[x], x, *rest) for _, x, *rest in self._steps])
        self._steps = twin._steps  # for the next call, while this one is safe from other threads
        return twin.feed((data, starts))

    def _variable(self, key: Any) -> Any:
        if not isinstance(key, str):
            return key.as_variable() if isinstance(key, Operand) else key
        found = [x for x in self._arguments if x.name == key]
        if len(found) != 1:
            names = ", ".join(repr(x.name) for x in self._arguments)
            raise ValueError(f"{len(found) or 'no'} inputs are named {key!r}; the names are: {names}")
        return found[0]


def _merged(marks: Any, batch: Batch, variable: Variable) -> Any:
    own = tuple(batch.starts or ()) if batch.previous is None else batch.previous
    if marks is not None and not np.array_equal(marks, own):
        raise ValueError(f"the sequence starts of the {variable.label} differ from those of another input")
    return own
