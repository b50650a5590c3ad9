"""What each primitive means. Every value is an array (batch, time, *shape), with size 1 for an axis that it lacks."""

from __future__ import annotations

import abc
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.special

from reknit import ir
from reknit.backends import executable
from reknit.ir import Array, Node
from reknit.passes.loops import Loop


class Axes(abc.ABC):
    """The run-time sizes. Inside a loop, its layout has the single frame `time`."""

    loop: Loop | None = None
    time = 0

    @abc.abstractmethod
    def lengths(self, layout: ir.Layout) -> Array:
        """The length of each sequence; ones for a batch."""

    def mask(self, layout: ir.Layout | None) -> Array:
        """(batch, time): whether a row is real, not padding."""
        if layout is None:
            return np.ones((1, 1), bool)
        lengths = self.lengths(layout)[:, None]
        if self.loop and layout is self.loop.layout:
            return self.time < lengths
        return np.arange(lengths.max(initial=0) if layout.batch else 1) < lengths

    def size(self, dim: ir.Dim) -> int:
        def extent(x: ir.Extent) -> Any:
            return self.lengths(x.layout).sum() if x.kind == "rows" else self.lengths(x.layout).max(initial=0)

        return int(ir.evaluate(dim, extent))

    def shape(self, shape: ir.Shape) -> tuple[int, ...]:
        return tuple(map(self.size, shape))

    def full_shape(self, type: ir.Type) -> tuple[int, ...]:
        return self.mask(type.layout).shape + self.shape(type.shape)

    def masked(self, x: Array, layout: ir.Layout | None, fill: float = 0) -> Array:
        """`x` on `layout`, with `fill` in the padding."""
        return np.where(_with_rank(self.mask(layout), x.ndim, trailing=True), x, x.dtype.type(fill))


def _with_rank(x: Array, rank: int, trailing: bool = False) -> Array:
    ones = (1,) * (rank - x.ndim)
    return x.reshape(x.shape + ones if trailing else x.shape[:2] + ones + x.shape[2:])


def _elementwise(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda axes, node, *args: function(*(_with_rank(x, 2 + len(node.shape)) for x in args))


def _check(axes: Axes, node: Node, x: Array, ok: Array) -> Array:
    if not axes.masked(ok, node.layout, 1).all():
        raise ValueError(node.attrs["message"])
    return _with_rank(x, 2 + len(node.shape))


def _hash(x: Array) -> Array:
    first, second = map(np.uint32, executable.HASH_MULTIPLIERS)
    x = (x ^ (x >> 16)) * first
    x = (x ^ (x >> 15)) * second
    return np.asarray(x ^ (x >> 16))


def _random(axes: Axes, node: Node, key: Array, start: Array) -> Array:
    batch, time, *shape = axes.full_shape(node.type)
    high, low = (np.full((1, 1, 1), word, np.uint32) for word in divmod(int(key.item()), 2**32))
    member, frame, element = np.ix_(*(np.arange(n, dtype=np.uint32) for n in (batch, time, int(np.prod(shape)))))
    row = _hash(_hash(_hash(_hash(low) + high) + member) + frame)
    bits = _hash(_hash(row + element + np.uint32(int(start.item()) % 2**32)) ^ row) >> 9
    return ((bits + 0.5) / 2**23).reshape(batch, time, *shape)


def _grid(axes: Axes, node: Node, inner: tuple[int, ...], outer: tuple[int, ...]) -> tuple[Any, ...]:
    starts = axes.shape(node.attrs["starts"])
    grid = [start + step * np.arange(n) for start, step, n in zip(starts, node.attrs["steps"], inner)]
    if any(((index < 0) | (index >= n)).any() for index, n in zip(grid, outer)):
        raise ValueError(executable.BAD_SLICE)
    return slice(None), slice(None), *np.ix_(*grid)


def _pad(axes: Axes, node: Node, x: Array) -> Array:
    result = np.full(axes.full_shape(node.type), node.attrs["fill"], node.dtype)
    result[_grid(axes, node, x.shape[2:], result.shape[2:])] = x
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


def _lookup(index: Array, size: Any, table: Array, rank: int) -> tuple[tuple[Array, ...], Array]:
    """Where `index` points along the axis of `table` that follows its `rank` dynamic ones, and whether it does."""
    valid = (index >= 0) & (index < size)
    outer = [
        np.arange(n).reshape([-1 if i == axis else 1 for i in range(index.ndim)])
        for axis, n in enumerate(table.shape[:rank])
    ]
    *places, valid = np.broadcast_arrays(*outer, np.where(valid, index, 0).astype(np.int64), valid)
    return tuple(place[valid] for place in places), valid


def _gather(axes: Axes, node: Node, table: Array, index: Array, size: Any, rank: int) -> Array:
    result = np.zeros(axes.full_shape(node.type), node.dtype)
    places, valid = _lookup(np.broadcast_to(index, result.shape[: index.ndim]), size, table, rank)
    result[valid] = table[places]
    return result


def _scatter(axes: Axes, node: Node, x: Array, index: Array, size: Any, rank: int) -> Array:
    table = np.zeros(axes.full_shape(node.type), node.dtype)
    places, valid = _lookup(axes.masked(index, node.args[0].layout, -1), size, table, rank)
    np.add.at(table, places, x[valid])
    return table


def _lengths_of(axes: Axes, node: Node) -> Array:
    assert node.layout
    return axes.lengths(node.layout)[:, None]


def _times(axes: Axes, node: Node) -> Array:
    return np.arange(axes.mask(node.layout).shape[1])[None]


_REDUCERS: dict[str, Any] = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}


