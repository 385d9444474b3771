"""Whether some stages over shared axes can be one kernel, and if not, why."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from onepass.fusion import advice
from onepass.fusion.context import Budget, Context
from onepass.fusion.cuts import LARGE_PRODUCT, budget_for, is_cut, offset_rounds, uncut_axes
from onepass.fusion.element import parameters_for
from onepass.fusion.kinds import initial_bins, takes_parameters
from onepass.fusion.loops import Edge, loop_axes, loop_order, path
from onepass.fusion.order import memory_order, preferences
from onepass.fusion.plan import Refusal
from onepass.fusion.products import can_span, lane_axes, on_its_own
from onepass.fusion.stage import Stage
from onepass.fusion.updates import reads_destination, reads_only_in_step
from onepass.ir.index import Axis, volume
from onepass.ir.nodes import Node, Reduce

NEEDS_THE_WHOLE = "this needs the whole {} first"
OUT_OF_ORDER = "this runs from first to last, and the work next to it runs in another order"
MOST_ROUNDS = 4
"""Each scan of a scan that chunks share out repeats all the work before it."""


@dataclass(frozen=True, slots=True)
class Nest:
    stages: tuple[Stage, ...]
    order: tuple[Axis, ...]
    """The axes that have loops, outermost first."""
    memory_order: tuple[Axis, ...]
    """All axes."""
    late: frozenset[Node]
    """Values that are complete only once every chunk has run."""

    @property
    def main(self) -> list[Stage]:
        """The stages that run before the chunks' partial results are combined."""
        return [stage for stage in self.stages if stage.combiner or stage.node not in self.late]


def arrange(stages: Sequence[Stage], context: Context) -> Nest | Refusal:
    """Producers come first in `stages`. A lone stage is refused only if it updates what it reads elsewhere."""
    return _arrange([on_its_own(stage, context.budget) for stage in stages], context)


def _arrange(stages: Sequence[Stage], context: Context) -> Nest | Refusal:
    edges = _edges(stages, context)
    if isinstance(edges, Refusal):
        return edges
    votes = preferences(stages, context)
    natural = memory_order({axis for stage in stages for axis in stage.axes}, votes)
    epilogues = _epilogues(edges)
    loops = loop_axes(natural, stages, context.budget)
    order = loop_order(stages, [edge for edge in edges if edge.consumer not in epilogues], loops, votes)
    if order is None:
        return context.refuse(stages[-1].node, OUT_OF_ORDER, advice=advice.ORDER)
    if isinstance(order, Edge):
        blocked = order.consumer
        if blocked.is_product and not blocked.spans and can_span(blocked, context.budget):
            return _arrange([replace(x, spans=True) if x is blocked else x for x in stages], context)
        return _unfinished(*order, context)

    late = _late_stages(stages, edges, order, budget_for(stages, context.budget))
    for producer, consumer in edges:
        if (producer in late) != (consumer in late and consumer in epilogues):
            return _unfinished(producer, consumer, context)
    nest = Nest(tuple(stages), tuple(order), tuple(natural), frozenset(stage.node for stage in late))
    refusals = (fault(nest, context) for fault in (_other_rows, _overwritten, _too_many_rounds, _hampered_product))
    return next(filter(None, refusals), nest)


def parameter_count(stages: Sequence[Stage]) -> int:
    accesses = {element for stage in stages for element in (*stage.reads, stage.destination)}
    steps = {element for stage in stages for element in stage.steps if takes_parameters(element.node)}
    return sum(map(parameters_for, accesses | steps))


def _edges(stages: Sequence[Stage], context: Context) -> list[Edge] | Refusal:
    """Every value that passes between the stages, if each is read where it is made."""
    producers = {stage.node: stage for stage in stages}
    edges = []
    for stage in stages:
        if not stage.runs_forwards:
            return context.refuse(stage.node, OUT_OF_ORDER, advice=advice.ORDER)
        for source in (producers[node] for node in stage.sources if node in producers):
            # Bounds that were found on the way would make their rows the outermost loop, and the only one to be cut.
            is_bound = stage.ragged and source.node in stage.ragged.bounds and len(stage.beside) > 1
            if is_bound or source.is_scattered or source.node in initial_bins(stage.node):
                return _unfinished(source, stage, context)
        for read in stage.reads:
            if producer := producers.get(read.node):
                if context.layouts.address(read) != context.layouts.address(producer.element):
                    return _out_of_step(producer, stage, context)
                edges.append(Edge(producer, stage))
    return edges


