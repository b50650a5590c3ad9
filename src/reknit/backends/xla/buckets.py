"""How far run-time sizes are padded. XLA compiles for fixed shapes, so each bucket costs one compilation."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import TypeAlias

from reknit import ir
from reknit.backends.numpy.axes import Axes

#: The sizes of the batch axis and the time axis, for each layout.
Rooms: TypeAlias = tuple[tuple[ir.Layout, tuple[int, int]], ...]


def _bucket(count: int, least: int, halfway: bool) -> int:
    """1, or a power of two from `least` on, or else the size `halfway` between two such."""
    if count <= 1:
        return 1
    power = max(1 << (count - 1).bit_length(), least)
    return power * 3 // 4 if halfway and least < count <= power * 3 // 4 else power


def room(batch: int, time: int) -> tuple[int, int]:
    """A small batch leaves a GPU idle anyway, so only a large one is worth closer buckets."""
    large = batch > 128
    return _bucket(batch, 8, large), _bucket(time, 16, large)


def _bound(dim: ir.Dim, extent: Callable[[ir.Extent], int]) -> int:
    """The most that `dim` can be if no extent is larger than given: subtracted extents count as 0."""

    def most(atom: ir.Atom) -> int:
        return extent(atom) if isinstance(atom, ir.Extent) else _bound(atom.dividend, extent) // atom.divisor

    if isinstance(dim, int):
        return dim
    return max(0, sum(math.prod(map(most, atoms), start=n) for atoms, n in dim.terms if n > 0 or not atoms))


class Padded(Axes):
    """Axes with the given room, whose real lengths end in zeros for the members of padding."""

    def __init__(self, rooms: Rooms, lengths: Iterable[ir.Array]) -> None:
        self._rooms = dict(rooms)
        self._lengths = dict(zip(self._rooms, lengths))

    def lengths(self, layout: ir.Layout) -> ir.Array:
        return self._lengths[layout]

    def room(self, layout: ir.Layout) -> tuple[int, int]:
        return self._rooms[layout]

    def size(self, dim: ir.Dim) -> int:
        return _bound(dim, lambda x: math.prod(self.room(x.layout)) if x.kind == "rows" else self.room(x.layout)[1])
