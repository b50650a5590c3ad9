"""The matrix product: splits it among threads and into blocks that fit the caches, and runs the tiles.

A finished strip of the result is handed to the product's epilogue while it is still in the cache. The order of each sum
depends only on the sizes, not on the number of threads.
"""

import enum
import itertools
from typing import Any

from reknit.backends.llvm.library import tiles
from reknit.backends.llvm.library.threads import GRAIN, PARALLEL, SCRATCH_BYTES, TASK, share
from reknit.backends.llvm.library.tiles import DEPTH, MOST_DEPTH, MOST_INNER_COLUMNS, MOST_ROWS, Geometry
from reknit.codegen.module import Function, Module, Record, Symbol
from reknit.codegen.values import I32, I64, PTR, VOID, Ty, Value, ceil_div, maximum, minimum


class Right(enum.IntEnum):
    """How the right operand lies in memory."""

    ROWS = 0  # contiguous rows, after which whole vectors may be read
    TIGHT_ROWS = 1  # contiguous rows in the user's memory
    COLUMNS = 2  # contiguous columns, `stride` bytes apart
    INNER = 3  # the same, where the rows of the left operand are contiguous too
    PANELS = 4  # packed ahead, in panels `stride` bytes apart


#: fill(frame, table, batch member, first, end, out) writes the byte offsets of some indices along one axis.
FILL = (I64.pointer, I32.pointer, I64, I64, I64, I64.pointer)
#: Rows `first` to `end` of a product, for each member from `first_member` to `end_member`.
PRODUCT = Record(
    frame=PTR,
    table=PTR,
    left_rows=PTR,
    left_depth=PTR,
    right_depth=PTR,
    epilogue=PTR,
    guard_rows=PTR,  # if not null, the rows of a matrix whose zeros mark results that the epilogue will not use
    update=PTR,  # if not null, a BODY that changes the columns of an INNER operand, once they have been read
    stopped=PTR,  # if not null, stopped(frame, scratch, cycles since the last time) tells a long product to give up
    first=I64,
    end=I64,
    columns=I64,
    terms=I64,
    first_member=I64,
    end_member=I64,
    right=I64,
    stride=I64,
    panels=PTR,
    transposed=I64,  # whether the terms of a left row lie far apart
    trained=I64,  # whether the program updates the right operand
    halves=PTR,  # if not null, the members are the halves of the depth, and their sums go here
)

#: The caller's scratch is followed by so much room for partial sums.
HALVES_BYTES = 1 << 20

_STRIP = 24  # rows: a multiple of every tile's height
_TABLE_BYTES = 16 << 10
_PACKED_BYTES = 272 << 10
_RESULT_BYTES = SCRATCH_BYTES - _TABLE_BYTES - _PACKED_BYTES
_CACHED_BYTES = 1 << 20
_SWEPT_BYTES = 512 << 10
_INNER_ROWS = 3
#: The rows of a large matrix that are read side by side. More would evict each other if they are 2^n bytes apart.
_STREAMS = 8
#: Threads that split so many rows can each afford to pack all of the right operand, and write no cache line in common.
_MANY_ROWS = 128
#: A block of fewer multiplications than this ends too soon to be worth stopping.
_LONG = 10**9


def multiply(type: Ty) -> Symbol:
    """multiply(product, scratch, threads)"""
    return Symbol(f"reknit_multiply_{type.suffix}", VOID, (PTR, PTR, I64))


def prepack(type: Ty) -> Symbol:
    """prepack(product, scratch, threads) copies the right operand to `panels`, each of `packed_depth` rows."""
    return Symbol(f"reknit_prepack_{type.suffix}", VOID, (PTR, PTR, I64))


def packed_depth(geometry: Geometry, terms: Any) -> Any:
    return ceil_div(terms, geometry.lanes) * geometry.lanes


def _even(total: Value, most: Value, unit: int = 1) -> Value:
    """The size of the fewest equal blocks, of at most `most`, that cover `total`."""
    blocks = maximum(ceil_div(total, most), 1)
    size: Value = (maximum(ceil_div(total, blocks), 1) + (unit - 1)) & -unit
    return size


