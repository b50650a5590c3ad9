"""Initializers, for the `init` of parameters and layers. The scaled ones multiply their spread by `scale`.

The last `filter_rank` axes of a parameter are a filter, the `output_rank` axes before them are outputs, and the others
inputs. Layers set both. Without a `seed`, each parameter takes the process's next.
"""

from collections.abc import Callable
from dataclasses import replace

from cntk.graph import Initializer

__all__ = [
    "DefaultParamInitScale", "Initializer", "SentinelValueForAutoSelectRandomSeed",
    "SentinelValueForInferParamInitRank", "bilinear", "glorot_normal", "glorot_uniform", "he_normal", "he_uniform",
    "initializer_with_rank", "normal", "truncated_normal", "uniform", "xavier",
]  # fmt: skip

DefaultParamInitScale = 1
SentinelValueForInferParamInitRank = 2**31 - 1
SentinelValueForAutoSelectRandomSeed = 2**64 - 3


def _rank(rank: int | None) -> int | None:
    return None if rank == SentinelValueForInferParamInitRank else rank


def _random(
    kind: str, scale: float, seed: int | None, output_rank: int | None = None, filter_rank: int | None = None
) -> Initializer:
    own_seed = None if seed in (None, SentinelValueForAutoSelectRandomSeed) else int(seed or 0)
    return Initializer(kind, scale, _rank(output_rank), _rank(filter_rank), own_seed)


def _scaled(kind: str, summary: str) -> Callable[..., Initializer]:
    def make(
        scale: float = DefaultParamInitScale,
        output_rank: int | None = None,
        filter_rank: int | None = None,
        seed: int | None = None,
    ) -> Initializer:
        return _random(kind, scale, seed, output_rank, filter_rank)

    make.__name__, make.__qualname__, make.__doc__ = kind, kind, summary
    return make


xavier = _scaled("xavier", "Uniform within ±sqrt(3 / fan_in).")
glorot_uniform = _scaled("glorot_uniform", "Uniform within ±sqrt(6 / (fan_in + fan_out)).")
glorot_normal = _scaled("glorot_normal", "Normal, with the standard deviation sqrt(2 / (fan_in + fan_out)).")
he_uniform = _scaled("he_uniform", "Uniform within ±sqrt(6 / fan_in).")
he_normal = _scaled("he_normal", "Normal, with the standard deviation sqrt(2 / fan_in).")


def uniform(scale: float, seed: int | None = None) -> Initializer:
    """Uniform within ±`scale`."""
    return _random("uniform", scale, seed)


def normal(
    scale: float, output_rank: int | None = None, filter_rank: int | None = None, seed: int | None = None
) -> Initializer:
    """Normal, with the standard deviation `scale`."""
    return _random("normal", scale, seed, output_rank, filter_rank)


def truncated_normal(stdev: float, seed: int | None = None) -> Initializer:
    """Normal, but drawn again where it falls beyond two standard deviations."""
    return _random("truncated_normal", stdev, seed)


def bilinear(kernel_width: int, kernel_height: int) -> Initializer:
    """The (channels, channels, height, width) kernel with which a transposed convolution upsamples bilinearly."""
    return Initializer("bilinear", kernel=(kernel_height, kernel_width))


def initializer_with_rank(
    initializer: Initializer, output_rank: int | None = None, filter_rank: int | None = None
) -> Initializer:
    """`initializer` with these ranks, which must agree with any that it has."""
    if not isinstance(initializer, Initializer):
        raise TypeError(f"expected an initializer such as glorot_uniform(), but got {initializer!r}")
    if initializer.kind in ("uniform", "truncated_normal", "bilinear"):
        return initializer
    ranks = {"output_rank": _rank(output_rank), "filter_rank": _rank(filter_rank)}
    for key, rank in ranks.items():
        if getattr(initializer, key) not in (None, rank):
            raise ValueError(f"the initializer already has the {key} {getattr(initializer, key)}, not {rank}")
    return replace(initializer, output_rank=ranks["output_rank"], filter_rank=ranks["filter_rank"])
