import re

import numpy as np
import pytest
from distributed import scenarios
from distributed.launching import launch

import cntk as C
from cntk.cli.main import main

CONFIG = """
command = Train:Test:Write
modelPath = Models/m
Train = [
    action = train
    BrainScriptNetworkBuilder = {
        x = Input {40, sparse=true} ; y = Input {3}
        z = LinearLayer {3} (PastValue (4, EmbeddingLayer {4} (x)))
        ce = CrossEntropyWithSoftmax (y, z)
        featureNodes = (x) ; labelNodes = (y) ; criterionNodes = (ce) ; outputNodes = (z)
    }
    SGD = [
        maxEpochs = 3 ; minibatchSize = 9 ; learningRatesPerSample = 0.1 ; momentumPerMB = 0.5:0.5:0.8
        ParallelTrain = [ parallelizationMethod = DataParallelSGD ; parallelizationStartEpoch = 2 ]
    ]
    cvReader = [ readerType = CNTKTextFormatReader ; file = data.ctf ]
]
Test = [ action = test ; minibatchSize = 20 ]
Write = [ action = write ; outputPath = result ]
reader = [ readerType = CNTKTextFormatReader ; file = data.ctf ]
input = [ x = [ dim = 40 ; format = sparse ] ; y = [ dim = 3 ; format = dense ] ]
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scenarios.write_data(tmp_path)
    (tmp_path / "a.cntk").write_text(CONFIG)
    return lambda *more, **options: launch(2, "-m", "cntk", "configFile=a.cntk", *more, folder=tmp_path, **options)


def method(name, settings):
    block = f"parallelizationMethod={name};parallelizationStartEpoch=1;{name}=[{settings}]"
    return f"Train=[SGD=[ParallelTrain=[{block}]]]"


def weights(path):
    return np.concatenate([parameter.value.ravel() for parameter in C.load_model(path).parameters])


def figures(log):
    return np.array(re.findall(r"ce = (\S+) \* (\d+)", log), float)


def test_a_job_matches_one_process_and_resumes(run, tmp_path, capsys):
    assert main(["configFile=a.cntk", "modelPath=One/m", "Write=[outputPath=expected]"]) == 0
    expected, log = capsys.readouterr().err, run("Train=[SGD=[keepCheckPointFiles=true]]")
    assert "WARNING" not in log
    assert len(figures(log)) == 10
    np.testing.assert_allclose(figures(log), figures(expected), rtol=1e-5)
    np.testing.assert_allclose(weights("Models/m"), weights("One/m"), atol=1e-5)
    np.testing.assert_allclose(np.loadtxt("result.z"), np.loadtxt("expected.z"), atol=1e-4)

    whole = weights("Models/m")
    (tmp_path / "Models/m").unlink()
    run("stderr=log")
    assert np.array_equal(weights("Models/m"), whole)
    assert all("Starting from checkpoint" in (tmp_path / name).read_text() for name in ("log", "log.rank1"))


@pytest.mark.parametrize(
    "setting",
    [
        method("DataParallelSGD", "gradientBits=32:1"),
        method("ModelAveragingSGD", "syncFrequencyInFrames=10"),
        method("BlockMomentumSGD", "blockSize=30;blockMomentumPerSync=0.4;resetSGDMomentum=false"),
    ],
)
def test_each_method_learns_from_all_samples(run, setting):
    log = run(setting, "command=Train", quick=True)
    losses, samples = figures(log).T
    assert "WARNING" not in log
    assert set(samples) == {sum(len(words) for minibatch in scenarios.minibatches() for words in minibatch)}
    assert losses[-1] < 0.95 * losses[0]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        (method("DataParallelASGD", ""), "parallelizationMethod cannot be 'DataParallelASGD'"),
        ("modelPath=data.ctf/m", "Worker 0 of 2 failed"),
    ],
)
def test_a_failure_ends_the_job(run, setting, message):
    assert message in run(setting, fails=True)
