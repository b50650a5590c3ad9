"""Cycles, their initial state, and the state that they carry from call to call."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cntk as C
from cntk.runtime import Batch


def summing(x, initial=0, step=1, delay=C.sequence.past_value):
    state = C.placeholder()
    total = delay(state, initial, step) + x
    return total.replace_placeholders({state: total})


def frames(*sequences):
    return [np.array(x, np.float32).reshape(-1, 1) for x in sequences]


def flat(results):
    return [x.ravel().tolist() for x in results]


@pytest.mark.parametrize("step", [1, 2, 3])
@pytest.mark.parametrize("initial", [0, 0.5, np.array([1.0, -1.0])])
def test_any_chunking_gives_the_whole(step, initial):
    rng = np.random.default_rng(step)
    x = C.sequence.input_variable(2)
    f = C.sequence.past_value(summing(C.tanh(summing(x, initial, step))), 2, 2)
    sizes = rng.integers(0, 4, (6, 3))
    chunks = [[rng.normal(size=(n, 2)).astype(np.float32) for n in row] for row in sizes]
    parts = [f.eval((chunk, [i == 0] * 3)) for i, chunk in enumerate(chunks)]
    whole = f.eval([np.concatenate(stream) for stream in zip(*chunks)])
    for stream, expected in zip(zip(*parts), whole):
        assert_allclose(np.concatenate(stream), expected, atol=1e-5)


def test_streams_restart_singly_and_survive_a_bad_call():
    x = C.sequence.input_variable(1)
    f = summing(x, 100)
    f.eval(frames([1, 1], [5]))
    for bad in ((frames([1]), [False]), (frames([1], [1]), [False]), ([np.ones((1, 2))] * 2, [False, False])):
        with pytest.raises(ValueError):
            f.eval(bad)
    assert flat(f.eval((frames([1], [1]), [False, True]))) == [[103], [101]]
    assert flat(f.eval({x: (frames([1], [1]), [True, False])})) == [[101], [102]]


def test_a_stream_must_have_begun_on_this_function():
    f = summing(C.sequence.input_variable(1))
    f.eval(frames([1]))
    with pytest.raises(ValueError, match="no earlier call began it"):
        f.clone("share").eval((frames([1]), [False]))


def test_state_is_kept_while_other_outputs_are_asked_for():
    x = C.sequence.input_variable(1)
    first, second = summing(x), summing(2 * x)
    both = C.combine([first, second])
    both.eval(frames([1]), [first])
    both.eval(frames([10]), [second])
    results = both.eval((frames([1]), [False]))
    assert [results[y][0].item() for y in both.outputs] == [2, 22]


def test_a_reader_may_move_a_sequence_to_another_index():
    f = summing(C.sequence.input_variable(1))
    f.eval(frames([1], [20]))
    moved = Batch(np.ones((3, 1), np.float32), (1,), 3, np.ones(3, np.int64), previous=np.array([1, -1, 0]))
    assert flat(f.eval(C.Value.of(moved))) == [[21], [1], [2]]


def test_initial_states_with_dynamic_axes():
    x, start = C.sequence.input_variable(1), C.input_variable(1)
    other = C.sequence.input_variable(1, sequence_axis=C.Axis("other"))
    data = {x: frames([1, 1, 1], [1]), start: [[10], [20]], other: frames([10, 20, 30], [40])}
    assert flat(summing(x, start).eval(data)) == [[11, 12, 13], [21]]
    assert flat(summing(x, other, 2).eval(data)) == [[21, 31, 22], [41]]
    assert flat(summing(x, other, 2, C.sequence.future_value).eval(data)) == [[22, 11, 21], [41]]


def test_a_state_takes_its_free_dimension_from_the_data():
    f = summing(C.sequence.input_variable(C.FreeDimension) * 2)
    for width in (2, 3):
        assert_array_equal(f.eval([np.ones((2, width))]), [[[2] * width, [4] * width]])


def test_a_gate_of_one_number_does_not_decide_the_shape_of_a_state():
    x, state = C.sequence.input_variable(2), C.placeholder()
    f = C.times(x[0] * C.sequence.past_value(state), np.eye(2)) + x
    assert flat(f.replace_placeholders({state: f}).eval([[[1, 2], [3, 0]]])) == [[1, 2, 6, 6]]


def test_two_gathers_on_one_condition_share_a_recurrence():
    x = C.sequence.input_variable(1)
    keep = C.greater(x, 0)
    state = C.placeholder()
    total = C.sequence.gather(x * 10, keep) + (C.sequence.past_value(state) + C.sequence.gather(x, keep))
    total.replace_placeholders({state: total})
    assert flat(total.eval(frames([1, -1, 2], [-1]))) == [[11, 33], []]


def test_a_nan_stays_in_its_sequence():
    x = C.sequence.input_variable(1, needs_gradient=True)
    f = C.layers.Recurrence(C.layers.LSTM(3))(x)
    clean, spoilt = frames([1, 2], [1, 2, 3]), frames([1, 2], [1, np.nan, 3])
    assert_array_equal(f.eval(spoilt)[0], f.eval(clean)[0])
    assert_array_equal(f.grad(spoilt)[0], f.grad(clean)[0])


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda h, x: h + x, "depends on itself without"),
        (lambda h, x: C.sequence.past_value(h) + C.sequence.future_value(h) + x, "both the past and the future"),
    ],
)
def test_impossible_cycles_are_refused(step, message):
    state = C.placeholder()
    f = step(state, C.sequence.input_variable(1))
    with pytest.raises(ValueError, match=message):
        f.replace_placeholders({state: f}).eval(frames([1]))
