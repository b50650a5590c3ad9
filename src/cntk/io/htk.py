"""Speech features in HTK's format, listed in script (.scp) files as `[name=]path[[first,last]]`."""

import functools
import os
import re
import struct
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from cntk.io.reader import Chunk, DataError, Deserializer, Options, Path, Reader, listed_path, open_data, text_lines
from cntk.io.sequences import Sequences, offsets
from cntk.io.streams import StreamConfiguration, StreamDefinitions, configurations
from reknit.ir import Array

#: A quarter of the fifteen minutes that CNTK calls a chunk of speech.
CHUNK_FRAMES = 22500
_COMPRESSED = 0o2000
_RANGE = re.compile(r"\[([0-9]{1,18}),([0-9]{1,18})\]$")


def HTKFeatureDeserializer(streams: StreamDefinitions, prefix: str = "") -> Deserializer:
    """Reads utterances. Each stream is a `StreamDef(shape, scp, context, broadcast)`, with the shape of one frame.

    Without a context, a shape that is an odd multiple of the frame's asks for as many frames on either side.
    The relative paths in the script files start from the folder `prefix`.
    """
    wanted = configurations(streams, "HTKFeatureDeserializer", "shape scp", "context broadcast")
    return Deserializer(*(functools.partial(HtkReader, s, streams[s.name], prefix) for s in wanted), named_ids=True)


def utterance_id(name: str) -> str:
    """Features and labels share a name, but for its extension."""
    return os.path.splitext(name.removeprefix("*/"))[0]


def path_list(paths: Any) -> list[Path]:
    return list(paths) if isinstance(paths, list | tuple) else [paths]


def chunk_bounds(lengths: Array) -> Array:
    """The first utterance of each chunk, and one more."""
    firsts = np.unique(offsets(lengths)[:-1] // CHUNK_FRAMES, return_index=True)[1]
    return np.append(firsts, len(lengths))


class _Archive(NamedTuple):
    """An HTK file's header. A compressed value is a 16-bit `scale * value - shift`."""

    frames: int
    dim: int
    dtype: np.dtype[Any]
    start: int
    scale_and_shift: Array | None

    @staticmethod
    def read(path: str, place: str) -> _Archive:
        with open_data(path, place) as file:
            head, size = file.read(12).ljust(12, b"\0"), os.fstat(file.fileno()).st_size
            for order in "><":  # the header does not say, but only one order agrees with the file's size
                frames, _, frame_bytes, kind = struct.unpack(f"{order}IIHH", head)
                dtype = np.dtype(order + ("i2" if kind & _COMPRESSED else "f4"))
                dim, rest = divmod(frame_bytes, dtype.itemsize)
                if not dim or rest or not 12 <= size - frames * frame_bytes <= 14:  # it may end with a checksum
                    continue
                if not kind & _COMPRESSED:
                    return _Archive(frames, dim, dtype, 12, None)
                if frames >= 4:  # the two vectors count as four frames
                    vectors = np.frombuffer(file.read(8 * dim), f"{order}f4").reshape(2, dim)
                    return _Archive(frames - 4, dim, dtype, file.tell(), vectors)
        raise DataError(f"{place}: {path} is not an HTK feature file, or is cut short")


class _Utterance(NamedTuple):
    path: str
    first: int
    frames: int
    place: str


class HtkReader(Reader):
    chunks_per_unit = 4

    def __init__(self, stream: StreamConfiguration, settings: Mapping[str, Any], prefix: str, options: Options) -> None:
        self._context, self._dim = tuple(settings.get("context", (0, 0))), stream.dim
        if len(self._context) != 2 or min(self._context) < 0 or stream.is_sparse:
            raise ValueError(f"the stream {stream.name!r} must be dense, with a context of (left, right) frames")
        shape = stream.dim * (1 + sum(self._context)) if any(self._context) else stream.shape
        self.streams = [StreamConfiguration(stream.name, shape, defines_mb_size=stream.defines_mb_size).information()]
        self.broadcast = bool(settings.get("broadcast"))
        scripts, longest = path_list(settings["scp"]), settings["max_sequence_length"]
        self.name = ", ".join(map(str, scripts))
        self._utterances, ids = [], []
        for script in scripts:
            for number, line in text_lines(script):
                id, utterance = self._entry(line, f"{script}, line {number}", script, prefix)
                if utterance.frames > longest:
                    options.warn(self, f"{utterance.place}: skipping utterances over max_sequence_length={longest}")
                elif utterance.frames:
                    self._utterances.append(utterance)
                    ids.append(id)
        if not ids:
            raise DataError(f"{self.name} lists no utterance that can be read")
        self._ids, self._bounds = np.array(ids), chunk_bounds(np.array([u.frames for u in self._utterances]))
        self.chunks = len(self._bounds) - 1
        frame = _Archive.read(self._utterances[0].path, self._utterances[0].place).dim
        if not any(self._context) and stream.dim % (2 * frame) == frame:
            self._context, self._dim = (stream.dim // frame // 2,) * 2, frame

    def _entry(self, line: str, place: str, script: Path, prefix: str) -> tuple[str, _Utterance]:
        match = _RANGE.search(line)
        name, _, written = (line[: match.start()] if match else line).rpartition("=")
        path = listed_path(written, script, prefix)
        first, last = map(int, match.groups()) if match else (0, _Archive.read(path, place).frames - 1)
        frames = last + 1 - first
        if frames < 0:
            raise DataError(f"{place}: the range of frames ends before it starts")
        if self.broadcast and frames != 1:
            raise DataError(f"{place}: an utterance to broadcast must have one frame, not {frames}")
        return utterance_id(name or written), _Utterance(path, first, frames, place)

    def ids(self, chunk: int) -> Array:
        return self._ids[self._bounds[chunk] : self._bounds[chunk + 1]]

    def _frames(self, utterance: _Utterance) -> Array:
        path, first, frames, place = utterance
        archive = _Archive.read(path, place)
        if archive.dim != self._dim:
            raise DataError(f"{place}: a frame of {path} has {archive.dim} values, not {self._dim}")
        if first + frames > archive.frames:
            raise DataError(f"{place}: the range goes past the {archive.frames} frames of {path}")
        offset = archive.start + first * self._dim * archive.dtype.itemsize
        values = np.fromfile(path, archive.dtype, frames * self._dim, offset=offset).reshape(frames, self._dim)
        if archive.scale_and_shift is not None:
            values = (values + archive.scale_and_shift[1]) / archive.scale_and_shift[0]
        return np.pad(values.astype(np.float32), (self._context, (0, 0)), "edge")

    def load(self, chunk: int) -> Chunk:
        """Frames with their context are overlapping views, and take up room only in a minibatch's block."""
        padded = [self._frames(u) for u in self._utterances[self._bounds[chunk] : self._bounds[chunk + 1]]]
        lengths, extra = np.array([len(frames) for frames in padded], np.int64), sum(self._context)
        rows = sliding_window_view(np.concatenate(padded).ravel(), (1 + extra) * self._dim)[:: self._dim]
        return Chunk([Sequences(rows, offsets(lengths)[:-1], lengths - extra)], self.ids(chunk))
