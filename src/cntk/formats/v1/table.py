"""The table from v1 node types to graphs, and the helpers that its entries share.

An entry takes a node's attributes and its inputs, both as v1 has them: shapes are column-major, axes count from 1 at
the fastest one, and the weights of a product come first. It returns the output, made of the graph's own operations.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from cntk import graph
from cntk.graph import Axis, Variable

type Attrs = Mapping[str, Any]

NODES: dict[str, Callable[..., Variable]] = {}
MOST_AXES = 12
BATCH_ONLY = "__noSequenceAxis"
#: The axis numbers that stand for no single static axis.
AXIS_GROUPS = {0: Axis.all_static_axes(), -1: Axis.all_axes(), -2: Axis("__operandSequenceAxis"), -3: graph.BATCH}


def node[Builder: Callable[..., Variable]](*types: str, **fixed: object) -> Callable[[Builder], Builder]:
    """Enters the decorated `builder(attrs, *inputs)` for these node types, which have the `fixed` attributes too."""

    def enter(builder: Builder) -> Builder:
        NODES.update(dict.fromkeys(types, lambda attrs, *inputs: builder({**attrs, **fixed}, *inputs)))
        return builder

    return enter


def op(op_name: str, *inputs: Variable | float, **attributes: Any) -> Variable:
    dtype = graph.common_dtype(inputs)
    return graph.build(op_name, [graph.as_variable(x, dtype) for x in inputs], attributes).outputs[0]


def reshaped(x: Variable, shape: Sequence[int]) -> Variable:
    """`x` with a row-major `shape`."""
    return x if x.shape == tuple(shape) else op("Reshape", x, newShape=tuple(shape))


def flat(x: Variable) -> Variable:
    return reshaped(x, (math.prod(x.shape),))


def of_rank(x: Variable, rank: int) -> Variable:
    """`x` with at least `rank` axes: in v1, every shape goes on with axes of size 1."""
    if rank > MOST_AXES:
        raise ValueError(f"it has no axis {rank}")
    return x if x.shape == graph.UNKNOWN_SHAPE else reshaped(x, (1,) * (rank - len(x.shape)) + x.shape)


def transposed(x: Variable, order: Sequence[int]) -> Variable:
    """`x` with its axes in the row-major `order`."""
    return op("TransposeAxes", x, axisVec=[Axis(index) for index in reversed(order)])


def axis(number: int) -> Axis:
    return Axis(-number) if number > 0 else AXIS_GROUPS[number]


def dynamic_axes(name: str) -> graph.Axes:
    if name.startswith(BATCH_ONLY):
        return (graph.BATCH,)
    return graph.BATCH, graph.SEQUENCE if name[:1] in ("", "*") else Axis(name)
