"""Operators on (images, channels, *space)."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cntk.formats.onnx import moves, tensors
from cntk.formats.onnx.arithmetic import reduce, standardized
from cntk.formats.onnx.context import Context
from cntk.formats.onnx.table import OPERATORS, operator, require
from cntk.formats.onnx.tensors import Tensor, Value
from cntk.formats.v1.table import op
from cntk.graph import Constant, Variable
from cntk.graph.operations.pooling import AVERAGE, MAX
from reknit import ir

_UNPADDED = {"autoPadding": [False], "lowerPad": (0,), "upperPad": (0,)}


@dataclass
class _Window:
    """The attributes that all sliding operators have."""

    kernel_shape: Sequence[Any]
    strides: Sequence[int] = ()
    dilations: Sequence[int] = ()
    pads: Sequence[int] = ()
    auto_pad: str = "NOTSET"

    def __post_init__(self) -> None:
        ones = (1,) * len(self.kernel_shape)
        self.strides, self.dilations = tuple(self.strides or ones), tuple(self.dilations or ones)
        self.spans = [(k - 1) * d + 1 for k, d in zip(self.kernel_shape, self.dilations, strict=True)]
        self.pads = self.pads or [0] * 2 * len(ones)
        require(self.auto_pad in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"), f"auto_pad='{self.auto_pad}'")

    def margins(self, space: Sequence[Any]) -> tuple[list[int], list[int]]:
        """The padding before and after each axis."""
        if not self.auto_pad.startswith("SAME"):
            return list(self.pads[: len(space)]), list(self.pads[len(space) :])
        require(
            all(isinstance(n, int) or s == 1 for n, s in zip(space, self.strides)), "auto_pad on a strided free axis"
        )
        totals = [max(span - 1 - (s > 1 and (n - 1) % s), 0) for n, span, s in zip(space, self.spans, self.strides)]
        heads = [(total + (self.auto_pad == "SAME_LOWER")) // 2 for total in totals]
        return heads, [total - head for total, head in zip(totals, heads)]

    def counts(self, space: ir.Shape) -> ir.Shape:
        return ir.window_counts(space, tuple(self.kernel_shape), self.strides, self.dilations)


def _padded(cx: Context, x: Value, heads: Sequence[int], feet: Sequence[int], fill: float = 0) -> Tensor:
    return moves.pad(cx, x, [0, 0, *heads, 0, 0, *feet], fill)


def _each_image(cx: Context, x: Value, apply: Any, shape: ir.Shape) -> Tensor:
    """Applies a function of one image, whose result has `shape`."""
    x = cx.static(x, range(1, len(x.shape)))
    if x.axes[0] == 1:
        return tensors.widened(Tensor(apply(tensors.with_axes(x, x.axes[1:]).variable), shape), 0)
    x = cx.dynamic(x, 0)
    return Tensor(apply(x.variable), (x.axes[0], *shape))


def _per_channel(cx: Context, op_name: str, x: Tensor, values: Value | None) -> Tensor:
    return x if values is None else cx.apply(op_name, x, tensors.widened(cx.tensor(values), 1, x.rank - 2))


def _convolved(kernel: Tensor, window: _Window, x: Variable, groups: int = 1, transpose: bool = False) -> Variable:
    settings = {
        "strides": (kernel.shape[1], *window.strides),
        "dilation": (1, *window.dilations),
        "sharing": [True],
        "maxTempMemSizeInSamples": 0,
        "sequential": False,
        "outputShape": (0,),
    }
    return op("Convolution", kernel.variable, x, groups=groups, transpose=transpose, **settings, **_UNPADDED)


def _kernel(cx: Context, weights: Value, window: dict[str, Any]) -> tuple[Tensor, _Window]:
    kernel = cx.static(weights, range(len(weights.shape)))
    return kernel, _Window(**{**window, "kernel_shape": kernel.shape[2:]})


@operator("Conv")
def _conv(cx: Context, x: Value, weights: Value, bias: Value | None = None, group: int = 1, **sliding: Any) -> Tensor:
    kernel, window = _kernel(cx, weights, sliding)
    if x.shape[1] != kernel.shape[1] * group:
        raise ValueError(f"the kernel {kernel.shape} does not fit {x.shape[1]} channels")
    x = _padded(cx, x, *window.margins(x.shape[2:]))
    shape = (kernel.shape[0], *window.counts(x.shape[2:]))
    return _per_channel(cx, "Plus", _each_image(cx, x, lambda x: _convolved(kernel, window, x, group), shape), bias)


@operator("ConvTranspose")
def _conv_transpose(
    cx: Context,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    group: int = 1,
    output_padding: Sequence[int] = (),
    **sliding: Any,
) -> Tensor:
    kernel, window = _kernel(cx, weights, sliding)
    require(not window.auto_pad.startswith("SAME"), "auto_pad")
    require(group == 1, "a transposed convolution in groups")
    space = [(n - 1) * stride + span for n, stride, span in zip(x.shape[2:], window.strides, window.spans, strict=True)]
    y = _each_image(cx, x, lambda x: _convolved(kernel, window, x, transpose=True), (kernel.shape[1], *space))
    heads, feet = window.margins(space)
    ends = [more - foot for more, foot in zip(output_padding or [0] * len(feet), feet)]
    return _per_channel(cx, "Plus", _padded(cx, y, [-head for head in heads], ends), bias)


def _pooled(cx: Context, kind: int, x: Tensor, window: _Window) -> Tensor:
    settings = {"poolingWindowShape": tuple(window.kernel_shape), "ceilOutDim": False, "includePad": False}
    pool = functools.partial(op, "Pooling", poolingType=kind, strides=window.strides, **settings, **_UNPADDED)
    return _each_image(cx, x, pool, (x.shape[1], *window.counts(x.shape[2:])))


def _pool(
    kind: int,
    cx: Context,
    x: Value,
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    storage_order: int = 0,
    **sliding: Any,
) -> Tensor:
    window = _Window(**sliding)
    require(set(window.dilations) == {1}, "pooling with dilations")
    space: Sequence[Any] = x.shape[2:]
    (heads, feet), none = window.margins(space), [0] * len(space)
    more = none
    if ceil_mode:  # a last window may overhang, but does not start in the padding
        require(all(isinstance(n, int) for n in space), "ceil_mode on a free axis")
        more = [-(n + h + f - k) % s for n, h, f, k, s in zip(space, heads, feet, window.spans, window.strides)]
        more = [m if f + m < k else 0 for m, f, k in zip(more, feet, window.spans)]
    ends = [foot + extra for foot, extra in zip(feet, more)]
    result = _pooled(cx, kind, _padded(cx, x, heads, ends, -np.inf if kind == MAX else 0), window)
    if kind == MAX or not any(more if count_include_pad else heads + ends):
        return result
    ones = _padded(cx, cx.expand(np.ones((), cx.dtype), (1, 1, *space)), heads, feet, count_include_pad)
    return cx.apply(tensors.quotient, result, _pooled(cx, kind, _padded(cx, ones, none, more), window))


OPERATORS.update(
    MaxPool=functools.partial(_pool, MAX),
    AveragePool=functools.partial(_pool, AVERAGE),
    GlobalMaxPool=lambda cx, x: reduce(cx, "Max", x, range(2, len(x.shape))),
    GlobalAveragePool=lambda cx, x: reduce(cx, "Mean", x, range(2, len(x.shape))),
)


@operator("BatchNormalization")
def _batch_normalization(
    cx: Context,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Tensor:
    require(not training_mode, "training_mode")
    time_constant = 5000.0  # the default of CNTK, which counts samples where `momentum` counts minibatches
    statistics = [Constant.holding(cx.array(value)) for value in (mean, variance)]
    seen = Constant.holding(np.array(time_constant, cx.dtype))
    operands = cx.tensor(scale).variable, cx.tensor(bias).variable, *statistics, seen
    settings = {
        "spatial": bool(spatial),
        "epsilon": epsilon,
        "normalizationTimeConstant": time_constant,
        "blendTimeConstant": 0.0,
        "useCuDNNEngine": False,
        "disableRegularization": False,
    }
    return _each_image(cx, x, lambda x: op("BatchNormalization", x, *operands, **settings), x.shape[1:])


@operator("InstanceNormalization")
def _instance_normalization(cx: Context, x: Value, scale: Value, bias: Value, epsilon: float = 1e-5) -> Tensor:
    scaled = _per_channel(cx, "ElementTimes", standardized(cx, x, range(2, len(x.shape)), epsilon), scale)
    return _per_channel(cx, "Plus", scaled, bias)


@operator("LRN")
def _local_response(
    cx: Context, x: Value, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1
) -> Tensor:
    squares = tensors.widened(cx.apply("ElementTimes", x, x), 1)
    window: dict[str, Any] = {"kernel_shape": [size] + [1] * (squares.rank - 3), "auto_pad": "SAME_UPPER"}
    means = moves.squeeze(cx, _pool(AVERAGE, cx, squares, count_include_pad=1, **window), [1])
    base = cx.apply("Plus", cx.apply("ElementTimes", means, alpha), bias)
    return cx.apply("ElementTimes", x, cx.apply("Pow", base, -beta))
