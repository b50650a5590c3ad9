"""Writes a loop that is an LSTM or a GRU as that operator, which runtimes run several times faster than a `Scan`.

A cell is known by its formula, whichever layer, language or file it came from. Any other loop remains a `Scan`.
"""

import functools
import itertools
import operator
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cntk.formats.onnx import primitives
from cntk.formats.onnx.padded import Padded
from reknit import ir
from reknit.ir import Node
from reknit.passes.loops import Loop

#: An operation and the patterns of its operands; a literal; or a name for whatever stands there.
type Pattern = tuple[Any, ...] | float | str

_LSTM_OUTPUT = ("mul", ("sigmoid", "o"), ("tanh", "cell"))
_LSTM_CELL = ("add", ("mul", ("sigmoid", "f"), "old"), ("mul", ("sigmoid", "i"), ("tanh", "c")))
_GRU = ("add", ("mul", ("sub", 1.0, ("sigmoid", "z")), ("tanh", "h")), ("mul", ("sigmoid", "z"), "old"))
_RESET = ("mul", ("sigmoid", "r"), "old")
_AT_START = {True: ("lt", ("position",), 1.0), False: ("lt", ("sub", ("sub", ("lengths",), 1.0), ("position",)), 1.0)}
#: Bounds the search, which recurses, and which would follow a shared term once for each path to it.
_MOST_TERMS = 200


class _Mismatch(Exception):
    pass


def _expect(condition: object) -> None:
    if not condition:
        raise _Mismatch


def _bare(x: Node) -> Node:
    return x.args[0] if x.op == "reshape" else x


def _matches(pattern: Pattern, x: Node, found: dict[str, Node]) -> Iterator[dict[str, Node]]:
    x = _bare(x)
    if isinstance(pattern, str):
        yield from [found | {pattern: x}] if found.get(pattern, x) is x else []
    elif isinstance(pattern, float):
        yield from [found] if x.op == "full" and x.attrs["value"] == pattern else []
    elif x.op == pattern[0]:
        for args in (x.args, x.args[::-1]) if x.op in ("add", "mul") else (x.args,):
            partial = [found]
            for part, arg in zip(pattern[1:], args):
                partial = [more for known in partial for more in _matches(part, arg, known)]
            yield from partial


def _width(x: Node) -> int:
    size = ir.product(x.shape)
    _expect(isinstance(size, int) and size in (1, *x.shape))
    assert isinstance(size, int)
    return size


def _vector(x: Node, size: int) -> Node:
    return ir.broadcast(ir.reshape(x, (_width(x),)), (size,), x.layout)


@dataclass
class _Sum:
    """What goes into a gate: biases, vectors times matrices, and vectors times vectors."""

    biases: list[Node] = field(default_factory=list)
    matrices: list[tuple[Node, Node]] = field(default_factory=list)
    peepholes: list[tuple[Node, Node]] = field(default_factory=list)


