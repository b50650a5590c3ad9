"""Stacks of recurrent layers whose weights lie in one parameter, in cuDNN's order."""

import functools
import itertools
import math
from collections.abc import Callable

from cntk.graph.nodes import Node
from cntk.graph.operations.common import flat, maximum
from cntk.graph.operations.sequences import require_axes
from cntk.graph.table import Context, define
from cntk.graph.types import FREE, INFERRED, Shape, is_concrete
from reknit import ir

_sigmoid, _tanh = (functools.partial(ir.elementwise, name) for name in ("sigmoid", "tanh"))


def _gates(x: ir.Node, count: int) -> list[ir.Node]:
    size = x.shape[0] // count
    return [ir.slice_axis(x, 0, gate * size, size) for gate in range(count)]


def _lstm(from_input: ir.Node, from_state: ir.Node, state: ir.Node) -> ir.Node:
    admit, keep, candidate, emit = _gates(from_input + from_state, 4)
    earlier = ir.open_shift(state.type, state.attrs["offset"])
    cell = _sigmoid(keep) * earlier + _sigmoid(admit) * _tanh(candidate)
    ir.tie(earlier, cell)
    return _sigmoid(emit) * _tanh(cell)


def _gru(from_input: ir.Node, from_state: ir.Node, state: ir.Node) -> ir.Node:
    x, h = _gates(from_input, 3), _gates(from_state, 3)
    candidate = _tanh(x[2] + _sigmoid(x[0] + h[0]) * h[2])
    return candidate + _sigmoid(x[1] + h[1]) * (state - candidate)


#: The number of gates of each kind of cell, and its step.
_CELLS: dict[str, tuple[int, Callable[[ir.Node, ir.Node, ir.Node], ir.Node]]] = {
    "lstm": (4, _lstm),
    "gru": (3, _gru),
    "rnnTanh": (1, lambda x, h, state: _tanh(x + h)),
    "rnnReLU": (1, lambda x, h, state: maximum(x + h, 0)),
}


def _offsets(node: Node) -> tuple[int, ...]:
    return (1, -1) if node.attributes["bidirectional"] else (1,)


def part_shapes(node: Node, width: int) -> list[Shape]:
    """The input and state weights of each layer and direction, and then their two biases in the same order."""
    hidden, layers, directions = node.attributes["hiddenSize"], node.attributes["numLayers"], len(_offsets(node))
    rows = _CELLS[node.attributes["recurrentOp"]][0] * hidden
    widths = [width] * directions + [hidden * directions] * directions * (layers - 1)
    weights: list[Shape] = [(rows, n) for own in widths for n in (own, hidden)]
    return weights + [(rows,)] * len(weights)


def _stack_shape(node: Node) -> Shape:
    (x, weights), hidden = node.inputs, node.attributes["hiddenSize"]
    require_axes(x, 2)
    if node.attributes["recurrentOp"] not in _CELLS:
        raise ValueError(f"the cell must be one of {', '.join(_CELLS)}, but is '{node.attributes['recurrentOp']}'")
    if len(x.shape) != 1 or x.shape == (FREE,) or min(hidden, node.attributes["numLayers"]) < 1:
        raise ValueError("the frames must be vectors of a fixed size, and there must be layers and hidden units")
    if x.shape != (INFERRED,):
        count = sum(map(math.prod, part_shapes(node, x.shape[0])))
        weights.resize((count // hidden, hidden))
        if is_concrete(weights.shape) and math.prod(weights.shape) != count:
            raise ValueError(f"the weights must have {count} elements")
    return (hidden * len(_offsets(node)),)


def _affine(x: ir.Node, weights: ir.Node, bias: ir.Node) -> ir.Node:
    return flat(ir.dot(ir.reshape(x, (1, *x.shape)), ir.transpose(weights))) + bias


@define("OptimizedRNNStack", _stack_shape, attributes=["hiddenSize", "numLayers", "bidirectional", "recurrentOp"])
def _stack(cx: Context, node: Node, x: ir.Node, weights: ir.Node) -> ir.Node:
    width, step = x.shape[0], _CELLS[node.attributes["recurrentOp"]][1]
    assert isinstance(width, int)
    shapes = part_shapes(node, width)
    starts = itertools.accumulate(map(math.prod, shapes), initial=0)
    parts = [
        ir.reshape(ir.slice_axis(flat(weights), 0, at, math.prod(shape)), shape) for shape, at in zip(shapes, starts)
    ]
    pairs = zip(parts, parts[len(parts) // 2 :])
    for _ in range(node.attributes["numLayers"]):
        outputs = []
        for offset in _offsets(node):
            state = ir.open_shift(ir.Type(x.dtype, (node.attributes["hiddenSize"],), x.layout), offset)
            outputs.append(step(_affine(x, *next(pairs)), _affine(state, *next(pairs)), state))
            ir.tie(state, outputs[-1])
        x = ir.concat(outputs, 0)
    return x
