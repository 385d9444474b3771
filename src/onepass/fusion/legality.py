"""Whether some stages over shared axes can be one kernel, and if so in which order its loops nest."""

import itertools
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from onepass.fusion.context import Budget, Context
from onepass.fusion.order import Pair, best_order, memory_order, preferences
from onepass.fusion.plan import Refusal
from onepass.fusion.stage import Stage, parameters_for, takes_parameters, volume
from onepass.fusion.updates import reads_of_destination, reads_only_in_step
from onepass.ir.index import Axis
from onepass.ir.nodes import Node

SHORT = 4
"""An axis this short is unrolled, as the x, y, z of a point."""
MOST_UNROLLED, MOST_UNROLLED_COST = 16, 500
LONGEST_HELD_COLUMN, LONGEST_STREAMED_COLUMN = 256, 32
"""A strip of columns is walked downwards only if it stays in cache for the next sweep, or prefetches well."""
LARGE = 1 << 18
"""Only above this many elements do sizes change a kernel's form, so that new sizes seldom compile anything."""

Edge = tuple[Stage, Stage]
"""(producer, consumer)"""


@dataclass(frozen=True, slots=True)
class Nest:
    stages: tuple[Stage, ...]
    order: tuple[Axis, ...]
    """The axes that have loops, outermost first."""
    memory_order: tuple[Axis, ...]
    """All axes."""
    late: frozenset[Node]
    """Values that are complete only once every chunk has run."""


def arrange(stages: Sequence[Stage], context: Context) -> Nest | Refusal:
    """Producers come first in `stages`. A lone stage is refused only if it updates what it reads elsewhere."""
    producers = {stage.node: stage for stage in stages}
    edges: list[Edge] = []
    for stage in stages:
        for read in stage.reads:
            if producer := producers.get(read.node):
                if context.layouts.address(read) != context.layouts.address(producer.element):
                    return _out_of_step(producer, stage, context)
                edges.append((producer, stage))

    votes = preferences(stages, context)
    natural = memory_order({axis for stage in stages for axis in stage.axes}, votes)
    loops = _loop_axes(natural, stages)
    epilogues = _epilogues(stages, edges)
    inner_edges = [(producer, consumer) for producer, consumer in edges if consumer not in epilogues]
    order = _loop_order(stages, inner_edges, loops, votes, context)
    if isinstance(order, Refusal):
        return order

    late = _late_stages(stages, edges, order, context.budget)
    for producer, consumer in edges:
        if (producer in late) != (consumer in late and consumer in epilogues):
            return _unfinished(producer, consumer, context)
    main = [stage for stage in stages if stage.combiner or stage not in late]
    for first, other in itertools.pairwise(main):
        if _path(first, order)[:1] != _path(other, order)[:1]:
            return context.refuse(other.node, f"this runs over other rows than the {context.name(first.node)}")
    for update, reader in itertools.product([stage for stage in stages if stage.is_update], stages):
        in_order = (update in main) == (reader in main) or not reads_of_destination(update, reader)
        if not (in_order and reads_only_in_step(update, reader, context.layouts)):
            reason = f"this overwrites elements that the {context.name(reader.node)} has yet to read"
            return context.refuse(update.node, reason)
    return Nest(tuple(stages), tuple(order), tuple(natural), frozenset(stage.node for stage in late))


def parameter_count(stages: Sequence[Stage]) -> int:
    accesses = {element for stage in stages for element in (*stage.reads, stage.destination)}
    steps = {element for stage in stages for element in stage.steps if takes_parameters(element.node)}
    return sum(map(parameters_for, accesses | steps))


def _path(stage: Stage, order: Sequence[Axis]) -> list[Axis]:
    return [axis for axis in order if axis in stage.axes]


def _loop_axes(natural: Sequence[Axis], stages: Sequence[Stage]) -> list[Axis]:
    """All but the short axes. The outermost is never short: it is the one whose extent changes from call to call."""
    short: set[Axis] = set()
    for axis in reversed(natural[1:]):
        copies = [volume(stage.axes & (short | {axis})) for stage in stages]
        cost = sum(count * stage.cost for count, stage in zip(copies, stages, strict=True))
        if axis.extent <= SHORT and max(copies) <= MOST_UNROLLED and cost <= MOST_UNROLLED_COST:
            short.add(axis)
    return [axis for axis in natural if axis not in short]


