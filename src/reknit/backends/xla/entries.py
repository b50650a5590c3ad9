"""Sparse values as lists of entries, so that their products gather and scatter rows of a table."""

from collections.abc import Sequence
from typing import Any, TypeGuard

import numpy as np

from reknit import ir
from reknit.backends.numpy import check_sparse
from reknit.ir import Node
from reknit.passes.rewrite import rewrite


def _listed(node: Node) -> list[Any]:
    """The inputs that stand for a sparse one: the most entries of any row, and each row's columns and values."""
    most = ir.Layout()
    return [most, *(ir.dense_input(ir.Type(dtype, (most.rows,), node.layout)) for dtype in (ir.FLOAT64, node.dtype))]


def _is_sparse(x: ir.Layout | Node) -> TypeGuard[Node]:
    return isinstance(x, Node) and x.op == "sparse_input"


def listed_arguments(inputs: Sequence[ir.Layout | Node], arguments: Sequence[Any]) -> list[Any]:
    """Turns the arguments of a program with these inputs into those of `with_entries(program)`."""
    pairs = zip(inputs, arguments, strict=True)
    return [part for x, argument in pairs for part in (_listed_rows(x, argument) if _is_sparse(x) else [argument])]


def _listed_rows(node: Node, rows: ir.Csr) -> list[Any]:
    """The arguments for the inputs that stand for the sparse input `node`. Short rows end in the column -1."""
    check_sparse(node, rows)
    counts = np.diff(rows.starts)
    most, total = int(counts.max(initial=0)), rows.starts[-1]
    if total == most * len(counts):  # as with one-hot data
        return [most, rows.columns[:total], rows.values[:total]]
    used = np.arange(most) < counts[:, None]
    columns, values = np.full(used.shape, -1.0), np.zeros(used.shape, node.dtype)
    columns[used], values[used] = rows.columns[:total], rows.values[:total]
    return [most, columns, values]


def with_entries(program: ir.Program) -> ir.Program:
    """A program without sparse inputs. What nothing but products use is never made dense."""
    listed = {x: _listed(x) for x in program.inputs if _is_sparse(x)}
    dense = {x: ir.put(values, columns, x.shape[0], x.layout) for x, (_, columns, values) in listed.items()}
    sparse_rows = set(dense.values())

    def entries(matrix: Node) -> tuple[Node, Node] | None:
        """For a sparse (m, k) matrix: the columns (m, entries) and the values (m, entries, 1)."""
        plain, (count, width) = matrix.args[0] if matrix.op == "reshape" else matrix, matrix.shape
        if plain in sparse_rows and count == 1:
            values, columns = plain.args
            return ir.reshape(columns, (1, *columns.shape)), ir.reshape(values, (1, *values.shape, 1))
        if plain.op == "one_hot" and plain.shape[-1] == width:
            return ir.reshape(plain.args[0], (count, 1)), ir.full(1, ir.Type(plain.dtype, (count, 1, 1), plain.layout))
        return None

    def rule(node: Node) -> Node | None:
        if node.op == "touched" and (found := entries(node.args[0])):
            columns, values = found
            return ir.elementwise("ne", ir.put(ir.elementwise("ne", values, 0), columns, node.shape[0], None), 0)
        if node.op != "dot":
            return dense.get(node)
        a, b = node.args
        by_row = ir.joint_layout([a.layout, b.layout]) is node.layout
        if by_row and (found := entries(a)):
            return _product(*found, b)
        if found := entries(_transposed(a)):
            columns, values = found
            return ir.put(values * ir.reshape(b, (b.shape[0], 1, b.shape[1])), columns, node.shape[0], node.layout)
        if by_row and (found := entries(_transposed(b))):
            return ir.transpose(_product(*found, ir.transpose(a)))
        return None

    result = rewrite(program, rule)
    result.inputs = [part for x in program.inputs for part in (listed[x] if _is_sparse(x) else [x])]
    return result


def _product(columns: Node, values: Node, table: Node) -> Node:
    return ir.reshape(ir.reduce("sum", values * ir.take(table, columns), [1]), (columns.shape[0], table.shape[1]))


def _transposed(matrix: Node) -> Node:
    """Undoes a transpose, which for a single row has become a reshape."""
    if matrix.op == "reshape" and 1 in matrix.shape:
        return ir.reshape(matrix.args[0], matrix.shape[::-1])
    return matrix.args[0] if matrix.op == "transpose" else ir.transpose(matrix)
