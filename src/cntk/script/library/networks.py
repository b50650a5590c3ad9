"""`BS.Network`: loading, editing and cloning networks."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from cntk.script.drafts import loading
from cntk.script.drafts.draft import Draft, under
from cntk.script.drafts.vertices import PARAMETER, STATISTICS, Vertex
from cntk.script.library.exports import Builtin, export
from cntk.script.source import Position, ScriptError, native_path
from cntk.script.values import Function, Place, Record, Thunk
from reknit import ir


def node_named(network: Draft, name: str, position: Position | None = None) -> Vertex:
    """A member of a network. `a_b` also finds the node `a.b`."""
    if name in network.vertices:
        return network.vertices[name]
    members = {other.replace(".", "_"): vertex for other, vertex in network.vertices.items()}
    if name not in members:
        raise ScriptError(f"the network has no node '{name}'", position, name, members)
    return members[name]


@export("BS.Network.Load")
def load(pathName: str) -> Draft:
    return loading.load_draft(native_path(pathName))


@export("BS.Network.Edit")
def edit(at: Place, inputModel: Draft, editFunctions: list[Function], additionalRoots: list[Vertex]) -> Draft:
    """Each node is replaced by what the first function that changes it returns."""
    replacements = {}
    for name, old in inputModel.vertices.items():
        results = (Thunk.of(function(at / name[:200], old), at).vertex() for function in editFunctions)
        if new := next((result for result in results if result is not old), None):
            replacements[old] = new
    return inputModel.edited(replacements, additionalRoots)


@export("BS.Network.Editing.ReplaceLinksToNode")
def replacing(old: Vertex, replacement: Vertex) -> Function:
    def replace(node: Vertex) -> Vertex:
        return replacement if node.resolved() is old.resolved() else node

    return Builtin(replace)


@export("BS.Network.Editing.ReplaceLinksToNamedNode")
def replacing_by_name(name: str, replacement: Vertex) -> Function:
    def replace(node: Vertex) -> Vertex:
        return replacement if node.resolved().name == name else node

    return Builtin(replace)


def _between(inputs: list[Vertex], outputs: list[Vertex], with_state: bool) -> list[Vertex]:
    """The vertices under `outputs` that depend on `inputs` or, `with_state`, on anything that training changes."""
    under(outputs)
    reached = ir.postorder(outputs, lambda vertex: [] if vertex in inputs else vertex.operands)
    if unused := [x.name for x in inputs if x not in reached]:
        raise ValueError(f"no output depends on the input '{unused[0]}'")
    users = defaultdict(list)
    for vertex in reached:
        for operand in vertex.operands:
            users[operand].append(vertex)
    stateful = [x for x in reached if with_state and x.type in (PARAMETER, *STATISTICS)]
    return [x for x in ir.postorder([*inputs, *stateful], users.__getitem__) if x not in inputs]


@export("BS.Network.CloneFunction")
def clone_function(inputNodes: list[Vertex], outputNodes: Thunk, *, parameters: str = "learnable") -> Function:
    """A part of a network as a function. `outputNodes` is a node, or a record of nodes, and so is its result."""
    if parameters not in ("learnable", "constant", "shared"):
        raise ValueError(f"parameters must be 'learnable', 'constant' or 'shared', not '{parameters}'")
    record = outputNodes.force() if isinstance(outputNodes.force(), Record) else Record({"": outputNodes})
    outputs = {name: member.expect(Vertex) for name, member in record.members.items()}
    body = _between(inputNodes, list(outputs.values()), with_state=parameters != "shared")

    def apply(at: Place, *arguments: Vertex) -> Any:
        copies = {x: x.copy((at / x.name).path) for x in body}
        twins = copies | dict(zip(inputNodes, arguments))
        for copy in copies.values():
            copy.operands, copy.tags = [twins.get(x, x) for x in copy.operands], []
            if parameters == "constant":
                copy.freeze()
        results = {name: twins.get(x, x) for name, x in outputs.items()}
        return results.get("", results)

    return Builtin.of_nodes(apply, "the cloned function", [f"input_{index}" for index in range(len(inputNodes))])
