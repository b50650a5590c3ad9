"""Trains a model, one minibatch at a time."""

import copy
import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from cntk import graph, probes, runtime
from cntk.device import DeviceDescriptor, computing_on, is_current
from cntk.eval.criteria import Criterion, Total, as_function, as_functions
from cntk.eval.evaluator import Evaluator, Writers
from cntk.formats.files import FileName
from cntk.functions import Function
from cntk.graph import Operand, Parameter, Variable
from cntk.io import MinibatchData
from cntk.learners import Learner, UserLearner
from cntk.learners.base import scalar_storage
from cntk.runtime.calls import inputs_of
from cntk.train import checkpointing
from cntk.train.configs import DataUnit
from cntk.train.distributed import DistributedLearner
from cntk.train.distributed.team import Team
from cntk.train.step import MOST_STEPS, Step
from cntk.workers import world

type AnyLearner = Learner | UserLearner | DistributedLearner


class Trainer(Evaluator):
    """Lowers a loss by updating parameters with learners.

    `criterion` is the loss, or `(loss, metric, ...)`, or one function with those outputs. `model` is only saved with
    checkpoints, and may be None. Parameters that no learner has stay as they are.
    """

    #: See `Step.counted`.
    _counted: Sequence[Variable] = ()

    def __init__(
        self,
        model: Operand | None,
        criterion: Operand | Sequence[Operand | None],
        parameter_learners: AnyLearner | Sequence[AnyLearner],
        progress_writers: Writers = None,
    ) -> None:
        if isinstance(criterion, Sequence) and (not criterion or criterion[0] is None):
            raise ValueError("the criterion must start with a loss")
        self._model = None if model is None else as_function(model, "the model")
        self._loss_function, *metrics = as_functions(criterion, "the criterion")
        self._outputs = [*(self._model.outputs if self._model is not None else ()), self._loss_function.output]
        leaves = graph.leaves(graph.Combine([*self._outputs, *(metric.output for metric in metrics)]))
        self._inputs = [variable for variable in leaves if variable.is_input]
        self._set_up(metrics, progress_writers, self._inputs)

        given = parameter_learners
        self._parameter_learners = tuple(given) if isinstance(given, Sequence) else (given,)
        local = [x.local if isinstance(x, DistributedLearner) else x for x in self._parameter_learners]
        is_distributed = any(isinstance(x, DistributedLearner) for x in self._parameter_learners)
        _check_learners(local, set(leaves))
        self._learners = tuple(x for x in local if isinstance(x, Learner))
        self._user_learners = tuple(x for x in local if isinstance(x, UserLearner))
        for learner in self._learners:
            learner.add_progress_writers(self._writers)

        self._criteria = [Criterion.of_loss(self._loss_function.output), *self._metrics]
        self._totals = [(scalar_storage(), scalar_storage()) for _ in self._criteria]
        counted = [(x, scalar_storage()) for x in self._counted]
        self._step = Step(self._criteria, self._totals, (), counted=counted, worker=is_distributed and world().rank)
        self._memory = runtime.Memory()
        self._calls: dict[tuple[tuple[Learner, ...], tuple[Operand, ...]], runtime.Call] = {}
        self._usual_call = self._add_call(self._learners, ())

        self._team: Team | None = None
        if is_distributed:
            alone = copy.copy(self)
            alone._writers = []
            learn = functools.partial(Trainer.train_minibatch, alone)
            self._team = Team(self._parameter_learners, self._step, learn, self._compile)

    # Training

    def train_minibatch(
        self,
        arguments: Any,
        outputs: Iterable[Operand] | None = None,
        device: DeviceDescriptor | None = None,
        is_sweep_end: bool | None = None,
    ) -> Any:
        """One update on a minibatch, given as for `Function.eval`. Returns whether there was data and a rate above 0.

        With `outputs`, returns that and a dictionary of their values before the update. They may be any variables
        that follow from the data. `is_sweep_end` moves schedules on; by default `MinibatchData` says it.

        With distributed learners, every worker calls this for every step; one without data gives `{}`.
        """
        # For a small model these lines are a large part of the step, so each asks the cheapest question first.
        if device is not None and not is_current(device):
            with computing_on(device):
                return Trainer.train_minibatch(self, arguments, outputs, None, is_sweep_end)
        data = arguments[0] if type(arguments) is tuple and arguments else arguments  # without the sequence starts
        values = data.values() if isinstance(data, dict) else (data,)
        if is_sweep_end is None:
            for value in values:
                if isinstance(value, MinibatchData) and value.sweep_end:
                    is_sweep_end = True
        if self._team is not None:
            arguments = arguments if values or not self._inputs else None
            return self._train_together(self._team, arguments, _as_keys(outputs), bool(is_sweep_end))
        if not values and self._inputs:
            self._totals[0][1].write(0)
            return (False, {}) if outputs else False

        running = self._learners
        keys: tuple[Operand, ...] = ()
        for learner in running:
            if not (learner.is_steady or learner.prepare()):
                running = tuple(other for other in running if other is not learner)
        if outputs is None and running is self._learners:
            results = self._usual_call.run(arguments)
        else:
            keys = _as_keys(outputs)
            results = (self._calls.get((running, keys)) or self._add_call(running, keys)).run(arguments)

        updated = running != ()
        if is_sweep_end:
            for learner in running:
                learner.end_sweep()
        if self._user_learners:
            updated |= self._run_user_learners(results[len(keys) :], bool(is_sweep_end))
        if self._writers:
            self._report()
        return (updated, dict(zip(keys, results))) if keys else updated

    def _train_together(self, team: Team, arguments: Any, outputs: tuple[Operand, ...], sweep_end: bool) -> Any:
        waiting, is_shared = team.learners[0].in_block, team.world.size > 1 and not team.is_warming_up
        updated, values = team.train(arguments, outputs, sweep_end)
        if samples := self.previous_minibatch_sample_count:
            self._report()
        if is_shared and waiting + samples and not team.learners[0].in_block:
            for writer in self._writers:
                writer.update_distributed_sync(waiting + samples)
        return (updated, values) if outputs else updated

    def _add_call(self, learners: tuple[Learner, ...], outputs: tuple[Operand, ...]) -> runtime.Call:
        gradients = [parameter for learner in self._user_learners for parameter in learner._parameters]
        call = self._compile(replace(self._step, learners=learners, fetched_gradients=gradients), outputs)
        if len(self._calls) == MOST_STEPS:
            del self._calls[next(iter(self._calls))]
        self._calls[learners, outputs] = call
        return call

    def _compile(self, step: Step, outputs: tuple[Operand, ...]) -> runtime.Call:
        step = replace(step, fetched=[as_function(output, "each of outputs").output for output in outputs])
        inputs = list(dict.fromkeys([*self._inputs, *inputs_of(step.fetched)]))
        return runtime.Call(step.roots, step.build, training=True, memory=self._memory, arguments=inputs)

    def _run_user_learners(self, gradients: list[Any], sweep_end: bool) -> bool:
        remaining, updated = iter(gradients), False
        for learner in self._user_learners:
            own = {parameter: next(remaining) for parameter in learner._parameters}
            updated |= learner._update(own, self.previous_minibatch_sample_count, sweep_end)
        return updated

    def _report(self) -> None:
        loss, samples = self._totals[0]
        metric = self._totals[1][0].item() if self._metrics else 0.0
        for writer in self._writers:
            writer.update_training(int(samples.item()), loss.item(), metric)

    def summarize_training_progress(self) -> None:
        """Has the progress writers report the training since the last summary."""
        for writer in self._writers:
            writer.write_training_summary()

    # Checkpoints

    def save_checkpoint(self, filename: FileName, external_state: Mapping[str, Any] | None = None) -> None:
        """Writes the model to `filename`, and all else that training needs to go on to `filename + ".ckp"`.

        Both files change or neither does. `external_state` holds numbers, strings, arrays, lists and dictionaries.
        With distributed learners, all workers call this; the main one writes, and each gets its own state back.
        """
        if self._team:
            self._team.synchronize("saves a checkpoint")
        checkpointing.save(filename, self._saved_graph(), self._parameter_learners, self._memory, external_state or {})

    def restore_from_checkpoint(self, filename: FileName) -> dict[str, Any]:
        """Goes back to a checkpoint and returns its `external_state`; or raises and changes nothing."""
        return checkpointing.restore(filename, self._saved_graph(), self._parameter_learners, self._memory)

    def print_node_timing(self) -> None:
        """Prints the time of each layer, gradients included, as gathered under `debugging.set_node_timing`."""
        probes.print_node_timing([*self._outputs, *(function.output for function in self._evaluation_functions)])

    def _saved_graph(self) -> graph.Node:
        return checkpointing.saved_graph(self._outputs, self._criteria)

    # What the trainer has, and what it has seen

    @property
    def model(self) -> Function | None:
        return self._model

    @property
    def loss_function(self) -> Function:
        return self._loss_function

    @property
    def parameter_learners(self) -> tuple[AnyLearner, ...]:
        return self._parameter_learners

    @property
    def previous_minibatch_sample_count(self) -> int:
        """The number of samples in the loss of the last minibatch."""
        return int(self._totals[0][1].item())

    @property
    def previous_minibatch_loss_average(self) -> float:
        """The last minibatch's loss per sample."""
        return self._average(0)

    @property
    def previous_minibatch_evaluation_average(self) -> float:
        """The last minibatch's first metric, per sample of the loss."""
        self._require_metric()
        return self._average(1)

    @property
    def previous_minibatch_evaluation_averages(self) -> tuple[float, ...]:
        """Like `previous_minibatch_evaluation_average`, for each metric."""
        return tuple(self._average(index) for index in range(1, len(self._totals)))

    @property
    def previous_minibatch_totals(self) -> list[Total]:
        """The last minibatch's loss and metrics, each with its own number of samples."""
        if not self.previous_minibatch_sample_count:
            return [Total(0.0, 0) for _ in self._totals]
        return [Total(value.item(), int(samples.item())) for value, samples in self._totals]

    def _average(self, index: int) -> float:
        samples = self._totals[0][1].item()
        if not samples:
            raise RuntimeError("there is no average: train_minibatch has not been called, or its minibatch was empty")
        return self._totals[index][0].item() / samples

    @property
    def total_number_of_samples_seen(self) -> int:
        """The number of samples in all updates so far."""
        if self._team:
            return max(learner.total_number_of_samples_seen for learner in self._team.learners)
        return max([learner.total_number_of_samples_seen() for learner in self._learners + self._user_learners])

    def total_number_of_units_seen(self, unit: DataUnit = DataUnit.sample) -> int:
        """The number of samples, minibatches or sweeps in all updates so far."""
        unit = DataUnit(unit)
        if unit == DataUnit.minibatch:
            return max([learner.total_number_of_minibatches_seen() for learner in self._parameter_learners])
        if unit == DataUnit.sweep:
            return max([learner.total_number_of_sweeps_seen() for learner in self._parameter_learners])
        return self.total_number_of_samples_seen


def _as_keys(outputs: Operand | Iterable[Operand] | None) -> tuple[Operand, ...]:
    return (outputs,) if isinstance(outputs, Operand) else tuple(outputs or ())


def _check_learners(learners: Sequence[Learner | UserLearner], leaves: set[Variable]) -> None:
    if not learners:
        raise ValueError("a trainer needs at least one learner")
    covered: set[Parameter] = set()
    for learner in learners:
        if not isinstance(learner, Learner | UserLearner):
            raise TypeError(f"parameter_learners must be learners, such as sgd() makes, not {type(learner).__name__}")
        for parameter in learner._parameters:
            if parameter in covered:
                raise ValueError(f"the {parameter.label} belongs to two learners")
            if parameter not in leaves:
                raise ValueError(f"a learner has the {parameter.label}, which is not part of the model or criterion")
            covered.add(parameter)
