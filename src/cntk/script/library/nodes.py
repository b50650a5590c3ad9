"""The functions that make one node, or a few, for each sample."""

from __future__ import annotations

from typing import Any

from cntk.script.drafts.vertices import Vertex, constant, node
from cntk.script.library.exports import EXPORTS, Builtin, Dims, export
from cntk.script.source import warn
from cntk.script.values import Place, Thunk

#: Nodes without attributes, by the names of their operands. Unnamed operands take those names in a model.
_PLAIN = {
    "_": "Abs Exp Floor Log Pass Sigmoid Dropout RectifiedLinear",
    "x": "Acos Asin Asinh Atan Atanh Cosh Cosine Sinh Tan ExponentialLinearUnit Diagonal",
    "z": "Hardmax LogSoftmax Reciprocal Sin Sqrt Tanh SumColumnElements",
    "input": "Negate StopGradient",
    "matrix": "MatrixL1Reg MatrixL2Reg SumElements",
    "labels": "LabelsToGraph",
    "cond": "Where",
    "dataVectorSequence": "Mean InvStdDev",
    "_ y": "Plus Minus ElementTimes Pow Less LessEqual Equal NotEqual Greater GreaterEqual",
    "leftMatrix rightMatrix": "KhatriRaoProduct LogPlus TransposeTimes DiagTimes LookupTable SquareError CosDistance",
    "label probability": "Logistic CrossEntropy",
    "dataInput layoutInput": "ReconcileDynamicAxis",
    "indexSequence sourceData": "GatherPacked",
    "layout indexSequence": "PackedIndex",
    "cond indexSequence sourceData": "ScatterPacked",
    "cond thenVal elseVal": "If",
    "minValue maxValue x": "Clip",
    "x mean invStdDev": "PerDimMeanVarNormalization PerDimMeanVarDeNormalization",
    "gain prediction queryId": "LambdaRank NDCG1Eval",
    "objective derivative prediction": "DummyCriterion",
    "a b numShifts numNegSamples": "CosDistanceWithNegativeSamples",
    "labels input weights classScores": "ClassBasedCrossEntropyWithSoftmax",
}
_ALIASES = {
    "RectifiedLinear": "ReLU CNTK2.ReLU CNTK2.Relu",
    "ElementTimes": "Scale ColumnElementTimes RowElementTimes BS.Boolean.And",
    "KhatriRaoProduct": "ColumnwiseCrossProduct",
    "ReconcileDynamicAxis": "ReconcileMBLayout",
    "If": "BS.Boolean.If",
    "Pass": "CNTK2.Identity",
}
_UNSUPPORTED = "Shift EnvironmentInput GMMLogLikelihood TimeReverse SequenceWithSoftmax LatticeSequenceWithSoftmax"


def _plain(type: str, operands: list[str]) -> Builtin:
    return Builtin.of_nodes(lambda at, *given: node(type, *given), type, operands)


class _Unsupported(Builtin):
    def __init__(self, name: str) -> None:
        super().__init__(lambda: None, name)

    def check(self, at: Place, count: int, options: Any) -> None:
        raise at.error(f"{self.name} nodes are not supported")


EXPORTS.update({type: _plain(type, names.split()) for names, types in _PLAIN.items() for type in types.split()})
EXPORTS.update({alias: EXPORTS[type] for type, aliases in _ALIASES.items() for alias in aliases.split()})
EXPORTS.update({name: _Unsupported(name) for name in _UNSUPPORTED.split()})
EXPORTS["WeightedLogistic"] = _plain("Logistic", ["label", "probability", "instanceWeight"])


# Arithmetic


@export("Times")
def times(x: Vertex, y: Vertex, *, outputRank: int = 1, inferInputRankToMap: int = -1) -> Vertex:
    return node("Times", x, y, outputRank=outputRank, inferInputRankToMap=inferInputRankToMap)


@export("QuantizedTimes", options_of=times)
def quantized_times(x: Vertex, y: Vertex, *, bitSmoothingA: int = 1, bitSmoothingB: int = 1, **options: Any) -> Vertex:
    """Quantization only serves speed, so this is the exact product."""
    return times(x, y, **options)


@export("ElementDivide")
def divide(_: Vertex, y: Vertex) -> Vertex:
    return _ * node("Reciprocal", y)


@export("Ceil")
def ceil(_: Vertex) -> Vertex:
    return node("Negate", node("Floor", node("Negate", _)))


@export("Round")
def rounded(_: Vertex) -> Vertex:
    return node("Floor", _ + 0.5)


@export("Square")
def square(_: Vertex) -> Vertex:
    return _ * _


@export("CNTK2.Clip")
def clip(_: Vertex, minValue: Vertex, maxValue: Vertex) -> Vertex:
    return node("Clip", minValue, maxValue, _)


@export("BS.Boolean.Not")
def negation(x: Vertex) -> Vertex:
    return 1 - x


@export("BS.Boolean.Or")
def either(a: Vertex, b: Vertex) -> Vertex:
    return node("Greater", a + b, 0)


@export("BS.Boolean.Xor")
def differ(a: Vertex, b: Vertex) -> Vertex:
    return node("NotEqual", a, b)


@export("MeanVarNorm")
def standardized(feat: Vertex) -> Vertex:
    return node("PerDimMeanVarNormalization", feat, node("Mean", feat), node("InvStdDev", feat))


@export("LogPrior")
def log_prior(labels: Vertex) -> Vertex:
    return node("Log", node("Mean", labels))


@export("Trace")
def trace(
    at: Place,
    node: Vertex,
    *,
    say: str = "",
    logFrequency: int = 0,
    logFirst: int = 0,
    logGradientToo: bool = False,
    onlyUpToRow: int = 0,
    onlyUpToT: int = 0,
    format: Any = None,
) -> Vertex:
    warn("Trace passes its input on and prints nothing; use the write action to see a node's values", at.position)
    return Vertex("Pass", [node])


