"""Devices in CNTK's API. Two of JAX's CPU devices stand in for GPUs."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from xla.models import minibatch, place, regression, tagger

import cntk as C
from cntk.cli import commands
from reknit.backends import gpus


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()


def test_without_the_extra(machine):
    machine("")
    if gpus.may_exist():
        pytest.skip("a plugin of JAX is installed")
    assert C.all_devices() == (C.use_default_device(),) == (C.cpu(),)
    with pytest.raises(ValueError, match=r'GPU 0 is not available.*pip install "reknit\[cuda\]"'):
        C.gpu(0)
    code = "import sys, cntk as C; C.all_devices(); C.relu([1]).eval(device=C.cpu()); print('jax' in sys.modules)"
    assert python(code) == ["False"]


def test_without_a_gpu(machine):
    machine("missing")
    assert C.use_default_device() is C.cpu()
    with pytest.raises(ValueError, match=r"JAX finds no GPU.*reknit\[cuda\]"):
        C.gpu(0)


@pytest.mark.parametrize("first_use", ["cntk.gpu(0)", "import reknit.backends.xla"])
def test_loading_jax_leaves_a_seeded_generator_alone(two_gpus, first_use):
    code = f"import cntk, numpy; numpy.random.seed(0); {first_use}; print(numpy.random.rand())"
    assert python(code) == [str(np.random.RandomState(0).rand())]


def test_descriptors(two_gpus):
    assert C.all_devices() == (C.gpu(0), C.gpu(1), C.cpu()) and C.gpu(0) != C.cpu()
    assert (C.gpu(1).id(), C.gpu(1).type(), str(C.gpu(1))) == (1, C.DeviceKind.GPU, "GPU[1] cpu")
    assert C.get_gpu_properties(C.gpu(1)).device_id == 1
    assert pickle.loads(pickle.dumps(C.all_devices())) == C.all_devices()
    for missing in (2, -1):
        with pytest.raises(ValueError, match="numbered 0 to 1"):
            C.gpu(missing)
    with pytest.raises(TypeError, match="DeviceDescriptor"):
        C.relu([1]).eval(device=0)


def test_the_default_device(two_gpus):
    C.set_excluded_devices(C.all_devices())
    with pytest.raises(RuntimeError, match="excluded all"):
        C.use_default_device()
    C.set_excluded_devices([C.gpu(0)])
    assert not C.try_set_default_device(C.gpu(0)) and not C.try_set_default_device(C.cpu(), True)
    trainer, w, data = regression()
    trainer.train_minibatch(data)
    assert (C.use_default_device(), place(w)) == (C.gpu(1), 1)
    assert C.try_set_default_device(C.cpu())
    trainer.train_minibatch(data)
    assert place(w) is None and w.value == pytest.approx(0.64)


def test_other_processes_avoid_a_locked_gpu(two_gpus):
    assert C.try_set_default_device(C.gpu(0), acquire_device_lock=True)
    code = "import cntk as C; print(C.try_set_default_device(C.gpu(0), True), C.use_default_device().id())"
    assert python(code) == ["False", "1"]
    assert [x.is_locked() for x in C.all_devices()] == [True, False, False]
    assert C.try_set_default_device(C.gpu(1)) and not C.gpu(0).is_locked()


def test_a_model_changes_device_between_calls(two_gpus):
    def outcome(devices):
        (trainer, x, y), rng, losses = tagger(), np.random.default_rng(0), []
        for step, device in enumerate(devices):
            trainer.train_minibatch((minibatch(rng, x, y, [5, 2]), [step == 0] * 2), device=device)
            assert place(trainer.model.parameters[0]) == device.gpu_index
            losses.append(trainer.previous_minibatch_loss_average)
        return np.concatenate([losses, *(p.value.ravel() for p in trainer.model.parameters)])

    moving = [C.gpu(0), C.cpu(), C.gpu(1), C.gpu(1), C.cpu(), C.gpu(1)]
    np.testing.assert_allclose(outcome(moving), outcome([C.cpu()] * 6), atol=1e-4)


def test_every_call_takes_a_device(two_gpus, compilations):
    C.try_set_default_device(C.cpu())
    (trainer, w, data), there = regression(), {"device": C.gpu(1)}
    loss = trainer.loss_function
    assert loss.eval(data).tolist() == [2] * 3 and not compilations
    assert loss.eval(data, **there).tolist() == [2] * 3 and len(compilations) == 1
    assert loss.grad(data, [w], **there).tolist() == [6, 6] and len(compilations) == 2
    assert trainer.test_minibatch(data, **there) == 2 and len(compilations) == 3
    state, values = loss.forward(data, keep_for_backward=loss.outputs, **there)
    assert state.device() is C.gpu(1)
    assert loss.backward(state, values, [w])[w].tolist() == [12, 12] and len(compilations) == 5
    ((x, rows),) = data.items()
    source = C.io.MinibatchSourceFromData({"x": rows}, max_samples=3)
    C.training_session(trainer, source, 3, {x: source.streams["x"]}).train(**there)
    assert place(w) == 1 and C.use_default_device() is C.cpu()


@pytest.mark.parametrize(
    ("settings", "expected"),
    [([], 0), (["deviceId=1"], 1), (["excludedDevices=0"], 1), (["deviceId=-1"], None), (["deviceId=2"], None)],
)
def test_configs_choose_a_device(two_gpus, monkeypatch, settings, expected):
    used = []
    monkeypatch.setitem(commands.ACTIONS, "train", lambda block, log: used.append(C.use_default_device().gpu_index))
    commands.run(["command=job", "job=[action=train]", *settings])
    assert used == [expected]
