"""Nodes and programs."""

from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from reknit.ir.sizes import Layout, Shape, Size
from reknit.ir.storage import Array, Storage

type DType = np.dtype[Any]
FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)

#: What the user calls the nodes that are being built. Errors and profiles repeat it.
origin: ContextVar[str] = ContextVar("origin", default="")


class Type(NamedTuple):
    """One array of `shape` for each row of `layout`, or a single one if that is None."""

    dtype: DType
    shape: Shape
    layout: Layout | None = None


class Csr(NamedTuple):
    """The argument for a sparse input, with one row per row of its layout. Repeated columns add up."""

    starts: Array  # int32, one more than there are rows
    columns: Array  # int32
    values: Array


class Node:
    """One value. Nodes are compared by identity, and only an open `shift` changes after it is made."""

    __slots__ = ("args", "attrs", "dtype", "layout", "op", "origin", "shape")
    __array_ufunc__ = None  # makes NumPy scalars defer to the operators below

    def __init__(self, op: str, args: Iterable[Node], type: Type, **attrs: Any) -> None:
        self.op, self.args, self.attrs, self.origin = op, tuple(args), attrs, origin.get()
        self.dtype, self.shape, self.layout = type

    @property
    def type(self) -> Type:
        return Type(self.dtype, self.shape, self.layout)

    def with_args(self, args: Iterable[Node]) -> Node:
        node = Node(self.op, args, self.type, **self.attrs)
        node.origin = self.origin
        return node

    def layouts(self) -> Iterator[Layout]:
        """The layouts that must be known before this node can be computed."""
        types = self.attrs.get("types", [self])
        yield from (type.layout for type in types if type.layout)
        dims = [dim for type in types for dim in type.shape]
        for dim in (*dims, self.attrs.get("size"), *self.attrs.get("starts", ())):
            if isinstance(dim, Size):
                yield from dim.layouts()

    def __repr__(self) -> str:
        return f"<{self.op} {self.dtype} {self.shape}>"

    def __neg__(self) -> Node:
        return elementwise("neg", self)

    def __add__(self, other: Operand) -> Node:
        return elementwise("add", self, other)

    def __radd__(self, other: Operand) -> Node:
        return elementwise("add", other, self)

    def __sub__(self, other: Operand) -> Node:
        return elementwise("sub", self, other)

    def __rsub__(self, other: Operand) -> Node:
        return elementwise("sub", other, self)

    def __mul__(self, other: Operand) -> Node:
        return elementwise("mul", self, other)

    def __rmul__(self, other: Operand) -> Node:
        return elementwise("mul", other, self)

    def __truediv__(self, other: Operand) -> Node:
        return elementwise("div", self, other)

    def __rtruediv__(self, other: Operand) -> Node:
        return elementwise("div", other, self)


type Operand = Node | float

