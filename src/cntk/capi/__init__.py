"""Models for C programs: exported as a library of their own, or made at run time by `libcntk`."""

from cntk.capi.exporting import export
from cntk.capi.libcntk import build

__all__ = ["build", "export"]
