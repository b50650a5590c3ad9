"""Builds networks from the text of scripts, and runs them."""

import numpy as np

import cntk
from cntk.script.brainscript import evaluator
from cntk.script.building import build_network
from cntk.script.config import Config
from cntk.script.network import Network
from cntk.script.source import Text


def value(expression):
    return evaluator.evaluate(Text.of(expression)).force()


def brainscript(members):
    return Network.of_draft(evaluator.build(Text.of(f"{{{members}\n}}", "net.bs")))


def configured(text):
    return build_network(Config.parse(text))


def ndl(statements, settings=""):
    return configured(f"{settings}\nNDLNetworkBuilder = [\n{statements}\n]")


def function(network, name):
    return cntk.combine([network.nodes[name]])


def run(network, name, **sequences):
    """The frames of a node, flattened, for one sequence of each input."""
    model = function(network, name)
    data = {x: [np.asarray(sequences[x.name], x.dtype).reshape(-1, *x.shape)] for x in model.arguments}
    result = model.eval(data)
    return (
        np.asarray(result[0]).reshape(len(result[0]), -1) if model.output.dynamic_axes else np.reshape(result, (1, -1))
    )


def matrix(network, name):
    """A parameter as scripts see it, with its first axis first."""
    return network.nodes[name].value.T


def parameter_shapes(network):
    return {name: x.shape[::-1] for name, x in network.nodes.items() if x.is_parameter}


def frames(count, size, seed=0):
    return np.random.default_rng(seed).normal(size=(count, size)).astype(np.float32)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))
