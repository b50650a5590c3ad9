from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from train import record

import cntk as C

RECORDED = {
    name: [float(number) for number in numbers]
    for name, *numbers in map(str.split, Path(record.FOLDER, "runs.txt").read_text().splitlines())
}
per_sample = C.learning_parameter_schedule_per_sample


def parameter(*values):
    return C.parameter(init=np.array(values, np.float32))


@pytest.mark.parametrize("case", record.RUNS, ids=lambda case: record.run_name(*case))
def test_matches_cntk(case):
    np.testing.assert_allclose(record.run(*case), RECORDED[record.run_name(*case)], rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize(
    "learner, option",
    [(name, "plain") for name in ("adam", "fsadagrad", "rmsprop", "adagrad_raw")] + [("classic", "penalties")],
)
def test_sparse_input_gives_the_dense_result(learner, option):
    expected = RECORDED[record.run_name(learner, option, False)]
    np.testing.assert_allclose(record.run(learner, option, True), expected, rtol=1e-4, atol=2e-5)


def test_sparse_nesterov_moves_only_the_rows_in_use():
    x, w = C.input_variable(2, is_sparse=True), C.parameter((2, 1))
    trainer = C.Trainer(None, C.times(x, w), C.nesterov([w], 0.5, 0.5, unit_gain=False))
    for row in ([1, 0], [0, 1], [0, 1]):
        trainer.train_minibatch({x: scipy.sparse.csr_matrix(np.float32([row]))})
    np.testing.assert_allclose(w.value, [[-0.75], [-0.75 - 0.875]])


@pytest.mark.parametrize("name", ["sgd", "nesterov", "adam"])
def test_updates_by_hand_equal_the_trainers(name):
    trainer, minibatches = record.regression(name)
    loss, (learner,) = trainer.loss_function, trainer.parameter_learners
    for index, minibatch in enumerate(minibatches):
        state, values = loss.forward(minibatch, [loss.output], {loss.output})
        gradients = loss.backward(state, {loss.output: np.ones_like(values[loss.output])}, set(learner.parameters))
        assert learner.update(gradients, record.SIZES[index], is_sweep_end=index == 2)
    np.testing.assert_allclose(record.weights(trainer), RECORDED[f"{name}-plain-dense"][:-2], rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize(
    "gradient",
    [[1, 2], np.array([[1.0, 2.0]]), np.float32([1, 0, 2])[::2], scipy.sparse.csr_matrix([1.0, 2.0])],
    ids=["list", "float64 row", "strided", "sparse"],
)
def test_update_takes_any_array(gradient):
    w = parameter(0, 0)
    C.sgd([w], 1.0).update({w: gradient}, 2)
    assert w.value.tolist() == [-0.5, -1]


@pytest.mark.parametrize(
    "gradient, samples, message",
    [(None, 1, "'w' is missing"), (np.ones((3, 2)), 1, "'w' has the shape"), (np.ones((2, 3)), 0, "sample_count")],
)
def test_a_bad_update_changes_nothing(gradient, samples, message):
    v, w = parameter(1), C.parameter((2, 3), name="w")
    learner = C.sgd([v, w], 1.0)
    with pytest.raises(ValueError, match=message):
        learner.update({v: [1], w: gradient}, samples)
    assert v.value == 1 and learner.total_number_of_samples_seen() == 0


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda p: C.sgd([], 1), "at least one"),
        (lambda p: C.sgd(p + p, 1), "duplicates"),
        (lambda p: C.sgd(p, float("nan")), "finite"),
        (lambda p: C.sgd(p, []), "at least one value"),
        (lambda p: C.sgd(p, 1, l2_regularization_weight=-1), "l2_regularization_weight"),
        (lambda p: C.sgd(p, 1, minibatch_size=2.5), "minibatch_size"),
        (lambda p: C.momentum_sgd(p, 1, 1100), "momentum must lie between"),
        (lambda p: C.momentum_sgd(p, 1, None), "not None"),
        (lambda p: C.sgd(p, [(1, 2, 3)]), "epochs, number"),
        (lambda p: C.momentum_as_time_constant_schedule(-5), "time constant"),
        (lambda p: C.adam(p, 1, [0.9, 1]), "less than 1"),
        (lambda p: C.adam(p, 1, 0.9, epsilon=-1), "epsilon"),
        (lambda p: C.rmsprop(p, 1, 0.9, 0.5, 0.5, 1, 0.1), "inc"),
        (lambda p: C.sgd(p, 1).reset_learning_rate(0.5), "learning_parameter_schedule"),
        (lambda p: C.universal(lambda w: w, p), "two arguments"),
    ],
)
def test_bad_settings_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make([parameter(1)])


