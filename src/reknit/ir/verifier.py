"""Checks what the primitives cannot check as they are made: that a whole program is well formed."""

from reknit.ir.nodes import ELEMENTWISE, Node, Program, joint_layout, joint_shape
from reknit.ir.sizes import Layout, product


def _fault(node: Node, position: dict[Node, int]) -> str | None:
    if node.op == "shift":
        return None if [x.type for x in node.args] == [node.type] else "is not tied to a value of its type"
    if any(position[x] >= position[node] for x in node.args):
        return "is on a cycle that no shift closes"
    if node.op in ELEMENTWISE:
        shapes, layouts = ([getattr(x, name) for x in (node, *node.args)] for name in ("shape", "layout"))
        if (joint_shape(shapes), joint_layout(layouts)) != (node.shape, node.layout):
            return "is smaller than an operand"
        if node.op != "copy" and any(x.dtype != node.dtype for x in node.args):
            return "mixes data types"
    if node.op in ("reshape", "transpose") and product(node.shape) != product(node.args[0].shape):
        return "changes the number of elements"
    return None


def verify(program: Program) -> None:
    """Raises a `ValueError` that names the first fault."""
    nodes = program.nodes()
    position, given = {node: i for i, node in enumerate(nodes)}, set(program.inputs)
    for node in nodes:
        fault = "is not among the inputs" if node.op in ("input", "sparse_input") and node not in given else None
        if fault := fault or _fault(node, position):
            raise ValueError(f"{node.origin or node} {fault}")
    for layout in program.layouts(nodes):
        source = program.source(layout)
        if (source is None) != (layout in given):
            raise ValueError(f"the layout #{layout.serial} must be either an input or computed")
        if source and (source.shape != () or source.layout is not layout.batch):
            raise ValueError(f"the layout #{layout.serial} needs one number for each member of its batch")
    seen: set[Layout | Node] = set()
    for x in program.inputs:
        needed = x.layouts() if isinstance(x, Node) else [x.batch] if x.batch else []
        if x in seen or any(layout in given and layout not in seen for layout in needed):
            raise ValueError("an input is repeated, or comes before its layout")
        seen.add(x)
    for storage, x in program.updates.items():
        if x.type != (storage.dtype, storage.shape, None):
            raise ValueError(f"{x.origin or x} does not have the type of the storage that it updates")
