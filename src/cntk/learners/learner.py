"""Learners whose update is a formula in the IR, which a trainer compiles into its step."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from cntk import runtime
from cntk.graph import Parameter
from cntk.learners.base import LearnerBase, scalar_storage
from cntk.learners.schedules import Schedule
from cntk.logging.writer import ProgressWriter
from reknit import ir


class Learner(LearnerBase):
    """Updates parameters from their gradients. `sgd`, `adam` and the like make one.

    Compiled code reads the current value of each schedule from memory, and counts samples there. Python steps in only
    once that count reaches the next change in a schedule.
    """

    def __init__(self, parameters: Iterable[Parameter], rate: Schedule, minibatch_size: int | None = None) -> None:
        super().__init__(parameters, rate, minibatch_size)
        self._writers: list[ProgressWriter] = []
        self._reported: dict[str, float] = {}
        self._settings = {name: scalar_storage() for name in self._schedules()}
        self._next_change = 0.0
        #: Whether the learner goes on, with settings that no count of samples will change.
        self.is_steady = False
        self._call = runtime.Call([], self._build)

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        """The parameters that this learner updates."""
        return self._parameters

    def add_progress_writers(self, writers: Iterable[ProgressWriter]) -> None:
        """Tells these writers of each new rate."""
        self._writers += [writer for writer in writers if writer not in self._writers]

    def update(
        self, gradient_values: Mapping[Parameter, Any], training_sample_count: int, is_sweep_end: bool = False
    ) -> bool:
        """One update, from each parameter's gradient summed over `training_sample_count` samples.

        Returns False, and changes nothing, once the rate is 0 for good.
        """
        arguments = [gradient_array(parameter, gradient_values) for parameter in self._parameters]
        if not (training_sample_count >= 1 and training_sample_count % 1 == 0):
            raise ValueError(f"training_sample_count must be a whole number above 0, not {training_sample_count}")
        if not (self.is_steady or self.prepare()):
            return False
        arguments.append(np.array(training_sample_count, np.float64))
        self._call.run({}, arguments)
        if is_sweep_end:
            self.end_sweep()
        return True

    def prepare(self) -> bool:
        """Puts the settings for the next update where compiled code reads them. False if the rate is 0 for good."""
        if self._samples.item() < self._next_change:
            return True
        self._report("Learning rate", self._learning_rate_schedule)
        if self._learning_rate_schedule.is_zero_from(self._position(self._learning_rate_schedule)):
            return False
        self._write_settings()
        seen = self.total_number_of_samples_seen()
        timed = [schedule for schedule in self._schedules().values() if not schedule.is_sweep_based()]
        self._next_change = min((schedule.next_change(seen) for schedule in timed), default=math.inf)
        self.is_steady = self._next_change == math.inf
        return True

    def add_updates(self, cx: runtime.Lowering, gradients: Sequence[ir.Node], samples: ir.Node) -> None:
        """Adds one update to a program, given a summed gradient per parameter and the float64 count of samples."""
        self._add_formula(cx, gradients, samples)
        cx.updates[self._samples] = ir.read(self._samples) + samples
        cx.updates[self._minibatches] = ir.read(self._minibatches) + 1

    def add_schedules(self, cx: runtime.Lowering) -> None:
        """After `add_updates`, makes a program move the schedules that count samples, where no Python will."""
        self._write_settings()
        before, after = ir.read(self._samples), cx.updates[self._samples]
        for name, schedule in self._schedules().items():
            storage = self._settings[name]
            for end, value in zip(() if schedule.is_sweep_based() else schedule.ends, schedule.values[1:]):
                passed = ir.elementwise("lt", before, end) * ir.elementwise("le", end, after)
                cx.updates[storage] = ir.select(passed, value, cx.updates.get(storage) or ir.read(storage))

    @property
    def rate_storage(self) -> ir.Storage | None:
        """Where compiled code reads the rate, if the formula has one."""
        return self._settings["rate"]

    def reset_smoothed_gradients(self) -> None:
        """Forgets past gradients, such as momentum."""

    def _add_formula(self, cx: runtime.Lowering, gradients: Sequence[ir.Node], samples: ir.Node) -> None:
        raise NotImplementedError("to write a learner, subclass UserLearner or call universal()")

    def _schedules(self) -> dict[str, Schedule]:
        return {"rate": self._learning_rate_schedule}

    def _write_settings(self) -> None:
        for name, schedule in self._schedules().items():
            self._settings[name].write(self._current(schedule))

    def _changed(self) -> None:
        self._next_change, self.is_steady = 0, False

    def _report(self, title: str, schedule: Schedule) -> None:
        value = self._current(schedule)
        if self._reported.get(title) != value:
            self._reported[title] = value
            unit = f"{schedule.minibatch_size} samples" if schedule.minibatch_size else "minibatch"
            for writer in self._writers:
                writer.write(f"{title} per {unit}", value)

    def _build(self, cx: runtime.Lowering) -> list[Any]:
        """The program of `update`."""
        gradients = [cx.extra_input(ir.read(parameter.storage).type) for parameter in self._parameters]
        self.add_updates(cx, gradients, cx.extra_input(ir.Type(ir.FLOAT64, ())))
        return []


def gradient_array(parameter: Parameter, gradients: Mapping[Parameter, Any]) -> ir.Array:
    gradient, storage = gradients.get(parameter), parameter.storage
    if type(gradient) is not np.ndarray:
        if gradient is None:
            raise ValueError(f"the gradient of the {parameter.label} is missing")
        gradient = gradient.asarray() if hasattr(gradient, "asarray") else gradient
        gradient = gradient.toarray() if hasattr(gradient, "toarray") else gradient
    array = np.asarray(gradient, storage.dtype, "C")
    if array.shape == storage.shape:
        return array
    if array.squeeze().shape != tuple(size for size in storage.shape if size != 1):
        raise ValueError(f"the {parameter.label} has the shape {storage.shape}, but its gradient has {array.shape}")
    return array.reshape(storage.shape)
