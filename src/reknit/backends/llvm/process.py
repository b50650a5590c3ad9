"""Loads the shared library code into this process, once, and ties it to Python's own threads and to NumPy."""

import ctypes
import functools
import os
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from reknit.backends.llvm import adapter
from reknit.backends.llvm.library import memory, products, threads
from reknit.backends.llvm.library.tiles import Geometry
from reknit.codegen import jit
from reknit.codegen.module import Module
from reknit.codegen.target import Target
from reknit.codegen.values import Ty


def python_function(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _imports(declared: Iterable[str]) -> dict[str, int]:
    python = ctypes.pythonapi
    give_way = ctypes.CDLL("kernel32").SwitchToThread if os.name == "nt" else ctypes.CDLL(None).sched_yield
    locks = python.PyThread_allocate_lock, python.PyThread_acquire_lock, python.PyThread_release_lock
    shim = python.PyThread_start_new_thread, *locks, give_way
    capsule = np._core._multiarray_umath._ARRAY_API  # type: ignore[attr-defined]
    open_capsule = python_function(
        "PyCapsule_GetPointer", ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p
    )
    table = open_capsule(capsule, None)
    return {
        **{symbol.name: _address(function) for symbol, function in zip(threads.SHIM, shim)},
        **{name: table[index] for name, index in adapter.NUMPY_FUNCTIONS.items()},
        **{name: _address(python[name]) for name in declared if name.startswith("Py")},
    }


def _load(
    target: Target, define: Callable[[Module], None], imports: Callable[[Module], dict[str, int]]
) -> dict[str, int]:
    module = Module()
    define(module)
    loaded = jit.Loaded(jit.object_code(module.text(), target), module.public, imports(module))
    # Workers run this code until the process ends, so it must never be unloaded.
    python_function("Py_IncRef", None, ctypes.py_object)((loaded, jit.engine()))
    return loaded.addresses


@functools.cache
def _core(target: Target) -> dict[str, int]:
    def define(module: Module) -> None:
        threads.define(module, target)
        memory.define(module)
        adapter.define(module)

    addresses = _load(target, define, lambda module: _imports(module.declared))
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=ctypes.PYFUNCTYPE(None)(addresses[threads.FORGET_THREADS.name]))
    return addresses


@functools.cache
def _products(target: Target, type: Ty) -> dict[str, int]:
    return _load(target, lambda module: products.define(module, Geometry(type, target)), lambda module: _core(target))


def library(target: Target, product_types: Iterable[Ty]) -> dict[str, int]:
    """The addresses of the library's functions, with the matrix products for these types."""
    with jit.lock:
        return functools.reduce(dict.__or__, (_products(target, type) for type in product_types), _core(target))
