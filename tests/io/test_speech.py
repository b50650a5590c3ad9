import struct
from pathlib import Path

import numpy as np
import pytest

from cntk.io import CTFDeserializer, DataError, HTKFeatureDeserializer, HTKMLFDeserializer, StreamDef

FRAMES = np.arange(10, dtype=np.float32).reshape(5, 2)
MLF = '#!MLF!#\n"*/two.lab"\n0 1 b 1\n1 2 b 1\n.\n"one.lab"\n0 200000 a 0 \n200000 300000 c 2\n.\n'


@pytest.fixture(autouse=True)
def files(in_empty_folder, monkeypatch):
    monkeypatch.setattr("cntk.io.htk.CHUNK_FRAMES", 2)
    Path("a.htk").write_bytes(struct.pack(">iihh", 5, 100000, 8, 9) + FRAMES.astype(">f4").tobytes())
    Path("a.scp").write_text("one.mfc=a.htk[0,2]\ntwo.mfc=...\\a.htk[3,4]\n")
    Path("a.mlf").write_text(MLF)
    Path("states").write_text("a\nb\nc\n")


def features(**settings):
    return HTKFeatureDeserializer({"x": StreamDef(shape=2, scp="a.scp", **settings)})


def labels(states="states", **options):
    return HTKMLFDeserializer(states, {"y": StreamDef(shape=3, mlf="a.mlf")}, **options)


@pytest.mark.parametrize("states", ["states", None])
def test_features_join_labels_by_name(read, states):
    result = read([features(), labels(states, phoneBoundaries=True)])
    assert result["x"] == [FRAMES[:3].tolist(), FRAMES[3:].tolist()]
    assert result["y"] == [[[2, 0, 0], [1, 0, 0], [0, 0, 2]], [[0, 2, 0], [0, 2, 0]]]


def test_context_repeats_the_edges_of_each_utterance(read):
    result = read([features(context=(1, 2)), labels()], frame_mode=True)
    windows = [[0, 0, 1, 2], [0, 1, 2, 2], [1, 2, 2, 2], [3, 3, 4, 4], [3, 4, 4, 4]]
    assert result["x"] == FRAMES[windows].reshape(5, 1, 8).tolist()
    assert np.argmax(result["y"], axis=2).ravel().tolist() == [0, 0, 2, 1, 1]


def test_a_wider_shape_implies_a_context(read):
    assert read(HTKFeatureDeserializer({"x": StreamDef(shape=6, scp="a.scp")})) == read(features(context=(1, 1)))


@pytest.mark.parametrize("order", "<>")
def test_compressed_files_and_whole_files(read, order):
    vectors, values = np.array([[4, 2], [1, 3]], order + "f4"), (FRAMES * [4, 2] - [1, 3]).astype(order + "i2")
    Path("a.htk").write_bytes(
        struct.pack(order + "iihh", 9, 1, 4, 0o12006) + vectors.tobytes() + values.tobytes() + b"ck"
    )
    Path("a.scp").write_text("\ufeffa.htk\r\n\r\n", "utf-8")
    assert read(features())["x"] == [FRAMES.tolist()]


def test_broadcast_and_text_join_by_name(read):
    Path("b.scp").write_text("two=a.htk[1,1]\none=a.htk[4,4]\n")
    Path("a.ctf").write_text("two |t 2\none |t 1\none |t 3\n")
    speaker = HTKFeatureDeserializer({"v": StreamDef(shape=2, scp="b.scp", broadcast=True)})
    result = read([features(), speaker, CTFDeserializer("a.ctf", {"t": StreamDef("t", 1)})])
    assert (result["v"], result["t"]) == ([[[8, 9]] * 3, [[2, 3]] * 2], [[[1], [3]], [[2]]])


def test_long_utterances_are_skipped(read):
    with pytest.warns(UserWarning, match="a.scp, line 1"):
        assert read(features(max_sequence_length=2))["x"] == [FRAMES[3:].tolist()]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.scp", "one=a.htk[3,5]", "a.scp, line 1: the range goes past"),
        ("a.scp", "one=b.htk[0,1]", "a.scp, line 1: cannot open"),
        ("a.scp", "one=a.mlf", "a.scp, line 1: .*not an HTK"),
        ("a.mlf", MLF.replace("c 2", "d 2"), "a.mlf, line 8: unknown state 'd'"),
        ("a.mlf", MLF.replace("1 2 b", "2 3 b"), "a.mlf, line 4: the segment starts at frame 2"),
        ("a.mlf", MLF[:-2], "a.mlf, line 6: .*full stop"),
        ("states", "a\nb\na\n", "states, line 3: 'a' is listed twice"),
    ],
)
def test_faults_name_the_file_and_line(read, name, text, message):
    Path(name).write_text(text)
    with pytest.raises(DataError, match=message):
        read([features(), labels()])


def test_a_tolerated_fault_skips_one_utterance(read):
    Path("a.mlf").write_text(MLF.replace("1 2 b", "1 2 z"))
    result = read([features(), labels()], max_errors=1, trace_level=0)
    assert result == {"x": [FRAMES[:3].tolist()], "y": [np.eye(3)[[0, 0, 2]].tolist()]}


@pytest.mark.parametrize("name", ["a.htk", "a.scp", "a.mlf", "states"])
def test_mutations(mutate, name):
    mutate(Path(name), lambda: [features(context=(1, 1)), labels()], names=[name, "a.mlf"])
