"""Writes a model as a header, an object file and a shared library, which need neither Python nor LLVM."""

import json
import os
import re
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cntk.capi import description, toolchain
from cntk.capi.programs import Programs
from cntk.capi.recipes import Choice, Learners, Recipe
from cntk.formats.files import FileName
from cntk.graph import Operand
from cntk.script.network import Network
from cntk.train import Trainer
from reknit import settings
from reknit.backends.llvm.export import Bundle
from reknit.codegen import target as targets

_AVX2 = ("avx2", "fma", "bmi", "bmi2")
#: What each target needs beyond its architecture's baseline, as `__builtin_cpu_supports` names it.
INSTRUCTIONS = {
    "sse2": (),
    "avx2": _AVX2,
    "avx512": (*_AVX2, "avx512f", "avx512vl", "avx512dq", "avx512bw", "avx512cd"),
    "neon": (),
}
_ROLES = ("INPUT", "OUTPUT", "PARAMETER", "GRADIENT", "CRITERION")


def export(
    model: Operand | Trainer | FileName | Recipe,
    folder: FileName,
    *,
    outputs: Sequence[Choice] = (),
    loss: Choice | None = None,
    learner: Learners | None = None,
    inference_only: bool = False,
    prefix: str = "cntk",
    target: str | None = None,
    compiler: str | None = None,
) -> list[Path]:
    """Writes `<prefix>_model.h`, `<prefix>_model.o` and a shared library of that name, and returns their paths.

    `model` is a function, a trainer with its learners' state, or a model file. `outputs`, `loss` and `learner` replace
    what it has. `target` is one of `sse2`, `avx2`, `avx512`, `neon` and `native`. By default the code is there for
    both `avx512` and `avx2`, and the processor chooses; on ARM it is for `neon`.
    """
    if not re.fullmatch("[a-z][a-z0-9_]*", prefix):
        raise ValueError(f"the prefix '{prefix}' must be lower-case letters, digits and _, and start with a letter")
    if inference_only and (loss is not None or learner is not None):
        raise ValueError("a model for inference only takes no loss and no learner")
    levels = _levels(target)
    if isinstance(model, str | os.PathLike):
        model = Recipe.of_network(Network.load(model))
    recipe = (model if isinstance(model, Recipe) else Recipe.of(model)).choose(outputs, loss, learner)
    programs = Programs(replace(recipe, learners=[]) if inference_only else recipe)
    sources = {name: x.program for name, x in programs.sources.items()}
    bundles = [Bundle(sources, targets.named(level)) for level in levels]
    for node in (node for program in bundles[0].programs.values() for node in program.host_calls):
        raise ValueError(f"the {node.origin or 'model'} runs in Python, so it cannot be exported: use libcntk")
    plan = description.describe(programs, bundles)

    with tempfile.TemporaryDirectory() as scratch:
        work, name = Path(scratch), f"{prefix}_model"
        for source in toolchain.SOURCES.iterdir():
            (work / _renamed(source.name, prefix)).write_text(_renamed(source.read_text("utf-8"), prefix), "utf-8")
        with (work / f"{name}.h").open("a", encoding="utf-8") as header:
            header.write(_listing(plan, prefix))
        (work / "export.h").write_text(_settings(list(sources), levels), "utf-8")
        (work / "description.bin").write_bytes(description.pack(plan))
        objects = {
            f"{level}_{i}.o": code
            for level, bundle in zip(levels, bundles)
            for i, code in enumerate(bundle.object_files(f"{prefix}_", f"_{level}"))
        }
        for file, code in objects.items():
            (work / file).write_bytes(code)
        library, linking = toolchain.shared_library(name)
        toolchain.compile_c(compiler, [*toolchain.FLAGS, "-c", "exported.c"], work)
        toolchain.compile_c(compiler, ["-r", "-nostdlib", "-Wl,-x", "exported.o", *objects, "-o", f"{name}.o"], work)
        toolchain.compile_c(compiler, [f"{name}.o", *linking, "-Wl,-x", "-pthread", "-lm"], work)
        return toolchain.deliver([work / f"{name}.h", work / f"{name}.o", work / library], folder)


def _levels(target: str | None) -> list[str]:
    widest = targets.host_levels()[-1]
    if target is None:
        return ["neon"] if widest == "neon" else ["avx512", "avx2"]
    if target not in (*INSTRUCTIONS, "native"):
        raise ValueError(f"there is no target '{target}': choose native or one of {', '.join(INSTRUCTIONS)}")
    return [widest if target == "native" else target]


def _renamed(text: str, prefix: str) -> str:
    names = {"cntk_": f"{prefix}_", "CNTK_": f"{prefix.upper()}_", "reknit_": f"{prefix}_reknit_"}
    return re.sub(rf"\b({'|'.join(names)})", lambda found: names[found[0]], text)


def _settings(programs: list[str], levels: list[str]) -> str:
    level = levels[-1]
    architecture = "__aarch64__" if level == "neon" else "__x86_64__"
    needs = {x: " ".join(f'X("{name}")' for name in INSTRUCTIONS[x]) for x in levels}
    return (
        "".join(f"#define INSTRUCTIONS_{x}(X) {names}\n" for x, names in needs.items())
        + f"""\
#ifndef {architecture}
#error "the target {level} needs a C compiler for {architecture.strip("_")}: name one with --cc"
#endif
#define TARGETS(X) {" ".join(f"X({x})" for x in levels)}
#define NARROWEST "{level}"
#define MOST_THREADS {settings.MOST_THREADS}
#define PROGRAM_NAMES(X, target) {" ".join(f"X({name}, target)" for name in programs)}
"""
    )


def _listing(plan: description.ModelPlan, prefix: str) -> str:
    """Comments on the model's own tensors. Names are quoted, so that none can end its line."""
    lines = ["", "// The tensors of this model, by role and index:"]
    for role, tensors in zip(_ROLES, plan.tensors):
        for index, x in enumerate(tensors):
            kind = ("", " per sample", " per frame")[x.dynamic_axes] + ", sparse" * x.is_sparse
            lines.append(f"//   {prefix.upper()}_{role} {index}: {json.dumps(x.name)} {x.shape}{kind}")
    return "\n".join([*lines, ""])
