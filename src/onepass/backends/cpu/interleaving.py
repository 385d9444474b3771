"""Vectors whose elements alternate in memory, as the x, y and z of points do.

Every shuffle is of two registers. LLVM would take a wider one, or a load of an odd length, apart into single elements.
"""

from collections.abc import Callable, Sequence
from functools import cache

from onepass.backends.cpu.builder import Function, Pointer
from onepass.backends.cpu.lanes import part
from onepass.backends.cpu.tiles import Tiles
from onepass.formulas.value import Value
from onepass.ir.nodes import DType

Picks = Sequence[int]
"""Where each lane of a vector lies, counted from the start of their span."""


def load(tiles: Tiles, start: Pointer, span: int, dtype: DType, vectors: Sequence[Picks]) -> list[Value]:
    function = tiles.function
    width = min(function.processor.vector_bytes // dtype.itemsize, 1 << span.bit_length() - 1)
    register = cache(lambda first: function.load(function.advance(start, first, dtype), dtype, width))

    def source(pick: int) -> tuple[int, int]:
        first = min(pick - pick % width, span - width)  # The last register overlaps the one before.
        return first, pick - first

    def vector(picks: Picks) -> Value:
        pieces = (picks[first : first + width] for first in range(0, len(picks), width))
        return tiles.join([_picked(function, register, list(map(source, piece))) for piece in pieces])

    return list(map(vector, vectors))


def joined(function: Function, values: Sequence[Value], vectors: Sequence[Picks], span: int) -> list[Value]:
    """The span as it would lie in memory, a register at a time, with anything in its gaps."""
    lanes = values[0].lanes
    width = min(function.processor.vector_bytes // values[0].dtype.itemsize, lanes)
    register = cache(lambda first: part(function, values[first // lanes], first % lanes, width))
    sources = {pick: lane for lane, pick in enumerate(pick for picks in vectors for pick in picks)}
    places = [sources.get(pick, 0) for pick in range(span + -span % width)]
    picks = [(place - place % width, place % width) for place in places]
    return [_picked(function, register, picks[first : first + width]) for first in range(0, len(picks), width)]


def _picked(function: Function, register: Callable[[int], Value], picks: Sequence[tuple[int, int]]) -> Value:
    """For each lane, a lane of one of the registers."""
    first, *others = dict.fromkeys(number for number, _ in picks)
    result = register(first)
    spare = [0] * (result.lanes - len(picks))
    order = [lane for _, lane in picks]
    for other in others or [first]:
        taken = [
            lane + result.lanes if number == other else old for (number, lane), old in zip(picks, order, strict=True)
        ]
        result, order = function.shuffle(result, register(other), taken + spare), list(range(len(picks)))
    return part(function, result, 0, len(picks))
