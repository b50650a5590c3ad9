from pathlib import Path

import pytest

from cntk.io import DataError, UCIColumns, UCIDeserializer

CLEAN = "p 1.5 2 cat 1\nq -3 4e1 dog 0\n"
STREAMS = {"x": UCIColumns(1, 2), "y": UCIColumns(3, 1, 2, "labels"), "z": UCIColumns(4, 1, 3)}
EXPECTED = {"x": [[[1.5, 2]], [[-3, 40]]], "y": [[[0, 1]], [[1, 0]]], "z": [[[0, 1, 0]], [[1, 0, 0]]]}


def uci(text, **options):
    Path("labels").write_text("dog\ncat\n")
    Path("data.txt").write_bytes(text.encode())
    return UCIDeserializer("data.txt", STREAMS, **options)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (CLEAN, {}),
        (CLEAN.replace("\n", "\r").replace("cat 1", '"cat" "1.0"'), {}),
        ("\ufeff\r\n" + CLEAN.replace("\n", "\r\n\r\n").replace(" ", "\t").rstrip(), {}),
        (CLEAN.replace(" ", ", "), {"delimiter": ","}),
        (CLEAN.replace(" ", ";").replace(".", ","), {"delimiter": ";", "decimal_point": ","}),
    ],
)
def test_spellings_read_like_the_clean_file(read, text, options):
    assert read(uci(text, **options)) == EXPECTED


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("r 1,5 2 cat 1", "'1,5'"),
        ("r \u22121 2 cat 1", "'r \u22121 2 cat 1'"),
        ('r "1 200" cat 1', "quoted cell"),
        ("r 1 cat 1", "4 columns"),
        ("r 1 2 cow 1", "'cow' is not"),
        ("r 1 2 cat 3", "'3' is not"),
    ],
)
def test_faults_are_named_or_skipped(read, small_chunks, line, cause):
    deserializer = uci(CLEAN * 5 + line + "\n" + CLEAN)
    with pytest.raises(DataError, match=f"data.txt, line 11: .*{cause}"):
        read(deserializer)
    assert read(deserializer, max_errors=1, trace_level=0) == {name: 6 * rows for name, rows in EXPECTED.items()}


@pytest.mark.parametrize(
    "text", ["p,1,2,cat,1\nq,,2,3,cat,1", "p,1,2,cat,1\n,q,2,3,cat,1", "p,1,2,cat,1\nq,nan,2,cat,1"]
)
def test_missing_values_never_shift_the_columns(read, text):
    with pytest.raises(DataError, match="line 2: a cell is"):
        read(uci(text, delimiter=","))


def test_a_title_or_another_delimiter_shows_in_the_error(read):
    with pytest.raises(DataError, match="the first line, 'p;1;2;cat;1', has 1 columns"):
        read(uci("p;1;2;cat;1"))


def test_mutations(mutate):
    deserializer = uci(CLEAN * 3)
    mutate(Path("data.txt"), lambda: deserializer)
