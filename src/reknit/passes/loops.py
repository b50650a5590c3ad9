"""Finds the loops over time: the strongly connected components of a program."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from reknit import ir
from reknit.ir import Node


@dataclass(eq=False)
class Loop:
    """Nodes that are computed together, one time step after another, in this order."""

    nodes: list[Node]
    layout: ir.Layout
    forward: bool


def components[T](roots: Iterable[T], needs: Callable[[T], Iterable[T]]) -> list[list[T]]:
    """The strongly connected components that `roots` reach, each after those it needs (Kosaraju's method)."""
    order = ir.postorder(roots, needs)
    users: dict[T, list[T]] = defaultdict(list)
    for item in order:
        for needed in needs(item):
            users[needed].append(item)
    found: list[list[T]] = []
    placed: set[T] = set()
    for item in reversed(order):
        if item not in placed:
            found.append(ir.postorder([item], lambda x: [user for user in users[x] if user not in placed]))
            placed.update(found[-1])
    return found[::-1]


def _loop(members: list[Node]) -> Loop:
    shifts = [node for node in members if node.op == "shift"]
    layout = shifts[0].layout if shifts else None
    if layout is None:
        raise ValueError(f"{members[0].origin or members[0].op} depends on itself without a delay")
    for node in members:
        across_time = node.op in ("take_frames", "put_frames", "pack")
        if across_time or (node.layout is not layout and node.op != "host"):
            raise ValueError(
                f"{node.origin or node.op} cannot be part of a recurrence: "
                "every step of a recurrence must work frame by frame, on one sequence axis"
            )
    if len({node.attrs["offset"] > 0 for node in shifts}) > 1:
        raise ValueError(f"the recurrence through {shifts[0].origin or 'a delay'} reads both the past and the future")
    inside = set(members)
    order = ir.postorder(members, lambda node: [] if node.op == "shift" else [x for x in node.args if x in inside])
    return Loop(order, layout, shifts[0].attrs["offset"] > 0)


def find_loops(roots: Iterable[Node], needs: Callable[[Node], Iterable[Node]]) -> list[Node | Loop]:
    """An order of evaluation: single nodes, each computed for all rows at once, and loops."""
    return [
        members[0] if len(members) == 1 and members[0] not in members[0].args else _loop(members)
        for members in components(roots, needs)
    ]
