import tarfile
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def recorded(tmp_path_factory):
    """The folder of the files that the real CNTK wrote; see `exchange.py`."""
    folder = tmp_path_factory.mktemp("recorded")
    with tarfile.open(Path(__file__).with_name("recorded.tar.xz")) as archive:
        for member in archive:
            (folder / member.name).write_bytes(archive.extractfile(member).read())
    return folder


@pytest.fixture
def reference_backend(monkeypatch):
    """Spares the compilation of hundreds of models that each run once."""
    monkeypatch.setenv("REKNIT_BACKEND", "numpy")
