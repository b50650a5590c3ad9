"""Transforms for `ImageDeserializer`, applied in the order given.

As in OpenCV, an image here is (height, width, channels), in blue, green, red order, from 0 to 255.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from cntk.io.reader import DataError, Path, open_data
from cntk.io.resizing import KERNELS, resize
from reknit.ir import Array

type Range = float | Sequence[float]


class Transform(NamedTuple):
    #: Takes an image, random numbers, and which of the `views` is wanted.
    apply: Callable[[Array, np.random.Generator, int], Array]
    #: (height, width) afterwards: None if unchanged, and () if it depends on the image.
    size: tuple[int, ...] | None = None
    channels: int | None = None
    views: int = 1


def _choice(name: str, value: str, choices: Sequence[str]) -> str:
    if value.lower() not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    return value.lower()


def _range(name: str, value: Range, most: float) -> tuple[float, float] | None:
    """None for zero, which means not given."""
    low, high = np.broadcast_to(value, 2).tolist()
    if (low or high) and not 0 < low <= high <= most:
        raise ValueError(f"{name} must be a number or a rising pair in (0, {most}], not {value}")
    return (low, high) if high else None


def crop(
    crop_type: str = "center",
    crop_size: int | Sequence[int] = 0,
    side_ratio: Range = 0.0,
    area_ratio: Range = 0.0,
    aspect_ratio: Range = 1.0,
    jitter_type: str = "none",
    hflip: bool | None = None,
) -> Transform:
    """Cuts out a part of the image.

    Args:
        crop_type: 'center'; 'randomside' or 'randomarea', which both cut anywhere; or 'multiview10', which makes ten
            samples of each image: its corners and centre, then their mirror images
        crop_size: pixels, or (width, height); it overrides the three ratios
        side_ratio, area_ratio: a square with this part of the shorter side, or of the area
        aspect_ratio: stretches the square to this ratio, in either direction
        jitter_type: of a ratio given as (low, high), 'none' takes the low end and 'uniratio' a uniform draw
        hflip: whether to mirror half of the images; by default, for the random types
    """
    kind = _choice("crop_type", crop_type, ("center", "randomside", "randomarea", "multiview10"))
    jitter = _choice("jitter_type", jitter_type, ("none", "uniratio")) == "uniratio"
    side, area = _range("side_ratio", side_ratio, 1), _range("area_ratio", area_ratio, 1)
    aspect = _range("aspect_ratio", aspect_ratio, math.inf) or (1, 1)
    pixels = tuple(np.broadcast_to(crop_size, 2).astype(int).tolist()[::-1])
    if min(pixels) < 0 or any(pixels) != all(pixels):
        raise ValueError(f"crop_size must be positive, not {crop_size}")
    if side and area and not all(pixels):
        raise ValueError("give side_ratio or area_ratio, not both")

    def draw_size(height: int, width: int, rng: np.random.Generator) -> tuple[int, int]:
        if all(pixels):
            return min(pixels[0], height), min(pixels[1], width)
        for _ in range(10):
            part, stretch = (rng.uniform(*ends) if jitter else ends[0] for ends in (side or area or (1, 1), aspect))
            edge = int(0.5 + (min(height, width) * part if side else math.sqrt(height * width * part)))
            rows, columns = (edge, edge) if side or area else (height, width)
            if stretch != 1:
                sides = [int(math.sqrt(rows * columns * s)) for s in (stretch, 1 / stretch)]
                rows, columns = map(int, rng.permutation(sides))
            if 0 < rows <= height and 0 < columns <= width:
                return rows, columns
        return height, width

    def apply(image: Array, rng: np.random.Generator, view: int) -> Array:
        rows, columns = draw_size(image.shape[0], image.shape[1], rng)
        spare = np.subtract(image.shape[:2], (rows, columns))
        if kind == "multiview10":
            (top, left), mirror = spare // 2 if view % 5 == 4 else spare * divmod(view % 5, 2), view >= 5
        else:
            top, left = spare // 2 if kind == "center" else rng.integers(spare + 1)
            mirror = (kind != "center" if hflip is None else hflip) and rng.random() < 0.5
        return image[top : top + rows, left : left + columns][:, :: -1 if mirror else 1]

    return Transform(apply, pixels if all(pixels) else (), views=10 if kind == "multiview10" else 1)


def scale(
    width: int,
    height: int,
    channels: int,
    interpolations: str = "linear",
    scale_mode: str = "fill",
    pad_value: int = -1,
) -> Transform:
    """Resizes the image. One channel reads it as grayscale.

    Args:
        interpolations: 'nearest', 'linear', 'cubic' or 'lanczos'
        scale_mode: 'fill' stretches; 'crop' and 'pad' keep the proportions, and cut off or add margins
        pad_value: of the margins; -1 repeats the image's edge
    """
    kernel = _choice("interpolations", interpolations, list(KERNELS))
    mode = _choice("scale_mode", scale_mode, ("fill", "crop", "pad"))
    if min(width, height) < 1 or channels not in (1, 3) or not -1 <= pad_value <= 255:
        raise ValueError("scale needs a positive width and height, 1 or 3 channels, and a pad_value from -1 to 255")
    target = np.array([height, width])

    def apply(image: Array, rng: np.random.Generator, view: int) -> Array:
        if mode == "fill":
            return resize(image, height, width, kernel)
        factor = (max if mode == "crop" else min)(target / image.shape[:2])
        size = (np.multiply(image.shape[:2], factor) + 0.5).astype(int).clip(1)
        image, spare = resize(image, size[0], size[1], kernel), abs(size - target)
        if mode == "crop":
            return image[spare[0] // 2 :, spare[1] // 2 :][:height, :width]
        margins = [*zip(spare // 2, spare - spare // 2), (0, 0)]
        return np.pad(image, margins, "edge") if pad_value < 0 else np.pad(image, margins, constant_values=pad_value)

    return Transform(apply, (height, width), channels)


def _matrices(path: Path, **shapes: int | Sequence[str]) -> list[Array]:
    """From OpenCV's XML. Each has a number of values, or the shape that other elements give."""
    from xml.etree import ElementTree  # slow to import

    try:
        with open_data(path) as file:
            root = ElementTree.parse(file)
        return [
            np.array(root.findtext(f"{name}/data", "").split(), np.float32).reshape(
                shape if isinstance(shape, int) else [int(root.findtext(size, "")) for size in shape]
            )
            for name, shape in shapes.items()
        ]
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise DataError(f"{path} does not hold {' and '.join(shapes)} in OpenCV's XML: {error}") from None


