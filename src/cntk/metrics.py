"""Metrics: measures of a model that are not trained on."""

import operator
from collections.abc import Sequence

from cntk import ops
from cntk.functions import Function
from cntk.graph import OperandLike, Variable
from cntk.losses import over_vector
from cntk.ops.building import AxisLike, apply, as_axis, block, integers, variables

__all__ = ["classification_error", "edit_distance_error", "ndcg_at_1"]


def classification_error(
    output_vector: OperandLike, target_vector: OperandLike, axis: AxisLike = -1, topN: int = 1, name: str = ""
) -> Function:
    """1 for a sample whose largest output is not at its one-hot target, and 0 otherwise.

    With several predictions per sample, whose classes lie along `axis`, it is their mean. With `topN` above 1, it is
    the number of samples in the whole minibatch whose target is not among that many largest outputs.
    """
    output, target = variables([output_vector, target_vector])
    along, vector = as_axis(axis), over_vector(output, target, axis)
    if operator.index(topN) < 1:
        raise ValueError(f"topN must be at least 1, but is {topN}")
    if topN > 1:
        if not vector:
            raise RuntimeError("topN works only on vectors, along their last axis")
        return apply("ClassificationError", output, target, topN, name=name)

    def formula(output: Variable, target: Variable) -> Function:
        if vector:
            return 1 - ops.times_transpose(ops.hardmax(output), target)
        wrong = ops.not_equal(target, ops.equal(output, ops.reduce_max(output, along)))
        return ops.reduce_mean(ops.reduce_max(wrong, along))

    return block("ClassificationError", formula, output, target, name=name)


def ndcg_at_1(output: OperandLike, gain: OperandLike, group: OperandLike, name: str = "") -> Function:
    """The gain of each group's top output, as a mean percentage of its best gain, times the number of samples.

    The samples of a group follow each other.
    """
    return apply("NDCG", output, gain, group, name=name)


def edit_distance_error(
    input_a: OperandLike,
    input_b: OperandLike,
    subPen: float = 1,
    delPen: float = 1,
    insPen: float = 1,
    squashInputs: bool = False,
    tokensToIgnore: Sequence[int] = (),
    name: str = "",
) -> Function:
    """The edits between two sequences of tokens, each the largest element of a frame, over the whole minibatch.

    `squashInputs` first merges repeated tokens, and `tokensToIgnore` are then dropped. The count is scaled by frames
    per remaining token of the second input, so that dividing by the number of frames gives an error rate.
    """
    return apply(
        "EditDistanceError",
        input_a,
        input_b,
        name=name,
        SubstitutionPenalty=float(subPen),
        DeletionPenalty=float(delPen),
        InsertionPenalty=float(insPen),
        SquashInputs=bool(squashInputs),
        TokensToIgnore=integers(tokensToIgnore),
    )
