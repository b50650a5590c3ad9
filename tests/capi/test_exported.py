"""The calls of an exported model give what Python gives."""

import os
import stat
import struct
import sys
import zlib
from ctypes import c_double, c_int64

import numpy as np
import pytest
from capi.handles import (
    BAD_ARGUMENT,
    BAD_FILE,
    BAD_ORDER,
    CRITERION,
    GRADIENT,
    INPUT,
    OUTPUT,
    PARAMETER,
    UNSUPPORTED,
    WARY,
    Failure,
    aligned,
    close,
    exported,
    fails,
    flat,
    link,
    opening_program,
    run,
    weights,
)

import cntk as C
from cntk import capi
from cntk.layers import GRU, BatchNormalization, Dense, Dropout, Recurrence, Sequential


def numbers(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def batch(seed):
    return {"x": numbers(seed, 5, 2, 3), "y": np.eye(3, dtype=np.float32)[np.arange(seed, seed + 5) % 3]}


def classifier(hidden=8, activation=C.relu):
    """With all the kinds of state that there are: statistics, random draws, moments and a schedule."""
    x, y = C.input_variable((2, 3), name="x"), C.input_variable(3, name="y")
    with C.default_options(init=C.glorot_uniform(seed=3)):
        first = Dense(hidden, bias=False)
        z = Sequential([first, BatchNormalization(), activation, Dropout(0.3, seed=5), Dense(3, name="z")])(x)
    rate = C.learning_parameter_schedule([0.05, 0.01], epoch_size=10)
    criterion = C.cross_entropy_with_softmax(z, y), C.classification_error(z, y)
    return C.Trainer(z, criterion, C.adam(z.parameters, rate, 0.9))


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return exported(classifier(), tmp_path_factory.mktemp("classifier"))


@pytest.fixture
def model(library):
    return library.open()


def learn(model, seeds):
    for seed in seeds:
        model.feed(**batch(seed))
        model.call("train", None)


def test_tensors_are_described(model):
    described = [
        (x.name, x.shape[: x.rank], x.size, x.dynamic_axes) for x in model.tensors(INPUT) + model.tensors(OUTPUT)
    ]
    assert described == [(b"x", [2, 3], 6, 1), (b"y", [3], 3, 1), (b"z", [3], 3, 1)]
    expected = [(x.name.encode(), x.shape) for x in classifier().model.parameters]
    for role in (PARAMETER, GRADIENT):
        assert [(x.name, tuple(x.shape[: x.rank])) for x in model.tensors(role)] == expected
    with fails(BAD_ARGUMENT, "more than one parameter is named 'W'"):
        model.result(c_int64, "find", PARAMETER, "W")


@pytest.mark.parametrize("calls", [["train"], ["forward", "forward", "backward", "update"]])
def test_steps_follow_the_trainer(model, calls):
    trainer = classifier()
    for seed in range(5):
        _, outputs = trainer.train_minibatch(batch(seed), outputs=[trainer.model])
        model.feed(**batch(seed))
        losses = [model.loss(name) for name in calls]
        close(losses[0], trainer.previous_minibatch_loss_average)
        close(model.get(CRITERION, 1), trainer.previous_minibatch_evaluation_average)
        close(model.get(OUTPUT), outputs[trainer.model].ravel())
        close(model.all(PARAMETER), weights(trainer.model))
        assert model.result(c_double, "get_learning_rate") == trainer.parameter_learners[0].learning_rate()
    model.call("evaluate")
    close(model.get(OUTPUT), trainer.model.eval(batch(4)["x"]).ravel())


def test_gradients_can_be_read_and_changed(model):
    trainer, before = classifier(), model.all(PARAMETER)
    gradients = trainer.loss_function.grad(batch(0), trainer.model.parameters)
    model.feed(**batch(0))
    model.call("forward", None)
    model.call("backward")
    close(model.all(GRADIENT), flat(gradients[x] for x in trainer.model.parameters))
    for index, tensor in enumerate(model.tensors(GRADIENT)):
        model.set(GRADIENT, index, np.zeros(tensor.size))
    model.call("update")
    assert np.array_equal(model.all(PARAMETER), before)


def test_backward_refuses_what_changed_since_forward(model):
    model.feed(**batch(0))
    model.call("forward", None)
    model.feed(x=batch(1)["x"])
    with fails(BAD_ORDER, "must follow cntk_forward"):
        model.call("backward")


def test_parameters_and_the_rate_can_be_set(model):
    z = classifier().model
    model.feed(**batch(0))
    model.call("evaluate")
    for index, parameter in enumerate(z.parameters):
        parameter.value = numbers(index, *parameter.shape) / 100
        model.set(PARAMETER, index, parameter.value)
    model.call("evaluate")
    close(model.get(OUTPUT), z.eval(batch(0)["x"]).ravel())
    model.call("set_learning_rate", 0.0)
    model.call("train", None)
    assert np.array_equal(model.all(PARAMETER), weights(z))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"y": np.zeros((4, 3))}, "has a batch of [45], but the input '[xy]' one of [45]"),
        ({"x": np.zeros(0), "y": np.zeros(0)}, "no samples"),
    ],
)
def test_a_bad_batch_changes_nothing(model, data, message):
    model.feed(**batch(0) | data)
    with fails(BAD_ARGUMENT, message):
        model.call("train", None)
    assert np.array_equal(model.all(PARAMETER), weights(classifier().model))


