"""Stages that carry a state through their elements in order: scans, folds, filters, and reductions that do not commute.

If chunks cut the order, an earlier phase finds each chunk's total, and the running totals of those are the offsets.
A chunk scans from the identity both times, so its last value is exactly the next chunk's offset.
"""

from collections.abc import Sequence

from onepass.fusion.stage import Stage
from onepass.ir.index import ZERO
from onepass.ir.nodes import Reduce
from onepass.lower import ssa
from onepass.lower.accumulate import Accumulator, combined
from onepass.lower.member import Host, Member, neutral_unless
from onepass.lower.partials import Partials, own_slab, revisits
from onepass.lower.ssa import Tile


class Running(Member):
    def __init__(self, phase: Host, stages: Sequence[Stage], totals: Partials | None, offsets: Partials | None) -> None:
        """The chunk leaves its last state in `totals`, and starts after the previous chunk's slab of `offsets`."""
        super().__init__(phase, stages)
        self._totals, self._offsets = totals, offsets
        if revisits(self) and not totals:
            self._totals = Partials(self.stage, phase.kernel, phase.schedule.slabs(self.stage))
        self._lane_axis = next(iter(self.space.tile_axes(self.stage.along)), None)

    def start_chunk(self) -> None:
        if self._totals and revisits(self):
            self._totals.clear(self)

    def start(self) -> None:
        writer, slab = self.writer, own_slab(self)
        so_far = self._totals.load(self, slab) if self._totals and revisits(self) else ()
        self._state = Accumulator(writer, self.combiner, self.space.tile_axes(self.stage.beside), so_far)
        if self._offsets:
            is_later = writer.apply("greater", slab, writer.constant(0))
            before = self._offsets.load(self, writer.apply("subtract", slab, writer.constant(1)), is_later)
            self._offset = neutral_unless(writer, [is_later], self.combiner, before)

    def step(self) -> None:
        writer, combiner, axis = self.writer, self.combiner, self._lane_axis
        values: Sequence[Tile] = self.operands()
        if axis is not None:
            values = writer.scan_lanes(combiner, self.neutral_outside(self.stage.along, values), axis)
        values = combined(writer, combiner, self._state.total(), values)
        state = values[: len(combiner.identity)]
        self._state.set(state if axis is None else [writer.last_lane(field, axis) for field in state])
        if not isinstance(self.stage.node.kind, Reduce):
            self.deliver(combined(writer, combiner, self._offset, values) if self._offsets else values)

    def end(self) -> None:
        if self._totals:
            self._totals.store(self, self._state.total())
        elif isinstance(self.stage.node.kind, Reduce):
            self.deliver(self._state.total())


class Compaction(Running):
    """A filter's state is how many elements it has kept. Without offsets it only counts."""

    def step(self) -> None:
        writer, space, (values, mask) = self.writer, self.space, self.stage.operands
        looped = self.stage.along - self.phase.kernel.short
        keep = writer.all([self.phase.compute(mask, self.stage), *space.masks(space.tile_axes(looped))])
        row = next(((space.tile_axis[axis], axis.extent) for axis in self.stage.along - looped), None)
        for stage in self.stages if self._offsets else ():
            start = writer.cast(writer.apply("add", self._offset[0], self._state.total()[0]), writer.index)
            value = self.phase.compute(values, stage)
            writer.add(ssa.Compress(space.address(stage.node, ZERO, start), value, keep, row))
        count = writer.pure(ssa.CountLanes, self.combiner.identity[0].dtype, (), keep)
        self._state.add([writer.apply("multiply", count, writer.constant(row[1], count.dtype)) if row else count])
