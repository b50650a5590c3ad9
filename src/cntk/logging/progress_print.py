"""Progress as lines of text, in the format that CNTK's log parsers expect."""

from __future__ import annotations

import math
import os
import time
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

from cntk.logging.tensorboard import TensorBoardProgressWriter
from cntk.logging.writer import Counts, ProgressWriter, Sums, Tally, average, window_average

if TYPE_CHECKING:
    from cntk.functions import Function

__all__ = [
    "ProgressPrinter",
    "TensorBoardProgressWriter",
    "TrainingSummaryProgressCallback",
    "log_number_of_parameters",
]

_HEARTBEAT_SECONDS = 10
_TABLE_HEAD = f"""\
 average      since    average      since      examples
    loss       last     metric       last{"":14}
 {"-" * 54}"""


class _LastMinibatch(Protocol):
    @property
    def previous_minibatch_sample_count(self) -> int: ...
    @property
    def previous_minibatch_loss_average(self) -> float: ...
    @property
    def previous_minibatch_evaluation_average(self) -> float: ...


def _deprecated() -> None:
    warnings.warn("pass the ProgressPrinter to a Trainer instead of updating it", DeprecationWarning, stacklevel=3)


class ProgressPrinter(ProgressWriter):
    """Prints the loss and metric every `freq` minibatches, for the `first` ones, and for each epoch.

    `freq=0` prints a table at doubling intervals, and None only epochs; likewise for the `test_` and `distributed_`
    pairs. `tag` and `num_epochs` appear in epoch lines. `log_to_file` is a path to write to, with `rank` appended.
    `gen_heartbeat` prints a sign of life every ten seconds.
    """

    def __init__(
        self,
        freq: int | None = None,
        first: int = 0,
        tag: str = "",
        log_to_file: str | os.PathLike[str] | None = None,
        rank: int | None = None,
        gen_heartbeat: bool = False,
        num_epochs: int | None = None,
        test_freq: int | None = None,
        test_first: int = 0,
        metric_is_pct: bool = True,
        distributed_freq: int | None = None,
        distributed_first: int = 0,
    ) -> None:
        super().__init__(freq, first, test_freq, test_first, distributed_freq, distributed_first)
        self.freq, self.first, self.test_freq = self._training.frequency, first, self._test.frequency
        self.tag = f"[{tag}] " if tag else ""
        self.log_to_file = log_to_file
        self.gen_heartbeat = gen_heartbeat
        self.num_epochs = num_epochs
        self.metric_is_pct = metric_is_pct
        self._last_heartbeat = -math.inf
        self._by_hand = Tally(freq, first)  # what `update` was given, apart from what a trainer reports

        self.logfilename = None
        if log_to_file is not None:
            self.logfilename = os.fspath(log_to_file) + ("" if rank is None else f"rank{rank}")
            print(f"Redirecting log to file {self.logfilename}")
            epochs = 300 if num_epochs is None else num_epochs
            with open(self.logfilename, "w", encoding="utf-8") as file:
                print(self.logfilename, file=file)
                for section in ("train", "CNTKNoMoreCommands_Total"):
                    print(f"CNTKCommandTrainInfo: {section} : {epochs}", file=file)
                print("CNTKCommandTrainBegin: train", file=file)
        if freq == 0:
            self.log(_TABLE_HEAD)

    def log(self, message: str) -> None:
        """Adds a line to the log."""
        if self.logfilename is None:
            print(message)
        else:
            with open(self.logfilename, "a", encoding="utf-8") as file:
                print(message, file=file)

    def end_progress_print(self, msg: str = "") -> None:
        """Marks the end of training. `msg` goes only to a log file."""
        self.log("CNTKCommandTrainEnd: train")
        if msg and self.logfilename is not None:
            self.log(msg)

    def write(self, key: str, value: float) -> None:
        self.log(f"{key}: {value}")

    def on_training_update_end(self) -> None:
        if self.gen_heartbeat and time.monotonic() - self._last_heartbeat > _HEARTBEAT_SECONDS:
            print("PROGRESS: 0.00%")
            self._last_heartbeat = time.monotonic()

    def on_write_training_update(
        self, samples: Counts, updates: Counts, aggregate_loss: Sums, aggregate_metric: Sums | None
    ) -> None:
        self._log_window("", self.freq, samples, updates, aggregate_loss, aggregate_metric)

    def on_write_test_update(self, samples: Counts, updates: Counts, aggregate_metric: Sums) -> None:
        self._log_window("Evaluation ", self.test_freq, samples, updates, None, aggregate_metric)

    def on_write_distributed_sync_update(self, samples: Counts, updates: Counts, aggregate_metric: Sums) -> None:
        syncs, count = updates[1] - updates[0], samples[1] - samples[0]
        self.log(f"Distributed training: #Syncs elapsed = {syncs}, #Samples elapsed = {count}")

    def on_write_training_summary(
        self,
        samples: int,
        updates: int,
        summaries: int,
        aggregate_loss: float,
        aggregate_metric: float | None,
        elapsed_milliseconds: float,
    ) -> None:
        if self.freq == 0:
            return
        epoch = summaries if self.num_epochs is None else f"{summaries} of {self.num_epochs}"
        seconds = elapsed_milliseconds / 1000
        self.log(
            f"Finished Epoch[{epoch}]: {self.tag}{self._averages(samples, aggregate_loss, aggregate_metric)} "
            f"{seconds:.3f}s ({average(samples, seconds):5.1f} samples/s);"
        )

    def on_write_test_summary(
        self, samples: int, updates: int, summaries: int, aggregate_metric: float, elapsed_milliseconds: float
    ) -> None:
        averages = self._averages(samples, None, aggregate_metric)
        self.log(f"Finished Evaluation [{summaries}]: Minibatch[1-{updates}]: {averages};")

    def _averages(self, samples: int, loss: float | None, metric: float | None) -> str:
        parts = [] if loss is None else [f"loss = {average(loss, samples):.6f}"]
        if metric is not None:
            parts.append(f"metric = {average(metric, samples):{'.2%' if self.metric_is_pct else '.6f'}}")
        return ", ".join(f"{part} * {samples}" for part in parts)

    def _log_window(self, title: str, frequency: int, samples: Counts, updates: Counts, *totals: Sums | None) -> None:
        if frequency == 0:
            cells = [
                f"{average(sums[1], samples[1]):8.3g}   {window_average(sums, samples):8.3g}" if sums else " " * 19
                for sums in totals
            ]
            self.log(f" {'   '.join(cells)}    {samples[1]:10d}")
        else:
            loss, metric = (sums[1] - sums[0] if sums else None for sums in totals)
            averages = self._averages(samples[1] - samples[0], loss, metric)
            self.log(f" {title}Minibatch[{updates[0] + 1:4d}-{updates[1]:4d}]: {averages};")

    # The older interface, in which a script feeds the printer itself.

    def update(self, loss: float, minibatch_size: int, metric: float | None = None) -> None:
        """Counts one minibatch, given its average loss and metric. Deprecated."""
        if not self.total_updates:
            _deprecated()
        due = self._by_hand.add(minibatch_size, loss * minibatch_size, (metric or 0.0) * minibatch_size)
        self.on_training_update_end()
        if due:
            samples, updates, losses, metrics = self._by_hand.take_window()
            self.on_write_training_update(samples, updates, losses, None if metric is None else metrics)

    def update_with_trainer(self, trainer: _LastMinibatch | None, with_metric: bool = False) -> None:
        """Counts the trainer's last minibatch. Deprecated."""
        if trainer is not None and (samples := trainer.previous_minibatch_sample_count):
            metric = trainer.previous_minibatch_evaluation_average if with_metric else None
            self.update(trainer.previous_minibatch_loss_average, samples, metric)

    def epoch_summary(self, with_metric: bool = False) -> tuple[float, float, int] | None:
        """Prints the epoch that `update` counted, and returns its loss, metric and sample count. Deprecated."""
        _deprecated()
        if self.freq == 0:  # the table runs on through the epochs
            self._by_hand.summaries += 1
            return None
        result = self._since_start()
        samples, updates, epoch, loss, metric, milliseconds = self._by_hand.take_summary()
        self.on_write_training_summary(samples, updates, epoch, loss, metric if with_metric else None, milliseconds)
        return result

    def reset_start(self) -> tuple[float, float, int]:
        """Returns the epoch's average loss, average metric and sample count, and clears them. Deprecated."""
        _deprecated()
        result = self._since_start()
        self._by_hand.restart()
        return result

    def reset_last(self) -> tuple[float, float, int]:
        """Like `reset_start`, for the minibatches since the last printed line. Deprecated."""
        _deprecated()
        result = self._since_last()
        self._by_hand.take_window()
        return result

    def avg_loss_since_start(self) -> float:
        """The average loss given to `update` in this epoch."""
        return self._since_start()[0]

    def avg_metric_since_start(self) -> float:
        """The average metric given to `update` in this epoch."""
        return self._since_start()[1]

    def avg_loss_since_last(self) -> float:
        """The average loss given to `update` since the last printed line."""
        return self._since_last()[0]

    def avg_metric_since_last(self) -> float:
        """The average metric given to `update` since the last printed line."""
        return self._since_last()[1]

    @property
    def samples_since_start(self) -> int:
        return self._by_hand.samples

    @property
    def total_updates(self) -> int:
        return self._by_hand.all_updates

    @property
    def epochs(self) -> int:
        return self._by_hand.summaries

    def _since_start(self) -> tuple[float, float, int]:
        return self._since(0, 0.0, 0.0)

    def _since_last(self) -> tuple[float, float, int]:
        samples, _, loss, metric = self._by_hand.written
        return self._since(samples, loss, metric)

    def _since(self, samples: int, loss: float, metric: float) -> tuple[float, float, int]:
        now = self._by_hand
        count = now.samples - samples
        return average(now.loss - loss, count), average(now.metric - metric, count), count


class TrainingSummaryProgressCallback(ProgressWriter):
    """Calls `callback(epoch index, summed loss, summed metric, samples)` after each epoch of `epoch_size` samples."""

    def __init__(self, epoch_size: int, callback: Callable[[int, float, float, int], object]) -> None:
        super().__init__()
        self._epoch_size = epoch_size
        self._callback = callback

    def on_write_training_summary(
        self,
        samples: int,
        updates: int,
        summaries: int,
        aggregate_loss: float,
        aggregate_metric: float,
        elapsed_milliseconds: float,
    ) -> None:
        self._callback(summaries - 1, aggregate_loss, aggregate_metric, samples)


def log_number_of_parameters(model: Function, trace_level: int = 0) -> None:
    """Prints how many numbers the model learns; with `trace_level` above 0, each parameter's shape too."""
    shapes = [parameter.shape for parameter in model.parameters]
    known = all(size >= 0 for shape in shapes for size in shape)
    total = sum(map(math.prod, shapes)) if known else "so far unspecified number of"
    print(f"Training {total} parameters in {len(shapes)} parameter tensors.")
    if trace_level > 0:
        print("", *(f"\t{shape}" for shape in shapes), sep="\n")
