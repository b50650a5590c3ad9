"""Applies a rule to every node of a program, operands first, and merges the nodes that are equal."""

from collections.abc import Callable, Hashable

from reknit import ir
from reknit.ir import Node

#: Gives a replacement of the same type, which is rewritten in turn, or None. It cannot see behind a shift.
Rule = Callable[[Node], Node | None]

_UNIQUE = frozenset({"input", "sparse_input", "host"})


def _key(node: Node) -> Hashable:
    if node.op in _UNIQUE:
        return node
    attrs = [(name, x.hex() if isinstance(x, float) else x) for name, x in node.attrs.items()]  # -0.0 is not 0.0
    return node.op, node.args, node.dtype, node.shape, node.layout, *attrs


def rewrite(program: ir.Program, rule: Rule, finish: Callable[[Node], Node] = lambda node: node) -> ir.Program:
    """`finish` is applied to the outputs, the operands of shifts and the sources of layouts."""
    done: dict[Node, Node] = {}
    seen: dict[Hashable, Node] = {}

    def visit(node: Node) -> None:
        args = tuple(done[x] for x in node.args)
        current = node if args == node.args else node.with_args(args)
        key = _key(current)
        if key not in seen:
            done[current] = current
            token = ir.origin.set(node.origin)
            replacement = rule(current)
            if replacement is not None:
                current = settle(replacement)
            ir.origin.reset(token)
            seen[key] = current
        done[node] = seen[key]

    def settle(root: Node) -> Node:
        for node in ir.postorder([root], lambda node: () if node in done else node.args):
            if node not in done:
                visit(node)
        return done[root]

    nodes = program.nodes()
    for node in nodes:
        if node.op == "shift":
            opened = node.with_args(())
            done[node] = done[opened] = opened
        elif node not in done:
            visit(node)

    def finished(node: Node) -> Node:
        return settle(finish(done[node]))

    for node in nodes:
        if node.op == "shift":
            ir.tie(done[node], finished(node.args[0]))
    outputs = [finished(x) if isinstance(x, Node) else x for x in program.outputs]
    updates = {storage: done[x] for storage, x in program.updates.items()}
    sources = {layout: finished(source) for layout in program.layouts(nodes) if (source := program.source(layout))}
    return ir.Program(program.inputs, outputs, updates, sources)
