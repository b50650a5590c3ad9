"""The surface of config files: comments, includes, `name = value` entries and arrays.

There is no grammar to hand to a parser library. A value is any text with balanced brackets, and only the code that
asks for it knows whether it is a path, a number, a block or a BrainScript program.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from .source import Position, ScriptError, Text, native_path

MAX_DEPTH = 100  # of includes, and of variables that name variables
MAX_ITEMS = 1_000_000  # in an array

_CLOSERS = {"[": "]", "{": "}", "(": ")"}
_OPENERS = ("[", "{", "(", '"')
_BRACKET = re.compile(r'"[^"]*"|["\[\]{}()]')
# A comment follows white space and is not a value, which keeps `1#INF` and `file = //server/share` whole.
_COMMENT = re.compile(r'"[^"\n]*"|/\*[^\n*]*\*/|[=:+,(][ \t]*//(?=\S)|(?<!\S)(?P<comment>(?:#|//).*)')
_INCLUDE = re.compile(r"^[ \t]*include[ \t]*=(.*)", re.MULTILINE)
_ASSIGNMENT = re.compile(r'=(?:\s*(?=[\[{(])|[ \t]*)|(?=[\[{("])')
_ARRAY_GOES_ON = re.compile(r"[ \t]*[:*]")
_REPEATED = re.compile(r"\*\s*(\d{1,18})$")


def without_comments(text: Text) -> Text:
    """Blank out comments, so that everything else keeps its position."""
    return Text(_COMMENT.sub(lambda m: " " * len(m[0]) if m["comment"] else m[0], text.string), text.pieces)


def find_file(written: str, at: Position) -> Path:
    """A file named by a script: in the working folder if it is there, or else beside the script."""
    path = native_path(written)
    beside = (at.source.folder or Path()) / path
    return beside if beside.exists() and not path.exists() else path


def with_includes(text: Text, seen: set[Path], open_files: tuple[Path, ...] = ()) -> Text:
    """Drop comments, and replace each `include=a+b` line by those files. A file is included only once."""
    text = without_comments(text)
    parts, done = [], 0
    for line in _INCLUDE.finditer(text.string):
        parts.append(text[done : line.start()])
        done = line.end()
        at = text.position(line.start(1))
        if "$" in line[1]:
            raise ScriptError("an include line cannot use $variables$", at)
        for name in line[1].split("+"):
            path = find_file(name.strip().strip('"'), at)
            included, identity = Text.read(path, at), path.resolve()
            if identity in open_files:
                raise ScriptError(f"'{path}' includes itself", at)
            if len(open_files) >= MAX_DEPTH:
                raise ScriptError(f"includes are nested more than {MAX_DEPTH} deep", at)
            if identity not in seen:
                seen.add(identity)
                parts.append(with_includes(included, seen, (*open_files, identity)))
    return Text.join([*parts, text[done:]], "\n")


def _after_brackets(text: Text, start: int) -> int:
    """The offset after the bracket or quote that closes the one at `start`."""
    opened: list[int] = []
    for token in _BRACKET.finditer(text.string, start):
        here = token.start()
        if token[0] == '"':
            raise ScriptError("this quote is never closed", text.position(here))
        if token[0] in _CLOSERS:
            opened.append(here)
        elif len(token[0]) == 1:
            if not opened:
                raise ScriptError(f"this '{token[0]}' closes nothing", text.position(here))
            opener = opened.pop()
            if _CLOSERS[text.string[opener]] != token[0]:
                message = f"this '{token[0]}' does not match the '{text.string[opener]}' at {text.position(opener)}"
                raise ScriptError(message, text.position(here))
        if not opened:
            return token.end()
    raise ScriptError(f"this '{text.string[opened[-1]]}' is never closed", text.position(opened[-1]))


def _next_of(characters: str, text: Text, start: int) -> int:
    """The offset of the first of `characters` outside brackets and quotes, or the end."""
    stops = re.compile("[" + re.escape(characters + '[]{}()"') + "]")
    while found := stops.search(text.string, start):
        if found[0] in characters:
            return found.start()
        start = _after_brackets(text, found.start())
    return len(text.string)


def _is_enclosed(text: Text) -> bool:
    return text.string.startswith(_OPENERS) and _after_brackets(text, 0) == len(text.string)


def _unquoted(text: Text) -> Text:
    return text[1:-1] if text.string.startswith('"') and _is_enclosed(text) else text


def _inside(group: Text, separator: str) -> tuple[Text, str]:
    """The content of a bracketed group, and its separator: a sign right after the bracket replaces the usual one."""
    if group.string[1] in "`~!@%^&|:;,?":
        return group[2:-1], group.string[1]
    return group[1:-1], separator


def entries(text: Text, separator: str = ";", outermost: bool = True) -> Iterator[tuple[Text, Text]]:
    """The names and values in a file, or in a run of bracketed blocks. A name alone means `name = true`."""
    ends = separator + ",\n"
    token = re.compile(rf"[^\s{re.escape(ends)}]")
    at = 0
    while found := token.search(text.string, at):
        start = found.start()
        at = _next_of(ends + "=" + "".join(_OPENERS), text, start)
        name = text[start:at].strip()
        assignment = _ASSIGNMENT.match(text.string, at)
        if not assignment:
            yield name, Text("true", name.pieces[:1])
            continue
        at = _value_end(text, assignment.end(), ends)
        value = text[assignment.end() : at].strip()
        if name.string:
            yield name, _unquoted(value)
        elif outermost and _is_enclosed(value):
            yield from entries(*_inside(value, separator), outermost=False)
        # Any other value without a name is the body of an NDL macro.


def _value_end(text: Text, start: int, ends: str) -> int:
    if text.string.startswith(_OPENERS, start):
        start = _after_brackets(text, start)
        if not _ARRAY_GOES_ON.match(text.string, start):
            return start
    return _next_of(ends, text, start)


def items(text: Text) -> list[Text]:
    """The items of an array such as `0.1*5:0.01`, with repeats spelled out."""
    text, separator = text.strip(), ":"
    if _is_enclosed(text):
        text, separator = _inside(text, separator)
    result: list[Text] = []
    start = 0
    while start < len(text.string):
        end = _next_of(separator + ",\n", text, start)
        item, count = text[start:end].strip(), 1
        if repeated := _REPEATED.search(item.string):
            item, count = item[: repeated.start()].strip(), int(repeated[1])
        if len(result) + count > MAX_ITEMS:
            raise ScriptError(f"an array can hold at most {MAX_ITEMS:,} items", item.position())
        if item.string:
            result += [_unquoted(item)] * count
        start = end + 1
    return result