class _Cell:
    """Each method raises `_Mismatch` if the loop is not what it expects."""

    def __init__(self, loop: Loop, output: Node) -> None:
        self.loop, self.output, self.size = loop, output, _width(output)
        self.zeros = ir.full(0, ir.Type(output.dtype, (self.size,)))
        self.terms = itertools.count()

    def initial(self, old: Node, new: Node) -> Node | None:
        """The initial state, if `old` is `new` of the step before."""
        start, shift = self.zeros, old
        if old.op == "select" and any(True for _ in _matches(_AT_START[self.loop.forward], old.args[0], {})):
            start, shift = old.args[1], _bare(old.args[2])
        plain = shift.op == "shift" and abs(shift.attrs["offset"]) == 1 and _bare(shift.args[0]) is new
        fits = plain and start.layout is not self.loop.layout and _width(old) == self.size
        return _vector(start, self.size) if fits else None

    def add_terms(self, total: _Sum, x: Node, start: int) -> None:
        """Adds the `size` elements of `x` from `start` on."""
        _expect(next(self.terms) < _MOST_TERMS)
        x = _bare(x)

        def part(weights: Node) -> Node:
            return ir.slice_axis(weights, len(weights.shape) - 1, start, self.size)

        if not x.layout:
            total.biases.append(part(_vector(x, _width(x))) if _width(x) > 1 else _vector(x, self.size))
            return
        _expect(_width(x) >= start + self.size)
        if x.op == "slice":
            _expect(set(x.attrs["steps"]) == {1} and _width(x.args[0]) and isinstance(sum(x.attrs["starts"]), int))
            self.add_terms(total, x.args[0], start + sum(x.attrs["starts"]))
        elif x.op == "add":
            for term in x.args:
                self.add_terms(total, term, start)
        elif x.op == "dot":
            _expect(x.shape[0] == 1 and not x.args[1].layout)
            operand, scale = _scaled(x.args[0])
            weights = x.args[1] * ir.reshape(scale, (_width(scale), 1)) if scale else x.args[1]
            total.matrices.append((operand, part(weights)))
        else:
            operand, scale = _scaled(x)
            _expect(scale and _width(x) == self.size)
            assert scale
            total.peepholes.append((operand, _vector(scale, self.size)))

    def gate(self, x: Node) -> _Sum:
        _expect(_width(x) == self.size)
        total = _Sum()
        self.add_terms(total, x, 0)
        return total

    def recurrent(self, gate: _Sum) -> Node:
        """The one value of the loop that a gate multiplies by a matrix."""
        inside = [x for x, _ in gate.matrices if x in self.loop.nodes]
        _expect(len(inside) == 1)
        return inside[0]

    def weights(self, gates: list[_Sum]) -> list[Node]:
        """ONNX's X, W, R and B."""
        inputs = [x for x, _ in gates[0].matrices if x not in self.loop.nodes]
        _expect(inputs and all(x.layout is self.loop.layout for x in inputs))
        w, r, b = [], [], []
        for gate in gates:
            matrices = dict(gate.matrices)
            r.append(matrices.pop(self.recurrent(gate)))
            _expect(set(matrices) == set(inputs) and len(gate.matrices) == len(matrices) + 1 == len(inputs) + 1)
            w.append(ir.concat([matrices[x] for x in inputs], 0))
            b.append(functools.reduce(operator.add, gate.biases or [self.zeros]))
        x = ir.concat([_vector(x, _width(x)) for x in inputs], 0)
        return [x, *(ir.transpose(ir.concat(y, 1)) for y in (w, r)), ir.concat(b + [self.zeros] * len(b), 0)]

    def lstm(self, found: dict[str, Node]) -> list[Node | None]:
        gates = [self.gate(found[name]) for name in "iofc"]
        old = self.recurrent(gates[0])
        initial = [self.initial(old, self.output), self.initial(found["old"], found["cell"])]
        _expect(all(initial) and all(self.recurrent(gate) is old for gate in gates))
        seen = [[x for x, _ in gate.peepholes] for gate in gates]
        _expect(not any(seen) or seen == [[found["old"]], [found["cell"]], [found["old"]], []])
        peepholes = [ir.concat([gate.peepholes[0][1] for gate in gates[:3]], 0)] if any(seen) else []
        return [*self.weights(gates), *initial, *peepholes]

    def gru(self, found: dict[str, Node]) -> list[Node | None]:
        z, h = self.gate(found["z"]), self.gate(found["h"])
        reset, initial = next(_matches(_RESET, self.recurrent(h), found), {}), self.initial(found["old"], self.output)
        _expect(reset and initial)
        gates = [z, self.gate(reset["r"]), h]
        _expect(all(self.recurrent(gate) is found["old"] for gate in gates[:2]))
        _expect(not any(gate.peepholes for gate in gates))
        return [*self.weights(gates), initial]


def _scaled(x: Node, most: int = 2) -> tuple[Node, Node | None]:
    """`x` as a vector times up to `most` weights: those of a peephole and of a stabilizer."""
    x = _bare(x)
    for vector, factor in (x.args, x.args[::-1]) if x.op == "mul" and most else ():
        if not factor.layout and _width(vector) == _width(x):
            vector, more = _scaled(vector, most - 1)
            factor = _vector(factor, _width(x))
            return vector, factor * more if more else factor
    return x, None


def _recognized(loop: Loop, output: Node) -> tuple[str, list[Any]] | None:
    lstms = (
        more for found in _matches(_LSTM_OUTPUT, output, {}) for more in _matches(_LSTM_CELL, found["cell"], found)
    )
    for op_type, operands, matches in (("LSTM", _Cell.lstm, lstms), ("GRU", _Cell.gru, _matches(_GRU, output, {}))):
        for found in matches:
            try:
                return op_type, operands(_Cell(loop, output), found)
            except _Mismatch:
                continue
    return None


def write_cell(out: Padded, loop: Loop, needed: list[Node]) -> bool:
    """Whether the loop is a cell, of which only the output is needed, and has been written."""
    (output, *others) = {_bare(x) for x in needed}
    plain = not others and output.dtype == ir.FLOAT32
    if not (cell := plain and _recognized(loop, output)):
        return False
    op_type, operands = cell
    for node in ir.postorder(operands, lambda node: () if node in out.values else node.args):
        if node not in out.values:
            primitives.write_node(out, node)

    size, states = _width(output), slice(4, 6 if op_type == "LSTM" else 5)
    names = [out.value(x) for x in operands]
    names[states] = [out.expand(name, (size,), loop.layout.batch) for name in names[states]]
    names[1:] = [out.op("Unsqueeze", name, out.constant([0])) for name in names[1:]]  # the axis of directions
    names[0] = out.transpose(names[0], (1, 0, 2))
    names.insert(4, "" if loop.forward else out.cast(out.lengths[loop.layout], np.int32))
    result, direction = out.name(op_type.lower()), "forward" if loop.forward else "reverse"
    out.add(op_type, names, [result], output.origin, hidden_size=size, direction=direction)
    result = out.transpose(out.op("Squeeze", result, out.constant([1])), (1, 0, 2))
    out.values.update(dict.fromkeys(needed, (result, (size,))))
    return True
