"""Lowers a simplified program to the operations that the kernels know.

view(x)              other strides over the rows of x; see `views`
keep(x)              a contiguous copy
store(x, *after)     writes or adds x to a view of the buffer `into`, after the other operands
assemble(*stores)    the buffer that they fill: a padding, a concatenation or a sum of windows
product(a, b)        a is (*rows, *depth), with `split` axes of rows, and b is (*depth, columns)
panels(b)            the right operand of a product, packed ahead
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from reknit import ir
from reknit.backends.llvm.views import View, is_whole, runs, view_of, viewed
from reknit.ir import Node
from reknit.passes.convolutions import expand_convolutions
from reknit.passes.rewrite import Rule, rewrite
from reknit.passes.simplify import simplify
from reknit.passes.sparse import use_sparsity

#: Those operands, by position, that are read as plain runs of memory.
_CONTIGUOUS = {
    **dict.fromkeys(("take", "put", "take_frames", "put_frames", "replace_rows"), (0, 1)),
    **dict.fromkeys(("pooled_kernel", "pooled_transpose"), (0, 1)),
    **dict.fromkeys(("pack", "unpack", "index"), (0,)),
    **dict.fromkeys(("sparse_dot", "sparse_sum", "sparse_update"), (1,)),
}
_MOST_PIECES = 64


class Piece(NamedTuple):
    value: Node
    starts: ir.Shape
    steps: tuple[int, ...]

    def avoids(self, other: Piece) -> bool:
        """Whether the two surely have no element in common."""
        spans = zip(self.starts, self.value.shape, other.starts, other.value.shape)
        gaps = (gap for a, m, b, n in spans for gap in (b - (a + m), a - (b + n)))
        return set(self.steps + other.steps) == {1} and any(isinstance(gap, int) and gap >= 0 for gap in gaps)


def keep(x: Node) -> Node:
    return Node("keep", (x,), x.type)


def _store(x: Node, into: object, view: View, after: Sequence[Node] = (), add: bool = False) -> Node:
    return Node("store", (x, *after), x.type, into=into, strides=view.strides, starts=(view.offset,), add=add)


def _assembled(pieces: Sequence[Piece], type: ir.Type, fill: float) -> Node:
    into, whole = object(), View.whole(type.shape)
    covered = sum(ir.product(piece.value.shape) for piece in pieces) == ir.product(type.shape)
    background = [] if covered else [_store(ir.full(fill, type), into, whole)]
    stores = [_store(x, into, whole.sliced(starts, x.shape, steps), background) for x, starts, steps in pieces]
    places = tuple((piece.starts, piece.steps) for piece in pieces) if fill == 0 else None
    return Node("assemble", stores, type, into=into, places=places)


def _pieces(node: Node) -> list[Piece]:
    return [Piece(store.args[0], *place) for store, place in zip(node.args, node.attrs["places"])]


def _sum_of_pads(node: Node) -> Node | None:
    """The gradients of the slices of one value, such as the gates of a cell, are written side by side."""

    def joined(a: Node, b: Node) -> Node | None:
        if not all(x.op == "assemble" and x.attrs["places"] and x.type == node.type for x in (a, b)):
            return None
        first, second = _pieces(a), _pieces(b)
        apart = len(first + second) <= _MOST_PIECES and all(x.avoids(y) for x in first for y in second)
        return _assembled(first + second, node.type, 0) if apart else None

    a, b = node.args
    if a.op == "add" and (both := joined(a.args[1], b)):
        return a.args[0] + both
    return joined(a, b)


def _reduce_by_rows(node: Node) -> Node | None:
    """A large matrix is reduced to a number row by row, so that threads can share the work."""
    (x,), kind = node.args, node.attrs["kind"]
    sizes = [n for n in x.shape if isinstance(n, int)]
    if node.layout or ir.product(node.shape) != 1 or len(sizes) < len(x.shape) or math.prod(sizes) < 1 << 15:
        return None
    if sizes[0] < 8 or math.prod(sizes[1:]) < 64:
        return None
    return ir.reduce(kind, ir.reduce(kind, x, range(1, len(x.shape))), [0])


def _concat(node: Node) -> Node:
    axis, rank = node.attrs["axis"], len(node.shape)
    offsets = itertools.accumulate((x.shape[axis] for x in node.args), initial=0)
    starts = [tuple(offset if i == axis else 0 for i in range(rank)) for offset in offsets]
    return _assembled([Piece(x, start, (1,) * rank) for x, start in zip(node.args, starts)], node.type, 0)


def _overlap_add(node: Node) -> Node:
    (x,), into, whole = node.args, object(), View.whole(node.shape)
    strides, dilations = node.attrs["strides"], node.attrs["dilations"]
    sizes = x.shape[len(strides) : 2 * len(strides)]
    apart = all(isinstance(n, int) and (n - 1) * d < s for n, s, d in zip(sizes, strides, dilations))
    covered = apart and ir.product(x.shape) == ir.product(node.shape)
    background = [] if covered else [_store(ir.full(0, node.type), into, whole)]
    store = _store(x, into, whole.windows(x.shape, strides, dilations), background, add=not apart)
    return Node("assemble", [store], node.type, into=into, places=None)


def _view(node: Node) -> Node:
    (x,), attrs = node.args, node.attrs
    source, view = view_of(x)
    if x.op == "full":
        return ir.full(x.attrs["value"], node.type)
    if node.op == "reshape":
        reshaped = view.reshaped(node.shape)
        return viewed(source, reshaped, x.layout) if reshaped else viewed(keep(x), View.whole(node.shape), x.layout)
    if node.op == "transpose":
        view = view.transposed(attrs["order"])
    elif node.op == "slice":
        view = view.sliced(attrs["starts"], node.shape, attrs["steps"])
    elif node.op == "windows":
        view = view.windows(node.shape, attrs["strides"], attrs["dilations"])
    else:
        view = view.broadcast(node.shape)
    return viewed(source, view, node.layout)


def _matrix(x: Node) -> tuple[Node, View, int]:
    """A matrix as a view whose first axes are its rows, and how many those are. This undoes the copy of a reshape."""
    if x.op == "full":
        x = keep(x)
    source, view = view_of(x)
    flipped = not view.is_contiguous
    flat = viewed(source, view.transposed((1, 0)) if flipped else view, x.layout)
    if source.op == "keep" and source.args[0].op == "view" and is_whole(flat):
        origin, inner = view_of(source.args[0])
        axes = range(len(inner.shape))
        for split in range(len(axes) + 1):
            if ir.product(inner.shape[:split]) == flat.shape[0]:
                if flipped:
                    return origin, inner.transposed([*axes[split:], *axes[:split]]), len(axes) - split
                return origin, inner, split
    return source, view, 1


def _right_operand(b: Node, summed: bool) -> Node:
    source, view, split = _matrix(b)
    depth, columns = (runs(view.shape[part], view.strides[part]) for part in (slice(split), slice(split, None)))
    by_columns = not summed and [stride for _, stride in depth] == [1]
    if len(columns) != 1 or not (columns[0][1] == 1 or by_columns):
        return keep(b)
    shape, strides = zip(*depth, *columns)
    return viewed(source, View(shape, strides, view.offset), b.layout)


def _dot(node: Node) -> Node:
    a, b = node.args
    (m, k), n = a.shape, b.shape[1]
    rows = ir.joint_layout([a.layout, b.layout])
    summed = rows is not node.layout
    if b.layout and not a.layout and not summed:
        return ir.transpose(ir.dot(ir.transpose(b), ir.transpose(a)))
    # Without a second dimension to reuse a loaded value along, there is nothing for a tile to gain.
    per_row = node.layout is not None or not summed
    if n == 1 or (per_row and (k == 1 or (m == 1 and b.layout))):
        terms = ir.reduce("sum", ir.reshape(a, (m, k, 1)) * b, [1])
        return ir.reshape(ir.reduce_rows("sum", terms, node.layout), node.shape)
    if summed and node.layout:
        return ir.reduce_rows("sum", ir.dot(a, b), node.layout)
    source, view, split = _matrix(a)
    return Node("product", (viewed(source, view, a.layout), _right_operand(b, summed)), node.type, split=split)


def _whole(x: Node) -> Node:
    """`x` in memory that nothing writes later."""
    return x if is_whole(x) and view_of(x)[0].op not in ("full", "shift", "read") else keep(x)


def _contiguous(x: Node) -> Node:
    return x if x.op != "full" and view_of(x)[1].is_contiguous else keep(x)


def _is_transposed_weight(x: Node) -> bool:
    """One copy of such a value saves each row from gathering its elements."""
    strides = [stride for _, stride in runs(x.shape, view_of(x)[1].strides)]
    return not x.layout and len(strides) > 1 and strides[-1] != 1 and 0 not in strides


_LOWERINGS: dict[str, Rule] = {
    "concat": _concat,
    "overlap_add": _overlap_add,
    "add": _sum_of_pads,
    "reduce": _reduce_by_rows,
    "dot": _dot,
}


class Bounds(NamedTuple):
    """That `length` positions from `start`, `step` apart, lie on an axis of `size`. A run-time check."""

    start: ir.Dim
    length: ir.Dim
    step: int
    size: ir.Dim


def lower(program: ir.Program) -> tuple[ir.Program, list[Bounds]]:
    """The lowered program has a node for each update that writes `into` its storage."""
    bounds: dict[Bounds, None] = {}

    def rule(node: Node) -> Node | None:
        if node.op in ("slice", "pad"):
            inner, outer = (node.shape, node.args[0].shape)[:: 1 if node.op == "slice" else -1]
            axes = map(Bounds, node.attrs["starts"], inner, node.attrs["steps"], outer)
            bounds.update({axis: None for axis in axes if any(isinstance(dim, ir.Size) for dim in axis)})
        if node.op in ("reshape", "transpose", "slice", "windows"):
            return _view(node)
        if node.op == "copy":
            return _view(node) if node.args[0].dtype == node.dtype else None
        if node.op == "pad":
            piece = Piece(node.args[0], node.attrs["starts"], node.attrs["steps"])
            return _assembled([piece], node.type, node.attrs["fill"])
        if node.op == "host":
            return None if all(x.op == "keep" for x in node.args) else node.with_args(map(keep, node.args))
        if node.op in _CONTIGUOUS:
            args = tuple(_contiguous(x) if i in _CONTIGUOUS[node.op] else x for i, x in enumerate(node.args))
            return None if args == node.args else node.with_args(args)
        if node.op in ir.ELEMENTWISE and node.layout and any(map(_is_transposed_weight, node.args)):
            return node.with_args(keep(x) if _is_transposed_weight(x) else x for x in node.args)
        return _LOWERINGS[node.op](node) if node.op in _LOWERINGS else None

    program = simplify(program)
    program = expand_convolutions(program)
    program = rewrite(use_sparsity(program), rule, _whole)
    for storage, x in program.updates.items():
        if x.op not in ("replace_rows", "sparse_update"):
            # A copy first, where one storage goes to another: two of them may swap.
            value = keep(x) if view_of(x)[0].op == "read" else x
            x = _store(value, storage, View.whole(x.shape))
        program.updates[storage] = Node(x.op, x.args, x.type, **{**x.attrs, "into": storage})
        program.updates[storage].origin = x.args[0].origin
    return program, list(bounds)
