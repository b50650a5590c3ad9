"""Turns cuDNN's stacks of recurrent cells into layers."""

import math

import numpy as np

from cntk import layers, ops
from cntk.default_options import default_options
from cntk.functions import Function
from cntk.graph import Stored, Variable
from cntk.graph.operations.recurrent import part_shapes
from cntk.layers.common import Layer
from cntk.misc.converter import convert

#: For each of cuDNN's cells that a layer can stand for: the layer, its activation, and where cuDNN has each gate.
_CELLS: dict[str, tuple[Layer, Layer, list[int]]] = {
    "lstm": (layers.LSTM, ops.tanh, [0, 2, 1, 3]),
    "rnnTanh": (layers.RNNStep, ops.tanh, [0]),
    "rnnReLU": (layers.RNNStep, ops.relu, [0]),
}


def convert_optimized_rnnstack(cudnn_model: Function) -> Function:
    """A copy of a model with `Recurrence` layers in place of each `optimized_rnnstack`. Both run on a CPU."""
    stacks: dict[Variable, Function] = {}

    def replace(stack: Function) -> Function:
        x, weights = stack.inputs
        if weights not in stacks:
            stacks[weights] = _as_layers(stack)
        applied: Function = stacks[weights](x)
        return applied

    return convert(cudnn_model, lambda function: function.op_name == "OptimizedRNNStack", replace)


def _as_layers(stack: Function) -> Function:
    (x, weights), settings = stack.inputs, stack.attributes
    if settings["recurrentOp"] not in _CELLS:
        raise ValueError(f"no layer computes the same as cuDNN's '{settings['recurrentOp']}' cell")
    if not isinstance(weights, Stored):
        raise ValueError(f"the weights of the {stack.node.label} must be a parameter or a constant")
    factory, activation, order = _CELLS[settings["recurrentOp"]]
    shapes, size = part_shapes(stack.node, x.shape[0]), settings["hiddenSize"]
    pieces = np.split(weights.value.ravel(), np.cumsum([math.prod(shape) for shape in shapes]))
    rows = np.arange(len(order) * size).reshape(-1, size)[order].ravel()
    parts = [piece.reshape(shape)[rows].T for piece, shape in zip(pieces, shapes)]
    matrices, biases = iter(parts[: len(parts) // 2]), iter(parts[len(parts) // 2 :])

    def recurrence(suffix: str, backwards: bool) -> Function:
        cell = factory(size, activation=activation, init=0, name=f"{stack.name}_{suffix}")
        cell.W.value, cell.H.value, cell.b.value = next(matrices), next(matrices), next(biases) + next(biases)
        return layers.Recurrence(cell, backwards, initial_state=0)

    def layer(index: int) -> Function:
        if not settings["bidirectional"]:
            return recurrence(f"{index}", False)
        return layers.Sequential([(recurrence(f"fw{index}", False), recurrence(f"bw{index}", True)), ops.splice])

    with default_options(dtype=weights.dtype, use_peepholes=False, enable_self_stabilization=False):
        return layers.For(range(settings["numLayers"]), layer)
