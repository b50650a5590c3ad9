"""The `train` action: epochs, their schedules, and what is logged and saved after each."""

import itertools
import math
import shutil
import statistics
import time
from collections.abc import Iterator, Sequence
from functools import partial

from cntk.cli import tuning
from cntk.cli.evaluation import Scorer
from cntk.cli.log import Log, Tally, fixed
from cntk.cli.networks import named_nodes
from cntk.cli.optimizer import Optimizer, schedule_nodes
from cntk.cli.parallel import Job
from cntk.cli.precompute import precompute
from cntk.cli.reader import Reader
from cntk.cli.saving import ModelFiles, Progress
from cntk.cli.settings import Settings
from cntk.device import DeviceKind, current_device
from cntk.formats import models
from cntk.formats.files import FormatError
from cntk.logging import TensorBoardProgressWriter
from cntk.script.building import build_network, has_builder
from cntk.script.config import Config
from cntk.script.network import Network

_NOT_A_NUMBER = "The training criterion is not a number (NAN)."
_COUNTS = ("ClassificationError", "EditDistanceError", "NDCG1Eval")


def train(config: Config, log: Log) -> None:
    """Trains a new network, or with `makeMode` goes on from the last saved epoch."""
    settings, job = Settings(config.block("SGD")), Job(config)
    if settings.config.is_block("ParallelTrain") and not job.is_parallel:
        log("parallelTrain option is not enabled. ParallelTrain config will be ignored.")
    files = ModelFiles(settings.config.new_file("modelPath"), settings.epochs)
    done = job.once(files.latest) if config.boolean("makeMode", True) else None
    if done is None and not has_builder(config):
        raise config.error("action", "train needs a network builder, such as a BrainScriptNetworkBuilder block")
    if done == settings.epochs:
        log(f"Final model exists: {files.path}\nNo further training is necessary.")
        log("To train afresh, set makeMode=false.")
        config.ignore_all()
        return
    if done is not None:
        config.ignore(*(name for name in config.names() if name.lower().endswith("networkbuilder")))
        log(f"Starting from checkpoint. Loading network from '{files.model(done)}'.")
    network = build_network(config) if done is None else Network.load(files.model(done))
    if done and network.origin:  # it has been built anew, so its dropout would start over
        models.restore_model(network.root, files.model(done))
    training = Training(config, settings, network, files, log)
    config.warn_unused()
    training.run(done)


