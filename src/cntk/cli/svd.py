"""The `SVD` action, which replaces weight matrices by products of two thin ones."""

import re

import numpy as np

from cntk import graph
from cntk.cli.log import Log
from cntk.graph import Parameter, Variable
from cntk.script.config import Config, to_number, to_pattern
from cntk.script.network import Network


def _rules(config: Config) -> list[tuple[re.Pattern[str], float]]:
    """Patterns of names, each with the share of the sum of singular values to keep."""
    ratio = config.number("KeepRatio", 0.4)
    if "SVDConfig" in config and "NodeNameRegex" not in config:
        text = config.read(config.path("SVDConfig"))
        lines = re.finditer(r"(\S+)[ \t]+(\S+)", text.string)
        pairs = [(text[slice(*line.span(1))], to_number(text[slice(*line.span(2))])) for line in lines]
    else:
        pairs = [(config.text("NodeNameRegex"), ratio)]
    return [(to_pattern(pattern), ratio) for pattern, ratio in pairs]


def factorize(config: Config, log: Log) -> None:
    """Replaces each chosen matrix `W` by `W_U * W_V`, and saves the model as `outputModelPath`."""
    network, multiple = Network.load(config.path("modelPath")), config.integer("AlignedSize", 8, least=1)
    rules, output = _rules(config), config.path("outputModelPath")
    products: dict[Variable, Variable] = {}
    for name, x in network.nodes.items():
        ratio = next((ratio for pattern, ratio in rules if pattern.fullmatch(name)), None)
        if ratio is None or not isinstance(x, Parameter) or len(x.shape) != 2 or 1 in x.shape:
            continue
        # Scripts see the transpose of our matrix, so our right factor is their U.
        left, values, right = np.linalg.svd(x.view(), full_matrices=False)
        needed = 1 + int(np.searchsorted(np.cumsum(values), ratio * values.sum(), side="right"))
        rank = min(needed + -needed % multiple, len(values))
        roots = np.sqrt(values[:rank])
        v = Parameter.holding(left[:, :rank] * roots, f"{name}_V")
        u = Parameter.holding(roots[:, None] * right[:rank], f"{name}_U")
        products[x] = graph.build("Times", [v, u], {"outputRank": 1}, name).outputs[0]
        columns, rows = x.shape
        log(
            f"Performing SVD for a {rows:5}-by-{columns:<5} matrix (node name: {name:20}) --- "
            f"keep {100 * ratio:4.1f}% energy ===> keep {rank:5} svd values "
            f"(reduce to {100 * (rows + columns) * rank / (rows * columns):4.1f}% parameters)"
        )
    if not products:
        raise config.error("NodeNameRegex", "no weight matrix has a name that matches")
    network.replaced(products).save(output)
