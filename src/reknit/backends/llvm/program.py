"""Generates a program's module. It has three entry points, each of which takes a frame of zeroed words:

run      computes and updates, and returns a status. Before, the caller fills in the header, storages and arguments
fetch    copies the results out, once the caller has said where to
release  frees what the frame points to
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from reknit import ir
from reknit.backends import executable
from reknit.backends.llvm.fusion import FUSED
from reknit.backends.llvm.kernels import boundary, moves, pooled, products, sparse
from reknit.backends.llvm.kernels.arithmetic import cycles
from reknit.backends.llvm.kernels.code import STEP, Code, Unit, estimate
from reknit.backends.llvm.kernels.maps import Map
from reknit.backends.llvm.library import threads
from reknit.backends.llvm.library.memory import BLOCK, LAYOUT, Status
from reknit.backends.llvm.library.tiles import Geometry
from reknit.backends.llvm.lowering import lower
from reknit.backends.llvm.schedule import Group, Repeat, groups_of, schedule
from reknit.backends.llvm.workspace import ARRAY, HEADER, Workspace, number_type
from reknit.codegen.module import Function, Module, Record, Symbol
from reknit.codegen.target import Target
from reknit.codegen.values import I32, I64, VOID, Int, Value, minimum
from reknit.ir import Node

ERRORS = {
    Status.NO_MEMORY: "there is not enough memory for the values of this call",
    Status.BAD_LENGTH: executable.BAD_LENGTH,
    Status.BAD_SLICE: executable.BAD_SLICE,
    Status.BAD_ARGUMENT: "an argument does not have as many elements as its shape and its dynamic axes call for",
    Status.STOPPED: "the call was stopped",
}
#: The hook is asked whether to go on after about this much work.
_POLL_CYCLES = 300_000_000
#: LLVM's time grows faster than the length of a function.
_STEPS_PER_FUNCTION = 64
#: A thread that takes whole sequences needs all of a loop's weights in its own cache.
_CACHED_WEIGHTS = 800 << 10
_OWN_KERNELS: dict[str, Callable[..., Any]] = {
    "panels": products.panels,
    **dict.fromkeys(moves.RULES, moves.step),
    **dict.fromkeys(sparse.OPERATIONS, sparse.step),
    **dict.fromkeys(pooled.OPERATIONS, pooled.step),
}
_LOOP = Record(frame=I64.pointer, threads=I64)


class Call(NamedTuple):
    """A step's function, with all that its caller must know."""

    symbol: Symbol
    table: Symbol
    rows: ir.Layout | None = None
    fallible: bool = True
    #: The work for each row, where the hook may be polled after it.
    cycles: int = 0
    timer: int | None = None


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

    def _unit(self) -> Unit:
        return Unit(self.module, self.workspace, self.messages)

    def _call(self, generate: Callable[..., Any], *args: Any) -> Call:
        unit = self._unit()
        made = generate(unit, *args)
        symbol, rows = (made, None) if isinstance(made, Symbol) else made
        return Call(symbol, self.module.table("words", I32, list(unit.table)), rows)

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
        for step in self.schedule.steps:
            if isinstance(step, ir.Layout):
                calls += self._arrange(step)
            elif isinstance(step, Repeat):
                calls.append(self._call(self._loop, step))
            else:
                committed |= any(isinstance(node.attrs.get("into"), ir.Storage) for node in step.nodes)
                call = self._kernel(step)
                calls.append(call if step.nodes[0].op == "product" and not committed else call._replace(cycles=0))
        return [*calls, self._call(self._count_writes)._replace(fallible=False)]

    def _kernel(self, group: Group) -> Call:
        node = group.nodes[0]
        work = sum(cycles(x.op) * estimate(ir.product(x.shape)) for x in group.nodes) // 16 + 50
        if node.op == "product":
            call = self._call(products.product, group)._replace(rows=node.layout)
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
            self._run(f, [self._kernel(group)._replace(cycles=0) for group in groups])
            f.header.stamp = stamp.value
        return f.finish("when_changed")

    # Running steps

    def _invoke(self, f: Function, call: Call, frame: Value, first: Int, end: Int, scratch: Value, count: Int) -> None:
        def ticks() -> Value:
            return f.intrinsic("readcyclecounter" if self.target.is_x86 else "readsteadycounter", I64)

        start = ticks() if call.timer is not None else None
        f.call(call.symbol, frame, f.data(call.table), first, end, scratch, count)
        if start is not None and call.timer is not None:
            (HEADER.at(frame).profile + call.timer).atomic("add", ticks() - start)
        if call.fallible:
            with f.when(HEADER.at(frame).status.ne(0)):
                f.ret()

    def _poll(self, f: Function, frame: Value, work: Int) -> None:
        header = HEADER.at(frame)
        header.unpolled += work
        with f.when(header.unpolled > _POLL_CYCLES):
            header.unpolled = 0
            with f.when(header.hook.to(I64).ne(0)), f.when(f.call_pointer(header.hook, I64, frame, -1, 0, 0).ne(0)):
                header.status = Status.STOPPED
                f.ret()

    def _run(self, f: Code, calls: Sequence[Call]) -> None:
        """Emits the calls, each on all of its rows."""
        while len(calls) > _STEPS_PER_FUNCTION:
            starts = range(0, len(calls), _STEPS_PER_FUNCTION)
            calls = [self._call(self._sequence, calls[start : start + _STEPS_PER_FUNCTION]) for start in starts]
        for call in calls:
            rows = LAYOUT.at(f.frame + self.workspace.layouts[call.rows]).rows if call.rows else 1
            self._invoke(f, call, f.frame, 0, rows, f.header.scratch, f.header.threads)
            if call.cycles:
                self._poll(f, f.frame, rows * call.cycles)

    def _sequence(self, unit: Unit, calls: Sequence[Call]) -> Symbol:
        f = unit.function(STEP)
        self._run(f, calls)
        return f.finish("steps")

    def _entry(self, name: str, calls: Sequence[Call]) -> None:
        f = Function.like(self.module, self.entries[name])
        header = HEADER.at(f.args[0])
        header.status = header.unpolled = 0
        call = self._call(self._sequence, calls)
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

    # Loops

    def _loop(self, unit: Unit, loop: Repeat) -> Symbol:
        """Threads take whole sequences and never meet; or, if the weights are large, they split each kernel."""
        calls = [self._kernel(group) for group in loop.groups]
        work = sum(call.cycles for call in calls)
        nodes = [node for group in groups_of(loop) for node in group.nodes]
        weights = {node.args[1] for node in nodes if node.op == "product" and not node.args[1].layout}
        size = sum(estimate(ir.product(x.shape)) * x.dtype.itemsize for x in weights)
        f = unit.function(STEP)
        assert loop.layout.batch
        scratch, count = f.args[4:]
        sequences = f.size(loop.layout.batch.rows) // (1 if size <= _CACHED_WEIGHTS else 48)
        parts = minimum(minimum(count, sequences), f.size(loop.layout.rows) * work // threads.GRAIN)
        alone = any(node.op == "host" for node in nodes)
        context = _LOOP.new(f, frame=f.frame, threads=count)
        f.call(threads.PARALLEL, f.address(self._loop_part(loop, calls, work)), context, 1 if alone else parts, scratch)
        return f.finish("loop")

    def _loop_part(self, loop: Repeat, calls: list[Call], work: int) -> Symbol:
        f = Function(self.module, VOID, *threads.TASK)
        context, part, parts, scratch = f.args
        frame = _LOOP.at(context).frame
        header, layout = HEADER.at(frame), LAYOUT.at(frame + self.workspace.layouts[loop.layout])
        with f.when(layout.rows.eq(0)):
            f.ret()
        # This part takes the ranks from `low` to `high`, so that each has about as many frames.
        low, high, passed, longest, offsets = f.var(0), f.var(0), f.var(0), f.var(0), layout.offset
        for rank in f.range(0, offsets[1].to(I64)):
            length = layout.length[layout.member[rank]].to(I64)
            owner = (2 * passed.value + length) * parts // (2 * layout.rows)
            low.value += (owner < part).to(I64)
            high.value += (owner <= part).to(I64)
            longest.value = (owner.eq(part) & longest.value.eq(0)).select(length, longest.value)
            passed.value += length
        count = (parts > 1).select(1, _LOOP.at(context).threads)
        for turn in f.range(0, longest.value):
            time = turn if loop.forward else longest.value - 1 - turn
            start, following = offsets[time].to(I64), offsets[time + 1].to(I64)
            first, end = start + low.value, minimum(start + high.value, following)
            for call in calls:
                self._invoke(f, call, frame, first, end, scratch, count)
            with f.when(scratch.to(I64).eq(header.scratch.to(I64))):  # only the caller's thread may use the hook
                self._poll(f, frame, (end - first + 2) * work)
            f.break_if(header.status.ne(0))
        return self.module.define(f, "loop_part")


def _layouts(dims: Iterable[ir.Dim]) -> set[ir.Layout]:
    return set(itertools.chain.from_iterable(dim.layouts() for dim in dims if isinstance(dim, ir.Size)))
