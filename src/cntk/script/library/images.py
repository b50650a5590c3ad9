"""Convolution, pooling and batch normalization."""

from __future__ import annotations

from typing import Any

from cntk.script.drafts.vertices import Vertex, constant, node
from cntk.script.library.exports import Dims, Flags, export
from cntk.script.library.leaves import layout
from cntk.script.source import ScriptError

_POOLS = {"max": 1, "average": 2}


def window(
    kernel: Dims,
    *,
    stride: Dims = (1,),
    autoPadding: Flags = (True,),
    lowerPad: Dims = (0,),
    upperPad: Dims = (0,),
    imageLayout: str = "CHW",
) -> dict[str, Any]:
    """The attributes that all sliding windows have."""
    padding = {"autoPadding": autoPadding, "lowerPad": lowerPad, "upperPad": upperPad}
    return {"kernelShape": kernel, "strides": stride, "imageLayout": layout(imageLayout), **padding}


@export("Convolution", options_of=window)
def convolution(
    weightNode: Vertex,
    inputValueNode: Vertex,
    kernelDims: Dims,
    *,
    mapDims: Dims = (0,),
    sharing: Flags = (True,),
    dilation: Dims = (1,),
    maxTempMemSizeInSamples: int = 0,
    **options: Any,
) -> Vertex:
    if not all(sharing[:-1] or sharing):  # a filter spans the last axis, so there it has one position anyway
        raise ValueError("filters that differ by position (sharing=false) are not supported")
    placing = window(kernelDims, **options)
    dilation += dilation[-1:] * (len(kernelDims) - len(dilation))
    return node("Convolution", weightNode, inputValueNode, mapCount=mapDims, dilation=dilation, **placing)


@export("ConvolutionTranspose", options_of=(convolution, window))
def convolution_transpose(
    weightNode: Vertex, inputValueNode: Vertex, kernelDims: Dims, *, outputShape: Dims = (), **options: Any
) -> Vertex:
    made = convolution(weightNode, inputValueNode, kernelDims, **options)
    made.attrs.update(transpose=True, outputShape=outputShape or (0,))
    return made


@export("Pooling", options_of=window)
def pooling(
    input: Vertex,
    poolKind: str,
    kernelDims: Dims,
    *,
    ceilOutDim: bool = False,
    includePad: bool = False,
    **options: Any,
) -> Vertex:
    if poolKind.lower() not in _POOLS:
        raise ScriptError(f"there is no kind of pooling '{poolKind}'", None, poolKind, _POOLS)
    kind, placing = _POOLS[poolKind.lower()], window(kernelDims, **options)
    return node("Pooling", input, poolKind=kind, ceilOutDim=ceilOutDim, includePad=includePad, **placing)


@export("MaxUnpooling", options_of=window)
def unpooling(unpoolInput: Vertex, poolInput: Vertex, kernelDims: Dims, **options: Any) -> Vertex:
    return node("MaxUnpooling", unpoolInput, poolInput, **window(kernelDims, **options))


@export("AveragePooling", type="AveragePooling")
@export("MaxPooling", type="MaxPooling")
def planar_pooling(
    input: Vertex,
    windowWidth: int,
    windowHeight: int,
    horizontalSubsample: int,
    verticalSubsample: int,
    *,
    type: str,
    imageLayout: str = "CHW",
) -> Vertex:
    strides = {"horizontalSubsample": horizontalSubsample, "verticalSubsample": verticalSubsample}
    size = {"windowWidth": windowWidth, "windowHeight": windowHeight, "imageLayout": layout(imageLayout)}
    return Vertex(type, [input], size | strides)


@export("ROIPooling")
def region_pooling(input: Vertex, ROIs: Vertex, shape: Dims, *, spatialScale: float = 0.0625) -> Vertex:
    return node("ROIPooling", input, ROIs, roiOutputShape=shape, spatialScale=spatialScale)


@export("BatchNormalization")
def batch_normalization(
    input: Vertex,
    scale: Vertex,
    bias: Vertex,
    runMean: Vertex,
    runVariance: Vertex,
    *,
    runCount: Vertex | None = None,
    spatial: bool = False,
    normalizationTimeConstant: float = 0.0,
    blendTimeConstant: float = 0.0,
    epsilon: float = 1e-5,
    useCntkEngine: bool = True,
    disableRegularization: bool = False,
    imageLayout: str = "CHW",
) -> Vertex:
    return node(
        "BatchNormalization",
        *(input, scale, bias, runMean, runVariance, runCount or constant(0.0)),
        spatial=spatial,
        normalizationTimeConstant=normalizationTimeConstant,
        blendTimeConstant=blendTimeConstant,
        epsilon=epsilon,
        disableRegularization=disableRegularization,
        imageLayout=layout(imageLayout),
    )