def mean(filename: Path) -> Transform:
    """Subtracts a mean image, from an OpenCV XML file with `Row`, `Col`, `Channel` and `MeanImg`."""
    load = functools.cache(lambda: _matrices(filename, MeanImg=("Row", "Col", "Channel"))[0])

    def apply(image: Array, rng: np.random.Generator, view: int) -> Array:
        if not filename:
            return image
        if load().shape != image.shape:
            raise DataError(f"{filename} has the shape {load().shape}, but the image has {image.shape}; scale it first")
        return image - load()

    return Transform(apply)


def color(brightness_radius: float = 0.0, contrast_radius: float = 0.0, saturation_radius: float = 0.0) -> Transform:
    """Random changes, each by a uniform `u` within its radius, which is at most 1.

    Contrast and saturation are multiplied by `1 + u`; brightness adds `u` times the image's mean.
    """
    radii = np.array([brightness_radius, contrast_radius, saturation_radius])
    if not ((radii >= 0) & (radii <= 1)).all():
        raise ValueError(f"the radii of color must be from 0 to 1, not {radii.tolist()}")

    def apply(image: Array, rng: np.random.Generator, view: int) -> Array:
        brightness, contrast, saturation = rng.uniform(-radii, radii).tolist()
        image = image.astype(np.float32)
        if brightness or contrast:
            image = (image * (1 + contrast) + brightness * image.mean()).clip(0, 255)
        if saturation:  # in HSV: the channels move away from the largest, until the least is 0
            top = image.max(axis=2, keepdims=True)
            spread = top - image.min(axis=2, keepdims=True)
            image = top - (top - image) * np.minimum(1 + saturation, top / np.maximum(spread, 1e-6))
        return image

    return Transform(apply)


def intensity(intensity_stddev: float, intensity_file: Path) -> Transform:
    """Adds normal noise along the colours' principal components: `EigVal` and `EigVec` in an OpenCV XML file."""
    load = functools.cache(lambda: _matrices(intensity_file, EigVal=3, EigVec=9))

    def apply(image: Array, rng: np.random.Generator, view: int) -> Array:
        if not (intensity_stddev and intensity_file):
            return image
        values, vectors = load()
        shifts = vectors.reshape(3, 3) @ (values * rng.normal(0, intensity_stddev, 3))
        shifted: Array = (image + shifts[: image.shape[2]][::-1].astype(np.float32)).clip(0, 255)
        return shifted

    return Transform(apply)
