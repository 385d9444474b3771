"""Prints tile SSA as Triton. A tile is a tensor with one dimension for each of its axes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import assert_never

import numpy as np

from onepass.backends.gpu import atomics, lanes
from onepass.backends.gpu.arithmetic import Function, stored_as, triton_type
from onepass.backends.gpu.calls import call
from onepass.backends.gpu.hazards import Hazards
from onepass.formulas.casts import is_bfloat16
from onepass.formulas.value import Value
from onepass.ir.nodes import DType
from onepass.ir.operators import BOOL
from onepass.lower import ssa
from onepass.lower.ssa import Tile

ENTRY = "kernel"
PRODUCT_STAGES = 2
IMPORTS = "import triton\nimport triton.language as tl\nfrom triton.language.extra import libdevice"


@dataclass(frozen=True, slots=True)
class Source:
    """A module whose entry takes a pointer for each buffer, and then each argument."""

    functions: str
    pointers: tuple[DType, ...]
    scalars: tuple[DType, ...]
    warps: int
    stages: int
    """How many steps of a loop have their loads under way at once."""

    @property
    def names(self) -> list[str]:
        return _parameter_names(len(self.pointers), len(self.scalars))

    def __str__(self) -> str:
        return f"{IMPORTS}\n\n\n{self.functions}"


@lru_cache(1024)
def triton_source(routine: ssa.Routine) -> Source:
    slots = {x.slot: x.result.dtype for x in ssa.instructions(routine.body) if isinstance(x, ssa.Argument)}
    pointers = tuple(stored_as(buffer.dtype) for buffer in routine.buffers)
    scalars = tuple(stored_as(slots[slot]) for slot in range(len(slots)))
    kernel = _Printer(routine).function
    entry = kernel.text(ENTRY, _parameter_names(len(pointers), len(scalars)))
    stages = PRODUCT_STAGES if any(isinstance(x, ssa.Dot) for x in ssa.instructions(routine.body)) else 1
    return Source("\n\n\n".join([*kernel.definitions, entry]) + "\n", pointers, scalars, routine.warps, stages)


def _parameter_names(pointers: int, scalars: int) -> list[str]:
    return [*(f"b{number}" for number in range(pointers)), *(f"a{slot}" for slot in range(scalars))]


class _Printer:
    def __init__(self, routine: ssa.Routine) -> None:
        self.function = Function()
        self._sizes = [axis.size for axis in routine.tile_axes]
        self._hazards = Hazards()
        self._aliases: dict[Tile, str] = {}
        for axis, size in enumerate(self._sizes):
            self.function.emit(f"t{axis} = tl.arange(0, {size})")
        self._block(routine.body)

    def _block(self, block: ssa.Block) -> None:
        for instruction in block:
            if self._hazards.needs_barrier(instruction):
                self.function.barrier()
            self._instruction(instruction)

    def _instruction(self, instruction: ssa.Instruction) -> None:
        function, emit, name = self.function, self.function.emit, self._name
        match instruction:
            case ssa.Argument(result, slot):
                self._aliases[result] = f"(a{slot} != 0)" if result.dtype == BOOL else f"a{slot}"
            case ssa.Constant(result, bits):
                self._aliases[result] = function.constant(np.frombuffer(bits, result.dtype)[0], result.dtype).text
            case ssa.Coordinate(result):  # All chunks may run at once, so each is its own worker.
                emit(f"{result} = tl.program_id(0).to({triton_type(result.dtype)})")
            case ssa.Spread(result, axis, start):
                emit(f"{result} = {name(start)} + t{axis}")
            case ssa.Below(result, axis, limit):
                emit(f"{result} = t{axis} < {name(limit)}")
            case ssa.Known(result, axis, truths):
                emit(f"{result} = ({sum(truth << lane for lane, truth in enumerate(truths))} >> t{axis}) & 1 != 0")
            case ssa.Apply(result, operator, operands):
                values = [function.named(self._aligned(x, result.axes), x.dtype) for x in operands]
                emit(f"{result} = {call(function, operator, values)}")
            case ssa.Load(result, address, masks):
                pointers = self._pointers(address, result.axes)
                emit(f"{result} = {function.load(pointers, result.dtype, self._mask(masks, result.axes))}")
            case ssa.Store(address, value, masks):
                stored = function.named(self._aligned(value, address.axes), value.dtype)
                function.store(self._pointers(address, address.axes), stored, self._mask(masks, address.axes))
            case ssa.Read(result, value) | ssa.Declare(result, value) | ssa.Assign(result, value):
                emit(f"{result} = {self._filled(value, result.axes)}")
            case ssa.ReduceLanes(results, combiner, operands, along):
                axes = sorted({*results[0].axes, *along})
                fields = [self._tensor(operand, axes) for operand in operands]
                self._name_results(results, lanes.reduce(function, combiner, fields, map(axes.index, along)))
            case ssa.Dot(result, left, right, sums, axis):
                rows, columns = result.axes
                first, second = (left, right) if rows in left.axes else (right, left)
                matrices = [self._matrix(first, (rows, axis)), self._matrix(second, (axis, columns)), name(sums)]
                emit(f"{result} = tl.dot({', '.join(matrices)}, 'ieee', out_dtype={triton_type(result.dtype)})")
            case ssa.ScanLanes(results, combiner, operands, axis):
                fields = [self._tensor(operand, results[0].axes) for operand in operands]
                self._name_results(results, lanes.scan(function, combiner, fields, results[0].axes.index(axis)))
            case ssa.LastLane(result, axis, operand):
                is_last = _expanded(f"(t{axis} == {self._sizes[axis] - 1})", [axis], operand.axes)
                tile, dimension = self._tensor(operand, operand.axes), operand.axes.index(axis)
                self._name_results([result], [lanes.pick(function, tile, function.named(is_last, BOOL), [dimension])])
            case ssa.CountLanes(result, mask):
                count = lanes.count(function, self._tensor(mask, mask.axes), len(mask.axes))
                self._name_results([result], [count.astype(result.dtype)])
            case ssa.Compress():
                self._compress(instruction)
            case ssa.Scatter():
                self._scatter(instruction)
            case ssa.Overlay(result, condition, part, base, body):
                self._block(body)
                emit(
                    f"{result} = tl.where({', '.join(self._aligned(x, result.axes) for x in (condition, part, base))})"
                )
            case ssa.Loop(index, start, stop, step, inside, body):
                with (
                    function.block(f"for {index} in range({name(start)}, {name(stop)}, {step}):"),
                    self._hazards.loop(),
                ):
                    if inside:
                        emit(f"{inside} = t{inside.axes[0]} < {name(stop)} - {index}")
                    self._block(body)
            case ssa.Prefetch():
                pass
            case _:
                assert_never(instruction)

    def _name(self, tile: Tile) -> str:
        return self._aliases.get(tile) or str(tile)

    def _aligned(self, tile: Tile, axes: Sequence[int]) -> str:
        """Ready to broadcast against a tile with these axes."""
        return _expanded(self._name(tile), tile.axes, axes)

    def _filled(self, tile: Tile, axes: Sequence[int]) -> str:
        return self._broadcast(self._aligned(tile, axes), tile.axes, axes)

    def _broadcast(self, text: str, present: Sequence[int], axes: Sequence[int]) -> str:
        return text if len(present) == len(axes) else f"tl.broadcast_to({text}, {[self._sizes[x] for x in axes]})"

    def _matrix(self, tile: Tile, axes: tuple[int, int]) -> str:
        text = self._name(tile) + (".to(tl.bfloat16, bitcast=True)" if is_bfloat16(tile.dtype) else "")
        return text if tile.axes == axes else f"tl.trans({text})"

    def _mask(self, masks: Iterable[Tile], axes: Sequence[int]) -> str:
        return " & ".join(self._aligned(mask, axes) for mask in masks)

    def _tensor(self, tile: Tile, axes: Sequence[int]) -> Value:
        return self.function.named(self._filled(tile, axes), tile.dtype)

    def _name_results(self, results: Sequence[Tile], values: Sequence[Value]) -> None:
        self._aliases |= {result: value.text for result, value in zip(results, values, strict=True)}

    def _offset(self, address: ssa.Address, axes: Sequence[int]) -> str:
        terms = [self._aligned(address.offset, axes)]
        for axis, stride in address.strides:
            lane = _expanded(f"t{axis}", [axis], axes)
            factor = stride if isinstance(stride, int) else self._name(stride)
            terms.append(lane if stride == 1 else f"{lane} * {factor}")
        # Only the whole sum is sure to fit the dtype of an index.
        return f"({' + '.join(terms)})" if address.strides else terms[0]

    def _pointers(self, address: ssa.Address, axes: Sequence[int]) -> str:
        return self._broadcast(f"b{address.buffer} + {self._offset(address, axes)}", address.axes, axes)

    def _compress(self, compress: ssa.Compress) -> None:
        mask, axes = compress.mask, sorted([*compress.mask.axes, *(compress.row or ())[:1]])
        rank = lanes.count_before(self.function, self._tensor(mask, mask.axes)).text if mask.axes else "0"
        offset, is_stored = _expanded(rank, mask.axes, axes), self._aligned(mask, axes)
        if compress.row:
            axis, width = compress.row
            column = _expanded(f"t{axis}", [axis], axes)
            offset, is_stored = f"({offset} * {width} + {column})", f"{is_stored} & ({column} < {width})"
        self.function.store(
            f"{self._pointers(compress.address, ())} + {offset}", self._tensor(compress.value, axes), is_stored
        )

    def _scatter(self, scatter: ssa.Scatter) -> None:
        function, axes = self.function, scatter.axes
        shape = [self._sizes[axis] for axis in axes] or [1]

        def tensor(text: str, dtype: DType) -> Value:
            return function.value(f"tl.broadcast_to({text}, {shape})", dtype)

        targets = [(f"b{x.buffer}", tensor(self._offset(x, axes), x.offset.dtype)) for x in scatter.addresses]
        values = [tensor(self._aligned(value, axes), value.dtype) for value in scatter.values]
        mask = tensor(self._mask(scatter.masks, axes), BOOL)
        locks = None if scatter.locks is None else f"b{scatter.locks}"
        atomics.Scatter(function, scatter.combiner, targets, values, shape).write(mask, locks)


def _expanded(text: str, present: Sequence[int], axes: Sequence[int]) -> str:
    if len(present) in (0, len(axes)):
        return text
    return f"{text}[{', '.join(':' if axis in present else 'None' for axis in axes)}]"
