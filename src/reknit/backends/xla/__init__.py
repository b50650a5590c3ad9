"""The XLA backend, through JAX. It runs a program on a GPU or, for tests, on the CPU."""

from reknit.backends import gpus

gpus.import_jax()

from reknit.backends.xla.compiled import Compiled  # noqa: E402

__all__ = ["Compiled"]
