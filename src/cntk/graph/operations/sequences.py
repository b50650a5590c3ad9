"""Operations that make, remove or pick from dynamic axes."""

import numpy as np

from cntk.graph.axes import BATCH, UNKNOWN_AXES, Axes, Axis, as_axes
from cntk.graph.nodes import Node, link
from cntk.graph.operations.common import at_most, axes_of, equal, less, maximum, no_axes
from cntk.graph.table import Context, define
from cntk.graph.types import FREE, DType, Shape
from cntk.graph.variables import Stored, Variable
from reknit import ir

SCALING, OFFSET = "newSequenceAxisLengthScalingFactor", "newSequenceAxisLengthAdditiveFactor"


def sequence_layout(x: ir.Node) -> ir.Layout:
    if not (x.layout and x.layout.batch):
        raise ValueError("the operand has no sequence axis")
    return x.layout


def require_axes(x: Variable, count: int) -> None:
    if x.dynamic_axes != UNKNOWN_AXES and len(x.dynamic_axes) != count:
        needed = ("no dynamic axis", "the batch axis and no other", "a sequence axis")[count]
        raise ValueError(f"the {x.label} must have {needed}")


def _first_dtype(node: Node) -> DType | None:
    return node.inputs[0].dtype


def _scalar(x: ir.Node) -> ir.Node:
    return ir.reshape(x, ())


def _new_axes(node: Node, prefix: str) -> Axes:
    """A sequence axis named after the first operand, so that nodes on the same operand share it."""
    if "newDynamicAxes" not in node.attributes:
        source = node.inputs[0]
        if source.dynamic_axes == UNKNOWN_AXES:
            return UNKNOWN_AXES
        while source.is_placeholder and (actual := link(source)):
            source = actual
        node.attributes["newDynamicAxes"] = [Axis(prefix + source.uid), BATCH]
    return as_axes(node.attributes["newDynamicAxes"])


# Picking frames


def _where_axes(node: Node) -> Axes:
    require_axes(node.inputs[0], 2)
    own = node.inputs[0].dynamic_axes
    if SCALING not in node.attributes or own == UNKNOWN_AXES:
        return _new_axes(node, "whereNodeDynamicAxis_conditionVar_")
    # The new lengths are promised to be `scaling * length + offset`, and equal promises make equal axes.
    scaling, offset = node.attributes[SCALING], node.attributes[OFFSET]
    if scaling < 0 or (not scaling and offset < 1):
        raise ValueError("the new sequences would have no frames")
    suffix = (
        f"_times_{scaling}_{'plus' if offset > 0 else 'minus'}_{abs(offset)}" if scaling else f"_fixedSliceOf_{offset}"
    )
    derived = {(0, 1): [], (1, 0): [own[1]]}.get((scaling, offset), [Axis(own[1].name + suffix)])
    node.attributes["newDynamicAxes"] = [*derived, BATCH]
    return (BATCH, *derived)


def _condition_shape(node: Node) -> Shape:
    if any(n > 1 for n in node.inputs[0].shape):
        raise ValueError("the condition must have one number per frame")
    return ()


def _is_literal(x: Variable, value: float) -> bool:
    return isinstance(x, Stored) and x.literal and bool((x.view() == value).all())


def _marks_last_frame(condition: Variable) -> bool:
    """Whether this is how CNTK spells it: the next frame of a sequence of zeros, or 1 if there is none."""
    delay = condition.node
    if not delay or delay.op_name != "FutureValue" or delay.attributes.get("offset") != 1:
        return False
    zeros = delay.inputs[0].node
    if not zeros or zeros.op_name != "ReconcileDynamicAxis":
        return False
    return _is_literal(zeros.inputs[0], 0) and _is_literal(delay.inputs[1], 1)


def _running_sum(x: ir.Node) -> ir.Node:
    earlier = ir.open_shift(x.type, 1)
    sums = earlier + x
    ir.tie(earlier, sums)
    return sums


