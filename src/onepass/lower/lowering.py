"""A kernel and its schedules, to one routine of tile SSA for each phase."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TypeAlias

from onepass.fusion.plan import Body, Kernel, Layouts, Phase, Sweep, placed
from onepass.fusion.stage import Element, Stage
from onepass.ir.index import Axis, Index
from onepass.ir.nodes import Combiner, Node, Reduce
from onepass.lower import ssa
from onepass.lower.accumulate import BLOCK_STEPS, Accumulator, combined, identity, is_float_sum, lasting_accumulator
from onepass.lower.elements import Elements
from onepass.lower.schedule import SLABS, Schedule
from onepass.lower.scratch import dense_index, flat_array, plan_scratch
from onepass.lower.space import Space
from onepass.lower.ssa import Address, Tile
from onepass.lower.writer import Writer

Scheduler: TypeAlias = Callable[[Kernel, Phase, Layouts], Schedule]


@dataclass(frozen=True, slots=True)
class Launch:
    """A routine, with all that it needs to run."""

    routine: ssa.Routine
    buffers: tuple[Node, ...]
    """The plan's arrays, and flat working space that only this kernel uses."""
    arguments: tuple[int | Node, ...]
    chunks: int
    workers: int


@dataclass(frozen=True, slots=True)
class _Partials:
    """The results of a reduction that spans chunks: for each field, `count` slabs of all its elements."""

    fields: tuple[Node, ...]
    count: int


def lower(kernel: Kernel, layouts: Layouts, scheduler: Scheduler) -> list[Launch]:
    schedule = scheduler(kernel, kernel.main, layouts)
    partials = {}
    for stage in kernel.finish.stages:
        if stage.combiner:
            count = schedule.slabs(stage)
            fields = tuple(flat_array(field.dtype, count * stage.node.size) for field in stage.combiner.identity)
            partials[stage] = _Partials(fields, count)
    launches = [_MainPhase(kernel, kernel.main, layouts, schedule, partials).launch()]
    if partials:
        schedule = scheduler(kernel, kernel.finish, layouts)
        launches.append(_FinishPhase(kernel, kernel.finish, layouts, schedule, partials).launch())
    return launches


def _without_sweeps(body: Body, axes: frozenset[Axis]) -> Iterator[Sweep | Stage]:
    for item in body:
        if not isinstance(item, Sweep):
            yield item
        elif item.axis in axes:
            yield from _without_sweeps(item.body, axes)
        else:
            yield Sweep(item.axis, tuple(_without_sweeps(item.body, axes)))


