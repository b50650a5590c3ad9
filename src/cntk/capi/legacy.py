"""Serves `CNTKLibraryC.h`. Its shapes are column-major, and what it returns is allocated for C to free."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cntk import runtime
from cntk.capi.bridge import Bridge
from cntk.functions import Function
from cntk.graph import Variable
from reknit import ir

_CLONE_METHODS = ("share", "clone", "freeze")


def serve(bridge: Bridge) -> None:
    x = _Functions(bridge)
    bridge.offer(x.load_function, x.clone_function, x.list_variables, x.evaluate_sequence)


@dataclass
class _Model:
    function: Function
    memory: runtime.Memory = field(default_factory=runtime.Memory)
    calls: dict[tuple[Variable, ...], runtime.Call] = field(default_factory=dict)


class _Functions:
    def __init__(self, bridge: Bridge) -> None:
        self.bridge, self.ffi = bridge, bridge.ffi

    def load_function(self, path: Any, handle: Any) -> None:
        handle[0] = self.bridge.hold(_Model(Function.load(self.bridge.text(path))))

    def clone_function(self, handle: Any, method: int, cloned: Any) -> None:
        if not 0 <= method < len(_CLONE_METHODS):
            raise ValueError(f"there is no cloning method {method}")
        cloned[0] = self.bridge.hold(_Model(self.bridge.held(handle, _Model).function.clone(_CLONE_METHODS[method])))

    def list_variables(self, handle: Any, outputs: bool, variables: Any, count: Any) -> None:
        function = self.bridge.held(handle, _Model).function
        listed = function.outputs if outputs else function.arguments
        records = [(self._copy("char", self.ffi.new("char[]", x.name.encode())), self._shape(x.shape)) for x in listed]
        variables[0], count[0] = self._copy("CNTK_Variable", self.ffi.new("CNTK_Variable[]", records)), len(records)

    def evaluate_sequence(
        self, handle: Any, inputs: Any, values: Any, resets: Any, count: int, outputs: Any, wanted: int, results: Any
    ) -> None:
        model = self.bridge.held(handle, _Model)
        fed = [self._named(inputs[i], model.function.arguments, "input") for i in range(count)]
        fetched = tuple(self._named(outputs[i], model.function.outputs, "output") for i in range(wanted))
        data: Any = {x: self._frames(x, values[i]) for i, x in enumerate(fed)}
        starts = {bool(resets[i]) for i, x in enumerate(fed) if x.has_sequence_axis()}
        if len(starts) > 1:
            raise ValueError("the inputs must all be reset, or all go on")
        if starts == {False} and model.memory:
            data = data, [False]
        if fetched not in model.calls:
            options = {"memory": model.memory, "arguments": model.function.arguments}
            model.calls[fetched] = runtime.Call.fetching(fetched, packed=True, **options)
        arrays = [batch.padded().astype(np.float32, order="C") for batch in model.calls[fetched].run(data)]

        if not results[0]:
            records = [(self._shape(x.shape), self._copy("float", x)) for x in arrays]
            results[0] = self._copy("CNTK_Value", self.ffi.new("CNTK_Value[]", records))
            return
        for i, (x, array) in enumerate(zip(fetched, arrays)):
            buffer = self._numbers(results[i][0])
            if buffer.size != array.size:
                raise ValueError(f"the {x.label} has {array.size} numbers, but its buffer has {buffer.size}")
            buffer[...] = array.reshape(buffer.shape)

    def _named(self, given: Any, variables: Sequence[Variable], role: str) -> Variable:
        name = self.bridge.text(given.name)
        matches = [x for x in variables if x.name == name]
        if len(matches) != 1:
            raise ValueError(f"{'more than one' if matches else 'no'} {role} of the model is named '{name}'")
        return matches[0]

    def _numbers(self, value: Any) -> ir.Array:
        """The caller's own memory."""
        if not value.data or (value.shape.size and not value.shape.value):
            raise ValueError("a value has a null pointer for its data or its shape")
        shape = [value.shape.value[i] for i in reversed(range(value.shape.size))]
        return np.frombuffer(self.ffi.buffer(value.data, 4 * math.prod(shape)), np.float32).reshape(shape)

    def _frames(self, x: Variable, value: Any) -> Any:
        numbers = self._numbers(value)
        frame = numbers.shape[max(numbers.ndim - len(x.shape), 0) :]
        frames = numbers.reshape((-1, *frame) if x.dynamic_axes else frame).astype(x.dtype)
        return [frames] if x.has_sequence_axis() else frames

    def _shape(self, shape: Sequence[int]) -> tuple[Any, int]:
        return self._copy("uint32_t", np.array(shape[::-1], np.int64).astype(np.uint32)), len(shape)

    def _copy(self, type: str, source: Any) -> Any:
        content = source.tobytes() if isinstance(source, np.ndarray) else self.ffi.buffer(source)
        if not (block := self.bridge.lib.calloc(len(content) + 1, 1)):
            raise MemoryError
        self.ffi.memmove(block, content, len(content))
        return self.ffi.cast(f"{type} *", block)
