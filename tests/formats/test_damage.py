"""Files that are cut short, corrupt or of another kind."""

import importlib
import pickle
import struct
import tracemalloc

import numpy as np
import pytest

import cntk as C
from cntk.formats import dictionary
from cntk.formats.dictionary import Shape
from cntk.formats.files import FormatError
from cntk.formats.v1.parser import encoded
from cntk.formats.v2 import writer

SAMPLES = [
    f"{name}.{format}"
    for name in ("loop", "Dense", "batch_normalization", "convolution", "unpooling", "slice_axes", "sequence_scatter")
    for format in ("model", "dnn")
]


@pytest.fixture
def frugal():
    """Fails a test that allocates much."""
    load(document())  # imports protobuf
    importlib.import_module("cntk.formats.onnx")
    tracemalloc.start()
    yield
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**22


def document():
    return writer.to_document(C.times(C.input_variable(2), C.parameter((2, 3), name="w")).node, "")[0].model


def load(content):
    return C.load_model(b"".join(dictionary.encode(content).chunks))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "it is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "not a CNTK file"),
        (b"<!DOCTYPE html>", "not a CNTK file"),
        (b"PK\x03\x04" + bytes(2**23), "not a CNTK file"),
        (pickle.dumps({"weights": [1.0]}), "not a CNTK file"),
        (b"\x08\x04\x12\x04CNTK\x1a\x032.7", "ONNX"),
        (b"ktnc\xff\xff\xff\x7f", "truncated"),
        (b"\x08\x02\x12\xff\xff\xff\xff\x07\x0a", "truncated"),
        (encoded("BCN") + struct.pack("<Q", 2**60) + encoded("BNodeList"), "truncated"),
        (encoded("BCN") + encoded("BVersion") + struct.pack("<Q", 99) + encoded("EVersion"), "version 99"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_foreign_file_is_named(content, message, tmp_path, frugal):
    (tmp_path / "some.model").write_bytes(content)
    with pytest.raises(FormatError, match=rf"some\.model'.*{message}"):
        C.load_model(tmp_path / "some.model")


def test_a_trainers_state_is_not_taken_for_a_model():
    with pytest.raises(FormatError, match=r"without '\.ckp'"):
        load({"Learners": []})


@pytest.mark.parametrize("shape", [(2**20, 2**20), (2**14, 2**14), (3, 3)])
def test_a_claimed_shape_is_not_allocated(shape, frugal):
    content = document()
    next(entry for entry in content["inputs"] if "value" in entry)["shape"] = Shape(shape)
    with pytest.raises(FormatError):
        load(content)


def test_a_claimed_matrix_is_not_allocated(recorded, frugal):
    data = (recorded / "times.dnn").read_bytes()
    size = struct.pack("<QQ", 4, 3)
    assert size in data
    with pytest.raises(FormatError, match="truncated"):
        C.load_model(data.replace(size, struct.pack("<QQ", 2**9, 2**40)))


def test_a_function_that_is_computed_from_itself_is_refused():
    content = document()
    (function,) = content["primitive_functions"]
    function["inputs"][1] = function["uid"] + "_Output_0"
    with pytest.raises(ValueError, match="depends on itself"):
        load(content).eval({})


@pytest.mark.parametrize("name", SAMPLES)
def test_a_file_that_is_cut_anywhere_is_refused(name, recorded):
    data = (recorded / name).read_bytes()
    for size in range(0, len(data), 29):
        with pytest.raises(FormatError, match=f"a buffer of {size} bytes"):
            C.load_model(data[:size])


def mutated(data, random):
    start = random.integers(len(data))
    end = start + random.choice([1, 1, 1, 4, 8])
    other = random.integers(len(data))
    patches = [
        random.bytes(end - start),
        bytes(end - start),
        b"\xff" * (end - start),
        data[other : other + end - start],
    ]
    patches += [bytes([data[start] ^ 1]) + data[start + 1 : end], b""]
    return data[:start] + patches[random.integers(len(patches))] + data[end:]


@pytest.mark.parametrize("name", SAMPLES)
def test_mutations_end_in_a_model_or_a_clean_error(name, recorded):
    data, random = (recorded / name).read_bytes(), np.random.default_rng(0)
    assert {outcome(mutated(data, random)) for _ in range(200)} == {"loaded", "refused"}


def test_mutations_around_big_arrays_end_cleanly():
    """These are the files that are taken apart before protobuf sees them."""
    content = {"arrays": [np.zeros(2**14, np.float32), {"inner": np.zeros(2**13)}], "last": 1}
    data, random = b"".join(dictionary.encode(content).chunks[1:]), np.random.default_rng(0)  # without the checksum
    outcomes = set()
    for index in np.flatnonzero(np.frombuffer(data, np.uint8)).repeat(4):
        try:
            dictionary.read_dictionary(data[:index] + random.bytes(1) + data[index + 1 :])
            outcomes.add("loaded")
        except FormatError:
            outcomes.add("refused")
    assert outcomes == {"loaded", "refused"}


def outcome(data):
    try:
        return "loaded" if C.load_model(data).outputs else "empty"
    except FormatError:
        return "refused"
