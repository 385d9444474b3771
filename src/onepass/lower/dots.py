"""Matrix products on a machine that multiplies whole tiles. Their sums stay in registers for the rest of the sweep."""

from onepass.fusion.element import Element
from onepass.fusion.products import narrow_factors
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

    def _for_dot(self, sums: Tile) -> tuple[Element, ...] | None:
        """The factors as a tensor core takes them, if their tiles are matrices that it takes."""
        space, stage = self.space, self.stage
        tiled = [[space.step(axis) for axis in axes if axis in space.tile_axis] for axes in (*stage.sides, stage.along)]
        if len(sums.axes) != 2 or any(len(sizes) != 1 or sizes[0] < SHORTEST_SIDE for sizes in tiled):
            return None
        narrow = narrow_factors(stage)
        if sums.dtype.kind == "f":
            return narrow or stage.factors
        return narrow if tiled[-1][0] >= FEWEST_TERMS else None

    def _inside(self, factor: Element) -> Tile:
        """Zero beyond the last term, whatever the work on it made of that."""
        writer, value = self.writer, self.phase.compute(factor, self.stage)
        masks = self.space.masks(self.space.tile_axes(self.stage.along))
        return writer.apply("where", writer.all(masks), value, writer.constant(0, value.dtype)) if masks else value
