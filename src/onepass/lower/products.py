"""Matrix products, a tile of sums at a time.

One factor is wide: it varies along the vector, and is packed so that each term is one aligned load. The other is thin:
each of its elements is broadcast, so it is read where it lies unless it has to be computed.
"""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from onepass.fusion.element import Element
from onepass.fusion.stage import Stage
from onepass.ir.index import Axis, Index, axes_in, volume
from onepass.ir.products import accumulation
from onepass.lower import ssa
from onepass.lower.accumulate import identity
from onepass.lower.member import Host, Member
from onepass.lower.panels import Panel, transposing, visit
from onepass.lower.partials import Partials, own_slab
from onepass.lower.space import Bounds
from onepass.lower.ssa import Tile, TileAxis

Source: TypeAlias = Callable[[], Tile]
"""Gives a factor at the current step of the loops."""
Box: TypeAlias = Mapping[Axis, Bounds]
Place: TypeAlias = Mapping[Axis, Tile]

FEWEST_TERMS, ROWS_AHEAD = 16, 16


class _Sums(NamedTuple):
    """Those that wait in memory for more terms."""

    plus: Callable[[Tile], Tile]
    store: Callable[[Tile], None]


class _Blocked(Member):
    def __init__(self, phase: Host, stages: Sequence[Stage]) -> None:
        super().__init__(phase, stages)
        assert phase.schedule.blocking
        self._blocking = phase.schedule.blocking
        self._register = TileAxis(self._blocking.columns.lanes, self._blocking.columns.lanes)
        self._computed_here = {stage.node for stage in phase.sweeps}

    def _multiply(self, wide: Source, thin: Source, rows: Box, vector: Axis, terms: Box, sums: _Sums) -> None:
        """Tiles of rows along their last axis, and pairs for those that are left.

        An odd row pairs with itself. Alone it would take as long, waiting for its own sums, and need code of its own.
        """
        writer, space = self.writer, self.space
        *outer, (row, (start, stop)) = rows.items()
        with self.phase.retiled(dict.fromkeys([*rows, *terms])), space.loops(dict(outer)):
            count, one = self._blocking.rows, writer.constant(1)
            with writer.loop(start, end := space.end_of_whole(start, stop, count), count) as (first, _):
                places = [{row: writer.apply("add", first, writer.constant(step))} for step in range(count)]
                self._leave(places, self._tile(wide, thin, places, vector, terms), sums)
            with writer.loop(end, stop, 2) as (first, _):
                following, last = writer.apply("add", first, one), writer.apply("subtract", stop, one)
                places = [{row: first}, {row: writer.apply("minimum", following, last)}]
                self._leave(places, self._tile(wide, thin, places, vector, terms), sums)

    def _leave(self, rows: Sequence[Place], tiles: Sequence[Tile], sums: _Sums) -> None:
        """Every row is read before any is written, since two may be the same."""
        totals = []
        for place, tile in zip(rows, tiles, strict=True):
            with self.phase.at(place):
                totals.append(sums.plus(tile))
        for place, total in zip(rows, totals, strict=True):
            with self.phase.at(place):
                sums.store(total)

    def _tile(self, wide: Source, thin: Source, rows: Sequence[Place], vector: Axis, terms: Box) -> list[Tile]:
        """The microkernel. Its rows go one by one, so that only one broadcast element takes a register."""
        writer, space, add_terms = self.writer, self.space, accumulation(self.stage.node)
        totals = [writer.declare(identity(writer, self.combiner)[0], space.tile_axes([vector])) for _ in rows]
        with space.loops(terms):
            shared = wide()
            for place, total in zip(rows, totals, strict=True):
                with self.phase.at(place):
                    factors = (shared, thin()) if vector in self.stage.sides[0] else (thin(), shared)
                writer.add(ssa.Assign(total, writer.apply(add_terms, *factors, writer.read(total))))
        return [writer.read(total) for total in totals]

    def _factors(self, vector: Axis) -> Sequence[Element]:
        """(wide, thin)"""
        return self.stage.factors[:: 1 if vector in self.stage.sides[0] else -1]

    def _source(self, factor: Element) -> Source:
        return lambda: self.phase.compute(factor, self.stage)

    def _packed(self, factor: Element, source: Source, box: Box, lengths: Mapping[Axis, int], vector: Axis) -> Panel:
        """The box's axes have no open loop, but for the vector."""
        axes, read = self._in_memory_order(factor, box), self.stage.plain_read(factor)
        box = {axis: box[axis] for axis in axes}
        panel = Panel(self.phase, factor.node.dtype, {**box, vector: self.space.current(vector)}, lengths)
        if len(axes) > 1 and read in self.phase.kernel.reads and _are_one_run(axes, self.phase.layouts.address(read)):
            zero, length = self.writer.constant(0), self.space.size(volume(axes), panel)
            box = dict.fromkeys(axes, (zero, self.writer.constant(1))) | {axes[-1]: (zero, length)}
        tiles = self._across(factor, box, vector)
        if tiles and not self._is_local(factor):  # A register at a time, a transpose reads fewer rows at once.
            box, tiles = {vector: self.space.current(vector), **box}, {vector: self._register, **tiles}
        visit(self.phase, box, tiles, lambda: self._pack_step(factor, source, panel, [] if tiles else list(box)))
        return panel

    def _pack_step(self, factor: Element, source: Source, panel: Panel, strided: Sequence[Axis]) -> None:
        """Short pieces of rows that lie far apart are asked for ahead, along the last of the `strided` axes."""
        for read in self.stage.reads_for(factor) if strided else ():
            if read in self.phase.kernel.reads and (address := self.phase.layouts.address(read)).is_affine:
                ahead = address.substitute({strided[-1]: Index.of(strided[-1]) + ROWS_AHEAD})
                self.writer.add(ssa.Prefetch(self.space.address(read.node, ahead)))
        panel.store(source())

    def _in_memory_order(self, factor: Element, axes: Iterable[Axis]) -> list[Axis]:
        addresses = [self.phase.layouts.address(read) for read in self.stage.reads_for(factor)]
        own = (axis for axis in axes if axis in axes_in(factor.position))
        return sorted(own, key=lambda axis: -max((abs(address.coefficient(axis)) for address in addresses), default=0))

    def _is_local(self, factor: Element) -> bool:
        return any(read.node in self._computed_here for read in self.stage.reads_for(factor))

    def _across(self, factor: Element, box: Box, vector: Axis) -> dict[Axis, TileAxis]:
        reads = [read for read in self.stage.reads_for(factor) if read.node not in self._computed_here]
        return transposing(self.phase, vector, reads, box)

    def _thin(self, factor: Element, box: Box, lengths: Mapping[Axis, int]) -> Source:
        """The box's last axis is that of the microkernel's innermost loop."""
        box = {axis: box[axis] for axis in box if axis in axes_in(factor.position)}
        read = self.stage.plain_read(factor)
        if read in self.phase.kernel.reads and self.phase.layouts.address(read).coefficient(list(box)[-1]):
            return self._source(factor)
        vector = min(reversed(box), key=lambda axis: self._strides(factor, axis))
        others, tiles = [axis for axis in box if axis != vector], {vector: self._register}
        with self.phase.retiled(tiles):
            panel = Panel(self.phase, factor.node.dtype, {axis: box[axis] for axis in (*others, vector)}, lengths)
        visit(self.phase, box, tiles, lambda: self._pack_step(factor, self._source(factor), panel, others))
        return panel.load

    def _strides(self, factor: Element, axis: Axis) -> int:
        """How many of the arrays that it reads would be gathered by a vector along this axis."""
        addresses = map(self.phase.layouts.address, self.stage.reads_for(factor))
        return sum(axis in address.axes and address.coefficient(axis) != 1 for address in addresses)

    def _whole(self, axes: Sequence[Axis]) -> dict[Axis, Bounds]:
        return {axis: self.space.range(axis) for axis in axes}


