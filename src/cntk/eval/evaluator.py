"""Measures a model on minibatches."""

from collections.abc import Sequence
from typing import Any

from cntk import probes, runtime
from cntk.device import DeviceDescriptor, computing_on
from cntk.eval.criteria import Criterion, Total, as_functions
from cntk.functions import Function
from cntk.graph import Operand, Variable
from cntk.logging.writer import ProgressWriter
from cntk.workers import world

type Writers = ProgressWriter | Sequence[ProgressWriter] | None


class Evaluator:
    """Averages one metric or several over minibatches, and reports the first to the progress writers."""

    #: Finds the samples that a metric is averaged over.
    _criterion_of = staticmethod(Criterion.of_metric)

    def __init__(self, eval_function: Operand | Sequence[Operand], progress_writers: Writers = None) -> None:
        metrics = as_functions(eval_function, "eval_function")
        if not metrics:
            raise ValueError("an evaluator needs an eval_function")
        self._set_up(metrics, progress_writers)

    def _set_up(self, metrics: list[Function], writers: Writers, inputs: Sequence[Variable] | None = None) -> None:
        self._evaluation_functions = tuple(metrics)
        self._metrics = [self._criterion_of(function.output) for function in metrics]
        self._writers = [] if writers is None else list(writers) if isinstance(writers, Sequence) else [writers]
        for writer in self._writers:
            if not isinstance(writer, ProgressWriter):
                raise TypeError(f"progress_writers must be ProgressWriters, not {type(writer).__name__}")
        self._test = runtime.Call([metric.value for metric in self._metrics], self._lower_metrics, arguments=inputs)

    def _lower_metrics(self, cx: runtime.Lowering) -> list[Any]:
        return [node for metric in self._metrics for node in metric.lower(cx)]

    @property
    def evaluation_function(self) -> Function | None:
        """The first metric."""
        return self._evaluation_functions[0] if self._evaluation_functions else None

    @property
    def evaluation_functions(self) -> tuple[Function, ...]:
        """All metrics."""
        return self._evaluation_functions

    def test_metrics(self, arguments: Any, distributed: bool = False) -> list[Total]:
        """Each metric's `sum`, `samples` and `average` on one minibatch, given as for `Function.eval`.

        If `distributed`, all workers call this and get the totals over their minibatches, of which any may be `{}`.
        """
        self._require_metric()
        results = self._test_together(arguments) if distributed else self._test.run(arguments)
        totals = [Total(float(value), int(samples)) for value, samples in zip(results[::2], results[1::2])]
        for writer in self._writers:
            writer.update_test(totals[0].samples, totals[0].sum)
        return totals

    def _test_together(self, arguments: Any) -> list[float]:
        own = [0.0] * (2 * len(self._metrics))
        if not (isinstance(arguments, dict) and not arguments):
            results = self._test.run(arguments)
            own = [float(x) for value, count in zip(results[::2], results[1::2]) for x in (count and value, count)]
        return [sum(terms) for terms in zip(*world().gather("tests a minibatch", own))]

    def test_minibatch(
        self, arguments: Any, device: DeviceDescriptor | None = None, distributed: bool = False
    ) -> float:
        """The first metric's average per sample on one minibatch, given as for `Function.eval`."""
        with computing_on(device):
            return self.test_metrics(arguments, distributed)[0].average

    def summarize_test_progress(self) -> None:
        """Has the progress writers report the testing since the last summary."""
        for writer in self._writers:
            writer.write_test_summary()

    def print_node_timing(self) -> None:
        """Prints the time of each layer, as gathered under `debugging.set_node_timing`."""
        probes.print_node_timing(function.output for function in self._evaluation_functions)

    def _require_metric(self) -> None:
        if not self._metrics:
            raise ValueError("the trainer has no metric: give it the criterion (loss, metric)")
