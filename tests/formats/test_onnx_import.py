"""Models from other exporters, single operators against ONNX Runtime, and files that must be refused."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from formats.onnx_runtime import assert_close, evaluate, session
from onnx import helper, numpy_helper

import cntk as C

pytestmark = pytest.mark.usefixtures("reference_backend")
TORCH = np.load(Path(__file__).with_name("torch_models.npz"))
RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize("name", [name for name in TORCH if name.endswith(("/script", "/dynamo"))])
def test_model_from_pytorch(name):
    model = C.load_model(TORCH[name].tobytes())
    x, y = (TORCH[f"{name.partition('/')[0]}/{part}"] for part in "xy")
    assert_close(np.asarray(model.eval(np.concatenate([x, x[:1]]))), np.concatenate([y, y[:1]]))
    gradients = C.square(model).grad({model.arguments[0]: x}, model.parameters)
    assert all(np.any(gradient) for gradient in gradients.values())


def test_an_imported_recurrence_takes_sequences_of_different_lengths():
    model, x = C.load_model(TORCH["bidirectional_lstm/script"].tobytes()), TORCH["bidirectional_lstm/x"]
    together = model.eval([x[0], x[1, :2]])
    assert_close(together, [TORCH["bidirectional_lstm/y"][0], model.eval([x[1, :2]])[0]])


def weights(*shape):
    return RANDOM.uniform(-1, 1, shape).astype(np.float32)


def single(op_type, shape, *operands, opset=21, **attributes):
    """A model of one operator on the input x and on initializers. None leaves an operand out."""
    names = ["" if value is None else f"w{i}" for i, value in enumerate(operands)]
    body = helper.make_graph(
        [helper.make_node(op_type, ["x", *names], ["y"], "only", **attributes)],
        "single",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in zip(names, operands) if name],
    )
    return helper.make_model(body, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


ROWS, IMAGES = ["batch", 4], ["batch", 4, 5, 6]
ACTIVATIONS = "Ceil Elu Erf Gelu HardSigmoid HardSwish LeakyRelu Mish Selu Sign Softplus Softsign LogSoftmax"
SINGLES = [
    *(single(name, ROWS) for name in ACTIVATIONS.split()),
    *(single(f"Reduce{name}", IMAGES, [1, 3]) for name in ("L1", "L2", "LogSumExp", "Mean", "Prod", "SumSquare")),
    single("Softmax", IMAGES, axis=1),
    single("Softmax", IMAGES, axis=2, opset=11),
    single("PRelu", IMAGES, weights(4, 1, 1)),
    single("Clip", ROWS, None, np.float32(0.2)),
    single("Gemm", ROWS, weights(3, 4), weights(3), alpha=2.0, beta=0.5, transB=1),
    single("MatMul", IMAGES, weights(4, 6, 2)),
    single("Conv", IMAGES, weights(6, 2, 2, 3), weights(6), group=2, strides=[2, 1], auto_pad="SAME_LOWER"),
    single("Conv", IMAGES, weights(2, 4, 2, 2), dilations=[2, 1], pads=[0, 1, 2, 0]),
    single("ConvTranspose", IMAGES, weights(4, 2, 3, 2), strides=[2, 3], pads=[1, 0, 0, 1], output_padding=[1, 0]),
    single("MaxPool", IMAGES, kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1),
    single("AveragePool", IMAGES, kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1], ceil_mode=1),
    single("AveragePool", IMAGES, kernel_shape=[3, 2], auto_pad="SAME_UPPER", count_include_pad=1),
    single("GlobalMaxPool", IMAGES),
    single("BatchNormalization", IMAGES, weights(4), weights(4), weights(4), weights(4) + 1),
    single("InstanceNormalization", IMAGES, weights(4), weights(4)),
    single("LRN", IMAGES, size=3, alpha=0.5),
    single("Resize", IMAGES, None, np.float32([1, 1, 2, 1.5])),
    single("Resize", IMAGES, None, np.float32([1, 1, 2, 0.5]), mode="linear"),
    single("Resize", IMAGES, None, np.float32([1, 1, 3, 2]), coordinate_transformation_mode="align_corners"),
    single("DepthToSpace", IMAGES, blocksize=2),
    *(single("Pad", IMAGES, [0, 0, 1, 0, 0, 0, 2, 3], mode=mode) for mode in ("constant", "reflect", "edge")),
    single("Slice", IMAGES, [-1, 1], [0, 99], [3, 1], [-2, 2]),
    single("Gather", IMAGES, [[0, -1], [2, 2]], axis=2),
    single("Tile", ROWS, [1, 3]),
    single("Transpose", IMAGES, perm=[0, 3, 1, 2]),
]  # fmt: skip


@pytest.mark.parametrize("model", SINGLES, ids=lambda model: model.graph.node[0].op_type)
def test_operator(model):
    shape = [dim.dim_value or 3 for dim in model.graph.input[0].type.tensor_type.shape.dim]
    data, saved = {"x": np.random.default_rng(0).normal(size=shape).astype(np.float32)}, model.SerializeToString()
    assert_close(evaluate(C.load_model(saved), data), session(saved).run(None, data))


@pytest.mark.parametrize(
    ("op_type", "gates", "attributes"),
    [("RNN", 1, {}), ("GRU", 3, {}), ("GRU", 3, {"linear_before_reset": 1}), ("LSTM", 4, {"clip": 0.5})],
)
def test_recurrent_operator_with_time_first(op_type, gates, attributes):
    operands = weights(2, 2 * gates, 4), weights(2, 2 * gates, 2), weights(2, 4 * gates)
    model = single(op_type, ["t", "n", 4], *operands, hidden_size=2, direction="bidirectional", **attributes)
    x, saved = weights(5, 3, 4), model.SerializeToString()
    (expected,) = session(saved).run(None, {"x": x})
    assert_close(np.stack(C.load_model(saved).eval(x.swapaxes(0, 1))), expected.transpose(2, 0, 1, 3))


@pytest.mark.parametrize(
    ("model", "complaint"),
    [
        (single("NonZero", ROWS), "not supported: NonZero"),
        (single("Relu", ROWS, domain="com.example"), "not supported: com.example.Relu"),
        (single("Relu", ROWS, opset=6), "opset 6 is not supported"),
        (single("Relu", ROWS, sharpness=2), "Relu node 'only'.*sharpness"),
        (single("Relu", None), "unknown rank"),
        (single("Resize", IMAGES, None, np.float32([1, 1, 2, 2]), mode="cubic"), "Resize node 'only'.*'cubic'"),
        (single("Conv", IMAGES, weights(2, 3, 1, 1)), "Conv node 'only'.*does not fit 4 channels"),
        (single("Add", ROWS, np.complex64([1])), "complex64 is not supported"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusal(model, complaint):
    with pytest.raises(ValueError, match=complaint):
        C.load_model(model.SerializeToString(), format=C.ModelFormat.ONNX)


@pytest.mark.parametrize(
    ("location", "offset", "complaint"),
    [
        ("../outside", 0, "outside the model's folder"),
        ("{root}/outside", 0, "outside the model's folder"),
        ("link", 0, "outside the model's folder"),
        ("absent", 0, "missing or too short"),
        ("inside", 4, "missing or too short"),
        ("inside", -4, "missing or too short"),
    ],
)
def test_external_data_stays_in_the_folder(location, offset, complaint, tmp_path):
    folder, model = tmp_path / "folder", single("Add", ROWS, weights(4))
    folder.mkdir()
    for path in (tmp_path / "outside", folder / "inside"):
        path.write_bytes(bytes(16))
    (folder / "link").symlink_to(tmp_path / "outside")
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location.format(root=tmp_path), offset)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(ValueError, match=f"model.onnx.*'w0'.*{complaint}"):
        C.load_model(folder / "model.onnx")


@pytest.mark.parametrize("name", ["convolutional/dynamo", "last_state_of_gru/script"])
def test_a_damaged_file_loads_or_is_refused_by_its_name(name, tmp_path):
    random, path, complaints = np.random.default_rng(0), tmp_path / "damaged.onnx", []
    for trial in range(100):
        data = TORCH[name].copy()
        place = random.integers(len(data))
        data[place] = random.integers(256)
        path.write_bytes(data[:place].tobytes() if trial % 10 == 0 else data.tobytes())
        try:
            C.load_model(path, format=C.ModelFormat.ONNX)
        except ValueError as error:
            complaints.append(str(error))
    assert len(complaints) > 10
    assert all(complaint.startswith(f"cannot load '{path}'") for complaint in complaints)
