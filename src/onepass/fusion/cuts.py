"""Which of a kernel's axes its chunks may share out, and what that costs a stage that combines along them."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from onepass.fusion import loops
from onepass.fusion.context import Budget
from onepass.fusion.stage import Stage
from onepass.ir.index import Axis, volume
from onepass.ir.nodes import Filter, Node, Reduce

LARGE_PRODUCT = 1 << 23
"""In instructions on elements."""


def is_cut(stage: Stage, order: Sequence[Axis], budget: Budget) -> bool:
    """Whether chunks share out the axes that it combines along."""
    if stage.is_product:
        return stage.spans
    if stage.is_assignment:
        return budget.cuts_assignments
    if stage.is_stepwise:
        return False
    if stage.is_scattered:
        return True
    if isinstance(stage.node.kind, Reduce):
        return _is_across_rows(stage, order) or _has_too_few_rows(stage, order, budget)
    # A scan that is cut reads its operands twice, so it is cut only if nothing else is there to share out.
    is_narrow = volume(stage.beside) < budget.few_columns and volume(stage.axes) > loops.LARGE
    is_needed = _has_too_few_rows(stage, order, budget) or (is_narrow and _is_across_rows(stage, order))
    return budget.cuts_scans and is_needed


def budget_for(stages: Sequence[Stage], budget: Budget) -> Budget:
    """A product takes many rows at a time, and is too costly to rehearse for a scan."""
    work = sum(stage.work for stage in stages if stage.is_product)
    if work > LARGE_PRODUCT:
        return replace(budget, few_rows=budget.few_product_rows, long_row=budget.few_product_rows, cuts_scans=False)
    return budget


def uncut_axes(stages: Sequence[Stage], order: Sequence[Axis], budget: Budget) -> set[Axis]:
    """Those that a chunk takes whole."""
    uncut: set[Axis] = set()
    budget = budget_for(stages, budget)
    for stage in stages:
        uncut.update(stage.ordered[1:])
        if stage.ragged:
            uncut.add(stage.ragged)
        if stage.along and not is_cut(stage, order, budget):
            uncut.update(stage.along)
    return uncut


def offset_rounds(stages: Sequence[Stage], cut: Collection[Axis]) -> list[list[Stage]]:
    """The stages whose chunks need offsets, in rounds: a scan of a scan finds its own once the first has them.

    A filter always does, since its count is the size of its result.
    """
    rounds: dict[int, list[Stage]] = defaultdict(list)
    ready: dict[Node, int] = {}
    for stage in stages:
        ready[stage.node] = max((ready.get(node, 0) for node in stage.sources), default=0)
        if isinstance(stage.node.kind, Filter) or (stage.is_prefix and not stage.along.isdisjoint(cut)):
            rounds[ready[stage.node]].append(stage)
            ready[stage.node] += 1
    return [rounds[number] for number in sorted(rounds)]


def _is_across_rows(stage: Stage, order: Sequence[Axis]) -> bool:
    """Whether it combines along an outer loop, and comes back to each total again and again."""
    nested = itertools.pairwise(loops.path(stage, order))
    return any(outer in stage.along and inner in stage.beside for outer, inner in nested)


def _has_too_few_rows(stage: Stage, order: Sequence[Axis], budget: Budget) -> bool:
    rows, row = stage.beside.intersection(order), stage.along.intersection(order)
    if not row or stage.ragged:
        return False
    return not rows or (volume(rows) < budget.few_rows and volume(row) > budget.long_row)
