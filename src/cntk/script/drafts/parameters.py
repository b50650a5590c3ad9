"""Parameters, and the ways in which scripts give them their first values."""

import math
import warnings

import numpy as np

from cntk.graph import INFERRED, Constant, DType, Initializer, Parameter, Shape, Stored
from cntk.script.drafts.vertices import PARAMETER, Vertex, node
from cntk.script.source import ScriptError, Text, native_path
from reknit import ir

MAX_ELEMENTS = 2**32
#: The scripts' names for random values, and those of `Initializer`.
RANDOM = {
    "uniform": "uniformBS",
    "uniform1": "uniform",
    "gaussian": "gaussian",
    "normal": "normal",
    "truncNormal": "truncated_normal",
    "xavier": "xavier",
    "glorotUniform": "glorot_uniform",
    "glorotNormal": "glorot_normal",
    "heUniform": "he_uniform",
    "heNormal": "he_normal",
}


def filled(shape: tuple[int, ...], value: float | ir.Array, multiplier: float = 1.0) -> Vertex:
    """A parameter with a given value. A size of 0 is inferred from its use."""
    return node(PARAMETER, shape=shape, value=value, learningRateMultiplier=multiplier)


def drawn(
    shape: tuple[int, ...],
    init: str,
    scale: float = 1.0,
    multiplier: float = 1.0,
    ranks: tuple[int, int] = (1, 0),
    seed: int | None = None,
) -> Vertex:
    """A parameter whose value follows a recipe. `ranks` count its output and filter axes."""
    kinds = {name.lower(): kind for name, kind in RANDOM.items()}
    if init.lower() == "zero":
        return filled(shape, 0.0, multiplier)
    if init.lower() == "bilinear":
        return node(PARAMETER, shape=shape, init="bilinear", learningRateMultiplier=multiplier)
    if init.lower() not in kinds:
        raise ScriptError(f"there is no initialization '{init}'", None, init, [*RANDOM, "zero", "bilinear"])
    kind = kinds[init.lower()]
    return node(
        PARAMETER, shape=shape, init=kind, scale=scale, ranks=ranks, seed=seed, learningRateMultiplier=multiplier
    )


def from_file(shape: tuple[int, ...], path: str, multiplier: float) -> Vertex:
    return from_text(shape, Text.read(native_path(path)).string, f"'{path}'", multiplier)


def from_text(shape: tuple[int, ...], text: str, origin: str, multiplier: float) -> Vertex:
    """A parameter from a matrix with a row to a line. The first axis runs over the rows."""
    try:
        with warnings.catch_warnings(action="error"):
            matrix = np.loadtxt(text.splitlines(), ndmin=2, comments=None)
    except (ValueError, UserWarning) as error:
        raise ValueError(f"{origin} is not a matrix of numbers: {str(error).partition(';')[0]}") from None
    rows, columns = matrix.shape
    first, *rest = (*shape, 0) if shape == (0,) and columns > 1 else shape or (0,)
    dims = (first or rows, *(size or columns // math.prod(filter(None, rest)) for size in rest))
    if dims[0] != rows or math.prod(dims) != matrix.size:
        raise ValueError(f"{origin} holds a {rows} x {columns} matrix, which does not fit {describe(shape)}")
    return filled(dims, np.ascontiguousarray(matrix.T), multiplier)


def describe(dims: tuple[int, ...]) -> str:
    """A column-major shape as scripts know it."""
    return f"[{' x '.join(str(max(size, 0)) for size in dims)}]"


def row_major(dims: tuple[int, ...]) -> Shape:
    """The shape of a leaf as the graph has it."""
    if min(dims, default=0) < 0 or math.prod(filter(None, dims)) > MAX_ELEMENTS:
        raise ValueError(f"a shape has no negative sizes, and at most {MAX_ELEMENTS:,} elements")
    return tuple(size or INFERRED for size in reversed(dims))


def stored(vertex: Vertex, dtype: DType) -> Stored:
    """The variable of a parameter. One that is not learned is a constant."""
    attrs, shape = vertex.attrs, row_major(vertex.attrs["shape"])
    value = attrs.get("value", 0.0)
    if isinstance(value, np.ndarray):
        value = value.reshape(shape)
    elif attrs.get("init") == "bilinear":
        value = Initializer("bilinear", kernel=shape[2:])
    elif attrs.get("scale") and "value" not in attrs:
        output_rank, filter_rank = attrs["ranks"]
        value = Initializer(attrs["init"], attrs["scale"], output_rank, filter_rank, attrs["seed"] or 0)
    if attrs.get("learningRateMultiplier"):
        return Parameter(shape, value, dtype, name=vertex.name)
    return Constant(value, shape, dtype, name=vertex.name)
