import random
import weakref
from pathlib import Path

import numpy as np
import pytest

from cntk.io import CTFDeserializer, DataError, MinibatchSource, StreamDef, ctf_scanner, sequence_to_cntk_text_format

STREAMS = {"x": StreamDef("a", 2), "y": StreamDef("b", 3, is_sparse=True)}
CLEAN = "0 |a 1 0.001 |b 2:1\n0 |a -3 4\n1 |a 5 6 |b 0:2 1:0.5\n"
EXPECTED = {"x": [[[1, float(np.float32(0.001))], [-3, 4]], [[5, 6]]], "y": [[[0, 0, 1]], [[2, 0.5, 0]]]}


def ctf(text, streams=STREAMS, **options):
    Path("data.ctf").write_bytes(text if isinstance(text, bytes) else text.encode())
    return CTFDeserializer("data.ctf", streams, **options)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(" ", "\t"),
        CLEAN.replace(" ", "  ").replace("\n", " \n "),
        CLEAN.replace(" |", "|"),
        "\n\n" + CLEAN.replace("\n", "\n \n"),
        CLEAN.rstrip(),
        CLEAN.replace("a 1 0.001", "a +1. 1E-003").replace(":0.5", ":.5"),
        "|# about\n" + CLEAN.replace("|b", "|# é, a |#pipe |b").replace("4\n", "4\n|# note\n"),
        CLEAN.replace("|a", "|ab any, thing |a"),
        CLEAN.replace("0 |a -3", "|a -3"),
        CLEAN.replace("0 |a -3", "00 |a -3"),
    ],
)
def test_spellings_read_like_the_clean_file(read, text):
    assert read(ctf(text)) == EXPECTED


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("2 |a 1,5 2 |b", "'1,5' in the stream 'a' is not a number"),
        ("2 |a 1 nan |b", "'nan' in the stream 'a' is not a number"),
        ("2 |a 1 2e |b", "'2e'"),
        ("2 |a 1-2 |b", "'1-2'"),
        ("2 |a 1 2 3 |b", "more than its 2 values"),
        ("2 |a 1 2 |b 3:1", "not below its dimension, 3"),
        ("2 |a 1 2 |b 1", "not index:value"),
        ("2 |a 1 2 |b -1:1", "not index:value"),
        ("2 |a 1 2 |b |a 1 2", "occurs twice"),
        ("2 |a 1 2", "no sample of the stream 'b'"),
        ("2 | a 1 2", "followed at once"),
        ("2 3 |a 1 2", "expected '|name'"),
        ("x |a 1 2 |b", "not a sequence id"),
        ("18446744073709551616 |a 1 2 |b", "not a sequence id"),
        ("2 |a 1 2 |b\r3 |a 1 2 |b", "carriage return"),
    ],
)
def test_faults_name_the_file_line_and_cause(read, small_chunks, line, cause):
    with pytest.raises(DataError) as error:
        read(ctf("\n" + CLEAN * 10 + line + "\n" + CLEAN))
    assert str(error.value).startswith("data.ctf, line 32: ")
    assert cause in str(error.value)


@pytest.mark.parametrize(("data", "cause"), [(b" \n", "no data"), (CLEAN.encode("utf-16"), "UTF-16")])
def test_unreadable_files(read, data, cause):
    with pytest.raises(DataError, match=f"data.ctf.*{cause}"):
        read(ctf(data))


def test_max_errors_skips_whole_sequences_and_counts_each_once(read):
    text = "7 |a 1 2 |b\n7 |a oops\n" + CLEAN + "8 |a 1 2 |b 9:1\n"
    with pytest.warns(UserWarning, match="line [26].*skipping"):
        assert read(ctf(text), max_errors=2, max_sweeps=2)["x"] == 2 * EXPECTED["x"]
    with pytest.raises(DataError, match=r"line 6.*max_errors=1"):
        read(ctf(text), max_errors=1, trace_level=0)


def test_short_dense_samples_are_padded_with_a_warning(read):
    with pytest.warns(UserWarning, match="data.ctf, line 2: .*padded"):
        assert read(ctf("|a 1 2\n|a 3\n|a\n", {"x": STREAMS["x"]}))["x"] == [[[1, 2]], [[3, 0]], [[0, 0]]]


def test_skip_sequence_ids_and_shapes(read):
    deserializer = ctf(CLEAN, {"x": StreamDef("a", (2, 1))}, skip_sequence_ids=True)
    assert read(deserializer)["x"][1:] == [[[[-3], [4]]], [[[5], [6]]]]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_numbers_agree_with_python(read, dtype):
    rng = random.Random(1)
    values = [rng.uniform(-10, 10) * 10.0 ** rng.randint(-45, 40) for _ in range(3000)]
    words = [format(value, rng.choice(["", ".3f", ".6g", ".9e", ".25e", ".40f"])) for value in values]
    words += ["1e400", "-1e-400", "0e999999999999999999999", "4.9e-324", "1.7976931348623157e308", "0" * 50 + "1"]
    (result,) = read(ctf("|a " + " ".join(words), {"x": StreamDef("a", len(words))}, dtype=dtype))["x"]
    with np.errstate(over="ignore"):
        expected = np.array([float(word) for word in words]).astype(dtype)
    np.testing.assert_allclose(result[0], expected, rtol=3e-16 if dtype == np.float64 else 0)


def test_written_sequences_read_back_across_chunks(read, small_chunks):
    rng = np.random.default_rng(2)
    dense = [rng.normal(size=(length, 2)).astype(np.float32) for length in rng.integers(1, 12, 60)]
    lines = [sequence_to_cntk_text_format(i, {"a": x, "b": [{i % 3: 1}]}) for i, x in enumerate(dense)]
    result = read(ctf("\n".join(lines)))
    assert result == {"x": [x.tolist() for x in dense], "y": [[np.eye(3)[i % 3].tolist()] for i in range(60)]}


@pytest.mark.parametrize("stream", [StreamDef(shape=2), StreamDef("a"), StreamDef("a", 0), StreamDef("a", 2, scp="s")])
def test_bad_stream_definitions(stream):
    with pytest.raises(ValueError, match="'x'"):
        ctf(CLEAN, {"x": stream})


def test_mutations(mutate, small_chunks):
    deserializer = ctf(CLEAN * 3)
    mutate(Path("data.ctf"), lambda: deserializer, 500)


def test_a_thread_that_loses_the_race_for_the_cache_keeps_its_own_table(monkeypatch):
    """The cache keeps one thread's table of powers. Another's would be freed while native code reads it."""
    memory = ctf_scanner.powers_of_ten().copy()

    def uncached():
        table = memory.view()
        weakref.finalize(table, memory.fill, 0)
        return table

    monkeypatch.setattr(ctf_scanner, "powers_of_ten", uncached)
    found = MinibatchSource(ctf("|a 0.25 1e-30\n", {"x": STREAMS["x"]}), max_sweeps=1).next_minibatch(1)
    assert [x.asarray().ravel().tolist() for x in found.values()] == [np.float32([0.25, 1e-30]).tolist()]
