"""The thread pool. Threads claim the parts of a job, so the caller alone can always finish it.

The operating system enters through the five functions of `SHIM`.
"""

from collections.abc import Callable

from reknit.codegen.module import Function, Module, Record, Symbol
from reknit.codegen.target import Target
from reknit.codegen.values import I32, I64, PTR, VOID, Value, ceil_div, minimum
from reknit.settings import MOST_THREADS

#: Each thread has this much memory for packed operands and partial products.
SCRATCH_BYTES = 576 << 10
#: A part of a job is worth a thread from about this many cycles.
GRAIN = 8000

SPAWN = Symbol("reknit_spawn", I64, (PTR, PTR))  # (function, argument): -1 on failure
NEW_LOCK = Symbol("reknit_new_lock", PTR, ())
ACQUIRE = Symbol("reknit_acquire", I32, (PTR, I32))  # (lock, 1)
RELEASE = Symbol("reknit_release", VOID, (PTR,))  # from any thread
YIELD = Symbol("reknit_yield", I32, ())
SHIM = (SPAWN, NEW_LOCK, ACQUIRE, RELEASE, YIELD)

#: parallel(task, context, parts, scratch) calls task(context, part, parts, scratch) once for each part.
PARALLEL = Symbol("reknit_parallel", VOID, (PTR, PTR, I64, PTR))
TASK = (PTR, I64, I64, PTR)
#: Makes a forked child, which has no workers, start its own.
FORGET_THREADS = Symbol("reknit_forget_threads", VOID, ())
#: Makes the workers return, while no job runs. Join them, and then forget them.
DISMISS_THREADS = Symbol("reknit_dismiss_threads", VOID, ())

#: body(frame, table, first item, end, first column, end, partial product, its row stride)
BODY = (I64.pointer, I32.pointer, I64, I64, I64, I64, PTR, I64)
#: spread(body, frame, table, first item, end, columns, cycles per item, threads) splits items, or else columns.
SPREAD = Symbol("reknit_spread", VOID, (PTR, I64.pointer, I32.pointer, I64, I64, I64, I64, I64))

_LINE = 16  # words: two cache lines, since processors fetch them in pairs
# The ticket holds the job's number and its count of parts, so that a worker reads both at once.
_JOB = Record(ticket=I64, task=PTR, context=PTR, done=I64)
_OWNER = Record(busy=I64, workers=I64, dismissed=I64)
_SEAT = Record(claim=I64, asleep=I64, lock=PTR, block=PTR)
_RANGE = Record(body=PTR, frame=PTR, table=PTR, first=I64, end=I64, columns=I64)
_PARTS_BITS = 8
_SPINS, _SPINS_PER_YIELD = 30_000, 500
_COLUMN_UNIT = 64  # a multiple of every vector length


class _Pool:
    def __init__(self, f: Function, memory: Symbol, target: Target) -> None:
        self.f, self.words, self.target = f, f.data(memory), target
        self.job, self.owner = _JOB.at(self.words), _OWNER.at(self.words + _LINE)
        self.ticket, self.done = (_JOB.field(self.words, name) for name in ("ticket", "done"))

    def seat(self, index: Value, name: str) -> Value:
        return _SEAT.field(self.words + (index + 2) * _LINE, name)

    def work(self, ticket: Value, own: Value, scratch: Value) -> None:
        """Runs this thread's own part, whose data are likely in its cache, and then any that are left."""
        f, parts = self.f, ticket & (2**_PARTS_BITS - 1)
        for turn in f.range(0, parts):
            part = (own + turn) % parts
            claim = self.seat(part, "claim")
            with f.when(claim.atomic_load() < ticket), f.when(claim.atomic("max", ticket) < ticket):
                f.call_pointer(self.job.task, VOID, self.job.context, part, parts, scratch)
                self.done.atomic("add", 1)

    def pause(self, spins: Value) -> None:
        f = self.f
        spins.value += 1
        if self.target.is_x86:
            f.intrinsic("x86.sse2.pause", VOID)
        else:
            f.intrinsic("aarch64.isb", VOID, f.const(15, I32))
        with f.when((spins.value % _SPINS_PER_YIELD).eq(0)):
            f.call(YIELD)


def flush_subnormals(f: Function, target: Target, on: bool = True) -> Callable[[], object]:
    """Makes results too small for a normal float zero, and gives what emits the way back.

    On x86 each of them takes a hundred cycles, and the moments of an idle weight decay into them and stay.
    """
    if not target.is_x86:
        return lambda: None
    old, new = f.array(I32, 1), f.array(I32, 1)
    f.intrinsic("x86.sse.stmxcsr", VOID, old)
    new.value = old.value | 0x8000 if on else old.value & ~0x8000
    f.intrinsic("x86.sse.ldmxcsr", VOID, new)
    return lambda: f.intrinsic("x86.sse.ldmxcsr", VOID, old)


