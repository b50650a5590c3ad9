"""Convolution layers.

Inputs are (channels, *positions), or just (*positions) with `reduction_rank=0`. Results are (num_filters, *positions),
or just (*positions) with `num_filters=None`. `pad`, `strides`, `sharing` and `dilation` are one value, or one for each
axis of `filter_shape`.
"""

from typing import TypedDict

import numpy as np

from cntk import ops
from cntk.axis import Axis
from cntk.functions import BlockFunction, Function
from cntk.layers.common import (
    GLOROT,
    INFERRED,
    LINEAR,
    UNPADDED,
    ZERO,
    Flags,
    Init,
    Layer,
    Operand,
    Shape,
    as_tuple,
    finish,
    option,
    per_axis,
    takes_options,
    with_ranks,
)
from cntk.ops import sequence
from cntk.variables import Parameter, Variable


class _Settings(TypedDict):
    strides: tuple[int, ...]
    sharing: tuple[bool, ...]
    auto_padding: tuple[bool, ...]
    dilation: tuple[int, ...]


class _Filters:
    """The geometry of a bank of filters.

    The operations always have one axis of input channels and one of output channels, so a layer that lacks either
    gets an axis of size 1 in its place.
    """

    def __init__(
        self,
        filter_shape: Shape,
        num_filters: Shape | None,
        reduction_rank: int,
        pad: Flags,
        strides: Shape,
        sharing: Flags,
        dilation: Shape,
        transpose_weight: bool = False,
    ) -> None:
        if reduction_rank not in (0, 1):
            raise NotImplementedError(f"reduction_rank must be 0 or 1, but is {reduction_rank}")
        if transpose_weight:
            raise NotImplementedError("transpose_weight is not supported; use ConvolutionTranspose")
        self.shape: tuple[int, ...] = as_tuple(filter_shape)
        self.rank = len(self.shape)
        self.outputs: tuple[int, ...] = as_tuple(num_filters or 1)
        self.missing_input_axes, self.missing_output_axes = 1 - reduction_rank, 0 if num_filters else 1
        self.pad: tuple[bool, ...] = per_axis(pad, self.rank, "pad")
        self.strides: tuple[int, ...] = per_axis(strides, self.rank, "strides")
        self.sharing: tuple[bool, ...] = per_axis(sharing, self.rank, "sharing")
        self.dilation: tuple[int, ...] = per_axis(dilation, self.rank, "dilation")

    def kernel(self, channels: tuple[int, ...], init: Init) -> Parameter:
        """`W`, of shape (*channels, *filter_shape)."""
        shape = channels + self.shape
        if isinstance(init, np.ndarray):
            given = init.shape
            for axis, size in enumerate(channels):
                if init.ndim < len(shape) and (self.missing_input_axes if size == -1 else self.missing_output_axes):
                    init = np.expand_dims(init, axis)
            if init.ndim != len(shape) or any(size not in (-1, found) for size, found in zip(shape, init.shape)):
                raise ValueError(f"init has the shape {given}, which does not fit a kernel of shape {shape}")
        return Parameter(shape, init=with_ranks(init, filter_rank=self.rank, output_rank=-len(self.outputs)), name="W")

    def bias(self, positions: int, init: Init) -> Parameter:
        return Parameter(self.outputs + (1,) * positions, init=init, name="b")

    def settings(self) -> _Settings:
        added = self.missing_input_axes
        return {
            "strides": (1,) * added + self.strides,
            "sharing": (True,) * added + self.sharing,
            "auto_padding": (False, *self.pad),
            "dilation": self.dilation,
        }


def _unit_axes(x: Operand, before: int, add: int = 0, drop: int = 0) -> Function:
    """Adds or drops axes of size 1, in front of the last `before` axes."""
    if not add and not drop:
        return ops.as_composite(x) if isinstance(x, Function) else ops.combine([x])
    return ops.reshape(x, (1,) * add, -(before + drop) or Axis.new_leading_axis(), -before or None)


