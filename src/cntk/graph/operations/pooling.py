"""Pooling, unpooling and pooling of regions."""

import functools
import math
from typing import Any

import numpy as np

from cntk.graph.nodes import Node
from cntk.graph.operations.common import define_formula, equal, flat, less, maximum, move_axis, with_size
from cntk.graph.operations.reductions import Over
from cntk.graph.operations.windows import Slide, padded, steps
from cntk.graph.types import UNKNOWN_SHAPE
from reknit import ir
from reknit.passes.gradients import gradients

MAX, AVERAGE = range(2)


def pooling_slides(node: Node, shape: ir.Shape) -> list[Slide]:
    window = node.attributes.get("poolingWindowShape") or node.attributes["unpoolingWindowShape"]
    moves = steps(node.attributes, window, len(shape), len(window))
    return [move.over(size, node.attributes.get("ceilOutDim", False)) for move, size in zip(moves, shape)]


class _Windows:
    """The windows over arrays of one shape. A first axis that is not pooled holds channels, which go last."""

    def __init__(self, node: Node, shape: ir.Shape) -> None:
        slides = pooling_slides(node, shape)
        self.channels = len(shape) > 1 and slides[0].steps.window == slides[0].steps.stride == 1
        self.slides = slides[self.channels :]
        self.axes = range(len(self.slides), 2 * len(self.slides))

    def of(self, x: ir.Node, fill: float = 0.0) -> ir.Node:
        """(*counts, *window), and then any channels."""
        x = padded(move_axis(x, 0, -1) if self.channels else x, self.slides, fill)
        return ir.windows(
            x, [slide.steps.window for slide in self.slides], [slide.steps.stride for slide in self.slides]
        )

    def counts(self, x: ir.Node) -> ir.Node:
        """How many elements of each window are not padding."""
        ones = ir.full(1, ir.Type(x.dtype, (1, *x.shape[1:]) if self.channels else x.shape))
        return ir.reduce("sum", self.of(ones), self.axes)

    def result(self, reduced: ir.Node) -> ir.Node:
        y = ir.reshape(reduced, [n for axis, n in enumerate(reduced.shape) if axis not in self.axes])
        return move_axis(y, -1, 0) if self.channels else y


def _first_maximum(over: Over, x: ir.Node, top: ir.Node) -> ir.Node:
    return equal(over.numbers(x), over.first(x, top))


def _maximum(over: Over, x: ir.Node) -> ir.Node:
    """Unlike a reduction, pooling gives the gradient only to the first of a tie."""
    return ir.custom_gradient(over.reduce("max", x), [x], lambda g, y, x: [ir.select(_first_maximum(over, x, y), g, 0)])


@define_formula("Pooling", attributes=["poolingType", "poolingWindowShape", "strides", "autoPadding"])
def _pool(node: Node, x: ir.Node) -> ir.Node:
    kind = node.attributes["poolingType"]
    if kind not in (MAX, AVERAGE):
        raise ValueError(f"there is no pooling type {kind}")
    if tuple(node.attributes["poolingWindowShape"]) == UNKNOWN_SHAPE:  # all of each channel
        if any(node.attributes["autoPadding"]):
            raise RuntimeError("a window of unknown shape cannot have padding")
        whole = Over(range(1, len(x.shape)), x.layout)
        return _maximum(whole, x) if kind == MAX else whole.mean(x)

    windows = _Windows(node, x.shape)
    over = Over(windows.axes, x.layout)
    if kind == MAX:
        # A ReLU commutes with the maximum, and has fewer elements to work on after it.
        rectified = x.op == "maximum" and x.args[1].op == "full" and x.args[0].type == x.type
        top = _maximum(over, windows.of(x.args[0] if rectified else x, -np.inf))
        top = maximum(top, x.args[1].attrs["value"]) if rectified else top
        if node.attributes.get("ceilOutDim"):  # a last window may hold nothing but padding
            top = ir.select(windows.counts(x), top, 0)
        return windows.result(top)
    if node.attributes.get("includePad") or not any(slide.before > 0 or slide.after for slide in windows.slides):
        return windows.result(over.mean(windows.of(x)))
    return windows.result(over.reduce("sum", windows.of(x)) / maximum(windows.counts(x), 1))


