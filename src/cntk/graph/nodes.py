"""Nodes, which apply operations to variables, and walks over them."""

import functools
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any

from cntk.graph.counters import edits, new_uid
from cntk.graph.types import Type
from cntk.graph.variables import Variable
from reknit import ir


class Node:
    """One of CNTK's primitive functions. Each subclass knows how to infer, copy and lower its kind."""

    #: The root of the graph inside a block.
    body: Node | None = None
    #: The `Function` that users see this node as, once one has asked.
    face: Any = None
    #: 1 for a node that reads earlier frames, -1 for later ones. Only such a node may close a cycle.
    delay = 0
    #: Whether all under this node is known to be complete: it has no placeholder, and nothing left to infer.
    sealed = False
    #: What the user calls the block, such as a layer, whose body holds this node.
    within = ""

    def __init__(
        self,
        op_name: str,
        inputs: Iterable[Variable],
        attributes: Mapping[str, Any] | None = None,
        name: str = "",
        uid: str | None = None,
    ) -> None:
        self.op_name, self.inputs, self.attributes = op_name, list(inputs), dict(attributes or {})
        self.name, self.uid = name or "", uid or new_uid(op_name)
        self.custom_attributes: dict[str, Any] = {}
        self._outputs: list[Variable] = []

    @property
    def outputs(self) -> list[Variable]:
        return self._outputs

    def adopt(self, outputs: Sequence[Variable]) -> None:
        """Makes these variables the outputs."""
        self._outputs = list(outputs)
        for index, output in enumerate(outputs):
            output.node, output.uid = self, f"{self.uid}_Output_{index}"

    def add_outputs(self, count: int) -> None:
        self.adopt([Variable.make("Output", name=self.name, uid=self.uid) for _ in range(count)])

    @property
    def stored_inputs(self) -> list[Variable]:
        """The inputs in the order of model files, where a matrix product is column-major."""
        return self.inputs[::-1] if self.op_name in ("Times", "TransposeTimes") and not self.body else self.inputs

    @functools.cached_property
    def draws(self) -> ir.Storage:
        """How far this node has come in its random numbers: in calls or, if it draws those of CNTK, in numbers."""
        return ir.Storage((), ir.FLOAT64)

    @property
    def label(self) -> str:
        """What errors and profiles call this node."""
        return f"{self.op_name} '{self.name or self.uid}'" + (f" in {self.within}" if self.within else "")

    def infer(self) -> list[Type]:
        """The types of the outputs, as far as those of the inputs tell."""
        raise NotImplementedError

    def copy(self, inputs: list[Variable], counterpart: Callable[[Any], Any]) -> Node:
        """The same operation on other inputs, as yet without outputs. `counterpart` maps the parts of a body."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<{self.label}>"


def edit(node: Node, key: str, value: object) -> None:
    """Changes an attribute of a node that may already be compiled."""
    if node.attributes.get(key) != value:
        node.attributes[key] = value
        edits.meaning += 1


def nodes_under(root: Node, into_blocks: bool = False, stop: Container[Variable] = ()) -> list[Node]:
    """`root` and the nodes that it depends on other than through `stop`, operands first except around a cycle."""

    def needs(node: Node) -> list[Node]:
        owners = [x.node for x in node.inputs if x.node and x not in stop]
        return [*owners, node.body] if into_blocks and node.body else owners

    return ir.postorder([root], needs)


def leaves(root: Node, python_order: bool = True) -> list[Variable]:
    """The variables under `root` that no node computes, from left to right."""

    def needs(item: Node | Variable) -> list[Node | Variable]:
        if isinstance(item, Variable):
            return []
        return [x.node or x for x in (item.inputs if python_order else item.stored_inputs)]

    roots: list[Node | Variable] = [root]
    return [item for item in ir.postorder(roots, needs) if isinstance(item, Variable)]


def link(variable: Variable) -> Variable | None:
    """What a variable on the boundary of a block stands for: an actual argument, or an output of the body."""
    if variable.binding:
        block, index = variable.binding
        return block.inputs[index]
    node = variable.node
    return node.body.outputs[node.outputs.index(variable)] if node and node.body else None


def resolved(variable: Variable) -> Variable:
    """The variable that this one would be if all blocks were inlined."""
    while linked := link(variable):
        variable = linked
    return variable


def sources(variable: Variable) -> list[Variable]:
    """The variables from which this one is computed, as if all blocks were inlined."""
    linked = link(variable)
    return [linked] if linked else variable.node.inputs if variable.node else []
