"""Drafts from model files."""

import re
from collections.abc import Iterable
from typing import Any

from cntk import graph
from cntk.formats import files, models
from cntk.formats.v1 import network, parser
from cntk.graph import Node, Stored, Variable
from cntk.graph.nodes import link, sources
from cntk.script.drafts import description
from cntk.script.drafts.draft import GROUPS, Draft
from cntk.script.drafts.realization import PRIMITIVE
from cntk.script.drafts.vertices import DELAYS, PARAMETER, Vertex, node
from reknit import ir


def load(path: files.FileName) -> Draft | Node:
    """The draft of a model that a script made, or the graph of any other."""
    with files.reading(path) as stream, files.distrusting():
        if models.is_v1(stream):
            return _of_records(parser.read(stream))
    root, _ = models.load_model(path, _refuse)
    with files.blaming(path), files.distrusting():
        return description.described(root) or root


def load_draft(path: files.FileName) -> Draft:
    loaded = load(path)
    return loaded if isinstance(loaded, Draft) else of_graph(loaded)


def _refuse(inputs: list[Variable], name: str, saved: dict[str, Any]) -> Node:
    raise files.FormatError(f"its user function '{name or saved['op_name']}' needs Python")


def _of_records(saved: parser.Network) -> Draft:
    network.upgrade(saved)
    vertices = {name: Vertex(record.type, [], record.attrs, name, loaded=True) for name, record in saved.nodes.items()}
    for name, vertex in vertices.items():
        vertex.operands = [vertices[operand] for operand in saved.nodes[name].inputs]
        if mangled := re.fullmatch(network.MANGLED.format("(.*?)", "(.*)"), name, re.DOTALL):
            vertex.name = mangled[2] or mangled[1]
    groups = {ours: [vertices[name] for name in saved.groups[theirs]] for ours, theirs in zip(GROUPS, parser.GROUPS)}
    dtype = max((record.dtype for record in saved.nodes.values()), default=parser.PRECISIONS["float"])
    return Draft.of(vertices.values(), groups, dtype.type)


def of_graph(root: Node) -> Draft:
    vertices = vertices_of(root.outputs)
    groups = {"feature": [vertices[x] for x in vertices if x.is_input], "output": [vertices[x] for x in root.outputs]}
    # Of several nodes with one name, an input keeps it, or else the outermost.
    return Draft.of([*groups["feature"], *reversed(vertices.values())], groups, graph.common_dtype(root.outputs))


def vertices_of(roots: Iterable[Variable]) -> dict[Variable, Vertex]:
    """A vertex for each operation under `roots`, with blocks taken apart."""

    def operands(x: Variable) -> list[Variable]:
        return [_behind_blocks(operand) for operand in sources(x)]

    vertices = {x: _vertex(x) for x in ir.postorder(roots, operands)}
    for x, vertex in vertices.items():
        vertex.name, vertex.loaded = x.name or x.uid, True
        vertex.operands = [vertices[operand] for operand in operands(x)]
    return vertices


def _behind_blocks(x: Variable) -> Variable:
    """What the boundary of a block stands for. A named output stays, since scripts may ask for it."""
    while (linked := link(x)) and (x.is_placeholder or not x.name):
        x = linked
    return x


def _vertex(x: Variable) -> Vertex:
    if link(x):
        return node("Pass")
    if isinstance(x, Stored):
        return node(PARAMETER, shape=x.shape[::-1], value=x.view(), learningRateMultiplier=float(x.is_parameter))
    if not x.node:
        return node("SparseInputValue" if x.is_sparse else "InputValue", shape=x.shape[::-1], axes=x.dynamic_axes)
    if x.node.op_name in DELAYS:
        return node(x.node.op_name, shape=x.shape[::-1], timeStep=x.node.attributes["offset"])
    return node(PRIMITIVE, op=x.node.op_name, attributes=x.node.attributes, output=x.node.outputs.index(x))
