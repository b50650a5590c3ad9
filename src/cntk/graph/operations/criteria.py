"""The losses and metrics that are operations of their own. Most are sums over the whole minibatch."""

from cntk.graph.nodes import Node
from cntk.graph.operations.common import (
    at_most,
    define_formula,
    equal,
    flat,
    less,
    maximum,
    no_axes,
    total,
)
from cntk.graph.operations.elementwise import log
from cntk.graph.operations.reductions import Over
from cntk.graph.rules import broadcast
from cntk.graph.types import Shape
from cntk.graph.variables import Stored, Variable
from reknit import ir


def criterion_shape(node: Node) -> Shape:
    broadcast(node.inputs[:2])
    return ()


@define_formula("SquaredError", shape=criterion_shape, axes=no_axes)
def _squared_error(node: Node, output: ir.Node, target: ir.Node) -> ir.Node:
    difference = output - target
    return total(difference * difference)


@define_formula("CrossEntropyWithSoftmax", shape=criterion_shape, axes=no_axes)
def _cross_entropy(node: Node, output: ir.Node, target: ir.Node) -> ir.Node:
    surprise = Over.sample(output).log_sum_exp(output) - output

    def gradient(g: ir.Node, *_: ir.Node) -> list[ir.Node]:
        return [g * (ir.elementwise("exp", -surprise) - target), g * surprise]

    return ir.custom_gradient(total(target * surprise), [output, target], gradient)


@define_formula("Logistic", shape=criterion_shape, axes=no_axes)
def _logistic(node: Node, output: ir.Node, target: ir.Node, weight: ir.Node | None = None) -> ir.Node:
    """With weights, the value is scaled as if their mean were 1, but the gradient is not."""
    losses = -log(target * output + (1 - target) * (1 - output))
    if weight is None:
        return total(losses)
    loss, samples = total(weight * losses), ir.size_value(losses.layout.rows if losses.layout else 1, output.dtype)
    weights = total(ir.broadcast(weight, weight.shape, ir.joint_layout([weight.layout, losses.layout])))
    return ir.custom_gradient(loss * samples / weights, [loss], lambda g, *_: [g])


@define_formula("ClassificationError", shape=criterion_shape, axes=no_axes)
def _classification_error(node: Node, output: ir.Node, target: ir.Node, top: ir.Node | None = None) -> ir.Node:
    output, over = flat(output), Over([0], ir.joint_layout([output.layout, target.layout]))
    wanted = Over([0], target.layout).argmax(flat(target))
    score = ir.take(output, wanted)
    ahead = less(score, output) + equal(score, output) * less(ir.iota(output.shape[0], output.dtype), wanted)
    return total(at_most(top or 1, over.reduce("sum", ahead)))


def _inverse_norm(x: ir.Node) -> ir.Node:
    return 1 / ir.elementwise("sqrt", maximum(ir.reduce("sum", x * x, [0]), 1e-30))


@define_formula("CosDistance", shape=criterion_shape)
def _cosine(node: Node, x: ir.Node, y: ir.Node) -> ir.Node:
    x, y = flat(x), flat(y)
    return ir.reshape(ir.reduce("sum", x * y, [0]) * _inverse_norm(x) * _inverse_norm(y), ())


def _count(x: Variable) -> int:
    if not isinstance(x, Stored) or x.view().size != 1 or x.view().item() < 0:
        raise ValueError("the shift and the number of negative samples must be constant, and not negative")
    return int(x.view().item())


def _row_numbers(layout: ir.Layout) -> ir.Node:
    """0, 1, 2 ... over the minibatch. Frames count by time first, and then by sequence."""
    position = ir.position(layout, ir.FLOAT64)
    if not layout.batch:
        return position
    lengths = ir.unpack(ir.lengths(layout, ir.FLOAT64))
    before = less(ir.iota(layout.batch.rows, ir.FLOAT64), ir.position(layout.batch, ir.FLOAT64))
    return ir.reshape(ir.reduce("sum", ir.elementwise("minimum", lengths, position + before), [0]), ())


@define_formula(
    "CosDistanceWithNegativeSamples", shape=lambda node: (*criterion_shape(node), _count(node.inputs[3]) + 1)
)
def _cosines(node: Node, x: ir.Node, y: ir.Node, *constants: ir.Node) -> ir.Node:
    layout = y.layout
    if layout is None:
        raise ValueError("negative samples need a minibatch to come from")
    x, y = (flat(operand) * _inverse_norm(flat(operand)) for operand in (x, y))
    own, rows = _row_numbers(layout), ir.size_value(layout.rows, ir.FLOAT64)
    places = ir.iota(_count(node.inputs[3]) + 1, ir.FLOAT64)
    others = own + ir.select(places, places + (_count(node.inputs[2]) - 1), 0)
    compared = ir.take(ir.put(y, own, layout.rows, None), others - rows * ir.elementwise("floor", others / rows))
    return ir.reshape(ir.reduce("sum", compared * x, [1]), places.shape)
