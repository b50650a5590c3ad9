"""The nodes of a draft. Their attributes follow `formats.v1`: shapes are column-major, and axes count from 1."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from cntk.script.source import Position, ScriptError

INPUTS = ("InputValue", "SparseInputValue")
PARAMETER = "LearnableParameter"
DELAYS = ("PastValue", "FutureValue")
STATISTICS = ("Mean", "InvStdDev")
_LINK = "Link"


@dataclass(eq=False)
class Vertex:
    """One node. In formulas, `*` is the elementwise product and `@` the matrix product."""

    type: str
    operands: list[Vertex] = field(default_factory=list, repr=False)
    attrs: dict[str, Any] = field(default_factory=dict, repr=False)
    name: str = ""
    position: Position | None = field(default=None, repr=False)
    #: The groups that it joins in any network.
    tags: list[str] = field(default_factory=list, repr=False)
    #: Whether it comes from a model file.
    loaded: bool = field(default=False, repr=False)

    def named(self, name: str) -> Vertex:
        """Gives it a name, unless it has one."""
        self.name = self.name or name
        return self

    def copy(self, name: str) -> Vertex:
        return replace(self, operands=list(self.operands), attrs=dict(self.attrs), name=name, tags=list(self.tags))

    def freeze(self) -> None:
        """Keeps training from changing it."""
        if self.type == PARAMETER:
            self.attrs["learningRateMultiplier"] = 0.0
        elif "BatchNormalization" in (self.type, self.attrs.get("op")):
            never = dict.fromkeys(("normalizationTimeConstant", "blendTimeConstant"), float("inf"))
            self.attrs.update({"attributes": self.attrs["attributes"] | never} if "op" in self.attrs else never)

    def resolved(self) -> Vertex:
        """The node that a `late` link stands for. Any other stands for itself."""
        vertex, seen = self, set()
        while vertex.type == _LINK:
            if vertex in seen:
                raise ScriptError("a node is defined as itself", self.position)
            seen.add(vertex)
            vertex = vertex.attrs["target"]()
        return vertex

    def __add__(self, other: Vertex | float) -> Vertex:
        return node("Plus", self, other)

    def __sub__(self, other: Vertex | float) -> Vertex:
        return node("Minus", self, other)

    def __rsub__(self, other: float) -> Vertex:
        return node("Minus", other, self)

    def __mul__(self, other: Vertex | float) -> Vertex:
        return node("ElementTimes", self, other)

    def __matmul__(self, other: Vertex) -> Vertex:
        return node("Times", self, other)


def node(type: str, *operands: Vertex | float, **attrs: Any) -> Vertex:
    return Vertex(type, [x if isinstance(x, Vertex) else constant(x) for x in operands], attrs)


def constant(value: Any, shape: tuple[int, ...] = (1,)) -> Vertex:
    """A number that fills `shape`, or an array with its first index last."""
    return node(PARAMETER, shape=shape, value=value, learningRateMultiplier=0.0)


def late(target: Callable[[], Vertex], position: Position | None = None) -> Vertex:
    """Stands for a node that need not exist until a draft takes it in. This is how a recurrence refers to itself."""
    return Vertex(_LINK, attrs={"target": target}, position=position)
