"""Runs a program stage by stage: pads its arguments, calls the device, and fetches what is asked for."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from reknit import debug, ir
from reknit.backends import gpus
from reknit.backends import numpy as reference
from reknit.backends.xla import buckets, entries, rules, stages
from reknit.backends.xla.jitted import Jitted
from reknit.ir import Array, Node
from reknit.passes.rewrite import rewrite
from reknit.passes.simplify import simplify


class Deferred:
    """Rows that stay on the device until they are used as an array."""

    def __init__(self, value: jax.Array, shape: tuple[int, ...], mask: Array) -> None:
        self._value, self._shape, self._mask = value, shape, mask

    @functools.cached_property
    def _rows(self) -> Any:
        return _cropped(self._value, self._shape)[self._mask]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._rows, dtype, copy=copy)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> Any:
        return self._rows[index]


class Compiled:
    def __init__(self, program: ir.Program, gpu: int | None = None) -> None:
        """Without a `gpu`, it runs on the CPU."""
        device = gpus.jax_cpu() if gpu is None else gpus.jax_devices()[gpu]
        self._inputs, self._deferred = program.inputs, program.deferred
        self._program = program = entries.with_entries(rewrite(simplify(program), rules.exact_floor))
        *early, last = stages.split(program)
        self._early = [Jitted(stage, {}, device) for stage in early]
        self._last = Jitted(last, program.updates, device)
        if debug.printing:
            debug.show(ir.program_text(program))

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        call = _Call(self._program, entries.listed_arguments(self._inputs, arguments))
        for jitted in self._early:
            call.launch(jitted)
            for node in jitted.stage.fetched:
                call.bring(node)
            call.host.run(jitted.stage.on_host)
        call.launch(self._last)
        return [call.result(x, index in self._deferred) for index, x in enumerate(self._program.outputs)]


class _Call:
    """The values of one run. The reference backend is its `host`, which knows the real sizes and calls Python."""

    def __init__(self, program: ir.Program, arguments: Sequence[Any]) -> None:
        self.host = reference.Call(program)
        self._fed: dict[Node, Array] = {}
        self._on_device: dict[Node, jax.Array] = {}
        for target, argument in zip(program.inputs, arguments, strict=True):
            if isinstance(target, ir.Layout):
                self.host.feed(target, argument)
            else:
                self._fed[target] = argument

    def launch(self, jitted: Jitted) -> None:
        jitted.check_sizes(self.host)
        rooms = tuple((layout, buckets.room(*self.host.room(layout))) for layout in jitted.layouts)
        lengths = [_extended(self.host.lengths(layout), members) for layout, (members, _) in rooms]
        axes = buckets.Padded(rooms, lengths)
        inputs = [self._padded(x, axes.full_shape(x.type)) for x in jitted.stage.inputs]
        self._on_device.update(zip(jitted.stage.outputs, jitted.run(rooms, lengths, inputs)))

    def _padded(self, node: Node, room: tuple[int, ...]) -> Any:
        """Always a copy, since the device may read it after the call has returned."""
        if node in self._on_device:
            return self._on_device[node]
        return self.host.padded(self._fed[node] if node in self._fed else self.host.fetch(node), node.type, room)

    def bring(self, node: Node) -> None:
        """Gives the host a value, which waits for the device."""
        if node in self._fed:
            self.host.values[node] = self.host.padded(self._fed[node], node.type)
        elif node in self._on_device:
            self.host.values[node] = _cropped(self._on_device[node], self.host.full_shape(node.type))

    def result(self, x: Node | ir.Layout, deferred: bool) -> Any:
        if isinstance(x, Node):
            if deferred and x.layout and x in self._on_device:
                return Deferred(self._on_device[x], self.host.full_shape(x.type), self.host.mask(x.layout))
            self.bring(x)
        return self.host.fetch(x)


def _extended(lengths: Array, members: int) -> Array:
    return np.concatenate([lengths, np.zeros(members - len(lengths), np.int64)])


def _cropped(value: jax.Array, shape: tuple[int, ...]) -> Array:
    return np.asarray(value)[tuple(map(slice, shape))]