# Reductions. Axis 0 stands for all static axes.


def reduced(operation: str, x: Vertex, axis: int = 0) -> Vertex:
    return node("ReduceElements", x, axes=(axis,), reductionOp=operation, keepDimensions=axis > 0)


def _reduction(operation: str) -> Builtin:
    def body(at: Place, _: Vertex, *, axis: int | None = None) -> Vertex:
        return reduced(operation, _, axis or 0).named((at / "r").path)

    return Builtin(body, f"Reduce{operation}")


EXPORTS.update({f"Reduce{name}": _reduction(name) for name in ("Sum", "LogSum", "Mean", "Min", "Max")})


@export("Softmax")
def softmax(z: Vertex, *, axis: int = 0) -> Vertex:
    return node("Exp", z - reduced("LogSum", z, axis)) if axis else node("Softmax", z)


@export("CrossEntropyWithSoftmax")
def cross_entropy(labelSequence: Vertex, outProbVectorSequence: Vertex, *, axis: int = 0) -> Vertex:
    labels, scores = labelSequence, outProbVectorSequence
    if axis:
        return reduced("LogSum", scores, axis) - reduced("Sum", labels * scores, axis)
    return node("CrossEntropyWithSoftmax", labels, scores)


@export("ClassificationError", "ErrorPrediction")
def classification_error(labelSequence: Vertex, outVectorSequence: Vertex, *, topN: int = 1, axis: int = 0) -> Vertex:
    """With an axis, it is the share of the positions along the other axes where the best score is not the label."""
    labels, scores = labelSequence, outVectorSequence
    if not axis:
        return node("ClassificationError", labels, scores, *[constant(float(topN))] * (topN != 1))
    if topN != 1:
        raise ValueError("topN cannot be combined with an axis")
    best = node("Equal", scores, reduced("Max", scores, axis))
    return reduced("Mean", reduced("Max", node("NotEqual", labels, best), axis))


@export("EditDistanceError")
def edit_distance(
    leftInput: Vertex,
    rightInput: Vertex,
    *,
    subPen: float = 1.0,
    delPen: float = 1.0,
    insPen: float = 1.0,
    squashInputs: bool = False,
    tokensToIgnore: list[int] | None = None,
) -> Vertex:
    penalties = {"SubstitutionPenalty": subPen, "DeletionPenalty": delPen, "InsertionPenalty": insPen}
    tokens = {"SquashInputs": squashInputs, "TokensToIgnore": tokensToIgnore or []}
    return Vertex("EditDistanceError", [leftInput, rightInput], penalties | tokens)


@export("ForwardBackward")
def forward_backward(graph: Vertex, features: Vertex, blankTokenId: int, *, delayConstraint: int = -1) -> Vertex:
    return node("ForwardBackward", graph, features, BlankTokenId=blankTokenId, DelayConstraint=delayConstraint)


@export("CNTK2.GetRandomSample")
def random_sample(_: Vertex, numSamples: int, sampleWithReplacement: bool) -> Vertex:
    return node("RandomSample", _, numSamples=numSamples, allowDuplicates=sampleWithReplacement)


@export("CNTK2.GetInclusionFrequency")
def inclusion_frequency(_: Vertex, numSamples: int, sampleWithReplacement: bool) -> Vertex:
    return node("RandomSampleInclusionFrequency", _, numSamples=numSamples, allowDuplicates=sampleWithReplacement)


# Shapes


@export("Splice", "RowStack")
def splice(_: list[Vertex], *, axis: int = 1) -> Vertex:
    if axis < 1 or not _:
        raise ValueError("it takes one or more nodes, and a static axis")
    return node("RowStack", *_, axis=axis)


@export("RowSlice")
def row_slice(beginIndex: int, numRows: int, input: Vertex) -> Vertex:
    return node("Slice", input, ranges=[(1, beginIndex, beginIndex + numRows, 1)])


@export("RowRepeat")
def row_repeat(input: Vertex, numRepeats: int) -> Vertex:
    return node("RowRepeat", input, numRepeats=numRepeats)


@export("NewReshape", "CNTK2.Reshape")
def reshape(input: Vertex, dims: Dims, *, beginAxis: int = 0, endAxis: int = 0) -> Vertex:
    return node("Reshape", input, shape=dims, beginAxis=beginAxis, endAxis=endAxis)


@export("Reshape")
def legacy_reshape(
    input: Vertex, numRows: int, *, imageWidth: int = 0, imageHeight: int = 0, imageChannels: int = 0
) -> Vertex:
    return node("LegacyReshape", input, rows=numRows, shape=(imageChannels, imageWidth, imageHeight))


@export("ReshapeDimension")
def reshape_axis(x: Vertex, axis: int, tensorShape: Dims) -> Vertex:
    return reshape(x, tensorShape, beginAxis=axis, endAxis=axis + 1)


@export("FlattenDimensions")
def flatten_axes(x: Vertex, axis: int, num: int) -> Vertex:
    return reshape(x, (0,), beginAxis=axis, endAxis=axis + num)


@export("SplitDimension")
def split_axis(x: Vertex, axis: int, N: int) -> Vertex:
    return reshape_axis(x, axis, (0, N))


@export("TransposeDimensions")
def swap_axes(_: Vertex, axis1: int, axis2: int) -> Vertex:
    return node("TransposeDimensions", _, axes=(axis1, axis2))


@export("Transpose")
def transpose(x: Vertex) -> Vertex:
    return swap_axes(x, 1, 2)


@export("Identity")
def identity(x: Thunk) -> Thunk:
    return x
