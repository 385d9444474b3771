"""Boxes of values that wait in a worker's cache, laid out for the loops that will read them."""

import math
from collections.abc import Callable, Iterable, Mapping

from onepass.fusion.element import Element
from onepass.ir.index import Axis
from onepass.ir.nodes import DType
from onepass.lower import ssa
from onepass.lower.member import Host
from onepass.lower.schedule import contiguous_across
from onepass.lower.scratch import dense_index, flat_array, rounded_up
from onepass.lower.space import Bounds
from onepass.lower.ssa import SCRATCH_ALIGNMENT, Address, Tile, TileAxis


class Panel:
    """Any loops within its box can read and write it, whatever their tiles."""

    def __init__(self, phase: Host, dtype: DType, box: Mapping[Axis, Bounds], lengths: Mapping[Axis, int]) -> None:
        """The last axis is contiguous. `lengths` bounds the sides of the box that are not whole axes."""
        self._phase = phase
        writer, space, axes = phase.writer, phase.space, list(box)
        extents = [min(lengths.get(axis, axis.extent), axis.extent) for axis in axes]
        self._fastest = axes[-1]
        extents[-1] = rounded_up(extents[-1], space.step(self._fastest))
        row = rounded_up(math.prod(extents), SCRATCH_ALIGNMENT)
        self._array = flat_array(dtype, phase.schedule.workers * row + SCRATCH_ALIGNMENT)
        self._index, self._base = dense_index(axes, extents), space.own_row(self._array, row)
        for axis, (start, _) in box.items():
            stride = space.size(self._index.coefficient(axis), (self, axis))
            self._base = writer.apply("subtract", self._base, writer.apply("multiply", start, stride))

    def load(self) -> Tile:
        return self._phase.writer.load_now(self._array.dtype, *self._place())

    def store(self, value: Tile) -> None:
        address, masks = self._place()
        self._phase.writer.add(ssa.Store(address, value, masks))

    def _place(self) -> tuple[Address, tuple[Tile, ...]]:
        space = self._phase.space
        padded = space.tile_axes([self._fastest])
        address = space.address(self._array, self._index, self._base)
        return address, space.masks(axis for axis in address.axes if axis not in padded)


def visit(phase: Host, box: Mapping[Axis, Bounds], tiles: Mapping[Axis, TileAxis], action: Callable[[], None]) -> None:
    """Write loops through a box. Those that take tiles are innermost."""
    nested = dict(sorted(box.items(), key=lambda side: side[0] in tiles))
    with phase.retiled({axis: tiles.get(axis) for axis in box}), phase.space.loops(nested):
        action()


def transposing(phase: Host, vector: Axis, accesses: Iterable[Element], among: Iterable[Axis]) -> dict[Axis, TileAxis]:
    """A tile with which these are moved in whole vectors, though they are strided along the vector."""
    assert phase.schedule.blocking
    across = {axis for element in accesses for axis in contiguous_across(vector, phase.layouts.address(element))}
    found = max(across.intersection(among), key=lambda axis: (axis.extent, axis.number), default=None)
    return {found: TileAxis(phase.schedule.blocking.across, 1)} if found else {}
