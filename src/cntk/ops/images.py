"""Convolution, pooling and cropping. Images are (channels, *positions).

`strides`, `auto_padding`, `sharing` and `dilation` belong to the last axes, and their first entry is repeated over the
rest of the kernel. Padding is chosen so that only the strides shrink the input.
"""

import operator
from collections.abc import Sequence
from typing import Any

from cntk import graph
from cntk.functions import Function
from cntk.graph import OperandLike, ShapeLike, Variable
from cntk.graph.operations import pooling as _pooling
from cntk.ops import sequence
from cntk.ops.building import apply, as_list, block, integers, known_shape, variables
from cntk.ops.shapes import reshape, swapaxes, to_sequence, transpose
from cntk.ops.structure import stop_gradient

__all__ = [
    "AVG_POOLING", "MAX_POOLING", "MAX_UNPOOLING", "PoolingType_Average", "PoolingType_Max", "convolution",
    "convolution_transpose", "crop_automatic", "crop_automatic_with_ancestors", "crop_manual", "depth_to_space",
    "pooling", "roipooling", "space_to_depth", "unpooling",
]  # fmt: skip
MAX_POOLING = PoolingType_Max = _pooling.MAX
AVG_POOLING = PoolingType_Average = _pooling.AVERAGE
MAX_UNPOOLING = _pooling.MAX


def _flags(values: Sequence[bool]) -> list[bool]:
    return [bool(value) for value in reversed(as_list(values))]


def _sliding(strides: ShapeLike, auto_padding: Sequence[bool]) -> dict[str, Any]:
    return {
        "strides": tuple(integers(strides)),
        "autoPadding": _flags(auto_padding),
        "lowerPad": (0,),
        "upperPad": (0,),
    }


def _settings(
    strides: ShapeLike, sharing: Sequence[bool], auto_padding: Sequence[bool], dilation: ShapeLike, memory: int
) -> dict[str, Any]:
    return {
        **_sliding(strides, auto_padding),
        "sharing": _flags(sharing),
        "dilation": tuple(integers(dilation)),
        "maxTempMemSizeInSamples": memory,
        "transpose": False,
        "sequential": False,
        "groups": 1,
        "outputShape": (0,),
        "kernelShape": (0,),
    }


def _channel_rank(reduction_rank: int, operand: Variable, sequential: bool = False) -> int | None:
    """For an operand without channels, the number of axes in front of which one is to be added."""
    if reduction_rank not in (0, 1):
        raise ValueError(f"reduction_rank must be 0 or 1, but is {reduction_rank}")
    return None if reduction_rank else len(known_shape(operand, "reduction_rank=0")) + sequential


def _with_axis(x: OperandLike, before: int) -> Function:
    return reshape(x, 1, -before, -before) if before else reshape(x, 1, graph.Axis.new_leading_axis())


def _leave_channel_alone(settings: dict[str, Any], rank: int) -> None:
    padding = settings["autoPadding"]
    settings["autoPadding"] = [*(padding + padding[-1:] * rank)[:rank], False]


def convolution(
    convolution_map: OperandLike,
    operand: OperandLike,
    strides: ShapeLike = (1,),
    sharing: Sequence[bool] = (True,),
    auto_padding: Sequence[bool] = (True,),
    sequential: bool = False,
    dilation: ShapeLike = (1,),
    reduction_rank: int = 1,
    groups: int = 1,
    max_temp_mem_size_in_samples: int = 0,
    name: str = "",
) -> Function:
    """Correlates kernels (maps, channels / groups, *window) with (channels, *positions) -> (maps, *positions).

    The channels are an axis like any other, so turn their padding off: `auto_padding=[False, True, True]`. With
    `reduction_rank=0`, neither operand has channels. With `sequential`, the window's first axis runs along the
    sequence, and the result has a new sequence axis.
    """
    kernel, x = variables([convolution_map, operand])
    settings = _settings(strides, sharing, auto_padding, dilation, max_temp_mem_size_in_samples)
    settings["groups"] = operator.index(groups)
    rank = _channel_rank(reduction_rank, x, sequential)
    if rank is not None:
        kernel, x = variables([_with_axis(kernel, rank), _with_axis(x, rank - sequential)])
        _leave_channel_alone(settings, rank)
    if not sequential:
        return apply("Convolution", kernel, x, name=name, **settings)
    frames = swapaxes(sequence.unpack(x, 0, no_mask_output=True))
    maps = apply("Convolution", kernel, frames, **settings)
    lengths = apply("ConvolutionSequenceShape", kernel, x, **{**maps.node.attributes, "sequential": True})
    return to_sequence(swapaxes(maps), stop_gradient(lengths), "ConvOverSequenceAxisPrefix", name)


