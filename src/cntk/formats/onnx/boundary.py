"""Finds the batch and the sequences among the axes of an imported model's inputs and outputs."""

from collections.abc import Sequence

import onnx

from cntk import graph
from cntk.formats.onnx import exporting, moves, tensors
from cntk.formats.onnx.context import Context
from cntk.formats.onnx.table import element_type, require
from cntk.formats.onnx.tensors import BATCH, TIME, Dynamic, Tensor, Value, repeated
from cntk.formats.v1.table import op
from cntk.graph import Axis, Variable
from reknit import ir

_RECURRENT = ("RNN", "GRU", "LSTM")
Dimension = onnx.TensorShapeProto.Dimension


def _dims(value: onnx.ValueInfoProto) -> Sequence[Dimension]:
    return list(value.type.tensor_type.shape.dim)


def _is_free(dim: Dimension) -> bool:
    return dim.dim_value <= 0


def _read_by_time(body: onnx.GraphProto) -> set[str]:
    """The tensors that reach a recurrent layer, which wants time first, without being transposed."""
    found: set[str] = set()
    for node in reversed(body.node):
        if node.op_type in _RECURRENT:
            found.update(node.input[: not any(x.name == "layout" and x.i for x in node.attribute)])
        elif node.op_type not in ("Transpose", "Shape", "Reshape") and found.intersection(node.output):
            found.update(node.input)
    return found


def _roles(dims: Sequence[Dimension], time_first: bool) -> tuple[int | None, int | None]:
    """The axes of an input that are its batch and its time. A batch may have the fixed size 1."""
    marks = [dim.denotation for dim in dims]
    if exporting.BATCH in marks or set(marks) == {exporting.FEATURE}:
        batch, time = (marks.index(mark) if mark in marks else None for mark in (exporting.BATCH, exporting.TIME))
    else:
        names = [dim.dim_param.lower() for dim in dims[:2]]
        swapped = len(names) == 2 and (time_first or "batch" in names[1] or names[0].startswith(("seq", "time")))
        batch, time = (1, 0) if swapped and "batch" not in names[0] else (0, 1)
    has_batch = batch is not None and batch < len(dims) and dims[batch].dim_value <= 1
    has_time = has_batch and time is not None and time < len(dims) and _is_free(dims[time])
    return batch if has_batch else None, time if has_time else None


