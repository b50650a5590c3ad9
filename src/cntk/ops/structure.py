"""Variables, and the operations that organise a graph."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any

from numpy.typing import ArrayLike, DTypeLike

from cntk import graph
from cntk.default_options import default_override_or, get_default_override
from cntk.device import DeviceDescriptor
from cntk.functions import Function
from cntk.graph import Axis, Constant, Initializer, Operand, OperandLike, Parameter, ShapeLike, Variable
from cntk.graph.types import DATA_TYPES
from cntk.graph.variables import FLOAT32_BY_DEFAULT
from cntk.ops.building import apply, unfolded

__all__ = [
    "alias", "as_block", "as_composite", "assign", "cast", "combine", "constant", "custom_proxy_op", "input",
    "input_variable", "output_variable", "parameter", "placeholder", "stop_gradient",
]  # fmt: skip


def input_variable(
    shape: ShapeLike,
    dtype: DTypeLike | default_override_or | None = FLOAT32_BY_DEFAULT,
    needs_gradient: bool = False,
    is_sparse: bool = False,
    dynamic_axes: Axis | Iterable[Axis] = (graph.BATCH,),
    name: str = "",
) -> Variable:
    """An input that takes one array of `shape` for each member of a minibatch."""
    return Variable(shape, get_default_override(None, dtype=dtype), needs_gradient, is_sparse, dynamic_axes, name)


def input(
    shape: ShapeLike,
    dtype: DTypeLike | default_override_or | None = FLOAT32_BY_DEFAULT,
    needs_gradient: bool = False,
    is_sparse: bool = False,
    dynamic_axes: Axis | Iterable[Axis] = (graph.BATCH,),
    name: str = "",
) -> Variable:
    """The old name of `input_variable`."""
    warnings.warn("input is deprecated: use input_variable", DeprecationWarning, stacklevel=2)
    return input_variable(shape, dtype, needs_gradient, is_sparse, dynamic_axes, name)


def output_variable(
    shape: ShapeLike, dtype: DTypeLike | None, dynamic_axes: Iterable[Axis], needs_gradient: bool = True, name: str = ""
) -> Variable:
    """Declares one output of a `UserFunction`."""
    precision = None if dtype is None else graph.as_dtype(dtype)
    return Variable.make(
        "Output", graph.as_shape(shape), precision, graph.as_axes(dynamic_axes), needs_gradient, name=name
    )


def placeholder(
    shape: ShapeLike | str | None = None, dynamic_axes: Axis | Iterable[Axis] | None = None, name: str = ""
) -> Variable:
    """A variable to be replaced later. What is left out here is taken from the replacement."""
    if isinstance(shape, str):  # only a name
        return placeholder(None, dynamic_axes, shape)
    dims = graph.UNKNOWN_SHAPE if shape is None else graph.as_shape(shape)
    axes = graph.UNKNOWN_AXES if dynamic_axes is None else graph.as_axes(dynamic_axes)
    return Variable.make("Placeholder", dims, dynamic_axes=axes, name=name)


def parameter(
    shape: ShapeLike | None = None,
    init: ArrayLike | Initializer | None = None,
    dtype: DTypeLike | None = None,
    device: DeviceDescriptor | None = None,
    name: str = "",
) -> Parameter:
    """A tensor that learners update. `init` is a number, an array or an initializer."""
    return Parameter(shape, init, dtype, device, name)


def constant(
    value: ArrayLike | None = None,
    shape: ShapeLike | None = None,
    dtype: DTypeLike | None = None,
    device: DeviceDescriptor | None = None,
    name: str = "",
) -> Constant:
    """A tensor that learners leave alone: an array, or one number that fills `shape`."""
    return Constant(value, shape, dtype, device, name)


def combine(*operands: Operand | Sequence[Operand], name: str = "") -> Function:
    """One function with the outputs of all operands."""
    return Function.of(graph.Combine([graph.as_variable(x) for x in unfolded(operands)], name))


def as_block(
    composite: Function,
    block_arguments_map: Iterable[tuple[Variable, Operand]],
    block_op_name: str,
    block_instance_name: str = "",
) -> Function:
    """`composite`, shown as one node. The map pairs each of its placeholders with an actual argument."""
    mapping = [(argument, graph.as_variable(actual)) for argument, actual in block_arguments_map]
    return Function.of(graph.Block(composite.node, mapping, block_op_name, block_instance_name))


def as_composite(root_function: Function, name: str = "") -> Function:
    """The whole graph under one node, such as the `owner` of a variable."""
    if root_function.is_composite:
        return root_function
    composite = Function.of(root_function.node)
    if name:
        composite.name = name
    return composite


def alias(x: OperandLike, name: str = "") -> Function:
    """`x` under another name."""
    return apply("NoOp", x, name=name)


def stop_gradient(input: OperandLike, name: str = "") -> Function:
    """The same value, through which no gradient flows."""
    return apply("StopGradient", input, name=name)


def assign(ref: Operand, input: OperandLike, name: str = "") -> Function:
    """`input`, which is also written to the parameter or constant `ref` once the whole call has read the old value."""
    return apply("Assign", ref, input, name=name)


def dtype_number(dtype: DTypeLike) -> int:
    return next(number for number, known in DATA_TYPES.items() if known is graph.as_dtype(dtype))


def cast(node_input: OperandLike, dtype: DTypeLike, name: str = "") -> Function:
    """The same values in another data type."""
    return apply("Cast", node_input, name=name, newDataType=dtype_number(dtype))


def custom_proxy_op(
    custom_op: str, output_shape: ShapeLike, output_data_type: DTypeLike, *operands: Any, name: str = ""
) -> Function:
    """A node that only declares its output, for another runtime to compute. It can be saved but not evaluated."""
    declared = {"outputShape": graph.as_shape(output_shape), "newDataType": dtype_number(output_data_type)}
    return apply("CustomProxyOp", *unfolded(operands), name=name, customOp=custom_op, **declared)
