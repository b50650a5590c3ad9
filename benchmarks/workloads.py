"""The workloads' sizes and data, and the clock. It runs on Python 3.6 too, for the real CNTK."""

import os
import tempfile
import time

import numpy as np
import scipy.sparse

MLP = {"widths": (784, 400, 400, 10), "batch": 64}
TAGGER = {"words": 943, "embedding": 150, "cells": 300, "tags": 129, "batch": 32, "lengths": (5, 45)}
IMAGES = {"image": (3, 32, 32), "classes": 10, "batch": 32}
CONV = {**IMAGES, "maps": (32, 64, 64)}
LEARNERS = ("sgd", "momentum_sgd", "nesterov", "adagrad", "adadelta", "rmsprop", "fsadagrad", "adamax")

# fmt: off
#: name: (kind, its sizes)
MAIN = {
    "online": ("mlp", {"widths": (64, 128, 128, 10), "batch": 1}),
    "online_wide": ("mlp", {"widths": (15960, 4096, 4096, 11900), "batch": 1, "minibatches": 1}),
    "mlp": ("mlp", {**MLP, "learner": "adam"}),
    "tagger": ("tagger", TAGGER),
    "cell": ("cell", {"inputs": 80, "cells": 256, "outputs": 128, "batch": 16, "lengths": (20, 100)}),
    "stream": ("stream", {"inputs": 40, "cells": 128, "outputs": 64, "inference": True}),
    "conv": ("conv", CONV),
    "sparse": ("sparse", {"widths": (1000000, 32, 2), "entries": 40, "batch": 32, "minibatches": 128}),
}
ODD = {
    "online": ("mlp", {"widths": (37, 90, 150, 7), "batch": 1}),
    "online_wide": ("mlp", {"widths": (9001, 5003, 3001, 7777), "batch": 1, "minibatches": 1}),
    "mlp": ("mlp", {"widths": (601, 333, 517, 13), "batch": 50, "learner": "adam"}),
    "tagger": ("tagger", {"words": 2001, "embedding": 37, "cells": 190, "tags": 61, "batch": 50, "lengths": (3, 31)}),
    "cell": ("cell", {"inputs": 37, "cells": 90, "outputs": 53, "batch": 21, "lengths": (11, 77)}),
    "stream": ("stream", {"inputs": 37, "cells": 90, "outputs": 53, "inference": True}),
    "conv": ("conv", {"image": (3, 28, 36), "maps": (24, 40, 72), "classes": 7, "batch": 50}),
    "sparse": ("sparse", {"widths": (300007, 45, 3), "entries": 27, "batch": 50, "minibatches": 128}),
}
WIDE = {
    "gru": ("tagger", {**TAGGER, "unit": "GRU", "minibatches": 4}),
    "bidirectional": ("tagger", {**TAGGER, "cells": 150, "directions": 2, "minibatches": 4}),
    "stacked": ("tagger", {**TAGGER, "cells": 128, "depth": 3, "minibatches": 4}),
    "seq2seq": ("seq2seq", {"words": 1000, "embedding": 64, "cells": 128, "attention": 64, "batch": 32,
                            "lengths": (5, 24), "minibatches": 2}),
    "transformer": ("transformer", {"tokens": 32, "width": 128, "heads": 4, "depth": 2, "classes": 10, "batch": 16}),
    "resnet": ("resnet", {**IMAGES, "minibatches": 1}),
    "resnet_inference": ("resnet", {**IMAGES, "batch": 1, "inference": True}),
    "strided": ("conv", {**CONV, "block": "strided", "minibatches": 4}),
    "pointwise": ("conv", {**CONV, "image": (32, 16, 16), "maps": (128, 64, 128), "block": "pointwise"}),
    "depthwise": ("conv", {**CONV, "image": (32, 32, 32), "block": "depthwise", "minibatches": 2}),
    **{learner: ("mlp", {**MLP, "learner": learner}) for learner in LEARNERS},
    "dropout": ("mlp", {**MLP, "dropout": 0.3}),
    "manual": ("mlp", {**MLP, "manual": True}),
    "session": ("session", {"widths": (100, 200, 200, 10), "batch": 64, "rows": 4096, "sweeps": 5}),
    "mlp_float64": ("mlp", {**MLP, "learner": "adam", "dtype": "float64"}),
    "tagger_float64": ("tagger", {**TAGGER, "dtype": "float64", "minibatches": 2}),
    "mlp_avx2": ("mlp", {**MLP, "learner": "adam", "avx2": True}),
    "tagger_avx2": ("tagger", {**TAGGER, "avx2": True, "minibatches": 4}),
    "conv_avx2": ("conv", {**CONV, "avx2": True, "minibatches": 4}),
}
# fmt: on
SETS = {"main": MAIN, "odd": ODD, "wide": WIDE}
#: Steps cycle through this many minibatches, unless the sizes say otherwise.
MINIBATCHES = 8
RATE = 0.001


