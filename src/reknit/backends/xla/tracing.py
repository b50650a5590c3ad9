"""Turns nodes and loops into JAX operations.

A value with sequences has two forms. As *rows*, (rows, 1, *shape), its frames lie end to end, so that products spend
next to nothing on padding. As *frames*, (steps, members, *shape), it suits loops and whatever else looks across time.
Each form is gathered from the other when it is first needed. Other values have only rows.
"""

from collections.abc import Collection, Iterable
from typing import Any

import jax
import jax.numpy as jnp

from reknit import ir
from reknit.backends.numpy.axes import with_rank
from reknit.backends.xla.buckets import Padded, Rooms
from reknit.backends.xla.rules import RULES
from reknit.backends.xla.stages import operands, size_checks
from reknit.ir import Node
from reknit.passes.loops import Loop

_ACROSS_TIME = frozenset({"shift", "take_frames", "put_frames", "pack", "unpack", "position", "random"})
#: What XLA fuses into its users at next to no cost.
_CHEAP = ir.ELEMENTWISE - {"check"} | {"full", "position"}


def _unmoved(x: Node) -> Node:
    while x.op in ("copy", "reshape", "transpose", "slice", "pad", "windows"):
        (x,) = x.args
    return x


def _compared(nodes: Iterable[Node]) -> set[Node]:
    """The results of arithmetic that are compared with other values, as `x` is in `x == max(x)`.

    XLA could compute one once for each use, and round each in its own way. A lone sum has only one way.
    """
    tests = [node for node in nodes if node.op in ir.COMPARISONS and not any(x.op == "full" for x in node.args)]
    found = {x for node in tests for x in map(_unmoved, node.args) if x.op in ir.ELEMENTWISE}
    return {x for x in found if x.op != "add" or any(_unmoved(term).op in ir.ELEMENTWISE for term in x.args)}


def _has_sequences(node: Node) -> bool:
    return bool(node.layout and node.layout.batch)


def _picked(table: Any, index: Any) -> Any:
    return (
        jnp.take(table, index, 0, mode="clip") if table.size else jnp.zeros(index.shape + table.shape[1:], table.dtype)
    )


