"""Reductions over static and dynamic axes, and the softmax family."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from cntk.graph.axes import BATCH, UNKNOWN_AXES, Axes, Axis
from cntk.graph.nodes import Node
from cntk.graph.operations.common import (
    equal,
    existing_axis,
    listed,
    maximum,
    no_axes,
    numbering,
    scalar_shape,
    total,
)
from cntk.graph.operations.sequences import packed_source
from cntk.graph.table import Context, define
from cntk.graph.types import Shape
from reknit import ir
from reknit.ir import elementwise

#: The reductions that ignore padding of a certain value.
NEUTRAL = {"Sum": 0.0, "Prod": 1.0, "Max": -np.inf, "Min": np.inf, "LogSum": -np.inf}


@dataclass(frozen=True)
class Over:
    """What is reduced: these static axes, and the dynamic axes that `layout` lacks."""

    axes: Sequence[int]
    layout: ir.Layout | None

    @staticmethod
    def sample(x: ir.Node) -> Over:
        return Over(range(len(x.shape)), x.layout)

    def reduce(self, kind: ir.Reduction, x: ir.Node) -> ir.Node:
        return ir.reduce_rows(kind, ir.reduce(kind, x, self.axes), self.layout)

    def mean(self, x: ir.Node) -> ir.Node:
        return self.reduce("sum", x) / self.count(x)

    def count(self, x: ir.Node) -> ir.Node:
        """How many elements of `x` go into one of the result."""
        elements = ir.product(x.shape[axis] for axis in self.axes)
        if x.layout is None or x.layout is self.layout:
            return ir.size_value(elements, x.dtype)
        if self.layout is None:
            return ir.size_value(elements * x.layout.rows, x.dtype)
        return ir.size_value(elements, x.dtype) * ir.lengths(x.layout, x.dtype)

    def numbers(self, x: ir.Node) -> ir.Node:
        """The index of each element among those that it is reduced with."""
        shape = tuple(n if axis in self.axes else 1 for axis, n in enumerate(x.shape))
        if x.layout is None or x.layout is self.layout:
            return numbering(shape, x.dtype)
        if x.layout.batch is not self.layout:
            raise ValueError("an index cannot run over both the batch axis and a sequence axis")
        return ir.position(x.layout, x.dtype) * ir.size_value(ir.product(shape), x.dtype) + numbering(shape, x.dtype)

    def first(self, x: ir.Node, value: ir.Node) -> ir.Node:
        """The index of the first element that equals `value`, or else the last index."""
        return ir.stop_gradient(self.reduce("min", ir.select(equal(x, value), self.numbers(x), self.count(x) - 1)))

    def argmax(self, x: ir.Node) -> ir.Node:
        return self.first(x, self.reduce("max", x))

    def log_sum_exp(self, x: ir.Node) -> ir.Node:
        top = maximum(self.reduce("max", x), float(np.finfo(x.dtype).min))  # finite, even if all of x is -inf
        powers = elementwise("exp", x - top)
        sums = self.reduce("sum", powers)
        return ir.custom_gradient(top + elementwise("log", sums), [x], lambda g, y, x: [powers * (g / sums)])


_KINDS: dict[str, Callable[[Over, ir.Node], ir.Node]] = {
    "Sum": lambda over, x: over.reduce("sum", x),
    "Prod": lambda over, x: over.reduce("prod", x),
    "Max": lambda over, x: over.reduce("max", x),
    "Min": lambda over, x: over.reduce("min", x),
    "Mean": Over.mean,
    "LogSum": Over.log_sum_exp,
    "Argmax": Over.argmax,
    "Argmin": lambda over, x: over.first(x, over.reduce("min", x)),
}


def _static_axes(node: Node, rank: int) -> list[int]:
    axes = listed(node, "axis")
    if Axis.all_static_axes() in axes or Axis.all_axes() in axes:
        return list(range(rank))
    return sorted({existing_axis(axis, rank) for axis in axes if not axis.is_dynamic_axis})


def _kept_axes(node: Node) -> Axes:
    axes, own = listed(node, "axis"), node.inputs[0].dynamic_axes
    if Axis.all_axes() in axes:
        return ()
    if own == UNKNOWN_AXES:
        return own
    # In files, a name of its own stands for whichever sequence axis the operand has.
    dynamic = {own[-1] if axis.name == "__operandSequenceAxis" else axis for axis in axes if axis.is_dynamic_axis}
    if not dynamic <= set(own):
        raise ValueError(f"the operand does not have the axis {(dynamic - set(own)).pop()}")
    kept = tuple(axis for axis in own if axis not in dynamic)
    if kept and BATCH in dynamic:
        raise RuntimeError("sequences differ in length, so reduce their sequence axis along with the batch axis")
    return kept


def _reduced(node: Node, shape: ir.Shape) -> ir.Shape:
    axes, keep = _static_axes(node, len(shape)), node.attributes.get("reductionKeepDimensions", True)
    return tuple(1 if axis in axes else n for axis, n in enumerate(shape) if keep or axis not in axes)


def _reduced_shape(node: Node) -> Shape:
    if node.attributes["reductionOpName"] not in _KINDS:
        raise ValueError(f"there is no reduction called '{node.attributes['reductionOpName']}'")
    return tuple(n for n in _reduced(node, node.inputs[0].shape) if isinstance(n, int))


@define("ReduceElements", _reduced_shape, axes=_kept_axes, attributes=["reductionOpName"])
def _reduce(cx: Context, node: Node, x: ir.Node) -> ir.Node:
    kind, axes, layout = node.attributes["reductionOpName"], _static_axes(node, len(x.shape)), x.layout
    shape = _reduced(node, x.shape)
    for _ in node.inputs[0].dynamic_axes[len(_kept_axes(node)) :]:
        layout = layout and layout.batch
    # CNTK reduces a sequence by unpacking it, which the packed frames make needless.
    if 0 in axes and kind in NEUTRAL and (frames := packed_source(cx, x, NEUTRAL[kind])):
        x, axes = frames, [axis - 1 for axis in axes[1:]]
    return ir.reshape(_KINDS[kind](Over(axes, layout), x), shape)


@define("SumAll", scalar_shape, axes=no_axes)
def _sum_all(cx: Context, node: Node, x: ir.Node) -> ir.Node:
    return total(x)


@define("Softmax")
def _softmax(cx: Context, node: Node, x: ir.Node) -> ir.Node:
    over = Over.sample(x)
    powers = elementwise("exp", x - over.reduce("max", x))
    value = powers / over.reduce("sum", powers)
    return ir.custom_gradient(value, [x], lambda g, y, x: [y * (g - over.reduce("sum", g * y))])


@define("LogSoftmax")
def _log_softmax(cx: Context, node: Node, x: ir.Node) -> ir.Node:
    return x - Over.sample(x).log_sum_exp(x)


@define("Hardmax")
def _hardmax(cx: Context, node: Node, x: ir.Node) -> ir.Node:
    over = Over.sample(x)
    return equal(over.numbers(x), over.argmax(x))
