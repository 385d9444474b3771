"""Matrix products on a machine that multiplies whole tiles. Their sums stay in registers for the rest of the sweep."""

import numpy as np

from onepass.fusion.element import Element
from onepass.ir.nodes import Map, View, is_storage_only
from onepass.ir.operators import cast_to
from onepass.ir.products import TIMES
from onepass.lower import ssa
from onepass.lower.accumulate import identity
from onepass.lower.member import Member
from onepass.lower.ssa import Tile

SHORTEST_SIDE, FEWEST_TERMS = 16, 32
"""Of the tiles that such a machine takes."""


class TileProduct(Member):
    def step(self) -> None:
        self.deliver([self.total()])

    def total(self) -> Tile:
        writer, space, stage = self.writer, self.space, self.stage
        looped = sorted(
            stage.along - self.phase.schedule.whole, key=lambda axis: (axis in space.tile_axis, axis.number)
        )
        sums = writer.declare(identity(writer, self.combiner)[0], space.tile_axes(stage.beside))
        with space.loops({axis: space.range(axis) for axis in looped}):
            writer.add(ssa.Assign(sums, self._with_terms(writer.read(sums))))
        return writer.read(sums)

    def _with_terms(self, sums: Tile) -> Tile:
        writer, along = self.writer, self.space.tile_axes(self.stage.along)
        if factors := self._for_dot(sums):
            a, b = map(self._inside, factors)
            if len(a.axes) == len(b.axes) == 2:
                return writer.dot(a, b, sums, *along)
        terms = writer.apply(TIMES, *map(self._inside, self.stage.factors))
        return writer.apply("add", sums, *writer.reduce_lanes(self.combiner, [terms], along))

    def _for_dot(self, sums: Tile) -> list[Element] | None:
        """The factors as a tensor core takes them, if their tiles are matrices that it takes."""
        space, stage = self.space, self.stage
        tiled = [[space.step(axis) for axis in axes if axis in space.tile_axis] for axes in (*stage.sides, stage.along)]
        if len(sums.axes) != 2 or any(len(sizes) != 1 or sizes[0] < SHORTEST_SIDE for sizes in tiled):
            return None
        a, b = map(self._before_widening, stage.factors)
        is_byte = a.node.dtype == np.int8 and sums.dtype == np.int32 and tiled[-1][0] >= FEWEST_TERMS
        if a.node.dtype == b.node.dtype and (is_byte or (is_storage_only(a.node.dtype) and sums.dtype == np.float32)):
            return [a, b]
        return list(stage.factors) if sums.dtype.kind == "f" else None

    def _before_widening(self, factor: Element) -> Element:
        steps, widening = self.stage.steps, Map(cast_to(factor.node.dtype))
        while factor in steps and isinstance(factor.node.kind, View):
            factor = steps[factor][0]
        return steps[factor][0] if factor in steps and factor.node.kind == widening else factor

    def _inside(self, factor: Element) -> Tile:
        """Zero beyond the last term, whatever the work on it made of that."""
        writer, value = self.writer, self.phase.compute(factor, self.stage)
        masks = self.space.masks(self.space.tile_axes(self.stage.along))
        return writer.apply("where", writer.all(masks), value, writer.constant(0, value.dtype)) if masks else value
