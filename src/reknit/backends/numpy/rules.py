"""What each primitive means, on padded arrays. The rules that compute with `axes.xp` serve the XLA backend too."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.special

from reknit import ir
from reknit.backends import executable
from reknit.backends.numpy.axes import Axes, with_rank
from reknit.ir import Array, Node

_NAMES = {
    "copy": "asarray",
    "neg": "negative",
    "sub": "subtract",
    "mul": "multiply",
    "div": "divide",
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "select": "where",
}


def _elementwise(axes: Axes, node: Node, *args: Array) -> Any:
    return getattr(axes.xp, _NAMES.get(node.op, node.op))(*(with_rank(x, 2 + len(node.shape)) for x in args))


def require(axes: Axes, check: Node, ok: Array) -> None:
    ok = axes.cleared(ok, check.args[1].shape, 1)
    axes.require(axes.masked(ok, check.layout, 1).all(), check.attrs["message"])


def _check(axes: Axes, node: Node, x: Array, ok: Array) -> Array:
    require(axes, node, ok)
    return with_rank(x, 2 + len(node.shape))


def _hash(x: Any) -> Any:
    first, second = map(np.uint32, executable.HASH_MULTIPLIERS)
    x = (x ^ (x >> 16)) * first
    x = (x ^ (x >> 15)) * second
    return x ^ (x >> 16)


def _random(axes: Axes, node: Node, key: Array, start: Array) -> Any:
    high, low, first = (x.astype(np.int64).astype(np.uint32) for x in (key / 2**32, key, start))
    member, frame = (axes.xp.arange(n, dtype=np.uint32) for n in axes.rows(node.layout))
    row = _hash(_hash(_hash(_hash(low) + high) + member[:, None]) + frame)[..., None]
    bits = _hash(_hash(row + axes.flat_index(node.shape).ravel().astype(np.uint32) + first) ^ row) >> 9
    return ((bits.astype(node.dtype) + 0.5) / 2**23).reshape(axes.full_shape(node.type))


def check_grid(axes: Axes, node: Node) -> None:
    """Whether a slice or a padding lies inside the larger of its operand and its result."""
    inner, outer = (node, *node.args) if node.op == "slice" else (*node.args, node)
    spans = zip(axes.shape(node.attrs["starts"]), node.attrs["steps"], axes.shape(inner.shape), axes.shape(outer.shape))
    inside = (0 <= start < size and 0 <= start + (n - 1) * step < size for start, step, n, size in spans if n)
    axes.require(all(inside), executable.BAD_SLICE)


def _grid(axes: Axes, node: Node, inner: tuple[int, ...]) -> tuple[Any, ...]:
    check_grid(axes, node)
    spans = zip(axes.shape(node.attrs["starts"]), node.attrs["steps"], inner)
    return slice(None), slice(None), *np.ix_(*(start + step * np.arange(n) for start, step, n in spans))


def _pad(axes: Axes, node: Node, x: Array) -> Array:
    result = np.full(axes.full_shape(node.type), node.attrs["fill"], node.dtype)
    result[_grid(axes, node, x.shape[2:])] = x
    return result


def _taps(node: Node, counts: tuple[int, ...], sizes: tuple[int, ...]) -> Iterator[tuple[tuple[int, ...], Any]]:
    """Each place in a window, with the index of that place in all windows."""
    for tap in np.ndindex(*sizes):
        spans = zip(tap, counts, node.attrs["strides"], node.attrs["dilations"])
        yield tap, (slice(None), slice(None), *(slice(i * d, i * d + n * s, s) for i, n, s, d in spans))


def _window_pairs(node: Node, windows: Array) -> Iterator[tuple[Any, Any]]:
    rank = len(node.attrs["strides"])
    for tap, index in _taps(node, windows.shape[2 : 2 + rank], windows.shape[2 + rank : 2 + 2 * rank]):
        yield (*[slice(None)] * (2 + rank), *tap), index


def _windows(axes: Axes, node: Node, x: Array) -> Array:
    result = np.empty(axes.full_shape(node.type), node.dtype)
    for place, index in _window_pairs(node, result):
        result[place] = x[index]
    return result


def _overlap_add(axes: Axes, node: Node, x: Array) -> Array:
    result = np.zeros(axes.full_shape(node.type), node.dtype)
    for place, index in _window_pairs(node, x):
        result[index] += x[place]
    return result


def _group_taps(node: Node, kernel: tuple[int, ...], y: Array) -> Iterator[tuple[Any, Any, Any]]:
    """Indices into the operand, the kernel and the result of a convolution, for each of its matrix products."""
    channels, maps = kernel[-2], kernel[-1] // node.attrs["groups"]
    for tap, index in _taps(node, y.shape[2:-1], kernel[:-2]):
        for g in range(node.attrs["groups"]):
            made = slice(g * maps, (g + 1) * maps)
            yield (*index, slice(g * channels, (g + 1) * channels)), (*tap, slice(None), made), (..., made)


def _conv(axes: Axes, node: Node, x: Array, kernel: Array) -> Array:
    y = np.zeros(axes.full_shape(node.type), node.dtype)
    for i, k, o in _group_taps(node, kernel.shape[2:], y):
        y[o] += x[i] @ kernel[0, 0][k]
    return y


def _conv_transpose(axes: Axes, node: Node, y: Array, kernel: Array) -> Array:
    x = np.zeros(axes.full_shape(node.type), node.dtype)
    for i, k, o in _group_taps(node, kernel.shape[2:], y):
        x[i] += y[o] @ kernel[0, 0][k].T
    return x


def _conv_kernel(axes: Axes, node: Node, x: Array, y: Array) -> Array:
    kernel = np.zeros(axes.shape(node.shape), node.dtype)
    x, y = axes.masked(x, node.args[0].layout), axes.masked(y, node.args[1].layout)
    summed = list(range(x.ndim - 1))
    for i, k, o in _group_taps(node, kernel.shape, y):
        kernel[k] = np.tensordot(x[i], y[o], (summed, summed))
    return kernel


def _lookup(axes: Axes, index: Array, size: Any, table: Array, rank: int) -> tuple[tuple[Any, ...], Array]:
    """Where `index` points along the axis of `table` that follows its `rank` dynamic ones, and whether it does."""
    valid = (index >= 0) & (index < size)
    outer = [
        axes.xp.arange(n).reshape([-1 if i == axis else 1 for i in range(index.ndim)]) if n > 1 else 0
        for axis, n in enumerate(table.shape[:rank])
    ]
    places = (*outer, axes.xp.where(valid, index, 0).astype(np.int64))
    return places, with_rank(valid, valid.ndim + table.ndim - rank - 1, trailing=True)


def _gather(axes: Axes, node: Node, table: Array, index: Array, size: Any, rank: int) -> Any:
    places, valid = _lookup(axes, index, size, table, rank)
    return axes.xp.where(valid, table[places], 0) if table.size else 0


def _scatter(axes: Axes, node: Node, x: Array, index: Array, size: Any, rank: int) -> Any:
    table = axes.xp.zeros(axes.full_shape(node.type), node.dtype)
    index = axes.masked(axes.cleared(index, node.args[1].shape, -1), node.args[0].layout, -1)
    places, valid = _lookup(axes, index, size, table, rank)
    return axes.add_at(table, places, axes.xp.where(valid, x, 0)) if table.size else table


def _lengths_of(axes: Axes, node: Node) -> Array:
    assert node.layout
    return axes.lengths(node.layout)[:, None]


def _times(axes: Axes, node: Node) -> Any:
    return axes.xp.arange(axes.rows(node.layout)[1])[None]


def _reduce(axes: Axes, node: Node, x: Array) -> Any:
    (operand,), kind = node.args, node.attrs["kind"]
    identity = executable.IDENTITIES[kind]
    if node.op == "reduce_rows":
        x = axes.masked(x, operand.layout, identity)
    x = axes.cleared(x, operand.shape, identity, [axis for axis, n in enumerate(node.shape) if n == 1])
    over = tuple(axis for axis, n in enumerate(axes.full_shape(node.type)) if n == 1)
    return getattr(axes.xp, kind)(x, over, keepdims=True, initial=identity)


def _dot(axes: Axes, node: Node, a: Array, b: Array) -> Any:
    left, right = node.args
    a, b = axes.cleared(a, left.shape, along=[1]), axes.cleared(b, right.shape, along=[0])
    rows = ir.joint_layout([left.layout, right.layout])
    if rows is node.layout:
        return a @ b if right.layout else axes.xp.tensordot(a, b[0, 0], 1)
    a, b = axes.masked(a, rows), axes.masked(b, rows)
    if not node.layout:
        return axes.xp.tensordot(a, b, ([0, 1, 3], [0, 1, 2]))
    members, depth = len(a), math.prod(b.shape[1:3])
    return a.swapaxes(1, 2).reshape(members, 1, a.shape[2], depth) @ b.reshape(members, 1, depth, b.shape[3])


def _touched(axes: Axes, node: Node, x: Array) -> Any:
    (operand,) = node.args
    return axes.masked(axes.cleared(x, operand.shape), operand.layout).any(axis=(0, 1, 2))[:, None]


def _pack(axes: Axes, node: Node, x: Array) -> Any:
    assert node.layout
    rows = axes.size(node.layout.extent)
    x = axes.cleared(x, node.args[0].shape, along=[0])[:, 0, :rows]
    x = axes.xp.pad(x, [(0, 0), (0, rows - x.shape[1])] + [(0, 0)] * len(node.shape))
    return x if node.layout.batch else x.swapaxes(0, 1)


def _unpack(axes: Axes, node: Node, x: Array) -> Any:
    return axes.masked(x, node.args[0].layout)[:, None] if node.layout else x.swapaxes(0, 1)[None]


def _position(axes: Axes, node: Node) -> Any:
    assert node.layout
    return _times(axes, node) if node.layout.batch else axes.xp.arange(axes.size(node.layout.rows))[:, None]


RULES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(ir.ELEMENTWISE, _elementwise),
    "sigmoid": lambda axes, node, x: scipy.special.expit(x),
    "check": _check,
    "full": lambda axes, node: node.attrs["value"],
    "read": lambda axes, node: node.attrs["storage"].read(),
    "iota": lambda axes, node: axes.xp.arange(axes.size(node.shape[0])),
    "size": lambda axes, node: axes.real_size(node.attrs["size"]),
    "position": _position,
    "lengths": lambda axes, node: axes.lengths(next(node.attrs["size"].layouts()))[:, None],
    "random": _random,
    "custom": lambda axes, node, value, *inputs: value,
    "reshape": lambda axes, node, x: x.reshape(axes.full_shape(node.type)),
    "transpose": lambda axes, node, x: x.transpose(0, 1, *(2 + axis for axis in node.attrs["order"])),
    "slice": lambda axes, node, x: x[_grid(axes, node, axes.shape(node.shape))],
    "pad": _pad,
    "concat": lambda axes, node, *parts: axes.xp.concatenate(parts, 2 + node.attrs["axis"]),
    "windows": _windows,
    "overlap_add": _overlap_add,
    "take": lambda axes, node, table, index: _gather(
        axes, node, table, index, axes.real_size(node.args[0].shape[0]), 2
    ),
    "put": lambda axes, node, x, index: _scatter(axes, node, x, index, axes.real_size(node.shape[0]), 2),
    "one_hot": lambda axes, node, index: axes.xp.floor(index)[..., None] == axes.flat_index(node.shape[-1:]),
    "touched": _touched,
    "reduce": _reduce,
    "reduce_rows": _reduce,
    "dot": _dot,
    "conv": _conv,
    "conv_transpose": _conv_transpose,
    "conv_kernel": _conv_kernel,
    "shift": lambda axes, node, x: _gather(
        axes, node, x, _times(axes, node) - node.attrs["offset"], _lengths_of(axes, node), 1
    ),
    "take_frames": lambda axes, node, x, time: _gather(axes, node, x, time, _lengths_of(axes, node.args[0]), 1),
    "put_frames": lambda axes, node, x, time: _scatter(axes, node, x, time, _lengths_of(axes, node), 1),
    "unpack": _unpack,
    "pack": _pack,
}
