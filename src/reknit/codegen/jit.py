"""From LLVM text to an object file, and from there into this process."""

import functools
import itertools
import os
import threading
from collections.abc import Iterable, Mapping

import llvmlite
import llvmlite.binding as llvm

from reknit.codegen import cache
from reknit.codegen.target import Target

_serials = itertools.count()
lock = threading.RLock()
if hasattr(os, "register_at_fork"):  # a child must not inherit LLVM in the middle of another thread's work
    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


@functools.cache
def _initialize() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


@functools.cache
def _machine(target: Target) -> llvm.TargetMachine:
    _initialize()
    family = llvm.Target.from_triple(target.triple)
    return family.create_target_machine(target.cpu, target.features, opt=2, reloc="pic", codemodel="small")


def _parse(text: str, target: Target) -> llvm.ModuleRef:
    machine = _machine(target)
    module = llvm.parse_assembly(text, llvm.create_context())
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    module.verify()
    # The generators unroll and vectorise by themselves, so variables only need to become registers.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_dead_code_elimination_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=1)))
    return module


def object_code(text: str, target: Target) -> bytes:
    """A position-independent object file, from the cache if it is there."""

    def build() -> bytes:
        with lock:
            return bytes(_machine(target).emit_object(_parse(text, target)))

    return cache.cached(f"{llvmlite.__version__} {target}\n{text}", build)


def assembly(text: str, target: Target) -> str:
    with lock:
        return str(_machine(target).emit_assembly(_parse(text, target)))


@functools.cache
def engine() -> llvm.LLJIT:
    _initialize()
    return llvm.create_lljit_compiler(use_jit_link=True)


class Loaded:
    """An object file in this process. It is unloaded when this is collected, so keep it as long as any address."""

    def __init__(self, code: bytes, exports: Iterable[str], imports: Mapping[str, int] | None = None) -> None:
        with lock:
            builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
            for name in (exports := list(exports)):
                builder.export_symbol(name)
            for name, address in (imports or {}).items():
                builder.import_symbol(name, address)
            self._library = builder.link(engine(), f"reknit{next(_serials)}")
        self.addresses: dict[str, int] = {name: self._library[name] for name in exports}
