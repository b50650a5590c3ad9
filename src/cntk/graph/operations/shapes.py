"""Operations that move elements among the static axes."""

import math

from cntk.graph.axes import END_INDEX, Axis
from cntk.graph.nodes import Node
from cntk.graph.operations.common import (
    axis_index,
    define_formula,
    existing_axis,
    flat,
    listed,
    matched,
    with_rank,
    with_size,
)
from reknit import ir

CONSTANT_PAD, REFLECT_PAD, SYMMETRIC_PAD = range(3)


def _boundary(axis: Axis, rank: int) -> int:
    """The number of axes before the place that `axis` marks, which is just after that axis."""
    count = 0 if axis.index == END_INDEX else axis_index(axis, rank) + 1
    if count < 0:
        raise ValueError(f"an operand of rank {rank} has too few axes")
    return count


@define_formula("Reshape", attributes=["newShape"])
def _reshape(node: Node, x: ir.Node) -> ir.Node:
    # Files count from the last axis, so their range begins where ours ends.
    begin = _boundary(node.attributes.get("endAxis", Axis.new_leading_axis()), len(x.shape))
    end = _boundary(node.attributes.get("beginAxis", Axis(-1)), len(x.shape))
    if begin > end:
        raise ValueError("the range of axes ends before it begins")
    wanted, size = node.attributes["newShape"], ir.product(x.shape[begin:end])
    known = [n for n in wanted if n >= 0]
    if len(wanted) - len(known) > 1 or 0 in known:
        raise ValueError(f"the shape {tuple(wanted)} has a dimension of 0, or more than one to be inferred")
    shape = (*x.shape[:begin], *(n if n >= 0 else size // math.prod(known) for n in wanted), *x.shape[end:])
    if isinstance(size, ir.Size) and ir.product(shape) != ir.product(x.shape):
        x = with_size(node, flat(x), 0, ir.product(shape))
    return ir.reshape(x, shape)


@define_formula("Squeeze")
def _squeeze(node: Node, x: ir.Node) -> ir.Node:
    if "axisVec" in node.attributes or "axis" in node.attributes:
        axes = [existing_axis(axis, len(x.shape)) for axis in listed(node, "axis")]
    else:  # by the declared shape, since a free dimension may happen to be 1
        axes = [axis for axis, n in enumerate(node.inputs[0].shape) if n == 1]
    for axis in axes:
        x = with_size(node, x, axis, 1)
    return ir.reshape(x, [n for axis, n in enumerate(x.shape) if axis not in axes])


@define_formula("TransposeAxes")
def _transpose(node: Node, x: ir.Node) -> ir.Node:
    if "axisVec" in node.attributes:
        return ir.transpose(x, [existing_axis(axis, len(x.shape)) for axis in reversed(node.attributes["axisVec"])])
    indices = [axis_index(node.attributes[key], len(x.shape)) for key in ("axis1", "axis2")]
    added = -min(0, *indices)
    first, second = (index + added for index in indices)
    order = list(range(len(x.shape) + added))
    order[first], order[second] = second, first
    return ir.transpose(with_rank(x, len(order)), order)


def _slice_axis(x: ir.Node, axis: int, begin: int, end: int, stride: int) -> ir.Node:
    """An `end` of 0 is the end of the axis. A negative stride goes through the same range, from its last element."""
    size = x.shape[axis]
    start, stop = begin if begin >= 0 else size + begin, end if end > 0 else size + end
    if any(isinstance(gap, int) and gap < 0 for gap in (start, stop - start - 1, size - stop)):
        raise RuntimeError(f"the range [{begin}, {end}) is empty, or does not fit axis {axis}")
    if not stride:
        raise ValueError("a stride cannot be 0")
    count = ir.at_least_zero(stop - start + abs(stride) - 1) // abs(stride)
    return ir.slice_axis(x, axis, start if stride > 0 else stop - 1, count, stride)


@define_formula("Slice")
def _slice(node: Node, x: ir.Node) -> ir.Node:
    axes, begins, ends = listed(node, "axis"), listed(node, "beginIndex"), listed(node, "endIndex")
    strides = node.attributes.get("sliceStridesVec") or [node.attributes.get("sliceStrides", 1)] * len(axes)
    if not len(axes) == len(begins) == len(ends) == len(strides):
        raise ValueError("each axis needs one begin index, one end index and one stride")
    for axis, begin, end, stride in zip(axes, begins, ends, strides):
        if not axis.is_static_axis:
            raise RuntimeError("only static axes can be sliced; for sequences, use sequence.slice")
        x = _slice_axis(x, existing_axis(axis, len(x.shape)), begin, end, stride)
    return x


@define_formula("Splice", attributes=["axis"])
def _splice(node: Node, *parts: ir.Node) -> ir.Node:
    rank = max(len(x.shape) for x in parts)
    from_end = axis_index(node.attributes["axis"], rank) - rank
    rank = max(rank, -from_end)
    return ir.concat(matched(node, [with_rank(x, rank) for x in parts], apart=from_end), rank + from_end)


@define_formula("Pad", attributes=["paddingHead", "paddingFoot", "paddingMode", "paddingConstantValue"])
def _pad(node: Node, x: ir.Node) -> ir.Node:
    heads, feet, mode = (node.attributes[f"padding{key}"] for key in ("Head", "Foot", "Mode"))
    if not len(heads) == len(feet) == len(x.shape) or any(n < 0 for n in (*heads, *feet)):
        raise RuntimeError("each axis needs two amounts of padding, neither of them negative")
    if mode == CONSTANT_PAD:
        shape = [n + head + foot for n, head, foot in zip(x.shape, heads[::-1], feet[::-1])]
        return ir.pad(x, heads[::-1], shape, fill=node.attributes["paddingConstantValue"])
    if mode not in (REFLECT_PAD, SYMMETRIC_PAD):
        raise ValueError(f"there is no padding mode {mode}")
    skipped = int(mode == REFLECT_PAD)
    for axis, (size, head, foot) in enumerate(zip(x.shape, heads[::-1], feet[::-1])):
        if isinstance(size, int) and max(head, foot) > size - skipped:
            raise RuntimeError(f"axis {axis} has only {size - skipped} elements to mirror")
        before = [ir.slice_axis(x, axis, head - 1 + skipped, head, -1)] if head else []
        after = [ir.slice_axis(x, axis, size - 1 - skipped, foot, -1)] if foot else []
        x = ir.concat([*before, x, *after], axis)
    return x
