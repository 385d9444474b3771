"""Integer expressions over loop axes: what views, addresses and bounds tests are made of.

An `Index` is a linear sum of atoms. `//` and `%` simplify against the axes' known ranges, and leave an atom only
when they must. Every law here is exact for negative values too, since an index may run outside its array where a
mask discards the result.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from onepass.ir.memo import cached_property


class Axis(NamedTuple):
    """A variable that takes each value in range(extent).

    A ragged one does so a piece at a time: one for each value of another axis, between a ragged reduction's bounds.
    """

    number: int
    extent: int
    row: Axis | None = None
    bounds: tuple[Any, ...] = ()

    def __str__(self) -> str:
        return f"i{self.number}"


@dataclass(frozen=True, slots=True)
class Quotient:
    dividend: Index
    divisor: int

    def __str__(self) -> str:
        return f"({self.dividend}) // {self.divisor}"


@dataclass(frozen=True, slots=True)
class Remainder:
    dividend: Index
    divisor: int

    def __str__(self) -> str:
        return f"({self.dividend}) % {self.divisor}"


@dataclass(frozen=True, slots=True)
class Lookup:
    """The integer that `table` holds at `position`, clamped into range(extent)."""

    table: Hashable
    position: Position
    extent: int

    def __str__(self) -> str:
        return f"lookup[{', '.join(map(str, self.position))}]"


Atom: TypeAlias = Axis | Quotient | Remainder | Lookup


@dataclass(frozen=True)
class Index:
    """offset + the sum of coefficient * atom."""

    terms: frozenset[tuple[Atom, int]] = frozenset()
    offset: int = 0

    @staticmethod
    def of(atom: Atom) -> Index:
        if isinstance(atom, Axis | Lookup) and atom.extent == 1:
            return ZERO
        return Index(frozenset([(atom, 1)]))

    def __add__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            return Index(self.terms, self.offset + other) if other else self
        return _linear([(self, 1), (other, 1)])

    def __sub__(self, other: Index | int) -> Index:
        return self + other * -1

    def __mul__(self, factor: int) -> Index:
        return self if factor == 1 else _linear([(self, factor)])

    def __floordiv__(self, divisor: int) -> Index:
        return _divide(self, divisor)[0]

    def __mod__(self, divisor: int) -> Index:
        return _divide(self, divisor)[1]

    @cached_property
    def bounds(self) -> tuple[int, int]:
        """The least and the greatest value, or a wider pair."""
        least = greatest = self.offset
        for atom, coefficient in self.terms:
            low, high = _bounds(atom)
            least += coefficient * (low if coefficient > 0 else high)
            greatest += coefficient * (high if coefficient > 0 else low)
        return least, greatest

    @cached_property
    def axes(self) -> frozenset[Axis]:
        """With the row of each ragged one."""
        return _NO_AXES.union(*[_axes(atom) for atom, _ in self.terms])

    @cached_property
    def intricacy(self) -> int:
        """How many divisions and lookups it holds, at any depth."""
        nested = (atom for atom, _ in self.terms if not isinstance(atom, Axis))
        return sum(1 + sum(part.intricacy for part in _parts(atom)) for atom in nested)

    @cached_property
    def atom(self) -> Atom | None:
        """The atom that this is, if it is nothing more."""
        if len(self.terms) != 1 or self.offset:
            return None
        [(atom, coefficient)] = self.terms
        return atom if coefficient == 1 else None

    @property
    def is_affine(self) -> bool:
        return all(isinstance(atom, Axis) for atom, _ in self.terms)

    def coefficient(self, atom: Atom) -> int:
        return dict(self.terms).get(atom, 0)

    def ordered_terms(self) -> list[tuple[Atom, int]]:
        """The terms in an order that is the same in every process, and for every size."""
        return sorted(self.terms, key=lambda term: _rank(term[0]))

    def substitute(self, values: Mapping[Axis, Index]) -> Index:
        if (atom := self.atom) is not None:
            return _substitute(atom, values)
        return _linear([(_substitute(atom, values), factor) for atom, factor in self.terms], self.offset)

    def __str__(self) -> str:
        return self._text

    @cached_property
    def _text(self) -> str:
        """Kept, since ordering the terms asks for the text of each, at every depth."""
        parts = [str(atom) if factor == 1 else f"{atom} * {factor}" for atom, factor in self.ordered_terms()]
        if self.offset or not parts:
            parts.append(str(self.offset))
        return " + ".join(parts).replace("+ -", "- ")


Position: TypeAlias = tuple[Index, ...]
"""One index for each dimension of an array."""

ZERO = Index()
_NO_AXES: frozenset[Axis] = frozenset()
MOST_INTRICACY = 32


@dataclass(frozen=True, slots=True)
class Within:
    """The condition 0 <= index < extent."""

    index: Index
    extent: int

    @property
    def known(self) -> bool | None:
        """Its value, if the axes' ranges settle it."""
        least, greatest = self.index.bounds
        if least >= 0 and greatest < self.extent:
            return True
        return False if greatest < 0 or least >= self.extent else None

    def __str__(self) -> str:
        return f"0 <= {self.index} < {self.extent}"