class Trace(Padded):
    """The values of one compilation."""

    xp = jnp

    def __init__(self, rooms: Rooms, index: Any, given: dict[Node, Any], nodes: list[Node]) -> None:
        super().__init__(rooms, index)
        self._rows, self._frames = dict(given), dict[Node, Any]()
        self._checked_on_host, self._compared = size_checks(nodes), _compared(nodes)
        #: The sequences that the rule in progress sees as rows.
        self._flat: ir.Layout | None = None
        #: Cheap functions of the results of loops. A later loop computes them itself, which saves passes over memory.
        self._derived: set[Node] = set()
        self._looped: set[Node] = set()
        #: For each check, in order: its message, and whether it passed.
        self.messages: list[str] = []
        self.passed: list[Any] = []

    # What the rules ask

    def rows(self, layout: ir.Layout | None) -> tuple[int, int]:
        return (self.rooms[layout].rows, 1) if layout and layout is self._flat else super().rows(layout)

    def mask(self, layout: ir.Layout | None) -> Any:
        if layout and layout is self._flat:
            return jnp.arange(self.rooms[layout].rows)[:, None] < self.lengths(layout).sum()
        return super().mask(layout)

    def masked(self, x: Any, layout: ir.Layout | None, fill: float = 0) -> Any:
        if layout is None or self.rooms[layout].exact:
            return jnp.broadcast_to(x, (max(len(x), self.rows(layout)[0]), *x.shape[1:]))
        return super().masked(x, layout, fill)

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

    # The forms of a value

    def as_rows(self, node: Node) -> Any:
        if node not in self._rows:
            assert node.layout
            frames = self._frames[node]
            self._rows[node] = _picked(jax.lax.collapse(frames, 0, 2), self.places[node.layout])[:, None]
        return self._rows[node]

    def _as_padded(self, node: Node) -> Any:
        """(members, steps, *shape), as the reference's rules take it."""
        if not _has_sequences(node):
            return self._rows[node]
        if node not in self._frames:
            assert node.layout
            times = jnp.arange(self.rooms[node.layout].steps)[:, None]
            self._frames[node] = _picked(self._rows[node][:, 0], self.starts[node.layout] + times)
        return self._frames[node].swapaxes(0, 1)

    def _flat_layout(self, node: Node) -> ir.Layout | None:
        """The sequences on whose rows `node` is best computed, if any."""
        layout, *others = {x.layout for x in (node, *node.args)} - {None} or {None}
        if others or not (layout and layout.batch) or node.op in _ACROSS_TIME:
            return None
        return layout if node.op not in _CHEAP or any(x.layout and x in self._rows for x in node.args) else None

    # Computing

    def run_node(self, node: Node) -> None:
        if node in self._rows:
            return
        self._flat = self._flat_layout(node)
        value = self._compute(node, list(map(self.as_rows if self._flat else self._as_padded, node.args)))
        if _has_sequences(node) and not self._flat:
            self._frames[node] = value.swapaxes(0, 1)
        else:
            self._rows[node] = value
        self._flat = None
        is_cheap = _has_sequences(node) and node.op in _CHEAP and node not in self._compared
        if is_cheap and all(x in self._looped or x in self._derived for x in node.args if _has_sequences(x)):
            self._derived.add(node)

    def _compute(self, node: Node, args: list[Any]) -> Any:
        shape = self.full_shape(node.type)
        if node in self._checked_on_host:
            return jnp.broadcast_to(with_rank(args[0], len(shape)), shape)
        if 0 in shape and node.op != "check":
            return jnp.zeros(shape, node.dtype)
        value = jnp.asarray(RULES[node.op](self, node, *args), node.dtype)
        if node in self._compared:
            value = jax.lax.optimization_barrier(value)  # type: ignore[no-untyped-call]
        return jnp.broadcast_to(value, shape)

    def run_loop(self, loop: Loop, wanted: Collection[Node]) -> None:
        """One `scan`, which carries the last frames of each shift's operand and keeps all frames of the `wanted`."""
        steps = self.room(loop.layout)[1]
        shifts, reshaped = ([x for x in loop.nodes if x.op == op] for op in ("shift", "reshape"))
        later = [x for x in reshaped if x in wanted and x.args[0].op != "reshape"]
        kept = list(dict.fromkeys(x.args[0] if x in later else x for x in loop.nodes if x in wanted))
        reached = ir.postorder(operands([loop]), lambda x: x.args if x in self._derived else ())
        outside = [x for x in reached if x not in self._derived]
        body = [x for x in (*reached, *loop.nodes) if x not in outside and x.op != "shift"]
        framed = [x for x in outside if x in self._frames and (x in self._looped or x not in self._rows)]
        earlier_checks = len(self.passed)

        def step(histories: list[Any], now: tuple[Any, list[Any]]) -> tuple[list[Any], Any]:
            self.time, frames = now
            values = {x: frame[:, None] for x, frame in zip(framed, frames)}
            for x in outside:
                if x not in values:
                    rows = self._rows[x]
                    values[x] = _picked(rows, self.starts[loop.layout] + self.time) if _has_sequences(x) else rows
            values.update({x: history[:, :1] for x, history in zip(shifts, histories)})
            for node in body:
                values[node] = self._compute(node, [values[x] for x in node.args])
            newest = [self.masked(values[x.args[0]], loop.layout) for x in shifts]
            histories = [jnp.concatenate([old[:, 1:], new], 1) for old, new in zip(histories, newest)]
            return histories, ([values[x][:, 0] for x in kept], self.passed[earlier_checks:])

        def history(shift: Node) -> Any:
            members, _, *shape = self.full_shape(shift.type)
            return jnp.zeros((members, min(abs(shift.attrs["offset"]), steps), *shape), shift.dtype)

        frames = jnp.arange(steps, dtype=self.starts[loop.layout].dtype), [self._frames[x] for x in framed]
        self.loop = loop
        _, (results, passed) = jax.lax.scan(step, list(map(history, shifts)), frames, reverse=not loop.forward)
        self.loop = None
        self._frames.update(zip(kept, results))
        self._looped.update(kept)
        self.passed[earlier_checks:] = [each.all() for each in passed]
        for node in later:  # or the loop would keep the same numbers twice
            self.run_node(node)
