"""The workloads in JAX: one jitted step that donates its state, channels last, and lengths in buckets."""

import functools
import os

import jax
import jax.numpy as jnp
import networks
import numpy as np
import platformdirs
from jax import lax, nn
from workloads import RATE, plain_form

jax.config.update("jax_cpu_enable_async_dispatch", False)
jax.config.update("jax_compilation_cache_dir", platformdirs.user_cache_dir("reknit-benchmarks"))
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
BUCKET = 4
RNG = np.random.default_rng(0)


def variants(kind, sizes):
    return [{}, {"eigen": True}]


def use_threads(count):
    os.environ["PJRT_NPROC"] = str(count)


def finish():
    jax.block_until_ready(jax.live_arrays())


def convert(kind, batch):
    arrays = plain_form(kind, batch, BUCKET)
    return [np.ascontiguousarray(x.transpose(0, 2, 3, 1)) if x.ndim == 4 else x for x in arrays]


def jit(function, eigen=False, **options):
    """With `eigen`, products and convolutions go to XLA's older kernels, which are faster on some shapes."""
    return jax.jit(function, compiler_options={"xla_cpu_experimental_ynn_fusion_type": ""} if eigen else {}, **options)


def weight(*shape):
    values = RNG.random(shape, np.float32)
    values -= 0.5
    values *= 2 * np.prod(shape[:-1]) ** -0.5 if len(shape) > 1 else 0.2
    return values


def adam(g, count, m, v):
    m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
    return jnp.sqrt(1 - 0.999**count) / (1 - 0.9**count) * m / (jnp.sqrt(v) + 1e-8), m, v


def adamax(g, count, m, v):
    m, v = 0.9 * m + 0.1 * g, jnp.maximum(0.999 * v, jnp.abs(g))
    return m / (1 - 0.9**count) / (v + 1e-8), m, v


def adadelta(g, _, v, u):
    v = 0.95 * v + 0.05 * g * g
    change = g * jnp.sqrt((u + 1e-8) / (v + 1e-8))
    return change, v, 0.95 * u + 0.05 * change * change


#: name: (arrays of state, (gradient, step count, *state) -> (direction, *state))
LEARNERS = {
    "sgd": (0, lambda g, _: (g,)),
    "momentum_sgd": (1, lambda g, _, m: (m := 0.9 * m + g, m)),
    "nesterov": (1, lambda g, _, m: (g + 0.9 * (m := 0.9 * m + g), m)),
    "adagrad": (1, lambda g, _, v: (g * lax.rsqrt((v := v + g * g) + 1e-8), v)),
    "adadelta": (2, adadelta),
    "rmsprop": (1, lambda g, _, v: (g * lax.rsqrt((v := 0.95 * v + 0.05 * g * g) + 1e-8), v)),
    "fsadagrad": (2, adam),
    "adam": (2, adam),
    "adamax": (2, adamax),
}


def stepping(update, state, eigen=False, **_):
    """A step that replaces `state` by `update(state, *minibatch)`."""
    update, state = jit(update, eigen, donate_argnums=0), jax.tree.map(jnp.array, state)

    def step(*batch):
        nonlocal state
        state = update(state, *batch)

    return step


def training(weights, loss, learner="sgd", dtype="float32", manual=False, dropout=0, eigen=False, **_):
    """`loss(weights, step count, *minibatch)`. Only steps that need the count carry it."""
    jax.config.update("jax_enable_x64", dtype == "float64")
    arrays, rule = LEARNERS[learner]
    leaves, tree = jax.tree.flatten(weights)
    slots = [[w.astype(dtype, copy=False), *np.zeros((arrays, *w.shape), dtype)] for w in leaves]

    def gradients(state, *batch):
        return jax.grad(lambda ws: loss(tree.unflatten(ws), state[1], *batch))([slot[0] for slot in state[0]])

    def learn(state, gradients):
        slots, count = state
        moves = [rule(g, count, *slot[1:]) for g, slot in zip(gradients, slots)]
        slots = [[slot[0] - RATE * move[0], *move[1:]] for slot, move in zip(slots, moves)]
        return slots, None if count is None else count + 1

    state = (slots, np.ones((), dtype) if arrays == 2 or dropout else None)
    if not manual:
        return stepping(lambda state, *batch: learn(state, gradients(state, *batch)), state, eigen)
    gradients, learn, held = jit(gradients, eigen), jit(learn, donate_argnums=0), [state]
    return lambda *batch: held.append(learn(held[0], gradients(held.pop(), *batch)))


def cross_entropy(scores, labels, mask=None):
    losses = -(nn.log_softmax(scores) * nn.one_hot(labels, scores.shape[-1], dtype=scores.dtype)).sum(-1)
    return losses.mean(where=mask)


