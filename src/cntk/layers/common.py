"""What all layer factories share: defaults, shapes, initial values and names."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from cntk import ops
from cntk.default_options import default_override_or, get_default_override, is_default_override
from cntk.functions import Function
from cntk.initializer import Initializer, glorot_uniform, initializer_with_rank
from cntk.variables import Variable

type Shape = int | Sequence[int]
type Flags = bool | Sequence[bool]
type Init = Initializer | ArrayLike
type Operand = Function | Variable
#: A Function, or a Python function that builds one from its operands.
type Layer = Callable[..., Function]

#: One dimension whose size is taken from the layer's input.
INFERRED = (-1,)
#: The layer that returns its input.
identity = Function(lambda keep: ops.combine([keep]))


def option[T](value: T) -> T:
    """As a parameter's default: `value`, unless `default_options` sets another. The function needs `takes_options`."""
    return cast(T, default_override_or(value))


# The defaults that several layers have.
GLOROT: Init = option(glorot_uniform())
LINEAR: Layer = option(identity)
TANH: Layer = option(ops.tanh)
SIGMOID: Layer = option(ops.sigmoid)
UNPADDED: Flags = option(False)
ZERO: float = option(0)


def takes_options[**P, T](factory: Callable[P, T]) -> Callable[P, T]:
    """Resolves every `option` among the arguments before calling `factory`."""
    signature = inspect.signature(factory)

    @functools.wraps(factory)
    def resolved(*args: P.args, **kwargs: P.kwargs) -> T:
        call = signature.bind(*args, **kwargs)
        call.apply_defaults()
        for key, value in call.arguments.items():
            if is_default_override(value):
                call.arguments[key] = get_default_override(resolved, **{key: value})
        return factory(*call.args, **call.kwargs)

    return resolved


def as_tuple[T](value: T | Sequence[T]) -> tuple[T, ...]:
    return tuple(value) if isinstance(value, Sequence | np.ndarray) else (value,)


def per_axis[T](value: T | Sequence[T], rank: int, what: str) -> tuple[T, ...]:
    """One value for each of `rank` axes; a single value stands for all."""
    values: tuple[T, ...] = as_tuple(value)
    if len(values) not in (1, rank):
        raise ValueError(f"{what} must be one value, or one for each of {rank} axes, but is {value}")
    return values * rank if len(values) == 1 else values


def with_ranks(init: Init, **ranks: int) -> Init:
    """Tells a random initializer which axes of its parameter are outputs and which a filter."""
    if init is None:
        raise ValueError("init must be a number, an array or an initializer, not None")
    return initializer_with_rank(init, **ranks) if isinstance(init, Initializer) else init


def finish(value: Function, bias: Variable | None, activation: Layer | None) -> Function:
    """Adds the bias and applies the activation, each if there is one."""
    if bias is not None:
        value = value + bias
    if activation is not None and not callable(activation):
        raise TypeError(f"an activation must be a function, such as C.relu, not {activation!r}")
    return value if activation is None or activation is identity else activation(value)


def as_function(layer: Callable[..., object]) -> Function:
    return layer if isinstance(layer, Function) else Function(layer)


def named(layer: Function, name: str) -> Function:
    """`layer`, under a name by which it can be found in a model."""
    if not name:
        return layer
    return ops.alias(layer, name=name) if len(layer.outputs) == 1 else ops.combine(layer.outputs, name=name)
