"""The blocks of a workspace, which grow on demand, and the tables of a sequence layout."""

import enum

from reknit.backends import executable
from reknit.backends.llvm.library.threads import aligned
from reknit.codegen.module import Function, Module, Record, Symbol
from reknit.codegen.values import F64, I32, I64, PTR, VOID, Value, maximum
from reknit.ir import SLACK


class Status(enum.IntEnum):
    """How a call ended. A program's own errors follow these."""

    OK = 0
    NO_MEMORY = 1
    BAD_LENGTH = 2
    BAD_SLICE = 3
    BAD_ARGUMENT = 4
    STOPPED = 5  # by the hook: a host call raised, or the user interrupted


#: One allocation, which serves any count up to its capacity.
BLOCK = Record(memory=PTR, capacity=I64)
#: grow(frame, block, count, slots, how many) points each slot's word at `count` times its bytes. A slot is the two
#: numbers (word, bytes). New memory is zero.
GROW = Symbol("reknit_grow", I64, (I64.pointer, PTR, F64, I64.pointer, I64))

_TABLE = I32.pointer
#: Frames lie in order of time, and within a time step in order of `rank`: longest sequence first. So a frame's row is
#: `offset[time] + rank[member]`; in the user's order it is `start[member] + time`. A batch has only `rows`.
#: A ring holds `window` rows, each at `row & mask`.
LAYOUT = Record(
    memory=PTR,
    capacity=I64,
    rows=I64,
    longest=I64,
    window=I64,
    mask=I64,
    length=_TABLE,
    rank=_TABLE,
    start=_TABLE,
    offset=_TABLE,
    time=_TABLE,
    member=_TABLE,
)
#: arrange(layout, lengths, batch size)
ARRANGE = Symbol("reknit_arrange", I64, (PTR, I64.pointer, I64))

_MOST_BYTES = 2.0**46


def _allocate(f: Function, block: Value, size: Value) -> Value:
    """Replaces a block's memory, or returns from the function with an error."""
    fields = BLOCK.at(block)
    f.external("free", VOID, fields.memory)
    fields.capacity = 0
    fields.memory = f.external("calloc", PTR, size + 64, 1)
    with f.when(fields.memory.to(I64).eq(0)):
        f.ret(Status.NO_MEMORY)
    return aligned(fields.memory)


def _grow(module: Module) -> None:
    f = Function.like(module, GROW)
    frame, block, needed, slots, many = f.args
    capacity = BLOCK.at(block).capacity
    with f.when(needed < capacity.to(F64)):
        f.ret(Status.OK)
    total = f.var(f.const(0, F64))
    for i in f.range(0, many):
        total.value += slots[2 * i + 1].to(F64)
    with f.when(needed * total.value > _MOST_BYTES):  # counted in floats, which cannot wrap around
        f.ret(Status.NO_MEMORY)
    count = needed.to(I64) + capacity.ne(0).select(needed.to(I64) // 4, 0)
    place = _allocate(f, block, count * total.value.to(I64) + many * (SLACK + 64))
    cursor = f.var(place)
    for i in f.range(0, many):
        frame[slots[2 * i]] = cursor.value.to(I64)
        cursor.value = aligned(cursor.value + (count * slots[2 * i + 1] + SLACK))
    BLOCK.at(block).capacity = count + 1
    f.ret(Status.OK)
    f.define(GROW)


def _arrange(module: Module) -> None:
    f = Function.like(module, ARRANGE)
    record, lengths, batch = f.args
    layout, rows, longest = LAYOUT.at(record), f.var(0), f.var(0)
    for member in f.range(0, batch):
        with f.when(~lengths[member].below(executable.MOST_ROWS + 1 - rows.value)):
            f.ret(Status.BAD_LENGTH)
        rows.value += lengths[member]
        longest.value = maximum(longest.value, lengths[member])
    layout.rows, layout.longest = rows.value, longest.value
    steps = longest.value + 1
    sizes = {"length": batch, "rank": batch, "start": batch, "offset": steps, "time": rows.value, "member": rows.value}
    needed = sum(sizes.values()) + steps
    with f.when(needed > layout.capacity):
        _allocate(f, record, 5 * needed)
        layout.capacity = 5 * needed // 4
    place = aligned(layout.memory).to(_TABLE)
    for name, size in sizes.items():
        setattr(layout, name, place)
        place += size

    # A counting sort. `ahead[n]` becomes the number of sequences longer than n: the rows of time step n.
    ahead, start = place, f.var(f.const(0, I32))
    f.zero(ahead, steps)
    for member in f.range(0, batch):
        layout.length[member], layout.start[member] = lengths[member].to(I32), start.value
        start.value += lengths[member].to(I32)
        ahead[lengths[member]] += 1
    left, offset = f.var(batch.to(I32)), f.var(f.const(0, I32))
    for time in f.range(0, steps):
        left.value -= ahead[time]
        ahead[time], layout.offset[time] = left.value, offset.value
        offset.value += left.value
    offsets, times, members = layout.offset, layout.time, layout.member
    for member in f.range(0, batch):
        length = lengths[member]
        layout.rank[member] = rank = ahead[length]
        ahead[length] = rank + 1
        for time in f.range(0, length):
            row = offsets[time] + rank
            times[row], members[row] = time.to(I32), member.to(I32)
    f.ret(Status.OK)
    f.define(ARRANGE)


def define(module: Module) -> None:
    _grow(module)
    _arrange(module)
