"""Groups the operations of one region, a loop's body or all that is outside the loops, into kernels in running order.

Each operation is put as late as it can be: its level counts the kernels that must run after it. Neighbours on one level
that visit the same elements share a kernel, and a matrix product joins the first kernel that reads it.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from reknit import ir
from reknit.backends.llvm.views import is_whole, place_of
from reknit.ir import Node

#: These make one element at a time, which their neighbours in a kernel take from a register.
MAPPED = ir.ELEMENTWISE | {"keep", "iota", "size", "position", "lengths", "random"}
REDUCTIONS = frozenset({"reduce", "reduce_rows"})
FUSED = MAPPED | REDUCTIONS | {"store"}
#: LLVM's time grows faster than the size of a loop's body.
_MOST_NODES = 96

#: For each item, those that must run first and by how many levels: 0 if the two may share a kernel.
Needs = Mapping[Any, Mapping[Any, int]]


def domain(node: Node) -> ir.Type:
    """The elements that an operation visits."""
    return node.args[0].type if node.op in REDUCTIONS else node.type


def space(node: Node) -> tuple[ir.Layout | None, ir.Shape]:
    _, shape, layout = domain(node)
    return layout, tuple(n for n in shape if n != 1)


def reduced_axes(node: Node) -> tuple[bool, ...]:
    return tuple(n == 1 for n, before in zip(node.shape, domain(node).shape) if before != 1)


def in_step(reader: Node, operand: Node, other: Node) -> bool:
    """Whether `reader` takes the elements of `operand` in the order in which `other` visits its own."""
    return not place_of(operand).delay and is_whole(operand) and space(reader) == space(other)


@dataclass(eq=False)
class Kernel:
    """`items` are nodes that can be fused, or else one item of any kind."""

    items: list[Any]
    level: int
    #: What a reduction or an adding store demands of the loops. A kernel can serve only one such demand.
    demand: Hashable = None
    product: Node | None = None

    @property
    def is_map(self) -> bool:
        return isinstance(self.items[0], Node) and self.items[0].op in FUSED


def _demand(item: Any) -> Hashable:
    if isinstance(item, Node) and item.op in REDUCTIONS:
        return reduced_axes(item), item.layout
    return "add" if isinstance(item, Node) and item.attrs.get("add") else None


class _Region:
    def __init__(self, items: list[Any], needs: Needs) -> None:
        self.needs = needs
        self.users: dict[Any, dict[Any, int]] = defaultdict(dict)
        for item in items:
            for needed, distance in needs[item].items():
                self.users[needed][item] = distance
        self.kernel: dict[Any, Kernel] = {}
        for item in reversed(items):
            self.place(item)

    def kernels(self) -> list[Kernel]:
        """In an order in which they can run."""
        return sorted(dict.fromkeys(self.kernel.values()), key=lambda kernel: -kernel.level)

    def before(self, kernel: Kernel) -> dict[Kernel, int]:
        found: dict[Kernel, int] = {}
        for item in filter(None, [kernel.product, *kernel.items]):
            for needed, distance in self.needs[item].items():
                found[self.kernel[needed]] = max(distance, found.get(self.kernel[needed], 0))
        found.pop(kernel, None)
        return found

    def merge(self, kernel: Kernel, others: Iterable[Kernel]) -> bool:
        group = list(dict.fromkeys([kernel, *others]))
        demands = {other.demand for other in group} - {None}
        if len(demands) > 1 or sum(len(other.items) for other in group) > _MOST_NODES:
            return False
        kernel.demand = next(iter(demands), None)
        for other in group[1:]:
            kernel.items += other.items
            self.kernel.update(dict.fromkeys(other.items, kernel))
        return True

    def place(self, item: Any) -> None:
        users = self.users[item]
        level = max((self.kernel[user].level + distance for user, distance in users.items()), default=0)
        kernel = self.kernel[item] = Kernel([item], level, _demand(item))
        if not self.merge(kernel, [self.kernel[user] for user in users if self.kernel[user].level == level]):
            kernel.level += 1

    def hoist(self) -> None:
        """Moves a kernel into the last one that it waits for, if it takes that one's values as they are made."""
        for kernel in self.kernels():
            before = self.before(kernel)
            lowest = min((other.level for other in before), default=0)
            last = [other for other in before if other.level == lowest]
            if len(last) == 1 and not before[last[0]] and kernel.demand is None:
                self.merge(last[0], [kernel])

    def join_scalars(self, kind: Mapping[Node, Hashable]) -> None:
        """A call costs more than the work on a scalar, so unrelated ones share a kernel too."""
        first: dict[Hashable, Kernel] = {}
        for kernel in self.kernels():
            node = kernel.items[0]
            if kernel.is_map and not space(node)[1]:
                key = kernel.level, space(node), kernel.demand, kind.get(node)
                if key not in first or not self.merge(first[key], [kernel]):
                    first[key] = kernel

    def join_product(self, product: Node, kind: Mapping[Node, Hashable]) -> None:
        after = sorted({self.kernel[user] for user in self.users[product]}, key=lambda kernel: -kernel.level)
        if not after or (after[1:] and after[1].level == after[0].level):
            return
        kernel, node = after[0], after[0].items[0]
        if not kernel.is_map or kernel.demand or kernel.product or kind.get(node) != kind.get(product):
            return
        layout, shape = space(node)
        fits = layout is product.layout and shape[-1:] == product.shape[-1:]
        operands = [x for item in kernel.items for x in item.args if place_of(x).holder is product]
        plain = all(is_whole(x) and not place_of(x).delay for x in operands)
        read = {place_of(x).holder.attrs.get("storage") for x in product.args} - {None}
        overwrites = any(item.attrs.get("into") in read for item in kernel.items)
        if fits and plain and not overwrites and ir.product(shape) == ir.product(product.shape):
            kernel.product, self.kernel[product] = product, kernel

    def ordered(self) -> list[Kernel]:
        """Results that can be finished first are; and nothing is computed before it is needed. Both save memory."""
        kernels = self.kernels()
        before = {kernel: self.before(kernel) for kernel in kernels}
        depth: dict[Kernel, int] = {}
        for kernel in kernels:
            depth[kernel] = 1 + max(map(depth.__getitem__, before[kernel]), default=0)
        needed = {other for kernel in kernels for other in before[kernel]}
        ends = sorted((kernel for kernel in kernels if kernel not in needed), key=depth.__getitem__)
        return ir.postorder(ends, lambda kernel: sorted(before[kernel], key=lambda other: -depth[other]))


def fuse(needs: Needs, kind: Mapping[Node, Hashable]) -> list[Kernel]:
    """Nodes of different `kind` never share a kernel."""
    items = ir.postorder(needs, needs.__getitem__)
    region = _Region(items, needs)
    region.hoist()
    region.join_scalars(kind)
    for item in reversed(items):
        if isinstance(item, Node) and item.op == "product":
            region.join_product(item, kind)
    position = {item: i for i, item in enumerate(items)}
    kernels = region.ordered()
    for kernel in kernels:
        kernel.items.sort(key=position.__getitem__)
    return kernels
