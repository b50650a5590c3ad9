"""Calls a built library through ctypes, and builds C programs."""

import ctypes
import re
import shutil
import subprocess
from ctypes import byref, c_double, c_int32, c_int64, c_void_p
from pathlib import Path

import numpy as np
import pytest

import cntk as C
from cntk import capi

HERE = Path(__file__).parent
INPUT, OUTPUT, PARAMETER, GRADIENT, CRITERION = range(5)
BAD_ARGUMENT, BAD_ORDER, BAD_FILE, NO_MEMORY, UNSUPPORTED = range(1, 6)
STRICT = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"]
WARY = "cc -Wall -Wextra -Werror"


class Failure(Exception):
    def __init__(self, status, message):
        super().__init__(message)
        self.status = status


class Tensor(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("shape", ctypes.POINTER(c_int64)),
        ("size", c_int64),
        *((name, c_int32) for name in ("rank", "dynamic_axes", "is_sparse", "is_double")),
    )


def _argument(x):
    if isinstance(x, np.ndarray):
        return x.ctypes
    if isinstance(x, str | Path):
        return str(x).encode()
    return c_int64(x) if isinstance(x, int) else c_double(x) if isinstance(x, float) else x


class Library:
    def __init__(self, path):
        self.dll = ctypes.CDLL(str(path))
        self.dll.cntk_last_error.restype = ctypes.c_char_p

    def call(self, name, *arguments):
        if status := self.dll[f"cntk_{name}"](*map(_argument, arguments)):
            raise Failure(status, self.dll.cntk_last_error().decode())

    def result(self, type, name, *arguments):
        """What a call leaves in its last argument."""
        value = type()
        self.call(name, *arguments, byref(value))
        return value if type in (c_void_p, Tensor) else value.value

    def open(self, name="create", *arguments):
        return Model(self, self.result(c_void_p, name, *arguments))


class Model:
    def __init__(self, library, handle):
        self.library, self.handle = library, handle

    def __del__(self):
        self.library.dll.cntk_free(self.handle)

    def call(self, name, *arguments):
        self.library.call(name, self.handle, *arguments)

    def result(self, type, name, *arguments):
        return self.library.result(type, name, self.handle, *arguments)

    def loss(self, name):
        return self.result(c_double, name)

    def tensors(self, role):
        return [self.result(Tensor, "describe", role, i) for i in range(self.result(c_int32, "count", role))]

    def set(self, role, index, values):
        self.call("set_double", role, index, np.array(values, np.float64), np.size(values))

    def feed(self, **inputs):
        """Lists are sequences."""
        for name, data in inputs.items():
            index = self.result(c_int32, "find", INPUT, name)
            if isinstance(data, list):
                self.call("set_lengths", index, np.array([len(x) for x in data], np.int64), len(data))
                data = np.concatenate(data)
            self.set(INPUT, index, data)

    def get(self, role, index=0):
        values = np.empty(self.result(c_int64, "get_double", role, index, None, 0))
        self.call("get_double", role, index, values, values.size, None)
        return values

    def all(self, role):
        return flat(self.get(role, i) for i in range(len(self.tensors(role))))


def exported(model, folder, **options):
    return Library(capi.export(model, folder, compiler=WARY, **options)[-1])


def aligned():
    """A model with an operation that runs in Python."""
    a, b = (C.sequence.input_variable(3, sequence_axis=C.Axis(name), name=name) for name in "ab")
    return C.edit_distance_error(a, b, name="distance")


def flat(arrays):
    return np.concatenate([np.ravel(x) for x in arrays])


def weights(function):
    return flat(parameter.value for parameter in function.parameters)


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5)


def fails(status, match):
    return pytest.raises(Failure, match=match, check=lambda failure: failure.status == status)


def require(*programs):
    if missing := [name for name in programs if not shutil.which(name)]:
        pytest.skip(f"needs {', '.join(missing)}")


def run(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def opening_program(header, folder):
    """Writes out the program with which a header begins."""
    comment = header.read_text("utf-8").split("*/")[0]
    source = folder / "opening.c"
    source.write_text("\n".join(re.findall(r"(?m)^ \*     (.*)", comment)) + "\n", "utf-8")
    return source


def link(source, folder, *others, compiler="cc"):
    """Builds a program in the folder of an export."""
    program = folder / Path(source).stem
    run(compiler, *STRICT, f"-I{folder}", HERE / source, *others, *folder.glob("*.o"), "-pthread", "-lm", "-o", program)
    return program
