"""Computes at load time what exporters compute from shapes and small constants."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from cntk.formats.onnx.table import element_type, new_shape
from reknit import ir

#: Larger constants become part of the graph, where nothing is allocated before it runs.
MOST_ELEMENTS = 64
_MOST_TERMS = 1000
DEFAULT_FILL = np.zeros(1, np.float32)


def _cast(x: ir.Array, to: int, saturate: int = 1) -> ir.Array | None:
    if x.dtype != object:
        return x.astype(element_type(to))
    return x if element_type(to).kind == "i" else None


def _divide(a: ir.Array, b: ir.Array) -> Any:
    if object in (a.dtype, b.dtype):
        return a.astype(object) // b.astype(object)
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _equal(a: ir.Array, b: ir.Array) -> Any:
    """All that is known of a symbolic size is that it is not negative."""
    return np.equal(a, b) if b.dtype != object and (a.dtype != object or (b < 0).all()) else None


def _larger(a: Any, b: Any) -> Any:
    return ir.at_least_zero(a - b) + b if ir.Size in (type(a), type(b)) else max(a, b)


def _max(*xs: ir.Array) -> Any:
    return functools.reduce(np.frompyfunc(_larger, 2, 1) if any(x.dtype == object for x in xs) else np.maximum, xs)


def _slice(x: ir.Array, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> ir.Array | None:
    if any(np.asarray(bounds).dtype == object for bounds in (starts, ends)):
        return None
    axes, steps = range(len(starts)) if axes is None else axes, [1] * len(starts) if steps is None else steps
    for axis, *bounds in zip(axes, starts, ends, steps, strict=True):
        x = np.take(x, np.arange(x.shape[axis])[slice(*bounds)], axis)
    return x


def _filled(shape: ir.Array, value: Any = DEFAULT_FILL) -> ir.Array | None:
    small = shape.dtype != object and ir.product(shape.tolist()) <= MOST_ELEMENTS  # type: ignore[operator]
    return np.full(shape, np.ravel(value)[0]) if small else None


#: Each gives None where the graph must do the work.
_FOLDS: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Cast": _cast,
    "Concat": lambda *xs, axis: np.concatenate(xs, axis),
    "ConstantOfShape": _filled,
    "Div": _divide,
    "Equal": _equal,
    "Gather": lambda x, indices, axis=0: None if indices.dtype == object else np.take(x, indices, axis),
    "Max": _max,
    "Mul": np.multiply,
    "Neg": np.negative,
    "ReduceProd": lambda x, axes=None, keepdims=1: None if x.ndim > 1 else x.prod(keepdims=bool(keepdims)),
    "Reshape": lambda x, shape, allowzero=0: x.reshape(new_shape(x.shape, shape.tolist(), allowzero)),
    "Slice": _slice,
    "Squeeze": lambda x, axes=None: np.squeeze(x, None if axes is None else tuple(axes)),
    "Sub": np.subtract,
    "Transpose": lambda x, perm=None: np.transpose(x, perm),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, tuple(np.ravel(axes))),
    "Where": np.where,
}


def fold(op_type: str, inputs: list[Any], attributes: dict[str, Any]) -> ir.Array | None:
    if op_type not in _FOLDS or not all(x is None or isinstance(x, np.ndarray) for x in inputs):
        return None
    with np.errstate(all="ignore"):
        result = _FOLDS[op_type](*inputs, **attributes)
    return None if result is None else as_array(result)


def as_array(values: Any) -> ir.Array:
    """An array of objects only if it holds a symbolic size."""
    array = np.asarray(values)
    if array.dtype != object:
        return array
    sizes = [n for n in array.flat if isinstance(n, ir.Size)]
    if any(len(repr(n)) > _MOST_TERMS for n in sizes):
        raise ValueError("it computes a shape by too long a formula")
    return array if sizes else array.astype(np.int64)
