"""Layouts of the dynamic axes, and the sizes that are known only at run time."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

_serials = itertools.count()


class Layout:
    """The rows of a value: the members of a batch or, given a `batch`, the frames of one sequence per member.

    A layout is a program input unless it has a `source`: a scalar node that holds the batch size, or each sequence's
    length. Layouts are compared by identity.
    """

    __slots__ = ("batch", "serial", "source")

    def __init__(self, batch: Layout | None = None, source: Any = None) -> None:
        self.batch, self.source, self.serial = batch, source, next(_serials)

    @property
    def rows(self) -> Size:
        """The batch size, or the number of frames in all sequences."""
        return Size.of(Extent(self, "rows"))

    @property
    def extent(self) -> Size:
        """The size of this axis once unpacked: the batch size, or the longest length."""
        return Size.of(Extent(self, "longest")) if self.batch else self.rows


@dataclass(frozen=True)
class Extent:
    layout: Layout
    #: A backend that runs in blocks of time holds a `window` of the rows at once.
    kind: Literal["rows", "longest", "window"]

    def __str__(self) -> str:
        return f"{self.kind}(#{self.layout.serial})"


@dataclass(frozen=True)
class Quotient:
    """`max(dividend, 0) // divisor`."""

    dividend: Size
    divisor: int

    def __str__(self) -> str:
        return f"(({self.dividend})//{self.divisor})"


type Atom = Extent | Quotient


def _atom_order(atom: Atom) -> tuple[Any, ...]:
    if isinstance(atom, Extent):
        return 0, atom.layout.serial, atom.kind
    return 1, atom.divisor, [_term_order(term) for term in atom.dividend.terms]


def _term_order(term: tuple[tuple[Atom, ...], int]) -> tuple[Any, ...]:
    return [_atom_order(atom) for atom in term[0]], term[1]


@dataclass(frozen=True)
class Size:
    """A polynomial in run-time extents, in a normal form so that equal sizes compare equal. Constants are `int`s."""

    terms: tuple[tuple[tuple[Atom, ...], int], ...]

    @staticmethod
    def of(atom: Atom) -> Size:
        return Size((((atom,), 1),))

    def __add__(self, other: Dim) -> Dim:
        return _sum([*self.terms, *_terms(other)])

    def __mul__(self, other: Dim) -> Dim:
        return _sum((a + b, m * n) for a, m in self.terms for b, n in _terms(other))

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, divisor: Dim) -> Dim:
        """Exact where every term divides; otherwise rounded down at run time, by an `int` only."""
        (factors, scale), *more = _terms(divisor)
        if not more and all(n % scale == 0 and not Counter(factors) - Counter(atoms) for atoms, n in self.terms):
            return _sum((tuple((Counter(atoms) - Counter(factors)).elements()), n // scale) for atoms, n in self.terms)
        if isinstance(divisor, Size):
            raise ValueError("a size cannot be divided by an unrelated run-time size")
        return Size.of(Quotient(self, divisor))

    def __rfloordiv__(self, dividend: int) -> Dim:
        raise ValueError("a size cannot be divided by an unrelated run-time size")

    def __repr__(self) -> str:
        return " + ".join("*".join(map(str, [n] * (n != 1 or not atoms) + list(atoms))) for atoms, n in self.terms)

    def layouts(self) -> Iterator[Layout]:
        for atoms, _ in self.terms:
            for atom in atoms:
                yield from [atom.layout] if isinstance(atom, Extent) else atom.dividend.layouts()


type Dim = int | Size
type Shape = tuple[Dim, ...]


def _terms(dim: Dim) -> tuple[tuple[tuple[Atom, ...], int], ...]:
    return dim.terms if isinstance(dim, Size) else (((), dim),)


def _sum(terms: Iterable[tuple[tuple[Atom, ...], int]]) -> Dim:
    total: Counter[tuple[Atom, ...]] = Counter()
    for atoms, n in terms:
        total[tuple(sorted(atoms, key=_atom_order))] += n
    kept = sorted(((atoms, n) for atoms, n in total.items() if n), key=_term_order)
    return Size(tuple(kept)) if any(atoms for atoms, _ in kept) else total[()]


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


def at_least_zero(dim: Dim) -> Dim:
    """`max(dim, 0)`. A dimension made by subtraction goes through this, so that no shape is ever negative."""
    if isinstance(dim, int):
        return max(dim, 0)
    return dim if all(n > 0 for _, n in dim.terms) else Size.of(Quotient(dim, 1))


def evaluate(dim: Dim, extent: Callable[[Extent], Any], maximum: Callable[[Any, int], Any] = max) -> Any:
    """The value of a size in any number type, given the value of each extent."""

    def value(atom: Atom) -> Any:
        if isinstance(atom, Extent):
            return extent(atom)
        return maximum(evaluate(atom.dividend, extent, maximum), 0) // atom.divisor

    return sum(math.prod(map(value, atoms), start=n) for atoms, n in _terms(dim))
