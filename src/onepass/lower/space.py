"""A routine's iteration space: its loops, and indices, addresses and masks in terms of them.

This is where sizes leave the code. Every number that is not part of the structure becomes an argument.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import TypeAlias

import numpy as np

from onepass.fusion.loops import LARGE
from onepass.ir.index import ZERO, Atom, Axis, Index, Lookup, Quotient, Remainder, Within, axes_in
from onepass.ir.nodes import Const, DType, Node
from onepass.ir.operators import BOOL, Operator, cast_to
from onepass.lower import ssa
from onepass.lower.schedule import Schedule
from onepass.lower.ssa import Address, Tile, TileAxis
from onepass.lower.writer import Writer

Bounds: TypeAlias = tuple[Tile, Tile]
"""(start, stop)"""

# Chunks are numbered from zero, which spares their coordinates the sign rules of floor_divide.
COUNT_DIVIDE = Operator("count_divide", np.floor_divide, lambda a, b: a.apply("divide", b), 2, "i")
SHORTEST_ALIGNED_ROW = 1024
"""In bytes."""
SMALL_STRIDE = 4
"""Strides up to this are part of the code, so that a back end can load and shuffle in place of gathering."""
WIDEST_RECORD = 16
"""The same, in a large array."""


class Space:
    def __init__(self, writer: Writer, schedule: Schedule, short: frozenset[Axis], lookup: Callable[[Lookup], Tile]):
        self.arguments: list[int | Node] = []
        self.buffers: dict[Node, int] = {}
        self.scratch: set[Node] = set()
        self.tiles = list(schedule.tiles.values())
        self.tile_axis = {axis: number for number, axis in enumerate(schedule.tiles)}
        self._writer, self._schedule, self._short, self._lookup = writer, schedule, short, lookup
        self._slots: dict[Hashable, int] = {}
        self._small_stride = max(SMALL_STRIDE, math.prod(sorted(axis.extent for axis in short)[-2:]))
        self._index: dict[Axis, Tile] = {}
        self._masks: dict[int, Tile] = {}
        self._ranges: dict[Axis, Bounds] = {}
        self.chunk_coordinates: dict[Axis, Tile] = {}
        self._find_chunk()
        for axis in sorted(short.intersection(schedule.tiles) | schedule.whole.difference(schedule.chunk)):
            self._index[axis] = writer.constant(0)
            if schedule.step(axis) > axis.extent or (axis not in short and axis in self.tile_axis):
                self._masks[self.tile_axis[axis]] = self._below(axis, self.size(axis.extent, axis))

    def size(self, number: int, owner: Hashable) -> Tile:
        """An argument. Equal numbers share one only if they have one owner, lest chance change the code."""
        return self._argument((owner, number), number, self._writer.index)

    def scalar(self, node: Node) -> Tile:
        assert isinstance(node.kind, Const)
        return self._argument(node, node, node.dtype)

    def flag(self, value: bool, owner: Hashable) -> Tile:
        return self._writer.apply(cast_to(BOOL), self.size(int(value), owner))

    def range(self, axis: Axis) -> Bounds:
        """The part of an axis that this chunk covers."""
        return self._ranges.get(axis) or (self._writer.constant(0), self.size(axis.extent, axis))

    @contextmanager
    def loop(
        self, axis: Axis, bounds: Bounds | None = None, stored: tuple[Index, DType] | None = None
    ) -> Iterator[Tile]:
        """`stored` is the address and dtype of a store that is contiguous along the axis."""
        start, stop = bounds or self.range(axis)
        lead = self._lead(axis, start, *stored) if stored else None
        with self._writer.loop(start, stop, self.step(axis), self.tile_axis.get(axis), lead) as (index, mask):
            self._index[axis] = index
            if mask:
                self._masks[self.tile_axis[axis]] = mask
            yield index

    @contextmanager
    def loops(self, box: Mapping[Axis, Bounds]) -> Iterator[None]:
        with ExitStack() as stack:
            for axis, bounds in box.items():
                stack.enter_context(self.loop(axis, bounds))
            yield

    @contextmanager
    def blocks(self, axis: Axis, length: int) -> Iterator[Bounds]:
        """A loop over parts of this chunk's range."""
        writer, (start, stop) = self._writer, self.range(axis)
        with writer.loop(start, stop, length) as (first, _):
            yield first, writer.apply("minimum", writer.apply("add", first, writer.constant(length)), stop)

    @contextmanager
    def retiled(self, tiles: Mapping[Axis, TileAxis | None]) -> Iterator[None]:
        """For loops that take some axes in other steps than the schedule's, even inside a loop along one of them."""
        outer = self.tile_axis, self._index
        self.tile_axis = {axis: number for axis, number in self.tile_axis.items() if axis not in tiles}
        self._index = dict(self._index)
        for axis, tile in tiles.items():
            if tile:
                self.tile_axis[axis] = len(self.tiles)
                self.tiles.append(tile)
        yield
        self.tile_axis, self._index = outer

    @contextmanager
    def at(self, place: Mapping[Axis, Tile]) -> Iterator[None]:
        """One step of loops that are unrolled. Loops inside it may run along axes whose loops are already open."""
        outer = self._index, self._masks
        self._index, self._masks = {**self._index, **place}, dict(self._masks)
        yield
        self._index, self._masks = outer

    def end_of_whole(self, start: Tile, stop: Tile, step: int) -> Tile:
        """Where the last step that fits ends."""
        writer, length = self._writer, self._writer.constant(step)
        steps = writer.apply(COUNT_DIVIDE, writer.apply("subtract", stop, start), length)
        return writer.apply("add", start, writer.apply("multiply", steps, length))

    def step(self, axis: Axis) -> int:
        return self.tiles[self.tile_axis[axis]].size if axis in self.tile_axis else 1

    def current(self, axis: Axis) -> Bounds:
        """The part of an axis that this step of its loop covers."""
        writer, start, masks = self._writer, self._index[axis], self.masks(self.tile_axes([axis]))
        count = writer.pure(ssa.CountLanes, writer.index, (), *masks) if masks else writer.constant(self.step(axis))
        return start, writer.apply("add", start, count)

    def own_row(self, array: Node, length: int) -> Tile:
        """Where this worker's part of some scratch space starts."""
        self.scratch.add(array)
        worker = self._writer.pure(ssa.Coordinate, self._writer.index, (), "worker")
        return self._writer.apply("multiply", worker, self.size(length, (array, "row")))

    def tile_axes(self, axes: Iterable[Axis]) -> list[int]:
        return sorted(self.tile_axis[axis] for axis in axes if axis in self.tile_axis)

    def masks(self, tile_axes: Iterable[int]) -> tuple[Tile, ...]:
        """Which lanes lie inside their axes."""
        return tuple(self._masks[axis] for axis in tile_axes if axis in self._masks)

    def address(self, array: Node, index: Index, base: Tile | None = None, lanes: Index | None = None) -> Address:
        """Of array[base + index + lanes], where `lanes` counts its axes from the start of the current tile."""
        offset = self._sum(index, array, self._first_lane)
        small = max(self._small_stride, WIDEST_RECORD if array.size > LARGE and not base else 0)
        strides = tuple(
            (self.tile_axis[atom], factor if abs(factor) <= small else self.size(factor, array))
            for atom, factor in (index + (lanes or 0)).ordered_terms()
            if isinstance(atom, Axis) and atom in self.tile_axis
        )
        buffer = self.buffers.setdefault(array, len(self.buffers))
        offset = self._writer.apply("add", base, offset) if base else offset
        return Address(buffer, offset, tuple(sorted(strides)))

    def value(self, index: Index) -> Tile:
        return self._sum(index, index, self._atom)

    def clamped(self, found: Tile, greatest: int, owner: Hashable) -> Tile:
        """A number from the data, as an index that is safe to use."""
        writer = self._writer
        least, last = writer.constant(0, found.dtype), writer.cast(self.size(greatest, owner), found.dtype)
        return writer.cast(writer.apply("minimum", writer.apply("maximum", found, least), last), writer.index)

    def test(self, within: Within) -> Tile:
        writer, index = self._writer, within.index
        tiled = [axis for axis in axes_in([index]) if axis in self.tile_axis]
        if len(index.axes) == 1 and tiled and tiled[0] in self._short:
            places = [index.substitute({tiled[0]: ZERO + lane}) for lane in range(self.step(tiled[0]))]
            if not any(place.terms for place in places):
                truths, number = tuple([0 <= x.offset < within.extent for x in places]), self.tile_axis[tiled[0]]
                return writer.pure(ssa.Known, BOOL, [number], number, truths)
        extent = self.size(within.extent, within)
        if index.is_affine and len(tiled) == 1 and index.coefficient(tiled[0]) == 1:
            first = self._sum(index, index, self._first_lane)
            before = self._below(tiled[0], writer.apply("negative", first))
            reached = self._below(tiled[0], writer.apply("subtract", extent, first))
            return writer.apply("bitwise_and", reached, writer.apply("invert", before))
        unsigned = cast_to(np.dtype(f"u{writer.index.itemsize}"))
        return writer.apply("less", writer.apply(unsigned, self.value(index)), writer.apply(unsigned, extent))

    def _lead(self, axis: Axis, start: Tile, address: Index, dtype: DType) -> Tile:
        """How many elements come before the next cache line; zero where finding it would not pay."""
        first = self._writer.apply("add", self.value(address.substitute({axis: ZERO})), start)
        pays = self._schedule.streaming and axis.extent * dtype.itemsize >= SHORTEST_ALIGNED_ROW
        line = self.size(ssa.CACHE_LINE // dtype.itemsize - 1 if pays else 0, (axis, "line"))
        return self._writer.apply("bitwise_and", self._writer.apply("negative", first), line)

    def _find_chunk(self) -> None:
        """From the chunk's number, its part of each row axis."""
        writer, schedule = self._writer, self._schedule
        remaining = writer.pure(ssa.Coordinate, writer.index, (), "chunk")
        for outer_axes, axis in reversed(list(enumerate(schedule.chunk))):
            coordinate = remaining
            if outer_axes:
                count = self.size(schedule.chunks_along(axis), (axis, "chunks"))
                remaining = writer.apply(COUNT_DIVIDE, coordinate, count)
                coordinate = writer.apply("subtract", coordinate, writer.apply("multiply", remaining, count))
            self.chunk_coordinates[axis] = coordinate
            if axis not in schedule.whole:
                length = self.size(schedule.chunk[axis], (axis, "chunk"))
                start = writer.apply("multiply", coordinate, length)
                stop = writer.apply("minimum", writer.apply("add", start, length), self.size(axis.extent, axis))
                self._ranges[axis] = start, stop
            elif axis in self.tile_axis:
                self._index[axis] = start = writer.apply("multiply", coordinate, writer.constant(schedule.step(axis)))
                remainder = writer.apply("subtract", self.size(axis.extent, axis), start)
                self._masks[self.tile_axis[axis]] = self._below(axis, remainder)
            else:
                self._index[axis] = coordinate

    def _argument(self, key: Hashable, value: int | Node, dtype: DType) -> Tile:
        if key not in self._slots:
            self._slots[key] = len(self.arguments)
            self.arguments.append(value)
        return self._writer.pure(ssa.Argument, dtype, (), self._slots[key])

    def _below(self, axis: Axis, limit: Tile) -> Tile:
        number = self.tile_axis[axis]
        return self._writer.pure(ssa.Below, BOOL, [number], number, limit)

    def _sum(self, index: Index, owner: Hashable, value_of: Callable[[Atom], Tile]) -> Tile:
        """Outer loops' terms are added first, so that their sum leaves the inner loops."""
        writer = self._writer
        total = self.size(index.offset, (owner, "offset"))
        terms = [(value_of(atom), factor) for atom, factor in index.ordered_terms()]
        for term, factor in sorted(terms, key=lambda pair: (len(pair[0].axes), writer.depth(pair[0]))):
            if abs(factor) != 1:
                is_small = term.axes and abs(factor) <= SMALL_STRIDE
                term = writer.apply("multiply", term, writer.constant(factor) if is_small else self.size(factor, owner))
            total = writer.apply("subtract" if factor == -1 else "add", total, term)
        return total

    def _first_lane(self, atom: Atom) -> Tile:
        """For an axis, its value at the start of the current tile."""
        return self._index[atom] if isinstance(atom, Axis) else self._atom(atom)

    def _atom(self, atom: Atom) -> Tile:
        writer = self._writer
        match atom:
            case Axis() if atom in self.tile_axis:
                number = self.tile_axis[atom]
                return writer.pure(ssa.Spread, writer.index, [number], number, self._index[atom])
            case Axis():
                return self._index[atom]
            case Lookup():
                return self.clamped(self._lookup(atom), atom.extent - 1, atom)
            case Quotient(dividend, 2 | 4 as divisor):
                return writer.apply("right_shift", self.value(dividend), writer.constant(divisor // 2))
            case Quotient(dividend, divisor):
                return writer.apply("floor_divide", self.value(dividend), self.size(divisor, dividend))
            case Remainder(dividend, divisor):
                return self.value(dividend - Index.of(Quotient(dividend, divisor)) * divisor)
