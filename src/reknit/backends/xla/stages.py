"""Cuts a program where the host must step in: at calls into Python, and at lengths that the program computes.

Most programs are a single stage.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from reknit import ir
from reknit.ir import Node
from reknit.passes.loops import Loop, find_loops

type Step = Node | Loop
_OF_SIZES = ir.ELEMENTWISE - {"check"} | {"full", "size", "lengths", "position", "reduce_rows"}


def members(step: Step) -> list[Node]:
    return step.nodes if isinstance(step, Loop) else [step]


@dataclass(eq=False)
class Stage:
    """One compiled call, and the steps that the host takes after it."""

    steps: list[Step]
    #: What the host needs afterwards, and its steps.
    fetched: list[Node]
    on_host: list[Step]
    #: What it takes from the arguments and earlier stages, and what it leaves for later.
    inputs: list[Node] = field(default_factory=list)
    outputs: list[Node] = field(default_factory=list)

    @property
    def nodes(self) -> list[Node]:
        return [node for step in self.steps for node in members(step)]


def operands(steps: Iterable[Step]) -> list[Node]:
    """What the steps need from others."""
    nodes = dict.fromkeys(node for step in steps for node in members(step))
    return list(dict.fromkeys(x for node in nodes for x in node.args if x not in nodes))


def _is_on_host(step: Step) -> bool:
    return any(node.op in ("host", "result") for node in members(step))


def split(program: ir.Program) -> list[Stage]:
    """As few stages as may be, each computing only what the host needs next. The last gives the program's results."""
    steps = find_loops(program.roots(), program.needs)
    step_of = {node: step for step in steps for node in members(step)}
    sources = program.defining(program.layouts(step_of))

    # The first stage that could use each node.
    ready: dict[Node, int] = {}
    for step in steps:
        after = [ready[x] for x in operands([step])]
        after += [ready[x] + 1 for node in members(step) for x in program.defining(node.layouts())]
        waits = any(node.op == "host" for node in members(step))
        ready.update(dict.fromkeys(members(step), max(after, default=0) + waits))

    stages: list[Stage] = []
    given = {node for node in step_of if node.op == "input"}
    last = max([0, *ready.values(), *(ready[x] + 1 for x in sources)])
    for index in range(last + 1):
        on_host = [step for step in steps if _is_on_host(step) and ready[members(step)[0]] == index + 1]
        fetched = [*operands(on_host), *(x for x in sources if ready[x] == index)]
        roots = fetched if index < last else program.roots()
        needed = set(ir.postorder(roots, lambda node: () if node in given else node.args)) - given
        stage = Stage([step for step in steps if members(step)[0] in needed], fetched, on_host)
        stage.inputs = operands(stage.steps)
        stages.append(stage)
        # A node without operands is cheaper to make again than to keep.
        given.update((node for node in needed if node.args), *map(members, on_host))

    results = [x for x in program.outputs if isinstance(x, Node)]
    updates = program.updates.values()
    stages[-1].inputs = list(dict.fromkeys([*stage.inputs, *(x for x in updates if x not in needed)]))
    stages[-1].fetched = results
    wanted: set[Node] = set()
    for stage in reversed(stages):
        kept = wanted.union(stage.fetched)
        stage.outputs = [node for node in stage.nodes if node in kept]
        wanted |= {x for x in (*stage.inputs, *stage.fetched) if x.args}
    return stages


def size_checks(nodes: Iterable[Node]) -> dict[Node, list[Node]]:
    """The checks that depend on sizes alone, with the nodes of their conditions. The host makes them without a wait."""
    known: set[Node] = set()
    checks = {}
    for node in nodes:
        if node.op in _OF_SIZES and node.shape == () and known.issuperset(node.args):
            known.add(node)
        elif node.op == "check" and node.args[1] in known:
            checks[node] = ir.postorder([node.args[1]], lambda x: x.args)
    return checks
