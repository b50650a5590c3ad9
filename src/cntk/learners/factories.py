"""The functions that make the built-in learners."""

import math
from collections.abc import Iterable

from cntk.graph import Parameter
from cntk.learners import rules
from cntk.learners.learner import Learner
from cntk.learners.options import Options
from cntk.learners.pipeline import RuleLearner
from cntk.learners.schedules import (
    ScheduleLike,
    learning_parameter_schedule_per_sample,
    momentum_as_time_constant_schedule,
)

_ONE_PER_SAMPLE = learning_parameter_schedule_per_sample(1)
_VARIANCE_MOMENTUM = momentum_as_time_constant_schedule(720_000)
_unit_gain = True


def default_unit_gain_value() -> bool:
    """What `unit_gain` is for a learner that is not given one."""
    return _unit_gain


def set_default_unit_gain_value(value: bool) -> None:
    """Sets `default_unit_gain_value`, for learners made from now on."""
    global _unit_gain
    _unit_gain = bool(value)


def _gain(unit_gain: bool | None) -> bool:
    return _unit_gain if unit_gain is None else unit_gain


def sgd(
    parameters: Iterable[Parameter],
    lr: ScheduleLike,
    l1_regularization_weight: float = 0.0,
    l2_regularization_weight: float = 0.0,
    gaussian_noise_injection_std_dev: ScheduleLike = 0.0,
    gradient_clipping_threshold_per_sample: float = math.inf,
    gradient_clipping_with_truncation: bool = True,
    use_mean_gradient: bool | None = None,
    minibatch_size: int | None = None,
    epoch_size: int | None = None,
) -> Learner:
    """Stochastic gradient descent: `w -= rate * g`.

    `g` is summed over the minibatch. A plain `lr` is divided by the number of samples, and one that is meant for a
    `minibatch_size` is divided by that. `minibatch_size=IGNORE`, or `use_mean_gradient`, averages `g` instead.
    `epoch_size` is for settings that are given as lists; see `learning_parameter_schedule`.

    Every learner works in this order: clip `g` (each element, or without truncation each parameter's norm), add the
    L2 term, update, add noise, and shrink by the L1 term. The threshold and both weights are per sample.
    """
    options = Options.among(locals())
    return RuleLearner(parameters, rules.Sgd(), lr, options)


def momentum_sgd(
    parameters: Iterable[Parameter],
    lr: ScheduleLike,
    momentum: ScheduleLike,
    unit_gain: bool | None = None,
    l1_regularization_weight: float = 0.0,
    l2_regularization_weight: float = 0.0,
    gaussian_noise_injection_std_dev: ScheduleLike = 0.0,
    gradient_clipping_threshold_per_sample: float = math.inf,
    gradient_clipping_with_truncation: bool = True,
    use_mean_gradient: bool | None = None,
    minibatch_size: int | None = None,
    epoch_size: int | None = None,
) -> Learner:
    """Momentum: `v = momentum * v + gain * rate * g`, then `w -= v`. Other arguments are as for `sgd`.

    `gain` is `1 - momentum` with `unit_gain`, and otherwise 1. Rows that a sparse gradient lacks stay still.
    """
    options = Options.among(locals())
    return RuleLearner(parameters, rules.Momentum(), lr, options, _gain(unit_gain), momentum=momentum)


def nesterov(
    parameters: Iterable[Parameter],
    lr: ScheduleLike,
    momentum: ScheduleLike,
    unit_gain: bool | None = None,
    l1_regularization_weight: float = 0.0,
    l2_regularization_weight: float = 0.0,
    gaussian_noise_injection_std_dev: ScheduleLike = 0.0,
    gradient_clipping_threshold_per_sample: float = math.inf,
    gradient_clipping_with_truncation: bool = True,
    use_mean_gradient: bool | None = None,
    minibatch_size: int | None = None,
    epoch_size: int | None = None,
) -> Learner:
    """Like `momentum_sgd`, but looks ahead: `w -= momentum * v + gain * rate * g`."""
    options = Options.among(locals())
    return RuleLearner(parameters, rules.Nesterov(), lr, options, _gain(unit_gain), momentum=momentum)


def adadelta(
    parameters: Iterable[Parameter],
    lr: ScheduleLike = _ONE_PER_SAMPLE,
    rho: float = 0.95,
    epsilon: float = 1e-8,
    l1_regularization_weight: float = 0.0,
    l2_regularization_weight: float = 0.0,
    gaussian_noise_injection_std_dev: ScheduleLike = 0.0,
    gradient_clipping_threshold_per_sample: float = math.inf,
    gradient_clipping_with_truncation: bool = True,
    use_mean_gradient: bool | None = None,
    minibatch_size: int | None = None,
    epoch_size: int | None = None,
) -> Learner:
    """AdaDelta: scales `g` by the ratio of the root mean squares of past moves and of past gradients.

    Both means decay by `rho` in each step. Other arguments are as for `sgd`.
    """
    options = Options.among(locals())
    return RuleLearner(parameters, rules.AdaDelta(rho, epsilon), lr, options)


