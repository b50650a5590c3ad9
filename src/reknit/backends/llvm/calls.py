"""Emits the calls of a program's steps: one after another, for each time step, or for each block of time."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from reknit import ir
from reknit.backends.llvm.kernels.code import STEP, Code, Unit, estimate
from reknit.backends.llvm.library import threads
from reknit.backends.llvm.library.memory import LAYOUT, Status
from reknit.backends.llvm.steps import Blocks, Repeat
from reknit.backends.llvm.workspace import HEADER, Workspace
from reknit.codegen.module import Function, Module, Record, Symbol
from reknit.codegen.values import I32, I64, PTR, VOID, Int, Value, minimum

#: The hook is asked whether to go on after about this much work.
_POLL_CYCLES = 300_000_000
#: LLVM's time grows faster than the length of a function.
_STEPS_PER_FUNCTION = 64
#: A thread that takes whole sequences needs all of a loop's weights in its own cache, or else this many sequences.
_CACHED_WEIGHTS, _MANY_SEQUENCES = 800 << 10, 48
_LOOP = Record(frame=I64.pointer, first=I64, end=I64, threads=I64)


class Call(NamedTuple):
    """A step's function, with all that its caller must know."""

    symbol: Symbol
    table: Symbol
    rows: ir.Layout | None = None
    fallible: bool = True
    #: The work for each row, if the hook may be polled after the step.
    cycles: int = 0
    #: Where in the header's `profile` the step counts its ticks.
    timer: int | None = None


