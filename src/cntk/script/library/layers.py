"""Layers: functions that make parameters, and return a function that applies them. Also ways to combine layers."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from cntk.script.drafts import parameters
from cntk.script.drafts.realization import size_of
from cntk.script.drafts.vertices import Vertex, constant, node
from cntk.script.library import images, nodes
from cntk.script.library.exports import EXPORTS, Builtin, Dims, Flags, export
from cntk.script.values import MAX_ITEMS, Function, Place, Thunk

_IDENTITY: Function = EXPORTS["Identity"]
_STEEPNESS = 4.0


def layer(formula: Callable[[Vertex], Vertex]) -> Function:
    def apply(x: Vertex) -> Vertex:
        return formula(x)

    return Builtin(apply)


# Combining


@export("Sequential")
def sequential(arrayOfFunctions: list[Function]) -> Function:
    def apply(at: Place, x: Thunk) -> Thunk:
        places = [at]  # the result of each function is the argument of the next, and is named as such
        for function in reversed(arrayOfFunctions[1:]):
            places.append(function.place_of(places[-1], 0))
            places[-1].check_depth()
        for function, place in zip(arrayOfFunctions, reversed(places)):
            x = Thunk(functools.partial(function, place, x), place)
        return x

    return Builtin(apply)


@export("LayerStack")
def layer_stack(at: Place, n: int, c: Function) -> Function:
    if n > MAX_ITEMS:
        raise ValueError(f"a stack can have at most {MAX_ITEMS:,} layers")
    places = [(at / "arrayOfFunctions").item(index) for index in range(n)]
    return sequential([Thunk.of(c(place, index), place).expect(Function) for index, place in enumerate(places)])


@export("Parallel")
def parallel(arrayOfFunctions: list[Function], combineFunction: Function) -> Function:
    def apply(at: Place, x: Thunk) -> Any:
        branches = combineFunction.place_of(at, 0)
        return combineFunction(at, [f(branches.item(index), x) for index, f in enumerate(arrayOfFunctions)])

    return Builtin(apply)


@export("MergeBinary")
def merge_binary(arrayOfFunctions: list[Function], combineFunction: Function) -> Function:
    if len(arrayOfFunctions) != 2:
        raise ValueError("MergeBinary takes two functions")

    def apply(at: Place, x: Thunk, y: Thunk) -> Any:
        return combineFunction(at, arrayOfFunctions[0](at / "x", x), arrayOfFunctions[1](at / "y", y))

    return Builtin(apply)


# Products


@export("LinearLayer")
def linear_layer(
    at: Place,
    outDim: Dims,
    *,
    bias: bool = True,
    init: str = "glorotUniform",
    initValueScale: float = 1.0,
    inputRank: int | None = None,
    mapRank: int | None = None,
    initBias: float = 0.0,
) -> Function:
    """It covers the first `inputRank` axes of its input, or all but the last `mapRank`."""
    if inputRank is not None and mapRank is not None:
        raise ValueError("inputRank and mapRank cannot both be given")
    inferred = (0,) * (1 if inputRank is None else min(inputRank, 99))
    weights = at.name("W", parameters.drawn(outDim + inferred, init, initValueScale))
    offset = at.name("b", parameters.filled(outDim, initBias))
    kept = (mapRank or 0) if inputRank is None else -1

    def formula(x: Vertex) -> Vertex:
        product = nodes.times(weights, x, outputRank=len(outDim), inferInputRankToMap=kept)
        return product + offset if bias else product

    return layer(formula)


@export("DenseLayer", options_of=linear_layer)
def dense_layer(at: Place, outDim: Dims, *, activation: Function = _IDENTITY, **options: Any) -> Function:
    return sequential([linear_layer((at / "arrayOfFunctions").item(0), outDim, **options), activation])


@export("EmbeddingLayer")
def embedding_layer(
    at: Place,
    outDim: Dims,
    *,
    init: str = "glorotUniform",
    initValueScale: float = 1.0,
    embeddingPath: str = "",
    transpose: bool = False,
) -> Function:
    """A table from a file is not learned. With `transpose`, it has a row for each word."""
    shape = (0, *outDim) if transpose else (*outDim, 0)
    if embeddingPath:
        table = at.name("E", parameters.from_file(shape, embeddingPath, 0.0))
    else:
        table = at.name("E", parameters.drawn(shape, init, initValueScale))
    return layer(lambda x: node("TransposeTimes", table, x) if transpose else table @ x)


@export("Embedding")
def embedding(
    at: Place,
    embeddingDim: int,
    input: Vertex,
    *,
    inputDim: int = 0,
    initFrom: str = "",
    embeddingPath: str = "",
    sparseInput: bool = False,
    learningRateWeight: float = 0.0,
) -> Vertex:
    if not sparseInput:
        raise ValueError("Embedding needs one-hot input and sparseInput=true; looking up word numbers is not supported")
    if embeddingPath:
        table = parameters.from_file((inputDim, embeddingDim), embeddingPath, learningRateWeight)
    else:
        table = parameters.drawn((inputDim, embeddingDim), initFrom or "uniform", multiplier=learningRateWeight)
    return node("TransposeTimes", at.name("embedding", table), input)


@export("BFF")
def affine(x: Vertex, rows: int, cols: int) -> dict[str, Vertex]:
    weights, offset = parameters.drawn((rows, cols), "uniform"), parameters.filled((rows, 1), 0.0)
    return {"W": weights, "B": offset, "z": weights @ x + offset}


@export("SBFF")
def sigmoid_affine(x: Vertex, rows: int, cols: int) -> dict[str, Vertex]:
    return {"Eh": node("Sigmoid", affine(x, rows, cols)["z"])}


# Windows


def _placing(
    *, stride: Dims = (1,), pad: Flags = (False,), lowerPad: Dims = (0,), upperPad: Dims = (0,)
) -> dict[str, Any]:
    """The options of a layer, as the nodes name them."""
    return {"stride": stride, "autoPadding": pad, "lowerPad": lowerPad, "upperPad": upperPad}


def _filtering(*, dilation: Dims = (1,), maxTempMemSizeInSamples: int = 0, **options: Any) -> dict[str, Any]:
    return {"dilation": dilation, **_placing(**options)}


def _filter_layer(convolve: Callable[[Vertex], Vertex], offset: Vertex | None, activation: Function) -> Function:
    def apply(at: Place, x: Vertex) -> Any:
        filtered = at.name("c", convolve(x))
        return activation(at / "res", filtered + offset if offset else filtered)

    return Builtin(apply)


@export("ConvolutionalLayer", options_of=(_filtering, _placing))
def convolutional_layer(
    at: Place,
    numOutputChannels: Dims,
    filterShape: Dims,
    *,
    bias: bool = True,
    activation: Function = _IDENTITY,
    init: str = "glorotUniform",
    initValueScale: float = 1.0,
    initBias: float = 0.0,
    **options: Any,
) -> Function:
    channels, rank = numOutputChannels or (1,), len(filterShape)
    weights = at.name("W", parameters.drawn((*filterShape, 0, *channels), init, initValueScale, ranks=(-1, rank)))
    offset = at.name("b", parameters.filled((1,) * rank + channels, initBias))
    convolve = functools.partial(images.convolution, weights, kernelDims=filterShape, **_filtering(**options))
    return _filter_layer(convolve, offset if bias else None, activation)


@export("ConvolutionTransposeLayer", options_of=(_filtering, _placing))
def convolution_transpose_layer(
    at: Place,
    numOutputChannels: Dims,
    filterShape: Dims,
    numInputChannels: Dims,
    *,
    bias: bool = True,
    activation: Function = _IDENTITY,
    init: str = "glorotUniform",
    initValueScale: float = 0.001,
    initBias: float = 0.0,
    outputShape: Dims = (),
    **options: Any,
) -> Function:
    kernel = filterShape + numOutputChannels
    weights = at.name("W", parameters.drawn(kernel + numInputChannels, init, initValueScale))
    offset = at.name("b", parameters.filled((1,) * len(filterShape) + numOutputChannels, initBias))
    settings = {"kernelDims": kernel, "mapDims": numInputChannels, "outputShape": outputShape, **_filtering(**options)}
    convolve = functools.partial(images.convolution_transpose, weights, **settings)
    return _filter_layer(convolve, offset if bias else None, activation)


@export("BilinearUpsamplingLayer")
def upsampling_layer(at: Place, numChannels: int, kernelSize: int, stride: Dims) -> Function:
    kernel = (kernelSize, kernelSize, numChannels)
    weights = at.name("W", parameters.drawn((*kernel, numChannels), "bilinear", multiplier=0.0))
    return layer(lambda x: images.convolution_transpose(weights, x, kernel, **_placing(stride=stride)))


@export("AveragePoolingLayer", options_of=_placing, kind="average")
@export("MaxPoolingLayer", options_of=_placing, kind="max")
def pooling_layer(
    filterShape: Dims, *, kind: str, ceilOutDim: bool = False, includePad: bool = False, **options: Any
) -> Function:
    settings = {"ceilOutDim": ceilOutDim, "includePad": includePad, **_placing(**options)}
    return layer(lambda x: images.pooling(x, kind, filterShape, **settings))


@export("MaxUnpoolingLayer", options_of=_placing)
def unpooling_layer(filterShape: Dims, **options: Any) -> Function:
    def apply(unpoolInput: Vertex, poolInput: Vertex) -> Vertex:
        return images.unpooling(unpoolInput, poolInput, filterShape, **_placing(**options))

    return Builtin(apply)


# Normalization


@export("BatchNormalizationLayer")
def batch_normalization_layer(
    at: Place,
    *,
    spatialRank: int = 0,
    initialScale: float = 1.0,
    normalizationTimeConstant: float = 5000.0,
    blendTimeConstant: float = 0.0,
    epsilon: float = 1e-5,
    useCntkEngine: bool = False,
    disableRegularization: bool = False,
) -> Function:
    learned = {"scale": parameters.filled((0,), initialScale), "bias": parameters.filled((0,), 0.0)}
    running = {"runMean": constant(0.0, (0,)), "runVariance": constant(0.0, (0,)), "runCount": constant(0.0)}
    settings: dict[str, Any] = {
        **{name: at.name(name, vertex) for name, vertex in (learned | running).items()},
        "normalizationTimeConstant": normalizationTimeConstant,
        "blendTimeConstant": blendTimeConstant,
        "disableRegularization": disableRegularization,
    }
    return layer(lambda x: images.batch_normalization(x, spatial=spatialRank > 0, epsilon=epsilon, **settings))


@export("LayerNormalizationLayer")
def layer_normalization_layer(at: Place, *, initScale: float = 1.0, initBias: float = 0.0) -> Function:
    gain = at.name("gain", parameters.filled((1,), initScale))
    offset = at.name("bias", parameters.filled((1,), initBias))

    def formula(x: Vertex) -> Vertex:
        centred = x - nodes.reduced("Mean", x)
        return nodes.divide(centred, node("Sqrt", nodes.reduced("Mean", centred * centred))) * gain + offset

    return layer(formula)


def stabilizing_factor(dims: Dims = (1,), steepness: float = _STEEPNESS) -> Vertex:
    """A learned factor that starts at 1 and stays positive: the softplus of a parameter."""
    parameter = parameters.filled(dims, math.log(math.expm1(steepness)) / steepness)
    return node("LogPlus", parameter * steepness, 0) * (1 / steepness)


@export("StabilizerLayer")
def stabilizer_layer(at: Place, *, steepness: float = _STEEPNESS) -> Function:
    factor = at.name("beta", stabilizing_factor(steepness=steepness))
    return layer(lambda x: factor * x)


@export("BS.Parameters.Stabilize")
def stabilize(x: Vertex, *, enabled: bool = True) -> Vertex:
    return stabilizing_factor() * x if enabled else x


@export("BS.Parameters.StabilizeElements")
def stabilize_elements(x: Vertex, *, inputDim: Dims = (), enabled: bool = True) -> Vertex:
    return stabilizing_factor(inputDim or (size_of(x.resolved()),)) * x if enabled else x


@export("FeatureMVNLayer")
def standardizing_layer() -> Function:
    return layer(nodes.standardized)


@export("LogPriorLayer")
def log_prior_layer() -> Function:
    return layer(nodes.log_prior)
