"""Fills in a network's means and inverse standard deviations from the training data."""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from cntk import graph, runtime
from cntk.cli.log import Log
from cntk.cli.reader import Minibatch
from cntk.graph import Variable
from cntk.script.network import Network

_LEAST_VARIANCE = 1e-10


class _Moments:
    """A running mean and variance, merged by Chan's formula so that a large mean costs no precision."""

    def __init__(self, size: int) -> None:
        self.count, self.mean, self.squares = 0, np.zeros(size), np.zeros(size)

    def add(self, batch: runtime.Batch) -> None:
        rows = batch.dense().astype(np.float64).reshape(-1, len(self.mean))
        if len(rows):
            mean = rows.mean(axis=0)
            shift, share = mean - self.mean, len(rows) / (self.count + len(rows))
            self.squares += ((rows - mean) ** 2).sum(axis=0) + shift**2 * self.count * share
            self.mean += shift * share
            self.count += len(rows)


def precompute(network: Network, read: Callable[[Sequence[Variable]], Iterable[Minibatch]], log: Log) -> None:
    """`read` gives the data for some inputs. A statistic that depends on another takes a further pass."""
    log(f"\nPrecomputing --> {len(network.pending)} PreCompute nodes found.\n")
    while network.pending:
        unknown = {constant for _, constant, _ in network.pending}
        ready = [entry for entry in network.pending if unknown.isdisjoint(graph.leaves(graph.Combine([entry[2]])))]
        moments = {x: _Moments(math.prod(x.shape)) for _, _, x in ready}
        call = runtime.Call.fetching(list(moments), packed=True)
        for minibatch in read(call.inputs):
            for accumulator, batch in zip(moments.values(), call.run(minibatch)):
                accumulator.add(batch)
        for kind, constant, x in ready:
            variance = np.maximum(moments[x].squares / max(moments[x].count, 1), _LEAST_VARIANCE)
            constant.value = (moments[x].mean if kind == "Mean" else variance**-0.5).reshape(constant.shape)
            log(f"\t{constant.name} = {kind}()")
        done = {constant for _, constant, _ in ready}
        network.pending[:] = [entry for entry in network.pending if entry[1] not in done]
    log("\nPrecomputing --> Completed.\n")
