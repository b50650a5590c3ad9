"""The backends, and the choice between them."""

import importlib
import os

from reknit import ir
from reknit.backends.executable import Executable

_MODULES = {"native": "reknit.backends.llvm", "numpy": "reknit.backends.numpy", "xla": "reknit.backends.xla"}


def compile_program(program: ir.Program, backend: str | None = None) -> Executable:
    """Compiles for `backend`; by default for the one that `REKNIT_BACKEND` names, or else to native code."""
    name = backend or os.environ.get("REKNIT_BACKEND") or "native"
    if name not in _MODULES:
        raise ValueError(f"REKNIT_BACKEND is {name!r}, but must be one of: {', '.join(_MODULES)}")
    executable: Executable = importlib.import_module(_MODULES[name]).Compiled(program)
    return executable


def compile_for_gpu(program: ir.Program, index: int) -> Executable:
    """Compiles for one of `gpus.jax_devices()`."""
    from reknit.backends.xla import Compiled

    return Compiled(program, index)