class _Library:
    def __init__(self, module: Module, geometry: Geometry) -> None:
        self.module, self.geometry, self.type = module, geometry, geometry.type
        heights = {width: geometry.rows(width) for width in range(1, 4 * geometry.vectors + 1)}
        shapes = [(rows + 1, width) for width, height in heights.items() for rows in range(height)]
        self.tiles = module.table("tiles", PTR, [tiles.tile(module, geometry, *shape) for shape in shapes])
        #: For each width, where its tiles end in that table.
        self.ends = module.table("ends", I64, list(itertools.accumulate(heights.values(), initial=0)))
        self.inner = tiles.inner_products(module, geometry)
        self.packers = tiles.pack_rows(module, geometry), tiles.pack_columns(module, geometry)

    def pack(self, f: Function, product: Value, *args: Value) -> None:
        job = PRODUCT.at(product)
        rows, terms, first, columns, panels, gap = args
        packer = (job.right < Right.COLUMNS).select(*map(f.address, self.packers))
        f.call_pointer(packer, VOID, rows, terms, first, columns, job.stride, panels, gap)

    def drop_zeros(self, f: Function, row: Value, depth: Value, count: Value) -> Value:
        """Takes the terms in which one row is zero out of the tables, and gives the number of the others."""
        kept = f.var(0)
        for k in f.range(0, count):
            offset = depth[k]
            depth[kept.value], depth[kept.value + DEPTH] = offset, depth[k + DEPTH]
            kept.value += (row + offset).to(self.type.pointer).load().ne(0).to(I64)
        return kept.load()

    def half(self, product: Value, member: Value | int, row: Value) -> Value:
        """One row of the sums over half of the depth."""
        job = PRODUCT.at(product)
        index = member * (job.end - job.first) + (row - job.first)
        return job.halves.to(self.type.pointer) + index * packed_depth(self.geometry, job.columns)  # type: ignore[no-any-return]

    def join_part(self) -> Symbol:
        g = self.geometry
        f = Function(self.module, VOID, *TASK)
        product, part, parts, scratch = f.args
        job, sums = PRODUCT.at(product), scratch.to(self.type.pointer)
        left, right = share(0, job.columns, part, parts, g.lanes)
        stride = packed_depth(g, right - left)
        for row in f.range(job.first, job.end):
            first, second = (self.half(product, member, row) + left for member in range(2))
            for at in f.range(0, stride, g.lanes):
                (sums + (row - job.first) * stride + at).store((first + at).load(g.lanes) + (second + at).load(g.lanes))
        with f.when(left < right):
            f.call_pointer(job.epilogue, VOID, job.frame, job.table, job.first, job.end, left, right, sums, stride)
        return self.module.define(f, "join_part")

    def strip(self) -> Symbol:
        """strip(rows, depth, terms, offset of the first panel, distance to the next, c, columns, height, add)"""
        g = self.geometry
        f = Function(self.module, VOID, PTR, PTR, I64, I64, I64, self.type.pointer, I64, I64, I64)
        rows, depth, terms, origin, gap, c, columns, height, add = f.args
        column, offset = f.var(0), f.var(origin)
        for _ in f.while_(lambda: column.value < columns):
            left = (columns - column.value) // g.lanes
            panels = height.eq(1).select(4, (height.eq(2) & (left >= 2 * g.vectors)).select(2, 1))
            width = minimum(left, panels * g.vectors)
            first, row = f.data(self.ends)[width - 1], f.var(0)
            most = f.data(self.ends)[width] - first
            for _ in f.forever():
                rest = height - row.value
                f.break_if(rest <= 0)
                take = (rest <= most).select(rest, minimum(most, (rest + 1) >> 1))
                tile = f.data(self.tiles)[first + take - 1]
                place = c + row.value * columns + column.value
                f.call_pointer(
                    tile, VOID, rows + 8 * row.value, depth, terms, offset.value, gap, place, columns, add.ne(0)
                )
                row.value += take
            column.value += width * g.lanes
            offset.value += gap * panels
        return self.module.define(f, "strip")

    def block(self) -> Symbol:
        """block(product, member, first row, end, first column, end, scratch)"""
        g, size, strip = self.geometry, self.type.bytes, self.strip()
        f = Function(self.module, VOID, PTR, I64, I64, I64, I64, I64, PTR)
        product, member, top, bottom, left, right, scratch = f.args
        job = PRODUCT.at(product)
        depth = scratch.to(I64.pointer)
        rows, packed = depth + 2 * DEPTH, (scratch + _TABLE_BYTES).to(self.type.pointer)
        result = packed + _PACKED_BYTES // size
        halved = job.halves.to(I64).ne(0)
        skipped = halved.select(member * (job.terms >> 1), 0)
        height, terms = bottom - top, (halved & member.eq(0)).select(job.terms >> 1, job.terms - skipped)

        def fill(function: Value, first: Value | int, count: Value | int, out: Value) -> None:
            f.call_pointer(function, VOID, job.frame, job.table, member, first, first + count, out)

        def finish(row: Value, count: Value | int, column: Value, width: Value, c: Value, stride: Value) -> None:
            partial, complete = f.either(halved)
            with partial:
                for i in f.range(0, count):
                    f.copy(self.half(product, member, row + i) + column, c + i * stride, width)
            with complete:
                first = member * job.end + row
                bounds = first, first + count, column, column + width
                f.call_pointer(job.epilogue, VOID, job.frame, job.table, *bounds, c, stride)

        with f.when(job.right.eq(Right.INNER) & (job.end - job.first <= _INNER_ROWS)):
            fill(job.left_rows, top, height, rows)
            fill(job.left_depth, 0, 1, depth)
            fill(job.right_depth, 0, 1, depth + DEPTH)
            guarded, guards = job.guard_rows.to(I64).ne(0), rows + _STRIP
            with f.when(guarded):
                fill(job.guard_rows, top, height, guards)
            cached = minimum(maximum(_SWEPT_BYTES // size // maximum(terms, 1) & -8, 8), MOST_INNER_COLUMNS)
            for column in f.range(left, right, cached):
                width = minimum(right - column, cached)
                for i in f.range(0, height):
                    x, b = (rows[i] + depth[0]).to(result.type), (depth[DEPTH] + column * job.stride).to(PTR)
                    guard = guarded.select(guards[i] + column * size, 0).to(result.type)
                    f.call(self.inner, x, b, job.stride, terms, width, result, guard)
                    finish(top + i, 1, column, width, result, width)
                with f.when(job.update.to(I64).ne(0)):
                    bounds = column, column + width, 0, terms
                    f.call_pointer(job.update, VOID, job.frame, job.table, *bounds, f.const(0, PTR), 0)
            f.ret()

        # Packing pays once the copy is used by several tiles. A few rows times a large matrix just read it in order.
        plain, ahead = job.right.eq(Right.ROWS), job.right.eq(Right.PANELS)
        streaming = plain & (height <= g.rows(g.vectors)) & (terms * job.columns > _CACHED_BYTES // size)
        in_place = ahead | (plain & ((height <= 2 * g.rows(g.vectors)) | (job.columns <= g.panel)))
        # A narrow panel does too little work on each line of a transposed operand to fetch it from beyond L1.
        deep = (height > 4 * _STRIP) & (job.transposed.eq(0) if g.panel * size <= 64 else True)
        step = _even(terms, (in_place | deep).select(MOST_DEPTH, MOST_DEPTH // 4))
        fitting = minimum(_PACKED_BYTES // size // packed_depth(g, step), 2048 // size) & -g.panel
        span = _even(right - left, streaming.select(_RESULT_BYTES // size // MOST_ROWS & -g.panel, fitting), g.panel)
        single = step >= terms
        stoppable = (height * terms * (right - left) > _LONG) & job.stopped.to(I64).ne(0)
        tallest = single.select(height, maximum(_RESULT_BYTES // size // span // _STRIP, 1) * _STRIP)
        gap = ahead.select(job.stride, in_place.select(g.panel * size, packed_depth(g, step) * (g.panel * size)))
        for column in f.range(left, right, span):
            width = minimum(span, right - column)
            stride = (width + (g.lanes - 1)) & -g.lanes
            origin = ahead.select(column // g.panel * gap, in_place.select(column * size, 0))
            for upper in f.range(top, bottom, tallest):
                lower = minimum(upper + tallest, bottom)
                for k in f.range(0, maximum(terms, 1), step):
                    count = minimum(step, terms - k)
                    fill(job.left_depth, skipped + k, count, depth)
                    fill(job.right_depth, skipped + k, count, depth + DEPTH)
                    with f.when(~in_place):
                        self.pack(f, product, depth + DEPTH, count, column, width, packed, gap // size)
                        for i in f.range(0, count, 8):
                            offsets = (f.steps(I64.vector(8)) + i.splat(8)) * (g.panel * size)
                            (depth + DEPTH + i).store(packed.to(I64).splat(8) + offsets)
                    for row in f.range(upper, lower, _STRIP):
                        tall = minimum(_STRIP, lower - row)
                        c = result + single.select(0, (row - upper) * stride)
                        fill(job.left_rows, row, tall, rows)
                        used, burst = f.var(count), streaming.select(_STREAMS, MOST_DEPTH)
                        with f.when(streaming & (job.end - job.first).eq(1)):
                            used.value = self.drop_zeros(f, rows[0], depth, count)
                        for i in f.range(0, maximum(used.value, 1), burst):
                            some = minimum(burst, used.value - i)
                            f.call(strip, rows, depth + i, some, origin, gap, c, stride, tall, k + i)
                        with f.when(k + step >= terms):
                            finish(row, tall, column, width, c, stride)
                        with f.when(stoppable):
                            work = tall * count * width // g.lanes
                            with f.when(f.call_pointer(job.stopped, I64, job.frame, scratch, work).ne(0)):
                                f.ret()
        return self.module.define(f, "block")

    def multiply_part(self) -> Symbol:
        g, block = self.geometry, self.block()
        f = Function(self.module, VOID, *TASK)
        product, part, parts, scratch = f.args
        job = PRODUCT.at(product)
        with f.when(job.halves.to(I64).ne(0) & (parts > 1)):
            left, right = share(0, job.columns, part % (parts >> 1), parts >> 1, g.lanes)
            f.call(block, product, part // (parts >> 1), job.first, job.end, left, right, scratch)
            f.ret()
        bounds = [(job.first_member, job.end_member), (job.first, job.end), (f.const(0), job.columns)]
        variables = [(f.var(low), f.var(high)) for low, high in bounds]
        members, rows = (high - low for low, high in bounds[:2])
        chosen = (members > 1).select(0, (rows >= minimum(job.columns, _MANY_ROWS)).select(1, 2))
        units = [1, 1, job.right.eq(Right.PANELS).select(g.panel, g.lanes)]
        for axis, ((low, high), unit) in enumerate(zip(variables, units)):
            with f.when((parts > 1) & chosen.eq(axis)):
                low.value, high.value = share(low.value, high.value, part, parts, unit)
        first, end, *area = (x.value for pair in variables for x in pair)
        with f.when(area[0] < area[1]):
            for member in f.range(first, end):
                f.call(block, product, member, *area, scratch)
        return self.module.define(f, "multiply_part")

    def prepack_part(self) -> Symbol:
        g = self.geometry
        f = Function(self.module, VOID, *TASK)
        product, part, parts, scratch = f.args
        job, rows = PRODUCT.at(product), scratch.to(I64.pointer)
        left, right = share(0, job.columns, part, parts, g.panel)
        depth = packed_depth(g, job.terms)
        for k in f.range(0, job.terms, MOST_DEPTH):
            count = minimum(MOST_DEPTH, job.terms - k)
            f.call_pointer(job.right_depth, VOID, job.frame, job.table, 0, k, k + count, rows)
            panels = job.panels.to(self.type.pointer) + left * depth + k * g.panel
            self.pack(f, product, rows, count, left, right - left, panels, f.const(depth * g.panel))
        return self.module.define(f, "prepack_part")

    def parts(self, product: Value, threads: Value) -> Any:
        job = PRODUCT.at(product)
        # With few rows or terms the cost is that of moving the operands.
        rows = (job.end_member - job.first_member) * (job.end - job.first + 3)
        return minimum(threads, rows * (job.terms + 4) * ceil_div(job.columns, self.geometry.lanes) // (2 * GRAIN))

    def define_multiply(self) -> None:
        """Threads update and transpose a weight by rows. To keep each row in one core's cache, a small batch takes
        it by rows too: as two halves of the depth, on any number of threads, so that the bits are the same."""
        f, task = Function.like(self.module, multiply(self.type)), self.multiply_part()
        product, scratch, threads = f.args
        job, parts = PRODUCT.at(product), self.parts(product, threads)
        rows, job.halves = job.end - job.first, 0
        fits = 2 * rows * packed_depth(self.geometry, job.columns) * self.type.bytes <= HALVES_BYTES
        large = (job.terms >= 2 * _MANY_ROWS) & (self.parts(product, f.const(2)) > 1)
        with f.when(job.trained.ne(0) & (rows < _MANY_ROWS) & fits & large):
            job.halves, job.end_member = scratch + SCRATCH_BYTES, 2
            f.call(PARALLEL, f.address(task), product, parts & -2, scratch)
            f.call(PARALLEL, f.address(self.join_part()), product, parts, scratch)
            f.ret()
        f.call(PARALLEL, f.address(task), product, parts, scratch)
        f.define(multiply(self.type))

    def define_prepack(self) -> None:
        f = Function.like(self.module, prepack(self.type))
        product, scratch, threads = f.args
        f.call(PARALLEL, f.address(self.prepack_part()), product, self.parts(product, threads), scratch)
        f.define(prepack(self.type))


def define(module: Module, geometry: Geometry) -> None:
    library = _Library(module, geometry)
    library.define_multiply()
    library.define_prepack()
