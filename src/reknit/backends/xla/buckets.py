"""How far run-time sizes are padded. XLA compiles for fixed shapes, so each bucket costs one compilation."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import TypeAlias

from reknit import ir
from reknit.backends.numpy.axes import Axes

#: The sizes of the batch axis and the time axis, for each layout.
Rooms: TypeAlias = tuple[tuple[ir.Layout, tuple[int, int]], ...]


def bucket(count: int, least: int, halves_above: float = math.inf) -> int:
    """1, or a power of two from `least` on. Large counts also get the buckets halfway between."""
    if count <= 1:
        return 1
    power = max(1 << (count - 1).bit_length(), least)
    return power * 3 // 4 if halves_above < count <= power * 3 // 4 else power


def rooms(real: Axes, layouts: Iterable[ir.Layout], coarse: bool) -> Rooms:
    """Batches are padded more `coarse`ly beside sequences, since the numbers of buckets multiply."""
    sizes = ((layout, real.room(layout)) for layout in layouts)
    return tuple((x, (bucket(batch, 8, math.inf if coarse else 128), bucket(time, 16))) for x, (batch, time) in sizes)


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
