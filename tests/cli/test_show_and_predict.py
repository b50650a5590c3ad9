import re
import sys
from pathlib import Path

import numpy as np
import pytest

import cntk as C
from cntk.cli.main import main

RANDOM = np.random.default_rng(0)


@pytest.fixture
def cntk(tmp_path, monkeypatch, capsys):
    """Runs a command line in an empty folder, and returns what it printed: its results, or else its complaint."""
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        code = main(line.split())
        out, err = capsys.readouterr()
        assert code == status, err
        assert status or not err
        return err if status else out

    return run


@pytest.fixture
def tagger(cntk):
    words = C.layers.Embedding(3, name="embed")(C.sequence.input_variable(5, name="words"))
    both = [C.layers.Recurrence(C.layers.LSTM(2), go_backwards=backwards)(words) for backwards in (False, True)]
    model = C.layers.Dense(2, name="tags")(C.splice(*both))
    model.save("tagger")
    return model


def test_show_lists_layers_and_counts(cntk, tagger):
    lines = [" ".join(line.split()) for line in cntk("show tagger").splitlines()]
    assert {
        "words [#,*] 5 float32",
        "Embedding embed [#,*] 3 15",
        "Recurrence of LSTM [#,*] 2 48",
        "Backward recurrence of LSTM [#,*] 2 48",
        "tags [#,*] 2 float32",
    } <= set(lines)
    assert lines[-1].startswith("121 parameters")
    assert "FutureValue" in cntk("show tagger --unfold")


def test_show_counts_shared_parameters_once_and_passes_on_no_control_characters(cntk):
    layer = C.layers.Dense(3, name="a\x1b[2J\nb")
    layer(layer(C.input_variable(3))).save("model")
    text = cntk("show model")
    assert "12 parameters" in text
    assert "a\ufffd[2J\ufffdb" in text


def test_show_draws(cntk, tagger):
    assert cntk("show tagger -o tagger.dot") == ""
    assert Path("tagger.dot").read_text("utf-8").count("->") == 6
    assert ".svg" in cntk("show tagger -o tagger.gif", status=1)
    assert "absent" in cntk("show absent", status=1)


@pytest.mark.parametrize("sample", ["{}:1", "dense"])
def test_predict_from_text_to_text(cntk, tagger, sample):
    sentences = [RANDOM.integers(5, size=length) for length in RANDOM.integers(1, 9, 100)]
    spelled = [" ".join(map(str, row)) if sample == "dense" else sample.format(n) for n, row in enumerate(np.eye(5))]
    lines = [f"{id} |S0 {spelled[word]} |# a: b |S1 1\r\n" for id, words in enumerate(sentences) for word in words]
    Path("data.ctf").write_text("".join(lines), "utf-8-sig", newline="")
    assert "S0, S1; choose one with --fields words=" in cntk("predict tagger data.ctf", status=1)
    printed = cntk("predict tagger data.ctf --fields words=S0")
    cntk("predict tagger data.ctf --fields words=S0 -o result.ctf")
    assert Path("result.ctf").read_text() == printed
    table = np.loadtxt("result.ctf", usecols=(0, 2, 3))
    assert np.bincount(table[:, 0].astype(int)).tolist() == list(map(len, sentences))
    expected = tagger.eval([np.eye(5, dtype=np.float32)[words] for words in sentences])
    np.testing.assert_allclose(table[:, 1:], np.concatenate(expected), atol=1e-6)
    assert "different lengths" in cntk("predict tagger data.ctf --fields words=S0 -o result.npy", status=1)
    assert not Path("result.npy").exists()


@pytest.mark.parametrize("shape", [(70, 9, 5), (600, 5)], ids=["many sequences", "one long sequence"])
def test_predict_reads_an_array_as_eval_does(cntk, tagger, shape):
    np.save("data.npy", RANDOM.normal(size=shape))
    cntk("predict tagger data.npy -o result.npy")
    np.testing.assert_allclose(np.load("result.npy"), np.stack(tagger.eval(np.load("data.npy"))), atol=1e-6)


@pytest.mark.parametrize(
    "formula", [C.sequence.softmax, C.sequence.is_last, C.layers.Convolution(3, 2, sequential=True, pad=True)]
)
def test_predict_never_cuts_a_sequence_whose_frames_interact(cntk, formula):
    model, data = formula(C.sequence.input_variable(2)), RANDOM.normal(size=(600, 2))
    model.save("model")
    np.save("data.npy", data)
    cntk("predict model data.npy -o result.npy")
    np.testing.assert_allclose(np.load("result.npy"), np.stack(model.eval(data)), atol=1e-6)


def test_predict_leaves_out_the_criteria_of_a_script(cntk, project):
    project.run()
    np.save("x.npy", RANDOM.normal(size=(600, 2)))
    cntk("predict Models/m x.npy -o z.npy")
    np.testing.assert_allclose(np.load("z.npy"), np.load("x.npy") @ project.value()[:, None], atol=1e-5)
    assert len(cntk("predict Models/m data.ctf").splitlines()) == 10


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("good.npy --outputs embd", "Did you mean 'embed'"),
        ("good.npy --outputs embed tags -o result.npy", "holds one output"),
        ("good.npy --fields words=a", "only to CTF"),
        ("narrow.npy", "narrow.npy.*'words'"),
        ("objects.npy", "objects.npy"),
        ("bad.ctf --fields word=a", "the inputs are: words"),
        ("bad.ctf -o result.ctf", "bad.ctf, line 2"),
    ],
)
def test_predict_refuses(cntk, tagger, arguments, complaint):
    np.save("good.npy", np.ones((2, 5)))
    np.save("narrow.npy", np.ones((2, 4)))
    np.save("objects.npy", np.array([{}]))
    Path("bad.ctf").write_text("|a 1:1\n|a 7:1\n")
    Path("result.ctf").write_text("earlier")
    assert re.search(complaint, cntk(f"predict tagger {arguments}", status=1))
    assert Path("result.ctf").read_text() == "earlier"


def test_progress_shows_on_a_terminal(cntk, tagger, capsys, monkeypatch):
    np.save("data.npy", np.ones((2, 5)))
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert main(["predict", "tagger", "data.npy", "-o", "result.npy"]) == 0
    assert "Predicting" in capsys.readouterr().err
