"""Models that are made at run time."""

from ctypes import c_double, c_int32, c_void_p

import numpy as np
import pytest
from capi.handles import (
    BAD_ARGUMENT,
    BAD_FILE,
    INPUT,
    OUTPUT,
    PARAMETER,
    Library,
    aligned,
    close,
    fails,
    flat,
    link,
    opening_program,
    run,
    weights,
)

import cntk as C
from cntk.capi import expressions, toolchain

#: What CNTK 2.7 prints for the same program and model.
LEGACY = """\
1 device of kind 0
errors -2 -3
x 3 2
sums 3 2
total 1 1
shape 3 2 2 1: 1 2 3 4 5 6 8 10 12 14 16 18
shape 1 1 2 1: 21 78
shape 3 2 2 1: 9 12 15 18 21 24 16 20 24 28 32 36
shape 1 1 2 1: 99 156
shape 3 2 2 1: 1 2 3 4 5 6 8 10 12 14 16 18
shape 1 1 2 1: 21 78
unknown input -3
"""


@pytest.fixture(scope="module")
def folder(make):
    return make("softmax").parent / "build" / "libcntk"


@pytest.fixture(scope="module")
def library(folder):
    return Library(folder / toolchain.shared_library("cntk")[0])


def link_libcntk(source, folder):
    return link(source, folder, f"-L{folder}", f"-Wl,-rpath,{folder}", "-lcntk")


class Graph:
    def __init__(self, library):
        self.library, self.handle = library, library.result(c_void_p, "graph_create")

    def __call__(self, operation, *operands):
        return self.library.result(c_int32, "graph_add", self.handle, operation, np.int32(operands), len(operands))

    def compile(self, output, loss=-1, learner=None):
        return self.library.open("graph_compile", self.handle, np.int32([output]), 1, loss, learner)


def test_callers_of_cntks_own_c_library_relink(folder, tmp_path):
    x = C.sequence.input_variable((2, 3), name="x")
    sums = C.layers.Recurrence(C.plus)(x)
    C.combine(C.alias(sums, "sums"), C.alias(C.reduce_sum(sums, [0, 1]), "total")).save(tmp_path / "sums.model")
    assert run(link_libcntk("legacy.c", folder), "sums.model", cwd=tmp_path) == LEGACY


def test_the_program_in_the_header_runs(folder, tmp_path):
    assert run(link_libcntk(opening_program(folder / "cntk.h", tmp_path), folder)) == "ready\n"


def test_threads_start_together_and_share_no_weights(folder, tmp_path):
    (C.parameter(1, 2) * C.input_variable(1)).save(tmp_path / "line.model")
    assert run(link_libcntk("threads.c", folder), cwd=tmp_path).split() == ["1"] * 3


def test_a_loaded_model_learns_with_a_loss_and_a_learner_by_name(library, tmp_path):
    x, labels = C.input_variable(3, name="x"), C.input_variable(2)
    z = C.layers.Dense(2, name="z")(x)
    C.softmax(z).save(tmp_path / "a.model")
    learner = "adagrad(learning_parameter_schedule_per_sample(0.1))"
    model = library.open("load", tmp_path / "a.model", "z", "cross_entropy_with_softmax(sparse=True)", learner)
    rate = C.learning_parameter_schedule_per_sample(0.1)
    trainer = C.Trainer(z, C.cross_entropy_with_softmax(z, labels), C.adagrad(z.parameters, rate))
    data = np.float32([[1, 2, 3], [0, -1, 1]])
    model.feed(x=data)
    model.call("set_sparse", 1, np.int32([0, 1, 2]), 2, np.int32([1, 0]), np.float32([1, 1]), 2)
    for _ in range(3):
        model.call("train", None)
        trainer.train_minibatch({x: data, labels: np.float32([[0, 1], [1, 0]])})
    close(model.all(PARAMETER), weights(z))


@pytest.mark.parametrize(
    "builder",
    [
        "BrainScriptNetworkBuilder = { x = Input {1} ; y = Input {1} ; w = ParameterTensor {(1:1), initValue=2}\n"
        "z = w * x ; e = SquareError (y, z) ; featureNodes = (x) ; criterionNodes = (e) ; outputNodes = (z) }",
        "NDLNetworkBuilder = [\nx = Input(1)\ny = Input(1)\nw = Parameter(1, 1, init=fixedValue, value=2)\n"
        "z = Times(w, x, tag=output)\ne = SquareError(y, z, tag=criterion)\n]",
    ],
)
def test_a_script_learns_as_its_sgd_block_says_and_can_be_loaded_again(library, builder, tmp_path):
    sgd = "SGD = [ maxEpochs = 2 ; minibatchSize = 4 ; learningRatesPerMB = 0.5:0.1 ; momentumPerMB = 0 ]"
    model = library.open("build", f"{builder}\n{sgd}", None, None, None)
    assert model.result(c_double, "get_learning_rate") == 0.125
    model.feed(x=1, y=3)
    assert model.loss("train") == 1
    model.call("save", tmp_path / "a.model")
    again = library.open("load", tmp_path / "a.model", None, None, "sgd(1)")
    assert again.all(PARAMETER) == [2.25]
    again.call("restore", tmp_path / "a.model")
    assert again.result(c_double, "get_learning_rate") == 0.125


