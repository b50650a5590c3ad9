"""Tags each word of a flight query (ATIS) with its slot: embedding, LSTM, dense."""

import argparse
from pathlib import Path

import cntk as C

WORDS, SLOTS = 943, 129
MINIBATCH_WORDS = 70


def read(path, randomize):
    """One sweep over a file, or endless sweeps in random orders."""
    streams = C.io.StreamDefs(
        words=C.io.StreamDef("S0", shape=WORDS, is_sparse=True),
        slots=C.io.StreamDef("S2", shape=SLOTS, is_sparse=True),
    )
    sweeps = C.io.INFINITELY_REPEAT if randomize else 1
    return C.io.MinibatchSource(C.io.CTFDeserializer(str(path), streams), randomize=randomize, max_sweeps=sweeps)


def main(folder, epochs):
    words = C.sequence.input_variable(WORDS, is_sparse=True)
    slots = C.sequence.input_variable(SLOTS, is_sparse=True)
    layers = [C.layers.Embedding(150), C.layers.Recurrence(C.layers.LSTM(300)), C.layers.Dense(SLOTS)]
    model = C.layers.Sequential(layers)(words)
    criterion = C.combine(C.cross_entropy_with_softmax(model, slots), C.classification_error(model, slots))

    rates = C.learning_parameter_schedule([0.02] * (epochs // 2) + [0.005])  # one for each sweep; the last stays
    learner = C.adam(model.parameters, rates, momentum=0.9)
    progress = C.logging.ProgressPrinter(tag="Training", num_epochs=epochs)

    source = read(folder / "atis.train.ctf", randomize=True)
    criterion.train(
        source,
        MINIBATCH_WORDS,
        model_inputs_to_streams={words: source.streams.words, slots: source.streams.slots},
        parameter_learners=[learner],
        callbacks=[progress],
        max_epochs=epochs,
    )

    source = read(folder / "atis.test.ctf", randomize=False)
    result = criterion.test(
        source, 1000, model_inputs_to_streams={words: source.streams.words, slots: source.streams.slots}
    )
    print(f"test error: {result.metric:.2%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path, help="the folder with atis.train.ctf and atis.test.ctf")
    parser.add_argument("--epochs", type=int, default=4)
    options = parser.parse_args()
    main(options.data_dir, options.epochs)
