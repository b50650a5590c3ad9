"""HTK's master label files (MLF): per utterance a quoted name, lines of `start end state`, and a full stop."""

import functools
from array import array

import numpy as np

from cntk.io.htk import chunk_bounds, path_list, utterance_id
from cntk.io.reader import Chunk, DataError, Deserializer, Options, Path, Reader, label_numbers, natural, text_lines
from cntk.io.sequences import Sequences, offsets, one_hot
from cntk.io.streams import StreamConfiguration, StreamDefinitions, configurations
from reknit.ir import Array

#: Times are in units of 100 ns, and a frame lasts 10 ms.
_FRAME_TIME = 100_000
#: Over a day of speech. A label file cannot make a reader allocate more than this for one line.
MOST_FRAMES = 10_000_000


def HTKMLFDeserializer(
    label_mapping_file: Path | None, streams: StreamDefinitions, phoneBoundaries: bool = False
) -> Deserializer:
    """Reads a one-hot label per frame, for one `StreamDef(shape, mlf)`. The mapping file lists the states in order.

    Without one, the fourth column is the label. `phoneBoundaries` marks each segment's first frame with 2, for CTC.
    """
    if len(streams) != 1:
        raise ValueError("HTKMLFDeserializer reads exactly one stream")
    (stream,) = configurations(streams, "HTKMLFDeserializer", "shape mlf")
    paths = path_list(streams[stream.name]["mlf"])
    reader = functools.partial(MlfReader, stream, paths, label_mapping_file, phoneBoundaries)
    return Deserializer(reader, named_ids=True)


class MlfReader(Reader):
    """Keeps eight bytes for each segment, and makes frames of them a chunk at a time."""

    chunks_per_unit = 4

    def __init__(
        self, stream: StreamConfiguration, paths: list[Path], states: Path | None, boundaries: bool, options: Options
    ) -> None:
        self.name, self.streams = ", ".join(map(str, paths)), [stream.information()]
        self._dim, self._boundaries, self._options = stream.dim, boundaries, options
        self._states = label_numbers(states) if states else None
        self._labels, self._durations = array("i"), array("i")
        utterances = [utterance for path in paths for utterance in self._read(path)]
        if not utterances:
            raise DataError(f"{self.name} holds no labels")
        self._ids, self._lengths, ends = map(np.array, zip(*utterances))
        self._segments, self._bounds = np.append(0, ends), chunk_bounds(self._lengths)
        self.chunks = len(self._bounds) - 1

    def _read(self, path: Path) -> list[tuple[str, int, int]]:
        """Per utterance: its id, its frames (none if it is to be skipped) and where its segments end."""
        utterances = []
        name, frames, sound, opened, first = None, 0, True, 0, 0
        for number, line in text_lines(path):
            if name is None:
                if len(line) > 2 and line[0] == line[-1] == '"':
                    name, frames, sound, opened, first = line[1:-1], 0, True, number, len(self._labels)
                elif line != "#!MLF!#":
                    raise DataError(f"{path}, line {number}: expected a name in double quotes, not {line[:40]!r}")
            elif line == ".":
                if not sound:
                    del self._labels[first:], self._durations[first:]
                utterances.append((utterance_id(name), frames * sound, len(self._labels)))
                name = None
            elif sound:
                try:
                    frames = self._add_segment(line.split(), frames)
                except ValueError as error:
                    self._options.tolerate(f"{path}, line {number}: {error}")
                    sound = False
        if name is not None:
            raise DataError(f"{path}, line {opened}: the labels of {name!r} do not end with a full stop")
        return utterances

    def _add_segment(self, words: list[str], frames: int) -> int:
        """Returns the frame at which it ends."""
        if len(words) < (3 if self._states else 4):
            raise ValueError(f"expected a start, an end and a state{'' if self._states else ' with its number'}")
        start, end = float(words[0]), float(words[1])
        if not 0 <= start <= end <= MOST_FRAMES * _FRAME_TIME:
            raise ValueError(f"the times are out of order, or beyond {MOST_FRAMES} frames")
        unit = _FRAME_TIME if end - start >= _FRAME_TIME - 1 or start > MOST_FRAMES else 1  # else they count frames
        first, stop = int(start / unit + 0.5), int(end / unit + 0.5)
        if first != frames:
            raise ValueError(f"the segment starts at frame {first}, but the one before ends at {frames}")
        label = self._states.get(words[2]) if self._states else natural(words[3])
        if label is None:
            raise ValueError(f"unknown state {words[2 if self._states else 3]!r}")
        if label >= self._dim:
            raise ValueError(f"the state's number, {label}, is not below the stream's dimension, {self._dim}")
        if stop > first:
            self._labels.append(label)
            self._durations.append(stop - first)
        return stop

    def ids(self, chunk: int) -> Array:
        return self._ids[self._bounds[chunk] : self._bounds[chunk + 1]]

    def load(self, chunk: int) -> Chunk:
        first, stop = self._bounds[chunk : chunk + 2]
        segments = slice(self._segments[first], self._segments[stop])
        durations = np.array(self._durations[segments])
        rows = one_hot(np.repeat(self._labels[segments], durations))
        if self._boundaries:
            rows.values[offsets(durations)[:-1]] = 2
        return Chunk([Sequences.of(rows, self._lengths[first:stop])], self.ids(chunk))
