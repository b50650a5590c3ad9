"""Builds programs with data for their inputs, and runs them on both backends."""

import numpy as np
import scipy.sparse

from reknit import ir
from reknit.backends import compile_program


class Case:
    def __init__(self, seed=0, dtype=ir.FLOAT64, members=None):
        self.rng, self.dtype = np.random.default_rng(seed), np.dtype(dtype)
        self.batch = ir.Layout()
        self.members = int(self.rng.integers(1, 6)) if members is None else members
        self.arguments = {self.batch: self.members}
        self.storages = []

    def sequences(self, lengths=None):
        layout = ir.Layout(self.batch)
        self.arguments[layout] = np.array(self.rng.integers(0, 8, self.members) if lengths is None else lengths, int)
        return layout

    def rows(self, layout):
        return () if layout is None else (int(np.sum(self.arguments[layout])),)

    def numbers(self, shape):
        return np.asarray(self.rng.uniform(-1, 1, shape), self.dtype)

    def input(self, shape, layout=None, value=None):
        node = ir.dense_input(ir.Type(self.dtype, shape, layout))
        value = self.numbers(self.rows(layout) + shape) if value is None else value
        self.arguments[node] = np.array(value, self.dtype)
        return node

    def indices(self, shape, layout, limit):
        """Some are outside [0, limit)."""
        return self.input(shape, layout, self.rng.integers(-1, limit + 1, self.rows(layout) + shape))

    def sparse(self, width, layout, density=0.2):
        node = ir.sparse_input(self.dtype, width, layout, "words")
        shape = (*self.rows(layout), 1)[0], width
        matrix = scipy.sparse.csr_array(self.numbers(shape) * (self.rng.random(shape) < density))
        self.arguments[node] = ir.Csr(matrix.indptr, matrix.indices, matrix.data)
        return node

    def weight(self, *shape):
        self.storages.append(ir.Storage.holding(self.numbers(shape) / self.dtype.type(np.prod(shape[:-1]) ** 0.5)))
        return ir.read(self.storages[-1])

    def program(self, outputs, updates=None):
        updates = {weight.attrs["storage"]: value for weight, value in (updates or {}).items()}
        program = ir.Program(list(self.arguments), list(outputs), updates)
        ir.verify(program)
        return program

    def run(self, executable):
        """The results, and then the storages, which are put back."""
        before = [storage.read().copy() for storage in self.storages]
        results = executable.run(list(self.arguments.values())) + [x.read().copy() for x in self.storages]
        for storage, value in zip(self.storages, before):
            storage.write(value)
        return results

    def compare(self, outputs, updates=None):
        """Checks the default backend against the reference, twice since memory is reused. Gives its results."""
        program = self.program(outputs, updates)
        expected, executable = self.run(compile_program(program, "numpy")), compile_program(program)
        for _ in range(2):
            actual = self.run(executable)
            for a, b in zip(actual, expected, strict=True):
                scale = np.abs(b).max(initial=1, where=np.isfinite(b))
                tolerance = (2e-5 if self.dtype == ir.FLOAT32 else 1e-11) * scale
                np.testing.assert_allclose(a, b, rtol=0, atol=tolerance, strict=True)
        return actual


def times(x, w):
    return ir.reshape(ir.dot(ir.reshape(x, (1, w.shape[0])), w), w.shape[1:])


def total(x):
    return ir.reshape(ir.reduce_rows("sum", ir.reduce("sum", x, range(len(x.shape))), None), ())


def lstm(case, x, cells, offset=1):
    type = ir.Type(case.dtype, (cells,), x.layout)
    h, c = ir.open_shift(type, offset), ir.open_shift(type, offset)
    z = case.weight(4 * cells) + times(x, case.weight(*x.shape, 4 * cells)) + times(h, case.weight(cells, 4 * cells))
    i, g, f, o = (ir.slice_axis(z, 0, n * cells, cells) for n in range(4))
    state = ir.elementwise("sigmoid", f) * c + ir.elementwise("sigmoid", i) * ir.elementwise("tanh", g)
    output = ir.elementwise("sigmoid", o) * ir.elementwise("tanh", state)
    ir.tie(h, output)
    ir.tie(c, state)
    return output


def weights_under(root):
    return [node for node in ir.postorder([root], lambda node: node.args) if node.op == "read"]
