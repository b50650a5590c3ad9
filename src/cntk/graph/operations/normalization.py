"""Batch normalization."""

import math
import weakref

from cntk.graph.nodes import Node, resolved
from cntk.graph.operations.common import maximum
from cntk.graph.operations.reductions import Over
from cntk.graph.table import Context, define
from cntk.graph.types import INFERRED, DType, Shape, is_concrete
from cntk.graph.variables import Variable
from reknit import ir

#: The scales and biases to which learners apply no L1 or L2 penalty.
UNREGULARIZED: weakref.WeakSet[Variable] = weakref.WeakSet()


def _normalized_shape(node: Node) -> Shape:
    x, *statistics, count = node.inputs
    if any(axis.is_dynamic_axis for operand in (*statistics, count) for axis in operand.dynamic_axes):
        raise ValueError("only the first operand may have dynamic axes")
    features = x.shape[:1] if node.attributes["spatial"] else x.shape
    for operand in statistics if is_concrete(features) else ():
        if operand.shape == (INFERRED,):
            operand.resize((math.prod(features),))
        if is_concrete(operand.shape) and math.prod(operand.shape) != math.prod(features):
            raise ValueError(f"the {operand.label} must have {math.prod(features)} elements")
    if math.prod(count.shape) != 1:
        raise ValueError("the running count must be a scalar")
    if node.attributes.get("disableRegularization"):
        UNREGULARIZED.update(map(resolved, statistics[:2]))
    return x.shape


def _own_dtype(node: Node) -> DType | None:
    return node.inputs[0].dtype  # float16 data goes with float32 parameters


def _update_rate(time_constant: float, samples: ir.Node, seen: ir.Node) -> ir.Operand:
    """The weight of a minibatch in the running statistics. A negative time constant asks for the plain mean."""
    if time_constant < 0:
        return samples / (samples + seen)
    return -ir.elementwise("expm1", -samples / time_constant) if time_constant else 1.0


@define("BatchNormalization", _normalized_shape, dtype=_own_dtype, attributes=["spatial"])
def _batch_normalization(cx: Context, node: Node, x: ir.Node, *operands: ir.Node) -> ir.Node:
    attributes, rank = node.attributes, len(x.shape)
    over = Over(range(1, rank) if attributes["spatial"] else (), None)
    shape = [1 if axis in over.axes else n for axis, n in enumerate(x.shape)]
    scale, bias, old_mean, old_variance = (ir.reshape(operand, shape) for operand in operands[:4])
    old_mean, old_variance = ir.stop_gradient(old_mean), ir.stop_gradient(old_variance)
    epsilon = max(attributes.get("epsilon", 1e-5), 1e-5 if attributes.get("useCuDNNEngine") else 0)

    def inverse_deviation(variance: ir.Node) -> ir.Node:
        return 1 / ir.elementwise("sqrt", variance + epsilon)

    if not cx.training:
        return (x - old_mean) * (scale * inverse_deviation(old_variance)) + bias

    mean, count = over.mean(x), over.count(x)
    centred = x - mean
    variance = over.mean(centred * centred)
    seen, samples = ir.reshape(operands[4], ()), ir.size_value(x.layout.rows if x.layout else 1, x.dtype)
    # The first minibatch replaces the running statistics, and is not blended with them.
    rate = ir.select(seen, _update_rate(attributes.get("normalizationTimeConstant", 0), samples, seen), 1)
    new_mean = rate * mean + (1 - rate) * old_mean
    new_variance = rate * variance * (count / maximum(count - 1, 1)) + (1 - rate) * old_variance
    for variable, old, new in zip(node.inputs[3:], operands[2:], (new_mean, new_variance, seen + samples)):
        cx.assign(variable, ir.select(samples, ir.reshape(new, old.shape), old))

    inverse, own_share = inverse_deviation(variance), None
    if blend_time := attributes.get("blendTimeConstant", 0):
        own_share = ir.select(seen, samples / (blend_time + samples), 1)
        centred = x - (own_share * mean + (1 - own_share) * new_mean)
        inverse = own_share * inverse + (1 - own_share) * inverse_deviation(new_variance)

    def gradient(g: ir.Node, y: ir.Node, x: ir.Node) -> list[ir.Node]:
        through_statistics = over.mean(g) + y * over.mean(g * y)
        return [inverse * (g - (own_share * through_statistics if own_share else through_statistics))]

    return ir.custom_gradient(centred * inverse, [x], gradient) * scale + bias
