"""LambdaRank and NDCG, which judge the order of the samples within each group. Both are host calls."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from cntk.graph.nodes import Node
from cntk.graph.operations.common import define_formula, no_axes
from cntk.graph.types import Shape
from reknit import ir


def _rows(value: Any) -> ir.Array:
    return np.ravel(np.concatenate(value) if isinstance(value, list) and value else value).astype(np.float64)


def _groups(outputs: Any, gains: Any, groups: Any) -> Iterator[tuple[ir.Array, ir.Array, ir.Array]]:
    """The outputs, gains and ranks in each run of equal group numbers. A tie ranks the lower gain first."""
    starts = np.flatnonzero(np.diff(_rows(groups))) + 1
    for output, gain in zip(np.split(_rows(outputs), starts), np.split(_rows(gains), starts)):
        yield output, gain, np.argsort(np.lexsort((gain, -output)))


def _ndcg_at_1(outputs: Any, gains: Any, groups: Any) -> list[Any]:
    parts = _groups(outputs, gains, groups)
    shares = [gain[rank.argmin()] / gain.max() if gain.max(initial=0) else 0 for _, gain, rank in parts]
    return [100 * np.mean(shares) * len(_rows(outputs))]


def _lambda_rank(outputs: Any, gains: Any, groups: Any) -> list[Any]:
    """The loss and its gradient, which weighs each pair by how much NDCG would change if the two changed places."""
    shares, pulls = [], []
    for output, gain, rank in _groups(outputs, gains, groups):
        discounts = 1 / np.log(2 + np.arange(len(gain)))
        ideal = np.sort(gain)[::-1] @ discounts or np.inf
        shares.append(gain @ discounts[rank] / ideal)
        change = np.maximum(gain[:, None] - gain, 0) * np.abs((discounts[rank, None] - discounts[rank]) / ideal)
        pairs = change * (1 - np.tanh((output[:, None] - output) / 2)) / 2
        pulls.append(pairs.sum(axis=0) - pairs.sum(axis=1))
    gradient = np.concatenate(pulls)
    loss = 100 * (1 - np.mean(shares)) * len(gradient)
    return [
        loss,
        np.split(gradient, np.cumsum(list(map(len, outputs)))[:-1]) if isinstance(outputs, list) else gradient,
    ]


def _ranking_shape(node: Node) -> Shape:
    if any(n > 1 for x in node.inputs for n in x.shape):
        raise ValueError("each operand must have one number per sample")
    return ()


def _per_sample(*operands: ir.Node) -> list[ir.Node]:
    layout = ir.joint_layout(x.layout for x in operands)
    return [ir.broadcast(x, x.shape, layout) for x in operands]


@define_formula("NDCG", shape=_ranking_shape, axes=no_axes)
def _lower_ndcg(node: Node, output: ir.Node, gain: ir.Node, group: ir.Node) -> ir.Node:
    return ir.host_call(_ndcg_at_1, _per_sample(output, gain, group), [ir.Type(output.dtype, ())])[0]


@define_formula("LambdaRank", shape=_ranking_shape, axes=no_axes)
def _lower_lambda_rank(node: Node, output: ir.Node, gain: ir.Node, group: ir.Node) -> ir.Node:
    operands = _per_sample(output, gain, group)
    loss, gradient = ir.host_call(_lambda_rank, operands, [ir.Type(output.dtype, ()), operands[0].type])
    return ir.custom_gradient(loss, [output], lambda g, *_: [g * gradient])
