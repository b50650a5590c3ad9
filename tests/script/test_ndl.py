"""NDL, and MEL's edits."""

import numpy as np
import pytest
from script.networks import brainscript, configured, frames, matrix, ndl, parameter_shapes, run, sigmoid

from cntk.script.building import edit_models
from cntk.script.config import Config
from cntk.script.network import Network
from cntk.script.source import ScriptError, ScriptWarning

X = frames(3, 2)
MACROS = """
Layer(size, x, scale=10)
{
    W = Parameter(size, 0, init = Uniform, initValueScale = scale) ; t = Times(w, x)
    y = sigmoid(t)   # the value of the macro
}
Twice(x) = Plus(x, x)
"""


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "macros.ndl").write_text(MACROS)


def test_macros_names_and_groups():
    network = ndl(
        """top = Layer(1, L1, SCALE=3, tag=criteria)
        L1 = Layer(size, Twice(x)) ; size = 3 ; x = Input(2)
        output = Negate(l1.T, tag=output)
        FeatureNodes = (x) ; EvalNodes = (output, top)""",
        "ndlMacros = macros.ndl",
    )
    assert parameter_shapes(network) == {"L1.W": (3, 2), "top.W": (1, 3)}
    groups = network.features, network.criteria, network.evaluations, network.outputs
    assert [[x.name for x in group] for group in groups] == [["x"], ["top.y"], ["output", "top.y"], ["output"]]
    np.testing.assert_allclose(run(network, "output", x=X), -2 * X @ matrix(network, "L1.W").T, rtol=1e-5)


def test_a_macro_gives_the_symbol_of_its_own_name():
    network = ndl("F(x) = [ F = Negate(x) ; other = Exp(x) ]\nx = Input(2) ; y = Pass(F(x))")
    np.testing.assert_array_equal(run(network, "y", x=X), -X)


def test_a_second_name_replaces_the_first():
    network = ndl("x = Input(2) ; in = x ; top = Layer(2, in) ; OutputNodes = top", "ndlMacros = macros.ndl")
    assert set(network.nodes) == {"x", "OutputNodes.W", "OutputNodes.t", "OutputNodes.y"}
    assert [x.name for x in network.outputs] == ["OutputNodes.y"]


@pytest.mark.parametrize("offset", [0, 5])
def test_seeds_count_random_parameters_in_order(offset):
    network = ndl(
        """z = Plus(Plus(b, fixed), a) ; a = Parameter(2, 2) ; fixed = Parameter(1, init=fixedValue, value=3)
        b = Parameter(2, 2)""",
        f"randomSeedOffset = {offset}",
    )
    for seed, name in enumerate("ab", 1 + offset):
        seeded = brainscript(f"w = Parameter(2, 2, randomSeed={seed}, tag='output')")
        np.testing.assert_array_equal(matrix(network, name), matrix(seeded, "w"))


def test_sections_of_a_file(tmp_path):
    text = (
        "load = a:b\nrun = one\na = [ n = $size$ ]\nb = [ x = Input(n) ]\none = [ y = Exp(x) ]\ntwo = [ y = Negate(x) ]"
    )
    (tmp_path / "net.ndl").write_bytes(("\ufeff" + text.replace("\n", "\r\n")).encode())
    for choice, expected in (("", np.exp(X)), ("run = TWO", -X)):
        network = configured(f"size = 2\nNDLNetworkBuilder = [ networkDescription = .\\net.ndl ; {choice} ]")
        np.testing.assert_allclose(run(network, "y", x=X), expected, rtol=1e-6)


def test_a_recurrence_with_its_old_options():
    network = ndl("x = Input(2) ; y = Plus(x, Delay(2, 1, y, delayTime=2, defaultHiddenActivity=5))")
    np.testing.assert_allclose(run(network, "y", x=X), [X[0] + 5, X[1] + 5, X[2] + X[0] + 5], rtol=1e-6)


@pytest.mark.parametrize(
    ("statement", "shape"),
    [
        ("Convolution(Parameter(4, 27), x, 3, 3, 4, 2, 1, zeroPadding=true, imageLayout=cudnn)", (4, 6, 4)),
        ("Convolution(Parameter(4, 27), x, {3, 3, 3}, mapCount=4, stride={1, 1, 3}, autoPadding=false)", (6, 4, 4)),
        ("Pooling(x, max, {2, 2, 1}, stride={2, 2, 1})", (4, 3, 3)),
        ("MaxPooling(Convolve(Parameter(4, 27), ImageInput(8, 6, 3), 3, 3, 4, 1, 1), 2, 2, 2, 2)", (4, 3, 2)),
        ("Times(ImageParameter(5, 8, 6, 3, imageLayout=cudnn), x)", (5,)),
        ("RowStack(RowSlice(0, 2, x), x, x)", (18, 6, 3)),
        ("Crop(x, Input(2, 2, 3), 1, 1)", (2, 2, 3)),
    ],
)
def test_images(statement, shape):
    assert ndl(f'x = ImageInput(8, 6, 3, imageLayout="cudnn") ; y = {statement}').nodes["y"].shape[::-1] == shape


def test_an_unknown_option_is_a_warning():
    with pytest.warns(ScriptWarning, match="Parameter has no option 'initValueScal'. Did you mean 'initValueScale'"):
        network = ndl("y = Exp(Parameter(2, initValueScal=3, needGradient=false))")
    assert not parameter_shapes(network)


