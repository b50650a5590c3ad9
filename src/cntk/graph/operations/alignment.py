"""CTC and edit distance, which align two sequences. Both are host calls."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cntk.graph.nodes import Node
from cntk.graph.operations.common import declared, define_formula, flat, no_axes, total
from cntk.graph.operations.criteria import criterion_shape
from cntk.graph.operations.reductions import Over
from cntk.graph.operations.sequences import sequence_layout
from cntk.graph.table import Context, define
from reknit import ir


def _path_sums(scores: ir.Array, states: ir.Array, blank: int) -> ir.Array:
    """(time, state): the log of the summed probability of all paths up to there, without that last score."""
    sums = np.full(scores.shape, -np.inf)
    sums[0, :2] = 0
    skips = np.flatnonzero((states[2:] != blank) & (states[2:] != states[:-2]))
    for time in range(1, len(scores)):
        sums[time] = earlier = sums[time - 1] + scores[time - 1]
        sums[time, 1:] = np.logaddexp(earlier[1:], earlier[:-1])
        sums[time, skips + 2] = np.logaddexp(sums[time, skips + 2], earlier[skips])
    return sums


def _align(blank: int, delay: int, labels: ir.Array, log_chances: ir.Array) -> tuple[float, ir.Array]:
    """The log probability of one sequence's tokens, and the share of each class in each frame given those tokens."""
    frames, shares = len(labels), np.zeros_like(log_chances)
    if not frames:
        return 0.0, shares
    starts = np.flatnonzero(labels.max(axis=1) == 2)
    states = np.full(2 * len(starts) + 1, blank)
    states[1::2] = labels[starts].argmax(axis=1)
    scores = log_chances[:, states].astype(np.float64)
    if delay != -1:
        ends = np.append(np.repeat(starts[1:], 2), [frames] * 3)[: len(states)]
        scores[1:][np.arange(1, frames)[:, None] > ends + delay - (states == blank)] = -np.inf
    paths = _path_sums(scores, states, blank) + scores + _path_sums(scores[::-1, ::-1], states[::-1], blank)[::-1, ::-1]
    likelihood = np.logaddexp.reduce(paths[0])
    if likelihood == -np.inf:
        raise ValueError("forward_backward: a sequence has too few frames for its tokens and the blanks between them")
    np.add.at(shares.T, states, np.exp(paths - likelihood).T)
    return likelihood, shares


@define_formula("ForwardBackward", shape=criterion_shape, axes=no_axes, attributes=["BlankTokenId", "DelayConstraint"])
def _ctc(node: Node, labels: ir.Node, features: ir.Node) -> ir.Node:
    scores, batch = flat(features), sequence_layout(features).batch
    classes, blank = declared(scores.shape)[0], node.attributes["BlankTokenId"]
    blank = classes - 1 if blank in (-1, 2**64 - 1) else blank
    if not 0 <= blank < classes:
        raise ValueError(f"the blank token {blank} is not one of the classes")
    align = functools.partial(_align, blank, node.attributes["DelayConstraint"])

    def each(*sequences: Sequence[ir.Array]) -> list[Any]:
        results = list(map(align, *sequences))
        return [[result[i] for result in results] for i in range(2)]

    log_chances = scores - Over.sample(scores).log_sum_exp(scores)
    types = [ir.Type(scores.dtype, (), batch), scores.type]
    likelihoods, shares = ir.host_call(each, [flat(labels), log_chances], types)
    return ir.custom_gradient(
        -total(likelihoods), [scores], lambda g, *_: [g * (ir.elementwise("exp", log_chances) - shares)]
    )


def _edits(a: list[int], b: list[int], substitution: float, deletion: float, insertion: float) -> int:
    """The number of edits on the cheapest way from `a` to `b`. Ties prefer a substitution, and then an insertion."""
    row = [(j * insertion, j) for j in range(len(b) + 1)]
    for i, token in enumerate(a, 1):
        above, row = row, [(i * deletion, i)]
        for j, other in enumerate(b):
            ways = ((above[j], substitution), (row[j], insertion), (above[j + 1], deletion))
            edited = min(((cost + penalty, count + 1) for (cost, count), penalty in ways), key=lambda way: way[0])
            row.append(above[j] if token == other else edited)
    return row[-1][1]


def _edit_error(attributes: Mapping[str, Any], firsts: Any, seconds: Any) -> list[float]:
    def tokens(frames: ir.Array) -> list[int]:
        found = frames.ravel().tolist()
        kept = [token for token, _ in itertools.groupby(found)] if attributes["SquashInputs"] else found
        return [token for token in kept if token not in attributes["TokensToIgnore"]]

    penalties = [attributes[f"{edit}Penalty"] for edit in ("Substitution", "Deletion", "Insertion")]
    pairs = [(tokens(a), tokens(b)) for a, b in zip(firsts, seconds)]
    edits = sum(_edits(a, b, *penalties) for a, b in pairs)
    return [edits * sum(map(len, firsts)) / max(sum(len(b) for _, b in pairs), 1)]


@define(
    "EditDistanceError",
    criterion_shape,
    axes=no_axes,
    attributes=["SubstitutionPenalty", "DeletionPenalty", "InsertionPenalty", "SquashInputs", "TokensToIgnore"],
)
def _edit_distance(cx: Context, node: Node, *operands: ir.Node) -> ir.Node:
    if not all(x.layout for x in operands):
        raise ValueError("both operands must have dynamic axes")
    tokens = [Over([0], x.layout).argmax(flat(x)) for x in operands]
    return ir.host_call(functools.partial(_edit_error, node.attributes), tokens, [ir.Type(operands[0].dtype, ())])[0]
