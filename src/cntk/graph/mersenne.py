"""Numbers from the 64-bit Mersenne Twister, as CNTK draws them. NumPy has only the 32-bit one."""

import ctypes
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from reknit import ir
from reknit.codegen import elementary, jit, target
from reknit.codegen.module import Function, Module
from reknit.codegen.values import F32, F64, I64, VOID, Ty, Value

_WORDS, _MIDDLE, _LANES = 312, 156, 4
#: The ziggurat that covers the normal density has this many layers of equal area. The lowest ends in the tail.
_LAYERS, _TAIL = 128, 3.4426198558966521214
#: Emits code that fills `count` elements of `result`, given (function, state, result, count, the caller's numbers).
_Filler = Callable[[Function, Value, Value, Value, Value], None]


def _seed(f: Function, state: Value, seed: Value) -> None:
    state[0] = seed
    for i in f.range(1, _WORDS):
        last = state[i - 1]
        state[i] = (last ^ (last >> 62)) * 6364136223846793005 + i


def _twist(state: Value, i: Value, lanes: int = 0) -> Value:
    """Renews the words from `i` on, and returns their outputs. Each is kept twice, so that no index wraps around."""
    mixed = ((state + i).load(lanes) & -(2**31)) | ((state + i + 1).load(lanes) & (2**31 - 1))
    x = (state + i + _MIDDLE).load(lanes) ^ (mixed >> 1) ^ (-(mixed & 1) & 0xB5026F5AA96619E9)
    (state + i).store(x)
    (state + i + _WORDS).store(x)
    x ^= (x >> 29) & 0x5555555555555555
    x ^= (x << 17) & 0x71D67FFFEDA60000
    x ^= (x << 37) & 0xFFF7EEE000000000
    return x ^ (x >> 43)


def _fraction(word: Value) -> Value:
    return word.to(F64, unsigned=True) * 2.0**-64


def _uniform(f: Function, state: Value, result: Value, count: Value, bounds: Value) -> None:
    block = f.array(result.element, _WORDS)
    low, span = bounds[0].splat(_LANES), (bounds[1] - bounds[0]).splat(_LANES)
    for start in f.range(0, count, _WORDS):
        for i in f.range(0, _WORDS, _LANES):
            (block + i).store((_fraction(_twist(state, i, _LANES)) * span + low).to(result.element))
        f.copy(result + start, block, (count - start).math("smin", _WORDS))


def _normal(f: Function, state: Value, result: Value, count: Value, numbers: Value) -> None:
    """Marsaglia and Tsang's ziggurat. A word's lowest bit is the sign, and the next seven choose the layer."""
    deviation, limit, widths, heights = numbers[0], numbers[1], numbers + 2, numbers + (3 + _LAYERS)
    position, done = f.var(0), f.var(0)

    def draw() -> Value:
        i = position.value
        position.value = (i < _WORDS - 1).select(i + 1, 0)
        return _twist(state, i)

    for _ in f.while_(lambda: done.value < count):
        word = draw()
        layer = (word >> 1) & (_LAYERS - 1)
        x = f.var(((word >> 8) & ~(1 << 11)).to(F64) * 2.0**-56 * widths[layer])
        accepted = f.var(x.value < widths[layer + 1])
        with f.when(~accepted.value):
            tail, edge = f.either(layer.eq(0))
            with tail:
                for _ in f.while_(lambda: ~accepted.value):  # noqa: B023
                    beyond, room = (-elementary.log(1 - _fraction(draw())) / rate for rate in (_TAIL, 1))
                    x.value, accepted.value = _TAIL + beyond, beyond * beyond < 2 * room
            with edge:
                height = heights[layer] + _fraction(draw()) * (heights[layer + 1] - heights[layer])
                accepted.value = height < elementary.exp(x.value * x.value * -0.5)
        value = ((word & 1).eq(0).select(-x.value, x.value) * deviation).to(result.element)
        result[done.value] = value
        done.value += (accepted.value & (value.math("fabs").to(F64) <= limit)).to(I64)


@functools.cache
def _ziggurat() -> list[float]:
    """The widths of the layers, and then the heights at which they begin."""
    heights = [0, math.exp(-(_TAIL**2) / 2)]
    area = _TAIL * heights[1] + math.sqrt(math.pi / 2) * math.erfc(_TAIL / math.sqrt(2))
    widths = [area / heights[1], _TAIL]
    while len(widths) < _LAYERS:
        heights.append(heights[-1] + area / widths[-1])
        widths.append(math.sqrt(-2 * math.log(heights[-1])))
    return [*widths, 0, *heights, 1]


@functools.cache
def _kernel(filler: _Filler, real: Ty) -> tuple[jit.Loaded, Any]:
    module = Module()
    f = Function(module, VOID, I64.pointer, real.pointer, I64, F64.pointer, I64, I64)
    state, result, count, numbers, seed, fresh = f.args
    with f.when(fresh.ne(0)):
        _seed(f, state, seed)
    filler(f, state, result, count, numbers)
    module.define(f, "fill", public=True)
    loaded = jit.Loaded(jit.object_code(module.text(), target.host()), ["fill"])
    signature = ctypes.CFUNCTYPE(None, *(ctypes.c_void_p if x.type.pointee else ctypes.c_uint64 for x in f.args))
    return loaded, signature(loaded.addresses["fill"])


def _fill(filler: _Filler, array: ir.Array, numbers: list[float], seed: int, state: ir.Array | None = None) -> ir.Array:
    """Goes on from `state`, or else starts from the seed. Returns the new state."""
    _, function = _kernel(filler, F64 if array.itemsize == 8 else F32)
    new, table = np.empty(2 * _WORDS, np.uint64) if state is None else state.copy(), np.array(numbers, np.float64)
    function(new.ctypes.data, array.ctypes.data, array.size, table.ctypes.data, seed, state is None)
    return new


def fill_uniform(array: ir.Array, width: float, seed: int) -> None:
    """Fills a C-contiguous float32 or float64 array with numbers between `-width` and `width`."""
    _fill(_uniform, array, [-width, width], seed)


def fill_normal(array: ir.Array, deviation: float, seed: int, limit: float = math.inf) -> None:
    """Fills such an array with normal numbers, leaving out those that are further than `limit` from 0."""
    _fill(_normal, array, [deviation, limit, *_ziggurat()], seed)


class Stream:
    """The uniform numbers in [0, 1) that follow from a seed. Reading them in order is quickest."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        #: The index of the first number at hand, those numbers, and the state after them. Threads replace it whole.
        self._window: tuple[int, ir.Array, ir.Array | None] = 0, np.empty(0), None

    def read(self, start: int, count: int) -> ir.Array:
        first, numbers, state = self._window
        if start < first:
            first, numbers, state = 0, numbers[:0], None
        while first + len(numbers) < start + count:
            kept, block = numbers[start - first :], np.empty(32 * _WORDS)
            state = _fill(_uniform, block, [0, 1], self._seed, state)
            first, numbers = first + len(numbers) - len(kept), np.concatenate([kept, block])
        self._window = first, numbers, state
        return numbers[start - first : start - first + count]
