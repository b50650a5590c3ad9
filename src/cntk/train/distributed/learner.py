"""What all distributed learners share: the order of events in a step, the counts, and the start from one model."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from cntk.graph import Parameter, Stored
from cntk.learners import Learner, UserLearner
from cntk.learners.learner import gradient_array
from cntk.learners.schedules import Schedule, whole_number
from cntk.train.distributed.communicator import Communicator
from cntk.workers import world
from reknit.ir import Array


class Rows(NamedTuple):
    """Some rows of a matrix of `height` rows that is zero elsewhere."""

    height: int
    numbers: Array
    values: Array


type Gradients = Mapping[Parameter, Array | Rows]


class Report(NamedTuple):
    """What a worker tells the others of its minibatch."""

    #: The sum and the count of the loss, and then of each metric. Empty if there were no samples.
    totals: Sequence[Sequence[float]] = ()
    sweep_end: bool = False
    updated: bool = False
    #: The samples of each input in `Step.counted`.
    counts: Sequence[float] = ()

    @property
    def samples(self) -> int:
        return int(self.totals[0][1]) if self.totals else 0


class DistributedLearner:
    """Wraps a `local` learner, so that the workers of a job train one model."""

    def __init__(self, learner: Learner | UserLearner, distributed_after: int) -> None:
        if not isinstance(learner, Learner | UserLearner):
            raise TypeError(f"expected a local learner, such as sgd() makes, not {type(learner).__name__}")
        self.local, self._parameters = learner, learner._parameters
        self.distributed_after = whole_number(distributed_after, "distributed_after")
        self._world = world()
        self._samples = learner.total_number_of_samples_seen()
        self._minibatches = learner.total_number_of_minibatches_seen()
        self._has_begun = self._has_learned_alone = False

    def communicator(self) -> Communicator:
        """The workers that train together."""
        return Communicator()

    def parameters(self) -> tuple[Parameter, ...]:
        """The parameters that this learner updates."""
        return self._parameters

    @property
    def total_number_of_samples_seen(self) -> int:
        """The number of samples in the updates of all workers."""
        return self._samples

    def total_number_of_minibatches_seen(self) -> int:
        """The number of steps in which any worker had samples."""
        return self._minibatches

    def total_number_of_sweeps_seen(self) -> int:
        """The number of steps that ended a sweep over the data."""
        return self.local.total_number_of_sweeps_seen()

    def learning_rate(self) -> float:
        """That of the local learner."""
        return self.local.learning_rate()

    def reset_learning_rate(self, learning_rate: Schedule) -> None:
        """Gives the local learner a new schedule."""
        self.local.reset_learning_rate(learning_rate)

    def reset_smoothed_gradients(self) -> None:
        """Has the local learner forget past gradients."""
        if isinstance(self.local, Learner):
            self.local.reset_smoothed_gradients()

    def update(
        self, gradient_values: Mapping[Parameter, Any], training_sample_count: int, is_sweep_end: bool = False
    ) -> bool:
        """One step of all workers, given this one's summed gradients. One without samples gives a count of 0."""
        samples = whole_number(training_sample_count, "training_sample_count")
        gradients = {p: gradient_array(p, gradient_values) for p in self._parameters} if samples else {}

        def work(alone: bool) -> tuple[Report, Gradients]:
            updated = bool(alone and samples) and self._update_local(gradients, samples, is_sweep_end)
            return Report([(0, samples)] if samples else (), is_sweep_end, updated), gradients

        return step([self], work).updated

    def _update_local(self, gradients: Mapping[Parameter, Array], samples: int, sweep_end: bool) -> bool:
        update = self.local.update if isinstance(self.local, Learner) else self.local._update
        return update(gradients, samples, sweep_end)

    def create_checkpoint(self) -> dict[str, Any]:
        """A copy of the state that all workers have, for `restore_from_checkpoint`."""
        counts = {"totalNumberOfSamplesSeen": self._samples, "totalNumberOfMinibatchesSeen": self._minibatches}
        return {"localLearners": self.local.create_checkpoint(), **counts}

    def restore_from_checkpoint(self, checkpoint: Mapping[str, Any]) -> None:
        """Goes back to a state from `create_checkpoint`: this learner's, or that of a local one."""
        self.local.restore_from_checkpoint(local_state(checkpoint))
        counts = checkpoint.get("base", checkpoint)
        self._samples = int(counts.get("totalNumberOfSamplesSeen", self.local.total_number_of_samples_seen()))
        self._minibatches = int(
            counts.get("totalNumberOfMinibatchesSeen", self.local.total_number_of_minibatches_seen())
        )
        self._has_begun = False

    # What the kinds of distributed learner fill in

    #: Whether the workers exchange gradients. Otherwise each updates its own model.
    shares_gradients = False
    #: A training session's minibatch size is multiplied by this.
    minibatch_scale = 1
    #: The samples that the workers have learned from since they last had the same parameters.
    in_block = 0

    def own_state(self) -> dict[str, Any]:
        """A copy of the state in which the workers differ."""
        raise NotImplementedError

    def restore_own_state(self, state: Mapping[str, Any]) -> None:
        raise NotImplementedError

    def synchronize(self) -> None:
        """Gives all workers the same parameters, if they have drifted apart."""

    def _begin_step(self) -> None:
        """Scripts may draw different initial values and seeds on each worker, so all take those of the main one."""
        if self._has_begun:
            return
        if len(set(seen := self._world.gather("starts to train", self._samples))) > 1:
            raise ValueError(f"the workers have seen {seen} samples: all must restore the same checkpoint, or none")
        copy_from_main(self._parameters, "starts to train")
        if self.shares_gradients or self._has_learned_alone:
            state = self._world.gather("starts to train", None if self._world.rank else self.local.create_checkpoint())
            if self._world.rank and state[0]:
                self.local.restore_from_checkpoint(state[0])
        self._has_begun, self._has_learned_alone = True, False

    def _end_step(self, reports: Sequence[Report], gradients: Gradients) -> bool:
        """Follows a step in which some worker had samples. Returns whether learning goes on."""
        raise NotImplementedError


