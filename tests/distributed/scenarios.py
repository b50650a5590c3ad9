"""Training runs that one process or a job can make. As a script, each worker saves the results of all of them."""

import pickle
import sys
from pathlib import Path

import numpy as np
import scipy.sparse

import cntk as C

WORDS, TAGS = 40, 3
#: With 2 or 3 workers, these leave some with fewer sequences, and some with none.
SIZES = (6, 7, 2, 1, 5, 6)
parallel = C.train.data_parallel_distributed_learner


class Plain(C.UserLearner):
    def update(self, gradient_values, training_sample_count, sweep_end):
        for parameter, gradient in gradient_values.items():
            parameter.value = parameter.value - self.learning_rate() * gradient / training_sample_count
        return True


LEARNERS = {
    "sgd": lambda ps: [C.sgd(ps, C.learning_parameter_schedule([0.5, 0.2], epoch_size=30))],
    "momentum": lambda ps: [
        C.momentum_sgd(
            ps, 0.3, 0.9, gradient_clipping_threshold_per_sample=0.05, gradient_clipping_with_truncation=False
        )
    ],
    "two": lambda ps: [C.adam(ps[:2], 0.01, 0.9), Plain(ps[2:], C.learning_parameter_schedule(0.3))],
}


class Tagger:
    def __init__(self, seed=0):
        self.x, self.y = C.sequence.input_variable(WORDS, is_sparse=True), C.sequence.input_variable(TAGS)
        self.z = C.layers.Dense(TAGS)(C.layers.Recurrence(C.layers.RNNStep(5))(C.layers.Embedding(4)(self.x)))
        self.criterion = C.cross_entropy_with_softmax(self.z, self.y), C.classification_error(self.z, self.y)
        rng = np.random.default_rng(seed)
        for parameter in self.z.parameters:
            parameter.value = rng.uniform(-0.5, 0.5, parameter.shape)

    def trainer(self, learners, wrap, writers=None):
        return C.Trainer(self.z, self.criterion, [wrap(x) for x in LEARNERS[learners](self.z.parameters)], writers)

    def feed(self, sentences, dense=False):
        rows = [np.eye(WORDS, dtype=np.float32)[words] for words in sentences]
        labels = [np.eye(TAGS, dtype=np.float32)[words % TAGS] for words in sentences]
        return {self.x: rows if dense else list(map(scipy.sparse.csr_matrix, rows)), self.y: labels} if rows else {}

    def source(self, sweeps, **options):
        streams = C.io.StreamDefs(x=C.io.StreamDef("x", WORDS, is_sparse=True), y=C.io.StreamDef("y", TAGS))
        source = C.io.MinibatchSource(C.io.CTFDeserializer("data.ctf", streams), max_sweeps=sweeps, **options)
        return source, {self.x: source.streams.x, self.y: source.streams.y}

    def weights(self):
        return np.concatenate([parameter.value.ravel() for parameter in self.z.parameters])


def minibatches():
    rng = np.random.default_rng(1)
    return [[rng.integers(WORDS, size=rng.integers(1, 7)) for _ in range(size)] for size in SIZES]


def write_data(folder):
    sentences = enumerate(words for minibatch in minibatches() for words in minibatch)
    lines = [f"{n} |x {w}:1 |y {' '.join(map(str, np.eye(TAGS)[w % TAGS]))}\n" for n, words in sentences for w in words]
    (folder / "data.ctf").write_text("".join(lines))


def alone(learner, **options):
    return learner


class Recorder(C.logging.ProgressPrinter):
    def __init__(self):
        super().__init__()
        self.training, self.tests, self.syncs = [], [], []

    def log(self, message):
        pass

    def update_training(self, *figures):
        self.training.append(figures)

    def update_test(self, *figures):
        self.tests.append(figures)

    def update_distributed_sync(self, samples):
        self.syncs.append(samples)


def loop(learners, wrap=alone, rank=0, workers=1, dense=False):
    model, recorder = Tagger(seed=rank), Recorder()  # all start from the values of worker 0
    trainer = model.trainer(learners, wrap, recorder)
    answers = [trainer.train_minibatch(model.feed(x[rank::workers], dense)) for x in [*minibatches(), []]]
    last = model.feed(minibatches()[2][rank::workers], dense)
    return {
        "weights": model.weights(),
        "answers": answers,
        "figures": recorder.training,
        "seen": trainer.total_number_of_samples_seen,
        "test": trainer.test_minibatch(last, distributed=wrap is not alone),
    }


def session(wrap=alone, checkpoint=None, stop=None, learners="momentum", **options):
    model, recorder = Tagger(), Recorder()
    trainer = model.trainer(learners, wrap, recorder)
    source, streams = model.source(3, **options)
    validation = C.CrossValidationConfig(model.source(1)[0], 60, 11, stop)
    saving = C.CheckpointConfig(checkpoint, 50) if checkpoint else None
    test = C.TestConfig(model.source(1)[0], 17)
    C.training_session(trainer, source, 12, streams, 40, None, saving, validation, test).train()
    return {"weights": model.weights(), "figures": recorder.training, "tests": recorder.tests}


