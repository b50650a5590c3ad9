import numpy as np
import pytest

import cntk as C

DATA = [np.random.default_rng(0).standard_normal((length, 3)).astype(np.float32) for length in (4, 2)]


def operations(model):
    return {getattr(part, "op_name", None) for part in C.logging.depth_first_search(model, lambda part: True, -1)}


def stack(x, cell="lstm", bidirectional=False):
    return C.optimized_rnnstack(x, C.parameter((-1, -1), init=C.uniform(1)), 2, 2, bidirectional, cell)


def test_convert_reaches_into_blocks_and_cycles():
    x, step = C.sequence.input_variable(3), C.layers.RNNStep(2, activation=C.relu)
    model = C.layers.Recurrence(step)(x)
    before = model.eval(DATA)
    converted = C.misc.convert(model, lambda f: f.op_name == "ReLU", lambda f: C.tanh(f.inputs[0]))
    for frames, results in zip(DATA, converted.eval({x: DATA})):
        state = np.zeros(2)
        for frame, result in zip(frames, results):
            state = np.tanh(frame @ step.W.value + state @ step.H.value)
            np.testing.assert_allclose(result, state, atol=1e-5)
    assert "ReLU" in operations(model) - operations(converted)
    np.testing.assert_array_equal(model.eval(DATA)[0], before[0])


@pytest.mark.parametrize("bidirectional", [False, True])
@pytest.mark.parametrize("cell", ["lstm", "rnnTanh", "rnnReLU"])
def test_rnnstack_as_layers(cell, bidirectional):
    x, inner = C.sequence.input_variable(3), C.placeholder(3)
    model = C.as_block(stack(inner, cell, bidirectional), [(inner, x)], "Stack")
    converted = C.misc.convert_optimized_rnnstack(model)
    assert "OptimizedRNNStack" not in operations(converted)
    assert {parameter.name for parameter in converted.parameters} == {"W", "H", "b"}
    np.testing.assert_allclose(np.concatenate(converted.eval(DATA)), np.concatenate(model.eval(DATA)), atol=1e-5)


def test_cudnn_gru_has_no_layer():
    with pytest.raises(ValueError, match="gru"):
        C.misc.convert_optimized_rnnstack(stack(C.sequence.input_variable(3), "gru"))
