"""Finds the network and the nodes that an action works on."""

from collections.abc import Sequence

from cntk.cli.log import Log
from cntk.graph import Variable
from cntk.script.building import build_network
from cntk.script.config import Config
from cntk.script.drafts import loading
from cntk.script.drafts.vertices import Vertex
from cntk.script.network import Network
from cntk.script.source import ScriptError


def trained_network(config: Config, log: Log) -> Network:
    """The network to test or to write from: that of the block's builder, or else the one at `modelPath`."""
    network = build_network(config)
    if network.is_new and "modelPath" in config and config.path("modelPath").is_file():
        log(f"The network builder makes an untrained network, so '{config.path('modelPath')}' is used instead.")
        network = Network.load(config.path("modelPath"))
    elif network.is_new and any(x.is_parameter for x in network.nodes.values()):
        log("There is no model at modelPath, so the builder's network is used with its first values.")
    network.warn_of_pending()
    return network


def named_nodes(network: Network, config: Config, setting: str, default: Sequence[Variable]) -> dict[str, Variable]:
    """The nodes that a setting such as `outputNodeNames` lists, or else the `default` ones, by name."""
    found = {name: network.find(name) for name in config.strings(setting, [])}
    chosen = [x for nodes in found.values() for x in nodes]
    for name in (name for name in found if not found[name]):
        problem = f"the network has no node named '{name}'"
        if not chosen:
            raise config.error(setting, problem, name, network.nodes)
        config.warn(setting, problem, name, network.nodes)  # CNTK's own examples list nodes that they lack
    return _by_name(network, chosen or default)


def chosen_outputs(network: Network, patterns: Sequence[str]) -> dict[str, Variable]:
    """The nodes that `--outputs` lists, or else the network's outputs, by name."""
    chosen = []
    for pattern in patterns:
        if not (found := network.find(pattern)):
            raise ScriptError(f"the model has no node named '{pattern}'", name=pattern, known=network.nodes)
        chosen += found
    if not (chosen or network.outputs):
        raise ValueError("the model marks no node as an output; name some with --outputs")
    return _by_name(network, chosen or network.outputs)


def _by_name(network: Network, nodes: Sequence[Variable]) -> dict[str, Variable]:
    names = {x: name for name, x in network.nodes.items()}
    return {names.get(x, x.uid): x for x in nodes}


def vertices(network: Network) -> dict[Variable, Vertex]:
    """The nodes as scripts see them."""
    if network.origin:
        return {x: vertex for vertex, x in network.origin[1].items()}
    return loading.vertices_of(network.root.outputs)


def operation(vertex: Vertex) -> str:
    """What CNTK's logs call a node's operation."""
    return str(vertex.attrs.get("op", vertex.type))
