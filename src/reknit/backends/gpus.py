"""The GPUs that JAX offers, and locks on them. Where no plugin for them is installed, JAX is not even imported."""

import functools
import importlib.util
import os
import platform
import sys
from typing import Any, NamedTuple

import numpy as np

from reknit.extras import needing

_INSTALL = 'pip install "reknit[cuda]"'
#: The lock that this process holds, if any, by the index of its GPU.
_claims: dict[int, Any] = {}


class GPUProperties(NamedTuple):
    device_id: int
    name: str
    #: The megabytes that JAX may use.
    total_memory: int
    #: The compute capability.
    version_major: int
    version_minor: int
    #: JAX does not tell them.
    cuda_cores: int = 0


def import_jax() -> Any:
    # JAX would take most of every GPU's memory at once, even of those that another process is to use.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    # The first import draws from NumPy's global generator, which would change the data of a script that has seeded it.
    state = None if "jax" in sys.modules else np.random.get_state(legacy=False)
    with needing("xla", "The XLA backend"):
        import jax
    if state:
        np.random.set_state(state)
    return jax


def _jax_devices(kind: str) -> list[Any]:
    return list(import_jax().local_devices(backend=kind))


@functools.cache
def may_exist() -> bool:
    return bool(os.environ.get("REKNIT_GPU_PLATFORM") or importlib.util.find_spec("jax_plugins"))


@functools.cache
def _search() -> tuple[list[Any], str]:
    if not may_exist():
        return [], f"GPU support is not installed. Install it with: {_INSTALL}"
    try:
        devices = _jax_devices(os.environ.get("REKNIT_GPU_PLATFORM") or "gpu")
    except (RuntimeError, ModuleNotFoundError) as error:
        return [], f"JAX finds no GPU. It needs NVIDIA's driver, and: {_INSTALL} ({error})"
    return devices, f"the GPUs here are numbered 0 to {len(devices) - 1}"


def jax_devices() -> list[Any]:
    """The GPUs, or else the devices of the platform that `REKNIT_GPU_PLATFORM` names."""
    return _search()[0]


def why_no_more() -> str:
    return _search()[1]


def jax_cpu() -> Any:
    return _jax_devices("cpu")[0]


def properties(index: int) -> GPUProperties:
    device = jax_devices()[index]
    major, _, minor = getattr(device, "compute_capability", "0.0").partition(".")
    memory = (device.memory_stats() or {}).get("bytes_limit", 0) >> 20
    return GPUProperties(index, device.device_kind, memory, int(major), int(minor))


def _try_lock(index: int) -> Any:
    """A held lock, or None. The system lets go of it when the process ends."""
    with needing("xla", "A lock on a GPU"):
        import filelock
    from reknit.codegen import cache

    visible = os.environ.get("CUDA_VISIBLE_DEVICES")  # it renumbers the GPUs
    name = visible.split(",")[index].strip() if visible else index
    lock = filelock.FileLock(cache.folder() / f"{platform.node()}-gpu-{name}.lock", thread_local=False)
    try:
        lock.acquire(blocking=False)
    except OSError:  # it is taken, or the folder cannot be written to
        return None
    return lock


def claim(index: int) -> bool:
    """Locks this GPU instead of any other, unless another process has."""
    if index not in _claims and (lock := _try_lock(index)):
        release()
        _claims[index] = lock
    return index in _claims


def release() -> None:
    while _claims:
        _claims.popitem()[1].release()


def is_claimed(index: int) -> bool:
    if lock := _try_lock(index):
        lock.release()
    return lock is None
