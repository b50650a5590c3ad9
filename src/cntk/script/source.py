"""Text that remembers where it came from, and the errors that point there."""

import difflib
import os
import warnings
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from dataclasses import dataclass, field
from operator import itemgetter
from pathlib import Path

_SHOWN = 100  # characters of a long line that are shown on either side of an error


@dataclass(frozen=True)
class Source:
    """A file, or a string that stands in for one. `folder` is where its includes are looked for."""

    name: str
    content: str = field(repr=False)
    folder: Path | None = None


@dataclass(frozen=True)
class Position:
    """One character of a source. Lines and columns count from 1."""

    source: Source
    offset: int

    @property
    def line(self) -> int:
        return self.source.content.count("\n", 0, self.offset) + 1

    @property
    def column(self) -> int:
        return self.offset - self.source.content.rfind("\n", 0, self.offset)

    def __str__(self) -> str:
        return f"{self.source.name}:{self.line}:{self.column}"

    def excerpt(self) -> str:
        """The line, with a caret under this character."""
        before = self.source.content[self.offset - min(self.column - 1, _SHOWN) : self.offset].expandtabs(4).lstrip()
        after = self.source.content[self.offset : self.offset + _SHOWN].partition("\n")[0].rstrip()
        return f"    {before}{after}\n    {' ' * len(before)}^"


def nearest(name: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The known name that `name` is most likely a slip for, whatever its case."""
    spellings = {other.lower(): other for other in known}
    matches = difflib.get_close_matches(name.lower(), spellings, n=1, cutoff=cutoff)
    return spellings[matches[0]] if matches else None


def _describe(message: str, position: Position | None, name: str, known: Iterable[str]) -> str:
    if suggestion := name and nearest(name, known):
        message = f"{message.rstrip('.')}. Did you mean '{suggestion}'?"
    return f"{position}: {message}\n{position.excerpt()}" if position else message


class ScriptError(ValueError):
    """A mistake in a config file or in BrainScript, NDL or MEL.

    If `name` is given, the nearest of `known` is suggested in its place.
    """

    def __init__(self, message: str, position: Position | None = None, name: str = "", known: Iterable[str] = ()):
        super().__init__(_describe(message, position, name, known))
        self.position = position


class ScriptWarning(UserWarning):
    """Something in a script that has no effect, such as an unknown option."""


def warn(message: str, position: Position | None = None, name: str = "", known: Iterable[str] = ()) -> None:
    """Issue a `ScriptWarning` that reads like a `ScriptError`."""
    warnings.warn(_describe(message, position, name, known), ScriptWarning, stacklevel=2)


def native_path(written: str) -> Path:
    """A path as scripts write it, with slashes of either kind."""
    return Path(written.replace("\\", "/"))


@dataclass(frozen=True)
class Text:
    """A string pieced together from sources, as includes and `$variables$` leave it.

    Each piece is the offset in `string` where it starts, and the position it was taken from.
    """

    string: str
    pieces: tuple[tuple[int, Position], ...] = field(repr=False)

    @classmethod
    def of(cls, string: str, name: str = "<text>", folder: Path | None = None) -> Text:
        string = string.removeprefix("\ufeff").replace("\r\n", "\n")
        return cls(string, ((0, Position(Source(name, string, folder), 0)),))

    @classmethod
    def read(cls, path: str | os.PathLike[str], at: Position | None = None) -> Text:
        """Read a UTF-8 file. `at` is the place that named it, for errors."""
        try:
            # Old scripts hold stray Latin-1 bytes in their comments.
            content = Path(path).read_text(encoding="utf-8", errors="replace")
        except (OSError, ValueError) as error:
            raise ScriptError(f"cannot read '{path}': {getattr(error, 'strerror', error)}", at) from None
        if "\0" in content:
            raise ScriptError(f"'{path}' is not UTF-8 text; save it as UTF-8", at)
        return cls.of(content, str(path), Path(path).absolute().parent)

    @classmethod
    def join(cls, parts: Iterable[Text], separator: str = "") -> Text:
        strings: list[str] = []
        pieces: list[tuple[int, Position]] = []
        length = 0
        for part in parts:
            pieces += [(length + start, position) for start, position in part.pieces]
            strings.append(part.string)
            length += len(part.string) + len(separator)
        return cls(separator.join(strings), tuple(pieces)) if pieces else cls.of("")

    def position(self, offset: int = 0) -> Position:
        start, origin = self.pieces[bisect_right(self.pieces, offset, key=itemgetter(0)) - 1]
        return Position(origin.source, min(origin.offset + offset - start, len(origin.source.content)))

    def __getitem__(self, span: slice) -> Text:
        start, stop, _ = span.indices(len(self.string))
        first = bisect_right(self.pieces, start, key=itemgetter(0))
        last = bisect_left(self.pieces, stop, key=itemgetter(0))
        inner = ((offset - start, position) for offset, position in self.pieces[first:last])
        return Text(self.string[start:stop], ((0, self.position(start)), *inner))

    def strip(self) -> Text:
        return self[len(self.string) - len(self.string.lstrip()) : len(self.string.rstrip())]
