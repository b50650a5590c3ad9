"""Expands convolutions into matrix products over windows. A backend that reads windows in place copies nothing."""

import math
from collections.abc import Sequence
from typing import Any

from reknit import ir
from reknit.ir import Node
from reknit.passes.gradients import gradients
from reknit.passes.rewrite import rewrite
from reknit.passes.simplify import literal, simplified


def _conv(x: Node, kernel: Node, strides: Sequence[int], dilations: Sequence[int], groups: int) -> Node:
    *sizes, channels, maps = kernel.shape
    rank = len(sizes)
    counts = ir.window_counts(x.shape, tuple(sizes), strides, dilations)
    if groups > 1 and channels != 1:
        parts = [
            (
                ir.slice_axis(x, rank, group * channels, channels),
                ir.slice_axis(kernel, rank + 1, group * (maps // groups), maps // groups),
            )
            for group in range(groups)
        ]
        return ir.concat([_conv(*part, strides, dilations, 1) for part in parts], rank)
    windows = ir.windows(x, sizes, strides, dilations)  # type: ignore[arg-type]
    if groups > 1:
        terms = ir.reshape(windows, (*windows.shape, 1)) * ir.reshape(kernel, (*sizes, groups, maps // groups))
        return ir.reshape(ir.reduce("sum", terms, range(rank, 2 * rank)), (*counts, maps))
    depth = ir.product(sizes) * channels
    product = ir.dot(ir.reshape(windows, (ir.product(counts), depth)), ir.reshape(kernel, (depth, maps)))
    return ir.reshape(product, (*counts, maps))


def _as_conv(node: Node, starts: ir.Shape, shape: ir.Shape) -> Node | None:
    """A part of a transposed convolution with unit strides: a convolution with the mirrored kernel, which is faster."""
    y, kernel = node.args
    *sizes, channels, maps = kernel.shape
    rank, groups, dilations = len(sizes), node.attrs["groups"], node.attrs["dilations"]
    reach = [(size - 1) * dilation for size, dilation in zip(sizes, dilations)]
    before = [span - start for span, start in zip(reach, starts)]
    space = [n + span for n, span in zip(shape, reach)]
    margins = [*before, *(n - start - count for n, start, count in zip(space, before, y.shape))]
    if set(node.attrs["strides"]) - {1} or shape[-1] != node.shape[-1]:
        return None
    if not all(isinstance(margin, int) and margin >= 0 for margin in margins):
        return None
    mirrored = ir.strided_slice(kernel, [*(n - 1 for n in sizes), 0, 0], kernel.shape, [-1] * rank + [1, 1])
    grouped = ir.reshape(mirrored, (*sizes, channels, groups, maps // groups))
    swapped = ir.transpose(grouped, [*range(rank), rank + 2, rank + 1, rank])
    padded = ir.pad(y, [*before, 0], [*space, maps])
    return ir.conv(padded, ir.reshape(swapped, (*sizes, maps // groups, groups * channels)), **node.attrs)


def _is_pooled(gradient: Node) -> bool:
    """Whether at most a quarter of a gradient is not zero, because it comes from max pooling."""

    def factors(node: Node) -> Sequence[Node]:
        if node.op == "select":
            return node.args[1:2] if literal(node.args[2]) == 0 else ()
        return node.args if node.op in ("mul", "slice", "transpose", "reshape") else ()

    near = [gradient]
    for _ in range(6):
        near = [x for node in near for x in (factors(node) or [node])]
    return any(
        node.op == "overlap_add"
        and math.prod(node.attrs["strides"]) >= 4
        and factors(node.args[0])
        and node.args[0].args[0].op == "eq"
        for node in near
    )


def _skip_zeros(node: Node) -> Node | None:
    """Leaves the gradients of a pooled convolution to kernels of their own; see `llvm.kernels.pooled`."""
    y, kernel = node.args if node.op == "conv_transpose" else (node.args[1], node)
    x = node if node.op == "conv_transpose" else node.args[0]
    fixed = all(isinstance(n, int) and n for n in x.shape + y.shape)
    plain = fixed and node.attrs["groups"] == 1 and node.attrs["dilations"][-1:] == (1,) and x.layout is y.layout
    # A window must be long enough to pay for finding it, and in runs that fill vectors. The code spells it out.
    sizes: Any = kernel.shape[:-1]
    if not (plain and _is_pooled(y)) or math.prod(sizes[-2:]) < 16 or not 96 <= math.prod(sizes) <= 2400:
        return None
    rank = len(kernel.shape)
    if node.op == "conv_transpose":
        return Node(
            "pooled_transpose", (y, ir.transpose(kernel, [rank - 1, *range(rank - 1)])), node.type, **node.attrs
        )
    type = ir.Type(node.dtype, (node.shape[-1], *node.shape[:-1]))
    return ir.transpose(Node("pooled_kernel", node.args, type, **node.attrs), [*range(1, rank), 0])


def _special_cases(node: Node) -> Node | None:
    if node.op in ("conv_transpose", "conv_kernel"):
        return _skip_zeros(node)
    # The gradient of a padded operand is needed only inside the padding.
    if node.op == "slice" and node.args[0].op == "conv_transpose" and set(node.attrs["steps"]) == {1}:
        return _as_conv(node.args[0], node.attrs["starts"], node.shape)
    return simplified(node)


def _expanded(node: Node) -> Node | None:
    if node.op == "conv":
        return _conv(node.args[0], node.args[1], **node.attrs)
    if node.op == "conv_transpose" and (plain := _as_conv(node, (0,) * len(node.shape), node.shape)):
        return plain
    if node.op not in ("conv_transpose", "conv_kernel"):
        return simplified(node)
    # Both are adjoints of `conv`. Stand-ins keep the gradient's sweep from walking the whole program.
    stand_ins = {ir.dense_input(x.type): x for x in node.args}
    first, second = stand_ins
    unknown = ir.dense_input(node.type)
    x, kernel, y = (unknown, second, first) if node.op == "conv_transpose" else (first, unknown, second)
    (adjoint,) = gradients({_conv(x, kernel, **node.attrs): y}, [unknown])
    for step in ir.postorder([adjoint], lambda step: step.args):
        if step not in stand_ins:
            stand_ins[step] = step.with_args(stand_ins[x] for x in step.args)
    return stand_ins[adjoint]


def expand_convolutions(program: ir.Program) -> ir.Program:
    if not any(node.op.startswith("conv") for node in program.nodes()):
        return program
    return rewrite(rewrite(program, _special_cases), _expanded)
