"""Types for the arguments of a `@Function`, for `update_signature`, and for `input_variable(**type)`.

`Tensor[3, 4]` is one array for each member of a batch, `SparseTensor[n]` likewise, and `ParameterTensor[3, 4]` has no
batch axis. A NumPy float type may precede the dimensions. `float` is a scalar, and `tensor` has an unknown shape.
`Sequence[T]` runs along the default sequence axis, and `SequenceOver[axis][T]` along another.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from cntk.graph import BATCH, SEQUENCE, UNKNOWN_SHAPE, Axes, Axis, as_shape
from cntk.graph.records import VariableType

__all__ = [
    "ParameterTensor",
    "Sequence",
    "SequenceOver",
    "SequenceOverMeta",
    "Signature",
    "SparseTensor",
    "Tensor",
    "tensor",
]


@dataclass(frozen=True)
class _Tensors:
    is_sparse: bool
    axes: Axes

    def __getitem__(self, key: Any) -> VariableType:
        dims = list(key) if isinstance(key, tuple) else [key]
        typed = dims and any(dims[0] is dtype for dtype in (np.float16, np.float32, np.float64))
        dtype = dims.pop(0) if typed else None
        if len(dims) == 1:
            (dims,) = dims  # a number, or a whole shape
        return VariableType(as_shape(dims), dtype=dtype, is_sparse=self.is_sparse, dynamic_axes=list(self.axes))


@dataclass(frozen=True)
class _Sequences:
    axis: Axis

    def __getitem__(self, annotation: object) -> VariableType:
        frame = VariableType.of(annotation)
        if frame is None:
            raise TypeError(f"the frames of a sequence need a type such as Tensor[3], not {annotation!r}")
        if any(axis != BATCH for axis in frame.get("dynamic_axes", ())):
            raise TypeError(f"the frames of a sequence cannot be sequences, as {frame} is")
        return VariableType(**frame.updated_with(dynamic_axes=[BATCH, self.axis]))


class SequenceOverMeta:
    """The class of `SequenceOver`."""

    def __getitem__(self, axis: Axis) -> _Sequences:
        return _Sequences(axis)


Tensor = _Tensors(is_sparse=False, axes=(BATCH,))
SparseTensor = _Tensors(is_sparse=True, axes=(BATCH,))
ParameterTensor = _Tensors(is_sparse=False, axes=())
tensor = Tensor[UNKNOWN_SHAPE]
SequenceOver = SequenceOverMeta()
Sequence = SequenceOver[SEQUENCE]


def Signature[Annotated: Callable[..., object]](*args: object, **kwargs: object) -> Callable[[Annotated], Annotated]:
    """A decorator that annotates a Python function's parameters, by position or name. It goes below `@Function`."""

    def annotate(function: Annotated) -> Annotated:
        if function.__annotations__:
            raise ValueError(f"@Signature: {function.__name__} has annotations already")
        function.__annotations__ = dict(inspect.signature(function).bind(*args, **kwargs).arguments)
        return function

    return annotate
