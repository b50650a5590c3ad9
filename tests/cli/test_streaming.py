import numpy as np
import pytest
import scipy.sparse

import cntk as C
from cntk.eval import ModelEvaluation, VariableLayout, VariableSchema

FRAMES = np.random.default_rng(0).normal(size=(6, 3)).astype(np.float32)


@pytest.fixture
def lstm():
    x = C.sequence.input_variable(3, name="x")
    return C.layers.Dense(2, name="y")(C.layers.Recurrence(C.layers.LSTM(4), name="h")(x))


def test_frames_one_by_one_equal_the_whole_sequence(lstm):
    first, second, whole = ModelEvaluation(lstm), ModelEvaluation(lstm), lstm.eval([FRAMES])[0]
    for time, frame in enumerate(FRAMES):
        np.testing.assert_allclose(first.forward_pass([frame], reset=False)[0], whole[time], atol=1e-6)
        second.forward_pass([-FRAMES[:2].ravel()], reset=False)
    np.testing.assert_allclose(first.forward_pass([FRAMES.ravel()])[0], whole.ravel(), atol=1e-6)


def test_the_state_can_be_read_and_set(lstm):
    first, second = ModelEvaluation(lstm), ModelEvaluation(lstm.clone("clone"))
    assert first.state == {}
    first.forward_pass([FRAMES[:3]])
    state = first.state
    assert [value.shape for value in state.values()] == [(4,), (4,)]
    (expected,) = first.forward_pass([FRAMES[3:]], reset=False)
    for model in (first, second):
        model.state = state
        np.testing.assert_array_equal(model.forward_pass([FRAMES[3:]], reset=False)[0], expected)
    with pytest.raises(ValueError, match="state"):
        first.state = {name: value[:2] for name, value in state.items()}


def test_output_buffers_are_filled_and_a_short_one_loses_nothing(lstm):
    model = ModelEvaluation(lstm)
    model.forward_pass([FRAMES[:2]])
    with pytest.raises(ValueError, match="holds 2 values, but needs 8"):
        model.forward_pass([FRAMES[2:]], reset=False, out=model.output_schema.create_buffers())
    buffers = model.output_schema.create_buffers(5)
    (result,) = model.forward_pass([FRAMES[2:]], reset=False, out=buffers)
    assert np.shares_memory(result, buffers[0])
    np.testing.assert_allclose(result, lstm.eval([FRAMES])[0][2:].ravel(), atol=1e-6)


def test_inner_nodes_can_be_outputs(lstm):
    model = ModelEvaluation(lstm)
    model.start_forward_evaluation(["h", "Y"])
    assert model.output_schema == [VariableLayout("h", 4), VariableLayout("y", 2)]


@pytest.mark.parametrize(
    ("inputs", "message"), [([], "expected 1 input buffers"), ([np.zeros(4)], "whole frames of 3"), ([[]], "got 0")]
)
def test_bad_inputs(lstm, inputs, message):
    with pytest.raises(ValueError, match=message):
        ModelEvaluation(lstm).forward_pass(inputs)


def test_a_saved_model_without_sequences(tmp_path):
    (2 * C.input_variable((2, 2), name="x")).save(str(tmp_path / "model"))
    model = ModelEvaluation.create_network(f'modelPath = "{tmp_path / "model"}"')
    assert model.forward_pass([np.arange(8)])[0].tolist() == list(range(0, 16, 2))
    with pytest.raises(ValueError, match="no node named 'z'"):
        model.start_forward_evaluation(["z"])


def test_ndl_with_sparse_inputs_or_none():
    model = ModelEvaluation.create_network(
        """run = NDLNetworkBuilder
        NDLNetworkBuilder = [
            x = SparseInput(3)
            two = Constant(2, rows=1, cols=3, tag="output")
            y = Times(two, x, tag="output")
        ]"""
    )
    model.start_forward_evaluation("y")
    assert model.input_schema == [VariableLayout("x", 3, is_sparse=True)]
    rows = np.float32([[1, 0, 2], [0, 0, 0]])
    for buffer in (scipy.sparse.coo_array(rows), rows.ravel()):
        assert model.forward_pass([buffer])[0].tolist() == [6, 0]
    model.start_forward_evaluation("two")
    assert model.forward_pass(model.input_schema.create_buffers(), reset=False)[0].tolist() == [2, 2, 2]


def test_buffers():
    schema = VariableSchema([VariableLayout("a", 5), VariableLayout("b", 10, True, np.float64)])
    assert [(b.size, b.dtype) for b in schema.create_buffers([1, 3])] == [(5, np.float32), (30, np.float64)]
    assert VariableSchema().create_buffers() == []