class _PhaseLowering:
    """Sweeps, maps, and the ways in which a value reaches its users: a register, scratch space or memory."""

    def __init__(
        self, kernel: Kernel, phase: Phase, layouts: Layouts, schedule: Schedule, partials: Mapping[Stage, _Partials]
    ) -> None:
        self.kernel, self.layouts, self.schedule, self.partials = kernel, layouts, schedule, partials
        self.phase = Phase(phase.rows, tuple(_without_sweeps(phase.body, schedule.whole)))
        self.writer = Writer(schedule.index)
        self.elements = Elements(self.writer, self._read)
        self.space = Space(self.writer, schedule, kernel.short, self.elements.lookup)
        self.sweeps = dict(placed(self.phase.body))
        self._computed: dict[Node, Tile] = {}
        self._scratch = plan_scratch(self.sweeps, schedule)
        self._updates: list[ssa.Store] = []

    def launch(self) -> Launch:
        self.body(self.phase.body, 0)
        schedule, arrays = self.schedule, tuple(self.space.buffers)
        scratch = {scratch.array for scratch in self._scratch.values()}
        buffers = tuple(ssa.Buffer(array.dtype, array in scratch) for array in arrays)
        routine = ssa.Routine(buffers, tuple(schedule.tiles.values()), self.writer.body, schedule.warps)
        chunks = math.prod(map(schedule.chunks_along, schedule.chunk))
        return Launch(routine, arrays, tuple(self.space.arguments), chunks, schedule.workers)

    def body(self, body: Body, depth: int) -> None:
        outer_updates, self._updates = self._updates, []
        for item in body:
            if isinstance(item, Sweep):
                self.sweep(item, depth)
            elif item.combiner:
                self.reduction(item, item.combiner)
            else:
                self.deliver(item, self.elements.compute(item.element, item, self.space))
        for store in self._updates:  # Only now has every stage of this step read the old values.
            self.writer.add(store)
        self._updates = outer_updates

    def sweep(self, sweep: Sweep, depth: int) -> None:
        with self.space.loop(sweep.axis):
            self.body(sweep.body, depth + 1)

    def reduction(self, stage: Stage, combiner: Combiner) -> None:
        raise NotImplementedError

    def deliver(self, stage: Stage, value: Tile) -> None:
        space = self.space
        self._computed[stage.node] = value
        if stage.node in self._scratch:
            self.writer.add(ssa.Store(self._scratch_address(stage.node), value, ()))
        if destination := self.kernel.writes.get(stage.node):
            address = space.address(destination.node, self.layouts.address(destination))
            if stage.is_update:
                self._updates.append(ssa.Store(address, value, space.masks(address.axes)))
            else:
                hint = self.schedule.streaming
                streaming = None if hint is None else space.flag(hint, "streaming")
                self.writer.add(ssa.Store(address, value, space.masks(address.axes), streaming))

    def deliver_total(self, stage: Stage, fields: Sequence[Tile]) -> None:
        assert isinstance(stage.node.kind, Reduce)
        self.deliver(stage, fields[stage.node.kind.field])

    def partial_addresses(self, stage: Stage, slab: Tile) -> list[Address]:
        axes = [axis for axis in self.kernel.memory_order if axis in stage.kept]
        index = dense_index(axes, [axis.extent for axis in axes])
        base = self.writer.apply("multiply", slab, self.space.size(stage.node.size, stage))
        lanes = Index.of(SLABS) * stage.node.size
        return [self.space.address(field, index, base, lanes) for field in self.partials[stage].fields]

    def load_all(self, addresses: Iterable[Address], combiner: Combiner) -> list[Tile]:
        pairs = zip(combiner.identity, addresses, strict=True)
        return [self.writer.load_now(field.dtype, address, self.space.masks(address.axes)) for field, address in pairs]

    def neutral_outside(self, axes: Iterable[Axis], combiner: Combiner, values: Sequence[Tile]) -> Sequence[Tile]:
        """The values, with the identity in lanes that lie beyond the end of an axis."""
        writer = self.writer
        if not (masks := self.space.masks(self.space.tile_axes(axes))):
            return values
        pairs = zip(values, identity(writer, combiner), strict=True)
        return [writer.apply("where", writer.all(masks), value, neutral) for value, neutral in pairs]

    def _read(self, element: Element) -> Tile:
        node, space = element.node, self.space
        if node not in self._computed:
            address = space.address(node, self.layouts.address(element))
            masks = (*space.masks(address.axes), *map(space.test, element.bounds_tests()))
            return self.writer.load(node.dtype, address, masks)
        if self._is_lost(node):
            self._recompute(next(stage for stage in self.sweeps if stage.node is node))
        if self.writer.is_visible(self._computed[node]):
            return self._computed[node]
        return self.writer.load_now(node.dtype, self._scratch_address(node), ())

    def _recompute(self, stage: Stage) -> None:
        """With the maps that it reads, which come first: a chain of them may be longer than Python's stack."""
        lost = {stage.node}
        for other in reversed(self.sweeps):
            if other.node in lost:
                lost.update(read.node for read in other.reads if self._is_lost(read.node))
        for other in self.sweeps:
            if other.node in lost:
                self._computed[other.node] = self.elements.compute(other.element, other, self.space)

    def _is_lost(self, node: Node) -> bool:
        """Whether it was computed in a loop that has ended, and not kept."""
        return node in self._computed and node not in self._scratch and not self.writer.is_visible(self._computed[node])

    def _scratch_address(self, node: Node) -> Address:
        writer, scratch = self.writer, self._scratch[node]
        worker = writer.pure(ssa.Coordinate, writer.index, (), "worker")
        base = writer.apply("multiply", worker, self.space.size(scratch.row, node))
        return self.space.address(scratch.array, scratch.index, base, scratch.lanes)


