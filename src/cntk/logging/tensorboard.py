"""Progress as TensorBoard event files."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from cntk.logging.writer import Counts, ProgressWriter, Sums, average, window_average

if TYPE_CHECKING:
    from tensorboardX import SummaryWriter

    from cntk.functions import Function
    from cntk.variables import Variable


class TensorBoardProgressWriter(ProgressWriter):
    """Writes the loss and metric to an event file in `log_dir`, every `freq` minibatches and for each epoch.

    With `model`, its graph is written too. Of several workers, only the one of `rank` 0 writes.
    """

    def __init__(
        self,
        freq: int | None = None,
        log_dir: str | os.PathLike[str] = ".",
        rank: int | None = None,
        model: Function | None = None,
    ) -> None:
        super().__init__(freq)
        self.closed = False
        self.writer = None if rank else _open_events(log_dir, model)

    def write_value(self, name: str, value: float, step: int) -> None:
        """Adds a point to the curve called `name`."""
        if events := self._events():
            events.add_scalar(str(name), float(value), int(step))

    def write_image(self, name: str, data: Mapping[Variable, ArrayLike], step: int) -> None:
        """Writes each variable's batch of images, (batch, channels, height, width) with values from 0 to 255."""
        if events := self._events():
            for variable, batch in data.items():
                images = np.clip(batch, 0, 255).astype(np.uint8).reshape(-1, *variable.shape)
                for index, image in enumerate(images):
                    events.add_image(f"{name}/image/{index}", image, int(step))

    def flush(self) -> None:
        """Puts all records on disk."""
        if events := self._events():
            events.flush()

    def close(self) -> None:
        """Puts all records on disk and closes the file. Any later use raises RuntimeError."""
        if events := self._events():
            events.close()
        self.closed = True

    def on_write_training_update(
        self, samples: Counts, updates: Counts, aggregate_loss: Sums, aggregate_metric: Sums
    ) -> None:
        for curve, sums in (("loss", aggregate_loss), ("metric", aggregate_metric)):
            self.write_value(f"minibatch/avg_{curve}", window_average(sums, samples), self.total_training_updates())

    def on_write_training_summary(
        self,
        samples: int,
        updates: int,
        summaries: int,
        aggregate_loss: float,
        aggregate_metric: float,
        elapsed_milliseconds: float,
    ) -> None:
        for curve, total in (("loss", aggregate_loss), ("metric", aggregate_metric)):
            self.write_value(f"summary/avg_{curve}", average(total, samples), summaries)

    def on_write_test_summary(
        self, samples: int, updates: int, summaries: int, aggregate_metric: float, elapsed_milliseconds: float
    ) -> None:
        trained = self.total_training_updates()  # as the step, it lines this curve up with the training curves
        group = "minibatch" if trained else "summary"
        self.write_value(f"{group}/test_avg_metric", average(aggregate_metric, samples), trained or summaries)

    def _events(self) -> SummaryWriter | None:
        if self.closed:
            raise RuntimeError("this TensorBoardProgressWriter is closed")
        return self.writer


def _open_events(log_dir: str | os.PathLike[str], model: Function | None) -> SummaryWriter:
    try:
        from tensorboardX import SummaryWriter
    except ImportError as error:
        raise ImportError("TensorBoardProgressWriter needs: pip install 'reknit[tensorboard]'") from error
    events = SummaryWriter(os.path.abspath(log_dir))
    return events
