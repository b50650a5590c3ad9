"""`MinibatchSource`: minibatches from one or more deserializers."""

import copy
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cntk.core import Value
from cntk.io import truncation
from cntk.io.decoding import Decoding
from cntk.io.join import JoinedReader
from cntk.io.minibatches import FULL_DATA_SWEEP, INFINITELY_REPEAT, Minibatch, MinibatchData, Source, check_request
from cntk.io.reader import Deserializer, Options, Reader
from cntk.io.sequences import Rows, Streams, concatenate
from cntk.io.streams import StreamInformation
from cntk.io.timeline import Position, Shuffle, Span, Timeline
from cntk.io.user import UserDeserializer, UserReader
from cntk.runtime import Batch
from cntk.trace_level import TraceLevel
from reknit.ir import Array

DEFAULT_RANDOMIZATION_WINDOW_IN_CHUNKS = 128
#: CNTK's own checkpoints hold nothing but this, the number of samples read.
_SAMPLES_KEY = "minibatchSourcePosition"


def _open(deserializers: Sequence[Deserializer | UserDeserializer], max_errors: int, quiet: bool) -> Reader:
    named_ids = any(isinstance(d, Deserializer) and d.named_ids for d in deserializers)
    options = Options(max_errors, quiet, named_ids)
    readers: list[Reader] = []
    for deserializer in deserializers:
        if isinstance(deserializer, UserDeserializer):
            readers.append(UserReader(deserializer))
        elif isinstance(deserializer, Deserializer):
            readers += [open_reader(options) for open_reader in deserializer.readers]
        else:
            raise TypeError(f"expected a deserializer, such as a CTFDeserializer, not {type(deserializer).__name__}")
    if not readers:
        raise ValueError("MinibatchSource needs at least one deserializer")
    if readers[0].broadcast:
        raise ValueError("the first stream cannot have `broadcast`: it gives the lengths to broadcast to")
    names = [stream.name for reader in readers for stream in reader.streams]
    if len(set(names)) < len(names):
        raise ValueError(f"two streams are named {max(names, key=names.count)!r}")
    return readers[0] if len(readers) == 1 else JoinedReader(readers, options)


def _share(streams: Streams, first: int, partitions: int, partition: int) -> tuple[Streams, Array]:
    """Of sequences numbered from `first`, those whose turn it is to go to a partition, and their numbers."""
    chosen = np.arange((partition - first) % partitions, len(streams[0].lengths), partitions)
    return [stream.take(chosen) for stream in streams] if partitions > 1 else streams, first + chosen


