"""Element-wise operators, reductions and matrix products."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from cntk import graph
from cntk.formats.onnx import tensors
from cntk.formats.onnx.context import Context, within
from cntk.formats.onnx.table import OPERATORS, element_type, operator, require
from cntk.formats.onnx.tensors import BATCH, TIME, Tensor, Value, larger, quotient, smaller, static_dims, widened
from cntk.formats.v1.table import op
from cntk.graph import Axis, Variable
from cntk.graph.operations.products import NO_INFERRED_RANK
from reknit import ir

_times = functools.partial(op, "ElementTimes")
_product = functools.partial(op, "Times", outputRank=1, inferInputRankToMap=NO_INFERRED_RANK)


def _truncated(x: Variable) -> Variable:
    return _with_sign(op("Floor", op("Abs", x)), x)


def _with_sign(size: Variable, x: Variable) -> Variable:
    return op("Select", op("Less", x, 0), op("Negate", size), size)


def _leaky(x: Variable, slope: Variable | float) -> Variable:
    return op("Select", op("Less", x, 0), _times(x, slope), x)


def _elu(x: Variable, alpha: float = 1.0) -> Variable:
    return _leaky(op("ELU", x), alpha)


def _hard_sigmoid(x: Variable, alpha: float = 0.2, beta: float = 0.5) -> Variable:
    return op("Clip", op("Plus", _times(x, alpha), beta), 0, 1)


def _erf(x: Variable) -> Variable:
    """Abramowitz and Stegun's formula 7.1.26, which is off by 1.5e-7 at most."""
    t = op("Reciprocal", op("Plus", _times(op("Abs", x), 0.3275911), 1))
    series = _times(t, 1.061405429)
    for coefficient in (-1.453152027, 1.421413741, -0.284496736, 0.254829592):
        series = _times(op("Plus", series, coefficient), t)
    return _with_sign(op("Minus", 1, _times(series, op("Exp", op("Negate", _times(x, x))))), x)


def _gelu(x: Variable, approximate: str = "none") -> Variable:
    if approximate == "tanh":
        cubic = op("Plus", x, _times(_times(x, x), _times(x, 0.044715)))
        step = op("Tanh", _times(cubic, math.sqrt(2 / math.pi)))
    else:
        step = _erf(_times(x, math.sqrt(0.5)))
    return _times(_times(x, 0.5), op("Plus", step, 1))


def _without_attributes(op_name: str) -> Callable[..., Variable]:
    return lambda *operands: op(op_name, *operands)


_SAME = "Abs Acos Asin Asinh Atan Atanh Cos Cosh Exp Floor Log Pow Reciprocal Sin Sinh Sqrt Tan Tanh Equal Greater Less"
_RENAMED = {
    "Add": "Plus", "Sub": "Minus", "Mul": "ElementTimes", "Neg": "Negate", "Relu": "ReLU", "Sigmoid": "StableSigmoid",
    "GreaterOrEqual": "GreaterEqual", "LessOrEqual": "LessEqual", "And": "ElementTimes", "Xor": "NotEqual",
    "Where": "Select",
}  # fmt: skip
_FORMULAS: dict[str, Any] = {
    "Ceil": lambda x: op("Negate", op("Floor", op("Negate", x))),
    "Elu": _elu,
    "Erf": _erf,
    "Gelu": _gelu,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda x: _times(x, _hard_sigmoid(x, 1 / 6)),
    "LeakyRelu": lambda x, alpha=0.01: _leaky(x, alpha),
    "Max": lambda *xs: functools.reduce(larger, xs),
    "Min": lambda *xs: functools.reduce(smaller, xs),
    "Mish": lambda x: _times(x, op("Tanh", op("LogPlus", x, 0))),
    "Not": lambda x: op("Equal", x, 0),
    "Or": larger,
    "PRelu": _leaky,
    "Selu": lambda x, alpha=1.6732632423543772, gamma=1.0507009873554805: _times(_elu(x, alpha), gamma),
    "Sign": lambda x: op("Minus", op("Greater", x, 0), op("Less", x, 0)),
    "Softplus": lambda x: op("LogPlus", x, 0),
    "Softsign": lambda x: quotient(x, op("Plus", op("Abs", x), 1)),
    "Sum": lambda *xs: functools.reduce(functools.partial(op, "Plus"), xs),
}
_FORMULAS.update({name: _without_attributes(_RENAMED.get(name, name)) for name in (*_SAME.split(), *_RENAMED)})