def _epilogues(edges: Sequence[Edge]) -> set[Stage]:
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


def _late_stages(stages: Sequence[Stage], edges: Sequence[Edge], order: Sequence[Axis], budget: Budget) -> set[Stage]:
    """Reductions that chunks share out, and the maps that follow them."""
    late = {stage for stage in stages if isinstance(stage.node.kind, Reduce) and is_cut(stage, order, budget)}
    for producer, consumer in edges:
        if producer in late:
            late.add(consumer)
    return late


def _other_rows(nest: Nest, context: Context) -> Refusal | None:
    for first, other in itertools.pairwise(nest.main):
        if path(first, nest.order)[:1] != path(other, nest.order)[:1]:
            return context.refuse(other.node, "this runs over other rows than the {}", first.node, advice=advice.ROWS)
    return None


def _overwritten(nest: Nest, context: Context) -> Refusal | None:
    main = set(nest.main)
    for update, reader in itertools.product([stage for stage in nest.stages if stage.is_update], nest.stages):
        in_order = (update in main) == (reader in main) or not reads_destination(update, reader)
        if not (in_order and reads_only_in_step(update, reader, context.layouts)):
            reason = "this overwrites elements that the {} has yet to read"
            return context.refuse(update.node, reason, reader.node, advice=advice.IN_PLACE)
    return None


def _too_many_rounds(nest: Nest, context: Context) -> Refusal | None:
    if sum(stage.is_prefix for stage in nest.stages) <= MOST_ROUNDS:
        return None
    cut = set(nest.order) - uncut_axes(nest.stages, nest.order, context.budget)
    for stage in itertools.chain(*offset_rounds(nest.stages, cut)[MOST_ROUNDS:]):
        reason = f"one kernel would hold more than {MOST_ROUNDS} scans that feed each other"
        return context.refuse(stage.node, reason, advice=advice.REUSED)
    return None


def _hampered_product(nest: Nest, context: Context) -> Refusal | None:
    products = [stage for stage in nest.stages if stage.is_product]
    if not products or len(nest.stages) == 1:
        return None
    last, product = nest.stages[-1].node, max(products, key=lambda stage: stage.work)
    paths = {stage: path(stage, nest.order) for stage in nest.main}
    if any(stage.ragged for stage in paths) or not lane_axes(paths):
        return context.refuse(last, "this runs in an order that does not suit the tiles of the {}", product.node)
    shared = frozenset.intersection(*(stage.swept for stage in products))
    rows = volume(shared - uncut_axes(nest.stages, nest.order, context.budget))
    if rows < min(context.budget.few_product_rows, volume(product.swept)) and product.work > LARGE_PRODUCT:
        return context.refuse(last, "with this, the {} would have too few rows to share among threads", product.node)
    return None


def _unfinished(producer: Stage, consumer: Stage, context: Context) -> Refusal:
    if producer.combiner or producer.kept == consumer.axes:
        return context.refuse(consumer.node, NEEDS_THE_WHOLE, producer.node, advice=advice.WHOLE)
    reason = "this uses each element of the {} many times, so that is computed first"
    return context.refuse(consumer.node, reason, producer.node, advice=advice.REUSED)


def _out_of_step(producer: Stage, consumer: Stage, context: Context) -> Refusal:
    addresses = (context.layouts.address(read) for read in consumer.reads if read.node is producer.node)
    if producer.combiner or not all(address.is_affine for address in addresses):
        change = advice.WHOLE if producer.combiner else advice.REUSED
        return context.refuse(consumer.node, NEEDS_THE_WHOLE, producer.node, advice=change)
    reason = "this reads the {} at other positions, and it is too costly to repeat"
    return context.refuse(consumer.node, reason, producer.node, advice=advice.SHIFTED)
