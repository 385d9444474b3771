"""Tile SSA: loops, accumulators, masked loads and stores, and elementwise operations on small fixed-size tiles.

This is all that a back end sees. It holds no size and no scalar's value, so one routine serves them all.
Operands broadcast by the numbers of their tile axes; a tile with no axes is a scalar.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from onepass.ir.nodes import Combiner, DType
from onepass.ir.operators import Operator


class Tile(NamedTuple):
    number: int
    dtype: DType
    axes: tuple[int, ...]

    def __str__(self) -> str:
        return f"v{self.number}"


@dataclass(frozen=True, slots=True)
class TileAxis:
    size: int
    lanes: int
    """How many of its elements share a vector register. No tile has two axes with more than one."""


@dataclass(frozen=True, slots=True)
class Buffer:
    dtype: DType
    is_scratch: bool = False
    """Then it has at least SCRATCH_ALIGNMENT spare bytes, so that a back end may round its address up."""


CACHE_LINE = SCRATCH_ALIGNMENT = 64


@dataclass(frozen=True, slots=True)
class Address:
    """buffer[offset + the sum of lane * stride over tile axes], in elements."""

    buffer: int
    offset: Tile
    strides: tuple[tuple[int, Tile | int], ...]
    ahead: int = 0
    """A hint: what lies so many bytes further on will be loaded soon."""

    @property
    def axes(self) -> tuple[int, ...]:
        return tuple(sorted({*self.offset.axes, *(axis for axis, _ in self.strides)}))


@dataclass(frozen=True, slots=True)
class Argument:
    result: Tile
    slot: int


@dataclass(frozen=True, slots=True)
class Constant:
    result: Tile
    bits: bytes


@dataclass(frozen=True, slots=True)
class Coordinate:
    """Which chunk this is, or which of the workers that run at the same time."""

    result: Tile
    name: Literal["chunk", "worker"]


@dataclass(frozen=True, slots=True)
class Spread:
    """start + lane"""

    result: Tile
    axis: int
    start: Tile


@dataclass(frozen=True, slots=True)
class Below:
    """lane < limit"""

    result: Tile
    axis: int
    limit: Tile


@dataclass(frozen=True, slots=True)
class Known:
    """truths[lane], along an axis that has no loop."""

    result: Tile
    axis: int
    truths: tuple[bool, ...]


@dataclass(frozen=True, slots=True)
class Apply:
    result: Tile
    operator: Operator
    operands: tuple[Tile, ...]


@dataclass(frozen=True, slots=True)
class Load:
    """Where a mask is false, memory is not touched and the result is zero."""

    result: Tile
    address: Address
    masks: tuple[Tile, ...]


@dataclass(frozen=True, slots=True)
class Store:
    address: Address
    value: Tile
    masks: tuple[Tile, ...]
    streaming: Tile | None = None
    """A hint: if this is true, the values would leave the cache before they are read."""


@dataclass(frozen=True, slots=True)
class Prefetch:
    """A hint that this will be loaded soon. The address may lie anywhere."""

    address: Address


@dataclass(frozen=True, slots=True)
class ReduceLanes:
    results: tuple[Tile, ...]
    combiner: Combiner
    operands: tuple[Tile, ...]
    axes: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Dot:
    """sums + left @ right, for tiles of two axes that share only `axis`. Factors may be narrower than their sums."""

    result: Tile
    left: Tile
    right: Tile
    sums: Tile
    axis: int


@dataclass(frozen=True, slots=True)
class ScanLanes:
    """Running totals along an axis. On a CPU those of non-negative terms must not decrease, whatever the rounding."""

    results: tuple[Tile, ...]
    combiner: Combiner
    operands: tuple[Tile, ...]
    axis: int


@dataclass(frozen=True, slots=True)
class LastLane:
    result: Tile
    axis: int
    operand: Tile


@dataclass(frozen=True, slots=True)
class CountLanes:
    """How many lanes of a mask with at most one axis are true."""

    result: Tile
    mask: Tile


@dataclass(frozen=True, slots=True)
class Compress:
    """Store the lanes where the mask is true side by side, in order, from a scalar address."""

    address: Address
    value: Tile
    mask: Tile
    row: tuple[int, int] | None = None
    """Another tile axis, and how many elements along it each lane stores."""


@dataclass(frozen=True, slots=True)
class Scatter:
    """For each lane of `axes` in turn where the masks hold, combine its values into memory: one address a field."""

    addresses: tuple[Address, ...]
    combiner: Combiner
    values: tuple[Tile, ...]
    masks: tuple[Tile, ...]
    axes: tuple[int, ...]
    locks: int | None = None
    """A buffer of LOCKS zeros, for a back end that cannot change such a bin atomically."""


LOCKS = 1 << 16


@dataclass(frozen=True, slots=True)
class Declare:
    """An accumulator, the one thing that changes. Only Read and Assign name it."""

    accumulator: Tile
    value: Tile


@dataclass(frozen=True, slots=True)
class Read:
    result: Tile
    accumulator: Tile


@dataclass(frozen=True, slots=True)
class Assign:
    accumulator: Tile
    value: Tile


@dataclass(frozen=True, slots=True)
class Loop:
    """for index in range(start, stop, step)

    Along a tile axis the step is the tile's size, and `mask` is index + lane < stop. A back end may take any such
    step with only the tile's first few lanes, and leave the accumulators' other lanes as they are.
    """

    index: Tile
    start: Tile
    stop: Tile
    step: int
    mask: Tile | None
    body: Block
    lead: Tile | None = None
    """A hint: after this many elements, stores start on a cache line."""


@dataclass(frozen=True, slots=True)
class Overlay:
    """where(condition, part, base). The body only computes `part`, so it may be skipped if no lane wants that."""

    result: Tile
    condition: Tile
    part: Tile
    base: Tile
    body: Block


Instruction: TypeAlias = (
    Argument
    | Constant
    | Coordinate
    | Spread
    | Below
    | Known
    | Apply
    | Load
    | Store
    | Prefetch
    | ReduceLanes
    | Dot
    | ScanLanes
    | LastLane
    | CountLanes
    | Compress
    | Scatter
    | Declare
    | Read
    | Assign
    | Loop
    | Overlay
)
Block: TypeAlias = tuple[Instruction, ...]


@dataclass(frozen=True, slots=True)
class Routine:
    """The work of one chunk."""

    buffers: tuple[Buffer, ...]
    tile_axes: tuple[TileAxis, ...]
    body: Block
    warps: int = 1


def instructions(block: Block) -> Iterator[Instruction]:
    for instruction in block:
        yield instruction
        if isinstance(instruction, Loop | Overlay):
            yield from instructions(instruction.body)
