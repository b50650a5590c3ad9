"""A debugger that stops at each node of a model, on the way forward and on the way back."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, TextIO

import numpy as np

from cntk import graph, ops
from cntk.functions import Function, UserFunction
from cntk.variables import Variable

__all__ = ["DEBUG_USAGE", "debug_model"]

DEBUG_USAGE = """\
    n [COUNT]    go on by one node, or by COUNT
    u f, u b     go on until the forward or the backward pass
    u NAME       go on until the node of this name
    u lambda value, node: CONDITION    go on until it holds; NumPy is np
    c            go on to the end
    p            print the value, or its gradient
    d            enter pdb
    q            quit"""

_PROMPT = "[CNTK {}] >>> "
#: Tells whether to stop, from the direction, the value or gradient, and the function or leaf that it belongs to.
_Condition = Callable[[str, Any, Function | Variable], object]


class _Session:
    """The dialogue with the user, which all stops of a model share."""

    def __init__(self, names: set[str], source: TextIO, sink: TextIO, leave: Callable[[int], object]) -> None:
        self.names, self.source, self.sink, self.leave = names, source, sink, leave
        self.direction = ""
        self.stops: _Condition = lambda *_: True

    def say(self, text: str) -> None:
        self.sink.write(text)
        self.sink.flush()

    def reach(self, direction: str, value: Any, part: Function | Variable) -> None:
        if direction != self.direction:
            self.direction = direction
            self.say(f"\n{f' {direction} ':=^80}\n")
        self.say(f"\n{part} with uid '{part.uid}'\n")
        if self.stops(direction, value, part):
            self.stops = self.ask(value, part)

    def ask(self, value: Any, part: Function | Variable) -> _Condition:
        """Serves commands until one says how far to go on."""
        while True:
            self.say(_PROMPT.format(self.direction))
            line = self.source.readline() or "c"  # no more input
            match line.strip()[:1], line.strip()[1:].strip():
                case "c", "":
                    return lambda *_: False
                case "q", "":
                    self.leave(0)
                    return lambda *_: False
                case "n", count if count.isdecimal() or not count:
                    skipped = iter(range(1, int(count or 1)))
                    return functools.partial(lambda skipped, *_: not next(skipped, 0), skipped)
                case "u", goal if condition := self.until(goal):
                    return condition
                case "p", "":
                    self.say(f"{value}\n")
                case "d", "":
                    breakpoint()
                case _:
                    self.say(DEBUG_USAGE + "\n")

    def until(self, goal: str) -> _Condition | None:
        if not goal:
            return None
        if goal in self.names:
            return lambda direction, value, part: part.name == goal
        if "forward".startswith(goal) or "backward".startswith(goal):
            return lambda direction, value, part: direction.startswith(goal)
        if not goal.startswith("lambda"):
            return None
        try:
            holds = eval(goal, {"np": np})  # typed by the user, at a prompt that also offers pdb
        except SyntaxError:
            return None
        return lambda direction, value, part: holds(value, part)


class _DebugNode(UserFunction):
    """Passes its first input on and the gradient back, and shows both to the session as those of `part`."""

    PROMPT_FORWARD, PROMPT_BACKWARD = _PROMPT.format("forward"), _PROMPT.format("backward")

    def __init__(self, inputs: Sequence[Variable], part: Function | Variable, session: _Session) -> None:
        super().__init__(inputs)
        self.part, self.session = part, session

    def infer_outputs(self) -> list[Variable]:
        value = self.inputs[0]
        return [ops.output_variable(value.shape, value.dtype, value.dynamic_axes, value.needs_gradient)]

    def clone(self, cloned_inputs: Sequence[Variable]) -> _DebugNode:  # type: ignore[override]
        return _DebugNode(cloned_inputs, self.part, self.session)

    def forward(self, values: Any, *unused: object) -> tuple[None, Any]:
        value = values[0] if len(self.inputs) > 1 else values
        self.session.reach("forward", value, self.part)
        return None, value

    def backward(self, state: None, gradient: Any, gradients: Any = None) -> Any:  # type: ignore[override]
        self.session.reach("backward", gradient, self.part)
        if gradients:
            gradients[self.inputs[0]] = gradient
        return gradient


def debug_model(
    model: Function,
    in_stream: TextIO | None = None,
    out_stream: TextIO | None = None,
    exit_func: Callable[[int], object] = sys.exit,
) -> Function:
    """A copy of `model`, on the same inputs and parameters, that stops for a command at each node. A block is one node.

    Commands come from `in_stream` and answers go to `out_stream`, by default the standard ones. `help` lists them.
    """
    root = graph.clone(graph.Combine(model.outputs, model.name), "share", {x: x for x in model.arguments})
    names = {part.name for part in graph.search(root, lambda part: True)}
    session = _Session(names, in_stream or sys.stdin, out_stream or sys.stdout, exit_func)

    @functools.cache
    def stop_at(value: Variable) -> Variable:
        if value.is_sparse:
            return value
        # A trainer asks only for the gradients of parameters. Taking those too gets an input's gradient computed.
        extra = model.parameters if value.is_input and value.needs_gradient else ()
        return _DebugNode([value, *extra], value.owner if value.is_output else value, session).output

    for node in graph.nodes_under(root):
        own = len(node.inputs) - len(node.actuals) if isinstance(node, graph.Block) else 0
        node.inputs[own:] = map(stop_at, node.inputs[own:])
    return Function.of(root)
