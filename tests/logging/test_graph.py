import shutil
from xml.etree import ElementTree

import pytest

import cntk as C
from cntk.logging import depth_first_search, find_all_with_name, find_by_name, find_by_uid, get_node_outputs, plot


@pytest.fixture
def model():
    hidden = C.layers.Dense(2, C.relu, name="hidden")(C.input_variable(3, name="x"))
    return C.plus(hidden, C.layers.Dense(2, name="skip")(hidden), name="sum")


def test_search_goes_from_the_root_down(model):
    names = [part.name for part in depth_first_search(model, lambda part: True)]
    assert names == ["sum", "hidden", "W", "b", "x", "skip", "W", "b"]
    assert [output.name for output in get_node_outputs(model)] == ["sum", "hidden", "skip"]


@pytest.mark.parametrize(("depth", "count"), [(0, 0), (1, 1), (-1, 1)])
def test_depth_opens_blocks(model, depth, count):
    assert len(depth_first_search(model, lambda part: getattr(part, "op_name", "") == "ReLU", depth)) == count


def test_finding(model):
    assert find_by_uid(model, model.skip.W.uid) is model.skip.W
    assert find_by_name(model, "x") is model.arguments[0]
    assert find_by_name(model, "absent") is find_by_uid(model, "absent") is None
    assert len(find_all_with_name(model, "W")) == 2
    with pytest.raises(ValueError, match="W"):
        find_by_name(model, "W")


def test_plot_as_text_and_dot(model, tmp_path):
    text = plot(model, tmp_path / "model.dot")
    assert [line.split("(")[0] for line in text.split("\n\n")] == ["Dense", "Dense", "Plus"]
    assert (tmp_path / "model.dot").read_text().count("->") == 5
    with pytest.raises(ValueError, match=r"\.svg"):
        plot(model, tmp_path / "model.txt")


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
@pytest.mark.parametrize("name", ['a"]; evil [label="b', "<b>&amp;</b>", "back\\N\\", "größe {x|y}"])
def test_names_stay_text_in_a_drawing(name, tmp_path):
    plot(C.relu(C.input_variable(1, name=name)), tmp_path / "model.svg")
    assert name in ElementTree.parse(tmp_path / "model.svg").getroot().itertext()


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_a_function_draws_itself_in_a_notebook(model, monkeypatch):
    assert {"Dense", "hidden", "(8 learned)"} <= set(ElementTree.fromstring(model._repr_svg_()).itertext())
    monkeypatch.setenv("PATH", "")
    assert model._repr_svg_() is None


@pytest.mark.parametrize(
    ("build", "shown"),
    [
        (lambda: C.layers.Recurrence(C.layers.LSTM(3)), "Placeholder"),
        (lambda: C.combine([C.parameter(3), C.input_variable(C.FreeDimension)]), "[#] free"),
        (lambda: C.constant(1) + 2, "scalar"),
    ],
)
def test_unfinished_and_trivial_functions_are_drawn(build, shown, tmp_path):
    plot(build(), tmp_path / "model.dot")
    assert shown in (tmp_path / "model.dot").read_text("utf-8")
