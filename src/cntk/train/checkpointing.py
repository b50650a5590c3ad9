"""What a trainer's checkpoint holds, in CNTK's layout."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cntk import graph, runtime
from cntk.eval.criteria import Criterion
from cntk.formats import checkpoints, files
from cntk.graph import Axis, Variable
from cntk.learners.base import LearnerBase
from cntk.train.distributed.learner import DistributedLearner, local_state
from cntk.workers import world

#: The frames from which sequences would continue, for each delay. CNTK has no such entry.
_MEMORY_KEY = "RecurrentState"
#: For each worker of a distributed job, the entries in which it differs. CNTK has no such entry either.
_WORKERS_KEY = "Workers"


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
    learners: Sequence[LearnerBase | DistributedLearner],
    memory: runtime.Memory,
    external_state: Mapping[str, Any],
) -> None:
    own: dict[str, Any] = {"ExternalState": dict(external_state)}
    if memory:
        frames = memory.read()
        own[_MEMORY_KEY] = [frames.get(node) for node in _delays(root)]
    state = {"Version": 1, "Learners": [x.create_checkpoint() for x in learners], "DistributedState": {}, **own}
    distributed = [learner for learner in learners if isinstance(learner, DistributedLearner)]
    if not distributed:
        checkpoints.save_checkpoint(root, state, name)
        return
    own["Learners"] = [learner.own_state() for learner in distributed]
    state[_WORKERS_KEY] = world().collect("saves a checkpoint", own)
    if world().rank == 0:
        checkpoints.save_checkpoint(root, state, name)
    world().wait("has saved a checkpoint")


def restore(
    name: files.FileName, root: graph.Node, learners: Sequence[LearnerBase | DistributedLearner], memory: runtime.Memory
) -> dict[str, Any]:
    checkpoint = checkpoints.read_checkpoint(name)
    distributed = [learner for learner in learners if isinstance(learner, DistributedLearner)]
    before, own_before = [x.create_checkpoint() for x in learners], [x.own_state() for x in distributed]
    try:
        with files.blaming(f"{name}.ckp"), files.distrusting():
            own = _own_part(checkpoint.state) if distributed else checkpoint.state
            saved, external_state = checkpoint.state["Learners"], dict(own["ExternalState"])
            carried = zip(_delays(root), own.get(_MEMORY_KEY, ()))
            frames = {node: np.array(rows, ndmin=2) for node, rows in carried if rows is not None}
            if len(saved) != len(learners):
                raise files.FormatError(f"it has {len(saved)} learners, and the trainer has {len(learners)}")
            for learner, state in zip(learners, saved):
                learner.restore_from_checkpoint(state if distributed else local_state(state))
            for worker, state in zip(distributed, own.get("Learners", ())):
                worker.restore_own_state(state)
        # Learners keep float16 parameters more exactly than the model's file does.
        exact = {p: p.storage.read().copy() for x in learners for p in x._parameters if p.dtype == np.float16}
        checkpoint.restore(root)
    except BaseException:
        for learner, state in zip(learners, before):
            learner.restore_from_checkpoint(state)
        for worker, state in zip(distributed, own_before):
            worker.restore_own_state(state)
        raise
    for parameter, value in exact.items():
        if np.array_equal(value.astype(np.float16), parameter.view()):
            parameter.storage.write(value)
    memory.write(frames)
    return external_state


def _own_part(state: Mapping[str, Any]) -> Mapping[str, Any]:
    """What this worker saved. In a job of another size, each worker takes what the main one saved."""
    workers, rank = state.get(_WORKERS_KEY, ()), world().rank
    if len(workers) == world().size:
        return dict(workers[rank])
    from_cntk = state.get("DistributedState", {}).get(str(rank), {})
    external_state = from_cntk.get("external_worker_state", state["ExternalState"])
    return {"ExternalState": external_state, _MEMORY_KEY: state.get(_MEMORY_KEY, ())}


def _delays(root: graph.Node) -> list[graph.Node]:
    return [node for node in graph.nodes_under(root, into_blocks=True) if node.delay]
