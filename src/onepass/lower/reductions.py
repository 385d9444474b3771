"""Commutative reductions. They accumulate lane by lane along their innermost axes, and in memory along any others."""

from collections.abc import Sequence

from onepass.fusion.stage import Stage
from onepass.lower.accumulate import Accumulator, combined, identity, is_float_sum, lasting_accumulator
from onepass.lower.member import Host, Member
from onepass.lower.partials import Partials, own_slab, revisits
from onepass.lower.schedule import SLABS
from onepass.lower.space import Bounds
from onepass.lower.ssa import Tile


class Reduction(Member):
    def __init__(self, phase: Host, stages: Sequence[Stage], partials: Partials | None) -> None:
        super().__init__(phase, stages)
        self._partials = partials
        self._has_loops = self.depth < len(self.path)
        self._unrolled = self.stage.along & phase.kernel.short
        self.works_in_blocks = self._has_loops and is_float_sum(self.combiner) and not self.stage.ragged

    def start_chunk(self) -> None:
        if self._partials and revisits(self):
            self._partials.clear(self)

    def start(self) -> None:
        if self.works_in_blocks:
            self._sum = lasting_accumulator(self.writer, self.combiner, self.space.tile_axes(self.stage.beside))
        elif self._has_loops:
            self._start_lanes()

    def start_block(self, block: Bounds) -> None:
        self._start_lanes()

    def _start_lanes(self) -> None:
        self._lanes = Accumulator(self.writer, self.combiner, self.space.tile_axes(self.stage.axes - self._unrolled))

    def step(self) -> None:
        values = self.neutral_outside(self.stage.along, self.operands())
        values = self.writer.reduce_lanes(self.combiner, values, self.space.tile_axes(self._unrolled))
        if self._has_loops:
            self._lanes.add(values)
        else:
            self._complete(self._across_lanes(values))

    def end_block(self) -> None:
        self._sum.add(self._across_lanes(self._lanes.total()))

    def end(self) -> None:
        if self._has_loops:
            self._complete(self._sum.total() if self.works_in_blocks else self._across_lanes(self._lanes.total()))

    def _across_lanes(self, values: Sequence[Tile]) -> Sequence[Tile]:
        return self.writer.reduce_lanes(self.combiner, values, self.space.tile_axes(self.stage.along - self._unrolled))

    def _complete(self, total: Sequence[Tile]) -> None:
        writer, combiner, partials = self.writer, self.combiner, self._partials
        if partials and revisits(self):
            partials.store(self, combined(writer, combiner, partials.load(self, own_slab(self)), total))
        elif partials:
            partials.store(self, total)
        else:  # Starting from the identity makes a sum of negative zeros zero, as in NumPy.
            self.deliver(total if self._has_loops else combined(writer, combiner, identity(writer, combiner), total))


class Finish(Member):
    """Combines a reduction's partial results, in a fixed order."""

    def __init__(self, phase: Host, stages: Sequence[Stage], partials: Partials) -> None:
        super().__init__(phase, stages)
        self._partials = partials

    def step(self) -> None:
        writer, space, partials = self.writer, self.space, self._partials
        in_order = space.tile_axes([SLABS] if self.stage.ordered else [])
        apart = [] if in_order else [SLABS]
        total = lasting_accumulator(writer, self.combiner, space.tile_axes({*self.stage.beside, *apart}))
        with space.loop(SLABS, (writer.constant(0), space.size(partials.slabs, (partials, "slabs")))) as slab:
            values = self.neutral_outside([SLABS], partials.load(self, slab))
            for axis in in_order:
                values = [writer.last_lane(field, axis) for field in writer.scan_lanes(self.combiner, values, axis)]
            total.add(values)
        self.deliver(writer.reduce_lanes(self.combiner, total.total(), space.tile_axes(apart)))
