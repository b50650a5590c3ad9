"""CNTK's `Dictionary`, in which v2 models and checkpoints are stored, to and from Python values.

A file is one protobuf message. Protobuf stops at 2 GB, so a larger file is a magic number, the length of a message
whose arrays are empty, that message, and then the arrays' values in order.

The messages that we write open with a field that CNTK skips, holding the CRC-32 of the rest of the file.
"""

import io
import math
import re
import struct
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np

from cntk.formats import files
from cntk.formats.files import Chunks, FormatError
from cntk.graph.axes import DYNAMIC_INDEX, Axis
from reknit.ir.storage import Array

DTYPES: dict[int, np.dtype[Any]] = {1: np.dtype("float32"), 2: np.dtype("float64"), 4: np.dtype("float16")}
DTYPE_CODES = {dtype: code for code, dtype in DTYPES.items()}
MOST_MESSAGE_BYTES = 2**31 - 2**16
#: Protobuf refuses messages nested 100 deep, and each dictionary takes three levels.
MOST_NESTING = 30

_LARGE = b"ktnc"
_CHECKSUM = b"\x7a\x09crc32"  # field 15, of 9 bytes
_START = re.compile(
    rb"\x08[\x01\x02]\Z|(\x08[\x01\x02])?\x12[\x80-\xff]*[\x00-\x7f]\x0a"
)  # a version, an entry, its key
_ONNX_START = re.compile(rb"\x08[\x01-\x20][\x12\x1a\x22\x28\x32\x3a\x42]")  # a version, then any other field
_KINDS = [None, "bool", "int", "size", "float", "double", "string", "shape", "axis", "vector", "dictionary", "array"]


class Int(int):
    """Stored as a 32-bit signed integer. Other integers, unless negative, are stored in 64 bits."""


class Float(float):
    """Stored in single precision."""


class Shape(tuple[int, ...]):
    """Stored as a shape. It is row-major here, and column-major in the file."""


@dataclass
class Encoded:
    chunks: Chunks
    checksum: int


def read_dictionary(source: files.Source) -> dict[str, Any]:
    with files.reading(source) as stream, files.distrusting():
        return decode(stream)


def write_dictionary(dictionary: Mapping[str, Any], path: files.FileName) -> None:
    files.write(path, encode(dictionary).chunks)


