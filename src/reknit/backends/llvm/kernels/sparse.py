"""Kernels over the entries of sparse values. `passes.sparse` says what each computes."""

from collections.abc import Callable, Iterator

from reknit import ir
from reknit.backends.llvm.kernels.code import STEP, Code, Row, Unit, estimate
from reknit.backends.llvm.kernels.moves import accumulate, add_multiples, by_rows, in_order, valid_index
from reknit.backends.llvm.workspace import Order, number_type
from reknit.codegen.module import Symbol
from reknit.codegen.values import F64, I32, I64, Int, Value, minimum
from reknit.ir import Node

#: A stand-in for the number of entries in a row, in estimates of cost.
_TYPICAL_ENTRIES = 8
#: The rows of a larger table are asked for so many entries before they are needed.
_CACHED_ELEMENTS, _LOOKAHEAD = 1 << 18, 32
#: Is shown the column of a later entry.
Ahead = Callable[[Value], None] | None


def _positions(f: Code, source: Node, row: Row, ahead: Ahead = None) -> Iterator[tuple[Value, Value]]:
    """Where each entry is in a row of the dense value, and its number."""
    type, width = number_type(source.dtype), f.size(source.attrs["size"])
    if source.op == "index":
        indices = row.start(source)
        for i in f.range(0, f.size(ir.product(source.shape))):
            with valid_index(f, indices[i], width) as column:
                yield i * width + column, f.const(1, type)
        return
    starts, columns, values = (f.argument(source.attrs["input"], t, i)[0] for i, t in enumerate((I32, I32, type)))
    index = row.locate(source.layout, Order.USER)
    last = starts[f.size(source.layout.rows) if source.layout else 1].to(I64) - 1
    for entry in f.range(starts[index].to(I64), starts[index + 1].to(I64)):
        if ahead:
            ahead(columns[minimum(entry + _LOOKAHEAD, last)].to(I64))
        yield columns[entry].to(I64), values[entry]


def _entries(
    f: Code, source: Node, row: Row, width: ir.Dim, ahead: Ahead = None
) -> Iterator[tuple[Value, Value, Value]]:
    """The row, column and number of each entry that is not zero, in a matrix of `width`."""
    single = ir.product(source.shape) * source.attrs["size"] == width
    for position, value in _positions(f, source, row, ahead):
        with f.when(value.ne(0)):
            line = f.const(0) if single else position.unsigned_quotient(f.size(width))
            yield line, position - line * f.size(width), value


def _prefetch(f: Code, table: Value, size: Int, write: bool = False) -> Ahead:
    if not isinstance(size, int):
        return None
    line, span = 64 // table.element.bytes, min(size, 256)

    def prefetch(column: Value) -> None:
        for at in [*range(0, span, line), *[span - 1] * bool(size % line)]:
            f.prefetch(table + column * size + at, write)

    return prefetch


def _densify(f: Code, node: Node, row: Row) -> None:
    target = row.start(node)
    f.zero(target, f.size(ir.product(node.shape)))
    for position, value in _positions(f, node.args[0], row):
        target[position] += value


def _dot(f: Code, node: Node, row: Row) -> None:
    source, matrix = node.args
    target, weights, size = row.start(node), row.start(matrix), f.size(node.shape[1])
    f.zero(target, f.size(ir.product(node.shape)))
    machine, bytes = f.unit.workspace.target, node.dtype.itemsize
    if not (
        node.shape[0] == 1 and isinstance(size, int) and size * bytes <= machine.vector_bytes * machine.registers // 2
    ):
        for line, column, value in _entries(f, source, row, matrix.shape[0]):
            accumulate(f, target + line * size, weights + column * size, size, value)
        return

    lanes, large = machine.vector_bytes // bytes, estimate(ir.product(matrix.shape)) > _CACHED_ELEMENTS
    entries = _entries(f, source, row, matrix.shape[0], _prefetch(f, weights, size) if large else None)
    places = [(at, at, min(lanes, size - at)) for at in range(0, size, lanes)]
    add_multiples(f, target, places, ((value, weights + column * size) for _, column, value in entries))


def _sum(f: Code, node: Node, row: Row) -> None:
    source, gradient, *used = node.args
    width, size = node.attrs["size"] if used else node.shape[0], f.size(node.shape[-1])
    target, terms = f.base(f.unit.buffer(node)), row.start(gradient)
    # Another core may hold the rows, from reading them. Short rows are cheaper to wait for than to ask for again.
    ahead = _prefetch(f, target, size, write=True) if not used and estimate(node.shape[-1]) > 64 else None
    for line, column, value in _entries(f, source, row, width, ahead):
        place = _slots(f, used[0], width)[column] if used else column
        accumulate(f, target + place * size, terms + line * size, size, value)


def _marks(f: Code, node: Node, row: Row) -> None:
    for _, column, _ in _entries(f, node.args[0], row, node.shape[0]):
        row.start(node)[column] = 1


def _slots(f: Code, used: Node, width: ir.Dim) -> Value:
    return (f.base(f.unit.buffer(used)) + f.size(1 + width)).to(I64.pointer)


def _used_columns(unit: Unit, node: Node) -> Symbol:
    """A column is listed if its slot points into the list, at itself. So the slots never need clearing."""
    f, width = unit.function(STEP), (node.shape[0] - 1) // 2
    result, count = f.base(unit.buffer(node)), f.var(0)
    listed, slots = result + 1, _slots(f, node, width)
    for source in node.args:
        for row in f.rows(source.layout):
            for _, column, _ in _entries(f, source, row, width):
                slot = slots[column]
                plausible = slot.below(count.value)
                with f.when(~(plausible & listed[plausible.select(slot, 0)].eq(column.to(F64)))):
                    listed[count.value], slots[column] = column.to(F64), count.value
                    count.value += 1
    result.store(count.value.to(F64))
    return f.finish(node.op)


OPERATIONS = frozenset({"densify", "sparse_dot", "sparse_sum", "sparse_update", "sparse_marks", "used_columns"})


def step(unit: Unit, node: Node) -> tuple[Symbol, ir.Layout | None]:
    if node.op == "used_columns":
        return _used_columns(unit, node), None
    if node.op in ("sparse_sum", "sparse_update"):
        return in_order(unit, node, _sum, node.args[1].layout), None
    if node.op == "sparse_marks":
        return in_order(unit, node, _marks, node.args[0].layout), None
    cycles = estimate(ir.product(node.shape)) / 8 + 10
    if node.op == "sparse_dot":
        return by_rows(unit, node, _dot, node.layout, cycles * _TYPICAL_ENTRIES), node.layout
    return by_rows(unit, node, _densify, node.layout, cycles), node.layout
