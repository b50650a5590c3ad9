"""The v1 format: files that the real CNTK wrote, our own, and early versions put together from their fields."""

import struct

import numpy as np
import pytest
from formats import zoo

import cntk as C
from cntk.formats.files import FormatError
from cntk.formats.v1.parser import encoded

#: CNTK writes these without the attributes or nodes that they need, or refuses to.
LOST = """ones_like zeros_like cast eye_like reshape_free pad pad_reflect pad_symmetric one_hot one_hot_axis
    one_hot_sparse top_k top_k_axis convolution_grouped lambda_rank ndcg_at_1 SequentialConvolution alias Label
    slice_free convolution_free convolution_sequential""".split()  # noqa: SIM905
WRITABLE = """plus clip cross_entropy times_ranks times_sparse reshape_part transpose swapaxes_far slice_axes splice_new
    reduce_axes reduce_all batch_normalization_spatial convolution_strided convolution_output_shape pooling_padded
    sequence_scatter sequence_last loop block Dense LSTM RecurrenceFrom Dropout float64""".split()  # noqa: SIM905
pytestmark = pytest.mark.usefixtures("reference_backend")


def assert_same_numbers(got, wanted):
    """v1 keeps neither the order of outputs nor axes of size 1."""
    got, wanted = (sorted((array.ravel() for array in arrays), key=np.sum) for arrays in (got, wanted))
    for a, b in zip(got, wanted, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", [name for name in zoo.MODELS if name not in LOST])
def test_cntks_file_gives_cntks_outputs(name, recorded):
    assert_same_numbers(zoo.results(C.load_model(recorded / f"{name}.dnn")), zoo.recorded(recorded / f"{name}.npz"))


def test_a_reduction_over_all_static_axes_keeps_them(recorded):
    assert C.load_model(recorded / "reduce_sum.dnn").shape == (1, 1)


def test_a_stack_of_recurrent_layers_is_that_of_the_v2_file(recorded):
    v1, v2 = (zoo.results(C.load_model(recorded / f"optimized_rnnstack.{format}")) for format in ("dnn", "model"))
    assert_same_numbers(v1, v2)


@pytest.mark.parametrize("name", WRITABLE)
def test_our_file_gives_our_outputs(name, tmp_path):
    model = zoo.MODELS[name]()
    C.debugging.save_as_legacy_model(model, tmp_path / "model")
    assert_same_numbers(zoo.results(C.load_model(tmp_path / "model")), zoo.results(model))


def test_what_v1_cannot_hold_is_refused_by_name(recorded, tmp_path):
    with pytest.raises(ValueError, match="TopK"):
        C.debugging.save_as_legacy_model(zoo.MODELS["top_k"](), tmp_path / "model")
    for name in ("top_k", "eye_like"):
        with pytest.raises(FormatError, match=r"(TopK|EyeLikeOp) nodes are not supported"):
            C.load_model(recorded / f"{name}.dnn")


def pack(codes, *values):
    return struct.pack("<" + codes, *values)


def texts(*names):
    return b"".join(map(encoded, names))


def shape(*dims):
    return pack("I" * (len(dims) + 1), len(dims), *dims)


def early_file(version, *nodes):
    """A file from before version 7, of nodes (type, name, inputs, fields)."""
    header = texts("BVersion") + pack("Q", version) + texts("EVersion") if version > 1 else b""
    listed = b"".join(texts(type, name) + fields for type, name, _, fields in nodes)
    wired = b"".join(texts(name) + pack("Q", len(inputs)) + texts(*inputs) for _, name, inputs, _ in nodes)
    roots = texts("BRootNodes", "BCriteriaNodes") + pack("Q", 0) + texts("ECriteriaNodes", "ERootNodes", "ECN")
    body = texts("BNodeList") + listed + texts("ENodeList", "BRelation") + wired + texts("ERelation")
    return texts("BCN") + header + pack("Q", len(nodes)) + body + roots


def parameter(version, name, matrix):
    rows, columns = matrix.shape
    header = pack("?QQ", True, rows, columns) if version < 3 else pack("f", 1) + shape(rows, columns)
    values = pack("Q", matrix.itemsize) + texts(name) + pack("iQQ", 0, rows, columns) + matrix.T.tobytes()
    return "LearnableParameter", name, [], header + b"d" + texts("BMAT") + values + texts("EMAT")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("version", range(1, 7))
def test_an_early_recurrent_model(version, dtype):
    weights, frames = dtype([[0.5, -1], [2, 0.25]]), dtype([[1, 2], [3, 4], [5, 6]])
    initial = 0.1 if version == 1 else 0.5
    delay = pack("i", 1) + (pack("QQ", 2, 1) if version < 4 else shape(2)) + dtype(initial).tobytes() * (version > 1)
    data = early_file(
        version,
        ("InputValue", "x", [], pack("QQ", 2, 1) + (pack("QQQ", 1, 1, 2) if version == 1 else shape(2))),
        parameter(version, "W", weights),
        ("Delay", "past", ["h"], delay),
        ("Times", "product", ["W", "past"], pack("Q", 1) * (version >= 3)),
        ("Plus", "h", ["product", "x"], b""),
        ("RowSlice", "out", ["h"], pack("QQ", 0, 2) + pack("i", 1) * (version >= 3)),
    )
    model = C.load_model(data)
    state, wanted = np.full(2, initial), []
    for frame in frames:
        state = weights @ state + frame
        wanted.append(state)
    got = model.eval([frames.reshape(3, *model.arguments[0].shape)])[0]
    assert got.dtype == dtype
    np.testing.assert_allclose(got.reshape(3, 2), wanted, rtol=1e-6)


def test_an_early_convolution_has_flat_filters():
    filters, image = zoo.values(2, 3, 2, 2), zoo.values(3, 4, 5)
    data = early_file(
        4,
        ("InputValue", "x", [], pack("QQ", 0, 0) + shape(5, 4, 3)),
        parameter(4, "W", filters.reshape(12, 2).T),
        ("Convolution", "out", ["W", "x"], pack("QQQQII?Q", 2, 2, 1, 1, 2, 1, False, 0)),
    )
    model = C.load_model(data)
    windows = np.lib.stride_tricks.sliding_window_view(image, (2, 2), (1, 2))
    assert model.parameters[0].shape == filters.shape
    np.testing.assert_allclose(model.eval([image[None]])[0][0], np.einsum("cyxij,kcij->kyx", windows, filters), 1e-5)
