"""A program as machine code in this process."""

import ctypes
import functools
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from reknit import debug, ir, settings
from reknit.backends.llvm import adapter, process
from reknit.backends.llvm.host_calls import HostCall
from reknit.backends.llvm.library.memory import Status
from reknit.backends.llvm.program import Generated
from reknit.backends.llvm.steps import Repeat
from reknit.backends.llvm.workspace import HEADER, number_type
from reknit.codegen import jit, target
from reknit.codegen.module import Module, Record
from reknit.ir import Array

_ONE_ARGUMENT = 0x0008  # METH_O
_NAME = ctypes.create_string_buffer(b"run")


def _words(record: Record, items: Sequence[dict[str, int]]) -> Array:
    return np.array([[item.get(name, 0) for name in record.types] for item in items], np.int64)


def _dtype(dtype: ir.DType | None) -> int:
    return 0 if dtype is None else id(np.dtype(dtype.type))  # the built-in dtypes live for ever


def _report(generated: Generated, status: int) -> None:
    raise (MemoryError if status == Status.NO_MEMORY else ValueError)(generated.message(status))


def host_caller(generated: Generated) -> Callable[[int, int, int, int], None]:
    """What runs a program's host calls, given the arguments of its hook."""
    repeats = [step for step in generated.schedule.flat() if isinstance(step, Repeat)]
    loops = {group.nodes[0]: loop.layout for loop in repeats for group in loop.groups}

    def call(frame: int, index: int, first: int, end: int) -> None:
        node = generated.host_calls[index]
        HostCall(generated.workspace, frame, loops.get(node), first, end).run(node)

    return call


def _pull(storages: list[ir.Storage]) -> None:
    for storage in storages:
        storage.pull()


def _close(address: int, plan: bytearray, *alive: Any) -> None:
    ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(address)(np.frombuffer(plan, np.int64).ctypes.data)


class Compiled:
    """`run` is a built-in function, which keeps all that it needs alive."""

    run: Callable[[Sequence[Any]], list[Any]]

    def __init__(self, program: ir.Program) -> None:
        machine, module, profiled = target.host(), Module(), debug.timing
        generated = Generated(program, machine, module, "", profiled)
        text = module.text()
        if debug.printing:
            debug.show(ir.program_text(generated.program), generated.schedule.text(), jit.assembly(text, machine))
        types = {number_type(group.nodes[0].dtype) for group in generated.timed if group.nodes[0].op == "product"}
        library = process.library(machine, types)
        loaded = jit.Loaded(jit.object_code(text, machine), generated.entries, library)

        workspace = generated.workspace
        template, ticks = np.zeros(workspace.size, np.int64), np.zeros(len(generated.timed), np.int64)
        template[HEADER.index["profile"]] = ticks.ctypes.data
        template[list(workspace.storages.values())] = [storage.address for storage in workspace.storages]
        arguments = _words(
            adapter.ARGUMENT,
            [
                {"input": i, "part": part if len(arrays) > 1 else -1, "dtype": _dtype(dtype), "word": word}
                for i, arrays in enumerate(generated.arguments())
                for part, (dtype, word) in enumerate(arrays)
            ],
        )
        results = _words(adapter.RESULT, [x._asdict() | {"dtype": _dtype(x.dtype)} for x in generated.results])
        tables = {"template": template, "arguments": arguments, "results": results, "threads": settings.threads}
        tables["devices_in_use"] = ir.devices_in_use
        counts = {"words": workspace.size, "arrays": len(arguments), "outputs": len(results)}
        addresses = {name: table.ctypes.data for name, table in tables.items()}
        plan = bytearray(_words(adapter.PLAN, [loaded.addresses | counts | addresses]).tobytes())

        report = functools.partial(_report, generated)
        method = np.array([ctypes.addressof(_NAME), library[adapter.CALL.name], _ONE_ARGUMENT, 0], np.uintp)
        pull = functools.partial(_pull, list(workspace.storages))
        owner = (plan, report, host_caller(generated), pull, tables, ticks, method)
        weakref.finalize(report, _close, library[adapter.CLOSE.name], plan, loaded).atexit = False
        parameters = ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
        self.run = process.python_function("PyCFunction_NewEx", ctypes.py_object, *parameters)(
            method.ctypes.data, owner, None
        )
        if profiled:
            self.run = functools.partial(_timed, self.run, generated, ticks)


def _timed(run: Callable[..., list[Any]], generated: Generated, ticks: Array, arguments: Sequence[Any]) -> list[Any]:
    """Shares a call's time among its kernels, in proportion to their ticks."""
    start = time.perf_counter()
    results = run(arguments)
    scale = (time.perf_counter() - start) / max(ticks.sum(), 1)
    for group, count in zip(generated.timed, ticks.tolist()):
        debug.seconds[group.origin, group.text()] += count * scale
    ticks[...] = 0
    return results
