"""The lazy values of BrainScript and NDL. Besides these there are floats, strings, booleans, vertices and drafts."""

import contextlib
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from cntk.script.drafts.draft import Draft
from cntk.script.drafts.vertices import Vertex, constant
from cntk.script.source import Position, ScriptError

MAX_ITEMS = 100_000  # in an array
MAX_TEXT = 1_000_000  # characters in a string
MAX_PATH = 10_000  # characters in the name of an expression, which grows with each nested call
_PYTHON_FRAMES = 5_000
RUNAWAY = "expressions are nested too deeply here; does a recursion not end?"


class Place(NamedTuple):
    """Where a value arises. `path` names the nodes that are made there, as in `model.layers[2].W`."""

    path: str
    position: Position | None

    def __truediv__(self, member: str) -> Place:
        return Place(f"{self.path}.{member}" if self.path else member, self.position)

    def item(self, index: int) -> Place:
        return Place(f"{self.path}[{index}]", self.position)

    def name(self, member: str, vertex: Vertex) -> Vertex:
        """Names a new vertex as a member of this place."""
        vertex.position = self.position
        return vertex.named((self / member).path)

    def error(self, message: str, name: str = "", known: Iterable[str] = ()) -> ScriptError:
        return ScriptError(message, self.position, name, known)

    def check_depth(self) -> None:
        if len(self.path) > MAX_PATH:
            raise self.error(RUNAWAY)


def checked_text(text: str, growth: int = 0) -> str:
    if len(text) + growth > MAX_TEXT:
        raise ValueError(f"a string can have at most {MAX_TEXT:,} characters")
    return text


@contextlib.contextmanager
def deep_recursion() -> Iterator[None]:
    """Makes room on Python's stack, where each call in a script takes several frames."""
    before = sys.getrecursionlimit()
    sys.setrecursionlimit(max(before, _PYTHON_FRAMES))
    try:
        yield
    finally:
        sys.setrecursionlimit(before)


class Thunk:
    """A value that is computed once, when it is first needed."""

    __slots__ = ("_busy", "_compute", "_value", "at")

    def __init__(self, compute: Callable[[], Any], at: Place) -> None:
        self._compute: Callable[[], Any] | None = compute
        self._value: Any = None
        self._busy, self.at = False, at

    @classmethod
    def of(cls, value: Any, at: Place) -> Thunk:
        return value if isinstance(value, Thunk) else cls(lambda: value, at)

    def force(self) -> Any:
        if self._compute:
            if self._busy:
                raise self.at.error(f"'{self.at.path[-100:]}' is defined in terms of itself")
            self.at.check_depth()
            self._busy = True
            try:
                self._value = _scripted(self._compute(), self.at)
            except RecursionError:
                raise self.at.error(RUNAWAY) from None
            finally:
                self._busy = False
            self._compute = None
        return self._value

    def expect[T](self, kind: type[T]) -> T:
        value = self.force()
        if not isinstance(value, kind) or isinstance(value, Unknown):
            raise self.mismatch(_NOUNS[kind])
        return value

    def mismatch(self, expected: str) -> ScriptError:
        value = self.force()
        if isinstance(value, Unknown):
            return self.at.error(f"'{value}' is not defined", value, value.known())
        return self.at.error(f"expected {expected}, not {noun(value)}")

    def integer(self) -> int:
        value = self.expect(float)
        if not value.is_integer() or abs(value) > 2**53:
            raise self.at.error(f"expected a whole number, not {value:g}")
        return int(value)

    def vertex(self) -> Vertex:
        """A node, or a constant for a number."""
        if isinstance(self.force(), float | bool):
            return constant(float(self.force())).named(self.at.path)
        return self.expect(Vertex)

    def flattened(self) -> list[Thunk]:
        """The items of nested arrays. Any other value is its own only item."""
        found: list[Thunk] = []
        stack = [self]
        for _ in range(2 * MAX_ITEMS):
            if not stack:
                return found
            top = stack.pop()
            if isinstance(top.force(), Array):
                stack += reversed(top.force().items)
            else:
                found.append(top)
            if len(stack) > MAX_ITEMS:
                break
        raise self.at.error(f"an array can hold at most {MAX_ITEMS:,} items")


class Unknown(str):
    """A bare word of NDL that names nothing. It is good only as text."""

    known: Callable[[], Iterable[str]]


@dataclass(eq=False)
class Array:
    items: list[Thunk]
    first: int = 0


NONE = Array([])


@dataclass(eq=False)
class Record:
    """Named values, which also see those of the record or call around them."""

    members: dict[str, Thunk]
    parent: Record | None = None

    def chain(self) -> Iterator[Record]:
        scope: Record | None = self
        while scope:
            yield scope
            scope = scope.parent

    def find(self, name: str) -> Thunk | None:
        return next((scope.members[name] for scope in self.chain() if name in scope.members), None)

    def lookup(self, name: str, position: Position | None) -> Thunk:
        if found := self.find(name):
            return found
        known = [other for scope in self.chain() for other in scope.members]
        raise ScriptError(f"'{name}' is not defined", position, name, known)


class Function:
    """`parameters` are given by position. `options` have defaults, and are given by name."""

    name = "the function"
    parameters: Sequence[str] = ()
    options: Collection[str] = ()

    def apply(self, at: Place, arguments: Sequence[Thunk], options: Mapping[str, Thunk]) -> Any:
        raise NotImplementedError

    def check(self, at: Place, count: int, options: Mapping[str, Thunk]) -> None:
        if count != len(self.parameters):
            expected = f"{len(self.parameters)} arguments without names ({', '.join(self.parameters)})"
            raise at.error(f"{self.name} takes {expected}, not {count}")
        for name, given in options.items():
            if name not in self.options:
                raise given.at.error(f"{self.name} has no option '{name}'", name, self.options)

    def place_of(self, at: Place, index: int) -> Place:
        return at / self.parameters[index] if index < len(self.parameters) else (at / "inputs").item(index)

    def __call__(self, at: Place, *arguments: Any, **options: Any) -> Any:
        """A call from the library."""
        named = {name: Thunk.of(value, at / name) for name, value in options.items()}
        self.check(at, len(arguments), named)
        return self.apply(at, [Thunk.of(x, self.place_of(at, index)) for index, x in enumerate(arguments)], named)


_NOUNS: dict[type, str] = {
    bool: "true or false",
    float: "a number",
    str: "a string",
    Array: "an array",
    Record: "a record",
    Function: "a function",
    Vertex: "a node",
    Draft: "a network",
}


def noun(value: Any) -> str:
    return next(name for kind, name in _NOUNS.items() if isinstance(value, kind))


def _scripted(value: Any, at: Place) -> Any:
    """What the library computes in Python's types, as scripts see it. A new node is named after `at`."""
    if isinstance(value, Vertex):
        value = value.resolved()
        value.position = value.position or at.position
        return value.named(at.path)
    if isinstance(value, dict):
        return Record({name: Thunk.of(member, at / name) for name, member in value.items()})
    if isinstance(value, list | tuple):
        return Array([Thunk.of(item, at.item(index)) for index, item in enumerate(value)])
    return float(value) if type(value) is int else NONE if value is None else value
