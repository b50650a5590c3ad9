"""Operators that change the size of images."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cntk.formats.onnx import moves, tensors
from cntk.formats.onnx.context import Context
from cntk.formats.onnx.table import operator, require
from cntk.formats.onnx.tensors import Tensor, Value

#: Where the new positions `i` lie among the old ones, given the scale and the old size.
_SOURCES: dict[str, Callable[..., Any]] = {
    "asymmetric": lambda i, scale, size: i / scale,
    "half_pixel": lambda i, scale, size: (i + 0.5) / scale - 0.5,
    "pytorch_half_pixel": lambda i, scale, size: (i + 0.5) / scale - 0.5 if len(i) > 1 else i,
    "align_corners": lambda i, scale, size: i * (size - 1) / max(len(i) - 1, 1),
}
_ROUNDINGS: dict[str, Callable[..., Any]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
}
_MOST_POSITIONS = 2**16


@operator("Resize")
def _resize(
    cx: Context,
    x: Value,
    roi: Any = None,
    scales: Any = None,
    sizes: Any = None,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    antialias: int = 0,
    keep_aspect_ratio_policy: str = "stretch",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
) -> Tensor:
    """`roi` and the last three attributes matter only to modes that are refused."""
    require(cx.opset > 10, "the Resize of opset 10")
    require(mode in ("nearest", "linear"), f"the mode '{mode}'")
    require(coordinate_transformation_mode in _SOURCES, f"the transformation '{coordinate_transformation_mode}'")
    require(not antialias and keep_aspect_ratio_policy == "stretch", "antialias or keep_aspect_ratio_policy")
    x, counts = cx.tensor(x), cx.dims(sizes)
    for axis, (size, wanted) in enumerate(zip(x.shape, counts or cx.array(scales), strict=True)):
        if wanted == (size if counts else 1):
            continue
        if not isinstance(size, int):
            raise ValueError("resizing a free axis is not supported")
        count, scale = (wanted, np.float32(wanted / size)) if counts else (int(size * wanted), wanted)
        require(0 < count <= _MOST_POSITIONS, f"resizing to {count} positions")
        places = _SOURCES[coordinate_transformation_mode](np.arange(count, dtype=np.float32), scale, size)
        places = np.clip(places, 0, size - 1)
        roundings = [nearest_mode] if mode == "nearest" else ["floor", "ceil"]
        x, *upper = [moves.take(cx, x, cx.tensor(_ROUNDINGS[name](places).astype(int)), axis) for name in roundings]
        if upper:
            share = (places % 1).astype(x.variable.dtype).reshape(-1, *[1] * (x.rank - axis - 1))
            x = cx.apply("Plus", x, cx.apply("ElementTimes", cx.apply("Minus", upper[0], x), share))
    return x


@operator("DepthToSpace")
def _depth_to_space(cx: Context, x: Value, blocksize: int, mode: str = "DCR") -> Tensor:
    images, channels, height, width = x.shape
    channels, block = channels // blocksize**2, (blocksize, blocksize)
    parts, order = {"DCR": ((*block, channels), (0, 3, 4, 1, 5, 2)), "CRD": ((channels, *block), (0, 1, 4, 2, 5, 3))}[
        mode
    ]
    blocks = tensors.transpose(cx.reshape(x, (images, *parts, height, width)), order)
    return cx.reshape(blocks, (images, channels, height * blocksize, width * blocksize))