UNARY = frozenset(
    {"copy", "neg", "abs", "floor", "sqrt", "exp", "expm1", "log", "log1p", "tanh", "sigmoid"}
    | {"sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "atanh"}
)
COMPARISONS = frozenset({"eq", "ne", "lt", "le"})
ELEMENTWISE = UNARY | COMPARISONS | {"add", "sub", "mul", "div", "pow", "maximum", "minimum", "select", "check"}


def full(value: float, type: Type) -> Node:
    """A literal: the same number everywhere."""
    with np.errstate(over="ignore"):
        return Node("full", (), type, value=float(type.dtype.type(value)))


def joint_layout(layouts: Iterable[Layout | None]) -> Layout | None:
    """The layout that all of these broadcast to: none goes with anything, and a batch with its sequences."""
    joint = None
    for layout in layouts:
        if joint is None or (layout and layout.batch is joint):
            joint = layout
        elif layout not in (None, joint, joint.batch):
            raise ValueError("the operands have different dynamic axes")
    return joint


def joint_shape(shapes: Iterable[Shape]) -> Shape:
    """NumPy's broadcasting. A run-time size broadcasts only with itself and with 1."""
    joint: Shape = ()
    for shape in shapes:
        rank = max(len(joint), len(shape))
        pairs = list(zip((1,) * (rank - len(joint)) + joint, (1,) * (rank - len(shape)) + shape))
        if any(a != b and 1 not in (a, b) for a, b in pairs):
            raise ValueError(f"the shapes {joint} and {shape} do not broadcast")
        joint = tuple(b if a == 1 else a for a, b in pairs)
    return joint


def elementwise(op: str, *operands: Operand, **attrs: Any) -> Node:
    """One of `ELEMENTWISE`, with IEEE semantics. Operands broadcast, and must have one dtype."""
    nodes = [x for x in operands if isinstance(x, Node)]
    dtype = nodes[0].dtype
    if any(x.dtype != dtype for x in nodes):
        raise ValueError("the operands have different data types")
    args = [x if isinstance(x, Node) else full(x, Type(dtype, ())) for x in operands]
    type = Type(dtype, joint_shape(x.shape for x in nodes), joint_layout(x.layout for x in nodes))
    return Node(op, args, type, **attrs)


def postorder[T](roots: Iterable[T], children: Callable[[T], Iterable[T]]) -> list[T]:
    """All that `roots` reach, children first except around a cycle. It uses no recursion."""
    order: list[T] = []
    seen: set[T] = set()
    stack: list[tuple[Any, Iterator[T]]] = [(None, iter(roots))]
    while stack:
        for child in stack[-1][1]:
            if child not in seen:
                seen.add(child)
                stack.append((child, iter(children(child))))
                break
        else:
            order.append(stack.pop()[0])
    return order[:-1]


def cut_order(roots: Iterable[Node], needs: Callable[[Node], Iterable[Node]] = lambda node: node.args) -> list[Node]:
    """All that `roots` reach, in an order where only a shift can come before its operand."""
    reached = postorder(roots, needs)
    return postorder(reached, lambda n: [x for x in needs(n) if n.op != "shift" or x not in n.args])


@dataclass
class Program:
    """One call. It computes `outputs` and `updates` from the old contents of all storage, and then writes the updates.

    `inputs` are the layouts without a source and the input nodes, in the order of the call's arguments; a layout comes
    before all that use it. A layout among the `outputs` yields its lengths, or its batch size.
    """

    inputs: list[Layout | Node]
    outputs: list[Layout | Node]
    updates: dict[Storage, Node] = field(default_factory=dict)
    #: Where a pass has replaced the source of a layout.
    sources: dict[Layout, Node] = field(default_factory=dict)
    #: The indices of outputs that are seldom looked at. A device may give an array-like that is fetched only if used.
    deferred: tuple[int, ...] = ()

    def source(self, layout: Layout) -> Node | None:
        return self.sources.get(layout, layout.source)

    def defining(self, layouts: Iterable[Layout]) -> list[Node]:
        """The nodes from which these layouts are computed."""
        return [node for layout in layouts for x in (layout.batch, layout) if x and (node := self.source(x))]

    def layouts(self, nodes: Iterable[Node]) -> list[Layout]:
        """The layouts that these nodes and the outputs use, each after its batch."""
        used = [*(x for node in nodes for x in node.layouts()), *(x for x in self.outputs if isinstance(x, Layout))]
        return postorder(used, lambda layout: [layout.batch] if layout.batch else [])

    def needs(self, node: Node) -> list[Node]:
        return [*self.defining(node.layouts()), *node.args]

    def roots(self) -> list[Node]:
        sources = self.defining(x for x in self.outputs if isinstance(x, Layout))
        return [*sources, *(x for x in self.outputs if isinstance(x, Node)), *self.updates.values()]

    def nodes(self) -> list[Node]:
        """The live nodes, in `cut_order`."""
        return cut_order(self.roots(), self.needs)
