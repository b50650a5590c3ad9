"""Seeded random programs: native code against the reference, and gradients against finite differences."""

import os

import numpy as np
import pytest
from compiler.harness import Case, times, total, weights_under

from reknit import ir
from reknit.backends import compile_program
from reknit.codegen.target import host_levels
from reknit.passes.gradients import gradients

SEEDS = range(int(os.environ.get("REKNIT_TEST_GRAPHS", "36")))
SIZES = [1, 2, 3, 5, 16, 17, 37]


class Grower:
    """Grows vectors over two sequence axes, a computed one, the batch and none. All steps are smooth."""

    def __init__(self, seed, dtype):
        self.case = case = Case(seed, dtype)
        self.rng = case.rng
        self.layouts = [case.sequences(), case.sequences()]
        self.values = [case.input((self.pick(SIZES),), layout) for layout in [*self.layouts, case.batch]]
        self.values.append(times(case.sparse(23, self.layouts[0]), case.weight(23, self.pick(SIZES))))
        self.values.append(self.recurrence(self.gather(self.values[0])))
        steps = [getattr(self, name) for name in self.STEPS]
        for _ in range(7):
            self.values.append(self.pick(steps)(self.pick(self.values[-4:])))
        self.loss = sum((total(ir.elementwise("sin", x)) for x in self.values[-3:]), total(self.values[4]))

    STEPS = ("dense", "unary", "binary", "part", "join", "square", "delay", "recurrence", "pool", "attend", "lookup")

    def pick(self, items):
        return items[self.rng.integers(len(items))]

    def on_sequences(self, x):
        return x if x.layout and x.layout.batch else x + self.case.input(x.shape, self.pick(self.layouts))

    def partner(self, x):
        return self.pick([y for y in self.values if y.layout in (x.layout, self.case.batch, None)])

    def dense(self, x, size=None):
        size = size or self.pick(SIZES)
        if self.rng.random() < 0.3:
            column = ir.dot(self.case.weight(size, *x.shape), ir.reshape(x, (*x.shape, 1)))
            return ir.reshape(column, (size,))
        return times(x, self.case.weight(*x.shape, size)) + self.case.weight(size)

    def unary(self, x):
        op = self.pick(["tanh", "sigmoid", "neg", "cos", "exp", "log", "sqrt", "log1p", "expm1"])
        return ir.elementwise(op, 0.5 + ir.elementwise("sigmoid", x) if len(op) != 3 or op == "log" else x / 4)

    def binary(self, x):
        y = self.partner(x)
        y = y if y.shape in (x.shape, (1,)) else self.dense(y, *x.shape)
        return self.pick([x + y, x * y, y - x, x / (2 + y * y)])

    def part(self, x):
        step = self.pick([1, 1, 2, -1])
        count = int(self.rng.integers(1, (x.shape[0] - 1) // abs(step) + 2))
        return ir.slice_axis(x, 0, x.shape[0] - 1 if step < 0 else 0, count, step)

    def join(self, x):
        return ir.pad(
            joined := ir.concat([x, self.partner(x)], 0), [1], [joined.shape[0] + self.pick([1, 3])], fill=0.5
        )

    def square(self, x):
        matrix = ir.reshape(self.dense(x, 12), (3, 4))
        other = self.pick([ir.transpose(matrix), self.case.weight(4, 3)])
        kept = ir.reduce(self.pick(["sum", "max", "prod"]), ir.dot(matrix, other), [self.pick([0, 1])])
        return ir.concat([ir.reshape(kept, (3,)), ir.reshape(ir.transpose(matrix), (12,))], 0)

    def delay(self, x):
        return ir.shift(self.on_sequences(x), self.pick([1, -1, 2, -3]))

    def recurrence(self, x):
        x, sign, size = self.on_sequences(x), self.pick([1, -1]), self.pick(SIZES)
        states = [ir.open_shift(ir.Type(x.dtype, (size,), x.layout), sign * self.pick([1, 1, 2, 3])) for _ in range(2)]
        inner = self.pick([self.binary, self.part, self.unary, self.square])(states[1])
        new = ir.elementwise("tanh", self.dense(ir.concat([x, states[0], inner], 0), size))
        ir.tie(states[0], new)
        ir.tie(states[1], self.pick([new * states[0] + 0.5 * states[1], states[0]]))
        return self.pick([new, *states])

    def gather(self, x):
        """Every second frame, on a layout of its own."""
        halves = ir.elementwise("floor", (ir.lengths(x.layout, x.dtype) + self.pick([0, 1])) / 2)
        return ir.take_frames(x, 2 * ir.position(ir.Layout(self.case.batch, halves), x.dtype))

    def pool(self, x):
        x = self.on_sequences(x)
        last = ir.take_frames(x, ir.lengths(x.layout, x.dtype) - 1)
        return self.pick([ir.reduce_rows("sum", x, self.case.batch), x + ir.reduce_rows("sum", x, None) / 9, last])

    def attend(self, x):
        x, memory = self.on_sequences(x), ir.unpack(self.pick(self.values[:2]))
        state = ir.open_shift(ir.Type(x.dtype, memory.shape[1:], x.layout), 1)
        scores = ir.elementwise("sigmoid", ir.reduce("sum", memory * (state + self.dense(x, *state.shape)), [1]))
        context = ir.reshape(ir.dot(ir.transpose(scores), memory), state.shape)
        return ir.tie(state, ir.elementwise("tanh", context)).args[0]

    def lookup(self, x):
        layout = x.layout if x.layout in self.case.arguments else self.case.batch
        index = self.case.indices((2,), self.pick([layout, None]), x.shape[0])
        return ir.take(x, index) + times(ir.one_hot(self.case.indices((), layout, 9), 9), self.case.weight(9, 2))


@pytest.mark.parametrize("seed", SEEDS)
def test_native_agrees_with_the_reference(seed, monkeypatch):
    monkeypatch.setenv("REKNIT_TARGET", host_levels()[seed % len(host_levels())])
    graph = Grower(seed, ir.FLOAT64 if seed % 2 else ir.FLOAT32)
    weights = weights_under(graph.loss)
    slopes = gradients({graph.loss: ir.full(1, graph.loss.type)}, [graph.values[0], *weights])
    updates = {weight: weight - 0.1 * slope for weight, slope in zip(weights, slopes[1:])}
    graph.case.compare([graph.loss, graph.values[-1], graph.values[4].layout, slopes[0]], updates)


@pytest.mark.parametrize("seed", SEEDS)
def test_gradients_agree_with_finite_differences(seed):
    graph = Grower(seed, ir.FLOAT64)
    case, weights = graph.case, weights_under(graph.loss)
    slopes = gradients({graph.loss: ir.full(1, graph.loss.type)}, weights)
    actual = case.run(compile_program(case.program(slopes), "numpy"))
    forward = compile_program(case.program([graph.loss]), "numpy")
    storages = [weight.attrs["storage"] for weight in weights]
    starts, directions = [x.read().copy() for x in storages], [case.numbers(x.shape) for x in storages]

    def loss(distance):
        for storage, start, direction in zip(storages, starts, directions):
            storage.write(start + distance * direction)
        return case.run(forward)[0]

    expected = (loss(1e-6) - loss(-1e-6)) / 2e-6
    assert sum(map(np.vdot, actual, directions)) == pytest.approx(expected, rel=1e-5, abs=1e-6)
