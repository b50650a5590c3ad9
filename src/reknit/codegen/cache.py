"""Machine code on disk, by content. Whatever goes wrong here costs only a recompile."""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import platformdirs

#: Beyond this size, the entries that were written first are dropped.
MOST_BYTES = 256 << 20


def folder() -> Path:
    return Path(os.environ.get("REKNIT_CACHE_DIR") or platformdirs.user_cache_dir("reknit", appauthor=False))


def _is_private(status: os.stat_result) -> bool:
    """Whether nobody else can have written a file. Windows guards the user's cache folder itself."""
    return os.name == "nt" or (status.st_uid == os.getuid() and not status.st_mode & 0o022)


def _seal(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


def _prune(directory: Path) -> None:
    entries = sorted(((path.stat(), path) for path in directory.glob("*.kernel")), key=lambda e: -e[0].st_mtime)
    total = 0
    for status, path in entries:
        total += status.st_size
        if total > MOST_BYTES:
            path.unlink()


def cached(key: str, build: Callable[[], bytes]) -> bytes:
    """What `build` returned for this key, now or in an earlier process."""
    name = hashlib.sha256(key.encode()).hexdigest()
    path = folder() / f"{name}.kernel"
    with contextlib.suppress(OSError), path.open("rb") as file:
        if _is_private(os.fstat(file.fileno())):
            seal, code = file.read(32), file.read()
            if seal == _seal(name, code):
                return code
    code = build()
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, suffix=".kernel", delete=False) as part:
            part.write(_seal(name, code) + code)
        os.replace(part.name, path)
        if name.startswith("00"):  # now and then: listing the folder costs more than a small compile
            _prune(path.parent)
    return code
