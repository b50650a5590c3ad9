"""What we write runs in ONNX Runtime, and comes back as the same function."""

import numpy as np
import onnx
import pytest
from formats.onnx_runtime import assert_close, assert_survives, evaluate, run, session
from ops.cases import CASES, build, feed

import cntk as C
from cntk import layers as L

pytestmark = pytest.mark.usefixtures("reference_backend")
ONNX = C.ModelFormat.ONNX
#: The cases that call Python.
REFUSED = {
    "region_pooling": "ROIPooling",
    "ctc": "ForwardBackward",
    "ctc_with_delay": "ForwardBackward",
    "edit_distance": "EditDistanceError",
    "edit_distance_squashed": "EditDistanceError",
    "ndcg": "NDCG",
    "lambda_rank": "LambdaRank",
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def operators(path):
    return [node.op_type for node in onnx.load(path).graph.node]


def sequences(*lengths, shape=(3,)):
    random = np.random.default_rng(lengths)
    return {"x": [random.normal(size=(n, *shape)).astype(np.float32) for n in lengths]}


def shaken(model):
    """No bias is zero and no scale is one, so that each must be in its place."""
    random = np.random.default_rng(0)
    for x in model.parameters:
        x.value = np.asarray(x.value + random.normal(0, 0.3, x.shape), x.dtype)
    return model


@pytest.mark.parametrize(
    ("name", "dtype"),
    [(name, np.float32) for name in CASES if name not in REFUSED]
    + [(name, np.float64) for name in ("tan", "convolution", "transposed", "max_pooling", "backward_recurrence")],
)
def test_operation(name, dtype, path):
    function, data = build(CASES[name], dtype)
    data = {x.name: value for x, value in feed(data).items()}
    assert_survives(function, path, data, {name: value[1:] for name, value in data.items()})


@pytest.mark.parametrize("name", REFUSED)
def test_an_operation_that_calls_python_is_refused_by_name(name, path):
    path.write_text("earlier")
    with pytest.raises(ValueError, match=f"{REFUSED[name]}.* cannot be saved as ONNX"):
        build(CASES[name])[0].save(path, format=ONNX)
    assert path.read_text() == "earlier"


def test_assignment_is_refused(path):
    with pytest.raises(ValueError, match="Assign 'step' cannot be saved"):
        C.assign(C.parameter(1), C.constant(1, 1), name="step").save(path, format=ONNX)


def delayed_by_two(x, backwards):
    state = L.ForwardDeclaration()
    earlier = (C.sequence.future_value if backwards else C.sequence.past_value)(state, 0.5, 2)
    new = L.GRU(3)(earlier, x)
    state.resolve_to(new)
    return new


def started_by_the_data(x, backwards):
    start = C.sequence.last(x)
    return L.RecurrenceFrom(L.LSTM(3), backwards)(start, C.tanh(start), x)


def recurrence(step, **options):
    return lambda x, backwards: L.Recurrence(step(), backwards, **options)(x)


#: The operator that each becomes.
RECURRENCES = {
    "lstm": ("LSTM", recurrence(lambda: L.LSTM(4), initial_state=0.1)),
    "lstm_of_one_unit": ("LSTM", recurrence(lambda: L.LSTM(1))),
    "peepholes": ("LSTM", recurrence(lambda: L.LSTM(4, use_peepholes=True, enable_self_stabilization=True))),
    "started_by_the_data": ("LSTM", started_by_the_data),
    "folded": ("LSTM", lambda x, backwards: L.Fold(L.LSTM(4), backwards)(x)),
    "cudnn": ("LSTM", lambda x, both: C.optimized_rnnstack(x, C.parameter((-1, -1), C.uniform(1)), 4, 2, both)),
    "gru": ("GRU", recurrence(lambda: L.GRU(4), initial_state=-0.2)),
    "projected": ("Scan", recurrence(lambda: L.LSTM(2, 4))),
    "other_activation": ("Scan", recurrence(lambda: L.LSTM(4, activation=C.softsign))),
    "cell_is_needed": ("Scan", recurrence(lambda: L.LSTM(4), return_full_state=True)),
    "stabilized_gru": ("Scan", recurrence(lambda: L.GRU(4, enable_self_stabilization=True))),
    "plain": ("Scan", recurrence(lambda: L.RNNStep(4))),
    "delayed_by_two": ("Scan", delayed_by_two),
}


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize("name", RECURRENCES)
def test_recurrence(name, backwards, path):
    expected, formula = RECURRENCES[name]
    model = shaken(formula(C.sequence.input_variable(3, name="x"), backwards))
    assert_survives(model, path, sequences(2, 5, 1), sequences(7))
    assert {"LSTM", "GRU", "Scan"}.intersection(operators(path)) == {expected}


def test_attention_between_two_sequence_axes(path):
    x, y = (C.sequence.input_variable(3, sequence_axis=C.Axis(name + "_time"), name=name) for name in "xy")
    encoded, attend, cell = L.Recurrence(L.GRU(4), True)(x), L.AttentionModel(5), L.GRU(4)
    state = L.ForwardDeclaration()
    earlier = C.sequence.past_value(state)
    model = cell(earlier, C.splice(y, attend(encoded, earlier)))
    state.resolve_to(model)
    assert_survives(model, path, sequences(2, 5) | {"y": sequences(4, 3)["x"]})


def test_lengths_may_be_left_out(path):
    model = L.Recurrence(L.LSTM(2), True)(C.sequence.input_variable(3, name="x"))
    model.save(path, format=ONNX)
    data = sequences(4, 4)
    (result,) = session(path).run(None, {"x": np.stack(data["x"])})
    assert_close(list(result), evaluate(model, data)[0])


@pytest.mark.parametrize("declare", [C.input_variable, C.sequence.input_variable])
def test_images_keep_their_channels_first(declare, path):
    x = L.Convolution2D(3, 4, pad=True)(declare((2, 9, 8), name="x"))
    x = C.relu(x + L.BatchNormalization(map_rank=1)(L.Convolution2D(3, 4, pad=True)(x)))
    model = shaken(L.AveragePooling((2, 2), pad=True)(L.MaxPooling((3, 3), 2, True)(x)))
    data = sequences(2, 1, shape=(2, 9, 8))
    assert_survives(model, path, {"x": data["x"][0]} if declare is C.input_variable else data)
    assert "Pad" not in operators(path)
    body = onnx.load(path).graph
    made_by = {node.output[0]: node.op_type for node in body.node}
    assert "Transpose" not in [made_by.get(node.input[0]) for node in body.node if node.op_type in ("Conv", "MaxPool")]


def test_free_image_size(path):
    model = L.MaxPooling((2, 2), 2)(L.Convolution2D(3, 2, pad=True)(C.input_variable((1, -3, -3), name="x")))
    assert_survives(model, path, *({"x": sequences(2, shape=shape)["x"][0]} for shape in [(1, 4, 6), (1, 7, 5)]))


def test_an_embedding_of_indices_is_a_lookup(path):
    model = L.Embedding(3)(C.one_hot(C.sequence.input_variable((), name="x"), 50, True))
    assert_survives(model, path, {"x": [np.float32([3, 49, 0]), np.float32([7])]})
    assert "MatMul" not in operators(path)


def test_the_file_is_plain(path):
    L.Dense(2, name="y")(C.input_variable(3, name="x")).save(path, format=ONNX)
    model = onnx.load(path)
    assert not (model.metadata_props or model.doc_string or model.functions or model.graph.metadata_props)
    assert [x.domain for x in model.opset_import] == [""]
    assert operators(path) == ["MatMul", "Add", "Identity"]


def test_what_is_read_back_trains_like_the_original(path, monkeypatch):
    monkeypatch.delenv("REKNIT_BACKEND")
    x = C.sequence.input_variable(3, name="x")
    model = L.Dense(2)(C.splice(L.Recurrence(L.LSTM(3))(x), L.Recurrence(L.RNNStep(2), True)(x)))
    data = sequences(2, 4, 3)
    loaded = assert_survives(model, path, data)
    (before,) = evaluate(model, data)
    for function in (model, loaded):
        trainer = C.Trainer(function, C.reduce_sum(C.square(function - 1)), C.sgd(function.parameters, 0.1))
        for _ in range(3):
            trainer.train_minibatch({function.arguments[0]: data["x"]})
    assert_close(evaluate(loaded, data), evaluate(model, data))
    assert abs(evaluate(loaded, data)[0][0] - before[0]).min() > 0.1


def test_weights_in_a_file_of_their_own(path):
    model, data = L.Dense(200)(C.input_variable(3, name="x")), {"x": sequences(2)["x"][0]}
    model.save(path, format=ONNX, use_external_files_to_store_parameters=True)
    assert [x.stat().st_size for x in path.parent.glob("model.onnx.*.data")] == [2400]
    assert_close(run(path, data), evaluate(model, data))
    assert_close(evaluate(C.load_model(path), data), evaluate(model, data))
    with pytest.raises(ValueError, match="must be loaded by its path"):
        C.load_model(path.read_bytes())
