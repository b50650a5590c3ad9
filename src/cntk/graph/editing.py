"""Copies graphs, and replaces their placeholders."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

from cntk.graph.axes import UNKNOWN_AXES
from cntk.graph.counters import edits
from cntk.graph.inference import settle
from cntk.graph.nodes import Node, nodes_under
from cntk.graph.operations.structural import Block, Combine
from cntk.graph.types import INFERRED, UNKNOWN_SHAPE, Type
from cntk.graph.variables import Stored, Variable
from reknit import ir

type Method = Literal["share", "clone", "freeze"]


def _rewire(nodes: list[Node], mapping: Mapping[Variable, Variable]) -> None:
    for node in nodes:
        node.inputs = [mapping.get(x, x) for x in node.inputs]


def _all_outputs(nodes: list[Node]) -> list[Variable]:
    return [x for node in nodes for x in (*node.outputs, *(node.arguments if isinstance(node, Block) else ()))]


class _Sealed:
    """The outputs of sealed nodes. Walks stop there, or else stacking recurrences would take quadratic time."""

    def __contains__(self, variable: object) -> bool:
        return isinstance(variable, Variable) and variable.node is not None and variable.node.sealed


def placeholders(root: Node) -> list[Variable]:
    nodes = nodes_under(root, stop=_Sealed())
    return list(dict.fromkeys(x for node in nodes for x in node.inputs if x.is_placeholder))


def refresh(roots: Iterable[Variable]) -> None:
    """Infers anew what was built on a function before that function's placeholders were replaced."""
    settle(roots, fixed=_Sealed())


def _seal(root: Node) -> None:
    nodes = nodes_under(root, stop=_Sealed())
    variables = [x for node in nodes for x in (*node.inputs, *node.outputs)]
    if not any(x.is_placeholder or x.shape == UNKNOWN_SHAPE or INFERRED in x.shape for x in variables):
        for node in nodes:
            node.sealed = True


def replace_placeholders(root: Node, mapping: Mapping[Variable, Variable]) -> None:
    """Replaces placeholders in place. A replacement that depends on its placeholder closes a cycle."""
    nodes, present = nodes_under(root, stop=_Sealed()), set(placeholders(root))
    for placeholder in mapping:
        if placeholder not in present:
            raise ValueError(f"the {placeholder.label} is not a placeholder of this function")
    wiring, types = [node.inputs for node in nodes], [x.inferred for x in mapping.values()]
    _rewire(nodes, mapping)
    for placeholder, x in mapping.items():
        if x.shape == UNKNOWN_SHAPE:
            x.shape = placeholder.shape
        if x.dynamic_axes == UNKNOWN_AXES:
            x.dynamic_axes = placeholder.dynamic_axes
    edits.wiring += 1
    try:
        refresh(_all_outputs(nodes))
    except Exception:
        for node, inputs in zip(nodes, wiring):
            node.inputs = inputs
        for x, type in zip(mapping.values(), types):
            x.retype(type)
        raise
    _seal(root)


def _blank_like(variable: Variable) -> Variable:
    return Variable.make(variable.kind, *variable.inferred, name=variable.name)


def _copy_nodes(nodes: list[Node], twins: dict[Any, Any]) -> list[Node]:
    """Copies `nodes` onto the `twins` of their inputs, and enters the copies there."""
    outputs = {node: [_blank_like(x) for x in node.outputs] for node in nodes if not isinstance(node, Combine)}
    for node, fresh in outputs.items():
        for old, new in zip(node.outputs, fresh):
            twins.setdefault(old, new)
        if isinstance(node, Block):
            twins.update({argument: _blank_like(argument) for argument in node.arguments})
    for node in nodes:
        twin = twins[node] = node.copy([twins.get(x, x) for x in node.inputs], twins.__getitem__)
        twin.custom_attributes, twin.within = dict(node.custom_attributes), node.within
        twin.adopt(outputs.get(node, []))
    return [twins[node] for node in nodes]


def _pass_in(block: Block) -> None:
    """Where a parameter of the body was replaced by something computed, makes that an argument."""
    captured = block.inputs[: len(block.inputs) - len(block.arguments)]
    passed = {x: Variable.make("Placeholder", *x.inferred) for x in captured if not isinstance(x, Stored)}
    if passed:
        _rewire(nodes_under(block.body, stop=passed), passed)
        block.inputs = [*(x for x in captured if x not in passed), *block.actuals, *passed]
        block.enclose(block.body, [*block.arguments, *passed.values()])


def _needs(variable: Variable) -> list[Variable]:
    return variable.node.inputs if variable.node else []


def _entangled(substitutions: Mapping[Variable, Variable], copied: set[Variable]) -> set[Variable]:
    """The replacements, and their parts, that are computed from something that is being copied."""
    found: set[Variable] = set()
    for old, new in substitutions.items():
        parts = ir.postorder([new], lambda x: [] if x in copied else _needs(x))
        shared = [x for x in parts if x in copied]
        if old in ir.postorder(shared, _needs):
            continue  # the copy would be computed from itself
        users: dict[Variable, list[Variable]] = {x: [] for x in parts}
        for x in parts:
            for operand in () if x in copied else _needs(x):
                users[operand].append(x)
        found.update(ir.postorder(shared, users.__getitem__))
    return found


def clone(root: Node, method: Method, substitutions: Mapping[Variable, Variable], follow: bool = False) -> Node:
    """A copy of the graph under `root`, with new inputs and placeholders, and with `substitutions` in their places.

    With `follow`, a replacement that is computed from a copied variable is computed from its copy instead.
    """
    if not isinstance(root, Combine) and any(x in substitutions for x in root.outputs):
        outputs = clone(Combine(root.outputs), method, substitutions, follow).outputs
        owner = outputs[0].node
        return owner if owner and owner.outputs == outputs else Combine(outputs, root.name)
    nodes = nodes_under(root, into_blocks=True, stop=substitutions)
    twins: dict[Any, Any] = {}
    for x in (x for node in nodes for x in node.inputs):
        if x.node or x in twins or x in substitutions:
            continue
        if not isinstance(x, Stored):
            twins[x] = _blank_like(x)
        elif method != "share":
            twins[x] = x.duplicate(frozen=method == "freeze")

    copied = {*twins, *_all_outputs(nodes)}.difference(substitutions) if follow else set()
    entangled = _entangled(substitutions, copied) if follow else set()
    # Until their own copies exist, placeholders stand in for the entangled replacements.
    stand_ins = {x: Variable.make("Placeholder", *x.inferred) for x in substitutions.values() if x in entangled}
    twins.update({old: stand_ins.get(new, new) for old, new in substitutions.items()})
    copies = _copy_nodes(nodes, twins)
    result: Node = twins[root]
    if stand_ins:
        twins = {x: twins[x] for x in entangled & copied}
        outside = {x for part in entangled for x in _needs(part) if x not in entangled} | copied
        tangle = nodes_under(Combine(stand_ins), into_blocks=True, stop=outside)[:-1]
        copies += _copy_nodes(tangle, twins)
        _rewire(copies, {stand_in: twins[x] for x, stand_in in stand_ins.items()})
    for node in copies:
        if isinstance(node, Block):
            _pass_in(node)

    computed = _all_outputs([node for node in copies if not isinstance(node, Combine)])
    if any(old.inferred != new.inferred for old, new in substitutions.items()):
        for x in computed:
            x.retype(Type())
    settle(computed, fixed={x for node in copies for x in node.inputs if not isinstance(x, Stored)} - set(computed))
    return result
