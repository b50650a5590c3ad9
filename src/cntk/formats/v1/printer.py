"""Node records to the bytes of a v1 model of the newest version: the reverse of `parser.py`."""

import struct
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from cntk.formats.v1 import layouts
from cntk.formats.v1.parser import PRECISIONS, Network, Record, encoded

_DENSE_FORMAT = 0


def to_chunks(network: Network) -> Iterator[bytes]:
    yield _texts("BCN", "BVersion") + _pack("Q", layouts.NEWEST) + _texts("EVersion")
    yield _pack("Q", len(network.nodes)) + _texts("BNodeList")
    precisions = {dtype: name for name, dtype in PRECISIONS.items()}
    for record in network.nodes.values():
        yield _texts(precisions[record.dtype], record.type, record.name)
        yield from (_field(field, record) for field in layouts.fields(record.type, layouts.NEWEST))
    yield _texts("ENodeList", "BRelation")
    yield from (_texts(record.name) + _names(record.inputs) for record in network.nodes.values())
    yield _texts("ERelation", "BRootNodes")
    yield from (
        _texts(f"B{group}Nodes") + _names(names) + _texts(f"E{group}Nodes") for group, names in network.groups.items()
    )
    yield _texts("ERootNodes", "ECN")


def _field(field: layouts.Field, record: Record) -> bytes:
    value: Any = record.attrs[field.name] if field.name else record.attrs
    match field.kind:
        case "text":
            return _texts(value)
        case "axis name":
            return _pack("I", 1) + _texts(value)
        case "shape":
            return _counted("I", "I", value)
        case "input shape":
            return _pack("QQ", 0, 0) + _counted("I", "I", value)
        case "element":
            return np.array(value, record.dtype).tobytes()
        case "matrix":
            header = _pack("Q", value.itemsize) + _texts("") + _pack("iQQ", _DENSE_FORMAT, *value.shape[::-1])
            return b"".join([b"d", _texts("BMAT"), header, value.tobytes(), _texts("EMAT")])
        case "axes":
            return _counted("i", "i", value)
        case "ranges":
            ranges = [_pack("qqii", begin, end - begin, axis, stride) for axis, begin, end, stride in value]
            return _pack("i", len(ranges)) + b"".join(ranges)
        case "transposition":
            permutation = _counted("Q", "Q", value["permutation"]) if "permutation" in value else b""
            return _pack("ii", *value["axes"]) + permutation
        case code:
            return _counted("Q", code[1], value) if code[0] == "*" else _pack(code, value)


def _pack(codes: str, *values: object) -> bytes:
    return struct.pack("<" + codes, *values)


def _counted(count_code: str, code: str, values: Sequence[object]) -> bytes:
    return _pack(count_code + code * len(values), len(values), *values)


def _texts(*texts: str) -> bytes:
    return b"".join(map(encoded, texts))


def _names(names: list[str]) -> bytes:
    return _pack("Q", len(names)) + _texts(*names)