def _epilogues(stages: Sequence[Stage], edges: Sequence[Edge]) -> set[Stage]:
    """Maps of reductions' results, such as the division of a mean, that no sweep of this kernel waits for."""
    epilogues = {consumer for _, consumer in edges if not consumer.combiner}
    while True:
        before = len(epilogues)
        for producer, consumer in edges:
            if producer.kept != consumer.axes or not (producer.combiner or producer in epilogues):
                epilogues.discard(consumer)
            if consumer not in epilogues:
                epilogues.discard(producer)
        if len(epilogues) == before:
            return epilogues


def _loop_order(
    stages: Sequence[Stage], edges: Sequence[Edge], loops: Sequence[Axis], votes: Counter[Pair], context: Context
) -> list[Axis] | Refusal:
    """A value is complete when its consumer reads it if its own axes are the outermost of both."""
    order, required = list(loops), set[Pair]()

    def reordered(pairs: set[Pair], longest_column: int) -> list[Axis] | None:
        if all(order.index(outer) < order.index(inner) for outer, inner in pairs):
            return order
        candidate = best_order(loops, votes, required | pairs)
        if candidate and all(_walks_well(stage, candidate, loops, longest_column) for stage in stages):
            return candidate
        return None

    for producer, consumer in edges:
        pairs = _outermost(producer.kept, producer.axes | consumer.axes, loops)
        if not (better := reordered(pairs, LONGEST_HELD_COLUMN)) and pairs:
            return _unfinished(producer, consumer, context)
        order, required = better or order, required | pairs
    for stage in stages:  # Any other reduction can do without, at the price of partial results in memory.
        pairs = _outermost(stage.kept, stage.axes, loops)
        if better := reordered(pairs, LONGEST_STREAMED_COLUMN):
            order, required = better, required | pairs
    return order


def _outermost(outer: frozenset[Axis], axes: frozenset[Axis], loops: Collection[Axis]) -> set[Pair]:
    return set(itertools.product(outer.intersection(loops), axes.intersection(loops) - outer))


def _walks_well(stage: Stage, order: Sequence[Axis], natural: Sequence[Axis], longest_column: int) -> bool:
    """Whether the loops that `order` puts inside the fastest axis of memory are short enough."""
    if not (path := _path(stage, order)):
        return True
    depth = path.index(_path(stage, natural)[-1])
    column = volume(path[depth + 1 :])
    return column <= SHORT or (column <= longest_column and (depth > 0 or volume(path) > LARGE))


def _late_stages(stages: Sequence[Stage], edges: Sequence[Edge], order: Sequence[Axis], budget: Budget) -> set[Stage]:
    """Reductions that run across rows, and the maps that follow them."""
    late = set()
    for stage in stages:
        path = _path(stage, order)
        rows, row = [axis for axis in path if axis in stage.kept], stage.reduced.intersection(path)
        too_few_rows = volume(rows) < budget.few_rows and volume(row) > budget.long_row
        if row and (not rows or path[: len(rows)] != rows or too_few_rows):
            late.add(stage)
    for producer, consumer in edges:
        if producer in late:
            late.add(consumer)
    return late


def _unfinished(producer: Stage, consumer: Stage, context: Context) -> Refusal:
    name = context.name(producer.node)
    if producer.combiner or producer.kept == consumer.axes:
        return context.refuse(consumer.node, f"this needs the whole {name} first")
    return context.refuse(consumer.node, f"this uses each element of the {name} many times, so that is computed first")


def _out_of_step(producer: Stage, consumer: Stage, context: Context) -> Refusal:
    if producer.combiner:
        return _unfinished(producer, consumer, context)
    name = context.name(producer.node)
    return context.refuse(consumer.node, f"this reads the {name} at other positions, and it is too costly to repeat")
