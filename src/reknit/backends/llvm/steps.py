"""The steps of a schedule."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from reknit import ir
from reknit.backends.llvm.views import Place, place_of
from reknit.ir import Node


@dataclass(eq=False)
class Group:
    """The nodes of one kernel. A `product` among them comes first."""

    nodes: list[Node]

    @property
    def origin(self) -> str:
        return self.nodes[0 if self.nodes[0].op == "product" else -1].origin

    def text(self) -> str:
        operands = " x ".join(map(ir.type_text, self.nodes[0].args)) + " -> " if self.nodes[0].op == "product" else ""
        return f"{operands}{ir.type_text(self.nodes[-1])} {' '.join(node.op for node in self.nodes)}"

    def places(self) -> Iterator[Place]:
        return (place_of(x) for node in self.nodes for x in node.args)


@dataclass(eq=False)
class Repeat:
    """Kernels that run once for each time step."""

    groups: list[Group]
    layout: ir.Layout
    forward: bool


@dataclass(eq=False)
class Blocks:
    """Steps that run once for each block of time."""

    steps: list[Step]
    layout: ir.Layout

    @property
    def reach(self) -> int:
        """How many time steps they look back."""
        delays = (place.delay for group in groups_of(self) for place in group.places())
        return min(max(delays, default=0), 2**31)  # no sequence is longer


Step = Group | Repeat | Blocks | ir.Layout


@dataclass
class Schedule:
    #: These depend only on storage that the program does not write, so their results can be kept between calls.
    settled: list[Group]
    #: No step that can fail comes after one that writes to storage.
    steps: list[Step]

    def text(self) -> str:
        return "\n".join(["if a weight has changed:", *_lines(self.settled, 1), *_lines(self.steps, 0)])

    def flat(self) -> list[Step]:
        """All steps, with those of blocks in their place."""
        return [
            x for step in [*self.settled, *self.steps] for x in (step.steps if isinstance(step, Blocks) else [step])
        ]

    def groups(self) -> Iterator[Group]:
        return (group for step in [*self.settled, *self.steps] for group in groups_of(step))


def groups_of(step: Step) -> list[Group]:
    if isinstance(step, Blocks):
        return [group for inner in step.steps for group in groups_of(inner)]
    return step.groups if isinstance(step, Repeat) else [step] if isinstance(step, Group) else []


def _lines(steps: Sequence[Step], depth: int) -> Iterator[str]:
    for step in steps:
        if isinstance(step, Repeat | Blocks):
            yield (
                "    " * depth + f"for each {'step' if isinstance(step, Repeat) else 'block'} of #{step.layout.serial}:"
            )
            yield from _lines(step.groups if isinstance(step, Repeat) else step.steps, depth + 1)
        else:
            yield "    " * depth + (step.text() if isinstance(step, Group) else f"arrange #{step.serial}")
