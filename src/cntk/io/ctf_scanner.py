"""The compiled scanner of CNTK's text format.

It needs no bounds checks, for two reasons. The text ends with a line feed, which no loop over a line passes. And every
value, sample, sequence or fault that it records uses up two bytes or more, so outputs of half its length suffice.
"""

import functools
import threading
from collections.abc import Sequence
from enum import IntEnum, auto
from typing import NamedTuple

import numpy as np

from cntk.io.ctf_tokens import (
    AT,
    FAULTS,
    FIELD,
    FIELD_COUNT,
    FIELDS,
    IDS,
    IDS_KIND,
    MOST_FAULTS,
    PLACES,
    POWERS,
    SEQUENCES,
    WORDS,
    Cursor,
    Fault,
    powers_of_ten,
    read_number,
)
from cntk.io.native import Routine
from reknit.codegen.module import Function, Module, Symbol
from reknit.codegen.values import F32, F64, I32, I64, PTR, Ty, Value
from reknit.ir import Array

# The 64-bit words of a field's record.
NAME, NAME_SIZE, DIM, SPARSE, VALUES, COLUMNS, ROW_STARTS, SEQUENCE_STARTS, ROWS, SHORT, SEEN, FIELD_WORDS = range(12)


class Ids(IntEnum):
    """How lines form sequences: each on its own, or by equal numbers or words before the first `|`."""

    NONE = 0
    NUMBERS = auto()
    WORDS = auto()


class Field(NamedTuple):
    name: bytes
    dim: int
    is_sparse: bool


class Scanned(NamedTuple):
    """The samples of one field. Dense ones are as ragged as sparse ones, because they may be short."""

    values: Array
    columns: Array
    row_starts: Array  # into `values`, one more than there are rows
    sequence_starts: Array  # into the rows, one more than there are sequences
    short: int  # where the first short dense sample ends in the text, or 0


class Scan(NamedTuple):
    fields: list[Scanned]
    places: Array  # where each sequence starts in the text
    ids: Array
    faults: Array  # rows of (Fault, place in the text, sequence, field)


def _sample(module: Module, real: Ty, is_sparse: bool) -> Symbol:
    """Reads the values after a field's name into its next row."""
    c = Cursor(module, WORDS)
    f, field = c.f, c.f.args[2]
    values, columns, starts = (
        field[VALUES].to(real.pointer),
        field[COLUMNS].to(I32.pointer),
        field[ROW_STARTS].to(WORDS),
    )
    dim, first, powers = field[DIM], starts[field[ROWS]], c.scan[POWERS].to(WORDS)
    count = f.var(first)
    for _ in f.forever():
        c.skip_blanks()
        f.break_if(c.sees("|\r\n"))
        start = c.at.value
        if is_sparse:
            column = c.natural(Fault.ENTRY, start)
            c.fail_if(~c.sees(":"), Fault.ENTRY, start)
            c.fail_if(column >= dim, Fault.INDEX, start)
            c.step()
        number = read_number(c, powers)
        if is_sparse:
            columns[count.value] = column.to(I32)
        else:
            c.fail_if(count.value - first >= dim, Fault.TOO_LONG, start)
        values[count.value] = number.to(real)
        count.value += 1
    if not is_sparse:
        with f.when((count.value - first < dim) & field[SHORT].eq(0)):
            field[SHORT] = c.at.value
    field[ROWS] += 1
    starts[field[ROWS]] = count.value
    c.leave()
    return module.define(f, "sample")


def _field(scan: Value, index: Value) -> Value:
    return scan[FIELDS].to(WORDS) + index * FIELD_WORDS


def _name(module: Module) -> Symbol:
    """Passes a name. Returns whether it is a field's, which becomes the current field."""
    c = Cursor(module)
    f, scan, start = c.f, c.scan, c.at.value
    c.skip_while(c.sees_word)
    size, index = c.at.value - start, f.var(scan[FIELD])
    for _ in f.range(0, scan[FIELD_COUNT]):  # from the field after the last, which is the likeliest
        index.value = (index.value + 1 < scan[FIELD_COUNT]).select(index.value + 1, 0)
        field = _field(scan, index.value)
        with f.when(field[NAME_SIZE].eq(size)):
            same = f.var(0)
            for i in f.range(0, size):
                f.break_if(field[NAME].to(PTR)[i].ne(c.text[start + i]))
                same.value += 1
            with f.when(same.value.eq(size)):
                scan[FIELD] = index.value
                c.leave(1)
    c.leave(0)
    return module.define(f, "name")


def _begin_sequence(f: Function, scan: Value, place: Value, id: Value | int) -> None:
    sequence = scan[SEQUENCES]
    scan[PLACES].to(WORDS)[sequence] = place
    scan[IDS].to(WORDS)[sequence] = id
    for index in f.range(0, scan[FIELD_COUNT]):
        field = _field(scan, index)
        field[SEQUENCE_STARTS].to(WORDS)[sequence] = field[ROWS]
    scan[SEQUENCES] = sequence + 1