@takes_options
def Convolution(
    filter_shape: Shape,
    num_filters: Shape | None = None,
    sequential: bool = False,
    activation: Layer | None = LINEAR,
    init: Init = GLOROT,
    pad: Flags = UNPADDED,
    strides: Shape = 1,
    sharing: Flags = True,
    bias: bool = option(True),
    init_bias: Init = ZERO,
    reduction_rank: int = 1,
    transpose_weight: bool = False,
    dilation: Shape = 1,
    groups: int = 1,
    max_temp_mem_size_in_samples: int = 0,
    op_name: str = "Convolution",
    name: str = "",
) -> Function:
    """`activation(convolution(W, x) + b)`, with `W` of shape (num_filters, channels / groups, *filter_shape).

    With `pad`, the input is padded with zeros so that only the strides shrink it. With `sequential`, the filter's
    first axis runs along the sequence.
    """
    filters = _Filters(filter_shape, num_filters, reduction_rank, pad, strides, sharing, dilation, transpose_weight)
    if sequential and filters.strides[0] != 1:
        raise NotImplementedError("Convolution: for strides along the sequence, use SequentialConvolution")
    W = filters.kernel(filters.outputs + INFERRED, init)
    b = filters.bias(filters.rank, init_bias) if bias else None
    positions, settings = filters.rank - sequential, filters.settings()
    if sequential:  # neighbouring frames are stacked along a static axis, which the filter then covers exactly
        offsets = [(tap - (filters.shape[0] - 1) // 2) * filters.dilation[0] for tap in range(filters.shape[0])]
        settings["auto_padding"] = (False, False, *filters.pad[1:])
        settings["dilation"] = (1, *filters.dilation[1:])

    def convolve(x: Variable) -> Function:
        y = _unit_axes(x, positions, add=filters.missing_input_axes + sequential)
        if sequential:
            y = ops.splice(*(sequence.delay(y, time_step=-offset) for offset in offsets), axis=-filters.rank)
        y = ops.convolution(W, y, groups=groups, max_temp_mem_size_in_samples=max_temp_mem_size_in_samples, **settings)
        if sequential and not filters.pad[0]:
            y = sequence.slice(y, -offsets[0], -offsets[-1])
        y = _unit_axes(finish(y, b, None), positions, drop=filters.missing_output_axes + sequential)
        return finish(y, None, activation)

    return BlockFunction(op_name, name)(convolve)


@takes_options
def SequentialConvolution(
    filter_shape: Shape,
    num_filters: Shape | None = None,
    activation: Layer | None = LINEAR,
    init: Init = GLOROT,
    pad: Flags = UNPADDED,
    strides: Shape = 1,
    sharing: Flags = True,
    bias: bool = option(True),
    init_bias: Init = ZERO,
    reduction_rank: int = 1,
    transpose_weight: bool = False,
    dilation: Shape = 1,
    groups: int = 1,
    max_temp_mem_size_in_samples: int = 0,
    op_name: str = "Convolution",
    name: str = "",
) -> Function:
    """Like `Convolution`, with the filter's first axis along the sequence. The result has a new sequence axis."""
    filters = _Filters(filter_shape, num_filters, reduction_rank, pad, strides, sharing, dilation, transpose_weight)
    positions = filters.rank - 1
    W = filters.kernel(filters.outputs + INFERRED, init)
    b = filters.bias(positions, init_bias) if bias else None

    def convolve(x: Variable) -> Function:
        y = ops.convolution(
            W,
            _unit_axes(x, positions, add=filters.missing_input_axes),
            sequential=True,
            groups=groups,
            max_temp_mem_size_in_samples=max_temp_mem_size_in_samples,
            **filters.settings(),
        )
        return finish(_unit_axes(finish(y, b, None), positions, drop=filters.missing_output_axes), None, activation)

    return BlockFunction(op_name, name)(convolve)


@takes_options
def ConvolutionTranspose(
    filter_shape: Shape,
    num_filters: Shape,
    activation: Layer | None = LINEAR,
    init: Init = GLOROT,
    pad: Flags = UNPADDED,
    strides: Shape = 1,
    sharing: Flags = True,
    bias: bool = option(True),
    init_bias: Init = ZERO,
    output_shape: Shape | None = None,
    reduction_rank: int = 1,
    dilation: Shape = 1,
    max_temp_mem_size_in_samples: int = 0,
    name: str = "",
) -> Function:
    """`activation(convolution_transpose(W, x) + b)`, with `W` of shape (channels, num_filters, *filter_shape).

    Strides enlarge the input. `output_shape` chooses among the sizes that a convolution would shrink to the input's.
    """
    filters = _Filters(filter_shape, num_filters, reduction_rank, pad, strides, sharing, dilation)
    W = filters.kernel(INFERRED + filters.outputs, init)
    b = filters.bias(filters.rank, init_bias) if bias else None

    def convolve(x: Variable) -> Function:
        y = ops.convolution_transpose(
            W,
            _unit_axes(x, filters.rank, add=filters.missing_input_axes),
            output_shape=None if output_shape is None else filters.outputs + as_tuple(output_shape),
            max_temp_mem_size_in_samples=max_temp_mem_size_in_samples,
            **filters.settings(),
        )
        return finish(y, b, activation)

    return BlockFunction("ConvolutionTranspose", name)(convolve)