def minibatches(kind, sizes):
    """Each step's arguments, the targets last: arrays or CSR matrices, in a list where there are sequences."""
    rng, batch, dtype = np.random.RandomState(0), sizes.get("batch", 1), sizes.get("dtype", "float32")

    def dense(*shape):
        return rng.standard_normal(shape).astype(dtype)

    def one_hot(rows, classes):
        return (rng.randint(classes, size=(rows, 1)) == np.arange(classes)).astype(dtype)

    def csr(rows, width, entries=1):
        columns = np.sort(rng.randint(width // entries, size=(rows, entries))) * entries + np.arange(entries)
        starts = np.arange(rows + 1) * entries
        return scipy.sparse.csr_matrix((np.ones(columns.size, dtype), columns.ravel(), starts), (rows, width))

    def lengths():
        return rng.randint(sizes["lengths"][0], sizes["lengths"][1] + 1, batch)

    def sequences(steps):
        if kind == "tagger":
            return [csr(n, sizes["words"]) for n in steps], [one_hot(n, sizes["tags"]) for n in steps]
        if kind == "cell":
            return [[dense(n, sizes[name]) for n in steps] for name in ("inputs", "outputs")]
        return [[csr(n, sizes["words"]) for n in stream] for stream in (lengths(), steps, steps)]

    def one():
        if "lengths" in sizes:
            return sequences(lengths())
        if kind == "stream":
            return dense(1, 1, sizes["inputs"]), None
        if kind == "sparse":
            return csr(batch, sizes["widths"][0], sizes["entries"]), one_hot(batch, sizes["widths"][-1])
        if kind == "mlp":
            return dense(batch, sizes["widths"][0]), one_hot(batch, sizes["widths"][-1])
        shape = sizes.get("image") or (sizes["tokens"], sizes["width"])
        return dense(batch, *shape), one_hot(batch, sizes["classes"])

    if kind == "session":
        return [(TextFile(dense(sizes["rows"], sizes["widths"][0]), rng.randint(10, size=sizes["rows"])),)]
    return [one() for _ in range(sizes.get("minibatches", MINIBATCHES))]


class TextFile:
    """A CTF file of dense features `x` and sparse labels `y`, which lasts as long as this object."""

    def __init__(self, features, labels):
        self.folder = tempfile.TemporaryDirectory()
        self.path = os.path.join(self.folder.name, "data.ctf")
        self.width = features.shape[1]
        np.savetxt(self.path, np.column_stack([labels, features]), "|y %d:1 |x" + " %.4f" * self.width)

    def minibatches(self, batch, sweeps, **_):
        """For libraries with no reader: parses the file once, then shuffles features and labels for each sweep."""
        columns, label = [1, *range(3, 3 + self.width)], {1: lambda entry: entry[:-2]}
        table = np.loadtxt(self.path, np.float32, usecols=columns, converters=label)
        features, labels = np.ascontiguousarray(table[:, 1:]), table[:, 0].astype(np.int32)
        for _ in range(sweeps):
            for rows in np.random.permutation(len(table)).reshape(-1, batch):
                yield features[rows], labels[rows]


def indices(samples):
    """The columns that are set in a one-hot array (rows,), or in a CSR matrix (rows,) or (rows, entries)."""
    if not scipy.sparse.issparse(samples):
        return samples.argmax(-1).astype(np.int32)
    return samples.indices if samples.nnz == samples.shape[0] else samples.indices.reshape(samples.shape[0], -1)


def padded(sequences, multiple=1):
    """The sequences as one array (steps, sequences, ...), with a multiple of `multiple` steps, and their mask."""
    lengths = np.array([len(sequence) for sequence in sequences])
    steps = -(-lengths.max() // multiple) * multiple
    data = np.zeros((steps, len(sequences), *sequences[0].shape[1:]), sequences[0].dtype)
    for column, sequence in enumerate(sequences):
        data[: len(sequence), column] = sequence
    return data, np.arange(steps)[:, None] < lengths


def plain_form(kind, batch, multiple=1):
    """A minibatch as the other libraries like it: indices for one-hot data, and padded sequences with masks."""
    if kind == "cell":
        return [array for stream in batch for array in padded(stream, multiple)]
    if kind in ("tagger", "seq2seq"):
        return [array for stream in batch for array in padded([indices(x) for x in stream], multiple)]
    if kind == "stream":
        return [batch[0][0]]
    return [indices(batch[0]) if kind == "sparse" else batch[0], indices(batch[1])]


def seconds_per_step(step, batches, budget=1.0, finish=None):
    """The median over rounds through all minibatches, after one to warm up. `finish` waits for queued steps."""

    def timed(repeats):
        start = time.perf_counter()
        for batch in batches * repeats:
            step(*batch)
        if finish:
            finish()
        return (time.perf_counter() - start) / repeats

    timed(1)
    once = timed(1)
    repeats = max(1, int(0.02 / once))
    rounds = [timed(repeats) for _ in range(max(2 * (once < budget), int(budget / (repeats * once))))]
    return float(np.median([once, *rounds])) / len(batches)
