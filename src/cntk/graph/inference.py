"""Spreads shapes, data types and dynamic axes through a graph."""

from collections.abc import Container, Iterable

from cntk.graph.axes import UNKNOWN_AXES
from cntk.graph.nodes import Node, link, resolved, sources
from cntk.graph.types import UNKNOWN_SHAPE, Type
from cntk.graph.variables import Variable
from reknit import ir
from reknit.passes.loops import components

_MOST_PASSES = 128
#: How many of the model's inputs an error names.
_MOST_INPUTS = 4


def explained(error: Exception, node: Node) -> Exception:
    """An error of the same class that says where in the user's model it arose."""
    kind = RuntimeError if isinstance(error, RuntimeError) else ValueError
    operands = [resolved(x) for x in node.inputs]
    inputs = [x for x in ir.postorder(operands, sources) if x.is_input and x not in operands]
    origin = f" (from the {' and the '.join(x.label for x in inputs[:_MOST_INPUTS])})" if inputs else ""
    return kind(f"{node.label} of {', '.join(map(repr, operands)) or 'no operands'}{origin}: {error}")


def learn(variable: Variable, new: Type) -> bool:
    """Updates a variable with what is known in `new`, and tells whether that changed it."""
    old = variable.inferred
    merged = new._replace(
        shape=old.shape if new.shape == UNKNOWN_SHAPE else new.shape,
        dtype=new.dtype or old.dtype,
        dynamic_axes=old.dynamic_axes if new.dynamic_axes == UNKNOWN_AXES else new.dynamic_axes,
    )
    variable.retype(merged)
    return merged != old


def infer_node(node: Node) -> bool:
    """Updates the outputs of one node, and tells whether any changed."""
    try:
        types = node.infer()
    except (ValueError, RuntimeError) as error:
        raise explained(error, node) from None
    changes = [learn(output, type) for output, type in zip(node.outputs, types, strict=True)]
    return any(changes)


def _infer(variable: Variable) -> bool:
    if linked := link(variable):
        return learn(variable, linked.inferred)
    return infer_node(variable.node) if variable.node else False


def is_cycle(component: list[Variable]) -> bool:
    return len(component) > 1 or component[0] in sources(component[0])


def is_delayed(variable: Variable) -> bool:
    return bool(variable.node and variable.node.delay)


def cycle_order(cycle: list[Variable]) -> list[Variable]:
    """The members of a cycle in the order of one time step, in which a delay needs only its initial state."""
    inside = set(cycle)
    return ir.postorder(cycle, lambda v: [x for x in sources(v)[is_delayed(v) :] if x in inside])


def _settle_cycle(cycle: list[Variable]) -> None:
    order, inside = cycle_order(cycle), set(cycle)
    outside = [x for variable in cycle for x in sources(variable) if x not in inside]
    for _ in range(_MOST_PASSES):
        changes = [_infer(variable) for variable in order]
        if not any(changes) and all(x.shape != UNKNOWN_SHAPE for x in outside):
            # Nothing more will come from outside, so a state that is still open is like its initial value.
            for state in filter(is_delayed, order):
                initial = sources(state)[1]
                shape = initial.shape if state.shape == UNKNOWN_SHAPE else state.shape
                changes.append(learn(state, state.inferred._replace(shape=shape, dtype=state.dtype or initial.dtype)))
        if not any(changes):
            return
    raise ValueError(f"the shape of the recurrence through the {order[0].label} keeps changing")


def settle(roots: Iterable[Variable], fixed: Container[Variable] = ()) -> None:
    """Infers all that `roots` depend on other than through `fixed`. An error leaves every variable as it was."""
    parts = components(roots, lambda variable: [] if variable in fixed else sources(variable))
    before = [(variable, variable.inferred) for part in parts for variable in part]
    try:
        for part in parts:
            if part[0] in fixed:
                continue
            if is_cycle(part):
                _settle_cycle(part)
            else:
                _infer(part[0])
    except Exception:
        for variable, type in before:
            variable.retype(type)
        raise