def adagrad(
    parameters: Iterable[Parameter],
    lr: ScheduleLike,
    need_ave_multiplier: bool = True,
    l1_regularization_weight: float = 0.0,
    l2_regularization_weight: float = 0.0,
    gaussian_noise_injection_std_dev: ScheduleLike = 0.0,
    gradient_clipping_threshold_per_sample: float = math.inf,
    gradient_clipping_with_truncation: bool = True,
    use_mean_gradient: bool | None = None,
    minibatch_size: int | None = None,
    epoch_size: int | None = None,
) -> Learner:
    """AdaGrad: divides `g` by the root of the sum of all its squares so far.

    `need_ave_multiplier` rescales these factors to a mean of 1 in each parameter. Other arguments are as for `sgd`.
    """
    options = Options.among(locals())
    return RuleLearner(parameters, rules.AdaGrad(need_ave_multiplier), lr, options)


def fsadagrad(
    parameters: Iterable[Parameter],
    lr: ScheduleLike,
    momentum: ScheduleLike,
    unit_gain: bool | None = None,
    variance_momentum: ScheduleLike = _VARIANCE_MOMENTUM,
    l1_regularization_weight: float = 0.0,
    l2_regularization_weight: float = 0.0,
    gaussian_noise_injection_std_dev: ScheduleLike = 0.0,
    gradient_clipping_threshold_per_sample: float = math.inf,
    gradient_clipping_with_truncation: bool = True,
    use_mean_gradient: bool | None = None,
    minibatch_size: int | None = None,
    epoch_size: int | None = None,
) -> Learner:
    """Momentum on gradients that are divided by their root mean square per sample, but grow at most tenfold.

    The mean square decays by `variance_momentum`. Other arguments are as for `momentum_sgd`.
    """
    options = Options.among(locals())
    momenta = {"momentum": momentum, "variance_momentum": variance_momentum}
    return RuleLearner(parameters, rules.FsAdaGrad(), lr, options, _gain(unit_gain), **momenta)


def adam(
    parameters: Iterable[Parameter],
    lr: ScheduleLike,
    momentum: ScheduleLike,
    unit_gain: bool | None = None,
    variance_momentum: ScheduleLike = _VARIANCE_MOMENTUM,
    l1_regularization_weight: float = 0.0,
    l2_regularization_weight: float = 0.0,
    gaussian_noise_injection_std_dev: ScheduleLike = 0.0,
    gradient_clipping_threshold_per_sample: float = math.inf,
    gradient_clipping_with_truncation: bool = True,
    use_mean_gradient: bool | None = None,
    epsilon: float = 1e-8,
    adamax: bool = False,
    minibatch_size: int | None = None,
    epoch_size: int | None = None,
) -> Learner:
    """Adam, with `momentum` as its first beta and `variance_momentum` as its second; or AdaMax.

    As in `sgd`, a plain `lr` is divided by the number of samples, even though Adam's move does not grow with `g`. For
    the textbook's step size, pass `minibatch_size=IGNORE`. Other arguments are as for `momentum_sgd`.
    """
    options = Options.among(locals())
    momenta = {"momentum": momentum, "variance_momentum": variance_momentum}
    return RuleLearner(parameters, rules.Adam(epsilon, adamax), lr, options, _gain(unit_gain), **momenta)


def rmsprop(
    parameters: Iterable[Parameter],
    lr: ScheduleLike,
    gamma: float,
    inc: float,
    dec: float,
    max: float,
    min: float,
    need_ave_multiplier: bool = True,
    l1_regularization_weight: float = 0.0,
    l2_regularization_weight: float = 0.0,
    gaussian_noise_injection_std_dev: ScheduleLike = 0.0,
    gradient_clipping_threshold_per_sample: float = math.inf,
    gradient_clipping_with_truncation: bool = True,
    use_mean_gradient: bool | None = None,
    minibatch_size: int | None = None,
    epoch_size: int | None = None,
) -> Learner:
    """RMSProp with a stride for each weight: divides `g` by its root mean square, which decays by `gamma`.

    A stride grows by `inc`, up to `max`, while its gradient keeps its sign, and otherwise shrinks by `dec`, down to
    `min`. Other arguments are as for `adagrad`.
    """
    options = Options.among(locals())
    return RuleLearner(parameters, rules.RmsProp(gamma, inc, dec, max, min, need_ave_multiplier), lr, options)
