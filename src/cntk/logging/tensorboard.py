"""Progress as TensorBoard event files."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from cntk.functions import Function
from cntk.logging.graph import depth_first_search
from cntk.logging.writer import Counts, ProgressWriter, Sums, average, window_average
from cntk.variables import Variable
from reknit.extras import needing

if TYPE_CHECKING:
    from tensorboardX import SummaryWriter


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
    with needing("tensorboard", "TensorBoardProgressWriter"):
        from tensorboardX import SummaryWriter
    events = SummaryWriter(os.path.abspath(log_dir))  # absolute, or it would take some names for cloud addresses
    if model is not None:
        events.file_writer.add_event(_graph_event(model))
    return events


def _graph_event(model: Function) -> object:
    """The graph, with blocks folded, as TensorBoard stores one."""
    from tensorboardX.proto import event_pb2, graph_pb2

    def title(part: Function | Variable) -> str:
        if isinstance(part, Variable) and part.is_output:
            part = part.owner
        return re.sub(r"\W", "_", f"{part.name}_{part.uid}" if part.name else part.uid)

    graph = graph_pb2.GraphDef()
    for part in depth_first_search(model, lambda part: True):
        if isinstance(part, Variable):
            node, values = graph.node.add(name=title(part), op=part.kind), [part]
        else:
            node = graph.node.add(name=title(part), op=part.op_name, input=map(title, part.inputs))
            values = part.outputs
        for value in values:
            node.attr["_output_shapes"].list.shape.add(dim=[{"size": max(size, -1)} for size in value.shape])
    return event_pb2.Event(graph_def=graph.SerializeToString())