def convolution_transpose(
    convolution_map: OperandLike,
    operand: OperandLike,
    strides: ShapeLike = (1,),
    sharing: Sequence[bool] = (True,),
    auto_padding: Sequence[bool] = (True,),
    output_shape: ShapeLike | None = None,
    dilation: ShapeLike = (1,),
    reduction_rank: int = 1,
    max_temp_mem_size_in_samples: int = 0,
    name: str = "",
) -> Function:
    """The adjoint of `convolution`: kernels (channels, maps, *window) and (channels, *positions) -> (maps, *positions).

    Strides enlarge the input. `output_shape` chooses among the shapes that the convolution would shrink to the input's.
    """
    kernel, x = variables([convolution_map, operand])
    settings = _settings(strides, sharing, auto_padding, dilation, max_temp_mem_size_in_samples)
    settings.update(transpose=True, outputShape=(0,) if output_shape is None else graph.as_shape(output_shape))
    rank = _channel_rank(reduction_rank, x)
    if rank is not None:
        kernel, x = variables([reshape(kernel, 1, 0, 0), _with_axis(x, rank)])
        _leave_channel_alone(settings, rank)
    return apply("Convolution", kernel, x, name=name, **settings)


def pooling(
    operand: OperandLike,
    pooling_type: int,
    pooling_window_shape: ShapeLike,
    strides: ShapeLike = (1,),
    auto_padding: Sequence[bool] = (False,),
    ceil_out_dim: bool = False,
    include_pad: bool = False,
    name: str = "",
) -> Function:
    """The maximum or mean of each window over the last axes. Only the first maximum gets the gradient.

    With `ceil_out_dim`, a last window may overhang. With `include_pad`, padding counts as zeros in a mean.
    """
    return apply(
        "Pooling",
        operand,
        name=name,
        poolingType=pooling_type,
        poolingWindowShape=graph.as_shape(pooling_window_shape),
        ceilOutDim=bool(ceil_out_dim),
        includePad=bool(include_pad),
        **_sliding(strides, auto_padding),
    )


def unpooling(
    operand: OperandLike,
    pooling_input: OperandLike,
    unpooling_type: int,
    unpooling_window_shape: ShapeLike,
    strides: ShapeLike = (1,),
    auto_padding: Sequence[bool] = (False,),
    name: str = "",
) -> Function:
    """Puts each value of `operand` where its window of `pooling_input` has its maximum, and 0 elsewhere."""
    settings = {"unpoolingWindowShape": graph.as_shape(unpooling_window_shape), **_sliding(strides, auto_padding)}
    return apply("Unpooling", operand, pooling_input, name=name, poolingType=unpooling_type, **settings)


def roipooling(
    operand: OperandLike,
    rois: OperandLike,
    pooling_type: int,
    roi_output_shape: ShapeLike,
    spatial_scale: float,
    name: str = "",
) -> Function:
    """Max pooling of regions: (channels, height, width) and (regions, 4) -> (regions, channels, *roi_output_shape).

    A region is (left, top, right, bottom), both ends included, and is first multiplied by `spatial_scale`.
    """
    settings = {"roiOutputShape": graph.as_shape(roi_output_shape), "spatialScale": float(spatial_scale)}
    return apply("ROIPooling", operand, rois, name=name, poolingType=pooling_type, **settings)


def crop_manual(
    node_input: OperandLike, node_referent: OperandLike, offset_x: int, offset_y: int, name: str = ""
) -> Function:
    """The part of `node_input` at the given offsets that has the height and width of `node_referent`."""
    return apply("Crop", node_input, node_referent, name=name, offset=integers([offset_x, offset_y]))


def crop_automatic(node_input: OperandLike, node_referent: OperandLike, name: str = "") -> Function:
    """`crop_manual`, with the offsets that line both images up with a value that they were both computed from."""
    return apply("Crop", node_input, node_referent, name=name)


def crop_automatic_with_ancestors(
    node_input: OperandLike,
    node_referent: OperandLike,
    ancestor_input: OperandLike,
    ancestor_referent: OperandLike,
    name: str = "",
) -> Function:
    """`crop_automatic` for images that were computed from two different values, which are taken to line up."""
    return apply("Crop", node_input, node_referent, ancestor_input, ancestor_referent, name=name)


def _block_size(block_size: float) -> int:
    if block_size < 1 or block_size != int(block_size):
        raise ValueError(f"block_size must be a positive integer, but is {block_size}")
    return int(block_size)


def depth_to_space(operand: OperandLike, block_size: int, name: str = "") -> Function:
    """(b * b * channels, height, width) -> (channels, height * b, width * b), for `b = block_size`."""
    size = _block_size(block_size)

    def formula(x: Variable) -> Function:
        spread = transpose(reshape(x, (size, size, -1), 0, 1), (2, 3, 0, 4, 1))
        return reshape(reshape(spread, -1, 3), -1, 1, 3)

    return block("DepthToSpace", formula, operand, name=name, blockSize=size)


def space_to_depth(operand: OperandLike, block_size: int, name: str = "") -> Function:
    """The reverse of `depth_to_space`."""
    size = _block_size(block_size)

    def formula(x: Variable) -> Function:
        tiles = reshape(reshape(x, (-1, size), 2), (-1, size), 1, 2)
        return reshape(transpose(tiles, (2, 4, 0, 1, 3)), -1, 0, 3)

    return block("SpaceToDepth", formula, operand, name=name, blockSize=size)
