"""Devices. Reknit computes on the CPU."""

from __future__ import annotations

import enum
from collections.abc import Iterable
from typing import NoReturn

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


class DeviceDescriptor:
    """A device to compute on. Get one from `cpu()`."""

    def id(self) -> int:
        """The number of the device among those of its kind."""
        return 0

    def type(self) -> DeviceKind:
        """The kind of the device."""
        return DeviceKind.CPU

    def is_locked(self) -> bool:
        """Whether a process has claimed the device for itself, which never holds for a CPU."""
        return False

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DeviceDescriptor)

    def __hash__(self) -> int:
        return 0

    def __repr__(self) -> str:
        return "CPU"

    @staticmethod
    def cpu_device() -> DeviceDescriptor:
        """The CPU."""
        return _CPU

    use_default_device = cpu_device


_CPU = DeviceDescriptor()


def require_cpu(device: object) -> None:
    """Checks the `device` argument of a public function."""
    if device is not None and not isinstance(device, DeviceDescriptor):
        raise TypeError(f"device must be a DeviceDescriptor such as cntk.cpu(), not {device!r}")


def all_devices() -> tuple[DeviceDescriptor, ...]:
    """The devices that can be used."""
    return (_CPU,)


def cpu() -> DeviceDescriptor:
    """The CPU."""
    return _CPU


def gpu(device_id: int) -> NoReturn:
    """Raises `ValueError`, as CNTK does on a machine without that GPU."""
    raise ValueError(f"GPU {device_id} is not available: Reknit runs on the CPU only, so use cntk.cpu()")


def use_default_device() -> DeviceDescriptor:
    """The device that is used where none is given."""
    return _CPU


def try_set_default_device(new_default_device: DeviceDescriptor, acquire_device_lock: bool = False) -> bool:
    """Chooses the default device, and tells whether that worked. A CPU needs no lock."""
    require_cpu(new_default_device)
    return True


def set_excluded_devices(excluded_devices: Iterable[DeviceDescriptor]) -> None:
    """Keeps devices from becoming the default. The CPU, being the only one, cannot be excluded."""
    if _CPU in excluded_devices:
        raise ValueError("the CPU cannot be excluded: it is the only device")


def get_gpu_properties(device: DeviceDescriptor) -> NoReturn:
    """Raises `ValueError`, since no device is a GPU."""
    raise ValueError(f"{device} is not a GPU")
