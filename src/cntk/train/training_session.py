"""A whole training run: the loop, with progress, checkpoints, cross validation and a final test."""

import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cntk.debugging.profiler import enable_profiler
from cntk.device import DeviceDescriptor, computing_on
from cntk.formats import checkpoints, files
from cntk.io import MinibatchSource
from cntk.learners.schedules import Schedule
from cntk.train.configs import (
    CheckpointConfig,
    CrossValidationConfig,
    DataUnit,
    Frequency,
    TestConfig,
    period,
    sample_limit,
)
from cntk.train.feeds import Feed, Streams, as_sizes, minibatch_size_schedule
from cntk.train.trainer import Trainer

__all__ = [
    "CheckpointConfig", "CrossValidationConfig", "DataUnit", "TestConfig", "TrainingSession",
    "minibatch_size_schedule", "training_session",
]  # fmt: skip

_SOURCE_KEY = "TrainingMinibatchSource"
_EXACT_KEY = "ExactSourcePosition"
_VALIDATION_KEY = "PendingCrossValidation"


@dataclass
class _Action:
    """Runs each time that a count of units passes a multiple of `frequency`. Its False stops training."""

    run: Callable[[int], bool | None]
    frequency: int
    unit: DataUnit
    #: The number of whole periods, and of samples, when it last ran.
    index: int = 0
    samples: int = 0


class TrainingSession:
    """What `training_session` makes. Subclasses may override `get_minibatch_size` and the `on_` methods."""

    def __init__(
        self,
        trainer: Trainer,
        mb_source: Any,
        mb_size: int | Schedule,
        model_inputs_to_streams: Streams | None,
        max_samples: int | None = None,
        progress_frequency: Frequency = None,
        checkpoint_config: CheckpointConfig | None = None,
        cv_config: CrossValidationConfig | None = None,
        test_config: TestConfig | None = None,
    ) -> None:
        if trainer is None or mb_source is None:
            raise ValueError("a training session needs a trainer and a minibatch source")
        self._trainer, self._sizes, self._max_samples = trainer, as_sizes(mb_size), sample_limit(max_samples)
        self._team = trainer._team
        self._world = self._team.world if self._team else None
        self._feed = Feed.of(mb_source, model_inputs_to_streams, trainer.loss_function, repeat=True)
        self._checkpoints = checkpoint_config or CheckpointConfig(None)
        cv_config = cv_config or CrossValidationConfig()
        self.cv_callback = cv_config.callback
        self._validation = cv_config.measurement(self._feed, trainer.loss_function)
        self._test = (test_config or TestConfig()).measurement(self._feed, trainer.loss_function)

        self._validating = _Action(self._cross_validate, *cv_config.period)
        saving = _Action(self._save_periodically, *self._checkpoints.period)
        summarizing = _Action(lambda _: trainer.summarize_training_progress(), *period(progress_frequency))
        self._actions = [action for action in (saving, summarizing, self._validating) if action.frequency]

    def train(self, device: DeviceDescriptor | None = None) -> None:
        """Trains until the data, `max_samples` or the rate runs out, or a callback says stop; then tests."""
        with computing_on(device):
            self._train()

    def _train(self) -> None:
        self._check()
        config = self._checkpoints
        if config.filename:
            Path(config.filename).parent.mkdir(parents=True, exist_ok=True)
        going_on = True
        if config.restore and config.filename and (latest := _latest_checkpoint(Path(config.filename))):
            print(f"Restoring training session from the checkpoint '{latest}'", file=sys.stderr)
            going_on = self.restore_from_checkpoint(latest)

        start = self._trainer.total_number_of_samples_seen
        while going_on and (left := self._max_samples - self._trainer.total_number_of_samples_seen) > 0:
            going_on = self._train_minibatch(left)
        if self._team:
            self._team.synchronize("ends its training")
        end = self._trainer.total_number_of_samples_seen
        for action in self._actions:  # for the last, partial period
            if end not in (start, action.samples):
                action.samples = end
                action.run(action.index)
        if config.preserve_all and config.period[0] and (end != start or not Path(config.filename).exists()):
            self._save(config.filename)
        if self._test:
            self._test.run(self._trainer, self._world)

    def _check(self) -> None:
        """Finds now what would otherwise fail after hours."""
        self._feed.require_end("Train", self._max_samples)
        for role, measurement in [("Cross validation", self._validation), ("Test", self._test)]:
            if measurement:
                measurement.feed.require_end(role, measurement.most_samples)
                self._trainer._require_metric()

    def _train_minibatch(self, most_samples: int) -> bool:
        size, world = self.get_minibatch_size(), None
        if self._team and not self._team.is_warming_up:
            size, world = size * self._team.learners[0].minibatch_scale, self._world
        minibatch = self._feed.next(min(size, most_samples), world)
        if minibatch is None:
            return False
        self.on_minibatch_start()
        updated = self._trainer.train_minibatch(minibatch)
        answers = [updated, self.on_minibatch_end()]
        for action in self._actions:
            if self._periods(action) != action.index:
                answers.append(action.run(action.index))
                self._mark(action)
        return self._all_go_on(answers)

    def _all_go_on(self, answers: list[bool | None]) -> bool:
        """A False on any worker stops them all."""
        goes_on = all(answer is None or answer for answer in answers)
        return all(self._world.gather("ends a minibatch", goes_on)) if self._world else goes_on

    def _periods(self, action: _Action) -> int:
        return self._trainer.total_number_of_units_seen(action.unit) // action.frequency

    def _mark(self, action: _Action) -> None:
        action.index, action.samples = self._periods(action), self._trainer.total_number_of_samples_seen

    def _cross_validate(self, index: int) -> bool | None:
        self.on_cross_validation_start(index)
        if not self._validation:
            return self.on_cross_validation_end(index, 0.0, 0, 0)
        source = self._validation.feed.source
        position = source.get_checkpoint_state()
        total, minibatches = self._validation.run(self._trainer, self._world)
        source.restore_from_checkpoint(position)
        return self.on_cross_validation_end(index, total.average, total.samples, minibatches)

    # Checkpoints

    def _save_periodically(self, index: int) -> None:
        self.on_checkpoint_start(index)
        self._save(self._checkpoints.filename + (str(index) if self._checkpoints.preserve_all else ""))
        self.on_checkpoint_end(index)
        enable_profiler()

    def _save(self, name: str) -> None:
        position = self._feed.source.get_checkpoint_state()
        state: dict[str, Any] = {_SOURCE_KEY: position}
        if isinstance(self._feed.source, MinibatchSource):  # CNTK's readers refuse any entry that is not a count
            state = {_SOURCE_KEY: {k: v for k, v in position.items() if isinstance(v, int)}, _EXACT_KEY: position}
        # A callback may change the rate or stop training, so a resumed run must not skip one that is due.
        if self._validating.frequency and self._periods(self._validating) != self._validating.index:
            state[_VALIDATION_KEY] = self._validating.index
        self._trainer.save_checkpoint(name, state)

    def restore_from_checkpoint(self, filename: files.FileName) -> bool:
        """Puts the trainer and the source back, and runs a cross validation that was due. False if that says stop."""
        state = self._trainer.restore_from_checkpoint(filename)
        with files.blaming(f"{filename}.ckp"), files.distrusting():
            if _SOURCE_KEY not in state:
                raise files.FormatError("it was not saved by a training session, and so lacks the source's position")
            self._feed.source.restore_from_checkpoint(state.get(_EXACT_KEY, state[_SOURCE_KEY]))
        for action in self._actions:
            self._mark(action)
        due = _VALIDATION_KEY in state and self._validating.frequency
        return not due or self._all_go_on([self._cross_validate(state[_VALIDATION_KEY])])

    # For subclasses

    def get_minibatch_size(self) -> int:
        """The size of the next minibatch."""
        unit = DataUnit.sweep if self._sizes.is_sweep_based() else DataUnit.sample
        return int(self._sizes[self._trainer.total_number_of_units_seen(unit)])

    def on_minibatch_start(self) -> None:
        """Called before each training minibatch."""

    def on_minibatch_end(self) -> bool | None:
        """Called after each training minibatch. False stops training."""
        return True

    def on_checkpoint_start(self, index: int) -> None:
        """Called before each periodic checkpoint."""

    def on_checkpoint_end(self, index: int) -> None:
        """Called after each periodic checkpoint."""

    def on_cross_validation_start(self, index: int) -> None:
        """Called before each cross validation."""

    def on_cross_validation_end(
        self, index: int, average_error: float, num_samples: int, num_minibatches: int
    ) -> bool | None:
        """Called after each cross validation; calls its callback. False stops training."""
        return self.cv_callback(index, average_error, num_samples, num_minibatches) if self.cv_callback else True


