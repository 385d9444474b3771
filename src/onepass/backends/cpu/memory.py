"""Loads and stores of tiles. Contiguous, interleaved and transposed ones use whole vectors; the rest gather."""

import copy
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import reduce

import numpy as np

from onepass.backends.cpu import interleaving, masked
from onepass.backends.cpu.arithmetic import llvm_type, typed
from onepass.backends.cpu.builder import Pointer, opaque
from onepass.backends.cpu.tiles import Place, Tiles
from onepass.formulas.value import Value
from onepass.ir.nodes import DType
from onepass.lower.ssa import CACHE_LINE, Address, Tile


class Access:
    """One load or store. Its values are listed in the order of `places`."""

    def __init__(
        self, tiles: Tiles, base: Pointer, dtype: DType, address: Address, masks: Sequence[Tile], axes: Sequence[int]
    ) -> None:
        known = [mask for mask in masks if mask in tiles.known]
        self.places = [x for x in tiles.places(axes) if all(tiles.known[mask][x[mask.axes[0]]] for mask in known)]
        """Without those that are never active."""
        self.lanes, self._is_sparse = tiles.lanes(axes), bool(known)
        self._tiles, self._function, self._base, self._address = tiles, tiles.function, base, address
        self._dtype = np.dtype(np.uint8) if dtype.kind == "b" else dtype
        self._masks = [mask for mask in masks if mask not in tiles.all_true and mask not in known]
        self._strides = dict(address.strides)
        self._vector = tiles.vector_axis(axes)
        self._is_regular = self._vector not in address.offset.axes
        self._stride = 1 if self._vector is None else self._strides.get(self._vector, 0)
        self.is_contiguous = self._is_regular and self._stride in (1, -1)

    def load(self, dtype: DType) -> list[Value]:
        if self._address.ahead and self.lanes > 1:
            self.prefetch(self._address.ahead * (1 if self._stride == 1 else -1))
        if not self._has_quick_way() or not self.places:
            values = self._load_masked()
        elif not self._masks:
            values = self._load_whole()
        else:
            results = [self._function.variable(self._zero()) for _ in self.places]

            def keep(loaded: Sequence[Value]) -> None:
                for result, value in zip(results, loaded, strict=True):
                    result.set(value)

            self._function.branch(self._is_whole(), lambda: keep(self._load_whole()), lambda: keep(self._load_masked()))
            values = [result.get() for result in results]
        return [value.astype(dtype) for value in values]

    def store(self, values: Sequence[Value], streaming: Value | None) -> None:
        values = [value.astype(self._dtype) for value in values]
        is_forward = self._is_interleaved() and self._stride != -1
        if not is_forward or self.lanes * self._dtype.itemsize < CACHE_LINE:
            streaming = None
        if not self._has_quick_way() and streaming is None:
            self._store_masked(values)
        elif not self._masks:
            self._store_whole(values, streaming)
        else:
            whole = self._is_whole()
            self._function.branch(
                whole, lambda: self._store_whole(values, streaming), lambda: self._store_masked(values)
            )

    def prefetch(self, distance: int) -> None:
        """The cache lines that lie this many bytes beyond a contiguous access."""
        for place in self.places if self.is_contiguous else ():
            self._prefetch(self._start(place), distance, self.lanes)

    def _prefetch(self, start: Pointer, distance: int, count: int) -> None:
        for line in range(distance, distance + count * self._dtype.itemsize, CACHE_LINE):
            self._function.prefetch(self._function.advance(start, line, np.uint8))

    def prefetch_row(self) -> None:
        """NumPy does not align its arrays to cache lines, so a row usually reaches into one more."""
        strides = self._strides.values()
        if self.lanes == 1 and all(
            isinstance(x, int) and abs(x) * self._dtype.itemsize < CACHE_LINE // 2 for x in strides
        ):
            self.places = list({0: self.places[0], len(self.places) - 1: self.places[-1]}.values())  # A few neighbours.
        self.prefetch(0)
        if self.is_contiguous and (size := self.lanes * self._dtype.itemsize) >= CACHE_LINE // 2:
            self._function.prefetch(self._function.advance(self._start(self.places[-1]), size - 1, np.uint8))

    def only(self, place: Place) -> "Access":
        row = copy.copy(self)
        row.places = [place]
        return row

    def lane_offsets(self, place: Place) -> tuple[Pointer, Value]:
        function = self._function
        offsets = function.vector(range(self.lanes), np.int64) * function.splat(self._number(self._stride), self.lanes)
        if not self._is_regular:
            offsets += self._tiles.get(self._address.offset, place)
        return self._pointer(place), offsets

    def _has_quick_way(self) -> bool:
        """Whether a tile with every lane active is better off with code of its own."""
        if self.is_contiguous:
            return not self._masks or (self.lanes > 1 and not self._function.processor.has("avx512bw"))
        return self._is_interleaved() or self._transposed_axis() is not None

    # Every lane is active.

    def _load_whole(self) -> list[Value]:
        function, lanes = self._function, self.lanes
        if self.is_contiguous:
            return [self._ordered(function.load(self._start(place), self._dtype, lanes)) for place in self.places]
        values: dict[int, Value] = {}
        if self._is_interleaved():
            for start, span, members in self._interleaved_groups():
                if ahead := self._address.ahead:
                    self._prefetch(start, ahead, span)
                loaded = interleaving.load(self._tiles, start, span, self._dtype, list(members.values()))
                values |= zip(members, loaded, strict=True)
        else:
            for first, numbers in self._transposed_groups():
                values |= zip(numbers, self._load_transposed(first, len(numbers)), strict=True)
        return [values[number] for number in range(len(self.places))]

    def _load_transposed(self, first: Place, run: int) -> list[Value]:
        function = self._function
        rooms = [function.allocate(llvm_type(self._dtype, self.lanes)) for _ in range(run)]
        with self._registers(first, run) as (lane, rows):
            loaded, count = [function.load(row, self._dtype, run) for row in rows], len(rows) // run
            vectors = [self._tiles.join(loaded[start : start + count]) for start in range(0, len(rows), count)]
            for room, vector in zip(rooms, self._shuffled(vectors, _unzip), strict=True):
                function.store(function.advance(room, lane, self._dtype), vector)
        return [function.load(room, self._dtype, self.lanes) for room in rooms]

    def _store_whole(self, values: Sequence[Value], streaming: Value | None) -> None:
        function = self._function
        if self.is_contiguous:
            for place, value in zip(self.places, values, strict=True):
                self._store_vector(self._start(place), self._ordered(value), streaming)
        elif self._is_interleaved():
            for start, span, members in self._interleaved_groups():
                pieces = interleaving.joined(function, [values[x] for x in members], list(members.values()), span)
                self._store_pieces(start, pieces, {pick for picks in members.values() for pick in picks}, streaming)
        else:
            for first, numbers in self._transposed_groups():
                self._store_transposed(first, [values[number] for number in numbers])

    def _store_pieces(self, start: Pointer, pieces: Sequence[Value], stored: set[int], streaming: Value | None) -> None:
        function, width = self._function, pieces[0].lanes
        for first, piece in zip(range(0, width * len(pieces), width), pieces, strict=True):
            target, is_stored = function.advance(start, first, self._dtype), [first + x in stored for x in range(width)]
            if all(is_stored):
                self._store_vector(target, piece, streaming if len(stored) == width * len(pieces) else None)
            elif any(is_stored):
                masked.store(function, target, None, function.vector(is_stored, bool), piece)

    def _store_transposed(self, first: Place, values: Sequence[Value]) -> None:
        function, run = self._function, len(values)
        rooms = [masked.spilled(function, value) for value in values]
        with self._registers(first, run) as (lane, rows):
            parts = [function.load(function.advance(room, lane, self._dtype), self._dtype, len(rows)) for room in rooms]
            vectors = self._shuffled(parts, _zip)
            for number, row in enumerate(rows):
                vector, start = divmod(number * run, len(rows))
                function.store(row, self._tiles.slice(vectors[vector], start, run))

    def _store_vector(self, start: Pointer, value: Value, streaming: Value | None) -> None:
        function = self._function
        if streaming is None:
            function.store(start, value)
            return
        function.branch(
            streaming & (function.address_of(start) & (CACHE_LINE - 1)).equal(0),
            lambda: function.emit(f"store {typed(value)}, ptr {start.text}, align {CACHE_LINE}, !nontemporal !0"),
            lambda: function.store(start, value),
        )

    def _is_interleaved(self) -> bool:
        return self._is_regular and isinstance(self._stride, int) and self._stride != 0

    def _interleaved_groups(self) -> Iterator[tuple[Pointer, int, dict[int, list[int]]]]:
        """Places whose elements alternate in memory: where they start, how far they reach, and each one's elements."""
        stride = self._stride
        assert isinstance(stride, int)
        steps = {
            axis: step for axis, step in self._strides.items() if isinstance(step, int) and abs(step) < abs(stride)
        }
        steps = {axis: step for axis, step in steps.items() if axis not in self._address.offset.axes}
        for first, numbers in self._groups(steps):
            shifts = {
                n: sum((self.places[n][axis] - first[axis]) * step for axis, step in steps.items()) for n in numbers
            }
            low = min(shifts.values()) + min(0, (self.lanes - 1) * stride)
            members = {n: [shift + lane * stride - low for lane in range(self.lanes)] for n, shift in shifts.items()}
            start = self._function.advance(self._pointer(first), low, self._dtype)
            yield start, max(map(max, members.values())) + 1, members

    def _transposed_axis(self) -> int | None:
        if not self._is_regular or self._stride == 0 or self._is_sparse:
            return None
        for axis, stride in self._strides.items():
            size = self._tiles.sizes[axis]
            if stride == 1 and size > 1 and self.lanes % size == 0 and axis not in self._address.offset.axes:
                return axis
        return None

    def _transposed_groups(self) -> Iterator[tuple[Place, list[int]]]:
        """Runs of places that are neighbours in memory."""
        axis = self._transposed_axis()
        assert axis is not None
        return self._groups([axis])

    @contextmanager
    def _registers(self, first: Place, run: int) -> Iterator[tuple[Value, list[Pointer]]]:
        """A loop that takes a register's lanes at a time: the first of them, and where each one's run starts.

        Unrolled, a transpose would take longer to compile than all the rest of a kernel.
        """
        function, stride, zero = self._function, self._number(self._stride), self._number(0)
        width = min(self.lanes, max(run, function.processor.vector_bytes // self._dtype.itemsize))
        with function.count(zero, zero.like(self.lanes), width) if width < self.lanes else nullcontext(zero) as lane:
            rows = [function.advance(self._pointer(first), opaque(lane) * stride, self._dtype)]
            while len(rows) < width:
                rows.append(function.advance(rows[-1], stride, self._dtype))
            yield lane, rows

    def _groups(self, along: Collection[int]) -> Iterator[tuple[Place, list[int]]]:
        """The numbers of the places that differ only along some axes, with the first such place."""
        groups: dict[tuple[int, ...], list[int]] = {}
        for number, place in enumerate(self.places):
            groups.setdefault(tuple(at for axis, at in place.items() if axis not in along), []).append(number)
        return ((self.places[numbers[0]], numbers) for numbers in groups.values())

    def _shuffled(self, vectors: list[Value], round_: Callable[[Tiles, list[Value]], list[Value]]) -> list[Value]:
        for _ in range(len(vectors).bit_length() - 1):
            vectors = round_(self._tiles, vectors)
        return vectors

    # Some lanes may be inactive.

    def _load_masked(self) -> list[Value]:
        return [self._ordered(masked.load(self._function, *self._target(place), self._dtype)) for place in self.places]

    def _store_masked(self, values: Sequence[Value]) -> None:
        for place, value in zip(self.places, values, strict=True):
            masked.store(self._function, *self._target(place), self._ordered(value))

    def _target(self, place: Place) -> tuple[Pointer, Value | None, Value]:
        """A pointer, each lane's offset from it unless they are consecutive, and the mask."""
        if self.is_contiguous:
            return self._start(place), None, self._ordered(self.mask(place))
        return *self.lane_offsets(place), self.mask(place)

    def mask(self, place: Place) -> Value:
        masks = [self._tiles.get(mask, place, self.lanes) for mask in self._masks]
        return reduce(Value.__and__, masks) if masks else self._function.constant(True, bool, self.lanes)

    def _is_whole(self) -> Value:
        return ~self._function.any(~reduce(Value.__and__, map(self.mask, self.places)))

    # Addresses

    def _zero(self) -> Value:
        return self._function.constant(0, self._dtype, self.lanes)

    def _number(self, stride: Tile | int) -> Value:
        return self._function.constant(stride, np.int64) if isinstance(stride, int) else self._tiles.get(stride)

    def _pointer(self, place: Place) -> Pointer:
        """To lane 0, but without an offset that differs from lane to lane."""
        pointer = self._base
        for axis, stride in self._strides.items():
            if place.get(axis):
                pointer = self._function.advance(pointer, self._number(stride) * place[axis], self._dtype)
        if self._is_regular:
            pointer = self._function.advance(pointer, self._tiles.get(self._address.offset, place), self._dtype)
        return pointer

    def _start(self, place: Place) -> Pointer:
        """To the lowest address of a contiguous vector."""
        pointer = self._pointer(place)
        return pointer if self._stride == 1 else self._function.advance(pointer, 1 - self.lanes, self._dtype)

    def _ordered(self, value: Value) -> Value:
        """Between the order of lanes and that of memory."""
        is_reversed = self.is_contiguous and self._stride == -1
        return self._function.shuffle(value, value, range(self.lanes)[::-1]) if is_reversed else value


def _unzip(tiles: Tiles, vectors: list[Value]) -> list[Value]:
    """All even lanes, then all odd lanes. Done log2(n) times, this transposes rows of n."""
    pairs, lanes = list(zip(vectors[::2], vectors[1::2], strict=True)), vectors[0].lanes
    return [tiles.function.shuffle(*pair, range(parity, 2 * lanes, 2)) for parity in (0, 1) for pair in pairs]


def _zip(tiles: Tiles, vectors: list[Value]) -> list[Value]:
    """The inverse of _unzip."""
    half, lanes = len(vectors) // 2, vectors[0].lanes
    picks = [lane // 2 + lane % 2 * lanes for lane in range(2 * lanes)]
    pairs = zip(vectors[:half], vectors[half:], strict=True)
    return [tiles.function.shuffle(*pair, picks[start : start + lanes]) for pair in pairs for start in (0, lanes)]
