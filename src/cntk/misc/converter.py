"""Replaces parts of a model."""

from collections.abc import Callable

from cntk import graph
from cntk.functions import Function
from cntk.graph import Node, Stored, Variable


def convert(
    root_func: Function, filter: Callable[[Function], object], converter: Callable[[Function], Function]
) -> Function:
    """A copy of a model in which `converter(f)`, built on `f.inputs`, replaces each function that `filter` accepts.

    It looks into blocks too. The copy shares the model's inputs and parameters.
    """
    root = graph.clone(graph.Combine(root_func.outputs), "share", {x: x for x in root_func.arguments})
    results: dict[Node, list[Variable]] = {}
    for node in graph.nodes_under(root, into_blocks=True):
        if isinstance(node, graph.Block):
            body = graph.Combine(results[node.body]) if node.body in results else node.body
            node.inputs = [*(x for x in graph.leaves(body, python_order=False) if isinstance(x, Stored)), *node.actuals]
            node.enclose(body, node.arguments)
        function = Function.of(node, composite=False)
        if not isinstance(node, graph.Combine) and filter(function):
            # Its old outputs, which the rest of the graph reads, become aliases of the replacement's.
            results[node] = node.outputs
            node.adopt([Variable.make("Output", *x.inferred, name=x.name) for x in node.outputs])
            for old, new in zip(results[node], converter(function).outputs, strict=True):
                graph.build("NoOp", [new]).adopt([old])
    graph.settle(root.outputs)
    return Function.of(root, name=root_func.name)
