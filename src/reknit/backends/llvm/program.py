"""Generates a program's module. It has three entry points, each of which takes a frame of zeroed words:

run      computes and updates, and returns a status. Before, the caller fills in the header, storages and arguments
fetch    copies the results out, once the caller has said where to
release  frees what the frame points to
"""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from reknit import ir
from reknit.backends import executable
from reknit.backends.llvm.calls import Call, Caller
from reknit.backends.llvm.fusion import FUSED
from reknit.backends.llvm.kernels import boundary, moves, pooled, products, sparse
from reknit.backends.llvm.kernels.arithmetic import cycles
from reknit.backends.llvm.kernels.code import STEP, Code, Unit, estimate
from reknit.backends.llvm.kernels.maps import Map
from reknit.backends.llvm.library import threads
from reknit.backends.llvm.library.memory import BLOCK, Status
from reknit.backends.llvm.library.tiles import Geometry
from reknit.backends.llvm.lowering import lower
from reknit.backends.llvm.schedule import schedule
from reknit.backends.llvm.steps import Blocks, Group, Repeat, Step, groups_of
from reknit.backends.llvm.views import home
from reknit.backends.llvm.workspace import ARRAY, HEADER, Workspace, number_type
from reknit.codegen.module import Function, Module, Symbol
from reknit.codegen.target import Target
from reknit.codegen.values import I32, I64, VOID, Value
from reknit.ir import Node

ERRORS = {
    Status.NO_MEMORY: "there is not enough memory for the values of this call",
    Status.BAD_LENGTH: executable.BAD_LENGTH,
    Status.BAD_SLICE: executable.BAD_SLICE,
    Status.BAD_ARGUMENT: "an argument does not have as many elements as its shape and its dynamic axes call for",
    Status.STOPPED: "the call was stopped",
}
_OWN_KERNELS: dict[str, Callable[..., Any]] = {
    "panels": products.panels,
    **dict.fromkeys(moves.RULES, moves.step),
    **dict.fromkeys(sparse.OPERATIONS, sparse.step),
    **dict.fromkeys(pooled.OPERATIONS, pooled.step),
}


