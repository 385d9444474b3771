"""How a phase is cut up for one kind of machine. A schedule is plain data: lowering is the same for all."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from onepass.fusion.plan import Kernel, Layouts
from onepass.fusion.stage import Stage
from onepass.ir.index import Axis, Index, axes_in
from onepass.ir.nodes import DType
from onepass.lower.ssa import TileAxis

SLABS = Axis(-1, 1 << 62)
"""The axis along which a finish phase meets the chunks' partial results. A schedule may tile it like any other."""
FEW_BINS = 1024
"""So many are cheap to copy and combine, however little is scattered into them."""
WIDE_INDEX = np.dtype(np.int64)


@dataclass(frozen=True, slots=True)
class Blocking:
    """How products are cut up on a machine whose registers hold only a small tile of sums."""

    columns: TileAxis
    rows: int
    """The tile of sums."""
    length: int
    """How many rows of sums are finished before the rest of their sweep reads them."""
    depth: int
    """How many terms are added in registers."""
    across: int
    """How many neighbours are moved at a time when a tile is transposed."""


@dataclass(frozen=True, slots=True)
class Schedule:
    tiles: Mapping[Axis, TileAxis]
    """Any other axis is walked one element at a time."""
    chunk: Mapping[Axis, int]
    """How much of each row axis a chunk covers."""
    workers: int
    """The most chunks that run at the same time."""
    streaming: bool | None = None
    """Whether what is stored would leave the cache before it is read, for a machine that cares."""
    whole: frozenset[Axis] = frozenset()
    """Axes that need no loop, since one step covers a chunk's share. Values along them stay in registers."""
    recompute: bool = False
    """Whether a sweep computes again the maps that an earlier loop had, in place of keeping them in scratch space."""
    index: DType = WIDE_INDEX
    """The dtype of sizes and offsets."""
    warps: int = 1
    """How many groups of threads share each tile."""
    prefetch: int = 0
    """How many steps ahead a loop asks for the rows that it gathers."""
    ahead: int = 0
    """How many bytes ahead it asks for an array that it reads in order."""
    owners: Axis | None = None
    """An extra axis of chunks. Each does all the work, but scatters only into its own share of the bins."""
    private_bins: frozenset[Stage] = frozenset()
    """Scatters that give each chunk bins of its own, to be combined afterwards."""
    shared_bins: Mapping[Stage, int] = field(default_factory=dict)
    """Scatters whose chunks all use the same few sets of bins, a power of two, to be combined afterwards."""
    locked: frozenset[Stage] = frozenset()
    """Scatters that take a lock for each bin that they change."""
    contested: frozenset[Stage] = frozenset()
    """Assignments whose lanes and chunks go in any order, once each bin's last value has been found."""
    offsets_in_order: bool = True
    """Whether a scan adds up its chunks' totals one by one, so that a sum of non-negative terms never decreases."""
    outermost: tuple[Axis, ...] = ()
    """The first few rows, if their loops nest in another order than the plan's."""
    blocking: Blocking | None = None

    def step(self, axis: Axis) -> int:
        return self.tiles[axis].size if axis in self.tiles else 1

    def chunks_along(self, axis: Axis) -> int:
        return -(-axis.extent // self.chunk[axis])

    def slabs(self, stage: Stage) -> int:
        """How many partial results each of its totals has."""
        return math.prod(self.chunks_along(axis) for axis in self.chunk if axis in stage.along)


def widest_item(stage: Stage, along: Axis | None = None) -> int:
    """In bytes, among the arrays that it handles, or among those that vary along an axis."""
    elements = (*stage.steps, *stage.reads, *stage.operands)
    nodes = (node for node, position in elements if node.size > 1 and (not along or along in axes_in(position)))
    return max((node.dtype.itemsize for node in nodes), default=stage.node.dtype.itemsize)


def transposed_axis(vector: Axis, stages: Sequence[Stage], kernel: Kernel, layouts: Layouts) -> Axis | None:
    """The axis along which arrays are contiguous that are not so along the vector."""
    addresses = map(layouts.address, (*kernel.reads, *kernel.writes.values()))
    votes = Counter(axis for address in addresses for axis in contiguous_across(vector, address))
    shared = frozenset.intersection(*(stage.axes for stage in stages)) if stages else frozenset(votes)
    return next((axis for axis, _ in votes.most_common() if axis in shared - kernel.short), None)


def contiguous_across(vector: Axis, address: Index) -> list[Axis]:
    """The axes along which an address is contiguous, if it is strided along the vector."""
    if not address.is_affine or abs(address.coefficient(vector)) <= 1:
        return []
    return [axis for axis in sorted(address.axes) if address.coefficient(axis) == 1]
