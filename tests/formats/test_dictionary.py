"""The protobuf container that v2 models and checkpoints share."""

import struct

import numpy as np
import pytest

from cntk.formats import dictionary
from cntk.formats.dictionary import Float, Int, Shape, read_dictionary, write_dictionary
from cntk.formats.files import FormatError
from cntk.graph import BATCH, Axis

PLAIN = [None, True, False, 0, 2**64 - 1, 0.1, float("inf"), "", "naïve 模型", [], {}, [1, ["a", {"b": None}]]]
TYPED = [Int(-3), Int(0), Float(0.5), Shape(()), Shape((2, -1, -3)), Axis(-1), Axis(2), Axis.all_axes(), BATCH]


def encoded(content):
    return b"".join(dictionary.encode(content).chunks)


def arrays():
    random = np.random.default_rng(0)
    shapes = [(), (0, 3), (2, 3), (300, 200)]
    return [random.normal(size=shape).astype(dtype) for shape in shapes for dtype in ("f2", "f4", "f8")]


@pytest.mark.parametrize("value", PLAIN + TYPED, ids=repr)
def test_a_value_comes_back_with_its_type(value):
    back = read_dictionary(encoded({"key": value}))["key"]
    assert back == value
    assert type(back) is type(value)


@pytest.mark.parametrize("large", [False, True])
def test_arrays_come_back_bit_for_bit(large, monkeypatch, tmp_path):
    if large:
        monkeypatch.setattr(dictionary, "MOST_MESSAGE_BYTES", 1000)
    path, given = tmp_path / "arrays", [*arrays(), np.arange(6.0).reshape(2, 3).T]
    write_dictionary({"arrays": given, "after": 1}, path)
    assert path.read_bytes().startswith(b"ktnc") == large
    back = read_dictionary(path)
    assert back["after"] == 1
    for got, wanted in zip(back["arrays"], given, strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)
        assert got.flags.writeable


def test_the_large_layout_is_a_message_and_then_the_values(monkeypatch):
    monkeypatch.setattr(dictionary, "MOST_MESSAGE_BYTES", 0)
    data = encoded({"a": np.float32([1, 2]), "b": np.float64([3])})
    (size,) = struct.unpack("<I", data[4:8])
    assert data[8 + size :] == struct.pack("<ffd", 1, 2, 3)


def test_a_long_list_keeps_its_order():
    items = [{"index": index, "text": "x" * (index % 50)} for index in range(3000)] + ["y" * 100_000]
    assert read_dictionary(encoded({"items": items})) == {"items": items}


def nested(depth):
    return {"inner": nested(depth - 1)} if depth else 1


def test_the_deepest_dictionary_that_is_written_can_be_read():
    assert read_dictionary(encoded(nested(dictionary.MOST_NESTING))) == nested(dictionary.MOST_NESTING)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"a": [0, {"b": {1, 2}}]}, r"\['a'\]\[1\]\['b'\].*set"),
        ({"a": {3: 4}}, "keys must be strings"),
        ({"a": 2**64}, "out of range"),
        ({"a": -(2**31) - 1}, "out of range"),
        (nested(dictionary.MOST_NESTING + 1), "nested"),
    ],
)
def test_what_cannot_be_stored_is_named_and_the_old_file_stays(content, message, tmp_path):
    path = tmp_path / "state"
    write_dictionary({"old": 1}, path)
    with pytest.raises((TypeError, ValueError), match=message):
        write_dictionary(content, path)
    assert read_dictionary(path) == {"old": 1}


def test_every_changed_byte_of_our_own_file_is_noticed():
    data = encoded({"weights": np.ones(8, np.float32), "name": "w"})
    for index in range(len(data)):
        with pytest.raises(FormatError):
            read_dictionary(data[:index] + bytes([data[index] ^ 0x10]) + data[index + 1 :])
