import re
import sys
import tomllib
from pathlib import Path

import pytest

import cntk as C

ROOT = Path(__file__).parents[2]


def test_a_missing_extra_names_its_install_command(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "tensorboardX", None)
    with pytest.raises(ImportError, match=re.escape('pip install "reknit[tensorboard]"')):
        C.logging.TensorBoardProgressWriter(log_dir=tmp_path)


def test_the_extras_that_errors_name_exist_and_are_in_the_readme():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["optional-dependencies"]
    source = "".join(path.read_text("utf-8") for path in (ROOT / "src").rglob("*.py"))
    named = set(re.findall(r'needing\("(\w+)"', source))
    assert named and named <= set(declared)
    assert named <= set(re.findall(r"`(\w+)`", (ROOT / "README.md").read_text("utf-8")))
