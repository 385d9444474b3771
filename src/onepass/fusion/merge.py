"""The second phase of planning: merge stages into kernels, those that save the most bytes first."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from onepass.fusion import advice
from onepass.fusion.axes import changed, matching, refinement, rigid_axes
from onepass.fusion.context import Context
from onepass.fusion.element import Element
from onepass.fusion.legality import Nest, arrange, parameter_count
from onepass.fusion.plan import Refusal
from onepass.fusion.stage import Stage
from onepass.ir.index import Index, axes_in, volume
from onepass.ir.nodes import Node

LARGE_GROUP = 12
"""In stages."""
NEIGHBOURS = 3
"""How many of an array's other readers a stage tries to join, which keeps planning linear."""


@dataclass(eq=False)
class Group:
    """A kernel in the making."""

    nest: Nest
    after: set[Group] = field(default_factory=set)
    """The groups that must run earlier."""
    before: set[Group] = field(default_factory=set)


class Merger:
    def __init__(
        self,
        stages: Sequence[Stage],
        checks: Collection[Node],
        copies: Collection[Node],
        alone: Mapping[Node, Refusal],
        context: Context,
    ) -> None:
        """Every update waits for the `checks`. `copies` are updates that must come after all other work.

        `alone` says why some stages join no other.
        """
        self._alone = alone
        self._stages, self._context, self._checks, self._copies = stages, context, checks, copies
        self._rank = {stage.node: rank for rank, stage in enumerate(stages)}
        self._readers: dict[Node, list[Node]] = defaultdict(list)
        self._group: dict[Node, Group] = {}
        self._refusals: dict[tuple[Group, Group], Refusal] = {}
        for stage in stages:
            nest = arrange([stage], context)
            assert isinstance(nest, Nest), nest
            self._group[stage.node] = Group(nest)
            for array in stage.sources:
                self._readers[array].append(stage.node)
        for stage in stages:
            for earlier in [*stage.sources, *(checks if stage.is_update else ())]:
                if earlier in self._group:
                    self._group[stage.node].after.add(self._group[earlier])
                    self._group[earlier].before.add(self._group[stage.node])
        self.groups = [self._group[stage.node] for stage in sorted(stages, key=lambda stage: stage.is_update)]
        """Each comes after those that it depends on."""

    def merge(self) -> None:
        pairs = self._related_pairs()
        while self._round(pairs):
            pass
        for first, second in self._unrelated_pairs():
            self._try(first, second)

    def refusals(self) -> list[Refusal]:
        """Why each kernel is apart from those whose values it reads, or whose checks it waits for."""
        waits = [(array, reader) for array in self._rank for reader in self._readers[array]]
        waits += [(check, stage.node) for stage in self._stages if stage.is_update for check in self._checks]
        pairs = ((self._group[earlier], self._group[later]) for earlier, later in waits)
        return list(dict.fromkeys(self._refusals[pair] for pair in pairs if pair in self._refusals))

    def stored(self, stages: Sequence[Stage]) -> set[Node]:
        """The values that would go to memory if these stages were a kernel."""
        nodes = {stage.node for stage in stages}
        return {node for node in nodes if node in self._context.wanted or not nodes.issuperset(self._readers[node])}

    def _related_pairs(self) -> list[tuple[Node, Node]]:
        """A producer and its consumer save a store and a load; two readers of one array save a load."""
        savings: dict[tuple[Node, Node], tuple[bool, int]] = {}
        for array, readers in self._readers.items():
            for place, reader in enumerate(readers):
                for other in readers[place + 1 : place + 1 + NEIGHBOURS]:
                    savings[reader, other] = max(savings.get((reader, other), (False, 0)), (False, array.nbytes))
        for array in self._rank:
            # Horizontal merges come last, since one can rule out a vertical merge but never allow one.
            savings |= {(array, reader): (True, array.nbytes) for reader in self._readers[array]}
        return sorted(savings, key=savings.__getitem__, reverse=True)

    def _unrelated_pairs(self) -> Iterator[tuple[Node, Node]]:
        by_size = defaultdict(list)
        for stage in self._stages:
            by_size[volume(stage.axes), stage.node in self._copies].append(stage.node)
        for nodes in by_size.values():
            yield from itertools.pairwise(nodes)

    def _round(self, pairs: Sequence[tuple[Node, Node]]) -> bool:
        """A large group grows once in a round, since adding to it stage by stage would take quadratic time."""
        grown: set[Group] = set()
        for first, second in pairs:
            groups = self._group[first], self._group[second]
            is_busy = any(group in grown and len(group.nest.stages) > LARGE_GROUP for group in groups)
            if not is_busy and self._try(first, second):
                grown.add(self._group[first])
        return bool(grown)

    def _try(self, first: Node, second: Node) -> bool:
        pair = self._group[first], self._group[second]
        if pair[0] is pair[1] or pair in self._refusals:
            return False
        nest = self._barrier(*pair, second) or self._cycle(first, second) or self._combined(*pair)
        if isinstance(nest, Refusal):
            self._refusals[pair] = nest
            return False
        self._replace(pair, nest)
        return True

    def _cycle(self, first: Node, second: Node) -> Refusal | None:
        _, (_, *dependent), late = self._between((self._group[first], self._group[second]))
        for group in dependent:
            if group in late.after:
                reason = "the {} has to run between this and the {}"
                return self._context.refuse(second, reason, group.nest.stages[-1].node, first, advice=advice.BETWEEN)
        return None

    def _barrier(self, first: Group, second: Group, blamed: Node) -> Refusal | None:
        """Reasons that hold whatever the axes are."""
        context, stages = self._context, first.nest.stages + second.nest.stages
        nodes = {stage.node for stage in stages}
        updates = [stage.node for stage in stages if stage.is_update]
        if updates and not nodes.isdisjoint(self._checks):
            reason = "this changes an argument, so it waits for all that could raise an error"
            return context.refuse(updates[0], reason, advice=advice.CHECKED)
        copies = [node for node in updates if node in self._copies]
        if 0 < len(copies) < len(nodes):
            reason = "this overwrites elements that are still to be read, so the new values are stored first"
            return context.refuse(copies[0], reason, advice=advice.IN_PLACE)
        if alone := next((node for node in self._alone if node in nodes), None):
            return self._alone[alone]
        is_wide = all(any(len(stage.axes) > 1 for stage in group.nest.stages) for group in (first, second))
        if is_wide and first not in second.after | second.before and any(stage.is_product for stage in stages):
            return context.refuse(blamed, "a matrix product gains nothing from work that only shares its operands")
        arrays = {node for stage in stages for node in stage.sources} - nodes
        stored = self.stored(stages)
        arrays |= {stage.destination.node for stage in stages if stage.node in stored}
        if len(arrays) > context.budget.buffers:
            reason = f"one kernel would use more than {context.budget.buffers} arrays"
            return context.refuse(blamed, reason, advice=advice.BUFFERS)
        if context.budget.parameters and parameter_count(stages) > context.budget.parameters:
            reason = f"one kernel would take more than {context.budget.parameters} parameters"
            return context.refuse(blamed, reason, advice=advice.SIZE)
        if sum(stage.cost for stage in stages) > context.budget.cost:
            reason = "one kernel would hold too many operations to compile quickly"
            return context.refuse(blamed, reason, advice=advice.SIZE)
        return None

    def _combined(self, first: Group, second: Group) -> Nest | Refusal:
        """Ours move to their axes, so a scan, whose direction is fixed, should be theirs."""
        sides = (list(group.nest.stages) for group in (first, second))
        ours, theirs = sorted(sides, key=lambda side: (any(stage.ordered for stage in side), len(side)))
        addresses = self._common_addresses(ours, theirs)
        rigid = rigid_axes(ours + theirs)
        while split := refinement(*addresses[0], rigid, self._context):
            ours, theirs = changed(ours, split), changed(theirs, split)
            addresses = self._common_addresses(ours, theirs)
        is_vertical = first in second.after or second in first.after
        stages = changed(ours, matching(addresses, may_reverse=is_vertical and not rigid)) + theirs
        return arrange(sorted(stages, key=lambda stage: self._rank[stage.node]), self._context)

    def _common_addresses(self, ours: Sequence[Stage], theirs: Sequence[Stage]) -> list[tuple[Index, Index]]:
        """Pairs of addresses that should move together, the most important first."""
        mine, other = _accesses(ours), _accesses(theirs)
        computed = {stage.node for stage in (*ours, *theirs)}
        common = sorted((node for node in mine if node in other), key=lambda node: (node not in computed, -node.size))
        pairs = [(mine[node], other[node]) for node in common]
        largest = _widest(mine.values()), _widest(other.values())
        if not any(node in computed for node in common) and _reach(largest[0]) == _reach(largest[1]):
            pairs.append(largest)
        address = self._context.layouts.address
        return [(address(left), address(right)) for left, right in pairs or [largest]]

    def _between(self, pair: tuple[Group, Group]) -> tuple[list[Group], list[Group], Group]:
        """From the earlier of two groups up to the later: those free of the earlier, it and the rest, and the later."""
        start, stop = sorted(map(self.groups.index, pair))
        independent, dependent = [], {self.groups[start]: None}
        for group in self.groups[start + 1 : stop]:
            if any(other in dependent for other in group.after):
                dependent[group] = None
            else:
                independent.append(group)
        return independent, list(dependent), self.groups[stop]

    def _replace(self, pair: tuple[Group, Group], nest: Nest) -> None:
        independent, (early, *dependent), late = self._between(pair)
        both = {early, late}
        merged = Group(nest, (early.after | late.after) - both, (early.before | late.before) - both)
        for neighbours in [group.before for group in merged.after] + [group.after for group in merged.before]:
            neighbours -= both
            neighbours.add(merged)
        self.groups[self.groups.index(early) : self.groups.index(late) + 1] = [*independent, merged, *dependent]
        self._group |= {stage.node: merged for stage in nest.stages}


def _accesses(stages: Sequence[Stage]) -> dict[Node, Element]:
    """The widest access to each array."""
    elements = [element for stage in stages for element in (*stage.reads, stage.destination)]
    return {element.node: element for element in sorted(elements, key=_reach)}


def _widest(elements: Iterable[Element]) -> Element:
    """A gather says nothing of how axes move, so it loses a tie."""
    return max(elements, key=lambda element: (_reach(element), all(index.is_affine for index in element.position)))


def _reach(element: Element) -> int:
    return volume(axes_in(element.position))
