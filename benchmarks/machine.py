"""Measures what this machine can do at best, on all its cores."""

import ctypes
import time
from concurrent.futures import ThreadPoolExecutor

import llvmlite.binding as llvm
import numpy as np

from reknit.codegen import target
from reknit.settings import usable_cores

#: Enough independent sums to hide a multiply-add's latency, and few enough for 16 registers.
SUMS = 12


def _seconds(function, arguments):
    """The best of five runs, each with a thread for each argument."""
    times = []
    with ThreadPoolExecutor(len(arguments)) as pool:
        for _ in range(5):
            start = time.perf_counter()
            list(pool.map(function, arguments))
            times.append(time.perf_counter() - start)
    return min(times)


def _multiply_adds(lanes):
    """LLVM code for `spin(count, data)`, which makes `count` times `SUMS` multiply-adds of vectors."""
    vector, sums = f"<{lanes} x float>", range(SUMS)
    multiply_add = f"{vector} @llvm.fmuladd.v{lanes}f32"
    lines = [
        f"declare {multiply_add}({vector}, {vector}, {vector})",
        "define void @spin(i64 %count, ptr %data) {\nentry:",
        *[f"%{name} = load volatile {vector}, ptr %data, align 4" for name in ["x", *[f"a{n}" for n in sums]]],
        "br label %loop\nloop:\n%i = phi i64 [%count, %entry], [%left, %loop]",
        *[f"%b{n} = phi {vector} [%a{n}, %entry], [%c{n}, %loop]" for n in sums],
        *[f"%c{n} = call {multiply_add}({vector} %x, {vector} %x, {vector} %b{n})" for n in sums],
        "%left = sub i64 %i, 1\n%more = icmp ne i64 %left, 0\nbr i1 %more, label %loop, label %end\nend:",
        *[f"store volatile {vector} %c{n}, ptr %data, align 4" for n in sums],
        "ret void\n}",
    ]
    return "\n".join(lines)


def operations_per_second(avx2=False):
    """In float32."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    cpu = target.named("avx2") if avx2 else target.host()
    lanes, count, cores = cpu.vector_bytes // 4, 10_000_000, usable_cores()
    generator = llvm.Target.from_triple(cpu.triple).create_target_machine(cpu.cpu, cpu.features)
    with llvm.create_mcjit_compiler(llvm.parse_assembly(_multiply_adds(lanes)), generator) as engine:
        engine.finalize_object()
        spin = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_void_p)(engine.get_function_address("spin"))
        seconds = _seconds(lambda data: spin(count, data.ctypes.data), np.zeros((cores, lanes), np.float32))
    return 2 * lanes * SUMS * count * cores / seconds


def bytes_per_second():
    """Of an array far larger than the caches, when it is updated in place."""
    data = np.ones(1 << 27, np.float32)
    return data.nbytes / _seconds(lambda part: np.negative(part, part), np.array_split(data, usable_cores()))
