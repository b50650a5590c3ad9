"""Runs the commands of a config file, each of which is a block with an action."""

import os
import platform
import time
from collections.abc import Callable, Sequence
from importlib.metadata import version

from cntk.cli import dumping, evaluation, svd, training, writing
from cntk.cli.hardware import choose_device, limit_threads
from cntk.cli.log import Log, open_log
from cntk.cli.parallel import Job
from cntk.formats import files
from cntk.script.building import edit_models
from cntk.script.config import Config
from cntk.script.source import native_path

ACTIONS: dict[str, Callable[[Config, Log], None]] = {
    "train": training.train,
    "trainRNN": training.train,
    "test": evaluation.test,
    "eval": evaluation.test,
    "cv": evaluation.cross_validate,
    "write": writing.write,
    "edit": lambda config, log: edit_models(config, dumping.dump),
    "dumpNode": dumping.dump_nodes,
    "dumpNodes": dumping.dump_nodes,
    "SVD": svd.factorize,
}
#: The workers of a job share these. The main one runs the others.
_SHARED = (training.train, evaluation.test, evaluation.cross_validate)
_UNSUPPORTED = ("adapt", "bnstat", "convertdbn", "exportdbn", "createlabelmap", "devtest", "plot", "writewordandclass")
#: Settings that any command may have: hints about memory and GPUs, and those that only some actions read.
_HINTS = (
    "numCPUThreads", "shareNodeValueMatrices", "optimizeGradientAccumulation", "traceGPUMemoryAllocations",
    "forceDeterministicAlgorithms", "hyperCompressMemory", "maxTempMemSizeInSamplesForCNN", "distributedMBReading",
    "traceLevel", "precision", "makeMode", "modelPath", "currentDirectory",
)  # fmt: skip


def run(arguments: Sequence[str]) -> None:
    """Runs a command line of `configFile=` and `name=value` arguments."""
    for name, _, folder in (argument.partition("=") for argument in arguments):
        if name.lower() == "currentdirectory":
            os.chdir(native_path(folder))
    config = Config.from_arguments(arguments)
    # Every command is checked first, so that a slip in the last does not show only after hours of training.
    steps = [(block, action) for block in _commands(config) for action in _actions(block)]
    job = Job(config)
    with open_log(config, job.rank) as log:
        log(f"Reknit {version('reknit')} at {_now()}\n\ncntk  {'  '.join(arguments)}")
        if job.is_parallel:
            log(f"Worker {job.rank} of {job.size}.")
        elif config.boolean("parallelTrain", False):
            log("parallelTrain has no effect in a single process.")
        limit_threads(config, log)
        for block, action in steps:
            _announce(f"{block.name} command ({action} action)", log)
            choose_device(block, log)
            block.ignore(*_HINTS)
            if ACTIONS[action] in _SHARED:
                ACTIONS[action](block, log)
            else:
                job.once(ACTIONS[action], block, log)
            if block.integer("traceLevel", 0):
                log(f'\nAction "{action}" complete.')
        if config.string("doneFile", "") and not job.rank:
            files.write(config.path("doneFile"), [f"Successfully finished at {_now()} on {platform.node()}\n".encode()])
        config.warn_unused()
        log("\n__COMPLETED__" if log.timestamps else "\nCOMPLETED.")


def _commands(config: Config) -> list[Config]:
    names = config.strings("command", ["train"])
    for name in names:
        if name not in config:
            blocks = [other for other in config.names() if config.is_block(other)]
            raise config.error("command", f"there is no block named '{name}' to run", name, blocks)
    return [config.block(name) for name in names]


def _actions(block: Config) -> list[str]:
    spellings = {action.lower(): action for action in ACTIONS}
    actions = block.strings("action", ["train"])
    for action in actions:
        if action.lower() in _UNSUPPORTED:
            raise block.error("action", f"the action '{action}' is not supported")
        if action.lower() not in spellings:
            raise block.error("action", f"there is no action '{action}'", action, ACTIONS)
    return [spellings[action.lower()] for action in actions]


def _announce(title: str, log: Log) -> None:
    log()
    for line in ("#" * 78, f"#{'':76}#", f"# {title:74} #", f"#{'':76}#", "#" * 78, ""):
        log(line)


def _now() -> str:
    return time.strftime("%Y/%m/%d %H:%M:%S")
