"""Runs a host call for native code: reads its operands from a frame, and writes its results back."""

import ctypes
from typing import Any

import numpy as np

from reknit import ir
from reknit.backends import executable
from reknit.backends.llvm.library.memory import LAYOUT
from reknit.backends.llvm.workspace import Workspace
from reknit.ir import Array, Node


def _array(address: int, dtype: Any, count: int) -> Array:
    return np.frombuffer((ctypes.c_char * (count * np.dtype(dtype).itemsize)).from_address(address), dtype)


class HostCall:
    """In a `loop`, the call is for the rows from `first` to `end` of one time step."""

    def __init__(self, workspace: Workspace, frame: int, loop: ir.Layout | None, first: int, end: int) -> None:
        self.workspace, self.loop = workspace, loop
        self.words = _array(frame, np.int64, workspace.size)
        if loop:
            members = self.table(loop, "member", end)[first:]
            self.members, self.frames = np.sort(members), first + np.argsort(members)

    def field(self, layout: ir.Layout, name: str) -> int:
        return int(self.words[self.workspace.layouts[layout] + LAYOUT.index[name]])

    def table(self, layout: ir.Layout, name: str, count: int) -> Array:
        return _array(self.field(layout, name), np.int32, count)

    def values(self, node: Node) -> Array:
        """All rows of a node's buffer, in place."""
        buffer = self.workspace.buffer(node)
        assert buffer
        dims = (node.layout.rows if node.layout else 1, *node.shape)
        shape = [ir.evaluate(dim, lambda extent: self.field(extent.layout, extent.kind)) for dim in dims]
        return _array(int(self.words[buffer.word]), node.dtype, int(np.prod(shape))).reshape(shape)

    def rows(self, layout: ir.Layout | None) -> tuple[Array, Array | None]:
        """The rows that take part, in the user's order; and for sequences, their lengths."""
        if layout is None:
            return np.zeros(1, int), None
        if layout is self.loop:
            return self.frames, np.ones(len(self.frames), int)
        batch = self.field(layout.batch or layout, "rows")
        members = self.members if self.loop else np.arange(batch)
        if not layout.batch:
            return members, None
        lengths = self.table(layout, "length", batch)[members]
        times = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        offsets, ranks = self.table(layout, "offset", self.field(layout, "longest")), self.table(layout, "rank", batch)
        return offsets[times] + np.repeat(ranks[members], lengths), lengths

    def operand(self, x: Node) -> Any:
        rows, lengths = self.rows(x.layout)
        values = self.values(x)[rows]
        if lengths is None:
            return values if x.layout else values[0, ...]
        return np.split(values, np.cumsum(lengths))[:-1]

    def run(self, node: Node) -> None:
        with np.errstate(all="ignore"):
            results = list(zip(node.attrs["function"](*map(self.operand, node.args)), node.attrs["types"], strict=True))
        for result in self.workspace.results[node]:
            (rows, lengths), target = self.rows(result.layout), self.values(result)
            shape = (len(rows), *target.shape[1:])
            value, type = results[result.attrs["index"]]
            target[rows] = executable.host_result(node, value, type, shape, lengths)
