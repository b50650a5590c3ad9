"""The endless order in which a source's sequences are read.

Each sweep shuffles the chunks, cuts them into windows, and shuffles the sequences of each window. One window is in
memory at a time. Its sequences are copied, in their new order, into one block after another, so that a minibatch is a
slice of a block. All of this follows from the seed, and so a `Position` is a complete checkpoint.
"""

import bisect
import functools
from typing import NamedTuple

import numpy as np

from cntk.io.prefetch import Prefetcher
from cntk.io.reader import CHUNK_BYTES, DataError, Reader
from cntk.io.sequences import Rows, Sequences, Streams, gather, offsets, slice_rows
from reknit.ir import Array

#: A block draws on every chunk of its window, so it must grow with their number to be worth the visits.
BLOCK_BYTES_PER_CHUNK = 128 << 10


class Position(NamedTuple):
    sweep: int = 0
    window: int = 0  # how many chunks of the sweep come before the window
    offset: int = 0  # how many sequences of the window have been read
    sequences: int = 0  # read in all
    samples: int = 0  # read in all


class Shuffle(NamedTuple):
    """A window ends once it has this many chunks and this many samples."""

    seed: int
    chunks: int
    samples: int


@functools.lru_cache(8)
def _chunk_order(count: int, seed: int) -> Array:
    return _permutation(count, seed, 0)


def _permutation(count: int, seed: int, salt: int) -> Array:
    # Unlike `Generator`, these two promise the same numbers in every version of NumPy.
    return np.random.RandomState(np.random.PCG64([salt, seed])).permutation(count)


class Block:
    """Packed sequences, the first of which has the place `first` in its window."""

    def __init__(self, streams: Streams, sizes: Array, first: int) -> None:
        self.first, self.count = first, len(sizes)
        self.totals = offsets(sizes).data  # a memory view yields plain integers, which is quicker
        self._streams = [(rows, offsets(lengths).data, lengths) for rows, _, lengths in streams]

    def slice(self, first: int, stop: int) -> list[tuple[Rows, Array]]:
        """Per stream, the rows and the lengths of some sequences."""
        return [(slice_rows(rows, at[first], at[stop]), lengths[first:stop]) for rows, at, lengths in self._streams]


class Span(NamedTuple):
    block: Block
    first: int
    stop: int

    def streams(self) -> Streams:
        return [Sequences.of(*stream) for stream in self.block.slice(self.first, self.stop)]


class Window(NamedTuple):
    sweep: int
    first: int
    chunks: list[Streams]
    bounds: Array  # where each chunk's sequences begin
    order: Array  # leaves out the skipped sequences
    block_length: int


