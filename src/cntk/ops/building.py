"""How the public operations make nodes."""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, SupportsIndex

from cntk import graph
from cntk.functions import Function
from cntk.graph import Axis, OperandLike, Variable

type AxisLike = SupportsIndex | Axis
#: As a seed: take the next one of the process.
AUTO_SEED = 2**64 - 3


def variables(operands: Sequence[OperandLike]) -> list[Variable]:
    """The operands as variables. Numbers and arrays take the data type of the others."""
    dtype = graph.common_dtype(operands)
    return [graph.as_variable(x, dtype) for x in operands]


def unfolded(operands: Sequence[Any]) -> list[Any]:
    """Operands given one by one or as one list, with each function replaced by all of its outputs."""
    if len(operands) == 1 and isinstance(operands[0], list | tuple):
        operands = operands[0]
    return [output for x in operands for output in (x.outputs if isinstance(x, Function) else [x])]


def apply(op_name: str, /, *operands: OperandLike, name: str = "", **attributes: Any) -> Function:
    """One operation of the table."""
    return Function.of(graph.build(op_name, variables(operands), attributes, name))


def across_axes(op_name: str, /, *operands: OperandLike, name: str = "", **attributes: Any) -> Function:
    """`apply`, where what has only the batch axis is first repeated along the others' sequences, as files need it."""
    inputs = variables(operands)
    sequence = next((x for x in inputs if len(x.dynamic_axes) == 2), None)
    if sequence:
        repeated = [
            apply("ReconcileDynamicAxis", x, sequence) if x.dynamic_axes == (graph.BATCH,) else x for x in inputs
        ]
        return apply(op_name, *repeated, name=name, **attributes)
    return apply(op_name, *inputs, name=name, **attributes)


def block(
    op_name: str, formula: Callable[..., Function], /, *operands: OperandLike, name: str = "", **attributes: Any
) -> Function:
    """`formula(*operands)`, shown as one node. The formula gets placeholders, which know only their data type."""
    actuals = variables(operands)
    arguments = [Variable.make("Placeholder", dtype=x.dtype) for x in actuals]
    node = graph.Block(formula(*arguments).node, list(zip(arguments, actuals)), op_name, name)
    node.attributes = attributes
    return Function.of(node)


def as_axis(axis: AxisLike | None) -> Axis:
    """None stands for all static axes."""
    return Axis.all_static_axes() if axis is None else axis if isinstance(axis, Axis) else Axis(operator.index(axis))


def as_list(values: Any) -> list[Any]:
    return list(values) if isinstance(values, Iterable) else [values]


def integers(values: SupportsIndex | Iterable[SupportsIndex]) -> list[int]:
    return [operator.index(n) for n in as_list(values)]


def known_shape(x: OperandLike, operation: str) -> graph.Shape:
    shape = graph.as_variable(x).shape
    if shape == graph.UNKNOWN_SHAPE:
        raise ValueError(f"{operation} needs an operand whose shape is known")
    return shape


def chosen_seed(seed: int | None) -> int:
    if seed is None or seed == AUTO_SEED:
        return graph.next_seed()
    if seed < 0:
        raise ValueError(f"a seed cannot be negative, but is {seed}")
    return operator.index(seed)
