"""Where the debugging switches meet the runtime."""

from __future__ import annotations

from collections.abc import Callable

from cntk.graph import Node
from reknit import debug, ir

#: Each value that a node is lowered to passes through these, and their result takes its place.
active: dict[str, Callable[[Node, ir.Node], ir.Node]] = {}


def print_node_timing() -> None:
    """Prints the time of each kernel and its node, as gathered under `debugging.set_node_timing`, and starts afresh."""
    if debug.seconds:
        print(debug.times())
        debug.seconds.clear()
