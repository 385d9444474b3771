"""A kernel and its schedules, to routines of tile SSA that run one after another.

Most kernels have one, or two if a reduction spans chunks. The rest is setting up and combining: bins to fill, and
chunks' totals to scan. Each such chore is a small graph, and goes through the planner like any other.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Protocol

from onepass.fusion.context import Budget
from onepass.fusion.plan import Body, Kernel, Layouts, Phase, Sweep
from onepass.fusion.planner import plan
from onepass.fusion.stage import Stage, initial_bins
from onepass.ir import build, combiners
from onepass.ir.graph import Graph, Update, ancestry
from onepass.ir.index import row_major_strides
from onepass.ir.nodes import Filter, Input, Law, Node, Reduce, Scan, Scatter, Shape
from onepass.lower.contests import Contest, Round
from onepass.lower.partials import Partials
from onepass.lower.phase import Counted, Launch, Member, PhaseWriter
from onepass.lower.reductions import Finish, Reduction
from onepass.lower.scans import Compaction, Running
from onepass.lower.scatters import Bins, Scattering
from onepass.lower.schedule import FEW_BINS, Schedule
from onepass.lower.scratch import flat_array
from onepass.lower.ssa import LOCKS

FEWEST_COPIES = 8
"""Of a few private bins. With fewer, the code that combines them would change with the size of the input."""
COPIES_OF_FEW_BINS = 4
BINS_ALIGNMENT = 16
"""In elements. It keeps two threads' bins off one cache line."""

Family = tuple[Stage, ...]


class Machine(Protocol):
    @property
    def budget(self) -> Budget: ...

    def schedule(self, kernel: Kernel, phase: Phase, layouts: Layouts) -> Schedule: ...


def lower(kernel: Kernel, layouts: Layouts, machine: Machine) -> list[Launch]:
    return list(_KernelLowering(kernel, layouts, machine).launches())


