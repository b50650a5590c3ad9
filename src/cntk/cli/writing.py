"""The `write` action: the values of nodes, as text."""

import contextlib
import math
import re
import sys
from collections.abc import Iterator

import numpy as np

from cntk import runtime
from cntk.cli import settings
from cntk.cli.log import Log
from cntk.cli.networks import named_nodes, trained_network
from cntk.cli.reader import Reader
from cntk.script.config import Config
from reknit import ir

_FRAGMENTS = {
    "prologue": "", "epilogue": "", "sequenceSeparator": "", "sequencePrologue": "", "sequenceEpilogue": "\n",
    "sampleSeparator": "\n", "elementSeparator": " ",
}  # fmt: skip
_ESCAPES = {r"\n": "\n", r"\r": "\r", r"\t": "\t", r"\s": " "}


class Format:
    """The `format` block."""

    def __init__(self, config: Config) -> None:
        self.kind = config.choice("type", ("real", "category", "sparse")) if config.defines("type") else "real"
        self.by_sample = config.boolean("transpose", True)
        self.fragments = {name: config.string(name, default) for name, default in _FRAGMENTS.items()}
        self.precision = config.string("precisionFormat", "")
        if not re.fullmatch(r"[-+ 0#]*\d{0,2}(\.\d{0,2})?", self.precision):
            raise config.error("precisionFormat", "precisionFormat must be a width and decimals, such as .3 or 8.3")
        self.labels: list[str] = []
        if config.string("labelMappingFile", "") and self.kind != "real":
            lines = config.file("labelMappingFile").read_text(encoding="utf-8-sig").strip().splitlines()
            self.labels = [line.strip() for line in lines]

    def fill(self, fields: dict[str, str]) -> dict[str, str]:
        """The fragments, with their escapes and `fields` such as `%s` replaced."""
        table = _ESCAPES | fields
        return {
            name: re.sub(r"[\\%]\w", lambda m: table.get(m[0], m[0]), text) for name, text in self.fragments.items()
        }

    def sequence(self, frames: ir.Array, dims: tuple[int, ...], parts: dict[str, str]) -> str:
        """The text of `frames`, which is (time, elements). `dims` is a sample's shape, fastest axis first."""
        if self.kind == "sparse":
            return parts["sampleSeparator" if self.by_sample else "elementSeparator"].join(self._nonzero(frames, dims))
        style = f"%{self.precision}f"
        cells = frames + 0.0  # without the sign of -0
        if self.kind == "category":
            style, cells = f"%{self.precision}s", self._categories(frames, dims)
        rows = (cells if self.by_sample else cells.T).tolist()
        lines = [parts["elementSeparator"].join([style % cell for cell in row]) for row in rows]
        if not self.by_sample and len(dims) > 1 and self.kind == "real":
            lines = [f"[{','.join(map(str, at[::-1]))}]\t{line}" for at, line in zip(np.ndindex(dims[::-1]), lines)]
        return parts["sampleSeparator"].join(lines)

    def _categories(self, frames: ir.Array, dims: tuple[int, ...]) -> ir.Array:
        winners: ir.Array = frames.shape[1] - 1 - frames[:, ::-1].argmax(axis=1, keepdims=True)  # the last of any ties
        if not self.labels:
            return winners
        if len(self.labels) not in (frames.shape[1], *dims[:1]):
            raise ValueError(
                f"labelMappingFile has {len(self.labels)} labels, but the node has {frames.shape[1]} values"
            )
        return np.array([[self.labels[index % len(self.labels)]] for index in winners.flat], object).reshape(-1, 1)

    def _nonzero(self, frames: ir.Array, dims: tuple[int, ...]) -> Iterator[str]:
        """Entries such as `0.5[3=word;7]`: the value, its index and label, and its time."""
        entries = np.argwhere(frames.T)[:, ::-1] if self.by_sample else np.argwhere(frames)
        for time, element in entries:
            indices = zip(np.unravel_index(element, dims or (1,), order="F"), dims or (1,))
            place = ",".join(f"{i}={self.labels[i]}" if dim == len(self.labels) else str(i) for i, dim in indices)
            value = "" if frames[time, element] == 1 else f"%{self.precision}f" % frames[time, element]
            yield f"{value}[{place};{time}]" if len(frames) > 1 else f"{value}[{place}]"

    def minibatch(self, batch: runtime.Batch, name: str, number: int, first_sequence: int) -> Iterator[str]:
        frames = batch.dense().reshape(-1, math.prod(batch.shape))
        dims = batch.shape[::-1]
        ends = np.arange(1, len(frames) + 1) if batch.lengths is None else np.cumsum(batch.lengths)
        for index, sequence in enumerate(np.split(frames, ends[:-1]), first_sequence):
            shape = " ".join(map(str, [*dims, len(sequence)]))
            parts = self.fill({"%s": name, "%n": str(number), "%d": str(index), "%x": shape})
            yield parts["sequenceSeparator"] if index else ""
            yield parts["sequencePrologue"] + self.sequence(sequence, dims, parts) + parts["sequenceEpilogue"]


def write(config: Config, log: Log) -> None:
    """Writes each output node to `outputPath.name`, or all to standard output if the path is `-`."""
    if "writer" in config:
        raise config.error("writer", "writer blocks are not supported; use outputPath and format")
    config.refuse("nodeUnitTest", "writeSequenceKey")
    network, path = trained_network(config, log), config.new_file("outputPath")
    outputs = named_nodes(network, config, "outputNodeNames", network.outputs)
    if not outputs:
        raise config.error("action", "the network has no output nodes; name some in outputNodeNames")
    style, reader = Format(config.block("format", optional=True)), Reader(config.block("reader"), shuffle=None)
    size, limit = settings.extent(config)
    call, samples, sequences = runtime.Call.fetching(list(outputs.values()), packed=True), 0, 0
    with contextlib.ExitStack() as stack:
        streams = dict.fromkeys(outputs, sys.stdout)
        for name in outputs:
            if str(path) != "-":
                path.parent.mkdir(parents=True, exist_ok=True)
                file = path.with_name(path.name + "." + re.sub(r"[/\\]", "_", name))
                streams[name] = stack.enter_context(file.open("w", encoding="utf-8"))
            streams[name].write(style.fill({"%s": name})["prologue"])
        advance = stack.enter_context(log.progress("Writing", limit))
        for number, minibatch in enumerate(reader.sweep(call.inputs, size, limit)):
            for name, batch in zip(outputs, call.run(minibatch)):
                streams[name].writelines(style.minibatch(batch, name, number, sequences))
            largest = max(minibatch.values(), key=lambda data: data.num_samples)
            samples, sequences = samples + largest.num_samples, sequences + largest.num_sequences
            advance(largest.num_samples)
        for name, stream in streams.items():
            stream.write(style.fill({"%s": name})["epilogue"])
    log(f"Written to {path}*\nTotal Samples Evaluated = {samples}")
