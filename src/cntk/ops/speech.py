"""Stacks of recurrent layers, and connectionist temporal classification (CTC)."""

import operator

from cntk.functions import Function
from cntk.graph import OperandLike
from cntk.ops.building import apply

__all__ = [
    "forward_backward", "labels_to_graph", "optimized_rnnstack",
]  # fmt: skip


def optimized_rnnstack(
    operand: OperandLike,
    weights: OperandLike,
    hidden_size: int,
    num_layers: int,
    bidirectional: bool = False,
    recurrent_op: str = "lstm",
    name: str = "",
) -> Function:
    """Layers of "lstm", "gru", "rnnTanh" or "rnnReLU" cells over sequences of vectors.

    All weights are in one parameter, laid out as cuDNN does. Its shape can be left to inference: `(-1, -1)`.
    """
    sizes = {"hiddenSize": operator.index(hidden_size), "numLayers": operator.index(num_layers)}
    cells = {"bidirectional": bool(bidirectional), "recurrentOp": recurrent_op}
    return apply("OptimizedRNNStack", operand, weights, name=name, **sizes, **cells)


def labels_to_graph(labels: OperandLike, name: str = "") -> Function:
    """Labels for `forward_backward`: one-hot frames, with 2 where a token begins and 1 where it goes on."""
    return apply("LabelsToGraph", labels, name=name)


def forward_backward(
    graph: OperandLike, features: OperandLike, blankTokenId: int, delayConstraint: int = -1, name: str = ""
) -> Function:
    """The CTC loss of unnormalised scores, summed over the minibatch.

    Unless `delayConstraint` is -1, no token may last more than that many frames beyond its labelled end.
    """
    settings = {"BlankTokenId": operator.index(blankTokenId), "DelayConstraint": operator.index(delayConstraint)}
    return apply("ForwardBackward", graph, features, name=name, **settings)
