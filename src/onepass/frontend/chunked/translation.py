"""From values to Dask arrays: which of them share a sweep, and in what order the sweeps come."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from onepass.frontend.arrays.selection import by_row
from onepass.frontend.chunked import chunking, layers, rewrites, tasks
from onepass.frontend.chunked.chunking import Cuts
from onepass.frontend.chunked.keeping import worth_keeping
from onepass.frontend.chunked.regions import Grid
from onepass.frontend.chunked.sweeps import Goal, SweepPlan
from onepass.frontend.chunked.values import Values
from onepass.ir import build
from onepass.ir.graph import ancestry
from onepass.ir.nodes import Filter, Law, Node, Reduce, Scatter, Shape

Parcels = Sequence[Sequence[Goal]]


class Swept(NamedTuple):
    """A sweep, for a report."""

    parcels: Parcels
    grid: Grid
    reads: Mapping[Node, Any]
    overlaps: bool
    """Whether a task reads other blocks than its own."""
    results: Sequence[tuple[Any, Node]]
    """Each array that it leads to, and the value that it is for."""


class Translation:
    def __init__(self, values: Values, label: str) -> None:
        self.on_sweep: Callable[[Swept], None] | None = None
        self._values, self._label = values, label
        self._arrays: dict[Node, Any] = {}
        self._results: dict[Goal, list[Any]] = {}
        """An array for each field."""
        self._purposes: dict[Goal, Node] = {}

    def arrays(self, goals: Sequence[Goal]) -> list[Any]:
        """For goals that give one value, or filter it."""
        wanted = [goal.operands[0] for goal in goals if goal.kind is None]
        self._store(wanted, [goal for goal in goals if goal.kind and goal not in self._results])
        return [self._results[goal][0] if goal.kind else self._array(goal.operands[0]) for goal in goals]

    def _array(self, node: Node) -> Any:
        return self._arrays[node] if node in self._arrays else self._values.arrays[node]

    def _is_stored(self, node: Node) -> bool:
        return node in self._arrays or node in self._values.arrays

    def _is_barrier(self, node: Node) -> bool:
        return self._values.is_total(node) or self._values.is_shuffle(node) or node in self._values.errors

    def _store(self, wanted: Sequence[Node], filters: Sequence[Goal] = ()) -> None:
        """Each value is computed in the earliest round that has its operands."""
        roots = [*wanted, *(x for goal in filters for x in goal.operands)]
        kept = {*wanted, *worth_keeping(roots, self._is_stored, self._is_barrier)}
        goals, ready = self._goals(roots, kept), dict[Node, int]()
        rounds: dict[int, list[Node]] = {}

        def round_of(nodes: Sequence[Node], own: Node | None = None) -> int:
            """`ready` has every node that comes before."""

            def is_known(x: Node) -> bool:
                return x is not own and (x in ready or self._is_stored(x))

            for x in ancestry(nodes, is_known):
                if not is_known(x):
                    ready[x] = max([ready.get(operand, 0) for operand in x.inputs], default=0)
            return max(ready.get(x, 0) for x in nodes)

        for node in ancestry(roots, self._is_stored):
            if node in goals:
                number = round_of(goals[node].operands, node)
                rounds.setdefault(number, []).append(node)
                ready[node] = number + self._is_barrier(node)
                ready[node] += node in kept and node not in wanted and not self._is_barrier(node)
        last = {goal: round_of(goal.operands) for goal in filters}
        for number in sorted({*rounds, *last.values()}):
            nodes = [node for node in rounds.get(number, ()) if not self._is_stored(node)]
            self._reach([*(goals[node] for node in nodes), *(goal for goal in filters if last[goal] == number)])
            for node in nodes:
                self._arrays[node] = self._finished(node, goals[node])

    def _goals(self, roots: Sequence[Node], kept: set[Node]) -> dict[Node, Goal]:
        """For each value that must be stored."""
        goals, seen, pending = {}, set(), list(roots)
        while pending:
            if (node := pending.pop()) in seen or self._is_stored(node):
                continue
            seen.add(node)
            if node in kept or self._is_barrier(node):
                goals[node] = self._goal(node)
                self._purposes.setdefault(goals[node], node)
                pending += goals[node].operands
            if node not in goals or node in goals[node].operands:
                pending += node.inputs
        return goals

    def _goal(self, node: Node) -> Goal:
        values, kind = self._values, node.kind
        if values.is_shuffle(node):
            return Goal(None, node.inputs)
        if not values.is_total(node):
            return Goal(None, (node,))
        assert isinstance(kind, Reduce | Scatter)
        operands = node.inputs if isinstance(kind, Reduce) else node.inputs[: -len(kind.combiner.identity)]
        if kind.combiner.law is Law.COMMUTATIVE and (original := rewrites.unflattened(operands, values.is_shuffle)):
            operands = tuple(map(values.admit, original))
            if isinstance(kind, Reduce):
                kind = replace(kind, dimensions=tuple(range(len(operands[0].shape))))
        return Goal(replace(kind, field=0), operands, node.shape if isinstance(kind, Scatter) else ())

    def _finished(self, node: Node, goal: Goal) -> Any:
        array = self._results[goal][node.kind.field if isinstance(node.kind, Reduce | Scatter) and goal.kind else 0]
        if self._values.is_shuffle(node):
            return chunking.reshaped(array, node.shape)
        if error := self._values.errors.get(node):
            return array.map_blocks(tasks.raise_if, error, meta=array._meta)
        return array

    def _reach(self, goals: Sequence[Goal]) -> None:
        """Their operands are ready."""
        by_grid: dict[tuple[Cuts, Shape], list[Goal]] = {}
        for goal in dict.fromkeys(goals):
            if goal.kind is None and self._is_stored(goal.operands[0]):
                self._results[goal] = [self._array(goal.operands[0])]
            if goal not in self._results:
                shape = goal.operands[0].shape
                by_grid.setdefault((self._values.common_cuts(goal.operands, shape), shape), []).append(goal)
        for (cuts, shape), together in by_grid.items():
            grid = Grid(cuts, shape)
            for group in self._sharing_reads(together):
                parcels: dict[Hashable, list[Goal]] = {}
                for goal in group:
                    parcels.setdefault(goal if goal.combined is None else goal.combined, []).append(goal)
                block_bytes = max(x.nbytes for goal in group for x in goal.operands) / math.prod(grid.blocks)
                # Taking a tuple apart is a task for each parcel, which only a large block repays.
                is_joint = block_bytes > layers.LARGE_BLOCK_BYTES
                for some in [list(parcels.values())] if is_joint else [[parcel] for parcel in parcels.values()]:
                    self._sweep(some, grid, cuts)

    def _sharing_reads(self, goals: Sequence[Goal]) -> Iterator[list[Goal]]:
        """Sweeps that read nothing large in common gain nothing from merging, and would tie their inputs together."""
        groups: list[tuple[set[Node], list[Goal]]] = []
        for goal in goals:
            read = {x for x in ancestry(goal.operands, self._is_stored) if self._is_stored(x)}
            largest = max([x.size for x in read], default=0)
            read, members = {x for x in read if 2 * x.size > largest}, [goal]
            for group in [group for group in groups if group[0] & read]:
                groups = [other for other in groups if other is not group]
                read, members = read | group[0], group[1] + members
            groups.append((read, members))
        return (members for _, members in groups)

    def _sweep(self, parcels: Parcels, grid: Grid, cuts: Cuts) -> None:
        plan = SweepPlan(parcels, grid, self._is_stored)
        leaves = list(dict.fromkeys(part.node for part in plan.parts if part.is_leaf))
        if missing := [node for node in leaves if not self._is_stored(node)]:
            self._store(missing)
        reads = {node: self._array(node) for node in leaves}
        sweep, overlaps = layers.sweep(self._label, plan, grid, reads)
        for number, parcel in enumerate(parcels):
            layer, [goal, *_] = layers.item(sweep, number) if parcels[1:] else sweep, parcel
            chunks = chunking.chunks_of(cuts, goal.operands[0].shape)
            if goal.combined is not None:
                self._combine(layer, parcel, chunks)
                continue
            if isinstance(goal.kind, Filter):
                chunks = ((math.nan,) * len(chunks[0]), *chunks[1:])
            self._results[goal] = [layer.as_array(chunks, goal.operands[0].dtype)]
        if self.on_sweep:
            goals = [goal for parcel in parcels for goal in parcel]
            results = [
                (array, self._purposes.get(goal, goal.operands[0])) for goal in goals for array in self._results[goal]
            ]
            self.on_sweep(Swept(parcels, grid, reads, overlaps, results))

    def _combine(self, partials: layers.Layer, goals: Sequence[Goal], chunks: Sequence[Sequence[float]]) -> None:
        axes = goals[0].combined or ()
        kept = [sizes for axis, sizes in enumerate(chunks) if axis not in axes]
        combiners = [goal.kind.combiner for goal in goals if isinstance(goal.kind, Reduce | Scatter)]
        elements = math.prod(map(max, kept)) * sum(math.prod(goal.bins) for goal in goals)
        totals = layers.tree(self._label, partials, axes, combiners, 8 * elements)
        number = 0
        for goal, combiner in zip(goals, combiners, strict=True):
            own = [*kept, *((extent,) for extent in goal.bins)]
            fields = enumerate(combiner.identity, number)
            self._results[goal] = [layers.field(totals, n, len(own)).as_array(own, x.dtype) for n, x in fields]
            number += len(combiner.identity)


def filter_goal(values: Values, rows: Node, mask: Node) -> Goal:
    """rows[mask]. Raises `Misfit`."""
    wide = build.broadcast(by_row(mask, len(rows.shape)), rows.shape)
    return Goal(Filter(), tuple(map(values.admit, (rows, wide))))
