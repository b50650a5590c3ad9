"""Dropout, and sampling of classes."""

import operator

from cntk.functions import Function
from cntk.graph import OperandLike
from cntk.ops.building import AUTO_SEED, apply, chosen_seed

__all__ = [
    "dropout", "random_sample", "random_sample_inclusion_frequency",
]  # fmt: skip


def dropout(x: OperandLike, dropout_rate: float = 0.0, seed: int = AUTO_SEED, name: str = "") -> Function:
    """In training, sets that share of the elements to 0 and scales the others up to make good. Otherwise `x`."""
    return apply("Dropout", x, name=name, dropoutRate=float(dropout_rate), rngSeed=chosen_seed(seed))


def _sampling(op_name: str, weights: OperandLike, count: int, duplicates: bool, seed: int, name: str) -> Function:
    settings = {"numSamples": operator.index(count), "allowDuplicates": bool(duplicates), "rngSeed": chosen_seed(seed)}
    return apply(op_name, weights, name=name, **settings)


def random_sample(
    weights: OperandLike, num_samples: int, allow_duplicates: bool, seed: int = AUTO_SEED, name: str = ""
) -> Function:
    """Classes drawn in proportion to `weights`, as one-hot rows: (classes,) -> (num_samples, classes)."""
    return _sampling("RandomSample", weights, num_samples, allow_duplicates, seed, name)


def random_sample_inclusion_frequency(
    weights: OperandLike, num_samples: int, allow_duplicates: bool, seed: int = AUTO_SEED, name: str = ""
) -> Function:
    """How often each class is expected to be in a `random_sample`. Without duplicates, this is an estimate."""
    return _sampling("RandomSampleInclusionFrequency", weights, num_samples, allow_duplicates, seed, name)
