"""Loss functions."""

import math
import operator

import numpy as np

from cntk import graph, ops
from cntk.functions import Function
from cntk.graph import Axis, Operand, OperandLike, Variable
from cntk.graph.operations.common import existing_axis
from cntk.initializer import glorot_normal
from cntk.ops.building import AUTO_SEED, AxisLike, across_axes, apply, as_axis, block, chosen_seed, variables

__all__ = [
    "binary_cross_entropy", "cosine_distance", "cosine_distance_with_negative_samples", "cross_entropy_with_softmax",
    "fmeasure", "hierarchical_softmax_layer", "lambda_rank", "nce_loss", "squared_error",
    "weighted_binary_cross_entropy",
]  # fmt: skip


def over_vector(output: Variable, target: Variable, axis: AxisLike) -> bool:
    """Whether a sample holds just one vector of classes, along its last axis, as far as is known."""
    along = as_axis(axis)
    if along.is_static_axis and all(len(x.shape) > 1 for x in (output, target)):
        classes = [x.shape[existing_axis(along, len(x.shape))] for x in (output, target)]
        if classes[0] != classes[1] and min(classes) >= 0:
            raise ValueError(f"the output {output.shape} and the target {target.shape} do not have the same classes")
    return along == Axis(-1) and all(x.shape[:-1] in ((), (1,)) for x in (output, target))


def cross_entropy_with_softmax(
    output_vector: OperandLike, target_vector: OperandLike, axis: AxisLike = -1, name: str = ""
) -> Function:
    """`log(sum(exp(output))) - sum(target * output)` along `axis`, whose gradient is `softmax(output) - target`."""
    output, target = variables([output_vector, target_vector])
    vector = over_vector(output, target, axis)

    def formula(output: Variable, target: Variable) -> Function:
        score = ops.times_transpose(output, target) if vector else ops.reduce_sum(target * output, axis)
        return ops.reduce_log_sum_exp(output, axis) - score

    return block("CrossEntropyWithSoftmax", formula, output, target, name=name)


def squared_error(output: OperandLike, target: OperandLike, name: str = "") -> Function:
    """The sum of `(output - target) ** 2` over each sample."""
    return block("SquaredError", lambda y, t: ops.reduce_sum(ops.square(y - t)), output, target, name=name)


def binary_cross_entropy(output: OperandLike, target: OperandLike, name: str = "") -> Function:
    """`-target * log(output) - (1 - target) * log(1 - output)` for each element, with 1e-6 added inside each `log`."""

    def formula(y: Variable, t: Variable) -> Function:
        return -(t * ops.log(1e-6 + y) + (1 - t) * ops.log(1.000001 - y))

    return block("BinaryCrossEntropy", formula, output, target, name=name)


def weighted_binary_cross_entropy(
    output: OperandLike, target: OperandLike, weight: OperandLike, name: str = ""
) -> Function:
    """The weighted mean of the binary cross entropy over the minibatch, times the number of samples.

    As in CNTK, the gradient is that of the weighted sum.
    """
    return apply("Logistic", output, target, weight, name=name)


def cosine_distance(x: OperandLike, y: OperandLike, name: str = "") -> Function:
    """The cosine of the angle between two samples: 1 if they point the same way."""
    return across_axes("CosDistance", x, y, name=name)


def cosine_distance_with_negative_samples(
    x: OperandLike, y: OperandLike, shift: int, num_negative_samples: int, name: str = ""
) -> Function:
    """The cosines of each `x` with its own `y`, and with those `shift`, `shift + 1` ... further round the minibatch."""
    counts = operator.index(shift), operator.index(num_negative_samples)
    return apply("CosDistanceWithNegativeSamples", x, y, *counts, name=name)


def lambda_rank(output: OperandLike, gain: OperandLike, group: OperandLike, name: str = "") -> Function:
    """`100 * (1 - NDCG)` times the number of samples, with LambdaRank's gradient.

    The samples of a group follow each other.
    """
    return apply("LambdaRank", output, gain, group, name=name)