def _latest_checkpoint(path: Path) -> Path | None:
    """`path` itself, or else the checkpoint with the highest number after that name."""
    if path.exists():
        return path
    pattern = re.compile(re.escape(path.name) + "([0-9]+)")
    numbered = {int(match[1]): file for file in path.parent.iterdir() if (match := pattern.fullmatch(file.name))}
    return next((numbered[n] for n in sorted(numbered, reverse=True) if checkpoints.has_checkpoint(numbered[n])), None)


def training_session(
    trainer: Trainer,
    mb_source: Any,
    mb_size: int | Schedule,
    model_inputs_to_streams: Streams | None = None,
    progress_frequency: Frequency = None,
    max_samples: int | None = None,
    checkpoint_config: CheckpointConfig | None = None,
    cv_config: CrossValidationConfig | None = None,
    test_config: TestConfig | None = None,
) -> TrainingSession:
    """A training run, which `.train()` starts.

    `mb_source` is a minibatch source, whose streams `model_inputs_to_streams` gives to the inputs, or a tuple of arrays
    in the order of the loss's arguments. The trainer's progress is summarized every `progress_frequency` samples, or
    `(number, DataUnit)`.
    """
    configs = checkpoint_config, cv_config, test_config
    return TrainingSession(
        trainer, mb_source, mb_size, model_inputs_to_streams, max_samples, progress_frequency, *configs
    )
