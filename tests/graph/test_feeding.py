"""What a function takes as data, what it refuses, and what it gives back."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

import cntk as C

ROWS = np.arange(6, dtype=np.float32).reshape(3, 2)


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


SAME_ROWS = {
    "plain": ROWS,
    **{str(t): ROWS.astype(t) for t in ("f2", "f8", ">f4", "i1", "u8", np.longdouble)},
    "column-major": np.asfortranarray(ROWS),
    "strided": np.repeat(ROWS, 2, axis=1)[:, ::2],
    "reversed": ROWS[::-1].copy()[::-1],
    "read-only": read_only(ROWS),
    "csr": sp.csr_matrix(ROWS),
    "csr array": sp.csr_array(ROWS.astype(np.float64)),
    "csc": sp.csc_matrix(ROWS),
    "coo": sp.coo_array(ROWS.astype(int)),
    "view": C.NDArrayView.from_dense(ROWS),
    "sparse view": C.NDArrayView.from_csr(sp.csr_matrix(ROWS)),
    "value": C.Value(ROWS),
}


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("form", SAME_ROWS)
def test_any_real_array_feeds_batches_and_sequences(form, is_sparse):
    x, s = C.input_variable(2, is_sparse=is_sparse), C.sequence.input_variable(2, is_sparse=is_sparse)
    data = SAME_ROWS[form]
    result = (x + 1).eval({x: data})
    assert result.dtype == np.float32
    assert_array_equal(result, ROWS + 1)
    for sequences, count in ((data, 1), ([data], 1), ([data, data], 2)):
        assert_array_equal((s + 1).eval({s: sequences}), [ROWS + 1] * count)


@pytest.mark.parametrize(
    ("shape", "data", "expected"),
    [
        (2, ROWS.tolist(), ROWS),
        (2, list(ROWS), ROWS),
        (2, ROWS[:, None], ROWS),
        (2, [sp.csr_matrix(row) for row in ROWS], ROWS),
        (2, ROWS[0], ROWS[:1]),
        (2, [0, 1], ROWS[:1]),
        (2, ROWS[:0], ROWS[:0]),
        (1, [1, 2, 3], [[1], [2], [3]]),
        ((), [1, 2, 3], [1, 2, 3]),
        ((), 4, [4]),
        ((3, 2), sp.csr_matrix(ROWS), [ROWS]),
        ((3, 2), sp.csr_matrix(ROWS.ravel()), [ROWS]),
    ],
)
def test_batches(shape, data, expected):
    assert_array_equal((C.input_variable(shape) + 0).eval(data), np.array(expected, np.float32), strict=True)


@pytest.mark.parametrize(
    ("data", "lengths"),
    [
        ([ROWS, ROWS[:1]], [3, 1]),
        ([ROWS.tolist(), [], ROWS[0]], [3, 0, 1]),
        ([ROWS[:0], ROWS], [0, 3]),
        (np.stack([ROWS, ROWS]), [3, 3]),
        ([sp.csr_matrix(ROWS[:0]), sp.csr_matrix(ROWS[:2]), sp.csr_matrix(ROWS)], [0, 2, 3]),
        ([sp.csr_matrix(ROWS[:2]), ROWS], [2, 3]),
    ],
)
def test_sequences(data, lengths):
    results = (C.sequence.input_variable(2) + 0).eval(data)
    assert [x.tolist() for x in results] == [ROWS[:n].tolist() for n in lengths]


def bad_index(index, dtype):
    matrix = sp.csr_matrix(ROWS)
    matrix.indices = matrix.indices.astype(dtype)
    matrix.indices[0] = index
    return matrix


@pytest.mark.parametrize(
    "data",
    [
        np.ones((3, 3)),
        np.ones((3, 2, 2)),
        [ROWS],
        [[1, 2], [3]],
        ROWS * 1j,
        ROWS.astype(str),
        None,
        sp.csr_matrix((3, 5)),
        bad_index(2, np.int32),
        bad_index(-1, np.int32),
        bad_index(2**32, np.int64),
        (ROWS, [True] * 3),
    ],
)
@pytest.mark.parametrize("is_sparse", [False, True])
def test_bad_data_names_the_input_and_harms_nothing(data, is_sparse):
    x, count = C.input_variable(2, is_sparse=is_sparse, name="pixels"), C.parameter(())
    f = C.combine([C.times(x, np.ones((2, 1))), C.assign(count, count + 1)])
    with pytest.raises(ValueError, match="pixels"):
        f.eval({x: data})
    assert count.value == 0
    assert_array_equal(f.eval({x: ROWS})[f.outputs[0]], [[1], [5], [9]])


def test_inputs_must_be_given_and_agree():
    a, b = C.sequence.input_variable(2, name="a"), C.sequence.input_variable(2, name="b")
    f = a + b
    for data, message in [
        ({a: [ROWS]}, "no data was given for the input 'b'"),
        ({"a": [ROWS], "c": [ROWS]}, "no inputs are named 'c'"),
        ([ROWS], "needs a function with one input"),
        ({a: [ROWS], b: [ROWS, ROWS]}, "'a' and the input 'b' have different batch sizes"),
        ({a: [ROWS, ROWS[:1]], b: [ROWS[:1], ROWS]}, "'a' and the input 'b' have different sequence lengths"),
    ]:
        with pytest.raises(ValueError, match=message):
            f.eval(data)
    for data in ({"b": [ROWS], a: [ROWS]}, {a: [ROWS], b: [ROWS], C.input_variable(1): "unused"}):
        assert_array_equal(f.eval(data), [2 * ROWS])


def test_sequence_axes_that_never_meet_may_differ_in_batch_size():
    a, b, c = (C.sequence.input_variable(2, sequence_axis=C.Axis(name)) for name in "pqq")
    data = {a: [ROWS], b: [ROWS, ROWS[:1]], c: [ROWS, ROWS[:1]]}
    first, second = C.sequence.last(a), C.sequence.last(b + c)
    assert_array_equal(C.times_transpose(first, C.unpack_batch(second)).eval(data), [[82, 10]])
    with pytest.raises(ValueError, match="different batch sizes"):
        (first + second).eval(data)


def test_free_dimensions_follow_each_call_and_inferred_ones_the_first():
    free, inferred = C.input_variable(C.FreeDimension), C.input_variable(C.InferredDimension)
    total, weights = C.reduce_sum(free), C.parameter((C.InferredDimension, 1), init=1)
    assert [total.eval(np.ones((1, n))).item() for n in (2, 5, 2)] == [2, 5, 2]
    product = C.times(inferred, weights)
    assert_array_equal(product.eval(ROWS), [[1], [5], [9]])
    assert (inferred.shape, weights.shape) == ((2,), (2, 1))
    with pytest.raises(ValueError):
        product.eval(np.ones((1, 3)))


def test_results_belong_to_the_caller():
    x, w = C.input_variable(2), C.parameter(2, init=1)
    f, data = C.combine([x, w, x * w]), ROWS.copy()
    first, value = f.eval(data), f.eval(data, [f.outputs[2]], as_numpy=False)
    for array in f.eval(data).values():
        array[...] = -1
    data += 10
    f.eval(data)
    assert [first[y].tolist() for y in f.outputs] == [ROWS.tolist(), [1, 1], ROWS.tolist()]
    assert_array_equal(value.asarray(), ROWS)


def test_values_keep_sequences_apart():
    s, data = C.sequence.input_variable(2), [ROWS.copy(), ROWS[:1].copy()]
    value = C.Value.create(s, data, [True, False])
    data[0][...] = 0
    assert (value.shape, len(value), value.mask.tolist()) == ((2, 3, 2), 2, [[2, 1, 1], [1, 0, 0]])
    assert [x.tolist() for x in value.as_sequences()] == [ROWS.tolist(), ROWS[:1].tolist()]
    assert_array_equal(value.data.asarray(), [ROWS, ROWS * [[1], [0], [0]]])
    with pytest.warns(UserWarning, match="as_sequences"):
        value.asarray()


def test_one_hot_values():
    value = C.Value.one_hot([[2, C.Value.ONE_HOT_SKIP], [0]], 3)
    assert [x.toarray().tolist() for x in value.as_sequences()] == [[[0, 0, 1], [0, 0, 0]], [[1, 0, 0]]]
    assert_array_equal(C.Value.one_hot(np.array([1, 0]), 2).asarray().toarray(), [[0, 1], [1, 0]])
    pairs = C.sequence.input_variable((2, 3), is_sparse=True)
    assert_array_equal((pairs + 0).eval(C.Value.one_hot([[2, 0]], (2, 3))), [[[[0, 0, 1], [1, 0, 0]]]])
    for indices in ([[3]], [[-1]], [[0.5]]):
        with pytest.raises(ValueError):
            C.Value.one_hot(indices, 3)


def test_a_view_shares_memory_only_when_it_borrows():
    array = ROWS.copy()
    copied, borrowed = (C.NDArrayView.from_dense(array, borrow=borrow) for borrow in (False, True))
    array += 1
    assert_array_equal(copied.slice_view((1, 0), (2,)).asarray(), [2, 3])
    assert_array_equal(borrowed.as_shape(6).asarray(), array.ravel())


def test_numpy_takes_unequal_sequences_as_objects():
    f = C.sequence.input_variable(2) * 2
    ragged = np.asarray(f.eval([np.ones((1, 2)), np.ones((3, 2))]))
    assert [x.tolist() for x in f.eval(ragged)] == [[[4, 4]], [[4, 4]] * 3]
    assert np.asarray(f.eval(np.ones((2, 3, 2)))).shape == (2, 3, 2)


def test_an_array_of_objects_feeds_if_they_are_numbers():
    f = C.sequence.input_variable(2) * 2
    assert f.eval(np.array([[1, 2.5], [True, 2**70]], object))[0].tolist() == [[2, 5], [2, 2.0**71]]


@pytest.mark.parametrize("learner", [lambda p: C.momentum_sgd(p, 0.1, 0.9), lambda p: C.adagrad(p, 0.1)])
def test_the_storage_of_data_does_not_change_training(learner):
    """As in CNTK, only an input that is declared sparse leaves unused rows still."""

    def trained(store):
        x, w = C.input_variable(3), C.parameter((3, 1), init=1)
        trainer = C.Trainer(None, C.square(C.times(x, w)), learner([w]))
        for row in np.eye(3):
            trainer.train_minibatch({x: store(row[None])})
        return w.value

    np.testing.assert_allclose(trained(sp.csr_matrix), trained(np.array), rtol=1e-6)
