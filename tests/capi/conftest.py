import os
import sys
from pathlib import Path

import pytest
from capi.handles import run

from cntk.capi.libcntk import python_library


@pytest.fixture(scope="session")
def make(tmp_path_factory):
    """Builds one of the C examples, or what it needs, and gives its path."""
    folder, examples = tmp_path_factory.mktemp("examples"), Path(__file__).parents[2] / "examples" / "c"

    def build(target):
        if target == "softmax":  # it links to libcntk
            try:
                python_library()
            except FileNotFoundError as error:
                pytest.skip(str(error))
        run("make", "-C", examples, f"CNTK='{sys.executable}' -m cntk", f"OUT={folder}", os.fspath(folder / target))
        return folder / target

    return build
