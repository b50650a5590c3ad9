"""ONNX tensors as variables.

ONNX has only plain axes, some of them with symbolic sizes. A `Tensor` records which of them its variable holds as
dynamic axes. Those stay dynamic until an operator needs them static, so an imported model is an ordinary one.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from cntk import graph
from cntk.formats.v1.table import op, transposed
from cntk.graph import Axis, Variable
from reknit import ir

#: The levels of dynamic axes: their indices in `Variable.dynamic_axes`.
BATCH, TIME = range(2)


@dataclass(frozen=True)
class Dynamic:
    """An ONNX axis that is one dynamic axis, or both of them merged, the slower one first."""

    levels: tuple[int, ...]
    sizes: ir.Shape


type Axes = tuple[ir.Dim | Dynamic, ...]


@dataclass(frozen=True)
class Tensor:
    """A dynamic axis of `variable` that is not among `axes` is hidden: the tensor exists once for each of its rows."""

    variable: Variable
    axes: Axes
    #: Integers and booleans are held as floats.
    integer: bool = False

    @property
    def rank(self) -> int:
        return len(self.axes)

    @property
    def shape(self) -> ir.Shape:
        return tuple(ir.product(n.sizes) if isinstance(n, Dynamic) else n for n in self.axes)

    @property
    def depth(self) -> int:
        return len(self.variable.dynamic_axes)

    def axis(self, index: int) -> int:
        if not -self.rank <= index < self.rank:
            raise ValueError(f"a tensor of rank {self.rank} has no axis {index}")
        return index % self.rank

    def levels(self, axis: int) -> tuple[int, ...]:
        entry = self.axes[axis]
        return entry.levels if isinstance(entry, Dynamic) else ()

    def place(self, level: int) -> int | None:
        return next((axis for axis in range(self.rank) if level in self.levels(axis)), None)

    def index(self, axis: int) -> int:
        """The position of a static axis in the variable's shape."""
        return len(static_dims(self.axes[:axis]))

    def with_axis(self, variable: Variable, axis: int, *entries: ir.Dim | Dynamic) -> Tensor:
        return Tensor(variable, (*self.axes[:axis], *entries, *self.axes[axis + 1 :]), self.integer)


#: A small constant stays an array. One that describes a shape may hold symbolic sizes.
type Value = Tensor | ir.Array


def static_dims(axes: Iterable[ir.Dim | Dynamic]) -> ir.Shape:
    return tuple(n for n in axes if not isinstance(n, Dynamic))


def declared(shape: ir.Shape) -> graph.Shape:
    return tuple(n if isinstance(n, int) else graph.FREE for n in shape)


def resized(x: Variable, begin: int, end: int, dims: Sequence[ir.Dim]) -> Variable:
    """Replaces `x.shape[begin:end]` with `dims`, of which one may be symbolic."""
    last, first = (Axis(index - 1) if index else Axis.new_leading_axis() for index in (end, begin))
    shape = tuple(n if isinstance(n, int) else graph.INFERRED for n in dims)
    return op("Reshape", x, newShape=shape, beginAxis=last, endAxis=first)


def reshaped(x: Variable, old: ir.Shape, new: ir.Shape, begin: int = 0) -> Variable:
    """`x`, with `new` for the dimensions `old` that start at `begin`."""
    while old and new and old[-1] == new[-1]:
        old, new = old[:-1], new[:-1]
    while old and new and old[0] == new[0]:
        old, new, begin = old[1:], new[1:], begin + 1
    symbolic = [i for i, n in enumerate(new) if isinstance(n, ir.Size)]
    if len(symbolic) < 2:
        return resized(x, begin, begin + len(old), new) if old or new else x
    for j in range(symbolic[0] + 1, symbolic[1] + 1):
        for i in range(len(old)):
            if ir.product(old[:i]) == ir.product(new[:j]):
                return reshaped(reshaped(x, old[:i], new[:j], begin), old[i:], new[j:], begin + j)
    raise ValueError("it splits one axis into several of unknown size")


