"""A model in a long-running program: many sizes, threads and forks."""

import gc
import multiprocessing
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cntk as C
from cntk.runtime import plans


def model():
    x = C.sequence.input_variable(2)
    return C.layers.Dense(1)(C.layers.Recurrence(C.layers.GRU(3))(x))


def batch(seed):
    rng = np.random.default_rng(seed)
    return [rng.normal(size=(n, 2)).astype(np.float32) for n in rng.integers(1, 5, rng.integers(1, 4))]


def test_new_sizes_compile_nothing(monkeypatch):
    x = C.sequence.input_variable(2)
    f = C.reduce_sum(C.sequence.unpack(C.layers.Recurrence(C.plus)(x), 0, True) * 2)
    f.eval(batch(0))
    monkeypatch.delattr(plans, "compile_program")
    assert [f.eval([np.ones((n, 2))] * n).tolist() for n in (1, 2, 3)] == [[4], [12, 12], [24, 24, 24]]


def test_threads_share_a_model_from_its_first_call():
    f = model()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda seed: f.eval(batch(seed)), range(40)))
    for seed, result in enumerate(results):
        assert_array_equal(np.vstack(result), np.vstack(f.eval(batch(seed))))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_forked_child_runs_and_compiles():
    f = model()
    expected = f.eval(batch(1))

    def child():
        assert_array_equal(f.eval(batch(1))[0], expected[0])
        assert_array_equal((f * 2).eval(batch(1))[0], expected[0] * 2)

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0


def test_calls_keep_nothing_alive():
    f = C.sequence.past_value(C.sequence.input_variable(100), 1)
    f.eval([np.ones((1, 100))])
    tracemalloc.start()
    try:
        for length in range(1, 400):
            f.forward([np.ones((length, 100), np.float32)], None, f.outputs)
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 2_000_000
    finally:
        tracemalloc.stop()
