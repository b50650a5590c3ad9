"""A graph as its author thinks of it: layers that hold their own parameters."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import takewhile

from cntk.graph.axes import UNKNOWN_AXES
from cntk.graph.nodes import Node
from cntk.graph.types import FREE, UNKNOWN_SHAPE
from cntk.graph.variables import Stored, Variable
from reknit import ir
from reknit.passes.loops import components


@dataclass(eq=False)
class Layer:
    """One operation or block, or all those of one recurrence."""

    nodes: list[Node]
    #: What it reads from inputs and other layers.
    operands: list[Variable]
    #: What other layers, or the user, read from it.
    results: list[Variable]

    @property
    def kind(self) -> str:
        if len(self.nodes) == 1:
            return self.nodes[0].op_name
        cells = ", ".join(dict.fromkeys(node.op_name for node in self.nodes if node.body and count(node.inputs)))
        direction = "Backward recurrence" if any(node.delay < 0 for node in self.nodes) else "Recurrence"
        return f"{direction} of {cells or f'{len(self.nodes)} operations'}"

    @property
    def name(self) -> str:
        """For a recurrence, what the dotted names of its nodes have in common."""
        parts = zip(*(node.name.split(".") for node in self.nodes if node.name))
        return ".".join(part[0] for part in takewhile(lambda part: len(set(part)) == 1, parts))

    @property
    def parameters(self) -> int:
        return count(x for node in self.nodes for x in node.inputs)

    @property
    def shapes(self) -> str:
        return "; ".join(dict.fromkeys(map(dimensions, self.results)))


def layers(outputs: Iterable[Variable], fold_recurrences: bool = True) -> list[Layer]:
    """The layers that compute `outputs`, each after those that it reads, except around an unfolded recurrence."""
    outputs = list(outputs)
    groups = components(_owners(outputs), lambda node: _owners(node.inputs))
    if not fold_recurrences:
        groups = [[node] for group in groups for node in _one_step(group)]
    found = [Layer(group, _operands(group), []) for group in groups]
    read = {*outputs, *(x for layer in found for x in layer.operands)}
    for layer in found:
        layer.results = [x for node in layer.nodes for x in node.outputs if x in read]
    return found


def sources(found: Iterable[Layer], outputs: Iterable[Variable]) -> list[Variable]:
    """What these layers and outputs read that no layer computes or holds."""
    read = [*(x for layer in found for x in layer.operands), *outputs]
    return [x for x in dict.fromkeys(read) if not x.node]


def count(variables: Iterable[Variable]) -> int:
    """How many numbers the parameters among `variables` hold. One whose shape is still unknown holds none."""
    return sum(math.prod(max(n, 0) for n in x.shape) for x in set(variables) if x.is_parameter)


def dimensions(x: Variable) -> str:
    """Such as `[#,*] 3 x 32`, where # is the batch axis and * a sequence axis."""
    known = x.shape != UNKNOWN_SHAPE
    shape = " x ".join("free" if n == FREE else "?" if n < 0 else str(n) for n in x.shape) if known else "?"
    axes = ",".join("#" if axis.is_batch_axis else "*" for axis in x.dynamic_axes if x.dynamic_axes != UNKNOWN_AXES)
    return (f"[{axes}] " if axes else "") + (shape or "scalar") + (" sparse" if x.is_sparse else "")


def printable(name: str) -> str:
    """A name from a file, without the control characters that a terminal or a drawing would obey."""
    return "".join(character if character.isprintable() else "\ufffd" for character in name)


def _owners(variables: Iterable[Variable]) -> list[Node]:
    return [x.node for x in variables if x.node]


def _one_step(nodes: list[Node]) -> list[Node]:
    """The nodes of a recurrence in the order of one time step."""
    inside = set(nodes)
    return ir.postorder(nodes, lambda node: [] if node.delay else [x for x in _owners(node.inputs) if x in inside])


def _operands(nodes: list[Node]) -> list[Variable]:
    inside = set(nodes) if len(nodes) > 1 else ()
    read = (x for node in nodes for x in node.inputs)
    return list(dict.fromkeys(x for x in read if x.node not in inside and not isinstance(x, Stored)))
