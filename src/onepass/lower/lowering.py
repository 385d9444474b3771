"""A kernel and its schedules, to routines of tile SSA that run one after another.

Most kernels have one, or two if a reduction spans chunks. The rest are rehearsals, which find what each chunk of
a scan or a filter starts from, and chores: bins to fill and combine, and chunks' totals to scan.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Protocol

from onepass.fusion.context import Budget
from onepass.fusion.cuts import offset_rounds
from onepass.fusion.plan import Body, Kernel, Layouts, Phase, Sweep
from onepass.fusion.stage import Stage
from onepass.ir import build
from onepass.ir.index import row_major_strides
from onepass.ir.nodes import Filter, Law, Node, Scan, Scatter
from onepass.lower.bins import Bins, bins_for, combine_copies, fill
from onepass.lower.chores import Chores
from onepass.lower.contests import Contest, Round
from onepass.lower.dots import TileProduct
from onepass.lower.launch import Counted, Launch
from onepass.lower.member import Member
from onepass.lower.partials import Partials
from onepass.lower.phase import PhaseWriter
from onepass.lower.products import Product, SpanningProduct
from onepass.lower.reductions import Finish, Reduction
from onepass.lower.scans import Compaction, Running
from onepass.lower.scatters import Scattering
from onepass.lower.schedule import Schedule
from onepass.lower.scratch import flat_array

Family = tuple[Stage, ...]
"""Stages that take different fields of one combination, which is done once for all of them."""


class Machine(Protocol):
    @property
    def budget(self) -> Budget: ...

    def schedule(self, kernel: Kernel, phase: Phase, layouts: Layouts) -> Schedule: ...


def lower(kernel: Kernel, layouts: Layouts, machine: Machine) -> list[Launch]:
    return list(_KernelLowering(kernel, layouts, machine).launches())


class _KernelLowering:
    def __init__(self, kernel: Kernel, layouts: Layouts, machine: Machine) -> None:
        self._kernel, self._layouts, self._machine = kernel, layouts, machine
        self._schedule = schedule = machine.schedule(kernel, kernel.main, layouts)
        self._chores = Chores(layouts, machine.budget, partial(lower, machine=machine))
        self._families = _families(kernel.main.stages)
        late = [family for family in self._families if family[0] in kernel.finish.stages]
        scatters = [family for family in self._families if isinstance(family[0].node.kind, Scatter)]
        self._partials = {family: Partials(family[0], kernel, self._slabs(family)) for family in late}
        self._bins = {family: bins_for(family[0], schedule, layouts) for family in scatters}
        self._offsets: dict[Family, Partials] = {}
        self._contests: dict[Family, tuple[Bins, Round]] = {}

    def launches(self) -> Iterator[Launch]:
        kernel = self._kernel
        family_of = {stage: family for family in self._families for stage in family}
        for stages in offset_rounds(kernel.main.stages, kernel.main.rows):
            yield from self._find_offsets(list(dict.fromkeys(family_of[stage] for stage in stages)))
        for family, bins in self._bins.items():
            yield from fill(bins, family[0], self._chores)
            if family[0] in self._schedule.contested:
                yield from self._find_winners(family)
        yield self._main()
        if self._partials:
            yield self._finish()
        for family, bins in self._bins.items():
            yield from combine_copies(bins, family, self._chores)

    def _main(self) -> Launch:
        counted = [
            Counted(stage.node, offsets.fields[0], self._slabs(family) - 1)
            for family, offsets in self._offsets.items()
            for stage in family
            if isinstance(stage.node.kind, Filter)
        ]
        phase = PhaseWriter(self._kernel, self._kernel.main.body, self._layouts, self._schedule)
        return replace(phase.launch(self._members(phase, {})), counted=tuple(counted))

    def _finish(self) -> Launch:
        kernel = self._kernel
        schedule = self._machine.schedule(kernel, kernel.finish, self._layouts)
        phase = PhaseWriter(kernel, kernel.finish.body, self._layouts, schedule)
        return phase.launch(Finish(phase, family, partials) for family, partials in self._partials.items())

    def _rehearsal(self, families: Sequence[Family], totals: Mapping[Family, Partials]) -> Launch:
        """The main phase, with only what these need, and none of its stores."""
        kernel, needed = self._kernel, {family[0].node for family in families}
        for stage in reversed(kernel.main.stages):
            if stage.node in needed:
                needed.update(stage.sources)
        body = tuple(_only(kernel.main.body, needed))
        phase = PhaseWriter(kernel, body, self._layouts, self._schedule, stores=False)
        return phase.launch(self._members(phase, totals))

    def _members(self, phase: PhaseWriter, totals: Mapping[Family, Partials]) -> Iterator[Member]:
        """`totals` is for the scans and filters whose chunks are only to leave their totals."""
        for family in self._families:
            stages = [stage for stage in family if stage in phase.sweeps]
            if not stages:
                continue
            kind, partials = stages[0].node.kind, totals.get(family) or self._partials.get(family)
            if family in self._contests:
                yield Contest(phase, stages, self._bins[family], *self._contests[family])
            elif stages[0].is_product and not self._schedule.blocking:
                yield TileProduct(phase, stages)
            elif stages[0].is_product:
                yield SpanningProduct(phase, stages, partials) if partials else Product(phase, stages)
            elif isinstance(kind, Scatter):
                yield Scattering(phase, stages, self._bins[family])
            elif isinstance(kind, Filter):
                yield Compaction(phase, stages, partials, self._offsets.get(family))
            elif self._is_only_summed(stages[0], is_rehearsed=family in totals):
                yield Reduction(phase, stages, partials)
            else:
                yield Running(phase, stages, partials, self._offsets.get(family))

    def _is_only_summed(self, stage: Stage, is_rehearsed: bool) -> bool:
        """Whether only its total is wanted, and may be found in any order."""
        kind = stage.node.kind
        if isinstance(kind, Scan):
            return is_rehearsed and kind.combiner.law is Law.COMMUTATIVE and not self._schedule.offsets_in_order
        return not stage.ordered

    def _find_offsets(self, families: Sequence[Family]) -> Iterator[Launch]:
        """Each chunk's totals, and then their running totals in the same place."""
        # The spare slab keeps the scan of totals from ever being of one element, which would be other code.
        totals = {family: Partials(family[0], self._kernel, self._slabs(family) + 1) for family in families}
        is_counting = any(isinstance(family[0].node.kind, Filter) for family in families)
        yield _run_if(is_counting or self._slabs(families[0]) > 1, self._rehearsal(families, totals))
        # Any other order could round an offset to less than the last value before it.
        law = Law.SEQUENTIAL if self._schedule.offsets_in_order else Law.ASSOCIATIVE
        for family, partials in totals.items():
            assert family[0].combiner
            combiner, shape = replace(family[0].combiner, law=law), (partials.slabs, partials.slab_size)
            tables = [self._chores.view(field, shape, row_major_strides(shape)) for field in partials.fields]
            scans = {table: build.scan(combiner, tables, 0, field) for field, table in enumerate(tables)}
            for launch in self._chores.assign(scans):
                yield _run_if(self._slabs(family) > 1, launch)
        self._offsets |= totals

    def _find_winners(self, family: Family) -> Iterator[Launch]:
        """The rounds of a contest but for the last, which is the main phase."""
        node = family[0].node
        winners = Bins((flat_array(self._schedule.index, node.size),), row_major_strides(node.shape))
        for turn in (Round.CLEAR, Round.BID):
            self._contests[family] = winners, turn
            yield self._rehearsal([family], {})
        self._contests[family] = winners, Round.STORE

    def _slabs(self, family: Family) -> int:
        return self._schedule.slabs(family[0])


def _run_if(is_needed: bool, launch: Launch) -> Launch:
    return launch if is_needed else replace(launch, chunks=0)


def _families(stages: Iterable[Stage]) -> list[Family]:
    families: dict[object, list[Stage]] = {}
    for stage in stages:
        if stage.combiner:
            key = type(stage.node.kind), stage.combiner, stage.node.inputs, stage.operands, stage.along
            families.setdefault(key, []).append(stage)
    return [tuple(family) for family in families.values()]


def _only(body: Body, nodes: Collection[Node]) -> Iterator[Sweep | Stage]:
    for item in body:
        if isinstance(item, Sweep):
            if inner := tuple(_only(item.body, nodes)):
                yield Sweep(item.axis, inner)
        elif item.node in nodes:
            yield item
