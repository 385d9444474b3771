"""Whether some stages over shared axes can be one kernel, and if so in which order its loops nest."""

import itertools
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from onepass.fusion.axes import rigid_axes
from onepass.fusion.context import Budget, Context
from onepass.fusion.order import Pair, best_order, memory_order, preferences
from onepass.fusion.plan import Refusal
from onepass.fusion.stage import Stage, initial_bins, parameters_for, takes_parameters, volume
from onepass.fusion.updates import reads_destination, reads_only_in_step
from onepass.ir.index import Axis
from onepass.ir.nodes import Node, Reduce, Scan

SHORT, SHORT_IN_LARGE_ARRAYS = 4, 15
"""An axis this short is unrolled, as the x, y, z of a point."""
MOST_UNROLLED, MOST_ADDED_COST = 32, 1500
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
        if not stage.runs_forwards:
            return context.refuse(stage.node, "this must go in order, which the work before or after it does not")
        for source in (producers[node] for node in stage.sources if node in producers):
            if source.is_scattered or source.node in initial_bins(stage.node):
                return _unfinished(source, stage, context)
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
        in_order = (update in main) == (reader in main) or not reads_destination(update, reader)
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
    ordered = {axis for stage in stages for axis in stage.ordered} | rigid_axes(stages)
    is_large = any(volume(stage.axes) > LARGE for stage in stages) and not any(stage.ragged for stage in stages)
    longest = SHORT_IN_LARGE_ARRAYS if is_large else SHORT
    for axis in sorted(natural[:0:-1], key=lambda axis: axis.extent > SHORT):
        copies = [volume(stage.axes & (short | {axis})) for stage in stages]
        added = sum((count - 1) * stage.cost for count, stage in zip(copies, stages, strict=True))
        if axis.extent <= longest and axis not in ordered and max(copies) <= MOST_UNROLLED and added <= MOST_ADDED_COST:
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
    required = {pair for stage in stages for pair in itertools.pairwise(stage.ordered)}
    for stage in stages:
        if (ragged := stage.ragged) and ragged.row:
            required |= _outermost(frozenset([ragged.row]), stage.axes, loops)
            required |= _outermost(stage.beside, stage.axes, loops) if ragged in stage.beside else set()
    if (first := best_order(loops, votes, required) if required else list(loops)) is None:
        return context.refuse(stages[-1].node, "this must go in another order than the work before it")
    order = first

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
    for stage in stages:  # Any other stage can do without, at the price of partial results in memory.
        pairs = _outermost(stage.beside, stage.axes, loops)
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
    if stage.ragged and path[depth + 1 :] == [stage.ragged]:  # Its rows are gathered, so no order streams.
        return True
    return column <= SHORT or (column <= longest_column and (depth > 0 or volume(path) > LARGE))


def _late_stages(stages: Sequence[Stage], edges: Sequence[Edge], order: Sequence[Axis], budget: Budget) -> set[Stage]:
    """Reductions that run across rows, and the maps that follow them."""
    late = set()
    for stage in stages:
        is_across = _is_across_rows(stage, order) or _has_too_few_rows(stage, order, budget)
        if isinstance(stage.node.kind, Reduce) and is_across:
            late.add(stage)
    for producer, consumer in edges:
        if producer in late:
            late.add(consumer)
    return late


def uncut_axes(nest: Nest, budget: Budget) -> set[Axis]:
    """Those that a chunk takes whole. A scan is cut along its own axis only if nothing else is there to share out."""
    uncut: set[Axis] = set()
    for stage in nest.stages:
        uncut.update(stage.ordered[1:], [stage.ragged] if stage.ragged else [])
        if stage.is_assignment:
            may_cut = budget.cuts_assignments
        elif stage.is_stepwise or (isinstance(stage.node.kind, Scan) and not budget.cuts_scans):
            may_cut = False
        elif isinstance(stage.node.kind, Scan):
            is_narrow = volume(stage.beside) < budget.few_columns and volume(stage.axes) > LARGE
            may_cut = _has_too_few_rows(stage, nest.order, budget) or (_is_across_rows(stage, nest.order) and is_narrow)
        else:
            may_cut = stage.is_scattered or stage.node in nest.late
        uncut.update(() if may_cut else stage.along)
    return uncut


def _is_across_rows(stage: Stage, order: Sequence[Axis]) -> bool:
    """Whether it combines along an outer loop, and comes back to each total again and again."""
    return any(
        outer in stage.along and inner in stage.beside for outer, inner in itertools.pairwise(_path(stage, order))
    )


def _has_too_few_rows(stage: Stage, order: Sequence[Axis], budget: Budget) -> bool:
    rows, row = stage.beside.intersection(order), stage.along.intersection(order)
    return (
        bool(row)
        and not stage.ragged
        and (not rows or (volume(rows) < budget.few_rows and volume(row) > budget.long_row))
    )


def _unfinished(producer: Stage, consumer: Stage, context: Context) -> Refusal:
    name = context.name(producer.node)
    if producer.combiner or producer.kept == consumer.axes:
        return context.refuse(consumer.node, f"this needs the whole {name} first")
    return context.refuse(consumer.node, f"this uses each element of the {name} many times, so that is computed first")


def _out_of_step(producer: Stage, consumer: Stage, context: Context) -> Refusal:
    is_gathered = any(
        read.node is producer.node and not context.layouts.address(read).is_affine for read in consumer.reads
    )
    if producer.combiner or is_gathered:
        return context.refuse(consumer.node, f"this needs the whole {context.name(producer.node)} first")
    name = context.name(producer.node)
    return context.refuse(consumer.node, f"this reads the {name} at other positions, and it is too costly to repeat")