def initial(layers):
    """The weights of each layer."""

    def weights(name, *sizes):
        if name in ("dense", "project"):
            return [weight(*sizes), weight(sizes[1])]
        if name == "conv":
            inputs, maps, window, _, groups, bias = sizes
            return [weight(window, window, inputs // groups, maps), weight(maps) if bias else None]
        if name == "attention":
            return initial([("dense", sizes[0], 3 * sizes[0]), ("dense", sizes[0], sizes[0])])
        if name == "residual":
            return [initial(branch) for branch in sizes]
        return [1 + weight(*sizes), weight(*sizes)] if name.endswith("norm") else []

    return [weights(*layer) for layer in layers]


def affine(w, x):
    return x @ w[0] + w[1]


def convolution(w, x, _inputs, _maps, window, stride, groups, bias):
    if groups > 1:  # XLA's grouped convolution is far slower than shifted products
        rows, columns = x.shape[1:3]
        x = jnp.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
        x = sum(x[:, i : i + rows, j : j + columns] * w[0][i, j, 0] for i, j in np.ndindex(window, window))
    elif window == 1:
        x = x[:, ::stride, ::stride] @ w[0][0, 0]
    else:
        x = lax.conv_general_dilated(x, w[0], (stride, stride), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
    return x + w[1] if bias else x


def self_attention(w, x, width, heads):
    query, key, value = affine(w[0], x).reshape(*x.shape[:2], 3, heads, -1).transpose(2, 0, 3, 1, 4)
    mixed = nn.softmax(query @ key.mT * (width // heads) ** -0.5) @ value
    return affine(w[1], mixed.swapaxes(1, 2).reshape(x.shape))


def max_pool(_, x):
    """The gradient of `reduce_window` is slower than that of a reshape."""
    batch, rows, columns, maps = x.shape
    return x[:, : rows & -2, : columns & -2].reshape(batch, rows // 2, 2, columns // 2, 2, maps).max((2, 4))


LAYERS = {
    "dense": lambda w, x, *_: affine(w, x.reshape(len(x), -1)),
    "project": lambda w, x, *_: affine(w, x),
    "conv": convolution,
    "attention": self_attention,
    "batch_norm": lambda w, x, _: nn.standardize(x, (0, 1, 2)) * w[0] + w[1],
    "layer_norm": lambda w, x, _: nn.standardize(x) * w[0] + w[1],
    "relu": lambda _, x: nn.relu(x),
    "max_pool": max_pool,
    "mean": lambda _, x: x.mean(range(1, x.ndim - 1)),
}


def apply(layers, weights, x, count=None, inference=False):
    for place, ((name, *arguments), w) in enumerate(zip(layers, weights)):
        if name == "residual":
            x = sum(apply(*branch, x, count, inference) for branch in zip(arguments, w))
        elif name == "dropout":
            key, kept = jax.random.key(count.astype(int) * len(layers) + place), 1 - arguments[0]
            x = jnp.where(jax.random.bernoulli(key, kept, x.shape), x / kept, 0)
        elif name == "batch_norm" and inference:
            x = x * w[0] + w[1]
        else:
            x = LAYERS[name](w, x, *arguments)
    return x


def classifier(layers, inference=False, **sizes):
    weights = initial(layers)
    if inference:
        model = jit(functools.partial(apply, layers, weights, inference=True), sizes.get("eigen"))
        return lambda x, _: np.asarray(model(x))
    return training(weights, lambda w, count, x, labels: cross_entropy(apply(layers, w, x, count), labels), **sizes)


def mlp(**sizes):
    return classifier(networks.mlp(**sizes), **sizes)


def conv(**sizes):
    return classifier(networks.conv(**sizes), **sizes)


def resnet(**sizes):
    return classifier(networks.resnet(**sizes), **sizes)


def transformer(**sizes):
    return classifier(networks.transformer(**sizes), **sizes)


def session(**sizes):
    step = mlp(**sizes)
    return lambda file: [step(*batch) for batch in file.minibatches(**sizes)]


def sparse(widths, **sizes):
    def loss(summed, w, labels):
        return cross_entropy(affine(w[1:], nn.relu(summed + w[0])), labels)

    def update(state, columns, labels):
        table, *weights = state
        rows, others = jax.grad(loss, (0, 1))(table[columns].sum(1), weights, labels)
        return [table.at[columns].add(-RATE * rows[:, None]), *[w - RATE * g for w, g in zip(weights, others)]]

    return stepping(update, [weight(*widths[:2]), weight(widths[1]), weight(*widths[1:]), weight(widths[2])], **sizes)


def lstm(recurrent, state, z):
    i, g, f, o = jnp.split(z + state[0] @ recurrent, 4, 1)
    c = nn.sigmoid(f) * state[1] + nn.sigmoid(i) * jnp.tanh(g)
    h = nn.sigmoid(o) * jnp.tanh(c)
    return (h, c), h


def gru(recurrent, state, z):
    """With the reset gate after the product, as in PyTorch, which needs one product where CNTK's needs two."""
    (xr, xu, xn), (hr, hu, hn) = jnp.split(z, 3, 1), jnp.split(state[0] @ recurrent, 3, 1)
    new = jnp.tanh(xn + nn.sigmoid(xr + hr) * hn)
    h = new + nn.sigmoid(xu + hu) * (state[0] - new)
    return (h,), h


def recurrence_weights(inputs, cells, gates=4):
    return [weight(inputs, gates * cells), weight(gates * cells), weight(cells, gates * cells)]


def recurrence(w, x, unit="LSTM"):
    """The products with the input are made ahead of the loop."""
    zeros = jnp.zeros((x.shape[1], len(w[2])), x.dtype)
    advance, start = (lstm, (zeros, zeros)) if unit == "LSTM" else (gru, (zeros,))
    return lax.scan(functools.partial(advance, w[2]), start, affine(w, x))[1]


def backward_in_time(x, mask):
    """Reverses each sequence, and leaves its padding at the end."""
    return x[(mask.sum(0) - 1 - jnp.arange(len(x))[:, None]) % len(x), jnp.arange(x.shape[1])]


def tagger(words, embedding, cells, tags, unit="LSTM", directions=1, depth=1, **sizes):
    def loss(w, _count, tokens, mask, labels, _):
        h = w[0][tokens]
        for forward, *backward in w[1]:
            others = [backward_in_time(recurrence(b, backward_in_time(h, mask), unit), mask) for b in backward]
            h = jnp.concatenate([recurrence(forward, h, unit), *others], 2)
        return cross_entropy(affine(w[2:], h), labels, mask)

    widths, gates = [embedding] + [directions * cells] * depth, 4 if unit == "LSTM" else 3
    stack = [[recurrence_weights(inputs, cells, gates) for _ in range(directions)] for inputs in widths[:-1]]
    return training([weight(words, embedding), stack, weight(widths[-1], tags), weight(tags)], loss, **sizes)


def seq2seq(words, embedding, cells, attention, **sizes):
    def loss(w, _count, source, source_mask, previous, mask, labels, _):
        tables, encoder, decoder, context_weight, (key, query, score, dense) = w
        encoded = recurrence(encoder, tables[0][source])
        keys = affine(key, encoded)

        def advance(state, z):
            scores = affine(score, jnp.tanh(keys + affine(query, state[0])))
            context = (nn.softmax(scores, 0, source_mask[..., None]) * encoded).sum(0)
            return lstm(decoder[2], state, z + context @ context_weight)

        zeros = jnp.zeros_like(encoded[0])
        h = lax.scan(advance, (zeros, zeros), affine(decoder, tables[1][previous]))[1]
        return cross_entropy(affine(dense, h), labels, mask)

    shapes = [(cells, attention), (cells, attention), (attention, 1), (cells, words)]
    tables, products = [weight(words, embedding) for _ in range(2)], initial([("dense", *shape) for shape in shapes])
    recurrences = [recurrence_weights(embedding, cells) for _ in range(2)]
    return training([tables, *recurrences, weight(cells, 4 * cells), products], loss, **sizes)


def peephole_weights(inputs, cells, outputs, **_):
    shapes = [(inputs, 4 * cells), (4 * cells,), (outputs, 4 * cells), (cells, outputs), (cells,), (cells,), (cells,)]
    return [weight(*shape) for shape in shapes]


def peephole(w, state, z):
    (h, c), (recurrent, projection, peep_i, peep_f, peep_o) = state, w[2:]
    i, g, f, o = jnp.split(z + h @ recurrent, 4, 1)
    c = nn.sigmoid(f + peep_f * c) * c + nn.sigmoid(i + peep_i * c) * jnp.tanh(g)
    h = (nn.sigmoid(o + peep_o * c) * jnp.tanh(c)) @ projection
    return (h, c), h


def cell(**sizes):
    def loss(w, _count, x, mask, targets, _):
        start = tuple(jnp.zeros((x.shape[1], sizes[name])) for name in ("outputs", "cells"))
        h = lax.scan(functools.partial(peephole, w), start, affine(w, x))[1]
        return jnp.square(h - targets).sum(2).mean(where=mask)

    return training(peephole_weights(**sizes), loss, **sizes)


def stream(eigen=False, **sizes):
    w = peephole_weights(**sizes)
    advance = jit(lambda state, x: peephole(w, state, affine(w, x))[0], eigen)
    state = tuple(jnp.zeros((1, sizes[name])) for name in ("outputs", "cells"))

    def step(x):
        nonlocal state
        state = advance(state, x)
        return np.asarray(state[0])

    return step
