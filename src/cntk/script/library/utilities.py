"""Functions of numbers, strings and arrays."""

from __future__ import annotations

import math
import re
import sys
from typing import Any

from cntk.script.drafts.vertices import Vertex
from cntk.script.library.exports import export
from cntk.script.values import MAX_ITEMS, NONE, Array, Record, Thunk, checked_text, noun


@export("Format")
def formatted(value: Any, format: str) -> str:
    """`format` is what stands between `%` and the letter in C, such as `.2`."""
    if not re.fullmatch(r"[-+ 0#]*\d{0,3}(\.\d{0,3})?", format):
        raise ValueError(f"'{format}' is not a width and precision, such as '8.3'")
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float | str):
        return f"%{format}{'s' if isinstance(value, str) else 'd' if value.is_integer() else 'f'}" % value
    if isinstance(value, Array):
        return checked_text(f"({' : '.join(formatted(item.force(), format) for item in value.items)})")
    if isinstance(value, Record):
        members = (f"{name} = {formatted(member.force(), format)}" for name, member in value.members.items())
        return checked_text(f"{{ {' ; '.join(members)} }}")
    return f"{value.name} = {value.type}()" if isinstance(value, Vertex) else noun(value)


@export("Print")
def printed(value: Any, *, format: str = "") -> Any:
    print(formatted(value, format), file=sys.stderr)
    return value


@export("Fail")
def fail(what: str) -> None:
    raise ValueError(what)


@export("Replace")
def replace(s: str, old: str, new: str) -> str:
    checked_text(s, growth=s.count(old) * len(new))
    return s.replace(old, new)


@export("Substr")
def substring(s: str, begin: int, num: int) -> str:
    return s[begin:][:num] if num >= 0 else s[begin:]


@export("Chr")
def character(c: int) -> str:
    return chr(c)


@export("Length")
def length(x: Any) -> int:
    return len(x) if isinstance(x, str) else len(x.items) if isinstance(x, Array) else 1


@export("Repeat")
def repeat(N: int, what: Thunk) -> Array:
    if N > MAX_ITEMS:
        raise ValueError(f"an array can hold at most {MAX_ITEMS:,} items")
    return Array([what] * N) if N > 0 else NONE


@export("_AsArray")
def as_array(x: Thunk) -> Array:
    return x.expect(Array) if isinstance(x.force(), Array) else Array([x])


@export("_ConcatArrays")
def concatenate(a: Thunk, b: Thunk) -> Array:
    return Array(a.flattened() + b.flattened())


@export("_ForceResizeArray")
def resize(N: int, arrayOrScalar: Thunk) -> Array:
    """Cuts an array short, or repeats its last item."""
    items = arrayOrScalar.flattened()
    if not items:
        raise ValueError("an empty array has no item to repeat")
    return Array(items[:N] + repeat(N - len(items), items[-1]).items)


@export("Sign")
def sign(x: float) -> int:
    return (x > 0) - (x < 0)


@export("Max", choose=max)
@export("Min", choose=min)
def extreme(a: float, b: float, *, choose: Any) -> Any:
    return choose(a, b)


@export("Fac")
def factorial(n: int) -> float:
    return math.gamma(max(n, 1) + 1)


@export("Mod")
def remainder(x: int, y: int) -> int:
    return x - y * quotient(x, y)


@export("IntDiv")
def quotient(x: int, y: int) -> int:
    return math.trunc(x / y)


@export("IsSameObject")
def is_same(a: Any, b: Any) -> bool:
    return a is b


@export("IsBool", kind=bool)
@export("IsDouble", kind=float)
@export("IsArray", kind=Array)
def is_a(a: Any, *, kind: type) -> bool:
    return isinstance(a, kind)