# Files


def test_a_restored_model_goes_on_exactly(library, model, tmp_path):
    learn(model, range(3))
    model.call("set_learning_rate", 0.02)
    model.call("save", tmp_path / "a.model")
    other = library.open()
    other.call("restore", tmp_path / "a.model")
    for handle in (model, other):
        learn(handle, range(3, 6))
    assert np.array_equal(other.all(PARAMETER), model.all(PARAMETER))


def test_files_cross_to_python_and_back(model, tmp_path):
    learn(model, range(3))
    model.call("evaluate")
    model.call("save", tmp_path / "c.model")
    close(C.load_model(tmp_path / "c.model").eval(batch(2)["x"]).ravel(), model.get(OUTPUT))
    rebuilt = classifier()
    rebuilt.train_minibatch(batch(7))
    rebuilt.model.save(tmp_path / "python.model")
    model.call("restore", tmp_path / "python.model")
    model.call("evaluate")
    close(model.get(OUTPUT), rebuilt.model.eval(batch(2)["x"]).ravel())


def test_a_model_for_inference_takes_the_weights_of_one_that_learned(model, tmp_path):
    learn(model, range(2))
    model.call("save", tmp_path / "a.model")
    light = exported(classifier(), tmp_path, inference_only=True).open()
    light.call("restore", tmp_path / "a.model")
    assert np.array_equal(light.all(PARAMETER), model.all(PARAMETER))
    assert [x.name for x in light.tensors(INPUT)] == [b"x"]
    with fails(UNSUPPORTED, "without a learner"):
        light.call("train", None)


@pytest.mark.parametrize("difference", [{"hidden": 9}, {"activation": C.tanh}])
def test_another_network_is_refused(model, difference, tmp_path):
    classifier(**difference).model.save(tmp_path / "other.model")
    with fails(BAD_FILE, "other.model': it holds another network"):
        model.call("restore", tmp_path / "other.model")


def test_the_state_of_another_learner_is_refused_even_if_it_fits(tmp_path):
    z = Dense(2)(C.input_variable(2))
    first, second = (
        exported(z, tmp_path / name, loss="squared_error", learner=f"{name}(0.1, 0.9)", target="native").open()
        for name in ("momentum_sgd", "nesterov")
    )
    first.call("save", tmp_path / "a.model")
    with fails(BAD_FILE, "the state of another kind of learner"):
        second.call("restore", tmp_path / "a.model")


def test_mutated_files_with_a_right_checksum_are_taken_whole_or_not_at_all(model, tmp_path):
    path, rng, refused = tmp_path / "a.model", np.random.default_rng(0), 0
    model.call("save", path)
    original = path.read_bytes()
    for _ in range(500):
        body = np.frombuffer(original[11:], np.uint8).copy()
        body[rng.integers(len(body), size=3)] = rng.integers(256, size=3)
        body = body[: rng.choice([len(body), rng.integers(len(body))], p=[0.9, 0.1])].tobytes()
        path.write_bytes(original[:7] + struct.pack("<I", zlib.crc32(body)) + body)
        before = model.all(PARAMETER)
        try:
            model.call("restore", path)
        except Failure as failure:
            refused += 1
            assert failure.status == BAD_FILE
            np.testing.assert_array_equal(model.all(PARAMETER), before)
    assert refused > 100


def test_saving_keeps_a_link_and_the_permissions(model, tmp_path):
    real, link = tmp_path / "real.model", tmp_path / "link.model"
    real.touch(0o640)
    link.symlink_to(real)
    model.call("save", link)
    assert link.is_symlink() and stat.S_IMODE(real.stat().st_mode) == 0o640
    assert sorted(os.listdir(tmp_path)) == ["link.model", "real.model"]
    assert C.load_model(real).shape == (3,)


# Sequences


@pytest.fixture(scope="module")
def recurrent(tmp_path_factory):
    with C.default_options(dtype=np.float64):
        x = C.sequence.input_variable(3, name="x")
        z = Recurrence(GRU(4))(x + C.sequence.past_value(x, 0.5, 2))
        kept = C.sequence.gather(z, C.greater(x[0], 0))
        folder = tmp_path_factory.mktemp("recurrent")
        outputs, loss = [z, kept], C.squared_error(z, C.sequence.input_variable(4, name="y"))
        return z, kept, loss, exported(C.combine(outputs), folder, loss=loss, learner="sgd(0.1)")


