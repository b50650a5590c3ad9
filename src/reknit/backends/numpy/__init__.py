"""The reference backend. It runs a program as written, on padded arrays, and shares no optimisation with the others."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import scipy.sparse

from reknit import ir
from reknit.backends import executable
from reknit.backends.numpy.axes import Axes
from reknit.backends.numpy.rules import RULES
from reknit.ir import Array, Node
from reknit.passes.loops import Loop, find_loops


class Compiled:
    def __init__(self, program: ir.Program) -> None:
        self.program = program
        self.steps = find_loops(program.roots(), program.needs)

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        call = Call(self.program)
        for target, argument in zip(self.program.inputs, arguments, strict=True):
            call.feed(target, argument)
        call.run(self.steps)
        results = [call.fetch(x) for x in self.program.outputs]
        for storage, value in [(storage, call.fetch(x)) for storage, x in self.program.updates.items()]:
            storage.write(value)
        return results


def check_sparse(node: Node, argument: ir.Csr) -> None:
    starts, columns, _ = argument
    ordered = starts[0] == 0 and (np.diff(starts) >= 0).all() and starts[-1] <= len(columns)
    used = columns[: starts[-1]]
    if not (ordered and ((used >= 0) & (used < node.shape[0])).all()):
        raise ValueError(executable.bad_sparse(node))


class Call(Axes):
    """The values of one run."""

    def __init__(self, program: ir.Program) -> None:
        self.program = program
        self.values: dict[Node, Any] = {}
        self.known: dict[ir.Layout, Array] = {}

    def lengths(self, layout: ir.Layout) -> Array:
        if layout not in self.known:
            source = self.program.source(layout)
            assert source is not None, "a layout is neither an input nor computed"
            counts = self.values[source][:, 0]
            if not ((counts >= 0).all() and counts.sum() <= executable.MOST_ROWS):
                raise ValueError(executable.BAD_LENGTH)
            self.known[layout] = counts.astype(np.int64) if layout.batch else np.ones(int(counts[0]), np.int64)
        return self.known[layout]

    def feed(self, target: ir.Layout | Node, argument: Any) -> None:
        if isinstance(target, ir.Layout):
            self.known[target] = argument if target.batch else np.ones(argument, np.int64)
            return
        if target.op == "sparse_input":
            check_sparse(target, argument)
            starts, columns, values = argument
            argument = scipy.sparse.csr_array((values, columns, starts), (len(starts) - 1, *target.shape)).toarray()
        self.values[target] = self.padded(argument, target.type)

    def fetch(self, x: ir.Layout | Node) -> Any:
        if isinstance(x, ir.Layout):
            return self.lengths(x).copy() if x.batch else len(self.lengths(x))
        return self.values[x][self.mask(x.layout)] if x.layout else self.values[x][0, 0, ...].copy()

    def padded(self, rows: Array, type: ir.Type) -> Array:
        """The rows in an array of zeros, which has the full shape of `type`."""
        result, mask = np.zeros(self.full_shape(type), type.dtype), self.mask(type.layout)
        result[mask] = np.reshape(rows, (mask.sum(), *result.shape[2:]))
        return result

    @np.errstate(all="ignore")
    def run(self, steps: Iterable[Node | Loop]) -> None:
        for step in steps:
            if isinstance(step, Loop):
                self.run_loop(step)
            elif step not in self.values:
                self.values[step] = self.compute(step, [self.values[x] for x in step.args])

    def compute(self, node: Node, args: list[Any]) -> Any:
        if node.op == "host":
            return self.call_host(node, args)
        if node.op == "result":
            return args[0][node.attrs["index"]]
        return np.broadcast_to(np.asarray(RULES[node.op](self, node, *args), node.dtype), self.full_shape(node.type))

    def call_host(self, node: Node, args: list[Array]) -> list[Array]:
        def crossing(value: Array, layout: ir.Layout | None) -> Any:
            if layout is None:
                return value[0, 0, ...].copy()
            if not layout.batch:
                return value[members(layout), 0]
            return [row[keep] for row, keep in zip(value[members(layout)], self.mask(layout)[members(layout)])]

        def members(layout: ir.Layout) -> Array:
            return self.mask(self.loop.layout)[:, 0] if self.loop else np.ones(len(self.lengths(layout)), bool)

        results = node.attrs["function"](*(crossing(value, x.layout) for value, x in zip(args, node.args)))
        values = []
        for result, type in zip(results, node.attrs["types"], strict=True):
            mask = self.mask(type.layout)
            lengths = mask.sum(axis=1)[members(type.layout)] if type.layout and type.layout.batch else None
            rows = executable.host_result(node, result, type, (int(mask.sum()), *self.shape(type.shape)), lengths)
            values.append(self.padded(rows, type))
        return values

    def run_loop(self, loop: Loop) -> None:
        tensors = [node for node in loop.nodes if node.op != "host"]
        self.values.update({node: np.zeros(self.full_shape(node.type), node.dtype) for node in tensors})
        whole = self.mask(loop.layout)
        times = range(whole.shape[1])
        self.loop = loop
        for self.time in times if loop.forward else reversed(times):
            now = slice(self.time, self.time + 1)
            for node in loop.nodes:
                if node.op == "shift":
                    then = self.time - node.attrs["offset"]
                    if then in times:
                        self.values[node][whole[:, then], self.time] = self.values[node.args[0]][whole[:, then], then]
                    continue
                args = [self.values[x][:, now] if x.layout is loop.layout else self.values[x] for x in node.args]
                if node.op == "host":
                    self.values[node] = self.compute(node, args)
                else:
                    self.values[node][:, now] = self.compute(node, args)
        self.loop = None
