"""Memory that outlives a call: parameters, learner state, counters."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]

ALIGNMENT = 64
#: Spare bytes after the data of every block that Reknit allocates, so that a tile may load whole vectors at an edge.
SLACK = 256


class Storage:
    """An array at a fixed address, zero at first. Its version, in the 8 bytes before the data, counts the writes."""

    __slots__ = ("_data", "_version", "address", "dtype", "shape")

    def __init__(self, shape: tuple[int, ...], dtype: DTypeLike) -> None:
        self.shape, self.dtype = tuple(shape), np.dtype(dtype)
        size = int(np.prod(shape, dtype=object)) * self.dtype.itemsize
        block = np.zeros(size + 2 * ALIGNMENT + SLACK, np.uint8)
        start = ALIGNMENT + -block.ctypes.data % ALIGNMENT
        self.address: int = block.ctypes.data + start
        self._version = block[start - 8 : start].data.cast("q")
        self._data: Array = block[start : start + size].view(self.dtype).reshape(shape)

    @staticmethod
    def holding(value: Array) -> Storage:
        storage = Storage(value.shape, value.dtype)
        storage.write(value)
        return storage

    @property
    def version(self) -> int:
        return self._version[0]

    def read(self) -> Array:
        """A read-only view, which follows later writes."""
        view = self._data.view()
        view.flags.writeable = False
        return view

    def item(self, index: int = 0) -> float:
        """One element, counted in row-major order."""
        value: float = self._data.item(index)
        return value

    def write(self, value: ArrayLike) -> None:
        self.edit()[...] = value

    def edit(self) -> Array:
        """A writable view, to be filled at once and then dropped: later writes through it would go uncounted."""
        self._version[0] += 1
        return self._data

    def __reduce__(self) -> tuple[Any, ...]:
        return Storage.holding, (self._data,)
