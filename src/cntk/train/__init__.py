"""Training: a step at a time with `Trainer`, or a whole run with `training_session`."""

from cntk.train.configs import CheckpointConfig, CrossValidationConfig, DataUnit, TestConfig
from cntk.train.feeds import minibatch_size_schedule
from cntk.train.trainer import Trainer
from cntk.train.training_session import TrainingSession, training_session

__all__ = [
    "CheckpointConfig", "CrossValidationConfig", "DataUnit", "TestConfig", "Trainer", "TrainingSession",
    "minibatch_size_schedule", "training_session",
]  # fmt: skip
