"""Builds `libcntk`, which embeds this Python to make models at run time."""

import contextlib
import io
import os
import sys
import sysconfig
import tempfile
from pathlib import Path

from cntk.capi import toolchain
from cntk.formats.files import FileName
from reknit.extras import needing

#: What Python uses of the C side. The compiler checks it against the headers.
_DECLARATIONS = """
typedef struct cntk_model cntk_model;
typedef struct { uint32_t *value; uint32_t size; } CNTK_Shape;
typedef struct { char *name; CNTK_Shape shape; } CNTK_Variable;
typedef struct { CNTK_Shape shape; float *data; } CNTK_Value;
enum { CNTK_OK, CNTK_BAD_ARGUMENT, CNTK_BAD_FILE, CNTK_NO_MEMORY, ... };
void *calloc(size_t, size_t);
void set_error(const char *);
int open_model(void *plan, int target, void *code, int (*close)(void *), int32_t threads, cntk_model **model);
"""
_START = """
from _libcntk import ffi, lib
from cntk.capi.embedded import serve
serve(ffi, lib)
"""
_HEADERS = ("cntk.h", "cntk_model.h", "CNTKLibraryC.h")


def build(folder: FileName, compiler: str | None = None) -> list[Path]:
    """Writes the library and its three headers, and returns their paths. The library needs this Python where it is."""
    with needing("c", "libcntk"):
        import cffi

    python, builder = python_library(), cffi.FFI()
    calls = (toolchain.SOURCES / "python_calls.h").read_text("utf-8").replace("static ", 'extern "Python" ')
    builder.cdef(_DECLARATIONS + calls)
    builder.embedding_api("")
    builder.embedding_init_code(_START)
    builder.set_source("_libcntk", '#include "libcntk.c"')
    library, linking = toolchain.shared_library("cntk")
    includes = [f"-I{path}" for path in (toolchain.SOURCES, sysconfig.get_path("include"))]
    executable = "-DEXECUTABLE=" + ",".join(f"(char){byte}" for byte in os.fsencode(sys.executable))
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        with contextlib.redirect_stdout(io.StringIO()):
            builder.emit_c_code(str(work / "bridge.c"))
        sources = ["bridge.c", str(toolchain.SOURCES / "python.c")]
        toolchain.compile_c(compiler, [*toolchain.FLAGS, *includes, executable, *sources, *linking, *python], work)
        return toolchain.deliver([*(toolchain.SOURCES / name for name in _HEADERS), work / library], folder)


def python_library() -> list[str]:
    """The options that link to this Python's shared library."""
    if sys.platform == "win32":
        return [str(Path(sys.base_prefix, f"python{sysconfig.get_config_var('VERSION')}.dll"))]
    file, _ = toolchain.shared_library(f"python{sysconfig.get_config_var('LDVERSION')}")
    folders = [*(sysconfig.get_config_var(name) for name in ("LIBDIR", "LIBPL")), Path(sys.base_prefix, "lib")]
    for path in (Path(folder, file) for folder in folders if folder):
        if path.exists():
            return [str(path), f"-Wl,-rpath,{path.parent}", "-ldl"]
    raise FileNotFoundError(
        f"libcntk needs {file}: install Python's development files (in conda, libpython), "
        "or build it with --enable-shared"
    )
