"""The SGD block, read and checked."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from cntk.cli.log import Cadence
from cntk.script.config import Config

_RATE_SEARCHES = {
    "none": "none", "false": "none",
    "searchBeforeEpoch": "before", "beforeEpoch": "before", "before": "before",
    "adjustAfterEpoch": "after", "afterEpoch": "after", "after": "after",
}  # fmt: skip
_HINTS = ("executionEngine", "numMBsToCUDAProfile", "packThresholdSizeInKB", "maxSamplesInRAM", "numSubminibatches")


class PerEpoch[T: (int, float)]:
    """A setting with a value for each epoch, counted from 0. The last value holds for all later epochs."""

    def __init__(self, values: Sequence[T]) -> None:
        self.values: Sequence[T] = values

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, epoch: int) -> T:
        return self.values[min(epoch, len(self.values) - 1)]


def _checked[T: (int, float)](
    config: Config, name: str, values: list[T], holds: Callable[[T], bool], rule: str
) -> PerEpoch[T]:
    if not all(holds(value) for value in values):
        raise config.error(name, f"{name} must be {rule}")
    return PerEpoch(values)


def _fractions(config: Config, name: str, default: Sequence[float]) -> PerEpoch[float]:
    return _checked(config, name, config.numbers(name, default), lambda x: 0 <= x < 1, "at least 0 and less than 1")


def _amounts(config: Config, name: str, default: Sequence[float]) -> PerEpoch[float]:
    return _checked(config, name, config.numbers(name, default), lambda x: x >= 0, "at least 0")


def sizes(config: Config, name: str, default: Sequence[int]) -> PerEpoch[int]:
    return _checked(config, name, config.integers(name, default), lambda x: x > 0, "at least 1")


def extent(config: Config) -> tuple[int, int]:
    """For an action that reads its data once: the size of a minibatch, and the most samples to read or else 0."""
    return sizes(config, "minibatchSize", [2048])[0], config.integer("epochSize", 0, least=0)


def cadence(config: Config, every: int) -> Cadence:
    return Cadence(config.integer("firstMBsToShowResult", 0), config.integer("numMBsToShowResult", every))


def one_of(config: Config, *names: str) -> str | None:
    given = [name for name in names if config.strings(name, [])]
    if len(given) > 1:
        raise config.error(given[1], f"{given[0]} and {given[1]} exclude each other; remove one, or set it to default")
    return given[0] if given else None


class AutoAdjust:
    """The `AutoAdjust` block. `search` is none, before or after (an epoch)."""

    def __init__(self, config: Config, minibatch_sizes: PerEpoch[int]) -> None:
        self.search = _RATE_SEARCHES[config.choice("autoAdjustLR", _RATE_SEARCHES, "none")]
        self.reduce_below = config.number("reduceLearnRateIfImproveLessThan", 0)
        self.increase_above = config.number("increaseLearnRateIfImproveMoreThan", math.inf)
        self.decrease = config.number("learnRateDecreaseFactor", 0.618)
        self.increase = config.number("learnRateIncreaseFactor", 1.382)
        if not 0 < self.decrease <= 1 <= self.increase:
            rule = "learnRateDecreaseFactor must be above 0 and at most 1, and learnRateIncreaseFactor at least 1"
            raise config.error("learnRateDecreaseFactor", rule)
        self.keep_reducing = config.boolean("continueReduce", False)
        self.interval = max(1, config.integer("learnRateAdjustInterval", 1))
        self.roll_back = config.boolean("loadBestModel", True) and self.decrease < 1  # or the repeats would never end
        self.use_validation = config.boolean("UseCVSetControlLRIfCVExists", True)
        self.use_metric = config.boolean("UseEvalCriterionControlLR", False)

        self.rates_remembered = config.integer("numPrevLearnRates", 5, least=1)
        self.thorough_epochs = config.integer("numBestSearchEpoch", 1)
        minibatches = sizes(config, "numMiniBatch4LRSearch", [500])
        epochs = range(max(len(minibatches), len(minibatch_sizes)))
        self.trial_samples = sizes(config, "numSamples4Search", [minibatches[i] * minibatch_sizes[i] for i in epochs])

        self.tune_size = config.boolean("autoAdjustMinibatch", False)
        self.tuning_frequency = config.integer("minibatchSizeTuningFrequency", 1, least=1)
        self.largest_size = config.integer("minibatchSizeTuningMax", 1 << 20, least=1)
        self.margin = config.number("minibatchSearchCriterionErrorMargin", 1) / 100


class Settings:
    """The SGD block. What belongs to one kind of update is read by the `Optimizer`."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.epochs = config.integer("maxEpochs", least=1)
        self.epoch_size = config.integer("epochSize", 0, least=0)
        self.minibatch_sizes = sizes(config, "minibatchSize", [256])
        self.auto = AutoAdjust(config.block("AutoAdjust", optional=True), self.minibatch_sizes)

        self._rate_name = one_of(config, "learningRatesPerSample", "learningRatesPerMB")
        if not self._rate_name and self.auto.search != "before":
            config.text("learningRatesPerSample")  # if it is missing, this points at any misspelling
            raise config.error("learningRatesPerSample", "learningRatesPerSample has no value")
        self.rates = _amounts(config, self._rate_name or "learningRatesPerSample", [])
        self.least_rate = config.number("minLearningRatePerSample", float(np.float32(1e-9)))
        self.momentum_name = one_of(config, "momentumPerMB", "momentumPerSample", "momentumAsTimeConstant")
        read = _amounts if self.momentum_name == "momentumAsTimeConstant" else _fractions
        self.momenta = read(config, self.momentum_name or "momentumPerMB", [0.9])

        self.dropout_rates = _fractions(config, "dropoutRate", [])
        self.normalization_times = _amounts(config, "batchNormalizationTimeConstant", [0])
        self.blend_times = _amounts(config, "batchNormalizationBlendTimeConstant", [0])
        self.precompute_on_all = config.boolean("UseAllDataForPreComputedNode", True)

        self.keep_checkpoints = config.boolean("keepCheckPointFiles", False)
        self.keep_best = config.boolean("saveBestModelPerCriterion", False)
        self.verbose = config.integer("traceLevel", 0) > 0
        self.cadence = cadence(config, 10)
        config.ignore(*_HINTS, "maxTempMemSizeInSamplesForCNN")
        config.refuse("gradientCheck", "unitTest")

    def rate(self, epoch: int, minibatch_samples: int) -> float:
        """The scheduled learning rate per sample. CNTK holds it in single precision, which shows in its logs."""
        rate = float(np.float32(self.rates[epoch]))
        return rate / minibatch_samples if self._rate_name == "learningRatesPerMB" else rate

    def momentum(self, epoch: int, minibatch_samples: int) -> float:
        """The momentum per sample."""
        value = self.momenta[epoch]
        if self.momentum_name == "momentumAsTimeConstant":
            return math.exp(-1 / value) if value else 0.0
        return value if self.momentum_name == "momentumPerSample" else float(value ** (1 / minibatch_samples))
