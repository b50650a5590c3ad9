"""Operations along the sequence axis."""

import functools
import operator
import warnings
from typing import Any

from numpy.typing import DTypeLike

from cntk import graph
from cntk.default_options import default_override_or
from cntk.functions import Function
from cntk.graph import Axis, OperandLike, ShapeLike, Variable
from cntk.graph.operations.reductions import NEUTRAL
from cntk.graph.operations.sequences import OFFSET, SCALING
from cntk.graph.variables import FLOAT32_BY_DEFAULT
from cntk.ops import structure, unary
from cntk.ops.building import apply, block

__all__ = [
    "broadcast_as", "delay", "first", "future_value", "gather", "input", "input_variable", "is_first", "is_last",
    "last", "past_value", "reduce_max", "reduce_sum", "scatter", "slice", "softmax", "unpack", "where",
]  # fmt: skip


def input_variable(
    shape: ShapeLike,
    dtype: DTypeLike | default_override_or | None = FLOAT32_BY_DEFAULT,
    needs_gradient: bool = False,
    is_sparse: bool = False,
    sequence_axis: Axis = graph.SEQUENCE,
    name: str = "",
) -> Variable:
    """An input that takes a sequence of arrays of `shape` for each member of a minibatch."""
    return structure.input_variable(shape, dtype, needs_gradient, is_sparse, (graph.BATCH, sequence_axis), name)


def input(
    shape: ShapeLike,
    dtype: DTypeLike | default_override_or | None = FLOAT32_BY_DEFAULT,
    needs_gradient: bool = False,
    is_sparse: bool = False,
    sequence_axis: Axis = graph.SEQUENCE,
    name: str = "",
) -> Variable:
    """The old name of `input_variable`."""
    warnings.warn("sequence.input is deprecated: use sequence.input_variable", DeprecationWarning, stacklevel=2)
    return input_variable(shape, dtype, needs_gradient, is_sparse, sequence_axis, name)


def _delayed(op_name: str, x: OperandLike, initial_state: OperandLike | None, time_step: int, name: str) -> Function:
    return apply(op_name, x, 0 if initial_state is None else initial_state, name=name, offset=operator.index(time_step))


def past_value(
    x: OperandLike, initial_state: OperandLike | None = None, time_step: int = 1, name: str = ""
) -> Function:
    """`x[t - time_step]`, or the initial state before the sequence begins. That is 0 by default."""
    return _delayed("PastValue", x, initial_state, time_step, name)


def future_value(
    x: OperandLike, initial_state: OperandLike | None = None, time_step: int = 1, name: str = ""
) -> Function:
    """`x[t + time_step]`, or the initial state after the sequence ends. That is 0 by default."""
    return _delayed("FutureValue", x, initial_state, time_step, name)


def delay(x: OperandLike, initial_state: OperandLike | None = None, time_step: int = 1, name: str = "") -> Any:
    """`x[t - time_step]`, for a step of any sign."""
    if time_step:
        return (past_value if time_step > 0 else future_value)(x, initial_state, abs(time_step), name)
    return structure.alias(x, name) if name else x


def _within(seq: Variable, count: int) -> Function:
    """1 in the first `count` frames or, for a negative count, in the last ones."""
    zeros = apply("ReconcileDynamicAxis", 0, seq)
    return (past_value if count > 0 else future_value)(zeros, 1, abs(count))


def is_first(seq: OperandLike, name: str = "") -> Function:
    """A scalar per frame: 1 in the first frame, and 0 in the others."""
    return block("Sequence::IsFirst", lambda seq: _within(seq, 1), seq, name=name)


def is_last(seq: OperandLike, name: str = "") -> Function:
    """A scalar per frame: 1 in the last frame, and 0 in the others."""
    return block("Sequence::IsLast", lambda seq: _within(seq, -1), seq, name=name)


def where(condition: OperandLike, name: str = "") -> Function:
    """A new sequence of the times at which `condition` is 1. Larger values repeat a time, and fractions add up."""
    return apply("Where", condition, name=name)


def _times(like: Variable, condition: OperandLike, lengths: tuple[int, int] | None) -> Function:
    promise = {} if lengths is None else {SCALING: operator.index(lengths[0]), OFFSET: operator.index(lengths[1])}
    return apply("PackedIndex", like, apply("Where", condition, name="", **promise))


