"""The feed-forward layers. Each factory creates its parameters and returns a Function that uses them."""

import numpy as np
from numpy.typing import ArrayLike

from cntk import ops
from cntk.default_options import get_default_override, is_default_override
from cntk.functions import BlockFunction, Function
from cntk.layers.common import (
    GLOROT,
    INFERRED,
    LINEAR,
    ZERO,
    Init,
    Layer,
    Shape,
    as_tuple,
    finish,
    identity,
    option,
    takes_options,
    with_ranks,
)
from cntk.layers.convolutions import Convolution, ConvolutionTranspose, SequentialConvolution
from cntk.layers.fixed_ranks import (
    Convolution1D,
    Convolution2D,
    Convolution3D,
    ConvolutionTranspose1D,
    ConvolutionTranspose2D,
    ConvolutionTranspose3D,
)
from cntk.layers.pools import AveragePooling, GlobalAveragePooling, GlobalMaxPooling, MaxPooling, MaxUnpooling
from cntk.ops.building import AUTO_SEED
from cntk.variables import Constant, Parameter, Variable

__all__ = [
    "Activation",
    "AveragePooling",
    "BatchNormalization",
    "Convolution",
    "Convolution1D",
    "Convolution2D",
    "Convolution3D",
    "ConvolutionTranspose",
    "ConvolutionTranspose1D",
    "ConvolutionTranspose2D",
    "ConvolutionTranspose3D",
    "Dense",
    "Dropout",
    "Embedding",
    "GlobalAveragePooling",
    "GlobalMaxPooling",
    "Label",
    "LayerNormalization",
    "MaxPooling",
    "MaxUnpooling",
    "SequentialConvolution",
]


@takes_options
def Dense(
    shape: Shape,
    activation: Layer | None = LINEAR,
    init: Init = GLOROT,
    input_rank: int | None = None,
    map_rank: int | None = None,
    bias: bool = option(True),
    init_bias: Init = ZERO,
    name: str = "",
) -> Function:
    """`activation(x @ W + b)`, with `W` of shape (*inputs, *shape) and `b` of `shape`.

    The product sums over all axes of `x`; or over the last `input_rank`; or over all but the first `map_rank`.
    """
    if input_rank is not None and map_rank is not None:
        raise ValueError("Dense: give input_rank or map_rank, not both")
    outputs: tuple[int, ...] = as_tuple(shape)
    inputs, mapped = (INFERRED, map_rank or 0) if input_rank is None else (INFERRED * input_rank, -1)
    W = Parameter(inputs + outputs, init=with_ranks(init, output_rank=len(outputs)), name="W")
    b = Parameter(outputs, init=init_bias, name="b") if bias else None
    return BlockFunction("Dense", name)(lambda x: finish(ops.times(x, W, len(outputs), mapped), b, activation))


def Embedding(
    shape: Shape | None = None, init: Init = GLOROT, weights: ArrayLike | None = None, name: str = ""
) -> Function:
    """`x @ E`, which for a one-hot `x` is a row of `E`. Learns `E` (words, *shape), or keeps the given `weights`."""
    table: Variable
    if weights is not None:
        if shape is not None or not is_default_override(init):
            raise ValueError("Embedding: weights are fixed, so neither shape nor init can be given with them")
        table = Constant(np.array(weights), name="E")
    elif shape is None:
        raise ValueError("Embedding: give either shape or weights")
    else:
        table = Parameter(INFERRED + as_tuple(shape), init=get_default_override(Embedding, init=init), name="E")
    output_rank = 1 if shape is None else len(table.shape) - 1
    return BlockFunction("Embedding", name)(lambda x: ops.times(x, table, output_rank))


def Dropout(
    dropout_rate: float | None = None, keep_prob: float | None = None, seed: int = AUTO_SEED, name: str = ""
) -> Function:
    """In training, zeroes each element with probability `dropout_rate` or `1 - keep_prob`, and scales up the rest."""
    if dropout_rate is not None and keep_prob is None:
        rate = dropout_rate
    elif keep_prob is not None and dropout_rate is None:
        if not 0 < keep_prob <= 1:
            raise ValueError(f"Dropout: keep_prob must be above 0 and at most 1, but is {keep_prob}")
        rate = 1 - keep_prob
    else:
        raise ValueError("Dropout: give exactly one of dropout_rate and keep_prob")
    return BlockFunction("Dropout", name)(lambda x: ops.dropout(x, rate, seed))


@takes_options
def Activation(activation: Layer | None = LINEAR, name: str = "") -> Function:
    """`activation(x)`, as a layer of its own."""
    return BlockFunction("Activation", name)(lambda x: (activation or identity)(x))


@takes_options
def BatchNormalization(
    map_rank: int | None = option(None),
    init_scale: Init = 1,
    normalization_time_constant: float = option(5000),
    blend_time_constant: float = 0,
    epsilon: float = option(0.00001),
    use_cntk_engine: bool = option(False),
    disable_regularization: bool = option(False),
    name: str = "",
) -> Function:
    """Normalizes each element over the minibatch, then applies the learned `scale` and `bias`.

    With `map_rank=1`, all positions of a channel (the first axis) share their statistics. Outside training it uses
    the running `aggregate_mean` and `aggregate_variance`. See `batch_normalization` for the other arguments.
    """
    if map_rank not in (None, 1):
        raise NotImplementedError(f"BatchNormalization: map_rank must be None or 1, but is {map_rank}")
    dtype = np.promote_types(get_default_override(None, dtype=option(np.float32)), np.float32)  # never float16
    scale = Parameter(INFERRED, init=init_scale, dtype=dtype, name="scale")
    bias = Parameter(INFERRED, init=0, dtype=dtype, name="bias")
    mean, variance, count = (
        Constant(0, shape=shape, dtype=dtype, name=f"aggregate_{statistic}")
        for statistic, shape in (("mean", INFERRED), ("variance", INFERRED), ("count", ()))
    )

    def normalize(x: Variable) -> Function:
        return ops.batch_normalization(
            *(x, scale, bias, mean, variance),
            spatial=map_rank == 1,
            normalization_time_constant=normalization_time_constant,
            blend_time_constant=blend_time_constant,
            epsilon=epsilon,
            use_cudnn_engine=not use_cntk_engine,
            disable_regularization=disable_regularization,
            running_count=count,
        )

    return BlockFunction("BatchNormalization", name)(normalize)


@takes_options
def LayerNormalization(
    initial_scale: Init = 1, initial_bias: Init = 0, epsilon: float = option(0.00001), name: str = ""
) -> Function:
    """`(x - mean) / (deviation + epsilon) * scale + bias`, with the mean and standard deviation of each sample."""
    scale = Parameter(INFERRED, init=initial_scale, name="scale")
    bias = Parameter(INFERRED, init=initial_bias, name="bias")

    def normalize(x: Variable) -> Function:
        centred = x - ops.reduce_mean(x)
        variance = ops.reduce_mean(centred * centred)
        flat = ops.equal(variance, 0)  # steps around the root's infinite slope at 0, without changing any value
        deviation = ops.sqrt(variance + flat) - flat
        return centred / (deviation + epsilon) * scale + bias

    return BlockFunction("LayerNormalization", name)(normalize)


def Label(name: str) -> Function:
    """Passes its input on under `name`, so that `model.name` finds that value."""
    return Function(lambda x: ops.alias(x, name=name))
