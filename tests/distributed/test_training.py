import contextlib
import math
import os
import pickle
import shutil

import numpy as np
import pytest
from distributed import scenarios
from distributed.launching import launch

from reknit import settings


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("job")
    scenarios.write_data(path)
    return path


@pytest.fixture(scope="module")
def one_process(folder):
    with contextlib.chdir(folder):
        return scenarios.matching()


@pytest.fixture(scope="module", params=[2, 3])
def job(request, folder):
    """What each worker found. Three would spend most of their time on compiling what two have run."""
    launch(request.param, scenarios.__file__, folder, folder=folder, quick=request.param == 3)
    return [pickle.loads((folder / str(rank)).read_bytes()) for rank in range(request.param)]


def test_data_parallel_training_matches_one_process(one_process, job):
    for name, expected in one_process.items():
        for worker in job:
            found = worker["matching"][name]
            for key, value in expected.items():
                np.testing.assert_allclose(found[key], value, rtol=1e-5, atol=1e-6, err_msg=f"{name}: {key}")
            assert np.array_equal(found["weights"], job[0]["matching"][name]["weights"])
    assert one_process["sgd"]["answers"] == [True] * len(scenarios.SIZES) + [False]


def test_workers_know_their_place_and_share_the_cores(job):
    assert [worker["who"] for worker in job] == [(rank, len(job), rank == 0) for rank in range(len(job))]
    share = int(os.environ.get("REKNIT_THREADS") or max(1, settings.usable_cores() // len(job)))
    assert {worker["threads"] for worker in job} == {min(share, settings.MOST_THREADS)}


@pytest.mark.parametrize("name", ["blocks", "plain blocks"])
def test_block_momentum_follows_its_formula(job, name):
    targets = np.arange(1, len(job) + 1)
    per_step, start, velocity, expected = targets.sum(), 0.0, 0.0, []
    for steps in (2, 2, 1):  # the end of the data ends the last block
        local = targets + (start - targets) * (1 - 0.1 * targets) ** steps
        if name == "blocks":
            momentum, rate = (1 - 1 / len(job)) ** (steps / 2), 1
        else:
            momentum, rate = math.exp(-steps * per_step / 20), 0.5
        velocity = momentum * velocity + (1 - momentum) * rate * (start - local).sum()
        start -= velocity * (1 + momentum * (name == "blocks"))
        expected.append(start)
    for worker in job:
        np.testing.assert_allclose(worker[name]["history"][1::2], expected, rtol=1e-5)
        assert worker[name]["syncs"] == [2 * per_step, 2 * per_step, per_step]
        assert worker[name]["seen"] == 5 * per_step
    assert job[0][name]["history"][0] != job[1][name]["history"][0]


def test_a_session_in_blocks_sees_all_data_and_ends_with_one_model(one_process, job):
    samples, losses, _ = np.transpose(job[0]["block session"]["figures"])
    assert samples.sum() == sum(figures[0] for figures in one_process["session"]["figures"])
    assert samples[0] <= 12 < samples.max()  # after the warm-up, each worker gets a whole minibatch
    assert losses[-4:].sum() / samples[-4:].sum() < losses[:4].sum() / samples[:4].sum()
    assert all(np.array_equal(x["block session"]["weights"], job[0]["block session"]["weights"]) for x in job)


@pytest.mark.parametrize("bits", [1, 4])
def test_error_feedback_makes_up_for_quantization(job, bits):
    exact = -sum(np.random.default_rng(rank).normal(size=700) for rank in range(len(job)))
    first, last = job[0]["quantized"][bits]
    assert len(set(first[:256])) <= 2**bits
    assert np.abs(last - exact).mean() < np.abs(first - exact).mean() / 10
    assert all(np.array_equal(worker["quantized"][bits][1], last) for worker in job)


def test_workers_have_their_own_dropout_and_external_state_but_save_one_model(job):
    masks, statistics, states = zip(*(worker["randomness"] for worker in job))
    assert len({mask.tobytes() for mask in masks}) == len(job)
    assert len({values.tobytes() for values in statistics}) == 1
    assert list(states) == [{"rank": rank} for rank in range(len(job))]


RESUMING = """
import os, sys
import numpy as np
import cntk as C
sys.path.insert(0, sys.argv[1])
import scenarios

WRAPS = {
    "quantized": lambda x: scenarios.parallel(x, num_quantization_bits=1),
    "blocks": lambda x: C.block_momentum_distributed_learner(x, 30, reset_sgd_momentum_after_aggregation=False),
    "exact": scenarios.parallel,
}

def stop(index, *figures):
    if index == 2 and name != "exact":
        raise InterruptedError
    if index == 2 and C.Communicator.rank() == 1:
        os.kill(os.getpid(), 9)

for name, wrap in WRAPS.items():
    if sys.argv[2] == "kill":
        try:
            scenarios.session(wrap, name, stop, truncation_length=3)
        except InterruptedError:
            continue
    whole, resumed = (scenarios.session(wrap, path, truncation_length=3) for path in (name + ".whole", name))
    assert 0 < len(resumed["figures"]) < len(whole["figures"])
    assert np.array_equal(whole["weights"], resumed["weights"]), name
"""


def test_a_killed_job_resumes_exactly_or_with_other_workers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scenarios.write_data(tmp_path)
    names, script = ["exact", "quantized", "blocks"], ["-c", RESUMING, os.path.dirname(scenarios.__file__)]
    launch(2, *script, "kill", folder=tmp_path, fails=True, quick=True)
    assert set(os.listdir()) == {"data.ctf", *names, *(f"{name}.ckp" for name in names)}
    for suffix in ("", ".ckp"):
        shutil.copy(f"exact{suffix}", f"taken over{suffix}")
    launch(2, *script, "resume", folder=tmp_path, quick=True)

    rest = scenarios.session(checkpoint="taken over", truncation_length=3)
    finished = scenarios.Tagger()
    finished.trainer("momentum", scenarios.alone).restore_from_checkpoint("exact")
    assert rest["figures"]
    np.testing.assert_allclose(rest["weights"], finished.weights(), atol=2e-3)  # some recurrences start afresh
