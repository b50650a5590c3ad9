"""The workloads' sizes and data, and the clock. It runs on Python 3.6 too, for the real CNTK."""

import itertools
import time

import numpy as np
import scipy.sparse

#: name: (kind, its sizes)
MAIN = {
    "online": ("mlp", {"widths": (64, 128, 128, 10), "batch": 1}),
    "online_wide": ("mlp", {"widths": (15960, 4096, 4096, 11900), "batch": 1}),
    "mlp": ("mlp", {"widths": (784, 400, 400, 10), "batch": 64, "learner": "adam"}),
    "tagger": ("tagger", {"words": 943, "embedding": 150, "cells": 300, "tags": 129, "batch": 32, "lengths": (5, 45)}),
    "cell": ("cell", {"inputs": 80, "cells": 256, "outputs": 128, "batch": 16, "lengths": (20, 100)}),
    "stream": ("stream", {"inputs": 40, "cells": 128, "outputs": 64}),
    "conv": ("conv", {"image": (3, 32, 32), "maps": (32, 64, 64), "classes": 10, "batch": 32}),
    "sparse": ("sparse", {"widths": (1000000, 32, 2), "entries": 40, "batch": 32}),
}
ODD = {
    "online": ("mlp", {"widths": (37, 90, 150, 7), "batch": 1}),
    "online_wide": ("mlp", {"widths": (9001, 5003, 3001, 7777), "batch": 1}),
    "mlp": ("mlp", {"widths": (601, 333, 517, 13), "batch": 50, "learner": "adam"}),
    "tagger": ("tagger", {"words": 2001, "embedding": 37, "cells": 190, "tags": 61, "batch": 50, "lengths": (3, 31)}),
    "cell": ("cell", {"inputs": 37, "cells": 90, "outputs": 53, "batch": 21, "lengths": (11, 77)}),
    "stream": ("stream", {"inputs": 37, "cells": 90, "outputs": 53}),
    "conv": ("conv", {"image": (3, 28, 36), "maps": (24, 40, 72), "classes": 7, "batch": 50}),
    "sparse": ("sparse", {"widths": (300007, 45, 3), "entries": 27, "batch": 50}),
}
#: Steps cycle through this many minibatches, so that no peer's data stays in its cache.
MINIBATCHES = 8
RATE = 0.001


def dense(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


def one_hot(rng, rows, classes):
    return (rng.randint(classes, size=(rows, 1)) == np.arange(classes)).astype(np.float32)


def csr(rng, rows, width, entries):
    columns = np.concatenate([np.sort(rng.choice(width // entries, entries)) * entries + np.arange(entries) for _ in range(rows)])
    starts = np.arange(rows + 1) * entries
    return scipy.sparse.csr_matrix((np.ones(len(columns), np.float32), columns, starts), (rows, width))


def minibatches(kind, sizes):
    """Pairs of features and targets: arrays or CSR matrices, in a list where there are sequences."""
    rng, batch = np.random.RandomState(0), sizes.get("batch", 1)

    def one():
        lengths = rng.randint(sizes["lengths"][0], sizes["lengths"][1] + 1, batch) if "lengths" in sizes else None
        if kind == "mlp":
            return dense(rng, batch, sizes["widths"][0]), one_hot(rng, batch, sizes["widths"][-1])
        if kind == "sparse":
            return csr(rng, batch, sizes["widths"][0], sizes["entries"]), one_hot(rng, batch, sizes["widths"][-1])
        if kind == "conv":
            return dense(rng, batch, *sizes["image"]), one_hot(rng, batch, sizes["classes"])
        if kind == "tagger":
            return [csr(rng, n, sizes["words"], 1) for n in lengths], [one_hot(rng, n, sizes["tags"]) for n in lengths]
        if kind == "cell":
            return tuple([dense(rng, n, sizes[name]) for n in lengths] for name in ("inputs", "outputs"))
        return dense(rng, 1, 1, sizes["inputs"]), None

    return [one() for _ in range(MINIBATCHES * (16 if kind == "sparse" else 1))]


def seconds_per_step(step, batches, budget=1.0):
    """The median over rounds, each of which goes through all minibatches, after one round to warm up."""

    def timed(rounds):
        start = time.perf_counter()
        for batch in itertools.chain.from_iterable([batches] * rounds):
            step(*batch)
        return (time.perf_counter() - start) / rounds

    timed(1)
    once = timed(1)
    rounds = max(1, int(0.02 / once))
    return float(np.median([timed(rounds) for _ in range(max(3, int(budget / (rounds * once))))])) / len(batches)
