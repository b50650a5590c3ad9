"""What each v1 node type stores after its name, in each version of the format.

A field's kind is a `struct` code, or the name of a method of the parser. "*" before a code is a list with an 8-byte
count. A field without a name gives several attributes. A field that a version lacks is left out of the node's
attributes, and its builder has the default.
"""

from typing import NamedTuple

NEWEST = 31


class Field(NamedTuple):
    name: str
    kind: str
    since: int = 1
    until: int = NEWEST


#: Names that early versions gave to the same nodes.
RENAMED = {
    "ColumnElementTimes": "ElementTimes",
    "Delay": "PastValue",
    "ErrorPrediction": "ClassificationError",
    "PerDimMeanVarDeNormalizationNode": "PerDimMeanVarDeNormalization",
    "PerDimMeanVarNormalizationNode": "PerDimMeanVarNormalization",
    "ReconcileMBLayout": "ReconcileDynamicAxis",
    "RNN": "OptimizedRNNStack",
    "RowElementTimes": "ElementTimes",
    "RowSlice": "Slice",
    "Scale": "ElementTimes",
    "Transpose": "TransposeDimensions",
}

#: Nodes that are not supported, and whose fields would otherwise look like damage.
UNREADABLE = {"ConvolutionSequenceShape", "EyeLikeOp", "LatticeSequenceWithSoftmax", "NCEBasedCrossEntropyWithSoftmax"}

_INPUT = [
    Field("shape", "input shape"),
    Field("dynamicAxis", "axis name", since=8),
    Field("learningRateMultiplier", "f", since=10),
]
_WINDOW = [
    Field("kernelShape", "shape", since=5),
    Field("mapCount", "shape", since=5),
    Field("strides", "shape", since=5),
    Field("sharing", "*?", since=5),
    Field("autoPadding", "*?", since=5),
    Field("lowerPad", "shape", since=5),
    Field("upperPad", "shape", since=5),
    Field("poolKind", "i", since=5),
    Field("imageLayout", "i", since=5),
    Field("maxTempMemSizeInSamples", "Q", since=5),
    Field("transpose", "?", since=9),
    Field("outputShape", "shape", since=20),
    Field("ceilOutDim", "?", since=21),
    Field("includePad", "?", since=23),
]
_IMAGE_POOLING = [
    Field("windowWidth", "I"),
    Field("imageLayout", "I"),
    Field("windowHeight", "Q"),
    Field("horizontalSubsample", "Q"),
    Field("verticalSubsample", "Q"),
]
_TIMES = [Field("outputRank", "Q", since=3), Field("inferInputRankToMap", "i", since=12)]
_DELAY = [
    Field("timeStep", "i"),
    Field("shape", "rows", until=3),
    Field("shape", "shape", since=4),
    Field("initialState", "element", since=2),
]
_RANDOM = [
    Field("", "short seed", since=16, until=16),
    Field("rngSeed", "Q", since=17),
    Field("rngOffset", "Q", since=17),
]
_SAMPLE = [Field("allowDuplicates", "?"), Field("numSamples", "Q"), *_RANDOM]
_PRECOMPUTED = [Field("hasComputed", "?"), Field("value", "matrix")]

