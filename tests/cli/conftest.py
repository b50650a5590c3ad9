import re
from pathlib import Path

import numpy as np
import pytest

from cntk.cli.main import main

LINEAR = """
command = Train
modelPath = Models/m
Train = [
    action = train
    BrainScriptNetworkBuilder = [
        x = Input (2) ; y = Input (1)
        w = Parameter (1, 2, init="fixedValue", value=0.5)
        z = w * x
        mse = SquareError (y, z)
        featureNodes = (x) ; labelNodes = (y) ; criterionNodes = (mse) ; outputNodes = (z)
    ]
    SGD = [ maxEpochs = 3 ; minibatchSize = 4 ; learningRatesPerSample = 0.02 ]
]
Test = [ action = test ]
Write = [ action = write ; outputPath = out/result ]
reader = [
    readerType = CNTKTextFormatReader ; file = data.ctf ; randomize = false
    input = [ x = [ dim = 2 ; format = dense ] ; y = [ dim = 1 ; format = dense ] ]
]
"""


class Project:
    """A working folder with a linear model's config and its ten samples."""

    def __init__(self, capsys):
        self._capsys = capsys
        self.x = np.random.default_rng(0).normal(size=(10, 2)).round(2)
        self.y = (self.x @ [2, -1] + 0.3).round(2)
        Path("data.ctf").write_text("".join(f"|x {a} {b} |y {y}\n" for (a, b), y in zip(self.x, self.y)))
        Path("a.cntk").write_text(LINEAR)

    def run(self, *arguments, status=0, config="a.cntk"):
        """Runs the command, and returns its log."""
        code = main([f"configFile={config}", *arguments])
        self.stdout, log = self._capsys.readouterr()
        assert code == status, log
        return log

    def train(self, sgd, *arguments, status=0):
        return self.run(f"Train=[SGD=[{sgd}]]", *arguments, status=status)

    def network(self, body):
        """Replaces the network, whose inputs stay x and y."""
        builder = f"BrainScriptNetworkBuilder = {{ x = Input (2) ; y = Input (1) ; {body} }}"
        Path("a.cntk").write_text(f"{LINEAR}\nTrain = [ {builder} ]")

    @staticmethod
    def value(name="w", model="Models/m"):
        import cntk as C

        function = C.load_model(model)
        return next(x for x in (*function.parameters, *function.constants) if x.name == name).value.ravel()

    @staticmethod
    def figures(log, name, lines="Training"):
        return [float(x) for x in re.findall(rf"{lines}.*?\b{name} = ([-+.\de]+)", log)]


@pytest.fixture
def project(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return Project(capsys)
