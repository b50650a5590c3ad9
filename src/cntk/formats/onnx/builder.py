"""Collects the operators of an ONNX graph."""

import contextlib
import itertools
from collections import ChainMap
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx

from reknit import ir


def type_number(dtype: Any) -> int:
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Builder:
    """Values are known by their names. An operator that is asked for twice is made once."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self._names: set[str] = set()
        self._serials = itertools.count(1)
        self._made: ChainMap[Hashable, str] = ChainMap()
        self._transposes: dict[str, tuple[str, list[int]]] = {}

    def name(self, wish: str) -> str:
        """A name that nothing has yet."""
        name = wish
        while name in self._names:
            name = f"{wish}_{next(self._serials)}"
        self._names.add(name)
        return name

    def add(self, op_type: str, inputs: Sequence[str], outputs: Sequence[str], label: str = "", **attrs: Any) -> None:
        name = self.name(label or ir.origin.get() or op_type)
        self.nodes.append(onnx.helper.make_node(op_type, inputs, outputs, name, **attrs))

    def op(self, op_type: str, *inputs: str, **attrs: Any) -> str:
        key = op_type, inputs, str(attrs)
        if key not in self._made:
            self._made[key] = self.name(op_type.lower())
            self.add(op_type, inputs, [self._made[key]], **attrs)
        return self._made[key]

    def constant(self, value: Any, dtype: Any = np.int64) -> str:
        return self.op("Constant", value=onnx.numpy_helper.from_array(np.asarray(value, dtype)))

    def cast(self, x: str, dtype: Any) -> str:
        return self.op("Cast", x, to=type_number(dtype))

    def number(self, truth: str, dtype: Any) -> str:
        """Booleans as numbers, which cost nothing to cast back."""
        name = self.cast(truth, dtype)
        self._made["Cast", (name,), str({"to": onnx.TensorProto.BOOL})] = truth
        return name

    def transpose(self, x: str, order: Iterable[int]) -> str:
        """Two transposes in a row are one, or none."""
        order = list(order)
        if x in self._transposes:
            x, earlier = self._transposes[x]
            order = [earlier[axis] for axis in order]
        if order == sorted(order):
            return x
        name = self.op("Transpose", x, perm=order)
        self._transposes[name] = x, order
        return name

    @contextlib.contextmanager
    def subgraph(self) -> Iterator[list[onnx.NodeProto]]:
        """What is made meanwhile goes into a list of its own. It can read all that was made before."""
        outer = self.nodes, self._made
        self.nodes, self._made = [], self._made.new_child()
        yield self.nodes
        self.nodes, self._made = outer


def reads(node: onnx.NodeProto) -> list[str]:
    return [*node.input, *(name for attribute in node.attribute for inner in attribute.g.node for name in reads(inner))]


def live(nodes: Sequence[onnx.NodeProto], outputs: Iterable[str]) -> list[onnx.NodeProto]:
    """The nodes on which `outputs` depend."""
    needed, kept = set(outputs), []
    for node in reversed(nodes):
        if needed.intersection(node.output):
            needed.update(reads(node))
            kept.append(node)
    return kept[::-1]
