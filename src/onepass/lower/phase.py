"""Lowers one phase: its sweeps, its maps, and the ways in which a value reaches its users."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from onepass.fusion.element import Element, ragged_bounds
from onepass.fusion.plan import Body, Kernel, Layouts, Sweep, placed
from onepass.fusion.stage import Stage
from onepass.fusion.updates import assignment_masks
from onepass.ir.index import Axis
from onepass.ir.nodes import Node
from onepass.lower import ssa
from onepass.lower.accumulate import BLOCK_STEPS
from onepass.lower.crossings import Crossings
from onepass.lower.dots import TileProduct
from onepass.lower.elements import Elements
from onepass.lower.launch import Launch
from onepass.lower.member import Member, Stand
from onepass.lower.prefetch import gathered_ahead, leading_reads
from onepass.lower.schedule import Schedule
from onepass.lower.scratch import Scratch, plan_scratch
from onepass.lower.space import Space
from onepass.lower.ssa import Address, Tile, TileAxis
from onepass.lower.streaming import fills_lines, streamed_row
from onepass.lower.writer import Writer


class PhaseWriter:
    def __init__(self, kernel: Kernel, body: Body, layouts: Layouts, schedule: Schedule, stores: bool = True) -> None:
        self.kernel, self.layouts, self.schedule = kernel, layouts, schedule
        self.writer = Writer(schedule.index)
        self._elements = Elements(self.writer, self._read)
        self.space = Space(self.writer, schedule, kernel.short, self._elements.lookup)
        self._body = tuple(_without_sweeps(_interchanged(body, schedule.outermost), schedule.whole))
        self.sweeps = dict(placed(self._body))
        self._members: dict[Stage, Member] = {}
        self._computed: dict[Node, Tile] = {}
        self._scratch = plan_scratch(self.sweeps, schedule)
        self._writes = {x: kernel.writes[x.node] for x in self.sweeps if stores and x.node in kernel.writes}
        self._leading = leading_reads(kernel, layouts) if schedule.ahead else set()
        self._updates: list[ssa.Store] = []
        self.panels: dict[Element | Stage, Stand] = {}
        """What stands in for memory in the open loops: for an element that is read, or a stage that is stored."""

    def launch(self, members: Iterable[Member]) -> Launch:
        self._members = {member.stage: member for member in members}
        for member in self._members.values():
            member.start_chunk()
        self._write_body(self._body, 0)
        schedule, arrays = self.schedule, tuple(self.space.buffers)
        buffers = tuple(ssa.Buffer(array.dtype, array in self.space.scratch) for array in arrays)
        routine = ssa.Routine(buffers, tuple(self.space.tiles), self.writer.body, schedule.warps)
        chunks = math.prod(map(schedule.chunks_along, schedule.chunk))
        return Launch(routine, arrays, tuple(self.space.arguments), chunks, schedule.workers)

    def compute(self, element: Element, stage: Stage) -> Tile:
        return self._elements.compute(element, stage, self.space)

    def load(self, element: Element) -> Tile:
        space = self.space
        address = space.address(element.node, self.layouts.address(element))
        if element in self._leading:
            address = replace(address, ahead=self.schedule.ahead)
        masks = (*space.masks(address.axes), *map(space.test, element.bounds_tests()))
        return self.writer.load(element.node.dtype, address, masks)

    @contextmanager
    def retiled(self, tiles: Mapping[Axis, TileAxis | None]) -> Iterator[None]:
        with self.space.retiled(tiles), self._elements.forgotten():
            yield

    @contextmanager
    def at(self, place: Mapping[Axis, Tile]) -> Iterator[None]:
        with self.space.at(place), self._elements.forgotten():
            yield

    def deliver(self, stage: Stage, value: Tile) -> None:
        """Hand a value to its users: in a register, through scratch space, or through memory."""
        space = self.space
        self._computed[stage.node] = value
        if stage.node in self._scratch:
            address = self._scratch_address(stage.node)
            self.writer.add(ssa.Store(address, value, self._ends(stage.node, address)))
        if stage in self.panels:
            self.panels[stage].store(value)
        elif destination := self._writes.get(stage):
            address = space.address(destination.node, self.layouts.address(destination))
            if stage.is_update:
                self._updates.append(ssa.Store(address, value, space.masks(address.axes) + self._assigned(stage)))
            else:
                hint = self.schedule.streaming
                streaming = None if hint is None else space.flag(hint and fills_lines(destination, self.layouts), stage)
                self.writer.add(ssa.Store(address, value, space.masks(address.axes), streaming))

    def _assigned(self, update: Stage) -> tuple[Tile, ...]:
        """Which elements an update assigns to. Writing back the others could undo another thread's work."""
        conditions = [self.compute(condition, update) for condition in assignment_masks(update, self.layouts)]
        return (functools.reduce(functools.partial(self.writer.apply, "bitwise_or"), conditions),) if conditions else ()

    def _write_body(self, body: Body, depth: int) -> None:
        outer_updates, outer_panels, self._updates = self._updates, dict(self.panels), []
        for stage, _ in placed(body):
            if stage in self._members and self._members[stage].depth == depth:
                self._members[stage].prepare()
        for item in body:
            members = [self._members[stage] for stage, _ in placed((item,)) if stage in self._members]
            starting = [member for member in members if member.depth == depth]
            for member in starting:
                member.start()
            if isinstance(item, Sweep):
                self._write_sweep(item, depth, members)
            elif members:
                members[0].step()
            elif not item.combiner:
                self.deliver(item, self.compute(item.element, item))
            for member in starting:
                member.end()
        for store in self._updates:  # Only now has every stage of this step read the old values.
            self.writer.add(store)
        self._updates, self.panels = outer_updates, outer_panels

    def _write_sweep(self, sweep: Sweep, depth: int, members: Sequence[Member]) -> None:
        space, blocking = self.space, self.schedule.blocking
        blocked = [member for member in members if member.works_in_blocks and member.stage in sweep.body]
        crossings = Crossings(self, sweep, self._writes)
        if not blocked and not crossings:
            with space.loop(sweep.axis, self._ragged_range(sweep.axis), streamed_row(self, sweep)):
                if self.schedule.prefetch and sweep.axis not in space.tile_axis:
                    self._prefetch(sweep)
                self._write_body(sweep.body, depth + 1)
            return
        length = (blocking.length if blocking else BLOCK_STEPS) * space.step(sweep.axis)
        with space.blocks(sweep.axis, length) as block:
            for member in blocked:
                member.start_block(block)
            crossings.start_block(block)
            with space.loop(sweep.axis, block, streamed_row(self, sweep)):
                self._write_body(sweep.body, depth + 1)
            crossings.end_block(block)
            for member in blocked:
                member.end_block()

    def _ragged_range(self, axis: Axis) -> tuple[Tile, Tile] | None:
        if not axis.row:
            return None
        start, stop = (self.space.clamped(self._read(bound), axis.extent, axis) for bound in ragged_bounds(axis))
        return start, stop

    def _prefetch(self, sweep: Sweep) -> None:
        asked: set[Address] = set()
        for stage, index, row in gathered_ahead(sweep, self.schedule.prefetch):
            self.compute(index, stage)
            if (address := self.space.address(row.node, self.layouts.address(row))) not in asked:
                asked.add(address)
                self.writer.add(ssa.Prefetch(address))

    def _read(self, element: Element) -> Tile:
        node = element.node
        if element in self.panels:
            return self.panels[element].load()
        if node not in self._computed:
            return self.load(element)
        if self._is_lost(node):
            self._recompute(next(stage for stage in self.sweeps if stage.node is node))
        if self.writer.is_visible(self._computed[node]):
            return self._computed[node]
        address = self._scratch_address(node)
        return self.writer.load_now(node.dtype, address, self._ends(node, address))

    def _recompute(self, stage: Stage) -> None:
        """With the maps that it reads, which come first: a chain of them may be longer than Python's stack."""
        lost = {stage.node}
        for other in reversed(self.sweeps):
            if other.node in lost and not other.is_product:  # A product reads in loops of its own.
                lost.update(read.node for read in other.reads if self._is_lost(read.node))
        for other in self.sweeps:
            if other.node in lost and not other.is_product:
                self._computed[other.node] = self.compute(other.element, other)
            elif other.node in lost:
                with self.at({}):  # Its terms may be its reader's columns, as in (x @ w) @ w.T.
                    self._computed[other.node] = TileProduct(self, [other]).total()

    def _is_lost(self, node: Node) -> bool:
        """Whether it was computed in a loop that has ended, and not kept."""
        return node in self._computed and node not in self._scratch and not self.writer.is_visible(self._computed[node])

    def _ends(self, node: Node, address: Address) -> tuple[Tile, ...]:
        """Scratch space is padded to the schedule's own tiles, but for ragged rows, which lie end to end."""
        padded = len(self.schedule.tiles) if self._scratch[node].row else 0
        return self.space.masks(axis for axis in address.axes if axis >= padded)

    def _scratch_address(self, node: Node) -> Address:
        scratch = self._scratch[node]
        base = self._ragged_base(scratch) if scratch.ragged else self.space.own_row(scratch.array, scratch.row)
        return self.space.address(scratch.array, scratch.index, base, scratch.lanes)

    def _ragged_base(self, scratch: Scratch) -> Tile:
        assert scratch.ragged
        apply, space, (axis, longest) = self.writer.apply, self.space, scratch.ragged
        start, stop = self._ragged_range(axis) or space.range(axis)
        is_short = apply("less_equal", apply("subtract", stop, start), space.size(longest, (scratch.array, "longest")))
        own = apply("subtract", space.own_row(scratch.array, longest), start)
        shared = space.size(self.schedule.workers * longest, (scratch.array, "shared"))
        width = space.size(scratch.index.coefficient(axis), (scratch.array, "width"))
        return apply("multiply", apply("where", is_short, own, shared), width)


def _interchanged(body: Body, outermost: Sequence[Axis]) -> Body:
    for _ in outermost:
        [sweep] = body
        assert isinstance(sweep, Sweep)
        body = sweep.body
    for axis in reversed(outermost):
        body = (Sweep(axis, body),)
    return body


def _without_sweeps(body: Body, axes: frozenset[Axis]) -> Iterator[Sweep | Stage]:
    for item in body:
        if not isinstance(item, Sweep):
            yield item
        elif item.axis in axes:
            yield from _without_sweeps(item.body, axes)
        else:
            yield Sweep(item.axis, tuple(_without_sweeps(item.body, axes)))
