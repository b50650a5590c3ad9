"""The grammar of NDL and MEL, and the statements that it gives."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from cntk.script import parsing
from cntk.script.source import Position, ScriptError, Text

MAX_NESTING = 100

# Line ends mean nothing. A word is a name, a number or a bare path, and may hold `[0]`, `*` and `C:\`.
GRAMMAR = r"""
start: (item | ";")*
?item: term | term "=" value -> assignment
?value: term | term (":" term)+ -> arguments
?term: WORD -> word
    | STRING -> string
    | WORD arguments [block] -> call
    | arguments
    | block
arguments: "(" (item (("," | ":") item)*)? ")"
block: "[" (item | ";" | ",")* "]" | "{" (item | ";" | ",")* "}"

WORD: /(#INF|\[[0-9]+\]|:(?=[\\\/])|[^\s,;:=#"'(){}\[\]])+/
STRING: /"[^"\n]*"|'[^'\n]*'/
%ignore /#(?!INF)[^\n]*/
%ignore /\s+/
"""


@dataclass(frozen=True)
class Term:
    """A word or string, a call of `text` with `items`, or `items` in brackets. It may be assigned to a `name`."""

    kind: Literal["word", "string", "call", "group"]
    position: Position
    text: str = ""
    items: tuple[Term, ...] = ()
    name: str = ""
    #: For a call that defines a macro.
    body: Term | None = None

    @property
    def is_section(self) -> bool:
        return self.kind == "group" and self.text != "(" and all(x.name or x.body for x in self.items)

    def positional(self) -> list[Term]:
        return [item for item in self.items if not item.name]

    def options(self) -> list[Term]:
        return [item for item in self.items if item.name]


def parse(text: Text) -> list[Term]:
    """The statements of a script. Brackets around them mean nothing."""
    terms = [_term(item, text, 0) for item in parsing.parse(GRAMMAR, text).children]
    return [x for term in terms for x in (term.items if term.is_section and not term.name else [term])]


def _term(tree: Any, text: Text, depth: int, name: Any = None) -> Term:
    position = text.position(name.start_pos if name else tree.meta.start_pos)
    if depth > MAX_NESTING:
        raise ScriptError(f"brackets are nested more than {MAX_NESTING} deep", position)

    def inner(child: Any) -> Term:
        return _term(child, text, depth + 1)

    def call(word: str, arguments: Any, body: Any) -> Term:
        items = tuple(map(inner, arguments.children))
        return Term("call", position, str(word), items, str(name or ""), inner(body) if body else None)

    match tree.data, tree.children:
        case "assignment", [target, value] if target.data == "word":
            return _term(value, text, depth, target.children[0])
        case "assignment", [target, value] if target.data == "call" and not target.children[2]:
            return call(target.children[0], target.children[1], value)
        case "assignment", _:
            raise ScriptError("only a name or the head of a macro can stand before '='", position)
        case "call", [word, arguments, body]:
            return call(word, arguments, body)
        case "word", [word]:
            return Term("word", position, str(word), name=str(name or ""))
        case "string", [string]:
            return Term("string", position, string[1:-1], name=str(name or ""))
    return Term("group", position, text.string[tree.meta.start_pos], tuple(map(inner, tree.children)), str(name or ""))


def selected(statements: list[Term], chosen: dict[str, list[str]]) -> Iterator[Term]:
    """The statements outside of sections, and then those of the sections that `load` and `run` name.

    `chosen` overrides the script's own `load` and `run`.
    """
    sections = {x.name.lower(): x for x in statements if x.is_section}
    settings = {x.name.lower(): x for x in statements if x.name.lower() in ("load", "run")}
    yield from (x for x in statements if not x.is_section and x.name.lower() not in settings)
    for key in ("load", "run"):
        setting = settings.get(key)
        written: Iterable[str] = [x.text for x in setting.items or [setting]] if setting else []
        for name in chosen.get(key) or written:
            if name.lower() not in sections:
                position = (setting or statements[0]).position if statements else None
                raise ScriptError(f"there is no section '{name}' to {key}", position, name, sections)
            yield from sections[name.lower()].items
