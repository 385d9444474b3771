"""Runs tile SSA in NumPy, one instruction at a time. It defines what a routine means, and checks every address."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, TypeAlias, assert_never

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from onepass.ir.combiners import combine
from onepass.ir.operators import Operator
from onepass.lower import ssa

Array: TypeAlias = NDArray[Any]


class OutOfBounds(Exception):
    """A routine touched memory that is not its own, which is a fault of the planner or of lowering."""


def interpret(routine: ssa.Routine, arguments: Sequence[bytes], chunks: int, *arrays: Array) -> None:
    memories = [_Memory(array, buffer.dtype) for array, buffer in zip(arrays, routine.buffers, strict=True)]
    with np.errstate(all="ignore"):
        for chunk in range(chunks):
            _Chunk(routine, arguments, memories, chunk).run(routine.body)


class _Memory:
    """An array's elements by their distance from its first, which may be negative."""

    def __init__(self, array: Array, dtype: np.dtype[Any]) -> None:
        """The dtype is wider than the array's where bytes are read as words."""
        spans = [
            (extent - 1) * stride // array.itemsize for extent, stride in zip(array.shape, array.strides, strict=True)
        ]
        self._lowest = sum(span for span in spans if span < 0)
        rising = np.flip(array[None], tuple(dimension for dimension, span in enumerate(spans, 1) if span < 0))
        self.elements = as_strided(rising, (sum(map(abs, spans)) + 1 if array.size else 0,), (array.itemsize,))
        if dtype.itemsize > array.itemsize:
            words = self.elements[-self._lowest :]
            self.elements, self._lowest = words[: len(words) - len(words) % dtype.itemsize].view(dtype), 0

    def places(self, offsets: Array) -> Array:
        places = offsets - self._lowest
        if places.size and not 0 <= places.min() <= places.max() < len(self.elements):
            raise OutOfBounds(f"offsets {offsets.min()} to {offsets.max()} in {len(self.elements)} elements")
        return places


