"""CNTK's text format (CTF): `[sequence id] |name values |name index:value ... |# comment`."""

import functools
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import DTypeLike

from cntk.io.reader import CHUNK_BYTES, WINDOW_UNIT_BYTES, Chunk, Deserializer, Options, Path, Reader
from cntk.io.sequences import Rows, Sequences, ranges, sparse_rows
from cntk.io.streams import StreamConfiguration, StreamDefinitions, configurations
from cntk.io.text import TextFile
from reknit.ir import Array

_FIRST_WORD = re.compile(rb"[ \t]*([^\0- |]*)")
_NO_DATA = re.compile(rb"\s*+(\|#[^|\r]*+)*+\s*+")
_TOKEN = re.compile(rb"\|?[^\s|]{0,40}")
_SAMPLE = re.compile(rb"\|([^\s|#][^\s|]*+)[ \t]*+\d*+(:?)")
_CAUSES = {
    "ID": "{token} is not a sequence id (a whole number below 2**64), and samples start with '|name'",
    "BAR": "expected '|name' but found {token}",
    "NAME": "'|' must be followed at once by a stream's name, or by '#' for a comment",
    "TWICE": "the stream {name} occurs twice on the line",
    "NUMBER": "{token} in the stream {name} is not a number (write 1.5 or 1e-3, and separate values with spaces)",
    "TOO_LONG": "the stream {name} has more than its {dim} values",
    "ENTRY": "{token} in the sparse stream {name} is not index:value",
    "INDEX": "the index of {token} in the stream {name} is not below its dimension, {dim}",
    "CARRIAGE_RETURN": "a carriage return stands inside the line; save the file with LF or CRLF line ends",
}


def CTFDeserializer(
    filename: Path, streams: StreamDefinitions, dtype: DTypeLike = np.float32, skip_sequence_ids: bool = False
) -> Deserializer:
    """Reads a file in CNTK's text format. `streams` maps names to `StreamDef(field, shape, is_sparse)`.

    Lines that share an id form a sequence, unless `skip_sequence_ids` makes each line its own.
    """
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise ValueError(f"CTFDeserializer reads float32 or float64, not {np.dtype(dtype)}")
    wanted = configurations(streams, "CTFDeserializer", "field shape")
    return Deserializer(functools.partial(CtfReader, filename, wanted, np.dtype(dtype), skip_sequence_ids))


def find_fields(path: Path) -> dict[str, bool]:
    """The fields that occur near the start of a file, and whether each is sparse."""
    file = TextFile(path, _NO_DATA)
    file.cut()
    found: dict[str, bool] = {}
    for name, colon in dict.fromkeys(_SAMPLE.findall(file.read(0))):
        field = name.decode(errors="replace")
        found[field] = found.get(field, False) or bool(colon)
    return found


def _next_sequence(file: BinaryIO, has_ids: bool, zeros: bytes) -> int:
    """The offset of a sequence's first line, soon after the file's own. `zeros` is what may pad an id on the left."""
    file.readline()
    id = None
    while has_ids and not id and (line := file.readline()):
        id = _first_word(line)
    if id:
        padding = b"0*+" if zeros else b""
        other = re.compile(rb"\n[ \t]*+(?!%b%b[\0- |])[^\0- |]" % (padding, re.escape(id.lstrip(zeros))))
        while block := file.read(1 << 14) + file.readline():
            if match := other.search(b"\n" + block + b"\n"):
                return file.tell() - len(block) + match.start()
    return file.tell()


def _first_word(line: bytes, start: int = 0) -> bytes:
    match = _FIRST_WORD.match(line, start)
    return match[1] if match else b""