def gather(
    seq: OperandLike, condition: OperandLike, new_sequence_axis_typeinfo: tuple[int, int] | None = None, name: str = ""
) -> Function:
    """The frames of `seq` at the times `where(condition)`, on a new sequence axis.

    `new_sequence_axis_typeinfo=(a, b)` promises lengths of `a * length + b`. Equal promises share their axis.
    """

    def formula(seq: Variable, condition: Variable) -> Function:
        return apply("GatherPacked", seq, _times(seq, condition, new_sequence_axis_typeinfo))

    return block("Sequence::Gather", formula, seq, condition, name=name)


def scatter(
    seq: OperandLike, condition: OperandLike, new_sequence_axis_typeinfo: tuple[int, int] | None = None, name: str = ""
) -> Function:
    """The reverse of `gather`: the frames of `seq` at the times `where(condition)`, and zeros at the others."""

    def formula(seq: Variable, condition: Variable) -> Function:
        return apply("ScatterPacked", seq, _times(condition, condition, new_sequence_axis_typeinfo), condition)

    return block("Sequence::Scatter", formula, seq, condition, name=name)


def slice(seq: OperandLike, begin_index: int, end_index: int, name: str = "") -> Function:
    """The frames `begin_index:end_index`, where an end of 0 is the end. A single frame has no sequence axis."""
    begin, end = operator.index(begin_index), operator.index(end_index)
    if not begin and not end:
        return structure.alias(seq, name)
    if end and (begin < 0) == (end < 0) and end <= begin:
        raise ValueError(f"the frames [{begin}, {end}) are none at all")

    def formula(seq: Variable) -> Function:
        limits = []
        if begin:
            limits.append(1 - _within(seq, begin) if begin > 0 else _within(seq, begin))
        if end:
            limits.append(_within(seq, end) if end > 0 else 1 - _within(seq, end))
        wanted = limits[0] * limits[1] if begin and end else limits[0]
        return apply("GatherPacked", seq, _times(seq, wanted, (int(end <= begin), end - begin)))

    return block("Sequence::Slice", formula, seq, name=name)


def first(seq: OperandLike, name: str = "") -> Function:
    """The first frame of each sequence."""
    return slice(seq, 0, 1, name)


def last(seq: OperandLike, name: str = "") -> Function:
    """The last frame of each sequence."""
    return slice(seq, -1, 0, name)


def broadcast_as(operand: OperandLike, broadcast_as_operand: OperandLike, name: str = "") -> Function:
    """`operand`, repeated for each frame of the other's sequence."""
    reconcile = functools.partial(apply, "ReconcileDynamicAxis")
    return block("Sequence::BroadcastAs", reconcile, operand, broadcast_as_operand, name=name)


def unpack(x: OperandLike, padding_value: float, no_mask_output: bool = False, name: str = "") -> Function:
    """Makes the sequence axis the first static one, padded to the longest sequence.

    A second output is 1 for real frames and 0 for padding, unless `no_mask_output`.
    """
    padding, alone = float(padding_value), bool(no_mask_output)
    return apply(
        "UnpackSequenceOp", x, name=name, sequenceUnpackPaddingValue=padding, sequenceUnpackSuppressMaskOutput=alone
    )


def _reduce(kind: str, seq: OperandLike, name: str) -> Function:
    def formula(seq: Variable) -> Function:
        frames = unpack(seq, NEUTRAL[kind], no_mask_output=True)
        return apply("ReduceElements", frames, axis=Axis(0), reductionOpName=kind, reductionKeepDimensions=False)

    return block("Sequence::ReduceElements", formula, seq, name=name)


def reduce_sum(seq: OperandLike, name: str = "") -> Function:
    """The sum of the frames of each sequence."""
    return _reduce("Sum", seq, name)


def reduce_max(seq: OperandLike, name: str = "") -> Function:
    """The maximum over the frames of each sequence."""
    return _reduce("Max", seq, name)


def softmax(seq: OperandLike, name: str = "") -> Function:
    """The softmax of each element over the frames of its sequence."""

    def formula(seq: Variable) -> Function:
        powers = unary.exp(seq - broadcast_as(structure.stop_gradient(reduce_max(seq)), seq))
        return powers / broadcast_as(reduce_sum(powers), seq)

    return block("Sequence::Softmax", formula, seq, name=name)
