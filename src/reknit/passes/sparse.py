"""Gives sparse values operations of their own, whose cost follows the number of entries and not the width.

The first operand of each is a source of entries: `csr`, for a sparse input, or the index of a `one_hot`. It stands for
a matrix with `width` columns.

    sparse_dot(source, w)            the product
    sparse_sum(source, g, [used])    its transpose times g, summed over all rows; with `used`, only those rows of it
    sparse_marks(source)             (width, 1): not zero for each column that has an entry
    used_columns(*sources)           (1 + 2 width): how many columns have an entry, which, and where each is in the list
    densify(source)                  the matrix itself
    sparse_update(source, g)         as an update: adds that sum to the storage
    replace_rows(values, index)      as an update: only these rows of the storage change
"""

import functools

from reknit import ir
from reknit.ir import Node
from reknit.passes.rewrite import rewrite
from reknit.passes.simplify import literal


def _plain(node: Node) -> Node:
    return node.args[0] if node.op == "reshape" else node


def _source(node: Node) -> Node | None:
    """The entries behind `node`, if it is a sparse value."""
    node = _plain(node)
    return node.args[0] if node.op == "densify" else None


def _operations(node: Node) -> Node | None:
    if node.op == "sparse_input":
        entries = Node("csr", (), ir.Type(node.dtype, (), node.layout), input=node, size=node.shape[0])
        return Node("densify", (entries,), node.type)
    if node.op == "one_hot":
        return Node("densify", (Node("index", node.args, node.args[0].type, size=node.shape[-1]),), node.type)
    if node.op == "touched":
        (x,) = node.args
        if source := _source(x):
            return ir.elementwise("ne", Node("sparse_marks", (source,), node.type), 0)
        marks = ir.reduce_rows("sum", ir.reduce("sum", ir.elementwise("ne", x, 0), [0]), None)
        return ir.elementwise("ne", ir.reshape(marks, node.shape), 0)
    if node.op != "dot":
        return None
    a, b = node.args
    rows = ir.joint_layout([a.layout, b.layout])
    if (source := _source(a)) and rows is node.layout:
        return Node("sparse_dot", (source, b), node.type)
    # The transpose of a single row has become a reshape.
    source = _source(a.args[0]) if a.op == "transpose" else _source(a) if a.shape[1] == 1 else None
    if source and node.layout is None:
        return Node("sparse_sum", (source, ir.broadcast(b, b.shape, rows)), node.type)
    if (source := _source(b)) and b.shape[1] == 1 and rows is node.layout:
        flipped = Node("sparse_dot", (source, ir.transpose(a)), ir.Type(node.dtype, node.shape[::-1], rows))
        return ir.reshape(flipped, node.shape)
    return None


def _marked(mask: Node) -> list[Node] | None:
    """The `sparse_marks` of which `mask` is the union."""
    nodes = ir.postorder([mask], lambda node: node.args if node.op in ("maximum", "reshape") else ())
    tests = [node for node in nodes if node.op not in ("maximum", "reshape")]
    if all(test.op == "ne" and test.args[0].op == "sparse_marks" for test in tests):
        return [test.args[0] for test in tests]
    return None


