"""The v2 format, against the files and outputs that `exchange.py` recorded from the real CNTK."""

import sys

import numpy as np
import pytest
from formats import zoo

import cntk as C
from cntk.formats import dictionary, models
from cntk.formats.files import FormatError
from cntk.formats.v2 import document

ALL = {**zoo.MODELS, **zoo.SHAPES_ONLY}
pytestmark = pytest.mark.usefixtures("reference_backend")


def saved(model):
    return models.to_bytes(model.node, model.name)


def edited(data, edit):
    content = dictionary.read_dictionary(data)
    edit(content)
    return b"".join(dictionary.encode(content).chunks)


def attribute_types(source):
    """CNTK aborts on an attribute that is stored in another type than it expects."""
    return {
        (key, type(value), type(value[0]) if isinstance(value, list) else None)
        for function in dictionary.read_dictionary(source)["primitive_functions"]
        if document.operation(function) != "Block"
        for key, value in function["attributes"].items()
        if value != []
    }


@pytest.fixture(scope="module")
def known_types(recorded):
    return set().union(*map(attribute_types, recorded.glob("*.model")))


@pytest.mark.parametrize("name", ALL)
def test_cntks_model_gives_cntks_outputs_after_we_save_it_again(name, recorded):
    again = C.load_model(saved(C.load_model(recorded / f"{name}.model")))
    zoo.compare(zoo.summary(name, again), recorded / f"{name}.npz")


@pytest.mark.parametrize("name", ALL)
def test_our_model_survives_a_file_that_is_typed_like_cntks(name, known_types):
    model = ALL[name]()
    data = saved(model)
    assert attribute_types(data) <= known_types
    loaded = C.load_model(data)
    assert [(x.uid, x.name) for x in loaded.inputs] == [(x.uid, x.name) for x in model.inputs]
    for got, wanted in zip(zoo.summary(name, loaded), zoo.summary(name, model), strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


def test_a_loaded_model_trains_and_clones(recorded):
    model = C.load_model(recorded / "LSTM.model")
    frozen, data = model.clone("freeze"), zoo.feed(model)
    loss = C.reduce_sum(C.square(model.outputs[0] - 0.5))
    trainer = C.Trainer(None, loss, [C.sgd(model.parameters, 0.5)])
    losses = [trainer.train_minibatch(data) and trainer.previous_minibatch_loss_average for _ in range(20)]
    assert losses[-1] < losses[0] / 2
    zoo.compare(zoo.results(frozen), recorded / "LSTM.npz")


def test_a_model_that_is_loaded_twice_can_be_joined_with_itself(recorded):
    first, second = (C.load_model(recorded / "shared_layer.model") for _ in range(2))
    second.parameters[0].value *= 2
    joined = second(first)
    np.testing.assert_array_equal(zoo.results(C.load_model(saved(joined))), zoo.results(joined))


def test_an_unbound_placeholder_can_be_bound_after_loading():
    layer = C.load_model(saved(C.layers.Recurrence(C.plus) >> C.times(C.placeholder(), zoo.w(3, 2))))
    frames = np.ones((2, 3), np.float32)
    np.testing.assert_allclose(layer(zoo.s()).eval([frames])[0], frames.cumsum(0) @ zoo.values(3, 2), rtol=1e-6)


def test_a_parameter_without_a_shape_is_named(tmp_path):
    with pytest.raises(ValueError, match="'W'"):
        C.layers.Dense(3).save(tmp_path / "model")


def test_a_batch_operand_of_a_sequence_is_spread_as_cntk_needs():
    content = dictionary.read_dictionary(saved(zoo.s() + zoo.x(3)))
    assert [document.operation(entry) for entry in content["primitive_functions"]] == ["ReconcileDynamicAxis", "Plus"]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_values_keep_their_type(dtype):
    model = C.input_variable(2, dtype) * C.parameter(2, 0.1, dtype)
    np.testing.assert_array_equal(C.load_model(saved(model)).parameters[0].value, dtype([0.1, 0.1]), strict=True)


def test_custom_attributes_are_kept():
    model = C.tanh(zoo.x())
    model.custom_attributes = {"classes": ["cat", "dog"], "size": 2}
    assert dict(C.load_model(saved(model)).custom_attributes) == {"classes": ["cat", "dog"], "size": 2}


def test_a_deep_model_needs_no_recursion():
    model = x = zoo.x(1)
    for _ in range(1500):
        model = C.negate(model)
    assert [argument.uid for argument in C.load_model(saved(model)).arguments] == [x.uid]


def test_the_large_layout_holds_a_model(recorded, monkeypatch):
    monkeypatch.setattr(dictionary, "MOST_MESSAGE_BYTES", 0)
    data = saved(C.load_model(recorded / "GRU.model"))
    assert data.startswith(b"ktnc")
    zoo.compare(zoo.results(C.load_model(data)), recorded / "GRU.npz")


def test_early_batch_normalization_gets_a_sample_count(recorded):
    data = edited(recorded / "batch_normalization.model", lambda model: model["primitive_functions"][0]["inputs"].pop())
    model = C.load_model(data)
    assert model.root_function.inputs[5].value == 0
    zoo.compare(zoo.results(model), recorded / "batch_normalization.npz")


def test_early_versions_keep_the_random_state_apart(recorded):
    def edit(model):
        (function,) = model["primitive_functions"]
        del function["attributes"]["rngSeed"], function["attributes"]["rngOffset"]
        model["state"] = {function["uid"]: {"rng_seed": 42, "rng_offset": 0}}

    assert C.load_model(edited(recorded / "dropout.model", edit)).root_function.attributes["rngSeed"] == 42


class Scale(C.ops.functions.UserFunction):
    def __init__(self, x, factors, name):
        super().__init__([x], name=name)
        self.factors = factors

    def infer_outputs(self):
        return [C.output_variable(x.shape, x.dtype, x.dynamic_axes) for x in self.inputs]

    def forward(self, argument, device=None, outputs_to_retain=None):
        return None, argument * self.factors

    def serialize(self):
        return {"factors": self.factors}

    @staticmethod
    def deserialize(inputs, name, state):
        return Scale(inputs[0], state["factors"], name)


def scaled():
    return C.negate(C.user_function(Scale(zoo.x(2), np.float32([2, 3]), "scale")))


def test_a_user_function_comes_back_with_its_state():
    np.testing.assert_array_equal(C.load_model(saved(scaled())).eval(np.float32([[1, 1]])), [[-2, -3]])


def test_loading_imports_no_module():
    def edit(model):
        model["primitive_functions"][0]["user_defined_state"].update(module="this", op_name="other")

    with pytest.raises(FormatError, match="this"):
        C.load_model(edited(saved(scaled()), edit))
    assert "this" not in sys.modules