class CtfReader(Reader):
    chunks_per_unit = WINDOW_UNIT_BYTES // CHUNK_BYTES

    def __init__(
        self, path: Path, wanted: list[StreamConfiguration], dtype: np.dtype[Any], skip_ids: bool, options: Options
    ) -> None:
        from cntk.io import ctf_scanner, ctf_tokens  # slow to import

        self.name, self._options = os.fspath(path), options
        self.streams = [stream.information(dtype) for stream in wanted]
        fields = [ctf_scanner.Field(stream.stream_alias.encode(), stream.dim, stream.is_sparse) for stream in wanted]
        self._fields = list(dict.fromkeys(fields))
        self._field_of = [self._fields.index(field) for field in fields]
        if len({field.name for field in fields}) != len(self._fields):
            raise ValueError(f"{path}: streams that read the same field must agree in shape and is_sparse")

        self._file = TextFile(path, _NO_DATA)
        self._has_ids = not skip_ids and bool(_first_word(self._file.first_line))  # as in CNTK, one line decides
        zeros = b"" if options.named_ids else b"0"
        self.chunks = self._file.cut(lambda file: _next_sequence(file, self._has_ids, zeros))

        ids = ctf_scanner.Ids(self._has_ids * (1 + options.named_ids))
        ctf_scanner.scanner(dtype)  # compiled here, because a fork may interrupt a background thread
        self._scan = functools.partial(
            ctf_scanner.scan, fields=self._fields, ids=ids, dtype=dtype, most_faults=options.max_errors + 1
        )
        self._causes = {fault.value: _CAUSES[fault.name] for fault in ctf_tokens.Fault}

    def load(self, chunk: int) -> Chunk:
        text = self._file.read(chunk)
        scanned, places, ids, faults = self._scan(text)
        line = self._file.locator(chunk, text)
        lengths = np.array([np.diff(field.sequence_starts) for field in scanned])
        sound = np.ones(len(places), bool)
        for fault, place, sequence, index in faults.tolist():
            name, dim, _ = self._fields[index]
            token = (_TOKEN.match(text, place) or [b""])[0].decode(errors="replace")
            cause = self._causes[fault].format(token=repr(token), name=repr(name.decode()), dim=dim)
            self._options.tolerate(f"{line(place)}: {cause}")
            sound[sequence] = False
        for stream, index in zip(self.streams, self._field_of):
            if stream.m_defines_mb_size and lengths[index].any():  # CNTK passes over the sequences that lack it
                sound &= lengths[index] > 0
        for sequence in np.flatnonzero(sound & ~lengths.all(axis=0)).tolist():
            name = self._fields[lengths[:, sequence].argmin()].name.decode()
            self._options.tolerate(f"{line(places[sequence])}: this sequence has no sample of the stream {name!r}")
            sound[sequence] = False
        lengths *= sound

        fields = []
        for field, (values, columns, starts, sequence_starts, short), counts in zip(self._fields, scanned, lengths):
            if short:
                cause = f"the stream {field.name.decode()!r} has fewer than its {field.dim} values"
                self._options.warn((self, field), f"{line(short)}: {cause}; such samples are padded with zeros")
            rows = sparse_rows(np.diff(starts), columns, values) if field.is_sparse else _pad(values, starts, field.dim)
            fields.append(Sequences(rows, sequence_starts[:-1], counts))
        if self._has_ids and self._options.named_ids:
            ids = np.array([os.fsdecode(_first_word(text, place)) for place in places.tolist()], str)
        return Chunk([fields[index] for index in self._field_of], ids if self._has_ids else None)


def _pad(values: Array, starts: Array, dim: int) -> Rows:
    """Dense rows, with zeros after the short ones."""
    count = len(starts) - 1
    if len(values) == count * dim:
        return values.reshape(count, dim)
    rows = np.zeros((count, dim), values.dtype)
    rows.reshape(-1)[ranges(np.arange(count) * dim, np.diff(starts))] = values
    return rows


def _is_tensor(data: object) -> bool:
    """Whether this is an array, or lists of lists that end in numbers."""
    while isinstance(data, list) and data and isinstance(data[0], list):
        data = data[0]
    return isinstance(data, np.ndarray) or (isinstance(data, list) and (not data or np.isscalar(data[0])))


def sequence_to_cntk_text_format(seq_idx: int, alias_tensor_map: Mapping[str, Sequence[Any] | Array]) -> str:
    """One sequence as CTF lines. Each field is an array (samples, ...), or a list of `{index: value}` if sparse."""
    lines: list[list[str]] = [[] for _ in range(max(map(len, alias_tensor_map.values())))]
    for alias, samples in sorted(alias_tensor_map.items()):
        for line, sample in zip(lines, samples):
            if isinstance(sample, Mapping):
                words = [f"{index}:{value!s}" for index, value in sorted(sample.items())]
            elif _is_tensor(samples) or _is_tensor(sample):
                words = np.ravel(sample).astype(str).tolist()
            else:
                raise ValueError(f"{alias!r} must hold arrays or dicts of index and value, not {type(sample).__name__}")
            line.append(f"|{alias} {' '.join(words)}")
    return "\n".join(f"{seq_idx:d}\t{' '.join(line)}" for line in lines)
