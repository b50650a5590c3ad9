"""Turns nodes and loops into JAX operations."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any

import jax
import jax.numpy as jnp

from reknit import ir
from reknit.backends.numpy.axes import with_rank
from reknit.backends.xla.buckets import Padded, Rooms
from reknit.backends.xla.rules import RULES
from reknit.backends.xla.stages import size_checks
from reknit.ir import Node
from reknit.passes.loops import Loop


def _compared(nodes: Iterable[Node]) -> set[Node]:
    """The results of arithmetic that are compared with other values, as `x` is in `x == max(x)`."""
    found = set()
    for node in nodes:
        if node.op in ir.COMPARISONS and not any(x.op == "full" for x in node.args):
            for x in node.args:
                while x.op in ("copy", "reshape", "transpose", "slice", "pad", "windows"):
                    (x,) = x.args
                found.add(x)
    return {x for x in found if x.op in ir.ELEMENTWISE}


class Trace(Padded):
    """The values of one compilation."""

    xp = jnp

    def __init__(self, rooms: Rooms, lengths: Iterable[Any], values: dict[Node, Any], nodes: list[Node]) -> None:
        super().__init__(rooms, lengths)
        self.values, self._checked_on_host, self._compared = values, size_checks(nodes), _compared(nodes)
        #: For each check, in order: its message, and whether it passed.
        self.messages: list[str] = []
        self.passed: list[Any] = []

    def cleared(self, x: Any, shape: ir.Shape, fill: float = 0, along: Iterable[int] | None = None) -> Any:
        for axis in range(len(shape)) if along is None else along:
            if isinstance(shape[axis], ir.Size):
                real = jnp.arange(x.shape[2 + axis]) < self.real_size(shape[axis])
                x = jnp.where(with_rank(real, len(shape) - axis, trailing=True), x, fill)
        return x

    def add_at(self, table: Any, places: tuple[Any, ...], x: Any) -> Any:
        return table.at[places].add(x)

    def require(self, ok: Any, message: str) -> None:
        self.messages.append(message)
        self.passed.append(ok)

    def compute(self, node: Node, values: dict[Node, Any]) -> Any:
        shape, args = self.full_shape(node.type), [values[x] for x in node.args]
        if node in self._checked_on_host:
            return jnp.broadcast_to(with_rank(args[0], len(shape)), shape)
        if 0 in shape and node.op != "check":
            return jnp.zeros(shape, node.dtype)
        value = jnp.asarray(RULES[node.op](self, node, *args), node.dtype)
        if node in self._compared:  # or XLA could compute it once for each use, and round each in its own way
            value = jax.lax.optimization_barrier(value)
        return jnp.broadcast_to(value, shape)

    def run_loop(self, loop: Loop, wanted: Collection[Node]) -> None:
        """One `scan`, which carries the last frames of each shift's operand and keeps all frames of the `wanted`."""
        inside, steps = set(loop.nodes), self.room(loop.layout)[1]
        shifts, kept = [x for x in loop.nodes if x.op == "shift"], [x for x in loop.nodes if x in wanted]
        outside = list(dict.fromkeys(x for node in loop.nodes for x in node.args if x not in inside))
        framed = [x for x in outside if x.layout is loop.layout]
        earlier_checks = len(self.passed)

        def step(histories: list[Any], now: tuple[Any, list[Any]]) -> tuple[list[Any], Any]:
            self.time, frames = now
            values = {x: self.values[x] for x in outside}
            values.update({x: frame[:, None] for x, frame in zip(framed, frames)})
            values.update({x: history[:, :1] for x, history in zip(shifts, histories)})
            for node in loop.nodes:
                if node.op != "shift":
                    values[node] = self.compute(node, values)
            newest = [self.masked(values[x.args[0]], loop.layout) for x in shifts]
            histories = [jnp.concatenate([old[:, 1:], new], 1) for old, new in zip(histories, newest)]
            return histories, ([values[x][:, 0] for x in kept], self.passed[earlier_checks:])

        def history(shift: Node) -> Any:
            members, _, *shape = self.full_shape(shift.type)
            return jnp.zeros((members, min(abs(shift.attrs["offset"]), steps), *shape), shift.dtype)

        frames = jnp.arange(steps), [self.values[x].swapaxes(0, 1) for x in framed]
        self.loop = loop
        _, (results, passed) = jax.lax.scan(step, list(map(history, shifts)), frames, reverse=not loop.forward)
        self.loop = None
        self.values.update({x: result.swapaxes(0, 1) for x, result in zip(kept, results)})
        self.passed[earlier_checks:] = [each.all() for each in passed]
