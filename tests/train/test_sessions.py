import json
from pathlib import Path

import numpy as np
import pytest
from train import record

import cntk as C

RECORDED = dict(zip(record.SESSIONS, map(json.loads, Path(record.FOLDER, "sessions.txt").read_text().splitlines())))


class Killed(Exception):
    pass


@pytest.fixture
def data_file(tmp_path):
    path = tmp_path / "data.ctf"
    path.write_text("".join(f"|x {a} {b} |y {a - b}\n" for a, b in np.random.RandomState(0).rand(20, 2)))
    return path


def source(path, **options):
    streams = C.io.StreamDefs(x=C.io.StreamDef("x", 2), y=C.io.StreamDef("y", 1))
    return C.io.MinibatchSource(C.io.CTFDeserializer(str(path), streams), **options)


class Run:
    def __init__(self, path):
        x, y = C.input_variable(2), C.input_variable(1)
        z = C.layers.Dense(1, init=0.5)(C.dropout(x, 0.2, seed=1))
        self.learner = C.adam(z.parameters, [0.1, 0.05], 0.9)
        self.trainer = C.Trainer(z, (C.squared_error(z, y), C.abs(z - y)), self.learner)
        self.source = source(path)
        self.streams = {x: self.source.streams.x, y: self.source.streams.y}

    def train(self, **options):
        C.training_session(self.trainer, self.source, 4, self.streams, **options).train()
        return record.weights(self.trainer)


@pytest.mark.parametrize("learner", record.SESSIONS)
def test_reports_what_cntk_reports(learner):
    events = record.session(learner)
    assert [event[0] for event in events] == [event[0] for event in RECORDED[learner]]
    for event, expected in zip(events, RECORDED[learner]):
        assert event[1:] == pytest.approx(expected[1:], rel=2e-4), event


@pytest.mark.parametrize("preserve_all", [False, True])
def test_a_killed_session_resumes_exactly(data_file, tmp_path, preserve_all):
    def train(name, killed_at=None):
        run = Run(data_file)

        def lower_rate(index, *results):
            if index == killed_at:
                raise Killed
            run.learner.reset_learning_rate(C.learning_parameter_schedule(0.1 / (index + 2)))

        return run.train(
            max_samples=70,
            checkpoint_config=C.CheckpointConfig(tmp_path / name / "model", 16, preserve_all=preserve_all),
            cv_config=C.CrossValidationConfig(source(data_file, max_sweeps=1), 16, callback=lower_rate),
        )

    with pytest.raises(Killed):
        train("killed", killed_at=1)
    np.testing.assert_array_equal(train("killed"), train("whole"))


@pytest.mark.parametrize("preserve_all", [False, True])
def test_the_last_checkpoint_holds_all_training(data_file, tmp_path, preserve_all):
    config = C.CheckpointConfig(tmp_path / "model", (1, C.DataUnit.sweep), preserve_all=preserve_all)
    for samples in (28, 48):
        weights = Run(data_file).train(max_samples=samples, checkpoint_config=config)
        restored = Run(data_file).trainer
        state = restored.restore_from_checkpoint(tmp_path / "model")
        assert state["TrainingMinibatchSource"] == {"minibatchSourcePosition": samples}  # all that CNTK can read
        assert restored.total_number_of_samples_seen == samples
        np.testing.assert_array_equal(record.weights(restored), weights)


def test_truncated_sequences_resume_exactly(tmp_path):
    lines = [f"{n} |x {np.sin(n + t)} {t % 2} |y {np.cos(t)}\n" for n in range(5) for t in range(7 + 3 * n)]
    (tmp_path / "data.ctf").write_text("".join(lines))

    def train(name, samples):
        x, y = C.sequence.input_variable(2), C.sequence.input_variable(1)
        z = C.layers.Recurrence(C.layers.RNNStep(1, init=0.5))(x)
        trainer = C.Trainer(z, C.squared_error(z, y), C.sgd(z.parameters, 0.1))
        data = source(tmp_path / "data.ctf", truncation_length=3)
        config = C.CheckpointConfig(tmp_path / name, (1, C.DataUnit.minibatch))
        streams = {x: data.streams.x, y: data.streams.y}
        C.training_session(trainer, data, 6, streams, max_samples=samples, checkpoint_config=config).train()
        return record.weights(trainer)

    train("stopped", 12)
    np.testing.assert_array_equal(train("stopped", 48), train("whole", 48))


