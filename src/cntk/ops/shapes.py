"""Operations that move or pick elements, and that convert between static and dynamic axes."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any

from cntk import graph
from cntk.functions import Function
from cntk.graph import Axis, OperandLike, ShapeLike, Variable
from cntk.graph.operations.common import existing_axis
from cntk.graph.operations.shapes import CONSTANT_PAD, REFLECT_PAD, SYMMETRIC_PAD
from cntk.ops.building import AxisLike, across_axes, apply, as_axis, as_list, block, integers, known_shape, variables
from cntk.ops.structure import combine

__all__ = [
    "CONSTANT_PAD", "REFLECT_PAD", "SYMMETRIC_PAD", "expand_dims", "eye_like", "flatten", "gather", "one_hot", "pad",
    "reconcile_dynamic_axes", "reshape", "slice", "splice", "squeeze", "swapaxes", "to_batch", "to_sequence",
    "to_sequence_like", "top_k", "transpose", "unpack_batch",
]  # fmt: skip


def _before(axis: AxisLike) -> Axis:
    """How files mark the place before an axis: by the axis that precedes it. The new leading axis is the far end."""
    if as_axis(axis) == Axis.new_leading_axis():
        return Axis(-1)
    index = as_axis(axis).static_axis_index()
    return Axis(index - 1) if index else Axis.new_leading_axis()


def reshape(
    x: OperandLike,
    shape: ShapeLike,
    begin_axis: AxisLike | None = None,
    end_axis: AxisLike | None = None,
    name: str = "",
) -> Function:
    """Replaces `x.shape[begin_axis:end_axis]` with `shape`, in which one dimension may be -1."""
    begin = _before(0 if begin_axis is None else begin_axis)
    end = _before(Axis.new_leading_axis() if end_axis is None else end_axis)
    return apply("Reshape", x, name=name, newShape=graph.as_shape(shape), beginAxis=end, endAxis=begin)


def squeeze(x: OperandLike, axes: AxisLike | Sequence[AxisLike] | None = None, name: str = "") -> Function:
    """Removes the given axes of size 1, or all of them."""
    if axes is None:
        return apply("Squeeze", x, name=name)
    return apply("Squeeze", x, name=name, axisVec=[as_axis(axis) for axis in as_list(axes)])


def expand_dims(x: OperandLike, axis: AxisLike, name: str = "") -> Function:
    """Inserts an axis of size 1 *after* `axis`, as CNTK does. `Axis.new_leading_axis()` puts it first."""
    place = as_axis(axis)
    return block(
        "ExpandDims", lambda x: apply("Reshape", x, newShape=(1,), beginAxis=place, endAxis=place), x, name=name
    )


def flatten(x: OperandLike, axis: AxisLike | None = None, name: str = "") -> Function:
    """A matrix whose rows are the axes before `axis`. As in CNTK, -1 or the batch axis puts all axes in the rows."""
    shape, split = known_shape(x, "flatten"), as_axis(0 if axis is None else axis)
    index = -1 if split.is_batch_axis else split.static_axis_index()
    if not -len(shape) - 1 <= index <= len(shape):
        raise ValueError(f"the shape {shape} cannot be flattened at axis {index}")
    count = index % (len(shape) + 1)

    def formula(x: Variable) -> Function:
        return reshape(reshape(x, -1, count), -1, 0, count)

    return block("Flatten", formula, x, name=name, axis=Axis(count - len(shape) - 1))


def transpose(x: OperandLike, perm: Iterable[int], name: str = "") -> Function:
    """Reorders the static axes: axis `i` of the result is axis `perm[i]` of `x`."""
    if not isinstance(perm, Iterable):
        raise TypeError("transpose takes a permutation of all axes; to exchange two, use swapaxes")
    order = integers(perm)
    rank = len(order)
    if sorted(index + rank * (index < 0) for index in order) != list(range(rank)):
        raise ValueError(f"{order} is not a permutation")
    return apply("TransposeAxes", x, name=name, axisVec=[Axis(index % rank - rank) for index in reversed(order)])


def swapaxes(x: OperandLike, axis1: AxisLike = 0, axis2: AxisLike = 1, name: str = "") -> Function:
    """Exchanges two static axes."""
    return apply("TransposeAxes", x, name=name, axis1=as_axis(axis1), axis2=as_axis(axis2))


def slice(
    x: OperandLike,
    axis: AxisLike | Sequence[AxisLike],
    begin_index: ShapeLike,
    end_index: ShapeLike,
    strides: ShapeLike | None = None,
    name: str = "",
) -> Function:
    """`begin_index:end_index` along one static axis, or along each of a list. An end of 0 is the end of the axis.

    A negative stride goes through the same range backwards.
    """
    axes = [as_axis(one) for one in as_list(axis)]
    ranges: dict[str, list[Any]] = {
        "axis": axes,
        "beginIndex": integers(begin_index),
        "endIndex": integers(end_index),
        "sliceStrides": [1] * len(axes) if strides is None else integers(strides),
    }
    if all(len(values) == 1 for values in ranges.values()):
        return apply("Slice", x, name=name, **{key: values[0] for key, values in ranges.items()})
    return apply("Slice", x, name=name, **{f"{key}Vec": values for key, values in ranges.items()})


def splice(*inputs: OperandLike, axis: AxisLike = -1, name: str = "") -> Function:
    """Joins the inputs along a static axis; the other axes broadcast. A negative axis may lie before their shapes."""
    if not inputs:
        raise ValueError("splice needs at least one operand")
    if len(inputs) == 1:
        return combine(variables(inputs), name=name)
    return across_axes("Splice", *inputs, name=name, axis=as_axis(axis))


def pad(
    x: OperandLike,
    pattern: Sequence[Sequence[int]],
    mode: int = CONSTANT_PAD,
    constant_value: float = 0,
    name: str = "",
) -> Function:
    """Adds `(before, after)` elements to each axis: a constant, or a mirror image without or with the edge."""
    pairs = [integers(pair) for pair in reversed(pattern)]
    if any(len(pair) != 2 for pair in pairs):
        raise ValueError("the pattern needs one pair (before, after) for each axis")
    heads, feet = ([pair[side] for pair in pairs] for side in (0, 1))
    fill = {"paddingMode": mode, "paddingConstantValue": float(constant_value)}
    return apply("Pad", x, name=name, paddingHead=heads, paddingFoot=feet, **fill)


def one_hot(
    x: OperandLike, num_classes: int, sparse_output: bool = False, axis: AxisLike = -1, name: str = ""
) -> Function:
    """A vector of `num_classes` for each index, along a new `axis`. An index that is no class gives zeros."""
    classes, sparse = operator.index(num_classes), bool(sparse_output)
    return apply("OneHotOp", x, name=name, numClass=classes, oneHotOutputSparse=sparse, onehotAxis=as_axis(axis))


def gather(reference: OperandLike, indices: OperandLike, axis: AxisLike | None = None, name: str = "") -> Function:
    """`numpy.take(reference, indices, axis)`, along the first axis by default. A bad index raises."""
    along = as_axis(0 if axis is None else axis)
    if along == Axis(0):
        return across_axes("Gather", indices, reference, name=name)
    shapes = [x.shape for x in variables([reference, indices])]

    def formula(indices: Variable, table: Variable) -> Function:
        if graph.UNKNOWN_SHAPE in shapes:  # this serves any table, but the permutation admits only a vector of indices
            return swapaxes(gather(swapaxes(table, 0, along), transpose(indices, [0])), 0, along)
        rank, added = map(len, shapes)
        index = existing_axis(along, rank)
        picked = gather(transpose(table, [index, *range(index), *range(index + 1, rank)]), indices)
        return transpose(picked, [*range(added, added + index), *range(added), *range(added + index, added + rank - 1)])

    return block("GatherOp", formula, indices, reference, name=name, axis=along)


def top_k(x: OperandLike, k: int, axis: AxisLike = -1, name: str = "") -> Function:
    """Two outputs: the `k` largest values along an axis, in descending order, and their indices."""
    along, count = as_axis(axis), operator.index(k)
    if along == Axis(-1):
        return apply("TopK", x, name=name, axis=along, numItems=count)

    def formula(x: Variable) -> Function:
        return combine([swapaxes(output, along, -1) for output in top_k(swapaxes(x, along, -1), count).outputs])

    return block("TopK", formula, x, name=name, axis=along, numItems=count)


def eye_like(x: OperandLike, sparse_output: bool = True, name: str = "") -> Function:
    """An identity matrix of the shape of `x`, whose first axis may be the batch axis."""
    return apply("EyeLikeOp", x, name=name, OutputSparse=bool(sparse_output))


def unpack_batch(x: OperandLike, name: str = "") -> Function:
    """Makes the batch axis the first static axis."""
    return apply("UnpackBatchAxis", x, name=name)


def to_batch(x: OperandLike, name: str = "") -> Function:
    """Makes the first static axis the batch axis."""
    return apply("ToBatchAxis", x, name=name)


def to_sequence(
    x: OperandLike,
    sequence_lengths: OperandLike | None = None,
    sequence_axis_name_prefix: str = "toSequence_",
    name: str = "",
) -> Function:
    """Makes the first static axis a new sequence axis, cut to `sequence_lengths` if they are given."""
    operands = [x] if sequence_lengths is None else [x, sequence_lengths]
    return apply("ToSequenceOp", *operands, name=name, sequenceAxis=sequence_axis_name_prefix)


def to_sequence_like(x: OperandLike, dynamic_axes_like: OperandLike, name: str = "") -> Function:
    """Makes the first static axis the sequence axis of `dynamic_axes_like`, with its lengths."""
    return apply("ToSequenceLikeOp", x, dynamic_axes_like, name=name)


def reconcile_dynamic_axes(x: OperandLike, dynamic_axes_as: OperandLike, name: str = "") -> Function:
    """`x` on the dynamic axes of another operand. Its sequences must have the same lengths, or are repeated."""
    return apply("ReconcileDynamicAxis", x, dynamic_axes_as, name=name)
