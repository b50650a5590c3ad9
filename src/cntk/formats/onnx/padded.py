"""The values of an IR program as ONNX tensors: (batch, time, *shape), less the dynamic axes that a value lacks."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass

from cntk.formats.onnx.builder import Builder
from reknit import ir
from reknit.ir import Node


@dataclass(frozen=True)
class _Count:
    """A run-time size, with the arithmetic that `ir.evaluate` needs."""

    builder: Builder
    name: str

    def apply(self, op_type: str, other: _Count | int) -> _Count:
        if other == {"Add": 0, "Mul": 1, "Div": 1}.get(op_type):
            return self
        operand = other.name if isinstance(other, _Count) else self.builder.constant([other])
        return _Count(self.builder, self.builder.op(op_type, self.name, operand))

    __add__ = __radd__ = functools.partialmethod(apply, "Add")
    __mul__ = __rmul__ = functools.partialmethod(apply, "Mul")
    __floordiv__ = functools.partialmethod(apply, "Div")


class Padded(Builder):
    """Padding holds arbitrary numbers, so whatever reads across time must mask it."""

    def __init__(self) -> None:
        super().__init__()
        #: Each node's tensor and the static shape in which it is held. It is reshaped only when someone needs that.
        self.values: dict[Node, tuple[str, ir.Shape]] = {}
        #: Images of sequences are also held as (batch * time, *shape), so that no reshape parts two convolutions.
        self.rows: dict[Node, str] = {}
        #: The padded size of each dynamic axis, as a tensor of one integer.
        self.extents: dict[ir.Layout, str] = {}
        self.lengths: dict[ir.Layout, str] = {}
        #: In the body of a loop: the layout that has no time axis there, and which members have the current frame.
        self.loop: ir.Layout | None = None
        self.running = ""

    def axes(self, layout: ir.Layout | None) -> list[ir.Layout]:
        return [x for x in (layout.batch, layout) if x and x is not self.loop] if layout else []

    def full_shape(self, shape: ir.Shape, layout: ir.Layout | None) -> ir.Shape:
        return (*(x.extent for x in self.axes(layout)), *shape)

    def sizes(self, dims: Iterable[ir.Dim]) -> str:
        """A vector of integers."""
        dims = list(dims)
        if all(isinstance(n, int) for n in dims):
            return self.constant(dims)
        counts = [ir.evaluate(n, self._extent, lambda count, least: count.apply("Max", least)) for n in dims]
        parts = [n.name if isinstance(n, _Count) else self.constant([n]) for n in counts]
        return self.op("Concat", *parts, axis=0) if len(parts) > 1 else parts[0]

    def _extent(self, extent: ir.Extent) -> _Count:
        if extent.kind == "rows" and extent.layout.batch:
            return _Count(self, self.op("ReduceSum", self.lengths[extent.layout]))
        return _Count(self, self.extents[extent.layout])

    def scalar(self, size: ir.Dim) -> str:
        return self.op("Squeeze", self.sizes([size]))

    def range(self, size: ir.Dim) -> str:
        return self.op("Range", self.constant(0), self.scalar(size), self.constant(1))

    def value(self, node: Node, shape: ir.Shape | None = None) -> str:
        """A node's tensor, with its own static shape or another."""
        name, held = self.values[node]
        shape = node.shape if shape is None else shape
        return (
            name if shape == held else self.op("Reshape", name, self.sizes((0,) * len(self.axes(node.layout)) + shape))
        )

    def as_rows(self, x: Node, shape: ir.Shape) -> str:
        """`x` with this static shape, and exactly one axis before it."""
        if x in self.rows and shape == x.shape and not self.loop:
            return self.rows[x]
        lead = self.full_shape((), x.layout)
        if len(lead) == 1:
            return self.value(x, shape)
        return self.op("Reshape", self.values[x][0], self.sizes([ir.product(lead), *shape]))

    def from_rows(self, node: Node, rows: str) -> str:
        """The node's tensor, given it as rows."""
        lead = self.full_shape((), node.layout)
        if len(lead) == 1:
            return rows
        if lead:
            self.rows[node] = rows
        return self.op("Reshape", rows, self.sizes([*lead, *node.shape]))

    def operand(self, x: Node, rank: int, layout: ir.Layout | None) -> str:
        """`x`, such that it broadcasts with a value of this static rank and layout."""
        missing = len(self.axes(layout)) - len(self.axes(x.layout)) + rank - len(x.shape) if x.layout else 0
        return self.value(x, (1,) * missing + x.shape)

    def expand(self, x: str, shape: ir.Shape, layout: ir.Layout | None) -> str:
        dims = self.full_shape(shape, layout)
        return self.op("Expand", x, self.sizes(dims)) if dims else x

    def mask(self, layout: ir.Layout) -> str:
        """(batch, time): whether a frame is real."""
        if layout is self.loop:
            return self.running
        return self.op(
            "Less", self.range(layout.extent), self.op("Unsqueeze", self.lengths[layout], self.constant([1]))
        )

    def masked(self, x: str, type: ir.Type, fill: float) -> str:
        """`x`, with `fill` in any padding."""
        if not (type.layout and type.layout.batch):
            return x
        mask = self.mask(type.layout)
        if type.shape:
            mask = self.op("Unsqueeze", mask, self.constant(range(-len(type.shape), 0)))
        return self.op("Where", mask, x, self.constant(fill, type.dtype))