class _Rows:
    """Values of `width` rows, cut down to the rows that `sources` use: one per row of a new layout."""

    def __init__(self, sources: tuple[Node, ...], width: ir.Dim) -> None:
        self.sources, self.width = sources, width
        self.used = Node("used_columns", sources, ir.Type(ir.FLOAT64, (1 + 2 * width,)))
        self.layout = ir.Layout(source=ir.reshape(ir.slice_axis(self.used, 0, 0, 1), ()))
        self.index = ir.pack(ir.slice_axis(self.used, 0, 1, width), self.layout)
        self.done: dict[Node, Node] = {}

    def of(self, root: Node) -> Node:
        def operands(node: Node) -> tuple[Node, ...]:
            return node.args if node.op in ir.ELEMENTWISE - {"copy"} and node.shape == root.shape else ()

        for node in ir.postorder([root], operands):
            if node not in self.done:
                args = [self.done[x] for x in operands(node)]
                self.done[node] = ir.elementwise(node.op, *args, **node.attrs) if args else self._leaf(node, root.shape)
        return ir.broadcast(self.done[root], (ir.product(root.shape) // self.width,), self.layout)

    def _leaf(self, node: Node, shape: ir.Shape) -> Node:
        row = (ir.product(shape) // self.width,)
        if node.op == "full":
            return ir.full(node.attrs["value"], ir.Type(node.dtype, ()))
        if ir.product(node.shape) == 1:
            return ir.reshape(node, ())
        total = _plain(node)
        if total.op == "sparse_sum" and total.args[0] in self.sources and total.shape == (self.width, *row):
            return Node("sparse_sum", (*total.args, self.used), ir.Type(node.dtype, row, self.layout), size=self.width)
        return ir.take(ir.reshape(ir.broadcast(node, shape, None), (self.width, *row)), self.index)


def _selected_rows(mask: Node, shape: ir.Shape) -> tuple[tuple[Node, ...], ir.Dim] | None:
    """The sources and the width of a mask that marks whole rows of an array of `shape`."""
    marks = _marked(mask)
    if not marks or len(mask.shape) != len(shape) or ir.product(mask.shape) != (width := marks[0].shape[0]):
        return None
    fits = any(ir.product(shape[:n]) == width and mask.shape[:n] == shape[:n] for n in range(len(shape) + 1))
    return (tuple(mark.args[0] for mark in marks), width) if fits else None


def _masked_sum(node: Node) -> Node | None:
    """sum(select(marks, x, 0)), or sum(marks) -> a sum over the marked rows"""
    if node.op != "reduce" or node.attrs["kind"] != "sum" or node.layout or ir.product(node.shape) != 1:
        return None
    (x,) = node.args
    mask, terms = x.args[:2] if x.op == "select" and literal(x.args[2]) == 0 else (x, ir.full(1, x.type))
    if terms.shape != x.shape or not (selected := _selected_rows(mask, x.shape)):
        return None
    return ir.reshape(ir.reduce_rows("sum", ir.reduce("sum", _Rows(*selected).of(terms), [0]), None), node.shape)


def _plain_step(new: Node, old: Node) -> Node | None:
    """old - rate * sparse_sum(source, g) -> sparse_update(source, -rate * g), which needs no list of rows."""
    if new.op != "sub" or new.args[0] is not old or new.args[1].op != "mul":
        return None
    rate, total = new.args[1].args[0], _plain(new.args[1].args[1])
    if total.op != "sparse_sum" or ir.product(rate.shape) != 1 or ir.product(total.shape) != ir.product(old.shape):
        return None
    source, gradient = total.args
    return Node("sparse_update", (source, -ir.reshape(rate, ()) * gradient), total.type)


def _row_updates(program: ir.Program) -> ir.Program:
    """select(marks, new, old) -> replace_rows(the marked rows of new, their index)"""
    rows = functools.cache(_Rows)
    updates = dict(program.updates)
    for storage, update in program.updates.items():
        if update.op == "sub" and update.args[0].attrs.get("storage") is storage:
            updates[storage] = _plain_step(update, update.args[0]) or update
        if update.op != "select" or update.args[2].attrs.get("storage") is not storage:
            continue
        mask, new, old = update.args
        if new.shape == update.shape and (selected := _selected_rows(mask, new.shape)):
            if (step := _plain_step(new, old)) and step.args[0] in selected[0]:
                updates[storage] = step
            else:
                some = rows(*selected)
                updates[storage] = Node("replace_rows", (some.of(new), some.index), update.type)
    return ir.Program(program.inputs, program.outputs, updates, program.sources)


def use_sparsity(program: ir.Program) -> ir.Program:
    if not any(node.op in ("sparse_input", "one_hot", "touched") for node in program.nodes()):
        return program
    return _row_updates(rewrite(program, lambda node: _operations(node) or _masked_sum(node)))
