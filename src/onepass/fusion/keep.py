"""The first phase of planning: which values are kept, and which are recomputed wherever they are used.

A kept value is a stage. Keeping does not yet mean storing: merging may put it in one kernel with its users.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from onepass.fusion.context import Context
from onepass.fusion.stage import (
    Element,
    Stage,
    combined_dimensions,
    initial_bins,
    needs_no_memory,
    parameters_for,
    ragged_bounds,
    step_cost,
    takes_parameters,
    viewed,
    volume,
)
from onepass.fusion.updates import Commit
from onepass.ir.build import scatter_parts
from onepass.ir.graph import ancestry
from onepass.ir.index import ZERO, Axis, Index, Lookup, axes_in, is_intricate, ragged_axis
from onepass.ir.nodes import Filter, Input, Node, Reduce, Scatter, View

COST_OF_MEMORY = 32
"""Storing an element and loading it again, in vector instructions."""
COST_OF_A_SECOND_KERNEL = 40
"""A value that is kept for a stencil also parts the work before it from the work after."""
COST_OF_GATHER = 2
"""Gathering from a second array costs more than computing and storing a whole table would."""
COST_OF_CACHE = 8
"""The same, for a row that stays in cache."""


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


Uses = Collection[tuple[_Draft, Element]]


def split_into_stages(
    roots: Iterable[Node], commits: Mapping[Node, Commit], decided: Mapping[Node, bool], context: Context
) -> list[Stage]:
    """Producers come first. `decided` overrules the estimates: true keeps a value, and false recomputes it."""
    order = ancestry(roots)
    costs, after_reduction = _costs_from_memory(order)
    uses: dict[Node, dict[tuple[_Draft, Element], None]] = defaultdict(dict)
    drafts = []
    bins: set[Node] = set()

    def want(draft: _Draft, elements: Iterable[Element]) -> None:
        for element in elements:
            if context.budget.parameters and (draft, element) not in uses[element.node]:
                draft.parameters += parameters_for(element)
            uses[element.node][draft, element] = None
            draft.arrays |= _arrays([element.node])

    def is_kept(node: Node, is_per_edge: bool) -> bool:
        if _is_always_kept(node) or decided.get(node) or node in bins:
            return True
        if needs_no_memory(node) or not uses[node]:
            return False
        if not is_per_edge and any(is_intricate(element.position) for _, element in uses[node]):
            return True
        if isinstance(node.kind, View):
            return False
        if any(_overflows(draft, node, context) for draft, _ in uses[node]):
            return True
        if node in decided or is_per_edge:
            return False
        if node in context.wanted and costs[node] > COST_OF_CACHE:
            return True
        return _worth_keeping(node, uses[node], costs[node], node in after_reduction)

    for node in reversed(order):
        ragged = next(filter(None, (ragged_axis(element.position) for _, element in uses[node])), None)
        kept = is_kept(node, ragged is not None)
        needed = node in context.wanted or (kept and (uses[node] or node in bins) and not isinstance(node.kind, Input))
        if kept:
            for draft, element in uses.pop(node, ()):
                draft.reads.append(element)
        if needed:
            drafts.append(_start(node, ragged, context))
            bins.update(initial_bins(node))
            want(drafts[-1], drafts[-1].operands)
        for draft, element in uses.pop(node, ()):
            draft.steps[element] = element.operands()
            draft.cost += step_cost(node) + 1
            draft.arrays.discard(node)
            if context.budget.parameters and not takes_parameters(node):
                draft.parameters -= parameters_for(element)
            want(draft, draft.steps[element])

    return [
        Stage(
            draft.element,
            commits[node].destination(draft.element) if (node := draft.element.node) in commits else draft.element,
            draft.operands,
            draft.steps,
            tuple(reversed(draft.reads)),
        )
        for draft in reversed(drafts)
    ]


def _is_always_kept(node: Node) -> bool:
    return isinstance(node.kind, Input) or combined_dimensions(node) is not None


def _start(node: Node, used_along: Axis | None, context: Context) -> _Draft:
    """`used_along` is a ragged axis that walks this value. Its own stage is then ragged too."""
    operands = (node,) if combined_dimensions(node) is None else node.inputs
    offsets = used_along.offsets if used_along else None
    if isinstance(node.kind, Reduce) and node.kind.is_ragged:
        operands, offsets = node.inputs[:-1], node.inputs[-1]
    row = context.new_axis(offsets.size - 1) if isinstance(offsets, Node) else None
    axes = [context.new_axis(extent) for extent in operands[0].shape]
    if row:
        axes[0] = axes[0]._replace(row=row, offsets=offsets)
    kept = position = tuple(map(Index.of, axes))
    match node.kind:
        case Reduce(is_ragged=True) if row:
            kept = (Index.of(row), *position[1:])
        case Reduce(_, dimensions):
            kept = tuple(index for dimension, index in enumerate(position) if dimension not in dimensions)
        case Scatter(_, dimension):
            _, indices, values = scatter_parts(node)
            operands, kept = (
                values + indices,
                (*position[:dimension], *[ZERO] * len(indices), *position[dimension + 1 :]),
            )
        case Filter():
            kept = (ZERO,)
    bounds = list(ragged_bounds(axes[0])) if row else []
    return _Draft(Element(node, kept), tuple(Element(x, position) for x in operands), reads=bounds)


def _arrays(nodes: Iterable[Node]) -> set[Node]:
    return {node for node in map(viewed, nodes) if not needs_no_memory(node)}


def _overflows(draft: _Draft, node: Node, context: Context) -> bool:
    if not _is_always_kept(draft.element.node) and all(isinstance(step.node.kind, View) for step in draft.steps):
        return False
    if (most := context.budget.parameters) and draft.parameters + (len(node.inputs) + 1) * (2 + len(node.shape)) > most:
        return True
    arrays = len(draft.arrays) - 1 + len(_arrays(node.inputs) - draft.arrays)
    return arrays >= context.budget.buffers or draft.cost + step_cost(node) > context.budget.cost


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
        is_gathered = any(isinstance(index.atom, Lookup) for _, element in uses for index in element.position)
        # What follows a reduction can join its kernel, so it is kept for nothing.
        return follows_reduction or cost > (COST_OF_GATHER if is_gathered else COST_OF_MEMORY)
    if sum(len(at) - 1 for at in _varying_uses(uses)) * cost > COST_OF_A_SECOND_KERNEL:
        return sum(_share_visited(element) for _, element in uses) > 1.5
    return len(users) > 1 and cost > COST_OF_CACHE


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
