"""Cropping one image to the size of another, at offsets that may follow from how both were computed."""

from typing import NamedTuple

import numpy as np

from cntk.graph.nodes import Node, link, sources
from cntk.graph.operations.common import define_formula, stand_in
from cntk.graph.operations.convolution import kernel_steps
from cntk.graph.operations.pooling import pooling_slides
from cntk.graph.operations.windows import Slide
from cntk.graph.variables import Variable
from reknit import ir


class _Placement(NamedTuple):
    """Pixel `p` of one image lies at `origin + scale * p` in another. Both hold a number for y and one for x."""

    origin: ir.Array
    scale: ir.Array

    @staticmethod
    def of(slides: list[Slide]) -> _Placement:
        centres = [(slide.steps.span - 1) // 2 - slide.before for slide in slides[-2:]]
        return _Placement(np.array(centres), np.array([slide.steps.stride for slide in slides[-2:]]))

    def inverse(self) -> _Placement:
        return _Placement(-self.origin / self.scale, 1 / self.scale)

    def then(self, other: _Placement) -> _Placement:
        return _Placement(other.origin + other.scale * self.origin, other.scale * self.scale)


_SAME = _Placement(np.zeros(2), np.ones(2))


def _earlier_images(image: Variable) -> list[tuple[Variable, _Placement]]:
    """The images from which this one is directly computed, and where it lies in each."""
    node = image.node
    if node and not link(image):
        shapes = [stand_in(x.shape).shape for x in node.inputs]
        if node.op_name == "Convolution":
            transposed = node.attributes.get("transpose")
            larger = stand_in(image.shape).shape if transposed else shapes[1]
            moves = kernel_steps(node, shapes[0])
            placement = _Placement.of([move.over(size) for move, size in zip(moves[-2:], larger[-2:])])
            return [(node.inputs[1], placement.inverse() if transposed else placement)]
        if node.op_name == "Pooling":
            return [(node.inputs[0], _Placement.of(pooling_slides(node, shapes[0])))]
        if node.op_name == "Crop":
            return [(node.inputs[0], _SAME._replace(origin=np.array(_offsets(node))))]
    return [(x, _SAME) for x in sources(image) if x.shape[-2:] == image.shape[-2:]]


def _placements(image: Variable) -> dict[Variable, _Placement]:
    """Where an image lies in each of its ancestors, nearest first."""
    found, waiting = {image: _SAME}, [image]
    for later in waiting:
        for earlier, placement in _earlier_images(later):
            if earlier not in found:
                found[earlier] = found[later].then(placement)
                waiting.append(earlier)
    return found


def _offsets(node: Node) -> list[int]:
    if "offset" in node.attributes:
        return list(reversed(node.attributes["offset"]))
    own, other = map(_placements, node.inputs[:2])
    pairs = [tuple(node.inputs[2:]), *((x, x) for x in own)]
    for pair in pairs:
        if pair and pair[0] in own and pair[1] in other:
            return [round(offset) for offset in other[pair[1]].then(own[pair[0]].inverse()).origin]
    raise RuntimeError(f"{node.label}: the two images have no common ancestor from which to find the offsets")


def _cropped_shape(node: Node) -> tuple[int, ...]:
    x, like = node.inputs[:2]
    if not 2 <= len(x.shape) == len(like.shape):
        raise RuntimeError("both images must have the same rank, of at least 2")
    return x.shape[:-2] + like.shape[-2:]


@define_formula("Crop", shape=_cropped_shape)
def _crop(node: Node, x: ir.Node, like: ir.Node, *ancestors: ir.Node) -> ir.Node:
    return ir.strided_slice(x, [*(0 for _ in x.shape[:-2]), *_offsets(node)], x.shape[:-2] + like.shape[-2:])
