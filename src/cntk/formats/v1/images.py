"""The v1 nodes that slide a window over an image, or cut a part out of one."""

import math
import sys
from collections.abc import Sequence
from typing import Any

from cntk.formats.v1.table import Attrs, node, op, reshaped, transposed
from cntk.graph import INFERRED, Shape, Variable

#: The values of `imageLayout`. NDL's default has the channels last.
CHANNELS_LAST, CHANNELS_FIRST = 0, 1
_MAX, _AVERAGE = 1, 2


def require_channels_first(attrs: Attrs) -> None:
    if attrs.get("imageLayout", CHANNELS_FIRST) != CHANNELS_FIRST:
        raise ValueError('it needs imageLayout="cudnn"')


def _window(attrs: Attrs, x: Variable, beyond: Sequence[int]) -> tuple[Shape, dict[str, Any]]:
    """The row-major window and the attributes that place it, for every axis of `x`.

    A short setting repeats its last value over the axes of the kernel. Further axes are covered as `beyond` says.
    """
    kernel, rank = attrs["kernelShape"], len(x.shape)

    def full(given: Sequence[Any], rest: Sequence[Any]) -> list[Any]:
        values = [*given, *[given[-1]] * (len(kernel) - len(given))]
        return [*values, *rest[len(values) :]][::-1]

    return tuple(full(kernel, beyond)), {
        "strides": tuple(full(attrs.get("strides", (1,)), beyond)),
        "autoPadding": full(attrs.get("autoPadding", (False,)), [False] * rank)[::-1],
        "lowerPad": tuple(full(attrs.get("lowerPad", (0,)), [0] * rank)),
        "upperPad": tuple(full(attrs.get("upperPad", (0,)), [0] * rank)),
    }


def _map_count(attrs: Attrs, weights: Variable, kernel: Shape) -> int:
    """The number of filters. Weights of an open shape get the one that fits: a matrix stays a matrix."""
    *leading, count = attrs.get("mapCount", (0,))
    if math.prod(leading) != 1:
        raise ValueError("filters that are laid out along several axes are not supported")
    size = math.prod(kernel)
    if INFERRED in weights.shape:
        count = count or weights.shape[-1 if len(weights.shape) == 2 else 0]
        weights.resize((size, count) if len(weights.shape) == 2 else (count, *kernel))
    filters: int = count or math.prod(weights.shape) // size
    if filters * size != math.prod(weights.shape):
        raise ValueError(f"its weights {list(weights.shape[::-1])} are not {filters} filters of {list(kernel[::-1])}")
    return filters


@node("Convolution")
def _convolution(attrs: Attrs, weights: Variable, x: Variable) -> Variable:
    if "outputChannels" in attrs:  # before version 5
        attrs = {**attrs, "is2D": True, "mapCount": (attrs["outputChannels"],), "autoPadding": (attrs["zeroPadding"],)}
    if attrs.get("imageLayout", CHANNELS_FIRST) == CHANNELS_LAST:
        return _channels_last_convolution(attrs, weights, x)
    if attrs.get("is2D"):  # the kernel spans all channels, whatever its third entries say
        planar = ("kernelShape", "strides", "autoPadding", "lowerPad", "upperPad")
        attrs = {**attrs, **{key: attrs[key][:2] for key in planar if key in attrs}}
    kernel, placing = _window(attrs, x, x.shape[::-1])
    dilation = attrs.get("dilation", (1,))[::-1]
    return op(
        "Convolution",
        reshaped(weights, (_map_count(attrs, weights, kernel), *kernel)),
        x,
        **placing,
        kernelShape=kernel,
        sharing=[True] * len(kernel),  # filters that differ by position would not have fitted the weights
        dilation=(1,) * (len(kernel) - len(dilation)) + tuple(dilation),
        transpose=attrs.get("transpose", False),
        outputShape=tuple(attrs.get("outputShape", (0,))[::-1]),
        groups=1,
        sequential=False,
        maxTempMemSizeInSamples=attrs.get("maxTempMemSizeInSamples", 0),
    )