#: Node types that are not here store nothing.
LAYOUTS: dict[str, list[Field]] = {
    "InputValue": _INPUT,
    "SparseInputValue": _INPUT,
    "LearnableParameter": [
        Field("learningRateMultiplier", "?", until=2),
        Field("learningRateMultiplier", "f", since=3),
        Field("shape", "matrix shape", until=2),
        Field("shape", "shape", since=3),
        Field("value", "matrix"),
    ],
    "EnvironmentInput": [Field("propertyName", "text")],
    "Mean": _PRECOMPUTED,
    "InvStdDev": _PRECOMPUTED,
    "Times": _TIMES,
    "TransposeTimes": _TIMES,
    "QuantizedTimes": [*_TIMES, Field("bitShiftA", "Q"), Field("bitShiftB", "Q")],
    "PastValue": _DELAY,
    "FutureValue": _DELAY,
    "Convolution": [
        *_WINDOW,
        Field("kernelShape", "pair", until=4),
        Field("strides", "pair", until=4),
        Field("outputChannels", "I", until=4),
        Field("imageLayout", "I", until=4),
        Field("zeroPadding", "?", until=4),
        Field("maxTempMemSizeInSamples", "Q", until=4),
        Field("is2D", "?", since=5),
        Field("dilation", "shape", since=18),
    ],
    "Pooling": _WINDOW,
    "MaxUnpooling": _WINDOW,
    "MaxPooling": _IMAGE_POOLING,
    "AveragePooling": _IMAGE_POOLING,
    "ROIPooling": [
        Field("roiOutputShape", "shape"),
        Field("poolKind", "i", since=26),
        Field("spatialScale", "d", since=26),
    ],
    "BatchNormalization": [
        Field("", "early normalization", until=5),
        Field("spatial", "?", since=6),
        Field("normalizationTimeConstant", "d", since=6),
        Field("blendTimeConstant", "d", since=6),
        Field("imageLayout", "i", since=6),
        Field("minibatchCount", "Q", since=6, until=12),
        Field("sampleCount", "Q", since=13, until=18),
        Field("countIsZero", "?", since=19, until=19),
        Field("sampleCount", "Q", since=20),
        Field("epsilon", "d", since=6),
        Field("useCntkEngine", "?", since=6),
    ],
    "OptimizedRNNStack": [
        Field("bidirectional", "Q"),
        Field("numLayers", "Q"),
        Field("hiddenSize", "Q"),
        Field("recurrentOp", "text"),
        Field("axis", "i", since=14),
    ],
    "Dropout": _RANDOM,
    "RandomSample": _SAMPLE,
    "RandomSampleInclusionFrequency": _SAMPLE,
    "Reshape": [Field("beginAxis", "i"), Field("endAxis", "i"), Field("shape", "shape")],
    "LegacyReshape": [Field("rows", "Q"), Field("shape", "image shape")],
    "TransposeDimensions": [Field("", "transposition", since=3)],
    "Slice": [Field("ranges", "ranges")],
    "RowStack": [Field("axis", "i", since=3)],
    "RowRepeat": [Field("numRepeats", "Q")],
    "Crop": [Field("offsetX", "d"), Field("offsetY", "d")],
    "ReduceElements": [Field("axes", "axes"), Field("reductionOp", "text"), Field("keepDimensions", "?", since=24)],
    "Where": [Field("dynamicAxis", "text", since=11)],
    "ToSequence": [Field("dynamicAxis", "text")],
    "UnpackSequence": [Field("paddingValue", "element"), Field("suppressMask", "?")],
    "EditDistanceError": [
        Field("SubstitutionPenalty", "f"),
        Field("DeletionPenalty", "f"),
        Field("InsertionPenalty", "f"),
        Field("SquashInputs", "?"),
        Field("TokensToIgnore", "*Q"),
    ],
    "ForwardBackward": [Field("DelayConstraint", "i"), Field("BlankTokenId", "Q")],
    "Trace": [
        Field("message", "text"),
        Field("logFirst", "Q"),
        Field("logFrequency", "Q"),
        Field("logGradientToo", "?"),
        Field("isCategoryLabel", "?"),
        Field("labelMappingFile", "text"),
        Field("isSparse", "?"),
        Field("transpose", "?"),
        Field("prologue", "narrow text"),
        Field("epilogue", "narrow text"),
        Field("sequenceSeparator", "narrow text"),
        Field("sequencePrologue", "narrow text"),
        Field("sequenceEpilogue", "narrow text"),
        Field("elementSeparator", "narrow text"),
        Field("sampleSeparator", "narrow text"),
        Field("precisionFormat", "narrow text"),
        Field("onlyUpToRow", "Q"),
        Field("onlyUpToT", "Q"),
    ],
}


def fields(type: str, version: int) -> list[Field]:
    return [field for field in LAYOUTS.get(type, []) if field.since <= version <= field.until]
