"""How a phase is cut up for one kind of machine. A schedule is plain data: lowering is the same for all."""

from collections.abc import Mapping
from dataclasses import dataclass

from onepass.ir.index import Axis
from onepass.lower.ssa import TileAxis


@dataclass(frozen=True, slots=True)
class Schedule:
    tiles: Mapping[Axis, TileAxis]
    """Any other axis is walked one element at a time."""
    chunk: Mapping[Axis, int]
    """How much of each row axis a chunk covers."""
    workers: int
    """The most chunks that run at the same time."""
    streaming: bool = False
    """Whether what is stored would leave the cache before it is read."""

    def chunks_along(self, axis: Axis) -> int:
        return -(-axis.extent // self.chunk[axis])
