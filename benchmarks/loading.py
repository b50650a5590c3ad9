"""Times the loading of a 500 MB model, and measures the memory that it takes.

    python benchmarks/loading.py [PYTHON OF THE REAL CNTK]

Each load runs in a fresh process. The file must suit Python 3.6, which the real CNTK needs.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time

import numpy as np

import cntk as C

MODELS = {"20 matrices": (20, 2500), "one matrix": (1, 11180)}


def write(path, name):
    layers, width = MODELS[name]
    model = C.input_variable(width)
    for _ in range(layers):
        model = C.times(model, C.parameter((width, width), init=0.5))
    model.save(path)


def load(path):
    start = time.perf_counter()
    C.load_model(path)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(time.perf_counter() - start, peak / (2**20 if sys.platform == "darwin" else 2**10))


def run(python, *arguments):
    return subprocess.check_output([python, __file__, *arguments], stderr=subprocess.DEVNULL).split()


def main(others):
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "model")
        for name in MODELS:
            run(sys.executable, "--write", path, name)
            for label, python in zip(("Reknit", "CNTK 2.7"), (sys.executable, *others)):
                seconds, memory = np.median(np.float64([run(python, "--load", path) for _ in range(3)]), axis=0)
                print(f"{name:12} {label:9} {seconds:5.2f} s {memory:6.0f} MiB")


if __name__ == "__main__":
    step = {"--write": write, "--load": load}.get("".join(sys.argv[1:2]))
    if step:
        step(*sys.argv[2:])
    else:
        main(sys.argv[1:])
