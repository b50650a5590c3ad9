"""Short training runs with every learner and option. Run under CNTK 2.7, it records their results in recorded/."""

import json
import os

import numpy as np
import scipy.sparse

import cntk as C

FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "recorded")
SIZES = [3, 1, 4, 2, 3, 5]

LEARNERS = {
    "sgd": lambda p, **k: C.sgd(p, C.learning_parameter_schedule([0.2, (2, 0.1), 0.05], epoch_size=4), **k),
    "sgd_per_5": lambda p, **k: C.sgd(p, C.learning_parameter_schedule([0.2, 0.1], 5), **k),
    "momentum": lambda p, **k: C.momentum_sgd(p, [0.2, 0.1], [0.0, 0.9], epoch_size=4, **k),
    "classic": lambda p, **k: C.momentum_sgd(p, 0.1, C.momentum_as_time_constant_schedule(7), False, **k),
    "nesterov": lambda p, **k: C.nesterov(p, [0.2, 0.1], C.momentum_schedule(0.8, minibatch_size=2), **k),
    "adagrad": lambda p, **k: C.adagrad(p, 0.2, **k),
    "adagrad_raw": lambda p, **k: C.adagrad(p, 0.2, need_ave_multiplier=False, **k),
    "adadelta": lambda p, **k: C.adadelta(p, 0.7, 0.8, 1e-3, **k),
    "fsadagrad": lambda p, **k: C.fsadagrad(p, 0.1, [0.0, 0.9], epoch_size=4, **k),
    "adam": lambda p, **k: C.adam(p, 0.1, C.momentum_schedule_per_sample(0.9), **k),
    "adamax": lambda p, **k: C.adam(p, 0.1, 0.9, False, 0.95, epsilon=1e-3, adamax=True, **k),
    "rmsprop": lambda p, **k: C.rmsprop(p, 0.2, 0.9, 1.5, 0.6, 0.03, 0.005, **k),
    "rmsprop_raw": lambda p, **k: C.rmsprop(p, 0.2, 0.9, 1.5, 0.6, 0.03, 0.005, False, **k),
}
OPTIONS = {
    "plain": {},
    "penalties": {"l1_regularization_weight": 0.05, "l2_regularization_weight": 0.1},
    "truncated": {"gradient_clipping_threshold_per_sample": 0.3, "minibatch_size": 2},
    "mean_norm": {
        "gradient_clipping_threshold_per_sample": 1.5,
        "gradient_clipping_with_truncation": False,
        "l1_regularization_weight": 0.05,
        "use_mean_gradient": True,
    },
}
RUNS = [(learner, "plain", False) for learner in LEARNERS]
RUNS += [(learner, option, False) for learner in ("sgd", "classic", "adam") for option in list(OPTIONS)[1:]]
RUNS += [(learner, "mean_norm", False) for learner in ("sgd_per_5", "nesterov", "adagrad_raw", "adadelta", "fsadagrad")]
RUNS += [("rmsprop", "mean_norm", False), ("adamax", "penalties", False), ("adam", "penalties", False, np.float64)]
RUNS += [(learner, "plain", True) for learner in ("sgd", "momentum", "classic", "adagrad", "adadelta")]
RUNS += [("sgd", "truncated", True), ("momentum", "mean_norm", True)]


def run_name(learner, option, sparse, dtype=np.float32):
    return "-".join([learner, option, "sparse" if sparse else "dense"] + ["float64"] * (dtype is np.float64))


def regression(learner, option="plain", sparse=False, dtype=np.float32):
    """A trainer with parameters of ranks 0 to 3, and its minibatches."""
    rng = np.random.RandomState(0)
    x, y = C.input_variable(6, dtype, is_sparse=sparse), C.input_variable((2, 2), dtype)
    parameters = [C.parameter(init=np.array(rng.normal(size=shape), dtype)) for shape in [(6, 4), (1, 2, 2), 2, ()]]
    table, scale, bias, offset = parameters
    z = C.reshape(C.times(x, table), (2, 2)) * C.reshape(scale, (2, 2)) + bias + offset
    criterion = C.squared_error(z, y), C.reduce_sum(C.abs(z - y))
    trainer = C.Trainer(z, criterion, [LEARNERS[learner](parameters, **OPTIONS[option])])
    minibatches = []
    for size in SIZES:
        rows = np.eye(6, dtype=dtype)[rng.randint(5, size=size)]
        target = rng.normal(size=(size, 2, 2)).astype(dtype)
        minibatches.append({x: scipy.sparse.csr_matrix(rows) if sparse else rows, y: target})
    return trainer, minibatches


def weights(trainer):
    return np.concatenate([p.value.ravel() for p in trainer.parameter_learners[0].parameters])


def run(*case):
    """The final weights, then the last loss and metric."""
    trainer, minibatches = regression(*case)
    for index, minibatch in enumerate(minibatches):
        trainer.train_minibatch(minibatch, is_sweep_end=index == 2)
    return [*weights(trainer), trainer.previous_minibatch_loss_average, trainer.previous_minibatch_evaluation_average]


class Transcript(C.cntk_py.ProgressWriter):
    """Lists what a trainer reports, as [what, numbers...]."""

    def __init__(self):
        super().__init__(3, 1, 2, 0, 1, 0)
        self.freq, self.events = 3, []
        self.__disown__()

    def write(self, key, value):
        self.events.append([key, value])

    def on_write_training_update(self, samples, updates, loss, metric):
        self.events.append(["update", *samples, *updates, *loss, *metric])

    def on_write_test_update(self, samples, updates, metric):
        self.events.append(["test update", *samples, *updates, *metric])

    def on_write_training_summary(self, *totals):
        self.events.append(["summary", *totals[:-1]])

    def on_write_test_summary(self, *totals):
        self.events.append(["test summary", *totals[:-1]])

    def validated(self, *results):
        self.events.append(["validated", *results])
        return True


def session(learner):
    """All that `Function.train` and `.test` report and return."""
    trainer, _ = regression(learner)
    criterion, transcript = C.combine([trainer.loss_function, trainer.evaluation_function]), Transcript()
    rng = np.random.RandomState(1)
    data, held_out = [(np.float32(rng.rand(n, 6) / 4), np.float32(rng.rand(n, 2, 2))) for n in (14, 7)]
    callbacks = [
        transcript,
        C.CrossValidationConfig(held_out, (4, C.DataUnit.minibatch), 3, transcript.validated, criterion=criterion),
        C.TestConfig(held_out, 2, criterion=criterion),
    ]
    sizes = C.minibatch_size_schedule([2, (2, 3), 5], 6)
    learners = list(trainer.parameter_learners)
    result = criterion.train(data, sizes, parameter_learners=learners, callbacks=callbacks, max_epochs=2.5)
    records = [["record", r.loss, r.metric, r.samples] for r in result.updates + result.epoch_summaries]
    tests = [["tested", r.metric, r.samples] for r in (result.test_summary, criterion.test(data, 4))]
    return transcript.events + records + tests


SESSIONS = ["momentum", "nesterov", "adam"]

if __name__ == "__main__":
    with open(os.path.join(FOLDER, "runs.txt"), "w") as file:
        for case in RUNS:
            print(run_name(*case), *(format(number, ".7g") for number in run(*case)), file=file)
    trainer, minibatches = regression("adam")
    for minibatch in minibatches[:3]:
        trainer.train_minibatch(minibatch)
    trainer.save_checkpoint(os.path.join(FOLDER, "adam.model"), {"next": 3})
    with open(os.path.join(FOLDER, "sessions.txt"), "w") as file:
        for learner in SESSIONS:
            print(json.dumps(session(learner)), file=file)
