"""The inference workloads in ONNX Runtime: PyTorch's models, exported, with the buffers bound once."""

import os
import subprocess
import sys
import tempfile

import numpy as np
import onnxruntime
from workloads import plain_form

convert = plain_form
OPTIONS = onnxruntime.SessionOptions()
FOLDER = tempfile.TemporaryDirectory()
PATH = os.path.join(FOLDER.name, "model.onnx")


def variants(kind, sizes):
    """Exports the model too: in a process of its own, which keeps PyTorch out of the peak memory."""
    if not sizes.get("inference"):
        return []
    script = f"import on_torch; on_torch.export({kind!r}, {sizes!r}, {PATH!r})"
    subprocess.run([sys.executable, "-c", script], cwd=os.path.dirname(__file__), check=True)
    return [{}]


def use_threads(count):
    OPTIONS.intra_op_num_threads = count


def resnet(**_):
    model = onnxruntime.InferenceSession(PATH, OPTIONS)
    return lambda x, _: model.run(None, {"x": x})


def stream(inputs, cells, outputs, **_):
    model = onnxruntime.InferenceSession(PATH, OPTIONS)
    x = np.zeros((1, inputs), np.float32)
    states = [[np.zeros((1, size), np.float32) for size in (outputs, cells)] for _ in range(2)]
    turns = []
    for old, new in (states, states[::-1]):
        binding = model.io_binding()
        for name, array in zip("xhc", [x, *old]):
            binding.bind_ortvalue_input(name, onnxruntime.OrtValue.ortvalue_from_numpy(array))
        for output, array in zip(model.get_outputs(), new):
            binding.bind_ortvalue_output(output.name, onnxruntime.OrtValue.ortvalue_from_numpy(array))
        turns.append((binding, new))

    def step(frame):
        x[...] = frame
        binding, state = turns[0]
        model.run_with_iobinding(binding)
        turns.reverse()
        return state[0]

    return step
