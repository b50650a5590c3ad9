"""Losses and metrics as trainers and evaluators see them: a sum over the minibatch, and a count of its samples."""

import math
from typing import Any, NamedTuple

from cntk import graph, runtime
from cntk.functions import Function
from cntk.graph import Variable
from cntk.learners.rules import total
from reknit import ir


class Total(NamedTuple):
    """A loss or metric, summed over some samples."""

    sum: float
    samples: int

    @property
    def average(self) -> float:
        return self.sum / self.samples if self.samples else math.nan


class Criterion(NamedTuple):
    value: Variable
    #: The variable that has one row per sample.
    counted: Variable

    @staticmethod
    def of_loss(loss: Variable, /) -> Criterion:
        """A loss that is already summed counts the first variable under it that has dynamic axes."""
        pending, seen = [loss], set()
        while pending:
            variable = pending.pop()
            if variable.dynamic_axes:
                return Criterion(loss, variable)
            if variable.node and variable.node not in seen:
                seen.add(variable.node)
                pending += [*reversed(variable.node.stored_inputs), *reversed(variable.node.outputs)]
        return Criterion(loss, loss)

    @staticmethod
    def of_metric(metric: Variable, /) -> Criterion:
        """A metric that is already summed counts only its first operand, as in CNTK."""
        operands = metric.node.stored_inputs if metric.node and not metric.dynamic_axes else []
        return Criterion(metric, operands[0] if operands else metric)

    def lower(self, cx: runtime.Lowering) -> tuple[ir.Node, ir.Node]:
        """The sum and the count, as float64 scalars."""
        return ir.cast(total(cx.value(self.value)), ir.FLOAT64), sample_count(cx, self.counted)


def sample_count(cx: runtime.Lowering, x: Variable) -> ir.Node:
    """The number of rows of `x`, as a float64 scalar."""
    layout = cx.value(x).layout
    return ir.size_value(layout.rows if layout else 1, ir.FLOAT64)


def as_function(thing: Any, role: str) -> Function:
    """A function itself, or the function that yields a variable."""
    if isinstance(thing, Variable):
        return Function.of(graph.Combine([thing], name=thing.name))
    if not isinstance(thing, Function):
        raise TypeError(f"{role} must be a Function or a Variable, not {type(thing).__name__}")
    return thing


def as_functions(things: Any, role: str) -> list[Function]:
    """One function for each output of a function, or of a list of them. None is left out."""
    listed = things if isinstance(things, list | tuple) else [things]
    functions = []
    for function in (as_function(thing, role) for thing in listed if thing is not None):
        outputs = function.outputs
        functions += [function] if len(outputs) == 1 else [as_function(output, role) for output in outputs]
    return functions
