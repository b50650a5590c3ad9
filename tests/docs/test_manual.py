"""The manual's samples and the examples run as they stand, each in a new process and an empty folder."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def samples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.fixture
def python(tmp_path):
    def run(*arguments):
        done = subprocess.run([sys.executable, *arguments], cwd=tmp_path, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    return run


def percent(label, text):
    return float(re.findall(rf"{label}\D*([\d.]+)%", text)[-1])


@pytest.mark.parametrize("page", [page for page in PAGES if samples(page)], ids=lambda page: page.name)
def test_samples_run(page, python, tmp_path):
    if page.name == "onnx.md":
        pytest.importorskip("onnxruntime")
    (tmp_path / "samples.py").write_text("\n".join(samples(page)), "utf-8")
    assert "Traceback" not in python("samples.py")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\(([^):#]+)[#)]", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_digits(python):
    assert percent("test accuracy", python(ROOT / "examples/digits.py")) > 95


def test_online_learning(python):
    printed = python(ROOT / "examples/online_learning.py")
    assert percent("learning", printed) < percent("frozen", printed) / 3


def test_streaming(python):
    assert percent("accuracy", python(ROOT / "examples/streaming.py")) > 90


def test_slot_tagging(python, tmp_path):
    """A word's slot is that of the word before it, which only a recurrence can know."""
    lines = [f"{n} |S0 {n % 4}:1 |S2 0:1\n{n} |S0 9:1 |S2 {n % 4 + 1}:1\n" for n in range(2000)]
    for name in ("atis.train.ctf", "atis.test.ctf"):
        (tmp_path / name).write_text("".join(lines))
    assert percent("test error", python(ROOT / "examples/slot_tagging.py", ".")) == 0