def _reduce(axes: Axes, node: Node, x: Array) -> Any:
    identity = executable.IDENTITIES[node.attrs["kind"]]
    if node.op == "reduce_rows":
        x = axes.masked(x, node.args[0].layout, identity)
    over = tuple(axis for axis, n in enumerate(axes.full_shape(node.type)) if n == 1)
    return _REDUCERS[node.attrs["kind"]].reduce(x, over, keepdims=True, initial=identity)


def _dot(axes: Axes, node: Node, a: Array, b: Array) -> Any:
    rows = ir.joint_layout(x.layout for x in node.args)
    if rows is node.layout:
        return a @ b if node.args[1].layout else np.tensordot(a, b[0, 0], 1)
    a, b = axes.masked(a, rows), axes.masked(b, rows)
    return (a @ b).sum(axis=1, keepdims=True) if node.layout else np.tensordot(a, b, ([0, 1, 3], [0, 1, 2]))


def _pack(axes: Axes, node: Node, x: Array) -> Array:
    assert node.layout
    rows = axes.size(node.layout.extent)
    x = x[:, 0, :rows]
    x = np.pad(x, [(0, 0), (0, rows - x.shape[1])] + [(0, 0)] * len(node.shape))
    return x if node.layout.batch else x.swapaxes(0, 1)


def _unpack(axes: Axes, node: Node, x: Array) -> Array:
    return axes.masked(x, node.args[0].layout)[:, None] if node.layout else x.swapaxes(0, 1)[None]


def _position(axes: Axes, node: Node) -> Array:
    assert node.layout
    return _times(axes, node) if node.layout.batch else np.arange(axes.size(node.layout.rows))[:, None]


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "copy": np.asarray,
    "neg": np.negative,
    "sigmoid": scipy.special.expit,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "select": np.where,
}

RULES: dict[str, Callable[..., Any]] = {
    **{op: _elementwise(_FUNCTIONS.get(op) or getattr(np, op)) for op in ir.ELEMENTWISE - {"check"}},
    "check": _check,
    "full": lambda axes, node: node.attrs["value"],
    "read": lambda axes, node: node.attrs["storage"].read(),
    "iota": lambda axes, node: np.arange(axes.size(node.shape[0])),
    "size": lambda axes, node: axes.size(node.attrs["size"]),
    "position": _position,
    "lengths": lambda axes, node: axes.lengths(next(node.attrs["size"].layouts()))[:, None],
    "random": _random,
    "custom": lambda axes, node, value, *inputs: value,
    "reshape": lambda axes, node, x: x.reshape(axes.full_shape(node.type)),
    "transpose": lambda axes, node, x: x.transpose(0, 1, *(2 + axis for axis in node.attrs["order"])),
    "slice": lambda axes, node, x: x[_grid(axes, node, axes.shape(node.shape), x.shape[2:])],
    "pad": _pad,
    "concat": lambda axes, node, *parts: np.concatenate(parts, 2 + node.attrs["axis"]),
    "windows": _windows,
    "overlap_add": _overlap_add,
    "take": lambda axes, node, table, index: _gather(axes, node, table, index, table.shape[2], 2),
    "put": lambda axes, node, x, index: _scatter(axes, node, x, index, axes.size(node.shape[0]), 2),
    "one_hot": lambda axes, node, index: np.floor(index)[..., None] == np.arange(axes.size(node.shape[-1])),
    "touched": lambda axes, node, x: axes.masked(x, node.args[0].layout).any(axis=(0, 1, 2))[:, None],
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
