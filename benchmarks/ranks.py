"""Data-parallel training on `tagger`: several ranks with a core each against one, with 64 sequences per rank.

    python benchmarks/ranks.py [--ranks 2] [--rounds 10]

The methods take turns at each step, so that a noisy machine slows them alike. Figures are medians over the rounds.
"""

import argparse
import itertools
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import time

import numpy as np
import on_cntk
import workloads

import cntk as C
from cntk.workers import world

SEQUENCES = 64
METHODS = {
    "data parallel": C.data_parallel_distributed_learner,
    "data parallel, 1 bit": lambda learner: C.data_parallel_distributed_learner(learner, num_quantization_bits=1),
    "block momentum": lambda learner: C.block_momentum_distributed_learner(learner, 12_000 * world().size),
}


def tagger(distribute):
    """The workload's step, with its learner wrapped."""
    plain = on_cntk.LEARNERS["sgd"]
    on_cntk.LEARNERS["sgd"] = lambda parameters: distribute(plain(parameters))
    step = on_cntk.tagger(**workloads.TAGGER)
    on_cntk.LEARNERS["sgd"] = plain
    return step


def measure(rounds):
    """Runs on every rank. Rank 0 prints the seconds of each method, and the sizes of a step."""
    rank, ranks = world().rank, world().size
    whole = workloads.minibatches("tagger", {**workloads.TAGGER, "batch": SEQUENCES * ranks})
    shares = [[stream[rank::ranks] for stream in batch] for batch in whole]
    alone, steps = tagger(lambda learner: learner), {name: tagger(method) for name, method in METHODS.items()}
    table = next(p for p in alone.model.parameters if p.shape[0] == workloads.TAGGER["words"])
    dense = np.zeros(sum(p.value.size for p in alone.model.parameters) - table.value.size, np.float32)

    steps |= {"one rank": lambda *share: rank or alone(*share), "no exchange": alone}
    steps |= {"meeting": lambda *_: None, "sum": lambda *_: world().add(dense)}

    def one_round():
        times = dict.fromkeys(steps, 0.0)
        for share, (name, step) in itertools.product(shares, steps.items()):
            world().wait("starts a step")
            start = time.perf_counter()
            step(*share)
            world().wait("ends a step")
            times[name] += (time.perf_counter() - start) / len(shares)
        return times

    _, *timed = (one_round() for _ in range(1 + rounds))
    frames = np.array(world().gather("reports", [sum(map(len, tags)) for _, tags in shares]))
    words = np.mean([len(np.unique(np.concatenate([x.indices for x in sentences]))) for sentences, _ in whole])
    if rank == 0:
        sizes = {"own": frames[0].mean(), "all": frames.sum(axis=0).mean(), "longest": frames.max(axis=0).mean()}
        sizes |= {"dense": dense.nbytes, "sparse": words * (table.shape[1] + 1) * 4}
        print(json.dumps([{name: np.median([times[name] for times in timed]) for name in timed[0]}, sizes]))


def report(ranks, seconds, sizes):
    base = sizes["own"] / seconds["one rank"]
    print("| Method | Ranks | ms per step | Frames per second | Speed-up |\n|---|---|---|---|---|")
    print(f"| one rank | 1 | {1e3 * seconds['one rank']:.1f} | {base:,.0f} | 1.00 |")
    for name in ["no exchange", *METHODS]:
        speed = sizes["all"] / seconds[name]
        print(f"| {name} | {ranks} | {1e3 * seconds[name]:.1f} | {speed:,.0f} | {speed / base:.2f} |")
    print(f"\nThe largest share of a step is {sizes['longest'] * ranks / sizes['all']:.3f} times the mean.")
    print(f"A step has {sizes['dense'] / 1e6:.2f} MB of dense gradients and {sizes['sparse'] / 1e6:.2f} MB of rows.")
    print(f"Adding up the dense ones: {1e3 * seconds['sum']:.2f} ms. A meeting: {1e6 * seconds['meeting']:.0f} us.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.inside:
        measure(options.rounds)
        return
    mpiexec = shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or "mpiexec"
    script = [sys.executable, __file__, "--inside", f"--rounds={options.rounds}"]
    command = [mpiexec, "-bind-to", "core", "-n", str(options.ranks), *script]
    output = subprocess.check_output(command, env={**os.environ, "REKNIT_THREADS": "1"})
    report(options.ranks, *json.loads(output))


if __name__ == "__main__":
    main()
