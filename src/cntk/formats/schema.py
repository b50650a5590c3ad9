"""The protobuf messages behind CNTK's dictionaries. Importing this module imports protobuf.

Two declarations differ from CNTK's and give the same bytes: packed numbers are `bytes`, which NumPy reads whole, and
the map is a list of entries, which keeps its order.
"""

from collections.abc import Iterable
from typing import Any, BinaryIO

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from cntk.formats.files import Chunks

__all__ = ["DecodeError", "Dictionary", "chunks", "merge"]

#: Protobuf would copy each array twice more on its way in or out, so messages of this size are framed here.
_BIG = 2**16
_MOST_DEPTH = 100
#: Wire types: an integer, a length and that many bytes, and those of a fixed size.
_VARINT, _SIZED, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}

#: Each message's fields as "type name", numbered from 1. "*" marks a list, and "?" a field written even when zero.
_MESSAGES = {
    "Shape": ["*uint64 dims"],
    "Axis": ["int32 index", "string name", "bool ordered"],
    "Numbers": ["bytes packed", "uint64 offset", "uint64 size"],  # the last two are set by `merge`, and not stored
    "Array": ["int32 dtype", "int32 storage", "Shape shape", "Numbers floats", "Numbers doubles"],
    "Vector": ["*Value items"],
    "Entry": ["string key", "Value value"],
    "Dictionary": ["uint64 version", "*Entry entries"],
    "Value": [
        "uint64 version",
        "int32 kind",
        "?bool bool",
        "?int32 int",
        "?uint64 size",
        "?float float",
        "?double double",
        "?string string",
        "?Shape shape",
        "?Axis axis",
        "?Vector vector",
        "?Dictionary dictionary",
        "?Array array",
    ],
}


def _classes() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="dictionary.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, declaration in enumerate(fields, 1):
            type_name, field_name = declaration.lstrip("*?").split()
            field = message.field.add(name=field_name, number=number)
            field.label = field.LABEL_REPEATED if declaration[0] == "*" else field.LABEL_OPTIONAL
            if type_name in _MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{type_name}"
            else:
                field.type = getattr(field, f"TYPE_{type_name.upper()}")
            if declaration[0] == "?":
                field.oneof_index = 0
        if any(declaration[0] == "?" for declaration in fields):
            message.oneof_decl.add(name="content")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in _MESSAGES}


_CLASSES = _classes()
Dictionary = _CLASSES["Dictionary"]


def chunks(type: str, fields: dict[str, Any], name: str = "", contents: Iterable[Chunks] = ()) -> Chunks:
    """The bytes of a message with these `fields`, and with the field `name` once for each of the encoded `contents`."""
    cls = _CLASSES[type]
    result: Chunks = [cls(**fields).SerializeToString()]
    for content in contents:
        size = sum(map(len, content))
        header = _encoded_varint(cls.DESCRIPTOR.fields_by_name[name].number * 8 + _SIZED) + _encoded_varint(size)
        result += [header, *content] if size >= _BIG else [b"".join([header, *content])]
    return result


def _encoded_varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _encoded_varint(value >> 7)


def merge(message: Any, stream: BinaryIO, size: int, depth: int = 0) -> None:
    """Parses the next `size` bytes into `message`. Big arrays are left in the stream, and only located."""
    if size < _BIG:
        message.MergeFromString(stream.read(size))
        return
    end = stream.tell() + size
    while (start := stream.tell()) < end:
        number, wire_type = divmod(_varint(stream), 8)
        length = _varint(stream) if wire_type == _SIZED else 0
        if wire_type == _VARINT:
            _varint(stream)
        stop = stream.tell() + _FIXED_SIZES.get(wire_type, length)
        if stop > end or depth > _MOST_DEPTH:
            raise DecodeError
        field = message.DESCRIPTOR.fields_by_number.get(number) if length >= _BIG else None
        if field and field.name == "packed":
            message.offset, message.size = stream.tell(), length
        elif field and field.message_type:
            inner = getattr(message, field.name)
            merge(inner.add() if hasattr(inner, "add") else inner, stream, length, depth + 1)
        else:
            stream.seek(start)
            message.MergeFromString(stream.read(stop - start))
        stream.seek(stop)


def _varint(stream: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        for byte in stream.read(1):
            value |= (byte & 127) << shift
            if byte < 128:
                return value
    raise DecodeError
