"""The inner loops of the matrix product: register tiles, and the packing of the right operand.

An operand is addressed through tables. The element (i, k) of the left one is at `rows[i] + depth[k]`, and row `k` of
the right one starts at `depth[DEPTH + k]`. So windows, transposes, shifts and the user's order all cost no copy.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from reknit.codegen.module import Function, Module, Symbol
from reknit.codegen.target import Target
from reknit.codegen.values import BOOL, I64, PTR, VOID, Ty, Value, ceil_div, maximum, minimum
from reknit.codegen.vectors import Chunk, chunks, nonzero_positions, transposed, unzip

#: The most terms that one call of a tile sums.
MOST_DEPTH = 512
#: Words between the two halves of the depth table. Tables are filled by whole vectors, so they have spare words.
DEPTH = MOST_DEPTH + 8
MOST_ROWS = 8
MOST_INNER_COLUMNS = 256


@dataclass(frozen=True)
class Geometry:
    """The sizes of the tiles for one float type on one processor."""

    type: Ty
    target: Target

    @property
    def lanes(self) -> int:
        return self.target.vector_bytes // self.type.bytes

    @property
    def vectors(self) -> int:
        return self.target.registers // 8

    @property
    def panel(self) -> int:
        """The number of columns that are packed together."""
        return self.vectors * self.lanes

    def rows(self, vectors: int) -> int:
        """The tallest tile of this width. One or two rows need several panels to keep the multipliers busy."""
        if vectors > self.vectors:
            return 2 if vectors == 2 * self.vectors else 1
        return min(MOST_ROWS, (self.target.registers - vectors - 2) // vectors)


def tile(module: Module, geometry: Geometry, rows: int, vectors: int) -> Symbol:
    """tile(rows, depth, terms, offset of the panel, distance to the next, c, its row stride, whether to add to c)"""
    type, lanes = geometry.type, geometry.lanes
    f = Function(module, VOID, I64.pointer, I64.pointer, I64, I64, I64, type.pointer, I64, BOOL)
    row_table, depth, terms, origin, gap, c, stride, add = f.args
    places = [(i, j) for i in range(rows) for j in range(vectors)]
    sums = {place: f.var(f.const(0, type.vector(lanes))) for place in places}

    def results() -> Iterator[tuple[Value, Value]]:
        lines = list(itertools.accumulate([stride] * (rows - 1), initial=c))
        return ((lines[i] + j * lanes, sums[i, j]) for i, j in places)

    with f.when(add):
        for place, total in results():
            total.value = place.load(lanes)
    starts = [row_table[i].to(PTR) for i in range(rows)]
    for k in f.range(0, terms):
        panels = [
            (depth[k + DEPTH].to(PTR) + origin + gap * n).to(type.pointer)
            for n in range(ceil_div(vectors, geometry.vectors))
        ]
        right = [(panels[j // geometry.vectors] + j % geometry.vectors * lanes).load(lanes) for j in range(vectors)]
        offset = depth[k]
        for i, start in enumerate(starts):
            left = (start + offset).to(type.pointer).load().splat(lanes)
            for j in range(vectors):
                sums[i, j].value = left.math("fmuladd", right[j], sums[i, j].value)
    for place, total in results():
        place.store(total.value)
    return module.define(f, f"tile{rows}x{vectors}")


def inner_products(module: Module, geometry: Geometry) -> Symbol:
    """inner(x, b, bytes between its columns, terms, columns, c, guard): one row times columns that are contiguous.

    If there is a `guard`, the elements of c for which it holds a zero are left out.
    """
    type, lanes = geometry.type, geometry.lanes
    f = Function(module, VOID, type.pointer, PTR, I64, I64, I64, type.pointer, type.pointer)
    x, b, stride, terms, columns, c, guard = f.args
    group = min(lanes, 8)
    listed, count = f.array(I64, MOST_INNER_COLUMNS + group), f.var(columns)
    some, every = f.either(guard.to(I64).ne(0))
    with some:
        count.value = nonzero_positions(f, guard, 0, columns, listed)
    with every:
        for first in f.range(0, columns, group):
            (listed + first).store(f.steps(I64.vector(group)) + first.splat(group))
    (listed + count.value).store(listed[maximum(count.value - 1, 0)].splat(group))
    for first in f.range(0, count.value, group):
        starts = [(b + listed[first + j] * stride).to(type.pointer) for j in range(group)]
        sums = [f.var(f.const(0, type.vector(lanes))) for _ in starts]
        for chunk in chunks(f, terms, lanes):
            left = chunk.load(x)
            for start, total in zip(starts, sums):
                total.value = left.math("fmuladd", chunk.load(start), total.value)
        totals = [total.value for total in sums]
        for _ in range(lanes.bit_length() - 1):
            pairs = map(unzip, totals[::2], totals[1::2] or totals)
            totals = [evens + odds for evens, odds in pairs]
        for j in range(group):
            c[listed[first + j]] = totals[0].lane(j)
    return module.define(f, "inner")


def _packer(module: Module, geometry: Geometry) -> tuple[Function, list[Value]]:
    """pack(rows of b, terms, first column, columns, bytes between columns, panels, elements between panels)"""
    f = Function(module, VOID, I64.pointer, I64, I64, I64, I64, geometry.type.pointer, I64)
    return f, f.args


def _place(geometry: Geometry, panels: Value, gap: Value, k: Value, column: Value | int) -> Value:
    return panels + column // geometry.panel * gap + k * geometry.panel + column % geometry.panel


def pack_rows(module: Module, geometry: Geometry) -> Symbol:
    f, (rows, terms, first, columns, _, panels, gap) = _packer(module, geometry)
    whole = columns & -geometry.panel
    for k in f.range(0, terms):
        row, place = rows[k].to(geometry.type.pointer) + first, f.var(panels + k * geometry.panel)
        for column in f.range(0, whole, geometry.panel):
            for at in range(0, geometry.panel, geometry.lanes):
                (place.value + at).store((row + column + at).load(geometry.lanes))
            place.value += gap
        for chunk in chunks(f, columns - whole, geometry.lanes):
            (place.value + chunk.start).store(chunk.load(row + whole))
    return module.define(f, "pack_rows")


def pack_columns(module: Module, geometry: Geometry) -> Symbol:
    """It fills whole squares, so up to `lanes - 1` rows past the last of each panel."""
    f, (rows, terms, first, columns, stride, panels, gap) = _packer(module, geometry)
    lanes = geometry.lanes
    for column in f.range(0, columns, lanes):
        for k in f.range(0, terms, lanes):
            chunk = Chunk(f, k, terms - k, lanes)
            starts = [rows[0].to(PTR) + (first + minimum(column + j, columns - 1)) * stride for j in range(lanes)]
            place = _place(geometry, panels, gap, k, column)
            for i, row in enumerate(transposed([chunk.load(start.to(panels.type)) for start in starts])):
                (place + i * geometry.panel).store(row)
    return module.define(f, "pack_columns")
