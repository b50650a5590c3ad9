"""The XLA backend, through JAX. It runs a program on a GPU or, for tests, on the CPU."""

from reknit.extras import needing

with needing("xla", "The XLA backend"):
    from reknit.backends.xla.compiled import Compiled

__all__ = ["Compiled"]
