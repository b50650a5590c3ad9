"""A model and a trainer's state, as CNTK's two files, which change together.

Two files cannot be renamed at once, so the state names its model by checksum, and saving takes three renames:

    1. the new state becomes PATH.ckp.next     the checkpoint is still the old one
    2. the new model becomes PATH              from here on, it is the new one
    3. PATH.ckp.next becomes PATH.ckp

Readers take PATH.ckp.next if it belongs to the model at PATH, and otherwise PATH.ckp.
"""

import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cntk.formats import dictionary, files, models, restoring
from cntk.graph import Node

_MODEL_KEY = "model_checksum"


@dataclass
class Checkpoint:
    path: Path
    model: restoring.State
    state: dict[str, Any]

    def restore(self, root: Node) -> None:
        """Copies the model's values into a graph of the same structure."""
        restoring.restore(root, self.model, self.path)


def save_checkpoint(root: Node, state: Mapping[str, Any], name: files.FileName) -> None:
    path, final, pending = _paths(name)
    model = models.encode(root, root.name)
    encoded_state = dictionary.encode({**state, _MODEL_KEY: model.checksum})
    if _state_path(path) == pending:  # an earlier save stopped before its last step
        files.move(pending, final)
    with files.staged(path, model.chunks) as new_model, files.staged(final, encoded_state.chunks) as new_state:
        files.move(new_state, pending)
        files.move(new_model, path)
        files.move(pending, final)


def has_checkpoint(name: files.FileName) -> bool:
    return Path(name).is_file() and _state_path(Path(name)).is_file()


def read_checkpoint(name: files.FileName) -> Checkpoint:
    path = Path(name)
    with files.reading(path) as stream:
        checksum = dictionary.stated_checksum(stream)
        model = models.read_state(stream)
    state_path = _state_path(path)
    state = dictionary.plain(dictionary.read_dictionary(state_path))
    if state.pop(_MODEL_KEY, checksum) != checksum:
        warnings.warn(f"'{path}' has been replaced since the trainer's state '{state_path}' was saved", stacklevel=2)
    return Checkpoint(path, model, state)


def _paths(name: files.FileName) -> tuple[Path, Path, Path]:
    final = Path(os.fspath(name) + ".ckp").resolve()
    return Path(name), final, final.with_name(final.name + ".next")


def _state_path(path: Path) -> Path:
    _, final, pending = _paths(path)
    if not (pending.exists() and path.exists()):
        return final
    with files.reading(path) as stream:
        checksum = dictionary.stated_checksum(stream)
    return pending if dictionary.read_dictionary(pending).get(_MODEL_KEY) == checksum else final
