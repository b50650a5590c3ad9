import copy
import pickle

import numpy as np
import pytest
from train import record

import cntk as C

per_sample = C.learning_parameter_schedule_per_sample


class Line:
    """`z = w * x`, with a squared error, at `w = 1`."""

    def __init__(self, make_input=C.input_variable):
        self.x, self.y = make_input(1, name="x"), make_input(1, name="y")
        self.w = C.parameter(1, init=1, name="w")
        self.z = self.w * self.x
        self.loss = C.squared_error(self.z, self.y)
        self.data = {self.x: np.float32([[1], [2]]), self.y: np.float32([[0], [0]])}

    def trainer(self, *metrics, rate=0.1):
        return C.Trainer(self.z, (self.loss, *metrics), C.sgd([self.w], rate))


def test_a_step_reports_the_values_before_its_update():
    line = Line()
    trainer = line.trainer(C.abs(line.z))
    assert trainer.train_minibatch(line.data) is True
    assert (trainer.previous_minibatch_loss_average, trainer.previous_minibatch_evaluation_average) == (2.5, 1.5)
    assert trainer.previous_minibatch_sample_count == trainer.total_number_of_samples_seen == 2
    assert line.w.value == pytest.approx(0.5)
    assert trainer.test_minibatch({"x": [[4]]}) == pytest.approx(2)


def test_several_metrics_count_their_own_samples():
    line = Line(C.sequence.input_variable)
    trainer = line.trainer(line.z, C.sequence.last(line.z), rate=0)
    data = {line.x: [np.float32([[1], [2], [3]])], line.y: [np.zeros((3, 1))]}
    assert not trainer.train_minibatch(data)
    assert trainer.previous_minibatch_totals == [(14, 3), (6, 3), (3, 1)]
    assert trainer.previous_minibatch_evaluation_averages == (2, 1)
    evaluator = C.eval.Evaluator(C.combine(trainer.evaluation_functions))
    assert [total.average for total in evaluator.test_metrics(data)] == [2, 3]
    assert evaluator.test_minibatch(data) == trainer.test_minibatch(data) == 2


def test_any_node_can_be_fetched_at_any_step():
    line, extra = Line(), C.input_variable(1, name="extra")
    trainer, outside = line.trainer(), line.z + extra
    trainer.train_minibatch(line.data)
    updated, values = trainer.train_minibatch({**line.data, extra: [[10], [20]]}, [line.z.output, outside, line.w])
    assert updated
    np.testing.assert_allclose(values[line.z.output], [[0.5], [1]])
    np.testing.assert_allclose(values[outside], [[10.5], [21]])
    np.testing.assert_allclose(values[line.w], [0.5])
    trainer.train_minibatch(line.data, outputs=[])
    assert line.w.value == pytest.approx(0.125)


def test_fetching_changes_no_result():
    runs = []
    for fetch in (False, True):
        trainer, minibatches = record.regression("adam")
        for minibatch in minibatches:
            trainer.train_minibatch(minibatch, [trainer.model.output] if fetch else None)
        runs.append(record.weights(trainer))
    np.testing.assert_allclose(*runs, rtol=1e-6)


def test_a_fetched_dropout_is_the_one_that_was_trained_on():
    x, w = C.input_variable(100), C.parameter(100)
    dropped = C.dropout(x, 0.5, seed=1)
    trainer = C.Trainer(None, dropped * w, C.sgd([w], 1))
    _, values = trainer.train_minibatch(np.ones((1, 100)), [dropped])
    assert set(values[dropped].ravel()) == {0, 2}
    np.testing.assert_array_equal(w.value, -values[dropped][0])


def test_a_summed_loss_counts_the_samples_under_it():
    line = Line()
    trainer = C.Trainer(None, 2 * C.reduce_mean(line.loss, C.Axis.all_axes()), C.sgd([line.w], per_sample(0.05)))
    trainer.train_minibatch(line.data)
    assert (trainer.previous_minibatch_sample_count, trainer.previous_minibatch_loss_average) == (2, 2.5)
    assert line.w.value == pytest.approx(0.5)


def test_a_loss_needs_no_inputs():
    w = C.parameter(2, init=3)
    assert C.Trainer(None, C.square(w), C.sgd([w], 0.25)).train_minibatch({})
    assert w.value.tolist() == [1.5, 1.5]


def test_an_assignment_lands_before_the_update():
    line = Line()
    C.Trainer(None, line.loss + 0 * C.assign(line.w, line.w + 10), C.sgd([line.w], 0.1)).train_minibatch(line.data)
    assert line.w.value == pytest.approx(10.5)


