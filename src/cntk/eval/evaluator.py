"""Measures a model on minibatches."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from cntk import probes, runtime
from cntk.device import DeviceDescriptor, require_cpu
from cntk.eval.criteria import Criterion, Total, as_functions
from cntk.functions import Function
from cntk.graph import Operand, Variable
from cntk.logging.writer import ProgressWriter

Writers: TypeAlias = ProgressWriter | Sequence[ProgressWriter] | None


class Evaluator:
    """Averages one metric or several over minibatches, and reports the first to the progress writers."""

    def __init__(self, eval_function: Operand | Sequence[Operand], progress_writers: Writers = None) -> None:
        metrics = as_functions(eval_function, "eval_function")
        if not metrics:
            raise ValueError("an evaluator needs an eval_function")
        self._set_up(metrics, progress_writers)

    def _set_up(self, metrics: list[Function], writers: Writers, inputs: Sequence[Variable] | None = None) -> None:
        self._evaluation_functions = tuple(metrics)
        self._metrics = [Criterion.of_metric(function.output) for function in metrics]
        self._writers = [] if writers is None else list(writers) if isinstance(writers, Sequence) else [writers]
        for writer in self._writers:
            if not isinstance(writer, ProgressWriter):
                raise TypeError(f"progress_writers must be ProgressWriters, not {type(writer).__name__}")
        criteria = self._metrics
        self._test = runtime.Call(
            [metric.value for metric in criteria],
            lambda cx: [node for metric in criteria for node in metric.lower(cx)],
            training=False,
            arguments=inputs,
        )

    @property
    def evaluation_function(self) -> Function | None:
        """The first metric."""
        return self._evaluation_functions[0] if self._evaluation_functions else None

    @property
    def evaluation_functions(self) -> tuple[Function, ...]:
        """All metrics."""
        return self._evaluation_functions

    def test_metrics(self, arguments: Any) -> list[Total]:
        """Each metric's `sum`, `samples` and `average` on one minibatch, given as for `Function.eval`."""
        self._require_metric()
        results = self._test.run(arguments)
        totals = [Total(float(value), int(samples)) for value, samples in zip(results[::2], results[1::2])]
        for writer in self._writers:
            writer.update_test(totals[0].samples, totals[0].sum)
        return totals

    def test_minibatch(
        self, arguments: Any, device: DeviceDescriptor | None = None, distributed: bool = False
    ) -> float:
        """The first metric's average per sample on one minibatch, given as for `Function.eval`."""
        require_cpu(device)
        if distributed:
            raise ValueError("distributed=True is not supported: there is only one worker")
        return self.test_metrics(arguments)[0].average

    def summarize_test_progress(self) -> None:
        """Has the progress writers report the testing since the last summary."""
        for writer in self._writers:
            writer.write_test_summary()

    def print_node_timing(self) -> None:
        """Prints what `cntk.debugging.set_node_timing` has measured."""
        probes.print_node_timing()

    def _require_metric(self) -> None:
        if not self._metrics:
            raise ValueError("the trainer has no metric: give it the criterion (loss, metric)")
