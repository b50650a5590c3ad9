"""A damaged script either builds or fails with a `ScriptError`."""

import contextlib
import random
import re

import pytest
from script.networks import brainscript, configured, ndl

from cntk.formats import files, models
from cntk.script.building import edit_models
from cntk.script.config import Config
from cntk.script.drafts import description
from cntk.script.network import Network
from cntk.script.source import ScriptError

pytestmark = pytest.mark.filterwarnings("ignore::cntk.script.source.ScriptWarning")

BRAINSCRIPT = """
    sizes[i:0..1] = 2 * i + 2 ; twice(f, n=2) = if n > 1 then f >> f else f  # a comment
    model = Sequential(ConvolutionalLayer{sizes[1], (3:3), pad=true} : MaxPoolingLayer{2:2, stride=2} : twice(ReLU) :
        DenseLayer{3, init='heNormal'} : RecurrentLSTMLayer{2} : BS.Sequences.Last)
    x = Input{4:4:1} ; z = model(x) .* Splice(Constant(1) : Slice(0, 1, h))
    h = { u = PastValue(0, h) }.u + ReduceSum(x)
    criterionNodes = (CrossEntropyWithSoftmax(Input{2, tag="label"}, NewReshape(z, [| 2 |])))"""
NDL = """
    Layer(n, x, scale=1) { W = Parameter(n, 0, init="gaussian", initValueScale=scale) ; y = Tanh(Times(W, x)) }
    image = ImageInput(4, 4, 1, imageLayout=cudnn)  # a comment
    pool = Pooling(image, max, {2, 2, 1}, stride={2, 2, 1})
    L = Layer(3, Reshape(pool, 4)) ; h = Plus(L.y, PastValue(3, h, timeStep=1))
    OutputNodes = (h, L)"""
MEL = """
    m = LoadModel("old.dnn") ; CopySubTree(L.y, m, b_) ; Rename(b_L.*, K.*)
    extra = Plus(K.y, Constant(1), tag=output) ; SetInput(h, 0, extra) ; SetProperty(K.W, learningRateMultiplier, 0.5)
    Copy(m.K.W, L.W, copy=value) ; SetInputs(K.y, b_pool) ; Delete(L.y) ; Copy(L.W, V) ; SetInput(h, 0, L.y.z)
    SaveModel(m, "new.dnn")"""
SIMPLE = """layerSizes = 4:3*2:2 ; rnnType = LSTM ; lookupTableOrder = 2 ; recurrentLayer = 1 ; layerTypes = Tanh
    applyMeanVarNorm = true ; trainingCriterion = SquareError ; evalCriterion = ClassificationError"""
STRAYS = [*"()[]{}=:;,.'\"*-#\\\n\0é", "0", "-1", "1e99", "2.5", "None", "x", "=>", "/*", "include"]


def mutants(text, count):
    generator = random.Random(7)
    tokens = re.findall(r"\s+|\w+|.", text)
    words = [index for index, token in enumerate(tokens) if token.isalnum()]
    for _ in range(count):
        changed, index = list(tokens), generator.choice(generator.choice([words, words, range(len(tokens))]))
        changed[index] = generator.choice(["", generator.choice(STRAYS), *[tokens[generator.choice(words)]] * 3])
        yield "".join(changed)


def mel(text):
    with open("edit.mel", "w", encoding="utf-8") as file:
        file.write(text)
    edit_models(Config.parse("editPath = edit.mel"), None)


def simple(text):
    configured(f"SimpleNetworkBuilder = [ {text} ]")


@pytest.mark.parametrize(
    ("build", "text"), [(brainscript, BRAINSCRIPT), (ndl, NDL), (mel, MEL), (simple, SIMPLE)], ids=range(4)
)
def test_mutants(build, text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ndl(NDL).save("old.dnn")
    build(text)
    for mutant in mutants(text, 300):
        with contextlib.suppress(ScriptError):
            build(mutant)


def test_a_damaged_description_in_a_model(tmp_path):
    network, path = ndl(NDL), tmp_path / "net.dnn"
    network.save(path)
    for mutant in mutants(network.root.custom_attributes[description.KEY], 200):
        network.root.custom_attributes[description.KEY] = mutant
        models.save_model(network.root, path, "")
        with contextlib.suppress(files.FormatError):
            assert Network.load(path).root.outputs
