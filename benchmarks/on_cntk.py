"""The workloads in CNTK's API. The same file runs on Reknit and on the real CNTK."""

import networks
import numpy as np
from workloads import RATE

import cntk as C

use_threads = C.cntk_py.set_max_num_cputhreads
LEARNERS = {
    "sgd": lambda parameters: C.sgd(parameters, RATE),
    "momentum_sgd": lambda parameters: C.momentum_sgd(parameters, RATE, 0.9),
    "nesterov": lambda parameters: C.nesterov(parameters, RATE, 0.9),
    "adagrad": lambda parameters: C.adagrad(parameters, RATE),
    "adadelta": lambda parameters: C.adadelta(parameters, 1.0),
    "rmsprop": lambda parameters: C.rmsprop(parameters, RATE, 0.95, 1.2, 0.7, 10.0, 0.1),
    "fsadagrad": lambda parameters: C.fsadagrad(parameters, RATE, 0.9),
    "adam": lambda parameters: C.adam(parameters, RATE, 0.9),
    "adamax": lambda parameters: C.adam(parameters, RATE, 0.9, adamax=True),
}


def showing(model, step):
    """Lets the check of results reach the parameters behind a step."""
    step.model = model
    return step


def training(z, x, y, loss=C.cross_entropy_with_softmax, learner="sgd", manual=False, **_):
    loss, learner = loss(z, y), LEARNERS[learner](z.parameters)
    if manual:
        return showing(z, manual_step(loss, x, y, learner))
    trainer = C.Trainer(z, (loss, None), [learner])
    return showing(z, lambda features, targets: trainer.train_minibatch({x: features, y: targets}))


def manual_step(loss, x, y, learner):
    output, parameters = loss.output, set(loss.parameters)

    def step(features, targets):
        state, values = loss.forward({x: features, y: targets}, [output], {output})
        gradients = loss.backward(state, {output: np.ones_like(values[output])}, parameters)
        learner.update(gradients, len(features))

    return step


