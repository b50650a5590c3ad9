"""BrainScript's grammar. Line ends mean nothing: a member ends where its expression cannot go on."""

import re
from collections.abc import Sequence
from pathlib import Path

from cntk.script.config_syntax import MAX_DEPTH, find_file
from cntk.script.source import Position, ScriptError, Text

MAX_INCLUDED = 10_000_000  # characters

_COMMENT = r"(?:#|\/\/)[^\n]*|\/\*[\s\S]*?\*\/"
_STRING = r"""\"[^"]*"|'[^']*'"""
_INCLUDE = re.compile(rf"{_COMMENT}|\/\*[\s\S]*|{_STRING}|\binclude\s*(?P<file>{_STRING})")

GRAMMAR = rf"""
?start: expression

?expression: composition | composition (":" composition)+ -> list
?composition: disjunction | composition COMPOSE disjunction -> binary
?disjunction: conjunction | disjunction OR conjunction -> binary
?conjunction: comparison | conjunction AND comparison -> binary
?comparison: sum | comparison COMPARE sum -> binary
?sum: product | sum (PLUS | MINUS | WITH) product -> binary
?product: signed | product MULTIPLY signed -> binary
?signed: postfix
    | (PLUS | MINUS | NOT) signed -> unary
    | "if" expression "then" expression "else" expression -> conditional
    | NAME "=>" expression -> arrow
?postfix: atom
    | postfix "." NAME -> attribute
    | postfix "[" expression "]" -> index
    | postfix arguments -> call
?atom: NUMBER -> number
    | STRING -> string
    | (TRUE | FALSE) -> boolean
    | NAME -> name
    | "(" expression ")"
    | record
    | "new" NAME record -> new
    | "[|" (expression (";" expression)*)? "|]" -> list
    | "array" "[" expression ".." expression "]" "(" expression ")" -> array

record: "{{" (member | ";")* "}}" | "[" (member | ";")* "]"
member: NAME [range] [arguments] "=" expression
range: "[" NAME ":" expression ".." expression "]"
arguments: "(" _arguments? ")" | "{{" _arguments? "}}"
_arguments: (expression | option) ("," (expression | option))*
option: NAME "=" expression

COMPOSE.2: ">>" | "<<"
COMPARE: "==" | "!=" | "<=" | ">=" | "<" | ">"
MULTIPLY: "**" | ".*" | "*" | /\/(?![\/*])/ | "%"
OR: "||"
AND: "&&"
PLUS: "+"
MINUS: "-"
NOT: "!"
WITH: "with"
TRUE: "true"
FALSE: "false"
NAME: /[^\W\d]\w*/
NUMBER: /([0-9]+(\.(?![.*])[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?/
STRING: /{_STRING}/
COMMENT: /{_COMMENT}/
%ignore COMMENT
%ignore /\s+/
"""


def with_includes(text: Text, folders: Sequence[Path], open_files: tuple[Path, ...] = ()) -> Text:
    """Replaces each `include "file"` by that file, which may also lie in one of `folders`."""
    parts, done, size = [], 0, 0
    for found in _INCLUDE.finditer(text.string):
        if not found["file"]:
            continue
        at = text.position(found.start())
        path = _find(found["file"][1:-1], at, folders)
        content = Text.read(path, at)
        if path.resolve() in open_files:
            raise ScriptError(f"'{path}' includes itself", at)
        if len(open_files) >= MAX_DEPTH:
            raise ScriptError(f"includes are nested more than {MAX_DEPTH} deep", at)
        parts += [text[done : found.start()], with_includes(content, folders, (*open_files, path.resolve()))]
        done, size = found.end(), size + len(parts[-1].string) + 1000 * len(parts[-1].pieces)
        if size > MAX_INCLUDED:
            raise ScriptError(f"the included files come to more than {MAX_INCLUDED:,} characters", at)
    return Text.join([*parts, text[done:]], "\n")


def _find(written: str, at: Position, folders: Sequence[Path]) -> Path:
    path = find_file(written, at)
    return next((other for other in (path, *(folder / path.name for folder in folders)) if other.is_file()), path)
