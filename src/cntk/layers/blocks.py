"""Small pieces that layers are made of, among them the step functions for `Recurrence`."""

import math
import warnings
from collections.abc import Callable
from typing import NoReturn

from cntk import ops
from cntk.functions import BlockFunction, Function
from cntk.layers.common import (
    GLOROT,
    INFERRED,
    SIGMOID,
    TANH,
    ZERO,
    Init,
    Layer,
    Operand,
    Shape,
    as_tuple,
    identity,
    option,
    takes_options,
)
from cntk.variables import Parameter, Variable

__all__ = ["GRU", "LSTM", "ForwardDeclaration", "RNNStep", "RNNUnit", "Stabilizer", "UntestedBranchError", "identity"]


def UntestedBranchError(name: str) -> NoReturn:
    """Raises NotImplementedError for the feature called `name`."""
    raise NotImplementedError(f"{name} is not implemented")


def ForwardDeclaration(name: str = "forward_declaration") -> Variable:
    """A placeholder for a value defined later, to write a cycle by hand. `resolve_to(value)` closes the cycle."""
    declaration = ops.placeholder(name=name)

    def resolve_to(value: Operand) -> None:
        ops.combine([value]).replace_placeholders({declaration: value})

    vars(declaration)["resolve_to"] = resolve_to
    return declaration


@takes_options
def Stabilizer(steepness: float = 4, enable_self_stabilization: bool = option(True), name: str = "") -> Function:
    """Scales its input by a learned positive number that starts at 1: `softplus(alpha, steepness)`."""
    if not enable_self_stabilization:
        return identity
    alpha = Parameter((), init=math.log(math.expm1(steepness)) / steepness, name="alpha")
    scale = ops.softplus(alpha, steepness=steepness)
    return BlockFunction("Stabilizer", name)(lambda x: scale * x)


class _Cell:
    """The parameters and steps that all recurrent cells have in common.

    Gates lie side by side along the last axis of `b`, `W` and `H`, so that one product serves them all. Parameters take
    their random seeds in the order of creation, which is therefore CNTK's: b, W, H, the cell's own, P.
    """

    def __init__(self, kind: str, shape: Shape, cell_shape: Shape | None, init: Init, stabilized: bool) -> None:
        outer: tuple[int, ...] = as_tuple(shape)
        inner: tuple[int, ...] = outer if cell_shape is None else as_tuple(cell_shape)
        if len(outer) != 1 or len(inner) != 1:
            raise ValueError(f"{kind}: shape and cell_shape must each have one axis, but are {outer} and {inner}")
        self.output_size, self.size = outer[0], inner[0]
        self.projects, self.init, self.stabilized = cell_shape is not None, init, stabilized

    def weights(self, name: str, *shape: int) -> Parameter:
        return Parameter(shape, init=self.init, name=name)

    def gate_weights(self, gates: int, recurrent_gates: int, init_bias: Init) -> tuple[Parameter, Parameter, Parameter]:
        return (
            Parameter((gates * self.size,), init=init_bias, name="b"),
            self.weights("W", *INFERRED, gates * self.size),
            self.weights("H", self.output_size, recurrent_gates * self.size),
        )

    def split(self, stacked: Function, gates: int) -> list[Function]:
        return [ops.slice(stacked, -1, gate * self.size, (gate + 1) * self.size) for gate in range(gates)]

    def stabilizer(self, of: str) -> Function:
        return Stabilizer(enable_self_stabilization=self.stabilized, name=f"{of}_stabilizer")

    def projection(self) -> Callable[[Function], Function]:
        """Takes the cell's result to the output size."""
        if not self.projects:
            return lambda h: h
        weights, stabilize = self.weights("P", self.size, self.output_size), self.stabilizer("P")
        return lambda h: ops.times(stabilize(h), weights)


