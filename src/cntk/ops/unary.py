"""Functions of one operand that work element by element."""

from cntk.functions import Function
from cntk.graph import OperandLike
from cntk.ops.building import apply

__all__ = [
    "abs", "acos", "asin", "asinh", "atan", "atanh", "ceil", "cos", "cosh", "exp", "floor", "log", "negate",
    "ones_like", "reciprocal", "round", "sin", "sinh", "sqrt", "square", "tan", "tanh", "zeros_like",
]  # fmt: skip


def negate(x: OperandLike, name: str = "") -> Function:
    """`-x`."""
    return apply("Negate", x, name=name)


def abs(x: OperandLike, name: str = "") -> Function:
    """`|x|`."""
    return apply("Abs", x, name=name)


def reciprocal(x: OperandLike, name: str = "") -> Function:
    """`1 / x`, and 0 for 0."""
    return apply("Reciprocal", x, name=name)


def exp(x: OperandLike, name: str = "") -> Function:
    """`e ** x`."""
    return apply("Exp", x, name=name)


def log(x: OperandLike, name: str = "") -> Function:
    """The natural logarithm, and -85.1 for anything below 1e-37."""
    return apply("Log", x, name=name)


def sqrt(x: OperandLike, name: str = "") -> Function:
    """The square root, and 0 for a negative number."""
    return apply("Sqrt", x, name=name)


def sin(x: OperandLike, name: str = "") -> Function:
    """The sine."""
    return apply("Sin", x, name=name)


def cos(x: OperandLike, name: str = "") -> Function:
    """The cosine."""
    return apply("Cos", x, name=name)


def tan(x: OperandLike, name: str = "") -> Function:
    """The tangent."""
    return apply("Tan", x, name=name)


def asin(x: OperandLike, name: str = "") -> Function:
    """The inverse sine."""
    return apply("Asin", x, name=name)


def acos(x: OperandLike, name: str = "") -> Function:
    """The inverse cosine."""
    return apply("Acos", x, name=name)


def atan(x: OperandLike, name: str = "") -> Function:
    """The inverse tangent."""
    return apply("Atan", x, name=name)


def sinh(x: OperandLike, name: str = "") -> Function:
    """The hyperbolic sine."""
    return apply("Sinh", x, name=name)


def cosh(x: OperandLike, name: str = "") -> Function:
    """The hyperbolic cosine."""
    return apply("Cosh", x, name=name)


def tanh(x: OperandLike, name: str = "") -> Function:
    """The hyperbolic tangent."""
    return apply("Tanh", x, name=name)


def asinh(x: OperandLike, name: str = "") -> Function:
    """The inverse hyperbolic sine."""
    return apply("Asinh", x, name=name)


def atanh(x: OperandLike, name: str = "") -> Function:
    """The inverse hyperbolic tangent."""
    return apply("Atanh", x, name=name)


def floor(arg: OperandLike, name: str = "") -> Function:
    """The largest integer that is not above `arg`. Its gradient is 0."""
    return apply("Floor", arg, name=name)


def ceil(arg: OperandLike, name: str = "") -> Function:
    """The smallest integer that is not below `arg`. Its gradient is 0."""
    return negate(floor(negate(arg)), name)


def round(arg: OperandLike, name: str = "") -> Function:
    """The nearest integer, with halves rounded up. Its gradient is 0."""
    return floor(apply("Plus", arg, 0.5), name)


def square(x: OperandLike, name: str = "") -> Function:
    """`x * x`."""
    return apply("ElementTimes", x, x, name=name)


def zeros_like(x: OperandLike, name: str = "") -> Function:
    """Zeros, with the shape and dynamic axes of `x`."""
    return apply("ConstantOp", x, name=name, fillValue=0.0)


def ones_like(x: OperandLike, name: str = "") -> Function:
    """Ones, with the shape and dynamic axes of `x`."""
    return apply("ConstantOp", x, name=name, fillValue=1.0)
