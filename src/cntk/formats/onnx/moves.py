"""Operators that make, move or pick elements."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cntk import graph
from cntk.formats.onnx import folding, tensors
from cntk.formats.onnx.arithmetic import reduce
from cntk.formats.onnx.context import Context, within
from cntk.formats.onnx.table import new_shape, operator, require
from cntk.formats.onnx.tensors import TIME, Dynamic, Tensor, Value, repeated, static_dims, widened
from cntk.formats.v1.table import op
from cntk.graph import Axis, Variable
from cntk.graph.operations.sequences import OFFSET, SCALING
from cntk.graph.operations.shapes import CONSTANT_PAD, REFLECT_PAD
from reknit import ir

#: Single precision counts exactly up to here.
_MOST_COUNT = 2**24
#: A bound of a slice from which on it means the end of any axis.
_FAR = 2**31 - 1


@operator("Constant")
def _constant(
    cx: Context,
    value: Any = None,
    value_float: Any = None,
    value_floats: Any = None,
    value_int: Any = None,
    value_ints: Any = None,
) -> Any:
    given = (value, None), (value_float, "f4"), (value_floats, "f4"), (value_int, "i8"), (value_ints, "i8")
    ((numbers, dtype),) = (pair for pair in given if pair[0] is not None)
    return np.asarray(numbers, dtype)


@operator("Shape")
def _shape(cx: Context, x: Value, start: int = 0, end: int | None = None) -> Value:
    return folding.as_array(np.array(x.shape[start:end], object))


@operator("ConstantOfShape")
def _filled(cx: Context, shape: Value, value: Any = folding.DEFAULT_FILL) -> Tensor:
    return cx.expand(np.reshape(value, ()), cx.dims(shape))


@operator("Expand")
def _expand(cx: Context, x: Value, shape: Value) -> Tensor:
    return cx.expand(x, cx.dims(shape))


def counting(cx: Context, size: ir.Dim) -> Tensor:
    """0, 1, ... size - 1."""
    if isinstance(size, int):
        require(size <= _MOST_COUNT, f"a range of more than {_MOST_COUNT} numbers")
        return cx.tensor(np.arange(size))
    ones = tensors.converted(repeated(1, cx.sequence(size)), cx.dtype)
    later = Variable.make("Placeholder", *ones.inferred)
    times = op("PastValue", later, 0, offset=1)
    graph.replace_placeholders(graph.Combine([times]), {later: op("Plus", times, ones)})
    return Tensor(times, (Dynamic((TIME,), (size,)),), True)


@operator("Range")
def _range(cx: Context, start: Value, limit: Value, delta: Value) -> Tensor:
    first, end, step = (cx.array(x).item() for x in (start, limit, delta))
    span = end - first
    count = int(-(-span // step)) if not isinstance(span, ir.Size) else (span + step - 1) // step
    require(isinstance(count, int) or step > 0, "counting down from a symbolic size")
    numbers = counting(cx, count)
    return numbers if (first, step) == (0, 1) else cx.apply("Plus", cx.apply("ElementTimes", numbers, delta), start)


@operator("Reshape")
def _reshape(cx: Context, x: Value, shape: Value, allowzero: int = 0) -> Tensor:
    return cx.reshape(x, new_shape(x.shape, cx.dims(shape), allowzero))


@operator("Flatten")
def _flatten(cx: Context, x: Value, axis: int = 1) -> Tensor:
    return cx.reshape(x, [ir.product(x.shape[:axis]), ir.product(x.shape[axis:])])


@operator("Squeeze")
def squeeze(cx: Context, x: Value, axes: Any = None) -> Tensor:
    x = cx.tensor(x)
    dropped = [x.axis(axis) for axis in cx.dims(axes)] or [axis for axis, n in enumerate(x.shape) if n == 1]
    x = cx.static(x, dropped)
    return tensors.with_axes(x, (n for axis, n in enumerate(x.axes) if axis not in dropped))


@operator("Unsqueeze")
def _unsqueeze(cx: Context, x: Value, axes: Any) -> Tensor:
    x, added = cx.tensor(x), cx.dims(axes)
    for axis in sorted([range(x.rank + len(added))[axis] for axis in added]):
        x = widened(x, axis)
    return x


@operator("Transpose")
def _transpose(cx: Context, x: Value, perm: Sequence[int] | None = None) -> Tensor:
    return tensors.transpose(cx.tensor(x), perm or range(len(x.shape))[::-1])


@operator("Concat")
def concat(cx: Context, *parts: Value, axis: int) -> Tensor:
    xs, axes = cx.aligned(cx.static(x, [axis]) for x in parts if 0 not in x.shape)
    joint, axis = replace(xs[0], axes=axes), xs[0].axis(axis)
    variables = [within(x, axes) for x in xs]
    variable = op("Splice", *variables, axis=Axis(joint.index(axis))) if len(xs) > 1 else variables[0]
    return joint.with_axis(variable, axis, sum(x.shape[axis] for x in xs))


@operator("Tile")
def _tile(cx: Context, x: Value, repeats: Value) -> Tensor:
    x = cx.tensor(x)
    for axis, count in enumerate(cx.dims(repeats)):
        if count != 1:
            copies = cx.expand(widened(x, axis), [count] + [1] * (x.rank - axis))
            x = cx.reshape(copies, (*x.shape[:axis], count * x.shape[axis], *x.shape[axis + 1 :]))
    return x


def frame(x: Tensor, axis: int, time: int) -> Tensor:
    """One frame of each sequence. A negative `time` counts from the sequence's own end."""
    delay, count = ("PastValue", time + 1) if time >= 0 else ("FutureValue", -time)
    marks = [op(delay, repeated(0, x.variable), 1, offset=n) for n in (count, count - 1) if n]
    chosen = op("Where", op("Minus", *marks) if count > 1 else marks[0], **{SCALING: 0, OFFSET: 1})
    return x.with_axis(op("GatherPacked", x.variable, op("PackedIndex", x.variable, chosen)), axis)


