"""Runs forward recurrences in blocks of time, so that the values between their kernels need only bounded memory."""

import enum
from collections import defaultdict
from collections.abc import Hashable

from reknit import ir
from reknit.backends.llvm.steps import Blocks, Group, Repeat, Step, groups_of
from reknit.backends.llvm.views import home, place_of
from reknit.ir import Node


class _When(enum.IntEnum):
    BEFORE = 0
    INSIDE = 1
    AFTER = 2


def _is_causal(group: Group, layout: ir.Layout) -> bool:
    """Whether a kernel makes each frame from that frame and earlier ones alone."""
    across = any(
        node.layout is not layout
        or node.op in ("host", "put_frames")
        or (node.op == "take_frames" and node.args[0].layout is layout)
        for node in group.nodes
    )
    return not across and all(place.delay >= 0 for place in group.places())


def _collects(step: Step, layout: ir.Layout) -> bool:
    """Whether a kernel picks one frame of each sequence, which it can do as the frame goes by."""
    if not isinstance(step, Group) or step.nodes[0].op != "take_frames":
        return False
    node = step.nodes[0]
    return node.args[0].layout is layout and node.layout is layout.batch and place_of(node.args[0]).delay >= 0


def _key(holder: Node) -> Hashable:
    return holder.args[0] if holder.op == "result" else home(holder)


def _blocked(program: ir.Program, steps: list[Step], layout: ir.Layout) -> list[Step]:
    ready: dict[Hashable, _When] = defaultdict(lambda: _When.BEFORE)
    parts: dict[_When, list[Step]] = {when: [] for when in _When}
    for step in steps:
        groups = groups_of(step)
        nodes = [node for group in groups for node in group.nodes]
        reads: list[Hashable] = [_key(place.holder) for group in groups for place in group.places()]
        reads += [used for node in nodes for x in (node, *node.args) for used in x.layouts()]
        writes = [home(node) for node in nodes]
        if isinstance(step, ir.Layout):
            reads, writes = [step.batch, *(_key(place_of(x).holder) for x in program.defining([step]))], [step]
        needed = max((ready[key] for key in reads), default=_When.BEFORE)
        collects = _collects(step, layout)
        if collects or (groups and not isinstance(step, Blocks) and all(_is_causal(x, layout) for x in groups)):
            when = max(needed, _When.INSIDE)
        else:
            when = _When.AFTER if needed or any(isinstance(key, ir.Storage) for key in writes) else _When.BEFORE
        parts[when].append(step)
        ready.update({key: max(ready[key], _When.AFTER if collects else when) for key in writes})
    before, inside, after = parts.values()
    return [*before, Blocks(inside, layout), *after] if any(isinstance(x, Repeat) for x in inside) else steps


def in_blocks(program: ir.Program, steps: list[Step]) -> list[Step]:
    """A loop that runs backward needs all frames anyway, so its layout is left alone."""
    loops = [step for step in steps if isinstance(step, Repeat)]
    backward = {loop.layout for loop in loops if not loop.forward}
    for layout in dict.fromkeys(loop.layout for loop in loops if loop.layout not in backward):
        steps = _blocked(program, steps, layout)
    return steps
