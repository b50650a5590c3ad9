"""The operations that give a graph its structure: tuples, blocks, aliases, delays and calls to user code."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

from cntk.graph.axes import UNKNOWN_AXES, Axes
from cntk.graph.counters import new_uid
from cntk.graph.inference import settle
from cntk.graph.nodes import Node, leaves, nodes_under
from cntk.graph.rules import broadcast_shape
from cntk.graph.table import Context, define
from cntk.graph.types import Type
from cntk.graph.variables import Stored, Variable
from reknit import ir


class Combine(Node):
    """A tuple: its outputs are its inputs themselves. So it is only ever the root of a graph."""

    def __init__(self, inputs: Iterable[Variable], name: str = "", uid: str | None = None) -> None:
        super().__init__("Combine", inputs, None, name, uid)

    @property
    def outputs(self) -> list[Variable]:
        return self.inputs

    def copy(self, inputs: list[Variable], counterpart: Callable[[Any], Any]) -> Node:
        return Combine(inputs, self.name)


class Block(Node):
    """A graph that looks like one node. It owns its body, whose placeholders stand for the actual arguments.

    The inputs are the parameters and constants of the body, and then the actual arguments.
    """

    body: Node

    def __init__(
        self,
        body: Node,
        mapping: Sequence[tuple[Variable, Variable]],
        op_name: str,
        name: str = "",
        uid: str | None = None,
    ) -> None:
        arguments, found = [argument for argument, _ in mapping], leaves(body, python_order=False)
        if len(set(arguments)) < len(arguments) or any(x.binding for x in arguments):
            raise ValueError(f"the block '{name or op_name}' maps a placeholder that is already mapped: use a clone")
        for x in (*arguments, *(x for x in found if not isinstance(x, Stored))):
            if not x.is_placeholder or x not in arguments:
                raise ValueError(f"the {x.label} in the block '{name or op_name}' must be a placeholder, and be mapped")
        inputs = [*(x for x in found if isinstance(x, Stored)), *(actual for _, actual in mapping)]
        super().__init__(op_name, inputs, None, name, uid or new_uid("Block"))
        self.enclose(body, arguments)
        for node in nodes_under(body):
            node.within = f"{op_name} '{name}'" if name else op_name
        self.add_outputs(len(body.outputs))
        try:
            settle([*arguments, *self.outputs], fixed=set(self.actuals))
        except Exception:
            for argument in arguments:
                argument.binding = None
            raise

    def enclose(self, body: Node, arguments: list[Variable]) -> None:
        """Takes `body`, and binds its `arguments` to the last inputs."""
        self.body, self.arguments = body, arguments
        for index, argument in enumerate(arguments, -len(arguments)):
            argument.binding = self, index

    @property
    def actuals(self) -> list[Variable]:
        return self.inputs[len(self.inputs) - len(self.arguments) :]

    def copy(self, inputs: list[Variable], counterpart: Callable[[Any], Any]) -> Node:
        twin = Block.__new__(Block)
        Node.__init__(twin, self.op_name, inputs, self.attributes, self.name, new_uid("Block"))
        twin.enclose(counterpart(self.body), [counterpart(argument) for argument in self.arguments])
        return twin


class UserCode(Protocol):
    """The part of `UserFunction` that the graph and the runtime call."""

    node: Node

    @property
    def op_name(self) -> str: ...
    def infer_outputs(self) -> Sequence[Variable]: ...
    def serialize(self) -> dict[str, Any]: ...
    def clone(self, cloned_inputs: Sequence[Variable]) -> Any: ...
    def _forward(self, batches: Sequence[Any], training: bool) -> tuple[Any, list[Any]]: ...
    def _backward(self, state: Any, batches: Sequence[Any], wanted: list[Variable]) -> list[Any]: ...


class UserNode(Node):
    """A call to a user's Python code."""

    def __init__(
        self, function: UserCode, inputs: Iterable[Variable], attributes: dict[str, Any] | None, name: str
    ) -> None:
        super().__init__("UserFunction", inputs, attributes, name, new_uid("UserDefinedFunction"))
        self.function = function

    @property
    def outputs(self) -> list[Variable]:
        # Not before they are needed, since `infer_outputs` may use all that the user's constructor sets.
        if not self._outputs:
            declared = self.function.infer_outputs()
            self.op_name = self.function.op_name
            self.adopt([Variable.make("Output", *x.inferred, name=x.name) for x in declared])
        return self._outputs

    def infer(self) -> list[Type]:
        return [x.inferred for x in self.function.infer_outputs()]

    def copy(self, inputs: list[Variable], counterpart: Callable[[Any], Any]) -> Node:
        twin: Node = self.function.clone(inputs).node
        twin.op_name = self.op_name
        return twin

    def serialize(self) -> dict[str, Any]:
        """What a model file holds of this node."""
        cls, state = type(self.function), self.function.serialize()
        return {"class": cls.__name__, "module": cls.__module__, "op_name": self.op_name, "state": state, "version": 1}


@define("NoOp")
def _alias(cx: Context, node: Node, x: ir.Node) -> ir.Node:
    return x


def _delayed_axes(node: Node) -> Axes:
    axes = node.inputs[0].dynamic_axes
    if axes != UNKNOWN_AXES and len(axes) != 2:
        raise RuntimeError("it needs a sequence, such as one computed from a sequence.input_variable")
    if node.attributes["offset"] < 1:
        raise ValueError("the time step must be at least 1")
    return axes


@define("PastValue", broadcast_shape, axes=_delayed_axes, attributes=["offset"], delay=1)
@define("FutureValue", broadcast_shape, axes=_delayed_axes, attributes=["offset"], delay=-1)
def _delay(cx: Context, node: Node, x: ir.Node, initial: ir.Node) -> ir.Node:
    return cx.delay(node, x, initial, node.delay * node.attributes["offset"])
