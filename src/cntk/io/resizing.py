"""Resizing as OpenCV does it. Pillow smooths an image when shrinking it, which models trained on CNTK never saw."""

import functools
from collections.abc import Callable

import numpy as np

from reknit.ir import Array


def _cubic(d: Array) -> Array:
    weights: Array = np.where(d < 1, (1.25 * d - 2.25) * d * d + 1, -0.75 * (d - 1) * (d - 2) ** 2)
    return weights


#: How many pixels count on either side, and their weight by distance.
KERNELS: dict[str, tuple[int, Callable[[Array], Array]]] = {
    "nearest": (0, np.ones_like),
    "linear": (1, lambda d: 1 - d),
    "cubic": (2, _cubic),
    "lanczos": (4, lambda d: np.sinc(d) * np.sinc(d / 4)),
}


@functools.lru_cache(1024)
def _taps(old: int, new: int, kernel: str) -> tuple[Array, Array]:
    """The old pixels that make each new one, and their weights: both (taps, new)."""
    reach, weigh = KERNELS[kernel]
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    pixels = (
        np.floor(centres) + np.arange(1 - reach, 1 + reach)[:, None] if reach else np.arange(new)[None] * old // new
    )
    weights = weigh(abs(pixels - centres))
    return pixels.clip(0, old - 1).astype(np.intp), (weights / weights.sum(axis=0)).astype(np.float32)


def _resize_rows(image: Array, new: int, kernel: str) -> Array:
    pixels, weights = _taps(len(image), new, kernel)
    result: Array = (image[pixels] * weights[:, :, None, None]).sum(axis=0)
    return result


def resize(image: Array, height: int, width: int, kernel: str) -> Array:
    """(height, width, channels). Bytes stay bytes."""
    if image.shape[:2] == (height, width):
        return image
    columns = np.ascontiguousarray(_resize_rows(image, height, kernel).swapaxes(0, 1))
    result = _resize_rows(columns, width, kernel).swapaxes(0, 1)
    return (result + 0.5).clip(0, 255).astype(np.uint8) if image.dtype == np.uint8 else result
