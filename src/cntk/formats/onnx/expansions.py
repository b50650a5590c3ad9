"""Rewrites the primitives that ONNX has no operator for in terms of others."""

from __future__ import annotations

from collections.abc import Sequence

from reknit import ir
from reknit.ir import Node
from reknit.passes.convolutions import expand_convolutions
from reknit.passes.rewrite import rewrite
from reknit.passes.simplify import simplify


def _places(node: Node, space: ir.Shape, windows: ir.Shape) -> Node:
    """(*counts, *sizes): the flat index in `space` of each element of each window."""
    rank, index = len(space), ir.full(0, ir.Type(ir.FLOAT64, ()))
    for axis, size in enumerate(space):
        index = index * ir.size_value(size, ir.FLOAT64)
        for along, step in ((axis, node.attrs["strides"][axis]), (rank + axis, node.attrs["dilations"][axis])):
            shape = [windows[i] if i == along else 1 for i in range(2 * rank)]
            index = index + ir.reshape(ir.iota(windows[along], ir.FLOAT64), shape) * step
    return index


def _windows(node: Node, x: Node) -> Node:
    rank = len(node.attrs["strides"])
    table = ir.reshape(x, (ir.product(x.shape[:rank]), *x.shape[rank:]))
    return ir.take(table, _places(node, x.shape[:rank], node.shape))


def _overlap_add(node: Node, x: Node) -> Node:
    space = node.shape[: len(node.attrs["strides"])]
    return ir.reshape(ir.put(x, _places(node, space, x.shape), ir.product(space), x.layout), node.shape)


def _one_hot(node: Node, index: Node) -> Node:
    column = ir.reshape(ir.elementwise("floor", index), (*index.shape, 1))
    return ir.elementwise("eq", column, ir.iota(node.shape[-1], node.dtype))


def _log1p(node: Node, x: Node) -> Node:
    """The quotient undoes the rounding of `1 + x`."""
    rounded = (x + 1) - 1
    return ir.select(ir.elementwise("eq", rounded, 0), x, ir.elementwise("log", x + 1) * (x / rounded))


def _put_frames(node: Node, x: Node, time: Node) -> Node:
    assert node.layout
    return ir.pack(ir.put(x, time, node.layout.extent, node.layout.batch), node.layout)


def _pack(node: Node, x: Node) -> Node | None:
    assert node.layout
    if x.shape[0] == node.layout.extent:
        return None
    return ir.take(x, ir.position(node.layout, ir.FLOAT64))


def _dot(node: Node, a: Node, b: Node) -> Node | None:
    product = ir.dot(a, b)
    return None if product.layout is node.layout else ir.reduce_rows("sum", product, node.layout)


_EXPANSIONS = {
    "expm1": lambda node, x: ir.elementwise("exp", x) - 1,
    "log1p": _log1p,
    "ne": lambda node, a, b: 1 - ir.elementwise("eq", a, b),
    "one_hot": _one_hot,
    "windows": _windows,
    "overlap_add": _overlap_add,
    "take_frames": lambda node, x, time: ir.take(ir.unpack(x), time),
    "put_frames": _put_frames,
    "pack": _pack,
    "dot": _dot,
}


def _pooled(node: Node) -> Node | None:
    """A reduction of whole windows becomes a node `pool`, which runtimes have fast code for."""
    if node.op != "reduce" or node.attrs["kind"] not in ("max", "sum") or node.args[0].op != "windows":
        return None
    (windows,) = node.args
    rank = len(windows.attrs["strides"])
    counts, sizes, rest = windows.shape[:rank], windows.shape[rank : 2 * rank], windows.shape[2 * rank :]
    plain = set(windows.attrs["dilations"]) == {1} and node.dtype == ir.FLOAT32 and rank <= 3
    if not plain or node.shape != (*counts, *(1 for _ in sizes), *rest):
        return None
    channels, (x,) = ir.product(rest), windows.args
    images: Sequence[Node] = [ir.reshape(x, (*x.shape[:rank], channels))]
    type = ir.Type(node.dtype, (*counts, channels), node.layout)
    return ir.reshape(Node("pool", images, type, sizes=sizes, **node.attrs, **windows.attrs), node.shape)


def expanded(program: ir.Program) -> ir.Program:
    program = simplify(program)
    if any(node.op.startswith("conv") and node.dtype == ir.FLOAT64 for node in program.nodes()):
        program = expand_convolutions(program)  # runtimes convolve only in single precision
    program = rewrite(program, _pooled)
    return rewrite(program, lambda node: _EXPANSIONS[node.op](node, *node.args) if node.op in _EXPANSIONS else None)
