"""Measures Reknit's start-up time, memory and sharing of cores, each in fresh processes, against their limits."""

import os
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np
import on_cntk
import workloads
from measure import peak_bytes

import cntk as C

FIRST_LSTM_STEP = """
import time, numpy as np, cntk as C
x, y = C.sequence.input_variable(20), C.input_variable(5)
z = C.layers.Dense(5)(C.layers.Fold(C.layers.LSTM(32))(x))
trainer = C.Trainer(z, (C.cross_entropy_with_softmax(z, y), None), [C.sgd(z.parameters, 0.1)])
trainer.train_minibatch({x: [np.ones((n, 20), "f") for n in range(5, 10)], y: np.eye(5, dtype="f")})
print(time.time())
"""


def built(name):
    kind, sizes = {**workloads.MAIN, **workloads.WIDE}[name]
    return getattr(on_cntk, kind)(**sizes), workloads.minibatches(kind, sizes)


def first_step(name):
    step, batches = built(name)
    step(*batches[0])
    return time.time()


def memory_over_weights(name):
    step, batches = built(name)
    for batch in batches * 3:
        step(*batch)
    return peak_bytes() / sum(4 * np.prod(parameter.shape) for parameter in step.model.parameters)


def megabytes_of_fold(frames):
    """Counted from after a short sequence, which loads the compiler."""
    x, data = C.sequence.input_variable(40), np.ones((frames, 40), np.float32)
    fold = C.layers.Fold(C.layers.LSTM(256))(x)
    fold.eval({x: [data[:10]]})
    before = peak_bytes()
    fold.eval({x: [data]})
    return (peak_bytes() - before) / 1e6


def steps_per_second(name):
    """Over a second. It says when it is ready, and begins once its input is closed."""
    step, batches = built(name)
    for batch in batches:
        step(*batch)
    print(flush=True)
    sys.stdin.read()
    start, steps = time.time(), 0
    while time.time() < start + 1:
        step(*batches[steps % len(batches)])
        steps += 1
    return steps / (time.time() - start)


def launch(script, **environment):
    environment = {**os.environ, **environment}
    folder = os.path.dirname(os.path.abspath(__file__))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-c", script], cwd=folder, env=environment, **pipes)


def printing(function, *arguments):
    return f"import limits; print(limits.{function.__name__}(*{arguments!r}))"


def result(process):
    output = process.stdout.read()
    if process.wait():
        sys.exit("a measurement failed")
    return float(output)


def start_up(script):
    """Seconds from the start of a process to the time that it prints: with an empty kernel cache, then a warm one."""

    def seconds(cache):
        start = time.time()
        return result(launch(script, REKNIT_CACHE_DIR=cache)) - start

    with tempfile.TemporaryDirectory() as cache:
        return seconds(cache), statistics.median(seconds(cache) for _ in range(3))


def shared_speed(name):
    """The speed of the slower of two processes, in percent of that of one alone."""

    def slowest(count):
        processes = [launch(printing(steps_per_second, name)) for _ in range(count)]
        for process in processes:
            process.stdout.readline()
        for process in processes:
            process.stdin.close()
        return min(map(result, processes))

    return 100 * slowest(2) / slowest(1)


def measurements():
    """What was measured, its value and unit, and the range that it must lie in."""
    cold, warm = start_up(FIRST_LSTM_STEP)
    yield "Start to the first step of a small LSTM, empty kernel cache", cold, " s", (0, 1.5)
    yield "The same with a warm cache", warm, " s", (0, 0.6)
    cold, _ = start_up(printing(first_step, "resnet"))
    yield "Start to the first step of ResNet-20, empty kernel cache", cold, " s", (0, 5)
    ratio = result(launch(printing(memory_over_weights, "online_wide")))
    yield "Peak memory of `online_wide` over its weights", ratio, "x", (0, 1.3)
    added = result(launch(printing(megabytes_of_fold, 1_000_000)))
    yield "Memory that `Fold(LSTM(256))` adds to an input of 1,000,000 frames", added, " MB", (0, 50)
    for name in ("mlp", "tagger"):
        yield f"Speed of `{name}` beside a second such process", shared_speed(name), "%", (40, np.inf)


def main():
    print("| Measure | Reknit | Limit |\n| --- | --: | --: |")
    missed = False
    for what, value, unit, (least, most) in measurements():
        holds = least <= value < most
        limit = f"at least {least}" if least else f"under {most}"
        print(f"| {what} | {value:.3g}{unit}{'' if holds else ' **missed**'} | {limit}{unit} |", flush=True)
        missed |= not holds
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
