"""Tables of numbers and labels, one sample on each line, as the UCI repository publishes them."""

import functools
import io
import os
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from cntk.io.reader import (
    CHUNK_BYTES,
    WINDOW_UNIT_BYTES,
    Chunk,
    DataError,
    Deserializer,
    Options,
    Path,
    Reader,
    class_number,
    label_numbers,
)
from cntk.io.sequences import Sequences, one_hot
from cntk.io.streams import StreamConfiguration
from cntk.io.text import TextFile
from reknit.ir import Array

_SPLIT_QUOTES = re.compile(rb'(?<!\S)"[^"\s]*\s')


class UCIColumns(NamedTuple):
    """`dim` columns from `start`, counting from 0. With `label_dim`, one column of classes, delivered as one-hot rows.

    The classes are the lines of `label_mapping_file`, or else the numbers from 0.
    """

    start: int
    dim: int
    label_dim: int | None = None
    label_mapping_file: Path | None = None


def UCIDeserializer(
    filename: Path,
    streams: Mapping[str, UCIColumns],
    delimiter: str | None = None,
    decimal_point: str = ".",
    dtype: DTypeLike = np.float32,
) -> Deserializer:
    """Reads a table whose columns are separated by blanks, and by the character `delimiter` if one is given."""
    marks = (delimiter or " ") + decimal_point
    if len(marks) != 2 or not marks.isascii() or marks[0] == marks[1]:
        raise ValueError("delimiter and decimal_point must be two different ASCII characters")
    if not streams:
        raise ValueError("UCIDeserializer needs at least one stream")
    for name, columns in streams.items():
        if columns.start < 0 or (columns.dim != 1 if columns.label_dim else columns.label_mapping_file):
            raise ValueError(f"the stream {name!r} must start at column 0 or later; labels need label_dim and dim=1")
    return Deserializer(functools.partial(UciReader, filename, streams, marks, dtype))


def _classifier(columns: UCIColumns, count: int, decimal_point: str) -> Callable[[str], int]:
    """From the text of a label to its class."""
    listed = label_numbers(columns.label_mapping_file) if columns.label_mapping_file else {}
    known = {label.replace(decimal_point, "."): number for label, number in listed.items()}

    def classify(text: str) -> int:
        number = known.get(text) if known else class_number(text, count)
        if number is None or number >= count:
            raise ValueError(f"{text[:40]!r} is not one of the {count} labels")
        return number

    return classify


def _shown(line: bytes) -> str:
    return repr(line[:60].decode(errors="replace") + "..." * (len(line) > 60))


class UciReader(Reader):
    chunks_per_unit = WINDOW_UNIT_BYTES // CHUNK_BYTES

    def __init__(self, path: Path, wanted: Mapping[str, UCIColumns], marks: str, dtype: DTypeLike, options: Options):
        self.name, self._wanted, self._dtype, self._options = os.fspath(path), list(wanted.values()), dtype, options
        self.streams = [
            StreamConfiguration(name, columns.label_dim or columns.dim, bool(columns.label_dim)).information(dtype)
            for name, columns in wanted.items()
        ]
        self._plain, delimiter = bytes.maketrans(marks.encode(), b" ."), re.escape(marks[0].encode())
        gap = rb"(?m)(?:^|%b)[ \t]*+%b[ \t]*+[^\s%b]" % ((delimiter,) * 3)
        self._gap = None if marks[0].isspace() else re.compile(gap)
        self._file = TextFile(path, re.compile(rb"[\s%b]*" % delimiter))
        self.chunks = self._file.cut()
        first = self._file.first_line.strip().splitlines()[0]
        self._width = len(first.translate(self._plain).split())
        if (needed := max(columns.start + columns.dim for columns in self._wanted)) > self._width:
            found = f"the first line, {_shown(first)}, has {self._width} columns"
            raise DataError(f"{self.name}: {found}, but the streams need {needed}")
        used = {column for columns in self._wanted for column in range(columns.start, columns.start + columns.dim)}
        self._converters: dict[int | str, Callable[[str], float]] = dict.fromkeys(set(range(self._width)) - used, len)
        self._converters |= {c.start: _classifier(c, c.label_dim, marks[1]) for c in self._wanted if c.label_dim}

    def _parse(self, text: bytes) -> Array:
        if self._gap and self._gap.search(text):
            raise ValueError("a cell is empty")
        text = text.translate(self._plain)
        if b'"' in text and _SPLIT_QUOTES.search(text):
            raise ValueError("a quoted cell holds a blank or the delimiter")
        if not text.strip():
            return np.empty((0, self._width))
        if (count := len(text.lstrip().splitlines()[0].split())) != self._width:
            raise ValueError(f"it has {count} columns, but the first line has {self._width}")
        lines = io.StringIO(text.decode(errors="replace"), newline=None)
        table = np.loadtxt(lines, comments=None, quotechar='"', converters=self._converters, ndmin=2)
        if table.shape[1] != self._width or np.isnan(table).any():
            raise ValueError("a cell is not a single number")
        return table

    def _parse_by_line(self, text: bytes, line: Callable[[int], str]) -> Array:
        """The slow way, which can name each fault. An extra column holds 1, or 0 for a line to be skipped."""
        rows = []
        for match in re.finditer(rb"[^\r\n]+", text):
            try:
                rows += [np.append(row, 1) for row in self._parse(match[0])]
            except ValueError as error:
                cause = str(error.__cause__ or error).replace("row 0, ", "").rstrip(".")
                self._options.tolerate(f"{line(match.start())}: {cause}, in {_shown(match[0])}")
                rows.append(np.zeros(self._width + 1))
        return np.reshape(rows, (-1, self._width + 1))

    def load(self, chunk: int) -> Chunk:
        text = self._file.read(chunk)
        try:
            table = self._parse(text)
            lengths = np.ones(len(table), np.int64)
        except ValueError:
            table = self._parse_by_line(text, self._file.locator(chunk, text))
            lengths = table[:, -1].astype(np.int64)
        streams = []
        for start, dim, label_dim, _ in self._wanted:
            values = table[:, start : start + dim]
            rows = one_hot(values[:, 0], self._dtype) if label_dim else values.astype(self._dtype)
            streams.append(Sequences(rows, np.arange(len(table)), lengths))
        return Chunk(streams)
