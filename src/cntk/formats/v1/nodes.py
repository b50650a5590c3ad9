"""Builds any v1 node. The modules that it imports enter their nodes in the table; see `table.py`."""

from collections.abc import Sequence

from cntk.formats.v1 import arithmetic, criteria, images, sequences, shapes
from cntk.formats.v1.table import NODES, Attrs, op
from cntk.graph import Variable

__all__ = ["PLAIN", "arithmetic", "build", "criteria", "images", "sequences", "shapes"]

_SAME_NAME = """
    Abs Acos Asin Asinh Assign Atan Atanh CosDistance CosDistanceWithNegativeSamples Cosh ElementTimes Equal Exp Floor
    Gather Greater GreaterEqual Hardmax LabelsToGraph Less LessEqual Log LogPlus LogSoftmax Minus Negate NotEqual
    PackedIndex Pass Plus Pow Reciprocal ReconcileDynamicAxis Sigmoid Sin Sinh Softmax Sqrt StableSigmoid StopGradient
    Tan Tanh UnpackBatchAxis
"""
#: Nodes that are one operation without attributes: its name, and which of the node's inputs its first operands are.
PLAIN: dict[str, tuple[str, tuple[int, ...]]] = {
    "Trace": ("Pass", ()),
    "DiagTimes": ("ElementTimes", ()),
    **{name: (name, ()) for name in _SAME_NAME.split()},
    "ClassificationError": ("ClassificationError", (1, 0)),
    "Clip": ("Clip", (2, 0, 1)),
    "Cosine": ("Cos", ()),
    "CrossEntropyWithSoftmax": ("CrossEntropyWithSoftmax", (1, 0)),
    "ExponentialLinearUnit": ("ELU", ()),
    "GatherPacked": ("GatherPacked", (1, 0)),
    "If": ("Select", ()),
    "LambdaRank": ("LambdaRank", (1, 0)),
    "Logistic": ("Logistic", (1, 0)),
    "NDCG1Eval": ("NDCG", (1, 0)),
    "RectifiedLinear": ("ReLU", ()),
    "ScatterPacked": ("ScatterPacked", (2, 1, 0)),
    "SquareError": ("SquaredError", ()),
    "SumElements": ("SumAll", ()),
    "ToBatchAxisNode": ("ToBatchAxis", ()),
    "ToSequenceLike": ("ToSequenceLikeOp", ()),
}


def build(type: str, attrs: Attrs, inputs: Sequence[Variable], name: str = "") -> Variable:
    """The output of a v1 node that is not an input or a parameter."""
    if type in criteria.PAIRING:
        inputs = criteria.paired(inputs)
    if type in PLAIN:
        op_name, order = PLAIN[type]
        output = op(op_name, *(inputs[index] for index in order), *inputs[len(order) :])
    elif type in NODES:
        output = NODES[type](attrs, *inputs)
    else:
        raise ValueError(f"{type} nodes are not supported")
    if output in inputs:
        output = op("NoOp", output)
    output.name = name
    if output.node:
        output.node.name = name
    return output
