"""Normalization of samples and of minibatches."""

import operator
import warnings
from collections.abc import Sequence

import numpy as np

from cntk.functions import Function
from cntk.graph import Constant, OperandLike, Variable
from cntk.ops import unary
from cntk.ops.building import apply, block, known_shape
from cntk.ops.images import convolution
from cntk.ops.reductions import reduce_mean
from cntk.ops.shapes import reshape

__all__ = [
    "batch_normalization", "image_scaler", "local_response_normalization", "mean_variance_normalization",
    "per_dim_mean_variance_normalize",
]  # fmt: skip


def batch_normalization(
    operand: OperandLike,
    scale: OperandLike,
    bias: OperandLike,
    running_mean: OperandLike,
    running_inv_std: OperandLike,
    spatial: bool,
    normalization_time_constant: float = 5000,
    blend_time_constant: float = 0,
    epsilon: float = 1e-5,
    use_cudnn_engine: bool = False,
    disable_regularization: bool = False,
    name: str = "",
    running_count: OperandLike | None = None,
) -> Function:
    """`scale * (x - mean) / sqrt(variance + epsilon) + bias`, per channel if `spatial` and otherwise per element.

    Training uses the statistics of the minibatch and updates the running ones, which evaluation uses. Despite its name,
    `running_inv_std` holds the variance. Both time constants count samples. `disable_regularization` exempts `scale`
    and `bias` from L1 and L2 penalties.
    """
    if running_count is None:
        warnings.warn("batch_normalization needs a running_count, such as constant(0)", Warning, stacklevel=2)
        running_count = Constant(0)
    return apply(
        "BatchNormalization",
        *(operand, scale, bias, running_mean, running_inv_std, running_count),
        name=name,
        spatial=bool(spatial),
        normalizationTimeConstant=float(normalization_time_constant),
        blendTimeConstant=float(blend_time_constant),
        epsilon=float(epsilon),
        useCuDNNEngine=bool(use_cudnn_engine),
        disableRegularization=bool(disable_regularization),
    )


def local_response_normalization(
    operand: OperandLike, depth_radius: int, bias: float, alpha: float, beta: float, name: str = ""
) -> Function:
    """`x / (bias + alpha * m) ** beta`, where `m` is the mean square of the `2 * depth_radius + 1` nearest channels."""
    width = 2 * operator.index(depth_radius) + 1

    def formula(x: Variable) -> Function:
        weights = np.full((1, width, 1, 1), alpha / width)
        means = convolution(weights, reshape(unary.square(x), 1, 0, 0), auto_padding=[False, True, False, False])
        return x / unary.exp(beta * unary.log(bias + reshape(means, -1, 0, 2)))

    settings = {"depthRadius": width // 2, "bias": float(bias), "alpha": float(alpha), "beta": float(beta)}
    return block("LocalResponseNormalization", formula, operand, name=name, **settings)


def mean_variance_normalization(
    operand: OperandLike,
    epsilon: float = 1e-5,
    use_stats_across_channels: bool = False,
    do_variance_scaling: bool = True,
    name: str = "",
) -> Function:
    """`(x - mean) / (deviation + epsilon)`, with the statistics of each channel of a sample, or of the whole sample."""
    if epsilon < 0:
        raise ValueError(f"epsilon cannot be negative, but is {epsilon}")
    axes = None if use_stats_across_channels else range(1, len(known_shape(operand, "mean_variance_normalization")))
    if axes is not None and not axes:
        raise ValueError("an operand with fewer than two axes needs use_stats_across_channels=True")

    def formula(x: Variable) -> Function:
        centred = x - reduce_mean(x, axes)
        if not do_variance_scaling:
            return centred
        return centred / (unary.sqrt(reduce_mean(unary.square(centred), axes)) + epsilon)

    settings = {
        "useStatsAcrossChannels": bool(use_stats_across_channels),
        "doVarianceScaling": bool(do_variance_scaling),
    }
    return block("MeanVarianceNormalization", formula, operand, name=name, epsilon=float(epsilon), **settings)


def per_dim_mean_variance_normalize(
    operand: OperandLike, mean: OperandLike, inv_stddev: OperandLike, name: str = ""
) -> Function:
    """`(operand - mean) * inv_stddev`."""
    return block("PerDimMeanVarianceNormalize", lambda x, m, s: (x - m) * s, operand, mean, inv_stddev, name=name)


def image_scaler(x: OperandLike, scalar: float, biases: Sequence[float], name: str = "") -> Function:
    """`scalar * x + biases`, with one bias for each channel of (channels, height, width)."""
    shape = known_shape(x, "image_scaler")
    if len(shape) != 3 or shape[0] != len(biases):
        raise ValueError(f"{len(biases)} biases do not fit an image of shape {shape}")
    settings = {"Scaler": float(scalar), "Biases": [float(bias) for bias in biases]}
    return block("ImageScaler", lambda x: x * scalar + np.reshape(biases, (-1, 1, 1)), x, name=name, **settings)
