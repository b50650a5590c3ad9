"""Training on a GPU through CNTK's API, against native code."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from xla.models import minibatch, place, regression, tagger

import cntk as C
from reknit.backends.xla.jitted import Jitted


def assert_trains_as_on_the_cpu(build, batches, devices):
    def outcome(devices):
        (trainer, *inputs), rng, losses = build(), np.random.default_rng(0), []
        for batch, device in zip(batches, devices, strict=True):
            trainer.train_minibatch(batch(rng, *inputs), device=device)
            assert place(trainer.model.parameters[0]) == device.gpu_index
            losses.append(trainer.previous_minibatch_loss_average)
        return np.concatenate([losses, *(x.value.ravel() for x in trainer.model.parameters + trainer.model.constants)])

    np.testing.assert_allclose(outcome(devices), outcome([C.cpu()] * len(devices)), rtol=1e-4, atol=1e-4)


def test_the_gpu_is_the_default(gpu):
    assert C.all_devices()[0] is C.use_default_device() is gpu
    assert C.get_gpu_properties(gpu).name in str(gpu)


def test_a_large_ragged_minibatch(gpu):
    """It has fewer rows than padded frames."""

    def batch(rng, x, y):
        return minibatch(rng, x, y, [70, *rng.integers(0, 30, 149)])

    assert_trains_as_on_the_cpu(tagger, [batch] * 3, [gpu, C.cpu(), gpu])


def test_convolutions_in_full_and_padded_batches(gpu):
    def build():
        C.cntk_py.reset_random_seed(1)
        x, y = C.input_variable((3, 14, 11)), C.input_variable(2)
        z = C.layers.BatchNormalization(map_rank=1)(C.layers.Convolution2D(3, 4, pad=True, bias=False)(x))
        z = C.layers.MaxPooling((2, 2), 2)(C.layers.Convolution2D((3, 4), 5, C.relu, pad=True, strides=(2, 1))(z))
        z = C.layers.Dense(2)(z)
        return C.Trainer(z, C.squared_error(z, y), C.sgd(z.parameters, 0.01)), x, y

    def batch(count):
        return lambda rng, *inputs: {x: rng.normal(size=(count, *x.shape)).astype(np.float32) for x in inputs}

    assert_trains_as_on_the_cpu(build, [batch(8), batch(5)], [gpu] * 2)


def convolution(x, w):
    return C.convolution(w, x, auto_padding=[False])


@pytest.mark.parametrize(("operation", "shape"), [(C.times, (32, 32)), (convolution, (32, 32, 3, 3))])
def test_float32_keeps_all_its_bits(gpu, operation, shape):
    """TensorFloat-32 would be off by 3e-4."""
    rng = np.random.default_rng(0)
    weight, data = (rng.normal(size=size).astype(np.float32) for size in (shape, (8, 32, 8, 32)))

    def results(dtype, device):
        x, w = C.input_variable(data.shape[1:], dtype, needs_gradient=True), C.parameter(init=weight, dtype=dtype)
        gradients = C.square(operation(x, w)).grad(data.astype(dtype), [x, w], device=device)
        value = operation(x, w).eval(data.astype(dtype), device=device)
        return value, gradients[x], gradients[w]

    for found, exact in zip(results(np.float32, gpu), results(np.float64, C.cpu())):
        assert np.linalg.norm(found - exact) < 1e-5 * np.linalg.norm(exact)


def test_files_hold_what_is_on_the_device(gpu, tmp_path):
    trainer, w, data = regression()
    trainer.train_minibatch(data)
    trainer.save_checkpoint(tmp_path / "checkpoint")
    trainer.train_minibatch(data)
    trainer.restore_from_checkpoint(tmp_path / "checkpoint")
    trainer.train_minibatch(data)
    assert place(w) == 0
    trainer.model.save(tmp_path / "model")
    assert C.load_model(tmp_path / "model").parameters[0].value == pytest.approx(0.64)
    assert trainer.total_number_of_samples_seen == 6


def test_a_training_step_fetches_nothing(gpu, monkeypatch):
    (trainer, x, y), rng = tagger(), np.random.default_rng(0)
    trainer.train_minibatch(minibatch(rng, x, y, [5, 2]))
    array_type = type(trainer.model.parameters[0].storage._ahead)
    fetched, convert = [], np.asarray
    monkeypatch.setattr(np, "asarray", lambda x, *a, **k: fetched.append(type(x)) or convert(x, *a, **k))
    monkeypatch.setattr(type(trainer._totals[0][0]), "pull", lambda storage: fetched.append(type(storage._ahead)))
    trainer.train_minibatch(minibatch(rng, x, y, [5, 2]))
    trainer.train_minibatch(minibatch(rng, x, y, [5, 2]))
    assert array_type not in fetched


def counter(width):
    """Each step takes the data from the parameter."""
    x, w = C.input_variable(width), C.parameter(width, 0)
    return C.Trainer(None, C.reduce_sum(x * w), C.sgd([w], 1)), w, x


def test_the_caller_may_reuse_its_arrays_at_once(gpu):
    (trainer, w, x), data = counter(100_000), np.empty((8, 100_000), np.float32)
    for step in range(50):
        data[...] = step
        trainer.train_minibatch({x: data})
    assert (w.value == -sum(range(50))).all()


def test_threads_evaluate_while_one_trains(gpu):
    (trainer, w, x), data = counter(1000), np.ones((1, 1000), np.float32)
    model = x * w
    with ThreadPoolExecutor(4) as pool:
        training = pool.submit(lambda: [trainer.train_minibatch({x: data}) for _ in range(100)])
        seen = list(pool.map(model.eval, [data] * 100))
    assert all(training.result()) and all(np.ptp(values) == 0 for values in seen) and (w.value == -100).all()


def test_interrupts_fall_between_steps(gpu):
    (trainer, w, x), data = counter(10), np.ones((1, 10), np.float32)
    trainer.train_minibatch({x: data})
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    for delay in np.linspace(0.001, 0.01, 40):
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(delay, signal.raise_signal, [signal.SIGINT]).start()
            for _ in range(20_000):
                trainer.train_minibatch({x: data})
        assert (w.value == -trainer.total_number_of_samples_seen).all()
    signal.signal(signal.SIGINT, previous)


def test_a_first_run_that_fails_loses_nothing(gpu, monkeypatch):
    trainer, w, x = counter(2)
    trainer.train_minibatch({x: np.ones((1, 2))})
    step = Jitted._step

    def failing(jitted, *arguments):
        def call(*arguments, call=jitted._call):
            call(*arguments)
            raise MemoryError

        patch.setattr(jitted, "_call", call)
        return step(jitted, *arguments)

    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(Jitted, "_step", failing)
        trainer.train_minibatch({x: np.ones((3, 2))})
    trainer.train_minibatch({x: np.ones((3, 2))})
    assert w.value.tolist() == [-2, -2] and trainer.total_number_of_samples_seen == 4


def test_ragged_minibatches_compile_a_bounded_number_of_times(gpu, compilations):
    (trainer, x, y), rng = tagger(), np.random.default_rng(0)
    for _ in range(200):
        trainer.train_minibatch(minibatch(rng, x, y, rng.integers(1, 61, rng.integers(1, 33))))
    assert 1 < len(compilations) <= 12
    assert np.isfinite(trainer.previous_minibatch_loss_average)