def test_a_model_is_no_list_of_parameters():
    with pytest.raises(TypeError, match="a list of Parameters"):
        C.sgd(C.input_variable(2) * parameter(1, 1), 1)


def test_schedules_step_by_epochs():
    schedule = C.learning_parameter_schedule([0.3, (2, 0.2), np.float32(0.5)], 8, epoch_size=2)
    assert [schedule[count] for count in range(8)] == [0.3] * 2 + [0.2] * 4 + [0.5] * 2
    assert (schedule[10**12], schedule.minibatch_size) == (0.5, 8)
    assert C.momentum_as_time_constant_schedule([0, 10])[1] == pytest.approx(np.exp(-0.1))


def test_a_new_rate_starts_now_and_keeps_the_unit():
    w = parameter(0)
    learner = C.sgd([w], per_sample(1))
    learner.update({w: [1]}, 10)
    learner.reset_learning_rate(C.learning_parameter_schedule([2, 4], epoch_size=10))
    for expected in (-3, -7, -11):
        learner.update({w: [1]}, 10)
        assert w.value == expected


def test_a_new_rate_may_change_the_unit():
    w = parameter(0)
    learner = C.sgd([w], per_sample(1))
    learner.reset_learning_rate(C.learning_parameter_schedule(1, minibatch_size=4))
    learner.update({w: [1]}, 10)
    assert w.value == -0.25


def test_only_a_rate_that_stays_zero_ends_learning():
    w = parameter(0)
    learner = C.sgd([w], per_sample([0, 1, 0], epoch_size=1))
    assert [learner.update({w: [1]}, 1) for _ in range(4)] == [True, True, False, False]
    assert (w.value, learner.total_number_of_samples_seen()) == (-1, 2)


def test_rmsprop_without_a_longest_stride_stays_finite():
    w = parameter(0, 0)
    learner = C.rmsprop([w], 0.5, gamma=0.5, inc=1000, dec=0.5, max=np.inf, min=1e-8)
    for _ in range(30):
        learner.update({w: [1, -1]}, 1)
    np.testing.assert_allclose(w.value, [-15, 15], rtol=1e-5)


def test_momentum_can_be_forgotten():
    w = parameter(0)
    learner = C.momentum_sgd([w], 1, 0.5)
    learner.update({w: [2]}, 1)
    learner.reset_smoothed_gradients()
    learner.update({w: [0]}, 1)
    assert w.value == -1


def test_the_default_unit_gain_can_change():
    w = parameter(0)
    C.set_default_unit_gain_value(False)
    try:
        C.momentum_sgd([w], 1, 0.5).update({w: [2]}, 1)
    finally:
        C.set_default_unit_gain_value(True)
    assert w.value == -2


def test_noise_is_normal_and_independent():
    a, b, c = (C.parameter(20_000) for _ in range(3))
    zeros, moves = dict.fromkeys([a, b, c], np.zeros(20_000)), []
    learners = [C.sgd(group, 1, gaussian_noise_injection_std_dev=0.5) for group in ([a, b], [c])]
    for _ in range(2):
        for learner in learners:
            learner.update(zeros, 1)
        for w in zeros:
            moves.append(w.value)
            w.value = zeros[w]
    np.testing.assert_allclose(np.mean(moves, axis=1), 0, atol=0.02)
    np.testing.assert_allclose(np.cov(moves), 0.25 * np.eye(6), atol=0.015)
    assert np.mean(np.abs(moves) < 0.5) == pytest.approx(0.683, abs=0.01)


def test_universal_and_user_learners_equal_sgd():
    class Descent(C.UserLearner):
        def update(self, gradient_values, training_sample_count, sweep_end):
            for w, gradient in gradient_values.items():
                assert isinstance(gradient, np.ndarray if self.as_numpy else C.NDArrayView)
                w.value = w.value - self.learning_rate() * gradient.asarray()
            return True

    def descend(weights, gradients):
        return C.combine([C.assign(w, w - 0.02 * g) for w, g in zip(weights, gradients)])

    results = []
    for make in (
        lambda p: C.sgd(p, per_sample(0.02)),
        lambda p: Descent(p, per_sample(0.02)),
        lambda p: Descent(p, per_sample(0.02), as_numpy=False),
        lambda p: C.universal(descend, p),
    ):
        trainer, minibatches = record.regression("sgd")
        loss = trainer.loss_function
        trainer = C.Trainer(None, loss, make(loss.parameters))
        assert all(trainer.train_minibatch(minibatch) for minibatch in minibatches)
        assert trainer.total_number_of_samples_seen == sum(record.SIZES)
        results.append(np.concatenate([w.value.ravel() for w in loss.parameters]))
    np.testing.assert_allclose(results[1:], [results[0]] * 3, rtol=1e-5, atol=1e-6)