class _MainPhase(_PhaseLowering):
    """Reductions accumulate in registers along their innermost axes, and in partial results along any others."""

    def launch(self) -> Launch:
        self._accumulators: dict[Stage, Accumulator] = {}
        self._blocks: dict[Stage, Accumulator] = {}
        for stage in self.partials:
            if stage.combiner and self._revisits_partials(stage):
                with ExitStack() as loops:
                    for axis in self._path(stage):
                        if axis in stage.kept:
                            loops.enter_context(self.space.loop(axis))
                    self._store_partials(stage, identity(self.writer, stage.combiner))
        return super().launch()

    def sweep(self, sweep: Sweep, depth: int) -> None:
        writer, space = self.writer, self.space
        reductions = [(stage, stage.combiner) for stage, _ in placed(sweep.body) if stage.combiner]
        starting = [(stage, combiner) for stage, combiner in reductions if self._outer_depth(stage) == depth]
        for stage, combiner in starting:
            axes = stage.kept if is_float_sum(combiner) else self._lane_axes(stage)
            self._accumulators[stage] = lasting_accumulator(writer, combiner, space.tile_axes(axes))
        sums = [
            pair
            for pair in reductions
            if pair[0] in sweep.body and is_float_sum(pair[1]) and sweep.axis in pair[0].reduced
        ]
        if sums:
            self._sweep_in_blocks(sweep, depth, sums)
        else:
            super().sweep(sweep, depth)
        for stage, combiner in starting:
            total = self._accumulators[stage].total()
            self._complete(
                stage, combiner, total if is_float_sum(combiner) else self._across_lanes(stage, combiner, total)
            )

    def _sweep_in_blocks(self, sweep: Sweep, depth: int, sums: Sequence[tuple[Stage, Combiner]]) -> None:
        writer, space = self.writer, self.space
        (start, stop), length = space.range(sweep.axis), BLOCK_STEPS * self.schedule.step(sweep.axis)
        with writer.loop(start, stop, length) as (first, _):
            for stage, combiner in sums:
                self._blocks[stage] = Accumulator(writer, combiner, space.tile_axes(self._lane_axes(stage)))
            last = writer.apply("minimum", writer.apply("add", first, writer.constant(length)), stop)
            with space.loop(sweep.axis, (first, last)):
                self.body(sweep.body, depth + 1)
            for stage, combiner in sums:
                self._accumulators[stage].add(self._across_lanes(stage, combiner, self._blocks[stage].total()))

    def reduction(self, stage: Stage, combiner: Combiner) -> None:
        writer, space = self.writer, self.space
        values: Sequence[Tile] = [self.elements.compute(operand, stage, space) for operand in stage.operands]
        values = self.neutral_outside(stage.reduced, combiner, values)
        values = writer.reduce_lanes(combiner, values, space.tile_axes(stage.reduced & self.kernel.short))
        if accumulator := self._blocks.get(stage) or self._accumulators.get(stage):
            accumulator.add(values)
        else:
            self._complete(stage, combiner, self._across_lanes(stage, combiner, values))

    def _complete(self, stage: Stage, combiner: Combiner, total: Sequence[Tile]) -> None:
        if stage not in self.partials:
            if stage not in self._accumulators:  # A sum of negative zeros is zero, as in NumPy.
                total = combined(self.writer, combiner, identity(self.writer, combiner), total)
            self.deliver_total(stage, total)
        elif self._revisits_partials(stage):
            so_far = self.load_all(self.partial_addresses(stage, self._slab(stage)), combiner)
            self._store_partials(stage, combined(self.writer, combiner, so_far, total))
        else:
            self._store_partials(stage, total)

    def _store_partials(self, stage: Stage, fields: Sequence[Tile]) -> None:
        for address, value in zip(self.partial_addresses(stage, self._slab(stage)), fields, strict=True):
            self.writer.add(ssa.Store(address, value, self.space.masks(address.axes)))

    def _slab(self, stage: Stage) -> Tile:
        writer, slab = self.writer, self.writer.constant(0)
        for axis in self.phase.rows:
            if axis in stage.reduced:
                count = self.space.size(self.schedule.chunks_along(axis), (axis, "chunks"))
                slab = writer.apply("add", writer.apply("multiply", slab, count), self.space.chunk_coordinates[axis])
        return slab

    def _path(self, stage: Stage) -> list[Axis]:
        return [sweep.axis for sweep in self.sweeps[stage]]

    def _outer_depth(self, stage: Stage) -> int:
        """How many loops are outside the innermost run of reduced axes."""
        return max((depth for depth, axis in enumerate(self._path(stage), 1) if axis in stage.kept), default=0)

    def _revisits_partials(self, stage: Stage) -> bool:
        return not stage.reduced.isdisjoint(self._path(stage)[: self._outer_depth(stage)])

    def _lane_axes(self, stage: Stage) -> frozenset[Axis]:
        return stage.axes - (stage.reduced & self.kernel.short)

    def _across_lanes(self, stage: Stage, combiner: Combiner, values: Sequence[Tile]) -> Sequence[Tile]:
        return self.writer.reduce_lanes(combiner, values, self.space.tile_axes(stage.reduced - self.kernel.short))


class _FinishPhase(_PhaseLowering):
    """A reduction combines its partial results, in a fixed order."""

    def reduction(self, stage: Stage, combiner: Combiner) -> None:
        writer, space = self.writer, self.space
        total = lasting_accumulator(writer, combiner, space.tile_axes({*stage.kept, SLABS}))
        with space.loop(SLABS, (writer.constant(0), space.size(self.partials[stage].count, (stage, "slabs")))) as slab:
            fields = self.load_all(self.partial_addresses(stage, slab), combiner)
            total.add(self.neutral_outside([SLABS], combiner, fields))
        self.deliver_total(stage, writer.reduce_lanes(combiner, total.total(), space.tile_axes([SLABS])))
