"""The sizes of padded arrays. Every value is an array (batch, time, *shape), with size 1 for an axis that it lacks."""

import abc
from collections.abc import Iterable
from typing import Any

import numpy as np

from reknit import ir
from reknit.ir import Array
from reknit.passes.loops import Loop


def with_rank(x: Array, rank: int, trailing: bool = False) -> Array:
    ones = (1,) * (rank - x.ndim)
    return x.reshape(x.shape + ones if trailing else x.shape[:2] + ones + x.shape[2:])


class Axes(abc.ABC):
    """The run-time sizes, and the array library. Inside a loop, its layout has the single frame `time`.

    An array may have more room along an axis than its real size, and what lies beyond that is arbitrary. Here that
    holds only for the time of the shorter sequences; the XLA backend pads every run-time size.
    """

    xp: Any = np
    loop: Loop | None = None
    time: Any = 0

    @abc.abstractmethod
    def lengths(self, layout: ir.Layout) -> Array:
        """The length of each sequence; ones for a batch."""

    def room(self, layout: ir.Layout) -> tuple[int, int]:
        """The sizes of the batch axis and the time axis."""
        lengths = self.lengths(layout)
        return len(lengths), int(lengths.max(initial=0)) if layout.batch else 1

    def real_size(self, dim: ir.Dim) -> Any:
        def extent(x: ir.Extent) -> Any:
            return self.lengths(x.layout).sum() if x.kind == "rows" else self.lengths(x.layout).max(initial=0)

        return ir.evaluate(dim, extent, self.xp.maximum)

    def size(self, dim: ir.Dim) -> int:
        """The room along a static axis."""
        return dim if isinstance(dim, int) else int(self.real_size(dim))

    def shape(self, shape: ir.Shape) -> tuple[int, ...]:
        return tuple(map(self.size, shape))

    def rows(self, layout: ir.Layout | None) -> tuple[int, int]:
        batch, time = self.room(layout) if layout else (1, 1)
        return batch, 1 if self.loop and layout is self.loop.layout else time

    def full_shape(self, type: ir.Type) -> tuple[int, ...]:
        return self.rows(type.layout) + self.shape(type.shape)

    def mask(self, layout: ir.Layout | None) -> Any:
        """(batch, time): whether a row is real, not padding."""
        if layout is None:
            return np.ones((1, 1), bool)
        looped = self.loop and layout is self.loop.layout
        return (self.time if looped else self.xp.arange(self.room(layout)[1])) < self.lengths(layout)[:, None]

    def masked(self, x: Array, layout: ir.Layout | None, fill: float = 0) -> Any:
        """`x` on `layout`, with `fill` in the rows of padding."""
        return self.xp.where(with_rank(self.mask(layout), x.ndim, trailing=True), x, x.dtype.type(fill))

    def cleared(self, x: Array, shape: ir.Shape, fill: float = 0, along: Iterable[int] | None = None) -> Any:
        """`x`, of `shape`, with `fill` beyond the real size of all its static axes or those `along`."""
        return x

    def flat_index(self, shape: ir.Shape) -> Any:
        """Each element's place in row-major order, among the real ones."""
        index = self.xp.zeros((), np.int64)
        for dim in shape:
            index = index[..., None] * self.real_size(dim) + self.xp.arange(self.size(dim))
        return index

    def add_at(self, table: Array, places: tuple[Array, ...], x: Array) -> Any:
        np.add.at(table, places, x)
        return table

    def require(self, ok: Any, message: str) -> None:
        if not ok:
            raise ValueError(message)
