"""Convolution and its adjoint.

The kernel's last axes are a window with one size for each axis of the operand, and its other axes count the output
maps. To CNTK the channels are an axis like any other, which the window usually happens to cover.
"""

from cntk.graph.axes import UNKNOWN_AXES, Axes
from cntk.graph.nodes import Node
from cntk.graph.operations.common import declared, maximum, move_axis, stand_in, with_size
from cntk.graph.operations.sequences import sequence_layout
from cntk.graph.operations.windows import Slide, Steps, padded, spread, steps
from cntk.graph.table import Context, define
from cntk.graph.types import FREE, INFERRED, Shape
from reknit import ir
from reknit.passes.gradients import gradients


def _complete(node: Node) -> None:
    """Infers the kernel's channels, and spells out each setting for every axis, as files have them."""
    (kernel, x), attributes = node.inputs, node.attributes
    rank, groups, transposed = len(x.shape), attributes.get("groups", 1), attributes.get("transpose", False)
    if not 0 < rank <= len(kernel.shape):
        raise ValueError("the operand needs at least one axis, and the kernel at least as many")
    if groups < 1:
        raise ValueError("there must be at least one group")
    window_rank = rank - (transposed or groups > 1 or kernel.shape[-rank] == INFERRED)
    channels = len(kernel.shape) - rank - transposed
    if channels >= 0 and kernel.shape[channels] == INFERRED and x.shape[0] != INFERRED:
        if x.shape[0] == FREE:
            raise ValueError("the kernel's channels cannot be inferred from a free dimension")
        kernel.resize((*kernel.shape[:channels], x.shape[0] // groups, *kernel.shape[channels + 1 :]))

    ones = [1] * rank
    attributes.update(
        strides=tuple(spread(attributes["strides"], window_rank, [max(x.shape[0], 1), *ones[1:]])),
        dilation=tuple(spread(attributes.get("dilation", (1,)), rank - 1, ones)),
        autoPadding=spread(attributes["autoPadding"][::-1], window_rank, [False] * rank)[::-1],
        sharing=spread(attributes.get("sharing", [True])[::-1], window_rank, [True] * rank)[::-1],
        **{key: tuple(spread(attributes.get(key, (0,)), window_rank, [0] * rank)) for key in ("lowerPad", "upperPad")},
        kernelShape=kernel.shape[-rank:],
    )


def kernel_steps(node: Node, kernel: ir.Shape) -> list[Steps]:
    rank = len(node.attributes["strides"])
    window = [n for n in kernel[-rank:] if isinstance(n, int)]
    if len(window) < rank:
        raise ValueError("the window must have a fixed shape")
    return steps(node.attributes, window, rank, rank)


def _correlate(x: ir.Node, kernel: ir.Node, slides: list[Slide], groups: int) -> ir.Node:
    """Channels last: (*space, c) and (maps, c / groups, *window) -> (*counts, maps)."""
    kernel = ir.transpose(kernel, [*range(2, len(kernel.shape)), 1, 0])
    moves = [slide.steps for slide in slides]
    return ir.conv(padded(x, slides), kernel, [m.stride for m in moves], [m.dilation for m in moves], groups)


def _convolve(node: Node, kernel: ir.Node, x: ir.Node) -> ir.Node:
    moves, groups, rank = kernel_steps(node, kernel.shape), node.attributes.get("groups", 1), len(x.shape)
    maps, window = kernel.shape[:-rank], kernel.shape[-rank:]
    if len(maps) > rank:
        raise ValueError("the kernel has too many axes")
    if groups > 1:
        x = with_size(node, x, 0, window[0] * groups)
    slides = [move.over(size) for move, size in zip(moves[1:], x.shape[1:])]
    # With the usual settings, one window covers the first axis exactly: those are the channels.
    first = moves[0]._replace(dilation=1) if window[0] == x.shape[0] else moves[0]
    lead = first.over(x.shape[0]) if groups == 1 else None
    if rank > 1 and (not lead or (lead.count == 1 and not lead.before and window[0] == x.shape[0])):
        counts = (1, *(slide.count for slide in slides))
        y = _correlate(move_axis(x, 0, -1), ir.reshape(kernel, (ir.product(maps), *window)), slides, groups)
    else:
        slides.insert(0, first.over(x.shape[0]))
        counts = tuple(slide.count for slide in slides)
        y = _correlate(ir.reshape(x, (*x.shape, 1)), ir.reshape(kernel, (ir.product(maps), 1, *window)), slides, groups)
    if any(count != 1 and not shared for count, shared in zip(counts, node.attributes["sharing"][::-1])):
        raise ValueError("sharing=False is not supported: the kernel has no weights for each position")

    # Each axis of maps joins one of the result's axes, as its slower part.
    y = move_axis(y, -1, 0)
    if len(maps) > 1:
        order = [axis for i in range(len(maps)) for axis in (i, len(maps) + i)]
        y = ir.transpose(ir.reshape(y, maps + counts), [*order, *range(len(order), len(maps) + rank)])
    return ir.reshape(y, [count * n for count, n in zip(counts, maps + (1,) * rank)])


def _deconvolve(node: Node, kernel: ir.Node, y: ir.Node) -> ir.Node:
    rank = len(y.shape)
    shape: ir.Shape = tuple(node.attributes.get("outputShape", (0,)))
    if shape in ((0,), (-2,)):
        maps = declared(kernel.shape[:-rank]) + (1,) * rank
        counts = [1 if isinstance(n, ir.Size) and m != 1 else n // m for n, m in zip(y.shape, maps)]
        shape = tuple(move.smallest_size(count) for move, count in zip(kernel_steps(node, kernel.shape), counts))
    if len(shape) != rank:
        raise ValueError(f"the output shape {shape} must have {rank} axes")
    x = ir.full(0, ir.Type(y.dtype, shape, y.layout))
    convolved = _convolve(node, kernel, x)
    if any(n != m and isinstance(n, int) and isinstance(m, int) for n, m in zip(convolved.shape, y.shape)):
        raise RuntimeError(f"convolving the output shape {shape} gives {convolved.shape}, not the operand's shape")
    for axis, size in enumerate(convolved.shape):
        y = with_size(node, y, axis, size)
    return gradients({convolved: y}, [x])[0]


def _convolution(node: Node, kernel: ir.Node, x: ir.Node) -> ir.Node:
    return (_deconvolve if node.attributes.get("transpose") else _convolve)(node, kernel, x)


def _convolution_shape(node: Node) -> Shape:
    _complete(node)
    kernel, x = node.inputs
    if INFERRED in kernel.shape:
        return (INFERRED,) * len(x.shape)
    return declared(_convolution(node, stand_in(kernel.shape), stand_in(x.shape)).shape)


@define("Convolution", _convolution_shape, attributes=["strides", "autoPadding"])
def _lower(cx: Context, node: Node, kernel: ir.Node, x: ir.Node) -> ir.Node:
    return _convolution(node, kernel, x)


def _batch_axis(node: Node) -> Axes:
    axes = node.inputs[1].dynamic_axes
    return axes if axes == UNKNOWN_AXES else axes[:1]


@define("ConvolutionSequenceShape", lambda node: (1,), axes=_batch_axis, attributes=["strides", "autoPadding"])
def _convolved_lengths(cx: Context, node: Node, kernel: ir.Node, x: ir.Node) -> ir.Node:
    """The length of each sequence after a convolution whose second axis is time."""
    rank = max(len(x.shape) + 1, len(node.attributes["strides"]))
    time = steps(node.attributes, declared(kernel.shape[1 - rank :]), rank, rank)[1]
    room = ir.lengths(sequence_layout(x), x.dtype) + (time.padding - time.span + time.stride)
    return ir.reshape(ir.elementwise("floor", maximum(room, 0) / time.stride), (1,))
