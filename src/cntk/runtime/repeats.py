"""Feeds data that is just like that of the previous call. For a small model, reading it anew is most of a call."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cntk.graph import edits
from cntk.runtime.memory import Memory
from cntk.runtime.plans import Plan

#: The results, or None if the data is not of the same keys, shapes and types, or the graph has been edited.
type Repeat = Callable[[Any], list[Any] | None]


def never(data: Any) -> None:
    return None


def repeat(data: Any, places: dict[Any, int], plan: Plan, arguments: list[Any], memory: Memory) -> Repeat:
    """`data` has just become `arguments`, and `places` tells where the array under each key went."""
    values, starts = data if type(data) is tuple else (data, None)
    bare, array = type(values) is np.ndarray, np.ndarray
    if plan.key[0] or not (bare or type(values) is dict) or not (starts is None or type(starts) is list):
        return never
    template, slots = list(arguments), []
    for key, index in places.items():
        value = values if bare else values.get(key)
        if type(value) is not array or value.dtype.kind not in "biuf" or value.size != np.size(arguments[index]):
            return never
        slots.append((key, index, value.shape, value.dtype))
        template[index] = None
    starts, kind, edition, run = starts and list(starts), type(values), edits.meaning, plan.run
    schema = plan.schema if plan.key[1] else ()

    def again(data: Any) -> list[Any] | None:
        if starts is not None:
            if type(data) is not tuple or len(data) != 2 or type(data[1]) is not list or data[1] != starts:
                return None
            data = data[0]
        if type(data) is not kind or edition != edits.meaning:
            return None
        arguments = template.copy()
        for key, index, shape, dtype in slots:
            value = arguments[index] = data if bare else data.get(key)
            if type(value) is not array or value.shape != shape or value.dtype is not dtype:
                return None
        if schema:
            stored, arguments[-2] = memory.latest
            if stored is not schema or len(arguments[-2]) != arguments[0]:
                return None
        return run(arguments, memory)

    return again
