"""The first phase of planning: which values are kept, and which are recomputed wherever they are used.

A kept value is a stage. Keeping does not yet mean storing: merging may put it in one kernel with its users.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from onepass.fusion.context import Budget, Context
from onepass.fusion.element import Element, parameters_for, ragged_bounds
from onepass.fusion.kinds import combined_dimensions, initial_bins, needs_no_memory, step_cost, takes_parameters, viewed
from onepass.fusion.stage import Stage
from onepass.fusion.updates import Commit
from onepass.ir.build import count_pieces, ragged_parts, scatter_parts
from onepass.ir.graph import ancestry
from onepass.ir.index import ZERO, Axis, Index, Lookup, axes_in, is_intricate, ragged_axis, volume
from onepass.ir.nodes import Filter, Input, Node, Reduce, Scatter, View
from onepass.ir.products import are_terms, is_matrix_product

COST_OF_MEMORY = 32
"""Storing an element and loading it again, in vector instructions."""
COST_OF_A_SECOND_KERNEL = 40
"""A value that is kept for a stencil also parts the work before it from the work after."""
COST_OF_GATHER = 2
"""Gathering from a second array costs more than computing and storing a whole table would."""
COST_OF_CACHE = 8
"""Storing and loading an element of a row that stays in cache."""
PACKED_ONCE = 128
"""An element of a factor that is used no more often than this is packed only once or twice."""


@dataclass(eq=False)
class _Draft:
    """A stage that grows from its value towards the inputs."""

    element: Element
    operands: tuple[Element, ...]
    steps: dict[Element, tuple[Element, ...]] = field(default_factory=dict)
    reads: list[Element] = field(default_factory=list)
    arrays: set[Node] = field(default_factory=set)
    """What it would read if it stopped growing now."""
    cost: int = 0
    parameters: int = 0

    def stage(self, commit: Commit | None) -> Stage:
        destination = commit.destination(self.element) if commit else self.element
        return Stage(self.element, destination, self.operands, self.steps, tuple(reversed(self.reads)))


Uses = Collection[tuple[_Draft, Element]]


def split_into_stages(
    roots: Iterable[Node], commits: Mapping[Node, Commit], decided: Mapping[Node, bool], context: Context
) -> list[Stage]:
    """Producers come first. `decided` overrules the estimates: true keeps a value, and false recomputes it."""
    order = ancestry(roots)
    splitter = _Splitter(order, decided, context)
    for node in reversed(order):
        splitter.visit(node)
    return [draft.stage(commits.get(draft.element.node)) for draft in reversed(splitter.drafts)]


def cheaper_to_recompute(kernels: Sequence[Sequence[Stage]], context: Context) -> list[Node]:
    """Values that were kept in the hope of sharing a kernel with their users, and do not repay a trip to memory."""
    home = {stage: number for number, stages in enumerate(kernels) for stage in stages}
    readers: dict[Node, list[Stage]] = defaultdict(list)
    for stage in home:
        for read in stage.reads:
            readers[read.node].append(stage)
    cheap: dict[Node, None] = {}
    for stage, own in home.items():
        node, users = stage.node, readers[stage.node]
        places = {home[user] for user in users}
        if stage.combiner or node in context.wanted or places <= {own} or len(users) == 1:
            continue
        is_repeated = any(volume(user.axes) > node.size for user in users)
        if is_repeated or any(read.node in cheap for read in stage.reads):
            continue
        loaded = sum(array.nbytes for array in {read.node for read in stage.reads})
        traffic_if_kept = loaded + node.nbytes * len(places | {own})
        if len(places) * loaded <= traffic_if_kept and (len(users) - 1) * stage.cost <= 2 * COST_OF_MEMORY:
            cheap[node] = None
    return list(cheap)


class _Splitter:
    """Visits each node after all its users, and either keeps it or makes it a step of each of them."""

    def __init__(self, order: Sequence[Node], decided: Mapping[Node, bool], context: Context) -> None:
        self.drafts: list[_Draft] = []
        self._decided, self._context = decided, context
        self._costs, self._after_reduction = _costs_from_memory(order)
        self._uses: dict[Node, dict[tuple[_Draft, Element], None]] = defaultdict(dict)
        self._pinned: set[Node] = set()
        """Values that a stage reads other than as operands: the bins of scatters, and the bounds of pieces."""

    def visit(self, node: Node) -> None:
        uses = self._uses[node]
        # Starts and stops may skip elements that others need. Offsets walk a grouping's own copy of a value.
        walks = (ragged_axis(element.position) for _, element in uses)
        ragged = next((axis for axis in walks if axis and len(axis.bounds) == 1), None)
        is_read = False
        if self._is_kept(node, uses, is_per_edge=ragged is not None):
            is_read = bool(uses) or node in self._pinned
            for draft, element in self._uses.pop(node):
                draft.reads.append(element)
        if node in self._context.wanted or (is_read and not isinstance(node.kind, Input)):
            self.drafts.append(own := _start(node, ragged, self._context))
            self._pinned.update(initial_bins(node), ragged_parts(node)[1])
            self._want(own, own.operands)  # A map's own stage wants the node itself, as its last step.
        for draft, element in self._uses.pop(node, ()):
            self._add_step(draft, element)

    def _is_kept(self, node: Node, uses: Uses, is_per_edge: bool) -> bool:
        if _is_always_kept(node) or self._decided.get(node) or node in self._pinned:
            return True
        if needs_no_memory(node) or are_terms(node) or not uses:
            return False
        if not is_per_edge and any(is_intricate(element.position) for _, element in uses):
            return True
        if isinstance(node.kind, View):
            return False
        if any(_overflows(draft, node, self._context.budget) for draft, _ in uses):
            return True
        if node in self._decided or is_per_edge:
            return False
        if node in self._context.wanted and self._costs[node] > COST_OF_CACHE:
            return True
        return _worth_keeping(node, uses, self._costs[node], node in self._after_reduction)

    def _want(self, draft: _Draft, elements: Iterable[Element]) -> None:
        for element in elements:
            uses = self._uses[element.node]
            if self._context.budget.parameters and (draft, element) not in uses:
                draft.parameters += parameters_for(element)
            uses[draft, element] = None
            draft.arrays |= _arrays([element.node])

    def _add_step(self, draft: _Draft, element: Element) -> None:
        draft.steps[element] = element.operands()
        draft.cost += step_cost(element.node) + 1
        draft.arrays.discard(element.node)
        if self._context.budget.parameters and not takes_parameters(element.node):
            draft.parameters -= parameters_for(element)
        self._want(draft, draft.steps[element])


def _is_always_kept(node: Node) -> bool:
    return isinstance(node.kind, Input) or combined_dimensions(node) is not None


def _start(node: Node, used_along: Axis | None, context: Context) -> _Draft:
    """`used_along` is a ragged axis that walks this value. Its own stage is then ragged too."""
    operands, bounds = ((node,), ()) if combined_dimensions(node) is None else ragged_parts(node)
    bounds = bounds or (used_along.bounds if used_along else ())
    row = context.new_axis(count_pieces(bounds)) if bounds else None
    axes = [context.new_axis(extent) for extent in operands[0].shape]
    if row:
        axes[0] = axes[0]._replace(row=row, bounds=bounds)
    kept = position = tuple(map(Index.of, axes))
    match node.kind:
        case Reduce(is_ragged=True) if row:
            kept = (Index.of(row), *position[1:])
        case Reduce(_, dimensions):
            kept = tuple(index for dimension, index in enumerate(position) if dimension not in dimensions)
        case Scatter(_, dimension):
            _, indices, values = scatter_parts(node)
            operands = values + indices
            kept = (*position[:dimension], *[ZERO] * len(indices), *position[dimension + 1 :])
        case Filter():
            kept = (ZERO,)
    reads = list(ragged_bounds(axes[0])) if row else []
    return _Draft(Element(node, kept), tuple(Element(x, position) for x in operands), reads=reads)


def _arrays(nodes: Iterable[Node]) -> set[Node]:
    return {node for node in map(viewed, nodes) if not needs_no_memory(node)}


def _overflows(draft: _Draft, node: Node, budget: Budget) -> bool:
    """Whether a stage would pass the budget if it computed this too. Its first operation never does."""
    if not _is_always_kept(draft.element.node) and all(isinstance(step.node.kind, View) for step in draft.steps):
        return False
    parameters = draft.parameters + (len(node.inputs) + 1) * (2 + len(node.shape))
    if budget.parameters and parameters > budget.parameters:
        return True
    arrays = len(draft.arrays) - 1 + len(_arrays(node.inputs) - draft.arrays)
    return arrays >= budget.buffers or draft.cost + step_cost(node) > budget.cost


def _costs_from_memory(order: Iterable[Node]) -> tuple[dict[Node, int], set[Node]]:
    """An upper bound on the cost of an element if no map were kept, and the values that follow from a reduction."""
    costs: dict[Node, int] = {}
    after_reduction: set[Node] = set()
    for node in order:
        if _is_always_kept(node):
            costs[node] = 1
        else:
            # A scalar is computed outside the loops of an array that uses it.
            varying = {x for x in node.inputs if x.size > 1 or node.size == 1}
            costs[node] = min(step_cost(node) + sum(costs[x] for x in varying), 1 << 20)
        if isinstance(node.kind, Reduce) or not after_reduction.isdisjoint(node.inputs):
            after_reduction.add(node)
    return costs, after_reduction


def _worth_keeping(node: Node, uses: Uses, cost: int, follows_reduction: bool) -> bool:
    users = {draft for draft, _ in uses}
    if node.size == 1:
        return len(users) > 1 and cost > 8 * COST_OF_MEMORY
    if any(_repeats(draft, element) > 1 for draft, element in uses):
        if all(is_matrix_product(draft.element.node) for draft in users):
            return any(_is_costly_to_pack(draft, element, cost) for draft, element in uses)
        is_gathered = any(isinstance(index.atom, Lookup) for _, element in uses for index in element.position)
        # What follows a reduction can join its kernel, so it is kept for nothing.
        return follows_reduction or cost > (COST_OF_GATHER if is_gathered else COST_OF_MEMORY)
    if sum(len(at) - 1 for at in _varying_uses(uses)) * cost > COST_OF_A_SECOND_KERNEL:
        return sum(_share_visited(element) for _, element in uses) > 1.5
    return len(users) > 1 and cost > COST_OF_CACHE


def _is_costly_to_pack(product: _Draft, element: Element, cost: int) -> bool:
    """A factor is computed as it is packed, perhaps again for each tile of the other, and for each window."""
    return _share_visited(element) > 1 or (cost > COST_OF_CACHE and _repeats(product, element) > PACKED_ONCE)


def _varying_uses(uses: Uses) -> Iterable[list[Element]]:
    """For each stage, the positions that change from step to step."""
    by_stage = defaultdict(list)
    for draft, element in uses:
        if axes_in(element.position):
            by_stage[draft].append(element)
    return by_stage.values()


def _repeats(draft: _Draft, element: Element) -> float:
    """How often a stage comes back to one element, as a broadcast, a gather or a window does."""
    if not axes_in(element.position):  # It is computed outside the loops.
        return 0
    reach = math.prod(greatest - least + 1 for least, greatest in (index.bounds for index in element.position))
    return volume(axes_in(draft.operands[0].position)) / reach


def _share_visited(element: Element) -> float:
    return volume(axes_in(element.position)) / element.node.size
