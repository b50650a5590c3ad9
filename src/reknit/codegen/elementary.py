"""The elementary functions on vectors of either float type, within a few ulp. LLVM has them only for scalars."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from reknit.codegen.module import Function
from reknit.codegen.values import I32, I64, Ty, Value


class _Format(NamedTuple):
    integer: Ty
    fraction_bits: int
    bias: int
    exp_terms: int
    log_terms: int


_FORMATS = {4: _Format(I32, 23, 127, 7, 5), 8: _Format(I64, 52, 1023, 13, 11)}
# ln 2 in two parts. The first is so short that its product with any exponent is exact.
_LN2_HIGH, _LN2_LOW = 355 / 512, -2.1219444005469058277e-4


def _bits(x: Value) -> Value:
    return x.bits_as(_FORMATS[x.type.bytes].integer.vector(x.type.lanes))


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result.math("fmuladd", x, coefficient)
    return result


def at_most(x: Value, limit: float) -> Value:
    """A NaN stays a NaN, here and in `at_least`."""
    return (x.like(limit) < x).select(limit, x)


def at_least(x: Value, limit: float) -> Value:
    return (x.like(limit) > x).select(limit, x)


def _split(x: Value) -> tuple[Value, Value]:
    """The integer `n` and the small `p` with exp(x) = 2^n (1 + p)."""
    format = _FORMATS[x.type.bytes]
    rounder = x.like(1.5 * 2**format.fraction_bits)  # adding it leaves a whole number in the low bits
    shifted = x.math("fmuladd", 1 / math.log(2), rounder)
    n = shifted - rounder
    r = n.math("fmuladd", -_LN2_LOW, n.math("fmuladd", -_LN2_HIGH, x))
    tail = _polynomial(r, [1 / math.factorial(k) for k in range(2, format.exp_terms + 1)])
    return _bits(shifted) - _bits(rounder), (r * r).math("fmuladd", tail, r)


def _power_of_two(n: Value, type: Ty) -> Value:
    format = _FORMATS[type.bytes]
    return ((n + format.bias) << format.fraction_bits).bits_as(type)


def exp(x: Value) -> Value:
    format = _FORMATS[x.type.bytes]
    limit = (format.bias + format.fraction_bits + 3) * math.log(2)
    n, p = _split(at_least(at_most(x, limit), -limit))
    # Scaling in two halves overflows and underflows as the true result does.
    half = ((n + 2 * format.bias) >> 1) - format.bias
    scale = _power_of_two(half, x.type)
    return p.math("fmuladd", scale, scale) * _power_of_two(n - half, x.type)


def _moderate_expm1(x: Value) -> Value:
    n, p = _split(x)
    scale = _power_of_two(n, x.type)
    return p.math("fmuladd", scale, scale - 1)


def expm1(x: Value) -> Value:
    return (x.math("fabs") < 40).select(_moderate_expm1(x), exp(x) - 1)


def tanh(x: Value) -> Value:
    grown = _moderate_expm1(at_most(2 * x.math("fabs"), 40))
    return (grown / (grown + 2)).math("copysign", x)


def sigmoid(x: Value) -> Value:
    """Cheaper than through `exp`: where the scale overflows, the result is below the normal floats anyway."""
    n, p = _split(at_least(at_most(-x, (_FORMATS[x.type.bytes].bias + 1) * math.log(2)), -40))
    return 1 / (p + 1).math("fmuladd", _power_of_two(n, x.type), 1)


def log(x: Value) -> Value:
    format = _FORMATS[x.type.bytes]
    subnormal = x < 2.0 ** (1 - format.bias)
    bits = _bits(subnormal.select(x * 2.0**format.fraction_bits, x))
    # x = 2^n m, with m between sqrt(1/2) and sqrt(2).
    biased = (bits + (_bits(x.like(1)) - _bits(x.like(math.sqrt(0.5))))) >> format.fraction_bits
    m = (bits - ((biased - format.bias) << format.fraction_bits)).bits_as(x.type)
    n = biased.to(I32).to(x.type) - subnormal.select(x.like(format.bias + format.fraction_bits), format.bias)
    s = (m - 1) / (m + 1)
    series = s * _polynomial(s * s, [2 / (2 * k + 1) for k in range(format.log_terms)])
    result = n.math("fmuladd", _LN2_HIGH, n.math("fmuladd", _LN2_LOW, series))
    special = x.eq(0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(result, special)


def log1p(x: Value) -> Value:
    u = 1 + x
    lost = (x - (u - 1)) / u
    return log(u) + ((u > 0) & (u < math.inf)).select(lost, 0)


def from_library(f: Function, name: str, *args: Value) -> Value:
    """A function of the C library, lane by lane."""
    scalar, lanes = args[0].type.vector(0), args[0].type.lanes
    arrays = [f.array(scalar, lanes) for _ in args]
    for array, x in zip(arrays, args):
        array.store(x)
    for lane in f.range(0, lanes):
        arrays[0][lane] = f.external(name + "f" * (scalar.bytes == 4), scalar, *(array[lane] for array in arrays))
    return arrays[0].load(lanes)