def convolution(x, inputs, maps, window, stride, groups, bias):
    if groups == 1:
        return C.layers.Convolution2D((window, window), maps, pad=True, strides=stride, bias=bias)(x)
    kernel = C.parameter((maps, inputs // groups, window, window), init=C.glorot_uniform())  # the layer has no groups
    x = C.convolution(kernel, x, (stride, stride), auto_padding=[False, True, True], groups=groups)
    return x + C.parameter((maps, 1, 1)) if bias else x


def project(x, inputs, outputs):
    return C.times(x, C.parameter((inputs, outputs), init=C.glorot_uniform())) + C.parameter(outputs)


def layer_norm(x, width):
    centred = x - C.reduce_mean(x, -1)
    return centred / C.sqrt(C.reduce_mean(C.square(centred), -1) + 1e-5) * C.parameter(width, 1) + C.parameter(width)


def self_attention(x, width, heads):
    size, projected = width // heads, project(x, width, 3 * width)
    parts = [C.slice(projected, 1, n * size, (n + 1) * size) for n in range(3 * heads)]
    mixed = [
        C.times(C.softmax(C.times(query, C.swapaxes(key)) * size**-0.5, 1), value)
        for query, key, value in zip(parts, parts[heads:], parts[2 * heads :])
    ]
    return project(C.splice(*mixed, axis=1), width, width)


def apply(layers, x):
    for name, *arguments in layers:
        x = LAYERS[name](x, *arguments)
    return x


LAYERS = {
    "dense": lambda x, _, outputs: C.layers.Dense(outputs)(x),
    "project": project,
    "conv": convolution,
    "attention": self_attention,
    "residual": lambda x, body, shortcut: apply(body, x) + apply(shortcut, x),
    "batch_norm": lambda x, _: C.layers.BatchNormalization(map_rank=1)(x),
    "layer_norm": layer_norm,
    "dropout": lambda x, rate: C.dropout(x, rate, seed=1),
    "relu": C.relu,
    "max_pool": lambda x: C.layers.MaxPooling((2, 2), 2)(x),
    "mean": lambda x: C.layers.GlobalAveragePooling()(x) if len(x.shape) == 3 else C.reduce_mean(x, 0),
}


def classifier(layers, shape, dtype="float32", is_sparse=False, inference=False, **options):
    with C.default_options(dtype=np.dtype(dtype).type):
        x = C.input_variable(shape, is_sparse=is_sparse)
        z = apply(layers, x)
        y = C.input_variable(z.shape)
    return showing(z, lambda features, _: z.eval({x: features})) if inference else training(z, x, y, **options)


def mlp(**sizes):
    return classifier(networks.mlp(**sizes), sizes["widths"][0], **sizes)


def sparse(**sizes):
    return mlp(is_sparse=True, **sizes)


def conv(**sizes):
    return classifier(networks.conv(**sizes), sizes["image"], **sizes)


def resnet(**sizes):
    step = classifier(networks.resnet(**sizes), sizes["image"], **sizes)
    for constant in step.model.constants:
        if constant.name == "aggregate_variance":  # it starts at 0, where an untrained model overflows
            constant.value = np.ones(constant.shape, np.float32)
    return step


def transformer(**sizes):
    return classifier(networks.transformer(**sizes), (sizes["tokens"], sizes["width"]), **sizes)


def session(widths, batch, sweeps, **_):
    x, y = C.input_variable(widths[0]), C.input_variable(widths[-1], is_sparse=True)
    z = apply(networks.mlp(widths), x)
    trainer = C.Trainer(z, (C.cross_entropy_with_softmax(z, y), None), [C.sgd(z.parameters, RATE)])
    streams = C.io.StreamDefs(x=C.io.StreamDef("x", widths[0]), y=C.io.StreamDef("y", widths[-1], is_sparse=True))

    def step(file):
        source = C.io.MinibatchSource(C.io.CTFDeserializer(file.path, streams), max_sweeps=sweeps)
        C.training_session(trainer, source, batch, {x: source.streams.x, y: source.streams.y}).train()

    return showing(z, step)


def tagger(words, embedding, cells, tags, unit="LSTM", directions=1, depth=1, dtype="float32", **_):
    with C.default_options(dtype=np.dtype(dtype).type):
        x, y = C.sequence.input_variable(words, is_sparse=True), C.sequence.input_variable(tags)
        h = C.layers.Embedding(embedding)(x)
        for _ in range(depth):
            passes = [C.layers.Recurrence(getattr(C.layers, unit)(cells), n == 1)(h) for n in range(directions)]
            h = C.splice(*passes) if directions == 2 else passes[0]
        return training(C.layers.Dense(tags)(h), x, y)


def seq2seq(words, embedding, cells, attention, **_):
    source = C.sequence.input_variable(words, is_sparse=True, sequence_axis=C.Axis("source"))
    previous, y = (C.sequence.input_variable(words, is_sparse=True) for _ in range(2))
    encoded = C.layers.Recurrence(C.layers.LSTM(cells))(C.layers.Embedding(embedding)(source))
    attend, lstm = C.layers.AttentionModel(attention), C.layers.LSTM(cells)
    dh, dc = (C.placeholder(cells, y.dynamic_axes) for _ in range(2))
    context = C.reshape(attend(encoded, dh), cells)
    h, c = lstm(dh, dc, C.splice(C.layers.Embedding(embedding)(previous), context)).outputs
    z = C.layers.Dense(words)(closed(h, c, dh, dc))
    trainer = C.Trainer(z, (C.cross_entropy_with_softmax(z, y), None), [C.sgd(z.parameters, RATE)])
    return showing(z, lambda *streams: trainer.train_minibatch(dict(zip((source, previous, y), streams))))


def closed(h, c, dh, dc):
    """`h`, once the placeholders `dh` and `dc` stand for the last step's `h` and `c`."""
    past = {dh: C.sequence.past_value(h).output, dc: C.sequence.past_value(c).output}
    return C.combine([h]).replace_placeholders(past)


def peephole_cell(x, cells, outputs):
    def parameter(*shape):
        return C.parameter(shape, init=C.uniform(0.1))

    dh, dc = (C.placeholder(size, x.dynamic_axes) for size in (outputs, cells))
    z = parameter(4 * cells) + C.times(x, parameter(x.shape[0], 4 * cells)) + C.times(dh, parameter(outputs, 4 * cells))
    i, g, f, o = (C.slice(z, 0, n * cells, (n + 1) * cells) for n in range(4))
    c = C.sigmoid(f + parameter(cells) * dc) * dc + C.sigmoid(i + parameter(cells) * dc) * C.tanh(g)
    h = C.times(C.sigmoid(o + parameter(cells) * c) * C.tanh(c), parameter(cells, outputs))
    return closed(h, c, dh, dc)


def cell(inputs, cells, outputs, **_):
    x, y = C.sequence.input_variable(inputs), C.sequence.input_variable(outputs)
    return training(peephole_cell(x, cells, outputs), x, y, C.squared_error)


def stream(inputs, cells, outputs, **_):
    x = C.sequence.input_variable(inputs)
    h = peephole_cell(x, cells, outputs)
    h.eval({x: np.zeros((1, 1, inputs), np.float32)})
    return showing(h, lambda frame, _: h.eval(({x: frame}, [False])))
