"""Programs for callers that are not Python. Such a caller fills in frames itself, as `program` describes."""

import re
from collections.abc import Mapping

from reknit import ir
from reknit.backends.llvm import process
from reknit.backends.llvm.library import memory, products, threads
from reknit.backends.llvm.library.tiles import Geometry
from reknit.backends.llvm.program import Generated
from reknit.codegen import jit
from reknit.codegen.module import Module
from reknit.codegen.target import Target
from reknit.codegen.values import F32, F64


class Bundle:
    """Named programs in one module, where they share the kernels that they have in common."""

    def __init__(self, programs: Mapping[str, ir.Program], target: Target) -> None:
        self._module, self._target = Module(), target
        self.programs = {name: Generated(x, target, self._module, f"reknit_{name}_") for name, x in programs.items()}
        self._product_types = [x for x in (F32, F64) if products.multiply(x).name in self._module.declared]

    def load(self) -> jit.Loaded:
        """The programs in this process, on its threads."""
        library = process.library(self._target, self._product_types)
        return jit.Loaded(jit.object_code(self._module.text(), self._target), self._module.public, library)

    def object_files(self, prefix: str, suffix: str = "") -> list[bytes]:
        """The programs, and the library that they call. These need only the C library and `threads.SHIM`.

        Each symbol `reknit_x` becomes `<prefix>reknit_x`, and is hidden from other shared libraries. All but the shim's
        also get the `suffix`, so that code for several targets can share one shim.
        """
        library = Module()
        threads.define(library, self._target)
        memory.define(library)
        for type in self._product_types:
            products.define(library, Geometry(type, self._target))
        shim = {symbol.name for symbol in threads.SHIM}

        def rename(found: re.Match[str]) -> str:
            return f"@{prefix}{found[1]}{'' if found[1] in shim else suffix}"

        texts = (re.sub(r"@(reknit_\w+)", rename, module.text()) for module in (self._module, library))
        return [jit.object_code(re.sub("(?m)^define (?!internal)", "define hidden ", x), self._target) for x in texts]
