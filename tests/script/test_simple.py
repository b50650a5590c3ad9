"""`SimpleNetworkBuilder`."""

import numpy as np
import pytest
from script.networks import configured, frames, matrix, parameter_shapes, run, sigmoid

from cntk.script.source import ScriptError

CRITERIA = "trainingCriterion = CrossEntropyWithSoftmax ; evalCriterion = ClassificationError"
BY_CLASS = (
    "trainingCriterion = classCrossEntropyWithSoftmax ; evalCriterion = classCrossEntropyWithSoftmax ; nbrClass = 2"
)
X = frames(3, 4)


def simple(settings, criteria=CRITERIA):
    return configured(f"SimpleNetworkBuilder = [ {settings} ; {criteria} ]")


def test_feed_forward():
    network = simple("layerSizes = 4:5*2:2 ; layerTypes = Tanh:RectifiedLinear ; initValueScale = 9 ; needPrior = true")
    w = [matrix(network, f"W{layer}") for layer in range(3)]
    np.testing.assert_allclose(
        run(network, "HLast", features=X), np.tanh(X @ w[0].T).dot(w[1].T).clip(0) @ w[2].T, atol=1e-6
    )
    names = [x.name for x in (*network.criteria, *network.evaluations, *network.outputs)]
    assert names == ["CrossEntropyWithSoftmax", "EvalClassificationError", "ScaledLogLikelihood"]
    np.testing.assert_allclose(run(network, "PosteriorProb", features=X).sum(1), 1, rtol=1e-6)
    assert [(kind, constant.name) for kind, constant, _ in network.pending] == [("Mean", "Prior")]


def test_lstm():
    network = simple("rnnType = LSTM ; layerSizes = 4:3:2 ; initValueScale = 9 ; forgetGateInitVal = 2")
    w = {name[1:3]: matrix(network, name) for name in parameter_shapes(network) if len(name) == 4}
    h, c, expected = np.full(3, 0.1), np.full(3, 0.1), []
    for x in X:
        total = {gate: w[f"X{gate}"] @ x + w[f"H{gate}"] @ h for gate in "IFOC"}
        c = sigmoid(total["F"] + 2 + w["CF"][:, 0] * c) * c + sigmoid(total["I"] - 1 + w["CI"][:, 0] * c) * np.tanh(
            total["C"]
        )
        h = sigmoid(total["O"] - 1 + w["CO"][:, 0] * c) * np.tanh(c)
        expected.append(matrix(network, "W1") @ h)
    np.testing.assert_allclose(run(network, "outputs", features=X), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("settings", "criteria", "tensors"),
    [
        ("rnnType = SIMPLERNN ; addDropoutNodes = true", CRITERIA, 5),
        ("rnnType = LBLM ; maOrder = 2", CRITERIA, 8),
        ("rnnType = NPLM", CRITERIA, 9),
        ("rnnType = CLASSLM", BY_CLASS, 6),
        ("rnnType = CLASSLSTM ; lookupTableOrder = 1", BY_CLASS, 18),
        ("rnnType = CLSTM ; lookupTableOrder = 1 ; auxFeatDim = 4", BY_CLASS, 19),
    ],
)
def test_language_models(settings, criteria, tensors):
    network = simple(f"layerSizes = 4:3:5:4 ; recurrentLayer = 1 ; initValueScale = 0.01 ; {settings}", criteria)
    assert len(parameter_shapes(network)) == tensors
    # Tiny weights find all four words equally likely.
    labels = [[3, 1, 2, 4]] * 3 if criteria == BY_CLASS else np.eye(4)[:3]
    loss = run(network, network.criteria[0].name, features=np.eye(4)[:3], labels=labels, binaryFeature=X)
    np.testing.assert_allclose(loss, 3 * np.log(4), atol=0.01)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("layerSizes = 4", "layerSizes needs the sizes"),
        ("layerSizes = 4:3:2 ; layerTypes = Sigmod", "Did you mean 'Sigmoid'"),
        ("layerSizes = 4:2 ; rnnType = NCELSTM", "rnnType cannot be 'NCELSTM'"),
    ],
)
def test_mistakes(settings, message):
    with pytest.raises(ScriptError, match=message):
        simple(settings)
