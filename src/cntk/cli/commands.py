"""Runs the commands of a config file, each of which is a block with an action."""

from __future__ import annotations

import contextlib
import os
import platform
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from importlib.metadata import version

from cntk.cli import dumping, evaluation, svd, training, writing
from cntk.cli.log import Log
from cntk.formats import files
from cntk.script.building import edit_models
from cntk.script.config import Config
from cntk.script.source import ScriptWarning, native_path
from reknit.settings import set_threads, usable_cores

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
    with _open_log(config) as log:
        log(f"Reknit {version('reknit')} at {_now()}\n\ncntk  {'  '.join(arguments)}")
        if config.boolean("parallelTrain", False):
            log("parallelTrain has no effect in a single process.")
        _limit_threads(config, log)
        for block, action in steps:
            _announce(f"{block.name} command ({action} action)", log)
            _choose_device(block, log)
            block.ignore(*_HINTS)
            ACTIONS[action](block, log)
            if block.integer("traceLevel", 0):
                log(f'\nAction "{action}" complete.')
        if config.string("doneFile", ""):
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


@contextlib.contextmanager
def _open_log(config: Config) -> Iterator[Log]:
    """The log, on standard error or in the file that `stderr` names. It gets all warnings too."""
    log = Log(sys.stderr, config.boolean("timestamping", False))
    with contextlib.ExitStack() as stack:
        path = config.string("stderr", "")
        if path not in ("", "-"):
            if log.timestamps:
                path = "_".join([path, *config.strings("command", ["train"])]) + ".log"
            log(f"Redirecting stderr to file {path}")
            native_path(path).parent.mkdir(parents=True, exist_ok=True)
            mode = "a" if config.boolean("appendLogFile", False) else "w"
            log.stream = stack.enter_context(native_path(path).open(mode, encoding="utf-8", errors="replace"))
        stack.enter_context(warnings.catch_warnings(action="default", category=ScriptWarning))
        warnings.showwarning = lambda message, *origin, **more: log(f"WARNING: {message}")
        try:
            yield log
        except Exception as error:
            if log.stream is not sys.stderr:
                log(f"\nEXCEPTION occurred: {error}")
            raise


def _announce(title: str, log: Log) -> None:
    log()
    for line in ("#" * 78, f"#{'':76}#", f"# {title:74} #", f"#{'':76}#", "#" * 78, ""):
        log(line)


def _limit_threads(config: Config, log: Log) -> None:
    """A negative `numCPUThreads` leaves that many cores free."""
    if asked := config.integer("numCPUThreads", 0):
        cores = usable_cores()
        count = min(asked, cores) if asked > 0 else max(1, cores + asked)
        set_threads(count)
        log(f"Using {count} CPU threads.")


def _choose_device(block: Config, log: Log) -> None:
    if block.string("deviceId", "auto").lower() not in ("auto", "cpu") and block.integer("deviceId") >= 0:
        log(f"GPU {block.integer('deviceId')} is not available, so this runs on the CPU.")


def _now() -> str:
    return time.strftime("%Y/%m/%d %H:%M:%S")
