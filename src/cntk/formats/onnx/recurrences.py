"""`Scan` and the recurrent layers, as cycles through `past_value` and `future_value`."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cntk import graph
from cntk.formats.onnx import moves, tensors
from cntk.formats.onnx.arithmetic import matmul
from cntk.formats.onnx.context import Context
from cntk.formats.onnx.table import OPERATORS, operator, require
from cntk.formats.onnx.tensors import Tensor, Value, repeated
from cntk.formats.v1.table import op
from cntk.graph import Variable

#: From the states and one frame of each input, to the next states and one frame of each output.
type Step = Callable[[list[Tensor]], Sequence[Value]]


def _recur(
    cx: Context, step: Step, initial: Sequence[Value], inputs: Sequence[tuple[Value, int]], backward: bool
) -> tuple[list[Tensor], list[Tensor]]:
    """Runs `step` along the given axis of each input. Gives the last states, and the outputs with time first."""
    sequences = [(cx.along_time(cx.tensor(x), axis), cx.tensor(x).axis(axis)) for x, axis in inputs]
    first, axis = sequences[0]
    like, time = first.variable, first.axes[axis]
    frames = [x.with_axis(repeated(x.variable, like), axis) for x, axis in sequences]
    states, cuts = [], []
    for start in (cx.without_time(cx.tensor(x)) for x in initial):
        cuts.append(Variable.make("Placeholder", start.variable.shape, start.variable.dtype, like.dynamic_axes))
        delayed = op("FutureValue" if backward else "PastValue", cuts[-1], start.variable, offset=1)
        states.append(replace(start, variable=delayed))

    results = [cx.without_time(cx.tensor(x)) for x in step(states + frames)]
    for i, state in enumerate(states):
        if tuple(map(results[i].levels, range(results[i].rank))) != tuple(map(state.levels, range(state.rank))):
            raise ValueError("a step changes the axes of its state")
    results = [replace(x, variable=repeated(x.variable, like)) for x in results]
    root = graph.Combine(x.variable for x in (*states, *results))
    graph.replace_placeholders(root, {cut: x.variable for cut, x in zip(cuts, results)})
    results = [replace(x, axes=(time, *x.axes)) for x in results]
    return [moves.frame(x, 0, 0 if backward else -1) for x in results[: len(states)]], results[len(states) :]


@operator("Scan")
def _scan(
    cx: Context,
    *operands: Value,
    body: Step,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Tensor]:
    require(cx.opset > 8, "the Scan of opset 8")
    inputs = list(zip(operands[-num_scan_inputs:], scan_input_axes or [0] * num_scan_inputs, strict=True))
    last, outputs = _recur(cx, body, operands[:-num_scan_inputs], inputs, any(scan_input_directions))
    directions = {*(scan_input_directions or [0]), *(scan_output_directions or [0] * len(outputs))}
    require(len(directions) == 1, "scanning in both directions at once")
    for x, axis in zip(outputs, scan_output_axes or [0] * len(outputs), strict=True):
        order = list(range(1, x.rank))
        order.insert(x.axis(axis), 0)
        last.append(tensors.transpose(x, order))
    return last


class _Cell:
    """One direction of a recurrent layer. Its states are (batch, hidden)."""

    def __init__(self, cx: Context, weights: list[Any], activations: Sequence[str], clip: float | None) -> None:
        self.cx, self.activations, self.clip = cx, activations, clip
        self.w, self.r = (tensors.transpose(x, (1, 0)) for x in weights[:2])
        self.hidden = self.r.shape[0]
        self.biases = weights[2] and self.parts(weights[2], 2)
        self.peepholes = weights[3] and self.parts(weights[3], 3)
        self.add, self.times = (functools.partial(cx.apply, name) for name in ("Plus", "ElementTimes"))

    def parts(self, x: Tensor, count: int) -> list[Tensor]:
        size = x.shape[-1] // count
        return [moves.cut(self.cx, x, -1, i * size, (i + 1) * size) for i in range(count)]

    def affine(self, x: Tensor, which: int) -> Tensor:
        product = matmul(self.cx, x, (self.w, self.r)[which])
        return self.add(product, self.biases[which]) if self.biases else product

    def activate(self, index: int, x: Tensor) -> Tensor:
        clipped = x if self.clip is None else self.cx.apply("Clip", x, -self.clip, self.clip)
        result: Tensor = OPERATORS[self.activations[index]](self.cx, clipped)
        return result

    def rnn(self, x: Tensor, h: Tensor) -> list[Tensor]:
        return [self.activate(0, self.add(self.affine(x, 0), self.affine(h, 1)))]

    def gru(self, x: Tensor, h: Tensor, linear_before_reset: int = 0) -> list[Tensor]:
        own, earlier = self.parts(self.affine(x, 0), 3), self.parts(self.affine(h, 1), 3)
        keep, reset = (self.activate(0, self.add(own[i], earlier[i])) for i in range(2))
        if linear_before_reset:
            recalled = self.times(reset, earlier[2])
        else:
            recalled = self.parts(self.affine(self.times(reset, h), 1), 3)[2]
        candidate = self.activate(1, self.add(own[2], recalled))
        return [self.add(candidate, self.times(keep, self.cx.apply("Minus", h, candidate)))]

    def lstm(self, x: Tensor, h: Tensor, c: Tensor, input_forget: int = 0) -> list[Tensor]:
        require(not input_forget, "input_forget")
        sums = self.parts(self.add(self.affine(x, 0), self.affine(h, 1)), 4)

        def gate(i: int, cell: Tensor) -> Tensor:
            return self.activate(
                0, self.add(sums[i], self.times(self.peepholes[i], cell)) if self.peepholes else sums[i]
            )

        c = self.add(self.times(gate(2, c), c), self.times(gate(0, c), self.activate(1, sums[3])))
        return [self.times(gate(1, c), OPERATORS[self.activations[2]](self.cx, c)), c]


#: The step of each layer, its number of states and its usual activations.
_LAYERS: dict[str, tuple[Callable[..., list[Tensor]], int, list[str]]] = {
    "RNN": (_Cell.rnn, 1, ["Tanh"]),
    "GRU": (_Cell.gru, 1, ["Sigmoid", "Tanh"]),
    "LSTM": (_Cell.lstm, 2, ["Sigmoid", "Tanh", "Tanh"]),
}
_ACTIVATIONS = {"Relu", "Tanh", "Sigmoid", "HardSigmoid", "LeakyRelu", "Elu", "Softsign", "Softplus"}


def _step(cx: Context, cell: Callable[..., list[Tensor]], count: int, values: list[Tensor]) -> list[Tensor]:
    """Past a sequence's given length, the states stand still and the output is zero."""
    old, (x, *running) = values[:count], values[count:]
    new = cell(x, *old)
    if not running:
        return [*new, new[0]]
    select = functools.partial(cx.apply, "Select", running[0])
    return [*map(select, new, old), select(new[0], 0)]


