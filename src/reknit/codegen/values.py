"""Typed LLVM values, whose Python operators emit instructions. Python numbers mix in, and fold where they can."""

import struct
from dataclasses import dataclass
from typing import Any, Protocol


@dataclass(frozen=True)
class Ty:
    """An integer, float or pointer type, or a vector of `lanes` of them. Integers are signed."""

    name: str
    bytes: int
    lanes: int = 0
    pointee: Ty | None = None

    def __str__(self) -> str:
        return f"<{self.lanes} x {self.name}>" if self.lanes else self.name

    @property
    def is_float(self) -> bool:
        return self.name in ("float", "double")

    @property
    def pointer(self) -> Ty:
        return Ty("ptr", 8, pointee=self)

    @property
    def suffix(self) -> str:
        """How the names of intrinsics spell this type."""
        return (f"v{self.lanes}" if self.lanes else "") + (f"f{8 * self.bytes}" if self.is_float else self.name)

    def vector(self, lanes: int) -> Ty:
        return Ty(self.name, self.bytes, lanes, self.pointee)

    def literal(self, number: float) -> str:
        if self.name == "ptr":
            return "null"
        if self.is_float:
            rounded = struct.unpack("f", struct.pack("f", number))[0] if self.bytes == 4 else number
            text = "0x" + struct.pack(">d", rounded).hex()
        else:
            half = 1 << (8 * self.bytes - 1)
            text = str(int(number) if self.name == "i1" else (int(number) + half) % (2 * half) - half)
        return f"splat ({self.name} {text})" if self.lanes else text


VOID, BOOL, I8, I32, I64 = Ty("void", 0), Ty("i1", 1), Ty("i8", 1), Ty("i32", 4), Ty("i64", 8)
F32, F64, PTR = Ty("float", 4), Ty("double", 8), I8.pointer


class Emitter(Protocol):
    def emit(self, type: Ty, instruction: str) -> Value: ...

    def intrinsic(self, name: str, result: Ty, *args: Value) -> Value: ...


