import os

import numpy as np
import pytest
from train import record

import cntk as C
from cntk.formats.dictionary import read_dictionary, write_dictionary


def train(trainer, minibatches):
    for minibatch in minibatches:
        trainer.train_minibatch(minibatch, is_sweep_end=True)
    return record.weights(trainer)


def assert_resumes_exactly(make, path):
    """`make()` gives a trainer and six minibatches."""
    trainer, minibatches = make()
    train(trainer, minibatches[:3])
    trainer.save_checkpoint(path)
    expected = train(trainer, minibatches[3:])
    resumed, minibatches = make()
    resumed.restore_from_checkpoint(path)
    np.testing.assert_array_equal(train(resumed, minibatches[3:]), expected)
    return trainer, resumed


@pytest.mark.parametrize(
    "case",
    [(name,) for name in ("sgd_per_5", "nesterov", "adagrad_raw", "adadelta", "fsadagrad", "adam", "rmsprop")]
    + [("classic", "plain", True), ("adam", "plain", False, np.float64), ("adam", "plain", False, np.float16)],
    ids=str,
)
def test_every_learner_resumes_exactly(case, tmp_path):
    assert_resumes_exactly(lambda: record.regression(*case), tmp_path / "model")


def test_dropout_noise_and_batch_statistics_resume_exactly(tmp_path):
    def make():
        x = C.input_variable(4)
        z = C.layers.Sequential([C.layers.Dense(8), C.layers.BatchNormalization(), C.layers.Dropout(0.5)])(x)
        learner = C.sgd(z.parameters, 0.1, gaussian_noise_injection_std_dev=0.01)
        return C.Trainer(z, C.reduce_sum(C.sin(z)), learner), list(np.random.RandomState(0).rand(6, 5, 4))

    trainer, resumed = assert_resumes_exactly(make, tmp_path / "model")
    np.testing.assert_array_equal(resumed.model.eval(np.ones((1, 4))), trainer.model.eval(np.ones((1, 4))))


def test_continued_sequences_resume_exactly(tmp_path):
    def make():
        x = C.sequence.input_variable(2)
        z = C.layers.Recurrence(C.layers.RNNStep(3))(x)
        chunks = np.random.RandomState(0).rand(6, 2, 4, 2)
        minibatches = [({x: list(chunk)}, [index == 0] * 2) for index, chunk in enumerate(chunks)]
        return C.Trainer(z, C.square(z), C.sgd(z.parameters, 0.1)), minibatches

    assert_resumes_exactly(make, tmp_path / "model")


def test_a_universal_learner_resumes_exactly(tmp_path):
    def with_momentum(weights, gradients):
        velocities = [C.constant(0, w.shape) for w in weights]
        moves = [C.assign(v, 0.9 * v + g) for v, g in zip(velocities, gradients)]
        return C.combine([C.assign(w, w - 0.01 * move) for w, move in zip(weights, moves)])

    def make():
        trainer, minibatches = record.regression("sgd")
        return C.Trainer(None, trainer.loss_function, C.universal(with_momentum, trainer.model.parameters)), minibatches

    assert_resumes_exactly(make, tmp_path / "model")


def test_resumes_a_checkpoint_of_cntk():
    trainer, minibatches = record.regression("adam")
    assert trainer.restore_from_checkpoint(os.path.join(record.FOLDER, "adam.model")) == {"next": 3}
    np.testing.assert_allclose(train(trainer, minibatches[3:]), record.run("adam", "plain", False)[:-2], atol=2e-5)


def test_writes_the_entries_that_cntk_writes(tmp_path):
    trainer, minibatches = record.regression("adam")
    for minibatch in minibatches[:3]:
        trainer.train_minibatch(minibatch)
    trainer.save_checkpoint(tmp_path / "adam.model")
    ours, theirs = (read_dictionary(f"{folder}/adam.model.ckp")["Learners"][0] for folder in (tmp_path, record.FOLDER))
    for key in ("version", "type", "sample_count", "minibatchCount", "learnig_rate_schedule", "smoothed_count"):
        assert ours[key] == theirs[key]
    for our_state, their_state in zip(ours["smoothed_gradients"], theirs["smoothed_gradients"], strict=True):
        np.testing.assert_allclose(our_state, their_state, rtol=1e-4, strict=True)


def test_external_state_comes_back(tmp_path):
    trainer, _ = record.regression("sgd")
    state = {"epoch": 3, "best": 0.1, "note": "é", "nested": {"list": [1, -2, True]}}
    trainer.save_checkpoint(tmp_path / "model", state)
    assert trainer.restore_from_checkpoint(tmp_path / "model") == state


def test_a_checkpoint_that_does_not_fit_changes_nothing(tmp_path):
    trainer, minibatches = record.regression("adam")
    loss, parameters = trainer.loss_function, trainer.parameter_learners[0].parameters
    others = {
        "learner": record.regression("rmsprop")[0],
        "learners": C.Trainer(None, loss, [C.sgd(parameters[:1], 1), C.sgd(parameters[1:], 1)]),
        "model": C.Trainer(None, loss + C.parameter(7), record.LEARNERS["adam"](parameters)),
    }
    train(trainer, minibatches[:3])
    for name, other in others.items():
        other.save_checkpoint(tmp_path / name)
        with pytest.raises(ValueError, match=f"cannot load '.*{name}"):
            trainer.restore_from_checkpoint(tmp_path / name)
    np.testing.assert_array_equal(train(trainer, minibatches[3:]), train(*record.regression("adam")))


def entries(container):
    for key in container if isinstance(container, dict) else range(len(container)):
        yield container, key
        if isinstance(container[key], dict | list):
            yield from entries(container[key])


def test_a_damaged_state_is_restored_or_refused_by_name(tmp_path):
    path, rng = tmp_path / "model", np.random.RandomState(0)
    trainer, minibatches = record.regression("adam")
    train(trainer, minibatches)
    trainer.save_checkpoint(path)
    sound, refusals = (tmp_path / "model.ckp").read_bytes(), 0
    damage = [None, -1, 2**63, 0.5, float("nan"), "text", [], {}, np.zeros(3, np.float32)]
    for _ in range(100):
        state = read_dictionary(sound)
        places = list(entries(state["Learners"]))
        container, key = places[rng.randint(len(places))]
        container[key] = damage[rng.randint(len(damage))]
        write_dictionary(state, tmp_path / "model.ckp")
        trainer, _ = record.regression("adam")
        before = record.weights(trainer)
        try:
            trainer.restore_from_checkpoint(path)
        except ValueError as error:
            refusals += 1
            assert "model.ckp" in str(error) and trainer.total_number_of_samples_seen == 0
            np.testing.assert_array_equal(record.weights(trainer), before)
    assert refusals > 50
