"""The v1 nodes that rearrange, slice, join and reduce tensors."""

import math

from cntk.formats.v1.table import Attrs, axis, flat, node, of_rank, op, reshaped, transposed
from cntk.graph import Constant, Variable


@node("Reshape")
def _reshape(attrs: Attrs, x: Variable) -> Variable:
    """Replaces a range of axes. An end of the range that is 0 is that of the shape, and a size of 0 is inferred."""
    dims = x.shape[::-1]
    begin, end = max(attrs.get("beginAxis", 0) - 1, 0), (attrs.get("endAxis", 0) or len(dims) + 1) - 1
    inferred = math.prod(dims[begin:end]) // math.prod(filter(None, attrs["shape"]))
    return reshaped(x, (*dims[:begin], *(size or inferred for size in attrs["shape"]), *dims[end:])[::-1])


@node("LegacyReshape")
def _legacy_reshape(attrs: Attrs, x: Variable) -> Variable:
    rows, image = attrs["rows"], attrs["shape"]
    if rows != math.prod(x.shape):
        if x.dynamic_axes:
            raise ValueError("moving values between the frames of a sequence is not supported")
        return _reshape({"shape": (rows, 0)}, x)
    return _reshape({"shape": image if any(image) else (1, rows, 1)}, x)


@node("TransposeDimensions")
def _transpose(attrs: Attrs, x: Variable) -> Variable:
    if "permutation" in attrs:
        return transposed(x, [len(x.shape) - 1 - index for index in reversed(attrs["permutation"])])
    first, second = attrs.get("axes", (1, 2))
    return op("TransposeAxes", of_rank(x, max(first, second)), axis1=axis(first), axis2=axis(second))


@node("Slice")
def _slice(attrs: Attrs, x: Variable) -> Variable:
    for number, begin, end, stride in attrs["ranges"]:
        x = op("Slice", of_rank(x, number), axis=axis(number), beginIndex=begin, endIndex=end, sliceStrides=stride)
    return x


@node("RowStack")
def _stack(attrs: Attrs, *inputs: Variable) -> Variable:
    number = attrs.get("axis", 1)
    return op("Splice", *(of_rank(x, number) for x in inputs), axis=axis(number))


@node("RowRepeat")
def _repeat(attrs: Attrs, x: Variable) -> Variable:
    count = attrs["numRepeats"]
    copies = op("ElementTimes", flat(x), Constant(1, (count, 1), x.dtype))
    return reshaped(copies, (count * x.shape[0], *x.shape[1:]))


@node("Diagonal")
def _diagonal(attrs: Attrs, x: Variable) -> Variable:
    size = x.shape[0]
    return reshaped(_slice({"ranges": [(1, 0, size * size, size + 1)]}, reshaped(x, (size * size,))), (size, 1))


@node("ReduceElements")
def _reduce(attrs: Attrs, x: Variable) -> Variable:
    return op(
        "ReduceElements",
        of_rank(x, max(attrs["axes"])),
        axisVec=[axis(number) for number in attrs["axes"]],
        reductionOpName="Sum" if attrs["reductionOp"] == "Plus" else attrs["reductionOp"],
        reductionKeepDimensions=attrs.get("keepDimensions", not {0, -1}.intersection(attrs["axes"])),
    )


@node("SumColumnElements")
def _sum_columns(attrs: Attrs, x: Variable) -> Variable:
    return _reduce({"axes": [1], "reductionOp": "Sum"}, flat(x))
