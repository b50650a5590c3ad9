"""The inference rules that most operations share."""

from collections.abc import Sequence

from cntk.graph.axes import UNKNOWN_AXES, Axes
from cntk.graph.nodes import Node
from cntk.graph.types import FREE, INFERRED, UNKNOWN_SHAPE, DType, Shape
from cntk.graph.variables import Variable


def same_shape(node: Node) -> Shape:
    """The shape of the first operand."""
    return node.inputs[0].shape


def broadcast_shape(node: Node) -> Shape:
    """The shape to which all operands broadcast."""
    return broadcast(node.inputs)


def broadcast(operands: Sequence[Variable]) -> Shape:
    """NumPy's broadcasting, which also fills in the inferred dimensions of parameters.

    An unknown shape is taken to be that of the others, unless they are one number. This is how shapes enter a cycle.
    """
    known = [x for x in operands if x.shape != UNKNOWN_SHAPE]
    rank = max((len(x.shape) for x in known), default=0)
    if len(known) < len(operands) and all(x.shape in ((), (1,)) for x in known):
        return UNKNOWN_SHAPE
    dims = []
    for axis in range(-rank, 0):
        sizes = {x.shape[axis] for x in known if len(x.shape) >= -axis}
        fixed = sizes - {1, INFERRED, FREE}
        if len(fixed) > 1:
            raise RuntimeError(f"the shapes {' and '.join(str(x.shape) for x in known)} do not broadcast")
        dims.append(fixed.pop() if fixed else next(n for n in (FREE, 1, INFERRED) if n in sizes))
    for x in known:
        if INFERRED in x.shape and len(known) == len(operands):
            x.resize(tuple(m if n == INFERRED else n for n, m in zip(x.shape, dims[rank - len(x.shape) :])))
    return tuple(dims)


def joint_axes(node: Node) -> Axes:
    """The dynamic axes of the operands. None go with any, and the batch axis with any sequence axis."""
    given = [x.dynamic_axes for x in node.inputs if x.dynamic_axes]
    known = [axes for axes in given if axes != UNKNOWN_AXES]
    joint = max(known, key=len, default=UNKNOWN_AXES if given else ())
    for axes in known:
        if axes != joint[: len(axes)]:
            raise RuntimeError(f"the dynamic axes {axes} and {joint} do not match")
    return joint


def joint_dtype(node: Node) -> DType | None:
    """The one data type of the operands. Constants adapt to it, and a parameter that has none takes it."""
    operands = [x for x in node.inputs if not x.is_constant] or node.inputs[:1]
    known = {x.dtype for x in operands if x.dtype}
    if len(known) > 1:
        raise ValueError(f"the operands have different data types: {' and '.join(sorted(t.__name__ for t in known))}")
    dtype = known.pop() if known else None
    for x in operands:
        if x.is_parameter:
            x.dtype = dtype
    return dtype
