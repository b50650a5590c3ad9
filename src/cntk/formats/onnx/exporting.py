"""A graph to an ONNX model: lowers it for evaluation, and declares its inputs, weights and outputs."""

from collections.abc import Sequence
from importlib.metadata import version

import numpy as np
import onnx
from onnx import helper

from cntk import graph
from cntk.formats.onnx import builder, cells, primitives
from cntk.formats.onnx.expansions import expanded
from cntk.formats.onnx.padded import Padded
from cntk.graph import Stored, Variable
from cntk.runtime.calls import inputs_of
from cntk.runtime.lowering import Form, Lowering
from reknit import ir
from reknit.passes.loops import Loop, find_loops

OPSET, IR_VERSION = 21, 10
#: ONNX's standard denotations of a dimension.
BATCH, TIME, FEATURE = "DATA_BATCH", "DATA_TIME", "DATA_FEATURE"
#: Appended to the name of a time dimension, this names the input or output that has the lengths along it.
LENGTHS = "_lengths"


def to_model(root: graph.Node, name: str) -> tuple[onnx.ModelProto, list[tuple[onnx.TensorProto, ir.Array]]]:
    """The model, and each of its tensors of weights, which are still empty, with its value."""
    graph.refresh(root.outputs)
    inputs, nodes = inputs_of(root.outputs), graph.nodes_under(root, into_blocks=True)
    _refuse_unfit(nodes, inputs)
    forms = {x: Form(tuple(ir.Layout().rows if n < 0 else n for n in x.shape), False) for x in inputs}  # type: ignore[misc]
    cx = Lowering(forms, training=False)
    cx.lower(root.outputs)
    stored = {x.storage: x for x in graph.leaves(root) if isinstance(x, Stored) and not x.literal}

    writer = _Writer(expanded(ir.Program(cx.inputs, [cx.value(x) for x in root.outputs])))
    names = {x: writer.name(x.name or x.uid) for x in inputs}
    outputs = [writer.name(x.name or x.uid) for x in root.outputs]
    for x in inputs:
        writer.add_input(names[x], cx.value(x), x.dynamic_axes)
    writer.add_steps(stored)
    for output, node in zip(outputs, writer.program.outputs):
        assert isinstance(node, ir.Node)
        writer.add_output(output, node)
    model = helper.make_model(
        writer.finished(name or "model"),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="Reknit",
        producer_version=version("reknit"),
    )
    constants = [node.attribute[0].t for node in model.graph.node if node.op_type == "Constant"]
    return model, [
        (x, writer.weights[x.name]) for x in (*model.graph.initializer, *constants) if x.name in writer.weights
    ]


def _refuse_unfit(nodes: list[graph.Node], inputs: list[Variable]) -> None:
    for x in inputs:
        if x.shape == graph.UNKNOWN_SHAPE or graph.INFERRED in x.shape:
            raise ValueError(f"the {x.label} cannot be saved as ONNX: its shape is still to be inferred")
    free = any(graph.FREE in x.shape for x in inputs)
    for node in nodes:
        if node.op_name == "Assign":
            raise ValueError(f"the {node.label} cannot be saved as ONNX, where a model cannot change its weights")
        if free and node.op_name in ("Convolution", "Pooling", "Unpooling") and not node.body:
            # CNTK centres such windows by the size of the input, which the IR does only for a fixed size.
            moves = zip(node.inputs[-1].shape[::-1], node.attributes["strides"][::-1] * 4)
            if any(node.attributes["autoPadding"]) and any(n == graph.FREE and stride > 2 for n, stride in moves):
                raise ValueError(f"the {node.label} cannot be saved as ONNX: it pads a free axis with a stride above 2")


