"""The native backend. `program.Generated` writes a program as LLVM code, and `Compiled` runs that in this process."""

from reknit.backends.llvm.compiled import Compiled

__all__ = ["Compiled"]
