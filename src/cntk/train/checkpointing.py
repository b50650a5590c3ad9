"""What a trainer's checkpoint holds, in CNTK's layout."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cntk import graph, runtime
from cntk.eval.criteria import Criterion
from cntk.formats import checkpoints, files
from cntk.graph import Axis, Variable
from cntk.learners.base import LearnerBase

#: The frames from which sequences would continue, for each delay. CNTK has no such entry.
_MEMORY_KEY = "RecurrentState"


def saved_graph(outputs: Sequence[Variable], criteria: Sequence[Criterion]) -> graph.Node:
    """The model's outputs and the loss, then sums and metrics. CNTK restores only from a graph of this very form."""
    loss, *metrics = criteria
    variables = list(outputs)
    for criterion in criteria:
        if criterion is not loss:
            variables.append(criterion.value)
        if criterion.value.dynamic_axes:
            name = "aggregateLoss" if criterion is loss else "aggregateEvalMetric"
            summing = {"axis": Axis.all_axes(), "reductionKeepDimensions": False, "reductionOpName": "Sum"}
            variables += graph.build("ReduceElements", [criterion.value], summing, name).outputs
        elif criterion.counted is not criterion.value and (criterion in metrics or criterion.counted not in variables):
            variables.append(criterion.counted)
    return graph.Combine(variables)


def save(
    name: files.FileName,
    root: graph.Node,
    learners: Sequence[LearnerBase],
    memory: runtime.Memory,
    external_state: Mapping[str, Any],
) -> None:
    state = {
        "Version": 1,
        "Learners": [learner.create_checkpoint() for learner in learners],
        "ExternalState": dict(external_state),
        "DistributedState": {},
    }
    if memory:
        frames = memory.read()
        state[_MEMORY_KEY] = [frames.get(node) for node in _delays(root)]
    checkpoints.save_checkpoint(root, state, name)


def restore(
    name: files.FileName, root: graph.Node, learners: Sequence[LearnerBase], memory: runtime.Memory
) -> dict[str, Any]:
    checkpoint = checkpoints.read_checkpoint(name)
    before = [learner.create_checkpoint() for learner in learners]
    try:
        with files.blaming(f"{name}.ckp"), files.distrusting():
            saved, external_state = checkpoint.state["Learners"], dict(checkpoint.state["ExternalState"])
            carried = zip(_delays(root), checkpoint.state.get(_MEMORY_KEY, ()))
            frames = {node: np.array(rows, ndmin=2) for node, rows in carried if rows is not None}
            if len(saved) != len(learners):
                raise files.FormatError(f"it has {len(saved)} learners, and the trainer has {len(learners)}")
            for learner, state in zip(learners, saved):
                learner.restore_from_checkpoint(state)
        # Learners keep float16 parameters more exactly than the model's file does.
        exact = {p: p.storage.read().copy() for x in learners for p in x._parameters if p.dtype == np.float16}
        checkpoint.restore(root)
    except BaseException:
        for learner, state in zip(learners, before):
            learner.restore_from_checkpoint(state)
        raise
    for parameter, value in exact.items():
        if np.array_equal(value.astype(np.float16), parameter.view()):
            parameter.storage.write(value)
    memory.write(frames)
    return external_state


def _delays(root: graph.Node) -> list[graph.Node]:
    return [node for node in graph.nodes_under(root, into_blocks=True) if node.delay]
