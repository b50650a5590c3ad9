"""Each kind of kernel against the reference, at the sizes where its blocking and its edges change."""

import numpy as np
import pytest
from compiler.harness import Case, lstm, times, total, weights_under

from reknit import ir, settings
from reknit.backends import compile_program
from reknit.backends.llvm.lowering import lower
from reknit.codegen.target import host_levels
from reknit.passes.gradients import gradients, touched_rows


@pytest.fixture(params=host_levels())
def level(request, monkeypatch):
    monkeypatch.setenv("REKNIT_TARGET", request.param)


def train(case, y, inputs=()):
    loss = total(y * y)
    weights = weights_under(loss)
    slopes = gradients({loss: ir.full(1, loss.type)}, [*weights, *inputs])
    return case.compare([y, *slopes[len(weights) :]], {w: w - 0.01 * slope for w, slope in zip(weights, slopes)})


@pytest.mark.parametrize("dtype", [ir.FLOAT32, ir.FLOAT64])
@pytest.mark.parametrize(("depth", "columns"), [(3, 2), (37, 129), (700, 530)])
def test_products(level, dtype, depth, columns):
    for members in (0, 1, 2, 3, 7, 13, 50, 1100):
        case = Case(members, dtype, members)
        x = case.input((depth,), case.batch)
        train(case, ir.elementwise("maximum", times(x, case.weight(depth, columns)) + case.weight(columns), 0), [x])


@pytest.mark.parametrize(("dtype", "width"), [(ir.FLOAT32, 5), (ir.FLOAT32, 601), (ir.FLOAT64, 90)])
def test_few_samples_skip_the_rows_of_idle_units(level, dtype, width):
    for members, offset in [(1, 0), (1, -100), (1, 100), (3, 0)]:
        case = Case(members, dtype, members)
        x = case.input((9,), case.batch)
        hidden = ir.elementwise("maximum", times(x, case.weight(9, width)) + offset, 0)
        train(case, times(hidden, case.weight(width, 150)) + case.weight(150), [x])


@pytest.mark.parametrize("members", [0, 1, 2])
def test_one_sample_streams_through_large_weights(members):
    case = Case(0, ir.FLOAT32, members)
    x = case.input((1100,), case.batch)
    hidden = ir.elementwise("maximum", times(x, case.weight(1100, 700)), 0)
    y = times(hidden, case.weight(700, 2500)) + times(0 * x, case.weight(1100, 2500))
    train(case, y + case.weight(2500), [x])


@pytest.mark.parametrize("shape", [(2, 3, 4), (17, 33, 70), (1, 40, 20), (40, 1, 20), (20, 40, 1)])
@pytest.mark.parametrize("layouts", ["ss", "sb", "bs", "ns", "nn"])
def test_products_of_matrices_in_each_row(shape, layouts):
    case, (m, k, n) = Case(1, ir.FLOAT32, 4), shape
    named = {"s": case.sequences(), "b": case.batch, "n": None}
    a, b = case.input((m, k), named[layouts[0]]), case.input((n, k), named[layouts[1]])
    train(case, ir.dot(a, ir.transpose(b)), [a, b])


