"""Plans the memory of a call. All of its state is one array of words, the frame, which points to the buffers."""

import enum
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from reknit import ir
from reknit.backends.llvm.fusion import MAPPED
from reknit.backends.llvm.library import memory, products, threads
from reknit.backends.llvm.library.tiles import Geometry
from reknit.backends.llvm.steps import Blocks, Group, Repeat, Schedule, Step, groups_of
from reknit.backends.llvm.views import home, place_of
from reknit.codegen.module import Record
from reknit.codegen.target import Target
from reknit.codegen.values import F32, F64, I64, PTR, Ty
from reknit.ir import Node

#: The first words of a frame. `hook(frame, host call or -1, first row, end)` may be null, and returns 0 to go on.
HEADER = Record(
    status=I64, threads=I64, hook=PTR, profile=I64.pointer, scratch=PTR, stamp=I64, unpolled=I64, next=PTR, caller=PTR
)
#: The words of an argument or a result.
ARRAY = Record(data=PTR, count=I64)


def number_type(dtype: ir.DType) -> Ty:
    return F32 if dtype.itemsize == 4 else F64


class Order(enum.Enum):
    """Where the frames of sequences lie."""

    TIME = enum.auto()
    USER = enum.auto()
    RING = enum.auto()  # in order of time, but only the latest: the layout's `window`
    RANK = enum.auto()  # only those of the current time step


@dataclass(eq=False)
class Buffer:
    type: ir.Type
    order: Order = Order.TIME
    word: int = -1
    #: The word that points to a row of zeros, for reading before or after a sequence.
    zeros: int = -1

    @property
    def rows(self) -> ir.Dim:
        if not (layout := self.type.layout):
            return 1
        if self.order is Order.RING:
            return ir.Size.of(ir.Extent(layout, "window"))
        return layout.batch.rows if layout.batch and self.order is Order.RANK else layout.rows

    @property
    def row_size(self) -> ir.Dim:
        return ir.product(self.type.shape)


@dataclass(eq=False)
class Pool:
    """Slots whose sizes are multiples of one product of run-time sizes. They share an allocation."""

    factors: tuple[ir.Size, ...]
    word: int
    bytes: dict[int, int] = field(default_factory=dict)
    free: list[int] = field(default_factory=list)


