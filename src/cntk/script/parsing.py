"""Runs the grammars of the languages, and turns their failures into errors that point at the text."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

from cntk.script.source import ScriptError, Text

if TYPE_CHECKING:
    import lark

_MOST_HINTS = 4


@functools.cache
def _parser(grammar: str) -> lark.Lark:
    import lark  # slow to import

    return lark.Lark(grammar, parser="lalr", propagate_positions=True)


def parse(grammar: str, text: Text) -> lark.ParseTree:
    import lark

    parser = _parser(grammar)
    try:
        return parser.parse(text.string)
    except lark.UnexpectedCharacters as error:
        problem = "this quote is never closed" if error.char in "'\"" else f"unexpected character {error.char!r}"
        raise ScriptError(problem, text.position(error.pos_in_stream or 0)) from None
    except lark.UnexpectedToken as error:
        ended = error.token.type == "$END"
        problem = "the text ends too early" if ended else f"unexpected '{error.token[:40]}'"
        patterns = {name: parser.get_terminal(name).pattern for name in error.accepts - {"$END"}}
        hints = sorted(f"'{p.value}'" if p.type == "str" else f"a {name.lower()}" for name, p in patterns.items())
        if len(hints) > _MOST_HINTS:
            hints = [hint for hint in hints if hint in ("')'", "']'", "'}'", "'then'", "'else'")]
        offset = len(text.string.rstrip()) if ended else error.token.start_pos or 0
        raise ScriptError(problem + f"; expected {' or '.join(hints)}" * bool(hints), text.position(offset)) from None
