"""Variables: the edges of a graph."""

from __future__ import annotations

import numbers
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from cntk.default_options import default_override_or, get_default_override
from cntk.device import DeviceDescriptor, check_device
from cntk.graph import types
from cntk.graph.axes import BATCH, SEQUENCE, UNKNOWN_AXES, Axes, Axis, as_axes
from cntk.graph.counters import edits, new_uid
from cntk.graph.initializers import Initializer
from cntk.graph.operand import Operand, OperandLike
from cntk.graph.records import VariableType
from cntk.graph.types import DType, Shape, ShapeLike, Type
from reknit import ir

if TYPE_CHECKING:
    from cntk.graph.nodes import Node

type Kind = Literal["Input", "Output", "Parameter", "Constant", "Placeholder"]
FLOAT32_BY_DEFAULT = default_override_or(np.float32)


class Variable(Operand):
    """A symbolic tensor: an input, a placeholder, a parameter, a constant or the output of a function."""

    _Type = VariableType
    # Declared for the class as well, so that a function can tell which attributes are those of its output.
    name = uid = ""
    shape: Shape = types.UNKNOWN_SHAPE
    dtype: DType | None = None
    dynamic_axes: Axes = UNKNOWN_AXES
    needs_gradient = is_sparse = False
    #: The node that computes an output.
    node: Node | None = None
    #: For an argument of a block's body: that block, and the argument's index among its inputs.
    binding: tuple[Node, int] | None = None

    def __init__(
        self,
        shape: ShapeLike | None = None,
        dtype: DTypeLike | None = None,
        needs_gradient: bool = False,
        is_sparse: bool = False,
        dynamic_axes: Axis | Iterable[Axis] = (BATCH, SEQUENCE),
        name: str = "",
    ) -> None:
        dims = types.UNKNOWN_SHAPE if shape is None else types.as_shape(shape)
        precision = np.float32 if dtype is None else types.as_dtype(dtype)
        self._declare("Input", Type(dims, precision, as_axes(dynamic_axes), needs_gradient, is_sparse), name)

    def _declare(self, kind: Kind, type: Type, name: str, uid: str | None = None) -> None:
        self.kind, self.name, self.uid = kind, name or "", uid or new_uid(kind)
        self.retype(type)

    @classmethod
    def make(
        cls,
        kind: Kind,
        shape: Shape = types.UNKNOWN_SHAPE,
        dtype: DType | None = None,
        dynamic_axes: Axes = UNKNOWN_AXES,
        needs_gradient: bool = False,
        is_sparse: bool = False,
        name: str = "",
        uid: str | None = None,
    ) -> Self:
        """A variable of any kind, from parts that need no conversion."""
        variable = cls.__new__(cls)
        variable._declare(kind, Type(shape, dtype, dynamic_axes, needs_gradient, is_sparse), name, uid)
        return variable

    @property
    def inferred(self) -> Type:
        return Type(self.shape, self.dtype, self.dynamic_axes, self.needs_gradient, self.is_sparse)

    def retype(self, type: Type) -> None:
        self.shape, self.dtype, self.dynamic_axes, self.needs_gradient, self.is_sparse = type

    def resize(self, shape: Shape) -> None:
        """Fills in the inferred dimensions of a parameter or constant. Any other variable stays as it is."""

    @property
    def _type(self) -> VariableType:
        return VariableType(**self.inferred._asdict())

    @property
    def label(self) -> str:
        """What errors call this variable."""
        return f"{self.kind.lower()} '{self.name or self.uid}'"

    @property
    def is_input(self) -> bool:
        return self.kind == "Input"

    @property
    def is_output(self) -> bool:
        return self.kind == "Output"

    @property
    def is_parameter(self) -> bool:
        return self.kind == "Parameter"

    @property
    def is_constant(self) -> bool:
        return self.kind == "Constant"

    @property
    def is_placeholder(self) -> bool:
        return self.kind == "Placeholder"

    def has_batch_axis(self) -> bool:
        return BATCH in self.dynamic_axes

    def has_sequence_axis(self) -> bool:
        return any(axis.is_sequence_axis for axis in self.dynamic_axes)

    def get_data_type(self) -> int:
        """CNTK's number for `dtype`, such as `cntk_py.DataType_Float`."""
        return next((number for number, dtype in types.DATA_TYPES.items() if dtype is self.dtype), 0)

    def as_variable(self) -> Variable:
        return self

    def as_parameter(self) -> Parameter:
        """This variable, which must be a parameter."""
        if not isinstance(self, Parameter):
            raise TypeError(f"the {self.label} is not a parameter")
        return self

    def as_constant(self) -> Constant:
        """This variable, which must be a constant."""
        if not isinstance(self, Constant):
            raise TypeError(f"the {self.label} is not a constant")
        return self

    def __repr__(self) -> str:
        return f"{self.kind}('{self.name or self.uid}', {self.inferred})"


