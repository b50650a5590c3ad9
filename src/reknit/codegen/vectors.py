"""Loops, loads and stores over runs of numbers, a vector at a time. None of them touches memory past its run."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from reknit.codegen.module import Function
from reknit.codegen.values import I32, I64, VOID, Int, Value, minimum


@dataclass(frozen=True)
class Chunk:
    """The `count` elements from `start`, in a vector of `lanes`."""

    f: Function
    start: Int
    count: Int
    lanes: int

    @property
    def is_full(self) -> bool:
        return isinstance(self.count, int) and self.count == self.lanes

    def mask(self) -> Value:
        return self.f.steps(I32.vector(self.lanes)) < self.f.const(self.count).to(I32).splat(self.lanes)

    def only(self, x: Value, otherwise: float) -> Value:
        """`x`, with `otherwise` in the unused lanes."""
        return x if self.is_full else self.mask().select(x, otherwise)

    def load(self, run: Value, stride: Int = 1) -> Value:
        """Unused lanes are zero, unless the stride is 0. A stride other than 0 or 1 needs a fixed count."""
        if isinstance(stride, int) and stride == 0:
            return run.load().splat(self.lanes)
        first = run + self.start * stride
        result = self.f.const(0, run.element.vector(self.lanes))
        if not _is_one(stride):
            assert isinstance(self.count, int)
            for lane in range(self.count):
                result = result.with_lane(lane, first[lane * stride])
            return result
        if self.is_full:
            return first.load(self.lanes)
        name = f"masked.load.{result.type.suffix}.p0"
        return self.f.intrinsic(name, result.type, first, self.f.const(1, I32), self.mask(), result)

    def store(self, run: Value, x: Value, stride: Int = 1) -> None:
        first = run + self.start * stride
        if not _is_one(stride):
            assert isinstance(self.count, int)
            for lane in range(self.count):
                first[lane * stride] = x.lane(lane)
        elif self.is_full:
            first.store(x)
        elif isinstance(self.count, int):  # a masked store would stall any load of the bytes after it
            first.store(x.shuffle(list(range(self.count))))
        else:
            self.f.intrinsic(f"masked.store.{x.type.suffix}.p0", VOID, x, first, self.f.const(1, I32), self.mask())


def _is_one(x: Int) -> bool:
    return isinstance(x, int) and x == 1


def chunks(f: Function, size: Int, lanes: int, start: Int = 0, stop: Int | None = None) -> Iterator[Chunk]:
    """Covers a run of `size`, or its part between two bounds that are multiples of `lanes` or its end."""
    if isinstance(size, int) and size <= lanes:
        yield from [Chunk(f, 0, size, 1 << (size - 1).bit_length())] if size else []
        return
    whole = size & -lanes
    for at in f.range(start, whole if stop is None else minimum(stop, whole), lanes):
        yield Chunk(f, at, lanes, lanes)
    rest = size - whole
    if isinstance(rest, Value) or rest:
        with f.when((size if stop is None else stop) > whole):
            yield Chunk(f, whole, rest, lanes)


def nonzero_positions(f: Function, run: Value, first: Int, end: Int, found: Value) -> Value:
    """Lists where `run` is not zero, and gives the count. It has no branch, since one would be mispredicted."""
    count = f.var(0)
    for i in f.range(first, end):
        found[count.value] = i
        count.value += run[i].ne(0).to(I64)
    return count.load()


def fold(x: Value, combine: Callable[[Value, Value], Value]) -> Value:
    """Combines all lanes, pairwise, into a scalar."""
    while (half := x.type.lanes // 2) >= 1:
        x = combine(x.shuffle(list(range(half))), x.shuffle(list(range(half, 2 * half))))
    return x.lane(0)


def unzip(a: Value, b: Value) -> tuple[Value, Value]:
    """The even and the odd lanes of `a` followed by `b`."""
    lanes = 2 * a.type.lanes
    return a.shuffle(list(range(0, lanes, 2)), b), a.shuffle(list(range(1, lanes, 2)), b)


def transposed(rows: list[Value]) -> list[Value]:
    """The columns of a square matrix."""
    for _ in range(len(rows).bit_length() - 1):
        evens, odds = zip(*map(unzip, rows[::2], rows[1::2]))
        rows = [*evens, *odds]
    return rows
