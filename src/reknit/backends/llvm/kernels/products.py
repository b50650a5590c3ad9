"""The step of a matrix product: how the library finds its operands, and the epilogue that takes its result."""

from collections.abc import Callable
from typing import Any

from reknit import ir
from reknit.backends.llvm.kernels.code import STEP, Code, Row, Unit, estimate
from reknit.backends.llvm.kernels.maps import Map
from reknit.backends.llvm.library import products, threads
from reknit.backends.llvm.library.products import FILL, PRODUCT, Right
from reknit.backends.llvm.library.tiles import Geometry
from reknit.backends.llvm.steps import Group
from reknit.backends.llvm.views import View, home, is_plain, place_of, runs
from reknit.backends.llvm.workspace import Order, number_type
from reknit.codegen.module import Symbol
from reknit.codegen.values import I64, Int, Value, minimum
from reknit.ir import Node
from reknit.passes.simplify import literal

Runs = list[tuple[ir.Dim, ir.Dim]]
#: Gives the address of a row of an operand, from the batch member and the row that an index falls in.
Origin = Callable[[Code, Value, Value], Int]


def _runs(x: Node, axes: slice) -> Runs:
    view = place_of(x).view
    return runs(view.shape[axes], view.strides[axes])


def _count(walk: Runs) -> ir.Dim:
    return ir.product(count for count, _ in walk)


def _fill(unit: Unit, walk: Runs, size: int, origin: Origin) -> Symbol:
    """The table for indices that count through `walk` in each row. It is written by vectors along the last run."""
    f = unit.function(FILL)
    member, first, end, out = f.args[2:]
    if not walk:
        for index in f.range(first, end):
            out[index - first] = origin(f, member, index)
        return f.finish("fill")
    cursor = f.var(first)
    for _ in f.while_(lambda: cursor.value < end):
        index, offset, places = cursor.value, f.const(0), []
        for count, stride in reversed(walk):
            quotient = index.unsigned_quotient(f.size(count))
            places.append(index - quotient * f.size(count))
            index, offset = quotient, offset + places[-1] * f.size(stride * size)
        start = (offset + origin(f, member, index)).splat(8)
        length = minimum(f.size(walk[-1][0]) - places[0], end - cursor.value)
        step = f.const(f.size(walk[-1][1] * size)).splat(8)
        addresses = f.var(start + f.steps(I64.vector(8)) * step)
        for i in f.range(0, length, 8):
            (out + (cursor.value - first + i)).store(addresses.value)
            addresses.value += step * 8
        cursor.value += length
    return f.finish("fill")


def _start(x: Node, layout: ir.Layout | None, by_member: bool = False) -> Origin:
    return lambda f, member, row: Row(f, layout, member if by_member else row).start(x).to(I64)


def _right(f: Code, b: Node, left_is_plain: bool) -> dict[str, Any]:
    size, holder = b.dtype.itemsize, place_of(b).holder
    if b.op == "panels":
        return {"right": Right.PANELS, "stride": f.size(ir.product(f.unit.buffer(b).type.shape[1:]) * size)}
    if (stride := place_of(b).view.strides[-1]) != 1:
        return {"right": Right.INNER if left_is_plain else Right.COLUMNS, "stride": f.size(stride * size)}
    tight = f.unit.buffer(holder).order is Order.USER
    return {"right": Right.TIGHT_ROWS if tight else Right.ROWS, "stride": 0}


def _launch(f: Code, symbol: Symbol, **fields: Any) -> None:
    frame, table, _, _, scratch, count = f.args
    values = {name: f.address(x) if isinstance(x, Symbol) else x for name, x in fields.items()}
    f.call(symbol, PRODUCT.new(f, frame=frame, table=table, **values), scratch, count)


def panels(unit: Unit, node: Node) -> tuple[Symbol, ir.Layout | None]:
    f, (b,) = unit.function(STEP), node.args
    depth = _runs(b, slice(-1))
    _launch(
        f,
        products.prepack(number_type(node.dtype)),
        right_depth=_fill(unit, depth, node.dtype.itemsize, _start(b, None)),
        first=0,
        end=1,
        first_member=0,
        end_member=1,
        columns=f.size(b.shape[-1]),
        terms=f.size(_count(depth)),
        **_right(f, b, False),
        panels=f.base(unit.buffer(node)),
    )
    return f.finish("panels"), None