class Value:
    """`//` and `%` truncate, and `>>` shifts in zeros. On a pointer, `+` and `[]` count in elements."""

    __slots__ = ("f", "text", "type")

    def __init__(self, f: Emitter, type: Ty, text: str) -> None:
        self.f, self.type, self.text = f, type, text

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    def __bool__(self) -> bool:
        raise TypeError("a run-time value cannot steer Python; use Function.when")

    def like(self, x: Number) -> Value:
        return x if isinstance(x, Value) else Value(self.f, self.type, self.type.literal(x))

    def _binary(self, integer: str, real: str, other: Number) -> Value:
        return self.f.emit(self.type, f"{real if self.type.is_float else integer} {self}, {self.like(other).text}")

    def _is(self, other: Number, number: int) -> bool:
        return not self.type.is_float and isinstance(other, int) and other == number

    def __add__(self, other: Number) -> Value:
        if self._is(other, 0):
            return self
        if self.type.pointee:
            index = other if isinstance(other, Value) else f"i64 {other}"
            return self.f.emit(self.type, f"getelementptr {self.type.pointee}, {self}, {index}")
        return self._binary("add", "fadd", other)

    def __sub__(self, other: Number) -> Value:
        return self + -other if self.type.pointee or self._is(other, 0) else self._binary("sub", "fsub", other)

    def __mul__(self, other: Number) -> Value:
        if self._is(other, 0) or self._is(other, 1):
            return self if self._is(other, 1) else self.like(0)
        return self._binary("mul", "fmul", other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __rsub__(self, other: Number) -> Value:
        return self.like(other) - self

    def __neg__(self) -> Value:
        return self.f.emit(self.type, f"fneg {self}") if self.type.is_float else 0 - self

    def __truediv__(self, other: Number) -> Value:
        return self._binary("", "fdiv", other)

    def __rtruediv__(self, other: Number) -> Value:
        return self.like(other) / self

    def __floordiv__(self, other: Number) -> Value:
        return self if self._is(other, 1) else self._binary("sdiv", "", other)

    def __rfloordiv__(self, other: Number) -> Value:
        return self.like(other) // self

    def unsigned_quotient(self, other: Number) -> Value:
        """Cheaper than `//`, for numbers that are not negative."""
        return self if self._is(other, 1) else self._binary("udiv", "", other)

    def __mod__(self, other: Number) -> Value:
        return self._binary("srem", "", other)

    def __and__(self, other: Number) -> Value:
        return self._binary("and", "", other)

    def __or__(self, other: Number) -> Value:
        return self._binary("or", "", other)

    __rand__ = __and__
    __ror__ = __or__

    def __xor__(self, other: Number) -> Value:
        return self._binary("xor", "", other)

    def __invert__(self) -> Value:
        return self ^ (1 if self.type.name == "i1" else -1)

    def __lshift__(self, other: Number) -> Value:
        return self._binary("shl", "", other)

    def __rshift__(self, other: Number) -> Value:
        return self._binary("lshr", "", other)

    def _compare(self, integer: str, real: str, other: Number) -> Value:
        test = f"fcmp {real}" if self.type.is_float else f"icmp {integer}"
        return self.f.emit(BOOL.vector(self.type.lanes), f"{test} {self}, {self.like(other).text}")

    def __lt__(self, other: Number) -> Value:
        return self._compare("slt", "olt", other)

    def __le__(self, other: Number) -> Value:
        return self._compare("sle", "ole", other)

    def __gt__(self, other: Number) -> Value:
        return self._compare("sgt", "ogt", other)

    def __ge__(self, other: Number) -> Value:
        return self._compare("sge", "oge", other)

    def eq(self, other: Number) -> Value:
        return self._compare("eq", "oeq", other)

    def ne(self, other: Number) -> Value:
        return self._compare("ne", "une", other)

    def below(self, limit: Number) -> Value:
        """0 <= self < limit, for integers."""
        return self._compare("ult", "", limit)

    def select(self, yes: Number, no: Number) -> Value:
        """Chooses by this condition. Two Python numbers give an I64."""
        model = next((x for x in (yes, no) if isinstance(x, Value)), Value(self.f, I64, "0"))
        return self.f.emit(model.type, f"select {self}, {model.like(yes)}, {model.like(no)}")

    def math(self, name: str, *others: Number) -> Value:
        """An intrinsic whose operands and result all have this type, such as `sqrt`, `fmuladd` or `smin`."""
        return self.f.intrinsic(f"{name}.{self.type.suffix}", self.type, self, *map(self.like, others))

    def to(self, type: Ty, unsigned: bool = False) -> Value:
        """Converts the number in each lane. A float outside the range of an integer type gives an undefined value."""
        source, type = self.type, type.vector(self.type.lanes)
        unsigned = unsigned or source.name == "i1"
        if source.name == type.name:
            return Value(self.f, type, self.text)
        if "ptr" in (source.name, type.name):
            op = "ptrtoint" if source.name == "ptr" else "inttoptr"
        elif source.is_float != type.is_float:
            op = "fptosi" if source.is_float else "uitofp" if unsigned else "sitofp"
        elif source.is_float:
            op = "fpext" if type.bytes > source.bytes else "fptrunc"
        elif type.name == "i1" or type.bytes < source.bytes:
            op = "trunc"
        else:
            op = "zext" if unsigned else "sext"
        return self.f.emit(type, f"{op} {self} to {type}")

    def bits_as(self, type: Ty) -> Value:
        return self.f.emit(type, f"bitcast {self} to {type}")

    # Vectors

    def shuffle(self, lanes: list[int], other: Value | None = None) -> Value:
        """Picks lanes of this vector followed by `other`, which is zeros by default."""
        mask = f"<{len(lanes)} x i32> <{', '.join(f'i32 {lane}' for lane in lanes)}>"
        second = f"{self.type} zeroinitializer" if other is None else other
        return self.f.emit(self.type.vector(len(lanes)), f"shufflevector {self}, {second}, {mask}")

    def splat(self, lanes: int) -> Value:
        type = self.type.vector(lanes)
        first = self.f.emit(type, f"insertelement {type} poison, {self}, i32 0")
        return self.f.emit(type, f"shufflevector {first}, {type} poison, <{lanes} x i32> zeroinitializer")

    def lane(self, index: int) -> Value:
        return self.f.emit(self.type.vector(0), f"extractelement {self}, i32 {index}")

    def with_lane(self, index: int, x: Value) -> Value:
        return self.f.emit(self.type, f"insertelement {self}, {x}, i32 {index}")

    def any(self) -> Value:
        return self.f.intrinsic(f"vector.reduce.or.{self.type.suffix}", BOOL, self)

    # Pointers

    @property
    def element(self) -> Ty:
        assert self.type.pointee, "not a pointer"
        return self.type.pointee

    def load(self, lanes: int = 0) -> Value:
        type = self.element.vector(lanes) if lanes else self.element
        return self.f.emit(type, f"load {type}, {self}, align {type.bytes}")

    def store(self, x: Number) -> None:
        self.f.emit(VOID, f"store {self._as_element(x)}, {self}, align {self.element.bytes}")

    def __getitem__(self, index: Int) -> Value:
        return (self + index).load()

    def __setitem__(self, index: Int, x: Number) -> None:
        (self + index).store(x)

    #: What this points to, so that a variable reads and is written as `x.value`.
    value: Any = property(load, store)

    def _as_element(self, x: Number) -> Value:
        return Value(self.f, self.element, "").like(x)

    def atomic_load(self) -> Value:
        return self.f.emit(self.element, f"load atomic {self.element}, {self} seq_cst, align {self.element.bytes}")

    def atomic(self, op: str, x: Number) -> Value:
        """Applies `xchg`, `add`, `max`... and returns the old contents."""
        return self.f.emit(self.element, f"atomicrmw {op} {self}, {self._as_element(x)} seq_cst")


type Number = Value | float
type Int = Value | int


def minimum(a: Int, b: Int) -> Any:
    if isinstance(a, Value):
        return a.math("smin", b)
    return b.math("smin", a) if isinstance(b, Value) else min(a, b)


def maximum(a: Int, b: Int) -> Any:
    if isinstance(a, Value):
        return a.math("smax", b)
    return b.math("smax", a) if isinstance(b, Value) else max(a, b)


def ceil_div(a: Int, b: Int) -> Any:
    return (a + (b - 1)) // b
