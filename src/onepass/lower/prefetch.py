"""What a sweep will read some steps from now: the rows that it gathers, and the arrays that it runs through."""

import itertools
from collections import defaultdict
from collections.abc import Iterator

from onepass.fusion.element import Element
from onepass.fusion.plan import Kernel, Layouts, Sweep, placed
from onepass.fusion.stage import Stage
from onepass.ir.index import ZERO, Axis, Index, Lookup, linear_sums, substitute
from onepass.ir.nodes import Const, Input, Literal, Map, View
from onepass.lower.space import WIDEST_RECORD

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


def leading_reads(kernel: Kernel, layouts: Layouts) -> set[Element]:
    """Those that run through memory in order, but for any that only follow another, as the rows of a stencil do."""
    walks = defaultdict(list)
    for read in kernel.reads:
        if _has_few_gaps(address := layouts.address(read)):
            walks[read.node, address.terms].append((address, read))
    leading = set()
    for walk in walks.values():
        walk.sort(key=lambda step: step[0].offset)
        for (address, read), (later, _) in itertools.pairwise(walk):
            if 2 * (later.offset - address.offset) > address.bounds[1] - address.bounds[0]:
                leading.add(read)
        leading.add(walk[-1][1])
    return leading


def _has_few_gaps(address: Index) -> bool:
    """Whether it covers most of what lies between its ends, as a whole array or the interior of one does."""
    reach = WIDEST_RECORD // 2
    for atom, factor in sorted(address.terms, key=lambda term: abs(term[1])):
        if not isinstance(atom, Axis) or abs(factor) > 2 * reach:
            return False
        reach = abs(factor) * atom.extent
    return True
