"""Training: a step at a time with `Trainer`, or a whole run with `training_session`."""

from cntk.train.configs import CheckpointConfig, CrossValidationConfig, DataUnit, TestConfig
from cntk.train.distributed import (
    Communicator,
    DistributedLearner,
    WorkerDescriptor,
    block_momentum_distributed_learner,
    data_parallel_distributed_learner,
    mpi_communicator,
)
from cntk.train.feeds import minibatch_size_schedule
from cntk.train.trainer import Trainer
from cntk.train.training_session import TrainingSession, training_session

__all__ = [
    "CheckpointConfig", "Communicator", "CrossValidationConfig", "DataUnit", "DistributedLearner", "TestConfig",
    "Trainer", "TrainingSession", "WorkerDescriptor", "block_momentum_distributed_learner",
    "data_parallel_distributed_learner", "minibatch_size_schedule", "mpi_communicator", "training_session",
]  # fmt: skip
