"""The `test` and `cv` actions."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from cntk import graph
from cntk.cli import settings
from cntk.cli.log import Cadence, Log, Tally
from cntk.cli.networks import named_nodes, operation, trained_network, vertices
from cntk.cli.reader import Minibatch, Reader
from cntk.eval import Evaluator
from cntk.eval.criteria import Criterion
from cntk.functions import Function
from cntk.graph import Variable
from cntk.script.config import Config
from cntk.script.network import Network

_ENTROPIES = ("CrossEntropyWithSoftmax", "CrossEntropy", "ClassBasedCrossEntropyWithSoftmax")
_SILENT = Cadence(0, 0)


class ScriptEvaluator(Evaluator):
    """Averages a formula of summed criteria, such as `ce + penalty`, over the samples and not the minibatches."""

    _criterion_of = staticmethod(Criterion.of_loss)


class Scorer:
    """Averages some criteria over a reader's data."""

    def __init__(self, network: Network, criteria: Mapping[str, Variable]) -> None:
        for name, x in criteria.items():
            if math.prod(x.shape) != 1:
                raise ValueError(f"the criterion '{name}' must be one number, but has the shape {list(x.shape[::-1])}")
        self.names, root = list(criteria), graph.Combine(criteria.values())
        self.inputs = [x for x in graph.leaves(root) if x.is_input]
        known = vertices(network)
        self.operations = [operation(known[x]) for x in criteria.values()]
        self._evaluator = ScriptEvaluator(Function.of(root))

    def measure(self, minibatch: Minibatch, shared: bool = False) -> Sequence[tuple[float, int]]:
        return self._evaluator.test_metrics(minibatch, shared)

    def score(self, reader: Reader, size: int, log: Log, limit: int = 0, cadence: Cadence = _SILENT) -> Tally:
        names, shared = self.names, reader.job.is_parallel
        whole, part, first, number = Tally(names), Tally(names), 1, 0
        with log.progress("Evaluating", limit) as advance:
            for number, minibatch in enumerate(reader.sweep(self.inputs, size, limit, shared), 1):
                totals = self.measure(minibatch, shared)
                whole.add(totals)
                part.add(totals)
                advance(totals[0][1])
                if cadence.is_due(number):
                    log(f"Minibatch[{first}-{number}]: {part}")
                    first, part = number + 1, Tally(names)
        if cadence.every and first <= number:
            log(f"Minibatch[{first}-{number}]: {part}")
        entries = whole.entries()
        for index, kind in enumerate(self.operations):
            if kind in _ENTROPIES:
                with np.errstate(over="ignore"):
                    entries[index] += f"; perplexity = {np.exp(whole.averages[index]):.8f}"
        log(f"Final Results: Minibatch[1-{number}]: {'; '.join(entries)}")
        return whole


def _score(network: Network, reader: Reader, config: Config, log: Log) -> Tally:
    criteria = named_nodes(network, config, "evalNodeNames", [*network.evaluations, *network.criteria])
    if not criteria:
        raise config.error("action", "the network has no criterion or evaluation node; name one in evalNodeNames")
    (size, limit), cadence = settings.extent(config), settings.cadence(config, 100)
    return Scorer(network, criteria).score(
        reader, size, log, limit, cadence if config.integer("traceLevel", 0) else _SILENT
    )


def test(config: Config, log: Log) -> None:
    """Logs the averages of a model's criteria."""
    _score(trained_network(config, log), Reader(config.block("reader"), shuffle=False), config, log)


def cross_validate(config: Config, log: Log) -> None:
    """Tests the models of the epochs `first:step:last`, and names the best by each criterion."""
    interval = config.integers("crossValidationInterval")
    if len(interval) != 3 or interval[1] < 1:
        raise config.error("crossValidationInterval", "crossValidationInterval must be first:step:last, such as 1:1:10")
    reader, final = Reader(config.block("reader"), shuffle=False), config.path("modelPath")
    config.ignore("sleepTimeBetweenRuns")
    results: dict[Path, list[float]] = {}
    for epoch in range(interval[0], interval[2] + 1, interval[1]):
        path = Path(f"{final}.{epoch}")
        if not path.exists():
            log(f"Model {path} does not exist.")
            path = final
        if path.exists() and path not in results:
            log(f"Model {path} --> ")
            results[path] = _score(Network.load(path), reader, config, log).averages
    if not results:
        raise config.error("modelPath", "there is no model to evaluate")
    log("Best models:\n------------")
    for index, averages in enumerate(zip(*results.values())):
        lowest, path = min(zip(averages, results))
        log(f"Based on Err[{index}]: Best model = {path} with min err {lowest:.8g}")
