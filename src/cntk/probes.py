"""Where the debugging switches meet the runtime."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from cntk.graph import Node, Variable, nodes_under, outline
from reknit import debug, ir

#: Each value that a node is lowered to passes through these, and their result takes its place.
active: dict[str, Callable[[Node, ir.Node], ir.Node]] = {}


def print_node_timing(outputs: Iterable[Variable]) -> None:
    """Prints the time that each layer under `outputs` took, the slowest first, and starts afresh."""
    layer_of = {part.label: layer for layer in outline.layers(outputs) for part in _parts(layer)}
    seconds: dict[outline.Layer | None, float] = defaultdict(float)
    for (origin, _), spent in debug.seconds.items():
        seconds[layer_of.get(origin)] += spent
    debug.seconds.clear()
    total = sum(seconds.values()) or 1
    for layer, spent in sorted(seconds.items(), key=lambda row: -row[1]):
        print(f"{spent * 1e3:10.3f} ms {spent / total:6.1%}  {_title(layer)}")


def _parts(layer: outline.Layer) -> list[Node]:
    bodies = [node.body for node in layer.nodes if node.body]
    return [*layer.nodes, *(part for body in bodies for part in nodes_under(body, into_blocks=True))]


def _title(layer: outline.Layer | None) -> str:
    if layer is None:
        return "the rest: learners, totals, moving data, other functions"
    name = f" '{outline.printable(layer.name)}'" if layer.name else ""
    return f"{layer.kind}{name} -> {layer.shapes}"
