"""The helpers of CNTK's that layers and user functions written for it tend to borrow."""

from typing import Any

from numpy.typing import DTypeLike

from cntk.core import NDArrayView
from cntk.device import DeviceDescriptor
from cntk.graph import Constant, DType, Operand, OperandLike, ShapeLike, as_shape, as_variable

sanitize_shape = as_shape


def sanitize_input(arg: OperandLike, fallback_dtype: DType | None = None) -> Operand:
    """A variable or function as it is, and anything else as a constant."""
    return arg if isinstance(arg, Operand) else as_variable(arg, fallback_dtype)


def sanitize_value(
    shape: ShapeLike | None, value: Any, dtype: DTypeLike, device: DeviceDescriptor | None
) -> NDArrayView:
    """An array, or a number that fills `shape`, as a view."""
    return NDArrayView.from_dense(Constant(value, shape, dtype, device).value)
