"""Memory that outlives a call: parameters, learner state, counters."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

type Array = NDArray[Any]

ALIGNMENT = 64
#: Spare bytes after the data of every block that Reknit allocates, so that a tile may load whole vectors at an edge.
SLACK = 256
#: Not zero once a device has written to any storage. Native code reads it at each call, and only then asks for `pull`.
devices_in_use = np.zeros(1, np.int64)
#: Held while copies on devices are used: a step gives up the old ones before it has the new.
device_lock = threading.RLock()


class Storage:
    """An array at a fixed address, zero at first. Its version, in the 8 bytes before the data, counts the writes.

    Devices keep copies. What a device writes stays there until something on the host asks for it.
    """

    __slots__ = ("_address", "_ahead", "_copies", "_data", "_version", "dtype", "shape")

    def __init__(self, shape: tuple[int, ...], dtype: DTypeLike) -> None:
        self.shape, self.dtype = tuple(shape), np.dtype(dtype)
        #: By device: the version that it has, and its array.
        self._copies: dict[Any, tuple[int, Any]] = {}
        #: The array on a device that is newer than the host's memory.
        self._ahead: Any = None
        size = int(np.prod(shape, dtype=object)) * self.dtype.itemsize
        block = np.zeros(size + 2 * ALIGNMENT + SLACK, np.uint8)
        start = ALIGNMENT + -block.ctypes.data % ALIGNMENT
        self._address: int = block.ctypes.data + start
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

    @property
    def address(self) -> int:
        """Whoever keeps it must `pull` before each later use."""
        self.pull()
        return self._address

    def read(self) -> Array:
        """A read-only view, which follows later writes on the host."""
        self.pull()
        view = self._data.view()
        view.flags.writeable = False
        return view

    def item(self, index: int = 0) -> float:
        """One element, counted in row-major order."""
        if self._ahead is not None:
            self.pull()
        value: float = self._data.item(index)
        return value

    def write(self, value: ArrayLike) -> None:
        self._data[...] = value
        self._ahead = None
        self._version[0] += 1

    def edit(self) -> Array:
        """A writable view, to be filled at once and then dropped: later writes through it would go uncounted."""
        self.pull()
        self._version[0] += 1
        return self._data

    def pull(self) -> None:
        """Brings the host's memory up to date, waiting for the device if need be."""
        if self._ahead is not None:
            with device_lock:
                if self._ahead is not None:
                    self._data[...] = self._ahead
                    self._ahead = None

    def read_on(self, device: Any, upload: Callable[[Array], Any]) -> Any:
        """The contents on `device`, uploaded only if it lacks this version. The caller holds `device_lock`."""
        version, array = self._copies.get(device, (None, None))
        if version != self.version:
            version, array = self._copies[device] = self.version, upload(self.read())
        return array

    def write_on(self, device: Any, array: Any) -> None:
        """Makes `array`, which is on `device`, the contents. The caller holds `device_lock`."""
        devices_in_use[0] = 1
        self._version[0] += 1
        self._ahead, self._copies = array, {device: (self.version, array)}

    def __reduce__(self) -> tuple[Any, ...]:
        return Storage.holding, (self.read(),)
