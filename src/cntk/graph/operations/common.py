"""What the families of operations share.

Attributes are those of CNTK's model files. Shapes among them are row-major and static axes count as in NumPy, but
lists with one entry per axis start with the last axis.
"""

from collections.abc import Callable, Sequence
from typing import Any

from cntk.graph.axes import END_INDEX, Axes, Axis
from cntk.graph.nodes import Node
from cntk.graph.table import define
from cntk.graph.types import FREE, INFERRED, Shape
from reknit import ir

_OPEN_SIZES = {INFERRED: ir.Layout().rows, FREE: ir.Layout().rows}


def stand_in(shape: Shape) -> ir.Node:
    """A value of `shape`, with run-time sizes for its inferred and free dimensions."""
    return ir.full(0, ir.Type(ir.FLOAT32, tuple(_OPEN_SIZES.get(n, n) for n in shape)))


def declared(shape: ir.Shape) -> Shape:
    """The reverse of `stand_in`, for a shape that was computed from one."""
    inferred = set(_OPEN_SIZES[INFERRED].layouts())
    return tuple(n if isinstance(n, int) else INFERRED if inferred & set(n.layouts()) else FREE for n in shape)


def traced(formula: Callable[..., ir.Node]) -> Callable[[Node], Shape]:
    """The shape rule that follows from `formula(node, *operands)`."""
    return lambda node: declared(formula(node, *(stand_in(x.shape) for x in node.inputs)).shape)


def define_formula[Formula: Callable[..., ir.Node]](name: str, **rules: Any) -> Callable[[Formula], Formula]:
    """Defines an operation by `formula(node, *operands)`, which is its lowering and, by default, its shape rule."""

    def enter(formula: Formula) -> Formula:
        define(name, **{"shape": traced(formula), **rules})(lambda cx, node, *xs: formula(node, *xs))
        return formula

    return enter


def scalar_shape(node: Node) -> Shape:
    return ()


def no_axes(node: Node) -> Axes:
    return ()


def axes_of(operand: int) -> Callable[[Node], Axes]:
    return lambda node: node.inputs[operand].dynamic_axes


def axis_index(axis: Axis, rank: int) -> int:
    """The position of a static axis in a shape. It is negative if it lies before the shape, where sizes are 1."""
    index = axis.static_axis_index()
    if index >= rank and index != END_INDEX:
        raise ValueError(f"an operand of rank {rank} has no axis {index}")
    return -1 if index == END_INDEX else index + rank if index < 0 else index


def existing_axis(axis: Axis, rank: int) -> int:
    index = axis_index(axis, rank)
    if index < 0:
        raise ValueError(f"an operand of rank {rank} has no axis {axis.index}")
    return index


def listed(node: Node, key: str, default: Any = None) -> list[Any]:
    """An attribute that is stored as one value under `key`, or as several under `keyVec`."""
    return list(node.attributes.get(f"{key}Vec") or [node.attributes.get(key, default)])


def with_size(node: Node, x: ir.Node, axis: int, size: ir.Dim) -> ir.Node:
    """`x`, whose `axis` must have `size`. If either is known only at run time, the call checks that."""
    if x.shape[axis] == size:
        return x
    if isinstance(size, int) and isinstance(x.shape[axis], int):
        raise ValueError(f"an axis of size {x.shape[axis]} stands where one of size {size} is needed")
    same = ir.elementwise("eq", ir.size_value(x.shape[axis], x.dtype), ir.size_value(size, x.dtype))
    return ir.check(ir.slice_axis(x, axis, 0, size), same, f"{node.label}: a free dimension has the wrong size")


def matched(node: Node, operands: Sequence[ir.Node], apart: int | None = None) -> list[ir.Node]:
    """The operands, with equal sizes wherever they must broadcast. `apart`, counted from the end, is left alone."""
    operands = list(operands)
    for axis in range(-max(len(x.shape) for x in operands), 0):
        wide = [i for i, x in enumerate(operands) if axis != apart and len(x.shape) >= -axis and x.shape[axis] != 1]
        sizes = sorted((operands[i].shape[axis] for i in wide), key=lambda n: isinstance(n, ir.Size))
        for i in wide:
            operands[i] = with_size(node, operands[i], len(operands[i].shape) + axis, sizes[0])
    return operands


def flat(x: ir.Node) -> ir.Node:
    return ir.reshape(x, [ir.product(x.shape)])


def with_rank(x: ir.Node, rank: int) -> ir.Node:
    return ir.reshape(x, (1,) * (rank - len(x.shape)) + x.shape)


def move_axis(x: ir.Node, source: int, target: int) -> ir.Node:
    order = list(range(len(x.shape)))
    order.insert(target % len(order), order.pop(source))
    return ir.transpose(x, order)


def numbering(shape: ir.Shape, dtype: ir.DType) -> ir.Node:
    """0, 1, 2 ... in row-major order over `shape`."""
    return ir.reshape(ir.iota(ir.product(shape), dtype), shape)


def total(x: ir.Node) -> ir.Node:
    """The sum over all static and dynamic axes."""
    return ir.reshape(ir.reduce_rows("sum", ir.reduce("sum", x, range(len(x.shape))), None), ())


def less(a: ir.Operand, b: ir.Operand) -> ir.Node:
    return ir.elementwise("lt", a, b)


def at_most(a: ir.Operand, b: ir.Operand) -> ir.Node:
    return ir.elementwise("le", a, b)


def equal(a: ir.Operand, b: ir.Operand) -> ir.Node:
    return ir.elementwise("eq", a, b)


def maximum(a: ir.Operand, b: ir.Operand) -> ir.Node:
    return ir.elementwise("maximum", a, b)


def per_sequence(function: Callable[..., ir.Array]) -> Callable[..., list[Any]]:
    """Makes a host function of one that works on arrays with any leading axes."""
    return lambda *values: [list(map(function, *values)) if isinstance(values[0], list) else function(*values)]
