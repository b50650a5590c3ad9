"""Matrix products."""

from cntk.graph.axes import UNKNOWN_AXES, Axes
from cntk.graph.nodes import Node
from cntk.graph.operations.common import with_rank, with_size
from cntk.graph.rules import joint_axes
from cntk.graph.table import Context, define
from cntk.graph.types import FREE, INFERRED, Shape
from reknit import ir

#: Values of `inferInputRankToMap`, which is otherwise the number of the left operand's axes that the result keeps.
NO_INFERRED_RANK, SUM_OVER_SEQUENCE = -1, -2


def _inner_shape(node: Node, inner: Shape) -> Shape:
    """The right operand's `inner` dimensions, completed by the last ones of the left operand, and the reverse."""
    left = node.inputs[0]
    kept = len(left.shape) - len(inner)
    if kept < 0:
        raise RuntimeError(f"the left operand needs at least {len(inner)} axes")
    pairs = list(zip(left.shape[kept:], inner))
    if any(n != m and min(n, m) >= 0 for n, m in pairs):
        raise ValueError(f"the left operand ends with the shape {left.shape[kept:]}, but the right one needs {inner}")
    if (FREE, INFERRED) in pairs:
        raise ValueError("a dimension cannot be inferred from a free one")
    inner = tuple(n if m == INFERRED else m for n, m in pairs)
    left.resize(left.shape[:kept] + inner)
    return inner


def _times_shape(node: Node) -> Shape:
    left, right = node.inputs
    rank, kept = node.attributes["outputRank"], node.attributes.get("inferInputRankToMap", NO_INFERRED_RANK)
    if not 0 < rank <= len(right.shape):
        raise ValueError(f"the output rank must be between 1 and the rank of the right operand, but is {rank}")
    if kept >= len(left.shape):
        raise ValueError(f"the map rank must be below the rank of the left operand, but is {kept}")
    inner, outer = right.shape[:-rank], right.shape[-rank:]
    if INFERRED in outer and right.is_parameter:
        raise ValueError("the output dimensions cannot be inferred")
    if kept >= 0 and inner[:1] == (INFERRED,):
        inner = (INFERRED,) * (len(left.shape) - kept - len(inner)) + inner
    right.resize(_inner_shape(node, inner) + outer)
    return left.shape[: len(left.shape) - len(inner)] + outer


def _times_axes(node: Node) -> Axes:
    axes = joint_axes(node)
    if node.attributes.get("inferInputRankToMap") != SUM_OVER_SEQUENCE or axes == UNKNOWN_AXES:
        return axes
    if len(axes) < 2:
        raise ValueError("there is no sequence axis to sum over")
    return axes[:1]


def _product(node: Node, left: ir.Node, right: ir.Node, rank: int, layout: ir.Layout | None) -> ir.Node:
    inner, outer = right.shape[:-rank], right.shape[-rank:]
    kept = left.shape[: len(left.shape) - len(inner)]
    for axis, size in enumerate(inner, len(kept)):
        left = with_size(node, left, axis, size)
    rows, depth, columns = map(ir.product, (kept, inner, outer))
    product = ir.summed_dot(ir.reshape(left, (rows, depth)), ir.reshape(right, (depth, columns)), layout)
    return ir.reshape(product, kept + outer)


@define("Times", _times_shape, axes=_times_axes, attributes=["outputRank"])
def _times(cx: Context, node: Node, left: ir.Node, right: ir.Node) -> ir.Node:
    layout = ir.joint_layout([left.layout, right.layout])
    if layout and node.attributes.get("inferInputRankToMap") == SUM_OVER_SEQUENCE:
        layout = layout.batch
    return _product(node, left, right, node.attributes["outputRank"], layout)


def _transposed_shape(node: Node) -> Shape:
    left, right = node.inputs
    if len(right.shape) > 2 or node.attributes.get("outputRank", 1) != 1:
        raise RuntimeError("the right operand must be a vector or a matrix, and the output rank 1")
    rows, columns = (1, 1, *right.shape)[-2:]
    inner = _inner_shape(node, (columns,))
    right.resize(right.shape[:-1] + inner)
    return (*left.shape[:-1], rows)


@define("TransposeTimes", _transposed_shape)
def _times_transposed(cx: Context, node: Node, left: ir.Node, right: ir.Node) -> ir.Node:
    if len(right.shape) == 1 and right.layout:  # as in the losses: this fuses with its neighbours
        last = len(left.shape) - 1
        return ir.reduce("sum", with_size(node, left, last, right.shape[0]) * right, [last])
    return _product(node, left, ir.transpose(with_rank(right, 2)), 1, ir.joint_layout([left.layout, right.layout]))