def within(index: Index, extent: int) -> Within:
    index = _recombined(index)
    if isinstance(atom := Index(index.terms).atom, Quotient):
        return Within(atom.dividend + index.offset * atom.divisor, extent * atom.divisor)
    return Within(index, extent)


def is_intricate(position: Position) -> bool:
    """Whether nothing more should be composed with it: each further reshape could double its size."""
    return sum([index.intricacy for index in position]) > MOST_INTRICACY


def ragged_axis(position: Position) -> Axis | None:
    """Only the first dimension of an array is ever walked raggedly."""
    atom = position[0].atom if position else None
    return atom if isinstance(atom, Axis) and atom.row else None


def axes_for(shape: Sequence[int], first: int = 0) -> tuple[Axis, ...]:
    return tuple(Axis(number, extent) for number, extent in enumerate(shape, first))


def every_position(shape: Sequence[int], first: int = 0) -> Position:
    """The position that visits all of an array, with axes numbered from `first`."""
    return tuple(Index.of(axis) for axis in axes_for(shape, first))


def substitute(position: Position, values: Mapping[Axis, Index]) -> Position:
    return tuple([index.substitute(values) for index in position])


def row_major_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[dimension + 1 :]) for dimension in range(len(shape)))


def dense_strides(shape: Sequence[int], order: Sequence[int]) -> tuple[int, ...]:
    """Strides with no gaps, for dimensions that lie in memory in `order`, slowest first."""
    strides = row_major_strides([shape[dimension] for dimension in order])
    return tuple(strides[order.index(dimension)] for dimension in range(len(shape)))


def flatten(position: Position, strides: Sequence[int]) -> Index:
    return _recombined(_linear(zip(position, strides, strict=True)))


