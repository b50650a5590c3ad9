"""Native code in a real process: interrupts, threads, forks, a damaged cache, and sizes that keep changing."""

import os
import signal
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cntk as C
from reknit.codegen import cache, jit

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals, forks and permissions")


@pytest.fixture(autouse=True)
def native(monkeypatch):
    monkeypatch.setenv("REKNIT_BACKEND", "native")


def start(script, **environment):
    source = "import os, signal, threading, numpy as np, cntk as C\n" + textwrap.dedent(script)
    return subprocess.Popen([sys.executable, "-c", source], env=os.environ | environment, stdout=subprocess.PIPE)


def output(process):
    try:
        printed = process.communicate(timeout=60)[0]
    finally:
        process.kill()
    assert process.returncode == 0
    return printed.decode().strip()


def sequences(lengths, width=3, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.normal(size=(n, width)).astype(np.float32) for n in lengths]


def tagger(x, cells=4):
    both_ways = [C.layers.Recurrence(C.layers.LSTM(cells), go_backwards=back)(x) for back in (False, True)]
    return C.layers.Dense(2)(C.splice(*both_ways))


def attending(x):
    attention, cell = C.layers.AttentionModel(3), C.layers.GRU(4)
    memory = C.layers.Recurrence(C.layers.GRU(4))(x)

    @C.Function
    def decode(memory, x):
        return C.layers.Recurrence(lambda h, y: cell(h, C.splice(y, attention(memory, h))))(x)

    return decode(memory, x)


# Each model has a short call, and a long one that takes seconds.
LONG_CALLS = {
    "loop": """
        x = C.sequence.input_variable(1)
        model = C.sequence.last(C.layers.Recurrence(C.layers.RNNStep(2000))(x))
        short, long = np.ones((1, 2, 1)), np.ones((1, 50_000, 1))
    """,
    "product": """
        x = C.input_variable(1)
        model = C.reduce_sum(C.layers.Dense(4000)(C.layers.Dense(4000, C.tanh)(x)))
        short, long = np.ones((1, 1)), np.ones((10_000, 1))
    """,
    "layers": """
        x = C.input_variable(1)
        layer = C.layers.Dense(2000, C.tanh)
        model = C.reduce_sum(C.layers.Sequential([C.layers.Dense(2000), *[layer] * 40])(x))
        short, long = np.ones((1, 1)), np.ones((2000, 1))
    """,
}


@posix
@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("kind", LONG_CALLS)
def test_an_interrupt_ends_a_call_and_harms_nothing(kind, training):
    script = f"""
        trainer = C.Trainer(None, C.reduce_sum(model), C.sgd(model.parameters, 1e-3))
        call = trainer.train_minibatch if {training} else model.eval
        call({{x: short}})
        before = model.eval({{x: short}})
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.2, os.kill, [os.getpid(), {signal.SIGINT}]).start()
        try:
            call({{x: long}})
        except KeyboardInterrupt:
            print((model.eval({{x: short}}) == before).all(), trainer.total_number_of_samples_seen)
    """
    assert output(start(LONG_CALLS[kind] + script)) == f"True {training:d}"


def test_threads_share_a_model_that_itself_uses_threads():
    model = tagger(C.sequence.input_variable(3), 128)
    batches = [sequences([9, 30, 4, 17] * (1 + seed % 4), seed=seed) for seed in range(24)]

    def work(batch):
        return np.vstack(model.eval(batch)), model.grad(batch, model.parameters[:1])

    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(work, batches))
    for batch, result in zip(batches, results):
        np.testing.assert_equal(result, work(batch))


@posix
def test_a_child_works_whatever_other_threads_were_doing_at_the_fork():
    script = """
        model, data = C.layers.Dense(500, C.tanh)(C.input_variable(500)), np.ones((200, 500), np.float32)
        expected, running = model.eval(data), True

        def churn():
            while running:
                model.eval(data)
                (model + np.random.rand()).eval(data)

        thread = threading.Thread(target=churn)
        thread.start()
        for _ in range(5):
            if not os.fork():
                signal.alarm(20)
                os._exit(int((model.eval(data) != expected).any() or ((model * 2).eval(data) != expected * 2).any()))
            print(os.wait()[1], end="")
        running = False
    """
    assert output(start(script)) == "00000"


