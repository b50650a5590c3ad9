"""Rewrites a program in the operators that ONNX has, and in the forms that runtimes are fast at."""

from collections.abc import Callable

from cntk.formats.onnx import channels
from cntk.graph.operations.indexing import Largest
from reknit import ir
from reknit.ir import Node
from reknit.passes.convolutions import expand_convolutions
from reknit.passes.rewrite import Rule, rewrite
from reknit.passes.simplify import RULES, transpose_last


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


def _result(node: Node, call: Node) -> Node | None:
    return Node("largest", call.args, node.type) if isinstance(call.attrs["function"], Largest) else None


_EXPANSIONS: dict[str, Callable[..., Node | None]] = {
    "result": _result,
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


def _lookup(node: Node) -> Node | None:
    """A product with one-hot rows picks rows."""
    if node.op != "dot" or node.layout is not node.args[0].layout or node.args[1].layout:
        return None
    rows, table = node.args
    rows = rows.args[0] if rows.op == "reshape" else rows
    if rows.op != "one_hot" or rows.shape[-1] != table.shape[0]:
        return None
    return ir.reshape(ir.take(table, rows.args[0]), node.shape)


def _weights_last(node: Node) -> Node | None:
    """Runtimes fold `x + w` and `x * w` into the product before them, but no other spelling."""
    if node.op not in ("add", "mul", "sub") or bool(node.args[0].layout) == bool(node.args[1].layout):
        return None
    a, b = node.args
    if node.op == "sub":
        return a + -b if a.layout and b.op != "full" else None
    return ir.elementwise(node.op, b, a) if b.layout else None


def _applied(program: ir.Program, *rules: Rule) -> ir.Program:
    return rewrite(program, lambda node: next(filter(None, (rule(node) for rule in rules)), None))


def expanded(program: ir.Program) -> ir.Program:
    simplifying = [rule for rule in RULES if rule is not transpose_last]  # which would keep channels last
    program = _applied(program, *simplifying)
    program = _applied(
        program, *simplifying, channels.convolution, channels.pooling, channels.before_moves, _lookup, _weights_last
    )
    if any(node.op.startswith("conv") for node in program.nodes()):
        program = expand_convolutions(program)  # runtimes convolve only in single precision
    return rewrite(program, lambda node: _EXPANSIONS[node.op](node, *node.args) if node.op in _EXPANSIONS else None)