def _layer(
    kind: str,
    cx: Context,
    x: Value,
    *operands: Value | None,
    hidden_size: int | None = None,
    direction: str = "forward",
    layout: int = 0,
    activations: Sequence[str] = (),
    clip: float | None = None,
    **options: int,
) -> list[Tensor]:
    formula, count, usual = _LAYERS[kind]
    w, r, b, lengths, h, c, p = (None if y is None else cx.tensor(y) for y in (*operands, *[None] * 7)[:7])
    backwards = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    activations = activations or usual * len(backwards)
    require(_ACTIVATIONS.issuperset(activations), f"one of the activations {', '.join(activations)}")
    x = cx.along_time(tensors.transpose(cx.tensor(x), (1, 0, 2) if layout else (0, 1, 2)), 0)
    inputs = [(x, 0)]
    if lengths:
        times = moves.counting(cx, x.shape[0])
        inputs.append((cx.apply("Less", tensors.widened(times, 1, 2), tensors.widened(lengths, 1)), 0))

    def part(y: Tensor | None, axis: int, i: int) -> Tensor | None:
        return y and moves.squeeze(cx, moves.cut(cx, y, axis, i, i + 1), [axis])

    results = []
    for i, backward in enumerate(backwards):
        cell = _Cell(cx, [part(y, 0, i) for y in (w, r, b, p)], activations[i * len(usual) :], clip)
        zero = np.zeros((), x.variable.dtype)
        initial = [cx.expand(part(y, layout, i) or zero, (x.shape[1], cell.hidden)) for y in (h, c)[:count]]
        step = functools.partial(_step, cx, functools.partial(formula, cell, **options), count)
        last, (output,) = _recur(cx, step, initial, inputs, backward)
        results.append([tensors.widened(output, 1), *(tensors.widened(state, layout) for state in last)])
    output, *last = (moves.concat(cx, *ys, axis=layout if i else 1) for i, ys in enumerate(zip(*results)))
    return [tensors.transpose(output, (2, 0, 1, 3)) if layout else output, *last]


OPERATORS.update({kind: functools.partial(_layer, kind) for kind in _LAYERS})
