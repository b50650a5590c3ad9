"""Reads calls such as `adam(lr=0.01, momentum=0.9)`, by which C and the command line name parts of the Python API.

They look like Python, but hold only literals and the names in `known_names`. Nothing is executed as code.
"""

import ast
import difflib
import functools
import inspect
import math
from types import ModuleType
from typing import Any, NamedTuple

from cntk import initializer, layers, learners, losses, metrics, ops, random
from cntk.graph import Axis


class Arguments(NamedTuple):
    positional: list[Any]
    named: dict[str, Any]


def _public(module: Any, prefix: str = "") -> dict[str, Any]:
    """The functions that a module and its parts define."""
    return {
        prefix + name: x
        for name, x in vars(module).items()
        if name in getattr(module, "__all__", [name]) and name[0] != "_" and callable(x)
        if getattr(x, "__module__", "").startswith(module.__name__)
    }


@functools.cache
def known_names() -> dict[str, Any]:
    names: dict[str, Any] = {"Axis": Axis, "inf": math.inf}
    for module in (layers, initializer, learners, losses, metrics, ops):
        names |= _public(module)
    axes = ("all_axes", "all_static_axes", "default_batch_axis", "default_dynamic_axis")
    names |= {f"Axis.{name}": getattr(Axis, name) for name in axes}
    return names | _public(ops.sequence, "sequence.") | _public(random, "random.")


def look_up(name: str) -> Any:
    if name not in known_names():
        hints = "".join(f" Did you mean '{x}'?" for x in difflib.get_close_matches(name, known_names(), 1))
        raise ValueError(f"there is no operation, layer, loss or learner named '{name}'.{hints}")
    return known_names()[name]


def is_from(name: str, module: ModuleType) -> bool:
    """Whether a known name is defined in this module or its parts."""
    return str(getattr(look_up(name), "__module__", "")).startswith(module.__name__)


def call(text: str) -> tuple[str, Arguments]:
    """The name and the arguments of `name(arguments)`, or of a bare `name`."""
    try:
        tree = ast.parse(text.strip(), mode="eval").body
    except SyntaxError, RecursionError, MemoryError:
        raise ValueError(f"cannot read '{text[:200]}' as a call, such as sgd(lr=0.1)") from None
    if isinstance(tree, ast.Call):
        return ast.unparse(tree.func), _arguments(tree)
    return ast.unparse(tree), Arguments([], {})


def apply(name: str, operands: list[Any], arguments: Arguments) -> Any:
    """Calls a known name on the operands and then the arguments."""
    function = look_up(name)
    try:
        if operands and "name" in inspect.signature(function).bind_partial(*operands).arguments:
            raise ValueError(f"{name} does not take {len(operands)} operands")
        return function(*operands, *arguments.positional, **arguments.named)
    except TypeError as error:
        raise ValueError(str(error)) from error


def _arguments(tree: ast.Call) -> Arguments:
    return Arguments([_value(x) for x in tree.args], {x.arg or "**": _value(x.value) for x in tree.keywords})


def _value(tree: ast.expr) -> Any:
    match tree:
        case ast.Name() | ast.Attribute():
            return look_up(ast.unparse(tree))
        case ast.Call():
            return apply(ast.unparse(tree.func), [], _arguments(tree))
        case ast.List():
            return [_value(x) for x in tree.elts]
        case ast.Tuple():
            return tuple(_value(x) for x in tree.elts)
    try:
        return ast.literal_eval(tree)
    except ValueError:
        raise ValueError(f"'{ast.unparse(tree)}' is not a number, a text, a list or a call") from None