@takes_options
def LSTM(
    shape: Shape,
    cell_shape: Shape | None = None,
    activation: Layer = TANH,
    use_peepholes: bool = option(False),
    init: Init = GLOROT,
    init_bias: Init = ZERO,
    enable_self_stabilization: bool = option(False),
    name: str = "",
) -> Function:
    """One step of long short-term memory: `(h, c, x) -> (h, c)`, with `h` of `shape`.

    With `cell_shape`, `c` has that shape and the matrix `P` projects to `h`. The gates in `W` (inputs, 4 * cells),
    `H` and `b` are in the order input, candidate, forget, output.
    """
    cell = _Cell("LSTM", shape, cell_shape, init, enable_self_stabilization)
    b, W, H = cell.gate_weights(4, 4, init_bias)
    peepholes = {gate: cell.weights(gate, cell.size) for gate in ("Ci", "Cf", "Co") if use_peepholes}
    project = cell.projection()
    stable_h, stable_old_c, stable_new_c = map(cell.stabilizer, ("dh", "dc", "c"))

    def gate(total: Function, peephole: str, memory: Function) -> Function:
        return ops.sigmoid(total + peepholes[peephole] * memory if peepholes else total)

    def step(dh: Variable, dc: Variable, x: Variable) -> tuple[Function, Function]:
        admit, candidate, forget, emit = cell.split(b + ops.times(x, W) + ops.times(stable_h(dh), H), 4)
        old = stable_old_c(dc)
        c = gate(forget, "Cf", old) * dc + gate(admit, "Ci", old) * activation(candidate)
        return project(gate(emit, "Co", stable_new_c(c)) * activation(c)), c

    return BlockFunction("LSTM", name)(step)


@takes_options
def GRU(
    shape: Shape,
    cell_shape: Shape | None = None,
    activation: Layer = TANH,
    init: Init = GLOROT,
    init_bias: Init = ZERO,
    enable_self_stabilization: bool = option(False),
    name: str = "",
) -> Function:
    """One step of a gated recurrent unit: `(h, x) -> h`, with `h` of `shape`.

    The gates in `W` (inputs, 3 * cells) and `b` are in the order update, reset, candidate. `H` serves the first two,
    and `H1` multiplies the reset state. `cell_shape`, which must equal `shape`, adds the square projection `P`.
    """
    cell = _Cell("GRU", shape, cell_shape, init, enable_self_stabilization)
    if cell.size != cell.output_size:
        raise ValueError(f"GRU: its gates mix output and cell, so cell_shape {cell_shape} must equal shape {shape}")
    b, W, H = cell.gate_weights(3, 2, init_bias)
    H1 = cell.weights("H1", cell.size, cell.size)
    project, stable_h = cell.projection(), cell.stabilizer("dh")

    def step(dh: Variable, x: Variable) -> Function:
        old = stable_h(dh)
        *from_input, candidate = cell.split(b + ops.times(x, W), 3)
        keep, reset = (ops.sigmoid(new + past) for new, past in zip(from_input, cell.split(ops.times(old, H), 2)))
        return project((1 - keep) * activation(candidate + ops.times(old * reset, H1)) + keep * old)

    return BlockFunction("GRU", name)(step)


@takes_options
def RNNStep(
    shape: Shape,
    cell_shape: Shape | None = None,
    activation: Layer = SIGMOID,
    init: Init = GLOROT,
    init_bias: Init = ZERO,
    enable_self_stabilization: bool = option(False),
    name: str = "",
) -> Function:
    """One step of a plain recurrence: `(h, x) -> activation(x @ W + h @ H + b)`, times `P` if `cell_shape` is given."""
    cell = _Cell("RNNStep", shape, cell_shape, init, enable_self_stabilization)
    b, W, H = cell.gate_weights(1, 1, init_bias)
    project, stable_h = cell.projection(), cell.stabilizer("dh")

    def step(dh: Variable, x: Variable) -> Function:
        return project(activation(ops.times(x, W) + ops.times(stable_h(dh), H) + b))

    return BlockFunction("RNNStep", name)(step)


@takes_options
def RNNUnit(
    shape: Shape,
    cell_shape: Shape | None = None,
    activation: Layer = SIGMOID,
    init: Init = GLOROT,
    init_bias: Init = ZERO,
    enable_self_stabilization: bool = option(False),
    name: str = "",
) -> Function:
    """The deprecated name of `RNNStep`."""
    warnings.warn("RNNUnit is now called RNNStep", DeprecationWarning, stacklevel=3)
    return RNNStep(shape, cell_shape, activation, init, init_bias, enable_self_stabilization, name)
