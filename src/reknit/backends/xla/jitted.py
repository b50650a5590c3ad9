"""One stage as a jitted function, which gives up the old contents of the storages that it updates."""

import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from reknit import ir
from reknit.backends import numpy as reference
from reknit.backends.numpy import rules
from reknit.backends.xla import buckets, stages
from reknit.backends.xla.tracing import Trace
from reknit.ir import Array, Node
from reknit.passes.loops import Loop


class Sizes(NamedTuple):
    """What follows from the real lengths of a call."""

    lengths: list[bytes]
    rooms: buckets.Rooms
    lookup: Array | None
    #: For each input: its real shape, and its padded one.
    shapes: list[tuple[tuple[int, ...], tuple[int, ...]]]


class Jitted:
    def __init__(self, stage: stages.Stage, updates: dict[ir.Storage, Node], device: Any) -> None:
        self.stage, self._updates, self._device = stage, updates, device
        nodes = stage.nodes
        used = (layout for node in (*stage.inputs, *nodes) for layout in node.layouts())
        self._layouts = ir.postorder(used, lambda layout: [layout.batch] if layout.batch else [])
        self._reads = [node for node in nodes if node.op == "read"]
        self._constants = [x.attrs["storage"] for x in self._reads if x.attrs["storage"] not in updates]
        self._size_checks = stages.size_checks(nodes)
        self._checked_on_host = [x for x in nodes if x in self._size_checks or _is_run_time_grid(x)]
        self._messages: list[str] = []
        self._last_sizes: Sizes | None = None
        self._proven: set[tuple[buckets.Rooms, str]] = set()
        here = jax.sharding.make_single_device_sharding(device)  # type: ignore[no-untyped-call]
        self._call = jax.jit(self._trace, static_argnums=0, donate_argnums=1, in_shardings=here, out_shardings=here)

    def sizes(self, host: reference.Call) -> Sizes:
        """Checks the sizes of this call, unless they are those of the last."""
        lengths, sizes = [host.lengths(layout).tobytes() for layout in self._layouts], self._last_sizes
        if sizes and sizes.lengths == lengths:
            return sizes
        for node in self._checked_on_host:
            if node.op == "check":
                host.run(self._size_checks[node])
                rules.require(host, node, host.values[node.args[1]])
            else:
                rules.check_grid(host, node)
        rooms = buckets.rooms_for(self._layouts, host)
        index = buckets.index_for(rooms, host)
        padded = buckets.Padded(rooms, index)
        shapes = [(real_shape(host, x), padded.rows_shape(x.type)) for x in self.stage.inputs]
        sizes = self._last_sizes = Sizes(lengths, rooms, index, shapes)
        return sizes

    def run(self, sizes: Sizes, inputs: list[Any]) -> list[Any]:
        """The stage's outputs. It waits for the device only if a check depends on data."""
        if not (self.stage.steps or self._updates):
            return []
        precision = jax.default_matmul_precision.value or "highest"  # XLA's default rounds float32 on a GPU
        with ir.device_lock, jax.enable_x64(True), jax.default_matmul_precision(precision):
            if (sizes.rooms, precision) not in self._proven:
                # A first run may lack memory, or be interrupted in JAX's Python, after it has taken the old contents.
                for storage in self._updates:
                    storage.pull()
            outputs, passed = self._step(sizes, inputs)
            self._proven.add((sizes.rooms, precision))
        for message, ok in zip(self._messages, passed and jax.device_get(passed)):
            if not ok:
                raise ValueError(message)
        return list(outputs)

    def _step(self, sizes: Sizes, inputs: list[Any]) -> Any:
        device, upload, done = self._device, self._upload, list[Any]()
        old, constants = ([x.read_on(device, upload) for x in xs] for xs in (self._updates, self._constants))
        try:
            # No bytecode runs between the call and the append, so an interrupt cannot lose the results.
            done.extend(itertools.starmap(self._call, [(sizes.rooms, old, constants, sizes.lookup, inputs)]))
            self._store(done[0][0])
        except BaseException:
            if done:
                self._store(done[0][0])
            else:
                for storage in (x for x, array in zip(self._updates, old) if array.is_deleted()):
                    storage.edit()  # the host's copy is the only one now
            raise
        return done[0][1:]

    def _store(self, arrays: list[Any]) -> None:
        for storage, array in zip(self._updates, arrays):
            storage.write_on(self._device, array)

    def _upload(self, array: Array) -> Any:
        return jax.device_put(array.copy(), self._device)  # JAX may keep the memory that it is given

    def _trace(self, rooms: buckets.Rooms, old: list[Any], constants: list[Any], index: Any, inputs: list[Any]) -> Any:
        stored = dict(zip([*self._updates, *self._constants], [*old, *constants]))
        given = dict(zip(self.stage.inputs, inputs)) | {x: stored[x.attrs["storage"]][None, None] for x in self._reads}
        trace = Trace(rooms, index, given, self.stage.nodes)
        wanted = {*self.stage.outputs, *(x for step in self.stage.steps for x in stages.operands([step]))}
        for step in self.stage.steps:
            if isinstance(step, Loop):
                trace.run_loop(step, wanted)
            else:
                trace.run_node(step)
        new = [trace.as_rows(node)[0, 0] for node in self._updates.values()]
        if trace.passed:
            new = [jnp.where(jnp.stack(trace.passed).all(), after, before) for after, before in zip(new, old)]
        self._messages = trace.messages
        return new, [trace.as_rows(node) for node in self.stage.outputs], trace.passed


def real_shape(host: reference.Call, node: Node) -> tuple[int, ...]:
    """The shape of a value's rows, without padding."""
    return host.size(node.layout.rows) if node.layout else 1, 1, *host.shape(node.shape)


def _is_run_time_grid(node: Node) -> bool:
    return node.op in ("slice", "pad") and any(
        isinstance(dim, ir.Size) for dim in (*node.shape, *node.args[0].shape, *node.attrs["starts"])
    )
