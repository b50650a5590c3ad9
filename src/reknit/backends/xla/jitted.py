"""One stage as a jitted function, which gives up the old contents of the storages that it updates."""

from __future__ import annotations

import itertools
from typing import Any

import jax
import jax.numpy as jnp

from reknit import ir
from reknit.backends import numpy as reference
from reknit.backends.numpy import rules
from reknit.backends.xla import stages
from reknit.backends.xla.buckets import Rooms
from reknit.backends.xla.tracing import Trace
from reknit.ir import Array, Node
from reknit.passes.loops import Loop


class Jitted:
    def __init__(self, stage: stages.Stage, updates: dict[ir.Storage, Node], device: Any) -> None:
        self.stage, self._updates, self._device = stage, updates, device
        nodes = stage.nodes
        used = (layout for node in (*stage.inputs, *nodes) for layout in node.layouts())
        self.layouts = ir.postorder(used, lambda layout: [layout.batch] if layout.batch else [])
        self._reads = [node for node in nodes if node.op == "read"]
        self._constants = [x.attrs["storage"] for x in self._reads if x.attrs["storage"] not in updates]
        self._size_checks = stages.size_checks(nodes)
        self._checked_on_host = [x for x in nodes if x in self._size_checks or _is_run_time_grid(x)]
        self._messages: list[str] = []
        here = jax.sharding.SingleDeviceSharding(device)
        self._call = jax.jit(self._trace, static_argnums=0, donate_argnums=1, in_shardings=here, out_shardings=here)

    def check_sizes(self, host: reference.Call) -> None:
        for node in self._checked_on_host:
            if node.op == "check":
                host.run(self._size_checks[node])
                rules.require(host, node, host.values[node.args[1]])
            else:
                rules.check_grid(host, node)

    def run(self, rooms: Rooms, lengths: list[Array], inputs: list[Any]) -> list[Any]:
        """The stage's outputs. It waits for the device only if a check depends on data."""
        if not (self.stage.steps or self._updates):
            return []
        precision = jax.default_matmul_precision.value or "highest"  # XLA's default rounds float32 on a GPU
        done: list[Any] = []
        with ir.device_lock, jax.enable_x64(True), jax.default_matmul_precision(precision):
            old, constants = (
                [x.read_on(self._device, self._upload) for x in xs] for xs in (self._updates, self._constants)
            )
            try:
                # No bytecode runs between the call and the append, so an interrupt cannot lose the parameters.
                done.extend(itertools.starmap(self._call, [(rooms, old, constants, lengths, inputs)]))
            finally:
                for storage, array in zip(self._updates, done[0][0] if done else ()):
                    storage.write_on(self._device, array)
        _, outputs, passed = done[0]
        for message, ok in zip(self._messages, jax.device_get(passed)):
            if not ok:
                raise ValueError(message)
        return list(outputs)

    def _upload(self, array: Array) -> Any:
        return jax.device_put(array.copy(), self._device)  # JAX may keep the memory that it is given

    def _trace(self, rooms: Rooms, old: list[Any], constants: list[Any], lengths: list[Any], inputs: list[Any]) -> Any:
        stored = dict(zip([*self._updates, *self._constants], [*old, *constants]))
        values = dict(zip(self.stage.inputs, inputs)) | {x: stored[x.attrs["storage"]][None, None] for x in self._reads}
        trace = Trace(rooms, lengths, values, self.stage.nodes)
        wanted = {*self.stage.outputs, *(x for step in self.stage.steps for x in stages.operands([step]))}
        for step in self.stage.steps:
            if isinstance(step, Loop):
                trace.run_loop(step, wanted)
            elif step not in values:
                values[step] = trace.compute(step, values)
        new = [values[node][0, 0] for node in self._updates.values()]
        if trace.passed:
            new = [jnp.where(jnp.stack(trace.passed).all(), after, before) for after, before in zip(new, old)]
        self._messages = trace.messages
        return new, [values[node] for node in self.stage.outputs], trace.passed


def _is_run_time_grid(node: Node) -> bool:
    return node.op in ("slice", "pad") and any(
        isinstance(dim, ir.Size) for dim in (*node.shape, *node.args[0].shape, *node.attrs["starts"])
    )
