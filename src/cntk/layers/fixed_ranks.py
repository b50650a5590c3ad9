"""The convolution layers whose names give the rank of their filters."""

from cntk.functions import Function
from cntk.layers.common import (
    GLOROT,
    LINEAR,
    UNPADDED,
    ZERO,
    Flags,
    Init,
    Layer,
    Shape,
    option,
    per_axis,
    takes_options,
)
from cntk.layers.convolutions import Convolution, ConvolutionTranspose


def _convolution_of_rank(rank: int) -> Layer:
    @takes_options
    def factory(
        filter_shape: Shape,
        num_filters: Shape | None = None,
        activation: Layer | None = LINEAR,
        init: Init = GLOROT,
        pad: Flags = UNPADDED,
        strides: Shape = 1,
        bias: bool = option(True),
        init_bias: Init = ZERO,
        reduction_rank: int = 1,
        dilation: Shape = 1,
        groups: int = 1,
        name: str = "",
    ) -> Function:
        shape: tuple[int, ...] = per_axis(filter_shape, rank, "filter_shape")
        shared = (activation, init, pad, strides, True, bias, init_bias, reduction_rank)
        return Convolution(shape, num_filters, False, *shared, dilation=dilation, groups=groups, name=name)

    return _describe(factory, Convolution, rank)


def _transpose_of_rank(rank: int) -> Layer:
    @takes_options
    def factory(
        filter_shape: Shape,
        num_filters: Shape,
        activation: Layer | None = LINEAR,
        init: Init = GLOROT,
        pad: Flags = UNPADDED,
        strides: Shape = 1,
        bias: bool = option(True),
        init_bias: Init = ZERO,
        output_shape: Shape | None = None,
        reduction_rank: int = 1,
        dilation: Shape = 1,
        name: str = "",
    ) -> Function:
        shape: tuple[int, ...] = per_axis(filter_shape, rank, "filter_shape")
        shared = (activation, init, pad, strides, True, bias, init_bias, output_shape, reduction_rank, dilation)
        return ConvolutionTranspose(shape, num_filters, *shared, name=name)

    return _describe(factory, ConvolutionTranspose, rank)


def _describe(factory: Layer, general: Layer, rank: int) -> Layer:
    factory.__name__ = factory.__qualname__ = f"{general.__name__}{rank}D"
    factory.__doc__ = f"`{general.__name__}` with a {rank}-D filter. A single `filter_shape` serves for every axis."
    return factory


@takes_options
def Convolution1D(
    filter_shape: Shape,
    num_filters: Shape | None = None,
    activation: Layer | None = LINEAR,
    init: Init = GLOROT,
    pad: Flags = UNPADDED,
    strides: Shape = 1,
    bias: bool = option(True),
    init_bias: Init = ZERO,
    reduction_rank: int = 1,
    dilation: Shape = 1,
    name: str = "",
) -> Function:
    """`Convolution` with a 1-D filter."""
    shared = (activation, init, pad, strides, bias, init_bias, reduction_rank, dilation)
    return _convolution_of_rank(1)(filter_shape, num_filters, *shared, name=name)


Convolution2D, Convolution3D = map(_convolution_of_rank, (2, 3))
ConvolutionTranspose1D, ConvolutionTranspose2D, ConvolutionTranspose3D = map(_transpose_of_rank, (1, 2, 3))
