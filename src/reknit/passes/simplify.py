"""Rewrites that make a program smaller. They run after the gradients are taken, and erase the custom ones."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from reknit import ir
from reknit.ir import Node
from reknit.passes.rewrite import rewrite

_FOLDED: dict[str, Callable[..., Any]] = {
    "neg": np.negative,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
}
_MOVES = frozenset({"copy", "reshape", "transpose", "slice", "windows"})
#: The right operand with which an operation does nothing.
_NEUTRAL = {"add": 0.0, "sub": 0.0, "mul": 1.0, "div": 1.0, "pow": 1.0}


def literal(node: Node) -> float | None:
    return node.attrs["value"] if node.op == "full" else None


def _widened(x: Node, node: Node) -> Node:
    return ir.broadcast(x, node.shape, node.layout)


def fold_literals(node: Node) -> Node | None:
    values = [literal(x) for x in node.args]
    if node.op in _MOVES and values[0] is not None:
        return ir.full(values[0], node.type)
    if node.op in _FOLDED and None not in values:
        with np.errstate(all="ignore"):
            return ir.full(_FOLDED[node.op](*map(node.dtype.type, values)), node.type)
    if node.op == "select" and values[0] is not None:
        return _widened(node.args[1 if values[0] else 2], node)
    if node.op in _NEUTRAL and values[1] == _NEUTRAL[node.op]:
        return _widened(node.args[0], node)
    if node.op in ("add", "mul") and values[0] == _NEUTRAL[node.op]:
        return _widened(node.args[1], node)
    if node.op == "pow" and values[1] == 2:
        return _widened(node.args[0] * node.args[0], node)
    return None


def broadcast_last(node: Node) -> Node | None:
    """op(broadcast(x)) -> broadcast(op(x)), so that no element is computed twice."""

    def narrow(x: Node) -> Node:
        if x.op == "full" and (x.shape or x.layout):
            return ir.full(x.attrs["value"], ir.Type(x.dtype, ()))
        return x.args[0] if x.op == "copy" and x.args[0].dtype == x.dtype else x

    if node.op not in ir.ELEMENTWISE or node.op == "check":
        return None
    args = tuple(map(narrow, node.args))
    if args == node.args:
        return None
    return _widened(ir.cast(args[0], node.dtype) if node.op == "copy" else ir.elementwise(node.op, *args), node)


def join_moves(node: Node) -> Node | None:
    """Two reshapes or two transposes are one, and moving only axes of size 1 is a reshape."""
    if node.op == "reshape" and node.args[0].op == "reshape":
        return ir.reshape(node.args[0].args[0], node.shape)
    if node.op == "transpose":
        (x,), order = node.args, node.attrs["order"]
        if x.op == "transpose":
            return ir.transpose(x.args[0], [x.attrs["order"][axis] for axis in order])
        moved = [axis for axis in order if x.shape[axis] != 1]
        if moved == sorted(moved):
            return ir.reshape(x, node.shape)
    return None


def transpose_last(node: Node) -> Node | None:
    """op(transpose(x)) -> transpose(op(x)), so that the data between two convolutions stays channels last."""
    if not node.layout or node.op not in ir.ELEMENTWISE | {"reduce", "slice", "pad", "concat"}:
        return None
    rank = len(node.shape)
    large = [x for x in node.args if x.layout and len(x.shape) == rank and sum(n != 1 for n in x.shape) > 1]
    orders = [x.attrs["order"] for x in large if x.op == "transpose"]
    if len(orders) < len(large) or len(set(orders)) > 1 or node.op in ("slice", "pad", "concat"):
        orders = [order for order in orders if order[0] == rank - 1 and rank > 2]
    if not orders:
        return None
    back = [orders[0].index(axis) for axis in range(rank)]

    def moved(items: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(items[axis] for axis in back)

    attrs = {name: moved(x) if name in ("starts", "steps") else x for name, x in node.attrs.items()}
    if node.op == "concat":
        attrs["axis"] = orders[0][attrs["axis"]]
    args = [ir.transpose(ir.reshape(x, (1,) * (rank - len(x.shape)) + x.shape), back) for x in node.args]
    return ir.transpose(Node(node.op, args, ir.Type(node.dtype, moved(node.shape), node.layout), **attrs), orders[0])


def erase_custom(node: Node) -> Node | None:
    return node.args[0] if node.op == "custom" else None


#: Each can be left out without changing any result, but for the first.
RULES = (erase_custom, fold_literals, broadcast_last, join_moves, transpose_last)


def simplified(node: Node) -> Node | None:
    return next(filter(None, (rule(node) for rule in RULES)), None)


def simplify(program: ir.Program) -> ir.Program:
    return rewrite(program, simplified)
