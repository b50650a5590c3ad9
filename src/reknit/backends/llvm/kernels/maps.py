"""The kernel of a fused group: one nest of loops over rows and static axes, with vectors along the innermost."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from reknit import ir
from reknit.backends.executable import IDENTITIES
from reknit.backends.llvm.fusion import REDUCTIONS, domain, reduced_axes, space
from reknit.backends.llvm.kernels import arithmetic
from reknit.backends.llvm.kernels.code import Row, Unit, estimate
from reknit.backends.llvm.library.memory import Status
from reknit.backends.llvm.library.threads import BODY
from reknit.backends.llvm.steps import Group
from reknit.backends.llvm.views import View, home, place_of
from reknit.backends.llvm.workspace import Buffer, number_type
from reknit.codegen.module import Symbol
from reknit.codegen.values import F64, I32, I64, Int, Value, minimum
from reknit.codegen.vectors import Chunk, chunks, fold, nonzero_positions, transposed
from reknit.ir import Node

#: Longer sums of float32 are accumulated in float64.
_SHORT_SUM = 2048
#: Skipping a shorter row saves less than finding it costs.
_LONG_ROW = 32
_ROWS_LISTED = 256


@dataclass(frozen=True)
class Access:
    """A walk through a buffer or, without one, through the numbers of the elements."""

    buffer: Buffer | None
    delay: int
    offset: ir.Dim
    strides: ir.Shape


@dataclass
class Axis:
    size: ir.Dim
    reduced: bool
    strides: dict[Access, ir.Dim]


Offsets = dict[Access, Int]


class Map:
    """With `outer`, a leading product of one term is computed in place from its two vectors, not read from a strip."""

    def __init__(self, unit: Unit, group: Group, outer: bool = False) -> None:
        self.unit, self.nodes = unit, group.nodes
        self.product = self.nodes[0] if self.nodes[0].op == "product" else None
        self.layout, self.shape = space(self.nodes[-1])
        self.reductions = [node for node in self.nodes if node.op in REDUCTIONS]
        #: The rows that the step is given: those of the result, where rows are reduced.
        self.rows = self.reductions[0].layout if self.reductions else self.layout
        self.loads: dict[tuple[Node, Node], Access] = {}
        self.stores: dict[Node, Access] = {}
        self.counter = Access(None, 0, 0, View.whole(self.shape).strides)
        self.factors = self._factors() if outer else []
        for node in self.nodes:
            self._find_accesses(node)
        counted = [self.counter] * any(node.op in ("iota", "random") for node in self.nodes)
        self.accesses = list(dict.fromkeys([*self.loads.values(), *self.stores.values(), *self.factors, *counted]))
        self.lanes = unit.workspace.target.vector_bytes // min(node.dtype.itemsize for node in self.nodes)
        self.work = sum(arithmetic.cycles(node.op) for node in self.nodes) / 2
        *self.outer, self.inner = self._axes()
        self.crossing = self._take_crossing()
        if isinstance(self.inner.size, ir.Size) and set(self.inner.strides.values()) - {0, 1}:
            self.lanes = 1
        elif (
            self.reductions and not self.inner.reduced and self.work < 8 and set(self.inner.strides.values()) <= {0, 1}
        ):
            self.lanes *= 4  # going down the rows, take several cache lines of each
        elif outer and self.work < 8:
            self.lanes *= 4  # or the loop would cost as much as the update

    # Planning

    def _access(self, node: Node, buffer: Buffer, view: View, delay: int = 0) -> Access:
        shape = domain(node).shape
        strides = tuple(stride for stride, n in zip(view.broadcast(shape).strides, shape) if n != 1)
        return Access(buffer, delay, view.offset, strides)

    def _find_accesses(self, node: Node) -> None:
        for x in () if node.op in ("product", "random") else node.args[: 1 if node.op == "store" else None]:
            holder, view, delay = place_of(x)
            if holder.op != "full" and (delay or holder not in self.nodes):
                self.loads[node, x] = self._access(node, self.unit.buffer(holder), view, delay)
        if buffer := self.unit.workspace.buffer(node):
            if node.op == "product":
                self.stores[node] = Access(buffer, 0, 0, self.counter.strides)
            else:
                place = (node.attrs["strides"], *node.attrs["starts"]) if node.op == "store" else None
                view = View(node.shape, *place) if place else View.whole(node.shape)
                self.stores[node] = self._access(node, buffer, view)

    def _factors(self) -> list[Access]:
        a, b = (place_of(x) for x in self.nodes[0].args)
        strides = (*View.whole(self.shape[:-1]).strides, 0), (*(0 for _ in self.shape[:-1]), 1)
        return [Access(self.unit.buffer(x.holder), 0, x.view.offset, walk) for x, walk in zip((a, b), strides)]

    def _axes(self) -> list[Axis]:
        """As few axes as possible, with the best one for vectors last."""
        flags = reduced_axes(self.reductions[0]) if self.reductions else [False] * len(self.shape)
        axes: list[Axis] = []
        for i, (size, reduced) in enumerate(zip(self.shape, flags)):
            axis = Axis(size, reduced, {access: access.strides[i] for access in self.accesses})
            apart = not axes or axes[-1].reduced != reduced or (self.product and i == len(self.shape) - 1)
            if not apart and all(axes[-1].strides[access] == size * axis.strides[access] for access in self.accesses):
                axis.size *= axes.pop().size
            axes.append(axis)
        if not axes:
            return [Axis(1, False, dict.fromkeys(self.accesses, 0))]
        best = axes[-1] if self.product else min(reversed(axes), key=self._cycles_per_element)
        return [*(axis for axis in axes if axis is not best), best]

    def _take_crossing(self) -> Axis | None:
        """For a plain transposition, the other axis of the squares that are turned in registers."""
        if len(self.nodes) > 1 or self.nodes[0].op not in ("keep", "store") or not self.loads or self._adds():
            return None
        for axis in self.outer:
            steps = [[x.strides[access] == 1 for access in self.accesses] for x in (axis, self.inner)]
            large = all(isinstance(x.size, int) and x.size >= self.lanes for x in (axis, self.inner))
            if large and sorted(steps) == [[False, True], [True, False]]:
                self.outer.remove(axis)
                return axis
        return None

    def _cycles_per_element(self, inner: Axis) -> float:
        strided = sum(stride not in (0, 1) for stride in inner.strides.values())
        size = max(estimate(inner.size), 1)
        vectors = -(-size // self.lanes)
        return strided + ((self.work + len(self.accesses)) * vectors + 8 * inner.reduced + 2) / size

    def step(self) -> Symbol:
        split = self._split()
        size = ir.product(axis.size for axis in (*self.outer[len(split) :], self.inner, self.crossing) if axis)
        rows = estimate(self.layout.extent) if self.layout and self.rows is not self.layout else 1
        cycles = round(estimate(size) * rows * self._cycles_per_element(self.inner)) + 2
        columns = self.inner.size if self._splits_columns() else 1
        return self.unit.spread(self.body(), ir.product(axis.size for axis in split), columns, cycles)

    def _is_plain_step(self) -> bool:
        """Whether all this does is `w -= rate * product`, which leaves the row of a zero activation as it is."""
        if [node.op for node in self.nodes] != ["product", "mul", "sub", "store"] or len(self.stores) > 1:
            return False
        _, change, new, store = self.nodes
        return new.args[1] is change and store.args[0] is new and new.args[0].attrs.get("storage") is home(store)

    def _adds(self) -> bool:
        return any(node.attrs.get("add") for node in self.nodes)

    def _splits_columns(self) -> bool:
        return not (self.inner.reduced or self._adds() or self.crossing)

    def _split(self) -> list[Axis]:
        """The leading axes that are numbered together with the rows, for threads and epilogues to take ranges of."""
        split: list[Axis] = []
        for axis in self.outer:
            enough = not self.product and estimate(ir.product(axis.size for axis in split)) >= 16
            if axis.reduced or enough or self._adds():
                break
            split.append(axis)
        return split

    # Code

    def body(self) -> Symbol:
        f = self.f = self.unit.function(BODY)
        first, end, left, right, strip, stride = f.args[2:]
        bounds = (left, right) if self._splits_columns() else (0, None)
        split = self._split()
        kept, reduced = ([axis for axis in self.outer[len(split) :] if axis.reduced == flag] for flag in (False, True))
        for item in self._items(first, end):
            index, start = item, {access: f.size(access.offset) for access in self.accesses}
            for axis in reversed(split):
                leading = axis is split[0] and not self.rows
                quotient = f.const(0) if leading else index.unsigned_quotient(f.size(axis.size))
                start, index = self._moved(start, axis, index - quotient * f.size(axis.size)), quotient
            row = Row(f, self.rows, index)
            self.strip = strip.to(number_type(self.nodes[0].dtype).pointer) + ((item - first) * stride - left)
            context = self._at(row) if self.rows is self.layout else {}
            for offsets in self._nest(start, kept):
                if self.reductions:
                    self._reduce(row, context, offsets, reduced, bounds)
                elif self.crossing:
                    self._transpose(context, offsets, self.crossing)
                else:
                    for chunk in self._chunks(*bounds):
                        self._compute(context, offsets, chunk)
        return f.finish("map")

    def _items(self, first: Value, end: Value) -> Iterator[Value]:
        f = self.f
        if not (self.factors and self._is_plain_step() and estimate(self.inner.size) >= _LONG_ROW):
            yield from f.range(first, end)
            return
        left, listed = self.factors[0], f.array(I64, _ROWS_LISTED)
        assert left.buffer
        activations = f.base(left.buffer) + f.size(left.offset)
        for start in f.range(first, end, _ROWS_LISTED):
            for i in f.range(0, nonzero_positions(f, activations, start, minimum(start + _ROWS_LISTED, end), listed)):
                yield listed[i]

    def _moved(self, offsets: Offsets, axis: Axis, index: Int) -> Offsets:
        steps = {access: self.f.size(stride) for access, stride in axis.strides.items() if stride != 0}
        return {
            access: offset + index * steps[access] if access in steps else offset for access, offset in offsets.items()
        }

    def _nest(self, offsets: Offsets, axes: Sequence[Axis]) -> Iterator[Offsets]:
        if not axes:
            yield offsets
            return
        size = axes[0].size
        window = axes[0].reduced and isinstance(size, int) and size <= 3 and len(axes) <= 2 and self.work <= 2
        for index in range(estimate(size)) if window else self.f.range(0, self.f.size(size)):  # unrolled, or a loop
            yield from self._nest(self._moved(offsets, axes[0], index), axes[1:])

    def _chunks(self, left: Int = 0, right: Int | None = None) -> Iterator[Chunk]:
        size = self.f.size(self.inner.size)
        if self.lanes == 1:
            return (Chunk(self.f, i, 1, 1) for i in self.f.range(left, size if right is None else right))
        return chunks(self.f, size, self.lanes, left, right)

    def _at(self, row: Row) -> dict[Any, Value]:
        """What is the same all through a row: its start in each buffer, and some scalars."""
        f = self.f
        found: dict[Any, Value] = {}
        for access in self.accesses:
            if access.buffer:
                found[access] = f.base(access.buffer) if access in self.factors else row.of(access.buffer, access.delay)
        for node in self.nodes:
            if node.op == "random":
                key, start = (
                    f.const(x.attrs["value"], F64) if x.op == "full" else row.start(x).load() for x in node.args
                )
                found[node] = arithmetic.row_seed(key.to(I64), row.member, row.time)
                found[node, "start"] = start.to(I64)
            elif node.op == "position":
                found[node] = row.time if node.layout and node.layout.batch else row.member
            elif node.op == "lengths":
                found[node] = f.length(next(node.attrs["size"].layouts()), row.member)
            elif node.op == "size":
                found[node] = f.const(f.size(node.attrs["size"]))
        return found

    def _compute(self, context: dict[Any, Value], offsets: Offsets, chunk: Chunk) -> dict[Node, Value]:
        """Emits all loads before any store, since a store may replace an operand."""
        f = self.f
        values: dict[Any, Value] = {}

        def walk(access: Access) -> tuple[Value, Int]:
            return context[access] + offsets[access], f.size(self.inner.strides[access])

        def load(access: Access) -> Value:
            if access not in values:
                values[access] = chunk.load(*walk(access))
            return values[access]

        def operand(node: Node, x: Node) -> Value:
            if x.op == "full":
                return f.const(x.attrs["value"], number_type(x.dtype).vector(chunk.lanes))
            return load(self.loads[node, x]) if (node, x) in self.loads else values[place_of(x).holder]

        def element() -> Value:
            along = f.steps(I64.vector(chunk.lanes)) + f.const(chunk.start).splat(chunk.lanes)
            stride, offset = (
                f.const(x).splat(chunk.lanes) for x in (f.size(self.inner.strides[self.counter]), offsets[self.counter])
            )
            return along * stride + offset

        for node in self.nodes:
            type = number_type(node.dtype)
            if node.op == "product":
                values[node] = load(self.factors[0]) * load(self.factors[1]) if self.factors else chunk.load(self.strip)
            elif node.op == "random":
                seed, start = (context[key].splat(chunk.lanes) for key in (node, (node, "start")))
                values[node] = arithmetic.uniform(seed, (element() + start).to(I32), type)
            elif node.op == "iota":
                values[node] = element().to(type)
            elif node in context:
                values[node] = context[node].to(type).splat(chunk.lanes)
            elif node.op in ir.ELEMENTWISE - {"check"}:
                values[node] = arithmetic.apply(f, node.op, type, *(operand(node, x) for x in node.args))
            else:
                values[node] = arithmetic.number(operand(node, node.args[0]), type)
            if node.op == "check":
                self.unit.messages.append(node.attrs["message"])
                failed = ~chunk.only(arithmetic.truth(operand(node, node.args[1])), 1)
                f.fail(failed.any(), len(Status) + len(self.unit.messages) - 1)
        for node, access in self.stores.items():
            if node.op not in REDUCTIONS:
                value = arithmetic.number(values[node], number_type(node.dtype))
                start, stride = walk(access)
                chunk.store(start, value + chunk.load(start, stride) if node.attrs.get("add") else value, stride)
        return values

    def _transpose(self, context: dict[Any, Value], offsets: Offsets, crossing: Axis) -> None:
        """The last squares overlap the ones before them, so that all are whole."""
        f, lanes, (source, target) = self.f, self.lanes, self.accesses
        across, down = (crossing, self.inner) if crossing.strides[source] == 1 else (self.inner, crossing)
        for i in f.range(0, f.size(across.size), lanes):
            for j in f.range(0, f.size(down.size), lanes):
                corner = self._moved(offsets, across, minimum(i, f.size(across.size) - lanes))
                corner = self._moved(corner, down, minimum(j, f.size(down.size) - lanes))
                first, place = (context[access] + corner[access] for access in (source, target))
                square = [(first + n * f.size(down.strides[source])).load(lanes) for n in range(lanes)]
                for n, line in enumerate(transposed(square)):
                    (place + n * f.size(across.strides[target])).store(line)

    def _reduced_rows(self, row: Row, context: dict[Any, Value]) -> Iterator[dict[Any, Value]]:
        f = self.f
        if self.rows is self.layout:
            yield context
        elif self.rows and self.layout:
            for time in f.range(0, f.length(self.layout, row.member)):
                yield self._at(f.frame_of(self.layout, row.member, time))
        else:
            yield from map(self._at, f.rows(self.layout))

    def _reduce(self, row: Row, context: dict[Any, Value], start: Offsets, axes: list[Axis], bounds: Any) -> None:
        f, across = self.f, self.inner.reduced
        count = ir.product(axis.size for axis in [*axes, *[self.inner] * across])
        long = self.rows is not self.layout or isinstance(count, ir.Size) or count > _SHORT_SUM * self.lanes**across
        size = self.inner.size
        lanes = min(self.lanes, 1 << (size - 1).bit_length()) if isinstance(size, int) and size else self.lanes
        for kept in [None] if across else self._chunks(*bounds):
            totals = {}
            for node in self.reductions:
                type = F64 if long and node.attrs["kind"] == "sum" else number_type(node.dtype)
                totals[node] = f.var(f.const(IDENTITIES[node.attrs["kind"]], type.vector(lanes)))
            for inner_context in self._reduced_rows(row, context):
                for offsets in self._nest(start, axes):
                    for chunk in [kept] if kept else self._chunks():
                        values = self._compute(inner_context, offsets, chunk)
                        for node, total in totals.items():
                            kind = node.attrs["kind"]
                            term = chunk.only(values[node], IDENTITIES[kind]) if across else values[node]
                            total.value = arithmetic.COMBINE[kind](total.value, term.to(total.element))
            for node, total in totals.items():
                access, type = self.stores[node], number_type(node.dtype)
                place = row.of(self.unit.buffer(node)) + start[access]
                if kept:
                    kept.store(place, total.value.to(type), f.size(self.inner.strides[access]))
                else:
                    place.store(fold(total.value, arithmetic.COMBINE[node.attrs["kind"]]).to(type))