def _guard(unit: Unit, group: Group) -> Node | None:
    """The `y` of a product that is used only as `select(0 < y, product, ...)`, as in the gradient of ReLU."""
    node = group.nodes[0]
    users = [x for x in group.nodes if any(place_of(arg).holder is node for arg in x.args)]
    if unit.workspace.buffer(node) or node.shape[0] != 1 or [x.op for x in users] != ["select"]:
        return None
    condition, _, otherwise = (place_of(x).holder for x in users[0].args)
    if otherwise is node or condition not in group.nodes or condition.op != "lt" or literal(condition.args[0]) != 0:
        return None
    y = condition.args[1]
    holder, view, _ = place_of(y)
    alike = (y.dtype, y.layout, ir.product(y.shape)) == (node.dtype, node.layout, node.shape[1])
    return y if alike and view.is_contiguous and holder.op != "full" and holder not in group.nodes else None


def cycles_per_row(node: Node, geometry: Geometry) -> int:
    return estimate(ir.product(node.args[0].shape) * node.shape[1]) // (2 * geometry.lanes) + 1


def _is_outer(node: Node) -> bool:
    """Whether a product is a sum of outer products, one for each row: a weight's gradient."""
    a, split = node.args[0], node.attrs["split"]
    plain = is_plain(_runs(a, slice(split))) and not _runs(a, slice(split, None))
    summed = ir.joint_layout(x.layout for x in node.args) is not node.layout
    return summed and plain and not any(place_of(x).delay for x in node.args)


def can_share_sweep(group: Group, update: Group) -> bool:
    """Whether `group` multiplies by the transpose of a weight, and `update` changes just the weight and its state."""
    node, gradient = group.nodes[0], update.nodes[0]
    if {node.op, gradient.op} != {"product"} or not _is_outer(gradient) or node.shape[0] != 1:
        return False
    (a, b), (rows, columns) = node.args, gradient.shape
    weight, view, _ = place_of(b)
    written = {home(x) for x in update.nodes if x.op == "store"}
    if view != View((columns, rows), (1, columns)) or not is_plain(_runs(a, slice(None))) or 1 in view.shape:
        return False
    if node.layout is not ir.joint_layout(x.layout for x in gradient.args) or home(weight) not in written:
        return False
    made = set(map(home, group.nodes))
    apart = not any(home(x.holder) in made for x in update.places())
    apart &= sum(home(x.holder) in written for x in group.places()) == 1
    return apart and not any(x.op == "check" for x in group.nodes + update.nodes)


def product(unit: Unit, group: Group, stopped: Symbol | None = None, update: Group | None = None) -> Symbol:
    """An `update` that `can_share_sweep` follows. For one sample, it takes each row while that is in the cache."""
    node = group.nodes[0]
    (a, b), size, split = node.args, node.dtype.itemsize, node.attrs["split"]
    rows = ir.joint_layout([a.layout, b.layout])
    summed = rows is not node.layout
    batched = bool(b.layout) and not summed
    across, depth, right_depth = _runs(a, slice(split)), _runs(a, slice(split, None)), _runs(b, slice(-1))
    if b.op == "panels":
        right_depth = [(_count(depth), unit.buffer(b).type.shape[-1])]

    f = unit.function(STEP)
    frame, table, first, end, scratch, count = f.args
    height, terms = f.size(node.shape[0]), f.size(_count(depth) * (rows.rows if rows and summed else 1))
    if _is_outer(node):
        # One sample's gradient is an outer product, which the update computes as it sweeps the weights.
        with f.when(f.const(terms).eq(1)):
            body, columns = Map(unit, group, outer=True).body(), f.size(node.shape[1])
            cycles = estimate(node.shape[1]) * size // 32 * len(group.nodes) // 3 + 2
            f.call(threads.SPREAD, f.address(body), frame, table, 0, height, columns, cycles, count)
            f.ret()

    def nothing(f: Code, member: Value, row: Value) -> int:
        return 0

    right = _right(f, b, is_plain(depth))
    guard = _guard(unit, group) if right["right"] is Right.INNER and not (summed or batched) else None
    single = (end - first).eq(1)
    _launch(
        f,
        products.multiply(number_type(node.dtype)),
        left_rows=_fill(unit, across, size, nothing if summed else _start(a, rows, batched)),
        left_depth=_fill(unit, depth, size, _start(a, rows) if summed else nothing),
        right_depth=_fill(unit, right_depth, size, _start(b, rows if b.layout or summed else None, batched)),
        epilogue=Map(unit, group).body(),
        guard_rows=_fill(unit, [], size, _start(guard, rows)) if guard else 0,
        update=single.select(f.address(Map(unit, update, outer=True).body()), 0) if update else 0,
        stopped=stopped or 0,
        first=0 if batched else first * height,
        end=height if batched else end * height,
        first_member=first if batched else 0,
        end_member=end if batched else 1,
        columns=f.size(node.shape[1]),
        terms=terms,
        transposed=int(summed),
        trained=int(not summed and b.op == "read" and home(b) in unit.workspace.updated),
        **right,
    )
    if update:
        with f.when(~single):
            f.call(product(unit, update), frame, table, 0, 1, scratch, count)
    return f.finish("product")
