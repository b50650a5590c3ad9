"""Training by several processes at once, which `mpiexec -n 2 python train.py` starts."""

from cntk.train.distributed.blocks import block_momentum_distributed_learner
from cntk.train.distributed.communicator import Communicator, WorkerDescriptor, mpi_communicator
from cntk.train.distributed.data_parallel import data_parallel_distributed_learner
from cntk.train.distributed.learner import DistributedLearner

__all__ = [
    "Communicator", "DistributedLearner", "WorkerDescriptor", "block_momentum_distributed_learner",
    "data_parallel_distributed_learner", "mpi_communicator",
]  # fmt: skip
