import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import cntk as C
from cntk.cli.main import main

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_help_version_and_wrong_use(capsys):
    assert [main(["--help"]), main(["--version"])] == [0, 0]
    assert re.search(r"configFile=.*Reknit \d", capsys.readouterr().out, re.DOTALL)
    assert [main([]), main(["-f", "a.bs"])] == [2, 2]
    assert "'-f' is not a command" in capsys.readouterr().err


def test_the_example_runs_as_it_is(tmp_path):
    command = [sys.executable, "-m", "cntk", f"configFile={EXAMPLES / 'spirals.cntk'}"]
    log = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True).stderr
    assert "WARNING" not in log
    assert float(re.search(r"Final Results: .*errs = *([\d.]+)% \* 150; ce = .*; perplexity", log)[1]) < 5
    assert np.mean(np.loadtxt(tmp_path / "Output/spirals.z") == np.arange(150) % 3) > 0.95


def test_a_config_as_windows_saves_it_gives_the_same_model(project):
    project.run()
    Path("modèles").mkdir()
    Path("data.ctf").rename("modèles/data.ctf")
    text = Path("a.cntk").read_text().replace("data.ctf", r"modèles\data.ctf").replace("Models/m", r'"modèles\é\m"')
    Path("modèles/b.cntk").write_text(text, encoding="utf-8-sig", newline="\r\n")
    project.run(config=r"modèles\b.cntk")
    np.testing.assert_array_equal(project.value(model="modèles/é/m"), project.value())


def test_test_write_and_cv_agree_with_numpy(project):
    log = project.run("command=Train:Test:Write:CV", "CV=[action=cv; crossValidationInterval=1:1:4]")
    models = ["Models/m", "Models/m.1", "Models/m.2", "Models/m"]
    losses = [np.mean((project.x @ project.value(model=model) - project.y) ** 2) for model in models]
    np.testing.assert_allclose(project.figures(log, "mse", "Final Results"), losses, rtol=1e-5)
    np.testing.assert_allclose(np.loadtxt("out/result.z"), project.x @ project.value(), atol=2e-6)
    assert f"Best model = {Path('Models/m')} with min err" in log


def test_a_missing_node_among_others_is_skipped(project):
    log = project.run("command=Train:Test", "evalNodeNames=mse:top5")
    assert re.search("WARNING: .* no node named 'top5'", log)
    assert len(project.figures(log, "mse", "Final Results")) == 1


def test_a_new_network_does_not_hide_the_trained_model(project):
    trained = project.run("command=Train:Test")
    log = project.run("command=Train", "Train=[action=test]")
    assert project.figures(log, "mse", "Final Results") == project.figures(trained, "mse", "Final Results")


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("", "1.000000 0.000000\n0.000000 2.500000\n0.000000 3.000000\n"),
        ("precisionFormat=.1; transpose=false", "1.0 0.0\n0.0 2.5\n0.0\n3.0\n"),
        ("type=category", "0\n1\n1\n"),
        ("type=category; transpose=false; labelMappingFile=labels", "no yes\nyes\n"),
        (
            r"type=sparse; precisionFormat=.1; sampleSeparator=\s; labelMappingFile=labels",
            "[0=no;0] 2.5[1=yes;1]\n3.0[1=yes]\n",
        ),
        (
            r'precisionFormat=.0; prologue=<; epilogue=>; sequenceSeparator=/; sequencePrologue="%d %s %x:"; '
            r'sampleSeparator=|; elementSeparator=","; sequenceEpilogue=""',
            "<0 x 2 2:1,0|0,2/1 x 2 1:0,3>",
        ),
    ],
)
def test_write_formats(project, settings, expected):
    project.run()
    Path("data.ctf").write_text("0 |x 1 -0\n0 |x 0 2.5\n1 |x 0 3\n")
    Path("labels").write_bytes(b"\xef\xbb\xbfno\r\nyes\r\n")
    project.run(
        "command=Write",
        f"Write=[outputPath=-; outputNodeNames=x; format=[{settings}]]",
        "reader=[input={x=[dim=2;format=dense]}]",
    )
    assert project.stdout == expected


