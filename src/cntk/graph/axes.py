"""Static and dynamic axes."""

import itertools
import operator
from collections.abc import Iterable
from typing import SupportsIndex

# Indices that stand for no single static axis. Model files hold these numbers.
DYNAMIC_INDEX = 2**31 - 1
ALL_STATIC_INDEX = DYNAMIC_INDEX - 1
UNKNOWN_INDEX = DYNAMIC_INDEX - 2
END_INDEX = DYNAMIC_INDEX - 3
ALL_INDEX = DYNAMIC_INDEX - 4
_GROUP_NAMES = {ALL_STATIC_INDEX: "AllStaticAxes", UNKNOWN_INDEX: "UnknownAxes", ALL_INDEX: "AllAxes"}

_serials = itertools.count(1)
_names: set[str] = set()


class Axis:
    """`Axis(index)` is a static axis, counted as in NumPy. `Axis(name)` is a dynamic one: equal names, equal axes."""

    name = ""
    #: Whether a dynamic axis is one of time, unlike the batch axis.
    is_ordered = False

    def __init__(self, index_or_name: SupportsIndex | str, is_ordered: bool = True) -> None:
        if isinstance(index_or_name, str):
            self.index, self.name, self.is_ordered = DYNAMIC_INDEX, index_or_name, is_ordered
            _names.add(self.name)
        else:
            self.index = operator.index(index_or_name)
            self.name = _GROUP_NAMES.get(self.index, f"staticAxisIdx={self.index}")

    @property
    def is_dynamic_axis(self) -> bool:
        return self.index == DYNAMIC_INDEX

    @property
    def is_static_axis(self) -> bool:
        return not self.is_dynamic_axis and self.index not in _GROUP_NAMES

    @property
    def is_batch_axis(self) -> bool:
        return self == BATCH

    @property
    def is_sequence_axis(self) -> bool:
        return self.is_dynamic_axis and self.is_ordered

    def static_axis_index(self, checked: bool = True) -> int:
        """The index of a static axis. Unless `checked` is off, any other axis is an error."""
        if checked and not self.is_static_axis:
            raise ValueError(f"{self} is not a static axis")
        return self.index

    def mirrored(self) -> Axis:
        """The same axis, counted from the other end, as column-major files do."""
        return Axis(-1 - self.index) if self.is_static_axis and self.index != END_INDEX else self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Axis) and (self.index, self.name) == (other.index, other.name)

    def __hash__(self) -> int:
        return hash(self.name)

    def __reduce__(self) -> tuple[object, ...]:
        return Axis, (self.name if self.is_dynamic_axis else self.index, self.is_ordered)

    def __repr__(self) -> str:
        return f"Axis({self.name!r})"

    @staticmethod
    def default_batch_axis() -> Axis:
        """The axis along which the members of a minibatch lie."""
        return BATCH

    @staticmethod
    def default_dynamic_axis() -> Axis:
        """The sequence axis of inputs that name no other."""
        return SEQUENCE

    @staticmethod
    def default_input_variable_dynamic_axes() -> Axes:
        """The batch axis and the default sequence axis."""
        return BATCH, SEQUENCE

    @staticmethod
    def unknown_dynamic_axes() -> Axes:
        """The dynamic axes of a placeholder that takes them from its replacement."""
        return UNKNOWN_AXES

    @staticmethod
    def all_static_axes() -> Axis:
        """Stands for every static axis of an operand."""
        return Axis(ALL_STATIC_INDEX)

    @staticmethod
    def all_axes() -> Axis:
        """Stands for every axis of an operand, static and dynamic."""
        return Axis(ALL_INDEX)

    @staticmethod
    def new_leading_axis() -> Axis:
        """Stands for a static axis to be added before all others."""
        return Axis(END_INDEX)

    @staticmethod
    def new_unique_dynamic_axis(name: str) -> Axis:
        """A sequence axis unlike any so far, whose name starts with `name`."""
        unique = name
        while unique in _names:
            unique = f"{name}{next(_serials)}"
        return Axis(unique)


type Axes = tuple[Axis, ...]

BATCH = Axis("defaultBatchAxis", is_ordered=False)
SEQUENCE = Axis("defaultDynamicAxis")
UNKNOWN_AXES: Axes = (Axis(UNKNOWN_INDEX),)


def as_axes(axes: Axis | Iterable[Axis]) -> Axes:
    """A user's dynamic axes, batch first."""
    given = tuple(axes) if isinstance(axes, Iterable) else (axes,)
    for axis in given:
        if not isinstance(axis, Axis):
            raise TypeError(f"dynamic axes must be of type Axis, not {type(axis).__name__}")
    if given != UNKNOWN_AXES and not all(axis.is_dynamic_axis for axis in given):
        raise ValueError(f"{given} are not all dynamic axes")
    if len(set(given)) < len(given):
        raise ValueError(f"the dynamic axes {given} repeat an axis")
    return tuple(sorted(given, key=lambda axis: axis != BATCH))
