"""Orders a lowered program: what runs only when a weight has changed, the kernels, the loops and the updates."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from reknit import ir
from reknit.backends.llvm.blocks import in_blocks
from reknit.backends.llvm.fusion import FUSED, MAPPED, Kernel, fuse, in_step
from reknit.backends.llvm.steps import Group, Repeat, Schedule, Step
from reknit.backends.llvm.views import place_of, view_of
from reknit.ir import Node
from reknit.passes.loops import Loop, find_loops

#: These have no code: they are in memory already, or stand for other nodes.
_PASSIVE = frozenset({"input", "csr", "read", "full", "view", "shift", "index"})
#: These only name what other operations write.
_FILLED = frozenset({"assemble", "result"})
#: So many levels that no kernel is kept from a better place by the order of errors and updates.
_FAR = 1 << 30


def _settled(program: ir.Program) -> dict[Node, bool]:
    settled: dict[Node, bool] = {}
    for node in program.nodes():
        varies = node.op in ("input", "csr", "host", "check") or any(node.layouts())
        written = (node.attrs.get("storage") or node.attrs.get("into")) in program.updates
        settled[node] = not varies and not written and all(settled[x] for x in node.args)
        if node.op == "assemble" and not settled[node]:
            settled.update({x: False for store in node.args for x in (store, *store.args[1:])})
    return settled


def _pack_ahead(program: ir.Program) -> None:
    """Packs a right operand once, if a loop reuses it or if it is transposed and does not change."""
    settled = _settled(program)
    panels: dict[Node, Node] = {}
    for step in find_loops(program.roots(), program.needs):
        for node in step.nodes if isinstance(step, Loop) else [step]:
            if node.op == "product" and not node.args[1].layout:
                a, b = node.args
                if isinstance(step, Loop) or (settled[b] and view_of(b)[1].strides[-1] != 1):
                    node.args = a, panels.setdefault(b, Node("panels", (b,), b.type))
                    panels[b].origin = node.origin


def _loop_members(program: ir.Program) -> dict[Node, Loop]:
    """Besides its cycles, a loop takes in the elementwise work that only it uses, which then needs no memory."""
    steps = find_loops(program.roots(), program.needs)
    loop_of = {node: step for step in steps if isinstance(step, Loop) for node in step.nodes}
    readers: dict[Node, list[Node | None]] = defaultdict(list)
    for node in program.nodes():
        for place in map(place_of, node.args if node.op not in _PASSIVE else ()):
            readers[place.holder].append(None if place.delay else node)
    for root in [*program.roots(), *program.sources.values()]:
        readers[place_of(root).holder].append(None)
    for step in reversed(steps):
        if isinstance(step, Node) and step.op in MAPPED:
            loop, *others = {reader and loop_of.get(reader) for reader in readers[step]}
            if loop and not others and loop.layout is step.layout:
                loop_of[step] = loop
    return loop_of


class _Order:
    """Who needs whom, outside the loops and in each of them."""

    def __init__(self, program: ir.Program) -> None:
        self.loop_of, self.settled = _loop_members(program), _settled(program)
        self.regions: dict[Loop | None, dict[Any, dict[Any, int]]] = defaultdict(dict)
        nodes = program.nodes()
        for layout in program.layouts(nodes):
            self.needs(layout, [layout.batch] if layout.batch else [])
            if source := program.source(layout):
                self.needs(layout, [place_of(source).holder])
        active = [node for node in nodes if node.op not in _PASSIVE]
        for node in active:
            self.needs(node, [layout for x in (node, *node.args) for layout in x.layouts()])
            for x in node.args:
                self.reads(node, x, program.updates)
        barrier = Node("assemble", (), ir.Type(ir.FLOAT32, ()))
        fallible = [item for item in self.regions[None] if not isinstance(item, Node) or item.op in ("check", "host")]
        self.needs(barrier, fallible)
        for update in program.updates.values():
            self.needs(update, [barrier], _FAR)

    def needs(self, item: Any, others: Iterable[Any], distance: int = 1) -> None:
        loop = self.loop_of.get(item)
        outer = self.regions[None].setdefault(loop or item, {})
        inner = self.regions[loop].setdefault(item, {})
        for other in others:
            if isinstance(other, Node) and other.op in _PASSIVE:
                continue
            other_loop = self.loop_of.get(other)
            if other_loop is loop:
                inner[other] = max(distance, inner.get(other, 0))
            else:
                outer[other_loop or other] = 1

    def reads(self, node: Node, x: Node, updates: dict[ir.Storage, Node]) -> None:
        holder, _, delay = place_of(x)
        if update := updates.get(holder.attrs.get("storage")):  # type: ignore[arg-type]
            together = update.op == "store" and node.op in MAPPED and in_step(node, x, update)
            self.needs(update, [node], int(not together))
        elif not (delay and node in self.loop_of and self.loop_of.get(holder) is self.loop_of[node]):
            together = holder.op in MAPPED and node.op in FUSED - {"random"} and in_step(node, x, holder)
            self.needs(node, [holder], int(not together or self.settled[node] != self.settled[holder]))

    def steps(self, loop: Loop | None) -> list[Any]:
        return [step for kernel in fuse(self.regions[loop], self.settled) if (step := self.step(kernel))]

    def step(self, kernel: Kernel) -> Step | None:
        item = kernel.items[0]
        if isinstance(item, Loop):
            return Repeat(self.steps(item), item.layout, item.forward)
        if isinstance(item, ir.Layout):
            return item
        return None if item.op in _FILLED else Group([*filter(None, [kernel.product]), *kernel.items])


def schedule(program: ir.Program) -> Schedule:
    _pack_ahead(program)
    order = _Order(program)
    steps = order.steps(None)
    settled = dict.fromkeys(step for step in steps if isinstance(step, Group) and order.settled[step.nodes[0]])
    return Schedule(list(settled), in_blocks(program, [step for step in steps if step not in settled]))
