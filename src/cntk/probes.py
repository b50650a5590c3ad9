"""Where the debugging switches meet the runtime."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cntk.graph import Node
    from reknit import ir

#: Each value that a node is lowered to passes through these, and their result takes its place.
active: dict[str, Callable[[Node, ir.Node], ir.Node]] = {}


def print_node_timing() -> None:
    """Prints the time per node since the last call, if `debugging.set_node_timing` is on."""