def _position(bound: ir.Dim, size: ir.Dim, least: int) -> ir.Dim:
    """A bound of a slice, counted from the start. Bounds within an axis of symbolic size are taken to fit it."""
    if not isinstance(bound, int):
        return bound
    if isinstance(size, int):
        return max(least, min(bound + size if bound < 0 else bound, size + least))
    return size + least if bound >= _FAR else least if bound <= -_FAR else size + bound if bound < 0 else bound


def cut(cx: Context, x: Value, axis: int, start: ir.Dim, end: ir.Dim, step: int = 1) -> Tensor:
    """`x[start:end:step]` along one axis."""
    x = cx.tensor(x)
    axis, size, given = x.axis(axis), x.shape[axis], start
    start, end = (_position(bound, size, -(step < 0)) for bound in (start, end))
    if (start, end, step) == (0, size, 1):
        return x
    count = ir.at_least_zero((end - start if step > 0 else start - end) + abs(step) - 1) // abs(step)
    if count == 1 and x.levels(axis) == (TIME,) and isinstance(given, int) and abs(given) < _FAR:
        return widened(frame(x, axis, given), axis)
    low, high = (start, end) if step > 0 else (end + 1, start + 1)
    begin, stop = (n if isinstance(n, int) else n - size for n in (low, high))
    if not isinstance(begin, int) or not isinstance(stop, int):
        return take(cx, x, cx.apply("Plus", cx.apply("ElementTimes", counting(cx, count), step), np.array(start)), axis)
    require(count, "an empty slice")
    x = cx.static(x, [axis])
    variable = op("Slice", x.variable, axis=Axis(x.index(axis)), beginIndex=begin, endIndex=stop, sliceStrides=step)
    return x.with_axis(variable, axis, count)


