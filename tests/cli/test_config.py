import math
import random
import warnings

import pytest

from cntk.script.config import Config
from cntk.script.source import ScriptError, ScriptWarning


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x = 1", "1"),
        ("X=1;y=2", "1"),
        ("y=2, x = two words ", "two words"),
        ("x = 1\nx = 2", "2"),
        ('x = "a;b # c]" y = 2', "a;b # c]"),
        ('y = "float" x = 1', "1"),
        ('x = 1 # comment with ( and "', "1"),
        ("x = 1 // comment\n// x = 2", "1"),
        ("x = 1#INF # comment", "1#INF"),
        ("x = //server/share", "//server/share"),
        (r"x = C:\Program Files (x86)\data", r"C:\Program Files (x86)\data"),
        ("x", "true"),
        ("x =", ""),
        ("x = $a$/$B$\na = 1\nb = $a$$a$", "1/11"),
        ("x = costs $5 or $ 6", "costs $5 or $ 6"),
        ("[x = 1]", "1"),
        ("[|y = 1;2|x = 3;4]", "3;4"),
        ("Macro(a, b) = [ c = a ]\nx = 1", "1"),
        ("\ufeffx = 1\r\ny = 2\r\n", "1"),
    ],
)
def test_values(text, expected):
    assert Config.parse(text).string("x") == expected


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("0.1*2:0.01", [0.1, 0.1, 0.01]),
        ("1.0 * 2 : 3", [1, 1, 3]),
        ('"1:2"', [1, 2]),
        ('"1":"2"', [1, 2]),
        ("(-1:2)", [-1, 2]),
        ("(1,\n2)", [1, 2]),
        ("{|1|2}", [1, 2]),
        ("0:1#INF", [0, math.inf]),
    ],
)
def test_arrays(value, expected):
    assert Config.parse(f"x = {value}").numbers("x") == expected


def test_blocks_inherit_from_where_they_are_used():
    config = Config.parse("SGD = [ rate = 1 ]\nsize = 2\nA = { size = 3 }\nB = [ size = default ]")
    assert config.block("a").block("sgd").integer("SIZE") == 3
    assert config.block("SGD").integer("size") == 2
    assert config.block("B").integer("size", 9) == 9
    assert not config.block("A").defines("SGD")


def test_square_brackets_merge_and_braces_replace():
    text = "A = { SGD = { x = 1; y = 2 } }\n"
    merged = Config.parse(text + "a = [sgd = [x = 3]]").block("A").block("SGD")
    assert (merged.integer("x"), merged.integer("y")) == (3, 2)
    assert "y" not in Config.parse(text + "a = {sgd = {x = 3}}").block("A").block("SGD")


def test_variables_mean_the_outermost_setting_and_may_hold_blocks():
    block = Config.parse("p = 1\ns = [n = $p$]\nA = [ p = $p$0; q = 5; r = $p$$q$; t = $s$ ]").block("A")
    assert (block.integer("p"), block.integer("r"), block.block("t").integer("n")) == (10, 15, 1)


def test_unused_blocks_stay_unevaluated():
    assert Config.parse("A = [ x = $missing$; y = $y$ ]\nB = [ x = 1; z = $missing$ ]").block("B").integer("x") == 1


def test_files_includes_and_overrides(tmp_path, monkeypatch):
    folder = tmp_path / "données"
    folder.mkdir()
    (folder / "a.cntk").write_bytes(b"\xef\xbb\xbfx = 1 # caf\xe9\r\ninclude=common.cntk\r\ny = 1\r\n")
    (folder / "b.cntk").write_text("y = 2\ninclude=common.cntk\nw = 2")
    (folder / "common.cntk").write_text("y = 0\nz = $x$")
    monkeypatch.chdir(tmp_path)
    config = Config.from_arguments(["w=1", "CONFIGFILE=données\\a.cntk+b.cntk", "X=7"])
    assert [config.integer(name) for name in "xyzw"] == [7, 2, 7, 2]
    assert config.folders == [folder, folder]


