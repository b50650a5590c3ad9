"""Finds the network and the nodes that an action works on."""

from __future__ import annotations

from collections.abc import Sequence

from cntk.cli.log import Log
from cntk.graph import Variable
from cntk.script.building import build_network, has_builder
from cntk.script.config import Config
from cntk.script.drafts import loading
from cntk.script.drafts.vertices import Vertex
from cntk.script.network import Network


def trained_network(config: Config, log: Log) -> Network:
    """The network to test or to write from: that of the block's builder, or else the one at `modelPath`."""
    if has_builder(config):
        network = build_network(config)
        if not (network.is_new and "modelPath" in config and config.path("modelPath").is_file()):
            return network
        log(f"The network builder makes an untrained network, so '{config.path('modelPath')}' is used instead.")
    return Network.load(config.path("modelPath"))


def named_nodes(network: Network, config: Config, setting: str, default: Sequence[Variable]) -> dict[str, Variable]:
    """The nodes that a setting such as `outputNodeNames` lists, or else the `default` ones, by name."""
    chosen: list[Variable] = []
    for name in config.strings(setting, []):
        if not (found := network.find(name)):
            raise config.error(setting, f"the network has no node named '{name}'", name, network.nodes)
        chosen += found
    names = {x: name for name, x in network.nodes.items()}
    return {names.get(x, x.uid): x for x in chosen or default}


def vertices(network: Network) -> dict[Variable, Vertex]:
    """The nodes as scripts see them."""
    if network.origin:
        return {x: vertex for vertex, x in network.origin[1].items()}
    return loading.vertices_of(network.root.outputs)


def operation(vertex: Vertex) -> str:
    """What CNTK's logs call a node's operation."""
    return str(vertex.attrs.get("op", vertex.type))
