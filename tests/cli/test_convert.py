import numpy as np
import pytest
from formats.onnx_runtime import assert_close, evaluate, run

import cntk as C
from cntk.cli.main import main


@pytest.fixture
def model(project):
    hidden = C.layers.Dense(4, C.tanh, name="hidden")(C.input_variable(2, name="x"))
    model = C.layers.Dense(2, name="y")(hidden)
    model.save("old")
    return model


def convert(line):
    return main(["convert", *line.split()])


def test_to_onnx_and_back(project, model):
    data = {"x": np.float32(project.x)}
    assert convert("old new.onnx") == convert("new.onnx back") == convert("old part.onnx --outputs hidden") == 0
    assert_close(run("new.onnx", data), evaluate(model, data))
    assert_close(evaluate(C.load_model("back"), data), evaluate(model, data))
    assert_close(run("part.onnx", data), evaluate(model.hidden, data))


def test_weights(model):
    assert convert("old weights.npz") == 0
    with np.load("weights.npz") as weights:
        assert sorted(weights) == ["hidden.W", "hidden.b", "y.W", "y.b"]
        assert_close(weights["hidden.W"], model.hidden.W.value)


def test_the_old_model_is_never_overwritten(model, capsys):
    assert convert("old ./old") == 1
    assert "choose another name" in capsys.readouterr().err


def test_only_onnx_leaves_out_the_criteria_of_a_script(project):
    project.run()
    assert convert("Models/m new.onnx") == convert("Models/m new.model") == 0
    ((z,),) = run("new.onnx", {"x": [np.float32(project.x)]})
    np.testing.assert_allclose(z.ravel(), project.x @ project.value(), atol=1e-5)
    assert {x.name for x in C.load_model("new.model").outputs} == {"z", "mse"}
