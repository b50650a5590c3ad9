import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cntk as C

SEQUENCES = [np.array([[0.1, 0.2], [0.3, 0.4], [0.5, 0.6]], np.float32), np.array([[0.7, 0.8]], np.float32)]


class Product(C.UserFunction):
    """A sequence times a parameter, and twice that."""

    def __init__(self, x, w, name=""):
        super().__init__([x, w], name=name)
        self.calls = 0

    def infer_outputs(self):
        x = self.inputs[0]
        return [C.output_variable(x.shape, x.dtype, x.dynamic_axes) for _ in range(2)]

    def forward(self, arguments, outputs, device=None, outputs_to_retain=None):
        self.calls += 1
        sequences, w = arguments
        outputs.update({y: [x * w * scale for x in sequences] for y, scale in zip(self.outputs, (1, 2))})
        return arguments

    def backward(self, state, root_gradients, variables):
        sequences, w = state
        given = [a + 2 * b for a, b in zip(*(root_gradients[y] for y in self.outputs))]
        variables[self.inputs[0]] = [g * w for g in given]
        variables[self.inputs[1]] = sum((g * x).sum(axis=0) for g, x in zip(given, sequences))

    @staticmethod
    def deserialize(inputs, name, state):
        return Product(*inputs, name)


def by_hand(x, w):
    return C.user_function(Product(x, w)).outputs


def built_in(x, w):
    return x * w, x * w * 2


def plain(product, x, w):
    once, twice = product(x, w)
    return once * twice


def recurrent(product, x, w):
    state = C.placeholder(2)
    once, twice = product(C.sequence.past_value(state, 0.5) + x, w)
    return C.combine([C.tanh(once) + twice]).replace_placeholders({state: once})


@pytest.mark.parametrize("model", [plain, recurrent])
def test_values_and_gradients_match_built_in_operations(model):
    x, w = C.sequence.input_variable(2, needs_gradient=True), C.parameter(init=np.array([0.5, -1], np.float32))
    results = []
    for f in (model(by_hand, x, w), model(built_in, x, w)):
        gradients, values = f.grad(SEQUENCES, [x, w], [f])
        results.append(np.vstack([*values, *gradients[x], gradients[w]]))
    assert_allclose(*results, rtol=1e-5)


def test_backward_does_not_call_forward_again():
    x, w = C.sequence.input_variable(2), C.parameter(2, init=1)
    product = Product(x, w)
    f = C.user_function(product).outputs[0] * 3
    state, values = f.forward(SEQUENCES, None, f.outputs)
    assert_allclose(f.backward(state, values, [w])[w], 9 * (np.vstack(SEQUENCES) ** 2).sum(axis=0), rtol=1e-5)
    assert product.calls == 1


class Positives(C.UserFunction):
    def infer_outputs(self):
        return [C.output_variable(C.FreeDimension, np.float32, [])]

    def forward(self, x, device=None, outputs_to_retain=None):
        return x > 0, x[x > 0]

    def backward(self, state, root_gradients):
        gradient = np.zeros(state.shape)
        gradient[state] = root_gradients
        return gradient


def test_the_data_may_decide_a_free_dimension():
    x = C.input_variable(3, dynamic_axes=[], needs_gradient=True)
    f = C.square(C.user_function(Positives([x])))
    for data in np.array([[1, -2, 3], [-1, -2, 3], [-1, -2, -3]]):
        gradient, value = f.grad(data, outputs=[f])
        assert (value.tolist(), gradient.tolist()) == ((data[data > 0] ** 2).tolist(), (2 * data.clip(0)).tolist())


def test_copies_keep_the_operation(tmp_path):
    f = plain(by_hand, C.sequence.input_variable(2), C.parameter(2, init=3))
    f.save(tmp_path / "model")
    for twin in (f.clone("clone"), copy.deepcopy(f), C.load_model(tmp_path / "model")):
        assert_array_equal(twin.eval(SEQUENCES)[0], f.eval(SEQUENCES)[0])


def test_loading_imports_nothing(tmp_path):
    foreign = type("Foreign", (Product,), {})
    C.user_function(foreign(C.sequence.input_variable(2), C.parameter(2))).save(tmp_path / "model")
    foreign.__name__ = "Renamed"
    with pytest.raises(ValueError, match="import that class first"):
        C.load_model(tmp_path / "model")


@pytest.mark.parametrize(
    ("forward", "error"),
    [
        (lambda self, x, device, retained: 1 / 0, ZeroDivisionError),
        (lambda self, x, device, retained: (None, x[:, :1]), ValueError),
        (lambda self, x, device, retained: (None, x[:1]), ValueError),
        (lambda self, x: (None, x), RuntimeError),
    ],
)
def test_a_failing_function_changes_nothing(forward, error):
    x, count = C.input_variable(2), C.parameter(())
    methods = {"forward": forward, "infer_outputs": lambda self: [C.output_variable(2, x.dtype, x.dynamic_axes)]}
    failing = type("Failing", (C.UserFunction,), methods)([x])
    with pytest.raises(error):
        C.combine([C.user_function(failing), C.assign(count, count + 1)]).eval(SEQUENCES[0])
    assert count.value == 0


def test_backward_runs_even_if_no_parameter_lies_under_it():
    seen = []

    class Spy(C.ops.functions.UserFunction):
        def infer_outputs(self):
            return [C.output_variable(x.shape, x.dtype, x.dynamic_axes)]

        def forward(self, argument, device=None, outputs_to_retain=None):
            return None, argument

        def backward(self, state, gradient):
            seen.append(gradient.tolist())
            return gradient

    x, w = C.input_variable(1, needs_gradient=True), C.parameter(1, 3)
    C.Trainer(None, C.user_function(Spy([x])) * w, C.sgd([w], 1.0)).train_minibatch({x: [[2]]})
    assert (seen, w.value) == ([[[3]]], 1)
