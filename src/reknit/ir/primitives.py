"""The primitives: each function checks its operands and makes one node.

Axes count from 0 over the static shape, and the dynamic axes are implicit. Indices and truth values are floats.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal

from reknit.ir.nodes import FLOAT64, DType, Node, Operand, Type, elementwise, full, joint_layout, joint_shape
from reknit.ir.sizes import Dim, Layout, Shape, at_least_zero, product
from reknit.ir.storage import Array, Storage

type Reduction = Literal["sum", "max", "min", "prod"]
#: `rule(gradient, result, *inputs)` gives one gradient, or None, per input. Broadcasting is undone for it.
type GradientRule = Callable[..., Sequence[Node | None]]
#: `rule(gradients, results, inputs)`, with None for a result that has no gradient.
type HostRule = Callable[[list[Node | None], list[Node], list[Node]], Sequence[Node | None]]


def _require(condition: object, message: str) -> None:
    if not condition:
        raise ValueError(message)


def _sequences(x: Node) -> Layout:
    if not (x.layout and x.layout.batch):
        raise ValueError("the operand has no sequence axis")
    return x.layout


# Sources


def dense_input(type: Type) -> Node:
    return Node("input", (), type)


def sparse_input(dtype: DType, width: int, layout: Layout | None, name: str, sparse: bool = True) -> Node:
    """An input of shape (width,) that is fed as `Csr`. Errors about it give its `name`.

    It acts like a dense one, except that `sparse` counts for `touched_rows`.
    """
    return Node("sparse_input", (), Type(dtype, (width,), layout), name=name, sparse=sparse)


def read(storage: Storage) -> Node:
    """What `storage` holds when the call begins."""
    return Node("read", (), Type(storage.dtype, storage.shape), storage=storage)


def constant(value: Array) -> Node:
    """A copy of `value` that never changes."""
    if value.size and (value == value.flat[0]).all():
        return full(value.flat[0], Type(value.dtype, value.shape))
    return read(Storage.holding(value))


def iota(size: Dim, dtype: DType) -> Node:
    """0, 1, ... size - 1."""
    return Node("iota", (), Type(dtype, (size,)))


def size_value(size: Dim, dtype: DType) -> Node:
    """A size, such as `layout.rows`, as a scalar."""
    return full(size, Type(dtype, ())) if isinstance(size, int) else Node("size", (), Type(dtype, ()), size=size)


def position(layout: Layout, dtype: DType) -> Node:
    """A scalar per row: its time within its sequence or, for a batch, its index."""
    return Node("position", (), Type(dtype, (), layout))


def lengths(layout: Layout, dtype: DType) -> Node:
    """A scalar per batch member: the length of its sequence."""
    _require(layout.batch, "a batch has no lengths")
    return Node("lengths", (), Type(dtype, (), layout.batch), size=layout.rows)


def random(key: Node, type: Type, start: Node | None = None) -> Node:
    """Uniform in (0, 1): a function of `key`, sequence, time and element, where elements count from `start`.

    Both operands are whole float64 scalars below 2**53.
    """
    scalar = Type(FLOAT64, ())
    args = key, start or full(0, scalar)
    _require(all(x.type == scalar for x in args), "the key and the start must be float64 scalars")
    return Node("random", args, type)


# Element by element; see also `elementwise` and the operators of `Node`


def select(condition: Operand, yes: Operand, no: Operand) -> Node:
    """`yes` where the condition is not 0. Nothing of the other branch, not even a NaN, reaches the result."""
    return elementwise("select", condition, yes, no)


def check(x: Node, ok: Node, message: str) -> Node:
    """`x`; but where `ok` is 0 the call raises `ValueError(message)` and updates nothing."""
    return elementwise("check", x, ok, message=message)


def cast(x: Node, dtype: DType) -> Node:
    return x if x.dtype == dtype else Node("copy", (x,), Type(dtype, x.shape, x.layout))


def broadcast(x: Node, shape: Shape, layout: Layout | None) -> Node:
    fits = joint_shape([x.shape, shape]) == shape and joint_layout([x.layout, layout]) is layout
    _require(fits, f"the shape {x.shape} does not broadcast to {shape} on these dynamic axes")
    return x if (x.shape, x.layout) == (shape, layout) else Node("copy", (x,), Type(x.dtype, shape, layout))


def custom_gradient(value: Node, inputs: Sequence[Node], rule: GradientRule) -> Node:
    """`value`, whose gradient goes to `inputs` by `rule` and nowhere else."""
    return Node("custom", (value, *inputs), value.type, rule=rule)


def stop_gradient(x: Node) -> Node:
    return custom_gradient(x, (), lambda gradient, result: ())


# Moving elements


def reshape(x: Node, shape: Sequence[Dim]) -> Node:
    shape = tuple(shape)
    _require(product(shape) == product(x.shape), f"the shape {x.shape} cannot be reshaped to {shape}")
    return x if shape == x.shape else Node("reshape", (x,), Type(x.dtype, shape, x.layout))


def transpose(x: Node, order: Sequence[int] = (1, 0)) -> Node:
    order = tuple(order)
    _require(sorted(order) == list(range(len(x.shape))), f"{order} is no order of the axes of {x.shape}")
    if order == tuple(sorted(order)):
        return x
    return Node("transpose", (x,), Type(x.dtype, tuple(x.shape[i] for i in order), x.layout), order=order)


def _check_grid(inner: Shape, outer: Shape, starts: Shape, steps: tuple[int, ...]) -> None:
    _require(len(inner) == len(outer) == len(starts) == len(steps) and all(steps), "give each axis a start and a step")
    for count, size, start, step in zip(inner, outer, starts, steps):
        ends = (start, start + (count - 1) * step)
        gaps = [gap for end in ends for gap in (end, size - 1 - end)]
        # Bounds that depend on run-time sizes are checked by the backends.
        inside = not isinstance(count, int) or count == 0 or all(gap >= 0 for gap in gaps if isinstance(gap, int))
        _require(inside, f"the positions {ends[0]} to {ends[1]} lie outside an axis of size {size}")


def strided_slice(x: Node, starts: Sequence[Dim], shape: Sequence[Dim], steps: Sequence[int] | None = None) -> Node:
    """`result[i] = x[starts + i * steps]`, for each `i` in `shape`. Steps may be negative."""
    starts, shape, steps = tuple(starts), tuple(shape), tuple(steps or [1] * len(x.shape))
    _check_grid(shape, x.shape, starts, steps)
    if shape == x.shape and not any(starts):
        return x
    return Node("slice", (x,), Type(x.dtype, shape, x.layout), starts=starts, steps=steps)


def slice_axis(x: Node, axis: int, start: Dim, count: Dim, step: int = 1) -> Node:
    """`strided_slice` along one axis."""
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    starts = [*(0 for _ in before), start, *(0 for _ in after)]
    return strided_slice(x, starts, (*before, count, *after), [*(1 for _ in before), step, *(1 for _ in after)])


def pad(
    x: Node, starts: Sequence[Dim], shape: Sequence[Dim], steps: Sequence[int] | None = None, fill: float = 0.0
) -> Node:
    """An array of `shape` with `result[starts + i * steps] = x[i]`, and `fill` elsewhere."""
    starts, shape, steps = tuple(starts), tuple(shape), tuple(steps or [1] * len(x.shape))
    _check_grid(x.shape, shape, starts, steps)
    if shape == x.shape and not any(starts):
        return x
    return Node("pad", (x,), Type(x.dtype, shape, x.layout), starts=starts, steps=steps, fill=float(fill))


def concat(parts: Sequence[Node], axis: int) -> Node:
    """Joins parts of one rank. Their other axes, and their layouts, broadcast."""
    _require(len({(x.dtype, len(x.shape)) for x in parts}) == 1, "the parts differ in data type or rank")
    before, after = joint_shape(x.shape[:axis] for x in parts), joint_shape(x.shape[axis + 1 :] for x in parts)
    layout = joint_layout(x.layout for x in parts)
    parts = [broadcast(x, (*before, x.shape[axis], *after), layout) for x in parts]
    shape = (*before, sum(x.shape[axis] for x in parts), *after)
    return parts[0] if len(parts) == 1 else Node("concat", parts, Type(parts[0].dtype, shape, layout), axis=axis)


def window_counts(shape: Shape, sizes: Shape, strides: Sequence[int], dilations: Sequence[int]) -> Shape:
    """How many whole windows fit along each of the leading axes."""
    _require(len(shape) >= len(sizes) == len(strides) == len(dilations), "give each axis a size, stride and dilation")
    _require(all(n > 0 for n in (*strides, *dilations)), "strides and dilations must be positive")
    return tuple(at_least_zero(n - (k - 1) * d - 1 + s) // s for n, k, s, d in zip(shape, sizes, strides, dilations))


def windows(x: Node, sizes: Sequence[int], strides: Sequence[int], dilations: Sequence[int] | None = None) -> Node:
    """Windows over the leading axes, without padding: (*space, *rest) -> (*counts, *sizes, *rest)."""
    sizes, strides, dilations = tuple(sizes), tuple(strides), tuple(dilations or [1] * len(sizes))
    shape = (*window_counts(x.shape, sizes, strides, dilations), *sizes, *x.shape[len(sizes) :])
    return Node("windows", (x,), Type(x.dtype, shape, x.layout), strides=strides, dilations=dilations)


def overlap_add(x: Node, space: Shape, strides: Sequence[int], dilations: Sequence[int] | None = None) -> Node:
    """Adds windows back where they came from: (*counts, *sizes, *rest) -> (*space, *rest)."""
    rank, strides, dilations = len(space), tuple(strides), tuple(dilations or [1] * len(space))
    counts = window_counts(space, x.shape[rank : 2 * rank], strides, dilations)
    _require(counts == x.shape[:rank], f"the shape {space} holds {counts} windows, not {x.shape[:rank]}")
    type = Type(x.dtype, (*space, *x.shape[2 * rank :]), x.layout)
    return Node("overlap_add", (x,), type, strides=strides, dilations=dilations)


def take(table: Node, index: Node) -> Node:
    """`table[index]`: (n, *rest) and any shape -> (*shape, *rest). An index outside [0, n) gives zeros."""
    _require(table.shape, "a scalar cannot be indexed")
    layout = joint_layout([table.layout, index.layout])
    return Node("take", (table, index), Type(table.dtype, (*index.shape, *table.shape[1:]), layout))


def put(x: Node, index: Node, size: Dim, layout: Layout | None) -> Node:
    """The adjoint of `take`: adds each `x[i]` to entry `index[i]` of a zero table, which has `layout`."""
    _require(x.shape[: len(index.shape)] == index.shape, f"the shape {x.shape} does not start with {index.shape}")
    _require(joint_layout([x.layout, index.layout, layout]) is x.layout, "the values lack a dynamic axis")
    return Node("put", (x, index), Type(x.dtype, (size, *x.shape[len(index.shape) :]), layout))


def one_hot(index: Node, size: int, sparse: bool = False) -> Node:
    """(*shape) -> (*shape, size); all zeros for an index outside [0, size). `sparse` counts for `touched_rows`."""
    return Node("one_hot", (index,), Type(index.dtype, (*index.shape, size), index.layout), sparse=sparse)


def touched(x: Node) -> Node:
    """(m, n) -> (n, 1), without dynamic axes: 1 for each column in which any row of `x` is not zero."""
    return Node("touched", (x,), Type(x.dtype, (x.shape[1], 1)))


# Reductions and products


def reduce(kind: Reduction, x: Node, axes: Sequence[int]) -> Node:
    """Reduces static axes, which stay with size 1. Every tie of a maximum or minimum gets the whole gradient."""
    _require(all(0 <= axis < len(x.shape) for axis in axes), f"the shape {x.shape} has no axes {tuple(axes)}")
    shape = tuple(1 if axis in axes else n for axis, n in enumerate(x.shape))
    return x if shape == x.shape else Node("reduce", (x,), Type(x.dtype, shape, x.layout), kind=kind)


def reduce_rows(kind: Reduction, x: Node, layout: Layout | None) -> Node:
    """Reduces the dynamic axes that `layout` lacks. With no rows, the result is the reduction's identity."""
    _require(joint_layout([x.layout, layout]) is x.layout, "the operand lacks a dynamic axis of the result")
    return x if layout is x.layout else Node("reduce_rows", (x,), Type(x.dtype, x.shape, layout), kind=kind)


