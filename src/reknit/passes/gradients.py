"""Reverse-mode gradients, through cycles too."""

import functools
import operator
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from reknit import ir
from reknit.ir import Node, elementwise

Rule = Callable[..., Sequence[Node | None]]


def _sqrt(x: Node) -> Node:
    return elementwise("sqrt", x)


def _either(first: Node, g: Node) -> tuple[Node, Node]:
    return ir.select(first, g, 0), ir.select(first, 0, g)


def _reduction(g: Node, y: Node, x: Node) -> list[Node]:
    kind = y.attrs["kind"]
    if kind == "sum":
        return [g]
    if kind != "prod":
        return [ir.select(elementwise("eq", x, y), g, 0)]
    # The product of the others, without dividing by a zero.
    zero = elementwise("eq", x, 0)
    safe = ir.select(zero, 1, x)
    zeros = _reduce_to("sum", zero, y.type)
    return [ir.select(zeros - zero, 0, g * _reduce_to("prod", safe, y.type) / safe)]


def _concat(g: Node, y: Node, *parts: Node) -> list[Node]:
    axis, pieces = y.attrs["axis"], []
    start: ir.Dim = 0
    for part in parts:
        pieces.append(ir.slice_axis(g, axis, start, part.shape[axis]))
        start += part.shape[axis]
    return pieces


def _windows(g: Node, y: Node, x: Node) -> list[Node]:
    return [ir.overlap_add(g, x.shape[: len(y.attrs["strides"])], **y.attrs)]


def _overlap_add(g: Node, y: Node, x: Node) -> list[Node]:
    return [Node("windows", (g,), x.type, **y.attrs)]


def _pack(g: Node, y: Node, x: Node) -> list[Node]:
    rows = ir.unpack(g)
    return [rows if rows.shape == x.shape else ir.take(rows, ir.iota(x.shape[0], ir.FLOAT64))]


# Each rule takes the gradient `g` of the result `y`, then the operands. Rules prefer `y` to the operands, since a
# layer's result is kept for the next layer anyway.
RULES: dict[str, Rule] = {
    "copy": lambda g, y, x: [ir.cast(g, x.dtype)],
    "neg": lambda g, y, x: [-g],
    "abs": lambda g, y, x: [g * (elementwise("lt", 0, x) - elementwise("lt", x, 0))],
    "sqrt": lambda g, y, x: [g / (2 * y)],
    "exp": lambda g, y, x: [g * y],
    "expm1": lambda g, y, x: [g * (y + 1)],
    "log": lambda g, y, x: [g / x],
    "log1p": lambda g, y, x: [g / (1 + x)],
    "tanh": lambda g, y, x: [g * (1 - y * y)],
    "sigmoid": lambda g, y, x: [g * (y * (1 - y))],
    "sin": lambda g, y, x: [g * elementwise("cos", x)],
    "cos": lambda g, y, x: [-g * elementwise("sin", x)],
    "tan": lambda g, y, x: [g * (1 + y * y)],
    "asin": lambda g, y, x: [g / _sqrt(1 - x * x)],
    "acos": lambda g, y, x: [-g / _sqrt(1 - x * x)],
    "atan": lambda g, y, x: [g / (1 + x * x)],
    "sinh": lambda g, y, x: [g * elementwise("cosh", x)],
    "cosh": lambda g, y, x: [g * elementwise("sinh", x)],
    "asinh": lambda g, y, x: [g / _sqrt(1 + x * x)],
    "atanh": lambda g, y, x: [g / (1 - x * x)],
    "add": lambda g, y, a, b: [g, g],
    "sub": lambda g, y, a, b: [g, -g],
    "mul": lambda g, y, a, b: [g * b, g * a],
    "div": lambda g, y, a, b: [g / b, -g * y / b],
    "pow": lambda g, y, a, b: [g * b * elementwise("pow", a, b - 1), g * y * elementwise("log", a)],
    "maximum": lambda g, y, a, b: _either(elementwise("lt", b, y), g),  # a tie goes to the right operand
    "minimum": lambda g, y, a, b: _either(elementwise("lt", y, b), g),
    "select": lambda g, y, condition, a, b: [None, *_either(condition, g)],
    "check": lambda g, y, x, ok: [g, None],
    "custom": lambda g, y, value, *inputs: [None, *y.attrs["rule"](g, y, *inputs)],
    "reshape": lambda g, y, x: [ir.reshape(g, x.shape)],
    "transpose": lambda g, y, x: [ir.transpose(g, [y.attrs["order"].index(i) for i in range(len(x.shape))])],
    "slice": lambda g, y, x: [ir.pad(g, y.attrs["starts"], x.shape, y.attrs["steps"])],
    "pad": lambda g, y, x: [ir.strided_slice(g, y.attrs["starts"], x.shape, y.attrs["steps"])],
    "concat": _concat,
    "windows": _windows,
    "overlap_add": _overlap_add,
    "take": lambda g, y, table, index: [ir.put(g, index, table.shape[0], table.layout), None],
    "put": lambda g, y, x, index: [ir.take(g, index), None],
    "reduce": _reduction,
    "reduce_rows": _reduction,
    "dot": lambda g, y, a, b: [_product(g, ir.transpose(b), a, y), _product(ir.transpose(a), g, b, y)],
    "conv": lambda g, y, x, k: [
        ir.conv_transpose(g, k, x.shape[:-1], **y.attrs),
        ir.conv_kernel(x, g, k.shape, **y.attrs),
    ],
    "conv_transpose": lambda g, y, x, k: [ir.conv(g, k, **y.attrs), ir.conv_kernel(g, x, k.shape, **y.attrs)],
    "take_frames": lambda g, y, x, time: [ir.put_frames(g, time, x.layout), None],
    "put_frames": lambda g, y, x, time: [ir.take_frames(g, time), None],
    "unpack": lambda g, y, x: [ir.pack(g, x.layout)],
    "pack": _pack,
}


