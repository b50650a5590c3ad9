"""An exported LSTM tagger, trained by a C program."""

import platform
import re
import subprocess

import numpy as np
import pytest
import scipy.sparse
from capi.handles import WARY, close, link, require, run, weights

import cntk as C
from cntk import capi

WORDS, TAGS, BATCH, STEPS = 50, 7, 12, 9


def trainer():
    words = C.sequence.input_variable(WORDS, is_sparse=True, name="words")
    tags = C.sequence.input_variable(TAGS, name="tags")
    with C.default_options(init=C.glorot_uniform(seed=1)):
        layers = [C.layers.Embedding(19), C.layers.Recurrence(C.layers.LSTM(45)), C.layers.Dense(TAGS)]
    z = C.layers.Sequential(layers)(words)
    return C.Trainer(z, C.cross_entropy_with_softmax(z, tags), C.momentum_sgd(z.parameters, 2.0, 0.8))


def minibatch(step):
    times = [np.arange(1 + (5 * i + step % 3) % 9) for i in range(BATCH)]
    words = [(7 * i + 3 * t + step) % WORDS for i, t in enumerate(times)]
    return {
        "words": [scipy.sparse.csr_matrix(np.eye(WORDS, dtype=np.float32)[x]) for x in words],
        "tags": [np.eye(TAGS, dtype=np.float32)[(x + t) % TAGS] for x, t in zip(words, times)],
    }


@pytest.fixture(scope="module")
def expected():
    reference = trainer()
    before = weights(reference.model)
    for step in range(STEPS):
        reference.train_minibatch(minibatch(step))
    assert np.abs(weights(reference.model) - before).max() > 0.01
    return weights(reference.model)


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tagger")
    capi.export(trainer(), folder, compiler=WARY)
    return link("tagger.c", folder)


def test_it_learns_the_weights_that_python_does(program, expected, tmp_path):
    run(program, str(STEPS), "saved.model", cwd=tmp_path)
    close(weights(C.load_model(tmp_path / "saved.model")), expected)
    assert [path.name for path in tmp_path.iterdir()] == ["saved.model"]


def test_valgrind_finds_no_error_no_leak_and_no_allocation_in_later_steps(program, tmp_path):
    require("valgrind")
    options = ["--error-exitcode=1", "--leak-check=full", "--errors-for-leak-kinds=all", "--fair-sched=yes"]
    reports = [run("valgrind", *options, program, steps, "saved.model", cwd=tmp_path) for steps in ("9", "12")]
    fewer, more = (re.search(r"([\d,]+) allocs", report)[1] for report in reports)
    assert fewer == more


def test_aarch64_learns_the_same(expected, tmp_path):
    compiler = "aarch64-linux-gnu-gcc"
    require(compiler, "qemu-aarch64")
    capi.export(trainer(), tmp_path, target="neon", compiler=compiler)
    run(
        "qemu-aarch64",
        link("tagger.c", tmp_path, "-static", compiler=compiler),
        str(STEPS),
        "saved.model",
        cwd=tmp_path,
    )
    close(weights(C.load_model(tmp_path / "saved.model")), expected)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the default target has no optional instructions")
def test_a_processor_without_the_instructions_gets_an_error(program, tmp_path):
    require("qemu-x86_64")
    done = subprocess.run(["qemu-x86_64", "-cpu", "Nehalem", program, "1", "x"], cwd=tmp_path, capture_output=True)
    assert done.returncode == 1
    assert b"exported for avx2, but this processor lacks avx2" in done.stdout
