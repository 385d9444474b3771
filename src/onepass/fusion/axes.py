"""Changes of loop axes: splitting them to undo reshapes, joining contiguous ones, and matching those of two kernels."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

from onepass.fusion.context import Context
from onepass.fusion.stage import Stage
from onepass.ir.index import Axis, Index, Quotient, Remainder, axes_in, linear_sums, volume

Change: TypeAlias = Mapping[Axis, Index]


def changed(stages: Iterable[Stage], change: Change) -> list[Stage]:
    return [stage.substitute(change) for stage in stages]


def split(axis: Axis, inner_extent: int, context: Context) -> Change:
    outer, inner = context.new_axis(axis.extent // inner_extent), context.new_axis(inner_extent)
    return {axis: Index.of(outer) * inner_extent + Index.of(inner)}


def join(outer: Axis, inner: Axis, joined: Axis) -> Change:
    return {outer: Index.of(joined) // inner.extent, inner: Index.of(joined) % inner.extent}


def without_divisions(stage: Stage, context: Context) -> Stage:
    """The same stage over axes in which a reshape needs no // or %, as far as there are such axes."""
    divisions = _divisions(stage, context)
    for changes in _remedies(divisions, stage, context):
        if not rigid_axes([stage]).isdisjoint(changes[0]):
            continue
        candidate = stage
        for change in changes:
            candidate = candidate.substitute(change)
        if candidate.runs_forwards and len(_divisions(candidate, context)) < len(divisions):
            return without_divisions(candidate, context)
    return stage


def _divisions(stage: Stage, context: Context) -> list[Quotient | Remainder]:
    fixed = [stage.destination] if stage.node in context.wanted else []
    indices = [*map(context.layouts.address, [*stage.reads, *fixed]), *stage.computed_indices()]
    atoms = (atom for index in indices if not index.is_affine for atom in _dividing_atoms(index))
    return list(dict.fromkeys(atoms))


def _dividing_atoms(index: Index) -> Iterator[Quotient | Remainder]:
    for atom, _ in index.ordered_terms():
        if isinstance(atom, Quotient | Remainder):
            yield from _dividing_atoms(atom.dividend)
            yield atom


def _remedies(divisions: Sequence[Quotient | Remainder], stage: Stage, context: Context) -> Iterator[list[Change]]:
    for division in divisions:
        terms = [(axis, abs(factor)) for axis, factor in division.dividend.ordered_terms() if isinstance(axis, Axis)]
        for axis, factor in terms:
            if period := _period(axis, factor, division.divisor):
                yield [split(axis, period, context)]
        for (outer, coarse), (inner, fine) in itertools.permutations(terms, 2):
            if coarse == fine * inner.extent and _are_alike(outer, inner, stage):
                joined = context.new_axis(outer.extent * inner.extent)
                if period := _period(joined, fine, division.divisor):
                    yield [join(outer, inner, joined), split(joined, period, context)]


def _period(axis: Axis, factor: int, divisor: int) -> int | None:
    """After how many steps along `axis` the quotient changes, if the axis is a whole number of such runs."""
    period, uneven = divmod(divisor, factor)
    return period if not uneven and 1 < period < axis.extent and axis.extent % period == 0 else None


def rigid_axes(stages: Iterable[Stage]) -> set[Axis]:
    """Ragged axes and their rows, which cannot be split, joined or reversed."""
    return {axis for stage in stages if stage.ragged for axis in (stage.ragged, stage.ragged.row) if axis}


def are_contiguous(outer: Axis, inner: Axis, stages: Sequence[Stage], indices: Iterable[Index]) -> bool:
    """Whether one loop can run through both."""
    if not rigid_axes(stages).isdisjoint((outer, inner)):
        return False
    if not all(_are_alike(outer, inner, stage) for stage in stages):
        return False
    sums = linear_sums([*indices, *(stage.sequence for stage in stages)], lookups=False)
    return all(index.coefficient(outer) == index.coefficient(inner) * inner.extent for index in sums)


def _are_alike(one: Axis, other: Axis, stage: Stage) -> bool:
    """Whether both play one part in it. In a product, that is as rows, columns, terms or the batch."""
    parts = (stage.beside, stage.along, *(stage.sides if stage.is_product else ()))
    return all((one in axes) == (other in axes) for axes in parts)


def refinement(ours: Index, theirs: Index, rigid: Collection[Axis], context: Context) -> Change:
    """A split that brings the axes of two walks over the same elements closer, or nothing."""
    if volume(axes_in([ours])) == volume(axes_in([theirs])):
        for pair in _equal_strides(ours, theirs):
            shorter, longer = sorted(pair, key=lambda axis: axis.extent)
            if longer.extent > shorter.extent and longer not in rigid and longer.extent % shorter.extent == 0:
                return split(longer, shorter.extent, context)
    return {}


def matching(addresses: Sequence[tuple[Index, Index]], may_reverse: bool) -> Change:
    """Which of their axes each of ours becomes, so that pairs of addresses move together. Earlier pairs win.

    `may_reverse` lets the first pair's axes run in opposite directions.
    """
    matches: dict[Axis, Index] = {}
    for number, (ours, theirs) in enumerate(addresses):
        for sign in (1, -1) if may_reverse and number == 0 else (1,):
            for mine, other in _equal_strides(ours, theirs * sign):
                is_free = mine not in matches and other not in axes_in(matches.values())
                if not is_free or (mine.extent, mine.bounds) != (other.extent, other.bounds):
                    continue
                if sign == -1:
                    matches[mine] = Index.of(other) * -1 + (other.extent - 1)
                    continue
                if mine.row and other.row:  # Ragged axes match only if their rows do.
                    row = Index.of(other.row)
                    if matches.setdefault(mine.row, row) != row:
                        continue
                matches[mine] = Index.of(other)
    return matches


def _equal_strides(ours: Index, theirs: Index) -> Iterator[tuple[Axis, Axis]]:
    for (mine, stride), (other, their_stride) in itertools.product(ours.ordered_terms(), theirs.ordered_terms()):
        if stride == their_stride and isinstance(mine, Axis) and isinstance(other, Axis):
            yield mine, other
