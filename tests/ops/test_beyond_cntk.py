"""What CNTK cannot do or gets wrong, against NumPy and against finite differences."""

import inspect

import numpy as np
import pytest
import scipy.signal
import scipy.sparse
import scipy.special
from ops.cases import BATCH, CASES, PAD, VALID, S, build, feed, gradients, joined
from ops.test_cases import assert_gradient_is_the_derivative

import cntk as C

TIME = C.Axis.default_dynamic_axis()


def correlated(kernels, images):
    return np.array([[scipy.signal.correlate(image, kernel, "valid") for kernel in kernels] for image in images])


def dilated(kernels):
    wide = np.zeros((*kernels.shape[:2], 2 * kernels.shape[2] - 1, 2 * kernels.shape[3] - 1))
    wide[:, :, ::2, ::2] = kernels
    return wide


def in_groups(kernels, images):
    padded = np.pad(images, [(0, 0), (0, 0), (0, 1), (0, 1)])
    halves = map(correlated, np.split(kernels, 2), np.split(padded, 2, axis=1))
    return np.concatenate(list(halves), axis=1)[:, :, 0]


def each(function):
    return lambda s: np.array([function(sequence) for sequence in s])


#: An operation, and its value from the data of the same inputs.
BEYOND = {
    "dilated": (
        lambda k, image: C.convolution(k, image, auto_padding=VALID, dilation=2),
        lambda k, image: correlated(dilated(k), image)[:, :, 0],
    ),
    "dilated_transposed": (
        lambda kt, small: C.convolution_transpose(kt, small, auto_padding=VALID, dilation=(2, 2)),
        lambda kt, small: np.array(
            [[sum(map(scipy.signal.convolve, x, k)) for k in dilated(kt).swapaxes(0, 1)] for x in small]
        ),
    ),
    "grouped_with_even_window": (
        lambda kg, image: C.convolution(kg[..., :2, :2], image, groups=2),
        lambda kg, image: in_groups(kg[..., :2, :2], image),
    ),
    "along_channels": (
        lambda kg, image: C.convolution(kg, image, auto_padding=VALID),
        lambda kg, image: correlated(kg, image).reshape(3, 12, 3, 4),
    ),
    "along_unpacked_time": (
        lambda s, w3: C.convolution(C.swapaxes(w3, 0, 2)[:, :2], S.unpack(s[:3], 0, True), 1, [True], VALID),
        lambda s, w3: correlated(w3.T[:, :2], [np.pad(x[:, :3], [(0, 4 - len(x)), (0, 0)]) for x in s]).reshape(
            3, 6, 1
        ),
    ),
    "empty_pooling_window": (
        lambda m: C.pooling(m, C.MAX_POOLING, 1, 2, ceil_out_dim=True),
        lambda m: np.pad(m[..., ::2], [(0, 0), (0, 0), (0, 1)]),
    ),
    "mean_over_time": (lambda s: C.reduce_mean(s, TIME), each(lambda x: x.mean(axis=0))),
    "product_over_time": (lambda s: C.reduce_prod(s, [TIME, 0]), each(lambda x: [x.prod()])),
    "log_sum_over_time": (lambda s: C.reduce_log_sum_exp(s, TIME), each(lambda x: scipy.special.logsumexp(x, 0))),
    "argmin_over_time": (lambda s: C.argmin(s, TIME), each(lambda x: x.argmin(axis=0))),
    "mean_over_all_frames": (lambda s: C.reduce_mean(s, [BATCH, TIME]), lambda s: joined(s).mean(axis=0)),
    "argmax_over_batch": (lambda m: C.argmax(m, BATCH), lambda m: m.argmax(axis=0)),
    "softmax_over_batch": (lambda u: C.softmax(u, BATCH), lambda u: scipy.special.softmax(u, 0)),
    "drop_all_static_axes": (lambda x: C.reduce_sum(x, keepdims=False), lambda x: x.sum(axis=(1, 2, 3))),
    "gather_by_matrix": (
        lambda w3, index: C.gather(w3, C.reshape(index, (2, 1)), 1),
        lambda w3, index: np.array([w3.take(i.reshape(2, 1).astype(int), 1) for i in index]),
    ),
    "gather_in_function": (
        lambda m, index: C.Function(lambda table, i: C.gather(table, i, 1))(m, index),
        lambda m, index: np.array([table.take(i.astype(int), 1) for table, i in zip(m, index)]),
    ),
    "splice_batch_into_sequence": (
        lambda s, u: C.splice(s, u),
        lambda s, u: np.hstack([joined(s), np.repeat(u, list(map(len, s)), axis=0)]),
    ),
    "cross_entropy_of_rows": (
        lambda m, labels: C.cross_entropy_with_softmax(m, labels),
        lambda m, labels: -(labels * scipy.special.log_softmax(m, -1)).sum(-1, keepdims=True),
    ),
    "softsign_steepness": (lambda u: C.softsign(u, 3), lambda u: 3 * u / (1 + abs(3 * u))),
    "equal_lengths_are_honoured": (
        lambda m, length: C.to_sequence(m, 0 * length + 2),
        lambda m, length: m[:, :2].reshape(-1, 4),
    ),
    "slices_of_unpacked_sequences": (
        lambda s: S.unpack(s, 9, True)[::-2],
        each(lambda x: np.pad(x, [(0, 4 - len(x)), (0, 0)], constant_values=9)[::-2]),
    ),
}


