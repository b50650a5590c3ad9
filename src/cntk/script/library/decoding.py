"""`BS.Seq2Seq`: attention, and decoders made by editing a trained model.

Tensors in a decoder have the hypotheses of a beam along their second axis.
"""

from __future__ import annotations

import functools

import numpy as np

from cntk.script.drafts.draft import Draft
from cntk.script.drafts.vertices import Vertex, constant, late, node
from cntk.script.library import layers, leaves, nodes, sequences
from cntk.script.library.exports import Builtin, export
from cntk.script.library.networks import node_named
from cntk.script.library.recurrent import part
from cntk.script.values import Function, Thunk

MAX_BEAM = 1_000
_IMPOSSIBLE = -1e30


@export("BS.Seq2Seq.CreateAugmentWithFixedWindowAttentionHook")
def attention_hook(
    attentionDim: int,
    attentionSpan: int,
    decoderDynamicAxis: Vertex,
    encoderOutput: Thunk,
    *,
    enableSelfStabilization: bool = False,
) -> Function:
    """A hook that gives the decoder a weighted mean of the encoder's last frames, which lie along the third axis."""

    def steady(x: Vertex) -> Vertex:
        return layers.stabilize(x, enabled=enableSelfStabilization)

    def projected(size: int, x: Vertex) -> Vertex:
        return leaves.weight((size,), (0,)) @ steady(x)

    @functools.cache  # a script may make a hook with an empty span, as long as it does not use it
    def memory() -> list[Vertex]:
        window = sequences.last_frames(attentionSpan, part(encoderOutput, "h"), axis=3)
        parts = projected(attentionDim, window["value"]), window["value"], window["valid"]
        return [sequences.broadcast_as(decoderDynamicAxis, x) for x in parts]

    def attend(input: Thunk, prevState: Thunk) -> Vertex:
        keys, values, valid = memory()
        scores = projected(1, node("Tanh", keys + projected(attentionDim, part(prevState, "h"))) * valid)
        weights = nodes.softmax(scores + node("Log", valid), axis=3)
        return steady(nodes.flatten_axes(nodes.reduced("Sum", values * weights, 3), 2, 2))

    return Builtin(attend, "the attention hook")


@export("BS.Seq2Seq.GetTopNTensor")
def best_entries(D: int, scores: Vertex) -> Vertex:
    """One-hot copies of the matrix `scores` along a third axis: for its best entry, its second best, and so on."""
    if not 0 < D <= MAX_BEAM:
        raise ValueError(f"a beam has from 1 to {MAX_BEAM:,} hypotheses")
    picks = []
    for _ in range(D):
        picks.append(node("Hardmax", scores))
        scores = scores + picks[-1] * _IMPOSSIBLE
    return nodes.splice(picks, axis=3)


def _decoder(model: Draft, feedback: dict[str, Vertex], words: Vertex) -> Draft:
    sources = {"inputsOut": node_named(model, "inputSequence"), "labelsOut": node_named(model, "labelSequence")}
    outputs = [Vertex("Pass", [x], name=name, tags=["output"]) for name, x in {**sources, "decodeOut": words}.items()]
    return model.edited({node_named(model, name): x for name, x in feedback.items()}, outputs)


@export("BS.Seq2Seq.GreedySequenceDecoderFrom")
def greedy_decoder(modelAsTrained: Draft) -> Draft:
    feedback = {"decoderHistoryHook": node_named(modelAsTrained, "decoderHistoryFromOutput")}
    return _decoder(modelAsTrained, feedback, node("Hardmax", node_named(modelAsTrained, "z")))


@export("BS.Seq2Seq.BeamSearchSequenceDecoderFrom")
def beam_decoder(modelAsTrained: Draft, beamDepth: int) -> Draft:
    """Keeps the best hypotheses in each step, and then follows the best of all backwards in time."""
    z, first = node_named(modelAsTrained, "z"), np.arange(min(beamDepth, MAX_BEAM)) == 0

    # [word x hypothesis]. At the start, only one hypothesis exists.
    start = constant(np.where(first, 0, _IMPOSSIBLE), (1, beamDepth))
    totals: Vertex = z - nodes.reduced("LogSum", z, 1) + sequences.delay(late(lambda: scores), initialState=start)
    # [word x old hypothesis x new hypothesis]
    steps = best_entries(beamDepth, totals)
    words = nodes.reshape(nodes.reduced("Sum", steps, 2), (0, beamDepth)).named("tokens.word")
    origins = nodes.reshape(nodes.reduced("Sum", steps, 1), (beamDepth, beamDepth)).named("tokens.from")
    scores = nodes.reduced("Sum", nodes.reshape(steps * totals, (0, beamDepth)), 1).named("tokens.score")

    end = constant(first * 1.0, (beamDepth,))
    survivor: Vertex = sequences.delay(origins @ late(lambda: survivor), type=sequences.FUTURE, initialState=end)
    return _decoder(modelAsTrained, {"beamSearchReorderHook": origins, "decoderHistoryHook": words}, words @ survivor)
