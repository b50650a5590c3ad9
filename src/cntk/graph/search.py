"""Searches a graph in the order in which CNTK does, which scripts rely on."""

from collections import deque
from collections.abc import Callable

from cntk.graph.nodes import Node
from cntk.graph.operations.structural import Block
from cntk.graph.variables import Variable


def search(root: Node, visit: Callable[[Node | Variable], object], depth: int | None = 0) -> list[Node | Variable]:
    """The nodes and leaves that `visit` accepts, depth first. It looks `depth` blocks deep; -1 or None is all."""
    pending: deque[tuple[Node | Variable, int]] = deque([(root, -1 if depth is None else depth)])
    seen: set[Node | Variable] = set()
    found = []
    while pending:
        item, levels = pending.popleft()
        if item in seen:
            continue
        seen.add(item)
        if isinstance(item, Block) and levels:
            seen.update(item.arguments)
            pending.extend((x.node or x, levels - 1) for x in item.actuals)
            pending.append((item.body, levels - 1))
        elif isinstance(item, Node):
            pending.extendleft((x.node or x, levels) for x in reversed(item.inputs))
        if visit(item):
            found.append(item)
    return found
