"""Tools to look inside a model while it runs."""

import os

from cntk.debugging.checks import set_checked_mode, set_computation_network_trace_level, set_node_timing
from cntk.debugging.debug import DEBUG_USAGE, debug_model
from cntk.debugging.profiler import disable_profiler, enable_profiler, start_profiler, stop_profiler
from cntk.functions import Function
from cntk.graph import seeds
from cntk.logging import depth_first_search
from cntk.variables import Variable

__all__ = [
    "DEBUG_USAGE",
    "debug_model",
    "disable_profiler",
    "dump_function",
    "dump_signature",
    "enable_profiler",
    "force_deterministic",
    "save_as_legacy_model",
    "set_checked_mode",
    "set_computation_network_trace_level",
    "set_node_timing",
    "start_profiler",
    "stop_profiler",
]


def force_deterministic(seed: int) -> None:
    """Gives `seed` to all that is random and has no seed of its own. All else is always deterministic."""
    seeds.reset(seed, fixed=True)


def dump_signature(root: Function, tag: str | None = None) -> None:
    """Prints a function's arguments and results, after `tag`."""
    print(f"{tag}: {root}" if tag else root)


def dump_function(root: Function, tag: str | None = None) -> None:
    """Prints the signature, and then each function and leaf under `root`, those inside blocks too."""

    def listed(variables: tuple[Variable, ...]) -> str:
        return ", ".join(f"{x.name or x.uid}: {x.inferred}" for x in variables)

    dump_signature(root, tag)
    for part in depth_first_search(root, lambda part: True, depth=-1):
        if isinstance(part, Variable):
            print(f"  {part.kind:20} {listed((part,))}")
        else:
            print(f"  {part.op_name:20} ({listed(part.inputs)}) -> ({listed(part.outputs)})")


def save_as_legacy_model(root_op: Function, filename: str | os.PathLike[str]) -> None:
    """Writes the model in the format of CNTK 1."""
    from cntk.formats import models  # slow to import

    models.save_legacy_model(root_op.node, filename)
