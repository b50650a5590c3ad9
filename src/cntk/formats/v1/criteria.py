"""The v1 criteria, which are sums over the minibatch."""

import math
from collections.abc import Sequence

import numpy as np

from cntk.formats.v1.table import NODES, Attrs, flat, node, op, reshaped
from cntk.graph import Axis, Constant, Variable

#: These pair the elements of their first two inputs in the order of memory, and do not broadcast.
PAIRING = ("ClassificationError", "CrossEntropy", "CrossEntropyWithSoftmax", "Logistic", "SquareError")


def paired(inputs: Sequence[Variable]) -> Sequence[Variable]:
    """The inputs with the first two in one shape, so that scores of [1 x 1 x 10] meet labels of [10]."""
    a, b, *rest = inputs
    if min(a.shape + b.shape, default=1) < 1:  # a size is still to be inferred
        return inputs
    if math.prod(a.shape) != math.prod(b.shape):
        if any(math.prod(x.shape) == 1 and not x.dynamic_axes for x in (a, b)):  # a plain number
            return inputs
        raise ValueError("its inputs must have the same number of elements")
    if (1,) * (len(b.shape) - len(a.shape)) + a.shape == (1,) * (len(a.shape) - len(b.shape)) + b.shape:
        return inputs
    return [reshaped(a, b.shape), b, *rest] if b.is_sparse else [a, reshaped(b, a.shape), *rest]


@node("CrossEntropy")
def _cross_entropy(attrs: Attrs, labels: Variable, probabilities: Variable) -> Variable:
    return op("Negate", op("SumAll", op("ElementTimes", labels, op("Log", probabilities))))


@node("MatrixL1Reg")
def _l1_norm(attrs: Attrs, x: Variable) -> Variable:
    return op("SumAll", op("Abs", x))


@node("MatrixL2Reg")
def _l2_norm(attrs: Attrs, x: Variable) -> Variable:
    return op("Sqrt", op("SumAll", op("ElementTimes", x, x)))


@node("DummyCriterion")
def _given_criterion(attrs: Attrs, objective: Variable, derivative: Variable, prediction: Variable) -> Variable:
    """Both the value and its derivative by `prediction` are inputs."""
    zero = op("Minus", prediction, op("StopGradient", prediction))
    return op("Plus", op("SumAll", objective), op("SumAll", op("ElementTimes", derivative, zero)))


@node("ClassBasedCrossEntropyWithSoftmax")
def _class_based(attrs: Attrs, label: Variable, hidden: Variable, weights: Variable, classes: Variable) -> Variable:
    """The loss of a word's class plus that of the word within it. A label is [word, class, first word, end]."""
    word, word_class, first, end = (NODES["Slice"]({"ranges": [(1, i, i + 1, 1)]}, flat(label)) for i in range(4))
    scores, classes = NODES["TransposeTimes"]({}, weights, flat(hidden)), flat(classes)
    words = Constant.holding(np.arange(math.prod(scores.shape), dtype=scores.dtype))
    inside = op("ElementTimes", op("GreaterEqual", words, first), op("Less", words, end))
    right_class = op("OneHotOp", word_class, numClass=classes.shape[0], oneHotOutputSparse=False, onehotAxis=Axis(-1))
    return op(
        "Plus",
        op("CrossEntropyWithSoftmax", op("Select", inside, scores, -1e30), op("Equal", words, word)),
        op("CrossEntropyWithSoftmax", classes, flat(right_class)),
    )


@node("EditDistanceError")
def _edit_distance(attrs: Attrs, a: Variable, b: Variable) -> Variable:
    return op("EditDistanceError", a, b, **{**attrs, "TokensToIgnore": list(attrs["TokensToIgnore"])})


@node("ForwardBackward")
def _ctc(attrs: Attrs, labels: Variable, scores: Variable) -> Variable:
    return op("ForwardBackward", labels, scores, **attrs)