def moved(x: Variable, source: int, target: int) -> Variable:
    order = list(range(len(x.shape)))
    order.insert(target, order.pop(source))
    return x if source == target else transposed(x, order)


def transpose(x: Tensor, order: Sequence[int]) -> Tensor:
    if sorted(order) != list(range(x.rank)):
        raise ValueError(f"{list(order)} is no order of {x.rank} axes")
    static = [x.index(axis) for axis in order if not x.levels(axis)]
    variable = x.variable if static == sorted(static) else transposed(x.variable, static)
    return Tensor(variable, tuple(x.axes[axis] for axis in order), x.integer)


def with_axes(x: Tensor, axes: Iterable[ir.Dim | Dynamic]) -> Tensor:
    """The same elements in the same order, and with the same dynamic axes."""
    axes = tuple(axes)
    return replace(x, variable=reshaped(x.variable, static_dims(x.axes), static_dims(axes)), axes=axes)


def widened(x: Tensor, axis: int, count: int = 1) -> Tensor:
    """`x`, with axes of size 1 before `axis`."""
    return with_axes(x, (*x.axes[:axis], *[1] * count, *x.axes[axis:]))


def regrouped(x: Tensor, shape: ir.Shape) -> Tensor | None:
    """`x` with another shape, if that neither cuts a dynamic axis nor merges it with a static one."""
    pending = [
        (ir.product((*x.shape[:axis], *entry.sizes[:i])), level, entry.sizes[i])
        for axis, entry in enumerate(x.axes)
        if isinstance(entry, Dynamic)
        for i, level in enumerate(entry.levels)
    ]
    axes: list[ir.Dim | Dynamic] = []
    for axis, n in enumerate(shape):
        entry = Dynamic((), ())
        while pending and ir.product(entry.sizes) != n and pending[0][0] == ir.product(shape[:axis] + entry.sizes):
            _, level, size = pending.pop(0)
            entry = Dynamic((*entry.levels, level), (*entry.sizes, size))
        if entry.levels and ir.product(entry.sizes) != n:
            return None
        axes.append(entry if entry.levels else n)
    return None if pending else with_axes(x, axes)


def reduced(x: Variable, kind: str, axes: Iterable[Axis], keep: bool = True) -> Variable:
    return op("ReduceElements", x, reductionOpName=kind, reductionKeepDimensions=keep, axisVec=list(axes))


def repeated(x: Variable | float, like: Variable) -> Variable:
    """`x` on the dynamic axes of `like`."""
    if isinstance(x, Variable) and x.dynamic_axes == like.dynamic_axes:
        return x
    return op("ReconcileDynamicAxis", x, like)


def converted(x: Variable, dtype: graph.DType | None) -> Variable:
    number = next(number for number, known in graph.types.DATA_TYPES.items() if known is dtype)
    return x if x.dtype is dtype else op("Cast", x, newDataType=number)


def of_one_type(xs: list[Tensor]) -> list[Tensor]:
    """Integers take the type of the numbers that they meet. The graph converts stored values by itself."""
    dtype = min(xs, key=lambda x: (x.integer, x.variable.is_constant)).variable.dtype
    return [replace(x, variable=converted(x.variable, dtype)) if x.variable.node or x.depth else x for x in xs]


def larger(a: Variable, b: Variable | float) -> Variable:
    return op("Select", op("Less", a, b), b, a)


def smaller(a: Variable, b: Variable | float) -> Variable:
    return op("Select", op("Greater", a, b), b, a)


def quotient(a: Variable, b: Variable) -> Variable:
    return op("ElementTimes", a, op("Reciprocal", b))


def lengths_of(x: Variable) -> Variable:
    return reduced(repeated(1, x), "Sum", x.dynamic_axes[1:])


def unpacked(x: Variable) -> Variable:
    return op("UnpackSequenceOp", x, sequenceUnpackPaddingValue=0.0, sequenceUnpackSuppressMaskOutput=True)


def packed(x: Variable, *lengths: Variable) -> Variable:
    return op("ToSequenceOp", x, *lengths, sequenceAxis="onnx_")