class _Writer(Padded):
    def __init__(self, program: ir.Program) -> None:
        super().__init__()
        self.program = program
        self.weights: dict[str, ir.Array] = {}
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []
        self._initializers: list[onnx.TensorProto] = []
        self._dim_names: dict[ir.Dim, str] = {}

    def _declared(self, name: str, type: ir.Type) -> onnx.ValueInfoProto:
        dims, lead = self.full_shape(type.shape, type.layout), len(self.axes(type.layout))
        for axis, n in enumerate(dims):
            if isinstance(n, ir.Size) and n not in self._dim_names:
                self._dim_names[n] = self.name(f"{name}_{'time' if 0 < axis < lead else axis}")
        shape = [n if isinstance(n, int) else self._dim_names[n] for n in dims]
        meanings = [BATCH, TIME][:lead] + [FEATURE] * len(type.shape)
        return helper.make_tensor_value_info(name, builder.type_number(type.dtype), shape, shape_denotation=meanings)

    def add_input(self, name: str, node: ir.Node, axes: Sequence[graph.Axis]) -> None:
        self.values[node] = name, node.shape
        for axis, size in enumerate(self.full_shape(node.shape, node.layout)):
            if isinstance(size, int) or (layout := next(size.layouts())) in self.extents:
                continue
            self.extents[layout] = self.op("Shape", name, start=axis, end=axis + 1)
            if axis < len(axes):
                usual = {graph.BATCH: "batch", graph.SEQUENCE: "time"}
                self._dim_names[size] = self.name(usual.get(axes[axis], axes[axis].name))
            if layout.batch:
                self._add_lengths(layout)
        self._inputs.append(self._declared(name, node.type))

    def _add_lengths(self, layout: ir.Layout) -> None:
        """An input with a default, which says that no sequence is padded."""
        name = self.name(self._dim_names[layout.extent] + LENGTHS)
        self._inputs.append(helper.make_tensor_value_info(name, onnx.TensorProto.INT64, [None]))
        self._initializers.append(onnx.numpy_helper.from_array(np.array([2**31 - 1], np.int64), name))
        self.lengths[layout] = self.expand(self.op("Min", name, self.extents[layout]), (), layout.batch)

    def _add_weights(self, node: ir.Node, variable: Stored | None) -> None:
        """Parameters are initializers, and all else is a constant."""
        name = self.name(variable.name or variable.uid if variable else "literal")
        self.values[node], self.weights[name] = (name, node.shape), node.attrs["storage"].read()
        tensor = onnx.TensorProto(name=name, data_type=builder.type_number(node.dtype), dims=self.weights[name].shape)
        if variable and variable.is_parameter:
            self._initializers.append(tensor)
        else:
            self.add("Constant", [], [name], value=tensor)

    def _add_layout(self, layout: ir.Layout) -> None:
        source = self.program.source(layout)
        assert source
        counts = self.cast(self.value(source), np.int64)
        if layout.batch:  # one frame at least, since runtimes fail on empty axes
            self.lengths[layout] = counts
            self.extents[layout] = self.op("Max", self.op("ReduceMax", counts), self.constant([1]))
        else:
            self.extents[layout] = self.op("Reshape", counts, self.constant([1]))

    def add_steps(self, stored: dict[ir.Storage, Stored]) -> None:
        program = self.program
        steps = find_loops(program.roots(), program.needs)
        groups = [step.nodes if isinstance(step, Loop) else [step] for step in steps]
        shared = set(program.roots())
        for group in groups:
            shared.update({x for node in group for x in program.needs(node)}.difference(group))
        for step, group in zip(steps, groups):
            for layout in ir.postorder(
                (x for node in group for x in node.layouts()), lambda x: filter(None, [x.batch])
            ):
                if layout not in self.extents:
                    self._add_layout(layout)
            if isinstance(step, Loop):
                needed = [node for node in group if node in shared]
                if not cells.write_cell(self, step, needed):
                    primitives.write_loop(self, step, needed)
            elif step.op == "read":
                self._add_weights(step, stored.get(step.attrs["storage"]))
            elif step.op != "input":
                primitives.write_node(self, step)

    def add_output(self, name: str, node: ir.Node) -> None:
        self.add("Identity", [self.value(node)], [name])
        self._outputs.append(self._declared(name, node.type))
        layout = node.layout
        if layout and layout.batch and self.program.source(layout):
            lengths = self._dim_names[layout.extent] + LENGTHS
            if all(x.name != lengths for x in self._outputs):
                lengths = self.name(lengths)
                self.add("Identity", [self.lengths[layout]], [lengths])
                self._outputs.append(self._declared(lengths, ir.Type(np.dtype(np.int64), (), layout.batch)))

    def finished(self, name: str) -> onnx.GraphProto:
        nodes = builder.live(self.nodes, (x.name for x in self._outputs))
        used = {name for node in nodes for name in builder.reads(node)}
        unused = {x.name for x in self._initializers} - used
        inputs = [x for x in self._inputs if x.name not in unused]
        return helper.make_graph(nodes, name, inputs, self._outputs, [x for x in self._initializers if x.name in used])