class Caller:
    def __init__(self, module: Module, workspace: Workspace, messages: list[str]) -> None:
        self.module, self.workspace, self.messages = module, workspace, messages

    def make(self, generate: Callable[..., Any], *args: Any) -> Call:
        """`generate(unit, *args)` gives a step's function, or that and the layout whose rows it takes a range of."""
        unit = Unit(self.module, self.workspace, self.messages)
        made = generate(unit, *args)
        symbol, rows = (made, None) if isinstance(made, Symbol) else made
        return Call(symbol, self.module.table("words", I32, list(unit.table)), rows)

    def _layout(self, frame: Value, layout: ir.Layout) -> Any:
        return LAYOUT.at(frame + self.workspace.layouts[layout])

    def _ticks(self, f: Function) -> Value:
        return f.intrinsic("readcyclecounter" if self.workspace.target.is_x86 else "readsteadycounter", I64)

    def _invoke(self, f: Function, call: Call, frame: Value, *rest: Int) -> None:
        start = self._ticks(f) if call.timer is not None else 0
        f.call(call.symbol, frame, f.data(call.table), *rest)
        if call.timer is not None:
            (HEADER.at(frame).profile + call.timer).atomic("add", self._ticks(f) - start)
        if call.fallible:
            with f.when(HEADER.at(frame).status.ne(0)):
                f.ret()

    def _poll(self, f: Function, frame: Value, work: Int, result: int | None = None) -> None:
        header = HEADER.at(frame)
        header.unpolled += work
        with f.when(header.unpolled > _POLL_CYCLES):
            header.unpolled = 0
            with f.when(header.hook.to(I64).ne(0)), f.when(f.call_pointer(header.hook, I64, frame, -1, 0, 0).ne(0)):
                header.status = Status.STOPPED
                f.ret(result)

    @functools.cached_property
    def stopped(self) -> Symbol:
        """What the threads of one long product ask. Only the caller's, known by its scratch, may use the hook."""
        f = Function(self.module, I64, I64.pointer, PTR, I64)
        frame, scratch, work = f.args
        with f.when(scratch.to(I64).eq(HEADER.at(frame).scratch.to(I64))):
            self._poll(f, frame, work, Status.STOPPED)
        f.ret(HEADER.field(frame, "status").atomic_load())
        return self.module.define(f, "stopped")

    def run(self, f: Code, calls: Sequence[Call], rows: Sequence[Value] = ()) -> None:
        """Emits the calls, each for this range of rows or else for all of its own."""
        while len(calls) > _STEPS_PER_FUNCTION:
            parts = (calls[at : at + _STEPS_PER_FUNCTION] for at in range(0, len(calls), _STEPS_PER_FUNCTION))
            calls = [self.make(self.sequence, part, bool(rows)) for part in parts]
        for call in calls:
            first, end = rows or (0, self._layout(f.frame, call.rows).rows if call.rows else 1)
            self._invoke(f, call, f.frame, first, end, f.header.scratch, f.header.threads)
            if call.cycles:
                self._poll(f, f.frame, (end - first) * call.cycles)

    def sequence(self, unit: Unit, calls: Sequence[Call], ranged: bool = False) -> Symbol:
        f = unit.function(STEP)
        self.run(f, calls, f.args[2:4] if ranged else ())
        return f.finish("steps")

    def blocks(self, unit: Unit, blocks: Blocks, calls: Sequence[Call]) -> Symbol:
        """Each block is as many whole time steps as the rings can hold beside the frames that delays still need."""
        f, layout = unit.function(STEP), blocks.layout
        assert layout.batch
        rows, first = f.field(layout, "rows"), f.var(0)
        room = f.field(layout, "mask") + 1 - blocks.reach * f.size(layout.batch.rows)
        for _ in f.forever():
            end = f.var(rows)
            with f.when(rows - first.value > room):
                end.value = f.field(layout, "offset")[f.field(layout, "time")[first.value + room]].to(I64)
            self.run(f, calls, (first.value, end.value))
            first.value = end.value
            f.break_if(first.value >= rows)
        return f.finish("blocks")

    def loop(self, unit: Unit, loop: Repeat, calls: Sequence[Call]) -> tuple[Symbol, ir.Layout]:
        """Threads take whole sequences and never meet; or, if the weights are large, they split each kernel."""
        work = sum(call.cycles for call in calls)
        nodes = [node for group in loop.groups for node in group.nodes]
        weights = {node.args[1] for node in nodes if node.op == "product" and not node.args[1].layout}
        size = sum(estimate(ir.product(x.shape)) * x.dtype.itemsize for x in weights)
        f = unit.function(STEP)
        first, end, scratch, count = f.args[2:]
        assert loop.layout.batch
        sequences = f.size(loop.layout.batch.rows) // (1 if size <= _CACHED_WEIGHTS else _MANY_SEQUENCES)
        parts = minimum(minimum(count, sequences), (end - first) * work // threads.GRAIN)
        alone = any(node.op == "host" for node in nodes)
        context = _LOOP.new(f, frame=f.frame, first=first, end=end, threads=count)
        with f.when(first < end):
            task = f.address(self._loop_part(loop, calls, work))
            f.call(threads.PARALLEL, task, context, 1 if alone else parts, scratch)
        return f.finish("loop"), loop.layout

    def _loop_part(self, loop: Repeat, calls: Sequence[Call], work: int) -> Symbol:
        f = Function(self.module, VOID, *threads.TASK)
        context, part, parts, scratch = f.args
        job = _LOOP.at(context)
        frame = job.frame
        header, layout = HEADER.at(frame), self._layout(frame, loop.layout)
        offsets, start, stop = layout.offset, layout.time[job.first].to(I64), layout.time[job.end - 1].to(I64) + 1
        # This part takes the ranks from `low` to `high`, so that each has about as many frames.
        low, high, passed, steps = f.var(0), f.var(0), f.var(0), f.var(0)
        for row in f.range(job.first, offsets[start + 1].to(I64)):
            length = minimum(layout.length[layout.member[row]].to(I64), stop) - start
            owner = (2 * passed.value + length) * parts // (2 * (job.end - job.first))
            low.value += (owner < part).to(I64)
            high.value += (owner <= part).to(I64)
            steps.value = (owner.eq(part) & steps.value.eq(0)).select(length, steps.value)
            passed.value += length
        count = (parts > 1).select(1, job.threads)
        for turn in f.range(0, steps.value):
            time = start + (turn if loop.forward else steps.value - 1 - turn)
            base, following = offsets[time].to(I64), offsets[time + 1].to(I64)
            first, end = base + low.value, minimum(base + high.value, following)
            for call in calls:
                self._invoke(f, call, frame, first, end, scratch, count)
            with f.when(scratch.to(I64).eq(header.scratch.to(I64))):  # only the caller's thread may use the hook
                self._poll(f, frame, (end - first + 2) * work)
            f.break_if(header.status.ne(0))
        return self.module.define(f, "loop_part")
