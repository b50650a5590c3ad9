"""How far run-time sizes are padded. XLA compiles for fixed shapes, so each bucket costs one compilation."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from reknit import ir
from reknit.backends.numpy.axes import Axes

#: Up to this batch size, and up to this many padded frames, a GPU is partly idle anyway. So buckets lie far apart.
_SMALL_BATCH, _FEW_FRAMES = 128, 8192


class Room(NamedTuple):
    """The padded sizes of a layout."""

    members: int
    steps: int
    #: For the rows when they lie end to end.
    rows: int
    #: Whether it is compiled for just this size, and so needs no mask.
    exact: bool


type Rooms = tuple[tuple[ir.Layout, Room], ...]


def _bucket(count: int, least: int, close: bool) -> int:
    """1, or a power of two from `least` on. Between two such lie three more `close` buckets."""
    if count <= 1:
        return 1
    power = max(1 << (count - 1).bit_length(), least)
    gap = max(power // 8, 8) if close and count > least else power
    return -(-count // gap) * gap


def rooms_for(layouts: Sequence[ir.Layout], real: Axes) -> Rooms:
    def room(layout: ir.Layout) -> Room:
        count, longest = real.room(layout)
        members, steps = _bucket(count, 8, count > _SMALL_BATCH), _bucket(longest, 16, count > _SMALL_BATCH)
        rows = members * steps
        if not layout.batch:
            return Room(members, steps, rows, count == members and all(x.batch is not layout for x in layouts))
        if rows > _FEW_FRAMES:
            rows = min(rows, _bucket(int(real.lengths(layout).sum()), _FEW_FRAMES // 4, True))
        return Room(members, steps, rows, False)

    return tuple((layout, room(layout)) for layout in layouts)


def index_for(rooms: Rooms, real: Axes) -> ir.Array | None:
    """All that a step needs to know of the real sizes, in one array since each transfer has its cost.

    For each layout: its lengths. For sequences also their first rows, and the place of each row in (steps, members).
    """
    parts: list[tuple[ir.Array, int]] = []
    for layout, room in rooms:
        lengths = real.lengths(layout)
        if not room.exact:
            parts.append((lengths, room.members))
        if layout.batch:
            starts, member = lengths.cumsum() - lengths, np.arange(len(lengths)).repeat(lengths)
            places = (np.arange(len(member)) - starts[member]) * room.members + member
            parts += [(starts, room.members), (places, room.rows)]
    if not parts:
        return None
    dtype = np.int32 if all(room.members * room.steps < 2**30 for _, room in rooms) else np.int64
    index, at = np.zeros(sum(size for _, size in parts), dtype), 0
    for part, size in parts:
        index[at : at + len(part)] = part
        at += size
    return index


def _bound(dim: ir.Dim, extent: Callable[[ir.Extent], int]) -> int:
    """The most that `dim` can be if no extent is larger than given: subtracted extents count as 0."""

    def most(atom: ir.Atom) -> int:
        return extent(atom) if isinstance(atom, ir.Extent) else _bound(atom.dividend, extent) // atom.divisor

    if isinstance(dim, int):
        return dim
    return max(0, sum(math.prod(map(most, atoms), start=n) for atoms, n in dim.terms if n > 0 or not atoms))


class Padded(Axes):
    """Axes with the given room, whose real lengths end in zeros for the members of padding."""

    def __init__(self, rooms: Rooms, index: ir.Array | None) -> None:
        self.rooms, at = dict(rooms), 0

        def part(size: int) -> ir.Array:
            nonlocal at
            assert index is not None
            at += size
            return index[at - size : at]

        self._lengths, self.starts, self.places = {}, {}, {}
        for layout, room in rooms:
            self._lengths[layout] = np.ones(room.members, np.int32) if room.exact else part(room.members)
            if layout.batch:
                self.starts[layout], self.places[layout] = part(room.members), part(room.rows)

    def lengths(self, layout: ir.Layout) -> ir.Array:
        return self._lengths[layout]

    def room(self, layout: ir.Layout) -> tuple[int, int]:
        return self.rooms[layout][:2]

    def size(self, dim: ir.Dim) -> int:
        return _bound(dim, lambda x: self.rooms[x.layout].rows if x.kind == "rows" else self.rooms[x.layout].steps)

    def rows_shape(self, type: ir.Type) -> tuple[int, ...]:
        """The shape of a value whose rows lie end to end."""
        return self.rooms[type.layout].rows if type.layout else 1, 1, *self.shape(type.shape)
