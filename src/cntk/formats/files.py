"""Opening what the user names for reading, and writing so that a crash leaves the old file or the new one."""

import contextlib
import errno
import io
import os
import stat
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, cast

import numpy as np
from numpy.typing import DTypeLike

from reknit.ir.storage import Array

type FileName = str | os.PathLike[str]
Bytes = bytes | bytearray | memoryview
type Chunks = list[Bytes]
type Source = FileName | Bytes


class FormatError(ValueError, RuntimeError):
    """A file is damaged, is of another kind, or does not fit the model. CNTK raises either base class for these."""


@contextlib.contextmanager
def reading(source: Source) -> Iterator[BinaryIO]:
    """Opens a path or bytes as a stream that can seek, and names it in any `FormatError` raised meanwhile."""
    with blaming(source), io.BytesIO(source) if isinstance(source, Bytes) else open(os.fspath(source), "rb") as stream:
        yield stream if stream.seekable() else io.BytesIO(stream.read())


@contextlib.contextmanager
def blaming(source: Source) -> Iterator[None]:
    try:
        yield
    except FormatError as error:
        name = f"a buffer of {len(source)} bytes" if isinstance(source, Bytes) else f"'{os.fspath(source)}'"
        raise FormatError(f"cannot load {name}: {error}") from error.__cause__


@contextlib.contextmanager
def distrusting() -> Iterator[None]:
    """Any entry of a file may be missing or of the wrong type, and shows it by whatever error its use raises."""
    try:
        yield
    except FormatError:
        raise
    except (ValueError, RuntimeError) as error:
        raise FormatError(str(error)) from error
    except (LookupError, TypeError, AttributeError, ArithmeticError, AssertionError) as error:
        raise FormatError(f"it is damaged ({type(error).__name__}: {error})") from error


def remaining(stream: BinaryIO) -> int:
    """The bytes left to read. Sizes that a file claims are checked against this before anything is allocated."""
    position = stream.tell()
    end = stream.seek(0, os.SEEK_END)
    stream.seek(position)
    return end - position


def read_array(stream: BinaryIO, count: int, dtype: DTypeLike) -> Array:
    """The next `count` numbers, read without a copy."""
    array = np.empty(count, dtype)
    if cast(io.BufferedIOBase, stream).readinto(array.data) != array.nbytes:
        raise FormatError("it is truncated")
    return array


def write(name: FileName, chunks: Iterable[Bytes]) -> None:
    """Replaces a file in one step."""
    path = Path(name)
    if path.exists() and not path.is_file():  # a pipe or a device must stay one
        with open(path, "wb") as stream:
            stream.writelines(chunks)
        return
    with staged(path, chunks) as temporary:
        move(temporary, path)


@contextlib.contextmanager
def staged(path: Path, chunks: Iterable[Bytes]) -> Iterator[Path]:
    """A complete file on disk, beside `path` and with its permissions, which is removed unless it has been moved."""
    path = path.resolve()
    if path.exists() and not os.access(path, os.W_OK):  # a rename would not ask
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name[:48]}.{uuid.uuid4().hex[:12]}.tmp")
    try:
        with open(temporary, "xb") as stream:
            if path.exists():
                os.chmod(temporary, stat.S_IMODE(path.stat().st_mode))
            stream.writelines(chunks)
            stream.flush()
            os.fsync(stream.fileno())
        yield temporary
    except OSError as error:
        if error.errno and error.filename in (None, str(temporary)):
            error.filename = str(path)
        raise
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def move(source: Path, path: Path) -> None:
    """Renames over `path`, or over what it links to, and waits until the new name would survive a power cut."""
    path = path.resolve()
    os.replace(source, path)
    with contextlib.suppress(OSError):  # Windows and some network file systems cannot sync a folder
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
