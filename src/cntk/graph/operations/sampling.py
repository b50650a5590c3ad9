"""Operations that draw random numbers."""

import functools
import math
from collections.abc import Callable

import numpy as np

from cntk.graph.nodes import Node
from cntk.graph.operations.common import at_most, less, no_axes, total
from cntk.graph.operations.elementwise import new_dtype
from cntk.graph.operations.indexing import largest
from cntk.graph.table import Context, define
from cntk.graph.types import DType, Shape, is_concrete
from reknit import ir
from reknit.ir import elementwise


def _dropout_rate(node: Node) -> float:
    rate: float = node.attributes["dropoutRate"]
    if not 0 <= rate < 1:
        raise ValueError(f"the dropout rate must be in [0, 1), but is {rate}")
    return rate


def _dropout_dtype(node: Node) -> DType | None:
    _dropout_rate(node)
    return node.inputs[0].dtype


@define("Dropout", dtype=_dropout_dtype, attributes=["dropoutRate", "rngSeed"])
def _dropout(cx: Context, node: Node, x: ir.Node) -> ir.Node:
    rate = _dropout_rate(node)
    return x * ir.select(less(cx.random(node, x.type), rate), 0, 1 / (1 - rate)) if cx.training and rate else x


def _minus_log(x: ir.Node) -> ir.Node:
    return -elementwise("log", x)


def _normal(uniform: Callable[[int], ir.Node], mean: float, scale: float) -> ir.Node:
    """The Box-Muller transform."""
    return mean + scale * elementwise("sqrt", 2 * _minus_log(uniform(0))) * elementwise("cos", math.tau * uniform(1))


#: Each with its formula, the condition on its arguments, and that condition in words.
_DISTRIBUTIONS: dict[str, tuple[Callable[..., ir.Node], Callable[..., bool], str]] = {
    "uniform": (lambda u, low, high: low + (high - low) * u(0), lambda low, high: low < high, "low < high"),
    "normal": (_normal, lambda mean, scale: scale >= 0, "scale >= 0"),
    "gumbel": (lambda u, at, scale: at + scale * _minus_log(_minus_log(u(0))), lambda at, s: s >= 0, "scale >= 0"),
    "bernoulli": (lambda u, mean: less(u(0), mean), lambda mean: 0 <= mean <= 1, "0 <= mean <= 1"),
}


def _drawn_shape(node: Node) -> Shape:
    kind, arguments = node.attributes["randomDistributionType"], node.attributes["randomDistributionArgs"]
    if kind not in _DISTRIBUTIONS:
        raise ValueError(f"there is no distribution called '{kind}'")
    _, allowed, condition = _DISTRIBUTIONS[kind]
    if not allowed(*arguments):
        raise RuntimeError(f"a {kind} distribution needs {condition}, but has the arguments {tuple(arguments)}")
    if not node.inputs and not is_concrete(node.attributes["newShape"]):
        raise ValueError("the shape cannot have inferred or free dimensions")
    return node.inputs[0].shape if node.inputs else tuple(node.attributes["newShape"])


@define(
    "RandomDistribution",
    _drawn_shape,
    dtype=lambda node: node.inputs[0].dtype if node.inputs else new_dtype(node),
    attributes=["randomDistributionType", "randomDistributionArgs", "rngSeed"],
)
def _distribution(cx: Context, node: Node, like: ir.Node | None = None) -> ir.Node:
    type = like.type if like else ir.Type(cx.dtype(node.outputs[0]), node.outputs[0].shape)
    formula = _DISTRIBUTIONS[node.attributes["randomDistributionType"]][0]
    return formula(functools.partial(cx.random, node, type), *node.attributes["randomDistributionArgs"])


# Sampling classes


def _weights_shape(node: Node) -> Shape:
    weights, count = node.inputs[0], node.attributes["numSamples"]
    if not weights.shape or math.prod(weights.shape[:-1]) != 1:
        raise ValueError("the weights must be one vector")
    if count < 1 or (not node.attributes["allowDuplicates"] and 0 <= weights.shape[-1] <= count):
        raise ValueError("the number of samples must be positive and, without duplicates, below the number of classes")
    return weights.shape


def _probabilities(node: Node, weights: ir.Node) -> ir.Node:
    if weights.layout:
        raise ValueError("the weights cannot have dynamic axes")
    weights = ir.cast(ir.stop_gradient(weights), ir.FLOAT64)
    weights = ir.check(weights, at_most(0, weights), f"{node.label}: a weight is negative")
    needed = 1 if node.attributes["allowDuplicates"] else node.attributes["numSamples"]
    enough = at_most(needed, total(less(0, weights)))
    return weights / ir.check(total(weights), enough, f"{node.label}: too few classes have a positive weight")


def _picker(seed: int, count: int) -> Callable[[ir.Array, ir.Array], list[ir.Array]]:
    """Draws the classes that CNTK does, given their chances and the number of earlier draws."""
    from cntk.graph.mersenne import Stream  # slow to import

    stream = Stream(seed % 2**64)

    def pick(chances: ir.Array, drawn: ir.Array) -> list[ir.Array]:
        sums = chances.cumsum()
        return [sums.searchsorted(stream.read(int(drawn), count) * sums[-1]).astype(np.float64)]

    return pick


_SAMPLING = ["numSamples", "allowDuplicates", "rngSeed"]


@define(
    "RandomSample",
    lambda node: (node.attributes["numSamples"], _weights_shape(node)[-1]),
    axes=no_axes,
    sparse=lambda node: True,
    attributes=_SAMPLING,
)
def _sample(cx: Context, node: Node, weights: ir.Node) -> ir.Node:
    count, classes = node.attributes["numSamples"], weights.shape[-1]
    if not isinstance(classes, int):
        raise ValueError("the number of classes must be fixed")
    chances = ir.reshape(_probabilities(node, weights), (classes,))
    if node.attributes["allowDuplicates"]:
        pick = _picker(int(node.attributes["rngSeed"]), count)
        drawn = ir.host_call(pick, [chances, cx.count_draws(node, count)], [ir.Type(ir.FLOAT64, (count,))])[0]
    else:  # the first classes to arrive, in a race with exponential times
        drawn = largest(chances / _minus_log(cx.random(node, chances.type)), count)
    return ir.one_hot(ir.cast(drawn, weights.dtype), classes, sparse=True)


def _inclusion(count: int, chances: ir.Array) -> list[ir.Array]:
    """The chance of each class to be among as many draws as are expected to bring `count` different ones."""
    log_missed, draws = np.log1p(-np.minimum(chances, 1 - 1e-15)), float(count)
    for _ in range(100):  # Newton's method, which approaches from below
        missed = np.exp(draws * log_missed)
        shortfall = count - (1 - missed).sum()
        if shortfall < 1e-6:
            break
        draws -= shortfall / (missed * log_missed).sum()
    return [1 - missed]


@define("RandomSampleInclusionFrequency", _weights_shape, axes=no_axes, attributes=_SAMPLING)
def _inclusion_frequency(cx: Context, node: Node, weights: ir.Node) -> ir.Node:
    count, chances = node.attributes["numSamples"], _probabilities(node, weights)
    if node.attributes["allowDuplicates"]:
        return ir.cast(count * chances, weights.dtype)
    return ir.host_call(functools.partial(_inclusion, count), [chances], [weights.type])[0]