def _elementwise(name: str, cx: Context, *operands: Value, **attributes: Any) -> Tensor:
    result = cx.apply(functools.partial(_FORMULAS[name], **attributes), *operands)
    return replace(result, integer=True) if name.startswith(("Equal", "Greater", "Less")) else result


OPERATORS.update({name: functools.partial(_elementwise, name) for name in _FORMULAS})


@operator("Div")
def _divide(cx: Context, a: Value, b: Value) -> Tensor:
    if not cx.tensor(a).integer:
        return cx.apply(quotient, a, b)
    # A half keeps the rounded reciprocal from tipping an exact quotient below its integer.
    return cx.apply(lambda a, b: _truncated(quotient(_with_sign(op("Plus", op("Abs", a), 0.5), a), b)), a, b)


@operator("Cast")
def _cast(cx: Context, x: Value, to: int, saturate: int = 1) -> Tensor:
    x, dtype = cx.tensor(x), element_type(to)
    if dtype.kind == "f":
        return Tensor(tensors.converted(x.variable, dtype.type), x.axes)
    if dtype.kind == "b":
        return Tensor(op("NotEqual", x.variable, 0), x.axes, True)
    return x if x.integer else Tensor(_truncated(x.variable), x.axes, True)


@operator("Clip")
def _clip(cx: Context, x: Value, min: Value | float | None = None, max: Value | float | None = None) -> Tensor:
    return cx.apply("Clip", x, -np.inf if min is None else min, np.inf if max is None else max)


@operator("Identity")
def _identity(cx: Context, x: Value) -> Value:
    return x


@operator("Dropout")
def _dropout(cx: Context, x: Value, ratio: Any = None, training_mode: Any = None, seed: int = 0) -> Value:
    require(not any(cx.dims(training_mode)), "training_mode")
    return x


@operator("RandomUniformLike")
def _random(cx: Context, x: Value, low: float = 0.0, high: float = 1.0) -> Tensor:
    x, settings = cx.tensor(x), {"randomDistributionType": "uniform", "randomDistributionArgs": [low, high]}
    return Tensor(op("RandomDistribution", x.variable, rngSeed=graph.next_seed(), **settings), x.axes)


# Reductions


def reduce(cx: Context, kind: str, x: Value, axes: Any, keepdims: int = 1) -> Tensor:
    x = cx.tensor(x)
    axes = sorted({x.axis(axis) for axis in axes})
    levels = {level for axis in axes for level in x.levels(axis)}
    if levels == {BATCH}:
        x = cx.without_time(x)
    over = [x.variable.dynamic_axes[level] for level in (BATCH, TIME) if x.place(level) in axes]
    over += [Axis(x.index(axis)) for axis in axes if not x.levels(axis)]
    variable = tensors.reduced(x.variable, kind, over, keep=False) if over else x.variable
    result = Tensor(variable, tuple(n for axis, n in enumerate(x.axes) if axis not in axes), x.integer)
    return tensors.with_axes(result, (1 if i in axes else n for i, n in enumerate(x.axes))) if keepdims else result


def _square(x: Variable) -> Variable:
    return _times(x, x)


#: The graph's kind of reduction, and what is applied before and after it.
_REDUCTIONS: dict[str, tuple[str, Any, Any]] = {
    **{kind: (kind, None, None) for kind in ("Sum", "Mean", "Prod", "Max", "Min")},
    "LogSumExp": ("LogSum", None, None),
    "LogSum": ("Sum", None, "Log"),
    "L1": ("Sum", "Abs", None),
    "L2": ("Sum", _square, "Sqrt"),
    "SumSquare": ("Sum", _square, None),
}


