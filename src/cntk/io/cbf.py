"""CNTK's binary format (CBF).

file:    magic, version, chunks, header, the header's offset
header:  magic, chunk count, stream count, streams, then (offset, sequences, samples) per chunk
stream:  is sparse, name, is float64, dimension
chunk:   each sequence's length, then the records of one stream after another
record:  samples, values; or if sparse: samples, entries, values, indices, entries per sample
"""

import functools
import os
import struct
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from cntk.io.reader import WINDOW_UNIT_BYTES, Chunk, DataError, Deserializer, Path, Reader, open_data, read_range
from cntk.io.sequences import Sequences, offsets, ranges, sparse_rows
from cntk.io.streams import StreamConfiguration, StreamDefinitions, check_settings
from reknit.ir import Array

_MAGIC = b"nib_ktnc"
_CHUNK_ENTRY = np.dtype([("offset", "<i8"), ("sequences", "<u4"), ("samples", "<u4")])


def CBFDeserializer(filename: Path, streams: StreamDefinitions | None = None) -> Deserializer:
    """Reads every stream of a file in CNTK's binary format. `streams` may rename some, with `StreamDef(field)`."""
    for name, stream in (streams or {}).items():
        check_settings(name, stream, "CBFDeserializer", "", "field shape")
    return Deserializer(lambda options: CbfReader(filename, streams or {}))


class _Field(NamedTuple):
    name: str
    is_sparse: bool
    dtype: np.dtype[Any]
    dim: int


@functools.cache
def _record_finder() -> Any:
    """Fills in where each record starts, from where the first does. Returns 0 if one runs past the end."""
    from cntk.io.native import Routine  # slow to import
    from reknit.codegen.module import Function, Module
    from reknit.codegen.values import I32, I64

    f = Function(Module(), I64, I32.pointer, I64, I64.pointer, I64, I64, I64, I64)
    words, size, starts, count, head, per_sample, per_entry = f.args
    for i in f.range(0, count):
        at = starts[i]
        with f.when(at + head > size):
            f.ret(0)
        samples, entries = (words[place].to(I64, unsigned=True) for place in (at, at + head - 1))
        starts[i + 1] = at + head + samples * per_sample + entries * per_entry
        with f.when((samples > size // per_sample) | (starts[i + 1] > size)):
            f.ret(0)
    f.ret(1)
    return Routine(f, "find_records")


class CbfReader(Reader):
    def __init__(self, path: Path, wanted: StreamDefinitions) -> None:
        self.name, self._path = os.fspath(path), os.path.abspath(path)
        with open_data(path) as file:
            self._size = os.fstat(file.fileno()).st_size
            self._read_header(file)
        self._find_records = _record_finder()
        self.chunks_per_unit = max(1, WINDOW_UNIT_BYTES * self.chunks // self._size)

        names = [field.name for field in self._fields]
        aliases = {name: stream["stream_alias"] or name for name, stream in wanted.items()}
        if unknown := [alias for alias in aliases.values() if alias not in names]:
            raise DataError(f"{self.name} has no stream {unknown[0]!r}, only {names}")
        aliases |= {name: name for name in names if name not in aliases.values() and name not in aliases}
        self.streams, self._field_of = [], [names.index(alias) for alias in aliases.values()]
        for name, index in zip(aliases, self._field_of):
            field, asked = self._fields[index], wanted.get(name, {})
            shape, counts = asked.get("dim", field.dim), asked.get("defines_mb_size", False)
            stream = StreamConfiguration(name, shape, field.is_sparse, field.name, counts)
            if stream.dim != field.dim:
                raise DataError(f"{self.name}: the stream {field.name!r} has {field.dim} values, not {stream.dim}")
            self.streams.append(stream.information(field.dtype))

    def _check(self, condition: object, fault: str) -> None:
        if not condition:
            raise DataError(f"{self.name} is not a sound CBF file: {fault}")

    def _read_header(self, file: BinaryIO) -> None:
        def take(size: int) -> bytes:
            self._check(file.tell() + size <= self._size, "it ends too soon")
            return file.read(size)

        magic, version = struct.unpack("<8sI", take(12))
        self._check(magic == _MAGIC, "it does not start like one")
        self._check(version == 1, f"its version is {version}, not 1")
        file.seek(-8, os.SEEK_END)
        (header,) = struct.unpack("<q", take(8))
        self._check(12 <= header < self._size, "it is cut short, or its last bytes are damaged")
        file.seek(header)
        magic, self.chunks, count = struct.unpack("<8sII", take(16))
        self._check(magic == _MAGIC, "its header is missing")
        self._check(self.chunks and count, "it holds no data")
        self._fields = []
        for _ in range(count):
            is_sparse, name_size = struct.unpack("<BI", take(5))
            name = take(name_size).decode(errors="replace")
            is_double, dim = struct.unpack("<BI", take(5))
            self._check(max(is_sparse, is_double) <= 1 and 0 < dim < 2**31, f"the stream {name[:40]!r} is damaged")
            self._fields.append(_Field(name, bool(is_sparse), np.dtype("<f8" if is_double else "<f4"), dim))
        table = np.frombuffer(take(self.chunks * _CHUNK_ENTRY.itemsize), _CHUNK_ENTRY)
        self._bounds, self._counts = np.append(table["offset"], header), table["sequences"].astype(np.int64)
        inside = ((self._bounds >= 12) & (self._bounds <= header)).all()
        self._check(inside and (np.diff(self._bounds) >= 8 * self._counts).all(), "its table of chunks is damaged")

    def ids(self, chunk: int) -> int:
        return int(self._counts[chunk])

    def load(self, chunk: int) -> Chunk:
        data, count = read_range(self._path, int(self._bounds[chunk]), int(self._bounds[chunk + 1])), self.ids(chunk)
        words, end, fields = np.frombuffer(data, "<i4", len(data) // 4), count, []
        for field in self._fields:
            width = field.dtype.itemsize // 4
            starts = np.full(count + 1, end, np.int64)
            record = (2, 1, width + 1) if field.is_sparse else (1, field.dim * width, 0)
            fault = f"the stream {field.name!r} is damaged in chunk {chunk}"
            self._check(self._find_records(words, len(words), starts, count, *record), fault)
            fields.append(
                self._sparse(field, words, starts, fault) if field.is_sparse else _dense(field, words, starts)
            )
            end = int(starts[-1])
        self._check(end == len(words), f"chunk {chunk} is longer than its sequences")
        return Chunk([fields[index] for index in self._field_of])

    def _sparse(self, field: _Field, words: Array, bounds: Array, fault: str) -> Sequences:
        starts, width = bounds[:-1], field.dtype.itemsize // 4
        lengths, entries = words[starts].astype(np.int64), words[starts + 1].astype(np.int64)
        values = words[ranges(starts + 2, entries * width)].view(field.dtype)
        columns = words[ranges(starts + 2 + entries * width, entries)]
        counts = words[ranges(bounds[1:] - lengths, lengths)]
        self._check((counts >= 0).all() and np.array_equal(offsets(counts)[offsets(lengths)], offsets(entries)), fault)
        self._check(((columns >= 0) & (columns < field.dim)).all(), f"{fault}: an index is not below {field.dim}")
        return Sequences.of(sparse_rows(counts, columns, values), lengths)


def _dense(field: _Field, words: Array, bounds: Array) -> Sequences:
    values = np.delete(words[bounds[0] : bounds[-1]], bounds[:-1] - bounds[0])
    return Sequences.of(values.view(field.dtype).reshape(-1, field.dim), words[bounds[:-1]])
