"""Shapes and data types, known and unknown."""

import operator
from collections.abc import Iterable
from typing import Any, NamedTuple, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike

from cntk.graph.axes import BATCH, UNKNOWN_AXES, Axes
from reknit import ir

type Shape = tuple[int, ...]
type ShapeLike = SupportsIndex | Iterable[SupportsIndex]
type DType = type[np.floating[Any]]

#: A dimension that is fixed by the first operand or data to reach it.
INFERRED = -1
#: A dimension that may differ from call to call.
FREE = -3
UNKNOWN_SHAPE: Shape = (-2,)
#: The numbers by which CNTK knows data types. Its 0 is a type that is still to be inferred.
DATA_TYPES: dict[int, DType] = {1: np.float32, 2: np.float64, 4: np.float16}


class Type(NamedTuple):
    """What inference finds out about a variable. By default, nothing."""

    shape: Shape = UNKNOWN_SHAPE
    dtype: DType | None = None
    dynamic_axes: Axes = UNKNOWN_AXES
    needs_gradient: bool = False
    is_sparse: bool = False

    def __str__(self) -> str:
        marks = ["???" if (axis,) == UNKNOWN_AXES else "#" if axis == BATCH else "*" for axis in self.dynamic_axes]
        dims = [{INFERRED: "?", FREE: "*", UNKNOWN_SHAPE[0]: "???"}.get(n, str(n)) for n in self.shape]
        return f"[{', '.join(marks)}], [{' x '.join(dims)}]"


def _dimension(n: Any) -> int:
    return int(n) if isinstance(n, float | np.floating) and float(n).is_integer() else operator.index(n)


def as_shape(shape: ShapeLike) -> Shape:
    dims = tuple(map(_dimension, shape if isinstance(shape, Iterable) else [shape]))
    if dims != UNKNOWN_SHAPE and any(n < 0 and n not in (INFERRED, FREE) for n in dims):
        raise ValueError(f"the shape {dims} has a negative dimension")
    return dims


def is_concrete(shape: Shape) -> bool:
    return all(n >= 0 for n in shape)


def fits(actual: Shape, declared: Shape) -> bool:
    """Whether `actual` is `declared` with its free and inferred dimensions filled in."""
    return len(actual) == len(declared) and all(n == m or m < 0 for n, m in zip(actual, declared))


def as_dtype(dtype: DTypeLike) -> DType:
    """One of the three float types. As in CNTK, the name "float" and the integer types mean float32."""
    if isinstance(dtype, int) and dtype in DATA_TYPES:
        return DATA_TYPES[dtype]
    try:
        given = np.dtype("float32" if isinstance(dtype, str) and dtype == "float" else dtype)
    except TypeError:
        given = np.dtype(object)
    if given.kind in "iu":
        return np.float32
    if given.type not in (np.float16, np.float32, np.float64):
        raise ValueError(f"the data type {dtype!r} is not supported: use float32, float64 or float16")
    result: DType = given.type
    return result


def compute_dtype(dtype: DType | None) -> ir.DType:
    """The type in which values of `dtype` are stored and computed."""
    return ir.FLOAT64 if dtype is np.float64 else ir.FLOAT32
