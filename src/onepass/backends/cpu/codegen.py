"""Prints a routine of tile SSA as LLVM IR, with explicit vectors."""

from collections.abc import Sequence
from functools import reduce
from typing import assert_never

import numpy as np

from onepass.backends.cpu import interleaving
from onepass.backends.cpu import lanes as across
from onepass.backends.cpu.builder import Function, Pointer, Variable, module_text, opaque
from onepass.backends.cpu.machine import Processor
from onepass.backends.cpu.memory import Access
from onepass.backends.cpu.tiles import Place, Tiles
from onepass.formulas.value import Value
from onepass.lower import ssa

ENTRY = "phase"
INDEX = np.dtype(np.int64)
COSTLY = 8


def llvm_text(routine: ssa.Routine, processor: Processor) -> str:
    function = Function(ENTRY, "ptr %buffers, ptr %arguments, i64 %chunk, i64 %worker", processor=processor)
    _Printer(function, routine).block(routine.body)
    function.emit("ret void")
    return module_text([function])


class _Printer:
    def __init__(self, function: Function, routine: ssa.Routine) -> None:
        self._function, self._routine = function, routine
        looped = {x.mask.axes[0] for x in ssa.instructions(routine.body) if isinstance(x, ssa.Loop) and x.mask}
        self._tiles = Tiles(function, routine.tile_axes, looped)
        self._accumulators: dict[tuple[int, ...], Variable] = {}
        self._in_tight_loop = False
        """Only there is strength reduction worth its time: in a loop that holds no other."""
        self._pointers = [self._buffer(number, buffer) for number, buffer in enumerate(routine.buffers)]

    def block(self, block: ssa.Block) -> None:
        for instruction in block:
            self._instruction(instruction)

    def _buffer(self, number: int, buffer: ssa.Buffer) -> Pointer:
        function = self._function
        pointer = function.load_pointer(function.advance(Pointer("%buffers"), number, np.intp))
        if not buffer.is_scratch:
            return pointer
        return function.advance(pointer, -function.address_of(pointer) & (ssa.SCRATCH_ALIGNMENT - 1), np.uint8)

    def _instruction(self, instruction: ssa.Instruction) -> None:
        function, tiles = self._function, self._tiles
        match instruction:
            case ssa.Apply(result, operator, operands) if self._is_packed(instruction):
                tiles.set_packed(result, operator.formula(*[tiles.get_packed(x, result.axes) for x in operands]))
            case ssa.Declare(accumulator, value) if tiles.packs(accumulator) and value.dtype.kind == "f":
                self._accumulators[accumulator.number,] = function.variable(tiles.get_packed(value, accumulator.axes))
            case ssa.Read(result, accumulator) if tiles.packs(result) and result.dtype.kind == "f":
                tiles.set_packed(result, self._accumulators[accumulator.number,].get())
            case ssa.Assign(accumulator, value) if tiles.packs(accumulator) and value.dtype.kind == "f":
                self._accumulators[accumulator.number,].set(tiles.get_packed(value, accumulator.axes))
            case ssa.Apply(result, operator, operands) if result.dtype == INDEX and not result.axes:
                number = operator.formula(*map(tiles.get, operands))
                tiles.set(result, {}, number if self._in_tight_loop else opaque(number))
            case ssa.Apply(result, operator, operands):
                lanes = tiles.lanes(result.axes)
                for place in tiles.places(result.axes):
                    tiles.set(result, place, operator.formula(*[tiles.get(x, place, lanes) for x in operands]))
            case ssa.Argument(result, slot):
                word = function.advance(Pointer("%arguments"), slot, INDEX)
                stored = np.uint8 if result.dtype.kind == "b" else result.dtype
                tiles.set(result, {}, function.load(word, stored).astype(result.dtype))
            case ssa.Constant(result, bits):
                tiles.set(result, {}, function.constant(np.frombuffer(bits, result.dtype)[0], result.dtype))
            case ssa.Coordinate(result, name):
                tiles.set(result, {}, function.argument(name, INDEX))
            case ssa.Spread(result, axis, start):
                lanes = tiles.lanes([axis])
                for place in tiles.places([axis]):
                    step = place[axis] if place else function.vector(range(lanes), INDEX)
                    tiles.set(result, place, tiles.get(start, lanes=lanes) + step)
            case ssa.Below(result, _, limit):
                self._below(result, tiles.get(limit))
            case ssa.Known(result, axis, truths) if tiles.lanes([axis]) > 1:
                tiles.set(result, {}, function.vector(truths, bool))
            case ssa.Known(result, axis, truths):
                tiles.known[result] = truths
                for place in tiles.places([axis]):
                    tiles.set(result, place, function.constant(truths[place[axis]], bool))
            case ssa.Load(result, address, masks):
                access = self._access(address, masks, result.axes)
                for place in tiles.places(result.axes):
                    tiles.set(result, place, function.constant(0, result.dtype, access.lanes))
                for place, loaded in zip(access.places, access.load(result.dtype), strict=True):
                    tiles.set(result, place, loaded)
            case ssa.Store(address, value, masks, streaming):
                access = self._access(address, masks, address.axes)
                values = [tiles.get(value, place, access.lanes) for place in access.places]
                access.store(values, tiles.get(streaming) if streaming else None)
            case ssa.Prefetch(address):
                self._access(address, (), address.axes).prefetch_row()
            case ssa.Declare(accumulator, value):
                for place in tiles.places(accumulator.axes):
                    initial = tiles.get(value, place, tiles.lanes(accumulator.axes))
                    self._accumulators[tiles.key(accumulator, place)] = function.variable(initial)
            case ssa.Read(result, accumulator):
                for place in tiles.places(result.axes):
                    whole = self._accumulators[tiles.key(accumulator, place)].get()
                    tiles.set(result, place, tiles.slice(whole, 0, tiles.lanes(result.axes)))
            case ssa.Assign(accumulator, value):
                for place in tiles.places(accumulator.axes):
                    self._assign(accumulator, place, tiles.get(value, place, tiles.lanes(accumulator.axes)))
            case ssa.ReduceLanes():
                self._reduce(instruction)
            case ssa.ScanLanes():
                self._scan(instruction)
            case ssa.LastLane(result, axis, operand):
                for place in tiles.places(result.axes):
                    last = tiles.get(operand, {**place, axis: tiles.sizes[axis] - 1})
                    is_vector = tiles.vector_axis([axis]) is not None
                    tiles.set(result, place, tiles.slice(last, last.lanes - 1, 1) if is_vector else last)
            case ssa.CountLanes(result, mask):
                tiles.set(result, {}, across.count(function, tiles.get(mask)))
            case ssa.Compress():
                self._compress(instruction)
            case ssa.Scatter():
                self._scatter(instruction)
            case ssa.Loop():
                self._loop(instruction)
            case ssa.Overlay():
                self._overlay(instruction)
            case ssa.Dot():
                raise AssertionError("a CPU's schedules have no tile of terms")
            case _:
                assert_never(instruction)

    def _is_packed(self, step: ssa.Apply) -> bool:
        """A few rows' scalars share a vector too, from the first costly step on."""
        tiles, result = self._tiles, step.result
        is_costly = step.operator.cost >= COSTLY or any(map(tiles.is_packed, step.operands))
        are_rows = is_costly and tiles.lanes(result.axes) == 1 and len(tiles.places(result.axes)) > 1
        return step.operands[-1].dtype.kind == "f" and (are_rows or tiles.packs(result))

    def _access(self, address: ssa.Address, masks: Sequence[ssa.Tile], axes: Sequence[int]) -> Access:
        dtype = self._routine.buffers[address.buffer].dtype
        return Access(self._tiles, self._pointers[address.buffer], dtype, address, masks, axes)

    def _below(self, result: ssa.Tile, limit: Value) -> None:
        function, tiles, [axis] = self._function, self._tiles, result.axes
        lanes = tiles.lanes([axis])
        if lanes == 1:
            for place in tiles.places([axis]):
                tiles.set(result, place, limit > place[axis])
            return
        counter = np.dtype(f"u{max(1, min(8, function.processor.vector_bytes // lanes))}")
        count = limit.apply("maximum", 0).apply("minimum", lanes).astype(counter)
        tiles.set(result, {}, function.vector(range(lanes), counter) < function.splat(count, lanes))

    def _assign(self, accumulator: ssa.Tile, place: Place, value: Value) -> None:
        variable = self._accumulators[self._tiles.key(accumulator, place)]
        whole = variable.get()
        if value.lanes < whole.lanes:
            widened = self._function.shuffle(value, value, [lane % value.lanes for lane in range(whole.lanes)])
            picks = [lane if lane < value.lanes else lane + whole.lanes for lane in range(whole.lanes)]
            value = self._function.shuffle(widened, whole, picks)
        variable.set(value)

    def _reduce(self, instruction: ssa.ReduceLanes) -> None:
        tiles, combiner, kept = self._tiles, instruction.combiner, instruction.results[0].axes
        lanes, totals = tiles.lanes([*kept, *instruction.axes]), []
        for place in tiles.places(kept):
            terms = [
                [tiles.get(operand, {**place, **other}, lanes) for operand in instruction.operands]
                for other in tiles.places(instruction.axes)
            ]
            total, *rest = terms
            for term in rest:
                total = across.combined(combiner, total, term)
            totals.append(total)
        if lanes > 1 and all(tiles.packs(x) and x.dtype.kind == "f" for x in instruction.results):
            packed = across.reduce_each(self._function, combiner, totals)
            for result, field in zip(instruction.results, packed, strict=True):
                tiles.set_packed(result, field)
            return
        for place, total in zip(tiles.places(kept), totals, strict=True):
            fields = across.reduce(self._function, combiner, total, tiles.lanes(kept))
            for result, field in zip(instruction.results, fields, strict=True):
                tiles.set(result, place, field)

    def _scan(self, scan: ssa.ScanLanes) -> None:
        tiles, axis, axes = self._tiles, scan.axis, scan.results[0].axes
        for place in tiles.places(axes):
            fields: Sequence[Value] = [tiles.get(operand, place, tiles.lanes(axes)) for operand in scan.operands]
            if axis not in place:
                fields = across.scan(self._function, scan.combiner, fields)
            elif place[axis]:
                earlier = [tiles.get(x, {**place, axis: place[axis] - 1}, tiles.lanes(axes)) for x in scan.results]
                fields = across.combined(scan.combiner, earlier, fields)
            for result, field in zip(scan.results, fields, strict=True):
                tiles.set(result, place, field)

    def _compress(self, compress: ssa.Compress) -> None:
        function, tiles, value = self._function, self._tiles, compress.value
        target = function.advance(
            self._pointers[compress.address.buffer], tiles.get(compress.address.offset), value.dtype
        )
        mask, (axis, width) = tiles.get(compress.mask), compress.row or (0, 1)
        columns = [tiles.get(value, {axis: column}, mask.lanes) for column in range(width)]
        masks, span = [mask] * width, width * mask.lanes
        if width > 1 and mask.lanes > 1:
            lanes = [range(column, span, width) for column in range(width)]
            columns = interleaving.joined(function, columns, lanes, span)
            pieces = [range(first, first + columns[0].lanes) for first in range(0, span, columns[0].lanes)]
            masks = [function.shuffle(mask, mask, [place // width for place in piece]) for piece in pieces]
        for piece, kept in zip(columns, masks, strict=True):
            across.compress(function, target, piece, kept)
            target = function.advance(target, across.count(function, kept), value.dtype)

    def _scatter(self, scatter: ssa.Scatter) -> None:
        tiles, combiner = self._tiles, scatter.combiner
        accesses = [self._access(address, scatter.masks, scatter.axes) for address in scatter.addresses]
        for place in accesses[0].places:
            values = [tiles.get(value, place, accesses[0].lanes) for value in scatter.values]
            if accesses[0].is_contiguous:  # Then the lanes cannot collide.
                rows = [access.only(place) for access in accesses]
                old = [row.load(value.dtype)[0] for row, value in zip(rows, values, strict=True)]
                for row, field in zip(rows, across.combined(combiner, old, values), strict=True):
                    row.store([field], None)
            else:
                targets = [access.lane_offsets(place) for access in accesses]
                across.scatter(self._function, combiner, targets, values, accesses[0].mask(place))

    def _loop(self, loop: ssa.Loop) -> None:
        """Whole tiles need no mask. What is left takes the narrowest steps that the axis allows."""
        tiles = self._tiles
        start, stop = tiles.get(loop.start), tiles.get(loop.stop)
        if loop.mask is None:
            self._steps(loop, start, stop, loop.step)
            return
        [axis] = loop.mask.axes
        narrow = tiles.axes[axis].lanes
        if loop.lead and loop.step > narrow:
            self._aligned_loop(loop, axis, start, stop, tiles.get(loop.lead))
            return
        if loop.step > narrow:
            end_of_whole = stop - ((stop - start) & (loop.step - 1))
            self._steps(loop, start, end_of_whole, loop.step)
            start = end_of_whole
        self._narrow_steps(loop, axis, start, stop)

    def _aligned_loop(self, loop: ssa.Loop, axis: int, start: Value, stop: Value, lead: Value) -> None:
        """Whole tiles, and then narrow steps at either end. Going round twice spares a second copy of the code."""
        middle = (start + lead).apply("minimum", stop)
        end = stop - ((stop - middle) & (loop.step - 1))
        self._steps(loop, middle, end, loop.step)
        with self._function.count(lead.equal(0).astype(INDEX), start.like(2)) as turn:
            is_first = turn.equal(0)
            self._narrow_steps(loop, axis, is_first.select(start, end), is_first.select(middle, stop))

    def _narrow_steps(self, loop: ssa.Loop, axis: int, start: Value, stop: Value) -> None:
        narrow = self._tiles.sizes[axis] = self._tiles.axes[axis].lanes
        self._steps(loop, start, stop, narrow, masked=narrow > 1)
        self._tiles.sizes[axis] = loop.step

    def _steps(self, loop: ssa.Loop, start: Value, stop: Value, step: int, masked: bool = False) -> None:
        function, tiles = self._function, self._tiles
        self._in_tight_loop = not any(isinstance(x, ssa.Loop) for x in ssa.instructions(loop.body))
        with function.count(start, stop, step) as index:
            tiles.set(loop.index, {}, index if self._in_tight_loop else opaque(index))
            if loop.mask and masked:
                tiles.all_true.discard(loop.mask)
                self._below(loop.mask, stop - index)
            elif loop.mask:
                tiles.all_true.add(loop.mask)
                for place in tiles.places(loop.mask.axes):
                    tiles.set(loop.mask, place, function.constant(True, bool, tiles.lanes(loop.mask.axes)))
            self.block(loop.body)
        self._in_tight_loop = False

    def _overlay(self, overlay: ssa.Overlay) -> None:
        function, tiles, condition = self._function, self._tiles, overlay.condition
        places, lanes = tiles.places(overlay.result.axes), tiles.lanes(overlay.result.axes)
        results = [function.variable(tiles.get(overlay.base, place, lanes)) for place in places]
        wanted = reduce(Value.__or__, (tiles.get(condition, place) for place in tiles.places(condition.axes)))
        with function.when(function.any(wanted)):
            self.block(overlay.body)
            for place, result in zip(places, results, strict=True):
                part = tiles.get(overlay.part, place, lanes)
                result.set(tiles.get(condition, place, lanes).select(part, result.get()) if condition.axes else part)
        for place, result in zip(places, results, strict=True):
            tiles.set(overlay.result, place, result.get())