@define_formula("Unpooling", attributes=["poolingType", "unpoolingWindowShape", "strides", "autoPadding"])
def _unpool(node: Node, y: ir.Node, x: ir.Node) -> ir.Node:
    if node.attributes["poolingType"] != MAX:
        raise ValueError("only max pooling can be undone")
    windows, layout = _Windows(node, x.shape), ir.joint_layout([x.layout, y.layout])
    over, seen = Over(windows.axes, x.layout), windows.of(x, -np.inf)
    top = over.reduce("max", seen)
    pooled = windows.result(top).shape
    if len(pooled) != len(y.shape):
        raise ValueError(f"pooling gives the shape {pooled}, not that of the operand")
    for axis, size in enumerate(pooled):
        y = with_size(node, y, axis, size)

    def put_back(parts: ir.Node) -> ir.Node:
        blank = ir.full(0, ir.Type(parts.dtype, x.shape, layout))
        return gradients({windows.of(blank): parts}, [blank])[0]

    chosen = written = _first_maximum(over, seen, top)
    if any(slide.steps.window > slide.steps.stride for slide in windows.slides):
        # Of the windows that choose one element, the last wins: it sees the element earliest, and so claims most.
        claims = ir.cast(chosen, ir.FLOAT64) * ir.elementwise("exp", -1.1 * ir.cast(over.numbers(seen), ir.FLOAT64))
        written = ir.cast(less(windows.of(put_back(claims)), 2 * claims), x.dtype)
    y = ir.reshape(move_axis(y, 0, -1) if windows.channels else y, top.shape)
    # As in CNTK, a window that was overwritten still gets a gradient.
    return put_back(ir.custom_gradient(ir.select(written, y, 0), [y], lambda g, *_: [ir.select(chosen, g, 0)]))


def _bins(first: Any, last: Any, count: int, size: int) -> list[range]:
    width = np.float32(max(last - first + 1, 1)) / np.float32(count)
    ends = ((first + math.floor(i * width), first + math.ceil((i + 1) * width)) for i in range(count))
    return [range(max(start, 0), min(stop, size)) for start, stop in ends]


def _region_maxima(shape: tuple[int, int], scale: float, images: Any, regions: Any) -> Any:
    """The flat index of each bin's maximum in its image, or -1 for an empty bin."""
    if isinstance(images, list) or images.ndim > 3:
        return [_region_maxima(shape, scale, image, own) for image, own in zip(images, regions)]
    channels, height, width = images.shape
    places = np.full((len(regions), channels, *shape), -1.0)
    for found, (left, top, right, bottom) in zip(places, np.floor(regions * scale + 0.5).astype(int).tolist()):
        for i, rows in enumerate(_bins(top, bottom, shape[0], height)):
            for j, columns in enumerate(_bins(left, right, shape[1], width)):
                if rows and columns:
                    part = images[:, rows.start : rows.stop, columns.start : columns.stop]
                    row, column = np.divmod(part.reshape(channels, -1).argmax(axis=1), len(columns))
                    found[:, i, j] = (np.arange(channels) * height + rows.start + row) * width + columns.start + column
    return places


@define_formula("ROIPooling", attributes=["roiOutputShape"])
def _pool_regions(node: Node, x: ir.Node, regions: ir.Node) -> ir.Node:
    shape = tuple(node.attributes["roiOutputShape"])
    if node.attributes.get("poolingType", MAX) != MAX:
        raise ValueError("regions can only be max pooled")
    if len(x.shape) != 3 or regions.shape[1:] != (4,) or len(shape) != 2 or min(shape) < 1:
        raise ValueError("expected an image (channels, height, width), regions (n, 4) and an output (height, width)")
    layout = ir.joint_layout([x.layout, regions.layout])
    find = functools.partial(_region_maxima, shape, node.attributes.get("spatialScale", 1 / 16))
    operands = [ir.broadcast(operand, operand.shape, layout) for operand in (x, regions)]
    type = ir.Type(ir.FLOAT64, (regions.shape[0], x.shape[0], *shape), layout)
    return ir.take(flat(x), ir.host_call(lambda *values: [find(*values)], operands, [type])[0])
