"""The v1 nodes for products, normalization and noise."""

import itertools
import math
import operator

from cntk import graph
from cntk.formats.v1 import images
from cntk.formats.v1.table import Attrs, flat, node, op, reshaped
from cntk.graph import Constant, Variable


@node("Times", "QuantizedTimes")
def _times(attrs: Attrs, weights: Variable, x: Variable) -> Variable:
    if not weights.shape or not x.shape:
        return op("ElementTimes", weights, x)
    rank = attrs.get("outputRank", 1)
    # Early models multiply a plain matrix by as many axes of a tensor as its columns cover.
    if len(weights.shape) == 2 and rank == 1:
        sizes = list(itertools.accumulate(reversed(x.shape), operator.mul))
        if weights.shape[0] in sizes:
            weights = reshaped(weights, (*x.shape[-1 - sizes.index(weights.shape[0]) :], weights.shape[1]))
    return op("Times", x, weights, outputRank=rank, inferInputRankToMap=attrs.get("inferInputRankToMap", -1))


@node("TransposeTimes")
def _transpose_times(attrs: Attrs, weights: Variable, x: Variable) -> Variable:
    return op("TransposeTimes", x, weights, outputRank=attrs.get("outputRank", 1))


@node("LookupTable")
def _lookup(attrs: Attrs, weights: Variable, words: Variable) -> Variable:
    """`words` is one or more one-hot vectors, end to end."""
    vocabulary = weights.shape[0]
    count = math.prod(words.shape) // vocabulary
    rows = reshaped(words, (count, vocabulary) if count > 1 else (vocabulary,))
    return flat(_times({}, weights, rows))


@node("KhatriRaoProduct")
def _khatri_rao(attrs: Attrs, a: Variable, b: Variable) -> Variable:
    return flat(op("ElementTimes", flat(a), reshaped(b, (math.prod(b.shape), 1))))


@node("Mean", "InvStdDev")
def _statistic(attrs: Attrs, x: Variable) -> Variable:
    if not attrs["hasComputed"]:
        raise ValueError("it was saved before its value was computed")
    return Constant.holding(attrs["value"].reshape(x.shape))


@node("PerDimMeanVarNormalization")
def _normalize(attrs: Attrs, x: Variable, mean: Variable, inverse_deviation: Variable) -> Variable:
    return op("ElementTimes", op("Minus", x, mean), inverse_deviation)


@node("PerDimMeanVarDeNormalization")
def _denormalize(attrs: Attrs, x: Variable, mean: Variable, inverse_deviation: Variable) -> Variable:
    return op("Plus", op("ElementTimes", x, op("Reciprocal", inverse_deviation)), mean)


@node("BatchNormalization")
def _batch_normalization(attrs: Attrs, *inputs: Variable) -> Variable:
    if attrs["spatial"]:
        images.require_channels_first(attrs)
    return op(
        "BatchNormalization",
        *inputs,
        spatial=attrs["spatial"],
        normalizationTimeConstant=attrs.get("normalizationTimeConstant", 0.0),
        blendTimeConstant=attrs.get("blendTimeConstant", 0.0),
        epsilon=attrs.get("epsilon", 1e-5),
        useCuDNNEngine=not attrs.get("useCntkEngine", True),
        disableRegularization=attrs.get("disableRegularization", False),
    )


def _random(op_name: str, attrs: Attrs, x: Variable, **attributes: object) -> Variable:
    seed = attrs["rngSeed"] if "rngSeed" in attrs else graph.next_seed()
    drawing = graph.build(op_name, [x], {**attributes, "rngSeed": seed})
    drawing.draws.write(attrs.get("rngOffset", 0))
    return drawing.outputs[0]


@node("Dropout")
def _dropout(attrs: Attrs, x: Variable) -> Variable:
    """In v1 the rate is a setting of the trainer, so files do not have it."""
    return _random("Dropout", attrs, x, dropoutRate=attrs.get("dropoutRate", 0.0))


@node("RandomSample", op="RandomSample")
@node("RandomSampleInclusionFrequency", op="RandomSampleInclusionFrequency")
def _sample(attrs: Attrs, weights: Variable) -> Variable:
    choices = {key: attrs[key] for key in ("numSamples", "allowDuplicates")}
    return _random(attrs["op"], attrs, flat(weights), **choices)