def local_state(checkpoint: Mapping[str, Any]) -> Mapping[str, Any]:
    """The local learner's part of any learner's checkpoint."""
    inner: Mapping[str, Any] = checkpoint.get("base", checkpoint).get("localLearners", checkpoint)
    return inner


def copy_from_main(variables: Iterable[Stored], activity: str) -> None:
    storages = [variable.storage for variable in variables]
    forms = world().gather(activity, [(storage.shape, storage.dtype) for storage in storages])
    if any(form != forms[0] for form in forms):
        raise ValueError("the workers have different models: their parameters differ in number, shape or type")
    for storage in storages:
        world().broadcast(storage.edit().reshape(-1))


def is_warming_up(learners: Sequence[DistributedLearner]) -> bool:
    return any(learner.total_number_of_samples_seen < learner.distributed_after for learner in learners)


def step(learners: Sequence[DistributedLearner], work: Callable[[bool], tuple[Report, Gradients]]) -> Report:
    """One step of all workers, and their joint report, which is the same on each.

    `work(alone)` runs this worker's minibatch. If `alone` it also updates the model, and otherwise it gives gradients.
    """
    warming_up = is_warming_up(learners)
    for learner in () if warming_up else learners:
        learner._begin_step()
    alone = warming_up or not learners[0].shares_gradients
    own, gradients = work(alone)
    reports = world().gather("trains on a minibatch", own)
    working = [report for report in reports if report.samples]
    if not working:
        for learner in learners:
            learner.synchronize()
        return Report()

    # During a warm-up, all workers have the same minibatch.
    totals = np.sum([report.totals for report in (working[:1] if warming_up else working)], axis=0).tolist()
    joint = Report(totals, any(report.sweep_end for report in reports), any(report.updated for report in reports))
    updated = joint.updated
    for learner in learners:
        if alone and joint.sweep_end and not (own.sweep_end and own.updated):
            learner.local.end_sweep()
        if warming_up:
            learner._has_begun, learner._has_learned_alone = False, True
        else:
            updated |= learner._end_step(reports, gradients)
    for learner in learners if updated else ():
        learner._samples += joint.samples
        learner._minibatches += 1
    return joint._replace(updated=updated)