class _Chunk:
    """A tile is an array with one dimension for each of the routine's tile axes, of length 1 where it lacks that."""

    def __init__(self, routine: ssa.Routine, arguments: Sequence[bytes], buffers: Sequence[_Memory], chunk: int):
        self._arguments, self._buffers, self._chunk = arguments, buffers, chunk
        self._sizes = [axis.size for axis in routine.tile_axes]
        self._lanes = np.indices(self._sizes, np.int64, sparse=True)
        self._values: dict[ssa.Tile, Array] = {}

    def run(self, block: ssa.Block) -> None:
        for instruction in block:
            self._execute(instruction)

    def _execute(self, instruction: ssa.Instruction) -> None:
        values = self._values
        match instruction:
            case ssa.Apply(result, operator, operands):
                self._set(result, _apply(operator, [values[x] for x in operands]))
            case ssa.Load(result, address, masks):
                places, active = self._places(address, masks, result.axes)
                values[result] = np.zeros(active.shape, result.dtype)
                values[result][active] = self._buffers[address.buffer].elements[places]
            case ssa.Store(address, value, masks):
                places, active = self._places(address, masks, address.axes)
                self._buffers[address.buffer].elements[places] = np.broadcast_to(values[value], active.shape)[active]
            case ssa.Read(result, value) | ssa.Declare(result, value) | ssa.Assign(result, value):
                self._set(result, values[value])
            case ssa.Argument(result, slot):
                self._set(result, np.frombuffer(self._arguments[slot], result.dtype, 1)[0])
            case ssa.Constant(result, bits):
                self._set(result, np.frombuffer(bits, result.dtype)[0])
            case ssa.Coordinate(result, name):
                self._set(result, result.dtype.type(self._chunk if name == "chunk" else 0))
            case ssa.Spread(result, axis, start):
                self._set(result, values[start] + self._lanes[axis].astype(result.dtype))
            case ssa.Below(result, axis, limit):
                self._set(result, self._lanes[axis] < values[limit])
            case ssa.Known(result, axis, truths):
                self._set(result, np.array(truths)[self._lanes[axis]])
            case ssa.Prefetch():
                pass
            case ssa.ReduceLanes():
                self._reduce(instruction)
            case ssa.Dot(result, left, right, sums, axis):
                terms = values[left].astype(result.dtype) * values[right].astype(result.dtype)
                self._set(result, values[sums] + terms.sum(axis, result.dtype, keepdims=True))
            case ssa.ScanLanes():
                self._scan(instruction)
            case ssa.LastLane(result, axis, operand):
                self._set(result, values[operand].take([-1], axis))
            case ssa.CountLanes(result, mask):
                self._set(result, values[mask].sum(dtype=result.dtype))
            case ssa.Compress(address, value, mask, row):
                rows = (
                    [values[value].take([at], row[0], mode="clip") for at in range(row[1])] if row else [values[value]]
                )
                kept = np.stack([np.broadcast_to(x, values[mask].shape)[values[mask]] for x in rows], -1).ravel()
                memory = self._buffers[address.buffer]
                memory.elements[memory.places(values[address.offset].item() + np.arange(len(kept)))] = kept
            case ssa.Scatter():
                self._scatter(instruction)
            case ssa.Overlay(result, condition, part, base, body):
                self.run(body)
                self._set(result, np.where(values[condition], values[part], values[base]))
            case ssa.Loop(index, start, stop, step, mask, body):
                for position in range(values[start].item(), values[stop].item(), step):
                    self._set(index, index.dtype.type(position))
                    if mask:
                        self._set(mask, position + self._lanes[mask.axes[0]] < values[stop])
                    self.run(body)
            case _:
                assert_never(instruction)

    def _shape(self, axes: Sequence[int]) -> tuple[int, ...]:
        return tuple([size if axis in axes else 1 for axis, size in enumerate(self._sizes)])

    def _set(self, tile: ssa.Tile, value: Any) -> None:
        assert value.dtype == tile.dtype, f"{tile} is {value.dtype}, not {tile.dtype}"
        shape = self._shape(tile.axes)
        self._values[tile] = np.asarray(value) if value.shape == shape else np.full(shape, value)

    def _places(self, address: ssa.Address, masks: Sequence[ssa.Tile], axes: Sequence[int]) -> tuple[Array, Array]:
        values, shape = self._values, self._shape(axes)
        offsets = np.zeros(shape, np.int64) + values[address.offset]
        for axis, stride in address.strides:
            offsets += self._lanes[axis] * (stride if isinstance(stride, int) else values[stride])
        active = np.asarray(reduce(np.logical_and, (values[mask] for mask in masks), np.ones(shape, bool)))
        return self._buffers[address.buffer].places(np.asarray(offsets)[active]), active

    def _reduce(self, instruction: ssa.ReduceLanes) -> None:
        shape = self._shape([*instruction.results[0].axes, *instruction.axes])
        fields = [np.broadcast_to(self._values[operand], shape) for operand in instruction.operands]
        for axis in instruction.axes:
            while (size := fields[0].shape[axis]) > 1:
                left, right, odd = zip(*(np.split(x, [size // 2, size // 2 * 2], axis) for x in fields), strict=True)
                halves = combine(instruction.combiner, left, right, _apply, np.array)
                fields = [np.concatenate(pair, axis) for pair in zip(halves, odd, strict=True)]
        for result, field in zip(instruction.results, fields, strict=True):
            self._set(result, field)

    def _scan(self, instruction: ssa.ScanLanes) -> None:
        """Sklansky's: in blocks of twice the span, the upper half takes in the last total of the lower."""
        axis, shape, span = instruction.axis, self._shape(instruction.results[0].axes), 1
        fields = [np.broadcast_to(self._values[operand], shape) for operand in instruction.operands]
        while span < shape[axis]:
            earlier = [field.take(np.arange(shape[axis]) // span * span - 1, axis) for field in fields]
            joined = combine(instruction.combiner, earlier, fields, _apply, np.array)
            fields = [np.where(self._lanes[axis] & span, *pair) for pair in zip(joined, fields, strict=True)]
            span *= 2
        for result, field in zip(instruction.results, fields, strict=True):
            self._set(result, field)

    def _scatter(self, instruction: ssa.Scatter) -> None:
        arrays = [self._buffers[address.buffer].elements for address in instruction.addresses]
        places, active = self._places(instruction.addresses[0], instruction.masks, instruction.axes)
        values = [np.broadcast_to(self._values[value], active.shape)[active] for value in instruction.values]
        waiting = np.arange(len(places))
        while len(waiting):  # Each round takes the first lane that is waiting for each place.
            first = np.unique(places[waiting], return_index=True)[1]
            lanes, waiting = waiting[first], np.delete(waiting, first)
            old, new = [array[places[lanes]] for array in arrays], [value[lanes] for value in values]
            for array, field in zip(arrays, combine(instruction.combiner, old, new, _apply, np.array), strict=True):
                array[places[lanes]] = field


def _apply(operator: Operator, operands: Sequence[Array]) -> Array:
    if operator.name == "power" and operands[1].dtype.kind == "i":
        operands = [operands[0], np.maximum(operands[1], 0)]  # NumPy raises, even for a lane that is masked off.
    return np.asarray(operator.reference(*operands))
