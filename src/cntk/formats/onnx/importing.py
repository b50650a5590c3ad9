"""An ONNX model to a graph, operator by operator."""

import functools
from collections import ChainMap
from collections.abc import Callable, MutableMapping, Sequence
from typing import Any

import numpy as np
import onnx

from cntk import graph
from cntk.formats.files import FormatError
from cntk.formats.onnx import arithmetic, folding, images, moves, recurrences, resizing  # noqa: F401 (they fill the table)
from cntk.formats.onnx.boundary import Boundary
from cntk.formats.onnx.context import Context
from cntk.formats.onnx.table import OPERATORS, require
from cntk.formats.onnx.tensors import Tensor, Value
from reknit import ir

_OLDEST_OPSET = 7
_MOST_AXES = 32
type Scope = MutableMapping[str, Value]


def to_graph(model: onnx.ModelProto, read: Callable[[onnx.TensorProto], ir.Array]) -> graph.Node:
    if unknown := sorted(_unknown(model.graph)):
        raise FormatError(f"it uses ONNX operators that are not supported: {', '.join(unknown)}")
    opset = max((x.version for x in model.opset_import if x.domain in ("", "ai.onnx")), default=0)
    require(opset >= _OLDEST_OPSET, f"the ONNX opset {opset}")
    double = any(x.type.tensor_type.elem_type == onnx.TensorProto.DOUBLE for x in model.graph.input)
    cx = Context(opset, np.float64 if double else np.float32)
    boundary = Boundary(cx, model.graph)
    return boundary.root(_Reader(cx, read).run(model.graph, dict(boundary.inputs)))


def _operator(node: onnx.NodeProto) -> str:
    return node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"


def _unknown(body: onnx.GraphProto) -> set[str]:
    inner = (_unknown(attribute.g) for node in body.node for attribute in node.attribute if attribute.g.node)
    return {_operator(node) for node in body.node}.union(*inner) - set(OPERATORS)


class _Reader:
    def __init__(self, cx: Context, read: Callable[[onnx.TensorProto], ir.Array]) -> None:
        self.cx, self.read = cx, read

    def run(self, body: onnx.GraphProto, scope: Scope) -> list[Value]:
        for tensor in body.initializer:
            if tensor.name not in scope:
                scope[tensor.name] = self._initializer(tensor)
        for node in body.node:
            try:
                self._node(node, scope)
            except (ValueError, RuntimeError, TypeError) as error:
                raise FormatError(f"in the {node.op_type} node '{node.name or node.output[0]}': {error}") from error
        return [_defined(x.name, scope) for x in body.output]

    def _initializer(self, tensor: onnx.TensorProto) -> Value:
        value = self.read(tensor)
        if value.dtype.kind == "f" and value.ndim and value.size:
            return Tensor(graph.Parameter.holding(value, tensor.name), value.shape)
        return self._kept(value, tensor.name)

    def _kept(self, value: Value, name: str) -> Value:
        require(len(value.shape) <= _MOST_AXES, f"a tensor of more than {_MOST_AXES} axes")
        large = isinstance(value, np.ndarray) and value.size > folding.MOST_ELEMENTS
        return self.cx.tensor(value, name) if large else value

    def _attribute(self, attribute: onnx.AttributeProto, scope: Scope) -> Any:
        value = onnx.helper.get_attribute_value(attribute)
        if isinstance(value, onnx.TensorProto):
            return self.read(value)
        if isinstance(value, onnx.GraphProto):
            return functools.partial(self._call, value, scope)
        if attribute.type == onnx.AttributeProto.STRINGS:
            return [text.decode() for text in value]
        return value.decode() if isinstance(value, bytes) else value

    def _call(self, body: onnx.GraphProto, scope: Scope, arguments: Sequence[Value]) -> list[Value]:
        return self.run(body, ChainMap(dict(zip((x.name for x in body.input), arguments, strict=True)), scope))

    def _node(self, node: onnx.NodeProto, scope: Scope) -> None:
        inputs = [_defined(name, scope) if name else None for name in node.input]
        attributes = {x.name: self._attribute(x, scope) for x in node.attribute}
        if node.op_type == "Split":
            attributes["num_outputs"] = len(node.output)
        result = folding.fold(node.op_type, inputs, attributes)
        if result is None:
            result = OPERATORS[node.op_type](self.cx, *inputs, **attributes)
        for name, value in zip(node.output, result if isinstance(result, list) else [result]):
            scope[name] = self._kept(value, name)
            if isinstance(value, Tensor) and (owner := value.variable.node) and not owner.name:
                owner.name = value.variable.name = node.name


def _defined(name: str, scope: Scope) -> Value:
    if name not in scope:
        raise ValueError(f"'{name}' is not computed before its use, or is an optional output that is not supported")
    return scope[name]