class Boundary:
    """Where no input has a free batch size, each member of a minibatch is one run of the ONNX model."""

    def __init__(self, cx: Context, body: onnx.GraphProto) -> None:
        self.cx, self.body = cx, body
        self.inputs: dict[str, Tensor] = {}
        self._sizes: dict[str, ir.Size] = {}
        #: For the size of each time axis, the first input that has it.
        self._sequences: dict[ir.Dim, Variable] = {}
        #: Where an output may have an axis of size 1 that stands for the batch.
        self._units: list[int] = []

        stored, by_time = {x.name for x in body.initializer}, _read_by_time(body)
        data = [(x, *_roles(_dims(x), x.name in by_time)) for x in body.input if x.name not in stored]
        self._free_batch = any(batch is not None and _is_free(_dims(x)[batch]) for x, batch, _ in data)
        times = {_dims(x)[time].dim_param for x, _, time in data if time is not None}
        lengths = {x.name: time for x in body.input for time in times if x.name == time + exporting.LENGTHS}
        cx.ragged = not lengths
        for x, batch, time in data:
            if x.name not in lengths:
                self._add_input(x, batch, time)
        for name, time_name in lengths.items():
            counts = tensors.lengths_of(self._sequences[self._sizes[time_name]])
            rows = Tensor(counts, (Dynamic((BATCH,), (cx.batch_size,)),) if cx.batch_size else (), True)
            self.inputs[name] = rows if cx.batch_size else tensors.widened(rows, 0)

    def _add_input(self, value: onnx.ValueInfoProto, batch: int | None, time: int | None) -> None:
        cx, dims, dtype = self.cx, _dims(value), element_type(value.type.tensor_type.elem_type)
        require(value.type.tensor_type.HasField("shape"), f"an input of unknown rank, such as '{value.name}',")
        if batch is not None and self._free_batch and not _is_free(dims[batch]) and time is None:
            batch = None
        plain = batch is None and (self._free_batch or all(dim.denotation for dim in dims))
        axes: graph.Axes = () if plain else (graph.BATCH,)
        if time is not None:
            known = self._sequences.get(self._sizes.get(dims[time].dim_param, 0))
            own = Axis.new_unique_dynamic_axis(dims[time].dim_param or "time") if self._sequences else graph.SEQUENCE
            axes = known.dynamic_axes if known else (graph.BATCH, own)
        static = [dim for axis, dim in enumerate(dims) if axis not in (batch, time)]
        shape = tuple(graph.FREE if _is_free(dim) else dim.dim_value for dim in static)
        variable = Variable.make("Input", shape, dtype.type if dtype.kind == "f" else cx.dtype, axes, name=value.name)

        if axes and not any(x.depth for x in self.inputs.values()):
            cx.batch = repeated(0, variable) if time is None else tensors.lengths_of(variable)
            cx.batch_size = cx.symbol(tensors.reduced(repeated(1, cx.batch), "Sum", [graph.BATCH]))
            cx.batch_size = cx.batch_size if self._free_batch else None
        entries: list[ir.Dim | Dynamic] = [self._size(variable, dim, index) for index, dim in enumerate(static)]
        held, dynamic = variable, {}
        if time is not None:
            held, dynamic[time] = self._add_sequences(variable, dims[time].dim_param or f"{value.name} time")
        if batch is not None and cx.batch_size:
            dynamic[batch] = Dynamic((BATCH,), (cx.batch_size,))
        elif batch is not None:
            self._units, time = [batch, 0], None if time is None else time - (batch < time)
            dynamic = {} if time is None else {time: dynamic.popitem()[1]}
        for axis, entry in sorted(dynamic.items(), key=lambda pair: pair[0]):
            entries.insert(axis, entry)
        tensor = Tensor(held, tuple(entries), dtype.kind != "f")
        self.inputs[value.name] = tensor if batch is None or cx.batch_size else tensors.widened(tensor, batch)

    def _size(self, x: Variable, dim: Dimension, index: int) -> ir.Dim:
        if not _is_free(dim):
            return dim.dim_value
        counts = tensors.reduced(op("ConstantOp", x, fillValue=1.0), "Sum", [Axis(index)])
        size = self.cx.symbol(tensors.reduced(counts, "Max", [Axis.all_axes()], keep=False))
        return self._sizes.setdefault(dim.dim_param, size) if dim.dim_param else size

    def _add_sequences(self, x: Variable, name: str) -> tuple[Variable, Dynamic]:
        """A model that is told the lengths gets its sequences padded, as ONNX has them."""
        cx, held = self.cx, x
        if not cx.ragged:
            rows = tensors.unpacked(x)
            known = name in self._sizes
            held = op("ToSequenceLikeOp", rows, cx.sequence(self._sizes[name])) if known else tensors.packed(rows)
        size = self._sizes.setdefault(name, cx.symbol(tensors.lengths_of(held)))
        cx.sequences.setdefault(size, held)
        self._sequences.setdefault(size, x)
        return held, Dynamic((TIME,), (size,))

    def root(self, values: list[Value]) -> graph.Node:
        results = {x.name: self.cx.tensor(value) for x, value in zip(self.body.output, values)}
        times = {dim.dim_param for x in self.body.output for dim in _dims(x) if dim.denotation == exporting.TIME}
        lengths = {time: results.pop(time + exporting.LENGTHS) for time in times if time + exporting.LENGTHS in results}
        outputs = [
            graph.build("NoOp", [self._output(results[x.name], _dims(x), lengths)], name=x.name)
            for x in self.body.output
            if x.name in results
        ]
        return outputs[0] if len(outputs) == 1 else graph.Combine(node.outputs[0] for node in outputs)

    def _output(self, x: Tensor, dims: Sequence[Dimension], lengths: dict[str, Tensor]) -> Variable:
        cx, marks = self.cx, {axis: dim.denotation for axis, dim in enumerate(dims[: x.rank]) if dim.denotation}

        def find(mark: str, sizes: Sequence[ir.Dim | None]) -> int | None:
            found = [axis for axis, n in enumerate(x.shape) if marks.get(axis, mark if n in sizes else "") == mark]
            return found[0] if found else None

        batch, time = find(exporting.BATCH, [cx.batch_size]), find(exporting.TIME, list(self._sequences))
        x = cx.static(x, (axis for axis in range(x.rank) if axis not in (batch, time)))
        if batch is not None:
            x = cx.along_batch(x, batch)
        elif self._free_batch:
            return cx.unbatched(x).variable
        elif units := [axis for axis in self._units if x.shape[axis : axis + 1] == (1,)]:
            x, time = moves.squeeze(cx, x, units[:1]), time and time - (units[0] < time)
        if time is None:
            return x.variable
        if cx.ragged and x.shape[time] in self._sequences:
            return cx.along_time(x, time).variable
        x = cx.static(x, [time])
        rows = tensors.moved(x.variable, x.index(time), 0)
        if x.shape[time] in self._sequences:
            return op("ToSequenceLikeOp", rows, self._sequences[x.shape[time]])
        own = lengths.get(dims[time].dim_param)
        return tensors.packed(rows, *([cx.along_batch(own, 0).variable] if own else []))