class Workspace:
    def __init__(self, program: ir.Program, schedule: Schedule, target: Target) -> None:
        self.target, self.size = target, len(HEADER)
        self.updated = set(program.updates)
        self.buffers: dict[Hashable, Buffer] = {}
        self.storages: dict[ir.Storage, int] = {}
        self.pools: dict[ir.Dim, Pool] = {}
        nodes = program.nodes()
        given = [x for x in program.inputs if isinstance(x, ir.Layout)]
        used = [*given, *program.layouts([*nodes, *(x for x in program.inputs if isinstance(x, Node))])]
        self.layouts = {layout: self.words(len(memory.LAYOUT)) for layout in dict.fromkeys(used)}
        #: The first word of each input's arrays: three for a sparse one.
        self.arguments = {
            x: self.words(len(ARRAY) * (3 if isinstance(x, Node) and x.op == "sparse_input" else 1))
            for x in program.inputs
        }
        if any(node.op == "product" for node in nodes):
            self._pool(()).bytes[HEADER.index["scratch"]] = threads.SCRATCH_BYTES + products.HALVES_BYTES
        for node in nodes:
            if node.op == "input":
                self.buffers[node] = Buffer(node.type, Order.USER, self.arguments[node])
            elif isinstance(storage := home(node), ir.Storage) and storage not in self.storages:
                self.storages[storage] = self.words(1)
                self.buffers[storage] = Buffer(node.type, word=self.storages[storage])
            elif node.op == "assemble":
                self.buffers[home(node)] = Buffer(node.type)
        #: The results of each host call that are used.
        self.results: dict[Node, list[Node]] = defaultdict(list)
        for node in nodes:
            if node.op == "result":
                self.results[node.args[0]].append(node)
        roots = [x for x in (*program.outputs, *program.sources.values()) if isinstance(x, Node)]
        lasting = [place_of(x).holder for x in roots]
        self.blocks = {step.layout: step for step in schedule.steps if isinstance(step, Blocks)}
        self._choose_buffers(schedule, lasting)
        #: The word that points to room for the lengths of each computed layout.
        self.lengths = {x: self._take((x.batch.rows,), ir.FLOAT64, fresh=True)[1] for x in program.sources if x.batch}
        self._assign_slots(schedule, lasting)

    def words(self, count: int) -> int:
        self.size += count
        return self.size - count

    def buffer(self, node: Node) -> Buffer | None:
        """Where a node is kept, or what a store writes to. None for a value that lives in registers."""
        return self.buffers.get(home(node))

    def _used(self, groups: Iterable[Group]) -> list[Buffer]:
        nodes = [x for group in groups for node in group.nodes for x in (node, *self.results.get(node, ()))]
        holders = [place.holder for group in groups for place in group.places()]
        return list(dict.fromkeys(filter(None, map(self.buffer, nodes + holders))))

    def _choose_buffers(self, schedule: Schedule, lasting: list[Node]) -> None:
        spilled, crossing = set(lasting), set[Hashable]()
        for group in schedule.groups():
            inside = set(group.nodes)
            spilled.update(holder for holder, _, delay in group.places() if delay or holder not in inside)
            crossing.update(
                home(place.holder) for place in group.places() if place.delay or group.nodes[0].op == "host"
            )
        for group in schedule.groups():
            for node in self.results.get(group.nodes[0], group.nodes):
                in_registers = node.op in MAPPED or node.op == "product"
                if home(node) not in self.buffers and (node in spilled or not in_registers):
                    self.buffers[node] = Buffer(self._panels(node) if node.op == "panels" else node.type)
                    crossing.update([node] * (node.op == "result"))
        users: dict[Buffer, set[Step]] = defaultdict(set)
        for step in schedule.flat():
            for buffer in self._used(groups_of(step)):
                users[buffer].add(step)
        blocked = {blocks.layout: set(blocks.steps) for blocks in self.blocks.values()}
        whole = set(map(home, lasting))
        for key, buffer in self.buffers.items():
            if buffer.word < 0 and key not in whole:
                if [isinstance(step, Repeat) for step in users[buffer]] == [True] and key not in crossing:
                    buffer.order = Order.RANK
                elif buffer.type.layout in blocked and users[buffer] <= blocked[buffer.type.layout]:
                    buffer.order = Order.RING

    def _panels(self, node: Node) -> ir.Type:
        geometry = Geometry(number_type(node.dtype), self.target)
        depth, columns = ir.product(node.shape[:-1]), node.shape[-1]
        panels = (columns + geometry.panel - 1) // geometry.panel
        return ir.Type(node.dtype, (panels, products.packed_depth(geometry, depth), geometry.panel))

    def _pool(self, dims: ir.Shape) -> Pool:
        factors = tuple(dim for dim in dims if isinstance(dim, ir.Size))
        if (count := ir.product(factors)) not in self.pools:
            self.pools[count] = Pool(factors, self.words(len(memory.BLOCK)))
        return self.pools[count]

    def _take(self, dims: ir.Shape, dtype: ir.DType, fresh: bool = False) -> tuple[Pool, int]:
        """The free slot that fits best, which grows if it must."""
        pool, size = self._pool(dims), dtype.itemsize
        for dim in dims:
            size *= dim if isinstance(dim, int) else 1
        near = [] if fresh else [word for word in pool.free[-16:] if size <= 2 * pool.bytes[word] <= 8 * size]
        word = min(reversed(near), key=lambda word: abs(pool.bytes[word] - size)) if near else self.words(1)
        if near:
            pool.free.remove(word)
        pool.bytes[word] = max(size, pool.bytes.get(word, 0))
        return pool, word

    def _assign_slots(self, schedule: Schedule, lasting: list[Node]) -> None:
        steps = [self._used(groups_of(step)) for step in [*schedule.settled, *schedule.steps]]
        last = {buffer: i for i, used in enumerate(steps) for buffer in used}
        settled = len(schedule.settled)
        kept = {buffer for used in steps[:settled] for buffer in used if last[buffer] >= settled}
        kept.update(filter(None, map(self.buffer, lasting)))
        pools: dict[Buffer, Pool] = {}
        for i, used in enumerate(steps):
            for buffer in used:
                if buffer.word < 0:
                    pools[buffer], buffer.word = self._take((buffer.rows, *buffer.type.shape), buffer.type.dtype)
            for buffer in used:
                if last[buffer] == i and buffer in pools and buffer not in kept:
                    pools[buffer].free.append(buffer.word)
        for place in (place for group in schedule.groups() for place in group.places() if place.delay):
            if (delayed := self.buffers[home(place.holder)]).zeros < 0:
                _, delayed.zeros = self._take(delayed.type.shape, delayed.type.dtype, fresh=True)
