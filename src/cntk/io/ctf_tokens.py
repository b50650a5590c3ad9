"""Generates the code that reads the smallest parts of CNTK's text format: blanks, words and numbers."""

import functools
from collections.abc import Callable, Iterator
from enum import IntEnum, auto

import numpy as np

from reknit.codegen.module import Function, Module
from reknit.codegen.values import BOOL, F64, I64, PTR, Ty, Value
from reknit.ir import Array

WORDS, I128 = I64.pointer, Ty("i128", 16)
# The 64-bit words of the scan's record.
FIELDS, FIELD_COUNT, IDS_KIND, POWERS, PLACES, IDS, FAULTS, MOST_FAULTS, AT, FIELD, SEQUENCES = range(11)
#: Beyond these powers of ten every mantissa gives zero or infinity.
LEAST_POWER, MOST_POWER = -350, 320
#: Powers of ten up to this one are exact in float64.
EXACT_POWER = 22


class Fault(IntEnum):
    ID = 1
    BAR = auto()
    NAME = auto()
    TWICE = auto()
    NUMBER = auto()
    TOO_LONG = auto()
    ENTRY = auto()
    INDEX = auto()
    CARRIAGE_RETURN = auto()


class Cursor:
    """A place in the text, in a function that takes the text and the scan's record and returns a Fault or 0."""

    def __init__(self, module: Module, *parameters: Ty) -> None:
        self.f = Function(module, I64, PTR, WORDS, *parameters)
        self.text, self.scan = self.f.args[:2]
        self.at = self.f.var(self.scan[AT])

    @property
    def byte(self) -> Value:
        return self.text[self.at.value].to(I64, unsigned=True)

    def sees(self, characters: str) -> Value:
        byte = self.byte
        return functools.reduce(Value.__or__, (byte.eq(ord(c)) for c in characters))

    def sees_digit(self) -> Value:
        return (self.byte - ord("0")).below(10)

    def sees_word(self) -> Value:
        return (self.byte > ord(" ")) & ~self.sees("|")

    def step(self) -> None:
        self.at.value += 1

    def skip_while(self, condition: Callable[[], Value]) -> None:
        for _ in self.f.while_(condition):
            self.step()

    def skip_blanks(self) -> None:
        self.skip_while(lambda: self.sees(" \t"))

    def digits(self) -> Iterator[Value]:
        for _ in self.f.while_(self.sees_digit):
            yield self.byte - ord("0")
            self.step()

    def sign(self) -> Value:
        """Passes a sign if there is one. Returns whether it was a minus."""
        negative = self.sees("-")
        self.at.value += self.sees("+-").to(I64)
        return negative

    def natural(self, fault: Fault, blame: Value) -> Value:
        """At least one digit. Stops growing at 10**15, far beyond any index or useful exponent."""
        self.fail_if(~self.sees_digit(), fault, blame)
        number = self.f.var(0)
        for digit in self.digits():
            number.value = (number.value * 10 + digit).math("smin", 10**15)
        return number.load()

    def leave(self, fault: Value | int = 0, at: Value | None = None) -> None:
        self.scan[AT] = self.at.value if at is None else at
        self.f.ret(fault)

    def fail_if(self, condition: Value, fault: Fault, blame: Value | None = None) -> None:
        with self.f.when(condition):
            self.leave(fault, blame)


@functools.cache
def powers_of_ten() -> Array:
    """Per power of ten, from the least: 64 leading bits, their power of two, and its reciprocal's float64 if exact."""
    table = np.zeros((MOST_POWER - LEAST_POWER + 1, 3), np.uint64)
    for power in range(LEAST_POWER, MOST_POWER + 1):
        scaled = (10 ** max(power, 0) << 1280) // 10 ** max(-power, 0)
        shift = scaled.bit_length() - 64
        table[power - LEAST_POWER, :2] = ((scaled >> (shift - 1)) + 1) >> 1, (shift - 1280) % 2**64
    table.view(np.float64)[-EXACT_POWER - LEAST_POWER : 1 - LEAST_POWER, 2] = [
        10**n for n in range(EXACT_POWER, -1, -1)
    ]
    return table


def _scale(f: Function, mantissa: Value, power: Value, powers: Value) -> Value:
    """`mantissa * 10**power` as a float64: correctly rounded for short numbers, and otherwise within one ulp."""
    result = f.array(F64, 1)
    short, long = f.either(mantissa.below(2**53) & (-power).below(EXACT_POWER + 1))
    with short:
        result.value = mantissa.to(F64) / powers[3 * (power - LEAST_POWER) + 2].bits_as(F64)
    with long:
        entry = powers + 3 * (power.math("smax", LEAST_POWER).math("smin", MOST_POWER) - LEAST_POWER)
        zeros = f.intrinsic("ctlz.i64", I64, mantissa | 1, f.const(0, BOOL))
        product = (mantissa << zeros).to(I128, unsigned=True) * entry[0].to(I128, unsigned=True)
        result.value = (product >> 64).to(I64).to(F64, unsigned=True)
        exponent = entry[1] + 64 - zeros
        for half in (exponent // 2, exponent - exponent // 2):  # the whole power of two may not be a float64
            result.value *= ((half + 1023) << 52).bits_as(F64)
    return result.load()


def read_number(c: Cursor, powers: Value) -> Value:
    f, start = c.f, c.at.value
    negative = c.sign()
    mantissa, power, first = f.var(0), f.var(0), c.at.value

    def read_digits() -> None:
        for digit in c.digits():
            fits, dropped = f.either(mantissa.value < 9 * 10**17)
            with fits:
                mantissa.value = mantissa.value * 10 + digit
            with dropped:
                power.value += 1

    read_digits()
    count = f.var(c.at.value - first)
    with f.when(c.sees(".")):
        c.step()
        first = c.at.value
        read_digits()
        count.value += c.at.value - first
        power.value -= c.at.value - first
    c.fail_if(count.value.eq(0), Fault.NUMBER, start)
    with f.when(~c.sees(" ")):
        with f.when(c.sees("eE")):
            c.step()
            downward, exponent = c.sign(), c.natural(Fault.NUMBER, start)
            power.value += downward.select(-exponent, exponent)
        c.fail_if(~c.sees(" \t|\r\n"), Fault.NUMBER, start)
    magnitude = _scale(f, mantissa.value, power.value, powers)
    return (magnitude.bits_as(I64) | (negative.to(I64) << 63)).bits_as(F64)
