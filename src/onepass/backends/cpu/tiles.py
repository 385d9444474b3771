"""Tiles as LLVM values: one vector along the vector axis, for each place along the other axes."""

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TypeAlias

from onepass.backends.cpu.builder import Function
from onepass.backends.cpu.lanes import part
from onepass.formulas.value import Value
from onepass.lower.ssa import Tile, TileAxis

Place: TypeAlias = Mapping[int, int]
"""A coordinate on each tile axis but the vector axis."""


class Tiles:
    def __init__(self, function: Function, axes: Sequence[TileAxis], looped: Collection[int]) -> None:
        self.function, self.axes = function, axes
        self.sizes = [axis.size for axis in axes]
        """Smaller than the axes' own while the end of a loop is being written."""
        self.all_true: set[Tile] = set()
        self.known: dict[Tile, Sequence[bool]] = {}
        """Masks that are constant at each place."""
        self._values: dict[tuple[int, ...], Value] = {}
        self._packed: dict[Tile, Value] = {}
        self._short = {axis for axis, tile in enumerate(axes) if tile.lanes == 1 and axis not in looped}

    def vector_axis(self, axes: Iterable[int]) -> int | None:
        return next((axis for axis in axes if self.axes[axis].lanes > 1), None)

    def lanes(self, axes: Iterable[int]) -> int:
        vector = self.vector_axis(axes)
        return 1 if vector is None else self.sizes[vector]

    def places(self, axes: Iterable[int]) -> list[Place]:
        others = [axis for axis in axes if self.axes[axis].lanes == 1]
        coordinates = itertools.product(*(range(self.sizes[axis]) for axis in others))
        return [dict(zip(others, place, strict=True)) for place in coordinates]

    def key(self, tile: Tile, place: Place) -> tuple[int, ...]:
        return (tile.number, *[place[axis] for axis in tile.axes if self.axes[axis].lanes == 1])

    def get(self, tile: Tile, place: Place | None = None, lanes: int = 1) -> Value:
        """Spread over `lanes` if the tile lacks the vector axis."""
        place = place or {}
        if tile in self._packed:
            lane = self.places(tile.axes).index({axis: place[axis] for axis in tile.axes})
            value = self.slice(self._packed[tile], lane, 1)
        else:
            value = self._values[self.key(tile, place)]
        return self.function.splat(value, lanes) if value.lanes == 1 else value

    def set(self, tile: Tile, place: Place, value: Value) -> None:
        self._packed.pop(tile, None)  # From the loop's whole steps, if this is its end.
        self._values[self.key(tile, place)] = value

    def is_packed(self, tile: Tile) -> bool:
        return tile in self._packed

    def packs(self, tile: Tile) -> bool:
        """Whether it has only short axes. Its few scalars are then better off side by side in one vector."""
        return bool(tile.axes) and self._short.issuperset(tile.axes) and len(self.places(tile.axes)) > 1

    def get_packed(self, tile: Tile, axes: tuple[int, ...]) -> Value:
        places = self.places(axes)
        lanes = 1 << (len(places) - 1).bit_length()
        if tile.axes == axes and tile in self._packed:
            return self._packed[tile]
        vector = self.get(tile, places[0], lanes)
        if tile.axes:
            for lane in range(1, len(places)):
                vector = self.function.with_lane(vector, lane, self.get(tile, places[lane]))
        return vector

    def set_packed(self, tile: Tile, value: Value) -> None:
        self._packed[tile] = value

    def slice(self, value: Value, start: int, count: int) -> Value:
        return part(self.function, value, start, count)

    def join(self, vectors: Sequence[Value]) -> Value:
        """End to end, with the last repeated up to a power of two."""
        while len(vectors) > 1:
            pairs = itertools.zip_longest(vectors[::2], vectors[1::2], fillvalue=vectors[-1])
            vectors = [self.function.shuffle(first, second, range(2 * first.lanes)) for first, second in pairs]
        return vectors[0]