class Stored(Variable):
    """A variable that holds its own value. The value is made on first use, by when the shape must be known."""

    #: Whether plans may compile the value in. That ends as soon as something could write to it.
    literal = False
    _storage: ir.Storage | None = None
    _initial: Initializer | float = 0.0

    def _hold(self, kind: Kind, value: Any, shape: ShapeLike | None, dtype: DTypeLike | None, name: str) -> None:
        if dtype is None:
            dtype = value.dtype if isinstance(value, np.ndarray) else np.float32
        undecided = isinstance(dtype, int) and dtype == 0
        precision = np.float32 if undecided else types.as_dtype(dtype)
        filled = isinstance(value, Initializer) or np.isscalar(value)
        dims = types.as_shape(shape) if filled and shape is not None else ()
        if isinstance(value, Initializer):
            self._initial = value.seeded()
        elif np.isscalar(value):
            self._initial = float(precision(real_array(value)))
        else:
            array = real_array(value).astype(precision, copy=False)
            dims = array.shape  # as in CNTK, an array's own shape wins
            self._storage = ir.Storage(dims, types.compute_dtype(precision))
            self._storage.write(array)
        if types.FREE in dims:
            raise ValueError(f"a {kind.lower()} cannot have a free dimension, as the shape {dims} does")
        self._declare(kind, Type(dims, None if undecided and filled else precision, (), kind == "Parameter"), name)

    @classmethod
    def holding(cls, value: ir.Array, name: str = "", uid: str | None = None, literal: bool = False) -> Self:
        """A parameter or constant with a copy of `value`, whatever the default options say."""
        variable = cls.__new__(cls)
        variable._hold("Parameter" if issubclass(cls, Parameter) else "Constant", value, None, value.dtype, name)
        variable.uid, variable.literal = uid or variable.uid, literal
        return variable

    def duplicate(self, frozen: bool) -> Stored:
        """An independent copy, which is a constant if `frozen`."""
        cls = Parameter if self.is_parameter and not frozen else Constant
        if self._storage is not None:
            return cls.holding(self.view(), self.name, literal=self.literal)
        twin = cls.make("Constant" if cls is Constant else "Parameter", self.shape, self.dtype, (), cls is Parameter)
        twin.name, twin._initial = self.name, self._initial
        return twin

    def resize(self, shape: Shape) -> None:
        if not types.is_concrete(self.shape) and types.FREE not in shape:
            self.shape = tuple(shape)

    def _filled(self) -> ir.Storage:
        if self._storage is not None:
            return self._storage
        if not (types.is_concrete(self.shape) and self.dtype):
            raise ValueError(f"{self} has no value yet: its shape or data type is still to be inferred")
        storage = ir.Storage(self.shape, types.compute_dtype(self.dtype))
        if isinstance(self._initial, Initializer):
            self._initial.fill(storage.edit())
            if self.dtype is np.float16:
                storage.write(storage.read().astype(np.float16))
        elif self._initial:
            storage.write(self._initial)
        # The first thread to finish wins. A lock could be left held by a fork.
        first: ir.Storage = vars(self).setdefault("_storage", storage)
        return first

    @property
    def storage(self) -> ir.Storage:
        """The memory of the value, for those who may write to it."""
        if self.literal:
            self.literal = False
            edits.meaning += 1
        return self._filled()

    @property
    def version(self) -> int:
        """Grows with every write."""
        return self._filled().version

    def view(self) -> ir.Array:
        """The value, read-only and, except for float16, not copied."""
        return self._filled().read().astype(self.dtype, copy=False)

    @property
    def value(self) -> ir.Array:
        """A copy of the value. Assigning an array of the same shape changes it."""
        return self.view().copy()

    @value.setter
    def value(self, value: ArrayLike) -> None:
        array = real_array(value)
        if types.fits(array.shape, self.shape):
            self.resize(array.shape)
        if array.shape != self.shape:
            raise ValueError(f"the {self.label} has the shape {self.shape}, but its new value has {array.shape}")
        self.storage.write(array.astype(self.dtype, copy=False))

    def set_value(self, value: ArrayLike) -> None:
        """The same as assigning to `value`."""
        self.value = value

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> ir.Array:
        return np.array(self.view(), dtype)

    def asarray(self) -> ir.Array:
        """A copy of the value."""
        return self.value


