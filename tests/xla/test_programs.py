"""XLA against the reference, above all where it pads. `REKNIT_BACKEND=xla pytest tests/compiler` goes further."""

import jax
import numpy as np
import pytest
from compiler import test_kernels, test_random_graphs
from compiler.harness import Case, times, total
from compiler.test_kernels import train

from reknit import ir
from reknit.backends import compile_program
from reknit.backends.executable import BAD_LENGTH, BAD_SLICE
from reknit.backends.xla import entries, rules, stages
from reknit.passes.gradients import gradients, touched_rows
from reknit.passes.simplify import simplify

pytestmark = pytest.mark.usefixtures("on_xla")


@pytest.mark.parametrize("seed", range(2))
def test_random_programs(seed, monkeypatch):
    test_random_graphs.test_native_agrees_with_the_reference(seed, monkeypatch)


@pytest.mark.parametrize(
    ("test", "arguments"),
    [
        (test_kernels.test_convolutions, [(8, 7), (3, 2), 6, 4, (2, 1), (1, 2), 2]),
        (test_kernels.test_products_of_matrices_in_each_row, [(2, 3, 4), "sb"]),
        (test_kernels.test_sparse_updates_touch_only_their_rows, [9]),
        (test_kernels.test_generated_values, []),
        (test_kernels.test_updates_read_the_old_contents, []),
        (test_kernels.test_host_calls_inside_and_outside_loops, []),
    ],
)
def test_kernels(test, arguments):
    test(*arguments)


#: Operations on an array (n, 3), where n is known only at run time.
ON_PADDED_AXES = {
    "sum": lambda case, x: ir.reduce("sum", x, [0]),
    "max": lambda case, x: ir.reduce("max", -x, [0]) * ir.reduce("prod", x, [0, 1]),
    "dot": lambda case, x: ir.dot(ir.dot(x, ir.transpose(x)), x),
    "flatten": lambda case, x: ir.reshape(ir.transpose(x), (x.shape[0] * 3,)),
    "regroup": lambda case, x: ir.reshape(x, (3, x.shape[0])),
    "reverse": lambda case, x: ir.slice_axis(x, 0, x.shape[0] - 1, x.shape[0], -1),
    "stride": lambda case, x: ir.slice_axis(x, 0, 1, x.shape[0] // 2, 2),
    "pad": lambda case, x: ir.pad(x, [2, 1], [2 * x.shape[0] + 3, 5], [2, 1], 0.5),
    "concat": lambda case, x: ir.concat([x, case.weight(2, 3), x * x], 0),
    "pool": lambda case, x: ir.reduce("max", ir.windows(x, [3], [2]), [1]),
    "conv": lambda case, x: ir.conv(x, case.weight(2, 3, 4), [2], [2]),
    "take": lambda case, x: ir.take(x, 2 * ir.iota(x.shape[0] + 1, x.dtype) - 1),
    "random": lambda case, x: ir.transpose(x) * ir.random(ir.full(7, ir.Type(ir.FLOAT64, ())), ir.transpose(x).type),
    "pack": lambda case, x: ir.pack(x, ir.Layout(x.layout, ir.full(9, ir.Type(x.dtype, (), x.layout)))),
}


@pytest.mark.parametrize("name", ON_PADDED_AXES)
def test_padding_never_reaches_a_result(name):
    """The logarithm fills the padding, of the rows and of the static axis, with infinities."""
    case = Case(0, members=3)
    x = case.input((3,), case.sequences([7, 2, 0]))
    unpacked = ir.unpack(x * x + 2) + ir.unpack(ir.full(1, x.type))
    real = ir.elementwise("lt", ir.reshape(ir.iota(unpacked.shape[0], x.dtype), (unpacked.shape[0], 1)), 7)
    member = ir.elementwise("lt", ir.position(case.batch, x.dtype), 3)
    poisoned = unpacked + case.weight(3) - ir.elementwise("log", real * member)
    results = train(case, ON_PADDED_AXES[name](case, poisoned), [x])
    assert all(np.isfinite(result).all() for result in results)


@pytest.mark.parametrize("name", ["sum", "regroup", "concat", "pool", "conv", "take"])
def test_empty_axes(name):
    case = Case(0, members=2)
    x = case.input((3,), case.sequences([0, 0]))
    train(case, ON_PADDED_AXES[name](case, ir.unpack(x) * case.weight(3)), [x])


def test_whole_quotients_stay_whole():
    case = Case(0, ir.FLOAT32)
    x = case.input((200,), value=np.arange(200) * 41)
    for result in case.compare([x / 41, ir.elementwise("floor", x / 41)]):
        assert result.tolist() == list(range(200))


@pytest.mark.parametrize(("setting", "expected"), [(None, "highest"), ("tensorfloat32", "tensorfloat32")])
def test_products_keep_all_bits_unless_jax_is_told_otherwise(setting, expected, monkeypatch):
    seen = []
    monkeypatch.setitem(rules.RULES, "dot", lambda *_: seen.append(jax.default_matmul_precision.value) or 0)
    case = Case()
    with jax.default_matmul_precision(setting):
        case.run(compile_program(case.program([ir.dot(case.weight(2, 2), case.weight(2, 2))])))
    assert seen == [expected] and not jax.enable_x64.value


def test_a_sparse_product_and_its_gradient_never_make_the_input_dense():
    case = Case(0, ir.FLOAT32, 5)
    table = case.weight(300, 4)
    words = case.sparse(300, case.sequences(), 0.01)
    loss = total(ir.elementwise("sin", times(words, table)))
    (slope,) = gradients({loss: ir.full(1, loss.type)}, [table])
    outputs = [loss, slope, touched_rows(slope), ir.dot(ir.transpose(table), ir.reshape(words, (300, 1)))]
    case.compare(outputs)
    program = entries.with_entries(simplify(case.program(outputs)))
    assert not [node for node in program.nodes() if node.layout and 300 in node.shape]
    assert len(stages.split(program)) == 1


def checked_in_a_loop(case, x):
    state = ir.open_shift(x.type, 1)
    return ir.tie(state, ir.check(state + 1, ir.elementwise("lt", state, 2), "too long"))


def failing(*_):
    raise ValueError("from Python")


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda case, x: ir.check(x, ir.elementwise("lt", x, -1), "by value"), "by value"),
        (lambda case, x: ir.check(x, ir.lengths(x.layout, x.dtype) - 4, "by size"), "by size"),
        (checked_in_a_loop, "too long"),
        (lambda case, x: ir.slice_axis(ir.unpack(x), 0, 4, 1), BAD_SLICE),
        (lambda case, x: ir.position(ir.Layout(case.batch, -ir.lengths(x.layout, x.dtype)), x.dtype), BAD_LENGTH),
        (lambda case, x: ir.host_call(failing, [x * 2], [x.type])[0], "from Python"),
    ],
)
def test_a_failed_call_updates_nothing(fault, message):
    case = Case(0, members=2)
    weight, x = case.weight(3), case.input((), case.sequences([4, 1]))
    before = case.storages[0].read().copy()
    executable = compile_program(case.program([], {weight: weight + total(fault(case, x))}))
    with pytest.raises(ValueError, match=message):
        executable.run(list(case.arguments.values()))
    np.testing.assert_array_equal(case.storages[0].read(), before)


def test_checks_pass_over_padding():
    case = Case(0, members=3)
    x = case.input((), case.sequences([2, 1, 2]))
    case.compare(
        [ir.check(x, x, "zero"), checked_in_a_loop(case, x), ir.check(x, ir.lengths(x.layout, x.dtype), "none")]
    )
