"""The table from ONNX operators to graphs.

An entry is `build(context, *inputs, **attributes)` with ONNX's names, so a setting that later opsets made an input is
one parameter for both. An attribute that an entry has no parameter for is refused.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

from reknit import ir

OPERATORS: dict[str, Callable[..., Any]] = {}


def operator[Entry: Callable[..., Any]](name: str) -> Callable[[Entry], Entry]:
    def enter(build: Entry) -> Entry:
        OPERATORS[name] = build
        return build

    return enter


def require(condition: object, feature: str) -> None:
    if not condition:
        raise ValueError(f"{feature} is not supported")


def element_type(number: int) -> ir.DType:
    dtype = onnx.helper.tensor_dtype_to_np_dtype(number)
    require(dtype.type in np.sctypeDict.values() and dtype.kind in "biuf", f"the data type {dtype}")
    return dtype


def new_shape(old: ir.Shape, wanted: list[Any], allowzero: int) -> ir.Shape:
    """The shape that `Reshape` gives: 0 copies a dimension, and -1 takes what is left."""
    dims = [old[axis] if n == 0 and not allowzero else n for axis, n in enumerate(wanted)]
    rest = ir.product(n for n in dims if n != -1)
    return tuple(ir.product(old) // rest if n == -1 else n for n in dims)
