"""Turns Python functions into graphs, and matches arguments to a graph's signature."""

import contextlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

from cntk import graph
from cntk.default_options import default_options
from cntk.graph import BATCH, UNKNOWN_SHAPE, Node, Operand, Stored, Variable
from cntk.graph.records import VariableType

#: The arguments of the Python functions that are being traced. An inner function may use them, but does not take them.
enclosing: ContextVar[frozenset[Variable]] = ContextVar("enclosing", default=frozenset())


def python_arguments(f: Callable[..., Any]) -> tuple[list[str], dict[str, Any]]:
    """The names of the arguments that have no default, and the annotations."""
    parameters = inspect.signature(f).parameters.values()
    names = [
        p.name for p in parameters if p.default is p.empty and p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
    ]
    annotations = {p.name: p.annotation for p in parameters if p.annotation is not p.empty}
    annotations.update(getattr(f, "__annotations__", {}))
    if any(isinstance(annotations.get(name), str) for name in names):
        with contextlib.suppress(NameError):  # a name that only type checkers see is none of our types
            annotations.update(inspect.get_annotations(f, eval_str=True))
    return names, annotations


def declared(type: VariableType, name: str) -> Variable:
    """An input of that type."""
    return Variable(**{"dynamic_axes": [BATCH], **type}, name=name)


def _stand_ins(arguments: Sequence[Variable]) -> list[Variable]:
    return [Variable.make("Placeholder", *x.inferred) for x in arguments]


def _invoke(f: Callable[..., Any], arguments: Sequence[Variable], own: Sequence[Variable]) -> Node:
    token = enclosing.set(enclosing.get().union(own))
    try:
        with default_options(pure=True):
            result = f(*arguments)
    finally:
        enclosing.reset(token)
    if result is None:
        raise TypeError(f"the function '{_name(f)}' must return a value")
    if isinstance(result, Operand) and not isinstance(result, Variable):
        root: Node = result.node  # type: ignore[attr-defined]
        return root
    outputs: list[Variable] = []
    for part in result if isinstance(result, tuple) else [result]:
        for x in part.outputs if hasattr(part, "outputs") else [graph.as_variable(part)]:
            outputs.append(graph.build("NoOp", [x]).outputs[0] if x in outputs else x)
    return graph.Combine(outputs)


def _name(f: Callable[..., Any]) -> str:
    return getattr(f, "__name__", type(f).__name__)


def _signature(root: Node) -> list[Variable]:
    return [x for x in graph.leaves(root) if not isinstance(x, Stored) and x not in enclosing.get()]


def trace(f: Callable[..., Any], make_block: bool = False, op_name: str | None = None, name: str | None = None) -> Node:
    """The graph that `f` builds, whose signature is that of `f`. Annotated arguments become inputs."""
    names, annotations = python_arguments(f)
    types = [VariableType.of(annotations.get(name)) for name in names]
    arguments = [declared(t, n) if t else Variable.make("Placeholder", name=n) for t, n in zip(types, names)]
    if make_block:
        inner = _stand_ins(arguments)
        return graph.Block(_invoke(f, inner, inner), list(zip(inner, arguments)), op_name or _name(f), name or "")
    root = _invoke(f, arguments, arguments)
    if foreign := [x.label for x in _signature(root) if x not in arguments]:
        raise TypeError(f"the function '{_name(f)}' uses the {' and the '.join(foreign)}, but has no such argument")
    if _signature(root) != arguments:
        # A signature is in the order of first use, so a block that takes all arguments at once fixes it.
        inner = _stand_ins(arguments)
        root = _invoke(f, graph.Block(graph.Combine(inner), list(zip(inner, arguments)), "Tuple").outputs, arguments)
        if _signature(root) != arguments:
            raise TypeError(f"the function '{_name(f)}' uses none of its arguments")
    return root


def match(signature: Sequence[Variable], args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[Variable, Any]:
    """Pairs a signature with positional and named arguments."""
    if len(args) + len(kwargs) != len(signature):
        raise TypeError(f"the function takes {len(signature)} arguments, but got {len(args) + len(kwargs)}")
    pairs = dict(zip(signature, args))
    for name, value in kwargs.items():
        found = [x for x in signature if x.name == name and x not in pairs]
        if len(found) != 1:
            raise TypeError(
                f"the function has {len(found) or 'no'} arguments named '{name}' that are still to be given"
            )
        pairs[found[0]] = value
    return pairs


def check_types(pairs: Mapping[Variable, Variable]) -> None:
    """An input can only be replaced by something of its type, though that may have more leading axes."""
    for formal, actual in pairs.items():
        if formal.is_placeholder or formal.shape == UNKNOWN_SHAPE:
            continue
        tail = actual.shape[max(len(actual.shape) - len(formal.shape), 0) :]
        same_shape = actual.shape != UNKNOWN_SHAPE and graph.types.fits(tail, formal.shape)
        if not same_shape or actual.dynamic_axes not in ((), formal.dynamic_axes) or actual.dtype != formal.dtype:
            raise TypeError(f"the {formal.label} is a {formal._type}, and cannot be passed a {actual._type}")
