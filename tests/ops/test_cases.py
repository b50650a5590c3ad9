"""The table of cases against CNTK 2.7's recorded results, and against finite differences."""

import numpy as np
import pytest
from ops.cases import CASES, RECORDED, SMOOTH, build, feed, gradients, joined, seed_for

import cntk as C
from cntk.ops.building import apply

CNTK = np.load(RECORDED)


@pytest.mark.parametrize("name", CASES)
def test_value_and_gradients_are_those_of_cntk(name):
    function, data = build(CASES[name])
    assert function.shape == tuple(CNTK[f"{name}/shape"])
    np.testing.assert_allclose(joined(function.eval(feed(data))), CNTK[name], rtol=1e-4, atol=1e-5, strict=True)
    for operand, gradient in gradients(function, data).items():
        if f"{name}/{operand}" in CNTK:
            np.testing.assert_allclose(gradient, CNTK[f"{name}/{operand}"], rtol=1e-4, atol=1e-5, err_msg=operand)


def assert_gradient_is_the_derivative(function, data):
    """Along one random direction in all inputs at once."""
    random, found = np.random.default_rng(0), gradients(function, data)
    directions = {x: random.normal(size=found[x.name].shape) for x in data if x.needs_gradient}

    def weighted_sum(step):
        moved = dict(data)
        for x, direction in directions.items():
            moved[x] = joined(data[x]) + step * direction
            if x.is_parameter:
                x.value = moved[x]
            elif isinstance(data[x], list):
                moved[x] = np.split(moved[x], np.cumsum([len(sequence) for sequence in data[x]])[:-1])
        value = function.eval(feed(moved))
        return np.sum(joined(value) * joined(seed_for(value)))

    slope = sum(np.sum(found[x.name] * direction) for x, direction in directions.items())
    assert slope == pytest.approx((weighted_sum(1e-6) - weighted_sum(-1e-6)) / 2e-6, rel=1e-5, abs=1e-7)


@pytest.mark.parametrize("name", SMOOTH)
def test_gradient_is_the_derivative(name, monkeypatch):
    monkeypatch.setenv("REKNIT_BACKEND", "numpy")  # the test above covers the default, and this compiles nothing
    assert_gradient_is_the_derivative(*build(SMOOTH[name], np.float64))


@pytest.mark.parametrize(
    ("op_name", "composed"),
    [
        ("SquaredError", lambda y, t: C.reduce_sum(C.squared_error(y, t), C.Axis.all_axes())),
        ("CrossEntropyWithSoftmax", lambda y, t: C.reduce_sum(C.cross_entropy_with_softmax(y, t), C.Axis.all_axes())),
        ("Logistic", lambda y, t: C.reduce_sum(C.binary_cross_entropy(y, t), C.Axis.all_axes())),
        ("ClassificationError", lambda y, t: C.reduce_sum(C.classification_error(y, t), C.Axis.all_axes())),
        ("LogSoftmax", lambda y: C.log(C.softmax(y))),
        ("SumAll", lambda y: C.reduce_sum(y, C.Axis.all_axes())),
    ],
)
def test_operations_that_only_files_have(op_name, composed):
    count = composed.__code__.co_argcount
    actual, data = build(lambda u, label: apply(op_name, *(C.sigmoid(u), label)[:count]))
    output, target = data
    expected, data = composed(*(C.sigmoid(output), target)[:count]), dict(list(data.items())[:count])
    np.testing.assert_allclose(actual.eval(data), expected.eval(data), rtol=1e-4)
    np.testing.assert_allclose(gradients(actual, data)["u"], gradients(expected, data)["u"], atol=1e-4)
