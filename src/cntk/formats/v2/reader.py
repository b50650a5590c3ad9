"""A v2 document to a graph."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cntk import graph
from cntk.formats.dictionary import DTYPES, plain
from cntk.formats.files import FormatError
from cntk.formats.v2 import document
from cntk.formats.v2.document import Document, Entry
from cntk.graph import Constant, Node, Parameter, Variable

#: Makes the node of a user function from its inputs, its name and what the file holds of it.
type Revive = Callable[[list[Variable], str, dict[str, Any]], Node]


def to_graph(model: Document, revive: Revive) -> Node:
    """Takes the values out of `model` as it goes, so that they are not held twice."""
    return _Reader(model, revive).root()


class _Reader:
    def __init__(self, model: Document, revive: Revive) -> None:
        self.model, self.revive = model, revive
        self.variables: dict[str, Variable] = {}
        #: Nodes by uid, until a block takes them as its body.
        self.nodes: dict[str, Node] = {}
        #: The placeholders that stand for outputs further round a cycle.
        self.open: set[Variable] = set()

    def root(self) -> Node:
        for function in self.model.ordered():
            node = self.nodes[function["uid"]] = self.node(function)
            if not isinstance(node, graph.Combine):
                self.variables.update({output.uid: output for output in node.outputs})
        return self.closed(self.model.model["root"])

    def closed(self, uid: str) -> Node:
        root = self.nodes.pop(uid)
        cuts = {x: self.variables[x.uid] for x in graph.leaves(root) if x in self.open} if self.open else {}
        for cut, output in cuts.items():
            if not output.is_output:
                raise FormatError(f"it refers to {cut.uid}, which no function computes")
        if cuts:
            graph.replace_placeholders(root, cuts)
            self.open.difference_update(cuts)
        return root

    def variable(self, uid: str) -> Variable:
        if uid not in self.variables:
            entry, computed = self.model.variables.get(uid), self.model.owner(uid)
            if not entry and not computed:
                raise FormatError(f"it refers to a variable {uid}, which it does not hold")
            self.variables[uid] = _variable(entry) if entry else Variable.make("Placeholder", uid=uid)
            if computed:
                self.open.add(self.variables[uid])
        return self.variables[uid]

    def node(self, function: Entry) -> Node:
        operation, name, uid = document.operation(function), function.get("name", ""), function["uid"]
        inputs = [self.variable(operand) for operand in document.operands(function)]
        if operation == document.USER_FUNCTION:
            return self.user_node(function, inputs, name, uid)

        stored = plain(function["attributes"])
        custom, draws = stored.pop("customAttributes", {}), stored.pop("rngOffset", 0)
        node: Node
        if operation == "Combine":
            node = graph.Combine(inputs, name, uid)
        elif operation == "Block":
            body = self.closed(function[document.BODY]["root"])
            mapping = list(zip(map(self.variable, function[document.ARGUMENTS]), inputs, strict=True))
            node = graph.Block(body, mapping, function[document.BLOCK_NAME], name, uid)
            node.attributes = stored
        else:
            if operation == "BatchNormalization" and len(inputs) == 5:  # early versions do not count samples
                inputs.append(Constant.holding(np.zeros((), np.float32)))
            if operation in ("Times", "TransposeTimes"):
                inputs.reverse()
            node = graph.build(operation, inputs, stored, name, uid)
        node.custom_attributes.update(custom)
        if draws:
            node.draws.write(draws)
        return node

    def user_node(self, function: Entry, inputs: list[Variable], name: str, uid: str) -> Node:
        state = plain(function["user_defined_state"])
        if function.get("native"):
            raise FormatError(f"the user function '{state['op']}' is a C++ plug-in, and those are not supported")
        node = self.revive(inputs, name, state)
        node.uid = uid
        node.adopt(node.outputs)
        return node


def _variable(entry: Entry) -> Variable:
    kind, shape, name, uid = document.KINDS[entry["kind"]], tuple(entry["shape"]), entry.get("name", ""), entry["uid"]
    if kind in ("Parameter", "Constant"):
        value = entry.pop("value").reshape(shape)
        if kind == "Parameter":
            return Parameter.holding(value, name, uid)
        return Constant.holding(value, name, uid, literal=not name and not shape)
    if kind == "Output":
        raise FormatError(f"it lists the output {uid} among its inputs")
    return Variable.make(
        kind,
        graph.as_shape(shape),
        DTYPES[entry["data_type"]].type if entry["data_type"] else None,
        graph.as_axes(entry["dynamic_axis"]),
        entry["needs_gradient"],
        entry["is_sparse"],
        name,
        uid,
    )
