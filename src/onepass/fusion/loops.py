"""Which axes of a kernel have loops, and how those nest so that every value is complete when it is read."""

import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from onepass.fusion.axes import rigid_axes
from onepass.fusion.context import Budget
from onepass.fusion.order import Pair, best_order
from onepass.fusion.stage import Stage
from onepass.ir.index import Axis, volume

SHORT, SHORT_IN_LARGE_ARRAYS = 4, 15
"""An axis this short is unrolled, as the x, y, z of a point."""
MOST_UNROLLED, MOST_ADDED_COST = 32, 1500
LONGEST_HELD_COLUMN, LONGEST_STREAMED_COLUMN = 256, 32
"""A strip of columns is walked downwards only if it stays in cache for the next sweep, or prefetches well."""
LARGE = 1 << 18
"""Only above this many elements do sizes change a kernel's form, so that new sizes seldom compile anything."""


class Edge(NamedTuple):
    producer: Stage
    consumer: Stage


def loop_order(
    stages: Sequence[Stage], edges: Sequence[Edge], loops: list[Axis], votes: Counter[Pair]
) -> list[Axis] | Edge | None:
    """Outermost first; or the edge that no good order suits; or None if the stages' own orders are at odds.

    A value is complete when its consumer reads it if its own axes are the outermost of both.
    """
    required = {pair for stage in stages for pair in _own_order(stage, loops)}
    first = best_order(loops, votes, required) if required else loops
    if first is None:
        return None
    order = first

    has_product = any(stage.is_product for stage in stages)  # It takes tiles of memory, in any order.

    def require(pairs: set[Pair], longest_column: int) -> bool:
        """Nothing changes unless some order has these pairs too, and still walks memory well."""
        nonlocal order
        if any(order.index(outer) > order.index(inner) for outer, inner in pairs):
            candidate = best_order(loops, votes, required | pairs)
            if not candidate:
                return False
            if not has_product and not all(_walks_well(stage, candidate, loops, longest_column) for stage in stages):
                return False
            order = candidate
        required.update(pairs)
        return True

    def unmet(edges: Iterable[Edge]) -> Edge | None:
        return next((edge for edge in edges if not require(_completion(edge, loops), LONGEST_HELD_COLUMN)), None)

    minor = _minor_edges(edges) if has_product else []
    if edge := unmet(edge for edge in edges if edge not in minor):
        return edge
    # Any other stage can do without, at the price of partial results in memory.
    for stage in sorted(stages, key=lambda stage: -volume(stage.beside)) if has_product else stages:
        require(_outermost(stage.beside & stage.swept, stage.swept, loops), LONGEST_STREAMED_COLUMN)
    return unmet(minor) or order


def path(stage: Stage, order: Sequence[Axis]) -> list[Axis]:
    """The loops around a stage."""
    return [axis for axis in order if axis in stage.swept]


def _completion(edge: Edge, loops: Collection[Axis]) -> set[Pair]:
    """Along a product's own loops, what it reads waits in cache."""
    producer, consumer = edge
    shared = producer.kept & consumer.swept if consumer.is_product else producer.kept
    return _outermost(shared, producer.swept | consumer.swept, loops)


def _minor_edges(edges: Sequence[Edge]) -> list[Edge]:
    """Those that feed a product or go beside it. They must not spoil the order of the work on its result."""
    derived: set[Stage] = set()
    for producer, consumer in edges:
        if producer.is_product or producer in derived:
            derived |= {producer, consumer}
    return [edge for edge in edges if edge.consumer.is_product or edge.producer not in derived]


def loop_axes(natural: Sequence[Axis], stages: Sequence[Stage], budget: Budget) -> list[Axis]:
    """All but the short axes. The outermost is never short: it is the one whose extent changes from call to call."""
    short: set[Axis] = set()
    ordered = {axis for stage in stages for axis in stage.ordered if axis != stage.held_whole} | rigid_axes(stages)
    ordered.update(*(stage.axes for stage in stages if stage.is_product))
    is_large = any(volume(stage.axes) > LARGE for stage in stages) and not any(stage.ragged for stage in stages)
    longest = SHORT_IN_LARGE_ARRAYS if is_large else SHORT
    for axis in sorted(natural[:0:-1], key=lambda axis: axis.extent > SHORT):
        copies = [volume(stage.axes & (short | {axis})) for stage in stages]
        added = sum((count - 1) * stage.cost for count, stage in zip(copies, stages, strict=True))
        if axis.extent <= longest and axis not in ordered and max(copies) <= MOST_UNROLLED and added <= MOST_ADDED_COST:
            short.add(axis)
    # A total for each edge puts a loop along features inside that along edges, and so each vertex's sums in memory.
    features = feature_axes(natural, stages)
    if any(stage.ragged in stage.beside and not features.isdisjoint(stage.along) for stage in stages):
        wide = (stage.axes for stage in stages if volume(stage.axes & (short | features)) > budget.held_features)
        short |= features.difference(ordered, *wide)
    return [axis for axis in natural if axis not in short]


def feature_axes(natural: Sequence[Axis], stages: Sequence[Stage]) -> set[Axis]:
    """In a ragged kernel, those that could be vectors: each is the fastest of every stage that has it."""
    if not any(stage.ragged for stage in stages):
        return set()
    others = (axis for stage in stages for axis in (*sorted(stage.axes, key=natural.index)[:-1], *stage.ordered))
    return {axis for axis in natural if axis.extent > SHORT}.difference(others, rigid_axes(stages))


def _own_order(stage: Stage, loops: Sequence[Axis]) -> set[Pair]:
    """What it needs whatever else is in its kernel. A ragged axis lies inside its row."""
    pairs = set(itertools.pairwise(stage.ordered))
    if stage.is_product:
        pairs |= _outermost(stage.beside.difference(*stage.sides), stage.swept, loops)
    if stage.ragged and stage.ragged.row:
        is_grouping = len(stage.ragged.bounds) == 1  # Then all its other loops share a row's indices.
        inside = stage.axes if is_grouping else stage.along
        pairs |= _outermost(frozenset([stage.ragged.row]), inside, loops)
    if stage.ragged in stage.beside:
        pairs |= _outermost(stage.beside, stage.axes, loops)
    return pairs


def _outermost(outer: frozenset[Axis], axes: frozenset[Axis], loops: Collection[Axis]) -> set[Pair]:
    return set(itertools.product(outer.intersection(loops), axes.intersection(loops) - outer))


def _walks_well(stage: Stage, order: Sequence[Axis], natural: Sequence[Axis], longest_column: int) -> bool:
    """Whether the loops that `order` puts inside the fastest axis of memory are short enough."""
    around = path(stage, order)
    if not around:
        return True
    depth = around.index(path(stage, natural)[-1])
    if around[depth + 1 :] == [stage.ragged]:  # Its rows are gathered, so no order streams.
        return True
    column = volume(around[depth + 1 :])
    return column <= SHORT or (column <= longest_column and (depth > 0 or volume(around) > LARGE))