class Timeline:
    def __init__(self, reader: Reader, shuffle: Shuffle | None, frame_mode: bool, sweeps: int) -> None:
        self._reader, self._shuffle, self._frame_mode, self._sweeps = reader, shuffle, frame_mode, sweeps
        self._counted = [i for i, stream in enumerate(reader.streams) if stream.m_defines_mb_size]
        if len(self._counted) > 1:
            raise ValueError("only one stream may have defines_mb_size")
        self._prefetcher = Prefetcher[int, Streams](reader.concurrent)
        self._window: Window | None = None
        self._block: Block | None = None
        self._kept: dict[int, Streams] = {}  # every chunk, if one window holds them all
        #: Positions mean the same in timelines for which this is the same.
        self.layout = f"{reader.chunks} {shuffle} {frame_mode}"

    def _sizes(self, streams: Streams) -> Array:
        """What each sequence counts against a minibatch's size, or 0 if it is to be skipped."""
        lengths = np.array([stream.lengths for stream in streams])
        sizes: Array = lengths[self._counted[0]] if self._counted else lengths.max(axis=0)
        return sizes

    def _chunk_at(self, step: int) -> int:
        """Steps count chunks through all sweeps."""
        sweep, place = divmod(step, self._reader.chunks)
        return int(_chunk_order(self._reader.chunks, self._shuffle.seed + sweep)[place]) if self._shuffle else place

    def _load(self, step: int) -> Streams:
        streams = self._reader.load(self._chunk_at(step)).streams
        if self._frame_mode:
            self._reader.check_equal_lengths(streams, "frame_mode")
            return [stream.frames() for stream in streams]
        return streams

    def _load_window(self, sweep: int, first: int) -> list[Streams]:
        reader = self._reader
        begin, end = sweep * reader.chunks + first, (sweep + 1) * reader.chunks
        horizon = end if first == 0 and reader.repeatable else max(end, self._sweeps * reader.chunks)
        _, least_chunks, least_samples = self._shuffle or Shuffle(0, 1, 0)
        chunks, samples = {}, 0
        for step in range(begin, end):
            chunk = self._chunk_at(step)
            upcoming = range(step + 1, min(step + 1 + self._prefetcher.threads, horizon))
            chunks[chunk] = self._kept.get(chunk) or self._prefetcher.get(self._load, [step], upcoming)[0]
            samples += int(self._sizes(chunks[chunk]).sum()) if least_samples else 0
            if len(chunks) >= least_chunks and samples >= least_samples:
                break
        if len(chunks) == reader.chunks and reader.repeatable:
            self._kept = chunks
        return list(chunks.values())

    def _window_at(self, position: Position) -> Window:
        if self._window is None or self._window[:2] != position[:2]:
            self._window = self._block = None  # freed before their successors are made
            chunks = self._load_window(position.sweep, position.window)
            order = np.flatnonzero(np.concatenate([self._sizes(chunk) > 0 for chunk in chunks]))
            if self._shuffle:
                order = order[_permutation(len(order), self._shuffle.seed + position.sweep, 1 + position.window)]
            size = sum(stream.packed_bytes() for chunk in chunks for stream in chunk)
            blocks = 1 + size // max(2 * CHUNK_BYTES, BLOCK_BYTES_PER_CHUNK * len(chunks))
            bounds = offsets(np.array([len(chunk[0].lengths) for chunk in chunks]))
            self._window = Window(position.sweep, position.window, chunks, bounds, order, 1 + len(order) // blocks)
        return self._window

    def _block_at(self, window: Window, offset: int) -> Block:
        block = self._block
        if block is None or not 0 <= offset - block.first < block.count:
            first = offset - offset % window.block_length
            chosen = window.order[first : first + window.block_length]
            streams = gather(window.chunks.__getitem__, window.bounds, chosen)
            block = self._block = Block(streams, self._sizes(streams), first)
        return block

    def _settle(self, position: Position) -> Position:
        """Moves past finished windows, to a sequence of the same sweep or else to the start of the next sweep."""
        while position.offset >= len(self._window_at(position).order):
            following = position.window + len(self._window_at(position).chunks)
            if following < self._reader.chunks:
                position = position._replace(window=following, offset=0)
            elif position.sequences:
                return position._replace(sweep=position.sweep + 1, window=0, offset=0)
            else:
                raise DataError(f"{self._reader.name}: there is no sequence to read")
        return position

    def read(self, position: Position, size: int, end_sample: int, end_sweep: int) -> tuple[list[Span], Position]:
        """The sequences that fit in `size` samples, but at least one, and the position after them.

        None starts at or after `end_sample` or `end_sweep`.
        """
        spans: list[Span] = []
        full = position.samples + size
        while position.sweep < end_sweep and position.samples < min(full, end_sample):
            sweep, first_chunk, offset, sequences, samples = position
            window = self._window_at(position)
            if offset >= len(window.order):
                position = self._settle(position)
                continue
            block = self._block_at(window, offset)
            totals, first = block.totals, offset - block.first
            base = totals[first] - samples
            stop = max(bisect.bisect_right(totals, base + full, first) - 1, first + (not spans))
            if totals[stop] > base + end_sample:
                stop = bisect.bisect_left(totals, base + end_sample, first)
            if stop > first:
                spans.append(Span(block, first, stop))
            position = Position(sweep, first_chunk, block.first + stop, sequences + stop - first, totals[stop] - base)
            if stop < block.count:
                break
            position = self._settle(position)
        return spans, position

    def peek(self, position: Position, count: int) -> Streams | None:
        """Up to `count` of the next sequences, if they are at hand."""
        window, block = self._window, self._block
        if window and block and window[:2] == position[:2] and 0 <= (at := position.offset - block.first) < block.count:
            return Span(block, at, min(at + count, block.count)).streams()
        return None

    def _advance(self, position: Position, end_sample: int, end_sweep: int) -> Position:
        while position.samples < end_sample and position.sweep < end_sweep:
            position = self.read(position, 1 << 16, end_sample, end_sweep)[1]
        return position

    def first_sweep(self) -> Position:
        """The position after the first sweep, found by reading it."""
        return self._advance(Position(), 2**63, 1)

    def find(self, samples: int) -> Position:
        """The position of the first sequence that starts at or after a number of samples."""
        position = self._advance(Position(), samples, 1)
        if position.sweep:
            sweeps = samples // position.samples
            position = Position(sweeps, 0, 0, sweeps * position.sequences, sweeps * position.samples)
        return self._advance(position, samples, 2**63)