class Parameter(Stored):
    """A tensor that learners update. `init` is a number, an array or an initializer; the default is 0."""

    def __init__(
        self,
        shape: ShapeLike | None = None,
        init: ArrayLike | Initializer | None = None,
        dtype: DTypeLike | default_override_or | None = FLOAT32_BY_DEFAULT,
        device: DeviceDescriptor | None = None,
        name: str = "",
    ) -> None:
        check_device(device)
        if get_default_override(None, pure=default_override_or(False)):
            raise TypeError("a parameter cannot be created inside a @Function: create it outside, and use it inside")
        self._hold("Parameter", 0 if init is None else init, shape, get_default_override(Parameter, dtype=dtype), name)


class Constant(Stored):
    """A tensor that learners leave alone: an array, or one number that fills `shape`."""

    def __init__(
        self,
        value: ArrayLike | None = None,
        shape: ShapeLike | None = None,
        dtype: DTypeLike | default_override_or | None = FLOAT32_BY_DEFAULT,
        device: DeviceDescriptor | None = None,
        name: str = "",
    ) -> None:
        check_device(device)
        if value is None and shape is None:
            raise ValueError("a constant needs a value or a shape")
        self._hold("Constant", 0 if value is None else value, shape, get_default_override(Constant, dtype=dtype), name)


def real_array(value: Any) -> ir.Array:
    """`value` as an array of real numbers."""
    array = np.asarray(value.toarray() if hasattr(value, "toarray") else value)
    if array.dtype == object and all(
        isinstance(x, numbers.Real) for x in array.flat
    ):  # such as a table's mixed columns
        return array.astype(np.float64)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"expected real numbers, but got a {type(value).__name__} of {array.dtype}")
    return array


def common_dtype(operands: Iterable[OperandLike]) -> DType:
    """The type for the literals among `operands`: the widest of the variables, or else of the NumPy floats."""
    symbolic: set[Any] = set()
    numeric: set[Any] = set()
    for x in operands:
        if isinstance(x, Operand):
            symbolic.add(x.as_variable().dtype)
        else:
            numeric.add(x.dtype.type if isinstance(x, np.ndarray | np.floating) else np.float32)
    widest_first: tuple[DType, ...] = (np.float64, np.float32, np.float16)
    return next((dtype for found in (symbolic, numeric) for dtype in widest_first if dtype in found), np.float32)


def as_variable(x: OperandLike, dtype: DType | None = np.float32) -> Variable:
    """A variable itself, the only output of a function, or a literal constant of `dtype`."""
    if isinstance(x, Operand):
        return x.as_variable()
    if isinstance(x, VariableType):
        raise ValueError(f"{x} is a type, not a variable: make one with input_variable(**type)")
    if isinstance(x, list) and not x:
        raise ValueError("an operand is an empty list")
    return Constant.holding(real_array(x).astype(dtype or np.float32, copy=False), literal=True)
