"""The v1 nodes that work along sequences."""

from cntk.formats.v1.table import Attrs, dynamic_axes, node, op
from cntk.graph import Variable


@node("PastValue", op="PastValue")
@node("FutureValue", op="FutureValue")
def _delay(attrs: Attrs, x: Variable, *initial: Variable) -> Variable:
    state = initial[0] if initial else attrs.get("initialState", 0.1)
    return op(attrs["op"], x, state, offset=attrs.get("timeStep", 1))


@node("Where")
def _where(attrs: Attrs, condition: Variable) -> Variable:
    return op("Where", condition, newDynamicAxes=list(dynamic_axes(attrs.get("dynamicAxis", "WhereNodeAxis")))[::-1])


@node("ToSequence")
def _to_sequence(attrs: Attrs, *inputs: Variable) -> Variable:
    name = attrs["dynamicAxis"]
    return op("ToSequenceOp", *inputs, sequenceAxis=name, newDynamicAxes=list(dynamic_axes(name))[::-1])


@node("UnpackSequence")
def _unpack(attrs: Attrs, x: Variable) -> Variable:
    padding, alone = attrs["paddingValue"], attrs["suppressMask"]
    return op("UnpackSequenceOp", x, sequenceUnpackPaddingValue=padding, sequenceUnpackSuppressMaskOutput=alone)


@node("OutputMultiplexer")
def _second_output(attrs: Attrs, x: Variable) -> Variable:
    """The mask of unpacked sequences: a v1 node has only one output."""
    if not x.node or len(x.node.outputs) != 2:
        raise ValueError("its input has no second output")
    return op("NoOp", x.node.outputs[1])


@node("OptimizedRNNStack")
def _rnn_stack(attrs: Attrs, weights: Variable, x: Variable) -> Variable:
    if attrs.get("axis", -1) != -1:
        raise ValueError("a recurrence along a static axis is not supported")
    early_names = {"LSTM": "lstm", "GRU": "gru", "RNN_RELU": "rnnReLU", "RNN_TANH": "rnnTanh"}
    return op(
        "OptimizedRNNStack",
        x,
        weights,
        hiddenSize=attrs["hiddenSize"],
        numLayers=attrs["numLayers"],
        bidirectional=bool(attrs["bidirectional"]),
        recurrentOp=early_names.get(attrs["recurrentOp"], attrs["recurrentOp"]),
    )
