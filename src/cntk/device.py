"""Devices: the CPU, which runs native code, and GPUs, which run XLA's. A model may change device between calls."""

import contextlib
import enum
import functools
import operator
from collections.abc import Iterable, Iterator
from contextvars import ContextVar

from reknit.backends import gpus
from reknit.backends.gpus import GPUProperties

__all__ = [
    "DeviceDescriptor",
    "DeviceKind",
    "all_devices",
    "cpu",
    "get_gpu_properties",
    "gpu",
    "set_excluded_devices",
    "try_set_default_device",
    "use_default_device",
]


class DeviceKind(enum.IntEnum):
    """The kinds of device."""

    CPU = 0
    GPU = 1


def cpu() -> DeviceDescriptor:
    """The CPU."""
    return _CPU


def gpu(device_id: int) -> DeviceDescriptor:
    """The GPU with this number. If there is none, a `ValueError` says why."""
    if operator.index(device_id) not in range(len(gpus.jax_devices())):
        raise ValueError(f"GPU {device_id} is not available: {gpus.why_no_more()}")
    return all_devices()[device_id]


def all_devices() -> tuple[DeviceDescriptor, ...]:
    """The GPUs, and then the CPU."""
    return (*map(_gpu, range(len(gpus.jax_devices()))), _CPU)


def use_default_device() -> DeviceDescriptor:
    """The device that is used where none is given. Unless one was set, it is the first GPU that is free, or the CPU."""
    global _default
    if _default is None:
        eligible = [x for x in all_devices() if x not in _excluded]
        if not eligible:
            raise RuntimeError("there is no default device: set_excluded_devices() has excluded all")
        _default = next((x for x in eligible if x is not _CPU and gpus.claim(x.id())), eligible[0])
    return _default


def try_set_default_device(new_default_device: DeviceDescriptor, acquire_device_lock: bool = False) -> bool:
    """Chooses the default device. False if it is excluded, or if a lock is asked for and cannot be had.

    The lock tells other processes of this user that the GPU is taken. A CPU cannot be locked.
    """
    global _default
    device = _described(new_default_device)
    if device is _default and not acquire_device_lock:
        return True
    if device is not _default and device in _excluded:
        return False
    if not acquire_device_lock:
        gpus.release()
    elif device is _CPU or not gpus.claim(device.id()):
        return False
    _default = device
    return True


def set_excluded_devices(excluded_devices: Iterable[DeviceDescriptor]) -> None:
    """Keeps devices from becoming the default."""
    _excluded[:] = [_described(x) for x in excluded_devices]


def get_gpu_properties(device: DeviceDescriptor) -> GPUProperties:
    """The name, memory and version of a GPU."""
    if _described(device) is _CPU:
        raise ValueError(f"{device} is not a GPU")
    return gpus.properties(device.id())


class DeviceDescriptor:
    """A device to compute on. Get one from `cpu()` or `gpu()`: there is one object for each."""

    def __init__(self, gpu_index: int | None) -> None:
        self.gpu_index = gpu_index

    def id(self) -> int:
        """The number of the device among those of its kind."""
        return self.gpu_index or 0

    def type(self) -> DeviceKind:
        """The kind of the device."""
        return DeviceKind.CPU if self.gpu_index is None else DeviceKind.GPU

    def is_locked(self) -> bool:
        """Whether a process has claimed the device for itself, which never holds for a CPU."""
        return self.gpu_index is not None and gpus.is_claimed(self.gpu_index)

    def __reduce__(self) -> tuple[object, ...]:
        return (cpu, ()) if self.gpu_index is None else (gpu, (self.gpu_index,))

    def __repr__(self) -> str:
        return "CPU" if self.gpu_index is None else f"GPU[{self.gpu_index}] {get_gpu_properties(self).name}"

    as_string = __repr__
    all_devices = staticmethod(all_devices)
    cpu_device = staticmethod(cpu)
    gpu_device = staticmethod(gpu)
    use_default_device = staticmethod(use_default_device)
    try_set_default_device = staticmethod(try_set_default_device)
    set_excluded_devices = staticmethod(set_excluded_devices)
    get_gpu_properties = staticmethod(get_gpu_properties)


_CPU, _gpu = DeviceDescriptor(None), functools.cache(DeviceDescriptor)
_default: DeviceDescriptor | None = None
_excluded: list[DeviceDescriptor] = []
#: The device that the call in progress was given.
_given: ContextVar[DeviceDescriptor | None] = ContextVar("device", default=None)


def _described(device: object) -> DeviceDescriptor:
    if not isinstance(device, DeviceDescriptor):
        raise TypeError(f"device must be a DeviceDescriptor such as cntk.cpu(), not {device!r}")
    return device


def check_device(device: object) -> None:
    """Checks a `device` argument that is only a hint: data and parameters go to wherever they are used."""
    if device is not None:
        _described(device)


def current_device() -> DeviceDescriptor:
    return _given.get() or _default or use_default_device()


def is_current(device: DeviceDescriptor) -> bool:
    """Whether `computing_on(device)` would change nothing. Unlike `current_device`, it never looks for GPUs."""
    return device is (_given.get() or _default) or (device is _CPU and not gpus.may_exist())


@contextlib.contextmanager
def computing_on(device: DeviceDescriptor | None) -> Iterator[None]:
    """Runs the calls that this thread makes inside on `device`, unless that is None."""
    token = _given.set(_given.get() if device is None else _described(device))
    try:
        yield
    finally:
        _given.reset(token)
