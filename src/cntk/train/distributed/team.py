"""A trainer's part in a job: it runs this worker's minibatch, and leaves the joint loss and metrics."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cntk import graph, runtime
from cntk.graph import Operand, Parameter
from cntk.graph.nodes import resolved
from cntk.train.distributed import learner as protocol
from cntk.train.distributed.learner import DistributedLearner, Gradients, Report, Rows
from cntk.train.step import MOST_STEPS, NO_SAMPLES, Step
from cntk.workers import world
from reknit import ir
from reknit.passes.gradients import touched_rows


@dataclass
class Outbox:
    """Brings gradients out of a step. A sparse one writes only its rows, to a table, and gives the mask of those."""

    tables: dict[Parameter, ir.Storage] = field(default_factory=dict)

    def send(self, cx: runtime.Lowering, parameter: Parameter, gradient: ir.Node) -> ir.Node:
        """A dense gradient as a vector, or the mask of a sparse one as a column."""
        touched = touched_rows(gradient)
        if touched is None:
            return ir.reshape(gradient, (math.prod(parameter.shape),))
        table = self.tables[parameter] = self.tables.get(parameter) or ir.Storage(parameter.shape, gradient.dtype)
        cx.updates[table] = ir.select(touched, gradient, ir.read(table))
        return ir.reshape(touched, (ir.product(touched.shape), 1))

    def receive(self, parameter: Parameter, result: ir.Array) -> ir.Array | Rows:
        if result.ndim == 1:
            return result
        numbers = np.flatnonzero(result != 0).astype(np.int32)
        return Rows(len(result), numbers, self.tables[parameter].read().reshape(len(result), -1)[numbers])


class Team:
    """`learn` is `train_minibatch` with the local learners. `compile` makes the call for a step."""

    def __init__(
        self,
        learners: Sequence[Any],
        step: Step,
        learn: Callable[..., Any],
        compile: Callable[[Step, tuple[Operand, ...]], runtime.Call],
    ) -> None:
        if len({type(learner) for learner in learners}) > 1:
            raise ValueError("if one of a trainer's learners is distributed, all must be, and in the same way")
        self.learners: Sequence[DistributedLearner] = learners
        self.world = world()
        self._step, self._learn = step, learn
        self._parameters = [parameter for learner in learners for parameter in learner.parameters()]
        self._outbox = Outbox()
        exporting = replace(step, fetched_gradients=self._parameters, export=self._outbox.send)
        self._call = functools.lru_cache(MOST_STEPS)(functools.partial(compile, exporting))

    @property
    def is_warming_up(self) -> bool:
        return protocol.is_warming_up(self.learners)

    def train(self, arguments: Any, outputs: tuple[Operand, ...], sweep_end: bool) -> tuple[bool, dict[Operand, Any]]:
        """One step, and this worker's values of `outputs`. `arguments` is None if it has no data."""
        fetched: dict[Operand, Any] = {}

        def work(alone: bool) -> tuple[Report, Gradients]:
            try:
                if arguments is not None:
                    return self._work(arguments, outputs, sweep_end, alone, fetched)
            except ValueError as error:
                if NO_SAMPLES not in str(error):
                    raise
            return Report(sweep_end=sweep_end), {}

        if arguments is not None and any(n < 0 for parameter in self._parameters for n in parameter.shape):
            call = self._call(outputs)
            call.prepare(arguments, call.memory)  # the data settles the shapes, which the workers compare
        report = protocol.step(self.learners, work)
        for storages, values in zip(self._step.totals, report.totals or [(0, 0)]):
            for storage, value in zip(storages, values):
                storage.write(value)
        return report.updated, fetched

    def _work(
        self, arguments: Any, outputs: tuple[Operand, ...], sweep_end: bool, alone: bool, fetched: dict[Operand, Any]
    ) -> tuple[Report, Gradients]:
        updated, gradients = False, {}
        if alone:
            answer = self._learn(arguments, outputs or None, is_sweep_end=sweep_end)
            updated, values = answer if outputs else (answer, {})
            fetched.update(values)
        else:
            results = self._call(outputs).run(arguments)
            fetched.update(zip(outputs, results))
            gradients = {p: self._outbox.receive(p, x) for p, x in zip(self._parameters, results[len(outputs) :])}
        totals = [(total.item(), count.item()) for total, count in self._step.totals]
        return Report(totals, sweep_end, updated, [count.item() for _, count in self._step.counted]), gradients

    def synchronize(self, activity: str) -> None:
        """Gives all workers one model: ends any block, and takes the main worker's running statistics."""
        self.world.wait(activity)
        for learner in self.learners:
            learner.synchronize()
        nodes = graph.nodes_under(graph.Combine(self._step.roots), into_blocks=True)
        norms = [node for node in nodes if node.op_name == "BatchNormalization" and not node.body]
        statistics = [resolved(x) for node in norms for x in node.inputs[3:]]
        protocol.copy_from_main([x for x in statistics if isinstance(x, graph.Stored)], activity)
