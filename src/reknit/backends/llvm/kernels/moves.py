"""Kernels that copy or add runs of numbers at computed places: lookups, their adjoints, and packing."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from reknit import ir
from reknit.backends.llvm.kernels.code import STEP, Code, Row, Unit, estimate
from reknit.backends.llvm.library.threads import BODY
from reknit.codegen.module import Symbol
from reknit.codegen.values import F64, I64, Int, Value
from reknit.codegen.vectors import Chunk, chunks
from reknit.ir import Node


def accumulate(f: Code, target: Value, source: Value, count: Int, scale: Value | None = None) -> None:
    for chunk in chunks(f, count, f.unit.workspace.target.vector_bytes // target.element.bytes):
        term, old = chunk.load(source), chunk.load(target)
        chunk.store(target, old + term if scale is None else term.math("fmuladd", scale.splat(chunk.lanes), old))


def add_multiples(
    f: Code, target: Value, places: Sequence[tuple[int, int, int]], terms: Iterator[tuple[Value, Value]]
) -> None:
    """Sums `scale * source` over the terms, in a register for each place: (in a source, in the target, length)."""
    lanes = f.unit.workspace.target.vector_bytes // target.element.bytes
    sums = [f.var(f.const(0, target.element.vector(lanes))) for _ in places]
    for scale, source in terms:
        for (at, _, length), total in zip(places, sums):
            total.value = Chunk(f, at, length, lanes).load(source).math("fmuladd", scale.splat(lanes), total.value)
    for (_, at, length), total in zip(places, sums):
        chunk = Chunk(f, at, length, lanes)
        chunk.store(target, chunk.load(target) + total.value)


@contextmanager
def valid_index(f: Code, number: Value, limit: Int) -> Iterator[Value]:
    """Runs its body if a float is an index below `limit`."""
    with f.when((number >= 0) & (number.to(F64) < f.const(limit).to(F64))):
        yield number.to(I64)


def clear(f: Code, node: Node) -> None:
    buffer = f.unit.buffer(node)
    f.zero(f.base(buffer), f.size(buffer.row_size * (node.layout.rows if node.layout else 1)))


def _size(f: Code, shape: ir.Shape) -> Int:
    return f.size(ir.product(shape))


def _lookups(f: Code, row: Row, index: Node, limit: ir.Dim) -> Iterator[tuple[Value, Value]]:
    """The position and value of each valid index in a row."""
    indices = row.start(index)
    for i in f.range(0, _size(f, index.shape)):
        with valid_index(f, indices[i], f.size(limit)) as place:
            yield i, place


def _take(f: Code, node: Node, row: Row) -> None:
    table, index = node.args
    size, source, target = _size(f, table.shape[1:]), row.start(table), row.start(node)
    f.zero(target, _size(f, node.shape))
    for i, place in _lookups(f, row, index, table.shape[0]):
        f.copy(target + i * size, source + place * size, size)


def _put(f: Code, node: Node, row: Row) -> None:
    x, index = node.args
    if x.layout is node.layout:
        f.zero(row.start(node), _size(f, node.shape))
    size, source, target = _size(f, node.shape[1:]), row.start(x), row.start(node)
    for i, place in _lookups(f, row, index, node.shape[0]):
        accumulate(f, target + place * size, source + i * size, size)


def _replace_rows(f: Code, node: Node, row: Row) -> None:
    values, index = node.args
    size = _size(f, values.shape)
    f.copy(row.start(node) + row.start(index).load().to(I64) * size, row.start(values), size)


def _frame(f: Code, row: Row, time: Node, layout: ir.Layout | None) -> Iterator[Row]:
    """The frame that `time` names in this row's sequence, if there is one."""
    assert layout
    with valid_index(f, row.start(time).load(), f.length(layout, row.member)) as index:
        yield f.frame_of(layout, row.member, index)


def _take_frames(f: Code, node: Node, row: Row) -> None:
    (x, time), size = node.args, _size(f, node.shape)
    f.zero(row.start(node), size)
    for frame in _frame(f, row, time, x.layout):
        f.copy(row.start(node), frame.start(x), size)


def _put_frames(f: Code, node: Node, row: Row) -> None:
    x, time = node.args
    for frame in _frame(f, row, time, node.layout):
        accumulate(f, frame.start(node), row.start(x), _size(f, node.shape))


def _unpack(f: Code, node: Node, row: Row) -> None:
    (x,), target = node.args, row.start(node)
    assert x.layout
    size = _size(f, x.shape)
    count = f.length(x.layout, row.member) if node.layout else f.size(x.layout.rows)
    for i in f.range(0, count):
        inner = f.frame_of(x.layout, row.member, i) if node.layout else Row(f, x.layout, i)
        f.copy(target + i * size, inner.start(x), size)
    f.zero(target + count * size, _size(f, node.shape) - count * size)


def _pack(f: Code, node: Node, row: Row) -> None:
    (x,), size = node.args, _size(f, node.shape)
    index = row.time if x.layout else row.member
    inside, outside = f.either(index < f.size(x.shape[0]))
    with inside:
        f.copy(row.start(node), row.start(x) + index * size, size)
    with outside:
        f.zero(row.start(node), size)


RowRule = Callable[[Code, Node, Row], None]
RULES: dict[str, RowRule] = {
    "take": _take,
    "put": _put,
    "take_frames": _take_frames,
    "put_frames": _put_frames,
    "replace_rows": _replace_rows,
    "unpack": _unpack,
    "pack": _pack,
}


def by_rows(unit: Unit, node: Node, rule: RowRule, layout: ir.Layout | None, cycles: float) -> Symbol:
    """The step that applies `rule` to each row of `layout`, on any thread."""
    f = unit.function(BODY)
    for row in f.rows(layout, *f.args[2:4]):
        rule(f, node, row)
    return unit.spread(f.finish(node.op), 1, 1, math.ceil(cycles))


def in_order(unit: Unit, node: Node, rule: RowRule, layout: ir.Layout | None) -> Symbol:
    """The step that lets each row of `layout` add to a storage, or to a cleared result."""
    f = unit.function(STEP)
    if "into" not in node.attrs:
        clear(f, node)
    if layout and layout.batch:  # in the user's order, which is that of sparse entries
        for member in f.rows(layout.batch):
            for time in f.range(0, f.length(layout, member.index)):
                rule(f, node, f.frame_of(layout, member.index, time))
    else:
        for row in f.rows(layout):
            rule(f, node, row)
    return f.finish(node.op)


def collect(unit: Unit, node: Node) -> tuple[Symbol, ir.Layout | None]:
    """`take_frames`, for those frames that lie in the current block of time."""
    f, (x, time) = unit.function(STEP), node.args
    first, end = f.args[2:4]
    with f.when(first.eq(0)):
        clear(f, node)
    for row in f.rows(node.layout):
        for frame in _frame(f, row, time, x.layout):
            with f.when((first <= frame.index) & (frame.index < end)):
                f.copy(row.start(node), frame.start(x), _size(f, node.shape))
    return f.finish("collect"), x.layout


def step(unit: Unit, node: Node) -> tuple[Symbol, ir.Layout | None]:
    rule, x = RULES[node.op], node.args[0]
    if node.op == "put_frames" or (node.op == "put" and x.layout is not node.layout):
        return in_order(unit, node, rule, x.layout), None
    rows = x if node.op == "replace_rows" else node
    return by_rows(unit, node, rule, rows.layout, estimate(ir.product(rows.shape)) / 4 + 10), rows.layout
