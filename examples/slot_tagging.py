"""Tags each word of a flight query (ATIS) with its slot: embedding, LSTM, dense."""

import argparse
from pathlib import Path

import cntk as C

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data_dir", type=Path, help="the folder with atis.train.ctf and atis.test.ctf")
folder = parser.parse_args().data_dir

WORDS, SLOTS = 943, 129
RATES = [0.5, 0.5, 0.5, 0.2, 0.05]  # one for each epoch; a learner divides them by the size of the minibatch

words = C.sequence.input_variable(WORDS, is_sparse=True)
slots = C.sequence.input_variable(SLOTS, is_sparse=True)
model = C.layers.Sequential([C.layers.Embedding(150), C.layers.Recurrence(C.layers.LSTM(300)), C.layers.Dense(SLOTS)])
scores = model(words)


def minibatches(name, size, sweeps):
    """Whole queries, about `size` words at a time."""
    streams = C.io.StreamDefs(
        words=C.io.StreamDef("S0", shape=WORDS, is_sparse=True),
        slots=C.io.StreamDef("S2", shape=SLOTS, is_sparse=True),
    )
    source = C.io.MinibatchSource(C.io.CTFDeserializer(str(folder / name), streams), max_sweeps=sweeps)
    while data := source.next_minibatch(size, {words: source.streams.words, slots: source.streams.slots}):
        yield data


trainer = C.Trainer(
    scores,
    (C.cross_entropy_with_softmax(scores, slots), C.classification_error(scores, slots)),
    C.adam(scores.parameters, C.learning_parameter_schedule(RATES), momentum=0.9),
    C.logging.ProgressPrinter(num_epochs=len(RATES)),
)
for data in minibatches("atis.train.ctf", 140, sweeps=len(RATES)):
    trainer.train_minibatch(data)
    if data[words].end_of_sweep:
        trainer.summarize_training_progress()

(test_set,) = minibatches("atis.test.ctf", 1_000_000, sweeps=1)
print(f"test error: {trainer.test_minibatch(test_set):.2%}")
