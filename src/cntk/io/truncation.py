"""Truncated back-propagation through time: long sequences, handed out in pieces.

A minibatch has `size // truncation_length` slots. Each slot is a queue of sequences, from which every minibatch takes
the next `truncation_length` samples.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from cntk.io.sequences import Sequences, Streams, slice_rows
from cntk.io.timeline import Position


class Queued(NamedTuple):
    """One sequence, and the positions before and after it."""

    streams: Streams
    before: Position
    after: Position

    @property
    def length(self) -> int:
        return self.after.samples - self.before.samples


class Slot(NamedTuple):
    queue: tuple[Queued, ...] = ()
    used: int = 0  # samples of the first sequence
    previous: int = -1  # where its last piece stood in the last minibatch
    partitions: int = 1  # of that minibatch


class Piece(NamedTuple):
    streams: Streams
    previous: int  # the piece of the last minibatch that this one continues, or -1


#: The sequence at a position, or None at the end of the data.
type Fetch = Callable[[Position], Queued | None]


def fill(slots: Sequence[Slot], count: int, length: int, at: Position, fetch: Fetch) -> tuple[list[Slot], Position]:
    """Gives the first `count` slots more than `length` samples each. Any further ones are left to run out."""
    filled = [*slots, *[Slot()] * (count - len(slots))]
    for index, slot in enumerate(filled[:count]):
        queue = list(slot.queue)
        available = sum(sequence.length for sequence in queue) - slot.used
        while available <= length and (sequence := fetch(at)):
            queue.append(sequence)
            available, at = available + sequence.length, sequence.after
        filled[index] = slot._replace(queue=tuple(queue))
    return filled, at


def cut(slots: Sequence[Slot], length: int, partitions: int, partition: int) -> tuple[list[Piece], list[Slot], bool]:
    """One partition's pieces, the slots after every partition has had its own, and whether a sweep has ended."""
    pieces: list[Piece] = []
    remaining, sweep_end = [], False
    for index, (queue, used, previous, before) in enumerate(slots):
        if before not in (1, partitions):  # another worker has the state that the sequence had reached
            previous = -1
        room, finished = length, 0
        while room and finished < len(queue):
            sequence = queue[finished]
            count = min(room, sequence.length - used)
            if index % partitions == partition:
                rows = [slice_rows(stream.rows, used, used + count) for stream in sequence.streams]
                pieces.append(Piece([Sequences.of(part, np.array([count])) for part in rows], previous))
            room, used, previous = room - count, used + count, len(pieces) - 1
            if used == sequence.length:
                finished, used, previous = finished + 1, 0, -1
                sweep_end |= sequence.after.sweep > sequence.before.sweep
        remaining.append(Slot(queue[finished:], used, previous, partitions))
    return pieces, remaining, sweep_end


def describe(slots: Sequence[Slot]) -> list[list[int]]:
    """Slots as numbers for a checkpoint: of their sequences, only the positions."""
    return [[*slot[1:], *(n for sequence in slot.queue for n in sequence.before)] for slot in slots]


def restore(description: Sequence[Sequence[int]], fetch: Fetch) -> list[Slot]:
    width = len(Position._fields)
    positions = [[Position(*map(int, slot[i : i + width])) for i in range(3, len(slot), width)] for slot in description]
    # In order, so that no window is loaded twice.
    found = {at: sequence for at in sorted(at for queue in positions for at in queue) if (sequence := fetch(at))}
    return [
        Slot(tuple(found[at] for at in queue if at in found), *map(int, slot[:3]))
        for slot, queue in zip(description, positions)
    ]
