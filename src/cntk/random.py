"""Random tensors, which are drawn anew in each call. Each `_like` form takes its shape and dynamic axes from `x`."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from cntk import graph
from cntk.default_options import default_override_or, get_default_override
from cntk.functions import Function
from cntk.graph import OperandLike, ShapeLike
from cntk.graph.variables import FLOAT32_BY_DEFAULT
from cntk.ops.building import AUTO_SEED, apply, chosen_seed
from cntk.ops.structure import dtype_number

type Precision = DTypeLike | default_override_or | None


def _draw(kind: str, arguments: list[float], seed: int, name: str, *like: OperandLike, **type: Any) -> Function:
    distribution = {"randomDistributionType": kind, "randomDistributionArgs": [float(x) for x in arguments]}
    return apply("RandomDistribution", *like, name=name, rngSeed=chosen_seed(seed), **distribution, **type)


def _type(shape: ShapeLike, dtype: Precision) -> dict[str, Any]:
    chosen = get_default_override(None, dtype=dtype)
    return {"newShape": graph.as_shape(shape), "newDataType": dtype_number(np.float32 if chosen is None else chosen)}


def uniform(
    shape: ShapeLike,
    dtype: Precision = FLOAT32_BY_DEFAULT,
    low: float = 0.0,
    high: float = 1.0,
    seed: int = AUTO_SEED,
    name: str = "",
) -> Function:
    """Uniform between `low` and `high`."""
    return _draw("uniform", [low, high], seed, name, **_type(shape, dtype))


def uniform_like(
    x: OperandLike, low: float = 0.0, high: float = 1.0, seed: int = AUTO_SEED, name: str = ""
) -> Function:
    """Uniform between `low` and `high`."""
    return _draw("uniform", [low, high], seed, name, x)


def normal(
    shape: ShapeLike,
    dtype: Precision = FLOAT32_BY_DEFAULT,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: int = AUTO_SEED,
    name: str = "",
) -> Function:
    """Normal, with the standard deviation `scale`."""
    return _draw("normal", [mean, scale], seed, name, **_type(shape, dtype))


def normal_like(
    x: OperandLike, mean: float = 0.0, scale: float = 1.0, seed: int = AUTO_SEED, name: str = ""
) -> Function:
    """Normal, with the standard deviation `scale`."""
    return _draw("normal", [mean, scale], seed, name, x)


def gumbel(
    shape: ShapeLike,
    dtype: Precision = FLOAT32_BY_DEFAULT,
    loc: float = 0.0,
    scale: float = 1.0,
    seed: int = AUTO_SEED,
    name: str = "",
) -> Function:
    """Gumbel: `loc - scale * log(-log(uniform))`."""
    return _draw("gumbel", [loc, scale], seed, name, **_type(shape, dtype))


def gumbel_like(
    x: OperandLike, loc: float = 0.0, scale: float = 1.0, seed: int = AUTO_SEED, name: str = ""
) -> Function:
    """Gumbel: `loc - scale * log(-log(uniform))`."""
    return _draw("gumbel", [loc, scale], seed, name, x)


def bernoulli(
    shape: ShapeLike, dtype: Precision = FLOAT32_BY_DEFAULT, mean: float = 0.5, seed: int = AUTO_SEED, name: str = ""
) -> Function:
    """1 with the probability `mean`, and otherwise 0."""
    return _draw("bernoulli", [mean], seed, name, **_type(shape, dtype))


def bernoulli_like(x: OperandLike, mean: float = 0.5, seed: int = AUTO_SEED, name: str = "") -> Function:
    """1 with the probability `mean`, and otherwise 0."""
    return _draw("bernoulli", [mean], seed, name, x)
