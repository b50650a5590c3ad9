"""The base of all progress writers: it sums what a trainer reports, and decides when to write."""

import sys
import time
from typing import Self

#: A frequency that is never reached.
NEVER = sys.maxsize
#: Running totals at the start and at the end of the minibatches being reported.
Counts = tuple[int, int]
Sums = tuple[float, float]


def average(total: float, count: float) -> float:
    return total / count if count > 0 else 0.0


def window_average(sums: Sums, samples: Counts) -> float:
    return average(sums[1] - sums[0], samples[1] - samples[0])


class Tally:
    """Totals since the last summary, and how much of them has been written."""

    def __init__(self, frequency: int | None, first: int) -> None:
        if frequency is not None and frequency < 0:
            raise ValueError(f"a progress frequency cannot be negative, but is {frequency}")
        self.frequency = NEVER if frequency is None else frequency
        self.first = first
        self.all_updates = self.summaries = 0
        self.restart()

    def restart(self) -> None:
        self.samples = self.updates = 0
        self.loss = self.metric = 0.0
        self.written = (0, 0, 0.0, 0.0)
        self.began = time.perf_counter()

    def add(self, samples: int, loss: float, metric: float) -> bool:
        """Counts one minibatch, and tells whether a report is due."""
        if not samples:
            return False
        self.samples += samples
        self.loss += loss
        self.metric += metric
        self.all_updates += 1
        self.updates = updates = self.updates + 1
        if self.frequency == 0:
            return updates & (updates + 1) == 0  # after 1, 3, 7, 15, ...
        return updates % self.frequency == 0 or updates <= self.first

    def take_window(self) -> tuple[Counts, Counts, Sums, Sums]:
        """Samples, updates, loss and metric, at the last report and now."""
        samples, updates, loss, metric = self.written
        self.written = (self.samples, self.updates, self.loss, self.metric)
        return (samples, self.samples), (updates, self.updates), (loss, self.loss), (metric, self.metric)

    def take_summary(self) -> tuple[int, int, int, float, float, float]:
        """Samples, updates, this summary's number, loss, metric and milliseconds; then starts afresh."""
        self.summaries += 1
        milliseconds = 1000 * (time.perf_counter() - self.began)
        summary = (self.samples, self.updates, self.summaries, self.loss, self.metric, milliseconds)
        self.restart()
        return summary


class ProgressWriter:
    """Receives progress from trainers, evaluators and learners. Subclasses override `write` and the `on_` methods.

    Training, testing and distributed synchronisation each have a frequency, in minibatches, and a number of first
    minibatches that are all reported. A frequency of 0 reports at doubling intervals, and None never.
    """

    def __init__(
        self,
        training_frequency: int | None = None,
        training_first: int = 0,
        test_frequency: int | None = None,
        test_first: int = 0,
        sync_frequency: int | None = None,
        sync_first: int = 0,
    ) -> None:
        self._training = Tally(training_frequency, training_first)
        self._test = Tally(test_frequency, test_first)
        self._sync = Tally(sync_frequency, sync_first)

    def __disown__(self) -> Self:
        """CNTK's subclasses call this to hand the writer over to C++. Here Python keeps owning it."""
        return self

    def update_training(self, samples: int, loss: float, metric: float) -> None:
        """Counts one training minibatch, given its summed loss and metric."""
        if self._training.add(samples, loss, metric):
            self.on_write_training_update(*self._training.take_window())
        self.on_training_update_end()

    def update_test(self, samples: int, metric: float) -> None:
        """Counts one test minibatch, given its summed metric."""
        if self._test.add(samples, 0.0, metric):
            sample_range, updates, _, metrics = self._test.take_window()
            self.on_write_test_update(sample_range, updates, metrics)

    def update_distributed_sync(self, samples: int) -> None:
        """Counts one synchronisation between workers."""
        if self._sync.add(samples, 0.0, 0.0):
            sample_range, updates, _, metrics = self._sync.take_window()
            self.on_write_distributed_sync_update(sample_range, updates, metrics)

    def write_training_summary(self) -> None:
        """Reports the training since the last summary."""
        self.on_write_training_summary(*self._training.take_summary())

    def write_test_summary(self) -> None:
        """Reports the testing since the last summary."""
        samples, updates, summaries, _, metric, milliseconds = self._test.take_summary()
        self.on_write_test_summary(samples, updates, summaries, metric, milliseconds)

    def total_training_updates(self) -> int:
        """The number of training minibatches ever counted."""
        return self._training.all_updates

    def total_test_updates(self) -> int:
        """The number of test minibatches ever counted."""
        return self._test.all_updates

    def write(self, key: str, value: float) -> None:
        """Called with a named value, such as a new learning rate."""

    def on_write_training_update(
        self, samples: Counts, updates: Counts, aggregate_loss: Sums, aggregate_metric: Sums
    ) -> None:
        """Called when a report is due. Each argument is a running total, at the previous report and now."""

    def on_write_test_update(self, samples: Counts, updates: Counts, aggregate_metric: Sums) -> None:
        """Like `on_write_training_update`, for testing."""

    def on_write_distributed_sync_update(self, samples: Counts, updates: Counts, aggregate_metric: Sums) -> None:
        """Like `on_write_training_update`, for synchronisations."""

    def on_training_update_end(self) -> None:
        """Called after every training minibatch."""

    def on_write_training_summary(
        self,
        samples: int,
        updates: int,
        summaries: int,
        aggregate_loss: float,
        aggregate_metric: float,
        elapsed_milliseconds: float,
    ) -> None:
        """Called with the totals of an epoch. `summaries` counts epochs from 1."""

    def on_write_test_summary(
        self, samples: int, updates: int, summaries: int, aggregate_metric: float, elapsed_milliseconds: float
    ) -> None:
        """Like `on_write_training_summary`, for testing."""
