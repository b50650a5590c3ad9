"""What the recorded models do not show: options, refusals, and where Reknit goes past CNTK."""

import numpy as np
import pytest

import cntk as C
from cntk import layers as L


def random(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


def test_parameters_are_found_by_name_and_inferred_in_place():
    model = L.Sequential([L.Embedding(3, name="embed"), L.Recurrence(L.LSTM(4, name="cell")), L.Dense(2, name="out")])
    assert model.embed.E.shape == (-1, 3)
    applied = model(C.sequence.input_variable(7))
    assert model.embed.E.shape == (7, 3)
    assert applied.out.W is model.out.W
    assert [applied.cell.W.shape, applied.cell.H.shape, applied.cell.b.shape] == [(3, 16), (4, 16), (16,)]


def test_a_layer_used_twice_shares_its_parameters():
    layer, x = L.Dense(3), C.input_variable(3)
    twice, data = layer(layer(x)), random(2, 3)
    assert len(twice.parameters) == 2
    np.testing.assert_allclose(twice.eval(data), data @ layer.W.value @ layer.W.value, rtol=1e-5)


def test_default_options_nest_and_yield_to_arguments():
    with C.default_options(init=1, bias=False), C.default_options_for(L.Convolution2D, init=2):
        layers = [L.Dense(1), L.Dense(1, init=3), L.Convolution2D(1, 1), L.Convolution(np.ones(2, int), 1)]
    values = [[p.value.item() for p in layer(C.input_variable((1, 1, 1))).parameters] for layer in layers]
    assert values == [[1], [3], [2], [1]]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_default_dtype_reaches_every_layer(dtype):
    with C.default_options(dtype=dtype):
        stack = [L.Embedding(3), L.Stabilizer(), L.BatchNormalization(), L.LayerNormalization(), L.Fold(L.GRU(2))]
        model = L.Sequential(stack)(C.sequence.input_variable(4))
    assert {p.dtype for p in model.parameters} == {dtype}
    assert model.eval([random(5, 4)]).dtype == dtype


def test_arrays_as_initial_weights():
    weights, kernel, data = random(3, 2), random(2, 3, 2), random(1, 3, 2)
    np.testing.assert_array_equal(L.Dense(2, init=weights)(C.input_variable(3)).W.value, weights)
    convolved = L.Convolution1D(2, 2, init=kernel)(C.input_variable((3, 2))).eval(data)
    np.testing.assert_allclose(convolved.ravel(), (kernel * data).sum(axis=(1, 2)), rtol=1e-5)


def test_embedding_of_several_axes():
    model = L.Embedding((2, 3))(C.input_variable(4, is_sparse=True))
    np.testing.assert_array_equal(model.eval(C.Value.one_hot([2, 0], 4)), model.E.value[[2, 0]])


def test_grouped_convolution_keeps_groups_apart():
    model = L.Convolution2D(1, 2, groups=2, init=1)(C.input_variable((4, 1, 1)))
    assert model.W.shape == (2, 2, 1, 1)
    assert model.eval(np.float32([1, 2, 4, 8]).reshape(1, 4, 1, 1)).ravel().tolist() == [3, 12]


def test_dilation_along_the_sequence():
    layer = L.Convolution(3, sequential=True, reduction_rank=0, dilation=2, init=np.float32([1, 10, 100]))
    (result,) = layer(C.sequence.input_variable(())).eval([np.arange(6)])
    assert result.tolist() == [420, 531]


@pytest.mark.parametrize("layer", [{"dropout_rate": 0.25}, {"keep_prob": 0.75}])
def test_dropout_acts_only_in_training(layer):
    x, ones = C.input_variable(4000), np.ones((1, 4000), np.float32)
    model = L.Dropout(**layer, seed=1)(x)
    np.testing.assert_array_equal(model.eval(ones), ones)
    dropped = model.forward({x: ones}, keep_for_backward=model.outputs)[1][model.output]
    np.testing.assert_allclose(np.unique(dropped), [0, 4 / 3])
    assert np.mean(dropped == 0) == pytest.approx(0.25, abs=0.03)


def test_layer_normalization_of_a_constant_row_has_a_gradient():
    x, mix = C.input_variable(4, needs_gradient=True), np.float32([1, -1, 2, 0.5])
    total = C.reduce_sum(L.LayerNormalization(epsilon=0.01)(x) * mix)
    np.testing.assert_allclose(total.grad({x: [[2, 2, 2, 2]]}, [x])[0], (mix - mix.mean()) / 0.01, rtol=1e-5)


def test_batch_normalization_counts_only_real_frames():
    x = C.sequence.input_variable(1)
    model = L.BatchNormalization(epsilon=1e-5)(x)
    results = model.forward({x: [np.float32([[1], [2], [3]]), np.float32([[6]])]}, keep_for_backward=model.outputs)[1]
    np.testing.assert_allclose(np.concatenate(results[model.output]).ravel() * 3.5**0.5, [-2, -1, 0, 3], atol=1e-4)


def test_for_passes_its_items_to_a_layer_factory():
    model = L.For([4, 2], L.Dense)(C.input_variable(3))
    assert sorted(p.shape for p in model.parameters) == [(2,), (3, 4), (4,), (4, 2)]


def test_attention_ignores_the_other_sequences_of_the_batch():
    encoded, decoded = (C.sequence.input_variable(3, sequence_axis=C.Axis(name)) for name in ("source", "target"))
    model = L.AttentionModel(4)(encoded, decoded)
    alone = model.eval({encoded: [random(2, 3)], decoded: [random(4, 3)]})
    together = model.eval({encoded: [random(2, 3), random(9, 3)], decoded: [random(4, 3), random(1, 3)]})
    np.testing.assert_allclose(together[0], alone[0], atol=1e-6)


def test_unfold_stops_each_sequence_on_its_own():
    start, bound = C.input_variable(1), C.sequence.input_variable(1)
    model = L.UnfoldFrom(lambda n: n * 2, lambda n: C.greater(n, 10), length_increase=2)(start, bound)
    results = model.eval({start: [[1], [3], [0]], bound: np.zeros((3, 3, 1))})
    assert [result.ravel().tolist() for result in results] == [[2, 4, 8, 16], [6, 12], [0] * 6]


def test_a_deep_stack_needs_no_recursion():
    model = L.For(range(1200), lambda: L.Dense(1, init=1, init_bias=1))(C.input_variable(1))
    assert len(model.parameters) == 2400


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda: L.Dense(2, input_rank=1, map_rank=1), ValueError, "not both"),
        (lambda: L.Dense(2, init=None), ValueError, "not None"),
        (lambda: L.Embedding(), ValueError, "shape or weights"),
        (lambda: L.Embedding(2, weights=np.eye(2)), ValueError, "fixed"),
        (lambda: L.Dropout(), ValueError, "exactly one"),
        (lambda: L.Dropout(0.5, 0.5), ValueError, "exactly one"),
        (lambda: L.Dropout(keep_prob=0), ValueError, "keep_prob"),
        (lambda: L.BatchNormalization(map_rank=2), NotImplementedError, "map_rank"),
        (lambda: L.Convolution((3, 3), strides=(1, 2, 3)), ValueError, "strides"),
        (lambda: L.Convolution2D((3, 3, 3)), ValueError, "filter_shape"),
        (lambda: L.Convolution(3, reduction_rank=2), NotImplementedError, "reduction_rank"),
        (lambda: L.Convolution(3, transpose_weight=True), NotImplementedError, "transpose_weight"),
        (lambda: L.Convolution(3, sequential=True, strides=2), NotImplementedError, "SequentialConvolution"),
        (lambda: L.Convolution(3, 2, init=np.ones((2, 1, 4))), ValueError, "does not fit"),
        (lambda: L.LSTM((2, 2)), ValueError, "one axis"),
        (lambda: L.GRU(2, 3), ValueError, "cell_shape"),
        (lambda: L.Recurrence(lambda h, c, x: h + c + x), TypeError, "takes 2 and returns 1"),
        (lambda: L.Recurrence(L.LSTM(2), initial_state=(0, 0, 0)), TypeError, "2 states"),
        (lambda: L.Recurrence(L.GRU(2), initial_state=C.input_variable(2)), TypeError, "RecurrenceFrom"),
        (lambda: L.UnfoldFrom(lambda a, b: a + b), TypeError, "one state"),
        (lambda: L.For(range(2), L.Dense(2)), ValueError, "Python function"),
        (lambda: L.AttentionModel(2, attention_span=3), ValueError, "both"),
    ],
)
def test_refusals(make, error, words):
    with pytest.raises(error, match=words):
        make()