def test_an_error_shows_its_place_through_variables_and_includes(tmp_path):
    (tmp_path / "a.cntk").write_text("A = [ rates = 0.1:$r$ ]\ninclude=b.cntk")
    (tmp_path / "b.cntk").write_text("# rates\n\tr = 0.2:fast")
    with pytest.raises(ScriptError) as caught:
        Config.from_arguments([f"configFile={tmp_path / 'a.cntk'}"]).block("A").numbers("rates")
    assert (
        str(caught.value) == f"{tmp_path / 'b.cntk'}:2:10: expected a number, not 'fast'\n    r = 0.2:fast\n{' ' * 12}^"
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a = [\nb = (1]", r"2:7: this '\]' does not match the '\(' at <config>:2:5"),
        ("a = [ b = 1", r"1:5: this '\[' is never closed"),
        ("a = 1 ]", "1:7: this '.' closes nothing"),
        ('a = "1', "1:5: this quote is never closed"),
        ("DataDir = 1\nsize = $DataDri$", r"2:8: the variable \$DataDri\$ is not defined. Did you mean 'DataDir'"),
        ("size = $b$\nb = $size$", "'size' is defined by itself"),
        ("sizes = 1", "1:1: 'size' is missing.*Did you mean 'size'"),
        ("size = 1.5", "expected a whole number"),
        ("size = 1*99999999999", "at most 1,000,000 items"),
        ("include=nowhere.cntk", "1:9: cannot read 'nowhere.cntk'"),
        ("size = $v0$\n" + "".join(f"v{i} = $v{i + 1}$\n" for i in range(500)), "nested more than 100 deep"),
        ("size = $v0$\nv50 = 1\n" + "".join(f"v{i} = $v{i + 1}$$v{i + 1}$\n" for i in range(50)), "expand to more"),
    ],
)
def test_errors(text, message):
    with pytest.raises(ScriptError, match=message):
        Config.parse(text).integers("size")


def test_a_cycle_of_includes_is_an_error(tmp_path):
    (tmp_path / "a").write_text("include=b")
    (tmp_path / "b").write_text("include=a")
    with pytest.raises(ScriptError, match=r"b:1:9: .* includes itself"):
        Config.from_arguments([f"configFile={tmp_path / 'a'}"])


def test_unknown_options_get_a_warning_with_a_near_name():
    config = Config.parse("Unused = [ x = 1 ]\nepochSize = 1\ntraceLevl = 1\nSGD = [ maxEpoch = 3; epochSize = 2 ]")
    for name in ("maxEpochs", "epochSize", "traceLevel"):
        config.block("SGD").integer(name, 0)
    with pytest.warns(ScriptWarning) as caught:
        config.warn_unused()
    assert [str(warning.message).splitlines()[0] for warning in caught] == [
        "<config>:3:1: the option 'traceLevl' is unknown here and has no effect. Did you mean 'traceLevel'?",
        "<config>:4:9: the option 'maxEpoch' is unknown here and has no effect. Did you mean 'maxEpochs'?",
    ]


SAMPLE = """command = Train:Test # both
dir = "a b"; n = 3
Train = [
    SGD = { rates = 0.1*$n$:1#INF, file = $dir$/x }
    parts = ([a = 1]:[|b = 2|c = "$dir$"])
]
Train = [ flag ]
"""


def read_everything(config, depth=0):
    for name in config.names():
        for read in (config.string, config.strings, config.numbers, config.boolean):
            try:
                read(name)
            except ScriptError as error:
                assert error.position is not None
        if depth < 4 and (config.is_block(name) or name == "parts"):
            for block in config.blocks(name):
                read_everything(block, depth + 1)


def test_mutated_configs_are_read_or_refused_with_a_place():
    rng, refused = random.Random(1), 0
    pieces = [*'[]{}()"$#*:;,=|\n \\\0é', "$n$", "$Train$", "include=", "default", "//"]
    for _ in range(1500):
        text = SAMPLE
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(text))
            text = text[:at] + rng.choice([*pieces, ""]) + text[at + rng.randint(0, 3) :]
        try:
            config = Config.parse(text)
            read_everything(config)
            with warnings.catch_warnings(action="ignore"):
                config.warn_unused()
        except ScriptError as error:
            refused += 1
            assert 1 <= error.position.line <= text.count("\n") + 1, text
    assert 100 < refused < 1400
