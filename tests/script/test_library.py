"""The standard library, against formulas in NumPy."""

import numpy as np
import pytest
from script.networks import brainscript, frames, matrix, parameter_shapes, run, sigmoid

from cntk.script.source import ScriptError, ScriptWarning

X = np.float32([[1, -2, 3, 0.5], [4, 0, -1, 2], [-3, 2.5, 1, 1]])
PAIRS = X.reshape(3, 2, 2)  # [frame, second axis, first axis]


def softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


FORMULAS = {
    "-x + 2 * x .* x / 4": -X + X * X / 2,
    "1 / (x + 9) - x / (x + 9)": (1 - X) / (X + 9),
    "if x > 0 then x else 7": np.where(X > 0, X, 7),
    "!(x < 0) && x <= 2 || x == 4": (X >= 0) & (X <= 2) | (X == 4),
    "Ceil(x) + 10 * Round(x) + Clip(-1, 2, x)": np.ceil(X) + 10 * np.floor(X + 0.5) + X.clip(-1, 2),
    "CNTK2.Clip(CNTK2.Square(x), 1, 4)": (X * X).clip(1, 4),
    "Softmax(x)": softmax(X),
    "Softmax(pairs, axis=2)": softmax(PAIRS, 1),
    "ReduceSum(pairs, axis=1)": PAIRS.sum(2),
    "ReduceMax(x) - ReduceMean(x)": X.max(1) - X.mean(1),
    "CrossEntropyWithSoftmax(Hardmax(-x), x)": [-np.log(softmax(X).min(1)).sum()],  # a sum over the minibatch
    "CrossEntropyWithSoftmax(ConstantFromString('1\n0'), pairs, axis=1)": -np.log(softmax(PAIRS)[..., 0]),
    "ClassificationError(BS.Constants.Range(4) == 0, x, topN=2)": [1],
    "ClassificationError(ConstantFromString('1\n0'), pairs + BS.Constants.Range(2) / 9, axis=1)": [0, 0.5, 1],
    "Transpose(pairs)": PAIRS.transpose(0, 2, 1),
    "Splice(RowSlice(3, 1, x) : Slice(0, -2, x))": X[:, [3, 0, 1]],
    "Splice(x : -x, axis=2)": np.hstack([X, -X]),
    "RowRepeat(x, 2)": np.hstack([X, X]),
    "ConstantFromString('1 0 0 0\n0 0 1 1') * x": np.stack([X[:, 0], X[:, 2] + X[:, 3]], 1),
    "TransposeTimes(x, x)": (X * X).sum(1),
    "LayerNormalizationLayer{initScale=2, initBias=1}(x)": 2 * (X - X.mean(1)[:, None]) / X.std(1)[:, None] + 1,
    "StabilizerLayer{steepness=2}(BS.Parameters.StabilizeElements(x))": X,
    "MaxPoolingLayer{2:1, stride=2:1}(NewReshape(x, 4:1:1))": PAIRS.max(2),
    "AveragePooling(NewReshape(x, 2:2:1), 2, 2, 1, 1)": X.mean(1),
    "DelayLayer{T=-1}(x)": [X[1], X[2], 0 * X[0]],
    "PastValue(4, x, timeStep=2)": [[0.1] * 4, [0.1] * 4, X[0]],
    "BS.Loop.PreviousOrDefault(x, defaultValue=BS.Sequences.Last(x))": X[[2, 0, 1]],
    "BS.Loop.IsFirst(x) + 2 * BS.Loop.IsLastN(2, x) + 10 * BS.Loop.Iteration(x)": [11, 22, 32],
    "BS.Loop.Count(x)": [3],
    "BS.Boolean.Toggle(RowSlice(0, 1, x) > 0)": [1, 0, 0],
    "BS.Sequences.First(x) + BS.Sequences.Last(x)": [X[0] + X[2]],
    "x - BS.Sequences.Last(x)": X - X[2],
    "BS.Sequences.BroadcastSequenceAs(x, BS.Sequences.First(x))": X[[0, 0, 0]],
    "Slice(1, 0, x, axis=-1) - Slice(0, -1, x, axis=-1)": np.diff(X, axis=0),
    "Slice(-2, 2, x, axis=-1)": X[1:2],
    "{ c = RowSlice(2, 1, x) > 0 ; y = BS.Sequences.Scatter(c, BS.Sequences.Gather(c, x)) }.y": X * [[1], [0], [1]],
    "BS.Sequences.FoldL(Plus, 100, x)": [100 + X.sum(0)],
    "BS.Sequences.FoldR(Minus, 0, x)": [X[0] - X[1] + X[2]],
    "BS.Sequences.PastValueWindow(4, x).value": [[*X[2], *X[1], *X[0], 0, 0, 0, 0]],
    "BS.Sequences.PastValueWindow(4, x).valid": [[1, 1, 1, 0]],
}


