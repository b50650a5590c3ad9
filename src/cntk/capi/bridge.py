"""The Python end of `libcntk`: handles, texts and errors as they cross from and to C."""

import itertools
from collections.abc import Callable
from typing import Any

from cntk.formats.files import FormatError


class Bridge:
    """`ffi` and `lib` are cffi's."""

    def __init__(self, ffi: Any, lib: Any) -> None:
        self.ffi, self.lib = ffi, lib
        #: What C holds a handle to. Numbers are never reused, so a stale handle is an error and not a crash.
        self._held: dict[int, object] = {}
        self._numbers = itertools.count(1)
        self.offer(self.forget)

    def offer(self, *functions: Callable[..., None]) -> None:
        """Makes each the `python_` function of its name."""
        for function in functions:
            self.ffi.def_extern(f"python_{function.__name__}")(self.guarded(function))

    def guarded(self, function: Callable[..., Any]) -> Callable[..., int]:
        """The function, with a status and a last error in place of exceptions."""

        def call(*arguments: Any) -> Any:
            try:
                return function(*arguments) or self.lib.CNTK_OK
            except BaseException as error:  # cffi would print it, and return success
                self.lib.set_error((str(error) or type(error).__name__).encode(errors="replace"))
                if isinstance(error, OSError | FormatError):
                    return self.lib.CNTK_BAD_FILE
                return self.lib.CNTK_NO_MEMORY if isinstance(error, MemoryError) else self.lib.CNTK_BAD_ARGUMENT

        return call

    def hold(self, thing: object, handle: Any = None) -> Any:
        handle = handle or self.ffi.cast("void *", next(self._numbers))
        self._held[self._key(handle)] = thing
        return handle

    def held[T](self, handle: Any, kind: type[T]) -> T:
        thing = self._held.get(self._key(handle))
        if not isinstance(thing, kind):
            raise ValueError("the handle is null, has been freed, or is of another kind")
        return thing

    def forget(self, handle: Any) -> None:
        self._held.pop(self._key(handle), None)

    def text(self, pointer: Any) -> str:
        """A null pointer is an empty text."""
        text: bytes = self.ffi.string(pointer) if pointer else b""
        return text.decode(errors="surrogateescape")

    def _key(self, handle: Any) -> int:
        return int(self.ffi.cast("uintptr_t", handle))
