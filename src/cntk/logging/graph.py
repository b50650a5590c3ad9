"""Searching and showing a graph. `depth` is how many levels of blocks to look into; -1 is all."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cntk.formats import dot
from cntk.functions import Function
from cntk.graph import search
from cntk.variables import Variable

__all__ = ["depth_first_search", "find_all_with_name", "find_by_name", "find_by_uid", "get_node_outputs", "plot"]


def depth_first_search(root: Function, visitor: Callable[[Any], object], depth: int = 0) -> list[Any]:
    """The functions, inputs, parameters and constants under `root` that `visitor` accepts, from the root down."""
    parts = search(root.node, lambda part: True, depth)
    faces = (part if isinstance(part, Variable) else Function.of(part, composite=False) for part in parts)
    return [face for face in faces if visitor(face)]


def find_all_with_name(node: Function, node_name: str, depth: int = 0) -> list[Any]:
    """All functions and leaves under `node` that have this name."""
    return node.find_all_with_name(node_name, depth)


def find_by_name(node: Function, node_name: str, depth: int = 0) -> Any:
    """The function or leaf under `node` that has this name, or None. Several are a ValueError."""
    return node.find_by_name(node_name, depth)


def find_by_uid(node: Function, node_uid: str, depth: int = 0) -> Any:
    """The function or leaf under `node` that has this uid, or None."""
    if not isinstance(node_uid, str):
        raise ValueError(f"a uid is a string, not {node_uid!r}")
    return next(iter(depth_first_search(node, lambda part: part.uid == node_uid, depth)), None)


def get_node_outputs(node: Function, depth: int = 0) -> list[Variable]:
    """The outputs of all functions under `node`."""
    return [output for function in _functions(node, depth) for output in function.outputs]


def plot(root: Function, filename: str | os.PathLike[str] | None = None) -> str:
    """The graph as text, a line for each output. Also draws it, with blocks folded, if given a file name.

    The name ends in `.dot`, `.svg`, `.pdf` or `.png`. All but the first need the Graphviz program `dot`.
    """
    if filename:
        dot.draw(root.outputs, Path(filename), fold_recurrences=False)
    lines = [
        f"{function.op_name}({', '.join(x.uid for x in shown_inputs(function))}) -> {output.uid};\n"
        for function in _functions(root, 0)
        for output in function.outputs
    ]
    return "\n".join(reversed(lines))


def shown_inputs(function: Function) -> list[Variable]:
    """A function's inputs, without the constants that are private to a block."""
    return [variable for variable in function.inputs if not (function.is_block and variable.is_constant)]


def _functions(root: Function, depth: int) -> list[Function]:
    return depth_first_search(root, lambda part: isinstance(part, Function), depth)
