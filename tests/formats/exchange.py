"""Passes the models of `zoo.py` between Reknit and the real CNTK 2.7. It runs on either, so also under Python 3.6.

python exchange.py save FOLDER     writes each model in both formats, with its outputs
python exchange.py check FOLDER    loads each v2 model that the other side wrote, and compares the outputs
python exchange.py record          under the real CNTK: rewrites recorded.tar.xz, which the tests read
"""

import contextlib
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import zoo

import cntk as C


def save(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for name, make in {**zoo.MODELS, **zoo.SHAPES_ONLY}.items():
        model = make()
        model.save(str(folder / (name + ".model")))
        with contextlib.suppress(ValueError, RuntimeError):  # v1 cannot hold every model
            C.debugging.save_as_legacy_model(model, str(folder / (name + ".dnn")))
        np.savez(str(folder / name), *zoo.summary(name, model))


def check(folder):
    failed = 0
    for path in sorted(folder.glob("*.model")):
        try:
            zoo.compare(zoo.summary(path.stem, C.load_model(str(path))), path.with_suffix(".npz"))
        except Exception as error:
            failed += 1
            print("FAIL", path.stem, type(error).__name__, " ".join(str(error).split())[:300], flush=True)
    print(len(list(folder.glob("*.model"))) - failed, "passed,", failed, "failed")
    return failed


def record():
    with tempfile.TemporaryDirectory() as folder:
        save(Path(folder))
        with tarfile.open(str(Path(__file__).with_name("recorded.tar.xz")), "w:xz") as archive:
            for path in sorted(Path(folder).iterdir()):
                archive.add(str(path), path.name)


if __name__ == "__main__":
    sys.exit({"save": save, "check": check, "record": record}[sys.argv[1]](*map(Path, sys.argv[2:])))
