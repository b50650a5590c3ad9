"""Each kind of reader block must deliver what its files hold."""

import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import cntk as C
from cntk.cli.reader import Reader
from cntk.script.config import Config


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("x.ctf").write_text("0 |a 1 2\n1 |a 3 4\n")
    Path("y.ctf").write_text("1 |y 0:1\n0 |y 1:1\n")
    Path("table").write_text("yes 1 2\nno 3 4\n")
    Path("classes").write_text("no\nyes\n")
    Path("u.htk").write_bytes(struct.pack(">IIHH4f", 2, 100000, 8, 9, 1, 2, 3, 4))
    Path("scp").write_text("u.mfc=u.htk[0,1]\n")
    Path("mlf").write_text('#!MLF!#\n"u.lab"\n0 100000 yes\n100000 200000 no\n.\n')
    for name, row in {"a.png": [1, 2], "b.png": [3, 4]}.items():
        Image.fromarray(np.uint8([row])).save(name)
    Path("map").write_text("a.png\t1\nb.png\t0\n")
    # One chunk with two sequences of one dense sample each, for each of two streams.
    data = struct.pack("<2I", 1, 1) + b"".join(struct.pack("<I2f", 1, *row) for row in [(1, 2), (3, 4), (0, 1), (1, 0)])
    magic = struct.pack("<Q", 0x636E746B5F62696E)
    streams = b"".join(struct.pack("<BIcBI", 0, 1, name, 0, 2) for name in (b"a", b"y"))
    header = magic + struct.pack("<II", 1, 2) + streams + struct.pack("<qIIq", 12, 2, 2, 12 + len(data))
    Path("binary").write_bytes(magic + struct.pack("<I", 1) + data + header)


def read(block, width=2, **options):
    config = Config.parse(f"reader = {{ {block} }}").block("reader")
    inputs = [C.sequence.input_variable(width, name="x"), C.sequence.input_variable(2, name="y")]
    minibatches = list(Reader(config, **{"shuffle": False} | options).sweep(inputs, 100))
    config.warn_unused()
    return [
        np.concatenate([m[x].content.dense() for m in minibatches]).reshape(len(minibatches) * 2, -1) for x in inputs
    ]


HTK_X = "x = { dim = 2 ; scpFile = scp }"
HTK_Y = "y = { mlfFile = mlf ; labelMappingFile = classes ; labelDim = 2 }"
SCALE = "width = 2 ; height = 1 ; channels = 1"


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    "block",
    [
        """deserializers = (
            { type = CNTKTextFormatDeserializer ; file = x.ctf ; input = { X = { alias=a; dim=2; format=dense } } } :
            { type = CNTKTextFormatDeserializer ; file = y.ctf ; input = { y = { dim = 2 ; format = sparse } } }
        )""",
        "readerType = CNTKBinaryReader ; file = binary ; input = { x = { alias = a } ; y = {} }",
        """readerType = UCIFastReader ; file = table ; miniBatchMode = Partial ; randomize = None
        x = { start = 1 ; dim = 2 } ; y = { start = 0 ; dim = 1 ; labelDim = 2 ; labelMappingFile = classes }""",
        f"readerType = HTKMLFReader ; readMethod = blockRandomize ; {HTK_X} ; {HTK_Y}",
        f"""deserializers = (
            {{ type = HTKFeatureDeserializer ; module = HTKDeserializers ; input = {{ {HTK_X} }} }} :
            {{ type = HTKMLFDeserializer ; module = HTKDeserializers ; input = {{ {HTK_Y} }} }}
        )""",
        f"readerType = ImageReader ; file = map ; x = {{ {SCALE} ; cropSize = 2:1 }} ; y = {{ labelDim = 2 }}",
        f"""deserializers = ({{ type = ImageDeserializer ; module = ImageReader ; file = map ; input = {{
            x = {{ transforms = ({{ type = Scale ; {SCALE} }} : {{ type = Transpose }}) }} ; y = {{ labelDim = 2 }}
        }} }})""",
    ],
    ids=["composite", "binary", "uci", "htk", "htk composite", "image", "image composite"],
)
def test_every_format_gives_the_same_samples(block):
    x, y = read(block)
    assert (x.tolist(), y.tolist()) == ([[1, 2], [3, 4]], [[0, 1], [1, 0]])


def test_htk_context_windows():
    x, _ = read(f"readerType = HTKMLFReader ; {HTK_X} ; x = [ contextWindow = 1:0 ] ; {HTK_Y}", width=4)
    assert x.tolist() == [[1, 2, 1, 2], [1, 2, 3, 4]]


@pytest.mark.parametrize(
    ("setting", "default", "shuffled"),
    [
        ("", True, True),
        ("", False, False),
        ("randomize = None", True, False),
        ("randomize = 0", True, False),
        ("randomize = Auto", False, True),
        ("randomize = 1000", False, True),
        ("randomize = true", None, False),
    ],
)
def test_randomize(setting, default, shuffled):
    Path("table").write_text("".join(f"{i}\n" for i in range(30)))
    config = Config.parse(f"readerType = UCIFastReader ; file = table ; x = [ dim = 1 ] ; {setting}")
    x = C.input_variable(1, name="x")
    (minibatch,) = Reader(config, default).epoch([x], 100, 0, 0)
    order = minibatch[x].content.dense().ravel().tolist()
    assert sorted(order) == list(range(30))
    assert (order != sorted(order)) == shuffled
