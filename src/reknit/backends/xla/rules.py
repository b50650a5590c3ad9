"""The primitives that the reference's rules cannot serve: those that write in place, or move a padded static axis."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from reknit import ir
from reknit.backends.numpy import rules as reference
from reknit.backends.numpy.axes import Axes, with_rank
from reknit.ir import Node


def _known(*dims: ir.Dim) -> bool:
    return all(isinstance(dim, int) for dim in dims)


def _divide(axes: Axes, node: Node, a: Any, b: Any) -> Any:
    """XLA would multiply by the reciprocal of a broadcast divisor, and then 41 / 41 is less than 1."""
    a, b = (with_rank(x, 2 + len(node.shape)) for x in (a, b))
    return a / jnp.where(jnp.isnan(a), a, b)


def _reshape(axes: Axes, node: Node, x: Any) -> Any:
    def padded_axes(shape: ir.Shape) -> list[tuple[ir.Dim, ir.Dim]]:
        return [(dim, ir.product(shape[:axis])) for axis, dim in enumerate(shape) if not _known(dim)]

    old = node.args[0].shape
    if padded_axes(old) == padded_axes(node.shape):
        return x.reshape(axes.full_shape(node.type))
    rest, places = axes.flat_index(node.shape), []
    for dim in reversed(old):
        rest, place = jnp.divmod(rest, jnp.maximum(axes.real_size(dim), 1))
        places.append(place)
    return x[:, :, *reversed(places)] if x.size else 0


def _spans(node: Node) -> Iterator[tuple[int, ir.Dim, int, ir.Dim, ir.Dim]]:
    """For each axis that a slice or a padding changes: its index in the array, start, step, old size and new size."""
    spans = zip(node.attrs["starts"], node.attrs["steps"], node.args[0].shape, node.shape)
    return ((2 + i, start, step, old, new) for i, (start, step, old, new) in enumerate(spans) if start or old != new)


def _every(x: Any, axis: int, start: int, count: int, step: int) -> Any:
    first, last = sorted((start, start + (count - 1) * step))
    x = lax.slice_in_dim(x, first, last + 1, abs(step), axis)
    return x if step > 0 else jnp.flip(x, axis)


def _spread(x: Any, axis: int, start: int, size: int, step: int, fill: float = 0) -> Any:
    """The opposite of `_every`."""
    first, last = sorted((start, start + (x.shape[axis] - 1) * step))
    gaps = [(first, size - last - 1, abs(step) - 1) if i == axis else (0, 0, 0) for i in range(x.ndim)]
    return lax.pad(x if step > 0 else jnp.flip(x, axis), x.dtype.type(fill), gaps)


def _slice(axes: Axes, node: Node, x: Any) -> Any:
    if not x.size:
        return 0
    for axis, start, step, old, new in _spans(node):
        if isinstance(start, int) and _known(old, new):
            x = _every(x, axis, start, axes.size(new), step)
        else:
            x = jnp.take(x, axes.real_size(start) + step * jnp.arange(axes.size(new)), axis, mode="clip")
    return x


def _placed(axes: Axes, x: Any, axis: int, start: ir.Dim, step: int, old: ir.Dim, new: ir.Dim, around: Any) -> Any:
    """`x` at its run-time place along `axis`, with the values `around` it."""
    if not x.size:
        return around
    index, rest = jnp.divmod(jnp.arange(axes.size(new)) - axes.real_size(start), step)
    inside = (rest == 0) & (index >= 0) & (index < axes.real_size(old))
    return jnp.where(with_rank(inside, x.ndim - axis, trailing=True), jnp.take(x, index, axis, mode="clip"), around)


def _pad(axes: Axes, node: Node, x: Any) -> Any:
    fill = node.attrs["fill"]
    if not x.size:
        return fill
    for axis, start, step, old, new in _spans(node):
        if isinstance(start, int) and _known(old, new):
            x = _spread(x, axis, start, axes.size(new), step, fill)
        else:
            x = _placed(axes, x, axis, start, step, old, new, fill)
    return x


def _concat(axes: Axes, node: Node, *parts: Any) -> Any:
    axis = node.attrs["axis"]
    sizes = [x.shape[axis] for x in node.args]
    if _known(*sizes):
        return reference.RULES["concat"](axes, node, *parts)
    result = 0
    for i, part in enumerate(parts):
        result = _placed(axes, part, 2 + axis, sum(sizes[:i]), 1, sizes[i], node.shape[axis], result)
    return result


def _window_axes(node: Node, windows: tuple[int, ...]) -> Iterator[tuple[int, tuple[Any, ...], tuple[Any, ...]]]:
    """For each axis in space: its index in the array, and the two ways to step along it, the shorter one first.

    A way is a number of steps, their length, and the axis of the `windows` array that counts them.
    """
    rank = len(node.attrs["strides"])
    for axis, (stride, dilation) in enumerate(zip(node.attrs["strides"], node.attrs["dilations"]), 2):
        few, many = sorted([(windows[axis], stride, axis), (windows[axis + rank], dilation, axis + rank)])
        yield axis, few, many


def _tiling(node: Node, windows: tuple[int, ...]) -> tuple[list[int], list[int]] | None:
    """If windows lie side by side: the size of the space they cover, and the order that pairs counts with sizes."""
    rank = len(node.attrs["strides"])
    counts, sizes = windows[2 : 2 + rank], windows[2 + rank : 2 + 2 * rank]
    if sizes != node.attrs["strides"] or set(node.attrs["dilations"]) - {1}:
        return None
    pairs = [axis + half for axis in range(2, 2 + rank) for half in (0, rank)]
    return [n * size for n, size in zip(counts, sizes)], [0, 1, *pairs, *range(2 + 2 * rank, len(windows))]


def _windows(axes: Axes, node: Node, x: Any) -> Any:
    """One axis at a time, so that the number of slices is a sum and not a product."""
    rank, shape = len(node.attrs["strides"]), axes.full_shape(node.type)
    if tiling := _tiling(node, shape):
        space, order = tiling
        return x[:, :, *map(slice, space)].reshape([shape[axis] for axis in order]).transpose(np.argsort(order))
    x = jnp.expand_dims(x, range(2 + rank, 2 + 2 * rank))
    for axis, (few, jump, counted), (many, step, _) in _window_axes(node, shape):
        x = jnp.concatenate([_every(x, axis, i * jump, many, step) for i in range(few)], axis + rank)
        x = x.swapaxes(axis, axis + rank) if counted == axis else x
    return x


def _overlap_add(axes: Axes, node: Node, x: Any) -> Any:
    if not x.size:
        return 0
    rank, shape = len(node.attrs["strides"]), axes.full_shape(node.type)
    x = axes.cleared(x, node.args[0].shape)
    if tiling := _tiling(node, x.shape):
        space, order = tiling
        x = x.transpose(order).reshape(*shape[:2], *space, *shape[2 + rank :])
        return jnp.pad(x, [(0, size - covered) for size, covered in zip(shape, x.shape)])
    for axis, (few, jump, counted), (_, step, _) in _window_axes(node, x.shape):
        parts = jnp.split(x.swapaxes(axis, axis + rank) if counted == axis else x, few, axis + rank)
        x = sum(_spread(part, axis, i * jump, shape[axis], step) for i, part in enumerate(parts))
    return x.reshape(shape)


def _padding(before: int, size: int, count: int, taps: int, stride: int, dilation: int) -> tuple[int, int]:
    """The zeros around an axis that give it `count` windows. cuDNN copies nothing if both sides have as many."""
    least = (count - 1) * stride + (taps - 1) * dilation + 1 - size - before
    return before, before if least <= before < least + stride else max(0, least)


def _convolution(axes: Axes, node: Node, *given: Any) -> Any:
    """`conv` or one of its adjoints: whichever of the operand, the kernel and the result is not given."""
    if not all(x.size for x in given):
        return 0
    strides, dilations, rank = node.attrs["strides"], node.attrs["dilations"], len(node.attrs["strides"])
    arrays = [axes.cleared(x, operand.shape) for x, operand in zip(given, node.args)]
    if node.op == "conv_kernel":
        arrays = [axes.masked(x, operand.layout) for x, operand in zip(arrays, node.args)]
    sought = jnp.zeros(axes.full_shape(node.type), node.dtype)  # only its type counts
    first, second = arrays
    x, kernel, y = {
        "conv": (first, second, sought),
        "conv_transpose": (sought, second, first),
        "conv_kernel": (first, sought, second),
    }[node.op]
    margins = node.attrs.get("margins", (0,) * rank)
    padding = list(map(_padding, margins, x.shape[2:-1], y.shape[2:-1], kernel.shape[2:-2], strides, dilations))
    channels_last = (0, rank + 1, *range(1, rank + 1))
    numbers = lax.ConvDimensionNumbers(channels_last, (rank + 1, rank, *range(rank)), channels_last)

    def convolve(x: Any, kernel: Any) -> Any:
        operands = x.reshape(-1, *x.shape[2:]), kernel.reshape(kernel.shape[2:])
        rows = lax.conv_general_dilated(*operands, strides, padding, None, dilations, numbers, node.attrs["groups"])
        return rows.reshape(y.shape)

    if node.op == "conv":
        return convolve(x, kernel)
    linear = (lambda x: convolve(x, kernel)) if node.op == "conv_transpose" else (lambda kernel: convolve(x, kernel))
    return jax.linear_transpose(linear, sought)(y)[0]


RULES: dict[str, Callable[..., Any]] = {
    **reference.RULES,
    "sigmoid": lambda axes, node, x: lax.logistic(x),
    "div": _divide,
    "position": lambda axes, node: axes.time if axes.loop else reference.RULES["position"](axes, node),
    "reshape": _reshape,
    "slice": _slice,
    "pad": _pad,
    "concat": _concat,
    "windows": _windows,
    "overlap_add": _overlap_add,
    **dict.fromkeys(["conv", "conv_transpose", "conv_kernel"], _convolution),
}
