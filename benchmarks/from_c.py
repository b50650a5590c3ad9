"""Times the workloads `online` and `stream` as exported C models, beside run.py's peers, and checks their results."""

import ctypes
import sys
import tempfile
from pathlib import Path

import numpy as np
import on_cntk
import run
import workloads

import cntk as C
from cntk.capi import export, toolchain
from reknit.codegen.target import host_levels

#: column: target
TARGETS = {"C": None, **({"C, AVX2 only": "avx2"} if "avx512" in host_levels() else {})}
#: C makes this many rounds through the samples in one call, so that Python's share of the time is nothing.
ROUNDS = 200
#: All take turns, and each keeps its best, so that a slow spell of the machine favours none.
TURNS = 3


class Exported:
    """A workload's model, linked with the loop of from_c.c."""

    def __init__(self, model, batches, target, folder):
        learns = batches[0][1] is not None
        options = {"loss": "cross_entropy_with_softmax", "learner": f"sgd({workloads.RATE})"} if learns else {}
        _, code, alone = export(model, folder, target=target, **options)
        self.code_bytes = alone.stat().st_size - sum(x.value.nbytes for x in model.parameters)
        file, linking = toolchain.shared_library("steps")
        source = Path(__file__).resolve().with_suffix(".c")
        toolchain.compile_c(None, [*toolchain.FLAGS, "-I.", str(source), str(code), *linking, "-lm"], folder)
        self.library, self.handle = ctypes.CDLL(str(folder / file)), ctypes.c_void_p()
        self.library.cntk_last_error.restype = ctypes.c_char_p
        self.check(self.library.cntk_create(ctypes.byref(self.handle)))
        self.check(self.library.cntk_carry_state(self.handle, not learns))
        self.features = np.stack([features.ravel() for features, _ in batches])
        self.labels = np.concatenate([labels for _, labels in batches]).ctypes if learns else None
        self.predictions = np.empty((len(batches), *model.shape), np.float32)

    def check(self, status):
        if status:
            raise RuntimeError(self.library.cntk_last_error().decode())

    def steps(self, rounds):
        (samples, inputs), outputs = self.features.shape, self.predictions.shape[1]
        data = self.features.ctypes, inputs, self.labels, self.predictions.ctypes, outputs
        self.check(self.library.run_steps(self.handle, rounds, samples, *data))
        return self.predictions


def python_predictions(step, batches):
    """What the Python API predicts in the first round."""
    if batches[0][1] is None:
        return step.model.clone("share").eval([np.concatenate([frame[0] for frame, _ in batches])])[0]
    predictions = []
    for features, labels in batches:
        predictions.append(step.model.eval(features)[0])
        step(features, labels)
    return np.array(predictions)


def report(options, group, name, scratch):
    """Prints a workload's row. Returns whether C agreed with Python."""
    kind, sizes = workloads.SETS[group][name]
    C.cntk_py.reset_random_seed(1)
    step, batches = getattr(on_cntk, kind)(**sizes), workloads.minibatches(kind, sizes)
    models = [Exported(step.model, batches, x, Path(tempfile.mkdtemp(dir=scratch))) for x in TARGETS.values()]
    expected = python_predictions(step, batches)
    difference = max(np.abs(model.steps(1) - expected).max() for model in models)

    def in_c(model):
        return workloads.seconds_per_step(model.steps, [(ROUNDS,)], options.seconds) / ROUNDS / len(batches)

    def in_python(library):
        return (run.best_trial(options, library, group, name) or {}).get("seconds", np.inf)

    turns = [[*map(in_c, models), *map(in_python, options.libraries)] for _ in range(TURNS)]
    ours, theirs = np.split(np.min(turns, 0), [len(models)])
    times = {library: seconds if seconds < np.inf else None for library, seconds in zip(options.libraries, theirs)}
    best = min((seconds for library, seconds in times.items() if seconds and library != "reknit"), default=np.nan)
    run.print_row(
        f"{name}, {group}",
        *(f"{run.duration(seconds)}, **{best / seconds:.1f}x**" for seconds in ours),
        *(run.duration(seconds) if seconds else "-" for seconds in times.values()),
        f"{models[0].code_bytes / 1e3:.0f} KB",
        f"{difference:.0e}",
    )
    for model in models:
        model.library.cntk_free(model.handle)
    return difference < 1e-5


def main():
    options = run.parse_options()
    columns = [*TARGETS, *(run.LIBRARIES[library][0] for library in options.libraries), "Code", "Difference"]
    run.print_row("Workload", *columns)
    run.print_row("---", *["--:"] * len(columns))
    with tempfile.TemporaryDirectory() as scratch:
        passed = [
            report(options, group, name, scratch)
            for group in options.sets
            for name in ("online", "stream")
            if name in options.workloads and name in workloads.SETS[group]
        ]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
