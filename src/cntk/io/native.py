"""The readers' loops over bytes, as machine code that runs without the interpreter's lock."""

import ctypes

from reknit.codegen import jit, target
from reknit.codegen.module import Function
from reknit.ir import Array


class Routine:
    """A compiled function of integers and contiguous arrays, which returns an integer."""

    def __init__(self, f: Function, name: str) -> None:
        f.module.define(f, name, public=True)
        self._code = jit.Loaded(jit.object_code(f.module.text(), target.host()), [name])
        self._function = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * len(f.args))(self._code.addresses[name])

    def __call__(self, *args: Array | int) -> int:
        result: int = self._function(*(x if isinstance(x, int) else x.ctypes.data for x in args))
        return result
