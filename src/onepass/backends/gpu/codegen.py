"""Prints tile SSA as Triton. A tile is a tensor with one dimension for each of its axes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from onepass.backends.gpu.arithmetic import Function, stored_as, triton_type
from onepass.backends.gpu.hazards import Hazards
from onepass.formulas.value import Value
from onepass.ir.combiners import combine
from onepass.ir.nodes import Combiner, DType
from onepass.ir.operators import BOOL, Operator
from onepass.lower import ssa
from onepass.lower.ssa import Tile

ENTRY = "kernel"
IMPORTS = "import triton\nimport triton.language as tl\nfrom triton.language.extra import libdevice"


@dataclass(frozen=True, slots=True)
class Source:
    """A module whose entry takes a pointer for each buffer, and then each argument."""

    functions: str
    pointers: tuple[DType, ...]
    scalars: tuple[DType, ...]
    warps: int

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
    return Source("\n\n\n".join([*kernel.definitions, entry]) + "\n", pointers, scalars, routine.warps)


def _parameter_names(pointers: int, scalars: int) -> list[str]:
    return [*(f"b{number}" for number in range(pointers)), *(f"a{slot}" for slot in range(scalars))]


class _Printer:
    def __init__(self, routine: ssa.Routine) -> None:
        self.function = Function()
        self._sizes = [axis.size for axis in routine.tile_axes]
        self._hazards = Hazards()
        self._aliases: dict[Tile, str] = {}
        self._combiners: dict[Combiner, str] = {}
        for axis, size in enumerate(self._sizes):
            self.function.emit(f"t{axis} = tl.arange(0, {size})")
        self._block(routine.body)

    def _block(self, block: ssa.Block) -> None:
        for instruction in block:
            if self._hazards.needs_barrier(instruction):
                self.function.emit("tl.debug_barrier()")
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
            case ssa.Apply(result, operator, operands):
                values = [function.named(self._aligned(x, result.axes), x.dtype) for x in operands]
                emit(f"{result} = {_call(function, operator, values)}")
            case ssa.Load(result, address, masks):
                mask = f", {self._mask(masks, result.axes)}, 0" if masks else ""
                load = f"tl.load({self._pointers(address, result.axes)}{mask})"
                emit(f"{result} = {load} != 0" if result.dtype == BOOL else f"{result} = {load}")
            case ssa.Store(address, value, masks):
                axes = address.axes
                stored = self._aligned(value, axes) + (".to(tl.uint8)" if value.dtype == BOOL else "")
                mask = f", {self._mask(masks, axes)}" if masks else ""
                emit(f"tl.store({self._pointers(address, axes)}, {stored}{mask})")
            case ssa.Read(result, value) | ssa.Declare(result, value) | ssa.Assign(result, value):
                emit(f"{result} = {self._filled(value, result.axes)}")
            case ssa.ReduceLanes():
                self._reduce(instruction)
            case ssa.Overlay(result, condition, part, base, body):
                self._block(body)
                emit(
                    f"{result} = tl.where({', '.join(self._aligned(x, result.axes) for x in (condition, part, base))})"
                )
            case ssa.Loop(index, start, stop, step, mask, body):
                with function.block(f"for {index} in range({name(start)}, {name(stop)}, {step}):"):
                    if mask:
                        emit(f"{mask} = t{mask.axes[0]} < {name(stop)} - {index}")
                    self._block(body)

    def _name(self, tile: Tile) -> str:
        return self._aliases.get(tile) or str(tile)

    def _aligned(self, tile: Tile, axes: Sequence[int]) -> str:
        """Ready to broadcast against a tile with these axes."""
        return _expanded(self._name(tile), tile.axes, axes)

    def _filled(self, tile: Tile, axes: Sequence[int]) -> str:
        return self._broadcast(self._aligned(tile, axes), tile.axes, axes)

    def _broadcast(self, text: str, present: Sequence[int], axes: Sequence[int]) -> str:
        return text if len(present) == len(axes) else f"tl.broadcast_to({text}, {[self._sizes[x] for x in axes]})"

    def _mask(self, masks: Iterable[Tile], axes: Sequence[int]) -> str:
        return " & ".join(self._aligned(mask, axes) for mask in masks)

    def _pointers(self, address: ssa.Address, axes: Sequence[int]) -> str:
        terms = [self._aligned(address.offset, axes)]
        for axis, stride in address.strides:
            lanes = _expanded(f"t{axis}", [axis], axes)
            terms.append(
                lanes if stride == 1 else f"{lanes} * {stride if isinstance(stride, int) else self._name(stride)}"
            )
        # Only the whole sum is sure to fit the dtype of an index.
        offset = f"({' + '.join(terms)})" if address.strides else terms[0]
        return self._broadcast(f"b{address.buffer} + {offset}", address.axes, axes)

    def _reduce(self, instruction: ssa.ReduceLanes) -> None:
        axes = sorted({*instruction.results[0].axes, *instruction.axes})
        fields = [self._filled(operand, axes) for operand in instruction.operands]
        results, combiner = [str(result) for result in instruction.results], self._combiner(instruction.combiner)
        for axis in reversed(instruction.axes):
            operands = fields[0] if len(fields) == 1 else f"({', '.join(fields)})"
            self.function.emit(f"{', '.join(results)} = tl.reduce({operands}, {axes.index(axis)}, {combiner})")
            fields = results

    def _combiner(self, combiner: Combiner) -> str:
        if combiner not in self._combiners:
            self._combiners[combiner] = name = f"combine{len(self._combiners)}"
            body = Function()

            def apply(operator: Operator, operands: Sequence[Value]) -> Value:
                return body.value(_call(body, operator, operands), operator.result_dtype(operands[-1].dtype))

            left, right = (
                [body.named(f"{side}{number}", field.dtype) for number, field in enumerate(combiner.identity)]
                for side in ("left", "right")
            )
            _define(self.function, name, left + right, body, combine(combiner, left, right, apply, body.constant))
        return self._combiners[combiner]


def _expanded(text: str, present: Sequence[int], axes: Sequence[int]) -> str:
    if len(present) in (0, len(axes)):
        return text
    return f"{text}[{', '.join(':' if axis in present else 'None' for axis in axes)}]"


def _call(caller: Function, operator: Operator, operands: Sequence[Value]) -> str:
    """An expression for the operator's value. A formula of several steps becomes a function of its own."""
    body, texts = Function(), [operand.text for operand in operands]
    parameters = [body.named(f"{{{number}}}", operand.dtype) for number, operand in enumerate(operands)]
    result = body.library(operator.name, *parameters) if operator.libdevice else operator.formula(*parameters)
    if len(body.lines) <= 1 and not body.constants:
        return (body.lines[0].partition(" = ")[2] if body.lines else result.text).format(*texts)
    name = f"{operator.name}_{operands[-1].dtype.name}"
    _define(caller, name, parameters, body, [result])
    return f"{name}({', '.join(texts)})"


def _define(caller: Function, name: str, parameters: Sequence[Value], body: Function, results: Sequence[Value]) -> None:
    body.emit(f"return {', '.join(result.text for result in results)}")
    text = body.text(name, [parameter.text for parameter in parameters]).format(*"abcdefgh")
    caller.definitions |= body.definitions | {text: None}
