"""What every kernel is written with: its access to the frame, to run-time sizes and to the rows of buffers."""

import functools
from collections.abc import Iterator

from reknit import ir
from reknit.backends.llvm.library import threads
from reknit.backends.llvm.library.memory import LAYOUT
from reknit.backends.llvm.views import place_of
from reknit.backends.llvm.workspace import ARRAY, HEADER, Buffer, Order, Workspace, number_type
from reknit.codegen.module import Function, Module, Symbol
from reknit.codegen.values import I32, I64, PTR, VOID, Int, Ty, Value, maximum
from reknit.ir import Node

#: step(frame, table, first row, end, scratch, threads). An error goes to the frame's status.
STEP = (I64.pointer, I32.pointer, I64, I64, PTR, I64)
#: A stand-in for a run-time size in estimates of cost.
TYPICAL_SIZE = 32


def estimate(dim: ir.Dim) -> int:
    return int(ir.evaluate(dim, lambda extent: TYPICAL_SIZE))


class Unit:
    """The functions of one step. They find their words through a table, so that equal steps share their code."""

    def __init__(self, module: Module, workspace: Workspace, messages: list[str]) -> None:
        self.module, self.workspace, self.messages = module, workspace, messages
        self.table: dict[int, int] = {}

    def function(self, parameters: tuple[Ty, ...]) -> Code:
        return Code(self, parameters)

    def buffer(self, node: Node) -> Buffer:
        buffer = self.workspace.buffer(node)
        assert buffer, f"{node} has no memory"
        return buffer

    def spread(self, body: Symbol, items: ir.Dim, columns: ir.Dim, cycles: int) -> Symbol:
        """The step that runs `body` on `items` for each row. `cycles` is the cost of one."""
        f = self.function(STEP)
        frame, table, first, end, _, count = f.args
        bounds = first * f.size(items), end * f.size(items), f.size(columns)
        f.call(threads.SPREAD, f.address(body), frame, table, *bounds, cycles, count)
        return f.finish("step")


class Code(Function):
    """A function whose first two parameters are the frame and the table."""

    def __init__(self, unit: Unit, parameters: tuple[Ty, ...]) -> None:
        super().__init__(unit.module, VOID, *parameters)
        self.unit, self.frame = unit, self.args[0]
        self.header = HEADER.at(self.frame)
        self.word = functools.cache(self._word)
        self.loaded = functools.cache(self._loaded)
        self._sizes = functools.cache(self._size)

    def finish(self, name: str) -> Symbol:
        return self.module.define(self, name)

    def _word(self, index: int) -> Value:
        with self.at_entry():
            return self.frame + self.args[1][self.unit.table.setdefault(index, len(self.unit.table))]

    def _loaded(self, index: int, type: Ty, offset: int = 0) -> Value:
        """What a word holds when the function starts."""
        word = self.word(index)
        with self.at_entry():
            return (word + offset).to(type.pointer).load()

    def field(self, layout: ir.Layout, name: str) -> Value:
        return self.loaded(self.unit.workspace.layouts[layout], LAYOUT.types[name], LAYOUT.index[name])

    def argument(self, x: Node | ir.Layout, type: Ty, part: int = 0) -> tuple[Value, Value]:
        """The data of one of an input's arrays, and the count of its elements."""
        word = self.unit.workspace.arguments[x] + part * len(ARRAY)
        return self.loaded(word, type.pointer), self.loaded(word, I64, ARRAY.index["count"])

    def size(self, dim: ir.Dim) -> Int:
        return self._sizes(dim)

    def _size(self, dim: ir.Dim) -> Int:
        with self.at_entry():
            size: Int = ir.evaluate(dim, lambda extent: self.field(extent.layout, extent.kind), maximum)
        return size

    def base(self, buffer: Buffer) -> Value:
        return self.loaded(buffer.word, number_type(buffer.type.dtype).pointer)

    def fail(self, condition: Value | bool, status: Int) -> None:
        with self.when(condition):
            self.header.status = status
            self.ret()

    def rows(self, layout: ir.Layout | None, first: Int = 0, end: Int | None = None) -> Iterator[Row]:
        """All rows, or those in a range."""
        for index in self.range(first, (self.size(layout.rows) if layout else 1) if end is None else end):
            yield Row(self, layout, index)

    def frame_of(self, layout: ir.Layout, member: Value, time: Value) -> Row:
        index = self.field(layout, "offset")[time] + self.field(layout, "rank")[member]
        return Row(self, layout, index.to(I64), (member, time))

    def length(self, layout: ir.Layout, member: Value) -> Value:
        return self.field(layout, "length")[member].to(I64)


class Row:
    """One row of a layout. It finds the matching row of any buffer that broadcasts to that layout."""

    def __init__(
        self, f: Code, layout: ir.Layout | None, index: Value, known: tuple[Value, Value] | None = None
    ) -> None:
        self.f, self.layout, self.index = f, layout, index
        if layout and layout.batch:
            self.member, self.time = known or (f.field(layout, name)[index].to(I64) for name in ("member", "time"))
        else:
            self.member, self.time = index if layout else f.const(0), f.const(0)

    def locate(self, layout: ir.Layout | None, order: Order) -> Int:
        if layout is None or not layout.batch:
            return self.member if layout else 0
        if order is Order.USER:
            return self.f.field(layout, "start")[self.member].to(I64) + self.time
        if order is Order.RANK:
            return self.f.field(layout, "rank")[self.member].to(I64)
        return self.index & self.f.field(layout, "mask") if order is Order.RING else self.index

    def of(self, buffer: Buffer, delay: int = 0) -> Value:
        f, layout = self.f, buffer.type.layout
        if not delay:
            return f.base(buffer) + self.locate(layout, buffer.order) * f.size(buffer.row_size)
        assert layout
        time = self.time - delay
        exists = time.below(f.length(layout, self.member))
        start = f.frame_of(layout, self.member, exists.select(time, self.time)).of(buffer)
        return exists.select(start, f.loaded(buffer.zeros, start.type))

    def start(self, x: Node) -> Value:
        """The address of the first element of an operand or a result."""
        holder, view, delay = place_of(x)
        return self.of(self.f.unit.buffer(holder), delay) + self.f.size(view.offset)
