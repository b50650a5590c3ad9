"""`AutoAdjust`: changes the rate after an epoch, or tries settings on the start of one before it runs."""

import math
from collections.abc import Callable

from cntk.cli.log import Log
from cntk.cli.saving import Progress
from cntk.cli.settings import AutoAdjust, Settings

#: Trains briefly with a rate per sample and a minibatch size, undoes that, and gives the average loss.
type Trial = Callable[[float, int], float]

_GOLDEN = 0.618
_USELESS_RATE = 1e-12


def adjust_rate(auto: AutoAdjust, progress: Progress, before: float, after: float, log: Log) -> bool:
    """Changes the rate by how much the criterion fell. False means that training has stopped paying."""
    if before == math.inf and not math.isnan(after):
        return True
    stalled = not before - after > max(auto.reduce_below * before, 0)
    reducing = auto.keep_reducing and progress.reductions
    if stalled and reducing:
        return False
    if stalled or reducing:
        progress.reductions += 1
        progress.rate *= auto.decrease
        log(f"learnRatePerSample reduced to {progress.rate:.8g}")
    elif before - after > auto.increase_above * abs(before) and not auto.keep_reducing:
        progress.rate *= auto.increase
        log(f"learnRatePerSample increased to {progress.rate:.8g}")
    return progress.rate >= _USELESS_RATE


def trial_samples(settings: Settings, epoch: int) -> int:
    samples = settings.auto.trial_samples[epoch]
    return min(samples, settings.epoch_size or samples)


def search_rate(settings: Settings, epoch: int, progress: Progress, trial: Trial, log: Log) -> float:
    """The largest rate that does no worse than not learning. In the first epochs, the best rate below that."""
    size = settings.minibatch_sizes[epoch]

    def loss(rate: float) -> float:
        average = trial(rate, size)
        return math.inf if math.isnan(average) else average

    bar = loss(0)
    if progress.criterion < math.inf:  # the sample may be easier than the whole of the last epoch was
        weight = math.sqrt(trial_samples(settings, epoch) / settings.epoch_size) if settings.epoch_size else 0.3
        bar += weight * max(progress.criterion - bar, 0)
    high = max(progress.searched_rates) / _GOLDEN if progress.searched_rates else 1 / (8 * math.sqrt(size))
    while (at_high := loss(high)) > bar and high > max(0.3 * settings.least_rate, _USELESS_RATE):
        high *= _GOLDEN

    if epoch < settings.auto.thorough_epochs:
        low = 0.01 / size
        at_low = loss(low)
        while high > 1.2 * low:
            if at_high > at_low:
                high *= _GOLDEN
                at_high = loss(high)
            else:
                low /= _GOLDEN
                at_low = loss(low)
        high = low if at_low < at_high else high
    progress.searched_rates = [*progress.searched_rates, high][-settings.auto.rates_remembered :]
    result = f"Best learningRatePerSample = {high:.10g}, baseCriterion={bar:.10g}"
    log(f" SearchForBestLearnRate Epoch[{epoch + 1}]: {result}")
    return high


def search_size(settings: Settings, epoch: int, progress: Progress, slowdown: float, trial: Trial, log: Log) -> int:
    """The largest minibatch size that does nearly as well as the smallest. The rate has fallen by `slowdown`."""
    auto, last = settings.auto, progress.minibatch_size if epoch >= 2 else 0
    if last and epoch >= auto.tuning_frequency and (epoch + 1) % auto.tuning_frequency:
        return last
    size = float(max(int(settings.minibatch_sizes[epoch] * math.sqrt(max(slowdown, 1))), last // 2))
    most = min(auto.largest_size, 2 * last or auto.largest_size)
    if size > most:
        return most
    chosen = _rounded(size)
    bar = trial(progress.rate, chosen) * (1 + auto.margin)
    # Beyond the length of a trial, all sizes look alike.
    while (size := size * math.sqrt(2)) <= min(most, trial_samples(settings, epoch)):
        if _rounded(size) != chosen and not trial(progress.rate, _rounded(size)) <= bar:
            break
        chosen = _rounded(size)
    log(f" AdaptiveMinibatchSearch Epoch[{epoch + 1}]: Search successful. New minibatchSize is {chosen}.")
    return chosen


def _rounded(size: float) -> int:
    return 64 * int(size / 64 + 0.5) or int(size)
