"""Pickles and deep-copies graphs without recursion: nodes go singly, and a `Wiring` joins them up again."""

import copyreg
from typing import Any

from cntk.graph.counters import new_uid
from cntk.graph.nodes import Node, nodes_under
from cntk.graph.operations.structural import Block, Combine, UserNode
from cntk.graph.table import Primitive
from cntk.graph.variables import Constant, Parameter, Variable


class Wiring:
    """Stands for the links between all nodes under `root`. Unpickling it restores them, and gives None."""

    def __init__(self, root: Node) -> None:
        self.root = root

    def __reduce__(self) -> tuple[Any, ...]:
        nodes = nodes_under(self.root, into_blocks=True)
        inputs = [[(x.node, x.node.outputs.index(x)) if x.node else x for x in node.inputs] for node in nodes]
        return _wire, (nodes, inputs, [getattr(node, "function", None) for node in nodes])


def _wire(nodes: list[Node], inputs: list[list[Any]], functions: list[Any]) -> None:
    for node, operands, function in zip(nodes, inputs, functions):
        node.inputs = [x if isinstance(x, Variable) else x[0]._outputs[x[1]] for x in operands]
        if isinstance(node, Block):
            node.enclose(node.body, node.arguments)
        elif isinstance(node, UserNode):
            node.function = function


def _rebuilt(cls: type[Any], state: dict[str, Any]) -> Any:
    """A copy has a uid of its own, as a clone does."""
    part = object.__new__(cls)
    vars(part).update(state, uid=new_uid(state.get("kind") or state["op_name"]))
    if isinstance(part, Node):
        part.adopt([Variable.make("Output", **fields) for fields in state["_outputs"]])
    return part


def _reduce_node(node: Node) -> tuple[Any, ...]:
    state = {key: value for key, value in vars(node).items() if key not in ("inputs", "face", "function")}
    state["_outputs"] = (
        [] if isinstance(node, Combine) else [dict(x.inferred._asdict(), name=x.name) for x in node.outputs]
    )
    return _rebuilt, (type(node), state)


def _output(node: Node, index: int, wiring: None) -> Variable:
    return node.outputs[index]


def _reduce_variable(variable: Variable) -> tuple[Any, ...]:
    if variable.node:
        return _output, (variable.node, variable.node.outputs.index(variable), Wiring(variable.node))
    return _rebuilt, (type(variable), {key: value for key, value in vars(variable).items() if key != "binding"})


for _kind in (Primitive, Block, Combine, UserNode):
    copyreg.pickle(_kind, _reduce_node)
for _class in (Variable, Parameter, Constant):
    copyreg.pickle(_class, _reduce_variable)
