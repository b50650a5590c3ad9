"""Calls user functions from compiled code."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from cntk.graph import FREE, INFERRED, Context, UserNode, Variable
from cntk.graph.types import fits, is_concrete
from cntk.runtime.batches import Batch, split
from reknit import ir


class Tape:
    """What the user functions of one call returned. A later backward pass replays it, and so calls none twice."""

    def __init__(self, replayed: Tape | None = None) -> None:
        self.results: dict[UserNode, list[tuple[Any, list[Batch]]]] = defaultdict(list)
        self.replayed = replayed
        self.unwound: dict[UserNode, int] = defaultdict(int)

    def record(self, node: UserNode, call: Callable[[], tuple[Any, list[Batch]]]) -> list[Batch]:
        steps = self.results[node]
        steps.append(self.replayed.results[node][len(steps)] if self.replayed else call())
        return steps[-1][1]

    def state(self, node: UserNode) -> Any:
        """The user's state for the next backward call. Time runs the other way, so the last step comes first."""
        self.unwound[node] += 1
        return self.results[node][-self.unwound[node]][0]


tape: ContextVar[Tape] = ContextVar("tape")


def _received(value: Any, type: ir.Type) -> Batch:
    if type.layout is None:
        return Batch(value, value.shape, None)
    if type.layout.batch is None:
        return Batch(value, value.shape[1:], len(value))
    rows = np.concatenate(value) if value else np.empty((0, *(n if isinstance(n, int) else 0 for n in type.shape)))
    return Batch(rows, rows.shape[1:], len(value), np.array([len(x) for x in value], np.int64))


def _output_type(cx: Context, node: UserNode, output: Variable, operands: list[ir.Node], looped: bool) -> ir.Type:
    """With `FREE` for the dimensions that only the call can tell. In a loop, those are an input's."""
    pairs = list(zip(node.inputs, operands))
    layout = next((x.layout for v, x in pairs if v.dynamic_axes == output.dynamic_axes), None) or cx.layout(output)
    shapes = [x.shape for v, x in pairs if v.shape == output.shape] if looped else []
    if looped and not (shapes or is_concrete(output.shape)):
        raise ValueError(f"in a recurrence, an output with free dimensions needs an input of its shape {output.shape}")
    return ir.Type(cx.dtype(output), shapes[0] if shapes else output.shape, layout)


def _host_call(
    function: Callable[..., list[Batch]],
    inputs: list[ir.Node],
    types: list[ir.Type],
    looped: bool,
    rule: ir.HostRule | None = None,
) -> list[ir.Node]:
    """Calls a function of batches. In a loop all results cross as one, so that each is part of every step."""
    joined = looped and len(types) > 1
    sizes = [ir.product(type.shape) for type in types]
    starts = list(itertools.accumulate(sizes, initial=0))

    def call(*values: Any) -> list[Any]:
        results = function(*(_received(value, x.type) for value, x in zip(values, inputs)))
        for result, type in zip(results, types):
            if not fits(result.shape, tuple(n if isinstance(n, int) else FREE for n in type.shape)):
                raise ValueError(f"{label} returned samples of shape {result.shape}, not {type.shape}")
        if joined:
            rows = np.hstack([x.dense().reshape(x.samples, -1) for x in results])
            results = [results[0]._replace(rows=rows)]
        return [x.dense() if x.lengths is None else split(x.dense(), x.lengths) for x in results]

    def parts(whole: ir.Node) -> list[Any]:
        pieces = (ir.slice_axis(whole, 0, start, size) for start, size in zip(starts, sizes))
        return [ir.cast(ir.reshape(x, type.shape), type.dtype) for x, type in zip(pieces, types)]

    def joined_rule(given: list[Any], results: list[ir.Node], operands: list[ir.Node]) -> Sequence[ir.Node | None]:
        assert rule
        return rule(parts(given[0] or ir.full(0, results[0].type)), parts(results[0]), operands)

    label = ir.origin.get()
    if not joined:
        return ir.host_call(call, inputs, types, rule)
    whole = ir.Type(max(type.dtype for type in types), (starts[-1],), types[0].layout)
    return parts(ir.host_call(call, inputs, [whole], rule and joined_rule)[0])


def lower(cx: Context, node: UserNode, operands: list[ir.Node], looped: bool) -> list[ir.Node]:
    """The outputs of a user function. If it is `looped`, it runs once per time step."""
    types = [_output_type(cx, node, output, operands, looped) for output in node.outputs]
    free = [(i, axis) for i, type in enumerate(types) for axis, n in enumerate(type.shape) if n in (FREE, INFERRED)]
    training = cx.training

    def forward(*batches: Batch) -> list[Batch]:
        return tape.get().record(node, lambda: node.function._forward(batches, training))

    def measure(*batches: Batch) -> list[Batch]:
        results = forward(*batches)
        return [Batch(np.array(results[i].shape[axis]), (), None) for i, axis in free]

    def collect(*batches: Batch) -> list[Batch]:
        return tape.get().results[node][-1][1]

    # Results need their room first, so with free dimensions one call computes them and a second hands them over.
    sizes = _host_call(measure, operands, [ir.Type(ir.FLOAT64, ())] * len(free), False) if free else []
    for (i, axis), size in zip(free, sizes):
        shape = types[i].shape
        types[i] = types[i]._replace(shape=(*shape[:axis], ir.Layout(source=size).rows, *shape[axis + 1 :]))
    rule = functools.partial(_gradients, node, looped) if any(x.needs_gradient for x in node.outputs) else None
    return _host_call(collect if free else forward, operands, types, looped, rule)


def _gradients(
    node: UserNode, looped: bool, given: list[ir.Node | None], results: list[ir.Node], operands: list[ir.Node]
) -> Sequence[ir.Node | None]:
    wanted = {variable: x for variable, x in zip(node.inputs, operands) if variable.needs_gradient}
    if not wanted:
        return [None] * len(operands)
    roots = [gradient or ir.full(0, result.type) for gradient, result in zip(given, results)]
    # In a loop, the gradient of an operand that is the same in all steps comes frame by frame, to be summed.
    types = [x.type._replace(layout=results[0].layout) if looped else x.type for x in wanted.values()]

    def backward(*batches: Batch) -> list[Batch]:
        if looped and batches[0].samples > (batches[0].count or 0):
            raise ValueError(f"the gradient of the {node.label} must flow around its recurrence")
        parts = node.function._backward(tape.get().state(node), batches[: len(roots)], list(wanted))
        found = []
        for part, operand in zip(parts, batches[2 * len(roots) :]):
            part = part or operand._replace(rows=np.zeros_like(operand.rows))
            found.append(_per_frame(part, batches[0]) if looped else part)
        return found

    parts = dict(zip(wanted, _host_call(backward, [*roots, *results, *wanted.values()], types, looped)))
    return [parts.pop(variable, None) for variable in node.inputs]


def _per_frame(gradient: Batch, step: Batch) -> Batch:
    rows = gradient.dense()
    if gradient.count is None:
        rows = np.zeros((step.samples, *gradient.shape), rows.dtype)
        rows[:1] = gradient.dense()
    return step._replace(rows=rows, shape=gradient.shape)
