"""Additive attention (Bahdanau, Cho and Bengio, 2015)."""

import warnings

from cntk import ops
from cntk.functions import Function
from cntk.layers.blocks import Stabilizer
from cntk.layers.common import GLOROT, Init, Layer, Operand, named, option, takes_options
from cntk.layers.higher_order_layers import Sequential
from cntk.layers.layers import Dense
from cntk.layers.sequence import PastValueWindow
from cntk.ops import sequence
from cntk.variables import Variable

__all__ = ["AttentionModel"]


@takes_options
def AttentionModel(
    attention_dim: int,
    attention_span: int | None = None,
    attention_axis: int | None = None,
    init: Init = GLOROT,
    go_backwards: bool = option(False),
    enable_self_stabilization: bool = option(True),
    name: str = "",
) -> Function:
    """`(encoder states, decoder states) -> contexts`: for each decoder frame, a weighted mean of the encoder's frames.

    The weights, named `attention_weights`, are the softmax of `tanh(encoded @ W1 + decoded @ W2) @ v`, where the sum
    has `attention_dim` elements. `attention_span` and `attention_axis` are deprecated: with them it sees only a
    `PastValueWindow` of the encoder, and `go_backwards` chooses the window's end.
    """
    if (attention_span is None) != (attention_axis is None):
        raise ValueError("AttentionModel: give both attention_span and attention_axis, or neither")
    if attention_span is not None and attention_span <= 0:
        raise ValueError(f"AttentionModel: attention_span must be positive, but is {attention_span}")

    def stabilizer() -> Layer:
        return Stabilizer(enable_self_stabilization=enable_self_stabilization)

    def projection(size: int) -> Layer:
        return Sequential([stabilizer(), Dense(size, init=init, input_rank=1, bias=False)])

    to_key, to_query, to_score = projection(attention_dim), projection(attention_dim), projection(1)
    stabilize = stabilizer()

    def scores(memory: Operand, decoded: Operand) -> Function:
        keys = sequence.broadcast_as(to_key(memory), decoded)
        return to_score(ops.tanh(to_query(decoded) + keys))

    def weigh(masked_scores: Function, axis: int) -> Function:
        return ops.alias(ops.softmax(masked_scores, axis=axis), name="attention_weights")

    def over_sequence(encoder_hidden_state: Variable, decoder_hidden_state: Variable) -> Function:
        memory, valid = sequence.unpack(encoder_hidden_state, 0).outputs  # (frames, size) and (frames,)
        mask = sequence.broadcast_as(ops.reshape(valid, (1,), 1), decoder_hidden_state)
        weights = weigh(ops.element_select(mask, scores(memory, decoder_hidden_state), -1e30), 0)
        context = ops.reduce_sum(weights * sequence.broadcast_as(memory, weights), axis=0)
        return stabilize(ops.reshape(context, (), 0, 1))

    if attention_span is None or attention_axis is None:
        return named(Function(over_sequence), name)

    warnings.warn("attention_span and attention_axis are deprecated; leave them out", DeprecationWarning, stacklevel=3)
    window = PastValueWindow(attention_span, attention_axis, go_backwards)

    def over_window(h_enc: Variable, h_dec: Variable) -> Function:
        memory, valid = window(h_enc).outputs
        penalty = (sequence.broadcast_as(valid, h_dec) - 1) * 50
        weights = weigh(scores(memory, h_dec) + penalty, attention_axis)
        return stabilize(ops.reduce_sum(sequence.broadcast_as(memory, h_dec) * weights, axis=attention_axis))

    return named(Function(over_window), name)