def unflatten(flat: Index, shape: Sequence[int]) -> Position:
    """The position of element number `flat`, counting in row-major order."""
    digits = [flat // stride for stride in row_major_strides(shape)]
    return (*digits[:1], *(digit % extent for digit, extent in zip(digits[1:], shape[1:], strict=True)))


def linear_sums(indices: Iterable[Index], lookups: bool = True) -> Iterator[Index]:
    """These indices, and all that are nested in their atoms."""
    for index in indices:
        yield index
        for atom, _ in index.terms:
            if isinstance(atom, Quotient | Remainder) or (lookups and isinstance(atom, Lookup)):
                yield from linear_sums(_parts(atom), lookups)


def axes_in(indices: Iterable[Index]) -> frozenset[Axis]:
    return _NO_AXES.union(*[index.axes for index in indices])


def volume(axes: Iterable[Axis]) -> int:
    """How many steps their loops take. A ragged axis takes its own once in all, not once for each row."""
    axes = set(axes)
    return math.prod(axis.extent for axis in axes - {axis.row for axis in axes})


def _parts(atom: Quotient | Remainder | Lookup) -> Position:
    return atom.position if isinstance(atom, Lookup) else (atom.dividend,)


def _axes(atom: Atom) -> frozenset[Axis]:
    if isinstance(atom, Axis):
        return frozenset([atom, atom.row] if atom.row else [atom])
    return axes_in(_parts(atom))


def _rank(atom: Atom) -> tuple[list[int], str]:
    if isinstance(atom, Axis):
        return [atom.number], ""
    return sorted(axis.number for axis in _axes(atom)), str(atom)


def _linear(parts: Iterable[tuple[Index, int]], offset: int = 0) -> Index:
    coefficients: dict[Atom, int] = {}
    for index, factor in parts:
        offset += index.offset * factor
        for atom, coefficient in index.terms:
            coefficients[atom] = coefficients.get(atom, 0) + coefficient * factor
    return Index(frozenset([term for term in coefficients.items() if term[1]]), offset)


def _bounds(atom: Atom) -> tuple[int, int]:
    match atom:
        case Axis() | Lookup():
            return 0, atom.extent - 1
        case Quotient(dividend, divisor):
            least, greatest = dividend.bounds
            return least // divisor, greatest // divisor
        case Remainder():
            return 0, atom.divisor - 1


def _substitute(atom: Atom, values: Mapping[Axis, Index]) -> Index:
    match atom:
        case Axis() if atom in values:
            return values[atom]
        case Axis():
            row = values[atom.row].atom if atom.row and atom.row in values else None
            return Index.of(atom._replace(row=row) if isinstance(row, Axis) else atom)
        case Quotient(dividend, divisor):
            return dividend.substitute(values) // divisor
        case Remainder(dividend, divisor):
            return dividend.substitute(values) % divisor
        case Lookup(table, position, extent):
            return Index.of(Lookup(table, substitute(position, values), extent))


def _recombined(index: Index) -> Index:
    """(e // d) * d + e % d is e. Writing every remainder as e - (e // d) * d lets such pairs cancel."""
    remainders = [(atom, factor) for atom, factor in index.terms if isinstance(atom, Remainder)]
    if not remainders:
        return index
    expanded = index
    for atom, factor in remainders:
        expanded += (atom.dividend - atom.dividend // atom.divisor * atom.divisor - Index.of(atom)) * factor
    return expanded if _divisions(expanded) < _divisions(index) else index


def _divisions(index: Index) -> int:
    return sum(isinstance(atom, Quotient | Remainder) for atom, _ in index.terms)


def _separate(index: Index, unit: int) -> tuple[Index, Index]:
    """(a, b) such that index is a * unit + b, with every term that `unit` divides in a."""
    whole = frozenset([(atom, factor // unit) for atom, factor in index.terms if factor % unit == 0])
    rest = Index(frozenset([term for term in index.terms if term[1] % unit]), index.offset)
    carried = rest.bounds[0] // unit
    return Index(whole, carried), rest - carried * unit


def _divide(index: Index, divisor: int) -> tuple[Index, Index]:
    """divmod by a positive number."""
    if divisor == 1:
        return index, ZERO
    whole, rest = _separate(_recombined(index), divisor)
    if rest.bounds[1] < divisor:
        return whole, rest
    for unit in sorted({math.gcd(factor, divisor) for _, factor in rest.terms} - {1}, reverse=True):
        coarse, fine = _separate(rest, unit)
        if fine.bounds[1] < unit:  # Too small to carry into the quotient.
            quotient, remainder = _divide(coarse, divisor // unit)
            return whole + quotient, remainder * unit + fine
    match rest.atom:
        case Quotient(inner, first):
            return whole + inner // (first * divisor), Index.of(Remainder(rest, divisor))
        case Remainder(inner, first) if first % divisor == 0:
            return whole + inner // divisor % (first // divisor), inner % divisor
    return whole + Index.of(Quotient(rest, divisor)), Index.of(Remainder(rest, divisor))
