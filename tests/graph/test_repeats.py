"""A call that is like the one before skips most checks. It must still notice whatever has changed."""

import copy
import itertools
import pickle

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import cntk as C
from cntk.runtime.conversion import as_batch
from cntk.runtime.feeding import Feeder
from cntk.runtime.shortcuts import shortcut_for

ROWS = np.arange(1, 13, dtype=np.float32).reshape(6, 2)


@pytest.fixture(autouse=True, params=["native", "numpy"])
def backend(request, monkeypatch):
    monkeypatch.setenv("REKNIT_BACKEND", request.param)


def unaligned(array):
    return np.frombuffer(b"." + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


FORMS = [
    ROWS,
    -ROWS,
    ROWS[:3],
    ROWS[:1],
    ROWS[0],
    ROWS[::-1],
    ROWS[::2],
    np.asfortranarray(ROWS),
    np.broadcast_to(ROWS[0], ROWS.shape),
    unaligned(ROWS),
    ROWS > 4,
    *(ROWS.astype(dtype) for dtype in ("f2", "f8", ">f4", "i4", "u1", "O")),
    ROWS.tolist(),
    scipy.sparse.csr_matrix(ROWS),
]


def running_sum():
    x = C.sequence.input_variable(2, name="x")
    return x, C.layers.Recurrence(C.plus)(x)


def test_a_repeated_call_reads_no_data_anew(monkeypatch):
    x, total = running_sum()
    double = x * 2
    total.eval({x: ROWS})
    calls = [lambda: double.eval(ROWS), lambda: total.eval(({"x": ROWS}, [False]))]
    for call in calls:
        call()
    monkeypatch.delattr(Feeder, "feed")
    assert [call()[0][-1].tolist() for call in calls] == [[22, 24], [108, 126]]


@pytest.mark.parametrize("key", [None, "variable", "name"])
def test_any_form_may_follow_any_other(key):
    x = C.input_variable(2, name="x")
    f = C.times(x, np.float32([[1], [100]]))
    for data in itertools.chain.from_iterable(itertools.product(FORMS, FORMS)):
        rows = np.float32(data.toarray() if scipy.sparse.issparse(data) else data).reshape(-1, 2)
        assert_array_equal(
            f.eval(data if key is None else {x if key == "variable" else "x": data}), rows @ [[1], [100]]
        )


def test_the_same_numbers_may_be_cut_into_other_sequences():
    _, f = running_sum()
    for shape in itertools.chain.from_iterable(itertools.product([(6, 2), (2, 3, 2), (3, 2, 2), (6, 1, 2)], repeat=2)):
        assert_array_equal(f.eval(ROWS.reshape(shape)), ROWS.reshape(-1, *shape[-2:]).cumsum(1))


def test_an_array_is_read_again_and_never_returned():
    x = C.input_variable(2)
    f, data, results = C.combine(x), ROWS.copy(), []
    for _ in range(3):
        results.append(f.eval(data))
        data += 1
    assert_array_equal(results, [ROWS, ROWS + 1, ROWS + 2])


def test_a_dictionary_may_change_in_place():
    a, b = C.input_variable(2, name="a"), C.input_variable(2, name="b")
    f, data = a - b, {a: ROWS, b: 3 * ROWS}
    assert_array_equal(f.eval(data), -2 * ROWS)
    data[a], data[b] = data[b], data[a]
    assert_array_equal(f.eval(data), 2 * ROWS)
    del data[b]
    with pytest.raises(ValueError, match=r"no data.*'b'"):
        f.eval(data)
    assert_array_equal(f.eval({"b": ROWS, "a": 0 * ROWS}), -ROWS)


@pytest.mark.parametrize("bad", [ROWS.reshape(4, 3), ROWS.ravel(), ROWS.astype("c8"), ROWS.astype("U3"), None])
def test_bad_data_is_refused_after_good(bad):
    x, f = running_sum()
    for _ in range(2):
        assert_array_equal(f.eval({x: ROWS}), [ROWS.cumsum(0)])
        with pytest.raises(ValueError, match="'x'"):
            f.eval({x: bad})


def test_free_dimensions_follow_the_data():
    f = C.reduce_sum(C.input_variable(C.FreeDimension))
    for shape in (6, 2), (6, 2), (4, 3), (4, 3), (6, 2):
        assert_array_equal(f.eval(ROWS.reshape(shape)), ROWS.reshape(shape).sum(1))


def test_the_outputs_may_change():
    x = C.input_variable(2, needs_gradient=True)
    inner = x * 2
    f = inner + 1
    for _ in range(3):
        assert_array_equal(f.eval(ROWS), 2 * ROWS + 1)
        assert_array_equal(f.eval(ROWS, inner.outputs), 2 * ROWS)
        assert_array_equal(f.eval(ROWS, as_numpy=False).asarray(), 2 * ROWS + 1)
        assert_array_equal(f.grad(ROWS), np.full_like(ROWS, 2))


@pytest.mark.parametrize("make", [C.parameter, lambda init: C.constant(init)])
@pytest.mark.parametrize("size", [2, 200])
def test_new_weights_are_used_at_once(make, size):
    w, data = make(init=np.zeros((size, size), np.float32)), np.ones((16, size), np.float32)
    f = C.times(C.input_variable(size), w)
    for value in 1, 1, 2, 3:
        w.value = np.full((size, size), value)
        assert_array_equal(f.eval(data), data * size * value)
    C.assign(w, w * 2).eval()
    assert_array_equal(f.eval(data), data * size * 6)


def test_training_notices_new_rates_and_evaluation_notices_training():
    x, w = C.input_variable(2), C.parameter(2, 0)
    f, learner = x * w, C.sgd([w], C.learning_parameter_schedule_per_sample(1))
    trainer, total = C.Trainer(None, C.reduce_sum(f), learner), 0
    for rate, rows in (1, 6), (1, 6), (2, 6), (2, 3), (2, 3), (1, 3):
        learner.reset_learning_rate(C.learning_parameter_schedule_per_sample(rate))
        trainer.train_minibatch({x: ROWS[:rows]})
        total -= rate * ROWS[:rows].sum(0)
        assert trainer.previous_minibatch_sample_count == rows
        assert_array_equal(f.eval(ROWS), ROWS * total)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_does_not_repeat_the_call_of_its_original(duplicate):
    w = C.parameter(2, 0)
    trainer = C.Trainer(None, C.reduce_sum(C.input_variable(2) * w), C.sgd([w], 1))
    trainer.train_minibatch(ROWS)
    twin, twin_w = duplicate((trainer, w))
    twin.train_minibatch(ROWS)
    assert_allclose([w.value, twin_w.value], [[-6, -7], [-12, -14]])


def test_a_new_attribute_is_noticed():
    f = C.dropout(C.input_variable(1000, needs_gradient=True), 0.5)
    for rate in 0.5, 0.5, 0.1:
        f.set_attribute("dropoutRate", rate)
        assert_allclose((f.grad(np.ones((4, 1000))) == 0).mean(), rate, atol=0.05)


def test_the_device_is_checked_in_each_call():
    _, f = running_sum()
    for device in None, None, C.cpu():
        assert_array_equal(f.eval(ROWS, device=device), [ROWS.cumsum(0)])
    with pytest.raises((TypeError, ValueError), match="device"):
        f.eval(ROWS, device="gpu")


def test_starts_may_change_in_place():
    _, f = running_sum()
    chunk, starts, state = ROWS.reshape(2, 3, 2), [True, True], 0
    for flags in itertools.chain.from_iterable(itertools.product([(1, 1), (0, 0), (0, 1), (1, 0)], repeat=2)):
        starts[:] = map(bool, flags)
        expected = chunk.cumsum(1) + state * np.logical_not(flags)[:, None, None]
        assert_array_equal(f.eval((chunk, starts)), expected)
        state = expected[:, -1:]


def test_a_stream_continues_whichever_call_came_last():
    x, total = running_sum()
    f, frame = total * 1, np.ones((1, 2), np.float32)

    def go_on():
        return f.eval(({x: frame}, [False]))[0][0, 0]

    f.eval({x: frame})
    assert [go_on(), go_on()] == [2, 3]
    f.eval(({x: frame}, [False]), total.outputs)
    assert [go_on(), go_on()] == [5, 6]
    f.eval({x: 10 * frame}, total.outputs)
    assert [go_on(), go_on()] == [11, 12]
    f.eval({x: [frame, frame]}, total.outputs)
    with pytest.raises(ValueError, match="cannot continue"):
        go_on()


@pytest.mark.parametrize("shape", [(), (1,), (2,), (1, 1), (1, 2), (2, 2)])
@pytest.mark.parametrize("make", [C.input_variable, C.sequence.input_variable])
def test_shortcuts_agree_with_the_general_way(make, shape):
    wholes = [whole for rank in range(5) for whole in itertools.product([0, 1, 2], repeat=rank)]
    arrays = [np.arange(np.prod(whole)).reshape(whole) for whole in wholes]
    lists = [form for x in arrays for form in (x.tolist(), [x], [x, x], [x, np.ones(shape)], [np.ones(shape), x])]
    matrices = [scipy.sparse.csr_matrix(x) for x in arrays if x.ndim == 2]
    taken = 0
    for variable in make(shape), make(shape, is_sparse=True):
        for data in [*arrays, *lists, *matrices, *([x] for x in matrices)]:
            if found := shortcut_for(variable)(data):
                batch, taken = as_batch(variable, data).astype(np.dtype(np.float32)), taken + 1
                np.testing.assert_equal(found, (batch.rows, batch.count, batch.lengths), err_msg=repr(data))
    assert taken >= 10