class MinibatchSource(Source):
    """Reads minibatches from deserializers, which are joined by sequence id.

    Args:
        max_samples, max_sweeps: when to stop; give at most one
        randomization_window_in_chunks: shuffle within this many chunks, of 32 MB for text; 0 keeps the file's order
        randomization_window_in_samples: shuffle within about this many samples instead
        randomization_seed: of the first sweep; each later one adds 1
        trace_level: `TraceLevel.Error` silences the warnings about the data
        multithreaded_deserializer: False decodes images on one thread
        frame_mode: deliver every sample as a sequence of its own
        truncation_length: deliver sequences in pieces of at most this length, through which recurrences continue
        max_errors: how many malformed sequences may be skipped, with a warning each
    """

    def __init__(
        self,
        deserializers: Deserializer | UserDeserializer | Sequence[Deserializer | UserDeserializer],
        max_samples: int = INFINITELY_REPEAT,
        max_sweeps: int = INFINITELY_REPEAT,
        randomization_window_in_chunks: int = DEFAULT_RANDOMIZATION_WINDOW_IN_CHUNKS,
        randomization_window_in_samples: int = 0,
        randomization_seed: int = 0,
        trace_level: int = TraceLevel.Warning,
        multithreaded_deserializer: bool | None = None,
        frame_mode: bool = False,
        truncation_length: int = 0,
        randomize: bool = True,
        max_errors: int = 0,
    ) -> None:
        chunks, samples, seed = randomization_window_in_chunks, randomization_window_in_samples, randomization_seed
        if min(max_samples, max_sweeps, chunks, samples, seed, truncation_length, max_errors) < 0:
            raise ValueError("MinibatchSource takes no negative limit, window, seed or length")
        if INFINITELY_REPEAT not in (max_samples, max_sweeps):
            raise ValueError("give max_samples or max_sweeps, not both")
        if randomize and samples and chunks not in (0, DEFAULT_RANDOMIZATION_WINDOW_IN_CHUNKS):
            raise ValueError("give randomization_window_in_chunks or randomization_window_in_samples, not both")
        if max_samples == FULL_DATA_SWEEP:
            max_samples, max_sweeps = INFINITELY_REPEAT, 1
        self._max_samples, self._max_sweeps, self._truncation = int(max_samples), int(max_sweeps), truncation_length

        listed = deserializers if isinstance(deserializers, Sequence) else [deserializers]
        reader = self._reader = _open(listed, max_errors, quiet=trace_level == TraceLevel.Error)
        if truncation_length and (frame_mode or reader.decoders):
            raise ValueError("truncation_length needs sequences, so it goes with neither frame_mode nor images")
        self._streams = [copy.copy(stream) for stream in reader.streams]
        for number, stream in enumerate(self._streams):
            stream.m_id = number
        shuffle = Shuffle(int(seed), 0 if samples else int(chunks) * reader.chunks_per_unit, int(samples))
        shuffled = randomize and (chunks or samples)
        self._timeline = Timeline(reader, shuffle if shuffled else None, bool(frame_mode), self._max_sweeps)
        self._decoding = Decoding(reader, seed, multithreaded_deserializer is not False) if reader.decoders else None
        self._position = Position()
        self._slots: list[truncation.Slot] = []

    def stream_infos(self) -> list[StreamInformation]:
        return list(self._streams)

    def is_infinite(self) -> bool:
        return self._max_samples == self._max_sweeps == INFINITELY_REPEAT

    def next_minibatch(
        self,
        minibatch_size_in_samples: int,
        input_map: Mapping[Any, StreamInformation] | None = None,
        device: object = None,
        num_data_partitions: int | None = None,
        partition_index: int | None = None,
    ) -> Minibatch:
        """As many whole sequences as fit in the size, but at least one; `{}` once the source has reached its limit.

        The result is keyed by stream, or by the keys of `input_map`. With `num_data_partitions`, the minibatch's
        sequences are dealt out in turn, and only the share of `partition_index` is returned.
        """
        size, partitions, partition = int(minibatch_size_in_samples), num_data_partitions or 1, partition_index or 0
        if size >= 2**31 and self.is_infinite():
            raise ValueError(f"a minibatch of {size} samples is too large; to read one sweep, set max_sweeps=1")
        return self._next(size, self._max_samples, self._max_sweeps, input_map, partitions, partition)

    def next_in_epoch(
        self,
        size: int,
        end: int,
        input_map: Mapping[Any, StreamInformation] | None = None,
        partitions: int = 1,
        partition: int = 0,
    ) -> Minibatch:
        """A minibatch that does not cross the end of a sweep, or `{}` once `samples_read` has reached `end`."""
        end_sweep = self._max_sweeps if self._truncation else min(self._position.sweep + 1, self._max_sweeps)
        return self._next(size, min(end, self._max_samples), end_sweep, input_map, partitions, partition)

    def _next(
        self,
        size: int,
        end_sample: int,
        end_sweep: int,
        input_map: Mapping[Any, StreamInformation] | None,
        partitions: int,
        partition: int,
    ) -> Minibatch:
        """The position moves last, so that an error or an interrupt loses no data."""
        check_request(size, partitions, partition)
        position, slots = self._position, self._slots
        if self._truncation:
            fetch = functools.partial(self._fetch, end_sample, end_sweep)
            count = max(size // self._truncation, 1)
            if count < partitions:
                raise ValueError(f"{partitions} partitions need a minibatch size of {partitions * self._truncation}")
            slots, position = truncation.fill(slots, count, self._truncation, position, fetch)
            sequence = next((slot.queue[0] for slot in slots if slot.queue), None)
            if sequence is None:
                return {}
            pieces, slots, sweep_end = truncation.cut(slots, self._truncation, partitions, partition)
            nothing = [stream.take(np.arange(0)) for stream in sequence.streams]
            streams = concatenate([piece.streams for piece in pieces] or [nothing])
            previous = np.array([piece.previous for piece in pieces], np.int64)
            minibatch = self._wrap([(rows, lengths) for rows, _, lengths in streams], sweep_end, previous)
        else:
            spans, position = self._timeline.read(position, size, end_sample, end_sweep)
            if not spans:
                return {}
            packed = self._pack(spans, position, partitions, partition)
            minibatch = self._wrap(packed, position.sweep > self._position.sweep, None)
        if input_map:
            try:
                minibatch = {key: minibatch[stream] for key, stream in input_map.items()}
            except KeyError as error:
                raise KeyError(f"input_map names {error}, but the source's streams are {self._streams}") from None
        self._position, self._slots = position, slots
        return minibatch

    def _pack(self, spans: list[Span], after: Position, partitions: int, partition: int) -> list[tuple[Rows, Array]]:
        if len(spans) == partitions == 1 and not self._decoding:
            block, first, stop = spans[0]
            return block.slice(first, stop)
        whole = concatenate([span.streams() for span in spans])
        streams, numbers = _share(whole, self._position.sequences, partitions, partition)
        if self._decoding:
            ahead = self._timeline.peek(after, len(whole[0].lengths))
            later = _share(ahead, after.sequences, partitions, partition) if ahead else None
            streams = self._decoding.decode((streams, numbers), later)
        return [(rows, lengths) for rows, _, lengths in streams]

    def _wrap(self, packed: list[tuple[Rows, Array]], sweep_end: bool, previous: Array | None) -> Minibatch:
        minibatch = {}
        for stream, (rows, lengths) in zip(self._streams, packed):
            if isinstance(rows, np.ndarray):
                samples = len(rows)
                shape = rows.shape[1:] if rows.ndim > 2 else stream.sample_shape
                rows = rows if len(shape) == rows.ndim - 1 else rows.reshape(samples, *shape)
            else:
                samples, shape = len(rows.starts) - 1, stream.sample_shape
            value = Value.of(Batch(rows, shape, len(lengths), lengths, None, previous))
            minibatch[stream] = MinibatchData(value, len(lengths), samples, sweep_end)
        return minibatch

    def _fetch(self, end_sample: int, end_sweep: int, position: Position) -> truncation.Queued | None:
        spans, after = self._timeline.read(position, 1, end_sample, end_sweep)
        if not spans:
            return None
        streams = [stream.take(np.arange(1)) for stream in spans[0].streams()]  # a view would keep its block alive
        self._reader.check_equal_lengths(streams, "truncation_length")
        return truncation.Queued(streams, position, after)

    @property
    def samples_read(self) -> int:
        """Since the start of the first sweep, by all partitions together."""
        return self._position.samples

    def samples_per_sweep(self) -> int:
        """Reads the data once to count them."""
        return self._timeline.first_sweep().samples

    def seek(self, samples: int) -> None:
        """Moves to the first sequence that starts once this many samples have been read."""
        self._position, self._slots = self._timeline.find(samples), []

    def get_checkpoint_state(self) -> dict[str, Any]:
        """The position in the data, as plain numbers, strings and lists."""
        return {
            _SAMPLES_KEY: self._position.samples,
            "layout": self._timeline.layout,
            "position": list(self._position),
            "slots": truncation.describe(self._slots),
        }

    def restore_from_checkpoint(self, checkpoint: Mapping[str, Any]) -> None:
        """Continues exactly where a like source stood. From any other, CNTK's too, takes the number of samples read."""
        if _SAMPLES_KEY not in checkpoint:
            raise ValueError(f"this is not the state of a MinibatchSource: it has the keys {list(checkpoint)}")
        if checkpoint.get("layout") == self._timeline.layout:
            fetch = functools.partial(self._fetch, INFINITELY_REPEAT, INFINITELY_REPEAT)
            self._slots = truncation.restore(checkpoint["slots"], fetch)
            self._position = Position(*map(int, checkpoint["position"]))
        else:
            self.seek(int(checkpoint[_SAMPLES_KEY]))

    @property
    def current_position(self) -> dict[str, Any]:
        """The checkpoint state. Assign an earlier one to go back."""
        return self.get_checkpoint_state()

    @current_position.setter
    def current_position(self, position: Mapping[str, Any]) -> None:
        self.restore_from_checkpoint(position)
