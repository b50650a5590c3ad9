"""The workloads in CNTK's API. The same file runs on Reknit and on the real CNTK."""

from workloads import RATE

import cntk as C


def training(z, x, y, loss=C.cross_entropy_with_softmax, learner="sgd"):
    learner = C.adam(z.parameters, RATE, 0.9) if learner == "adam" else C.sgd(z.parameters, RATE)
    trainer = C.Trainer(z, (loss(z, y), None), [learner])
    return lambda features, targets: trainer.train_minibatch({x: features, y: targets})


def mlp(widths, learner="sgd", is_sparse=False, **_):
    x, y = C.input_variable(widths[0], is_sparse=is_sparse), C.input_variable(widths[-1])
    hidden = C.layers.Sequential([C.layers.Dense(width, activation=C.relu) for width in widths[1:-1]])
    return training(C.layers.Dense(widths[-1])(hidden(x)), x, y, learner=learner)


def sparse(widths, **_):
    return mlp(widths, is_sparse=True)


def tagger(words, embedding, cells, tags, **_):
    x, y = C.sequence.input_variable(words, is_sparse=True), C.sequence.input_variable(tags)
    layers = [C.layers.Embedding(embedding), C.layers.Recurrence(C.layers.LSTM(cells)), C.layers.Dense(tags)]
    return training(C.layers.Sequential(layers)(x), x, y)


def peephole_cell(x, cells, outputs):
    def parameter(*shape):
        return C.parameter(shape, init=C.uniform(0.1))

    dh, dc = (C.placeholder(size, x.dynamic_axes) for size in (outputs, cells))
    z = parameter(4 * cells) + C.times(x, parameter(x.shape[0], 4 * cells)) + C.times(dh, parameter(outputs, 4 * cells))
    i, g, f, o = (C.slice(z, 0, n * cells, (n + 1) * cells) for n in range(4))
    c = C.sigmoid(f + parameter(cells) * dc) * dc + C.sigmoid(i + parameter(cells) * dc) * C.tanh(g)
    h = C.times(C.sigmoid(o + parameter(cells) * c) * C.tanh(c), parameter(cells, outputs))
    return h.replace_placeholders({dh: C.sequence.past_value(h).output, dc: C.sequence.past_value(c).output})


def cell(inputs, cells, outputs, **_):
    x, y = C.sequence.input_variable(inputs), C.sequence.input_variable(outputs)
    return training(peephole_cell(x, cells, outputs), x, y, C.squared_error)


def stream(inputs, cells, outputs):
    x = C.sequence.input_variable(inputs)
    h = peephole_cell(x, cells, outputs)
    h.eval({x: [[[0.0] * inputs]]})
    return lambda frame, _: h.eval(({x: frame}, [False]))


def conv(image, maps, classes, **_):
    x, y = C.input_variable(image), C.input_variable(classes)
    h = x
    for count in maps:
        h = C.layers.MaxPooling((2, 2), 2)(C.layers.Convolution2D((3, 3), count, C.relu, pad=True)(h))
    return training(C.layers.Dense(classes)(h), x, y)
