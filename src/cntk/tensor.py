"""Gives variables and functions their operators, which are public operations and so lie above them."""

import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from cntk import ops
from cntk.functions import Function
from cntk.graph import UNKNOWN_SHAPE, Operand, Variable


def _swapped(operation: Callable[..., Function]) -> Callable[..., Function]:
    return lambda self, other: operation(other, self)


def _index(x: Any, index: Any) -> Any:
    """NumPy's basic indexing, except that an integer keeps its axis. A list of integers picks those entries."""
    if isinstance(x, Function) and len(x.outputs) > 1:
        return x.outputs[index]
    parts = index if isinstance(index, tuple) else (index,)
    shape, given = x.shape, [part for part in parts if part is not Ellipsis]
    if len(parts) > len(given) + 1 or (shape != UNKNOWN_SHAPE and len(given) > len(shape)):
        raise IndexError(f"the index {index} has too many parts for the shape {shape}")
    axis = 0
    for part in parts:
        if part is Ellipsis:
            axis -= len(given)
            continue
        size = -1 if shape == UNKNOWN_SHAPE else shape[axis]
        if isinstance(part, slice):
            x = _sliced(x, axis, size, part)
        else:
            picked = [_picked(x, axis, size, i) for i in (part if np.ndim(part) else [part])]
            x = picked[0] if len(picked) == 1 else ops.splice(*picked, axis=axis)
        axis += 1
    return x


def _picked(x: Any, axis: int, size: int, index: Any) -> Any:
    if isinstance(index, bool | np.bool_) or not hasattr(index, "__index__"):
        raise IndexError(f"an index must be an integer, a slice or a list of integers, not a {type(index).__name__}")
    start = operator.index(index)
    if size >= 0 and not -size <= start < size:
        raise IndexError(f"the index {start} lies outside an axis of size {size}")
    return ops.slice(x, axis, start, start + 1)


def _descend(start: int | None, stop: int | None, size: int) -> bool:
    if start is None or stop is None:
        return True
    first, last = (n + (size if size >= 0 else sys.maxsize) * (n < 0) for n in (start, stop))
    return first > last


def _sliced(x: Any, axis: int, size: int, part: slice) -> Any:
    """`ops.slice` reads an end of 0 as the end of the axis, and a negative stride as reversing its range."""
    start, stop, step = part.start, part.stop, 1 if part.step is None else operator.index(part.step)
    if start in (None, 0) and stop is None and step == 1:
        return x
    if (
        step < 0 and _descend(start, stop, size) and stop != -1
    ):  # as in NumPy; ascending bounds are CNTK's way to say it
        start, stop = (0 if n is None else n + 1 for n in (stop, start))
    if size >= 0:
        start, stop = (n and max(-size, min(n, size)) for n in (start, stop))
    return ops.slice(x, axis, start or 0, stop or 0, step)


def _owner(self: Variable) -> Function:
    """The primitive function that computes this output."""
    if self.node is None:
        raise RuntimeError(f"the {self.label} has no owner: only the output of a function does")
    return Function.of(self.node, composite=False)


def _attach() -> None:
    binary: dict[str, Any] = {
        "add": ops.plus,
        "sub": ops.minus,
        "mul": ops.element_times,
        "truediv": ops.element_divide,
    }
    for name, operation in {**binary, "matmul": ops.times}.items():
        setattr(Operand, f"__{name}__", operation)
        setattr(Operand, f"__r{name}__", _swapped(operation))
    for name, method in {"neg": ops.negate, "abs": ops.abs, "getitem": _index}.items():
        setattr(Operand, f"__{name}__", method)
    setattr(Variable, "owner", property(_owner))  # noqa: B010


_attach()
