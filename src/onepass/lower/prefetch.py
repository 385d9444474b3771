"""The rows that a sweep will gather some steps from now, which no hardware can foresee."""

from collections.abc import Iterator

from onepass.fusion.element import Element
from onepass.fusion.plan import Sweep, placed
from onepass.fusion.stage import Stage
from onepass.ir.index import ZERO, Index, Lookup, linear_sums, substitute
from onepass.ir.nodes import Const, Input, Literal, Map, View

LONGEST_INDEX = 32
"""In steps. Computing a longer one twice would cost more than a prefetch saves."""


def gathered_ahead(sweep: Sweep, steps: int) -> Iterator[tuple[Stage, Element, Element]]:
    """(a stage as it will be then, the index to compute in it, the start of the row that this gathers)"""
    later = {sweep.axis: Index.of(sweep.axis) + steps}
    for stage, inner in placed(sweep.body):
        for node, position in stage.reads:
            lookup = position[0].atom if position else None
            if not isinstance(lookup, Lookup) or position[0].axes != Index.of(sweep.axis).axes:
                continue
            if all(index.is_affine for index in position[1:]) and _is_plain(Element.of(lookup), stage):
                row = substitute(position, later | {deeper.axis: ZERO for deeper in inner})
                index = Element.of(lookup)._replace(position=substitute(lookup.position, later))
                yield stage.substitute(later), index, Element(node, row)


def _is_plain(index: Element, stage: Stage) -> bool:
    """Whether it comes from inputs by maps and views, with no gather, and so can be computed for any step."""
    pending = [index]
    for element in pending:
        allowed = Map | View | Const | Literal if element in stage.steps else Input
        if not isinstance(element.node.kind, allowed) or len(pending) > LONGEST_INDEX:
            return False
        if any(isinstance(atom, Lookup) for part in linear_sums(element.position) for atom, _ in part.terms):
            return False
        pending += stage.steps.get(element, ())
    return True
