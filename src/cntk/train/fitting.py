"""`Function.train` and `Function.test`: a session in one call, which returns what it saw."""

from collections.abc import Iterable, Sequence
from typing import Any

from cntk import runtime
from cntk.eval.criteria import Criterion
from cntk.eval.evaluator import Evaluator
from cntk.functions import Function
from cntk.graph.records import Record
from cntk.learners.schedules import Schedule
from cntk.logging.writer import Counts, ProgressWriter, Sums, average, window_average
from cntk.train.configs import CheckpointConfig, CrossValidationConfig, Frequency, TestConfig
from cntk.train.feeds import Feed, Measurement, Streams, as_arrays, as_sizes, is_source
from cntk.train.trainer import Trainer
from cntk.train.training_session import TrainingSession


class _Collector(ProgressWriter):
    def __init__(self, frequency: int | None) -> None:
        super().__init__(frequency)
        self.updates: list[Record] = []
        self.epochs: list[Record] = []
        self.tests: list[Record] = []

    def on_write_training_update(
        self, samples: Counts, updates: Counts, aggregate_loss: Sums, aggregate_metric: Sums
    ) -> None:
        loss, metric = window_average(aggregate_loss, samples), window_average(aggregate_metric, samples)
        self.updates.append(Record(loss=loss, metric=metric, samples=samples[1] - samples[0]))

    def on_write_training_summary(
        self, samples: int, updates: int, summaries: int, aggregate_loss: float, aggregate_metric: float, *_: Any
    ) -> None:
        loss, metric = average(aggregate_loss, samples), average(aggregate_metric, samples)
        self.epochs.append(Record(loss=loss, metric=metric, samples=samples))

    def on_write_test_summary(
        self, samples: int, updates: int, summaries: int, aggregate_metric: float, *_: Any
    ) -> None:
        self.tests.append(Record(metric=average(aggregate_metric, samples), samples=samples))


def train(
    function: Function,
    minibatch_source: Any,
    minibatch_size: int | Schedule,
    streams: Sequence[Any] | None,
    model_inputs_to_streams: Streams | None,
    parameter_learners: Any,
    callbacks: Iterable[Any] | None,
    progress_frequency: Frequency,
    max_epochs: float | None,
    epoch_size: int | None,
    max_samples: int | None,
) -> Record:
    if max_samples is None:
        epoch_size = _samples_in(minibatch_source, function) if epoch_size is None else epoch_size
        max_samples = int((1 if max_epochs is None else max_epochs) * epoch_size)
        if epoch_size and max_samples < 1:
            raise ValueError(f"max_epochs = {max_epochs} of {epoch_size} samples each leaves nothing to train on")
    elif max_epochs is not None:
        raise ValueError("give max_epochs or max_samples, not both")
    if progress_frequency is None:
        progress_frequency = epoch_size
    sizes, callbacks = as_sizes(minibatch_size), list(callbacks or ())
    for callback in callbacks:
        if not isinstance(callback, ProgressWriter | CheckpointConfig | CrossValidationConfig | TestConfig):
            raise ValueError(f"callbacks are progress writers and a session's configs, not {type(callback).__name__}")

    writers = [callback for callback in callbacks if isinstance(callback, ProgressWriter)]
    per_summary = progress_frequency // int(sizes[0]) if isinstance(progress_frequency, int) else None
    collector = _Collector(getattr(writers[0], "freq", per_summary) if writers else per_summary)
    trainer = Trainer(None, function, parameter_learners, [*writers, collector])
    feed = Feed.of(minibatch_source, _streams(function, streams, model_inputs_to_streams), function, repeat=True)
    inputs = {variable: feed.source.stream_info(name) for variable, name in feed.names.items()}
    test_config = _only(TestConfig, callbacks)
    configs = _only(CheckpointConfig, callbacks), _only(CrossValidationConfig, callbacks), test_config
    TrainingSession(trainer, feed.source, sizes, inputs, max_samples, progress_frequency, *configs).train()

    nothing = [Record(loss=0, metric=0, samples=0)]
    result = Record(
        updates=collector.updates if collector.epochs else nothing, epoch_summaries=collector.epochs or nothing
    )
    tested = test_config is not None and test_config.data is not None
    return result.updated_with(test_summary=collector.tests[-1]) if tested else result


def test(
    function: Function,
    minibatch_source: Any,
    minibatch_size: int | Schedule,
    streams: Sequence[Any] | None,
    model_inputs_to_streams: Streams | None,
    callbacks: Sequence[ProgressWriter] | None,
) -> Record:
    feed = Feed.of(minibatch_source, _streams(function, streams, model_inputs_to_streams), function, repeat=False)
    feed.require_end("Test")
    metric = function.outputs[:2][-1]  # or the loss, if there is no metric
    total, _ = Measurement(feed, as_sizes(minibatch_size)).run(Evaluator(metric, callbacks))
    return Record(metric=average(*total), samples=total.samples)


def _streams(function: Function, streams: Sequence[Any] | None, by_input: Streams | None) -> Streams | None:
    if streams and by_input:
        raise ValueError("give streams or model_inputs_to_streams, not both")
    return function.argument_map(*streams) if streams else by_input


def _samples_in(data: Any, function: Function) -> int:
    """The samples that the loss counts in arrays."""
    if is_source(data):
        raise ValueError("a minibatch source needs an epoch_size or max_samples")
    arrays, axes = as_arrays(data, function), Criterion.of_loss(function.outputs[0]).counted.dynamic_axes
    for variable, array in arrays.items():
        if len(axes) > 1 and variable.dynamic_axes == axes:
            return runtime.sample_count(variable, array)
    first = next(iter(arrays.values()))
    return len(first) if isinstance(first, list) else int(first.shape[0])


def _only[T](kind: type[T], callbacks: list[Any]) -> T | None:
    found = [callback for callback in callbacks if isinstance(callback, kind)]
    if len(found) > 1:
        raise ValueError(f"callbacks may hold only one {kind.__name__}")
    return found[0] if found else None
