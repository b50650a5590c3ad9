"""Large text files, read in chunks of whole lines."""

import codecs
import functools
import os
import re
from collections.abc import Callable
from typing import BinaryIO

import numpy as np

from cntk.io.reader import CHUNK_BYTES, DataError, Path, open_data, read_range
from reknit.ir import Array


def _next_line(file: BinaryIO) -> int:
    file.readline()
    return file.tell()


class TextFile:
    """Chunks are cut near fixed offsets, so opening a file reads almost none of it, and there is no index to hold."""

    def __init__(self, path: Path, no_data: re.Pattern[bytes]) -> None:
        """Passes the opening lines that match `no_data`."""
        self.name, self._path = os.fspath(path), os.path.abspath(path)
        self._lines_before = {-1: 0}
        with open_data(path) as file:
            mark = file.read(3)
            if mark.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                raise DataError(f"{self.name}, line 1: the file is UTF-16; save it as UTF-8")
            self._bounds = [file.seek(3 if mark == codecs.BOM_UTF8 else 0)]
            for self.first_line in file:
                if not no_data.fullmatch(self.first_line):
                    return
                self._bounds[0] += len(self.first_line)
        raise DataError(f"{self.name} holds no data")

    def cut(self, next_start: Callable[[BinaryIO], int] = _next_line) -> int:
        """Returns the number of chunks. `next_start` finds where one may start, soon after the file's offset."""
        with open_data(self._path) as file:
            size = os.fstat(file.fileno()).st_size
            while self._bounds[-1] + CHUNK_BYTES < size:
                file.seek(self._bounds[-1] + CHUNK_BYTES)
                self._bounds.append(next_start(file))
        if self._bounds[-1] < size:
            self._bounds.append(size)
        return len(self._bounds) - 1

    def read(self, chunk: int) -> bytes:
        return read_range(self._path, self._bounds[chunk], self._bounds[chunk + 1])

    def locator(self, chunk: int, text: bytes) -> Callable[[int], str]:
        """Names the file and line of a place in a chunk's text. Lines are counted only when a message needs them."""

        @functools.cache
        def line_ends() -> Array:
            for index in range(len(self._lines_before) - 1, chunk + 1):
                earlier = read_range(self._path, self._bounds[index - 1] if index else 0, self._bounds[index])
                self._lines_before[index] = self._lines_before[index - 1] + earlier.count(b"\n")
            return np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n"))

        return lambda place: f"{self.name}, line {line_ends().searchsorted(place) + self._lines_before[chunk] + 1}"
