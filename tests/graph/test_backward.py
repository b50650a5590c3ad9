"""`forward`, `backward` and `grad`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cntk as C

DATA = np.array([[1, 2], [3, 5]], np.float32)


def ones(values):
    return {y: [np.ones_like(x) for x in v] if isinstance(v, list) else np.ones_like(v) for y, v in values.items()}


def test_several_roots_and_several_live_states():
    x, w = C.input_variable(2), C.parameter(2, init=2)
    f = C.combine([x * w, C.square(x * w)])
    linear, _ = f.outputs
    passes = [(data, *f.forward(data, None, f.outputs)) for data in (DATA, DATA[:1] * 3)]
    for data, state, values in passes * 2:
        assert_allclose(f.backward(state, ones(values), [w])[w], (data + 4 * data**2).sum(axis=0))
        assert_allclose(f.backward(state, {linear: data}, [w])[w], (data**2).sum(axis=0))


def test_backward_sees_the_data_and_the_mask_of_its_own_pass():
    x = C.input_variable(50, needs_gradient=True)
    f, data = C.dropout(x, 0.5, seed=1) * x, np.ones((2, 50), np.float32)
    (state, values), (_, later) = (f.forward(data, None, f.outputs) for _ in range(2))
    data *= 7
    assert not np.array_equal(values[f.output], later[f.output])
    assert_array_equal(f.backward(state, ones(values), [x])[x], 2 * values[f.output])


def test_backward_does_not_update_running_statistics_again():
    x = C.input_variable(2, needs_gradient=True)
    f = C.layers.BatchNormalization()(x)
    state, values = f.forward(DATA, None, f.outputs)
    f.forward(DATA * 2, None, f.outputs)
    before = [c.value for c in f.constants]
    f.backward(state, ones(values), [x])
    assert all(np.array_equal(c.value, old) for c, old in zip(f.constants, before))


def test_backward_through_a_continued_stream():
    x, w = C.sequence.input_variable(1), C.parameter(1, init=2)
    f = C.layers.Recurrence(lambda h, v: h * w + v)(x)
    f.eval([np.full((1, 1), 3)])
    state, values = f.forward(([np.zeros((1, 1))], [False]), None, f.outputs)
    assert f.backward(state, ones(values), [w])[w] == 3
    assert f.eval(([np.zeros((1, 1))], [False]))[0] == 12


@pytest.mark.parametrize(
    ("make", "seed", "expected"),
    [
        (lambda x: C.sequence.gather(x, C.greater(x, 1)), [[[10], [20]], []], [[0, 10, 20], [0]]),
        (lambda x: C.sequence.unpack(x, 0, True), np.arange(6).reshape(2, 3, 1), [[0, 1, 2], [3]]),
        (lambda x: C.unpack_batch(C.sequence.last(x)), np.array([[4], [5]]), [[0, 0, 4], [5]]),
    ],
)
def test_roots_whose_sizes_are_computed(make, seed, expected):
    x = C.sequence.input_variable(1, needs_gradient=True)
    f = make(x)
    state, _ = f.forward([[[1], [2], [3]], [[1]]], None, f.outputs)
    assert [g.ravel().tolist() for g in f.backward(state, {f.output: seed}, [x])[x]] == expected


def test_assign_waits_for_backward():
    w, count = C.parameter(2, init=1), C.constant(0.0)
    f = w * C.assign(count, count + 3)
    state, values = f.forward({}, None, f.outputs)
    assert count.value == 0
    assert_array_equal(f.backward(state, ones(values), [w])[w], [3, 3])
    assert count.value == 3


def test_the_gradient_of_an_intermediate_is_not_that_of_its_source():
    x = C.input_variable(2, needs_gradient=True)
    inner = C.alias(x)
    gradients = (inner * 2 + x * 5).grad(DATA, [x, inner])
    assert (gradients[x][0, 0], gradients[inner][0, 0]) == (7, 2)


def test_misuse_is_refused():
    x, w = C.input_variable(2, name="x"), C.parameter(2, name="w")
    inner = x * w
    f = inner * w
    state, values = f.forward(DATA, None, f.outputs)
    for arguments, message in [
        ((None, ones(values), [w]), "keep_for_backward"),
        ((state, {inner: DATA}, [w]), "keep_for_backward"),
        ((state, {f: DATA[:1]}, [w]), "differs from its value"),
        ((state, ones(values), [x]), "'x' has no gradient"),
        ((state, ones(values), [C.parameter(1, name="other")]), "'other' is not part"),
    ]:
        with pytest.raises(ValueError, match=message):
            f.backward(*arguments)
    w.value = np.ones(2)
    with pytest.raises(RuntimeError, match="'w' has changed"):
        f.backward(state, ones(values), [w])


def test_the_gradient_of_an_embedding_is_a_sparse_value():
    table, bias = C.parameter((5, 2)), C.parameter(2)
    f, words = C.times(C.input_variable(5, is_sparse=True), table) + bias, C.Value.one_hot([1, 4, 1], 5)
    values = f.grad(words, [table, bias], as_numpy=False)
    assert (values[table].is_sparse, values[bias].is_sparse) == (True, False)
    C.sgd([table, bias], 1.0).update(values, 1)
    assert_array_equal(table.value, -f.grad(words, [table]))


def test_backward_reuses_wide_products():
    """In a loop, before it, and on a computed axis, where the product is made again."""
    x = C.sequence.input_variable(260, dtype=np.float64, needs_gradient=True)
    with C.default_options(dtype=np.float64):
        h = C.layers.Recurrence(C.layers.RNNStep(257))(x)
        loss = C.square(C.layers.Dense(3)(C.sequence.slice(h, 1, 0)))
    rng = np.random.default_rng(0)
    data, parameters = [rng.normal(size=(n, 260)) for n in (2, 5, 3)], loss.parameters
    state, values = loss.forward(data, keep_for_backward=loss.outputs)
    assert len(state.products) == 3
    found = loss.backward(state, [np.ones_like(v) for v in values[loss.output]], parameters)
    for parameter, expected in loss.grad(data, parameters).items():
        np.testing.assert_allclose(found[parameter], expected, atol=1e-10)
