"""Turns a call's data into the arguments of a plan."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cntk.graph import Operand, Variable
from cntk.graph.types import compute_dtype
from cntk.runtime.batches import Batch, Holder, equal_lengths
from cntk.runtime.conversion import as_batch, as_starts
from cntk.runtime.lowering import Form
from cntk.runtime.shortcuts import Shortcut, shortcut_for

#: The inputs whose data is not as they declare it, by their index.
type Surprises = tuple[tuple[int, Form], ...]
#: A variable's key in the last dictionary; the variable; its shortcut; and the index of its lengths, or else 0.
type _Step = tuple[Any, Variable, Shortcut, int]


def _is_ready(batch: Batch, variable: Variable) -> bool:
    """Whether a batch, such as a reader's, can be fed as it is."""
    axes, lengths = len(variable.dynamic_axes), batch.lengths
    if batch.shape != variable.shape or batch.count is None or not axes:
        return False
    if axes > 1:
        return lengths is not None
    return lengths is None or lengths.tobytes() == equal_lengths(batch.count, 1).tobytes()


def _read(variable: Variable, data: Any, starts: Any) -> Batch:
    batch = data.content if isinstance(data, Holder) else None
    if not (starts is None and isinstance(batch, Batch) and _is_ready(batch, variable)):
        batch = as_batch(variable, data, starts)
    dtype = compute_dtype(variable.dtype)
    return batch if batch.dtype is dtype and (batch.is_sparse or batch.rows.flags.c_contiguous) else batch.astype(dtype)


class Feeder:
    """Feeds `variables`. Names, and data without a dictionary, refer to `arguments`."""

    def __init__(self, variables: Sequence[Variable], arguments: Sequence[Variable]) -> None:
        self.variables, self._arguments = variables, arguments
        self._steps: list[_Step] = []
        self._slots: dict[Any, int] = {}
        #: For each key of the last dictionary, the index of its argument.
        self.places: dict[Any, int] = {}
        size = 1
        for x in variables:
            if len(x.dynamic_axes) > 1 and x.dynamic_axes not in self._slots:
                self._slots[x.dynamic_axes], size = size, size + 1
            self._steps.append((x, x, shortcut_for(x), self._slots.get(x.dynamic_axes, 0)))
            self.places[x] = size
            size += 1
        self._indices = list(self.places.values())

    def feed(self, data: Any, steps: list[_Step] | None = None) -> tuple[list[Any], Surprises, Any]:
        """The arguments; how they differ from the declared forms; and the marks, if any sequence is continued."""
        starts = marks = size = None
        if type(data) is tuple:
            if len(data) != 2:
                raise ValueError("a tuple of arguments must be (data, sequence starts): give several inputs as a dict")
            data, starts = data
            if starts is not None and type(starts) is not list:
                starts = np.atleast_1d(starts).tolist()
        if type(data) is not dict:
            data = self._as_dict(data)
        arguments: list[Any] = [0]
        surprises: Surprises = ()
        apart: tuple[tuple[Variable, int], ...] = ()
        for key, variable, shortcut, slot in steps or self._steps:
            try:
                value = data[key]
            except KeyError:
                return self._feed_by_other_keys(data, starts)
            found: Any = shortcut(value)
            if found is None or (starts is not None and found[1] != len(starts)):
                batch = _read(variable, value, starts if slot else None)
                found = batch[0], batch[2], batch[3]
                if batch.shape != variable.shape or batch.is_sparse != variable.is_sparse:
                    surprises += ((self.variables.index(variable), Form(batch.shape, batch.is_sparse)),)
                if batch.starts is not None or batch.previous is not None:
                    marks = _merged(marks, batch, variable)
            rows, count, lengths = found
            if count != size and count is not None:
                if size is None:
                    arguments[0] = size = count
                elif self._begins_batch(variable, slot, count, arguments):
                    apart += ((variable, count),)
            if slot == len(arguments):
                arguments.append(lengths)
            elif slot and lengths is not arguments[slot] and lengths.tobytes() != arguments[slot].tobytes():
                raise self._mismatch(variable, f"sequence lengths, {arguments[slot]} and {lengths}", 2)
            arguments.append(rows)
        for variable, count in apart:
            index = self.variables.index(variable)
            form = dict(surprises).get(index, Form(variable.shape, variable.is_sparse))
            surprises += ((index, form._replace(own_batch=True)),)
            arguments.insert(0, count)
        if starts is not None:
            marks = self._marks(starts, size)
        if marks is not None and (all(marks) if type(marks) is tuple else not (marks >= 0).any()):
            marks = None
        return arguments, surprises, marks

    def _begins_batch(self, variable: Variable, slot: int, count: int, arguments: list[Any]) -> bool:
        """Judges a batch size unlike the first. Only a further sequence axis may have one of its own."""
        if slot == len(arguments) and slot > min(self._slots.values()):
            return True
        if 0 < slot < len(arguments) and count == len(arguments[slot]):
            return False
        raise self._mismatch(variable, f"batch sizes, {arguments[0]} and {count}", 1)

    def _marks(self, starts: Any, size: int | None) -> tuple[bool, ...]:
        if not self._slots:
            raise ValueError("sequence starts were given, but no input has a sequence axis")
        if len(starts) == 1 == size and type(starts[0]) is bool:
            return (starts[0],)
        return as_starts(starts, size)

    def _mismatch(self, variable: Variable, what: str, axes: int) -> ValueError:
        first = next(x for x in self.variables if x.dynamic_axes[:axes] == variable.dynamic_axes[:axes])
        hint = ". Give each its own sequence axis if that is meant" * (axes - 1)
        return ValueError(f"the {first.label} and the {variable.label} have different {what}{hint}")

    def _as_dict(self, data: Any) -> dict[Any, Any]:
        if type(data) is not np.ndarray and type(data) is not list and isinstance(data, Mapping):
            return dict(data)
        if data is None or (type(data) is list and not data):
            return {}
        if len(self._arguments) != 1:
            names = ", ".join(x.label for x in self._arguments) or "none"
            raise ValueError(f"data without a dictionary needs a function with one input, but this one has: {names}")
        return {self._arguments[0]: data}

    def _feed_by_other_keys(self, data: dict[Any, Any], starts: Any) -> tuple[list[Any], Surprises, Any]:
        keys = {self._variable(key): key for key in data}
        missing = [x.label for x in self.variables if x not in keys]
        if missing:
            raise ValueError(f"no data was given for the {' and the '.join(missing)}")
        self._steps = steps = [(keys[x], x, shortcut, slot) for _, x, shortcut, slot in self._steps]
        self.places = {step[0]: index for step, index in zip(steps, self._indices)}
        return self.feed((data, starts), steps)

    def _variable(self, key: Any) -> Any:
        if not isinstance(key, str):
            return key.as_variable() if isinstance(key, Operand) else key
        found = [x for x in self._arguments if x.name == key]
        if len(found) != 1:
            names = ", ".join(repr(x.name) for x in self._arguments)
            raise ValueError(f"{len(found) or 'no'} inputs are named {key!r}; the names are: {names}")
        return found[0]


def _merged(marks: Any, batch: Batch, variable: Variable) -> Any:
    own = tuple(batch.starts or ()) if batch.previous is None else batch.previous
    if marks is not None and not np.array_equal(marks, own):
        raise ValueError(f"the sequence starts of the {variable.label} differ from those of another input")
    return own
