"""Runs a program stage by stage: pads its arguments, calls the device, and fetches what is asked for."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from reknit import debug, ir
from reknit.backends import gpus
from reknit.backends import numpy as reference
from reknit.backends.xla import entries, rewrites, stages
from reknit.backends.xla.jitted import Jitted, real_shape
from reknit.ir import Array, Node


class Deferred:
    """Rows that stay on the device until they are used as an array."""

    def __init__(self, value: jax.Array, shape: tuple[int, ...]) -> None:
        self._value, self._shape = value, shape

    @functools.cached_property
    def _rows(self) -> Any:
        return _cropped(self._value, self._shape)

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
        self._program = program = entries.with_entries(rewrites.prepared(program))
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
        sizes = jitted.sizes(self.host)
        inputs = [self._padded(x, *shapes) for x, shapes in zip(jitted.stage.inputs, sizes.shapes)]
        self._on_device.update(zip(jitted.stage.outputs, jitted.run(sizes, inputs)))

    def _padded(self, node: Node, shape: tuple[int, ...], room: tuple[int, ...]) -> Any:
        """Always a copy, since the device may read it after the call has returned."""
        if node in self._on_device:
            return self._on_device[node]
        rows = self._fed[node] if node in self._fed else self.host.fetch(node)
        result = (np.empty if shape[1:] == room[1:] else np.zeros)(room, node.dtype)
        result[tuple(map(slice, shape))], result[shape[0] :] = np.reshape(rows, shape), 0
        return result

    def bring(self, node: Node) -> None:
        """Gives the host a value, which waits for the device."""
        if node in self._fed:
            self.host.values[node] = self.host.padded(self._fed[node], node.type)
        elif node in self._on_device:
            self.host.values[node] = self.host.padded(self.result(node), node.type)

    def result(self, x: Node | ir.Layout, deferred: bool = False) -> Any:
        if isinstance(x, Node):
            if x in self._on_device:
                value, shape = self._on_device[x], real_shape(self.host, x)
                if not x.layout:
                    return _cropped(value, shape)[0, ...]
                return Deferred(value, shape) if deferred else _cropped(value, shape)
            self.bring(x)
        return self.host.fetch(x)


def _cropped(value: jax.Array, shape: tuple[int, ...]) -> Array:
    """A copy of the real rows."""
    return np.asarray(value)[tuple(map(slice, shape))][:, 0].copy()