def dot(a: Node, b: Node) -> Node:
    """The matrix product in each row: (m, k) and (k, n) -> (m, n)."""
    return summed_dot(a, b, joint_layout([a.layout, b.layout]))


def summed_dot(a: Node, b: Node, layout: Layout | None) -> Node:
    """`dot`, summed over the dynamic axes that `layout` lacks."""
    fits = len(a.shape) == len(b.shape) == 2 and a.shape[1] == b.shape[0]
    _require(fits, f"the shapes {a.shape} and {b.shape} cannot be multiplied")
    _require(a.dtype == b.dtype, "the operands have different data types")
    joint = joint_layout([a.layout, b.layout])
    _require(joint_layout([joint, layout]) is joint, "the operands lack a dynamic axis of the result")
    return Node("dot", (a, b), Type(a.dtype, (a.shape[0], b.shape[1]), layout))


def conv(x: Node, kernel: Node, strides: Sequence[int], dilations: Sequence[int], groups: int = 1) -> Node:
    """Correlation without padding, channels last: (*space, c) and (*sizes, c / groups, maps) -> (*counts, maps)."""
    _require(kernel.layout is None, "a convolution kernel cannot have dynamic axes")
    fits = len(kernel.shape) == len(x.shape) + 1 and kernel.shape[-2] * groups == x.shape[-1]
    _require(fits and x.dtype == kernel.dtype, f"the kernel {kernel.shape} does not fit the operand {x.shape}")
    _require(kernel.shape[-1] // groups * groups == kernel.shape[-1], "the groups do not divide the output maps")
    type = Type(x.dtype, (*window_counts(x.shape, kernel.shape[:-2], strides, dilations), kernel.shape[-1]), x.layout)
    return Node("conv", (x, kernel), type, strides=tuple(strides), dilations=tuple(dilations), groups=groups)


def conv_transpose(
    y: Node, kernel: Node, space: Shape, strides: Sequence[int], dilations: Sequence[int], groups: int = 1
) -> Node:
    """The adjoint of `conv` in its first operand: (*counts, maps) -> (*space, c)."""
    type = Type(y.dtype, (*space, kernel.shape[-2] * groups), y.layout)
    forward = conv(full(0, type), kernel, strides, dilations, groups)
    _require(forward.shape == y.shape, f"convolving the shape {type.shape} gives {forward.shape}, not {y.shape}")
    return Node("conv_transpose", (y, kernel), type, **forward.attrs)


def conv_kernel(x: Node, y: Node, shape: Shape, **attrs: Any) -> Node:
    """The adjoint of `conv` in its kernel, of `shape`, summed over all rows. `attrs` are those of the `conv` node."""
    return Node("conv_kernel", (x, y), Type(x.dtype, shape), **attrs)


# Along sequences


def open_shift(type: Type, offset: int) -> Node:
    """A `shift` whose operand does not exist yet. This is the only way to make a cycle; `tie` closes it."""
    node = Node("shift", (), type, offset=offset)
    _sequences(node)
    _require(offset, "a shift needs an offset other than 0")
    return node


def tie(node: Node, x: Node) -> Node:
    _require(x.type == node.type, f"a recurrence expects the shape {node.shape}, but gets {x.shape} or other axes")
    node.args = (x,)
    return node


def shift(x: Node, offset: int) -> Node:
    """`result[t] = x[t - offset]`, or zero where the sequence has no such frame."""
    return tie(open_shift(x.type, offset), x)


def take_frames(x: Node, time: Node) -> Node:
    """For each row of the scalar `time`, that frame of the same member's sequence in `x`; zero if there is none."""
    same_batch = time.layout and _sequences(x).batch in (time.layout, time.layout.batch)
    _require(same_batch and time.shape == (), "frames are picked by scalars on the same batch")
    return Node("take_frames", (x, time), Type(x.dtype, x.shape, time.layout))


def put_frames(x: Node, time: Node, layout: Layout) -> Node:
    """The adjoint of `take_frames`: adds each row of `x` to frame `time` of zero sequences with `layout`."""
    type = Type(x.dtype, x.shape, layout)
    _require(take_frames(full(0, type), time).layout is x.layout, "the frames and times have different dynamic axes")
    return Node("put_frames", (x, time), type)


def unpack(x: Node) -> Node:
    """Makes the innermost dynamic axis the first static one, padded with zeros to `x.layout.extent`."""
    if x.layout is None:
        raise ValueError("the operand has no dynamic axis")
    return Node("unpack", (x,), Type(x.dtype, (x.layout.extent, *x.shape), x.layout.batch))


def pack(x: Node, layout: Layout) -> Node:
    """Makes the first static axis the innermost axis of `layout`. Rows past its end are zero."""
    _require(x.shape and x.layout is layout.batch, "the operand needs a static axis, and the layout's outer axes")
    return Node("pack", (x,), Type(x.dtype, x.shape[1:], layout))


# Calls into Python


def host_call(
    function: Callable[..., Sequence[Any]], inputs: Sequence[Node], types: Sequence[Type], rule: HostRule | None = None
) -> list[Node]:
    """`function(*inputs)`, run on the calling thread, with one result for each of `types`.

    A value crosses as an array if it has no layout, as an array of rows if it has a batch, and as a list of arrays if
    it has sequences. On a cycle the function is called once per time step, on one frame of each sequence that has one.
    An exception ends the call and is raised from it, with nothing updated.
    """
    call = Node("host", inputs, Type(types[0].dtype, ()), function=function, types=tuple(types), rule=rule)
    return [Node("result", (call,), type, index=index) for index, type in enumerate(types)]
