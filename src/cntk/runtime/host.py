"""Calls user functions from compiled code."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from cntk.graph import Context, UserNode, Variable
from cntk.graph.types import is_concrete
from cntk.runtime.batches import Batch, split
from reknit import ir


class Tape:
    """What the user functions of one call returned. A later backward pass replays it, and so calls none twice."""

    def __init__(self, replayed: Tape | None = None) -> None:
        self.results: dict[UserNode, list[tuple[Any, list[Any]]]] = defaultdict(list)
        self.replayed = replayed
        self.unwound: dict[UserNode, int] = defaultdict(int)

    def record(self, node: UserNode, call: Callable[[], tuple[Any, list[Any]]]) -> list[Any]:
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


def _returned(batch: Batch) -> Any:
    rows = batch.dense().copy()  # the tape outlives whatever the user does to the array
    return rows if batch.lengths is None else split(rows, batch.lengths)


def _output_type(cx: Context, node: UserNode, output: Variable, operands: list[ir.Node]) -> ir.Type:
    pairs = list(zip(node.inputs, operands))
    layout = next((x.layout for v, x in pairs if v.dynamic_axes == output.dynamic_axes), None) or cx.layout(output)
    if is_concrete(output.shape):
        return ir.Type(cx.dtype(output), output.shape, layout)
    shape = next((x.shape for v, x in pairs if v.shape == output.shape), None)
    if shape is None:
        raise ValueError(f"an output with free dimensions needs an input of the same shape, {output.shape}")
    return ir.Type(cx.dtype(output), shape, layout)


def lower(cx: Context, node: UserNode, operands: list[ir.Node], looped: bool) -> list[ir.Node]:
    """The outputs of a user function. If it is `looped`, it runs once per time step."""
    types = [_output_type(cx, node, output, operands) for output in node.outputs]
    training = cx.training

    def forward(*values: Any) -> list[Any]:
        def call() -> tuple[Any, list[Any]]:
            state, results = node.function._forward([_received(v, x.type) for v, x in zip(values, operands)], training)
            return state, [_returned(result) for result in results]

        return tape.get().record(node, call)

    rule = functools.partial(_gradients, node, looped) if any(x.needs_gradient for x in node.outputs) else None
    return ir.host_call(forward, operands, types, rule)


def _gradients(
    node: UserNode, looped: bool, given: list[ir.Node | None], results: list[ir.Node], operands: list[ir.Node]
) -> Sequence[ir.Node | None]:
    wanted = {variable: x for variable, x in zip(node.inputs, operands) if variable.needs_gradient}
    if not wanted:
        return [None] * len(operands)
    roots = [gradient or ir.full(0, result.type) for gradient, result in zip(given, results)]
    # In a loop, the gradient of an operand that is the same in all steps comes frame by frame, to be summed.
    types = [x.type._replace(layout=results[0].layout) if looped else x.type for x in wanted.values()]

    def backward(*values: Any) -> list[Any]:
        batches = [_received(value, x.type) for value, x in zip(values, (*roots, *results, *wanted.values()))]
        if looped and batches[0].samples > (batches[0].count or 0):
            raise ValueError(f"the gradient of the {node.label} must flow around its recurrence")
        parts = node.function._backward(tape.get().state(node), batches[: len(roots)], list(wanted))
        found = []
        for part, operand in zip(parts, batches[2 * len(roots) :]):
            part = part or operand._replace(rows=np.zeros_like(operand.rows))
            found.append(_returned(_per_frame(part, batches[0]) if looped else part))
        return found

    parts = dict(zip(wanted, ir.host_call(backward, [*roots, *results, *wanted.values()], types)))
    return [parts.pop(variable, None) for variable in node.inputs]


def _per_frame(gradient: Batch, step: Batch) -> Batch:
    rows = gradient.dense()
    if gradient.count is None:
        rows = np.zeros((step.samples, *gradient.shape), rows.dtype)
        rows[:1] = gradient.dense()
    return step._replace(rows=rows, shape=gradient.shape)
