"""Scatters: straight into their destination, or into bins of each chunk's own that are combined afterwards."""

from collections.abc import Sequence

import numpy as np

from onepass.fusion.stage import Stage
from onepass.ir.index import ZERO, Index, flatten
from onepass.ir.nodes import Scatter
from onepass.lower import ssa
from onepass.lower.bins import Bins
from onepass.lower.member import Host, Member
from onepass.lower.partials import own_slab
from onepass.lower.ssa import Tile

UNSIGNED = np.dtype(np.uint64)


class Scattering(Member):
    def __init__(self, phase: Host, stages: Sequence[Stage], bins: Bins) -> None:
        super().__init__(phase, stages)
        self._bins = bins

    def step(self) -> None:
        space, fields, operands = self.space, len(self._bins.arrays), self.operands()
        addresses, masks = self.locate(self._bins, operands[fields:])
        axes = tuple(space.tile_axes(self.stage.axes))
        locks = space.buffers.setdefault(self._bins.locks, len(space.buffers)) if self._bins.locks else None
        self.writer.add(ssa.Scatter(addresses, self.combiner, tuple(operands[:fields]), masks, axes, locks))

    def locate(self, bins: Bins, indices: Sequence[Tile]) -> tuple[tuple[ssa.Address, ...], tuple[Tile, ...]]:
        """Each field's address, and which lanes have one."""
        writer, space, stage = self.writer, self.space, self.stage
        assert isinstance(stage.node.kind, Scatter)
        masks, offset = list(space.masks(space.tile_axes(stage.axes))), self._own_copy()
        for dimension, index in enumerate(indices, stage.node.kind.dimension):
            masks.append(self._is_in_range(index, dimension))
            step = writer.cast(index, writer.index)
            if bins.strides[dimension] != 1:
                step = writer.apply("multiply", step, space.size(bins.strides[dimension], (bins, dimension)))
            offset = writer.apply("add", offset, step)
        beside = flatten(stage.element.position, bins.strides)
        return tuple(space.address(array, beside, offset) for array in bins.arrays), tuple(masks)

    def _own_copy(self) -> Tile:
        writer, space, bins = self.writer, self.space, self._bins
        if not bins.copies:
            return writer.constant(0)
        if sets := self.phase.schedule.shared_bins.get(self.stage):
            turn = space.value(sum(map(Index.of, sorted(self.stage.along)), ZERO))
            copy = writer.apply("bitwise_and", turn, space.size(sets - 1, bins))
            return writer.apply("multiply", copy, space.size(bins.copy_stride, (bins, "stride")))
        copy = writer.apply("multiply", own_slab(self), space.size(bins.copies, (bins, "copies")))
        for axis in self.path[-1:]:
            if axis in self.stage.along and axis in space.tile_axis:
                lane = writer.apply("bitwise_and", space.value(Index.of(axis)), space.size(bins.copies - 1, bins))
                copy = writer.apply("add", copy, lane)
        return writer.apply("multiply", copy, space.size(bins.copy_stride, (bins, "stride")))

    def _is_in_range(self, index: Tile, dimension: int) -> Tile:
        """Of the bins, or of this chunk's share of them."""
        writer, space, owners = self.writer, self.space, self.phase.schedule.owners
        assert isinstance(self.stage.node.kind, Scatter)
        extent = self.stage.node.shape[dimension]
        length = space.size(extent, (self._bins, "extent", dimension))
        if owners and dimension == self.stage.node.kind.dimension:
            share = space.size(-(-extent // owners.extent), (self._bins, "share"))
            first = writer.apply("minimum", writer.apply("multiply", space.chunk_coordinates[owners], share), length)
            length = writer.apply("minimum", share, writer.apply("subtract", length, first))
            index = writer.apply("subtract", index, writer.cast(first, index.dtype))
        return writer.apply("less", writer.cast(index, UNSIGNED), writer.cast(length, UNSIGNED))
