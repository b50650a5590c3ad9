"""Activation functions."""

from cntk import graph
from cntk.functions import Function
from cntk.graph import Axis, OperandLike, Variable
from cntk.ops import unary
from cntk.ops.arithmetic import element_max, element_min, element_select, less, log_add_exp
from cntk.ops.building import AxisLike, apply, as_axis, block
from cntk.ops.reductions import reduce_max, reduce_sum
from cntk.ops.structure import stop_gradient

__all__ = [
    "elu", "hard_sigmoid", "hardmax", "leaky_relu", "log_softmax", "param_relu", "relu", "selu", "sigmoid", "softmax",
    "softplus", "softsign", "straight_through_impl",
]  # fmt: skip


def sigmoid(x: OperandLike, name: str = "") -> Function:
    """`1 / (1 + exp(-x))`."""
    return apply("StableSigmoid", x, name=name)


def relu(x: OperandLike, name: str = "") -> Function:
    """`max(x, 0)`."""
    return apply("ReLU", x, name=name)


def hardmax(x: OperandLike, name: str = "") -> Function:
    """1 at the first largest element over all static axes, and 0 elsewhere."""
    return apply("Hardmax", x, name=name)


def straight_through_impl(x: OperandLike, name: str = "") -> Function:
    """1 where `x` is positive and -1 elsewhere. The gradient passes unchanged where `|x| <= 1`."""
    return apply("StraightThrough", x, name=name)


def _below_zero(x: Variable, value: Function) -> Function:
    return element_select(less(x, 0), value, x)


def elu(x: OperandLike, alpha: float = 1.0, name: str = "") -> Function:
    """`alpha * (exp(x) - 1)` below 0, and `x` elsewhere."""
    return block("ELU", lambda x: _below_zero(x, alpha * apply("ELU", x)), x, name=name, alpha=float(alpha))


def selu(
    x: OperandLike, scale: float = 1.0507009873554805, alpha: float = 1.6732632423543772, name: str = ""
) -> Function:
    """`scale * elu(x, alpha)`."""
    return block("SELU", lambda x: scale * elu(x, alpha), x, name=name, gamma=float(scale), alpha=float(alpha))


def leaky_relu(x: OperandLike, alpha: float = 0.01, name: str = "") -> Function:
    """`alpha * x` below 0, and `x` elsewhere."""
    return block("LeakyReLU", lambda x: _below_zero(x, alpha * x), x, name=name, alpha=float(alpha))


def param_relu(alpha: OperandLike, x: OperandLike, name: str = "") -> Function:
    """`leaky_relu` with slopes `alpha` that can be learned."""
    return block("PReLU", lambda alpha, x: _below_zero(x, alpha * x), alpha, x, name=name)


def softplus(x: OperandLike, steepness: float = 1, name: str = "") -> Function:
    """`log(1 + exp(steepness * x)) / steepness`."""
    if steepness == 1:
        return block("Softplus", lambda x: log_add_exp(x, 0), x, name=name)
    return block("softplus", lambda x: softplus(steepness * x) / steepness, x, name=name)


def softsign(x: OperandLike, steepness: float = 1, name: str = "") -> Function:
    """`y / (1 + |y|)` for `y = steepness * x`."""
    scaled = x if steepness == 1 else apply("ElementTimes", x, steepness)
    return block("Softsign", lambda y: y / (unary.abs(y) + 1), scaled, name=name)


def hard_sigmoid(x: OperandLike, alpha: float, beta: float, name: str = "") -> Function:
    """`alpha * x + beta`, limited to [0, 1]."""

    def formula(x: Variable) -> Function:
        return element_max(element_min(alpha * x + beta, 1), 0)

    return block("HardSigmoid", formula, x, name=name, alpha=float(alpha), beta=float(beta))


def _below_maximum(x: Variable, axis: Axis) -> Function:
    return x - stop_gradient(reduce_max(x, axis))


def softmax(x: OperandLike, axis: AxisLike | None = None, name: str = "") -> Function:
    """`exp(x) / sum(exp(x))` along one axis, or by default over all static axes."""
    along = as_axis(axis)
    shape = graph.as_variable(x).shape
    whole_vector = len(shape) == 1 and shape != graph.UNKNOWN_SHAPE and along in (Axis(0), Axis(-1))
    if along == Axis.all_static_axes() or whole_vector:
        return apply("Softmax", x, name=name)

    def formula(x: Variable) -> Function:
        powers = unary.exp(_below_maximum(x, along))
        return powers / reduce_sum(powers, along)

    return block("Softmax", formula, x, name=name, axis=along)


def log_softmax(x: OperandLike, axis: AxisLike | None = None, name: str = "") -> Function:
    """`log(softmax(x, axis))`, but by default along the last axis only."""
    along = as_axis(-1 if axis is None else axis)

    def formula(x: Variable) -> Function:
        shifted = _below_maximum(x, along)
        return shifted - unary.log(reduce_sum(unary.exp(shifted), along))

    return block("LogSoftmax", formula, x, name=name, axis=along)
