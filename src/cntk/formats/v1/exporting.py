"""A graph to the records of a v1 file, for the operations that v1 can store."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from cntk import graph
from cntk.formats.v1 import images, nodes, table
from cntk.formats.v1.network import MANGLED
from cntk.formats.v1.parser import GROUPS, Network, Record
from cntk.formats.v2 import attributes, writer
from cntk.formats.v2.document import Entry
from cntk.graph import Axis, Node, Variable
from cntk.graph.nodes import link
from cntk.graph.operations.common import listed
from reknit import ir

_PLAIN = {"NoOp": ("Pass", ()), **{op_name: (type, order) for type, (op_name, order) in nodes.PLAIN.items()}}


def to_network(root: Node) -> Network:
    exporter = _Exporter()
    outputs = [_inlined(x) for x in root.outputs]
    for x in ir.postorder(outputs, lambda x: map(_inlined, x.node.inputs) if x.node else []):
        exporter.add(x)
    groups = {group: [exporter.name(x) for x in outputs if group == "Output"] for group in GROUPS}
    return Network(exporter.records, groups)


def _inlined(x: Variable) -> Variable:
    while linked := link(x):
        x = linked
    return x


class _Exporter:
    def __init__(self) -> None:
        self.records: dict[str, Record] = {}
        self.uids = writer.Uids()

    def name(self, x: Variable) -> str:
        return MANGLED.format(self.uids.of(x.node or x), x.name)

    def enter(self, type: str, name: str, like: Variable, attrs: Entry, inputs: list[str]) -> str:
        self.records[name] = Record(type, name, np.dtype(like.dtype), attrs, inputs)
        return name

    def add(self, x: Variable) -> None:
        if x.is_placeholder or not all(size >= 0 for size in x.shape):
            raise ValueError(f"the v1 format cannot hold the {x.label}: it needs every shape, and no placeholder")
        attrs: Entry = {"shape": x.shape[::-1], "learningRateMultiplier": float(x.needs_gradient)}
        if x.node:
            self.operation(x.node, attrs)
        elif isinstance(x, graph.Stored):
            rows = x.shape[-1] if x.shape else 1
            self.enter("LearnableParameter", self.name(x), x, {**attrs, "value": x.view().reshape(-1, rows)}, [])
        elif x.dynamic_axes:
            axis = self.enter("DynamicAxis", _axis_name(x), x, {}, [])
            type = "SparseInputValue" if x.is_sparse else "InputValue"
            self.enter(type, self.name(x), x, {**attrs, "dynamicAxis": axis}, [])
        else:
            raise ValueError(f"the v1 format cannot hold the {x.label}, which has no batch axis")

    def operation(self, node: Node, attrs: Entry) -> None:
        output, inputs = node.outputs[0], [self.name(_inlined(x)) for x in node.stored_inputs]
        for index, sequence in writer.spread_operands(node).items():
            name = MANGLED.format(self.uids.fresh(f"Reconcile{node.uid}"), "")
            inputs[index] = self.enter("ReconcileDynamicAxis", name, output, {}, [inputs[index], inputs[sequence]])
        if node.op_name in _PLAIN:
            type, order = _PLAIN[node.op_name]
            inputs[: len(order)] = [inputs[order.index(index)] for index in range(len(order))]
        elif node.op_name in _EXPORTS:
            type, convert = _EXPORTS[node.op_name]
            stored = attributes.stored(node)
            attrs = {**stored, **attrs, **convert(node, stored)}
        else:
            raise ValueError(f"the v1 format cannot hold the {node.label}")
        self.enter(type, self.name(output), output, attrs, inputs)


def _axis_name(x: Variable) -> str:
    axis = x.dynamic_axes[-1]
    return {graph.BATCH: table.BATCH_ONLY, graph.SEQUENCE: "*"}.get(axis, axis.name)


def _number(axis: Axis, x: Variable) -> int:
    """What v1 calls an axis of `x`."""
    if axis == Axis.new_leading_axis():
        return len(x.shape)
    if axis.is_static_axis:
        return -axis.index if axis.index < 0 else len(x.shape) - axis.index
    return next((number for number, group in table.AXIS_GROUPS.items() if group == axis), -2)


def _slice(node: Node, stored: Entry) -> Entry:
    axes = [_number(axis, node.inputs[0]) for axis in listed(node, "axis")]
    strides = stored.get("sliceStridesVec", [stored.get("sliceStrides", 1)] * len(axes))
    return {"ranges": list(zip(axes, listed(node, "beginIndex"), listed(node, "endIndex"), strides))}


def _reduce(node: Node, stored: Entry) -> Entry:
    return {
        "axes": [_number(axis, node.inputs[0]) for axis in listed(node, "axis")],
        "reductionOp": stored["reductionOpName"],
        "keepDimensions": len(node.outputs[0].shape) == len(node.inputs[0].shape),
    }


def _transpose(node: Node, stored: Entry) -> Entry:
    (x,) = node.inputs
    if "axisVec" in stored:
        return {"axes": (0, 0), "permutation": [_number(axis, x) - 1 for axis in stored["axisVec"]]}
    return {"axes": (_number(stored["axis1"], x), _number(stored["axis2"], x))}


def _normalization(node: Node, stored: Entry) -> Entry:
    count = _inlined(node.inputs[5])
    return {
        "imageLayout": images.CHANNELS_FIRST,
        "sampleCount": int(count.as_constant().value.item()) if count.is_constant else 1,
        "useCntkEngine": not stored["useCuDNNEngine"],
    }


def _window(stored: Entry, kernel: graph.Shape, **others: Any) -> Entry:
    defaults = {"sharing": [True], "maxTempMemSizeInSamples": 0, "transpose": False, "is2D": False}
    defaults |= {"ceilOutDim": False, "includePad": False, "outputShape": (0,), "dilation": (1,)}
    window = {**defaults, **stored, "kernelShape": kernel, "imageLayout": images.CHANNELS_FIRST, **others}
    return {key: value[::-1] if isinstance(value, tuple) else value for key, value in window.items()}


def _convolution(node: Node, stored: Entry) -> Entry:
    weights, x = node.inputs
    if stored.get("groups", 1) != 1 or stored.get("sequential"):
        raise ValueError(f"the v1 format cannot hold the {node.label}, which is grouped or sequential")
    maps, kernel = weights.shape[: -len(x.shape)], weights.shape[-len(x.shape) :]
    return _window(stored, kernel, mapCount=(math.prod(maps),), poolKind=0)


def _pooling(node: Node, stored: Entry) -> Entry:
    window, shape = stored["poolingWindowShape"], node.inputs[0].shape
    if window == graph.UNKNOWN_SHAPE:  # global pooling
        window = shape[len(shape) > 2 :]
    return _window(stored, window, mapCount=(1,), poolKind=stored["poolingType"] + 1)


#: Each operation's v1 type, and the attributes that v1 does not call what v2 does.
_EXPORTS: dict[str, tuple[str, Callable[[Node, Entry], Entry]]] = {
    "Times": ("Times", lambda node, stored: {"inferInputRankToMap": stored.get("inferInputRankToMap", -1)}),
    "TransposeTimes": ("TransposeTimes", lambda node, stored: {"inferInputRankToMap": -1}),
    "Reshape": ("Reshape", lambda node, stored: {"beginAxis": 1, "endAxis": 0}),
    "Squeeze": ("Reshape", lambda node, stored: {"beginAxis": 1, "endAxis": 0}),
    "Slice": ("Slice", _slice),
    "Splice": ("RowStack", lambda node, stored: {"axis": _number(stored["axis"], node.outputs[0])}),
    "ReduceElements": ("ReduceElements", _reduce),
    "TransposeAxes": ("TransposeDimensions", _transpose),
    "PastValue": ("PastValue", lambda node, stored: {"timeStep": stored["offset"], "initialState": 0.0}),
    "FutureValue": ("FutureValue", lambda node, stored: {"timeStep": stored["offset"], "initialState": 0.0}),
    "Where": ("Where", lambda node, stored: {"dynamicAxis": _axis_name(node.outputs[0])}),
    "Dropout": ("Dropout", lambda node, stored: {}),
    "BatchNormalization": ("BatchNormalization", _normalization),
    "Convolution": ("Convolution", _convolution),
    "Pooling": ("Pooling", _pooling),
}
