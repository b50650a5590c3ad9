"""Reductions.

`axis` is one axis or several, static or dynamic. With `keepdims`, a static axis stays with size 1. None and
`Axis.all_static_axes()` give a scalar per sample, and `Axis.all_axes()` gives one for the whole minibatch.
"""

from collections.abc import Callable, Sequence

from cntk.functions import Function
from cntk.graph import Axis, OperandLike
from cntk.ops import unary
from cntk.ops.building import AxisLike, apply, as_axis, as_list, block

__all__ = [
    "argmax", "argmin", "reduce_l1", "reduce_l2", "reduce_log_sum_exp", "reduce_max", "reduce_mean", "reduce_min",
    "reduce_prod", "reduce_sum", "reduce_sum_square",
]  # fmt: skip
type Over = AxisLike | Sequence[AxisLike] | None


def _axes(axis: Over) -> list[Axis]:
    axes = [as_axis(one) for one in as_list(axis)]
    if not axes:
        raise ValueError("a reduction needs at least one axis")
    return axes


def _primitive(kind: str, x: OperandLike, axes: list[Axis], keepdims: bool, name: str = "") -> Function:
    keep = bool(keepdims) and Axis.all_static_axes() not in axes and Axis.all_axes() not in axes
    over = {"axis": axes[0]} if len(axes) == 1 else {"axisVec": axes}
    return apply("ReduceElements", x, name=name, reductionOpName=kind, reductionKeepDimensions=keep, **over)


def _reduce(kind: str, x: OperandLike, axis: Over, keepdims: bool, name: str) -> Function:
    """A block as in CNTK, whose checkpoints are matched to a graph node by node."""
    axes = _axes(axis)
    settings = {"axisVec": axes, "reductionKeepDimensions": bool(keepdims), "reductionOpName": kind}
    return block("ReduceElements", lambda x: _primitive(kind, x, axes, keepdims), x, name=name, **settings)


def reduce_sum(x: OperandLike, axis: Over = None, keepdims: bool = True, name: str = "") -> Function:
    """The sum."""
    return _reduce("Sum", x, axis, keepdims, name)


def reduce_mean(x: OperandLike, axis: Over = None, keepdims: bool = True, name: str = "") -> Function:
    """The mean."""
    return _reduce("Mean", x, axis, keepdims, name)


def reduce_prod(x: OperandLike, axis: Over = None, keepdims: bool = True, name: str = "") -> Function:
    """The product."""
    return _reduce("Prod", x, axis, keepdims, name)


def reduce_max(x: OperandLike, axis: Over = None, keepdims: bool = True, name: str = "") -> Function:
    """The maximum. Every tie gets the whole gradient."""
    return _reduce("Max", x, axis, keepdims, name)


def reduce_min(x: OperandLike, axis: Over = None, keepdims: bool = True, name: str = "") -> Function:
    """The minimum. Every tie gets the whole gradient."""
    return _reduce("Min", x, axis, keepdims, name)


def reduce_log_sum_exp(x: OperandLike, axis: Over = None, keepdims: bool = True, name: str = "") -> Function:
    """`log(sum(exp(x)))`, without overflow."""
    return _reduce("LogSum", x, axis, keepdims, name)


def argmax(x: OperandLike, axis: AxisLike | None = None, name: str = "") -> Function:
    """The index of the first maximum. Over all static axes, it counts in row-major order."""
    return _primitive("Argmax", x, [as_axis(axis)], True, name)


def argmin(x: OperandLike, axis: AxisLike | None = None, name: str = "") -> Function:
    """The index of the first minimum. Over all static axes, it counts in row-major order."""
    return _primitive("Argmin", x, [as_axis(axis)], True, name)


def _norm(
    op_name: str, formula: Callable[..., Function], x: OperandLike, axis: Over, keep: bool, name: str
) -> Function:
    return block(op_name, formula, x, name=name, axisVec=_axes(axis), reductionKeepDimensions=bool(keep))


def reduce_l1(x: OperandLike, axis: Over = None, keepdims: bool = True, name: str = "") -> Function:
    """The sum of absolute values."""
    return _norm("ReduceL1", lambda x: reduce_sum(unary.abs(x), axis, keepdims), x, axis, keepdims, name)


def reduce_sum_square(x: OperandLike, axis: Over = None, keepdims: bool = True, name: str = "") -> Function:
    """The sum of squares."""
    return _norm("ReduceSumSquare", lambda x: reduce_sum(unary.square(x), axis, keepdims), x, axis, keepdims, name)


def reduce_l2(x: OperandLike, axis: Over = None, keepdims: bool = True, name: str = "") -> Function:
    """The square root of the sum of squares."""
    return _norm("ReduceL2", lambda x: unary.sqrt(reduce_sum_square(x, axis, keepdims)), x, axis, keepdims, name)