def _worker(module: Module, memory: Symbol, target: Target) -> Symbol:
    f = Function(module, VOID, PTR)
    pool, index = _Pool(f, memory, target), f.args[0].to(I64)
    seen, spins, asleep = f.var(0), f.var(0), pool.seat(index, "asleep")
    flush_subnormals(f, target)
    for _ in f.forever():
        ticket = pool.ticket.atomic_load()
        with f.when(ticket.ne(seen.value) & (index < (ticket & (2**_PARTS_BITS - 1)))):
            pool.work(ticket, index, aligned(pool.seat(index, "block").load()))
            spins.value = 0
        seen.value = ticket
        pool.pause(spins)
        with f.when(spins.value > _SPINS):
            asleep.atomic("xchg", 1)
            # Whoever clears the flag owes one release. A job that slips past is finished by its caller.
            f.call(ACQUIRE, pool.seat(index, "lock").load(), 1)
            with f.when(pool.owner.dismissed.ne(0)):
                f.external("free", VOID, pool.seat(index, "block").load())
                f.ret()
            spins.value = 0
    return module.define(f, "worker")


def _hire(pool: _Pool, parts: Value, worker: Symbol) -> None:
    """Starts the workers that are missing. If the system refuses one, its part is left to the others."""
    f = pool.f
    for index in f.range(pool.owner.workers + 1, parts):
        pool.owner.workers = index
        lock, block = f.call(NEW_LOCK), f.external("malloc", PTR, SCRATCH_BYTES + 64)
        with f.when(lock.to(I64).ne(0) & block.to(I64).ne(0)):
            f.call(ACQUIRE, lock, 1)
            pool.seat(index, "lock").store(lock)
            pool.seat(index, "block").store(block)
            f.call(SPAWN, f.address(worker), index.to(PTR))


def aligned(pointer: Value) -> Value:
    return ((pointer.to(I64) + 63) & -64).to(pointer.type)


def _parallel(module: Module, memory: Symbol, target: Target) -> None:
    f = Function.like(module, PARALLEL)
    task, context, parts, scratch = f.args
    pool = _Pool(f, memory, target)
    busy = _OWNER.field(pool.words + _LINE, "busy")
    with f.when(parts > 1), f.when(busy.atomic("xchg", 1).eq(0)):
        _hire(pool, parts, _worker(module, memory, target))
        pool.job.task, pool.job.context, pool.job.done = task, context, 0
        ticket = ((pool.job.ticket >> _PARTS_BITS) + 1 << _PARTS_BITS) + parts
        pool.ticket.atomic("xchg", ticket)
        for index in f.range(1, parts):
            asleep = pool.seat(index, "asleep")
            with f.when(asleep.atomic_load().ne(0)), f.when(asleep.atomic("xchg", 0).ne(0)):
                f.call(RELEASE, pool.seat(index, "lock").load())
        pool.work(ticket, f.const(0), scratch)
        spins = f.var(0)
        for _ in f.while_(lambda: pool.done.atomic_load() < parts):
            pool.pause(spins)
        busy.atomic("xchg", 0)
        f.ret()
    f.call_pointer(task, VOID, context, 0, 1, scratch)
    f.define(PARALLEL)


def share(first: Value | int, end: Value, part: Value, parts: Value, unit: Value | int = 1) -> tuple[Value, Value]:
    """One of `parts` even pieces of a range, cut at multiples of `unit`."""
    units = ceil_div(end - first, unit)
    low, high = (minimum(first + units * index // parts * unit, end) for index in (part, part + 1))
    return low, high


def _spread(module: Module) -> None:
    f = Function(module, VOID, *TASK)
    context, part, parts, _ = f.args
    job, null = _RANGE.at(context), f.const(0, PTR)
    few = job.end - job.first < 4 * parts
    by_columns, by_items = f.either(few & (job.columns >= _COLUMN_UNIT * parts))
    with by_columns:
        low, high = share(0, job.columns, part, parts, _COLUMN_UNIT)
        f.call_pointer(job.body, VOID, job.frame, job.table, job.first, job.end, low, high, null, 0)
    with by_items:
        low, high = share(job.first, job.end, part, parts)
        f.call_pointer(job.body, VOID, job.frame, job.table, low, high, 0, job.columns, null, 0)
    task = module.define(f, "spread_part")

    f = Function.like(module, SPREAD)
    body, frame, table, first, end, columns, cycles, threads = f.args
    parts, null = minimum(threads, (end - first) * cycles // GRAIN), f.const(0, PTR)
    with f.when(parts <= 1):
        f.call_pointer(body, VOID, frame, table, first, end, 0, columns, null, 0)
        f.ret()
    context = _RANGE.new(f, body=body, frame=frame, table=table, first=first, end=end, columns=columns)
    f.call(PARALLEL, f.address(task), context, parts, null)
    f.define(SPREAD)


def define(module: Module, target: Target) -> None:
    words = (MOST_THREADS + 2) * _LINE
    memory = module.table("pool", I64, [0] * words, writable=True)
    _parallel(module, memory, target)
    _spread(module)
    f = Function.like(module, FORGET_THREADS)
    f.zero(f.data(memory), words)
    f.define(FORGET_THREADS)

    f = Function.like(module, DISMISS_THREADS)
    pool = _Pool(f, memory, target)
    pool.owner.dismissed = 1
    for index in f.range(1, pool.owner.workers + 1):
        with f.when((lock := pool.seat(index, "lock").load()).to(I64).ne(0)):
            f.call(RELEASE, lock)
    f.define(DISMISS_THREADS)
