"""Uniform numbers from the 64-bit Mersenne Twister, bit for bit as CNTK draws them. NumPy has only the 32-bit one."""

from __future__ import annotations

import ctypes
import functools
from typing import Any

from reknit import ir
from reknit.codegen import jit, target
from reknit.codegen.module import Function, Module
from reknit.codegen.values import F32, F64, I64, VOID, Value

_WORDS, _MIDDLE, _LANES = 312, 156, 4


def _seed(f: Function, state: Value, seed: Value) -> None:
    state[0] = seed
    for i in f.range(1, _WORDS):
        last = state[i - 1]
        state[i] = (last ^ (last >> 62)) * 6364136223846793005 + i


def _twisted(state: Value) -> Value:
    """The words that lie one whole state after these."""
    mixed = (state.load(_LANES) & -(2**31)) | ((state + 1).load(_LANES) & (2**31 - 1))
    return (state + _MIDDLE).load(_LANES) ^ (mixed >> 1) ^ (-(mixed & 1) & 0xB5026F5AA96619E9)


def _tempered(x: Value) -> Value:
    x ^= (x >> 29) & 0x5555555555555555
    x ^= (x << 17) & 0x71D67FFFEDA60000
    x ^= (x << 37) & 0xFFF7EEE000000000
    return x ^ (x >> 43)


@functools.cache
def _kernel(itemsize: int) -> tuple[jit.Loaded, Any]:
    module, real = Module(), F64 if itemsize == 8 else F32
    f = Function(module, VOID, real.pointer, I64, F64, I64)
    result, count, width, seed = f.args
    # Each word is kept twice, so that no index has to wrap around.
    state, block = f.array(I64, 2 * _WORDS), f.array(real, _WORDS)
    _seed(f, state, seed)
    width = width.splat(_LANES)
    for start in f.range(0, count, _WORDS):
        for i in f.range(0, _WORDS, _LANES):
            words = _twisted(state + i)
            (state + i).store(words)
            (state + (i + _WORDS)).store(words)
            fraction = _tempered(words).to(F64, unsigned=True) * 2.0**-64
            (block + i).store((fraction * (width + width) - width).to(real))
        f.copy(result + start, block, (count - start).math("smin", _WORDS))
    module.define(f, "uniform", public=True)
    loaded = jit.Loaded(jit.object_code(module.text(), target.host()), ["uniform"])
    signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_double, ctypes.c_uint64)
    return loaded, signature(loaded.addresses["uniform"])


def fill_uniform(array: ir.Array, width: float, seed: int) -> None:
    """Fills a C-contiguous float32 or float64 array with numbers between `-width` and `width`."""
    _, function = _kernel(array.itemsize)
    function(array.ctypes.data, array.size, width, seed)