def test_a_file_that_is_no_checkpoint_is_not_overwritten(data_file):
    before = data_file.read_bytes()
    with pytest.raises(ValueError, match=r"data\.ctf"):
        Run(data_file).train(max_samples=8, checkpoint_config=C.CheckpointConfig(data_file))
    assert data_file.read_bytes() == before


def test_a_callback_can_stop_training(data_file):
    run = Run(data_file)
    run.train(max_samples=100, cv_config=C.CrossValidationConfig(frequency=8, callback=lambda index, *_: index < 1))
    assert run.trainer.total_number_of_samples_seen == 16


def test_a_subclass_sees_each_minibatch(data_file):
    run, sizes = Run(data_file), []

    class Growing(C.TrainingSession):
        def get_minibatch_size(self):
            return len(sizes) + 1

        def on_minibatch_end(self):
            sizes.append(run.trainer.previous_minibatch_sample_count)
            return len(sizes) < 3

    Growing(run.trainer, run.source, 1, run.streams, 100).train()
    assert sizes == [1, 2, 3]


def test_slips_are_refused_before_training():
    x = C.input_variable(1)
    with pytest.raises(TypeError, match="callback must be a function"):
        C.CrossValidationConfig(callback=3)
    with pytest.raises(TypeError, match="a tuple in the order"):
        C.square(x).test({x: np.ones((4, 1))})


def test_endless_sources_are_refused_before_training(data_file):
    run = Run(data_file)
    for role, options in [
        ("Train", {}),
        ("Test", {"max_samples": 8, "test_config": C.TestConfig(source(data_file))}),
        ("Cross validation", {"max_samples": 8, "cv_config": C.CrossValidationConfig(source(data_file))}),
    ]:
        with pytest.raises(ValueError, match=f"{role} minibatch source must have a limited number"):
            run.train(**options)
    assert run.trainer.total_number_of_samples_seen == 0


def test_an_epoch_of_sequences_covers_them_all():
    x, w = C.sequence.input_variable(1), C.parameter(1, init=1)
    loss, sequences = C.square(w * x), [np.ones((length, 1), np.float32) for length in (3, 1, 4, 2)]
    assert loss.test(sequences, 4) == {"metric": 1, "samples": 10}
    result = loss.train(sequences, 4, parameter_learners=[C.sgd([w], 0.1)], max_epochs=2)
    assert [epoch.samples for epoch in result.epoch_summaries] == [10, 10]


def test_a_criterion_trains_from_streams(data_file):
    run = Run(data_file)
    loss, streams = run.trainer.loss_function, list(run.streams.values())
    result = loss.train(run.source, 4, streams, parameter_learners=[run.learner], max_epochs=3, epoch_size=20)
    assert [epoch.samples for epoch in result.epoch_summaries] == [20] * 3
    assert result.epoch_summaries[-1].loss < result.epoch_summaries[0].loss
    assert loss.test(source(data_file, max_sweeps=1), streams=streams).samples == 20


@pytest.mark.parametrize(
    "options, message",
    [
        ({"callbacks": [print]}, "callbacks"),
        ({"callbacks": [C.TestConfig(), C.TestConfig()]}, "only one TestConfig"),
        ({"max_epochs": 1, "max_samples": 5}, "not both"),
        ({"max_epochs": 0}, "max_epochs"),
        ({"minibatch_size": 0}, "minibatch size"),
        ({"minibatch_source": (np.ones((4, 1)),) * 2}, "1 arguments"),
    ],
)
def test_bad_options_are_refused(options, message):
    loss = C.input_variable(1) * C.parameter(1)
    with pytest.raises(ValueError, match=message):
        loss.train(
            **{"minibatch_source": np.ones((4, 1)), "parameter_learners": [C.sgd(loss.parameters, 1)], **options}
        )