def _sequence_id(c: Cursor) -> None:
    """Passes the id that opens a line, if any, and begins a sequence if it is a new one."""
    f, scan, start = c.f, c.scan, c.at.value
    id = f.var(0)
    words, numbers = f.either(scan[IDS_KIND].eq(Ids.WORDS))
    with words:
        for _ in f.while_(c.sees_word):  # the FNV hash, only to tell a word from the one before it
            id.value = (id.value ^ c.byte) * 0x100000001B3
            c.step()
    with numbers:
        for digit in c.digits():
            c.fail_if(~id.value.below((2**64 - 1) // 10 + (digit <= 5).to(I64)), Fault.ID, start)
            id.value = id.value * 10 + digit
        c.fail_if(c.sees_word(), Fault.ID, start)
    with f.when((c.at.value > start) & scan[IDS_KIND].ne(Ids.NONE)):
        previous = scan[IDS].to(WORDS)[(scan[SEQUENCES] - 1).math("smax", 0)]
        with f.when(scan[SEQUENCES].eq(0) | id.value.ne(previous)):
            _begin_sequence(f, scan, start, id.value)


def _line(module: Module, real: Ty) -> Symbol:
    """Reads up to a line feed. The third argument is the number of sequences that must exist once it has a sample."""
    name, dense, sparse = _name(module), _sample(module, real, False), _sample(module, real, True)
    c = Cursor(module, I64)
    f, scan, line = c.f, c.scan, c.at.value
    c.skip_blanks()
    _sequence_id(c)
    c.skip_blanks()
    for _ in f.while_(lambda: c.sees("|")):
        bar = c.at.value
        c.step()
        with f.when(~c.sees("#")):
            c.fail_if(~c.sees_word(), Fault.NAME, bar)
            with f.when(scan[SEQUENCES] < f.args[2]):
                _begin_sequence(f, scan, line, 0)
            scan[AT] = c.at.value
            with f.when(f.call(name, c.text, scan).ne(0)):
                field = _field(scan, scan[FIELD])
                c.fail_if(field[SEEN] > line, Fault.TWICE, bar)
                field[SEEN] = bar + 1
                read = field[SPARSE].ne(0).select(f.address(sparse), f.address(dense))
                fault = f.call_pointer(read, I64, c.text, scan, field)
                with f.when(fault.ne(0)):
                    f.ret(fault)
            c.at.value = scan[AT]
        c.skip_while(lambda: ~c.sees("|\r\n"))
    c.fail_if(~c.sees("\r\n"), Fault.BAR)
    c.skip_while(lambda: c.sees("\r"))
    c.fail_if(~c.sees("\n"), Fault.CARRIAGE_RETURN)
    c.leave()
    return module.define(f, "line")


@functools.cache
def scanner(dtype: np.dtype[np.floating]) -> Routine:
    """Takes the text, the scan's record and the text's size. Returns the number of faults."""
    module = Module()
    line = _line(module, F64 if dtype == np.float64 else F32)
    c = Cursor(module, I64)
    f, scan = c.f, c.scan
    faults = f.var(0)
    for _ in f.while_(lambda: (c.at.value < f.args[2]) & (faults.value < scan[MOST_FAULTS])):
        needed = scan[IDS_KIND].eq(Ids.NONE).select(scan[SEQUENCES] + 1, 1)
        scan[AT] = c.at.value
        fault = f.call(line, c.text, scan, needed)
        c.at.value = scan[AT]
        with f.when(fault.ne(0)):
            with f.when(scan[SEQUENCES] < needed):
                _begin_sequence(f, scan, c.at.value, 0)
            for i, word in enumerate((fault, c.at.value, scan[SEQUENCES] - 1, scan[FIELD])):
                scan[FAULTS].to(WORDS)[4 * faults.value + i] = word
            faults.value += 1
            c.skip_while(lambda: ~c.sees("\n"))
        c.step()
    f.ret(faults.value)
    return Routine(f, "scan")


class _Scratch(threading.local):
    """Room for the most that a text can hold. Each thread keeps its own, as fresh pages cost as much as scanning."""

    arrays: Sequence[Array] = ()

    def get(self, count: int, size: int) -> Sequence[Array]:
        """Pages that are never written cost no memory."""
        if count > len(self.arrays) or size > len(self.arrays[0]):
            self.arrays = [np.empty(size + size // 8, np.int64) for _ in range(count)]
        return self.arrays


_scratch = _Scratch()


def scan(text: bytes, fields: Sequence[Field], ids: Ids, dtype: np.dtype[np.floating], most_faults: int) -> Scan:
    """Reads whole lines, or stops after `most_faults` bad ones."""
    data = np.frombuffer(text if text.endswith(b"\n") else text + b"\n", np.uint8)
    room = len(data) // 2 + 2
    places, found, *spare = _scratch.get(2 + 4 * len(fields), room)
    names = [np.frombuffer(field.name, np.uint8) for field in fields]
    outputs = [[spare.pop().view(type) for type in (dtype, np.int32, np.int64, np.int64)] for _ in fields]
    table = np.zeros((len(fields), FIELD_WORDS), np.int64)
    for words, field, name, arrays in zip(table, fields, names, outputs):
        words[:ROWS] = name.ctypes.data, len(name), field.dim, field.is_sparse, *(a.ctypes.data for a in arrays)
        arrays[2][0] = 0
    faults = np.empty((min(most_faults, room), 4), np.int64)
    powers = powers_of_ten()  # held here, since the cache may keep another thread's
    addresses = (array.ctypes.data for array in (powers, places, found, faults))
    record = np.array([table.ctypes.data, len(fields), ids, *addresses, len(faults), 0, 0, 0], np.int64)

    fault_count = scanner(dtype)(data, record, len(data))

    sequences, results = record[SEQUENCES], []
    for words, (values, columns, row_starts, sequence_starts) in zip(table, outputs):
        sequence_starts[sequences] = words[ROWS]
        count = row_starts[words[ROWS]]
        results.append(
            Scanned(
                values[:count].copy(),
                columns[: count * words[SPARSE]].copy(),
                row_starts[: words[ROWS] + 1].copy(),
                sequence_starts[: sequences + 1].copy(),
                int(words[SHORT]),
            )
        )
    return Scan(results, places[:sequences].copy(), found[:sequences].astype(np.uint64), faults[:fault_count])