def test_a_graph_closes_its_own_recurrence(library):
    add = Graph(library)
    x, state, factor = add("sequence.input_variable(2, name='x')"), add("placeholder"), add("constant(0, 2)")
    library.call("graph_set", add.handle, factor, np.float32([1, 10]), 2)
    total = add("plus", x, add("element_times", factor, add("sequence.past_value", state)))
    library.call("graph_replace", add.handle, state, total)
    model = add.compile(total)
    model.feed(x=[np.float32([[1, 1], [2, 2], [3, 3]])])
    model.call("evaluate")
    assert model.get(OUTPUT).tolist() == [1, 1, 3, 12, 6, 123]


def test_a_graph_takes_layers(library):
    add, data = Graph(library), [np.float32([[1, 2], [3, 4]]), np.float32([[5, 6]])]
    model = add.compile(add("Fold(LSTM(3, init=uniform(0.5, seed=2)))", add("sequence.input_variable(2, name='x')")))
    model.feed(x=data)
    model.call("evaluate")
    expected = C.layers.Fold(C.layers.LSTM(3, init=C.uniform(0.5, seed=2)))(C.sequence.input_variable(2))
    close(model.get(OUTPUT), flat(expected.eval(data)))


def test_an_operation_that_runs_in_python_is_called_back(library):
    add = Graph(library)
    a, b = (add(f"sequence.input_variable(3, sequence_axis=Axis('{name}'), name='{name}')") for name in "ab")
    model = add.compile(add("edit_distance_error", a, b))
    data = {"a": [np.eye(3, dtype=np.float32)[[0, 1, 2]]], "b": [np.eye(3, dtype=np.float32)[[0, 2]]]}
    model.feed(**data)
    model.call("evaluate")
    assert [x.name for x in model.tensors(INPUT)] == [b"a", b"b"]
    assert model.get(OUTPUT) == aligned().eval(data) > 0


def test_mistakes_return_errors(library, tmp_path):
    add = Graph(library)
    x = add("input_variable(2)")
    (tmp_path / "bad.model").write_bytes(b"\x08\x01\x12\x05\x0a")
    for status, message, mistake in [
        (BAD_ARGUMENT, "Did you mean 'times'", lambda: add("tims", x, x)),
        (BAD_ARGUMENT, "no node 7", lambda: add("relu", 7)),
        (BAD_ARGUMENT, "right", lambda: add("times", x)),
        (BAD_ARGUMENT, "cannot read", lambda: add("relu(", x)),
        (BAD_ARGUMENT, "makes no node", lambda: add("glorot_uniform")),
        (BAD_ARGUMENT, "is null", lambda: add(None)),
        (BAD_ARGUMENT, "needs a loss", lambda: add.compile(x, -1, "sgd(1)")),
        (BAD_ARGUMENT, "not a parameter", lambda: library.call("graph_set", add.handle, x, np.float32([1, 2]), 2)),
        (BAD_ARGUMENT, "handle is null", lambda: library.call("graph_replace", None, 0, 0)),
        (BAD_ARGUMENT, "<config>:1", lambda: library.open("build", "BrainScriptNetworkBuilder = {", None, None, None)),
        (BAD_FILE, "absent", lambda: library.open("load", tmp_path / "absent", None, None, None)),
        (BAD_FILE, "bad.model", lambda: library.open("load", tmp_path / "bad.model", None, None, None)),
    ]:
        with fails(status, message):
            mistake()


@pytest.mark.parametrize("text", ["sgd(__import__('os'))", "sgd(open('x'))", "sgd(1 + 1)", "sgd(relu.__globals__)"])
def test_calls_hold_only_literals_and_known_names(text):
    with pytest.raises(ValueError, match=r"there is no|is not a number"):
        expressions.call(text)
    assert not {"load_model", "Function", "np"} & set(expressions.known_names())


def test_mutated_calls_are_read_or_refused():
    rng, text = np.random.default_rng(0), "adam(learning_parameter_schedule([(2, 0.1), -1e-3]), unit_gain=True, x='a')"
    refused = 0
    for _ in range(1000):
        letters = list(text)
        letters[rng.integers(len(text))] = rng.choice([*"()[]{},=*.'\0 1a", ""])
        try:
            expressions.call("".join(letters))
        except ValueError:
            refused += 1
    assert 100 < refused < 1000
