"""Generated code runs without Python: a C program fills in a frame, and links to nothing but the C library."""

import shutil
import subprocess

import numpy as np
import pytest
from compiler.harness import Case, lstm, times, total, weights_under

from reknit import ir
from reknit.backends import compile_program
from reknit.backends.llvm.export import Bundle
from reknit.backends.llvm.library import threads
from reknit.backends.llvm.workspace import HEADER
from reknit.codegen import target
from reknit.passes.gradients import gradients

PROGRAM = """
#include <stdint.h>
#include <stdio.h>
int64_t reknit_step_run(int64_t *), reknit_step_fetch(int64_t *), reknit_step_release(int64_t *);
static int64_t frame[{words}];
{definitions}
int main(void) {{
    float loss;
    {setup}
    if (reknit_step_run(frame)) return 1;
    frame[{loss}] = (int64_t)&loss;
    reknit_step_fetch(frame);
    fwrite(&loss, sizeof loss, 1, stdout);
    {report}
    return (int)reknit_step_release(frame);
}}
"""


def c_program(generated, case):
    definitions = [f"void {symbol.name}(void) {{}}" for symbol in threads.SHIM]  # one thread calls none of them
    setup = [f"frame[{HEADER.index['threads']}] = 1;"]

    def place(word, array):
        """As a storage lies in memory: aligned, after its version, and before some slack."""
        data = ",".join(map(str, bytes(ir.ALIGNMENT) + array.tobytes() + bytes(ir.SLACK)))
        definitions.append(f"static _Alignas({ir.ALIGNMENT}) unsigned char block{word}[] = {{{data}}};")
        setup.append(f"frame[{word}] = (int64_t)(block{word} + {ir.ALIGNMENT});")

    words = generated.workspace.storages
    for storage, word in words.items():
        place(word, storage.read())
    for [(dtype, word)], value in zip(generated.arguments(), case.arguments.values(), strict=True):
        if dtype is not None:
            place(word, value)
        setup.append(f"frame[{word + 1}] = {value if dtype is None else value.size};")
    report = [f"fwrite((void *)frame[{words[x]}], 4, {x.read().size}, stdout);" for x in case.storages]
    parts = {"definitions": definitions, "setup": setup, "report": report}
    sections = {name: "\n".join(lines) for name, lines in parts.items()}
    return PROGRAM.format(words=generated.workspace.size, loss=generated.results[0].word, **sections)


@pytest.mark.parametrize("where", ["here", "aarch64"])
def test_an_lstm_training_step_in_c_gives_the_result_of_the_jit(where, tmp_path):
    machine, compiler, emulator = target.host(), ["cc"], []
    if where == "aarch64":
        machine, compiler, emulator = target.named("neon"), ["aarch64-linux-gnu-gcc", "-static"], ["qemu-aarch64"]
        if not (shutil.which(compiler[0]) and shutil.which(emulator[0])):
            pytest.skip("needs a cross compiler and qemu-user")
    case = Case(dtype=ir.FLOAT32, members=4)
    frames = case.sequences([5, 9, 1, 7])
    error = times(lstm(case, case.input((13,), frames), 21), case.weight(21, 5)) - case.input((5,), frames)
    loss = total(error * error)
    weights = weights_under(loss)
    slopes = gradients({loss: ir.full(1, loss.type)}, weights)
    program = case.program([loss], {weight: weight - 0.01 * slope for weight, slope in zip(weights, slopes)})

    bundle = Bundle({"step": program}, machine)
    (tmp_path / "main.c").write_text(c_program(bundle.programs["step"], case))
    for index, code in enumerate(bundle.object_files("")):
        (tmp_path / f"{index}.o").write_bytes(code)
    subprocess.run([*compiler, "main.c", "0.o", "1.o", "-lm", "-o", "main"], cwd=tmp_path, check=True)
    printed = subprocess.run([*emulator, tmp_path / "main"], stdout=subprocess.PIPE, check=True).stdout

    expected = np.concatenate([np.ravel(x) for x in case.run(compile_program(program, "native"))])
    tolerance = 1e-5 if emulator else 0
    np.testing.assert_allclose(np.frombuffer(printed, np.float32), expected, rtol=tolerance, atol=tolerance)