@pytest.mark.parametrize("name", BEYOND)
def test_value_and_gradient(name):
    case, reference = BEYOND[name]
    function, data = build(case, np.float64)
    np.testing.assert_allclose(joined(function.eval(feed(data))), reference(*data.values()), atol=1e-12)
    assert_gradient_is_the_derivative(function, data)


@pytest.mark.parametrize(
    "name", [name for name, case in CASES.items() if "u" in inspect.signature(case).parameters][::3]
)
def test_sparse_data_acts_like_dense(name):
    function, data = build(CASES[name])
    dense = next(x for x in data if x.name == "u")
    sparse = C.input_variable(dense.shape, is_sparse=True)
    arguments = {**feed(data), sparse: scipy.sparse.csr_matrix(data[dense])}
    del arguments[dense]
    actual = function.clone("share", {dense: sparse})
    by_name = {x.name: value for x, value in arguments.items()}
    value = actual.eval({x: by_name[x.name] for x in actual.arguments})
    np.testing.assert_allclose(joined(value), joined(function.eval(feed(data))), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("stride", [1, 2, 3])
@pytest.mark.parametrize("pad", [PAD, VALID])
def test_sequential_convolution_treats_each_sequence_alone(stride, pad):
    function, data = build(lambda ks, frames: C.convolution(ks, frames, (stride, 1), [True], pad, sequential=True))
    (sequences,) = feed(data).values()
    for together, sequence in zip(function.eval(sequences), sequences, strict=True):
        np.testing.assert_allclose(together, function.eval([sequence])[0], atol=1e-6)


def rnn_step(cell, x, h, c):
    """From the affine maps `x` and `h` of the input and the state, the new state and the new memory."""
    sigmoid = scipy.special.expit
    if cell == "lstm":
        i, f, g, o = np.split(x + h, 4)
        memory = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
        return sigmoid(o) * np.tanh(memory), memory
    if cell == "gru":
        (xr, xz, xn), (hr, hz, hn) = np.split(x, 3), np.split(h, 3)
        state = (1 - sigmoid(xz + hz)) * np.tanh(xn + sigmoid(xr + hr) * hn) + sigmoid(xz + hz) * c
    else:
        state = np.tanh(x + h) if cell == "rnnTanh" else np.maximum(x + h, 0)
    return state, state


@pytest.mark.parametrize(("cell", "gates"), [("lstm", 4), ("gru", 3), ("rnnTanh", 1), ("rnnReLU", 1)])
def test_rnn_stack_reads_weights_in_cudnn_order(cell, gates):
    weights = C.parameter((-1, -1), C.uniform(1, seed=1), np.float64, name="weights")
    function, data = build(lambda s: C.optimized_rnnstack(s, weights, 2, 2, True, cell), np.float64)
    matrices, biases = np.split(weights.value.ravel(), [4 * 2 * gates * (4 + 2)])
    layers = list(zip(np.split(matrices, 4), biases.reshape(4, 2, -1)))

    def run(frames, matrix, bias):
        w, r = (part.reshape(2 * gates, -1) for part in np.split(matrix, [2 * gates * 4]))
        h = c = np.zeros(2)
        for frame in frames:
            h, c = rnn_step(cell, w @ frame + bias[0], r @ h + bias[1], c)
            yield h

    for actual, x in zip(function.eval(data), *data.values(), strict=True):
        for ahead, back in (layers[:2], layers[2:]):
            x = np.hstack([list(run(x, *ahead)), list(run(x[::-1], *back))[::-1]])
        np.testing.assert_allclose(actual, x, atol=1e-12)
    assert_gradient_is_the_derivative(function, {**data, weights: weights.value})


def batch_normalized(x, **options):
    mean, variance, count = C.constant(5, (4,)), C.constant(7, (4,)), C.constant(0)
    scale, bias = C.parameter(4, 2), C.parameter(4, 1)
    function = C.batch_normalization(x, scale, bias, mean, variance, False, running_count=count, **options)
    return function, mean, variance, count


def train_on(function, data):
    return joined(function.forward(data, keep_for_backward=function.outputs)[1][function.output])


@pytest.mark.parametrize(("time_constant", "rate"), [(10, 1 - np.exp(-5 / 10)), (0, 1), (np.inf, 0), (-1, 0.5)])
def test_batch_normalization_keeps_statistics_of_real_frames(time_constant, rate):
    function, mean, variance, count = batch_normalized(S.input_variable(4), normalization_time_constant=time_constant)
    first, second = np.random.default_rng(0).normal(size=(2, 5, 4)).astype(np.float32)
    expected = 2 * (first - first.mean(0)) / np.sqrt(first.var(0) + 1e-5) + 1
    np.testing.assert_allclose(train_on(function, np.split(first, [1])), expected, atol=1e-5)
    train_on(function, np.split(second, [3]))
    evaluated = joined(function.eval([first]))
    assert count.value == 10
    np.testing.assert_allclose(mean.value, rate * second.mean(0) + (1 - rate) * first.mean(0), atol=1e-6)
    unbiased = rate * second.var(0, ddof=1) + (1 - rate) * first.var(0, ddof=1)
    np.testing.assert_allclose(variance.value, unbiased, rtol=1e-5)
    np.testing.assert_allclose(evaluated, 2 * (first - mean.value) / np.sqrt(variance.value + 1e-5) + 1, atol=1e-5)


def test_batch_normalization_can_be_frozen():
    frozen = {"normalization_time_constant": np.inf, "blend_time_constant": np.inf}
    function, _, _, count = batch_normalized(C.input_variable(4), **frozen)
    count.value, data = 100, np.arange(8, dtype=np.float32).reshape(2, 4)
    np.testing.assert_allclose(train_on(function, data), 2 * (data - 5) / np.sqrt(7) + 1, atol=1e-5)


@pytest.mark.parametrize("disabled", [True, False])
def test_batch_normalization_can_be_exempt_from_penalties(disabled):
    function = batch_normalized(C.input_variable(4), disable_regularization=disabled)[0].clone("clone")
    learner = C.sgd(function.parameters, 0.1, l1_regularization_weight=0.5, l2_regularization_weight=0.5)
    C.Trainer(None, 0 * C.reduce_sum(function), learner).train_minibatch(np.eye(4, dtype=np.float32))
    assert [parameter.value[0] in (1, 2) for parameter in function.parameters] == [disabled] * 2


def test_ranking_needs_no_sorted_gains():
    function, data = build(CASES["lambda_rank"])
    backwards = {x: value[::-1] for x, value in data.items()}
    assert function.eval(backwards) == pytest.approx(function.eval(data))
    np.testing.assert_allclose(gradients(function, backwards)["one"][::-1], gradients(function, data)["one"])


def test_edit_distance_between_different_lengths():
    a, b = S.input_variable(3), S.input_variable(3, sequence_axis=C.Axis("other"))
    tokens = np.eye(3, dtype=np.float32)
    assert C.edit_distance_error(a, b).eval({a: [tokens[[0, 1, 2, 2]]], b: [tokens[[0, 2]]]}) == 2 * 4 / 2