def fmeasure(output: Operand, target: Operand, beta: float = 1) -> Function:
    """1 minus the F-measure of soft predictions: per channel for images, and otherwise per sample."""
    rank = len(output.as_variable().shape)
    if rank != len(target.as_variable().shape):
        raise ValueError("the output and the target must have the same rank")
    hits, claimed, wanted = (
        ops.reduce_sum(x, (1, 2) if rank == 3 else None) for x in (output * target, output, target)
    )
    return 1 - (1 + beta**2) * hits / (beta**2 * wanted + claimed)


def nce_loss(
    weights: OperandLike,
    biases: OperandLike,
    inputs: OperandLike,
    labels: OperandLike,
    noise_distribution: OperandLike,
    num_samples: int = 32,
    allow_duplicates: bool = True,
    seed: int = AUTO_SEED,
    name: str = "",
) -> Function:
    """Noise-contrastive estimation of a softmax with `weights` (classes, n) and `biases` (classes, 1).

    `inputs` are (n,), `labels` are one-hot, and `noise_distribution` holds a constant weight for each class.
    """
    table, offsets, x, targets, noise_weights = variables([weights, biases, inputs, labels, noise_distribution])
    if not isinstance(noise_weights, graph.Stored) or len(noise_weights.shape) != 1:
        raise ValueError("the noise distribution must be a constant vector")
    noise = noise_weights.value / noise_weights.value.sum()
    log_prior = np.log(np.maximum(num_samples * noise, 1e-37))
    frequency = ops.random_sample_inclusion_frequency(noise, num_samples, allow_duplicates, 0).eval()
    importance = num_samples * noise / np.maximum(frequency, 1e-37)
    seed = chosen_seed(seed)

    def formula(table: Variable, offsets: Variable, x: Variable, targets: Variable) -> Function:
        def per_class(classes: Operand, values: OperandLike) -> Function:
            column = values.reshape(-1, 1) if isinstance(values, np.ndarray) else values
            return ops.reshape(ops.times(classes, column), (), -1)

        drawn = ops.random_sample(graph.as_variable(noise, x.dtype), num_samples, allow_duplicates, seed)
        wrong = ops.times_transpose(x, ops.times(drawn, table)) + per_class(drawn, offsets)
        right = ops.reduce_sum(x * ops.times(targets, table)) + per_class(targets, offsets)
        noise_loss = ops.reduce_sum(per_class(drawn, importance) * ops.log_add_exp(wrong, per_class(drawn, log_prior)))
        data_loss = ops.log_add_exp(right, per_class(targets, log_prior)) - right
        return data_loss + noise_loss - float(num_samples * noise @ log_prior)

    if table.shape[-1:] == (graph.INFERRED,) and len(x.shape) == 1 and x.shape != graph.UNKNOWN_SHAPE:
        table.resize(table.shape[:-1] + x.shape)
    return block("NCE", formula, table, offsets, x, targets, name=name)


def hierarchical_softmax_layer(
    input_var: Operand, label_index: Operand, label_dim: int, label_classes: int | None = None
) -> tuple[Function, Function, list[Function]]:
    """A softmax over `label_dim` labels in two levels: the class of a label, and the label within its class.

    Returns the probability of `label_index`, those of the classes, and for each class those of all its labels.
    """
    width = input_var.as_variable().shape[0]
    classes = label_classes or math.ceil(math.sqrt(label_dim))
    members = math.ceil(label_dim / classes)
    shapes = {"w1": (width, classes), "b1": (classes,), "w2s": (classes, width, members), "b2s": (classes, members)}
    w1, b1, w2, b2 = (ops.parameter(shape, glorot_normal(), name=f"hsoftmax_{key}") for key, shape in shapes.items())
    of_classes = ops.softmax(ops.times(input_var, w1) + b1)

    def joint(index: OperandLike) -> Function:
        """The probabilities of the labels in one class."""
        within = ops.softmax(ops.times(input_var, ops.gather(w2, index)) + ops.gather(b2, index))
        return within * ops.gather(of_classes, index)

    own_class = ops.floor((ops.reshape(label_index, ()) + 0.5) / members)
    own = ops.gather(joint(own_class), ops.round(label_index - own_class * members))
    return ops.reshape(own, (1, 1)), of_classes, [joint(index) for index in range(classes)]
