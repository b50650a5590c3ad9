"""The steps around the arithmetic: checking arguments, arranging layouts, sizing memory and copying results out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from reknit import ir
from reknit.backends import executable
from reknit.backends.llvm.kernels.code import STEP, Code, Row, Unit, estimate
from reknit.backends.llvm.library.memory import ARRANGE, GROW, LAYOUT, Status
from reknit.backends.llvm.library.threads import BODY
from reknit.backends.llvm.lowering import Bounds
from reknit.backends.llvm.workspace import Order, Pool, Workspace, number_type
from reknit.codegen.module import Symbol
from reknit.codegen.values import F64, I32, I64, PTR, Value, minimum
from reknit.ir import Node

INT32, INT64 = np.dtype(np.int32), np.dtype(np.int64)
#: The least room for a block of time.
_BLOCK_ROWS = 1024


def _count(f: Code, dims: Sequence[ir.Dim]) -> Value:
    """A product of sizes as a float, which cannot wrap around."""
    count = f.const(1, F64)
    for dim in dims:
        count *= f.const(f.size(dim)).to(F64)
    return count


def _full_shape(x: Node) -> ir.Shape:
    return (x.layout.rows, *x.shape) if x.layout else x.shape


def arrange(unit: Unit, layout: ir.Layout, source: Node | None) -> Symbol:
    f = unit.function(STEP)
    record = f.word(unit.workspace.layouts[layout])

    def computed(row: Row) -> Value:
        assert source
        number = row.start(source).load().to(F64)
        return ((number >= 0) & (number <= executable.MOST_ROWS)).select(number.to(I64), -1)

    if not layout.batch:
        rows = computed(Row(f, None, f.const(0))) if source else f.argument(layout, I64)[1]
        f.fail(~rows.below(executable.MOST_ROWS + 1), Status.BAD_LENGTH)
        LAYOUT.at(record).rows = rows
        return f.finish("batch")
    batch = f.size(layout.batch.rows)
    if source:
        lengths = f.loaded(unit.workspace.lengths[layout], I64.pointer)
        for row in f.rows(layout.batch):
            lengths[row.index] = computed(row)
    else:
        lengths, count = f.argument(layout, I64)
        f.fail(count.ne(batch), Status.BAD_ARGUMENT)
    f.header.status = f.call(ARRANGE, record, lengths, batch)
    if blocks := unit.workspace.blocks.get(layout):
        fields, size = LAYOUT.at(record), f.var(_BLOCK_ROWS)
        for _ in f.while_(lambda: size.value < _BLOCK_ROWS + (blocks.reach + 1) * batch):
            size.value *= 2
        fields.window, fields.mask = minimum(fields.rows, size.value), size.value - 1
    return f.finish("sequences")


def check_input(unit: Unit, x: Node) -> Symbol:
    f, type = unit.function(STEP), number_type(x.dtype)
    if x.op == "input":
        f.fail(f.argument(x, type)[1].to(F64).ne(_count(f, _full_shape(x))), Status.BAD_ARGUMENT)
        return f.finish("dense")
    (starts, lines), (columns, entries), (_, values) = (f.argument(x, t, i) for i, t in enumerate((I32, I32, type)))
    rows = f.size(x.layout.rows) if x.layout else 1
    f.fail(lines.ne(rows + 1), Status.BAD_ARGUMENT)
    unit.messages.append(executable.bad_sparse(x))
    status = len(Status) + len(unit.messages) - 1
    used = starts[rows].to(I64)
    f.fail(starts[0].ne(0) | (used > entries) | (used > values), status)
    for row in f.range(0, rows):
        f.fail(starts[row] > starts[row + 1], status)
    for entry in f.range(0, used):
        f.fail(~columns[entry].to(I64).below(f.size(x.shape[0])), status)
    return f.finish("sparse")


def check_bounds(unit: Unit, bounds: Bounds) -> Symbol:
    f = unit.function(STEP)
    start, count, step, size = (f.const(f.size(dim)) for dim in bounds)
    inside = start.below(size) & (start + (count - 1) * step).below(size)
    f.fail((count < 0) | ((count > 0) & ~inside), Status.BAD_SLICE)
    return f.finish("bounds")


def reserve(unit: Unit, pool: Pool) -> Symbol:
    f = unit.function(STEP)
    slots = unit.module.table("slots", I64, [n for word, size in pool.bytes.items() for n in (word, min(size, 2**60))])
    count = _count(f, pool.factors)
    f.header.status = f.call(GROW, f.frame, f.word(pool.word), count, f.data(slots), len(pool.bytes))
    return f.finish("reserve")


class Result(NamedTuple):
    """After a run, `rank` words from `word + 1` hold the shape. `fetch` copies the data to where `word` points.

    A batch has no dtype and no data: its one dimension is its size.
    """

    dtype: ir.DType | None
    rank: int
    word: int


def _result_shape(x: Node | ir.Layout) -> ir.Shape:
    return _full_shape(x) if isinstance(x, Node) else ((x.batch or x).rows,)


def plan_result(workspace: Workspace, x: Node | ir.Layout) -> Result:
    rank = len(_result_shape(x))
    return Result(x.dtype if isinstance(x, Node) else INT64 if x.batch else None, rank, workspace.words(1 + rank))


def measure(unit: Unit, x: Node | ir.Layout, result: Result) -> Symbol:
    f = unit.function(STEP)
    for axis, dim in enumerate(_result_shape(x)):
        f.word(result.word)[1 + axis] = f.size(dim)
    return f.finish("measure")


def fetch(unit: Unit, x: Node | ir.Layout, result: Result) -> tuple[Symbol, ir.Layout | None]:
    f = unit.function(BODY)
    target, (first, end, left, right) = f.loaded(result.word, PTR), f.args[2:6]
    if isinstance(x, ir.Layout):
        for row in f.rows(x.batch, first, end) if x.batch else ():
            target.to(I64.pointer)[row.index] = f.length(x, row.index)
        return unit.spread(f.finish("fetch"), 1, 1, 1), x.batch
    size, numbers = ir.product(x.shape), target.to(number_type(x.dtype).pointer)
    for row in f.rows(x.layout, first, end):
        place = numbers + row.locate(x.layout, Order.USER) * f.size(size)
        f.copy(place + left, row.start(x) + left, right - left)
    return unit.spread(f.finish("fetch"), 1, size, estimate(size) // 4 + 2), x.layout