class Product(_Blocked):
    """The vector is along an outer loop of the kernel. Its innermost is cut into blocks, whose sums wait in cache."""

    def __init__(self, phase: Host, stages: Sequence[Stage]) -> None:
        super().__init__(phase, stages)
        [self._vector] = (axis for axis in self.path if axis in self.space.tile_axis)
        self._wide_factor, self._thin_factor = self._factors(self._vector)
        varying = axes_in(self._wide_factor.position)
        self.depth = max(depth for depth, axis in enumerate(self.path, 1) if axis in varying)
        self._terms = sorted(self.stage.along, key=lambda axis: (axis.extent, axis.number))
        self.works_in_blocks = True

    def prepare(self) -> None:
        """Packing comes first if it can, so that other sweeps find the array already transposed."""
        if not self._is_local(self._wide_factor):
            panel = self._pack()
            if read := self.stage.plain_read(self._wide_factor):
                self.phase.panels[read] = panel

    def start(self) -> None:
        if self._is_local(self._wide_factor) and self.stage.plain_read(self._wide_factor):  # It is already packed.
            self._wide = self._source(self._wide_factor)
        elif self._is_local(self._wide_factor):
            self._pack()

    def _pack(self) -> Panel:
        factor, vector = self._wide_factor, self._vector
        lengths = {vector: self.space.step(vector)}
        panel = self._packed(factor, self._source(factor), self._whole(self._terms), lengths, vector)
        self._wide = panel.load
        return panel

    def start_block(self, block: Bounds) -> None:
        writer, space, row, vector = self.writer, self.space, self.path[-1], self._vector
        (*outer, inner), packed = self._terms, self._in_memory_order(self._wide_factor, self._terms)
        between = volume(packed[packed.index(inner) + 1 :]) if inner in packed else 1
        depth = 1 << max(self._blocking.depth // between, FEWEST_TERMS).bit_length() - 1
        lengths = {row: self._blocking.length, vector: space.step(vector), inner: depth}
        self._sums = sums = Panel(
            self.phase, self.stage.node.dtype, {row: block, vector: space.current(vector)}, lengths
        )
        with space.blocks(inner, depth) as part:
            terms = {**self._whole(outer), inner: part}
            is_later = writer.apply("greater", part[0], writer.constant(0))

            def plus(tile: Tile) -> Tile:
                return writer.overlay(is_later, lambda: writer.apply("add", sums.load(), tile), tile)

            thin = self._thin(self._thin_factor, {row: block, **terms}, lengths)
            self._multiply(self._wide, thin, {row: block}, vector, terms, _Sums(plus, sums.store))

    def step(self) -> None:
        self.deliver([self._sums.load()])


class SpanningProduct(_Blocked):
    """Each tile of the kernel's rows adds its terms to all of the chunk's partial sums."""

    def __init__(self, phase: Host, stages: Sequence[Stage], partials: Partials) -> None:
        super().__init__(phase, stages)
        self._partials = partials
        *self._outer, self._vector = (axis for axis in partials.axes if axis not in self.stage.swept)

    def start_chunk(self) -> None:
        with self.phase.retiled(dict.fromkeys(self.stage.beside) | {self._vector: self._blocking.columns}):
            self._partials.clear(self)

    def step(self) -> None:
        space, partials, vector, term = self.space, self._partials, self._vector, self.path[-1]
        (wide_factor, thin_factor), terms = self._factors(vector), {term: space.current(term)}
        lengths = {term: space.step(term), vector: self._blocking.columns.size}
        rows = self._whole([axis for axis in self._outer if axis in axes_in(thin_factor.position)])
        columns = self._whole([*(axis for axis in self._outer if axis not in rows), vector])
        wide = self._settled(wide_factor, columns) or self._source(wide_factor)
        thin = self._settled(thin_factor, rows) or self._thin(thin_factor, rows | terms, lengths)
        sums = _Sums(
            lambda tile: self.writer.apply("add", *partials.load(self, own_slab(self)), tile),
            lambda tile: partials.store(self, [tile]),
        )
        tiles = dict.fromkeys([term, *columns]) | {vector: self._blocking.columns}
        with self.phase.retiled(tiles), space.loops(columns):
            packed = self._packed(wide_factor, wide, terms, lengths, vector)
            self._multiply(packed.load, thin, rows, vector, terms, sums)

    def _across(self, factor: Element, box: Box, vector: Axis) -> dict[Axis, TileAxis]:
        if vector is self._vector and self._is_local(factor):  # It has settled with its terms side by side.
            return {self.path[-1]: TileAxis(self._blocking.across, 1)}
        return super()._across(factor, box, vector)

    def _settled(self, factor: Element, box: Box) -> Source | None:
        """A factor that comes from this kernel's own values must be computed in the kernel's own tiles."""
        if not self._is_local(factor):
            return None
        term = self.path[-1]
        return self._packed(factor, self._source(factor), box, {term: self.space.step(term)}, term).load


def _are_one_run(axes: Sequence[Axis], address: Index) -> bool:
    """Then the last axis, run on past its end, covers them all: as a filter's few taps and its many channels."""
    pairs = itertools.pairwise(axes)
    return address.is_affine and all(address.coefficient(a) == address.coefficient(b) * b.extent for a, b in pairs)