@define("Where", _condition_shape, axes=_where_axes)
def _where(cx: Context, node: Node, condition: ir.Node) -> ir.Node:
    """Each time is repeated as often as the condition says. Fractions add up along the sequence."""
    frames, dtype = sequence_layout(condition), condition.dtype
    condition = ir.stop_gradient(_scalar(condition))
    if len(node.outputs[0].dynamic_axes) == 1:
        if _marks_last_frame(node.inputs[0]):
            time = ir.lengths(frames, dtype) - 1
        else:
            time = ir.reduce_rows("max", ir.select(condition, ir.position(frames, dtype), -1), frames.batch)
        return ir.check(time, at_most(0, time), f"{node.label}: a sequence is too short to have the selected frame")

    condition = ir.check(condition, at_most(0, condition), f"{node.label}: the condition is negative or not a number")
    margin = 1 - float(np.finfo(dtype).eps)  # so that three thirds, rounded up, are one frame
    made = -ir.elementwise("floor", _running_sum(ir.cast(condition, ir.FLOAT64)) * -margin)
    picked = ir.Layout(frames.batch, maximum(ir.reduce_rows("max", made, frames.batch), 0))
    # The time of a new frame is the number of old frames that were used up before it.
    return ir.cast(_running_sum(ir.put_frames(ir.full(1, made.type), made, picked)), dtype)


@define("PackedIndex", lambda node: node.inputs[1].shape, axes=axes_of(1), dtype=_first_dtype)
def _packed_index(cx: Context, node: Node, like: ir.Node, time: ir.Node) -> ir.Node:
    return time  # the IR picks frames by their time, wherever they are packed


def _gathered_shape(node: Node) -> Shape:
    source = node.inputs[0]
    return source.shape if source.dynamic_axes else source.shape[1:]


@define("GatherPacked", _gathered_shape, axes=axes_of(1), dtype=_first_dtype)
def _gather_frames(cx: Context, node: Node, x: ir.Node, time: ir.Node) -> ir.Node:
    time = _scalar(time)
    if x.layout is None:
        return ir.take(x, time)
    if x.layout.batch is None:
        return ir.broadcast(x, x.shape, time.layout)
    if time.layout and time.layout.batch:
        inside = less(time, ir.lengths(x.layout, time.dtype))
        time = ir.check(time, inside, f"{node.label}: a selected frame lies past the end of its sequence")
    return ir.take_frames(x, time)


@define("ScatterPacked", axes=axes_of(2), dtype=_first_dtype)
def _scatter_frames(cx: Context, node: Node, x: ir.Node, time: ir.Node, like: ir.Node) -> ir.Node:
    return ir.put_frames(_reconcile(cx, node, x, time), _scalar(time), sequence_layout(like))


def _reconciled_axes(node: Node) -> Axes:
    if not node.inputs[1].dynamic_axes:
        raise ValueError(f"the {node.inputs[1].label} has no dynamic axes to lend")
    return node.inputs[1].dynamic_axes


@define("ReconcileDynamicAxis", axes=_reconciled_axes, dtype=_first_dtype, partial=True)
def _reconcile(cx: Context, node: Node, x: ir.Node, like: ir.Node) -> ir.Node:
    """A sequence must have the length of its counterpart, or a single frame, which is repeated."""
    own, wanted = x.layout, like.layout
    if not (own and own.batch and wanted and own is not wanted and own.batch in (wanted, wanted.batch)):
        return ir.broadcast(cx.align(x, wanted), x.shape, wanted)
    lengths = ir.lengths(own, x.dtype)
    single = equal(lengths, 1)
    fits = single + equal(lengths, ir.lengths(wanted, x.dtype)) if wanted.batch else single
    time = ir.select(single, 0, ir.position(wanted, x.dtype))
    return ir.take_frames(x, ir.check(time, fits, f"{node.label}: the sequences differ in length"))


# Between static and dynamic axes


