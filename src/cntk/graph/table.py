"""The one table of operations, and the nodes that are built from it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from cntk.graph.axes import UNKNOWN_AXES, Axes
from cntk.graph.inference import infer_node
from cntk.graph.nodes import Node
from cntk.graph.rules import joint_axes, joint_dtype, same_shape
from cntk.graph.types import UNKNOWN_SHAPE, DType, Shape, Type
from cntk.graph.variables import Variable
from reknit import ir


class Context(Protocol):
    """What a lowering may ask of the program that is being built."""

    #: Whether dropout is on and batch normalization updates its statistics.
    training: bool
    #: The batch layout of the inputs, if any has one.
    batch: ir.Layout | None
    #: For lowerings to remember what they have built.
    shared: dict[Any, Any]

    def dtype(self, variable: Variable) -> ir.DType:
        """The type in which a variable is computed."""

    def layout(self, variable: Variable) -> ir.Layout | None:
        """The layout of a variable that is already lowered, or else of the inputs with its dynamic axes."""

    def align(self, x: ir.Node, layout: ir.Layout | None) -> ir.Node:
        """`x` on a layout with the same lengths, which the call checks. What broadcasts to it stays as it is."""

    def count_draws(self, node: Node, more: int) -> ir.Node:
        """The node's count of draws before this call, which adds `more` to it."""

    def random(self, node: Node, type: ir.Type, draw: int = 0) -> ir.Node:
        """Uniform numbers in (0, 1), new in each call, and independent for each `draw`."""

    def assign(self, variable: Variable, value: ir.Node) -> None:
        """Writes to a parameter or constant at the end of the call."""

    def delay(self, node: Node, x: ir.Node, initial: ir.Node, offset: int) -> ir.Node:
        """`x[t - offset]`, with `initial` or the carried state where the sequence has no such frame."""


@dataclass(frozen=True)
class Operation:
    """All that is known of one of CNTK's operations. See `define`."""

    lower: Callable[..., ir.Node | Sequence[ir.Node]]
    shape: Callable[[Node], Shape | list[Shape]]
    axes: Callable[[Node], Axes]
    dtype: Callable[[Node], DType | None]
    sparse: Callable[[Node], bool]
    attributes: tuple[str, ...]
    outputs: int | Callable[[Node], int]
    partial: bool
    cast: bool
    delay: int


OPERATIONS: dict[str, Operation] = {}


def define[Lower: Callable[..., ir.Node | Sequence[ir.Node]]](
    name: str,
    shape: Callable[[Node], Shape | list[Shape]] = same_shape,
    *,
    axes: Callable[[Node], Axes] = joint_axes,
    dtype: Callable[[Node], DType | None] = joint_dtype,
    sparse: Callable[[Node], bool] = lambda node: False,
    attributes: Iterable[str] = (),
    outputs: int | Callable[[Node], int] = 1,
    partial: bool = False,
    cast: bool = True,
    delay: int = 0,
) -> Callable[[Lower], Lower]:
    """Enters the decorated `lower(context, node, *operands)` in the table, under CNTK's `name` for it.

    `shape` runs once the shapes of all operands are known or, if `partial`, once one is and the dynamic axes are.
    `attributes` are those that a node must have. With `cast`, operands reach the lowering in the output's type.
    """

    def enter(lower: Lower) -> Lower:
        OPERATIONS[name] = Operation(
            lower, shape, axes, dtype, sparse, tuple(attributes), outputs, partial, cast, delay
        )
        return lower

    return enter


class Primitive(Node):
    """A node whose operation is in the table."""

    def __init__(
        self, op_name: str, inputs: Iterable[Variable], attributes: Mapping[str, Any] | None, name: str, uid: str | None
    ) -> None:
        if op_name not in OPERATIONS:
            raise ValueError(f"the operation '{op_name}' is not supported")
        super().__init__(op_name, inputs, attributes, name, uid)
        self.delay = self.operation.delay

    @property
    def operation(self) -> Operation:
        return OPERATIONS[self.op_name]

    def infer(self) -> list[Type]:
        operation = self.operation
        axes, dtype = tuple(operation.axes(self)), operation.dtype(self)
        known = [x.shape != UNKNOWN_SHAPE for x in self.inputs]
        ready = all(known) or (operation.partial and any(known) and axes != UNKNOWN_AXES)
        shape = operation.shape(self) if ready else UNKNOWN_SHAPE
        shapes = shape if isinstance(shape, list) else [shape] * len(self.outputs)
        needs_gradient = any(x.needs_gradient for x in self.inputs)
        return [Type(dims, dtype, axes, needs_gradient, operation.sparse(self)) for dims in shapes]

    def copy(self, inputs: list[Variable], counterpart: Callable[[Any], Any]) -> Node:
        twin = Primitive(self.op_name, inputs, self.attributes, self.name, None)
        if "draws" in vars(self):
            twin.draws.write(self.draws.read())
        return twin


def build(
    op_name: str,
    inputs: Iterable[Variable],
    attributes: Mapping[str, Any] | None = None,
    name: str = "",
    uid: str | None = None,
) -> Node:
    """A new node, with its outputs inferred."""
    node = Primitive(op_name, inputs, attributes, name, uid)
    if missing := [key for key in node.operation.attributes if key not in node.attributes]:
        raise ValueError(f"the {node.label} lacks the attributes {', '.join(missing)}")
    count = node.operation.outputs
    node.add_outputs(count if isinstance(count, int) else count(node))
    infer_node(node)
    return node
