"""Inputs, parameters and constants."""

from __future__ import annotations

from typing import Any

import numpy as np

from cntk.formats.v1.images import CHANNELS_FIRST, CHANNELS_LAST
from cntk.script.drafts import parameters
from cntk.script.drafts.draft import group_of
from cntk.script.drafts.vertices import Vertex, constant, node
from cntk.script.library.exports import EXPORTS, Builtin, Dims, export
from cntk.script.source import ScriptError, warn
from cntk.script.values import MAX_ITEMS, NONE, Place, Thunk

_LAYOUTS = {"chw": CHANNELS_FIRST, "cudnn": CHANNELS_FIRST, "hwc": CHANNELS_LAST, "legacy": CHANNELS_LAST}

EXPORTS.update({"None": NONE, "BS.Constants.None": NONE, "Inferred": 0})
EXPORTS.update({f"BS.{space}.{truth}": int(truth) for space in ("Constants", "Boolean") for truth in (True, False)})


def layout(name: str) -> int:
    if name.lower() not in _LAYOUTS:
        raise ScriptError(f"there is no image layout '{name}'", None, name, ["CHW", "cudnn", "HWC", "legacy"])
    return _LAYOUTS[name.lower()]


def image_shape(width: int, height: int, channels: int, image_layout: str) -> Dims:
    return (width, height, channels) if layout(image_layout) == CHANNELS_FIRST else (channels, width, height)


@export("DynamicAxis", "CNTK2.DynamicAxis")
def dynamic_axis(at: Place, *, tag: str = "") -> str:
    """An axis is known by its name."""
    return at.path


@export("Input", "CNTK2.Input")
def input_value(dims: Dims, *, dynamicAxis: str = "", sparse: bool = False, tag: str = "feature") -> Vertex:
    if min(parameters.row_major(dims), default=0) < 1:
        raise ValueError("the sizes of an input must be at least 1")
    made = node("SparseInputValue" if sparse else "InputValue", shape=dims, dynamicAxis=dynamicAxis)
    made.tags += [group_of(tag, None)] if tag else []
    return made


@export("SparseInput")
def sparse_input(dims: Dims, *, dynamicAxis: str = "", tag: str = "feature") -> Vertex:
    return input_value(dims, dynamicAxis=dynamicAxis, sparse=True, tag=tag)


@export("ImageInput")
def image_input(
    imageWidth: int,
    imageHeight: int,
    imageChannels: int,
    *,
    imageLayout: str = "CHW",
    dynamicAxis: str = "",
    sparse: bool = False,
    tag: str = "feature",
) -> Vertex:
    dims = image_shape(imageWidth, imageHeight, imageChannels, imageLayout)
    return input_value(dims, dynamicAxis=dynamicAxis, sparse=sparse, tag=tag)


EXPORTS["SparseImageInput"] = Builtin(image_input, "SparseImageInput", sparse=True)


@export("ParameterTensor", "CNTK2._Parameter")
def parameter_tensor(
    at: Place,
    dims: Dims,
    *,
    learningRateMultiplier: float = 1.0,
    init: str = "",
    initValueScale: float = 1.0,
    value: float = 0.0,
    initValue: Any = "",
    initFilterRank: int = 0,
    initOutputRank: int = 1,
    initFromFilePath: str = "",
    initFromLiteral: str = "",
    initOnCPUOnly: bool = True,
    randomSeed: int = -1,
) -> Vertex:
    """Without `init`, the first value comes from whichever other option is given, or else is `uniform`."""
    kind, rate = init.lower(), learningRateMultiplier
    if value and kind != "fixedvalue":
        warn("value has no effect without init='fixedValue'; initValue needs no init", at.position)
    sources = {"fromvalue": initValue, "fromfile": initFromFilePath, "fromliteral": initFromLiteral}
    for option, (own, given) in zip(("initValue", "initFromFilePath", "initFromLiteral"), sources.items()):
        if given != "" and kind not in ("", own):
            warn(f"{option} has no effect with init='{init}'", at.position)
    if rate < 0:
        raise ValueError("learningRateMultiplier must be at least 0")
    if kind == "fromfile" or (initFromFilePath and not kind):
        return parameters.from_file(dims, initFromFilePath, rate)
    if kind == "fromliteral" or (initFromLiteral and not kind):
        return parameters.from_text(dims, initFromLiteral, "the literal", rate)
    if kind == "fixedvalue":
        return parameters.filled(dims, value, rate)
    if kind == "fromvalue" or (initValue != "" and not kind):
        if not isinstance(initValue, float):
            raise ValueError("initValue must be a number")
        return parameters.filled(dims, initValue, rate)
    seed = randomSeed if randomSeed >= 0 else None
    return parameters.drawn(dims, init or "uniform", initValueScale, rate, (initOutputRank, initFilterRank), seed)


@export("Parameter", "LearnableParameter", options_of=parameter_tensor)
def parameter(at: Place, outputDim: Dims, inputDim: Dims, **options: Any) -> Vertex:
    return parameter_tensor(at, outputDim + inputDim, **options)


@export("Constant")
def constant_matrix(val: float, *, rows: int = 1, cols: int = 1) -> Vertex:
    return constant(val, (rows, cols))


@export("ConstantTensor")
def constant_tensor(val: float, dims: Dims) -> Vertex:
    return constant(val, dims)


@export("ConstantFromString")
def constant_from_string(literal: str) -> Vertex:
    return parameters.from_text((0,), literal, "the literal", 0.0)


@export("BS.Constants.OnesTensor")
def ones(dims: Dims) -> Vertex:
    return constant(1.0, dims)


@export("BS.Constants.Range")
def counting(dim: int) -> Vertex:
    if not 0 < dim <= 100 * MAX_ITEMS:
        raise ValueError(f"a range has from 1 to {100 * MAX_ITEMS:,} elements")
    return constant(np.arange(dim), (dim, 1))


@export("BS.Constants.IsNone")
def is_none(x: Thunk) -> bool:
    return getattr(x.force(), "items", None) == []


@export("BS.Parameters.WeightParam")
def weight(outputDim: Dims, inputDim: Dims) -> Vertex:
    """As in CNTK, all such weights have the same seed."""
    return parameters.drawn(outputDim + inputDim, "uniform", seed=1)


@export("BS.Parameters.DiagWeightParam")
def diagonal_weight(outputDim: Dims) -> Vertex:
    return weight(outputDim, ())


@export("BS.Parameters.BiasParam")
def bias(dim: Dims) -> Vertex:
    return parameters.filled(dim, 0.0)


@export("BS.Parameters.ScalarParam")
def scalar() -> Vertex:
    return bias((1,))