class Generated:
    """The module, and the description of its frame. If `profiled`, each kernel counts its ticks."""

    def __init__(
        self, program: ir.Program, target: Target, module: Module, prefix: str, profiled: bool = False
    ) -> None:
        self.program, bounds = lower(program)
        self.schedule = schedule(self.program)
        self.workspace = Workspace(self.program, self.schedule, target)
        self.module, self.target, self.profiled = module, target, profiled
        self.messages: list[str] = []
        self._caller = Caller(module, self.workspace, self.messages)
        self._call = self._caller.make
        self.host_calls: list[Node] = []
        self.timed: list[Group] = []
        self.results = [boundary.plan_result(self.workspace, x) for x in self.program.outputs]
        self.entries = {name: Symbol(prefix + name, I64, (I64.pointer,)) for name in ("run", "fetch", "release")}

        # Each of these runs as soon as the layouts of its sizes are known.
        inputs = [x for x in program.inputs if isinstance(x, Node)]
        self._waiting = [
            *((set(x.layouts()), self._call(boundary.check_input, x)) for x in inputs),
            *((_layouts(axis), self._call(boundary.check_bounds, axis)) for axis in bounds),
            *((_layouts(pool.factors), self._call(boundary.reserve, pool)) for pool in self.workspace.pools.values()),
        ]
        self._known: set[ir.Layout] = set()
        outputs = list(zip(self.program.outputs, self.results))
        measures = [self._call(boundary.measure, *output)._replace(fallible=False) for output in outputs]
        self._entry("run", [*self._steps(), *measures])
        self._entry("fetch", [self._call(boundary.fetch, *output)._replace(fallible=False) for output in outputs])
        self._release()

    def message(self, status: int) -> str:
        return ERRORS[Status(status)] if status < len(Status) else self.messages[status - len(Status)]

    def arguments(self) -> list[list[tuple[ir.DType | None, int]]]:
        """For each input, the dtype and the first word of each of its arrays. A batch has only a count."""

        def dtypes(x: Node | ir.Layout) -> list[ir.DType | None]:
            if isinstance(x, ir.Layout):
                return [boundary.INT64 if x.batch else None]
            return [x.dtype] if x.op == "input" else [boundary.INT32, boundary.INT32, x.dtype]

        words = self.workspace.arguments
        return [[(dtype, words[x] + i * len(ARRAY)) for i, dtype in enumerate(dtypes(x))] for x in self.program.inputs]

    # The steps

    def _ready(self) -> list[Call]:
        ready = [call for needed, call in self._waiting if needed <= self._known]
        self._waiting = [(needed, call) for needed, call in self._waiting if not needed <= self._known]
        return ready

    def _arrange(self, layout: ir.Layout) -> list[Call]:
        if layout in self._known:
            return []
        self._known.add(layout)
        return [self._call(boundary.arrange, layout, self.program.source(layout)), *self._ready()]

    def _steps(self) -> list[Call]:
        calls = self._ready()
        for layout in self.program.inputs:
            calls += self._arrange(layout) if isinstance(layout, ir.Layout) else []
        if self.schedule.settled:
            calls.append(self._call(self._when_changed, self.schedule.settled))
        committed = False
        steps = deque(self.schedule.steps)
        while steps:
            step = steps.popleft()
            committed |= any(isinstance(home(node), ir.Storage) for group in groups_of(step) for node in group.nodes)
            if isinstance(step, ir.Layout):
                calls += self._arrange(step)
            # Before the first write, a long product must stay apart, so that it can be stopped.
            elif committed and isinstance(step, Group) and steps and (update := self._shared_update(step, steps[0])):
                calls.append(self._kernel(step, update=update)._replace(cycles=0))
                steps.popleft()
            else:
                calls.append(self._step(step, committed))
        return [*calls, self._call(self._count_writes)._replace(fallible=False)]

    def _shared_update(self, group: Group, following: Step) -> Group | None:
        """It may fill no buffer, since that could be one that `group` is the last to read."""
        if not (isinstance(following, Group) and products.can_share_sweep(group, following)):
            return None
        kept = (home(node) for node in following.nodes if self.workspace.buffer(node))
        return following if all(isinstance(x, ir.Storage) for x in kept) else None

    def _step(self, step: Step, committed: bool = False, blocked: ir.Layout | None = None) -> Call:
        if isinstance(step, Blocks):
            return self._call(self._caller.blocks, step, [self._step(x, blocked=step.layout) for x in step.steps])
        if isinstance(step, Repeat):
            return self._call(self._caller.loop, step, [self._kernel(group) for group in step.groups])
        assert isinstance(step, Group)
        if blocked and step.nodes[0].layout is not blocked:
            return self._call(moves.collect, step.nodes[0])
        if step.nodes[0].op == "product" and not committed:
            return self._kernel(step, self._caller.stopped)._replace(fallible=True)
        return self._kernel(step)._replace(cycles=0)

    def _kernel(self, group: Group, stopped: Symbol | None = None, update: Group | None = None) -> Call:
        node = group.nodes[0]
        work = sum(cycles(x.op) * estimate(ir.product(x.shape)) for x in group.nodes) // 16 + 50
        if node.op == "product":
            call = self._call(products.product, group, stopped, update)._replace(rows=node.layout)
            work += products.cycles_per_row(node, Geometry(number_type(node.dtype), self.target))
        elif node.op in FUSED:
            call = self._call(lambda unit: ((kernel := Map(unit, group)).step(), kernel.rows))
        elif node.op == "host":
            call = self._call(self._host, node)
        else:
            call = self._call(_OWN_KERNELS[node.op], node)
        self.timed.append(group)
        fallible = any(node.op in ("check", "host") for node in group.nodes)
        return call._replace(fallible=fallible, cycles=work, timer=len(self.timed) - 1 if self.profiled else None)

    def _host(self, unit: Unit, node: Node) -> Symbol:
        f = unit.function(STEP)
        self.host_calls.append(node)
        restore = threads.flush_subnormals(f, self.target, on=False)
        stop = f.call_pointer(f.header.hook, I64, f.frame, len(self.host_calls) - 1, *f.args[2:4])
        restore()
        f.fail(stop.ne(0), Status.STOPPED)
        return f.finish("host")

    def _versions(self, f: Code, storages: Iterable[ir.Storage]) -> Iterable[Value]:
        words = [self.workspace.storages[storage] for storage in storages]
        table = f.data(self.module.table("storages", I32, words))
        return (f.frame[table[i]].to(I64.pointer) - 1 for i in f.range(0, len(words)))

    def _count_writes(self, unit: Unit) -> Symbol:
        f = unit.function(STEP)
        for version in self._versions(f, self.program.updates):
            version.value += 1
        return f.finish("count_writes")

    def _when_changed(self, unit: Unit, groups: list[Group]) -> Symbol:
        f = unit.function(STEP)
        holders = (place.holder for group in groups for place in group.places())
        stamp = f.var(1)
        for version in self._versions(f, dict.fromkeys(x.attrs["storage"] for x in holders if x.op == "read")):
            stamp.value += version.value  # versions only grow
        with f.when(stamp.value.ne(f.header.stamp)):
            self._caller.run(f, [self._kernel(group)._replace(cycles=0) for group in groups])
            f.header.stamp = stamp.value
        return f.finish("when_changed")

    # Entry points

    def _entry(self, name: str, calls: Sequence[Call]) -> None:
        f = Function.like(self.module, self.entries[name])
        header = HEADER.at(f.args[0])
        header.status = header.unpolled = 0
        call = self._call(self._caller.sequence, calls)
        restore = threads.flush_subnormals(f, self.target) if name == "run" else lambda: None
        f.call(call.symbol, f.args[0], f.data(call.table), 0, 0, 0, 0)
        restore()
        f.ret(header.status)
        f.define(self.entries[name])

    def _release(self) -> None:
        f = Function.like(self.module, self.entries["release"])
        words = [*self.workspace.layouts.values(), *(pool.word for pool in self.workspace.pools.values())]
        table = f.data(self.module.table("blocks", I32, words))
        for i in f.range(0, len(words)):
            f.external("free", VOID, BLOCK.at(f.args[0] + table[i]).memory)
        f.ret(Status.OK)
        f.define(self.entries["release"])


def _layouts(dims: Iterable[ir.Dim]) -> set[ir.Layout]:
    return set(itertools.chain.from_iterable(dim.layouts() for dim in dims if isinstance(dim, ir.Size)))
