"""Inference, signatures, cloning, copying and indexing."""

import copy
import pickle
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cntk as C
from cntk.layers.typing import Tensor

ROW = np.array([[1, 2]], np.float32)


def test_binding_a_placeholder_sizes_the_parameters():
    p, w = C.placeholder(), C.parameter((C.InferredDimension, 3), C.glorot_uniform(), name="w")
    f = C.times(p, w)
    with pytest.raises(ValueError, match="no value yet"):
        w.asarray()
    with pytest.raises(ValueError, match="must be replaced"):
        f.eval(ROW)
    f.replace_placeholder(C.input_variable(2))
    assert (f.shape, w.value.shape) == ((3,), (2, 3))


def test_what_was_built_on_a_placeholder_follows_its_replacement():
    inner = C.placeholder() * 2
    outer = C.times(inner, C.parameter((C.InferredDimension, 1), init=1))
    inner.replace_placeholder(C.sequence.input_variable(2))
    assert_array_equal(outer.eval([ROW]), [[[6]]])


def test_an_error_names_the_layer():
    layer = C.layers.Dense(3, name="classify")
    layer(C.input_variable(2))
    with pytest.raises((ValueError, RuntimeError), match="in Dense 'classify'"):
        layer(C.input_variable(5))


@pytest.mark.parametrize(
    "misuse",
    [
        lambda x: C.cross_entropy_with_softmax(C.layers.Dense(3)(C.input_variable(2)), x),
        lambda x: C.reduce_sum(x, axis=4),
        lambda x: C.sequence.last(x * 2),
        C.layers.Recurrence(C.layers.LSTM(2)),
        C.layers.Convolution((3, 3), 2),
    ],
)
def test_an_error_inside_a_block_names_the_input(misuse):
    with pytest.raises((ValueError, RuntimeError), match="'mine'"):
        misuse(C.input_variable(2, name="mine"))


def test_a_body_belongs_to_one_block():
    p = C.placeholder()
    C.as_block(p + 1, [(p, C.input_variable(2))], "First")
    with pytest.raises(ValueError, match="already mapped"):
        C.as_block(p + 1, [(p, C.input_variable(2))], "Second")


def test_a_failed_replacement_leaves_the_placeholder():
    p = C.placeholder()
    f = p * 2 + np.ones(2)
    with pytest.raises(RuntimeError, match="do not broadcast"):
        f.replace_placeholder(C.input_variable(3))
    assert_array_equal(f.replace_placeholder(C.input_variable(2)).eval(ROW), [[3, 5]])


@pytest.mark.parametrize(("method", "follows", "learns"), [("share", 1, 1), ("clone", 0, 1), ("freeze", 0, 0)])
def test_clone_methods(method, follows, learns):
    w = C.parameter(2, init=1)
    twin = C.layers.Activation(C.relu)(C.input_variable(2) * w).clone(method)
    w.value = np.full(2, 2)
    assert_array_equal(twin.eval(ROW), ROW * (1 + follows))
    assert len(twin.parameters) == learns


def test_a_clone_can_cut_and_splice():
    x = C.input_variable(2)
    inner = C.plus(x, 1, name="inner")
    f = inner * 10
    assert_array_equal(f.clone("share", {inner: C.input_variable(2)}).eval(ROW), [[10, 20]])
    assert_array_equal(f.clone("share", {f.inner: x * 2}).eval(ROW), [[20, 40]])


@pytest.mark.parametrize("decorate", [C.Function, C.BlockFunction("Step", "")])
def test_a_signature_is_that_of_the_python_function(decorate):
    @decorate
    def f(a, unused, b, scale=10):
        return b * scale - a

    x = C.input_variable(2)
    assert [argument.name for argument in f.signature] == ["a", "unused", "b"]
    assert_array_equal(f(x, x, b=x + 1).eval(ROW), [[19, 28]])
    with pytest.raises(TypeError, match="takes 3 arguments"):
        f(x)


def test_annotations_make_inputs():
    @C.Function
    def f(x: Tensor[2]):
        return x + 1, x

    assert [y.tolist() for y in f(ROW)] == [[[2, 3]], [[1, 2]]]
    assert str(f) == "Composite(x: Tensor[2]) -> Tuple[Tensor[2], Tensor[2]]"
    with pytest.raises(TypeError, match="'x' is a Tensor"):
        f(C.input_variable(3))


def test_changes_reach_a_compiled_function():
    x = C.input_variable(100)
    dropout = C.dropout(x, 0.5)
    f, data = dropout * 2, np.ones((1, 100))
    assert f.forward(data, None, f.outputs)[1][f.output].min() == 0
    dropout.set_attribute("dropoutRate", 0)
    assert f.forward(data, None, f.outputs)[1][f.output].min() == 2
    f.constants[0].value = np.float32(3)
    assert f.forward(data, None, f.outputs)[1][f.output].min() == 3


COPIES = [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]


@pytest.mark.parametrize("duplicate", COPIES)
def test_a_copy_is_whole_and_independent(duplicate):
    x = C.sequence.input_variable(2, sequence_axis=C.Axis("words"))
    f = C.layers.Dense(1, name="out")(C.layers.Recurrence(C.layers.LSTM(3))(x))
    expected = f.eval([ROW])
    parts = duplicate({"f": f, "x": x, "y": f.output, "w": f.out.W})
    f.out.W.value = np.zeros((3, 1))
    assert parts["f"].output is parts["y"] and parts["f"].out.W is parts["w"]
    assert_array_equal(parts["f"].eval({parts["x"]: [ROW]}), expected)


@pytest.mark.parametrize("duplicate", [lambda f: f.clone("clone"), *COPIES])
def test_no_graph_is_too_deep(duplicate):
    depth = sys.getrecursionlimit() + 100
    f = C.input_variable(2, needs_gradient=True)
    for _ in range(depth):
        f = C.alias(f)
    f = duplicate(f * 3)
    assert_array_equal(f.grad(ROW), [[3, 3]])
    assert f.find_by_name("absent") is None


@pytest.mark.parametrize(
    "index",
    [
        *(np.s_[1:], np.s_[:, ::2], np.s_[..., -3:-1], np.s_[:, ::-1], np.s_[:, 3:0:-2], np.s_[:, 2::-1]),
        *(np.s_[:, 3:-5:-1], np.s_[:, 7:-9:-2], np.s_[:9, [3, 0]], np.array([2, 0])),
    ],
)
def test_slices_mean_what_they_do_in_numpy(index):
    data = np.arange(15).reshape(3, 5)
    assert_array_equal(C.input_variable((3, 5))[index].eval(data)[0], data[index])


def test_an_integer_index_keeps_its_axis():
    x = C.input_variable((3, 5))
    assert x[-1, 0].shape == (1, 1)
    for index in (3, (0, 0, 0), None, [True, False, True]):
        with pytest.raises(IndexError):
            x[index]
