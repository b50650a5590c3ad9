"""Recipes for the first values of parameters."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from cntk.graph.counters import next_seed
from reknit import ir

#: Each kind's distribution, and its half-width or standard deviation for a fan-in and fan-out.
_KINDS: dict[str, tuple[str, Callable[[int, int], float]]] = {
    "uniform": ("uniform", lambda fan_in, fan_out: 1.0),
    "uniformBS": ("uniform", lambda fan_in, fan_out: float(np.float32(0.05))),
    "xavier": ("uniform", lambda fan_in, fan_out: math.sqrt(3 / fan_in)),
    "glorot_uniform": ("uniform", lambda fan_in, fan_out: math.sqrt(6 / (fan_in + fan_out))),
    "he_uniform": ("uniform", lambda fan_in, fan_out: math.sqrt(6 / fan_in)),
    "normal": ("normal", lambda fan_in, fan_out: 1.0),
    "gaussian": ("normal", lambda fan_in, fan_out: 0.2 / math.sqrt(fan_in)),
    "glorot_normal": ("normal", lambda fan_in, fan_out: math.sqrt(2 / (fan_in + fan_out))),
    "he_normal": ("normal", lambda fan_in, fan_out: math.sqrt(2 / fan_in)),
    "truncated_normal": ("truncated", lambda fan_in, fan_out: 1.0),
}


@dataclass(frozen=True)
class Initializer:
    """Fills a parameter once its shape is known.

    The last `filter_rank` axes are a filter. The `output_rank` axes before them are outputs; if it is negative, the
    outputs are the first axes instead. All other axes are inputs.
    """

    kind: str
    scale: float = 1.0
    output_rank: int | None = None
    filter_rank: int | None = None
    seed: int | None = None
    #: The height and width of a bilinear kernel.
    kernel: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        if self.kind not in (*_KINDS, "bilinear"):
            raise ValueError(f"there is no initializer '{self.kind}'")
        if not 0 < self.scale < math.inf:
            raise ValueError(f"the scale of an initializer must be positive and finite, not {self.scale}")

    def seeded(self) -> Initializer:
        """This recipe with a seed: its own, or else the process's next."""
        return replace(self, seed=next_seed()) if self.seed is None and self.kind in _KINDS else self

    def fill(self, array: ir.Array) -> None:
        """Writes the values into a C-contiguous float32 or float64 array."""
        if self.kind == "bilinear":
            array[...] = self._bilinear(array.shape)
        elif array.size:
            from cntk.graph import mersenne  # slow to import

            distribution, spread = _KINDS[self.kind]
            width = float(array.dtype.type(spread(*self._fans(array.shape))) * array.dtype.type(self.scale))
            seed = (self.seeded().seed or 0) % 2**64
            if distribution == "uniform":
                mersenne.fill_uniform(array, width, seed)
            else:
                mersenne.fill_normal(array, width, seed, 2 * width if distribution == "truncated" else math.inf)

    def _fans(self, shape: tuple[int, ...]) -> tuple[int, int]:
        filter_rank = self.filter_rank or 0
        output_rank = min(1, len(shape) - filter_rank) if self.output_rank is None else self.output_rank
        if filter_rank + abs(output_rank) > len(shape):
            raise ValueError(f"the filter rank {filter_rank} and output rank {output_rank} exceed the shape {shape}")
        rest = shape[: len(shape) - filter_rank]
        outputs = rest[len(rest) - output_rank :] if output_rank >= 0 else rest[:-output_rank]
        return math.prod(shape) // math.prod(outputs), math.prod(outputs) * math.prod(shape[len(rest) :])

    def _bilinear(self, shape: tuple[int, ...]) -> ir.Array:
        if len(shape) != 4 or shape[0] != shape[1] or shape[2:] != self.kernel:
            raise ValueError(f"a bilinear kernel needs the shape (channels, channels, *{self.kernel}), not {shape}")
        height, width = (1 - abs(np.arange(n) - (n - 1) / 2) / ((n + 1) // 2) for n in self.kernel)
        return np.asarray(np.multiply.outer(np.eye(shape[0]), np.outer(height, width)))
