"""What each elementwise primitive does to a vector."""

import operator
from collections.abc import Callable

from reknit.backends import executable
from reknit.codegen import elementary
from reknit.codegen.module import Function
from reknit.codegen.values import I32, Ty, Value


def _maximum(a: Value, b: Value) -> Value:
    """A NaN on either side wins."""
    return b.ne(b).select(b, (b > a).select(b, a))


def _minimum(a: Value, b: Value) -> Value:
    return b.ne(b).select(b, (b < a).select(b, a))


#: Comparisons give masks, which become numbers only when they are used as such.
_INLINE: dict[str, Callable[..., Value]] = {
    **{name: getattr(operator, name) for name in ("neg", "add", "sub", "mul", "lt", "le")},
    **{name: getattr(elementary, name) for name in ("exp", "expm1", "log", "log1p", "tanh", "sigmoid")},
    "div": operator.truediv,
    "eq": Value.eq,
    "ne": Value.ne,
    "abs": lambda x: x.math("fabs"),
    "floor": lambda x: x.math("floor"),
    "sqrt": lambda x: x.math("sqrt"),
    "maximum": _maximum,
    "minimum": _minimum,
}
COMBINE: dict[str, Callable[[Value, Value], Value]] = {
    "sum": operator.add,
    "prod": operator.mul,
    "max": _maximum,
    "min": _minimum,
}


def cycles(op: str) -> int:
    """A rough cost for one vector."""
    if op in ("exp", "expm1", "log", "log1p", "tanh", "sigmoid", "random"):
        return 12
    if op in ("div", "sqrt"):
        return 6
    return 300 if op in ("pow", "sin", "cos", "tan") or op.endswith(("sin", "cos", "tan", "h")) else 1


def truth(x: Value) -> Value:
    return x.ne(0) if x.type.is_float else x


def number(x: Value, type: Ty) -> Value:
    return x.to(type) if x.type.is_float else x.select(Value(x.f, type.vector(x.type.lanes), "").like(1), 0)


def apply(f: Function, op: str, type: Ty, *args: Value) -> Value:
    if op == "select":
        return truth(args[0]).select(*(number(x, type) for x in args[1:]))
    args = tuple(number(x, type) for x in args)
    if op in ("copy", "keep"):
        return args[0]
    return _INLINE[op](*args) if op in _INLINE else elementary.from_library(f, op, *args)


def _hash(x: Value) -> Value:
    first, second = executable.HASH_MULTIPLIERS
    x = (x ^ (x >> 16)) * first
    x = (x ^ (x >> 15)) * second
    return x ^ (x >> 16)


def row_seed(key: Value, member: Value, time: Value) -> Value:
    return _hash(_hash(_hash(_hash(key.to(I32)) + (key >> 32).to(I32)) + member.to(I32)) + time.to(I32))


def uniform(seed: Value, element: Value, type: Ty) -> Value:
    return ((_hash(_hash(seed + element) ^ seed) >> 9).to(type) + 0.5) * 2.0**-23