class _KernelLowering:
    def __init__(self, kernel: Kernel, layouts: Layouts, machine: Machine) -> None:
        self._kernel, self._layouts, self._machine = kernel, layouts, machine
        self._schedule = machine.schedule(kernel, kernel.main, layouts)
        self._families = _families(kernel.main.stages)
        self._late = [family for family in self._families if family[0] in kernel.finish.stages]
        self._partials = {family: Partials(family[0], kernel, self._slabs(family)) for family in self._late}
        self._offsets: dict[Family, Partials] = {}
        self._bins: dict[Family, Bins] = {}
        self._contests: dict[Family, tuple[Bins, Round]] = {}
        self._aliases: dict[Node, Node] = {}

    def launches(self) -> Iterator[Launch]:
        kernel = self._kernel
        scatters = [family for family in self._families if isinstance(family[0].node.kind, Scatter)]
        for families in self._families_that_need_offsets():
            yield from self._find_offsets(families)
        for family in scatters:
            yield from self._prepare_bins(family)
            yield from self._prepare_for_races(family)
        counted = [
            Counted(stage.node, offsets.fields[0], self._slabs(family) - 1)
            for family, offsets in self._offsets.items()
            for stage in family
            if isinstance(stage.node.kind, Filter)
        ]
        phase = PhaseWriter(kernel, kernel.main.body, self._layouts, self._schedule)
        yield replace(phase.launch(self._members(phase, {})), counted=tuple(counted))
        if self._late:
            schedule = self._machine.schedule(kernel, kernel.finish, self._layouts)
            phase = PhaseWriter(kernel, kernel.finish.body, self._layouts, schedule)
            yield phase.launch(Finish(phase, family, self._partials[family]) for family in self._late)
        for family in scatters:
            yield from self._combine_bins(family)

    def _slabs(self, family: Family) -> int:
        return self._schedule.slabs(family[0])

    def _members(self, phase: PhaseWriter, totals: Mapping[Family, Partials]) -> Iterator[Member]:
        for family in self._families:
            if not (stages := [stage for stage in family if stage in phase.sweeps]):
                continue
            kind, partials = stages[0].node.kind, totals.get(family) or self._partials.get(family)
            if family in self._contests:
                yield Contest(phase, stages, self._bins[family], *self._contests[family])
            elif isinstance(kind, Scatter):
                yield Scattering(phase, stages, self._bins[family])
            elif (isinstance(kind, Reduce) and not stages[0].ordered) or (family in totals and self._is_sum(family)):
                yield Reduction(phase, stages, partials)
            else:
                member = Compaction if isinstance(kind, Filter) else Running
                yield member(phase, stages, partials, self._offsets.get(family))

    # Scans and filters across chunks

    def _families_that_need_offsets(self) -> list[list[Family]]:
        """In rounds: a scan of a scan can find its totals only when the first has its offsets."""
        families = {stage: family for family in self._families for stage in family}
        rounds: dict[int, dict[Family, None]] = {}
        ready: dict[Node, int] = {}
        for stage in self._kernel.main.stages:
            ready[stage.node] = max((ready.get(node, 0) for node in stage.sources), default=0)
            is_cut = not stage.along.isdisjoint(self._kernel.main.rows)
            if isinstance(stage.node.kind, Filter) or (is_cut and not isinstance(stage.node.kind, Reduce | Scatter)):
                rounds.setdefault(ready[stage.node], {})[families[stage]] = None
                ready[stage.node] += 1
        return [list(rounds[number]) for number in sorted(rounds)]

    def _is_sum(self, family: Family) -> bool:
        """Whether a scan's totals may be found as a reduction finds them."""
        kind = family[0].node.kind
        return isinstance(kind, Scan) and kind.combiner.law is Law.COMMUTATIVE and not self._schedule.offsets_in_order

    def _rehearsal(self, families: Sequence[Family], totals: Mapping[Family, Partials]) -> Launch:
        """The main phase, with only what these need, and none of its stores."""
        kernel, needed = self._kernel, {family[0].node for family in families}
        for stage in reversed(kernel.main.stages):
            if stage.node in needed:
                needed.update(stage.sources)
        body = tuple(_only(kernel.main.body, needed))
        phase = PhaseWriter(kernel, body, self._layouts, self._schedule, stores=False)
        return phase.launch(self._members(phase, totals))

    def _find_offsets(self, families: Sequence[Family]) -> Iterator[Launch]:
        # The spare slab keeps the scan of totals from ever being of one element, which would be other code.
        totals = {family: Partials(family[0], self._kernel, self._slabs(family) + 1) for family in families}
        first = self._rehearsal(families, totals)
        is_cut = self._slabs(families[0]) > 1
        is_counting = any(isinstance(family[0].node.kind, Filter) for family in families)
        yield first if is_cut or is_counting else replace(first, chunks=0)
        for family, partials in totals.items():
            assert family[0].combiner
            # Any other order could round an offset to less than the last value before it.
            law = Law.SEQUENTIAL if self._schedule.offsets_in_order else Law.ASSOCIATIVE
            combiner = replace(family[0].combiner, law=law)
            tables = [self._alias(field, (partials.slabs, partials.slab_size)) for field in partials.fields]
            scans = {table: build.scan(combiner, tables, 0, field) for field, table in enumerate(tables)}
            yield from (x if self._slabs(family) > 1 else replace(x, chunks=0) for x in self._chore(scans))
        self._offsets |= totals

    # Scatters

    def _prepare_bins(self, family: Family) -> Iterator[Launch]:
        stage, node = family[0], family[0].node
        assert stage.combiner
        if stage not in self._schedule.private_bins and stage not in self._schedule.shared_bins:
            destination = stage.destination.node
            self._bins[family] = Bins((destination,), self._layouts.strides(destination))
            if not stage.is_update:
                yield from self._chore({self._in_memory(destination): self._initial_bins(stage)[0]})
            return
        copies = COPIES_OF_FEW_BINS if node.size <= FEW_BINS else 1
        count = max(self._slabs(family) * copies, FEWEST_COPIES if node.size <= FEW_BINS else 1)
        count = self._schedule.shared_bins.get(stage, count)
        stride = -(-node.size // BINS_ALIGNMENT) * BINS_ALIGNMENT
        arrays = tuple(flat_array(field.dtype, count * stride) for field in stage.combiner.identity)
        self._bins[family] = Bins(arrays, row_major_strides(node.shape), copies, stride)
        pairs = zip(arrays, stage.combiner.identity, strict=True)
        yield from self._chore({array: build.broadcast(neutral, array.shape) for array, neutral in pairs})

    def _prepare_for_races(self, family: Family) -> Iterator[Launch]:
        stage = family[0]
        if stage in self._schedule.locked:
            zeros = build.broadcast(build.literal(0, "int32"), (LOCKS,))
            locks = flat_array(zeros.dtype, LOCKS)
            self._bins[family] = replace(self._bins[family], locks=locks)
            yield from self._chore({locks: zeros})
        if stage in self._schedule.contested:
            winners = Bins((flat_array(self._schedule.index, stage.node.size),), row_major_strides(stage.node.shape))
            for turn in Round:
                self._contests[family] = winners, turn
                if turn is not Round.STORE:
                    yield self._rehearsal([family], {})

    def _combine_bins(self, family: Family) -> Iterator[Launch]:
        bins, node, combiner = self._bins[family], family[0].node, family[0].combiner
        if not bins.copies or not combiner:
            return
        shape, strides = (bins.arrays[0].size // bins.copy_stride, *node.shape), (bins.copy_stride, *bins.strides)
        tables = [self._alias(array, shape, strides) for array in bins.arrays]
        totals = [build.reduce(combiner, tables, [0], field) for field in range(len(tables))]
        fields = combiners.combine_nodes(combiner, self._initial_bins(family[0]), totals)
        chosen = {stage.destination.node: stage.node.kind for stage in family}
        values = {array: fields[kind.field] for array, kind in chosen.items() if isinstance(kind, Scatter)}
        yield from self._chore({self._in_memory(array): build.broadcast(x, node.shape) for array, x in values.items()})

    def _initial_bins(self, stage: Stage) -> list[Node]:
        stored = {array: self._in_memory(array) for array in initial_bins(stage.node)}
        bins = build.scatter_parts(stage.node)[0]
        return [stored.get(x) or replace(x, inputs=tuple(stored.get(y, y) for y in x.inputs)) for x in bins]

    # Chores

    def _in_memory(self, node: Node) -> Node:
        return node if isinstance(node.kind, Input) else self._alias(node, node.shape, self._layouts.strides(node))

    def _alias(self, array: Node, shape: Shape, strides: Sequence[int] | None = None) -> Node:
        """An input of a chore that stands for one of the kernel's arrays."""
        alias = build.array(array.dtype, shape, row_major_strides(shape) if strides is None else strides)
        self._aliases[alias] = array
        return alias

    def _chore(self, values: Mapping[Node, Node]) -> Iterator[Launch]:
        inputs = tuple(node for node in ancestry([*values, *values.values()]) if isinstance(node.kind, Input))
        budget = replace(self._machine.budget, cuts_scans=False)  # Or its totals would need a chore of their own.
        chore = plan(Graph(inputs, (), tuple(Update(*pair) for pair in values.items())), budget)
        for launch in (x for kernel in chore.kernels for x in lower(kernel, chore.layouts, self._machine)):
            yield replace(launch, buffers=tuple(self._aliases.get(array, array) for array in launch.buffers))


def _families(stages: Iterable[Stage]) -> list[Family]:
    families: dict[object, list[Stage]] = {}
    for stage in stages:
        if stage.combiner:
            key = type(stage.node.kind), stage.combiner, stage.node.inputs, stage.operands, stage.along
            families.setdefault(key, []).append(stage)
    return [tuple(family) for family in families.values()]


def _only(body: Body, nodes: Collection[Node]) -> Iterator[Sweep | Stage]:
    for item in body:
        if isinstance(item, Stage):
            yield from [item] if item.node in nodes else []
        elif inner := tuple(_only(item.body, nodes)):
            yield Sweep(item.axis, inner)
