"""The processor that code is generated for."""

import functools
import os
from dataclasses import dataclass

import llvmlite.binding as llvm

_X86_LEVELS = {"sse2": "x86-64", "avx2": "x86-64-v3", "avx512": "x86-64-v4"}


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")


def named(name: str) -> Target:
    """A generic processor with one of the instruction sets `sse2`, `avx2`, `avx512` and `neon`, on this system."""
    system = llvm.get_process_triple().split("-", 1)[1]
    if name == "neon":
        return Target(f"aarch64-{system}", "generic", "+neon", 16, 32)
    vector_bytes, registers = {"sse2": (16, 16), "avx2": (32, 16), "avx512": (64, 32)}[name]
    return Target(f"x86_64-{system}", _X86_LEVELS[name], "", vector_bytes, registers)


@functools.cache
def host_levels() -> list[str]:
    """The names of the instruction sets that this processor runs, the widest last."""
    if not llvm.get_process_triple().startswith("x86_64"):
        return ["neon"]
    has = llvm.get_host_cpu_features()
    avx2 = all(has.get(name) for name in ("avx2", "fma", "bmi", "bmi2", "f16c", "lzcnt", "movbe"))
    avx512 = avx2 and all(has.get(f"avx512{name}") for name in ("f", "vl", "dq", "bw", "cd"))
    return ["sse2", "avx2", "avx512"][: 1 + avx2 + avx512]


@functools.cache
def _native() -> Target:
    widest = named(host_levels()[-1])
    cpu, features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    return Target(llvm.get_process_triple(), cpu, features, widest.vector_bytes, widest.registers)


def host() -> Target:
    """This processor, or the narrower one that `REKNIT_TARGET` names."""
    name = os.environ.get("REKNIT_TARGET")
    if not name:
        return _native()
    if name not in host_levels():
        raise ValueError(f"REKNIT_TARGET is {name!r}, but this processor runs only: {', '.join(host_levels())}")
    return named(name)
