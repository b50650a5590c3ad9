"""A network that can still be edited."""

import itertools
import re
from collections import deque
from collections.abc import Iterable, Mapping

import numpy as np

from cntk.graph import DType
from cntk.script.drafts.vertices import DELAYS, Vertex
from cntk.script.source import Position, ScriptError, nearest, warn
from reknit import ir
from reknit.passes.loops import components

GROUPS = ("feature", "label", "criterion", "evaluation", "output")
MAX_NODES = 100_000
#: The groups by all their names, in lower case.
TAGS = {group: group for group in GROUPS} | {
    "criteria": "criterion",
    "finalcriterion": "criterion",
    "eval": "evaluation",
}


def group_of(tag: str, position: Position | None) -> str:
    if tag.lower() not in TAGS:
        raise ScriptError(f"there is no group of nodes '{tag}'", position, tag, GROUPS)
    return TAGS[tag.lower()]


def matching(pattern: str, names: Iterable[str]) -> list[str]:
    """The very name if it exists, or else those that match in any case, with `*` for any text."""
    names = list(names)
    if pattern in names:
        return [pattern]
    head, *rest = map(re.escape, pattern.split("*"))
    # Atomic groups keep a pattern with many stars from backtracking.
    expression = head + "".join(f"(?>.*?{part})" for part in rest[:-1]) + "".join(f".*{part}" for part in rest[-1:])
    return [name for name in names if re.fullmatch(expression, name, re.IGNORECASE)]


def under(roots: Iterable[Vertex]) -> list[Vertex]:
    """All that `roots` depend on, operands first except around a cycle. It resolves the links on its way."""
    count = itertools.count(1)

    def operands(vertex: Vertex) -> list[Vertex]:
        _check_size(next(count), vertex)
        vertex.operands = [x.resolved() for x in vertex.operands]
        return vertex.operands

    return ir.postorder(roots, operands)


def _check_size(count: int, vertex: Vertex) -> None:
    if count > MAX_NODES:
        raise ScriptError(f"the network has more than {MAX_NODES:,} nodes; does a recursion not end?", vertex.position)


class Draft:
    """Vertices by their unique names, and the groups that they belong to."""

    def __init__(self, dtype: DType = np.float32, next_seed: int = 1) -> None:
        self.dtype, self.next_seed = dtype, next_seed
        self.vertices: dict[str, Vertex] = {}
        #: Each group is a set that keeps its order.
        self.groups: dict[str, dict[Vertex, None]] = {group: {} for group in GROUPS}
        self._clashes = itertools.count(1)

    @classmethod
    def of(cls, roots: Iterable[Vertex], groups: Mapping[str, Iterable[Vertex]], dtype: DType = np.float32) -> Draft:
        """In each group, the members that are listed here come before those that have its tag."""
        draft = cls(dtype)
        for group, members in groups.items():
            for vertex in members:
                draft.tag(vertex, group)
        draft.add(roots)
        return draft

    def __contains__(self, vertex: Vertex) -> bool:
        return self.vertices.get(vertex.name) is vertex

    def add(self, roots: Iterable[Vertex]) -> None:
        """Takes in `roots` and all that they depend on.

        Random parameters get their seeds in the order in which CNTK would create them: depth first from each root
        in turn, and what lies behind a delay last.
        """
        waiting, seen = deque(roots), set(self.vertices.values())
        for root in waiting:
            self._enter(root)
        while waiting:
            stack = [waiting.popleft()]
            while stack:
                vertex = stack.pop()
                if vertex in seen:
                    continue
                seen.add(vertex)
                if vertex.attrs.get("seed", 0) is None:
                    vertex.attrs["seed"], self.next_seed = self.next_seed, self.next_seed + 1
                vertex.operands = [x.resolved() for x in vertex.operands]
                for index, operand in enumerate(vertex.operands):
                    operand.position = operand.position or vertex.position
                    self._enter(operand.named(f"{vertex.name[:200]}.{vertex.type}Args[{index}]"))
                if vertex.type in DELAYS:
                    waiting += vertex.operands
                else:
                    stack += reversed(vertex.operands)

    def _enter(self, vertex: Vertex) -> None:
        if vertex in self:
            return
        _check_size(len(self.vertices) + 1, vertex)
        wanted = vertex.named(vertex.type).name
        while vertex.name in self.vertices:
            vertex.name = f"{wanted}_{next(self._clashes)}"
        self.vertices[vertex.name] = vertex
        for tag in list(vertex.tags):
            self.tag(vertex, tag)

    def tag(self, vertex: Vertex, group: str, member: bool = True) -> None:
        """Puts a vertex into a group, or takes it out."""
        vertex.tags = [tag for tag in vertex.tags if tag != group] + [group] * member
        if member:
            self.groups[group][vertex] = None
        else:
            self.groups[group].pop(vertex, None)

    def warn_of_slips(self, places: Mapping[str, Position | None]) -> None:
        """Looks among a script's names for a misspelled list, such as `outputNode`, of each group that is empty."""
        lists = {f"{group}Nodes": group for group in GROUPS}
        for name, position in places.items():
            meant = nearest(name, lists, cutoff=0.9)
            if meant and meant != name and not self.groups[lists[meant]]:
                warn(f"'{name}' is no group of nodes", position, name, [meant])

    def roots(self) -> list[Vertex]:
        """The vertices that no other uses. Of a cycle that nothing uses, it is the one with the shortest name."""
        parts = components(self.vertices.values(), lambda vertex: vertex.operands)
        part_of = {vertex: index for index, part in enumerate(parts) for vertex in part}
        used = {part_of[x] for vertex in part_of for x in vertex.operands if part_of[x] != part_of[vertex]}
        unused = (part for index, part in enumerate(parts) if index not in used)
        return [min(part, key=lambda vertex: (vertex.type in DELAYS, len(vertex.name))) for part in unused]

    def edited(self, replacements: Mapping[Vertex, Vertex], extra: Iterable[Vertex]) -> Draft:
        """A copy with more roots, in which every link to a replaced vertex leads to its replacement.

        A replacement that is made directly from the old vertex, such as a dropout of it, keeps that link.
        """
        members = [x for group in self.groups.values() for x in group]
        roots = [replacements.get(x, x) for x in (*members, *self.roots(), *extra)]
        originals = under([*roots, *replacements.values()])
        twins = {x: x.copy(x.name) if x.operands else x for x in originals}
        wrappers = {
            old: set(ir.postorder([new], lambda x: [] if x in self else x.operands)) - set(self.vertices.values())
            for old, new in replacements.items()
        }
        for vertex, twin in twins.items():
            kept = [x not in replacements or vertex in wrappers[x] for x in vertex.operands]
            twin.operands = [twins[x if keep else replacements[x]] for x, keep in zip(vertex.operands, kept)]
        for old, new in replacements.items():
            if old.operands and old in twins:
                twins[old].tags = []
            twins[new].tags += old.tags
        draft = Draft(self.dtype, self.next_seed)
        draft.add(twins[x] for x in roots)
        return draft
