"""Makes Python functions callable from scripts. Their annotations say how each argument is read.

It is the text of an annotation that counts, so their modules import `annotations` from `__future__`.
"""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from cntk.formats.v1.table import MOST_AXES
from cntk.script.drafts.draft import Draft, group_of
from cntk.script.drafts.vertices import Vertex, late
from cntk.script.source import ScriptError
from cntk.script.values import Array, Function, Place, Record, Thunk

#: Sizes in column-major order. A single number is a shape of one axis.
type Dims = tuple[int, ...]
type Flags = tuple[bool, ...]

#: The standard library, by dotted names such as `BS.Loop.IsFirst`.
EXPORTS: dict[str, Any] = {}


def _dims(given: Thunk) -> Dims:
    dims = tuple(item.integer() for item in given.flattened())
    if min(dims, default=0) < 0 or len(dims) > MOST_AXES:
        raise given.at.error(f"a shape has at most {MOST_AXES} sizes, and none is negative")
    return dims


def _flag(given: Thunk) -> bool:
    return bool(given.force()) if given.force() in (0, 1) else given.expect(bool)


def _text(given: Thunk) -> str:
    return str(given.force()) if isinstance(given.force(), str) else given.expect(str)


_READERS: dict[str, Callable[[Thunk], Any]] = {
    "Thunk": lambda given: given,
    "Any": Thunk.force,
    "int": Thunk.integer,
    "float": lambda given: given.expect(float),
    "bool": _flag,
    "str": _text,
    "Dims": _dims,
    "Flags": lambda given: tuple(map(_flag, given.flattened())),
    "Vertex": lambda given: late(given.vertex, given.at.position),
    "Function": lambda given: given.expect(Function),
    "Record": lambda given: given.expect(Record),
    "Draft": lambda given: given.expect(Draft),
    "list[int]": lambda given: [item.integer() for item in given.flattened()],
    "list[Vertex]": lambda given: [item.vertex() for item in given.flattened()],
    "list[Function]": lambda given: [item.expect(Function) for item in given.flattened()],
}


def read(annotation: str, given: Thunk) -> Any:
    """An argument as the type that `annotation` names."""
    kind = annotation.removesuffix(" | None")
    if kind not in (annotation, "Thunk") and isinstance(given.force(), Array) and not given.force().items:
        return None
    return _READERS[kind](given)


class Builtin(Function):
    """A Python function whose keyword-only parameters are the options.

    A first parameter `at` receives the place of the call. `**options` takes those of the functions in `options_of`.
    `fixed` options are out of a script's reach. Every function has the option `tag`, for the node that it makes.
    """

    def __init__(
        self,
        body: Callable[..., Any],
        name: str = "the layer",
        options_of: Callable[..., Any] | tuple[Callable[..., Any], ...] = (),
        **fixed: Any,
    ) -> None:
        self.body, self.name, self.fixed = body, name, fixed
        own = inspect.signature(body).parameters
        self.wants_place = "at" in own
        self.parameters = [p.name for p in own.values() if p.kind == p.POSITIONAL_OR_KEYWORD and p.name != "at"]
        #: How to read any arguments after those.
        self.rest = next((p.annotation for p in own.values() if p.kind == p.VAR_POSITIONAL), None)
        lenders = options_of if isinstance(options_of, tuple) else (options_of,)
        offered = [p for f in (*lenders, body) for p in inspect.signature(f).parameters.values()]
        self.kinds = {p.name: p.annotation for p in offered if p.kind == p.KEYWORD_ONLY and p.name not in fixed}
        self.options = [*self.kinds, "tag"]
        self.annotations = [own[name].annotation for name in self.parameters]

    @classmethod
    def of_nodes(cls, body: Callable[..., Any], name: str, parameters: list[str]) -> Builtin:
        """`body(at, *nodes)` as a function of exactly these parameters."""
        made = cls(body, name)
        made.parameters, made.annotations, made.rest = parameters, ["Vertex"] * len(parameters), None
        return made

    def check(self, at: Place, count: int, options: Mapping[str, Thunk]) -> None:
        super().check(at, min(count, len(self.parameters)) if self.rest else count, options)

    def apply(self, at: Place, arguments: Sequence[Thunk], options: Mapping[str, Thunk]) -> Any:
        annotations = itertools.chain(self.annotations, itertools.repeat(self.rest or ""))
        values = [read(annotation, given) for annotation, given in zip(annotations, arguments)]
        named = {name: read(self.kinds[name], given) for name, given in options.items() if name in self.kinds}
        try:
            computed = self.body(*[at] * self.wants_place, *values, **self.fixed, **named)
        except (ValueError, ArithmeticError, OSError) as error:
            if isinstance(error, ScriptError) and error.position:
                raise
            raise at.error(str(error)) from None
        result = Thunk.of(computed, at)
        tag = _text(options["tag"]) if "tag" in options and "tag" not in self.kinds else ""
        if tag and tag.lower() != "multiseq":  # a tag that once marked the outputs of recurrences
            result.expect(Vertex).tags.append(group_of(tag, options["tag"].at.position))
        return result.force()


def export[F: Callable[..., Any]](*names: str, **settings: Any) -> Callable[[F], F]:
    """Enters a function in the standard library, with `settings` as `Builtin` takes them."""

    def enter(body: F) -> F:
        EXPORTS.update(dict.fromkeys(names, Builtin(body, names[0], **settings)))
        return body

    return enter