@pytest.mark.parametrize("formula", FORMULAS)
def test_formulas(formula):
    network = brainscript(f"x = Input{{4}} ; pairs = SplitDimension(x, 1, 2) ; y = {formula}")
    expected = np.asarray(FORMULAS[formula], np.float32)
    np.testing.assert_allclose(run(network, "y", x=X), expected.reshape(len(expected), -1), rtol=1e-5, atol=1e-6)


SHAPES = {
    "DenseLayer{5:2}(image)": ((5, 2), [(5, 2), (5, 2, 8, 6, 3)]),
    "LinearLayer{5, mapRank=1, bias=false}(image)": ((5, 3), [(5, 8, 6)]),
    "LinearLayer{5, inputRank=1, bias=false}(image)": ((5, 6, 3), [(5, 8)]),
    "ConvolutionalLayer{4, (3:2), stride=2:1, pad=true}(image)": ((4, 6, 4), [(1, 1, 4), (3, 2, 3, 4)]),
    "ConvolutionalLayer{4, (3:3), dilation=2, bias=false}(image)": ((4, 2, 4), [(3, 3, 3, 4)]),
    "ConvolutionTransposeLayer{2, (2:2), 3, stride=2, bias=false}(image)": ((16, 12, 2), [(2, 2, 2, 3)]),
    "BilinearUpsamplingLayer{3, 4, 2}(image)": ((18, 14, 3), []),
    "MaxUnpoolingLayer{2:2, stride=2}(MaxPoolingLayer{2:2, stride=2}(image), image)": ((8, 6, 3), []),
    "BatchNormalizationLayer{spatialRank=2}(image)": ((8, 6, 3), [(3,), (3,)]),
    "EmbeddingLayer{4}(words)": ((4,), [(4, 9)]),
    "EmbeddingLayer{4, transpose=true}(words)": ((4,), [(9, 4)]),
    "Embedding(4, words, sparseInput=true)": ((4,), []),
    "SBFF(words, 2, 9).Eh": ((2, 1), [(2, 1), (2, 9)]),
    "RecurrentLSTMLayerStack{2:3}(words)": ((3,), [(8,), (8, 2), (8, 9), (12,), (12, 2), (12, 3)]),
    "RecurrentLSTMLayer{2, trainInitialState=true}(words)": ((2,), [(2,), (2,), (8,), (8, 2), (8, 9)]),
    "BS.RNNs.RecurrentBidirectionalGRUStack(2, words)[0].h": ((4,), [(2,)] * 6 + [(2, 2)] * 6 + [(2, 9)] * 6),
}


@pytest.mark.parametrize("layer", SHAPES)
def test_layers_infer_their_parameters(layer):
    network = brainscript(f"image = Input{{8:6:3}} ; words = Input{{9}} ; y = {layer}")
    shape, parameters = SHAPES[layer]
    assert network.nodes["y"].shape[::-1] == shape
    assert sorted(parameter_shapes(network).values()) == parameters
    assert run(network, "y", image=frames(2, 144), words=frames(2, 9)).shape == (2, np.prod(shape))


def test_a_convolution_runs_along_the_first_axis_first():
    network = brainscript("x = Input{3:2:1} ; f = ConvolutionalLayer{1, (2:1), initBias=1} ; y = f(x)")
    left, right = matrix(network, "f.W").ravel()
    x = frames(1, 6).reshape(2, 3)
    np.testing.assert_allclose(run(network, "y", x=x)[0], (left * x[:, :2] + right * x[:, 1:] + 1).ravel(), rtol=1e-5)


def test_a_table_from_a_file_is_constant(tmp_path):
    (tmp_path / "table.txt").write_bytes(b"\xef\xbb\xbf1 2\r\n3 4\r\n5 6\r\n")
    network = brainscript(
        f"x = Input{{3}} ; y = EmbeddingLayer{{2, embeddingPath='{tmp_path}/table.txt', transpose=true}}(x)"
    )
    assert run(network, "y", x=[0, 1, 0]).tolist() == [[3, 4]]
    assert not parameter_shapes(network)


