"""What the operators of one imported model share: its symbolic sizes, and the moves between kinds of axes."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cntk import graph
from cntk.formats.onnx import tensors
from cntk.formats.onnx.tensors import BATCH, TIME, Axes, Dynamic, Tensor, Value, repeated, static_dims
from cntk.formats.v1.table import op
from cntk.graph import Constant, Variable
from reknit import ir


class Context:
    def __init__(self, opset: int, dtype: graph.DType) -> None:
        """`dtype` is the type that holds integers."""
        self.opset, self.dtype = opset, dtype
        #: Something with the batch axis alone; until an input has one, a batch of one.
        self.batch = op("ToBatchAxis", Constant.holding(np.zeros(1, dtype), literal=True))
        self.batch_size: ir.Dim | None = None
        #: For a size, sequences of that length.
        self.sequences: dict[ir.Dim, Variable] = {}
        #: Whether sequences have their true lengths. Otherwise the model masks padding itself, and sees all of it.
        self.ragged = True
        self._symbols: dict[ir.Layout, Variable] = {}

    # Sizes and constants

    def symbol(self, value: Variable) -> ir.Size:
        """A size that is known only at run time, when it is this scalar."""
        layout = ir.Layout()
        self._symbols[layout] = tensors.converted(value, self.dtype)
        return layout.rows

    def size(self, dim: ir.Dim) -> Variable:
        def factor(atom: ir.Atom) -> Variable:
            if isinstance(atom, ir.Extent):
                return self._symbols[atom.layout]
            middle = op("Plus", op("ReLU", self.size(atom.dividend)), 0.5)  # safe from rounding
            return op("Floor", op("ElementTimes", middle, 1 / atom.divisor))

        if not isinstance(dim, ir.Size):
            return graph.as_variable(dim, self.dtype)
        plus, times = (functools.partial(op, name) for name in ("Plus", "ElementTimes"))
        return functools.reduce(
            plus, (functools.reduce(times, map(factor, atoms), self.size(n)) for atoms, n in dim.terms)
        )

    def sequence(self, size: ir.Dim) -> Variable:
        """Sequences of `size` frames."""
        if size not in self.sequences:
            count = tensors.resized(repeated(self.size(size), self.batch), 0, 0, [1])
            self.sequences[size] = op("Where", tensors.packed(count))
        return self.sequences[size]

    def tensor(self, x: Value | float, name: str = "") -> Tensor:
        if isinstance(x, Tensor):
            return x
        array = np.asarray(x)
        if array.dtype == object:
            parts = [tensors.resized(self.size(n), 0, 0, [1]) for n in array.flat]
            joined = op("Splice", *parts, axis=graph.Axis(0))
            return Tensor(tensors.reshaped(joined, (array.size,), array.shape), array.shape, True)
        integer = array.dtype.kind != "f"
        value = array.astype(self.dtype) if integer else array
        return Tensor(Constant.holding(value, name, literal=value.size == 1), array.shape, integer)

    def array(self, x: Any) -> ir.Array:
        """An attribute, or an operand that must not depend on the data."""
        if not isinstance(x, Tensor):
            return np.asarray(x)
        if not isinstance(x.variable, graph.Stored):
            raise ValueError("one of its settings is computed from the data")
        return x.variable.view().astype(np.int64) if x.integer else x.variable.view()

    def dims(self, x: Any) -> list[Any]:
        return [] if x is None else [n if isinstance(n, ir.Size) else int(n) for n in self.array(x).flat]

    # Between static and dynamic axes

    def static(self, x: Value, axes: Iterable[int]) -> Tensor:
        """`x`, with these axes static."""
        x = self.tensor(x)
        levels = [level for axis in axes for level in x.levels(x.axis(axis))]
        if not levels:
            return x
        shape, spans = x.shape, [max(len(x.levels(axis)), 1) for axis in range(x.rank)]
        parts = ([*map(Dynamic, zip(n.levels), zip(n.sizes))] if isinstance(n, Dynamic) else [n] for n in x.axes)
        x = replace(x, axes=tuple(part for group in parts for part in group))
        while x.depth > min(levels) or (max(spans) > 1 and x.depth):
            x = self._unpacked(x)
        return tensors.with_axes(x, shape) if max(spans) > 1 else x

    def _unpacked(self, x: Tensor) -> Tensor:
        axis, variable = x.place(x.depth - 1), x.variable
        if axis is None:
            raise ValueError("it works across the batch, inside a loop")
        if x.depth == 1:
            variable = op("UnpackBatchAxis", variable)
        else:
            if self.ragged and isinstance(x.shape[axis], ir.Size):  # ONNX would read the padding, so there must be none
                full = tensors.packed(tensors.unpacked(variable))
                note = "an operator of this model needs sequences of one length"
                variable = graph.build("ReconcileDynamicAxis", [full, variable], name=note).outputs[0]
            variable = tensors.unpacked(variable)
        if isinstance(x.shape[axis], int):
            variable = tensors.resized(variable, 0, 1, [x.shape[axis]])
        return x.with_axis(tensors.moved(variable, 0, x.index(axis)), axis, x.shape[axis])

    def without_time(self, x: Tensor) -> Tensor:
        axis = x.place(TIME)
        return x if axis is None else self.static(x, [axis])

    def unbatched(self, x: Tensor) -> Tensor:
        """`x` without dynamic axes, given that it is the same for all members of a hidden batch."""
        x = self.static(x, range(x.rank))
        return replace(x, variable=tensors.reduced(x.variable, "Max", [graph.BATCH])) if x.depth else x

    def along_batch(self, x: Tensor, axis: int) -> Tensor:
        if x.levels(axis) == (BATCH,):
            return x
        x = self.unbatched(x)
        variable = op("ToBatchAxis", tensors.moved(x.variable, axis, 0))
        return x.with_axis(variable, axis, Dynamic((BATCH,), (x.shape[axis],)))

    def along_time(self, x: Tensor, axis: int) -> Tensor:
        if x.levels(axis) == (TIME,):
            return x
        x, size = self.without_time(self.static(x, [axis])), x.shape[axis]
        if x.depth > 1:
            raise ValueError("it needs a sequence axis of its own, inside a loop")
        others = [i for i, n in enumerate(x.shape) if i != axis and n == self.batch_size]
        x = self.along_batch(x, others[0]) if others else x
        rows = tensors.moved(repeated(x.variable, self.batch), x.index(axis), 0)
        if size in self.sequences:
            variable = op("ToSequenceLikeOp", rows, self.sequences[size])
        else:
            variable = self.sequences[size] = tensors.packed(rows)
        return x.with_axis(variable, axis, Dynamic((TIME,), (size,)))

    def dynamic(self, x: Tensor, axis: int) -> Tensor:
        if x.levels(axis):
            return x
        return self.along_batch(x, axis) if x.shape[axis] == self.batch_size else self.along_time(x, axis)

    def reshape(self, x: Value, shape: Iterable[ir.Dim]) -> Tensor:
        x, shape = self.tensor(x), tuple(shape)
        batch = x.place(BATCH)
        if x.depth == 1 and batch is not None and batch + 1 < x.rank and x.shape[batch + 1] != 1:
            merges = ir.product(x.shape[batch : batch + 2]) in shape
            x = self.along_time(x, batch + 1) if merges else x
        result = tensors.regrouped(x, shape) or tensors.regrouped(self.without_time(x), shape)
        return result or tensors.with_axes(self.static(x, range(x.rank)), shape)

    # Broadcasting

    def aligned(self, operands: Iterable[Value | float]) -> tuple[list[Tensor], Axes]:
        """The operands in one data type, with those dynamic axes that they agree on; and the axes of their result."""
        xs = [self.tensor(x) for x in operands]
        for level in (TIME, BATCH, TIME):  # unpacking a batch unpacks its sequences too
            if _clash(xs, level):
                xs = [x if (axis := x.place(level)) is None else self.static(x, [axis]) for x in xs]
        xs = tensors.of_one_type(xs)

        def joint(axis: int) -> ir.Dim | Dynamic:
            entries = [x.axes[axis] for x in xs if x.rank >= -axis and x.axes[axis] != 1]
            return min(entries, key=lambda n: isinstance(n, ir.Size), default=1)

        return xs, tuple(map(joint, range(-max(x.rank for x in xs), 0)))

    def apply(self, formula: str | Callable[..., Variable], *operands: Value | float) -> Tensor:
        """An operation of the graph, or a formula of them, element by element."""
        xs, axes = self.aligned(operands)
        variables = [x.variable if _fits(x, axes) else within(x, axes) for x in xs]
        like = max(variables, key=lambda x: len(x.dynamic_axes))
        variables = [repeated(x, like) if x.dynamic_axes else x for x in variables]
        result = op(formula, *variables) if isinstance(formula, str) else formula(*variables)
        dims = static_dims(axes)
        result = tensors.reshaped(result, dims[len(dims) - len(result.shape) :], dims)
        return Tensor(result, axes, all(x.integer for x in xs))

    def expand(self, x: Value, shape: Sequence[ir.Dim]) -> Tensor:
        x = self.tensor(x)
        x = tensors.widened(x, 0, len(shape) - x.rank)
        for axis, n in enumerate(shape, -len(shape)):
            if n == 1 or x.shape[axis] != 1:
                continue
            if isinstance(n, int):
                zeros = Tensor(op("ConstantOp", Constant(0, graph.as_shape(n), self.dtype), fillValue=0.0), (n,), True)
            else:
                level, like = (BATCH, self.batch) if n == self.batch_size else (TIME, self.sequence(n))
                zeros = Tensor(repeated(0, like), (Dynamic((level,), (n,)),), True)
            x = self.apply("Plus", x, tensors.widened(zeros, 1, -axis - 1))
        return x


def within(x: Tensor, axes: Axes) -> Variable:
    """The variable of an aligned operand, with one static axis for each of those in `axes`."""
    return tensors.reshaped(x.variable, static_dims(x.axes), _dims_within(x, axes))


def _dims_within(x: Tensor, axes: Axes) -> ir.Shape:
    shape = (1,) * (len(axes) - x.rank) + x.shape
    return tuple(n for n, joint in zip(shape, axes) if not isinstance(joint, Dynamic))


def _fits(x: Tensor, axes: Axes) -> bool:
    """Whether an aligned operand broadcasts as it is."""
    own, wanted = static_dims(x.axes), _dims_within(x, axes)
    return (1,) * (len(wanted) - len(own)) + own == wanted


def _clash(xs: list[Tensor], level: int) -> bool:
    places = {axis - x.rank for x in xs if (axis := x.place(level)) is not None}
    if len(places) != 1:
        return bool(places)
    (axis,) = places
    if len({x.levels(axis) for x in xs if x.rank >= -axis and x.axes[axis] != 1}) > 1:
        return True
    sequences = {(x.variable.dynamic_axes, x.place(TIME) is None) for x in xs if x.depth > 1}
    return level == TIME and len(sequences) > 1
