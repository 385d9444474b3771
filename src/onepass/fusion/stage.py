"""The planner's unit of work: one value, computed at every position from values that are already there."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np

from onepass.fusion.element import Element
from onepass.fusion.kinds import combined_dimensions, initial_bins, step_cost
from onepass.ir.combiners import of_ufunc
from onepass.ir.index import (
    ZERO,
    Axis,
    Index,
    axes_in,
    flatten,
    row_major_strides,
    substitute,
    volume,
)
from onepass.ir.memo import cached_property
from onepass.ir.nodes import (
    Combiner,
    Combining,
    Filter,
    Iota,
    Law,
    Node,
    Scan,
    Scatter,
    Splice,
    View,
)
from onepass.ir.products import is_matrix_product


@dataclass(frozen=True, eq=False)
class Stage:
    element: Element
    """What it computes, in terms of its axes. Where a scatter or a filter finds a position from data, it has zero."""
    destination: Element
    """Where that goes if it is stored: the same element, or one of an input that is updated."""
    operands: tuple[Element, ...]
    """What is combined. For a map, the element itself."""
    steps: Mapping[Element, tuple[Element, ...]]
    """The operands of every element that is computed on the way."""
    reads: tuple[Element, ...]
    """Elements of inputs and of other stages."""
    spans: bool = False
    """For a matrix product: whether the kernel's loops run along its terms, so that its sums build up in memory."""

    @property
    def node(self) -> Node:
        return self.element.node

    @property
    def combiner(self) -> Combiner | None:
        """None for a map. A filter counts what it keeps."""
        if isinstance(self.node.kind, Filter):
            return of_ufunc("add", np.dtype(np.int64))
        return self.node.kind.combiner if isinstance(self.node.kind, Combining) else None

    @property
    def field(self) -> int:
        """Which of its combiner's results it takes."""
        return self.node.kind.field if isinstance(self.node.kind, Combining) else 0

    @property
    def is_scattered(self) -> bool:
        """Whether the data decides where its elements go, so that none is complete before the kernel is."""
        return isinstance(self.node.kind, Scatter | Filter)

    @property
    def is_assignment(self) -> bool:
        """Whether it is a scatter in which the last value wins."""
        kind = self.node.kind
        return isinstance(kind, Scatter) and kind.combiner.result == kind.combiner.right

    @property
    def is_stepwise(self) -> bool:
        """Whether each step needs what the one before it gave, as in a fold."""
        if not self.combiner or self.is_assignment:
            return False
        is_scatter = isinstance(self.node.kind, Scatter)
        return self.combiner.law is Law.SEQUENTIAL or (is_scatter and self.combiner.law is Law.ASSOCIATIVE)

    @property
    def is_prefix(self) -> bool:
        """Whether a chunk needs the total of those before it: a scan or a filter."""
        return isinstance(self.node.kind, Scan | Filter)

    @property
    def sources(self) -> list[Node]:
        """The arrays that it reads, or starts its bins from."""
        return list(dict.fromkeys([*(read.node for read in self.reads), *initial_bins(self.node)]))

    @property
    def is_update(self) -> bool:
        return self.destination.node is not self.node

    @cached_property
    def axes(self) -> frozenset[Axis]:
        return axes_in(self.operands[0].position)

    @cached_property
    def kept(self) -> frozenset[Axis]:
        """The axes that the value varies along."""
        return axes_in(self.element.position)

    @cached_property
    def along(self) -> frozenset[Axis]:
        """The axes along which it combines."""
        position = self.operands[0].position
        combined = axes_in(position[dimension] for dimension in combined_dimensions(self.node) or ())
        return combined - {self.ragged.row} if self.ragged else combined

    @cached_property
    def ragged(self) -> Axis | None:
        return next((axis for axis in self.axes if axis.row), None)

    @cached_property
    def beside(self) -> frozenset[Axis]:
        """The other axes: each of their steps is independent."""
        return self.axes - self.along

    @cached_property
    def is_product(self) -> bool:
        return is_matrix_product(self.node)

    @property
    def factors(self) -> tuple[Element, ...]:
        return self.steps[self.operands[0]]

    @cached_property
    def sides(self) -> tuple[frozenset[Axis], frozenset[Axis]]:
        """For a product: its rows and its columns. Along each of those only one factor varies."""
        a, b = (axes_in(factor.position) for factor in self.factors)
        return self.beside - b, self.beside - a

    @cached_property
    def swept(self) -> frozenset[Axis]:
        """The axes whose loops it may share with other stages. A product has loops of its own for the rest."""
        if not self.is_product:
            return self.axes
        return self.axes.difference(*self.sides) if self.spans else self.beside

    @cached_property
    def sequence(self) -> Index:
        """How many elements come before this one, if their order matters; otherwise zero."""
        dimensions, combiner = combined_dimensions(self.node), self.combiner
        if not dimensions or not combiner or (combiner.law is Law.COMMUTATIVE and not self.is_prefix):
            return ZERO
        node, position = self.operands[0]
        strides = row_major_strides([node.shape[dimension] for dimension in dimensions])
        return flatten(tuple(position[dimension] for dimension in dimensions), strides)

    @property
    def runs_forwards(self) -> bool:
        """Whether loops over its axes can visit the elements in their order."""
        return self.sequence.is_affine and all(factor > 0 for _, factor in self.sequence.terms)

    @cached_property
    def ordered(self) -> tuple[Axis, ...]:
        """The axes whose loops must nest in this order."""
        return tuple(sorted(self.sequence.axes, key=self.sequence.coefficient, reverse=True))

    @cached_property
    def held_whole(self) -> Axis | None:
        """The ordered axis that a tile may cover whole, if it is short: all of a scan, or one row of a filter."""
        if isinstance(self.node.kind, Filter) and len(self.ordered) == 2:
            steps = self.steps_for(self.operands[1])
            leaves = (x for x in steps if not self.steps.get(x) or isinstance(x.node.kind, Splice))
            return None if any(self.ordered[1] in axes_in(x.position) for x in leaves) else self.ordered[1]
        is_scan = isinstance(self.node.kind, Scan) and not self.is_stepwise
        return self.ordered[0] if is_scan and len(self.ordered) == 1 else None

    def stepwise_axes(self, short: Collection[Axis]) -> list[Axis]:
        """Those that go one element at a time. The lanes of a tile can keep only the innermost order."""
        looped = [axis for axis in self.ordered if axis not in short]
        return looped if self.is_stepwise else looped[:-1]

    @cached_property
    def cost(self) -> int:
        combining = step_cost(self.node) if self.combiner else 0
        return combining + len(self.reads) + sum(step_cost(node) for node, _ in self.steps if node.size > 1)

    @cached_property
    def work(self) -> int:
        """Instructions on elements. A product's factors are computed once, and each term takes one."""
        if not self.is_product:
            return volume(self.axes) * (self.cost + 1)
        factors = sum(volume(axes_in(factor.position)) for factor in self.factors)
        return volume(self.axes) + factors * self.cost + self.node.size

    def plain_read(self, element: Element) -> Element | None:
        """What one of its steps reads, if it is no more than a view."""
        while element in self.steps and isinstance(element.node.kind, View):
            element = self.steps[element][0]
        return None if element in self.steps else element

    def steps_for(self, element: Element) -> set[Element]:
        """One of its steps, and all the steps and reads that this comes from."""
        seen, pending = {element}, [element]
        for step in pending:
            fresh = [x for x in self.steps.get(step, ()) if x not in seen]
            seen.update(fresh)
            pending += fresh
        return seen

    def reads_for(self, element: Element) -> list[Element]:
        steps = self.steps_for(element)
        return [read for read in self.reads if read in steps]

    def computed_indices(self, scalable: Axis | None = None) -> list[Index]:
        """Indices that are needed as numbers, not as addresses. Bounds on the `scalable` axis alone are left out."""
        indices: list[Index] = []
        for element in self.steps:
            if isinstance(element.node.kind, Iota):
                indices += element.position
            elif isinstance(element.node.kind, Splice):
                indices += [test.index for test in element.region_tests() if test.index.terms != {(scalable, 1)}]
        return indices

    def substitute(self, values: Mapping[Axis, Index]) -> Stage:
        if self.axes.isdisjoint(values):
            return self
        position = cache(lambda old: substitute(old, values))

        def moved(*elements: Element) -> tuple[Element, ...]:
            return tuple([Element(node, position(old)) for node, old in elements])

        element, destination = moved(self.element, self.destination)
        steps = {moved(step)[0]: moved(*operands) for step, operands in self.steps.items()}
        return Stage(element, destination, moved(*self.operands), steps, moved(*self.reads), self.spans)