@pytest.mark.parametrize("backwards", [False, True])
def test_an_lstm_layer_with_peepholes_and_a_projection(backwards):
    network = brainscript(f"""
        f = RecurrentLSTMLayer{{2, cellShape=3, usePeepholes=true, goBackwards={str(backwards).lower()}}}
        x = Input{{4}} ; y = f(x)""")
    w = {name: matrix(network, f"f.lstm.{name}") for name in ("W", "H", "Ci", "Cf", "Co", "Wmr")}
    h, c, expected, step = np.full(2, 0.1), np.full(3, 0.1), [], -1 if backwards else 1
    for x in X[::step]:
        admit, candidate, keep, emit = np.split(w["W"] @ x + w["H"] @ h, 4)
        c = sigmoid(keep + w["Cf"] * c) * c + sigmoid(admit + w["Ci"] * c) * np.tanh(candidate)
        h = w["Wmr"] @ (sigmoid(emit + w["Co"] * c) * np.tanh(c))
        expected.append(h)
    np.testing.assert_allclose(run(network, "y", x=X), expected[::step], atol=1e-6)


@pytest.mark.parametrize("kind", ["LSTMP", "GRU"])
def test_the_older_recurrences_start_with_equal_gates(kind):
    network = brainscript(f"""
        x = Input{{4}} ; y = BS.RNNs.Recurrent{kind}(3, x, inputDim=4, enableSelfStabilization=true).h
        W = BS.Parameters.WeightParam(3, 4) ; H = BS.Parameters.WeightParam(3, 3) ; C = BS.Parameters.DiagWeightParam(3)
        outputNodes = (W : H : C)""")
    w, u, peep = (matrix(network, name) for name in "WHC")
    h, c, expected = np.full(3, 0.1), np.full(3, 0.1), []
    for x in X:
        total = w @ x + u @ h
        if kind == "GRU":
            h = (1 - sigmoid(total)) * np.tanh(w @ x + u @ (h * sigmoid(total))) + sigmoid(total) * h
        else:
            c = sigmoid(total + peep * c) * (c + np.tanh(total))
            h = sigmoid(total + peep * c) * np.tanh(c)
        expected.append(h)
    np.testing.assert_allclose(run(network, "y", x=X), expected, atol=1e-6)


def test_statistics_wait_for_the_data():
    network = brainscript("x = Input{4} ; y = FeatureMVNLayer{}(x)")
    assert [(kind, of.name) for kind, _, of in network.pending] == [("Mean", "x"), ("InvStdDev", "x")]
    for (_, constant, _), computed in zip(network.pending, (X.mean(0), 1 / X.std(0))):
        constant.value = computed
    np.testing.assert_allclose(run(network, "y", x=X), (X - X.mean(0)) / X.std(0), rtol=1e-5)


@pytest.mark.parametrize(
    "criterion", ["CrossEntropyWithSoftmax", "ClassificationError", "SquareError", "CrossEntropy", "Logistic"]
)
def test_criteria_pair_elements_whatever_the_shapes(criterion):
    """The scores of a network that ends in a convolution or a pooling have the shape [1 x 1 x classes]."""
    network = brainscript(f"""
        x = Input(4) ; y = Input(4) ; p = Sigmoid(x)
        flat = {criterion}(y, p) ; deep = {criterion}(y, NewReshape(p, 1:1:4))""")
    labels = np.eye(4)[[2, 1, 1]]
    np.testing.assert_allclose(run(network, "deep", x=X, y=labels), run(network, "flat", x=X, y=labels), rtol=1e-6)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("SquareError(x, Input(1))", "the same number of elements"),
        ("Convolution(ParameterTensor(3:0), x, 3, mapDims=1, sharing=false)", "differ by position"),
        ("x .* ParameterTensor(4, learningRateMultiplier=-1)", "at least 0"),
    ],
)
def test_refusals(formula, message):
    with pytest.raises(ScriptError, match=message):
        brainscript(f"x = Input(4) ; z = {formula}")


def test_a_value_that_init_overrides_gets_a_warning():
    with pytest.warns(ScriptWarning, match="initValue has no effect with init='fixedValue'"):
        brainscript("z = Input(4) .* ParameterTensor(4, init='fixedValue', initValue=3)")
