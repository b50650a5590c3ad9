"""What BrainScript's operators do to numbers, strings, nodes, functions, arrays and records."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from cntk.script.drafts.vertices import Vertex, node
from cntk.script.library import nodes
from cntk.script.values import Array, Function, Place, Record, Thunk, checked_text, noun

#: What the operands of each operator are called in the names of nodes: `z.PlusArgs[0]`.
TITLES = {
    "+": "Plus", "-": "Minus", "*": "Times", "/": "Div", ".*": "ElementTimes", "**": "Pow", "%": "Mod", "<": "LT",
    "<=": "LE", ">": "GT", ">=": "GT", "==": "Equal", "!=": "NotEqual", "&&": "And", "||": "Or", ">>": "Before",
    "<<": "Shift", "with": "With",
}  # fmt: skip
_COMPARISONS: dict[str, tuple[str, Callable[[Any, Any], bool]]] = {
    "<": ("Less", operator.lt),
    "<=": ("LessEqual", operator.le),
    ">": ("Greater", operator.gt),
    ">=": ("GreaterEqual", operator.ge),
    "==": ("Equal", operator.eq),
    "!=": ("NotEqual", operator.ne),
}
_ARITHMETIC = {
    "+": np.add, "-": np.subtract, "*": np.multiply, ".*": np.multiply, "/": np.divide, "**": np.power, "%": np.fmod,
}  # fmt: skip
_NODES = {"+": "Plus", "-": "Minus", ".*": "ElementTimes", "&&": "ElementTimes", "**": "Pow"}


class _Composition(Function):
    def __init__(self, first: Function, second: Function) -> None:
        self.first, self.second = first, second
        self.parameters, self.options = first.parameters, first.options

    def apply(self, at: Place, arguments: Sequence[Thunk], options: Mapping[str, Thunk]) -> Any:
        return self.second(at, Thunk(lambda: self.first.apply(at / "arg", arguments, options), at / "arg"))


def unary(symbol: str, operand: Thunk) -> Any:
    value = operand.force()
    if isinstance(value, Vertex):
        return {"+": value, "-": node("Negate", value), "!": 1 - value}[symbol]
    if symbol == "!":
        return not operand.expect(bool)
    return operand.expect(float) * (-1 if symbol == "-" else 1)


def binary(symbol: str, left: Thunk, right: Thunk, at: Place) -> Any:
    a = left.force()
    if (symbol, a) in (("&&", False), ("||", True)) and isinstance(a, bool):
        return a
    b = right.force()
    kind = type(a) if type(a) is type(b) else None
    if (isinstance(a, Vertex) or isinstance(b, Vertex)) and (made := _on_nodes(symbol, left, right)):
        return made
    if symbol in _COMPARISONS and kind in (float, str, bool):
        return _COMPARISONS[symbol][1](a, b)
    if symbol in _ARITHMETIC and kind is float:
        with np.errstate(all="ignore"):
            return float(_ARITHMETIC[symbol](a, b))
    if symbol in ("&&", "||") and kind is bool:
        return b
    if symbol == "+" and kind is str:
        try:
            return checked_text(a + b)
        except ValueError as error:
            raise at.error(str(error)) from None
    if symbol == "with" and kind is Record:
        return Record(a.members | b.members, a.parent)
    if symbol == ">>" and isinstance(a, Function) and isinstance(b, Function):
        return _Composition(a, b)
    if symbol == "<<" and isinstance(a, Array):
        return Array(a.items[right.integer() :])
    raise at.error(f"'{symbol}' cannot be applied to {noun(a)} and {noun(b)}")


def _on_nodes(symbol: str, left: Thunk, right: Thunk) -> Vertex | None:
    a, b = left.vertex(), right.vertex()
    if symbol == "*":
        return a @ b if a is left.force() and b is right.force() else a * b
    if symbol == "/":
        return node("Reciprocal", b) if left.force() == 1 else nodes.divide(a, b)
    if symbol == "||":
        return nodes.either(a, b)
    if symbol in _COMPARISONS:
        return node(_COMPARISONS[symbol][0], a, b)
    return node(_NODES[symbol], a, b) if symbol in _NODES else None
