"""The recurrent state that one call leaves for the next."""

import functools
import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from cntk.graph import Node
from reknit import ir

#: The delays whose frames lie side by side in one array, each with its number of elements.
type Schema = tuple[tuple[Node, int], ...]


class Memory:
    """For each delay, what it would give at the start of the next chunk: one row per sequence, in the user's order."""

    __slots__ = ("latest", "older")

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.latest: tuple[Schema, Any] = (), None
        #: The delays that only earlier calls, for other outputs, have run.
        self.older: dict[Node, ir.Array] = {}

    def __bool__(self) -> bool:
        return bool(self.latest[0] or self.older)

    def write(self, frames: Mapping[Node, ir.Array]) -> None:
        """Replaces the state by one that `read` gave."""
        self.clear()
        self.older = {node: np.array(rows).reshape(len(rows), -1) for node, rows in frames.items()}

    def read(self) -> dict[Node, ir.Array]:
        """For each delay, an array (sequences, offset * size of a frame), which is not to be changed."""
        schema, frames = self.latest
        ends = itertools.accumulate(size for _, size in schema)
        return self.older | {node: frames[:, end - size : end] for (node, size), end in zip(schema, ends)}

    def store(self, schema: Schema, frames: ir.Array) -> None:
        if schema is not self.latest[0]:
            self.older = self.read()
        self.latest = schema, frames

    def recall(self, schema: Schema, dtype: ir.DType, marks: Any) -> tuple[ir.Array, ir.Array]:
        """Each sequence's frames, and 1 for those that go on. `marks` are a batch's `starts` or `previous`."""
        stored, frames = self.latest
        if schema is not stored:
            frames = self._gathered(schema).astype(dtype, order="C")
        if type(marks) is tuple:
            if len(marks) != len(frames):
                raise ValueError(f"{len(marks)} sequences cannot continue the {len(frames)} of the previous call")
            return frames, _going_on(marks, dtype)
        if marks.max() >= len(frames):
            raise ValueError(f"the previous call had no sequence {marks.max()} to continue")
        return frames[marks.clip(0)], (marks >= 0).astype(dtype)

    def _gathered(self, schema: Schema) -> ir.Array:
        known = self.read()
        for node, size in schema:
            if node not in known or known[node].shape != (len(known[schema[0][0]]), size):
                raise ValueError(f"a sequence is marked as continued, but no earlier call began it at the {node.label}")
        return np.concatenate([known[node] for node, _ in schema], axis=1)


@functools.lru_cache(256)
def _going_on(starts: tuple[bool, ...], dtype: ir.DType) -> ir.Array:
    return np.logical_not(starts).astype(dtype)
