"""Whatever stops a save, the files hold the old state or the new one."""

import errno
import itertools
import os
import shutil
import stat
import sys

import numpy as np
import pytest

import cntk as C
from cntk.formats import checkpoints, files


class Disk:
    """Fails the file operation numbered `failing`, and copies the folder as a kill at that moment would leave it."""

    def __init__(self, monkeypatch, folder, snapshot, failing, error):
        self.folder, self.snapshot, self.failing, self.error = folder, snapshot, failing, error
        self.count = 0
        for name in ("open", "chmod", "fsync", "replace", "unlink"):
            monkeypatch.setattr(os, name, self.watched(getattr(os, name)))
        monkeypatch.setattr(files, "open", self.watched(self.open), raising=False)

    def tick(self):
        self.count += 1
        if self.count == self.failing:
            shutil.copytree(self.folder, self.snapshot)
            raise self.error

    def watched(self, operation):
        def call(*args, **options):
            self.tick()
            return operation(*args, **options)

        return call

    def open(self, *args):
        def pieces(chunks):
            for chunk in chunks:
                yield chunk[: len(chunk) // 2]
                stream.flush()
                self.tick()
                yield chunk[len(chunk) // 2 :]

        stream = open(*args)  # noqa: SIM115
        if stream.writable():
            write = stream.writelines
            stream.writelines = lambda chunks: write(pieces(chunks))
        return stream


def model(number):
    return C.times(C.input_variable(2), C.parameter((2, 2), init=number))


def save_model(number, folder):
    model(number).save(folder / "model")


def saved_model(folder):
    return C.load_model(folder / "model").parameters[0].value[0, 0]


def save_checkpoint(number, folder):
    checkpoints.save_checkpoint(model(number).node, {"number": number}, folder / "model")


def saved_checkpoint(folder):
    restored, checkpoint = model(0), checkpoints.read_checkpoint(folder / "model")
    checkpoint.restore(restored.node)
    assert restored.parameters[0].value[0, 0] == checkpoint.state["number"]
    return checkpoint.state["number"]


def interrupted(save, number, start, error):
    """Yields a copy of the folder `start` as each failure leaves it, with and without a chance to clean up."""
    for failing in itertools.count(1):
        folder, snapshot = (start.with_name(f"{start.name}-{failing}{suffix}") for suffix in "ab")
        shutil.copytree(start, folder)
        with pytest.MonkeyPatch.context() as monkeypatch:
            disk = Disk(monkeypatch, folder, snapshot, failing, error)
            try:
                save(number, folder)
                returned = True
            except type(error):
                returned = False
        if disk.count < failing:
            return
        yield folder, returned
        yield snapshot, False


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()], ids=repr)
@pytest.mark.parametrize(("save", "saved"), [(save_model, saved_model), (save_checkpoint, saved_checkpoint)])
def test_a_failure_at_any_point_leaves_the_old_state_or_the_new(save, saved, error, tmp_path):
    save(1, tmp_path / "run")
    seen = set()
    for folder, returned in interrupted(save, 2, tmp_path / "run", error):
        seen.add(saved(folder))
        assert saved(folder) == 2 or not returned
        save(3, folder)
        assert saved(folder) == 3
    assert seen == {1, 2}


@pytest.mark.filterwarnings("error")
def test_a_checkpoint_survives_two_failures_in_a_row(tmp_path):
    error = OSError(errno.EIO, "Input/output error")
    save_checkpoint(1, tmp_path / "run")
    attempts = interrupted(save_checkpoint, 2, tmp_path / "run", error)
    halfway = {saved_checkpoint(folder): folder for folder, _ in attempts if (folder / "model.ckp.next").exists()}
    assert set(halfway) == {1, 2}
    for number, start in halfway.items():
        assert {saved_checkpoint(folder) for folder, _ in interrupted(save_checkpoint, 3, start, error)} == {number, 3}


def test_a_first_checkpoint_is_there_whole_or_not_at_all(tmp_path):
    (tmp_path / "run").mkdir()
    folders = [folder for folder, _ in interrupted(save_checkpoint, 1, tmp_path / "run", KeyboardInterrupt())]
    assert {checkpoints.has_checkpoint(folder / "model") and saved_checkpoint(folder) for folder in folders} == {0, 1}


def test_a_full_disk_names_the_file_and_leaves_nothing_behind(tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, "No space left")

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match=r"No space left.*model'"):
        save_model(1, tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_model_that_was_replaced_under_its_checkpoint_is_reported(tmp_path):
    save_checkpoint(1, tmp_path)
    save_model(2, tmp_path)
    with pytest.warns(UserWarning, match="has been replaced"):
        checkpoints.read_checkpoint(tmp_path / "model")


@pytest.mark.parametrize(("save", "saved"), [(save_model, saved_model), (save_checkpoint, saved_checkpoint)])
def test_a_write_protected_file_is_not_replaced(save, saved, tmp_path, monkeypatch):
    save(1, tmp_path)
    monkeypatch.setattr(os, "access", lambda path, mode: False)  # permission bits would not stop an administrator
    with pytest.raises(PermissionError, match="model"):
        save(2, tmp_path)
    assert saved(tmp_path) == 1


@pytest.mark.skipif(sys.platform == "win32", reason="needs links and permission bits")
def test_saving_keeps_links_and_permissions(tmp_path):
    save_model(1, tmp_path / "real")
    (tmp_path / "real" / "model").chmod(0o600)
    (tmp_path / "model").symlink_to(tmp_path / "real" / "model")
    save_model(2, tmp_path)
    assert (tmp_path / "model").is_symlink()
    assert stat.S_IMODE((tmp_path / "model").stat().st_mode) == 0o600
    np.testing.assert_equal(saved_model(tmp_path / "real"), 2)
