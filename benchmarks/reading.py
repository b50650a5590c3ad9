"""Times a sweep over dense and sparse CTF, and measures the memory that it takes.

    python benchmarks/reading.py [PYTHON OF THE REAL CNTK] [--megabytes 100] [--only speed|memory]

Each sweep runs in a fresh process, and counts from creating the source to its last minibatch. The file must suit
Python 3.6, which the real CNTK needs.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time

import numpy as np

STREAMS = {"dense": {"x": (300, False), "y": (10, False)}, "sparse": {"x": (50000, True), "y": (128, True)}}


def write(path, kind, megabytes):
    """Dense samples of 300 numbers, or sentences of 5 to 24 tagged words."""
    rng, size, id = np.random.RandomState(0), 0, 0
    if kind == "dense":
        rows = [" ".join(f"{value:.5f}" for value in row) for row in rng.randn(500, 300)]
        templates = [f"|y {' '.join(map(str, np.eye(10, dtype=int)[rng.randint(10)]))} |x {row}\n" for row in rows]
    else:
        sentences = [rng.randint((50000, 128), size=(length, 2)) for length in rng.randint(5, 25, 500)]
        templates = ["".join(f"@ |x {word}:1 |y {tag}:1\n" for word, tag in sentence) for sentence in sentences]
    with open(path, "w") as file:
        while size < megabytes * 1e6:
            size += file.write(templates[id % len(templates)].replace("@", str(id)))
            id += 1


def sweep(path, kind, window):
    """Prints the seconds, the samples, and the peak memory in megabytes."""
    import resource

    import cntk as C

    streams = {name: C.io.StreamDef(name, dim, is_sparse) for name, (dim, is_sparse) in STREAMS[kind].items()}
    start, samples = time.perf_counter(), 0
    deserializer = C.io.CTFDeserializer(path, streams)
    source = C.io.MinibatchSource(deserializer, max_sweeps=1, randomization_window_in_chunks=int(window))
    x = source.streams.x
    minibatch = source.next_minibatch(256)
    while minibatch:
        samples += minibatch[x].num_samples
        minibatch = source.next_minibatch(256)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    print(time.perf_counter() - start, samples, peak)


def measure(python, path, kind, window):
    output = subprocess.check_output([python, __file__, "--sweep", path, kind, str(window)])
    return [float(word) for word in output.split()[-3:]]


def compare_speed(pythons, path, kind, megabytes):
    write(path, kind, megabytes)
    for order, window in (("in order", 0), ("shuffled", 128)):
        runs = {name: min(measure(python, path, kind, window) for _ in range(2)) for name, python in pythons.items()}
        assert len({samples for _, samples, _ in runs.values()}) == 1, "the readers disagree"
        rates = [f"{name} {megabytes / seconds:5.0f} MB/s" for name, (seconds, _, _) in runs.items()]
        ratio = [f"{runs['CNTK'][0] / runs['Reknit'][0]:.1f}x"] if "CNTK" in runs else []
        print(f"{kind:6} {order}", *rates, *ratio, sep="   ")


def compare_memory(path, kind, megabytes):
    for size in (megabytes, 10 * megabytes):
        write(path, kind, size)
        print(f"{kind:6} {size:5} MB, a window of one chunk: peak {measure(sys.executable, path, kind, 1)[2]:.0f} MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cntk_python", nargs="?")
    parser.add_argument("--megabytes", type=int, default=100)
    parser.add_argument("--only", choices=["speed", "memory"])
    parser.add_argument("--sweep", nargs=3, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.sweep:
        return sweep(*args.sweep)
    pythons = {"Reknit": sys.executable, **({"CNTK": args.cntk_python} if args.cntk_python else {})}
    with tempfile.TemporaryDirectory() as folder:
        for kind in STREAMS:
            if args.only != "memory":
                compare_speed(pythons, os.path.join(folder, "data.ctf"), kind, args.megabytes)
            if args.only != "speed":
                compare_memory(os.path.join(folder, "data.ctf"), kind, args.megabytes)


if __name__ == "__main__":
    main()
