"""Layers that combine other layers."""

import inspect
from collections.abc import Callable, Iterable
from typing import overload

from cntk.functions import Function
from cntk.layers.common import (
    Layer,
    Operand,
    identity,
    named,
)

__all__ = ["For", "ResNetBlock", "Sequential", "SequentialClique"]

#: A list is layers in a row, and a tuple is layers side by side.
type Stage = "Layer | tuple[Layer, ...] | list[Stage]"


@overload
def Sequential(layers: list[Stage], name: str = "") -> Function: ...
@overload
def Sequential[Single: Layer | tuple[Layer, ...]](layers: Single, name: str = "") -> Single: ...
def Sequential(layers: Stage, name: str = "") -> Stage:
    """Applies a list of layers one after another, like `f >> g >> h`. Lists may nest.

    A tuple in the list applies its layers side by side, and the next layer gets their results as its arguments.
    """
    if not isinstance(layers, list):
        return layers
    model = identity
    for layer in layers:
        model >>= Sequential(layer)
    return named(model, name)


def For(what_range: Iterable[object], constructor: Callable[..., Stage], name: str = "") -> Function:
    """`Sequential` of a new layer for each item of `what_range`, made by `constructor(item)` or `constructor()`."""
    if not inspect.isroutine(constructor):
        raise ValueError("For: constructor must be a Python function that makes a layer, such as `lambda: Dense(8)`")
    takes_item = bool(inspect.signature(constructor).parameters)
    return Sequential([constructor(item) if takes_item else constructor() for item in what_range], name)


def SequentialClique(functions: Iterable[Layer], name: str = "") -> Layer:
    """Like `Sequential`, but each layer gets the sum of the input and of all results before it."""
    *earlier, last = functions

    def clique(x: Operand) -> Function:
        for layer in earlier:
            x = x + layer(x)
        return last(x)

    return _named_if_asked(clique, name)


def ResNetBlock(f: Layer, name: str = "") -> Layer:
    """`f` with a skip connection: `x -> f(x) + x`."""
    return _named_if_asked(lambda x: f(x) + x, name)


def _named_if_asked(layer: Layer, name: str) -> Layer:
    # Left as a Python function, it sees its input's real shape, and may create parameters.
    return named(Function(layer), name) if name else layer
