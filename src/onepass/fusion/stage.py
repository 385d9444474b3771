"""The planner's unit of work: one value, computed at every position from values that are already there."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from onepass.ir.build import broadcast_position, common_shape, scatter_parts
from onepass.ir.combiners import of_ufunc
from onepass.ir.index import (
    ZERO,
    Axis,
    Index,
    Lookup,
    Position,
    Within,
    axes_for,
    axes_in,
    flatten,
    ragged_axis,
    row_major_strides,
    substitute,
    within,
)
from onepass.ir.memo import cached_property
from onepass.ir.nodes import (
    Combiner,
    Combining,
    Const,
    Filter,
    Gather,
    Iota,
    Law,
    Literal,
    Map,
    Node,
    Owner,
    Reduce,
    Scan,
    Scatter,
    Splice,
    View,
)


class Element(NamedTuple):
    """node[position]. Under a splice the position may be out of range; the value is then arbitrary, and unused."""

    node: Node
    position: Position

    @staticmethod
    def of(lookup: Lookup) -> Element:
        assert isinstance(lookup.table, Node)
        return Element(lookup.table, lookup.position)

    def operands(self) -> tuple[Element, ...]:
        """The elements that this is computed from. The last one of a view or a gather is its value."""
        node, position = self
        match node.kind:
            case Map():
                return tuple([Element(x, broadcast_position(position, x.shape)) for x in node.inputs])
            case View(source):
                values = dict(zip(axes_for(node.shape), position, strict=True))
                return (Element(node.inputs[0], substitute(source, values)),)
            case Splice(region):
                inner = tuple((index - span.start) // span.step for index, span in zip(position, region, strict=True))
                base, part = Element(node.inputs[0], position), Element(node.inputs[1], inner)
                known = {test.known for test in self.region_tests()}
                return (base,) if False in known else (base, part) if known else (part,)
            case Gather():
                array, *tables = node.inputs
                rank = len(common_shape(tables))
                indices = [Element(x, broadcast_position(position[:rank], x.shape)) for x in tables]
                found = (index.as_index(extent) for index, extent in zip(indices, array.shape, strict=False))
                computed = (index for index in indices if not isinstance(index.node.kind, Owner))
                return (*computed, Element(array, (*found, *position[rank:])))
        return ()

    def as_index(self, extent: int) -> Index:
        """Its value, in range(extent). In a ragged sweep, the owner of an element is the row being swept."""
        if isinstance(self.node.kind, Owner) and (axis := ragged_axis(self.position)) and axis.row:
            return Index.of(axis.row)
        return Index.of(Lookup(*self, extent))

    def region_tests(self) -> list[Within]:
        """For a splice: what must hold for this element to come from the new part."""
        assert isinstance(self.node.kind, Splice)
        tests = []
        for index, span, extent in zip(self.position, self.node.kind.region, self.node.shape, strict=True):
            if len(span) < extent:
                tests += [
                    within(index - span.start, span.stop - span.start),
                    within((index - span.start) % span.step, 1),
                ]
        return [test for test in tests if not test.known]

    def bounds_tests(self) -> list[Within]:
        """What must hold for this element to be safe to load."""
        tests = (within(index, extent) for index, extent in zip(self.position, self.node.shape, strict=True))
        return [test for test in tests if not test.known]


def ragged_bounds(axis: Axis) -> tuple[Element, Element]:
    """Where the current row's piece starts and stops."""
    assert axis.row and isinstance(axis.offsets, Node)
    return Element(axis.offsets, (Index.of(axis.row),)), Element(axis.offsets, (Index.of(axis.row) + 1,))


def needs_no_memory(node: Node) -> bool:
    return isinstance(node.kind, Const | Literal | Iota)


def parameters_for(element: Element) -> int:
    """About how many a kernel takes to read it: a scalar's value, or an array with an offset and strides."""
    if isinstance(element.node.kind, Const | Literal):
        return int(isinstance(element.node.kind, Const))
    return 2 + len(element.position)


