import io
import pstats
import re

import numpy as np
import pytest

import cntk as C
from cntk import debugging


@pytest.fixture(autouse=True)
def switches_off():
    yield
    debugging.set_checked_mode(False)
    debugging.set_computation_network_trace_level(0)
    debugging.set_node_timing(False)


def chain():
    x = C.input_variable(1, needs_gradient=True, name="x")
    return x, C.negate(C.square(C.abs(x, name="first"), name="second"), name="third")


@pytest.mark.parametrize(
    ("commands", "printed"),
    [
        ("p;n;p", [-3, 3]),
        ("n 2;p", [9]),
        ("u third;p;u b;p", [-9, 1]),
        ("u backward;u x;p", [6]),
        ("u lambda value, node: np.max(value) > 5;p", [9]),
        ("c;p", []),
        ("help;u nowhere;u lambda:;n x;;p", [-3]),
    ],
)
def test_debugger_commands(commands, printed):
    (x, model), answers = chain(), io.StringIO()
    stepped = debugging.debug_model(model, io.StringIO(commands.replace(";", "\n")), answers)
    assert stepped.grad({x: [[-3]]}, [x]).item() == 6
    assert [float(number) for number in re.findall(r"\[\[(.*)\]\]", answers.getvalue())] == printed


def test_debugger_quits():
    with pytest.raises(SystemExit):
        debugging.debug_model(chain()[1], io.StringIO("q"), io.StringIO()).eval([[1]])


def tagger():
    x = C.sequence.input_variable(4, is_sparse=True)
    model = C.layers.Sequential([C.layers.Embedding(3), C.layers.Fold(C.layers.GRU(2)), C.layers.Dense(1, name="out")])
    return model(x), {x: C.Value.one_hot([[1, 2, 3], [0]], 4)}


@pytest.mark.parametrize("tool", ["debugger", "checked", "timing"])
def test_watching_changes_no_gradient(tool):
    model, data = tagger()
    expected = model.grad(data, model.parameters)
    debugging.set_checked_mode(tool == "checked")
    debugging.set_node_timing(tool == "timing")
    watched = debugging.debug_model(model, io.StringIO(), io.StringIO()) if tool == "debugger" else model
    for parameter, gradient in watched.grad(data, model.parameters).items():
        np.testing.assert_allclose(gradient, expected[parameter], atol=1e-6)


def test_checked_mode_names_the_first_nan():
    model = C.tanh(C.element_times(C.exp(C.input_variable(1)), 0, name="culprit"), name="victim")
    assert np.isnan(model.eval([[1000]])).all()
    debugging.set_checked_mode(True)
    with pytest.raises(RuntimeError, match="value of ElementTimes 'culprit'"):
        model.eval([[1000]])
    debugging.set_checked_mode(False)
    assert np.isnan(model.eval([[1000]])).all()


def test_trace(capsys):
    x, model = chain()
    debugging.set_computation_network_trace_level(1000)
    model.grad({x: [[-3], [1]]}, [x])
    assert "gradient of Abs 'first': (2, 1), magnitudes sum to 8\n" in capsys.readouterr().err


def test_node_timing(capsys, monkeypatch):
    monkeypatch.setenv("REKNIT_BACKEND", "native")
    model = C.times(C.input_variable(8), C.parameter((8, 8)), name="product")
    debugging.set_node_timing(True)
    model.eval(np.ones((2, 8)))
    model.print_node_timing()
    assert re.search(r"ms .*% .*Times 'product'", capsys.readouterr().out)
    model.print_node_timing()
    assert not capsys.readouterr().out


def test_a_profile_of_training_names_the_layers(capsys, monkeypatch):
    monkeypatch.setenv("REKNIT_BACKEND", "native")
    x = C.sequence.input_variable(8)
    model = C.layers.Dense(8, name="out")(C.layers.Recurrence(C.layers.LSTM(16))(x))
    trainer = C.Trainer(model, C.squared_error(model, x), C.sgd(model.parameters, 0.1))
    debugging.set_node_timing(True)
    trainer.train_minibatch({x: np.ones((2, 5, 8), np.float32)})
    trainer.print_node_timing()
    shares = {title: float(share) for share, title in re.findall(r"([\d.]+)%  (.*)", capsys.readouterr().out)}
    assert {"Recurrence of LSTM -> [#,*] 16", "Dense 'out' -> [#,*] 8"} <= set(shares)
    assert sum(shares.values()) == pytest.approx(100, abs=0.5)


def test_dump_function(capsys):
    debugging.dump_function(C.layers.Dense(2, name="out")(C.input_variable(3, name="x")), "model")
    signature, *parts = capsys.readouterr().out.splitlines()
    assert signature == "model: out: Dense(x: Tensor[3]) -> Tensor[2]"
    assert sorted(part.split()[0] for part in parts) == ["Dense", "Input", "Parameter", "Parameter", "Plus", "Times"]


def test_profiler_measures_only_while_enabled(tmp_path):
    debugging.start_profiler(tmp_path)
    tagger()
    debugging.enable_profiler()
    chain()
    debugging.stop_profiler()
    measured = pstats.Stats(str(next(tmp_path.glob("*.prof")))).get_stats_profile().func_profiles
    assert "chain" in measured
    assert "tagger" not in measured


def test_legacy_model_loads_again(tmp_path):
    debugging.save_as_legacy_model(chain()[1], tmp_path / "old")
    assert np.ravel(C.load_model(tmp_path / "old").eval([[[3]]])).tolist() == [-9]