def from_arrays(wrap):
    """`Function.train` with noise, where the last minibatch of each sweep has one sample."""
    x, w = C.input_variable(2), C.parameter(2, 0)
    C.cntk_py.reset_random_seed(0 if wrap is alone else C.Communicator.rank())
    learner = wrap(C.sgd([w], [0.3, 0.1], gaussian_noise_injection_std_dev=0.01))
    data = np.arange(14, dtype=np.float32).reshape(7, 2)
    result = C.squared_error(w, x).train((data,), 3, parameter_learners=[learner], max_epochs=2)
    return {"weights": w.value, "figures": [(epoch.loss, epoch.samples) for epoch in result.epoch_summaries]}


def by_hand(wrap=alone, rank=0, workers=1):
    """`update` on parameters of two types."""
    parameters = [C.parameter(3, 1, dtype) for dtype in (np.float32, np.float64)]
    learner, samples = wrap(C.sgd(parameters, 0.5)), np.arange(6.0).reshape(2, 3)[rank::workers]
    learner.update({parameter: samples.sum(axis=0) for parameter in parameters}, len(samples))
    return {"weights": np.concatenate([parameter.value for parameter in parameters])}


def matching(wrap=alone, rank=0, workers=1):
    """The runs in which a job must equal one process."""
    return {
        **{name: loop(name, wrap, rank, workers) for name in LEARNERS},
        "mixed forms": loop("sgd", wrap, rank, workers, dense=rank == 1),
        "session": session(wrap),
        "truncated, with a warm-up": session(lambda x: wrap(x, distributed_after=45), truncation_length=3),
        "arrays": from_arrays(wrap),
        "by hand": by_hand(wrap, rank, workers),
    }


def regression(wrap, rank, workers, steps):
    """Worker r's target is r + 1 in every element, and it has r + 1 samples."""
    x, w, recorder = C.input_variable(2), C.parameter(2, 0), Recorder()
    learner = wrap(C.sgd([w], C.learning_parameter_schedule_per_sample(0.05)))
    trainer, history = C.Trainer(None, C.squared_error(w, x), learner, recorder), []
    for data in [{x: np.full((rank + 1, 2), rank + 1)}] * steps + [{}]:
        trainer.train_minibatch(data)
        history.append(w.value[0])
    return {"history": history, "syncs": recorder.syncs, "seen": learner.total_number_of_samples_seen}


def quantized_walk(bits, rank):
    """The same gradient 80 times, at a rate that should leave minus the sum of the workers' gradients."""
    w = C.parameter(700, 0)
    learner = parallel(C.sgd([w], C.learning_parameter_schedule_per_sample(1 / 80)), num_quantization_bits=bits)
    gradient, history = np.random.default_rng(rank).normal(size=700), []
    for _ in range(80):
        learner.update({w: gradient}, 1)
        history.append(w.value)
    return history[0] * 80, history[-1]


def randomness(rank):
    """The dropout mask and batch statistics of a worker, in a model whose shapes the first data settles."""
    x = C.input_variable(C.InferredDimension)
    dropped = C.dropout(x, 0.5, seed=1)
    z = C.layers.BatchNormalization()(C.layers.Dense(2)(dropped))
    trainer = C.Trainer(z, C.reduce_sum(z * z), parallel(C.sgd(z.parameters, 0.1)))
    _, outputs = trainer.train_minibatch({x: np.ones((4, 32), np.float32)}, [dropped])
    trainer.save_checkpoint("states", {"rank": rank})
    statistics = np.concatenate([constant.value.ravel() for constant in z.constants])
    return outputs[dropped], statistics, trainer.restore_from_checkpoint("states")


def in_job():
    communicator = C.train.distributed.mpi_communicator()
    rank, workers, block = communicator.rank(), communicator.num_workers(), C.block_momentum_distributed_learner
    size = workers * (workers + 1)  # two steps
    communicator.barrier()
    return {
        "matching": matching(parallel, rank, workers),
        "who": (communicator.current_worker().global_rank, len(communicator.workers()), communicator.is_main()),
        "threads": C.cntk_py.get_max_num_cputhreads(),
        "blocks": regression(lambda x: block(x, size), rank, workers, 5),
        "plain blocks": regression(lambda x: block(x, size, 20, False, True, 0.5), rank, workers, 5),
        "block session": session(lambda x: block(x, 50, distributed_after=20), learners="sgd"),
        "quantized": {bits: quantized_walk(bits, rank) for bits in (1, 4)},
        "randomness": randomness(rank),
    }


if __name__ == "__main__":
    results = in_job()
    C.train.distributed.Communicator.finalize()
    Path(sys.argv[1], str(C.Communicator.rank())).write_bytes(pickle.dumps(results))