def takes_parameters(node: Node) -> bool:
    """Whether it does even as a step of a stage, where it is not read from memory."""
    return isinstance(node.kind, Const | Iota | Splice)


def combined_dimensions(node: Node) -> tuple[int, ...] | None:
    """Along which dimensions of its operands one element affects another; None if it is computed element by element."""
    match node.kind:
        case Reduce(_, dimensions):
            return dimensions
        case Scan(_, dimension) | Scatter(_, dimension):
            return (dimension,)
        case Filter():
            return (0,)
    return None


def initial_bins(node: Node) -> list[Node]:
    """For a scatter: the arrays that its bins start as, or as views of."""
    bins = scatter_parts(node)[0] if isinstance(node.kind, Scatter) else ()
    return [array for array in map(viewed, bins) if not needs_no_memory(array)]


def viewed(node: Node) -> Node:
    return node.inputs[0] if isinstance(node.kind, View) else node


def step_cost(node: Node) -> int:
    """Roughly, vector instructions for each element."""
    match node.kind:
        case Map(operator):
            return operator.cost
        case Splice() | Gather():
            return 3
        case Reduce(combiner):
            return max(combiner.cost // len(combiner.result), 1)
        case Scan(combiner):  # Each field is a stage of its own, and they share the work.
            return combiner.cost * (1 if combiner.law is Law.SEQUENTIAL else 5) // len(combiner.result) + 2
        case Scatter():
            return 24
        case Filter():
            return 4
    return 0


def volume(axes: Iterable[Axis]) -> int:
    """How many steps their loops take. A ragged axis takes its own once in all, not once for each row."""
    axes = set(axes)
    return math.prod(axis.extent for axis in axes - {axis.row for axis in axes})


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
        """Whether its elements must be combined one after another."""
        law = self.combiner and self.combiner.law
        return law is Law.SEQUENTIAL or (law is Law.ASSOCIATIVE and isinstance(self.node.kind, Scatter))

    @property
    def sources(self) -> list[Node]:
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
        return axes_in(position[dimension] for dimension in combined_dimensions(self.node) or ()) - self._rows

    @cached_property
    def ragged(self) -> Axis | None:
        return next((axis for axis in self.axes if axis.row), None)

    @property
    def _rows(self) -> set[Axis]:
        return {self.ragged.row} if self.ragged and self.ragged.row else set()

    @cached_property
    def beside(self) -> frozenset[Axis]:
        """The other axes: each of their steps is independent."""
        return self.axes - self.along

    @cached_property
    def sequence(self) -> Index:
        """How many elements come before this one, if their order matters; otherwise zero."""
        dimensions, combiner = combined_dimensions(self.node), self.combiner
        if not (dimensions and combiner) or (
            combiner.law is Law.COMMUTATIVE and isinstance(self.node.kind, Reduce | Scatter)
        ):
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
    def cost(self) -> int:
        combining = step_cost(self.node) if self.combiner else 0
        return combining + len(self.reads) + sum(step_cost(node) for node, _ in self.steps if node.size > 1)

    def computed_indices(self) -> list[Index]:
        """Indices that are needed as numbers, not as addresses."""
        indices: list[Index] = []
        for element in self.steps:
            if isinstance(element.node.kind, Iota):
                indices += element.position
            elif isinstance(element.node.kind, Splice):
                indices += [test.index for test in element.region_tests()]
        return indices

    def substitute(self, values: Mapping[Axis, Index]) -> Stage:
        if self.axes.isdisjoint(values):
            return self
        position = cache(lambda old: substitute(old, values))

        def moved(*elements: Element) -> tuple[Element, ...]:
            return tuple([Element(node, position(old)) for node, old in elements])

        element, destination = moved(self.element, self.destination)
        steps = {moved(step)[0]: moved(*operands) for step, operands in self.steps.items()}
        return Stage(element, destination, moved(*self.operands), steps, moved(*self.reads))
