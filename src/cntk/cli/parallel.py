"""`parallelTrain`, and the `ParallelTrain` block: how the workers of an MPI job share a command."""

from collections.abc import Callable
from typing import Any

from cntk.cli.settings import PerEpoch, one_of, sizes
from cntk.learners import Learner
from cntk.script.config import Config
from cntk.train.distributed import DistributedLearner, data_parallel_distributed_learner
from cntk.train.distributed.blocks import BlockMomentum, ModelAveraging, momentum_over
from cntk.train.distributed.data_parallel import EXACT_BITS
from cntk.workers import launched_size, world

_METHODS = ("none", "DataParallelSGD", "ModelAveragingSGD", "BlockMomentumSGD")


class Job:
    """The workers that run a config. Unless `mpiexec` has started several, there is one, and no need for MPI."""

    def __init__(self, config: Config) -> None:
        while config.parent:
            config = config.parent
        self.is_parallel = config.boolean("parallelTrain", True) and launched_size() > 1
        self.size, self.rank = (world().size, world().rank) if self.is_parallel else (1, 0)

    def once(self, action: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """Runs `action` on the main worker. The others wait, and get its result."""
        result = None if self.rank else action(*arguments, **options)
        return world().gather("waits for the main worker", result)[0] if self.is_parallel else result


class ParallelTrain:
    """The `ParallelTrain` block of an SGD block. One process alone does not read it."""

    def __init__(self, sgd: Config) -> None:
        job = Job(sgd)
        self._method = "none"
        if not (job.is_parallel and sgd.is_block("ParallelTrain")):
            return
        config = sgd.block("ParallelTrain")
        self._method = config.choice("parallelizationMethod", _METHODS, "none")
        self._first_epoch = config.integer("parallelizationStartEpoch", 1, least=1) - 1
        self._bits = PerEpoch([EXACT_BITS])
        config.ignore("distributedMBReading", "syncPerfStats", *_METHODS)
        block = config.block(self._method, optional=True)
        if self._method == "DataParallelSGD":
            self._bits = sizes(block, "gradientBits", [EXACT_BITS])
            block.ignore("useBufferedAsyncGradientAggregation")
            if not block.boolean(name := "useZeroThresholdFor1BitQuantization", True):
                raise block.error(name, f"{name} = false is not supported")
        elif self._method == "ModelAveragingSGD":
            self._block_size = _block_size(block, 40_000, job.size)
        elif self._method == "BlockMomentumSGD":
            self._block_size = _block_size(block, 120_000, job.size)
            self._momentum = _block_momentum(block, self._block_size, job.size)
            self._nesterov = block.boolean("useNesterovMomentum", True)
            self._resets = block.boolean("resetSGDMomentum", True)
            self._rate = block.number("blockLearningRate", 1)

    def bits(self, epoch: int) -> int:
        """With how many bits values travel in an epoch, or 0 if each worker then trains alone, on all the data."""
        return self._bits[epoch] if self._method != "none" and epoch >= self._first_epoch else 0

    def distribute(self, learner: Learner, bits: int) -> Learner | DistributedLearner:
        if not bits:
            return learner
        if self._method == "DataParallelSGD":
            return data_parallel_distributed_learner(learner, num_quantization_bits=bits)
        if self._method == "ModelAveragingSGD":
            return ModelAveraging(learner, self._block_size)
        # Unlike in CNTK's Python API, a short block has the momentum of a whole one.
        return BlockMomentum(
            learner, self._block_size, lambda samples: self._momentum, self._nesterov, self._resets, self._rate
        )


def _block_size(config: Config, per_worker: int, workers: int) -> int:
    name = one_of(config, "blockSize", "blockSizePerWorker", "syncPeriod", "syncFrequencyInFrames")
    size = config.integer(name, least=1) if name else per_worker
    return size if name == "blockSize" else size * workers


def _block_momentum(config: Config, block_size: int, workers: int) -> float:
    name = one_of(config, "blockMomentumPerSync", "blockMomentumAsTimeConstant")
    if name is None:
        return 1 - 1 / workers
    value, is_time = config.number(name), name == "blockMomentumAsTimeConstant"
    if not (value >= 0 and (is_time or value < 1)):
        raise config.error(name, f"{name} must be at least 0" + ("" if is_time else " and less than 1"))
    return momentum_over(value, block_size) if is_time else value
