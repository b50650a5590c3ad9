"""The bytes of a v1 model to a list of node records. Nothing here knows what a node computes."""

import math
import re
import struct
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import numpy as np

from cntk.formats import files
from cntk.formats.files import FormatError
from cntk.formats.v1 import layouts
from cntk.formats.v1.table import MOST_AXES
from reknit.ir.storage import Array

PRECISIONS: dict[str, np.dtype[Any]] = {"float": np.dtype("<f4"), "double": np.dtype("<f8"), "half": np.dtype("<f2")}
GROUPS = ("Feature", "Label", "Criterion", "Eval", "Output")
_TEXT = re.compile(rb"((?:..){0,65535}?)\0\0", re.DOTALL)
_NARROW_TEXT = re.compile(rb"([^\0]{0,65535})\0")


def encoded(text: str) -> bytes:
    return (text + "\0").encode("utf-16-le", "surrogatepass")


MAGIC = encoded("BCN")
_MATRIX = re.compile(encoded("BMAT") + b"(.)", re.DOTALL)


@dataclass
class Record:
    """One node. Its attributes are as the file has them: shapes are column-major, and axes count from 1."""

    type: str
    name: str
    dtype: np.dtype[Any]
    attrs: dict[str, Any] = field(default_factory=dict)
    inputs: list[str] = field(default_factory=list)


@dataclass
class Network:
    nodes: dict[str, Record]
    #: The names of the nodes that are tagged with each of `GROUPS`.
    groups: dict[str, list[str]]
    version: int = layouts.NEWEST


def read(stream: BinaryIO) -> Network:
    return parse(files.read_array(stream, files.remaining(stream), np.uint8).data)


def parse(data: files.Bytes) -> Network:
    """Arrays in the result are views of `data`."""
    return _Parser(memoryview(data)).network()