class Training:
    """One run of the `train` action. Epochs count from 0 here, and from 1 in the log."""

    def __init__(self, config: Config, settings: Settings, network: Network, files: ModelFiles, log: Log) -> None:
        self.settings, self.network, self.files, self.log = settings, network, files, log
        self.job = Job(config)
        losses = named_nodes(network, settings.config, "trainCriterionNodeName", network.criteria)
        if not losses:
            raise config.error("action", "the network has no training criterion; list one in criterionNodes")
        if len(losses) > 1:
            log(f"Of the criteria {', '.join(losses)}, only the first is minimized.")
        metrics = named_nodes(network, settings.config, "evalCriterionNodeName", network.evaluations)
        criteria = dict(itertools.islice(losses.items(), 1)) | metrics
        self.scorer = Scorer(network, criteria)
        if self.scorer.operations[0] in _COUNTS:
            problem = f"the criterion '{self.scorer.names[0]}' is a {self.scorer.operations[0]}, which has no gradient"
            raise config.error("action", f"{problem}; list it in evaluationNodes")
        self.reader = Reader(config.block("reader"), shuffle=True, training=True)
        self.validation = Reader(config.block("cvReader"), shuffle=False) if "cvReader" in config else None
        if settings.keep_best and not self.validation:
            settings.config.warn("saveBestModelPerCriterion", "the best models are not saved, as there is no cvReader")
        self.optimizer = Optimizer(settings, network, list(criteria.values()), self._momentum(0))
        self.board = None
        if settings.config.string("tensorBoardLogDir", "") and not self.job.rank:
            self.board = TensorBoardProgressWriter(log_dir=settings.config.path("tensorBoardLogDir"))
        self.progress = Progress()
        self.epoch_samples = settings.epoch_size  # 0 until the length of a sweep is known
        self.minibatches = 0

    def run(self, resumed: int | None) -> None:
        self._describe()
        epoch = resumed or 0
        if resumed is None or self.network.pending:
            if self.network.pending:
                limit = 0 if self.settings.precompute_on_all else self.settings.epoch_size
                precompute(self.network, partial(self.reader.sweep, size=1024, limit=limit), self.log)
            self.job.once(self.network.save, self.files.model(epoch))
        if epoch:
            self.optimizer.distribute(epoch)
            self._read_checkpoint(epoch)
        while epoch < self.settings.epochs:
            following = self._epoch(epoch)
            if following is None:
                self.job.once(self.network.save, self.files.path)
                self.log("Finished training and saved final model")
                break
            epoch = following
        for name, (_, done) in self.progress.best.items():
            best, copy = self.files.model(int(done)), f"{self.files.path}_{name}"
            self.job.once(shutil.copyfile, best, copy)
            self.log(f"Best epoch for criterion '{name}' is {int(done)} and model {best} copied to {copy}")
        if self.board:
            self.board.close()

    def _describe(self) -> None:
        device = current_device()
        place = f"GPU {device.id()}" if device.type() == DeviceKind.GPU else "CPU"
        self.log(f"\nModel has {len(self.network.nodes)} nodes. Using {place}.\n")
        for index, (name, kind) in enumerate(zip(self.scorer.names, self.scorer.operations)):
            self.log(f"{'Evaluation criterion: ' if index else 'Training criterion:   '}{name} = {kind}")
        parameters = self.optimizer.parameters
        count = sum(math.prod(x.shape) for x in parameters)
        self.log(f"\nTraining {count} parameters in {len(parameters)} parameter tensors.\n")
        for x in parameters if self.settings.verbose else ():
            self.log(f"\tNode '{x.name}' (LearnableParameter operation) : [{' x '.join(map(str, x.shape[::-1]))}]")

    def _epoch(self, epoch: int) -> int | None:
        """Runs an epoch, and gives the next one: an earlier one after a rollback, or None to end early."""
        settings, progress, started = self.settings, self.progress, time.perf_counter()
        schedule_nodes(self.network, settings, epoch, self.log)
        self.optimizer.distribute(epoch)
        self._choose_rate(epoch)
        if progress.rate < settings.least_rate:
            reason = f"is less than minLearningRatePerSample {settings.least_rate:.8g}. Training complete."
            self.log(f"Learn Rate Per Sample for Epoch[{epoch + 1}] = {progress.rate:.8g} {reason}")
            return None
        size = progress.minibatch_size = self._choose_size(epoch)
        momentum = self._momentum(epoch)
        if settings.verbose:
            self.log(
                f"\nStarting Epoch {epoch + 1}: learning rate per sample = {progress.rate:f}  "
                f"effective momentum = {momentum ** self.reader.samples_per_minibatch(size, epoch):f}  "
                f"momentum as time constant = {-1 / math.log(momentum) if 0 < momentum < 1 else 0:.1f} samples"
            )
            self.log("\nStarting minibatch loop.")
        self.optimizer.configure(progress.rate, momentum)
        tally = self._learn(epoch, size)
        self.optimizer.synchronize()
        progress.samples_seen += tally.counts[0]
        self.log(
            f"Finished {self._title(epoch)}: [Training] {tally}; totalSamplesSeen = {progress.samples_seen}; "
            f"learningRatePerSample = {progress.rate:.8g}; epochTime={time.perf_counter() - started:.6g}s"
        )
        self._plot("summary/", tally, epoch + 1)
        if self.validation:
            validated = self._validate(epoch, self.validation)
            tally = validated if settings.auto.use_validation else tally
        progress.recent.append(tally.averages[min(settings.auto.use_metric, len(tally.names) - 1)])
        return self._conclude(epoch + 1)

    def _title(self, epoch: int) -> str:
        return f"Epoch[{epoch + 1:2} of {self.settings.epochs}]"

    def _nominal_samples(self, epoch: int) -> int:
        """The minibatch that per-minibatch settings are meant for, whatever size is tuned."""
        return self.reader.samples_per_minibatch(self.settings.minibatch_sizes[epoch], epoch)

    def _momentum(self, epoch: int) -> float:
        return self.settings.momentum(epoch, self._nominal_samples(epoch))

    def _choose_rate(self, epoch: int) -> None:
        settings, progress = self.settings, self.progress
        if settings.auto.search == "before" and epoch >= len(settings.rates):
            progress.rate = tuning.search_rate(settings, epoch, progress, partial(self._trial, epoch), self.log)
        elif (
            settings.auto.search != "after"
            or not progress.rate
            or (epoch < len(settings.rates) and not progress.reductions)
        ):
            progress.rate = settings.rate(epoch, self._nominal_samples(epoch))

    def _choose_size(self, epoch: int) -> int:
        settings, progress = self.settings, self.progress
        if not settings.auto.tune_size or epoch < len(settings.minibatch_sizes):
            return settings.minibatch_sizes[epoch]
        slowdown = settings.rate(0, self._nominal_samples(0)) / progress.rate if settings.rates and progress.rate else 1
        return tuning.search_size(settings, epoch, progress, slowdown, partial(self._trial, epoch), self.log)

    def _trial(self, epoch: int, rate: float, size: int) -> float:
        model, state = models.to_bytes(self.network.root, ""), self.optimizer.state()
        self.optimizer.configure(rate, self._momentum(epoch))
        tally = Tally(self.scorer.names)
        for totals in self._steps(epoch, rate, size):
            tally.add(totals)
            if tally.counts[0] >= tuning.trial_samples(self.settings, epoch):
                break
        models.restore_model(self.network.root, model)
        self.optimizer.restore(state)
        tried = f"learningRatePerSample = {rate:.8g}; minibatchSize = {size}"
        self.log(f"  Finished Mini-Epoch[{epoch + 1}]: {tally}; {tried}")
        return tally.averages[0]

    def _steps(self, epoch: int, rate: float, size: int) -> Iterator[Sequence[tuple[float, int]]]:
        """Goes through an epoch, and gives the totals of each minibatch."""
        shared = self.optimizer.is_shared
        for minibatch in self.reader.epoch(self.scorer.inputs, size, epoch, self.settings.epoch_size, shared):
            yield self.optimizer.step(minibatch) if rate else self.scorer.measure(minibatch, shared)

    def _learn(self, epoch: int, size: int) -> Tally:
        settings, names = self.settings, self.scorer.names
        whole, part = Tally(names), Tally(names)
        first, since = 1, time.perf_counter()
        with self.log.progress(self._title(epoch), self.epoch_samples) as advance:
            for number, totals in enumerate(self._steps(epoch, self.progress.rate, size), 1):
                whole.add(totals)
                part.add(totals)
                advance(totals[0][1])
                self.minibatches += 1
                if math.isnan(totals[0][0]) and settings.auto.search != "after":
                    raise RuntimeError(_NOT_A_NUMBER)
                if settings.cadence.is_due(number):
                    self._report(epoch, f"{first:4}-{number:4}", whole.counts[0], part, time.perf_counter() - since)
                    first, part, since = number + 1, Tally(names), time.perf_counter()
        self.epoch_samples = settings.epoch_size or whole.counts[0]
        return whole

    def _report(self, epoch: int, span: str, samples: int, tally: Tally, seconds: float) -> None:
        self._plot("minibatch/", tally, self.minibatches)
        if self.settings.verbose:
            share = f", {100 * samples / self.epoch_samples:.2f}%" if self.epoch_samples else ""
            speed = f"time = {fixed(seconds, 4)}s; samplesPerSecond = {tally.counts[0] / seconds:.1f}"
            self.log(f" {self._title(epoch)}-Minibatch[{span}{share}]: {tally}; {speed}")

    def _plot(self, prefix: str, tally: Tally, step: int) -> None:
        if self.board:
            for name, average in zip(tally.names, tally.averages):
                self.board.write_value(prefix + name, average, step)

    def _validate(self, epoch: int, reader: Reader) -> Tally:
        tally = self.scorer.score(reader, self._nominal_samples(epoch), self.log)
        self.log(f"Finished {self._title(epoch)}: [Validate] {tally}")
        self._plot("summary/test_", tally, epoch + 1)
        if self.settings.keep_best:
            best = self.progress.best
            for name, average in zip(tally.names, tally.averages):
                best[name] = min(best.get(name, [math.inf, epoch + 1]), [average, epoch + 1])
            entries = (f"{name} = {average:f} (Epoch {int(done)})" for name, (average, done) in best.items())
            self.log(f"Best epoch per criterion so far: [Validate] {'; '.join(entries)}")
        return tally

    def _conclude(self, done: int) -> int | None:
        """Adjusts the rate if that is due, and saves. Gives what `_epoch` gives."""
        auto, before = self.settings.auto, self.progress.criterion
        criterion, is_due = statistics.fmean(self.progress.recent), done % auto.interval == 0
        adjusts = is_due and auto.search == "after" and done > len(self.settings.rates)
        if adjusts and auto.roll_back and not criterion <= before:
            done = self._roll_back(done - auto.interval)
        elif math.isnan(criterion):
            raise RuntimeError(_NOT_A_NUMBER)
        elif is_due:
            self.progress.criterion = criterion
        if is_due:
            self.progress.recent = []
        goes_on = not adjusts or tuning.adjust_rate(auto, self.progress, before, criterion, self.log)
        self.job.once(self._save, done)
        return done if goes_on else None

    def _roll_back(self, done: int) -> int:
        path, current = self.files.model(done), self.progress
        self.log(f"Loading (rolling back to) previous model with best training-criterion value: {path}.")
        models.restore_model(self.network.root, path)
        self._read_checkpoint(done)
        for later in range(done + 1, done + self.settings.auto.interval):
            self.job.once(self.files.model(later).unlink, missing_ok=True)
        self.progress.rate, self.progress.reductions = current.rate, current.reductions
        return done

    def _save(self, done: int) -> None:
        # The checkpoint goes first: a model without one would resume with its momentum lost.
        self.files.write_checkpoint(done, self.progress, self.optimizer)
        if self.settings.verbose:
            self.log(f"SGD: Saving checkpoint model '{self.files.model(done)}'")
        self.network.save(self.files.model(done))
        if not self.settings.keep_checkpoints:
            self.files.checkpoint(done - self.settings.auto.interval).unlink(missing_ok=True)

    def _read_checkpoint(self, done: int) -> None:
        try:
            self.progress = self.files.read_checkpoint(done, self.optimizer)
        except (FileNotFoundError, FormatError) as error:
            self.log(f"Warning: {error}. Parameter-learning state (such as momentum) will be reset.")
            self.optimizer.reset()
