"""Operations that make or use indices."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cntk.graph.nodes import Node
from cntk.graph.operations.common import (
    at_most,
    define_formula,
    equal,
    existing_axis,
    less,
    move_axis,
    numbering,
    per_sequence,
    with_rank,
)
from cntk.graph.table import Context, define
from cntk.graph.types import DType, Shape
from reknit import ir


@define_formula(
    "OneHotOp",
    sparse=lambda node: node.attributes["oneHotOutputSparse"],
    attributes=["numClass", "oneHotOutputSparse", "onehotAxis"],
)
def _one_hot(node: Node, indices: ir.Node) -> ir.Node:
    """As in CNTK, an index that is no class gives zeros."""
    if node.attributes["numClass"] < 1:
        raise ValueError("there must be at least one class")
    vectors = ir.one_hot(indices, node.attributes["numClass"], node.attributes["oneHotOutputSparse"])
    return move_axis(vectors, -1, existing_axis(node.attributes["onehotAxis"], len(vectors.shape)))


def _table_dtype(node: Node) -> DType | None:
    return node.inputs[1].dtype


@define_formula("Gather", dtype=_table_dtype)
def _gather(node: Node, indices: ir.Node, table: ir.Node) -> ir.Node:
    if not table.shape:
        raise ValueError("a scalar cannot be indexed")
    valid = at_most(0, indices) * less(indices, ir.size_value(table.shape[0], indices.dtype))
    return ir.take(table, ir.check(indices, valid, f"{node.label}: an index is out of range"))


@dataclass(frozen=True)
class Largest:
    """The host function of `largest`, which exporters know by its type."""

    count: int

    def __call__(self, x: Any) -> list[Any]:
        return per_sequence(lambda values: np.argsort(-values, kind="stable")[..., : self.count])(x)


def largest(x: ir.Node, count: int) -> ir.Node:
    """The indices of the `count` largest values along the last axis, largest and then earliest first."""
    return ir.host_call(Largest(count), [x], [ir.Type(ir.FLOAT64, (*x.shape[:-1], count), x.layout)])[0]


def _top_shape(node: Node) -> Shape:
    shape, count = node.inputs[0].shape, node.attributes["numItems"]
    if count < 1 or 0 <= (shape or (1,))[-1] < count:
        raise ValueError(f"the {count} largest values cannot be taken from the shape {shape}")
    return (*shape[:-1], count) if shape else ()


@define("TopK", _top_shape, attributes=["numItems"], outputs=2)
def _top_k(cx: Context, node: Node, x: ir.Node) -> list[ir.Node]:
    rows = with_rank(x, 1)
    indices = largest(rows, node.attributes["numItems"])
    starts = numbering((*rows.shape[:-1], 1), ir.FLOAT64) * ir.size_value(rows.shape[-1], ir.FLOAT64)
    values = ir.take(ir.reshape(x, [ir.product(x.shape)]), starts + indices)
    return [ir.reshape(result, result.shape if x.shape else ()) for result in (values, ir.cast(indices, x.dtype))]


def _eye_shape(node: Node) -> Shape:
    x = node.inputs[0]
    if len(x.dynamic_axes) > 1 or len(x.dynamic_axes) + len(x.shape) != 2:
        raise ValueError("the operand must have two static axes, or the batch axis and one static axis")
    return x.shape


@define("EyeLikeOp", _eye_shape, sparse=lambda node: node.attributes.get("OutputSparse", False))
def _eye_like(cx: Context, node: Node, x: ir.Node) -> ir.Node:
    rows = ir.position(x.layout, x.dtype) if x.layout else numbering((x.shape[0], 1), x.dtype)
    return equal(rows, ir.iota(x.shape[-1], x.dtype))
