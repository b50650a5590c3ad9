"""The text that a script's model carries in its file, so that it can be edited again node by node.

It holds the vertices and the groups. The values stay in the graph, where they are found by name.
"""

import json
import zlib
from collections.abc import Mapping
from typing import Any

from cntk import graph
from cntk.graph import Axis, Node, Stored, Variable
from cntk.script.drafts.draft import Draft
from cntk.script.drafts.vertices import PARAMETER, STATISTICS, Vertex

#: The custom attribute of the root that holds the text.
KEY = "scriptDescription"


def _fingerprint(root: Node) -> int:
    """Changes if a program rewires the graph or freezes a parameter, so that the text no longer describes it."""
    nodes = graph.nodes_under(root)[:-1]
    lines = [f"{node.op_name} {node.name} {[x.name for x in node.inputs]}" for node in nodes]
    lines += [f"{x.kind} {x.name} {x.shape}" for x in graph.leaves(root) if x.name]
    return zlib.crc32("\n".join(sorted(set(lines))).encode(errors="replace"))


def _encode(value: Any) -> Any:
    """JSON has lists; it needs help with tuples, axes and the dictionaries that might be taken for them."""
    if isinstance(value, Axis):
        return {"axis": [value.name, value.is_ordered] if value.is_dynamic_axis else [value.index]}
    if isinstance(value, tuple | list):
        items = [_encode(item) for item in value]
        return {"tuple": items} if isinstance(value, tuple) else items
    if isinstance(value, dict):
        return {"dict": [[key, _encode(item)] for key, item in value.items()]}
    return value.item() if hasattr(value, "item") else value


def _decode(tagged: dict[str, Any]) -> Any:
    ((tag, items),) = tagged.items()
    return Axis(*items) if tag == "axis" else {"tuple": tuple, "dict": dict}[tag](items)


def describe(draft: Draft, variables: Mapping[Vertex, Variable], pending: set[Variable], root: Node) -> str:
    entries = []
    for vertex, variable in variables.items():
        attrs = {key: value for key, value in vertex.attrs.items() if key != "value"}
        if vertex.type == PARAMETER:
            attrs = {"shape": variable.shape[::-1], "learningRateMultiplier": attrs.get("learningRateMultiplier", 0)}
        elif vertex.type in STATISTICS:
            attrs = {"hasComputed": variable not in pending}
        entries.append([vertex.name, vertex.type, [x.name for x in vertex.operands], attrs])
    groups = {group: [x.name for x in members] for group, members in draft.groups.items()}
    return json.dumps(_encode([_fingerprint(root), entries, groups]), separators=(",", ":"))


def described(root: Node) -> Draft | None:
    """The draft that a graph was made from, with its present values; or None if it has no true description."""
    if KEY not in root.custom_attributes:
        return None
    fingerprint, entries, groups = json.loads(root.custom_attributes[KEY], object_hook=_decode)
    if fingerprint != _fingerprint(root):
        return None
    values = {x.name: x for x in graph.leaves(root) if isinstance(x, Stored)}
    vertices = {name: Vertex(type, [], attrs, name, loaded=True) for name, type, _, attrs in entries}
    for name, type, operands, attrs in entries:
        vertices[name].operands = [vertices[operand] for operand in operands]
        if type in (PARAMETER, *STATISTICS):
            attrs["value"] = values[name].view()
    members = {group: [vertices[name] for name in names] for group, names in groups.items()}
    return Draft.of(vertices.values(), members, graph.common_dtype(root.outputs))
