"""What a file format offers to `MinibatchSource`: numbered chunks of whole sequences."""

import io
import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import BinaryIO, NamedTuple

import numpy as np

from cntk.io.sequences import Streams
from cntk.io.streams import StreamInformation
from reknit.ir import Array

type Path = str | os.PathLike[str]
#: Makes a sample when a minibatch needs it, from the row that stands for it in a chunk and a source of random numbers.
type Decoder = "Callable[[tuple[int, ...], np.random.Generator], Array]"

#: Small enough that threads share a modest file and prefetching holds little.
CHUNK_BYTES = 4 << 20
#: What CNTK calls a chunk of text, and so the unit of the randomization window.
WINDOW_UNIT_BYTES = 32 << 20


class DataError(RuntimeError):
    """A data file is missing, malformed or ambiguous."""


@dataclass
class Options:
    """What a source asks of all its readers."""

    max_errors: int = 0
    quiet: bool = False
    named_ids: bool = False
    _errors: dict[str, int] = field(default_factory=dict)
    _warnings: set[object] = field(default_factory=set)

    def tolerate(self, message: str) -> None:
        """Raises, unless the bad sequence that `message` locates may be skipped. Each counts only once."""
        if self._errors.setdefault(message, len(self._errors)) >= self.max_errors:
            raise DataError(message + (f" (over max_errors={self.max_errors})" if self.max_errors else ""))
        self.warn(message, f"{message}; skipping its sequence")

    def warn(self, topic: object, message: str) -> None:
        """Warns once per topic."""
        if not self.quiet and topic not in self._warnings:
            self._warnings.add(topic)
            warnings.warn(message, stacklevel=2)


class Chunk(NamedTuple):
    """A sequence to be skipped keeps its place, with no samples. Without `ids`, sequences count from 0."""

    streams: Streams
    ids: Array | None = None


class Reader(ABC):
    """An opened data set. `load` runs on background threads, several at once if `concurrent`."""

    #: For messages.
    name: str
    streams: list[StreamInformation]
    chunks: int
    #: How many chunks count as one in `randomization_window_in_chunks`.
    chunks_per_unit = 1
    concurrent = True
    #: Whether a chunk is the same each time, so that it may be kept.
    repeatable = True
    #: Whether a join repeats each sequence's one sample to the length of the first reader's sequence.
    broadcast = False
    #: By the name of each stream whose rows only stand for its samples.
    decoders: Mapping[str, Decoder] = MappingProxyType({})

    @abstractmethod
    def load(self, chunk: int) -> Chunk: ...

    def ids(self, chunk: int) -> Array | int:
        """The ids of a chunk's sequences, or their number if they have none."""
        streams, ids = self.load(chunk)
        return len(streams[0].lengths) if ids is None else ids

    def check_equal_lengths(self, streams: Streams, reason: str) -> None:
        for info, stream in zip(self.streams[1:], streams[1:]):
            if len(unequal := np.flatnonzero(stream.lengths != streams[0].lengths)):
                first, other = streams[0].lengths[unequal[0]], stream.lengths[unequal[0]]
                counts = f"{first} samples of {self.streams[0].name!r} and {other} of {info.name!r}"
                raise DataError(f"{self.name}: {reason} needs streams of equal length, but a sequence has {counts}")


class Deserializer:
    """Describes a data set, which each `MinibatchSource` that uses it opens for itself."""

    def __init__(self, *readers: Callable[[Options], Reader], named_ids: bool = False) -> None:
        self.readers, self.named_ids = readers, named_ids


@contextmanager
def open_data(path: Path, listed_at: str = "") -> Iterator[BinaryIO]:
    """Every use opens the file anew, so that neither threads nor forked processes share an offset."""
    try:
        file = open(path, "rb")  # noqa: SIM115
    except (OSError, ValueError) as error:
        raise DataError(f"{listed_at}{listed_at and ': '}cannot open the data file: {error}") from None
    with file:
        yield file


def read_range(path: Path, begin: int, end: int) -> bytes:
    with open_data(path) as file:
        file.seek(begin)
        data = file.read(end - begin)
    if len(data) != end - begin:
        raise DataError(f"{path} became shorter while it was being read")
    return data


def text_lines(path: Path) -> Iterator[tuple[int, str]]:
    """The stripped lines that are not blank, with their numbers."""
    with open_data(path) as file, io.TextIOWrapper(file, "utf-8-sig", "surrogateescape") as text:
        for number, line in enumerate(text, 1):
            if "\0" in line:
                raise DataError(f"{path}, line {number}: this is not UTF-8 text")
            if line := line.strip():
                yield number, line


def listed_path(path: str, listing: Path, folder: str = "") -> str:
    """An absolute path from a list of files, which may come from Windows. A leading `...` is the list's folder."""
    path = path.replace("\\", "/")
    if path.startswith("..."):
        folder, path = os.path.dirname(listing), "." + path[3:]
    return os.path.abspath(os.path.join(folder, path))


def natural(text: str) -> int | None:
    """The value of plain decimal digits that fit 64 bits."""
    return int(text) if text.isascii() and text.isdigit() and len(text) <= 20 and int(text) < 2**64 else None


def class_number(text: str, classes: int) -> int | None:
    """A whole number below `classes`, which a spreadsheet may have written as 3.0 or 3E+00."""
    try:
        number = float(text)
    except ValueError:
        return None
    return int(number) if number.is_integer() and 0 <= number < classes else None


def label_numbers(path: Path) -> dict[str, int]:
    """From a file with one label on each line."""
    labels: dict[str, int] = {}
    for number, label in text_lines(path):
        if label in labels:
            raise DataError(f"{path}, line {number}: {label!r} is listed twice")
        labels[label] = len(labels)
    if not labels:
        raise DataError(f"{path} lists no labels")
    return labels