def test_outputs_have_their_own_lengths_and_precision(recurrent):
    _, kept, _, library = recurrent
    model, data = library.open(), [numbers(n, n, 3).astype(float) for n in (4, 1, 6)]
    model.feed(x=data)
    model.call("evaluate")
    lengths, expected = np.zeros(3, np.int64), kept.eval(data)
    model.call("get_lengths", 1, lengths, 3, None)
    assert lengths.tolist() == [len(x) for x in expected]
    np.testing.assert_allclose(model.get(OUTPUT, 1), flat(expected), atol=1e-12)
    single = np.zeros(44, np.float32)
    model.call("get", OUTPUT, 0, single, 44, None)
    assert model.tensors(OUTPUT)[0].is_double and np.array_equal(single, model.get(OUTPUT).astype(np.float32))


def test_streams_go_on_until_they_are_reset(recurrent):
    z, _, _, library = recurrent
    model, (a, b) = library.open(), numbers(0, 2, 6, 3).astype(float)

    def step(*chunks):
        model.feed(x=list(chunks))
        model.call("evaluate")
        return model.get(OUTPUT)

    model.call("carry_state", 1)
    step(a[:1], b[:3])
    step(a[1:2], b[3:4])
    with fails(BAD_ARGUMENT, "1 sequences cannot continue the 2"):
        step(a)
    model.call("reset", 1)
    close(step(a[2:], b[4:]), flat([z.eval([a])[0][2:], z.eval([b[4:]])[0]]))
    step(a * np.nan, b)
    model.call("reset", -1)
    close(step(a), flat(z.eval([a])))
    model.call("carry_state", 0)
    close(step(a), step(a))


@pytest.mark.parametrize("calls", [["train"], ["forward", "backward", "update"]])
def test_training_carries_its_own_state(recurrent, calls):
    _, _, loss, library = recurrent
    loss = loss.clone("clone")
    model, trainer = library.open(), C.Trainer(None, loss, C.sgd(loss.parameters, 0.1))
    model.call("carry_state", 1)
    for seed in range(3):
        data = {"x": [numbers(seed, 3, 3).astype(float)], "y": [numbers(seed, 3, 4).astype(float)]}
        trainer.train_minibatch((data, [seed == 0]))
        model.feed(**data)
        model.call("evaluate")
        for name in calls:
            model.call(name, None)
    close(model.all(PARAMETER), weights(loss))


# Options


def test_two_models_link_into_one_program_and_names_stay_text(tmp_path):
    for prefix, factor in [("double", 2), ("triple", 3)]:
        x = C.input_variable(1, name='*/ "%s\n#error ??/')
        capi.export(C.parameter(1, factor) * x, tmp_path, prefix=prefix, compiler=WARY, target="native")
    assert run(link("two_models.c", tmp_path)) == "10 15\n"


def test_the_command_exports_a_model_for_the_program_in_the_header(tmp_path):
    Dense(2, init=0.5)(C.input_variable(2)).save(tmp_path / "a.model")
    options = ["--loss", "squared_error", "--learner", "sgd(lr=0.01)", "--target", "native"]
    run(sys.executable, "-m", "cntk", "export-c", "a.model", "-o", ".", *options, cwd=tmp_path)
    program = link(opening_program(tmp_path / "cntk_model.h", tmp_path), tmp_path)
    assert run(program, cwd=tmp_path) == "scores 3.5 3.5, loss 18.5\n"
    close(C.load_model(tmp_path / "learned.model").b.value, [-0.05, -0.07])


class Custom(C.UserLearner):
    pass


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda z: {"model": aligned()}, "EditDistanceError 'distance' runs in Python"),
        (lambda z: {"model": C.relu(C.input_variable(C.FreeDimension, name="x"))}, "'x' needs a fixed shape"),
        (lambda z: {"prefix": "a-b"}, "the prefix 'a-b'"),
        (lambda z: {"target": "avx3"}, "no target 'avx3'"),
        (lambda z: {"outputs": ["q"]}, "no node named 'q'"),
        (lambda z: {"loss": "squared_error"}, "a loss needs a learner"),
        (lambda z: {"learner": "sgd(1)"}, "a learner needs a loss"),
        (lambda z: {"loss": "squared_eror", "learner": "sgd(1)"}, "Did you mean 'squared_error'"),
        (lambda z: {"loss": "squared_error", "learner": "sgd(rate=1)"}, "rate"),
        (lambda z: {"loss": "relu", "learner": "sgd(1)"}, "relu does not take 2 operands"),
        (lambda z: {"loss": "squared_error", "learner": "relu"}, "relu is not a learner"),
        (lambda z: {"learner": "sgd(1)", "inference_only": True}, "takes no loss and no learner"),
        (
            lambda z: {"loss": "squared_error", "learner": Custom(z.parameters, C.learning_parameter_schedule(1))},
            "a Custom cannot learn in C",
        ),
    ],
)
def test_refusals_write_nothing(options, message, tmp_path):
    z = Dense(2)(C.input_variable(2))
    with pytest.raises(ValueError, match=message):
        capi.export(**{"model": z, "folder": tmp_path} | options(z))
    assert not os.listdir(tmp_path)
