"""Learners, which update parameters from gradients, and the schedules of their settings."""

from cntk.learners.factories import (
    adadelta,
    adagrad,
    adam,
    default_unit_gain_value,
    fsadagrad,
    momentum_sgd,
    nesterov,
    rmsprop,
    set_default_unit_gain_value,
    sgd,
)
from cntk.learners.learner import Learner
from cntk.learners.schedules import (
    IGNORE,
    UnitType,
    learning_parameter_schedule,
    learning_parameter_schedule_per_sample,
    learning_rate_schedule,
    momentum_as_time_constant_schedule,
    momentum_schedule,
    momentum_schedule_per_sample,
    training_parameter_schedule,
)
from cntk.learners.universal import universal
from cntk.learners.user import UserLearner

__all__ = [
    "IGNORE", "Learner", "UnitType", "UserLearner", "adadelta", "adagrad", "adam", "default_unit_gain_value",
    "fsadagrad", "learning_parameter_schedule", "learning_parameter_schedule_per_sample", "learning_rate_schedule",
    "momentum_as_time_constant_schedule", "momentum_schedule", "momentum_schedule_per_sample", "momentum_sgd",
    "nesterov", "rmsprop", "set_default_unit_gain_value", "sgd", "training_parameter_schedule", "universal",
]  # fmt: skip
