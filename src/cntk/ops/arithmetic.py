"""Arithmetic, comparisons and logic on operands that broadcast as in NumPy, and matrix products."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from cntk.functions import Function
from cntk.graph import OperandLike
from cntk.graph.operations import products
from cntk.ops.building import across_axes, block, unfolded
from cntk.ops.unary import reciprocal

__all__ = [
    "TIMES_NO_INFERRED_INPUT_RANK", "TIMES_REDUCE_SEQUENCE_AXIS_WITHOUT_INFERRED_INPUT_RANK", "associative_multi_arg",
    "clip", "element_and", "element_divide", "element_max", "element_min", "element_not", "element_or",
    "element_select", "element_times", "element_xor", "equal", "greater", "greater_equal", "less", "less_equal",
    "log_add_exp", "mean", "minus", "not_equal", "plus", "pow", "sum", "times", "times_transpose",
]  # fmt: skip
TIMES_NO_INFERRED_INPUT_RANK = products.NO_INFERRED_RANK
TIMES_REDUCE_SEQUENCE_AXIS_WITHOUT_INFERRED_INPUT_RANK = products.SUM_OVER_SEQUENCE


def associative_multi_arg(f: Callable[..., Function]) -> Callable[..., Function]:
    """Lets `f(left, right, name)` take any number of operands, which it joins in a balanced tree."""

    def join(operands: Sequence[Any], name: str = "") -> Any:
        half = len(operands) // 2
        return f(join(operands[:half]), join(operands[half:]), name=name) if half else operands[0]

    @functools.wraps(f)
    def of_many(left: OperandLike, right: OperandLike, *more: Any, name: str = "") -> Any:
        if more and not name and isinstance(more[-1], str):
            return join((left, right, *more[:-1]), more[-1])
        return join((left, right, *more), name)

    return of_many


@associative_multi_arg
def plus(left: OperandLike, right: OperandLike, name: str = "") -> Function:
    """`left + right`."""
    return across_axes("Plus", left, right, name=name)


@associative_multi_arg
def element_times(left: OperandLike, right: OperandLike, name: str = "") -> Function:
    """`left * right`."""
    return across_axes("ElementTimes", left, right, name=name)


@associative_multi_arg
def log_add_exp(left: OperandLike, right: OperandLike, name: str = "") -> Function:
    """`log(exp(left) + exp(right))`, without overflow."""
    return across_axes("LogPlus", left, right, name=name)


def minus(left: OperandLike, right: OperandLike, name: str = "") -> Function:
    """`left - right`."""
    return across_axes("Minus", left, right, name=name)


def pow(base: OperandLike, exponent: OperandLike, name: str = "") -> Function:
    """`base ** exponent`."""
    return across_axes("Pow", base, exponent, name=name)


def less(left: OperandLike, right: OperandLike, name: str = "") -> Function:
    """1 where `left < right`, and 0 elsewhere."""
    return across_axes("Less", left, right, name=name)


def less_equal(left: OperandLike, right: OperandLike, name: str = "") -> Function:
    """1 where `left <= right`, and 0 elsewhere."""
    return across_axes("LessEqual", left, right, name=name)


def greater(left: OperandLike, right: OperandLike, name: str = "") -> Function:
    """1 where `left > right`, and 0 elsewhere."""
    return across_axes("Greater", left, right, name=name)


def greater_equal(left: OperandLike, right: OperandLike, name: str = "") -> Function:
    """1 where `left >= right`, and 0 elsewhere."""
    return across_axes("GreaterEqual", left, right, name=name)


def equal(left: OperandLike, right: OperandLike, name: str = "") -> Function:
    """1 where `left == right`, and 0 elsewhere."""
    return across_axes("Equal", left, right, name=name)


def not_equal(left: OperandLike, right: OperandLike, name: str = "") -> Function:
    """1 where `left != right`, and 0 elsewhere."""
    return across_axes("NotEqual", left, right, name=name)


def clip(x: OperandLike, min_value: OperandLike, max_value: OperandLike, name: str = "") -> Function:
    """`x`, limited to a range. The gradient passes inside the range and at its bounds."""
    return across_axes("Clip", x, min_value, max_value, name=name)


def element_select(
    flag: OperandLike, value_if_true: OperandLike, value_if_false: OperandLike, name: str = ""
) -> Function:
    """`value_if_true` where `flag` is not 0, and `value_if_false` elsewhere."""
    return across_axes("Select", flag, value_if_true, value_if_false, name=name)


def element_divide(left: OperandLike, right: OperandLike, name: str = "") -> Function:
    """`left / right`, and 0 where `right` is 0."""
    return block("ElementDivide", lambda a, b: element_times(a, reciprocal(b)), left, right, name=name)


@associative_multi_arg
def element_max(left: OperandLike, right: OperandLike, name: str = "") -> Function:
    """The larger operand. On a tie, the right one gets the gradient."""
    return block("ElementMax", lambda a, b: element_select(greater(a, b), a, b), left, right, name=name)


@associative_multi_arg
def element_min(left: OperandLike, right: OperandLike, name: str = "") -> Function:
    """The smaller operand. On a tie, the right one gets the gradient."""
    return block("ElementMin", lambda a, b: element_select(less(a, b), a, b), left, right, name=name)


def _logic(op_name: str, join: Callable[..., Function], x: OperandLike, y: OperandLike, name: str) -> Function:
    return block(op_name, lambda a, b: join(greater(a, 0), greater(b, 0)), x, y, name=name)


def element_and(x: OperandLike, y: OperandLike, name: str = "") -> Function:
    """1 where both operands are positive, and 0 elsewhere."""
    return _logic("And", element_times, x, y, name)


def element_or(x: OperandLike, y: OperandLike, name: str = "") -> Function:
    """1 where either operand is positive, and 0 elsewhere."""
    return _logic("Or", element_max, x, y, name)


def element_xor(x: OperandLike, y: OperandLike, name: str = "") -> Function:
    """1 where just one operand is positive, and 0 elsewhere."""
    return _logic("Xor", not_equal, x, y, name)


def element_not(x: OperandLike, name: str = "") -> Function:
    """0 where `x` is positive, and 1 elsewhere."""
    return block("Not", lambda x: minus(1, greater(x, 0)), x, name=name)


def _added(*terms: Any) -> Function:
    if not terms:
        raise ValueError("there must be at least one operand")
    return plus(*terms) if len(terms) > 1 else across_axes("NoOp", *terms)


def sum(*operands: Any, name: str = "") -> Function:
    """The sum of the operands, which are given one by one or as a list."""
    return block("Sum", _added, *unfolded(operands), name=name)


def mean(*operands: Any, name: str = "") -> Function:
    """The mean of the operands, which are given one by one or as a list."""
    return block("Mean", lambda *terms: element_divide(_added(*terms), len(terms)), *unfolded(operands), name=name)


def times(
    left: OperandLike,
    right: OperandLike,
    output_rank: int = 1,
    infer_input_rank_to_map: int = TIMES_NO_INFERRED_INPUT_RANK,
    name: str = "",
) -> Function:
    """The product `(*kept, *inner)` by `(*inner, *outer)` -> `(*kept, *outer)`, with `output_rank` outer axes.

    If `right` begins with an inferred dimension, `infer_input_rank_to_map` can give the number of kept axes, and
    `right` then gets as many inner ones as that takes. The other `TIMES_` constant sums over the sequence axis.
    """
    ranks = {"outputRank": operator.index(output_rank), "inferInputRankToMap": operator.index(infer_input_rank_to_map)}
    return across_axes("Times", left, right, name=name, **ranks)


def times_transpose(left: OperandLike, right: OperandLike, name: str = "") -> Function:
    """The product `(*kept, k)` by `(n, k)` -> `(*kept, n)`. A vector on the right is one row."""
    return across_axes("TransposeTimes", left, right, name=name, outputRank=1)
