"""A reader block: its data, cut into epochs and minibatches, for the inputs of a network."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from cntk import io
from cntk.cli import deserializers
from cntk.cli.parallel import Job
from cntk.graph import Variable
from cntk.script.config import Config, to_boolean, to_integer

type Minibatch = dict[Variable, io.MinibatchData]

_HINTS = (
    "verbosity", "keepDataInMemory", "cacheIndex", "chunkSizeInBytes", "multiThreadedDeserialization", "prefetch",
    "readMethod", "useMersenneTwisterRand", "numCPUThreads", "pageFilePath", "localTimeline", "hashSequenceKeys",
    "useNumericSequenceKeys", "checkData",
)  # fmt: skip


class Reader:
    """`training` allows truncated sequences. `shuffle` is what `randomize` defaults to; None forbids shuffling."""

    def __init__(self, config: Config, shuffle: bool | None, training: bool = False) -> None:
        self.config, self.job = config, Job(config)
        self._deserializers = deserializers.from_reader(config)
        config.ignore(*_HINTS)
        config.choice("miniBatchMode", ["partial"], "partial")
        truncated = config.boolean("truncated", False)
        is_speech = config.string("readerType", "").lower().startswith("htk")
        self._options = {
            "frame_mode": config.boolean("frameMode", is_speech and not truncated) and shuffle is not None,
            "max_errors": config.integer("maxErrors", 0, least=0),
            **_shuffling(config, shuffle),
        }
        if truncated and self._options["frame_mode"]:
            raise config.error("truncated", "truncated and frameMode exclude each other")
        length = config.integer("truncationLength", 0, least=0)
        if length and training and not truncated:
            config.warn("truncationLength", "truncationLength has no effect without truncated = true")
        self._length = length if truncated and training else 0
        # The older convention: minibatchSize is the truncation length, and this many sequences run side by side.
        self._lanes: list[int] = []
        if truncated and not length:
            lanes = config.integers("nbrUttsInEachRecurrentIter", [1])
            self._lanes = [max(1, count) for count in lanes] if training else []
        self._sources: dict[int, io.MinibatchSource] = {}
        self._due: tuple[io.MinibatchSource, int] | None = None  # the epoch that a source stands at the start of

    def samples_per_minibatch(self, size: int, epoch: int) -> int:
        """What the `minibatchSize` setting comes to."""
        return size * self._lanes[min(epoch, len(self._lanes) - 1)] if self._lanes else size

    def epoch(
        self, inputs: Sequence[Variable], size: int, index: int, samples: int, shared: bool = False
    ) -> Iterator[Minibatch]:
        """The minibatches of an epoch of so many `samples`, or of one sweep if that is 0. Epochs count from 0.

        If they are `shared`, each worker of the job gets its part of each.
        """
        source = self._source(size if self._lanes else self._length)
        jumps = self._due != (source, index)
        # Truncated sequences run on across the ends of sweeps, so their epochs must be counted.
        if not samples and (self._lanes or self._length or (jumps and index)):
            samples = self._sweep_samples
        if jumps:
            source.seek(index * samples)
        self._due = None
        end = (index + 1) * samples or io.INFINITELY_REPEAT
        size = self.samples_per_minibatch(size, index)
        yield from self._read(source, inputs, size, end, shared, one_sweep=not samples)
        self._due = source, index + 1

    def sweep(self, inputs: Sequence[Variable], size: int, limit: int = 0, shared: bool = False) -> Iterator[Minibatch]:
        """The whole sequences of the first sweep, or of its first `limit` samples."""
        source, self._due = self._source(0), None
        source.seek(0)
        return self._read(source, inputs, size, limit or io.INFINITELY_REPEAT, shared, one_sweep=True)

    @functools.cached_property
    def _sweep_samples(self) -> int:
        return self._source(0).samples_per_sweep()

    def _source(self, length: int) -> io.MinibatchSource:
        if length not in self._sources:
            self._sources[length] = io.MinibatchSource(self._deserializers, truncation_length=length, **self._options)
        return self._sources[length]

    def _read(
        self, source: io.MinibatchSource, inputs: Sequence[Variable], size: int, end: int, shared: bool, one_sweep: bool
    ) -> Iterator[Minibatch]:
        streams = {name.lower(): stream for name, stream in source.streams.items()}
        for x in inputs:
            if x.name.lower() not in streams:
                message = f"the network needs the input '{x.name}', which this reader does not have"
                raise self.config.error("input", message, x.name, source.streams)
        input_map = {x: streams[x.name.lower()] for x in inputs}
        for x, stream in input_map.items():
            wanted, given = math.prod(x.shape), math.prod(stream.sample_shape)
            if wanted != given and min(x.shape + stream.sample_shape, default=1) > 0:
                message = f"the input '{x.name}' has {wanted} elements in the network, but {given} in this reader"
                raise self.config.error("input", message)
        partition = (self.job.size, self.job.rank) if shared else (1, 0)
        while minibatch := source.next_in_epoch(size, end, input_map, *partition):
            yield minibatch
            if one_sweep and any(data.end_of_sweep for data in minibatch.values()):
                return


def _shuffling(config: Config, default: bool | None) -> dict[str, Any]:
    """`randomize` is a boolean, None, Auto, or the size of the window in samples."""
    written = config.string("randomize", str(bool(default))).lower()
    window, in_samples = config.integer("randomizationWindow", 0, least=0), "deserializers" in config
    in_samples = config.boolean("sampleBasedRandomizationWindow", in_samples)
    if "randomize" not in config or written in ("none", "auto"):
        shuffle = written in ("true", "auto")
    elif written.isdecimal() and written not in ("0", "1"):
        shuffle, window, in_samples = True, to_integer(config.text("randomize")), True
    else:
        shuffle = to_boolean(config.text("randomize"))
    seed = config.integer("randomizationSeed", 0, least=0)
    if default is None or not shuffle:
        return {"randomize": False}
    unit = "samples" if in_samples else "chunks"
    return {"randomization_seed": seed} | ({f"randomization_window_in_{unit}": window} if window else {})
