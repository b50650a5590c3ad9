import random
import warnings

import numpy as np
import pytest

import cntk as C


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def small_chunks(monkeypatch):
    """Makes a few kilobytes of text many chunks, windows and blocks."""
    monkeypatch.setattr("cntk.io.text.CHUNK_BYTES", 64)
    monkeypatch.setattr("cntk.io.timeline.CHUNK_BYTES", 32)
    monkeypatch.setattr("cntk.io.timeline.BLOCK_BYTES_PER_CHUNK", 16)


@pytest.fixture
def read():
    """One sweep in the file's order: by stream, a dense nested list for each sequence."""

    def read(deserializers, size=7, **options):
        source = C.io.MinibatchSource(deserializers, **{"randomize": False, "max_sweeps": 1, **options})
        result = {name: [] for name in source.streams}
        while minibatch := source.next_minibatch(size):
            for stream, data in minibatch.items():
                result[stream.name] += [(s.toarray() if data.is_sparse else s).tolist() for s in data.as_sequences()]
        return result

    return read


@pytest.fixture
def mutate():
    """Damages a sound file in many ways. Each must be read, or refused with an error that names a file."""

    def mutate(path, deserializers, rounds=250, names=None):
        rng, sound, refused = random.Random(0), path.read_bytes(), 0
        for _ in range(rounds):
            data = bytearray(sound)
            for _ in range(rng.randint(1, 3)):
                at, other = rng.randrange(len(data) + 1), rng.randrange(len(sound))
                new = [b"", rng.randbytes(1), sound[other : other + 9], b"\xff" * 4, b"9" * 30, b"\n", b"-", b"\0"]
                new = rng.choice(new)
                data[at : at + rng.choice([0, 1, len(new), len(new), len(new), 500])] = new
            path.write_bytes(data)
            with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                try:
                    source = C.io.MinibatchSource(deserializers(), max_sweeps=1, max_errors=rng.choice([0, 0, 2]))
                    while minibatch := source.next_minibatch(50):
                        assert all(len(data.as_sequences()) == data.num_sequences for data in minibatch.values())
                except C.io.DataError as error:
                    assert any(name in str(error) for name in names or [path.name])
                    refused += 1
        assert 0 < refused < rounds

    return mutate
