"""Views: slices, transposes, reshapes, windows and broadcasts as an offset and strides into another node's rows."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from reknit import ir
from reknit.ir import Dim, Node, Shape


def row_major(shape: Shape) -> Shape:
    return tuple(ir.product(shape[axis + 1 :]) for axis in range(len(shape)))


def runs(shape: Shape, strides: Shape) -> list[tuple[Dim, Dim]]:
    """The same positions as few (count, stride) as possible, outermost first."""
    found: list[tuple[Dim, Dim]] = []
    for count, stride in zip(shape, strides):
        if count != 1:
            outer = found.pop()[0] if found and found[-1][1] == count * stride else 1
            found.append((outer * count, stride))
    return found


def is_plain(walk: list[tuple[Dim, Dim]]) -> bool:
    return [stride for _, stride in walk] in ([], [1])


class View(NamedTuple):
    """The element `i` is at `offset + i . strides`."""

    shape: Shape
    strides: Shape
    offset: Dim = 0

    @staticmethod
    def whole(shape: Shape) -> View:
        return View(shape, row_major(shape))

    @property
    def is_contiguous(self) -> bool:
        return is_plain(runs(self.shape, self.strides))

    def broadcast(self, shape: Shape) -> View:
        strides = tuple(0 if count == 1 else stride for count, stride in zip(self.shape, self.strides))
        return View(shape, (0,) * (len(shape) - len(strides)) + strides, self.offset)

    def transposed(self, order: Sequence[int]) -> View:
        return View(tuple(self.shape[i] for i in order), tuple(self.strides[i] for i in order), self.offset)

    def sliced(self, starts: Shape, shape: Shape, steps: Sequence[int]) -> View:
        offset = self.offset + sum(start * stride for start, stride in zip(starts, self.strides))
        return View(shape, tuple(stride * step for stride, step in zip(self.strides, steps)), offset)

    def windows(self, shape: Shape, strides: Sequence[int], dilations: Sequence[int]) -> View:
        steps = [stride * step for steps in (strides, dilations) for stride, step in zip(self.strides, steps)]
        return View(shape, (*steps, *self.strides[len(strides) :]), self.offset)

    def reshaped(self, shape: Shape) -> View | None:
        """None if no strides can say it."""
        if 0 in shape:
            return View.whole(shape)
        left, strides = runs(self.shape, self.strides), []
        covered: Dim = 1
        for count in reversed(shape):
            strides.append(left[-1][1] * covered if count != 1 else 0)
            covered *= count
            if left and covered == left[-1][0]:
                covered = 1
                left.pop()
        return None if left else View(shape, tuple(reversed(strides)), self.offset)


def view_of(node: Node) -> tuple[Node, View]:
    """The node that holds the elements of `node`, and where they are in each of its rows."""
    if node.op == "view":
        return node.args[0], View(node.shape, node.attrs["strides"], *node.attrs["starts"])
    return node, View.whole(node.shape)


def viewed(source: Node, view: View, layout: ir.Layout | None) -> Node:
    if view.is_contiguous and view.offset == 0:
        view = View.whole(view.shape)
        if (view.shape, layout) == (source.shape, source.layout):
            return source
    type = ir.Type(source.dtype, view.shape, layout)
    return Node("view", (source,), type, strides=view.strides, starts=(view.offset,))


def is_whole(node: Node) -> bool:
    """Whether `node` has all the elements of its source, in their order."""
    source, view = view_of(node)
    same = node.layout is source.layout and ir.product(node.shape) == ir.product(source.shape)
    return same and view.offset == 0 and view.is_contiguous


class Place(NamedTuple):
    """Where a value is read from: a view into the rows of `holder`, `delay` time steps back."""

    holder: Node
    view: View
    delay: int = 0


def place_of(node: Node) -> Place:
    source, view = view_of(node.args[0] if node.op == "index" else node)
    if source.op == "shift":
        return Place(view_of(source.args[0])[0], view, source.attrs["offset"])
    return Place(source, view)


def home(node: Node) -> Hashable:
    """What stands for the memory that a node is kept in, or that a store writes to."""
    return node.attrs.get("into") or node.attrs.get("storage") or node
