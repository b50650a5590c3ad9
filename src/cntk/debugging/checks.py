"""Switches that watch every node. Checking and tracing call into Python for each value and gradient, which is slow."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from cntk import probes
from cntk.graph import Node, edits
from reknit import debug, ir

#: Is shown the name of a value or gradient, and its rows.
Watcher = Callable[[str, ir.Array], None]

_SUMS, _VALUES = 1000, 1000000


def set_checked_mode(enable: bool) -> None:
    """While on, the first node whose value or gradient holds a NaN raises a RuntimeError that names it."""

    def check(what: str, rows: ir.Array) -> None:
        if np.isnan(rows).any():
            raise RuntimeError(f"found NaN in the {what}")

    _switch("checked", check if enable else None)


def set_computation_network_trace_level(level: int) -> None:
    """Prints each node's value and gradient to stderr: from level 1 its shape, from 1000 the sum of its magnitudes,
    and from 1000000 all of it. 0 is off.
    """

    def trace(what: str, rows: ir.Array) -> None:
        total = f", magnitudes sum to {np.abs(rows).sum():g}" if level >= _SUMS else ""
        print(f"{what}: {rows.shape}{total}", file=sys.stderr)
        if level >= _VALUES:
            print(np.array2string(rows, threshold=rows.size), file=sys.stderr)

    _switch("trace", trace if level > 0 else None)


def set_node_timing(enable: bool) -> None:
    """While on, native code times each of its kernels, for `print_node_timing`. That costs little."""
    if debug.timing != enable:
        debug.timing = enable
        edits.meaning += 1


def _switch(name: str, watch: Watcher | None) -> None:
    if watch:
        probes.active[name] = functools.partial(_watched, watch)
    elif not probes.active.pop(name, None):
        return
    edits.meaning += 1


def _watched(watch: Watcher, node: Node, value: ir.Node) -> ir.Node:
    if any(output.is_sparse for output in node.outputs):
        return value
    return ir.custom_gradient(
        _shown(value, watch, f"value of {node.label}"),
        [value],
        lambda gradient, *_: [_shown(gradient, watch, f"gradient of {node.label}")],
    )


def _shown(x: ir.Node, watch: Watcher, what: str) -> ir.Node:
    def show(value: Any) -> list[Any]:
        watch(what, np.concatenate(value) if isinstance(value, list) and value else np.asarray(value))
        return [value]

    return ir.host_call(show, [x], [x.type])[0]