def _to_channels_first(x: Variable) -> Variable:
    """CNTK declares such an image as (height, width, channels), but reads its memory as (width, height, channels)."""
    height, width, channels = x.shape
    return transposed(reshaped(x, (width, height, channels)), (2, 0, 1))


def _to_channels_last(x: Variable) -> Variable:
    channels, width, height = x.shape
    return reshaped(transposed(x, (1, 2, 0)), (height, width, channels))


def _channels_last_convolution(attrs: Attrs, weights: Variable, x: Variable) -> Variable:
    """Here the weights are a true matrix of one row for each filter, and padding centres a window on its pixel."""
    if not attrs.get("is2D"):
        require_channels_first(attrs)
    image = _to_channels_first(x)
    window, strides = attrs["kernelShape"][:2], attrs["strides"][:2]
    kernel = (image.shape[0], *window)
    filters = transposed(reshaped(weights, (*kernel, _map_count(attrs, weights, kernel))), (3, 0, 1, 2))
    if attrs["autoPadding"][0]:
        before, after = [size // 2 for size in window[::-1]] + [0], [(size - 1) // 2 for size in window[::-1]] + [0]
        image = op("Pad", image, paddingHead=before, paddingFoot=after, paddingMode=0, paddingConstantValue=0.0)
    return _to_channels_last(_convolution({"kernelShape": window[::-1], "strides": strides[::-1]}, filters, image))


@node("Pooling")
def _pooling(attrs: Attrs, x: Variable) -> Variable:
    require_channels_first(attrs)
    window, placing = _window(attrs, x, [1] * len(x.shape))
    return op(
        "Pooling",
        x,
        **placing,
        poolingType=_pooling_type(attrs),
        poolingWindowShape=window,
        ceilOutDim=attrs.get("ceilOutDim", False),
        includePad=attrs.get("includePad", False),
    )


def _pooling_type(attrs: Attrs) -> int:
    return (_MAX, _AVERAGE).index(attrs.get("poolKind", _MAX))


@node("MaxPooling", poolKind=_MAX)
@node("AveragePooling", poolKind=_AVERAGE)
def _planar_pooling(attrs: Attrs, x: Variable) -> Variable:
    window = attrs["windowWidth"], attrs["windowHeight"]
    strides = attrs["horizontalSubsample"], attrs["verticalSubsample"]
    if attrs["imageLayout"] == CHANNELS_FIRST:
        return _pooling({"poolKind": attrs["poolKind"], "kernelShape": window, "strides": strides}, x)
    swapped = {"poolKind": attrs["poolKind"], "kernelShape": window[::-1], "strides": strides[::-1]}
    return _to_channels_last(_pooling(swapped, _to_channels_first(x)))


@node("MaxUnpooling")
def _unpooling(attrs: Attrs, pooled: Variable, original: Variable) -> Variable:
    require_channels_first(attrs)
    window, placing = _window(attrs, original, [1] * len(original.shape))
    return op("Unpooling", pooled, original, **placing, poolingType=0, unpoolingWindowShape=window)


@node("ROIPooling")
def _region_pooling(attrs: Attrs, x: Variable, regions: Variable) -> Variable:
    shape, scale = tuple(attrs["roiOutputShape"][::-1]), attrs.get("spatialScale", 1 / 16)
    return op("ROIPooling", x, regions, poolingType=_pooling_type(attrs), roiOutputShape=shape, spatialScale=scale)


@node("Crop")
def _crop(attrs: Attrs, *inputs: Variable) -> Variable:
    """Without offsets, they follow from the windows between the inputs and their common ancestor."""
    if attrs.get("offsetX", sys.float_info.max) == sys.float_info.max:
        return op("Crop", *inputs)
    return op("Crop", *inputs[:2], offset=[int(attrs["offsetX"]), int(attrs["offsetY"])])
