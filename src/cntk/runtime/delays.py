"""Lowers `past_value` and `future_value`, with their initial and carried state."""

from cntk.graph import Node
from cntk.runtime.memory import Schema
from reknit import ir
from reknit.ir import elementwise


class Delays:
    """The delays of one program. After `resume`, they read the state that an earlier call left."""

    def __init__(self, batch: ir.Layout | None) -> None:
        self.batch = batch
        self.opened: dict[Node, tuple[ir.Node, ir.Node]] = {}
        self.inputs: list[ir.Node] = []
        self._carried: dict[Node, ir.Node] = {}
        self._resumed: Schema = ()

    def resume(self, schema: Schema, dtype: ir.DType) -> None:
        self._resumed = schema
        frames = ir.dense_input(ir.Type(dtype, (sum(size for _, size in schema),), self.batch))
        self.inputs = [frames, ir.dense_input(ir.Type(dtype, (), self.batch))]
        start = 0
        for node, size in schema:
            self._carried[node] = ir.slice_axis(frames, 0, start, size)
            start += size

    def open(self, node: Node, type: ir.Type, initial: ir.Node, offset: int) -> ir.Node:
        """The value of a delay, whose operand `close` gives later."""
        assert type.layout
        shift = ir.open_shift(type, offset)
        self.opened[node] = shift, initial
        if initial.op == "full" and initial.attrs["value"] == 0 and node not in self._carried:
            return shift
        time = ir.position(type.layout, type.dtype)
        if offset < 0:
            time = ir.lengths(type.layout, type.dtype) - 1 - time
        return ir.select(elementwise("lt", time, abs(offset)), self._beyond(node, time), shift)

    def close(self, node: Node, x: ir.Node) -> None:
        shift = self.opened[node][0]
        ir.tie(shift, ir.broadcast(x, shift.shape, shift.layout))

    def _beyond(self, node: Node, distance: ir.Node) -> ir.Node:
        """What a delay gives `distance` frames from the end at which it starts, where it has no frame to read."""
        shift, value = self.opened[node]
        offset = shift.attrs["offset"]
        if value.layout and value.layout.batch:  # it stands before the sequence, or after it; one frame repeats
            last = ir.lengths(value.layout, value.dtype) - 1
            time = last + 1 - offset + distance if offset > 0 else -offset - 1 - distance
            value = ir.take_frames(value, elementwise("minimum", elementwise("maximum", time, 0), last))
        if node in self._carried:
            frames, going_on = (ir.cast(x, shift.dtype) for x in (self._carried[node], self.inputs[1]))
            carried = ir.take(ir.reshape(frames, (offset, *shift.shape)), distance) if offset > 1 else frames
            value = ir.select(going_on, ir.reshape(carried, shift.shape), value)
        return value

    def _upcoming(self, node: Node) -> list[ir.Node]:
        """What a delay would give for the frames after the last."""
        shift = self.opened[node][0]
        assert shift.layout
        offset, length = shift.attrs["offset"], ir.lengths(shift.layout, shift.dtype)
        frames = []
        for time in (length + step for step in range(offset)):
            frame = ir.take_frames(shift.args[0], time - offset)
            frames.append(ir.select(elementwise("lt", time, offset), self._beyond(node, time), frame))
        return [ir.reshape(frame, (ir.product(shift.shape),)) for frame in frames]

    def sizes(self) -> dict[Node, ir.Dim | None]:
        """How many elements each delay into the past would carry; None where its sequences are not the user's."""
        return {
            node: shift.attrs["offset"] * ir.product(shift.shape) if shift.layout.batch is self.batch else None
            for node, (shift, _) in self.opened.items()
            if shift.attrs["offset"] > 0 and shift.layout
        }

    def state(self) -> tuple[Schema, ir.Node | None]:
        """The state for the next call, all in one array, since each array adds to the cost of a call."""
        schema = self._resumed or tuple((node, size) for node, size in self.sizes().items() if isinstance(size, int))
        parts = [frame for node, _ in schema for frame in self._upcoming(node)]
        dtype = max((x.dtype for x in parts), default=ir.FLOAT32)
        return schema, ir.concat([ir.cast(x, dtype) for x in parts], 0) if parts else None
