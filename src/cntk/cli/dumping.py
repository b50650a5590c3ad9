"""The `dumpNode` action: a model's nodes and values, as text."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from cntk.cli.log import Log
from cntk.cli.networks import named_nodes, operation, vertices
from cntk.graph import Stored, Variable
from cntk.script.config import Config, to_pattern
from cntk.script.drafts.vertices import STATISTICS, Vertex
from cntk.script.network import Network

_ALL = "__AllNodes__"


def dump_nodes(config: Config, log: Log) -> None:
    """Writes all nodes, or those that `nodeName` or `nodeNameRegex` picks, to `outputFile`."""
    model, name = config.path("modelPath"), config.string("nodeName", _ALL)
    values, metadata = config.boolean("printValues", True), config.boolean("printMetadata", True)
    if not (values or metadata):
        raise config.error("printValues", "with neither printValues nor printMetadata there is nothing to dump")
    network = Network.load(model)
    nodes = network.nodes
    if config.string("nodeNameRegex", ""):
        pattern = to_pattern(config.text("nodeNameRegex"))
        nodes = {name: x for name, x in nodes.items() if pattern.fullmatch(name)}
    elif name != _ALL:
        nodes = named_nodes(network, config, "nodeName", [])
    path = config.path("outputFile") if "outputFile" in config else Path(f"{model}.{name}.txt")
    dump(network, list(nodes.values()), path, values, metadata)
    log(f"DumpNodeInfo: wrote {len(nodes)} nodes to {path}")


def dump(network: Network, nodes: Sequence[Variable], path: Path, values: bool, metadata: bool = True) -> None:
    known = vertices(network)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8") as file:
        file.write(" ")
        for x in sorted(nodes, key=lambda x: known[x].name.lower()):
            if metadata:
                file.write(f"\n{known[x].name}={operation(known[x])} {_details(known[x], x, network)}")
            if values and isinstance(x, Stored):
                file.write("\n " if metadata else "")
                file.writelines(_rows(x))
                file.write(f"{'#' * 68} " if metadata else "")


def _matrix_shape(x: Variable) -> tuple[int, int]:
    return math.prod(x.shape[-1:]), math.prod(x.shape[:-1])


def _details(vertex: Vertex, x: Variable, network: Network) -> str:
    dims = x.shape[::-1]
    if x.is_input:
        return f"[ {' , '.join(map(str, dims))} ] "
    if not vertex.operands and isinstance(x, Stored):
        multiplier = network.rate_multipliers.get(x, float(x.is_parameter))
        learning = f"learningRateMultiplier={multiplier:f}  NeedsGradient={str(x.is_parameter).lower()}"
        return f"[{','.join(map(str, _matrix_shape(x)))}]   {learning} "
    text = f"( {' , '.join(operand.name for operand in vertex.operands)} ) "
    if vertex.type in STATISTICS:
        text += f"[{' x '.join(map(str, dims))}]   HasComputed={str(vertex.attrs.get('hasComputed', False)).lower()} "
    return text


def _rows(x: Stored) -> Iterator[str]:
    """With enough digits to give back the very same numbers."""
    digits = 17 if x.dtype == np.float64 else 9
    for row in x.view().reshape(_matrix_shape(x)[::-1]).T:
        yield "".join([f"{value:.{digits}g} " for value in row.tolist()]) + "\n "