def test_dump_node(project):
    project.run("command=Train:Dump", "Dump=[action=dumpNode; modelPath=Models/m.0]")
    assert Path("Models/m.0.__AllNodes__.txt").read_text().split("\n") == [
        " ",
        "mse=SquareError ( y , z ) ",
        "w=LearnableParameter [1,2]   learningRateMultiplier=1.000000  NeedsGradient=true ",
        " 0.5 0.5 ",
        f" {'#' * 68} ",
        "x=InputValue [ 2 ] ",
        "y=InputValue [ 1 ] ",
        "z=Times ( w , x ) ",
    ]
    project.run("command=Dump", "Dump=[action=dumpNode; nodeName=w; printMetadata=false; outputFile=w.txt]")
    np.testing.assert_array_equal(np.loadtxt("w.txt", np.float32), project.value())


def test_edit_then_test(project):
    Path("add.mel").write_text(
        """m = LoadModel("$modelPath$")
        size = SquareError(z, y, tag="evaluation")
        SaveModel(m, "$new$")"""
    )
    log = project.run("command=Train:Edit:Test", "Edit=[action=edit; editPath=add.mel; new=m2]", "Test=[modelPath=m2]")
    assert project.figures(log, "size", "Final Results") == project.figures(log, "mse", "Final Results") != []
    assert "WARNING" not in log


def test_svd_keeps_the_largest_singular_values(project):
    project.network(
        """W = Parameter (5, 2) ; z = Pass (W * x, tag="output") ; mse = SumElements (z .* z, tag="criterion")"""
    )
    svd = "SVD=[action=SVD; NodeNameRegex=W.*; KeepRatio=0.1; AlignedSize=1; outputModelPath=thin]"
    project.run("command=Train:SVD:Write", svd, "Write=[modelPath=thin]")
    left, values, right = np.linalg.svd(project.value("W").reshape(2, 5))
    np.testing.assert_allclose(
        np.loadtxt("out/result.z"), project.x @ np.outer(left[:, 0], right[0]) * values[0], atol=2e-6
    )
    assert sorted(x.shape for x in C.load_model("thin").parameters) == [(1, 5), (2, 1)]


def test_the_log_file_gets_everything_and_errors_reach_the_terminal_too(project):
    arguments = "stderr=logs/run", "deviceId=0", "parallelTrain=true", "doneFile=done"
    assert project.run(*arguments) == "Redirecting stderr to file logs/run\n"
    log = Path("logs/run").read_text()
    assert "GPU 0 is not available, so this runs on the CPU" in log
    assert "parallelTrain has no effect" in log
    assert Path("done").read_text().startswith("Successfully finished")
    assert "no file 'gone'" in project.run(*arguments, "timestamping", "command=Test", "reader=[file=gone]", status=1)
    assert re.search(
        r"^\d\d/\d\d/\d{4} [\d:]{8}: EXCEPTION .*no file 'gone'", Path("logs/run_Test.log").read_text(), re.M
    )


def test_threads_can_be_limited(project, monkeypatch):
    counts = []
    monkeypatch.setattr("cntk.cli.hardware.set_threads", counts.append)
    assert "Using 1 CPU threads." in project.run("numCPUThreads=-9999")
    assert counts == [1]


def test_a_terminal_gets_a_progress_bar(project, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True, raising=False)
    assert "\rEpoch[ 2 of 3]:   0%" in project.run()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["command=Train:Tset"], "no block named 'Tset' to run. Did you mean 'Test'"),
        (["command=Train:Test", "Test=[action=evl]"], "Did you mean 'eval'"),
        (["command=Train:Test", "Test=[action=adapt]"], "the action 'adapt' is not supported"),
        (["reader=[readerType=LUSequenceReader]"], "readerType cannot be 'LUSequenceReader'"),
        (["reader=[readerType=HTKMLFReader; lattices=[denlatTocFile=a]]"], "lattice training is not supported"),
        (["reader=[input={x=[dim=2; format=dense]}]"], "the network needs the input 'y'"),
        (["reader=[input=[x=[format=sparse]]]"], "data.ctf"),
        (["command=Test"], "Models"),
    ],
)
def test_refusals_name_their_cause_and_save_nothing(project, arguments, message):
    assert message in project.run(*arguments, status=1)
    assert not Path("Models/m").exists()
