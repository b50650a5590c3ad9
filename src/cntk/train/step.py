"""One training step as a program: forward, loss, metrics, backward and updates."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from cntk import runtime
from cntk.eval.criteria import Criterion, sample_count
from cntk.graph import Parameter, Variable
from cntk.learners import Learner
from cntk.learners.rules import maximum
from reknit import ir

#: How many compiled steps a trainer keeps for different `outputs`.
MOST_STEPS = 32
NO_SAMPLES = "the minibatch has no samples to train on"


@dataclass(frozen=True)
class Step:
    """What a step computes. It runs nothing itself: `build` writes it into a program."""

    #: The loss, then the metrics.
    criteria: Sequence[Criterion]
    #: Where the sum and the count of each criterion are left, so that reading them is optional.
    totals: Sequence[tuple[ir.Storage, ir.Storage]]
    learners: Sequence[Learner]
    #: The program's results: these variables, and then the gradients of these parameters.
    fetched: Sequence[Variable] = ()
    fetched_gradients: Sequence[Parameter] = ()
    #: If there are any, learners count the samples of the longest of these inputs, and not those of the loss.
    #: Each comes with the place where its count is left.
    counted: Sequence[tuple[Variable, ir.Storage]] = ()
    #: See `Lowering.worker`.
    worker: int = 0
    #: Gives the result that stands for a fetched gradient, if that is not the gradient itself.
    export: Callable[[runtime.Lowering, Parameter, ir.Node], ir.Node] | None = None

    @property
    def roots(self) -> list[Variable]:
        return [*(criterion.value for criterion in self.criteria), *self.fetched]

    def build(self, cx: runtime.Lowering) -> list[Any]:
        cx.worker = self.worker
        totals = [criterion.lower(cx) for criterion in self.criteria]
        loss = self.criteria[0].value
        parameters = [*(p for learner in self.learners for p in learner.parameters), *self.fetched_gradients]
        seed = ir.full(1, ir.Type(cx.value(loss).dtype, ()))
        gradients = dict(zip(parameters, cx.gradients({loss: seed}, parameters), strict=True))

        # From here on, only the gradients and the totals say anything about the minibatch.
        samples = ir.check(totals[0][1], totals[0][1], NO_SAMPLES)
        for storages, nodes in zip(self.totals, [(totals[0][0], samples), *totals[1:]], strict=True):
            cx.updates.update(zip(storages, nodes))
        if self.counted:
            counts = {storage: sample_count(cx, x) for x, storage in self.counted}
            cx.updates.update(counts)
            samples = functools.reduce(maximum, counts.values())
        for learner in self.learners:
            learner.add_updates(cx, [gradients[parameter] for parameter in learner.parameters], samples)
        exported = [self.export(cx, p, gradients[p]) if self.export else gradients[p] for p in self.fetched_gradients]
        return [*map(runtime.Fetch, self.fetched), *exported]
