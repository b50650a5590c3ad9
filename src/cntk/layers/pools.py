"""Pooling layers."""

from cntk import ops
from cntk.functions import BlockFunction, Function
from cntk.layers.common import (
    UNPADDED,
    Flags,
    Shape,
    as_tuple,
    per_axis,
    takes_options,
)

#: As a window: the unknown shape, which `pooling` takes to mean all axes but the channels.
_WHOLE = (-2,)


def _geometry(
    filter_shape: Shape, strides: Shape, pad: Flags
) -> tuple[tuple[int, ...], tuple[int, ...], tuple[bool, ...]]:
    window: tuple[int, ...] = as_tuple(filter_shape)
    return window, per_axis(strides, len(window), "strides"), per_axis(pad, len(window), "pad")


def _pooling(kind: int, op_name: str, name: str, window: Shape, strides: Shape, pad: Flags) -> Function:
    geometry = _geometry(window, strides, pad)
    return BlockFunction(op_name, name)(lambda x: ops.pooling(x, kind, *geometry))


@takes_options
def MaxPooling(filter_shape: Shape, strides: Shape = 1, pad: Flags = UNPADDED, name: str = "") -> Function:
    """The largest value in each window of `filter_shape` over the last axes. With `pad`, windows may overhang."""
    return _pooling(ops.MAX_POOLING, "MaxPooling", name, filter_shape, strides, pad)


@takes_options
def AveragePooling(filter_shape: Shape, strides: Shape = 1, pad: Flags = UNPADDED, name: str = "") -> Function:
    """The mean of each window of `filter_shape` over the last axes. With `pad`, windows may overhang."""
    return _pooling(ops.AVG_POOLING, "AveragePooling", name, filter_shape, strides, pad)


def GlobalMaxPooling(name: str = "") -> Function:
    """The largest value of each channel: (channels, height, width) -> (channels, 1, 1)."""
    return _pooling(ops.MAX_POOLING, "GlobalMaxPooling", name, _WHOLE, 1, False)


def GlobalAveragePooling(name: str = "") -> Function:
    """The mean of each channel: (channels, height, width) -> (channels, 1, 1)."""
    return _pooling(ops.AVG_POOLING, "GlobalAveragePooling", name, _WHOLE, 1, False)


def MaxUnpooling(filter_shape: Shape, strides: Shape = 1, pad: Flags = False, name: str = "") -> Function:
    """`(x, y)`: puts each value of `x` where the same `MaxPooling` of `y` finds its maximum, and 0 elsewhere."""
    geometry = _geometry(filter_shape, strides, pad)
    return BlockFunction("MaxUnpooling", name)(lambda x, y: ops.unpooling(x, y, ops.MAX_UNPOOLING, *geometry))
