"""Programs as text."""

from typing import Any

from reknit.ir.nodes import Node, Program
from reknit.ir.sizes import Layout
from reknit.ir.storage import Storage


def type_text(node: Node) -> str:
    dims = (f"#{node.layout.serial}", *node.shape) if node.layout else node.shape
    return f"f{8 * node.dtype.itemsize}[{', '.join(map(str, dims))}]"


def program_text(program: Program) -> str:
    """One line for each node. `#3` is a layout, and `@0` a storage."""
    names: dict[Any, str] = {}

    def name(x: Any) -> str:
        if isinstance(x, Layout):
            return f"#{x.serial}"
        if isinstance(x, Node | Storage) or type(x) is object:
            return names.setdefault(x, f"{'%' if isinstance(x, Node) else '@'}{len(names)}")
        return getattr(x, "__name__", None) or repr(x)

    nodes = program.nodes()
    lines = [f"inputs {', '.join(map(name, program.inputs))}"]
    for node in nodes:
        parts = [*map(name, node.args), *(f"{key}={name(x)}" for key, x in node.attrs.items())]
        lines.append(f"{name(node)}: {type_text(node)} = {node.op}({', '.join(parts)})  {node.origin}".rstrip())
    lines += [f"{name(x)} from {name(source)}" for x in program.layouts(nodes) if (source := program.source(x))]
    lines += [f"{name(storage)} <- {name(x)}" for storage, x in program.updates.items()]
    return "\n".join([*lines, f"outputs {', '.join(map(name, program.outputs))}"])
