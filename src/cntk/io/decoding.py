"""Samples that are too large to keep in a window, such as images, and so are made for each minibatch."""

import numpy as np

from cntk.io.prefetch import Prefetcher
from cntk.io.reader import DataError, Reader
from cntk.io.sequences import Streams
from reknit.ir import Array

#: The stream, the sequence's number among all that the source has read, and the row that stands for the sample.
type Job = tuple[int, int, tuple[int, ...]]


class Decoding:
    """Random numbers depend only on the seed and the sequence's number, so a restored source repeats them, and the
    streams of one sequence get the same crop."""

    def __init__(self, reader: Reader, seed: int, concurrent: bool) -> None:
        self._reader, self._seed = reader, seed
        self._decoders = {i: reader.decoders[s.name] for i, s in enumerate(reader.streams) if s.name in reader.decoders}
        self._prefetcher = Prefetcher[Job, Array](concurrent)

    def _jobs(self, streams: Streams, numbers: Array) -> list[Job]:
        return [
            (index, number, tuple(row))
            for index in self._decoders
            for number, row in zip(numbers.tolist(), np.asarray(streams[index].rows).tolist())
        ]

    def _run(self, job: Job) -> Array:
        index, number, row = job
        return self._decoders[index](row, np.random.default_rng([number, self._seed]))

    def decode(self, now: tuple[Streams, Array], later: tuple[Streams, Array] | None) -> Streams:
        """Finishes some numbered sequences, and starts on those that are likely to be next."""
        streams, count = list(now[0]), len(now[1])
        samples = self._prefetcher.get(self._run, self._jobs(*now), self._jobs(*later) if later else [])
        for place, index in enumerate(self._decoders):
            own, info = samples[place * count : (place + 1) * count], self._reader.streams[index]
            if len(shapes := sorted({sample.shape for sample in own})) > 1:
                found = f"the stream {info.name!r} has samples of the shapes {shapes[0]} and {shapes[1]}"
                raise DataError(f"{self._reader.name}: {found}; add a `scale` transform")
            rows = np.array(own, info.dtype) if own else np.empty((0, *np.maximum(info.sample_shape, 1)), info.dtype)
            streams[index] = streams[index]._replace(rows=rows)
        return streams
