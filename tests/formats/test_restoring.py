"""Restoring values into a model that was built anew."""

import numpy as np
import pytest
from formats import zoo

import cntk as C
from cntk import layers as L
from cntk.formats.files import FormatError


def network(width=4):
    layers = [L.Dense(width), L.BatchNormalization(), L.Dropout(0.5), L.Dense(width), L.Dense(width), L.Dense(2)]
    return L.Sequential(layers)(zoo.x(3))


def in_training(model):
    _, outputs = model.forward(zoo.feed(model), model.outputs, set(model.outputs))
    return outputs[model.output]


def test_parameters_statistics_and_dropout_go_on_as_they_would_have(tmp_path):
    model, rebuilt = network(), network()
    in_training(model)
    in_training(rebuilt)
    in_training(rebuilt)
    model.save(tmp_path / "model")
    rebuilt.restore(tmp_path / "model")
    others = [rebuilt, C.load_model(tmp_path / "model")]
    for run in (in_training, in_training, zoo.results):
        wanted = run(model)
        for other in others:
            np.testing.assert_array_equal(run(other), wanted)


@pytest.mark.parametrize("name", ["LSTM", "GRU", "AttentionModel", "shared_layer", "BatchNormalization", "Stabilizer"])
def test_our_layers_take_the_values_of_cntks(name, recorded):
    model = zoo.MODELS[name]()
    model.restore(recorded / f"{name}.model")
    zoo.compare(zoo.results(model), recorded / f"{name}.npz")


@pytest.mark.parametrize("other", [lambda: network(5), lambda: L.Dense(2)(network())])
def test_another_model_is_refused_and_changes_nothing(other, tmp_path):
    model = network()
    before = [parameter.value for parameter in model.parameters]
    other().save(tmp_path / "other.model")
    with pytest.raises(FormatError, match=r"other\.model.*another model.*parameter"):
        model.restore(tmp_path / "other.model")
    for parameter, value in zip(model.parameters, before):
        np.testing.assert_array_equal(parameter.value, value)


def test_an_unnamed_sample_count_is_restored_where_formulas_differ(recorded):
    model = C.alias(zoo.MODELS["batch_normalization"]())
    (count,) = (constant for constant in model.constants if not constant.shape)
    count.value = np.float32(0)
    model.restore(recorded / "batch_normalization.model")
    assert count.value == 5


def test_a_v1_file_restores_the_model_that_was_loaded_from_it(recorded):
    model = C.load_model(recorded / "times.dnn")
    model.parameters[0].value *= 0
    model.restore(recorded / "times.dnn")
    zoo.compare(zoo.results(model), recorded / "times.npz")
