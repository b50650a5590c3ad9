import struct
from pathlib import Path

import numpy as np
import pytest

from cntk.io import CBFDeserializer, DataError, StreamDef

MAGIC = struct.pack("<Q", 0x636E746B5F62696E)
SEQUENCES = [[[1, 0, 2], [0, 0, 0]], [[0, 3, 0]], [[4, 5, 6], [0, 0, 7], [8, 0, 0]]]


def integers(*values):
    return np.array(values, "<i4").tobytes()


def write(dtype):
    """The sequences in two chunks, as the dense stream `d` and the sparse stream `s`."""
    data, table = MAGIC + integers(1), b""
    for chunk in (SEQUENCES[:2], SEQUENCES[2:]):
        chunk = [np.array(sequence, dtype) for sequence in chunk]
        table += struct.pack("<qII", len(data), len(chunk), sum(map(len, chunk)))
        data += integers(*map(len, chunk)) + b"".join(integers(len(x)) + x.tobytes() for x in chunk)
        for x in chunk:
            data += integers(len(x), np.count_nonzero(x)) + x[x != 0].tobytes()
            data += integers(*x.nonzero()[1], *np.count_nonzero(x, axis=1))
    streams = [struct.pack("<BIcBI", name == b"s", 1, name, dtype == "<f8", 3) for name in (b"d", b"s")]
    path = Path("data.bin")
    path.write_bytes(data + MAGIC + integers(2, 2) + b"".join(streams) + table + struct.pack("<q", len(data)))
    return path


@pytest.mark.parametrize("dtype", ["<f4", "<f8"])
def test_all_streams_are_read_and_some_renamed(read, dtype):
    assert read(CBFDeserializer(write(dtype))) == {"d": SEQUENCES, "s": SEQUENCES}
    assert read(CBFDeserializer(write(dtype), {"x": StreamDef("s", 3, True)})) == {"d": SEQUENCES, "x": SEQUENCES}


@pytest.mark.parametrize(
    ("stream", "cause"), [(StreamDef("z"), "no stream 'z'"), (StreamDef("d", 4), "3 values, not 4")]
)
def test_streams_must_match_the_file(read, stream, cause):
    with pytest.raises(DataError, match=f"data.bin.*{cause}"):
        read(CBFDeserializer(write("<f4"), {"x": stream}))


def test_every_truncation_is_refused(read):
    path = write("<f4")
    data = path.read_bytes()
    for size in range(len(data)):
        path.write_bytes(data[:size])
        with pytest.raises(DataError, match=r"data\.bin"):
            read(CBFDeserializer(path))


@pytest.mark.parametrize("dtype", ["<f4", "<f8"])
def test_mutations(mutate, dtype):
    mutate(write(dtype), lambda: CBFDeserializer("data.bin"), 600)