@operator("Slice")
def _slice(cx: Context, x: Value, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Value:
    count = len(cx.dims(starts))
    for bounds in zip(cx.dims(axes) or range(count), cx.dims(starts), cx.dims(ends), cx.dims(steps) or [1] * count):
        x = cut(cx, x, *bounds)
    return x


@operator("Split")
def _split(cx: Context, x: Value, split: Any = None, axis: int = 0, num_outputs: int = 1) -> list[Tensor]:
    sizes = cx.dims(split) or [(x.shape[axis] + num_outputs - 1) // num_outputs] * num_outputs
    return [cut(cx, x, axis, *bounds) for bounds in itertools.pairwise(itertools.accumulate(sizes, initial=0))]


@operator("Pad")
def pad(cx: Context, x: Value, pads: Any, value: Any = None, axes: Any = None, mode: str = "constant") -> Tensor:
    x, amounts = cx.tensor(x), cx.dims(pads)
    require(mode in ("constant", "reflect", "edge"), f"the mode '{mode}'")
    require(all(isinstance(n, int) for n in amounts), "padding by a symbolic size")
    padded, fill = cx.dims(axes) or range(x.rank), 0.0 if value is None else float(cx.array(value).item())
    for axis, head, foot in zip(map(x.axis, padded), amounts[: len(padded)], amounts[len(padded) :], strict=True):
        x = cut(cx, x, axis, max(-head, 0), foot if foot < 0 else _FAR)
        head, foot = max(head, 0), max(foot, 0)
        if mode == "edge":
            ends = [(cut(cx, x, axis, 0, 1), head), (x, 1), (cut(cx, x, axis, -1, _FAR), foot)]
            x = concat(cx, *(cx.expand(y, [n] + [1] * (x.rank - axis - 1)) for y, n in ends if n), axis=axis)
        elif head or foot:
            x = cx.static(x, [axis])
            others = range(len(x.variable.shape))[::-1]
            heads, feet = ([n if i == x.index(axis) else 0 for i in others] for n in (head, foot))
            filling = {"paddingMode": REFLECT_PAD if mode == "reflect" else CONSTANT_PAD, "paddingConstantValue": fill}
            variable = op("Pad", x.variable, paddingHead=heads, paddingFoot=feet, **filling)
            x = x.with_axis(variable, axis, x.shape[axis] + head + foot)
    return x


def take(cx: Context, table: Tensor, indices: Tensor, axis: int, shared: int = 0) -> Tensor:
    """Replaces `axis` with the axes of `indices`, but for the first `shared` ones, which both have."""
    table, count, size = cx.static(table, [axis]), indices.rank - shared, table.shape[axis]
    wrapped = cx.apply(lambda i, n: op("Select", op("Less", i, 0), op("Plus", i, n), i), indices, np.array(size))
    # Both get the axes of the result, and that of the table.
    (table, indices), axes = cx.aligned(
        [widened(table, axis, count), widened(wrapped, indices.rank, table.rank - axis)]
    )
    before, own, after = axes[:axis], axes[axis : axis + count], axes[axis + count + 1 :]
    if not all(isinstance(n, Dynamic) or n == 1 for n in before[:shared]):
        raise ValueError("its batch_dims cannot all be dynamic axes")
    before_dims, own_dims, after_dims = map(static_dims, (before, own, after))
    rows = tensors.reshaped(table.variable, static_dims(table.axes), (*before_dims, size, *after_dims))
    places = tensors.reshaped(indices.variable, static_dims(indices.axes), own_dims)
    found = op("Gather", places, tensors.moved(rows, len(before_dims), 0))
    for i in range(len(before_dims) if own_dims else 0):
        found = tensors.moved(found, len(own_dims) + i, i)
    return Tensor(found, (*before, *own, *after), table.integer)


@operator("Gather")
def _gather(cx: Context, x: Value, indices: Value, axis: int = 0) -> Tensor:
    if isinstance(indices, np.ndarray) and indices.size == 1 and indices.dtype != object:
        index, x = int(indices.item()), cx.tensor(x)
        one = cut(cx, x, axis, index, index + 1 or _FAR)
        return widened(squeeze(cx, one, [axis]), x.axis(axis), indices.ndim)
    x = cx.tensor(x)
    return take(cx, x, cx.tensor(indices), x.axis(axis))


@operator("GatherND")
def _gather_rows(cx: Context, x: Value, indices: Value, batch_dims: int = 0) -> Tensor:
    require(indices.shape[-1] == 1, "indexing several axes at once")
    x, indices = cx.static(x, [batch_dims]), squeeze(cx, indices, [-1])
    indices = cx.static(indices, range(batch_dims, indices.rank))
    for axis in range(batch_dims):
        x, indices = (y if y.shape[axis] == 1 else cx.dynamic(y, axis) for y in (x, indices))
    return take(cx, x, indices, batch_dims, batch_dims)


@operator("ScatterElements")
def _scatter(cx: Context, x: Value, indices: Value, updates: Value, axis: int = 0, reduction: str = "none") -> Tensor:
    require(reduction == "add", f"the reduction '{reduction}'")
    x = cx.tensor(x)
    axis = x.axis(axis)
    places = widened(counting(cx, x.shape[axis]), 1, x.rank - axis - 1)
    indices, updates = (widened(cx.tensor(y), axis + 1) for y in (indices, updates))
    hit = cx.apply(
        "Plus",
        cx.apply("Equal", indices, places),
        cx.apply("Equal", indices, cx.apply("Minus", places, np.array(x.shape[axis]))),
    )
    return cx.apply("Plus", x, reduce(cx, "Sum", cx.apply("Select", hit, updates, 0), [axis], 0))