def test_each_learner_goes_its_own_way():
    x, weights = C.input_variable(1), [C.parameter(1) for _ in range(3)]
    learners = [C.sgd(weights[:1], [1, 0], epoch_size=1), C.sgd(weights[1:2], [2, 4])]
    trainer = C.Trainer(None, x * C.splice(*weights), learners)
    assert all(trainer.train_minibatch([[1]], is_sweep_end=step == 1) for step in range(3))
    assert [w.value[0] for w in weights] == [-1, -8, 0]
    assert trainer.total_number_of_samples_seen == 3


def test_trainers_may_share_a_learner():
    x, w = C.input_variable(1), C.parameter(1)
    learner = C.sgd([w], [1, 10, 100], epoch_size=1)
    first, second = C.Trainer(None, x * w, learner), C.Trainer(None, 2 * x * w, learner)
    for trainer in (first, second, first):
        trainer.train_minibatch([[1]])
    assert w.value == -121


@pytest.mark.parametrize("wrap", [lambda x, data: {x: data}, lambda x, data: data], ids=["dict", "bare"])
def test_minibatch_data_ends_sweeps(wrap):
    x, w = C.input_variable(1), C.parameter(1)
    trainer = C.Trainer(None, x * w, C.sgd([w], [1, 10]))
    source = C.io.MinibatchSourceFromData({"x": np.ones((2, 1), np.float32)})
    for _ in range(3):
        trainer.train_minibatch(wrap(x, source.next_minibatch(1)[source.streams.x]))
    assert w.value == -12


def test_sequences_continue_across_steps_and_tests():
    x, w = C.sequence.input_variable(1), C.parameter(1, init=1)
    sums = C.layers.Recurrence(C.plus)(x * w)
    trainer = C.Trainer(None, (sums, sums), C.sgd([w], 0))
    trainer.train_minibatch(({x: [np.float32([[1], [2]])]}, [True]))
    trainer.test_minibatch({x: [np.float32([[100]])]})
    _, values = trainer.train_minibatch(({x: [np.float32([[4]])]}, [False]), [sums])
    assert values[sums][0] == 7


def test_an_empty_minibatch_trains_nothing():
    line = Line()
    trainer = line.trainer()
    trainer.train_minibatch(line.data)
    assert trainer.train_minibatch({}) is False
    assert trainer.previous_minibatch_sample_count == 0
    with pytest.raises(RuntimeError, match="empty"):
        _ = trainer.previous_minibatch_loss_average


@pytest.mark.parametrize(
    "x, y, message",
    [([[1]], None, "'y'"), ([[1, 2, 3]], [[1]], "'x'"), (np.zeros((0, 1)), np.zeros((0, 1)), "no samples|empty")],
)
def test_bad_data_harms_nothing(x, y, message):
    line = Line()
    trainer = line.trainer()
    with pytest.raises(ValueError, match=message):
        trainer.train_minibatch({"x": x} if y is None else {"x": x, "y": y}, is_sweep_end=True)
    assert (line.w.value, trainer.total_number_of_samples_seen) == (1, 0)
    assert trainer.parameter_learners[0].total_number_of_sweeps_seen() == 0


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda m: C.Trainer(m.z, m.loss, []), "at least one learner"),
        (lambda m: C.Trainer(m.z, (None, m.loss), C.sgd([m.w], 1)), "start with a loss"),
        (lambda m: C.Trainer(m.z, m.loss, [C.sgd([m.w], 1), C.sgd([m.w], 1)]), "'w' belongs to two"),
        (lambda m: C.Trainer(m.z, m.loss, C.sgd([C.parameter(1, name="v")], 1)), "'v', which is not part"),
        (lambda m: m.trainer().test_minibatch(m.data), "no metric"),
    ],
)
def test_misuse_is_named(make, message):
    with pytest.raises(ValueError, match=message):
        make(Line())


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copied_trainer_goes_on_alike_and_apart(duplicate):
    model = C.layers.Recurrence(C.layers.GRU(2))(C.dropout(C.sequence.input_variable(2), 0.5))
    learner, data = C.adam(model.parameters, 0.1, 0.9), [np.ones((3, 2))]
    trainer = C.Trainer(model, (C.reduce_sum(C.square(model)), C.reduce_sum(model)), learner)

    def go_on(trainer, start=False):
        trainer.train_minibatch((data, [start]))
        trainer.parameter_learners[0].update({p: np.ones(p.shape) for p in trainer.model.parameters}, 1)
        return trainer.previous_minibatch_loss_average, trainer.test_minibatch(data), trainer.model.eval(data)

    go_on(trainer, True)
    twin = duplicate(trainer)
    np.testing.assert_equal(go_on(twin), go_on(trainer))
    assert twin.total_number_of_samples_seen == trainer.total_number_of_samples_seen == 8
