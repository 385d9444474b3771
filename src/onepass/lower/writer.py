"""Builds tile SSA. A pure operation lands in the outermost block that has its operands, and only once."""

import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from onepass.ir.nodes import Combiner, DType
from onepass.ir.operators import BOOL, OPERATORS, Operator, cast_to
from onepass.lower import ssa
from onepass.lower.ssa import Address, Instruction, Tile


@dataclass(eq=False)
class _Scope:
    depth: int
    is_loop: bool = True
    is_open: bool = True
    body: list[Instruction] = field(default_factory=list)


class Writer:
    def __init__(self, index: DType) -> None:
        self.index = index
        self._scopes = [_Scope(0)]
        self._home: dict[Tile, _Scope] = {}
        self._known: dict[Hashable, Tile] = {}
        self._numbers = itertools.count()

    @property
    def body(self) -> ssa.Block:
        return tuple(self._scopes[0].body)

    def is_visible(self, tile: Tile | None) -> bool:
        return tile is not None and self._home[tile].is_open

    def depth(self, tile: Tile) -> int:
        return self._home[tile].depth

    def pure(self, kind: Callable[..., Instruction], dtype: DType, axes: Iterable[int], *fields: Any) -> Tile:
        key = (kind, dtype, *fields)
        if not self.is_visible(self._known.get(key)):
            depth = max((self.depth(tile) for tile in _tiles_in(fields)), default=0)
            # Leaving an overlay is worth it only to leave a loop too.
            in_innermost_loop = not any(scope.is_loop for scope in self._scopes[depth + 1 :])
            scope = self._scopes[-1 if in_innermost_loop else depth]
            self._known[key] = result = self._new(dtype, axes, scope)
            scope.body.append(kind(result, *fields))
        return self._known[key]

    def constant(self, number: Any, dtype: DTypeLike | None = None) -> Tile:
        scalar = np.array(number, self.index if dtype is None else dtype)
        return self.pure(ssa.Constant, scalar.dtype, (), scalar.tobytes())

    def apply(self, operator: Operator | str, *operands: Tile) -> Tile:
        if isinstance(operator, str):
            operator = OPERATORS[operator]
        return self.pure(ssa.Apply, operator.result_dtype(operands[-1].dtype), _axes(operands), operator, operands)

    def cast(self, tile: Tile, dtype: DType) -> Tile:
        return tile if tile.dtype == dtype else self.apply(cast_to(dtype), tile)

    def all(self, conditions: Sequence[Tile]) -> Tile:
        first, *rest = sorted(conditions, key=self.depth)
        for condition in rest:
            first = self.apply("bitwise_and", first, condition)
        return first

    def load(self, dtype: DType, address: Address, masks: tuple[Tile, ...]) -> Tile:
        """From memory that keeps its contents until after its last load."""
        return self.pure(ssa.Load, dtype, {*address.axes, *_axes(masks)}, address, masks)

    def load_now(self, dtype: DType, address: Address, masks: tuple[Tile, ...]) -> Tile:
        result = self._new(dtype, {*address.axes, *_axes(masks)})
        self.add(ssa.Load(result, address, masks))
        return result

    def add(self, instruction: Instruction) -> None:
        self._scopes[-1].body.append(instruction)

    def declare(self, value: Tile, axes: Iterable[int]) -> Tile:
        accumulator = self._new(value.dtype, axes)
        self.add(ssa.Declare(accumulator, value))
        return accumulator

    def read(self, accumulator: Tile) -> Tile:
        result = self._new(accumulator.dtype, accumulator.axes)
        self.add(ssa.Read(result, accumulator))
        return result

    def reduce_lanes(self, combiner: Combiner, operands: Sequence[Tile], axes: Iterable[int]) -> Sequence[Tile]:
        axes = tuple(sorted(axes))
        if not axes:
            return operands
        results = tuple(self._new(operand.dtype, _axes(operands) - set(axes)) for operand in operands)
        self.add(ssa.ReduceLanes(results, combiner, tuple(operands), axes))
        return results

    def dot(self, left: Tile, right: Tile, sums: Tile, axis: int) -> Tile:
        return self.pure(ssa.Dot, sums.dtype, sums.axes, left, right, sums, axis)

    def scan_lanes(self, combiner: Combiner, operands: Sequence[Tile], axis: int) -> Sequence[Tile]:
        results = tuple(self._new(operand.dtype, _axes(operands) | {axis}) for operand in operands)
        self.add(ssa.ScanLanes(results, combiner, tuple(operands), axis))
        return results

    def last_lane(self, operand: Tile, axis: int) -> Tile:
        if axis not in operand.axes:
            return operand
        return self.pure(ssa.LastLane, operand.dtype, set(operand.axes) - {axis}, axis, operand)

    @contextmanager
    def loop(
        self, start: Tile, stop: Tile, step: int, axis: int | None = None, lead: Tile | None = None
    ) -> Iterator[tuple[Tile, Tile | None]]:
        """Gives the index, and the mask if the loop runs along a tile axis."""
        with self._scope(is_loop=True) as scope:
            index, mask = self._new(self.index, ()), None if axis is None else self._new(BOOL, [axis])
            yield index, mask
        self.add(ssa.Loop(index, start, stop, step, mask, tuple(scope.body), lead))

    def overlay(self, condition: Tile, compute_part: Callable[[], Tile], base: Tile) -> Tile:
        with self._scope(is_loop=False) as scope:
            part = compute_part()
        if not scope.body:
            return self.apply("where", condition, part, base)
        result = self._new(base.dtype, _axes([condition, part, base]))
        self.add(ssa.Overlay(result, condition, part, base, tuple(scope.body)))
        return result

    @contextmanager
    def _scope(self, is_loop: bool) -> Iterator[_Scope]:
        self._scopes.append(_Scope(len(self._scopes), is_loop))
        yield self._scopes[-1]
        self._scopes.pop().is_open = False

    def _new(self, dtype: DType, axes: Iterable[int], scope: _Scope | None = None) -> Tile:
        tile = Tile(next(self._numbers), dtype, tuple(sorted(axes)))
        self._home[tile] = scope or self._scopes[-1]
        return tile


def _axes(tiles: Iterable[Tile]) -> set[int]:
    return {axis for tile in tiles for axis in tile.axes}


def _tiles_in(fields: Iterable[Any]) -> Iterator[Tile]:
    for part in fields:
        if isinstance(part, Tile):
            yield part
        elif isinstance(part, tuple):
            yield from _tiles_in(part)
        elif isinstance(part, Address):
            yield from _tiles_in((part.offset, part.strides))
