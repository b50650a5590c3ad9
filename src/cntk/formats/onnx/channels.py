"""Rewrites convolution and pooling to have channels first and padding of their own, which runtimes can fuse."""

import math
from typing import Any

from reknit import ir
from reknit.ir import Node


def _first(x: Node) -> Node:
    """`x` with its last axis first. The transpose goes under any padding or cut, to cancel the one there."""
    order = (len(x.shape) - 1, *range(len(x.shape) - 1))
    if x.op not in ("pad", "slice"):
        return ir.transpose(x, order)
    attrs = {name: (value[-1], *value[:-1]) if name != "fill" else value for name, value in x.attrs.items()}
    return Node(x.op, [_first(x.args[0])], ir.Type(x.dtype, (x.shape[-1], *x.shape[:-1]), x.layout), **attrs)


def _unpadded(x: Node, fill: float, spans: ir.Shape) -> tuple[Node, tuple[Any, ...]]:
    """`x` before it was padded with `fill`, and ONNX's `pads`. Runtimes refuse a margin as wide as the window."""
    if x.op == "pad" and x.attrs["fill"] == fill and set(x.attrs["steps"]) == {1}:
        (inner,), heads = x.args, x.attrs["starts"]
        feet = [n - head - own for n, head, own in zip(x.shape, heads, inner.shape)]
        limits = (1, *spans) * 2
        if all(isinstance(n, int) and isinstance(k, int) and n < k for n, k in zip((*heads, *feet), limits)):
            return inner, (*heads[1:], *feet[1:])
    return x, (0,) * 2 * len(spans)


def _sliding(op: str, args: list[Node], shape: ir.Shape, **attrs: Any) -> Node:
    """A node on channels first, as a value of `shape` with channels last."""
    result = Node(op, args, ir.Type(args[0].dtype, (shape[-1], *shape[:-1]), args[0].layout), **attrs)
    return ir.transpose(result, [*range(1, len(shape)), 0])


def convolution(node: Node) -> Node | None:
    if node.op not in ("conv", "conv_transpose") or node.dtype != ir.FLOAT32:
        return None
    (x, kernel), rank = node.args, len(node.shape) - 1
    weights, strides, dilations = ir.transpose(kernel, [rank + 1, rank, *range(rank)]), *_steps(node)
    spans = tuple((k - 1) * d + 1 for k, d in zip(kernel.shape, dilations))
    attrs = {"strides": strides, "dilations": dilations, "group": node.attrs["groups"]}
    if node.op == "conv":
        images, pads = _unpadded(_first(x), 0, spans)
        return _sliding("Conv", [images, weights], node.shape, pads=pads, **attrs)
    reached = (*((n - 1) * s + span for n, s, span in zip(x.shape, strides, spans)), node.shape[-1])
    return ir.pad(_sliding("ConvTranspose", [_first(x), weights], reached, **attrs), [0] * (rank + 1), node.shape)


def _steps(node: Node) -> tuple[tuple[int, ...], tuple[int, ...]]:
    return node.attrs["strides"], node.attrs["dilations"]


def pooling(node: Node) -> Node | None:
    """A reduction of whole windows, or windows of one element."""
    windows, kind = (node.args[0], node.attrs["kind"]) if node.op == "reduce" else (node, "max")
    if windows.op != "windows" or kind not in ("max", "sum") or node.dtype != ir.FLOAT32:
        return None
    (x,), (strides, dilations) = windows.args, _steps(windows)
    rank = len(strides)
    counts, sizes, rest = windows.shape[:rank], windows.shape[rank : 2 * rank], windows.shape[2 * rank :]
    if set(dilations) != {1} or rank > 3 or node.shape != (*counts, *(1 for _ in sizes), *rest):
        return None
    channels = ir.product(rest)
    images, pads = _unpadded(
        _first(ir.reshape(x, (*x.shape[:rank], channels))), 0 if kind == "sum" else -math.inf, sizes
    )
    attrs = {"kernel_shape": sizes, "strides": strides, "pads": pads}
    if kind == "max":
        return ir.reshape(_sliding("MaxPool", [images], (*counts, channels), **attrs), node.shape)
    means = _sliding("AveragePool", [images], (*counts, channels), count_include_pad=1, **attrs)
    return ir.reshape(means, node.shape) * ir.size_value(ir.product(sizes), node.dtype)


def before_moves(node: Node) -> Node | None:
    """op(reshape(transpose(pool))) -> reshape(transpose(op(pool))), so that the next transpose cancels this one."""
    if node.op not in ("mul", "div", "maximum") or node.args[1].layout or node.args[0].type != node.type:
        return None
    x, other = node.args
    if x.op != "reshape" or (moved := x.args[0]).op != "transpose":
        return None
    order = moved.attrs["order"]
    if other.shape:
        other = ir.reshape(ir.broadcast(other, node.shape, None), moved.shape)
        other = ir.transpose(other, [order.index(axis) for axis in range(len(order))])
    return ir.reshape(ir.transpose(ir.elementwise(node.op, moved.args[0], other), order), node.shape)
