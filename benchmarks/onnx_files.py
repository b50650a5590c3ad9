"""Times ONNX Runtime, on one thread, on Reknit's ONNX files and on PyTorch's exports of the same architectures."""

import functools
import tempfile
import timeit
from pathlib import Path

import networks
import numpy as np
import on_cntk
import on_torch
import onnxruntime
import torch
import workloads
from run import duration, print_row

import cntk as C

FRAMES, FEATURES, CELLS, BATCHES = 50, 64, 128, (1, 32)


def feed_forward(layers, shape):
    return on_cntk.apply(layers, C.input_variable(shape, name="x")), on_torch.sequential(layers), shape


def recurrent(unit, directions=1):
    x = C.sequence.input_variable(FEATURES, name="x")
    passes = [C.layers.Recurrence(getattr(C.layers, unit)(CELLS), n == 1)(x) for n in range(directions)]
    theirs = getattr(torch.nn, unit)(FEATURES, CELLS, batch_first=True, bidirectional=directions == 2)
    return C.splice(*passes) if directions == 2 else passes[0], theirs, (FRAMES, FEATURES)


def sessions(ours, theirs, shape, folder):
    paths = [str(folder / name) for name in ("reknit.onnx", "torch.onnx")]
    ours.save(paths[0], format=C.ModelFormat.ONNX)
    example, free = (torch.zeros(1, *shape),), {"x": {0: "batch"}}
    torch.onnx.export(theirs.eval(), example, paths[1], input_names=["x"], dynamic_axes=free, dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return [onnxruntime.InferenceSession(path, options) for path in paths]


def best_times(sessions, data):
    calls = [functools.partial(session.run, None, {"x": data}) for session in sessions]
    return np.min([[min(timeit.repeat(call, number=1, repeat=3)) for call in calls] for _ in range(10)], 0)


def main():
    models = {
        "mlp": feed_forward(networks.mlp(**workloads.MLP), workloads.MLP["widths"][:1]),
        "conv": feed_forward(networks.conv(**workloads.CONV), workloads.CONV["image"]),
        "resnet": feed_forward(networks.resnet(**workloads.IMAGES), workloads.IMAGES["image"]),
        "LSTM": recurrent("LSTM"),
        "Bidirectional LSTM": recurrent("LSTM", 2),
        "GRU": recurrent("GRU"),
    }
    print_row("Model", *(title for batch in BATCHES for title in (f"Batch of {batch}: Reknit", "PyTorch")))
    print_row("---", *["--:"] * 2 * len(BATCHES))
    for name, (ours, theirs, shape) in models.items():
        with tempfile.TemporaryDirectory() as folder:
            both = sessions(ours, theirs, shape, Path(folder))
        inputs = [np.random.default_rng(0).random((batch, *shape), np.float32) for batch in BATCHES]
        print_row(name, *(duration(seconds) for data in inputs for seconds in best_times(both, data)))


if __name__ == "__main__":
    main()
