"""Times Reknit beside CNTK, PyTorch, JAX and ONNX Runtime, checks its results, and prints Markdown tables."""

import argparse
import functools
import json
import os
import subprocess
import sys
from pathlib import Path

import machine
import networks
import numpy as np
import workloads

from reknit.codegen.target import host_levels

#: option: (column, module)
LIBRARIES = {
    "reknit": ("Reknit", "on_cntk"),
    "cntk": ("CNTK", "on_cntk"),
    "torch": ("PyTorch", "on_torch"),
    "jax": ("JAX", "on_jax"),
    "onnxruntime": ("ONNX Runtime", "on_onnxruntime"),
}
AVX2_ONLY = {
    "REKNIT_TARGET": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}
#: The peers allocate at each step, and glibc would hand those pages back to the system each time.
KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 32)}
#: Rounding moves a few inputs of ReLU across zero, which changes whole terms of a gradient.
TOLERANCE = 0.01
#: Weights beyond this size come from memory at each step.
CACHE_BYTES = 128 << 20
peak_operations = functools.cache(machine.operations_per_second)
peak_bytes = functools.cache(machine.bytes_per_second)


@functools.cache
def worker(python, library, avx2):
    command = [python, str(Path(__file__).with_name("measure.py")), LIBRARIES[library][1]]
    environment = {**os.environ, **(AVX2_ONLY if avx2 else {}), **({} if library == "reknit" else KEEP_MEMORY)}
    if library == "torch":
        environment["OMP_PROC_BIND"] = "true"  # or its threads may start on one core, and spin there
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment)


def ask(options, library, job, group, name, *arguments):
    python = options.cntk if library == "cntk" else sys.executable
    process = worker(python, library, "avx2" in workloads.SETS[group][name][1])
    print(json.dumps([job, group, name, *arguments]), file=process.stdin, flush=True)
    answer = process.stdout.readline()
    if not answer:
        sys.exit(f"{library} stopped: install it, or leave it out with --libraries")
    if options.verbose or '"error"' in answer:
        print(name, library, answer, end="", file=sys.stderr)
    return json.loads(answer)


def best_trial(options, library, group, name):
    """Reknit keeps its defaults, and a peer gets the best of its variants and thread counts. None if none ran."""
    threads = [None] if library == "reknit" else sorted({machine.usable_cores(), 1}, reverse=True)
    trials = ask(options, library, "time", group, name, threads, options.seconds)
    return fastest(trials)


def fastest(trials):
    return min(filter(None, trials), key=lambda trial: trial.get("seconds", np.inf), default=None)


def best_trials(options, group, name):
    """The libraries take turns, so that a slow spell of the machine does not fall on one alone."""
    rounds = [[best_trial(options, x, group, name) for x in options.libraries] for _ in range(options.rounds)]
    return dict(zip(options.libraries, map(fastest, zip(*rounds))))


def least_seconds(kind, sizes):
    """A step at the machine's peak: its products or, if the weights outgrow the caches, one update of them."""
    operations = networks.operations(kind, sizes, workloads.minibatches(kind, sizes))
    width = np.dtype(sizes.get("dtype", "float32")).itemsize
    seconds = operations / peak_operations("avx2" in sizes and "avx512" in host_levels()) * width / 4
    weights = width * np.dot(sizes["widths"][1:], sizes["widths"][:-1]) if kind == "mlp" else 0
    return max(seconds, weights / peak_bytes()) if weights > CACHE_BYTES else seconds


def duration(seconds):
    return f"{seconds * 1e6:.3g} µs" if seconds < 0.9995e-3 else f"{float(f'{seconds * 1e3:.3g}'):g} ms"


def summary(trial):
    if trial is None or "error" in trial:
        return "fails" if trial else "-"
    return f"{duration(trial['seconds'])}, {trial['bytes'] / 1e6:.0f} MB"


def print_row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def report(options, group, name):
    """Prints a workload's row. Returns whether Reknit, if it was chosen, ran and agreed with its reference."""
    trials = best_trials(options, group, name)
    times = {library: trial["seconds"] for library, trial in trials.items() if trial and "seconds" in trial}
    ours, verdict, difference = times.pop("reknit", None), ["-"] * 3, 0
    if ours:
        verdict[1] = f"{least_seconds(*workloads.SETS[group][name]) / ours:.0%}"
        if times:
            verdict[0] = f"**{min(times.values()) / ours:.2f}x**"
        if options.check:
            difference = ask(options, "reknit", "check", group, name).get("difference", np.nan)
            verdict[2] = f"{difference:.0e}" + ("" if difference < TOLERANCE else " **wrong**")
    print_row(name, *map(summary, trials.values()), *verdict)
    return difference < TOLERANCE and (ours is not None or "reknit" not in trials)


def parse_options():
    names = list(dict.fromkeys(name for group in workloads.SETS.values() for name in group))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=workloads.SETS, default=list(workloads.SETS))
    parser.add_argument("--workloads", nargs="+", choices=names, default=names, metavar="NAME", help=", ".join(names))
    parser.add_argument("--libraries", nargs="+", choices=LIBRARIES, help="default: all, but CNTK only with --cntk")
    parser.add_argument("--cntk", metavar="PYTHON", help="the Python that has the real CNTK")
    parser.add_argument("--seconds", type=float, default=0.4, help="how long to time each trial")
    parser.add_argument("--rounds", type=int, default=1, help="how often to time each library; its best counts")
    parser.add_argument("--no-check", dest="check", action="store_false", help="skip the check of Reknit's results")
    parser.add_argument("--verbose", action="store_true", help="print every trial")
    options = parser.parse_args()
    options.libraries = options.libraries or [library for library in LIBRARIES if library != "cntk" or options.cntk]
    if "cntk" in options.libraries and not options.cntk:
        parser.error("the library cntk needs --cntk")
    return options


def main():
    options, passed = parse_options(), []
    print(f"Peak on {machine.usable_cores()} cores: {peak_operations(False) / 1e9:.0f} GFLOP/s.")
    columns = [*(LIBRARIES[library][0] for library in options.libraries), "Ratio", "Of peak", "Difference"]
    for group in options.sets:
        if names := [name for name in workloads.SETS[group] if name in options.workloads]:
            print()
            print_row(group.capitalize(), *columns)
            print_row("---", *["--:"] * len(columns))
            passed += [report(options, group, name) for name in names]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
