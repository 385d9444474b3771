"""One element of an array, at a position in terms of loop axes, and the elements that it comes from."""

from __future__ import annotations

from typing import NamedTuple

from onepass.ir.build import broadcast_position, common_shape
from onepass.ir.index import (
    Axis,
    Index,
    Lookup,
    Position,
    Within,
    axes_for,
    ragged_axis,
    substitute,
    within,
)
from onepass.ir.nodes import (
    Const,
    Gather,
    Literal,
    Map,
    Node,
    Owner,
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
                tests = self.region_tests()
                if any(test.known is False for test in tests):
                    return (base,)
                return (base, part) if tests else (part,)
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
        axis = ragged_axis(self.position)
        if isinstance(self.node.kind, Owner) and axis and axis.row:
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
    assert axis.row
    row, are_offsets = Index.of(axis.row), len(axis.bounds) == 1
    return Element(axis.bounds[0], (row,)), Element(axis.bounds[-1], (row + int(are_offsets),))


def parameters_for(element: Element) -> int:
    """About how many a kernel takes to read it: a scalar's value, or an array with an offset and strides."""
    if isinstance(element.node.kind, Const | Literal):
        return int(isinstance(element.node.kind, Const))
    return 2 + len(element.position)
