"""The entry point: chooses what to run, and turns failures into a message and an exit status."""

import importlib
import sys
from collections.abc import Sequence
from importlib.metadata import version
from typing import NamedTuple

from cntk import workers


class Subcommand(NamedTuple):
    module: str  # it has a `run(arguments)`, and is imported only when chosen
    usage: str
    summary: str


SUBCOMMANDS = {
    "run": Subcommand(
        "cntk.cli.commands",
        "[run] configFile=FILE[+FILE...] [name=value ...]",
        "Run the commands of a config file. Later settings override earlier ones, as in\n"
        "    cntk configFile=my.cntk command=Train 'Train=[SGD=[maxEpochs=3]]'",
    ),
    "show": Subcommand(
        "cntk.cli.show",
        "show MODEL [-o DRAWING.svg] [--unfold]",
        "List a model's inputs, layers, shapes and parameter counts, or draw it.",
    ),
    "convert": Subcommand(
        "cntk.cli.convert",
        "convert OLD NEW [--outputs NODE ...]",
        "Write a model as NEW.onnx, its weights as NEW.npz, or under any other name in the v2 format.",
    ),
    "predict": Subcommand(
        "cntk.cli.predict",
        "predict MODEL DATA [-o RESULT] [--outputs NODE ...] [--fields INPUT=FIELD ...]",
        "Evaluate a model on CTF text or a .npy array.",
    ),
    "export-c": Subcommand(
        "cntk.capi.export_command",
        "export-c MODEL_OR_CONFIG [name=value ...] -o DIR [--loss LOSS] [--learner LEARNER] [--help for more]",
        "Write a model as a C library that evaluates, trains and saves without Python.",
    ),
    "build-c": Subcommand(
        "cntk.capi.build_command",
        "build-c -o DIR [--cc COMPILER]",
        "Build libcntk, with which C programs load and compose models at run time.",
    ),
}
#: What bad settings, data and files raise. Anything else is a fault of ours, and keeps its traceback.
USER_ERRORS = (ValueError, RuntimeError, OSError, ImportError, MemoryError)


def usage() -> str:
    entries = [f"  cntk {command.usage}\n    {command.summary}" for command in SUBCOMMANDS.values()]
    return "\n\n".join(["Usage:", *entries, "  cntk --help | --version"])


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command line, and returns its exit status: 0, 1 for a failure, or 2 for a wrong use."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    first = arguments[0] if arguments else ""
    if first in ("-h", "--help"):
        print(usage())
        return 0
    if first == "--version":
        print(f"Reknit {version('reknit')}")
        return 0
    if first in SUBCOMMANDS:
        del arguments[0]
    elif "=" in first and not first.startswith("-"):
        first = "run"
    else:
        problem = f"'{first}' is not a command or option that this cntk has" if first else "no arguments were given"
        print(f"cntk: {problem}.\n\n{usage()}", file=sys.stderr)
        return 2
    try:
        importlib.import_module(SUBCOMMANDS[first].module).run(arguments)
    except USER_ERRORS as error:
        print(f"\nEXCEPTION occurred: {error}", file=sys.stderr)
        workers.abort()
        return 1
    except KeyboardInterrupt:
        print("\nInterrupted.", file=sys.stderr)
        return 130
    return 0
