"""Which region of each value each block of a sweep needs. All blocks are worked out at once, as columns of arrays.

A stencil's halo, a transposed operand and one that is cut differently are all just regions.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from onepass.frontend.chunked.chunking import Cuts
from onepass.ir import build
from onepass.ir.graph import ancestry
from onepass.ir.index import Axis, Index
from onepass.ir.nodes import Gather, Node, Reduce, Scan, Shape, Splice, View

Column: TypeAlias = NDArray[Any]
"""A number for each block of the grid, in row-major order."""
Span: TypeAlias = tuple[Column, Column]

_SLACK = 0.25  # Of a block: how much more than two regions their hull may hold.


@dataclass(frozen=True, eq=False)
class Region:
    spans: tuple[Span, ...]
    """The start and the stop in each dimension. They mean nothing for a block that does not need the value."""
    is_needed: Column

    @functools.cached_property
    def volume(self) -> Column:
        return functools.reduce(np.multiply, [stop - start for start, stop in self.spans], self.is_needed * 1.0)

    def whole(self, extent: int) -> Span:
        start = np.zeros(len(self.is_needed), np.int64)
        return start, start + extent

    def over(self, spans: Sequence[Span]) -> Region:
        is_same = len(spans) == len(self.spans) and all(a is b for a, b in zip(spans, self.spans, strict=True))
        return self if is_same else Region(tuple(spans), self.is_needed)

    def broadcast_from(self, shape: Shape) -> Region:
        trailing = self.spans[len(self.spans) - len(shape) :]
        return self.over([self.whole(1) if extent == 1 else span for span, extent in zip(trailing, shape, strict=True)])

    def hull(self, other: Region) -> Region:
        def either(choose: np.ufunc, a: Column, b: Column) -> Column:
            return np.where(self.is_needed, np.where(other.is_needed, choose(a, b), a), b)

        pairs = zip(self.spans, other.spans, strict=True)
        spans = [(either(np.minimum, a[0], b[0]), either(np.maximum, a[1], b[1])) for a, b in pairs]
        return Region(tuple(spans), self.is_needed | other.is_needed)

    def is_repeated(self) -> bool:
        """Whether several blocks need the same part."""
        rows = np.stack([self.is_needed, *(start for start, _ in self.spans)], axis=1)[self.is_needed]
        return len(np.unique(rows, axis=0)) < len(rows)


@dataclass(eq=False)
class Part:
    """A region of a value, which a block computes once."""

    node: Node
    region: Region
    operands: list[Use] = field(default_factory=list)
    is_leaf: bool = False


@dataclass(eq=False)
class Use:
    region: Region
    part: Part = field(init=False)
    """It holds the region."""


class Grid:
    def __init__(self, cuts: Cuts, shape: Shape) -> None:
        self.blocks = tuple(len(inner) + 1 for inner in cuts)
        count = int(np.prod(self.blocks))
        self.coordinates: Sequence[Column] = np.unravel_index(np.arange(count), self.blocks) if shape else ()
        edges = [np.array([0, *inner, extent]) for inner, extent in zip(cuts, shape, strict=True)]
        spans = [(edge[place], edge[place + 1]) for edge, place in zip(edges, self.coordinates, strict=True)]
        self.region = Region(tuple(spans), np.ones(count, bool))


def spread(roots: Sequence[Node], grid: Grid, is_stored: Callable[[Node], bool]) -> tuple[list[Part], list[Use]]:
    """The parts that give each root's block, each after its operands, and the roots' own uses."""
    outputs = [Use(grid.region) for _ in roots]
    uses: dict[Node, list[Use]] = {}
    for root, use in zip(roots, outputs, strict=True):
        uses.setdefault(root, []).append(use)
    parts = []
    for node in reversed(ancestry(roots, is_stored)):
        for part in _gathered(node, uses.get(node, ())):
            parts.append(part)
            # Combining is too costly to repeat in each block that it is broadcast to.
            part.is_leaf = is_stored(node) or (isinstance(node.kind, Reduce | Scan) and part.region.is_repeated())
            if not part.is_leaf:
                part.operands = [Use(region) for region in _operand_regions(part)]
                for operand, use in zip(node.inputs, part.operands, strict=True):
                    uses.setdefault(operand, []).append(use)
    return parts[::-1], outputs


def _gathered(node: Node, uses: Sequence[Use]) -> list[Part]:
    """Uses that lie close together, as a stencil's do, share a part."""
    parts: list[Part] = []
    for use in uses:
        region = use.region
        if isinstance(node.kind, Scan):
            along = node.kind.dimension
            region = region.over([*region.spans[:along], region.whole(node.shape[along]), *region.spans[along + 1 :]])
        for part in parts:
            if part.region is region:
                break
            hull, apart = part.region.hull(region), part.region.volume + region.volume
            if (hull.volume <= apart + _SLACK * apart.max()).all():
                part.region = hull
                break
        else:
            parts.append(part := Part(node, region))
        use.part = part
    return parts


def _operand_regions(part: Part) -> Iterator[Region]:
    node, region = part.node, part.region
    match node.kind:
        case View(position):
            extents = zip(position, node.inputs[0].shape, strict=True)
            yield region.over([_reach(i, region) if i.is_affine else region.whole(extent) for i, extent in extents])
        case Splice(spans):
            yield region
            inside = [_inside(span, *block) for span, block in zip(spans, region.spans, strict=True)]
            yield Region(tuple(inside), np.all([region.is_needed, *(a < b for a, b in inside)], axis=0))
        case Reduce(dimensions=dimensions):
            kept, extents_ = iter(region.spans), enumerate(node.inputs[0].shape)
            operand = region.over([region.whole(extent) if d in dimensions else next(kept) for d, extent in extents_])
            yield from [operand] * len(node.inputs)
        case Gather():
            source, *indices = node.inputs
            rank = len(build.common_shape(indices))
            yield region.over([*map(region.whole, source.shape[: len(indices)]), *region.spans[rank:]])
            yield from (region.over(region.spans[:rank]).broadcast_from(index.shape) for index in indices)
        case _:
            yield from (region.broadcast_from(x.shape) for x in node.inputs)


def _reach(index: Index, region: Region) -> Span:
    if isinstance(index.atom, Axis):
        return region.spans[index.atom.number]
    start, stop = (end + index.offset for end in region.whole(1))
    for axis, factor in index.terms:
        assert isinstance(axis, Axis)
        first, after = region.spans[axis.number]
        low, high = (first, after - 1) if factor > 0 else (after - 1, first)
        start, stop = start + factor * low, stop + factor * high
    return start, stop


def _inside(span: range, start: Column, stop: Column) -> Span:
    """Which of the span's own elements lie in a block."""
    first, after = (np.clip(-((span.start - end) // span.step), 0, len(span)) for end in (start, stop))
    return first, after
