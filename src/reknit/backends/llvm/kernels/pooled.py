"""The two gradients of a convolution whose result is max pooled, which skip the zeros that pooling leaves.

Both add multiples of rows: a window of the operand to a map's row of the kernel, or that row to the window.

    pooled_kernel(x, y)             (maps, *sizes, channels)
    pooled_transpose(y, kernel)     (*space, channels), from a kernel that is (maps, *sizes, channels)
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from reknit import ir
from reknit.backends.llvm.kernels.code import Code, Row, Unit
from reknit.backends.llvm.kernels.moves import add_multiples, by_rows
from reknit.backends.llvm.library.threads import BODY
from reknit.backends.llvm.views import View
from reknit.codegen.module import Symbol
from reknit.codegen.values import BOOL, I32, I64, Value, minimum
from reknit.codegen.vectors import Chunk
from reknit.ir import Node

#: Positions whose windows stay in the cache while each map takes its own from them.
_BLOCK = 256
_MAPS_PER_ITEM = 8


class _Piece(NamedTuple):
    """One vector of a window: where it is in the operand, and in a row of the kernel."""

    in_window: int
    in_row: int
    length: int


def _offsets(shape: Any, strides: Any) -> list[int]:
    return [int(np.dot(index, strides)) for index in np.ndindex(*shape)]


class _Geometry:
    def __init__(self, unit: Unit, node: Node, x: Any, y: Any, kernel: Any) -> None:
        rank, target = len(x) - 1, unit.workspace.target
        self.maps, self.row, self.positions = y[-1], math.prod(kernel[1:]), math.prod(y[:-1])
        self.lanes = target.vector_bytes // node.dtype.itemsize
        view = View.whole(x).windows((*y[:-1], *kernel[1:]), node.attrs["strides"], node.attrs["dilations"])
        self.windows = unit.module.table("windows", I32, _offsets(y[:-1], view.strides[:rank]))
        run = kernel[-2] * kernel[-1]
        pieces = [
            _Piece(start + at, i * run + at, min(self.lanes, run - at))
            for i, start in enumerate(_offsets(kernel[1:-2], view.strides[rank : 2 * rank - 1]))
            for at in range(0, run, self.lanes)
        ]
        size = math.ceil(len(pieces) / math.ceil(len(pieces) / (target.registers * 3 // 4)))
        #: As many pieces as the registers can sum at once.
        self.passes = [pieces[i : i + size] for i in range(0, len(pieces), size)]
        self.cycles = self.positions * self.maps * len(pieces) // 4


def _ones(f: Code, word: Value) -> Iterator[Value]:
    """The places of the bits that are set."""
    left = f.var(word)
    for _ in f.while_(lambda: left.value.ne(0)):
        place = f.intrinsic("cttz.i64", I64, left.value, f.const(1, BOOL))
        left.value &= left.value - 1
        yield place


def _kernel(unit: Unit, node: Node) -> Symbol:
    x, y = node.args
    g, f = _Geometry(unit, node, x.shape, y.shape, node.shape), unit.function(BODY)
    first, end = (minimum(bound * _MAPS_PER_ITEM, g.maps) for bound in f.args[2:4])
    result, marks = f.base(unit.buffer(node)), f.array(I64, _BLOCK // 64 * _MAPS_PER_ITEM)
    f.zero(result + first * g.row, (end - first) * g.row)

    def terms(operand: Value, slopes: Value, start: Value, stop: Value, lane: Value) -> Iterator[tuple[Value, Value]]:
        for base in f.range(start, stop, 64):
            for bit in _ones(f, marks[((base - start) >> 6) * _MAPS_PER_ITEM + lane]):
                yield slopes[(base + bit) * g.maps + lane], operand + f.data(g.windows)[base + bit]

    for row in f.rows(y.layout):
        for start in f.range(0, g.positions, _BLOCK):
            stop = f.const(minimum(start + _BLOCK, g.positions))
            for group in f.range(first, end, _MAPS_PER_ITEM):
                maps, slopes = minimum(end - group, _MAPS_PER_ITEM), row.start(y) + group
                for base in f.range(start, stop, 64):
                    words, bit = (f.var(f.const(n, I64.vector(_MAPS_PER_ITEM))) for n in (0, 1))
                    for position in f.range(base, minimum(base + 64, stop)):
                        used = Chunk(f, position * g.maps, maps, _MAPS_PER_ITEM).load(slopes).ne(0)
                        words.value = used.select(words.value | bit.value, words.value)
                        bit.value += bit.value
                    (marks + ((base - start) >> 6) * _MAPS_PER_ITEM).store(words.value)
                for pieces in g.passes:
                    for lane in f.range(0, maps):
                        target = result + (group + lane) * g.row
                        add_multiples(f, target, list(pieces), terms(row.start(x), slopes, start, stop, lane))
    items = math.ceil(g.maps / _MAPS_PER_ITEM)
    return unit.spread(f.finish(node.op), items, 1, 8 * g.cycles // items)


def _transpose(unit: Unit, node: Node) -> Symbol:
    y, kernel = node.args
    g = _Geometry(unit, node, node.shape, y.shape, kernel.shape)

    def terms(f: Code, slopes: Value, weights: Value) -> Iterator[tuple[Value, Value]]:
        for base in f.range(0, g.maps, 64):
            chunk = Chunk(f, base, min(g.maps, 64) if g.maps < 64 or g.maps % 64 == 0 else g.maps - base, 64)
            for bit in _ones(f, chunk.load(slopes).ne(0).bits_as(I64)):
                yield slopes[base + bit], weights + (base + bit) * g.row

    def rule(f: Code, node: Node, row: Row) -> None:
        result, slopes, weights = row.start(node), row.start(y), row.start(kernel)
        f.zero(result, f.size(ir.product(node.shape)))
        for pieces in g.passes:
            for position in f.range(0, g.positions):
                places = [(piece.in_row, piece.in_window, piece.length) for piece in pieces]
                window = result + f.data(g.windows)[position]
                add_multiples(f, window, places, terms(f, slopes + position * g.maps, weights))

    return by_rows(unit, node, rule, node.layout, g.cycles)


OPERATIONS = frozenset({"pooled_kernel", "pooled_transpose"})


def step(unit: Unit, node: Node) -> tuple[Symbol, ir.Layout | None]:
    return (_kernel if node.op == "pooled_kernel" else _transpose)(unit, node), node.layout