def plain(value: Any) -> Any:
    """A decoded value in Python's own types."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    builtin = {Int: int, Float: float, Shape: tuple}.get(type(value))
    return builtin(value) if builtin else value


def _stored_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype("<f8" if dtype == np.float64 else "<f4")


def _numbers_field(dtype: np.dtype[Any]) -> str:
    return "doubles" if dtype == np.float64 else "floats"


# Writing


def encode(dictionary: Mapping[str, Any]) -> Encoded:
    encoder = _Encoder(large=False)
    body = encoder.dictionary(dictionary, ())
    if sum(map(len, body)) > MOST_MESSAGE_BYTES:
        encoder = _Encoder(large=True)
        body = encoder.dictionary(dictionary, ())
    # Arrays are copied, since another thread could change them between the checksum and the write.
    chunks = [np.array(chunk).data if isinstance(chunk, memoryview) else chunk for chunk in (*body, *encoder.apart)]
    checksum = 0
    for chunk in chunks:
        checksum = zlib.crc32(chunk, checksum)
    header = _CHECKSUM + struct.pack("<I", checksum)
    if encoder.large:
        header = _LARGE + struct.pack("<I", len(header) + sum(map(len, body))) + header
    return Encoded([header, *chunks], checksum)


class _Encoder:
    """Makes the bytes of each message in chunks, so that those around an array need not copy it."""

    def __init__(self, large: bool) -> None:
        from cntk.formats import schema

        self.schema, self.large = schema, large
        #: The values of the arrays, in the large layout.
        self.apart: Chunks = []

    def dictionary(self, dictionary: Mapping[str, Any], path: tuple[object, ...]) -> Chunks:
        entries = []
        for key, value in dictionary.items():
            if not isinstance(key, str):
                raise TypeError(f"cannot save {_place((*path, key))}: keys must be strings")
            entries.append(self.schema.chunks("Entry", {"key": key}, "value", [self.value(value, (*path, key))]))
        return self.schema.chunks("Dictionary", {"version": 2}, "entries", entries)

    def value(self, value: object, path: tuple[object, ...]) -> Chunks:
        if len(path) > MOST_NESTING:
            raise ValueError(f"cannot save {_place(path)}: it is nested more than {MOST_NESTING} deep")
        match value.item() if isinstance(value, np.generic) else value:
            case None:
                return self.schema.chunks("Value", {"version": 1})
            case str() as text:
                return self.simple("string", text)
            case bool() as flag:
                return self.simple("bool", flag)
            case int() as number:
                signed = isinstance(number, Int) or number < 0
                if not -(2**31) <= number < (2**31 if signed else 2**64):
                    raise ValueError(f"cannot save {_place(path)}: {number} is out of range")
                return self.simple("int" if signed else "size", number)
            case float() as real:
                return self.simple("float" if isinstance(real, Float) else "double", real)
            case Shape() as shape:
                return self.simple("shape", _stored_shape(shape))
            case Axis() as given:
                axis = given.mirrored()
                return self.simple("axis", {"index": axis.index, "name": axis.name, "ordered": axis.is_ordered})
            case list() | tuple() as items:
                encoded = [self.value(item, (*path, index)) for index, item in enumerate(items)]
                return self.nested("vector", self.schema.chunks("Vector", {}, "items", encoded))
            case Mapping() as mapping:
                return self.nested("dictionary", self.dictionary(mapping, path))
            case _ if hasattr(value, "__array__") and (array := np.asarray(value)).dtype.kind in "biuf":
                return self.nested("array", self.array(array))
        raise TypeError(f"cannot save {_place(path)}: CNTK's files cannot hold this {type(value).__name__}")

    def simple(self, kind: str, content: object) -> Chunks:
        return self.schema.chunks("Value", {"version": 1, "kind": _KINDS.index(kind), kind: content})

    def nested(self, kind: str, content: Chunks) -> Chunks:
        return self.schema.chunks("Value", {"version": 1, "kind": _KINDS.index(kind)}, kind, [content])

    def array(self, array: Array) -> Chunks:
        dtype = array.dtype if array.dtype in DTYPE_CODES else DTYPES[2]
        fields = {"dtype": DTYPE_CODES[dtype], "shape": _stored_shape(array.shape)}
        values = np.ascontiguousarray(array, _stored_dtype(dtype)).reshape(-1).data.cast("B")
        if self.large:
            self.apart.append(values)
            return self.schema.chunks("Array", fields)
        numbers = self.schema.chunks("Numbers", {}, "packed", [[values]])
        return self.schema.chunks("Array", fields, _numbers_field(dtype), [numbers])


def _place(path: tuple[object, ...]) -> str:
    return "the entry " + "".join(f"[{key!r}]" for key in path)


def _stored_shape(shape: tuple[int, ...]) -> dict[str, list[int]]:
    return {"dims": [size % 2**64 for size in reversed(shape)]}


# Reading


def stated_checksum(stream: BinaryIO) -> int | None:
    """The checksum of a file that we wrote, after which the stream then stands."""
    stream.seek(0)
    stream.seek(8 if stream.read(4) == _LARGE else 0)
    return int.from_bytes(stream.read(4), "little") if stream.read(len(_CHECKSUM)) == _CHECKSUM else None


def decode(stream: BinaryIO) -> dict[str, Any]:
    from cntk.formats import schema

    _verify(stream)
    stream.seek(0)
    large = stream.read(4) == _LARGE
    if large:
        size = int.from_bytes(stream.read(4), "little")
    else:
        stream.seek(0)
        size = files.remaining(stream)
    if size > min(files.remaining(stream), 2**31 - 1):
        raise FormatError("it is truncated or damaged")
    message = schema.Dictionary()
    try:
        schema.merge(message, stream, size)
    except schema.DecodeError:
        raise FormatError("it is truncated or damaged") from None
    return _Decoder(stream, large).dictionary(message)


def is_onnx(stream: BinaryIO) -> bool:
    stream.seek(0)
    start = stream.read(16)
    stream.seek(0)
    return bool(_ONNX_START.match(start)) and not _START.match(start)


def _verify(stream: BinaryIO) -> None:
    stated = stated_checksum(stream)
    if stated is None:
        stream.seek(0)
        start = stream.read(16)
        if start.startswith(_LARGE) or _START.match(start):
            return
        if is_onnx(stream):
            raise FormatError("it is an ONNX model, which only load_model reads")
        raise FormatError("it is not a CNTK file" if start else "it is empty")
    checksum = 0
    while chunk := stream.read(2**18):
        checksum = zlib.crc32(chunk, checksum)
    if checksum != stated:
        raise FormatError("it is truncated or damaged: its checksum is wrong")


@dataclass
class _Decoder:
    stream: BinaryIO
    #: Whether the arrays follow the message, where the stream then stands.
    large: bool

    def dictionary(self, message: Any) -> dict[str, Any]:
        return {entry.key: self.value(entry.value) for entry in message.entries}

    def value(self, message: Any) -> Any:
        if not 0 <= message.kind < len(_KINDS):
            raise FormatError(f"it holds a value of the unknown type {message.kind}")
        kind = _KINDS[message.kind]
        content = getattr(message, kind) if kind else None
        match kind:
            case "int":
                return Int(message.int)
            case "float":
                return Float(message.float)
            case "shape":
                return _shape(content)
            case "axis":
                axis = message.axis
                return Axis(axis.name, axis.ordered) if axis.index == DYNAMIC_INDEX else Axis(axis.index).mirrored()
            case "vector":
                return [self.value(item) for item in message.vector.items]
            case "dictionary":
                return self.dictionary(content)
            case "array":
                return self.array(content)
        return content

    def array(self, message: Any) -> Array:
        if message.dtype not in DTYPES or message.storage:
            raise FormatError("it holds an array that is sparse, or not of floating-point numbers")
        shape, dtype = _shape(message.shape), DTYPES[message.dtype]
        numbers = getattr(message, _numbers_field(dtype))
        size, source = math.prod(shape) * _stored_dtype(dtype).itemsize, self.stream
        if self.large:
            held = min(size, files.remaining(source))
        elif numbers.size:
            source.seek(min(numbers.offset, source.seek(0, io.SEEK_END)))
            held = min(numbers.size, files.remaining(source))
        else:
            source = io.BytesIO(numbers.packed)
            held = files.remaining(source)
        if held != size or not all(0 <= extent < 2**40 for extent in shape):
            raise FormatError(f"it is truncated or damaged: an array of shape {shape} has {held} bytes")
        return files.read_array(source, math.prod(shape), _stored_dtype(dtype)).astype(dtype, copy=False).reshape(shape)


def _shape(message: Any) -> Shape:
    if len(message.dims) > 32:
        raise FormatError(f"it holds a shape of {len(message.dims)} axes")
    return Shape(size - 2**64 if size >= 2**63 else size for size in reversed(message.dims))
