"""Totals that wait in memory: one slab for each chunk along the axes that a stage combines along."""

from collections.abc import Sequence

from onepass.fusion.plan import Kernel
from onepass.fusion.stage import Stage
from onepass.ir.index import Index, volume
from onepass.lower import ssa
from onepass.lower.accumulate import identity
from onepass.lower.member import Member
from onepass.lower.schedule import SLABS
from onepass.lower.scratch import dense_index, flat_array
from onepass.lower.ssa import Address, Tile


class Partials:
    def __init__(self, stage: Stage, kernel: Kernel, slabs: int) -> None:
        assert stage.combiner
        self.slabs, self.slab_size = slabs, volume(stage.beside)
        self.fields = [flat_array(field.dtype, slabs * self.slab_size) for field in stage.combiner.identity]
        self.axes = [axis for axis in kernel.memory_order if axis in stage.beside]
        self._index = dense_index(self.axes, [axis.extent for axis in self.axes])

    def load(self, member: Member, slab: Tile, *masks: Tile) -> list[Tile]:
        pairs = zip(self.fields, self._addresses(member, slab), strict=True)
        return [member.writer.load_now(x.dtype, at, (*member.space.masks(at.axes), *masks)) for x, at in pairs]

    def store(self, member: Member, values: Sequence[Tile]) -> None:
        for address, value in zip(self._addresses(member, own_slab(member)), values, strict=True):
            member.writer.add(ssa.Store(address, value, member.space.masks(address.axes)))

    def clear(self, member: Member) -> None:
        """Set this chunk's totals to the identity."""
        inner = [axis for axis in self.axes if axis not in member.path]
        whole = member.phase.schedule.whole
        looped = [axis for axis in (*member.path, *inner) if axis in member.stage.beside - member.phase.kernel.short]
        with member.space.loops({axis: member.space.range(axis) for axis in looped if axis not in whole}):
            self.store(member, identity(member.writer, member.combiner))

    def _addresses(self, member: Member, slab: Tile) -> list[Address]:
        base = member.writer.apply("multiply", slab, member.space.size(self.slab_size, self))
        lanes = Index.of(SLABS) * self.slab_size
        return [member.space.address(field, self._index, base, lanes) for field in self.fields]


def own_slab(member: Member) -> Tile:
    writer, space, schedule = member.writer, member.space, member.phase.schedule
    slab = writer.constant(0)
    for axis in schedule.chunk:
        if axis in member.stage.along:
            count = space.size(schedule.chunks_along(axis), (axis, "chunks"))
            slab = writer.apply("add", writer.apply("multiply", slab, count), space.chunk_coordinates[axis])
    return slab


def revisits(member: Member) -> bool:
    """Whether a loop that it combines along is outside one that it does not, so that its totals live in memory."""
    return not member.stage.along.isdisjoint(member.path[: member.depth])
