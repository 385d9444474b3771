"""From a graph to a plan. The two phases, keeping and merging, are run again if the outcome calls for it."""

import graphlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from onepass.fusion.axes import without_divisions
from onepass.fusion.context import Budget, Context
from onepass.fusion.keep import cheaper_to_recompute, split_into_stages
from onepass.fusion.kinds import viewed
from onepass.fusion.library import as_matrices, better_in_library, operands_of
from onepass.fusion.merge import Group, Merger
from onepass.fusion.order import memory_order, preferences
from onepass.fusion.plan import Layouts, LibraryProduct, Plan, Refusal
from onepass.fusion.repeats import with_products_repeated
from onepass.fusion.stage import Stage
from onepass.fusion.sweeps import kernel_for
from onepass.fusion.updates import commits_for, reads_destination, reads_only_in_step
from onepass.ir import build
from onepass.ir.graph import Graph, ancestry
from onepass.ir.index import axes_in
from onepass.ir.nodes import Filter, Node, Scatter

LONGEST_UPDATE = 10**10
"""In instructions on elements. A kernel that updates an argument cannot be interrupted, so it must not take long."""


def plan(graph: Graph, budget: Budget) -> Plan:
    first = _Planner(graph, budget).plan()
    if repeated := with_products_repeated(graph, first, budget):
        second = _Planner(repeated, budget).plan()
        if 2 * second.temporary_bytes < first.temporary_bytes:
            return second
    return first


class _Planner:
    def __init__(self, graph: Graph, budget: Budget) -> None:
        self._graph, self._budget = graph, budget
        self._origins = dict(graph.origins)
        self._orders: dict[Node, tuple[int, ...]] = {}
        self._checks = [self._own_buffer(check, ()) for check in dict.fromkeys(graph.checks)]
        self._results = [self._own_buffer(result.value, result.order) for result in graph.results]
        users = Counter([*graph.roots, *(x for node in ancestry(graph.roots) for x in node.inputs)])
        self._commits = {commit.value: commit for update in graph.updates for commit in commits_for(update, users)}
        for node in self._commits:
            self._inherit_origin(node, viewed(node))
        self._copies: list[Node] = []
        """Updates whose new values wait in temporaries."""
        self._decided: dict[Node, bool] = {}
        self._may_recompute = True
        self._for_library: dict[Node, Refusal] = {}

    def plan(self) -> Plan:
        while not (found := self._attempt()):
            pass
        return found

    def _attempt(self) -> Plan | None:
        """None if it has changed a decision. It does so at most once for each update, each product and recomputing."""
        roots = [*self._checks, *self._results, *self._commits]
        context = Context(self._budget, Layouts(dict(self._orders)), frozenset(roots), self._origins)
        stages = split_into_stages(roots, self._commits, self._decided, context)
        stages = [_laid_out(without_divisions(stage, context), context) for stage in stages]
        if unsafe := [x for x in stages if x.is_update and not reads_only_in_step(x, x, context.layouts)]:
            self._update_through_temporaries(unsafe)
            return None

        filters = [node for node in self._results if isinstance(node.kind, Filter)]  # Their memory may run out.
        merger = Merger(stages, self._checks + filters, self._copies, self._for_library, context)
        merger.merge()
        if self._may_recompute and (cheap := cheaper_to_recompute([x.nest.stages for x in merger.groups], context)):
            self._decided = dict.fromkeys(cheap, False) | self._decided
            self._may_recompute = False
            return None
        if self._leave_to_library(merger, context):
            return None
        if slow := self._direct_updates(filter(_is_slow, merger.groups)):
            self._update_through_temporaries(slow)
            return None
        try:
            groups = _running_order(merger.groups)
        except graphlib.CycleError as cycle:
            self._update_through_temporaries(self._direct_updates(cycle.args[1]))
            return None

        kernels = tuple(kernel_for(group.nest, merger.stored(group.nest.stages), context) for group in groups)
        results, checks, refusals = tuple(self._results), tuple(self._checks), tuple(merger.refusals())
        calls = {
            kernel: LibraryProduct(operands, why)
            for kernel in kernels
            if (why := self._for_library.get(kernel.stages[0].node))
            and (operands := as_matrices(kernel, context.layouts))
        }
        return Plan(self._graph.inputs, results, checks, kernels, context.layouts, refusals, self._origins, calls)

    def _leave_to_library(self, merger: Merger, context: Context) -> bool:
        known = len(self._for_library)
        for stages in (group.nest.stages for group in merger.groups):
            for product, why in better_in_library(stages, merger.stored(stages), context):
                self._for_library[product] = why
                self._decided |= dict.fromkeys(map(viewed, operands_of(product)), True)
        return len(self._for_library) > known

    def _own_buffer(self, node: Node, order: tuple[int, ...]) -> Node:
        """The node, or a copy if it is an input or has another result's memory."""
        if node in self._orders or not node.inputs:
            node = self._copy(node)
        self._orders[node] = order
        return node

    def _copy(self, node: Node) -> Node:
        copy = replace(node) if isinstance(node.kind, Filter) else build.alias(node)
        return self._inherit_origin(copy, node)

    def _inherit_origin(self, node: Node, source: Node) -> Node:
        if origin := self._origins.get(source):
            self._origins[node] = origin
        return node

    def _direct_updates(self, groups: Iterable[Group]) -> list[Stage]:
        updates = (stage for group in groups for stage in group.nest.stages if stage.is_update)
        return [stage for stage in updates if stage.node not in self._copies]

    def _update_through_temporaries(self, stages: Sequence[Stage]) -> None:
        for node in dict.fromkeys(stage.node for stage in stages):
            if isinstance(node.kind, Scatter):  # Its operands are stored, which may be far less than its bins.
                stored = [self._copy(x) for x in node.inputs[:-1]]
                copy = self._inherit_origin(replace(node, inputs=(*stored, node.inputs[-1])), node)
            else:
                stored, copy = [node], self._copy(node)
            self._decided |= dict.fromkeys(stored, True)
            self._copies.append(copy)
            self._commits[copy] = replace(self._commits.pop(node), value=copy)


def _is_slow(group: Group) -> bool:
    return sum(stage.work for stage in group.nest.stages) > LONGEST_UPDATE


def _laid_out(stage: Stage, context: Context) -> Stage:
    """Give a temporary the layout that its own loops walk best."""
    if stage.node not in context.layouts.orders:
        order = memory_order(stage.axes, preferences([stage], context))
        depths = [max(map(order.index, axes_in([index])), default=-1) for index in stage.element.position]
        context.layouts.orders[stage.node] = tuple(sorted(range(len(depths)), key=depths.__getitem__))
    return stage


def _running_order(groups: Sequence[Group]) -> Sequence[Group]:
    """As they are, but with each update after every kernel that reads what it overwrites."""
    updates = [(group, stage) for group in groups for stage in group.nest.stages if stage.is_update]
    if not updates:
        return groups
    rank = {group: place for place, group in enumerate(groups)}
    after = {group: set(group.after) for group in groups}
    for writer, update in updates:
        readers = (group for group in groups if any(reads_destination(update, s) for s in group.nest.stages))
        after[writer].update(group for group in readers if group is not writer)
    sorter = graphlib.TopologicalSorter({group: sorted(after[group], key=rank.__getitem__) for group in groups})
    sorter.prepare()
    order: list[Group] = []
    ready: list[Group] = []
    while sorter.is_active():
        ready = sorted([*ready, *sorter.get_ready()], key=rank.__getitem__, reverse=True)
        order.append(ready.pop())
        sorter.done(order[-1])
    return order