@pytest.mark.parametrize("build", [tagger, attending])
def test_new_lengths_and_batch_sizes_compile_nothing(build, monkeypatch):
    x = C.sequence.input_variable(3)
    model = build(x)
    trainer = C.Trainer(model, C.reduce_sum(C.square(model)), C.adam(model.parameters, 0.01, 0.9))
    for lengths in [2], [1], [40, 3, 1], [5] * 33:
        trainer.train_minibatch({x: sequences(lengths)})
        assert list(map(len, model.eval(sequences(lengths)))) == lengths
        monkeypatch.setattr(jit, "object_code", None)


@pytest.mark.parametrize("poison", [np.nan, np.inf])
@pytest.mark.parametrize("build", [tagger, attending])
def test_a_nan_reaches_no_other_sequence_and_no_later_call(build, poison):
    model, clean = build(C.sequence.input_variable(3, needs_gradient=True)), sequences([3, 6, 1, 4])
    expected = model.eval(clean), model.grad(clean)
    for spoiled in range(len(clean)):
        data = [x + poison * np.float32([1, -1, 1]) if i == spoiled else x for i, x in enumerate(clean)]
        for found, wanted in zip((model.eval(data), model.grad(data)), expected):
            for i in set(range(len(clean))) - {spoiled}:
                assert_array_equal(found[i], wanted[i])
    np.testing.assert_equal((model.eval(clean), model.grad(clean)), expected)


def test_a_deep_graph_trains():
    x, w = C.input_variable(2), C.parameter(2, 1)
    y = x * w
    for _ in range(1500):
        y = C.sin(y)
    C.Trainer(None, C.reduce_sum(y), C.sgd([w], 1.0)).train_minibatch({x: [[0.01, 0.02]]})
    value, slope = np.array([0.01, 0.02]), np.array([0.01, 0.02])
    for _ in range(1500):
        value, slope = np.sin(value), slope * np.cos(value)
    assert_allclose(1 - w.value, slope, rtol=1e-3)


# The kernel cache


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("REKNIT_CACHE_DIR", str(tmp_path / "kernels"))
    return tmp_path / "kernels"


def replace_by_folder(path):
    path.unlink()
    path.mkdir()


DAMAGE = {
    "empty": lambda path: path.write_bytes(b""),
    "cut": lambda path: path.write_bytes(path.read_bytes()[:-1]),
    "changed": lambda path: path.write_bytes(path.read_bytes().replace(b"old", b"odd")),
    "a folder": replace_by_folder,
    "writable by others": lambda path: path.chmod(0o666),
}


@posix
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_built_again(folder, damage):
    assert [cache.cached("key", lambda: b"old code"), cache.cached("key", None)] == [b"old code"] * 2
    (entry,) = folder.iterdir()
    assert not (folder.stat().st_mode | entry.stat().st_mode) & 0o077
    DAMAGE[damage](entry)
    assert cache.cached("key", lambda: b"new code") == b"new code"


def test_a_cache_that_cannot_be_written_costs_only_time(folder):
    folder.touch()
    assert (C.input_variable(1) * 3 + 0.125).eval([[2]]) == 6.125


def test_processes_fill_one_cache_at_once(folder):
    script = "print(C.layers.Dense(1, init=2)(C.input_variable(3)).eval([[1, 2, 3]]).item())"
    assert [output(process) for process in [start(script) for _ in range(3)]] == ["12.0"] * 3
    written = {path: path.stat().st_mtime_ns for path in folder.iterdir()}
    assert output(start(script)) == "12.0"
    assert written == {path: path.stat().st_mtime_ns for path in folder.iterdir()} != {}
