"""Tile SSA for people to read."""

from collections.abc import Iterable, Iterator
from typing import assert_never

import numpy as np

from onepass.lower import ssa


def routine_text(routine: ssa.Routine) -> str:
    buffers = ", ".join(f"b{number}: {buffer.dtype}" for number, buffer in enumerate(routine.buffers))
    tiles = [f"  tile t{number} = {axis.size}" for number, axis in enumerate(routine.tile_axes)]
    return "\n".join([f"routine({buffers}):", *tiles, *_block(routine.body)])


def _block(block: ssa.Block) -> Iterator[str]:
    return (f"  {line}" for instruction in block for line in _lines(instruction))


def _lines(instruction: ssa.Instruction) -> Iterable[str]:
    match instruction:
        case ssa.Argument(result, slot):
            return [f"{_typed(result)} = argument {slot}"]
        case ssa.Constant(result, bits):
            return [f"{_typed(result)} = {np.frombuffer(bits, result.dtype)[0]}"]
        case ssa.Coordinate(result, name):
            return [f"{_typed(result)} = {name}"]
        case ssa.Spread(result, axis, start):
            return [f"{_typed(result)} = {start} + t{axis}"]
        case ssa.Below(result, axis, limit):
            return [f"{_typed(result)} = t{axis} < {limit}"]
        case ssa.Known(result, _, truths):
            return [f"{_typed(result)} = [{_listed(map(int, truths))}]"]
        case ssa.Apply(result, operator, operands):
            return [f"{_typed(result)} = {operator}({_listed(operands)})"]
        case ssa.Load(result, address, masks):
            return [f"{_typed(result)} = {_address(address)}{_masked(masks)}"]
        case ssa.Store(address, value, masks):
            return [f"{_address(address)} = {value}{_masked(masks)}"]
        case ssa.Prefetch(address):
            return [f"prefetch {_address(address)}"]
        case ssa.ReduceLanes(results, combiner, operands, axes):
            along = _listed(f"t{axis}" for axis in axes)
            return [f"{_listed(map(_typed, results))} = reduce {combiner.name}({_listed(operands)}) along {along}"]
        case ssa.Dot(result, left, right, sums, axis):
            return [f"{_typed(result)} = {sums} + dot({left}, {right}) along t{axis}"]
        case ssa.ScanLanes(results, combiner, operands, axis):
            return [f"{_listed(map(_typed, results))} = scan {combiner.name}({_listed(operands)}) along t{axis}"]
        case ssa.LastLane(result, axis, operand):
            return [f"{_typed(result)} = last {operand} along t{axis}"]
        case ssa.CountLanes(result, mask):
            return [f"{_typed(result)} = count {mask}"]
        case ssa.Compress(address, value, mask):
            return [f"{_address(address)}... = {value}[{mask}]"]
        case ssa.Scatter(addresses, combiner, values, masks):
            return [f"scatter {combiner.name}({_listed(map(_address, addresses))}; {_listed(values)}){_masked(masks)}"]
        case ssa.Declare(accumulator, value):
            return [f"accumulator {_typed(accumulator)} := {value}"]
        case ssa.Read(result, accumulator):
            return [f"{_typed(result)} = {accumulator}"]
        case ssa.Assign(accumulator, value):
            return [f"{accumulator} := {value}"]
        case ssa.Loop(index, start, stop, step, mask, body):
            names = f"{index}, {_typed(mask)}" if mask else index
            return [f"for {names} in range({start}, {stop}, {step}):", *_block(body)]
        case ssa.Overlay(result, condition, part, base, body):
            return [f"if any({condition}):", *_block(body), f"{_typed(result)} = where({condition}, {part}, {base})"]
        case _:
            assert_never(instruction)


def _listed(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def _typed(tile: ssa.Tile) -> str:
    return f"{tile}: {tile.dtype}" + (f"[{_listed(f't{axis}' for axis in tile.axes)}]" if tile.axes else "")


def _address(address: ssa.Address) -> str:
    steps = [f"t{axis}" if stride == 1 else f"t{axis} * {stride}" for axis, stride in address.strides]
    return f"b{address.buffer}[{' + '.join([str(address.offset), *steps])}]"


def _masked(masks: tuple[ssa.Tile, ...]) -> str:
    return f" if {' and '.join(map(str, masks))}" if masks else ""
