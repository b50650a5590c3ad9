"""NDL's functions: those of BrainScript, except where NDL gives them other arguments or defaults."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from cntk.script.drafts.vertices import Vertex, late, node
from cntk.script.library import EXPORTS, images, leaves, nodes, sequences
from cntk.script.library.exports import Builtin, Dims, read
from cntk.script.values import Place, Thunk

FUNCTIONS = {name: f for name, f in EXPORTS.items() if isinstance(f, Builtin) and "." not in name}
_ABBREVIATIONS = {
    "Const": "Constant",
    "Cos": "Cosine",
    "SE": "SquareError",
    "L1Reg": "MatrixL1Reg",
    "L2Reg": "MatrixL2Reg",
    "CosDist": "CosDistance",
    "CosWithNegSamples": "CosDistanceWithNegativeSamples",
    "CEWithSM": "CrossEntropyWithSoftmax",
    "CBCEWithSM": "ClassBasedCrossEntropyWithSoftmax",
    "SEWithSM": "SequenceWithSoftmax",
    "PerDimMVNorm": "PerDimMeanVarNormalization",
    "PerDimMVDeNorm": "PerDimMeanVarDeNormalization",
}
FUNCTIONS.update({short: FUNCTIONS[name] for short, name in _ABBREVIATIONS.items()})


def _function[F: Callable[..., Any]](*names: str, **settings: Any) -> Callable[[F], F]:
    def enter(body: F) -> F:
        FUNCTIONS.update(dict.fromkeys(names, Builtin(body, names[0], **settings)))
        return body

    return enter


@_function("SparseInput", "SparseInputValue", sparse=True)
@_function("Input", "InputValue", sparse=False)
def _input(rows: int, *more: int, sparse: bool, dynamicAxis: str = "") -> Vertex:
    return leaves.input_value((rows, *more), dynamicAxis=dynamicAxis, sparse=sparse, tag="")


@_function("SparseImageInput", "SparseImage", sparse=True)
@_function("ImageInput", "Image", sparse=False)
def _image_input(
    width: int, height: int, channels: int, *count: int, sparse: bool, imageLayout: str = "HWC", dynamicAxis: str = ""
) -> Vertex:
    """The count of images is from the time when a network fixed the size of its minibatches."""
    return _input(*leaves.image_shape(width, height, channels, imageLayout), sparse=sparse, dynamicAxis=dynamicAxis)


@_function("Parameter", "LearnableParameter", options_of=leaves.parameter_tensor)
def _parameter(
    at: Place,
    *dims: int,
    needGradient: bool = True,
    needsGradient: bool = True,
    computeGradient: bool = True,
    kernelWidth: int = 0,
    kernelHeight: int = 0,
    **options: Any,
) -> Vertex:
    """A bilinear kernel takes its width and height from the shape."""
    if not dims:
        raise ValueError("a parameter needs a shape")
    if not (needGradient and needsGradient and computeGradient):
        options["learningRateMultiplier"] = 0.0
    return leaves.parameter_tensor(at, dims, **options)


@_function("ImageParameter", options_of=(_parameter, leaves.parameter_tensor))
def _image_parameter(at: Place, *dims: int, imageLayout: str = "HWC", **options: Any) -> Vertex:
    if len(dims) < 3:
        raise ValueError("the last three sizes of an image parameter are its width, height and channels")
    return _parameter(at, *dims[:-3], *leaves.image_shape(dims[-3], dims[-2], dims[-1], imageLayout), **options)


@_function("FutureValue", type=sequences.FUTURE)
@_function("PastValue", "Delay", type=sequences.PAST)
def _delay(
    rows: int, *rest: Thunk, type: str, timeStep: int = 1, delayTime: int = 1, defaultHiddenActivity: float = 0.1
) -> Vertex:
    """A number of columns may stand before the input, and means nothing."""
    if len(rest) not in (1, 2):
        raise ValueError(f"{type} takes a size and a node")
    settings = {"timeStep": delayTime if timeStep == 1 else timeStep, "defaultHiddenActivation": defaultHiddenActivity}
    return sequences.shaped_delay((rows,), late(rest[-1].vertex), type=type, **settings)


@_function("Convolution", "Convolve", options_of=(images.convolution_transpose, images.convolution, images.window))
def _convolution(
    weights: Vertex,
    input: Vertex,
    *sizes: Dims,
    mapCount: Dims = (0,),
    zeroPadding: bool = False,
    transpose: bool = False,
    **options: Any,
) -> Vertex:
    """It takes the shape of the kernel, or else its width and height, the number of maps and the two strides."""
    if len(sizes) == 1 and transpose:
        return images.convolution_transpose(weights, input, sizes[0], **{"mapDims": mapCount, **options})
    if len(sizes) == 1:
        options.pop("outputShape", None)  # it follows from the input
        return images.convolution(weights, input, sizes[0], **{"mapDims": mapCount, **options})
    if len(sizes) != 5 or transpose or "outputShape" in options:
        raise ValueError("Convolution takes 3 arguments, or 7 if it is planar and not transposed")
    width, height, maps, across, down = sizes
    planar = {"mapDims": maps, "stride": across + down, "autoPadding": (zeroPadding,), "imageLayout": "HWC"}
    made = images.convolution(weights, input, width + height, **{**planar, **options})
    made.attrs["is2D"] = True
    return made


@_function("AveragePooling", type="AveragePooling")
@_function("MaxPooling", type="MaxPooling")
def _pooling(
    input: Vertex, width: int, height: int, across: int, down: int, *, type: str, imageLayout: str = "HWC"
) -> Vertex:
    return images.planar_pooling(input, width, height, across, down, type=type, imageLayout=imageLayout)


@_function("BatchNormalization", options_of=images.batch_normalization)
def _batch_normalization(*inputs: Vertex, eval: bool = False, engine: str = "", **options: Any) -> Vertex:
    """Whether it trains follows from the action, and not from `eval`."""
    if len(inputs) not in (5, 6):
        raise ValueError("BatchNormalization takes an input, a scale, a bias, a mean, a variance and perhaps a count")
    options.update(zip(["runCount"], inputs[5:]))
    return images.batch_normalization(*inputs[:5], **options)


@_function("Crop")
def _crop(input: Vertex, like: Vertex, *rest: Thunk) -> Vertex:
    """Two more arguments are offsets, or else nodes that lie on the same grid."""
    if len(rest) not in (0, 2):
        raise ValueError("Crop takes 2 or 4 arguments")
    if rest and isinstance(rest[0].force(), float):
        return node("Crop", input, like, offsetX=rest[0].integer(), offsetY=rest[1].integer())
    return node("Crop", input, like, *(read("Vertex", x) for x in rest))


@_function("Reshape")
def _reshape(
    input: Vertex,
    rows: int,
    *,
    imageWidth: int = 0,
    imageHeight: int = 0,
    imageChannels: int = 0,
    imageLayout: str = "HWC",
) -> Vertex:
    shape = leaves.image_shape(imageWidth, imageHeight, imageChannels, imageLayout)
    return node("LegacyReshape", input, rows=rows, shape=shape)


@_function("RowStack")
def _row_stack(*inputs: Vertex) -> Vertex:
    return nodes.splice(list(inputs))


@_function("Logistic", type="Logistic")
@_function("ClassificationError", "ErrorPrediction", type="ClassificationError")
def _criterion(at: Place, labels: Vertex, scores: Vertex, *extra: Vertex, type: str) -> Vertex:
    """A third node holds the weights of `Logistic`, or the number of guesses that `ClassificationError` allows."""
    if len(extra) > 1:
        raise at.error(f"{type} takes 2 or 3 arguments")
    return node(type, labels, scores, *extra)
