"""Runs the C compiler, which must take the options of GCC or Clang."""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from cntk.formats import files

SOURCES = Path(__file__).with_name("c")
FLAGS = ("-std=gnu99", "-O2", "-fPIC", "-pthread")


def compile_c(compiler: str | None, arguments: Iterable[str], folder: Path) -> None:
    """Runs `compiler`, or by default `$CC` or `cc`, in a folder."""
    name, *options = shlex.split(compiler or os.environ.get("CC") or "cc")
    if not (program := shutil.which(name)):
        raise FileNotFoundError(f"the C compiler '{name}' was not found: install GCC or Clang, or name one with --cc")
    command = [os.path.abspath(program), *options, *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"the C compiler failed:\n{shlex.join(command)}\n{done.stderr}")


def shared_library(name: str) -> tuple[str, list[str]]:
    """The file name of a shared library on this system, and the options that make it."""
    file = {"win32": f"{name}.dll", "darwin": f"lib{name}.dylib"}.get(sys.platform, f"lib{name}.so")
    identity = [f"-Wl,-install_name,@rpath/{file}"] if sys.platform == "darwin" else [f"-Wl,-soname,{file}"]
    return file, ["-shared", *identity, "-o", file]


def deliver(products: Iterable[Path], folder: files.FileName) -> list[Path]:
    """Puts new files in place of any old ones, which a running program may have mapped."""
    delivered = {product: Path(folder, product.name) for product in products}
    for product, path in delivered.items():
        files.write(path, [product.read_bytes()])
    return list(delivered.values())
