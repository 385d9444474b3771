"""A value that a later sweep reads waits in a row of each worker's own. Rows are padded to whole tiles."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

from onepass.fusion.plan import Sweep
from onepass.fusion.products import narrow_factors
from onepass.fusion.stage import Stage
from onepass.ir import build
from onepass.ir.index import ZERO, Axis, Index, flatten, row_major_strides, volume
from onepass.ir.nodes import DType, Node
from onepass.lower.schedule import Schedule
from onepass.lower.ssa import SCRATCH_ALIGNMENT

Sweeps: TypeAlias = Mapping[Stage, Sequence[Sweep]]
"""The loops around each stage."""
MOST_RECOMPUTED_TERMS, MOST_RECOMPUTED_NARROW_TERMS = 256, 1024
"""For each element of a product. About so many take as long as storing it and loading it again."""


OWN_RAGGED_BYTES = 128 << 10


class RaggedRows(NamedTuple):
    """A short row waits in its worker's own part, which stays in cache. The whole value has room after those."""

    axis: Axis
    longest: int


@dataclass(frozen=True, slots=True)
class Scratch:
    """The value is at array[worker * row + index + lanes], where `lanes` counts from the start of the tile."""

    array: Node
    row: int
    index: Index
    lanes: Index
    ragged: RaggedRows | None = None


def flat_array(dtype: DType, size: int) -> Node:
    return build.array(dtype, (size,), (1,))


def dense_index(axes: Sequence[Axis], extents: Sequence[int]) -> Index:
    return flatten(tuple(map(Index.of, axes)), row_major_strides(extents))


def plan_scratch(sweeps: Sweeps, schedule: Schedule) -> dict[Node, Scratch]:
    depths = _shared_depths(sweeps, schedule)
    last_readers = {read.node: stage for stage in sweeps for read in stage.reads}
    places: dict[Stage, Scratch] = {}
    for stage in (stage for stage in sweeps if stage in depths):
        own = _scratch(stage, sweeps[stage][depths[stage] :], schedule)
        dying = (places[x] for x in places if last_readers[x.node] is stage and x.kept == stage.axes)
        places[stage] = next((old for old in dying if not schedule.recompute and _is_alike(old, own)), own)
    return {stage.node: scratch for stage, scratch in places.items()}


def _is_alike(old: Scratch, new: Scratch) -> bool:
    """Then a value can overwrite the one that it is the last to read, and the rows take less cache."""
    return replace(old, array=new.array) == new and old.array.dtype == new.array.dtype and bool(new.row)


def _shared_depths(sweeps: Sweeps, schedule: Schedule) -> dict[Stage, int]:
    """For each value that must outlive a loop, how many loops it shares with all of its readers."""
    stages = {stage.node: stage for stage in sweeps}
    depths: dict[Stage, int] = {}
    for consumer, around_consumer in sweeps.items():
        needed = [(read.node, consumer.axes) for read in consumer.reads]
        for producer, open_axes in ((stages[node], axes) for node, axes in needed if node in stages):
            around_value = [sweep for sweep in sweeps[producer] if sweep.axis in producer.kept]
            depth = sum(ours is theirs for ours, theirs in zip(around_value, around_consumer, strict=False))
            if depth == len(around_value):
                continue
            if schedule.recompute and _can_recompute(producer, open_axes, stages, schedule):
                more = ((read.node, open_axes | producer.axes) for read in producer.reads)
                needed += [need for need in more if need not in needed]
            else:
                depths[producer] = min(depth, depths.get(producer, depth))
    return depths


def _can_recompute(stage: Stage, open_axes: frozenset[Axis], stages: Mapping[Node, Stage], schedule: Schedule) -> bool:
    """Inside loops along these axes."""
    if not stage.is_product:
        return not stage.combiner
    reopened = (stage.along & open_axes) - schedule.whole
    if any(stages[read.node].kept & reopened for read in stage.reads if read.node in stages):
        return False  # That value would have to be at two places along one axis.
    repeats = math.prod(-(-axis.extent // schedule.step(axis)) for axis in open_axes - stage.kept)
    most = MOST_RECOMPUTED_NARROW_TERMS if narrow_factors(stage) else MOST_RECOMPUTED_TERMS
    return repeats * volume(stage.along) <= most


def _scratch(stage: Stage, outlived: Sequence[Sweep], schedule: Schedule) -> Scratch:
    tiles = schedule.tiles
    along = [sweep.axis for sweep in outlived if sweep.axis in stage.kept]
    if stage.ragged and stage.ragged in along:
        return _ragged_scratch(stage, stage.ragged, schedule)
    in_tile = [axis for axis in tiles if axis in stage.kept and axis not in along]
    axes = sorted(in_tile + along, key=lambda axis: axis in tiles and tiles[axis].lanes > 1)
    # A loop with an aligned lead may start its last tile at any element.
    reaches = {axis: axis.extent + schedule.step(axis) - 1 for axis in along}
    extents = [rounded_up(reaches.get(axis, 1), schedule.step(axis)) for axis in axes]
    row = rounded_up(math.prod(extents), SCRATCH_ALIGNMENT)
    index = dense_index(axes, extents)
    moving = index.substitute(dict.fromkeys(in_tile, ZERO))
    array = flat_array(stage.node.dtype, schedule.workers * row + SCRATCH_ALIGNMENT)
    return Scratch(array, row, moving, index - moving)


def _ragged_scratch(stage: Stage, axis: Axis, schedule: Schedule) -> Scratch:
    """Each row has its own part of the axis, so workers can share one array for the whole value."""
    node, rows, own = stage.node, None, 0
    index = flatten(stage.element.position, row_major_strides(node.shape))
    if not schedule.recompute:
        width = index.coefficient(axis)
        rows = RaggedRows(axis, min(OWN_RAGGED_BYTES // (width * node.dtype.itemsize), axis.extent))
        own = schedule.workers * rows.longest * width
    return Scratch(flat_array(node.dtype, own + node.size + SCRATCH_ALIGNMENT), 0, index, ZERO, rows)


def rounded_up(number: int, unit: int) -> int:
    return -(-number // unit) * unit