def _unpacked_shapes(node: Node) -> list[Shape]:
    return [(FREE, *node.inputs[0].shape), (FREE,)][: len(node.outputs)]


def _unpacked_axes(node: Node) -> Axes:
    require_axes(node.inputs[0], 2)
    return node.inputs[0].dynamic_axes[:1]


@define(
    "UnpackSequenceOp",
    _unpacked_shapes,
    axes=_unpacked_axes,
    attributes=["sequenceUnpackPaddingValue", "sequenceUnpackSuppressMaskOutput"],
    outputs=lambda node: 1 if node.attributes["sequenceUnpackSuppressMaskOutput"] else 2,
)
def _unpack(cx: Context, node: Node, x: ir.Node) -> list[ir.Node]:
    frames, padding = sequence_layout(x), node.attributes["sequenceUnpackPaddingValue"]
    mask = less(ir.iota(frames.extent, x.dtype), ir.lengths(frames, x.dtype))
    padded = ir.unpack(x)
    if padding:
        padded = ir.select(ir.reshape(mask, mask.shape + (1,) * len(x.shape)), padded, padding)
    cx.shared[packed_source, padded, padding] = x
    return [padded, mask][: len(node.outputs)]


def packed_source(cx: Context, x: ir.Node, padding: float) -> ir.Node | None:
    """The sequences that were unpacked to `x`, if that is what it is, and with this padding."""
    source: ir.Node | None = cx.shared.get((packed_source, x, padding))
    return source


def _packed_shape(node: Node) -> Shape:
    if not node.inputs[0].shape:
        raise ValueError("a scalar has no static axis to make dynamic")
    return node.inputs[0].shape[1:]


def _pack(node: Node, x: ir.Node, frames: ir.Layout) -> ir.Node:
    fits = at_most(ir.lengths(frames, x.dtype), ir.size_value(x.shape[0], x.dtype))
    return ir.check(ir.pack(x, frames), fits, f"{node.label}: a sequence length exceeds the operand's first axis")


def _to_sequence_axes(node: Node) -> Axes:
    for x in node.inputs:
        require_axes(x, 1)
    return _new_axes(node, node.attributes["sequenceAxis"])


@define("ToSequenceOp", _packed_shape, axes=_to_sequence_axes, dtype=_first_dtype, attributes=["sequenceAxis"])
def _to_sequence(cx: Context, node: Node, x: ir.Node, lengths: ir.Node | None = None) -> ir.Node:
    if lengths is None:
        return ir.pack(x, ir.Layout(x.layout, ir.broadcast(ir.size_value(x.shape[0], x.dtype), (), x.layout)))
    return _pack(node, x, ir.Layout(x.layout, _scalar(lengths)))


def _like_axes(node: Node) -> Axes:
    require_axes(node.inputs[0], 1)
    require_axes(node.inputs[1], 2)
    return node.inputs[1].dynamic_axes


@define("ToSequenceLikeOp", _packed_shape, axes=_like_axes, dtype=_first_dtype)
def _to_sequence_like(cx: Context, node: Node, x: ir.Node, like: ir.Node) -> ir.Node:
    return _pack(node, x, sequence_layout(like))


def _unpacked_batch_shape(node: Node) -> Shape:
    require_axes(node.inputs[0], 1)
    return (FREE, *node.inputs[0].shape)


@define("UnpackBatchAxis", _unpacked_batch_shape, axes=no_axes)
def _unpack_batch(cx: Context, node: Node, x: ir.Node) -> ir.Node:
    return ir.unpack(x)


def _batch_axes(node: Node) -> Axes:
    require_axes(node.inputs[0], 0)
    return (BATCH,)


@define("ToBatchAxis", _packed_shape, axes=_batch_axes)
def _to_batch(cx: Context, node: Node, x: ir.Node) -> ir.Node:
    if cx.batch and x.shape[0] == cx.batch.rows:
        return ir.pack(x, cx.batch)
    return ir.pack(x, ir.Layout(source=ir.size_value(x.shape[0], ir.FLOAT64)))