@pytest.mark.parametrize(
    ("statements", "message"),
    [
        (
            "x = Input(2)\ny = Sigmod(x)",
            "<config>:4:1: there is no function or macro 'Sigmod'. Did you mean 'Sigmoid'?",
        ),
        ("features = Input(2)\ny = Tanh(featurs)", "<config>:4:10: 'featurs' is not defined. Did you mean 'features'?"),
        ("x = Input(2) ; X = Input(3)", "'X' is already defined"),
        ("x = Input(2 3)", "unexpected '3'"),
        ("F(x) = F(x)\ny = F(1)", "does a recursion not end?"),
        ("a = b ; b = a", "is defined in terms of itself"),
        ("y = " + "Exp(" * 200 + "1" + ")" * 200, "nested more than 100 deep"),
        ("y = Exp(Parameter(2, init=fromFile, initFromFilePath=macros.ndl))", "is not a matrix of numbers"),
    ],
    ids=range(8),
)
def test_mistakes(statements, message):
    with pytest.raises(ScriptError) as caught:
        ndl(statements)
    assert message in str(caught.value)


@pytest.fixture
def edit(tmp_path):
    base = ndl(
        "x = Input(2, tag=feature) ; L1 = Layer(2, x) ; top = Layer(2, L1, tag=output)", "ndlMacros = macros.ndl"
    )
    base.save("old.dnn")

    def run_script(commands):
        script = f'm = LoadModel("old.dnn", format=cntk)\nSetDefaultModel(m)\n{commands}\nSaveModel(m, "$new$")'
        (tmp_path / "edit.mel").write_text(script)
        edit_models(Config.parse("editPath = edit.mel ; ndlMacros = macros.ndl ; new = new.dnn"), run_script.dump)
        return Network.load("new.dnn")

    run_script.dumped = []
    run_script.dump = lambda network, nodes, path, values: run_script.dumped.append(([x.name for x in nodes], values))
    run_script.first, run_script.second = matrix(base, "L1.W"), matrix(base, "top.W")
    return run_script


def layers(*weights):
    x = X
    for w in weights:
        x = sigmoid(x @ w.T)
    return x


def test_inserting_a_layer(edit):
    network = edit("size = 2\nL2 = Layer(size, L1.y)\nSetInput(top.t, 1, L2)")
    added = matrix(network, "L2.W")
    assert not np.allclose(added, edit.first)
    np.testing.assert_allclose(run(network, "top.y", x=X), layers(edit.first, added, edit.second), rtol=1e-5)


def test_copying_between_models(edit):
    network = edit("""other = LoadModel(old.dnn)
        CopySubTree(other.top.y, m, copy_)
        CopyNode(other.L1.W, m.*top.W, copy=value)
        SetInputs(m.copy_L1.t, m.copy_L1.W, m.top.y)
        Delete(m.copy_x)""")
    np.testing.assert_allclose(run(network, "copy_top.y", x=X), layers(*[edit.first] * 4), rtol=1e-5)


def test_renaming_and_replacing_an_input(edit):
    network = edit("Rename(L1.*, first.*)\nRename(x, old)\nx = Input(2)\nSetInput(first.t, 1, x)\nRemove(old, top.*)")
    assert set(network.nodes) == {"x", "first.W", "first.t", "first.y"}
    assert not network.outputs


def test_properties_revision_and_dumps(edit, tmp_path):
    (tmp_path / "w.txt").write_text("1 2\n3 4\n")
    network = edit("""SetPropertyForSubTree(L1.y, needsGradient, false)
        SetProperty(top.W, learningRateMultiplier, 0.25) ; SetProperty(L1.y, criterion, true)
        ReviseParameter(top.W, w.txt) ; DumpNode(*.W, dump.txt, includeData=true)""")
    assert network.rate_multipliers == {network.nodes["top.W"]: 0.25}
    assert list(parameter_shapes(network)) == ["top.W"]
    assert [x.name for x in network.criteria] == ["L1.y"]
    assert matrix(network, "top.W").tolist() == [[1, 2], [3, 4]]
    assert [(sorted(names), values) for names, values in edit.dumped] == [(["L1.W", "top.W"], True)]


@pytest.mark.parametrize(
    ("commands", "message"),
    [
        ("SetInput(top.tt, 1, x)", "edit.mel:3:1: there is no node 'top.tt'. Did you mean 'top.t'?"),
        ("SetInputt(top.t, 1, x)", "Did you mean 'SetInput'?"),
        ("SetInput(top.t, 5, x)", "'top.t' has 2 inputs, and none at 5"),
        ("SetInput(top.t)", "SetInput takes the arguments (nodes, index, input)"),
        ("Delete(L1.y)", "edit.mel:4:1: 'top.t' has the input 'L1.y', which is not in the model"),
        ("Rename(L1.y, x)", "'x' is taken"),
        ("SetProperty(x, featur, true)", "Did you mean 'feature'?"),
    ],
)
def test_a_failed_edit_saves_nothing(edit, tmp_path, commands, message):
    with pytest.raises(ScriptError) as caught:
        edit(commands)
    assert message in str(caught.value)
    assert not (tmp_path / "new.dnn").exists()


def test_a_call_may_supply_a_word_that_its_macro_does_not_declare():
    network = ndl("Scaled(a) = Scale(Const(factor), a)\nx = Input(2)\ny = Scaled(x, factor=3)")
    np.testing.assert_allclose(run(network, "y", x=X), 3 * X)


def test_a_misspelled_list_gets_a_warning():
    with pytest.warns(ScriptWarning, match="Did you mean 'outputNodes'"):
        ndl("x = Input(2)\ny = Negate(x)\nOutputNode = (y)")
