"""The lines here are as CNTK 2.7 prints them."""

import re
import struct

import numpy as np
import pytest

import cntk as C
from cntk.logging import ProgressPrinter, TensorBoardProgressWriter, TrainingSummaryProgressCallback


def report(writer, minibatches=4):
    for number in range(1, minibatches + 1):
        writer.update_training(10, 10.0 * number, 1.0 * number)
    writer.write_training_summary()
    writer.update_test(8, 2.0)
    writer.write_test_summary()


def lines(text):
    return re.sub(r" \S+s \(.* samples/s\)", " TIME", text).splitlines()


def test_lines_by_frequency(capsys):
    report(ProgressPrinter(3, first=1, tag="Run", num_epochs=5, test_freq=1))
    assert lines(capsys.readouterr().out) == [
        " Minibatch[   1-   1]: loss = 1.000000 * 10, metric = 10.00% * 10;",
        " Minibatch[   2-   3]: loss = 2.500000 * 20, metric = 25.00% * 20;",
        "Finished Epoch[1 of 5]: [Run] loss = 2.500000 * 40, metric = 25.00% * 40 TIME;",
        " Evaluation Minibatch[   1-   1]: metric = 25.00% * 8;",
        "Finished Evaluation [1]: Minibatch[1-1]: metric = 25.00% * 8;",
    ]


def test_table_at_doubling_intervals(capsys):
    report(ProgressPrinter(0, metric_is_pct=False), 7)
    assert lines(capsys.readouterr().out)[3:] == [
        "        1          1        0.1        0.1            10",
        "        2        2.5        0.2       0.25            30",
        "        4        5.5        0.4       0.55            70",
        "Finished Evaluation [1]: Minibatch[1-1]: metric = 0.250000 * 8;",
    ]


def test_log_file(tmp_path, capsys):
    printer = ProgressPrinter(log_to_file=tmp_path / "log", rank=1, num_epochs=2)
    printer.write("größe", 3)
    printer.end_progress_print("done")
    assert capsys.readouterr().out == f"Redirecting log to file {tmp_path / 'logrank1'}\n"
    assert (tmp_path / "logrank1").read_text("utf-8").splitlines()[-4:] == [
        "CNTKCommandTrainBegin: train",
        "größe: 3",
        "CNTKCommandTrainEnd: train",
        "done",
    ]


def test_feeding_a_printer_by_hand(capsys):
    printer = ProgressPrinter(2)
    with pytest.deprecated_call():
        for loss in (1, 3, 8):
            printer.update(loss, 5)
        assert (printer.avg_loss_since_last(), printer.avg_loss_since_start()) == (8, 4)
        assert printer.epoch_summary() == (4, 0, 15)
    assert lines(capsys.readouterr().out) == [
        " Minibatch[   1-   2]: loss = 2.000000 * 10;",
        "Finished Epoch[1]: loss = 4.000000 * 15 TIME;",
    ]


def test_a_trainer_reports_to_its_writers(capsys):
    x, weight, epochs = C.input_variable(1), C.parameter(1, init=1), []
    writers = [ProgressPrinter(1), TrainingSummaryProgressCallback(2, lambda *summary: epochs.append(summary))]
    trainer = C.Trainer(None, (x * weight, x / 4), C.sgd([weight], 0.5), writers)
    trainer.train_minibatch([[1], [3]])
    trainer.summarize_training_progress()
    assert epochs == [(0, 4, 1, 2)]
    assert lines(capsys.readouterr().out)[:2] == [
        "Learning rate per minibatch: 0.5",
        " Minibatch[   1-   1]: loss = 2.000000 * 2, metric = 50.00% * 2;",
    ]


def test_number_of_parameters(capsys):
    layer = C.layers.Dense(3)
    C.logging.log_number_of_parameters(layer)
    C.logging.log_number_of_parameters(layer(C.input_variable(4)))
    assert lines(capsys.readouterr().out) == [
        "Training so far unspecified number of parameters in 2 parameter tensors.",
        "Training 15 parameters in 2 parameter tensors.",
    ]


def events_in(folder):
    """Each record is a length, its checksum, an event and its checksum."""
    from tensorboardX.proto.event_pb2 import Event

    (path,) = folder.iterdir()
    with path.open("rb") as file:
        while head := file.read(12):
            yield Event.FromString(file.read(struct.unpack("<QI", head)[0] + 4)[:-4])


def test_tensorboard(tmp_path):
    graph_pb2 = pytest.importorskip("tensorboardX.proto.graph_pb2")
    image = C.input_variable((1, 2, 2), name="image")
    writer = TensorBoardProgressWriter(2, tmp_path, model=C.layers.Dense(2, name="out")(image))
    report(writer)
    writer.write_image("seen", {image: np.zeros((1, 1, 2, 2))}, 7)
    writer.close()

    events = list(events_in(tmp_path))
    points = [(value.tag, event.step, value.simple_value) for event in events for value in event.summary.value]
    assert [point[1:] for point in points if point[0] == "minibatch/avg_loss"] == [(2, 1.5), (4, 3.5)]
    assert {("summary/avg_loss", 1, 2.5), ("minibatch/test_avg_metric", 4, 0.25), ("seen/image/0", 7, 0)} < set(points)
    (graph,) = (graph_pb2.GraphDef.FromString(event.graph_def) for event in events if event.graph_def)
    dense, *leaves = graph.node
    assert (dense.op, list(dense.input)) == ("Dense", [leaf.name for leaf in leaves])
    with pytest.raises(RuntimeError, match="closed"):
        writer.write_value("late", 1, 1)


def test_only_the_first_rank_writes_events(tmp_path):
    report(TensorBoardProgressWriter(1, tmp_path, rank=1))
    assert not list(tmp_path.iterdir())
