"""Operations that work element by element."""

import functools
import math
import operator
from collections.abc import Callable

from cntk.graph.nodes import Node
from cntk.graph.operations.common import at_most, equal, less, matched, maximum, no_axes, with_size
from cntk.graph.rules import broadcast_shape
from cntk.graph.table import Context, define
from cntk.graph.types import DATA_TYPES, DType, Shape, fits
from cntk.graph.variables import Stored
from reknit import ir
from reknit.ir import elementwise


def log(x: ir.Node) -> ir.Node:
    """As in CNTK, anything below 1e-37 gives -85.1, and still has a gradient."""
    safe = ir.select(less(x, 1e-37), math.exp(-85.1), x)
    return ir.custom_gradient(elementwise("log", safe), [x], lambda g, y, x: [g / safe])


def _sqrt(x: ir.Node) -> ir.Node:
    """0 for a negative number."""
    return ir.custom_gradient(elementwise("sqrt", maximum(x, 0)), [x], lambda g, y, x: [g / (2 * y)])


def reciprocal(x: ir.Node) -> ir.Node:
    """0 for 0."""
    return ir.custom_gradient(ir.select(x, 1 / x, 0), [x], lambda g, y, x: [-g * (y * y)])


def _elu(x: ir.Node) -> ir.Node:
    value = ir.select(less(x, 0), elementwise("expm1", x), x)
    return ir.custom_gradient(value, [x], lambda g, y, x: [ir.select(less(y, 0), g * (y + 1), g)])


def _straight_through(x: ir.Node) -> ir.Node:
    sign = ir.select(less(0, x), 1, -1)
    return ir.custom_gradient(sign, [x], lambda g, y, x: [ir.select(at_most(elementwise("abs", x), 1), g, 0)])


def _power(base: ir.Node, exponent: ir.Node) -> ir.Node:
    """A base of 0 gives 0 even for a negative exponent, and the exponent has a gradient only on a positive base."""

    def power(exponent: ir.Node) -> ir.Node:
        return ir.select(base, elementwise("pow", base, exponent), equal(exponent, 0))

    def gradient(g: ir.Node, y: ir.Node, base: ir.Node, exponent: ir.Node) -> list[ir.Node]:
        return [g * exponent * power(exponent - 1), ir.select(less(0, base), g * y * elementwise("log", base), 0)]

    return ir.custom_gradient(power(exponent), [base, exponent], gradient)


def _log_add_exp(a: ir.Node, b: ir.Node) -> ir.Node:
    gap = ir.select(equal(a, b), 0, a - b)  # also for equal infinities
    value = maximum(a, b) + elementwise("log1p", elementwise("exp", -elementwise("abs", gap)))
    return ir.custom_gradient(value, [a, b], lambda g, *_: [g * elementwise("sigmoid", d) for d in (gap, -gap)])


def _clip(x: ir.Node, low: ir.Node, high: ir.Node) -> ir.Node:
    """The gradient passes at the bounds too, and never reaches them."""
    value = elementwise("minimum", maximum(x, low), high)
    return ir.custom_gradient(value, [x], lambda g, y, x: [ir.select(equal(x, y), g, 0)])


_SAME_IN_IR = "Abs Acos Asin Asinh Atan Atanh Cos Cosh Exp Floor Sigmoid Sin Sinh Tan Tanh"
_FORMULAS: dict[str, Callable[..., ir.Node]] = {
    **{name: functools.partial(elementwise, name.lower()) for name in _SAME_IN_IR.split()},
    "StableSigmoid": functools.partial(elementwise, "sigmoid"),
    "Negate": operator.neg,
    "ReLU": lambda x: maximum(x, 0),
    "ELU": _elu,
    "Log": log,
    "Sqrt": _sqrt,
    "Reciprocal": reciprocal,
    "StraightThrough": _straight_through,
    "StopGradient": ir.stop_gradient,
    "Pass": lambda x: x,
    "LabelsToGraph": lambda x: x,
    "Plus": operator.add,
    "Minus": operator.sub,
    "ElementTimes": operator.mul,
    "Pow": _power,
    "LogPlus": _log_add_exp,
    "Equal": equal,
    "NotEqual": functools.partial(elementwise, "ne"),
    "Less": less,
    "LessEqual": at_most,
    "Greater": lambda a, b: less(b, a),
    "GreaterEqual": lambda a, b: at_most(b, a),
    "Clip": _clip,
    "Select": ir.select,
}


def _elementwise(cx: Context, node: Node, *operands: ir.Node) -> ir.Node:
    return _FORMULAS[node.op_name](*matched(node, operands))


for _name in _FORMULAS:
    define(_name, broadcast_shape, partial=True)(_elementwise)


@define("ConstantOp", attributes=["fillValue"])
def _filled_like(cx: Context, node: Node, x: ir.Node) -> ir.Node:
    return ir.full(node.attributes["fillValue"], x.type)


def new_dtype(node: Node) -> DType:
    number = node.attributes["newDataType"]
    if number not in DATA_TYPES:
        raise ValueError(f"the data type number {number} is not supported")
    return DATA_TYPES[number]


@define("Cast", dtype=new_dtype, attributes=["newDataType"])
def _cast(cx: Context, node: Node, x: ir.Node) -> ir.Node:
    return x  # operands arrive in the type of the output


def _assigned_shape(node: Node) -> Shape:
    target, value = node.inputs
    if not isinstance(target, Stored) and not target.is_placeholder:
        raise ValueError("only a parameter or a constant can be assigned to")
    if any(axis.is_dynamic_axis for axis in value.dynamic_axes):
        raise ValueError("the assigned value cannot have dynamic axes")
    if not fits(value.shape, target.shape) and not fits(target.shape, value.shape):
        raise ValueError(f"a value of shape {value.shape} cannot be assigned to the shape {target.shape}")
    target.resize(value.shape)
    return target.shape


@define("Assign", _assigned_shape, axes=no_axes)
def _assign(cx: Context, node: Node, old: ir.Node, value: ir.Node) -> ir.Node:
    for axis, size in enumerate(old.shape):
        value = with_size(node, value, axis, size)
    cx.assign(node.inputs[0], value)
    return value


@define(
    "CustomProxyOp",
    lambda node: tuple(node.attributes["outputShape"]),
    dtype=new_dtype,
    attributes=["customOp", "newDataType", "outputShape"],
)
def _proxy(cx: Context, node: Node, *operands: ir.Node) -> ir.Node:
    raise RuntimeError(f"{node.label} only stands in for '{node.attributes['customOp']}', and cannot be evaluated")