def _product(left: Node, right: Node, operand: Node, result: Node) -> Node:
    """The gradient of one operand of the product `result`."""
    rows = ir.joint_layout(x.layout for x in result.args)
    if ir.joint_layout([left.layout, right.layout]) is not rows:
        left = ir.broadcast(left, left.shape, rows)
    return ir.summed_dot(left, right, operand.layout)


def _reduce_to(kind: ir.Reduction, x: Node, type: ir.Type) -> Node:
    shape = (1,) * (len(x.shape) - len(type.shape)) + type.shape
    x = ir.reduce(kind, x, [axis for axis, n in enumerate(shape) if n == 1])
    return ir.reshape(ir.reduce_rows(kind, x, type.layout), type.shape)


def _fit(g: Node, type: ir.Type) -> Node:
    """Gives a gradient the type of its value: sums where the value was broadcast, repeats where it was reduced."""
    g = ir.broadcast(g, ir.joint_shape([g.shape, type.shape]), ir.joint_layout([g.layout, type.layout]))
    return _reduce_to("sum", g, type)


def _carriers(node: Node) -> Sequence[Node]:
    """The operands to which a gradient can flow."""
    if node.op in ("custom", "select"):
        return node.args[1:]
    if node.op in ("check", "take", "put", "take_frames", "put_frames"):
        return node.args[:1]
    if node.op in RULES or node.op in ("shift", "result") or (node.op == "host" and node.attrs["rule"]):
        return node.args
    return ()


def gradients(seeds: Mapping[Node, Node], wrt: Sequence[Node]) -> list[Node]:
    """The gradient of `sum(root * seed)`, over all seeds and all rows, for each node of `wrt`. Seeds broadcast.

    A shift is cut for the sweep: its operand gets an open shift the other way, which is tied once the shift's own
    gradient is complete. So a cycle in the values becomes a cycle in the gradients.
    """
    order = ir.cut_order(seeds, _carriers)
    users: dict[Node, list[Node]] = defaultdict(list)
    for node in order:
        for operand in _carriers(node):
            users[operand].append(node)
    wanted = set(ir.postorder(wrt, users.__getitem__))

    terms: dict[Node, list[Node]] = defaultdict(list)
    for root, seed in seeds.items():
        terms[root].append(ir.broadcast(seed, root.shape, root.layout))
    reverse = {}
    for node in order:
        if node.op == "shift" and node.args[0] in wanted:
            reverse[node] = ir.open_shift(node.type, -node.attrs["offset"])
            terms[node.args[0]].append(reverse[node])

    totals: dict[Node, Node] = {}
    outer_origin = ir.origin.get()
    for node in reversed(order):
        if node not in wanted:
            continue
        ir.origin.set(node.origin)
        if terms[node]:
            totals[node] = functools.reduce(operator.add, terms[node])
        if not any(operand in wanted for operand in _carriers(node)):
            continue
        if node.op == "host":
            parts = _host(node, users[node], totals)
        elif node.op in RULES and node in totals:
            parts = RULES[node.op](totals[node], node, *node.args)
        else:
            continue
        for operand, part in zip(node.args, parts, strict=True):
            if part is not None and operand in wanted:
                terms[operand].append(_fit(part, operand.type))
    ir.origin.set(outer_origin)

    for node, opposite in reverse.items():
        ir.tie(opposite, totals.get(node) or ir.full(0, node.type))
    return [totals.get(node) or ir.full(0, node.type) for node in wrt]


def _host(call: Node, used: list[Node], totals: dict[Node, Node]) -> Sequence[Node | None]:
    known = {result.attrs["index"]: result for result in used}
    results = [known.get(i) or Node("result", (call,), type, index=i) for i, type in enumerate(call.attrs["types"])]
    parts: Sequence[Node | None] = call.attrs["rule"]([totals.get(x) for x in results], results, list(call.args))
    return parts


def touched_rows(gradient: Node) -> Node | None:
    """For a weight that only sparse values multiply: a mask of the rows they used, which broadcasts to the weight.

    None for any other gradient. An update of the form `select(mask, new, old)` costs only the rows in the mask.
    """

    def plain(node: Node) -> Node:
        while node.op in ("reshape", "custom"):
            node = node.args[0]
        return node

    masks = []
    for term in ir.postorder([gradient], lambda node: node.args if node.op in ("add", "reshape") else ()):
        if term.op in ("add", "reshape"):
            continue
        if term.op != "dot" or term.args[0].op != "transpose":
            return None
        matrix = term.args[0].args[0]
        if not plain(matrix).attrs.get("sparse"):
            return None
        leading = [n for n in range(len(gradient.shape) + 1) if ir.product(gradient.shape[:n]) == matrix.shape[1]]
        if not leading:
            return None
        shape = gradient.shape[: leading[0]] + (1,) * (len(gradient.shape) - leading[0])
        masks.append(ir.reshape(ir.touched(matrix), shape))
    return functools.reduce(lambda a, b: elementwise("maximum", a, b), masks)