def _reduction(
    name: str, cx: Context, x: Value, axes: Any = None, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Value:
    (kind, before, after), x = _REDUCTIONS[name], cx.tensor(x)
    over = cx.dims(axes) or range(0 if noop_with_empty_axes else x.rank)
    result = reduce(cx, kind, cx.apply(before, x) if before else x, over, keepdims)
    if name in ("Max", "Sum") and x.integer and x.shape == (cx.batch_size,) and over:  # of lengths: a size
        return np.full(result.rank * (1,), cx.symbol(tensors.with_axes(result, ()).variable), object)
    return cx.apply(after, result) if after else result


OPERATORS.update({f"Reduce{name}": functools.partial(_reduction, name) for name in _REDUCTIONS})


def _index_of(kind: str, cx: Context, x: Value, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
    require(not select_last_index, "select_last_index")
    return replace(reduce(cx, kind, cx.static(x, [axis]), [axis], keepdims), integer=True)


OPERATORS.update(ArgMax=functools.partial(_index_of, "Argmax"), ArgMin=functools.partial(_index_of, "Argmin"))


@operator("TopK")
def _top_k(cx: Context, x: Value, k: Any, axis: int = -1, largest: int = 1, sorted: int = 1) -> list[Tensor]:
    require(largest, "largest=0")
    x, (count,) = cx.static(x, [axis]), cx.dims(k)
    axis, last = x.axis(axis), len(x.variable.shape) - 1
    top = graph.build("TopK", [tensors.moved(x.variable, x.index(axis), last)], {"numItems": count, "axis": Axis(-1)})
    values, indices = (x.with_axis(tensors.moved(y, last, x.index(axis)), axis, count) for y in top.outputs)
    return [values, replace(indices, integer=True)]


def _softmax(name: str, cx: Context, x: Value, axis: int | None = None) -> Tensor:
    x = cx.tensor(x)
    first = x.axis((1 if cx.opset < 13 else -1) if axis is None else axis)
    axes = range(first, x.rank if cx.opset < 13 else first + 1)
    if all(bool(x.levels(i)) != (i in axes) or x.axes[i] == 1 for i in range(x.rank)):
        return cx.apply(name, x)
    logarithm = cx.apply("Minus", x, reduce(cx, "LogSum", x, axes))
    return cx.apply("Exp", logarithm) if name == "Softmax" else logarithm


OPERATORS.update({name: functools.partial(_softmax, name) for name in ("Softmax", "LogSoftmax")})


def standardized(cx: Context, x: Value, axes: range, epsilon: float) -> Tensor:
    centred = cx.apply("Minus", x, reduce(cx, "Mean", x, axes))
    variance = reduce(cx, "Mean", cx.apply(_square, centred), axes)
    return cx.apply(lambda x, v: quotient(x, op("Sqrt", op("Plus", v, epsilon))), centred, variance)


@operator("LayerNormalization")
def _layer_normalization(
    cx: Context,
    x: Value,
    scale: Value,
    bias: Value | None = None,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor:
    x = cx.tensor(x)
    scaled = cx.apply("ElementTimes", standardized(cx, x, range(x.axis(axis), x.rank), epsilon), scale)
    return scaled if bias is None else cx.apply("Plus", scaled, bias)


# Products


@operator("MatMul")
def matmul(cx: Context, a: Value, b: Value) -> Tensor:
    a, b = cx.tensor(a), cx.tensor(b)
    if b.rank == 1:
        product = matmul(cx, a, widened(b, 1))
        return cx.reshape(product, product.shape[:-1])
    a, b = cx.static(a, [-1]), cx.static(b, [-2, -1])
    if b.rank == 2 and not b.depth:
        a, b = tensors.of_one_type([a, b])
        return a.with_axis(_product(a.variable, b.variable), a.rank - 1, b.shape[1])
    if a.rank == 1:
        product = matmul(cx, widened(a, 0), b)
        return cx.reshape(product, (*product.shape[:-2], product.shape[-1]))
    (a, b), axes = cx.aligned([widened(a, a.rank), widened(b, b.rank - 2)])  # (..., m, k, 1) and (..., 1, k, n)
    if ir.product(static_dims(b.axes[:-2])) != 1 or static_dims(axes[:-2]) != static_dims(a.axes[:-2]):
        return reduce(cx, "Sum", cx.apply("ElementTimes", a, b), [-2], 0)
    left, right = within(a, axes), tensors.reshaped(b.variable, static_dims(b.axes), b.shape[-2:])
    left = tensors.resized(left, len(left.shape) - 1, len(left.shape), [])
    return Tensor(_product(left, right), (*axes[:-2], axes[-1]), a.integer)


@operator("Gemm")
def _gemm(
    cx: Context,
    a: Value,
    b: Value,
    c: Value | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    def scaled(x: Value, factor: float) -> Value:
        return x if factor == 1 else cx.apply("ElementTimes", x, factor)

    a, b = (tensors.transpose(cx.tensor(x), (1, 0) if swap else (0, 1)) for x, swap in ((a, transA), (b, transB)))
    product = cx.tensor(scaled(matmul(cx, a, b), alpha))
    return product if c is None else cx.apply("Plus", product, scaled(c, beta))