@pytest.mark.parametrize(
    ("space", "sizes", "channels", "maps", "strides", "dilations", "groups"),
    [
        ((9, 11), (3, 3), 3, 20, (1, 1), (1, 1), 1),
        ((12, 12), (3, 2), 17, 70, (2, 3), (1, 1), 1),
        ((7,), (3,), 1, 2, (1,), (1,), 1),
        ((10,), (3,), 4, 1, (1,), (2,), 1),
        ((6, 6), (1, 1), 16, 8, (1, 1), (1, 1), 1),
        ((8, 7), (3, 3), 6, 12, (1, 1), (1, 2), 6),
        ((8, 7), (3, 3), 5, 5, (2, 2), (1, 1), 5),
        ((4, 5, 6), (2, 3, 2), 6, 4, (1, 1, 1), (1, 1, 1), 2),
    ],
)
def test_convolutions(space, sizes, channels, maps, strides, dilations, groups):
    case, rank = Case(0, ir.FLOAT32, 3), len(space)
    x = case.input((channels, *space), case.batch)
    padded = ir.pad(ir.transpose(x, [*range(1, rank + 1), 0]), [1] * rank + [0], [*(n + 2 for n in space), channels])
    kernel = ir.transpose(case.weight(maps, channels // groups, *sizes), [*range(2, rank + 2), 1, 0])
    y = ir.transpose(ir.conv(padded, kernel, strides, dilations, groups), [rank, *range(rank)])
    y = ir.transpose(ir.elementwise("tanh", y + case.weight(maps, *[1] * rank)), [*range(1, rank + 1), 0])
    windows = ir.windows(y, [2] * rank, [1 + maps % 3] * rank)
    train(case, ir.reduce("max", windows, range(rank, 2 * rank)), [x])


@pytest.mark.parametrize("cells", [5, 90, 260])
def test_lstm_gives_the_same_bits_on_any_number_of_threads(cells):
    results = []
    try:
        for threads in (1, 2, 5):
            settings.set_threads(threads)
            case = Case(0, ir.FLOAT32, 19)
            results.append(train(case, lstm(case, lstm(case, case.input((37,), case.sequences()), cells), 7, -1)))
    finally:
        settings.set_threads(settings.usable_cores())
    for other in results[1:]:
        assert all(map(np.array_equal, results[0], other))


@pytest.mark.parametrize("dtype", [ir.FLOAT32, ir.FLOAT64])
def test_elementary_functions(level, dtype):
    rng = np.random.default_rng(0)
    special = [0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 88.5, 89, -100, -110, 709.5, 711, -740, 1e-40, 1e-310, 3e38]
    values = np.concatenate([special, rng.normal(size=4000) * 10 ** rng.uniform(-8, 2.5, 4000)]).astype(dtype)
    case = Case(0, dtype)
    x = case.input(values.shape, value=values)
    program = case.program([ir.elementwise(op, x) for op in sorted(ir.UNARY)])
    expected, actual = (case.run(compile_program(program, backend)) for backend in ("numpy", "native"))
    limits = np.finfo(dtype)
    for op, a, b in zip(sorted(ir.UNARY), actual, expected):
        np.testing.assert_allclose(a, b, rtol=5 * limits.eps, atol=limits.tiny, err_msg=op)


def test_binary_functions_keep_nan_and_infinity(level):
    case, values = Case(0, ir.FLOAT32), [0, 1, -2.5, np.inf, -np.inf, np.nan, 3]
    a, b = case.input((7, 1), value=np.reshape(values, (7, 1))), case.input((7,), value=values)
    results = [ir.elementwise(op, a, b) for op in sorted(ir.ELEMENTWISE - ir.UNARY - {"select", "check"})]
    case.compare([*results, ir.select(a, b, 7), ir.reduce("max", a + b, [1]), ir.reduce("min", a * b, [0])])


def test_generated_values():
    case = Case(0, members=4)
    layout, key = case.sequences(), case.input((), value=2.0**40 + 3)
    types = [ir.Type(ir.FLOAT32, (3, 37), layout), ir.Type(case.dtype, (), case.batch), ir.Type(case.dtype, (5,))]
    sizes = [
        ir.iota(layout.extent, case.dtype),
        ir.size_value(layout.rows, case.dtype),
        ir.position(case.batch, case.dtype),
    ]
    case.compare([*(ir.random(key, type) for type in types), ir.random(key, types[2], key), *sizes])


def test_long_sums_of_float32_stay_accurate():
    case = Case(0, ir.FLOAT32, 300_000)
    tenths = case.input((), case.batch, np.full(300_000, 0.1))
    program = case.program([total(tenths), total(ir.unpack(tenths))])
    assert case.run(compile_program(program)) == pytest.approx([30_000] * 2, rel=1e-6)


@pytest.mark.parametrize("members", [0, 1, 9])
def test_sparse_updates_touch_only_their_rows(members):
    case = Case(0, ir.FLOAT32, members)
    table, speed = case.weight(300, 3, 7), case.weight(300, 3, 7)
    matrix = ir.reshape(table, (300, 21))
    words = ir.one_hot(case.indices((), case.batch, 300), 300, sparse=True)
    loss = total(ir.elementwise("sin", times(case.sparse(300, case.sequences(), 0.01), matrix) * times(words, matrix)))
    (slope,) = gradients({loss: ir.full(1, loss.type)}, [table])
    mask, faster = touched_rows(slope), 0.9 * speed + slope
    case.compare([loss], {speed: ir.select(mask, faster, speed), table: ir.select(mask, table - faster, table)})
    case.compare([slope, mask])


@pytest.mark.parametrize("dtype", [ir.FLOAT32, ir.FLOAT64])
def test_transpositions(level, dtype):
    case = Case(0, dtype, 3)
    x, matrix = case.input((37, 5, 16), case.sequences()), case.input((70, 33))
    turned = [ir.transpose(x, order) for order in [(2, 1, 0), (1, 2, 0), (2, 0, 1)]]
    case.compare([*turned, ir.pad(turned[0], [1, 2, 3], [19, 8, 41]), ir.transpose(matrix)])


def test_updates_read_the_old_contents():
    case = Case()
    a, b, c = (case.weight(20, 20) for _ in range(3))
    case.compare([a, ir.transpose(c)], {a: b, b: ir.transpose(a) + b, c: c - ir.dot(c, c)})


def test_host_calls_inside_and_outside_loops():
    case = Case(3, members=4)
    layout = case.sequences([2, 0, 5, 3])
    x, scale, state = (
        case.input((3,), layout),
        case.input((), case.batch),
        ir.open_shift(ir.Type(case.dtype, (3,), layout), 1),
    )

    def step(frames, scales):
        return [[np.cumsum(frame, 1) * scale for frame, scale in zip(frames, scales)]]

    ir.tie(state, *ir.host_call(step, [x + state, scale], [x.type]))
    types = [scale.type, ir.Type(case.dtype, ())]
    case.compare([state, *ir.host_call(lambda xs: ([x[:1].sum() for x in xs], len(xs)), [state], types)])


@pytest.mark.parametrize(
    ("space", "sizes", "channels", "maps", "strides"),
    [((21, 20), (3, 3), 11, 70, (1, 1)), ((9, 9), (2, 3), 64, 5, (2, 1)), ((40,), (5,), 20, 128, (1,))],
)
def test_gradients_of_pooled_convolutions_skip_zeros(level, space, sizes, channels, maps, strides):
    case, rank = Case(0, ir.FLOAT32, 3), len(space)
    x, kernel = case.input((*space, channels), case.batch), case.weight(*sizes, channels, maps)
    windows = ir.windows(ir.conv(x, kernel, strides, [1] * rank), [4 // rank] * rank, [4 // rank] * rank)
    pooled = ir.reduce("max", windows, range(rank, 2 * rank))
    slopes = gradients({pooled: ir.elementwise("maximum", pooled, 0)}, [x, kernel])
    case.compare(slopes)
    assert {"pooled_kernel", "pooled_transpose"} <= {node.op for node in lower(case.program(slopes))[0].nodes()}


def test_sparse_steps_and_sums_need_no_dense_gradient():
    case = Case(0, ir.FLOAT32, 9)
    table = case.weight(300, 21)
    loss = total(ir.elementwise("sin", times(case.sparse(300, case.sequences(), 0.01), table)))
    (slope,) = gradients({loss: ir.full(1, loss.type)}, [table])
    mask = touched_rows(slope)
    outputs = [total(mask), total(ir.select(mask, slope * slope, 0))]
    updates = {table: ir.select(mask, table - 0.1 * slope, table)}
    case.compare(outputs, updates)
    large = {node.op for node in lower(case.program(outputs, updates))[0].nodes() if node.shape[:1] == (300,)}
    assert large == {"read", "sparse_update"}


@pytest.mark.parametrize("lengths", [[0], [2500], [1500, 0, 900, 1501], [9] * 700])
def test_long_forward_recurrences_run_in_blocks(lengths):
    case = Case(0, ir.FLOAT32, len(lengths))
    x = case.input((3,), case.sequences(lengths))
    first = lstm(case, x, 5)
    second = lstm(case, ir.shift(first, 4) + first, 4, 3)
    last = ir.take_frames(second, ir.lengths(x.layout, x.dtype) - 1)
    case.compare([last, ir.slice_axis(first, 0, 0, 1) * x * ir.slice_axis(last, 0, 0, 1), total(ir.shift(second, -1))])
    case.compare([last, second * 2])