class _Parser:
    def __init__(self, data: memoryview) -> None:
        self.data, self.position = data, 0
        self.version = 1
        self.dtype = PRECISIONS["float"]
        self.last: Record | None = None

    def network(self) -> Network:
        self.expect("BCN")
        if self.accept("BVersion"):
            self.version = self.integer()
            self.expect("EVersion")
        if not 1 <= self.version <= layouts.NEWEST:
            raise FormatError(f"it is a v1 model of version {self.version}; the newest is {layouts.NEWEST}")
        count = self.integer()
        self.expect("BNodeList")
        # Before version 7, nodes do not state their precision: it is that of the first matrix.
        if self.version < 7 and (first := _MATRIX.search(self.data)) and first[1] == b"\x08":
            self.dtype = PRECISIONS["double"]
        nodes = {node.name: node for node in (self.node() for _ in range(count))}
        self.expect("ENodeList")
        self.last = None
        if len(nodes) != count:
            raise FormatError("two of its nodes have the same name")

        self.expect("BRelation")
        for _ in nodes:
            node = nodes[self.node_name(nodes)]
            node.inputs = self.node_names(nodes)
        self.expect("ERelation")

        self.expect("BRootNodes")
        groups: dict[str, list[str]] = {}
        while not self.accept("ERootNodes"):
            section = self.text()[1:]
            groups[section.removesuffix("Nodes").replace("Criteria", "Criterion")] = self.node_names(nodes)
            self.text()  # early versions do not always spell the end of a section like its start
        self.expect("ECN")
        return Network(nodes, {group: groups.get(group, []) for group in GROUPS}, self.version)

    def node(self) -> Record:
        if self.version >= 7:
            precision = self.text() or "float"
            if precision not in PRECISIONS:
                raise self.damaged("a node")
            self.dtype = PRECISIONS[precision]
        type = self.text()
        node = self.last = Record(layouts.RENAMED.get(type, type), self.text(), self.dtype)
        if type in layouts.UNREADABLE:
            raise FormatError(f"in the node '{node.name}': {type} nodes are not supported")
        for name, kind, *_ in layouts.fields(node.type, self.version):
            value = self.value(kind)
            node.attrs.update({name: value} if name else value)
        return node

    def node_name(self, nodes: dict[str, Record]) -> str:
        name = self.text()
        if name not in nodes:
            raise FormatError(f"it refers to a node {name[:100]!r}, which it does not hold")
        return name

    def node_names(self, nodes: dict[str, Record]) -> list[str]:
        return [self.node_name(nodes) for _ in range(self.integer())]

    # Plain values

    def damaged(self, expected: str) -> FormatError:
        place = f", in or after the {self.last.type[:100]} node {self.last.name[:100]!r}" if self.last else ""
        return FormatError(f"it is truncated or damaged: expected {expected} at byte {self.position}{place}")

    def take(self, size: int) -> memoryview:
        if not 0 <= size <= len(self.data) - self.position:
            raise self.damaged(f"{size} more bytes")
        self.position += size
        return self.data[self.position - size : self.position]

    def unpack(self, codes: str) -> tuple[Any, ...]:
        return struct.unpack("<" + codes, self.take(struct.calcsize("<" + codes)))

    def integer(self, code: str = "Q") -> int:
        return int(self.unpack(code)[0])

    def several(self, code: str, count: int) -> tuple[Any, ...]:
        data = self.take(count * struct.calcsize("<" + code))
        return struct.unpack(f"<{count}{code}", data)

    def match(self, pattern: re.Pattern[bytes]) -> bytes:
        found = pattern.match(self.data, self.position)
        if not found:
            raise self.damaged("a name")
        self.position = found.end()
        return bytes(found[1])

    def text(self) -> str:
        return self.match(_TEXT).decode("utf-16-le", "replace")

    def at(self, marker: str) -> bool:
        wanted = encoded(marker)
        return self.data[self.position : self.position + len(wanted)] == wanted

    def accept(self, marker: str) -> bool:
        return self.at(marker) and self.text() == marker

    def expect(self, marker: str) -> None:
        if not self.accept(marker):
            raise self.damaged(f"the marker {marker}")

    # The kinds of field in `layouts`

    def value(self, kind: str) -> Any:
        if kind[0] == "*":
            return self.several(kind[1], self.integer())
        return self.unpack(kind)[0] if len(kind) == 1 else getattr(self, kind.replace(" ", "_"))()

    def narrow_text(self) -> str:
        return self.match(_NARROW_TEXT).decode(errors="replace")

    def element(self) -> float:
        return float(np.frombuffer(self.take(self.dtype.itemsize), self.dtype)[0])

    def pair(self) -> tuple[int, ...]:
        return self.unpack("QQ")

    def rows(self) -> tuple[int, ...]:
        return self.pair()[:1]

    def shape(self) -> tuple[int, ...]:
        rank = self.integer("I")
        if rank > MOST_AXES:
            raise self.damaged("a shape")
        return self.several("I", rank)

    def image_shape(self) -> tuple[int, ...]:
        """A shape, or the earliest form of one: width, height and channels in 8 bytes each."""
        start = self.position
        if self.integer("I") and not self.integer("I"):
            self.position = start
            width, height, channels = self.unpack("QQQ")
            return channels, width, height
        self.position = start
        return self.shape()

    def input_shape(self) -> tuple[int, ...]:
        (rows,), shape = self.rows(), self.image_shape()
        return shape if rows in (0, math.prod(shape)) else (rows,)

    def matrix_shape(self) -> tuple[int, ...]:
        rows, columns = self.pair()
        return (rows, columns) if rows else self.image_shape() + (columns,) * (columns > 1)

    def matrix(self) -> Array:
        """The values of a dense matrix, with its shape reversed."""
        if self.unpack("c") != (b"d",):
            raise self.damaged("a dense matrix")
        self.expect("BMAT")
        size, _, (_, rows, columns) = self.integer(), self.text(), self.unpack("iQQ")
        if size != self.dtype.itemsize or max(rows, columns) > len(self.data):
            raise self.damaged(f"a matrix of {self.dtype.name}")
        values = np.frombuffer(self.take(rows * columns * size), self.dtype)
        self.expect("EMAT")
        return values.reshape(columns, rows)

    def axis_name(self) -> str:
        count = self.integer("I")
        if count > 1:
            raise self.damaged("at most one dynamic axis")
        return self.text() if count else ""

    def axes(self) -> tuple[int, ...]:
        return self.several("i", self.integer("i") if self.version >= 27 else 1)

    def transposition(self) -> dict[str, tuple[int, ...]]:
        axes = self.unpack("ii")
        return {"permutation": self.value("*Q")} if self.version >= 25 and axes == (0, 0) else {"axes": axes}

    def ranges(self) -> list[tuple[int, int, int, int]]:
        """The axis, start, end and stride of each sliced axis."""
        ranges = []
        for _ in range(self.integer("i") if self.version >= 22 else 1):
            begin, size = self.unpack("qq")
            axis = self.integer("i") if self.version >= 3 else 1
            ranges.append((axis, begin, begin + size, self.integer("i") if self.version >= 27 else 1))
        return ranges

    def short_seed(self) -> dict[str, int]:
        """Version 16 has the seed in a C `long`: 4 bytes from Windows and 8 from elsewhere. What follows tells."""
        start = self.position
        seed, offset = self.unpack("IQ")
        if not any(self.at(marker) for marker in (*PRECISIONS, "ENodeList")):
            self.position = start
            seed, offset = self.pair()
        return {"rngSeed": seed, "rngOffset": offset}

    def early_normalization(self) -> dict[str, Any]:
        """Until version 6, batch normalization had a version number of its own."""
        written, _, _, spatial, time_constant = self.unpack("ii??d")
        revision = written - 0x10000
        attrs = {"spatial": spatial, "minibatchCount": 0}
        if revision >= 2:
            attrs["imageLayout"], attrs["minibatchCount"] = self.unpack("iQ")
        if revision >= 3:
            attrs["epsilon"], attrs["useCntkEngine"] = self.unpack("d?")
        if revision >= 4:
            attrs["normalizationTimeConstant"] = time_constant
        return attrs
