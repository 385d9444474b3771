"""The bins of a scatter: which arrays they are, how they start, and how copies of them are combined."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from onepass.fusion.kinds import initial_bins
from onepass.fusion.plan import Layouts
from onepass.fusion.stage import Stage
from onepass.ir import build, combiners
from onepass.ir.index import row_major_strides
from onepass.ir.nodes import Node
from onepass.lower.chores import Chores
from onepass.lower.launch import Launch
from onepass.lower.schedule import FEW_BINS, Schedule
from onepass.lower.scratch import flat_array, rounded_up
from onepass.lower.ssa import LOCKS

FEWEST_COPIES = 8
"""Of a few private bins. With fewer, the code that combines them would change with the size of the input."""
COPIES_OF_FEW_BINS = 4
BINS_ALIGNMENT = 16
"""In elements. It keeps two threads' bins off one cache line."""


@dataclass(frozen=True, slots=True)
class Bins:
    """Where a scatter combines its values: an array for each field, and their strides."""

    arrays: tuple[Node, ...]
    strides: tuple[int, ...]
    copies: int = 0
    """If they are private: how many sets a chunk has. Neighbouring lanes use different ones, so as not to wait."""
    copy_stride: int = 0
    """In elements, from one set to the next."""
    locks: Node | None = None


def bins_for(stage: Stage, schedule: Schedule, layouts: Layouts) -> Bins:
    assert stage.combiner
    node, destination = stage.node, stage.destination.node
    locks = flat_array(np.dtype(np.int32), LOCKS) if stage in schedule.locked else None
    if stage not in schedule.private_bins and stage not in schedule.shared_bins:
        return Bins((destination,), layouts.strides(destination), locks=locks)
    copies, fewest = (COPIES_OF_FEW_BINS, FEWEST_COPIES) if node.size <= FEW_BINS else (1, 1)
    sets = schedule.shared_bins.get(stage, max(schedule.slabs(stage) * copies, fewest))
    stride = rounded_up(node.size, BINS_ALIGNMENT)
    arrays = tuple(flat_array(field.dtype, sets * stride) for field in stage.combiner.identity)
    return Bins(arrays, row_major_strides(node.shape), copies, stride, locks)


def fill(bins: Bins, stage: Stage, chores: Chores) -> Iterator[Launch]:
    """Copies start from the identity. An argument that is updated in place starts as it is."""
    assert stage.combiner
    if bins.copies:
        pairs = zip(bins.arrays, stage.combiner.identity, strict=True)
        yield from chores.assign({array: build.broadcast(neutral, array.shape) for array, neutral in pairs})
    elif not stage.is_update:
        yield from chores.assign({chores.whole(stage.node): _initial(stage, chores)[0]})
    if bins.locks:
        yield from chores.assign({bins.locks: build.broadcast(build.literal(0, bins.locks.dtype), bins.locks.shape)})


def combine_copies(bins: Bins, family: Sequence[Stage], chores: Chores) -> Iterator[Launch]:
    """Into the destination of each field that is wanted."""
    if not bins.copies:
        return
    shape, combiner = family[0].node.shape, family[0].combiner
    assert combiner
    sets = bins.arrays[0].size // bins.copy_stride
    tables = [chores.view(array, (sets, *shape), (bins.copy_stride, *bins.strides)) for array in bins.arrays]
    totals = [build.reduce(combiner, tables, [0], field) for field in range(len(tables))]
    fields = combiners.combine_nodes(combiner, _initial(family[0], chores), totals)
    yield from chores.assign(
        {chores.whole(stage.destination.node): build.broadcast(fields[stage.field], shape) for stage in family}
    )


def _initial(stage: Stage, chores: Chores) -> list[Node]:
    """What each field's bins start as: an array in memory, or a view of one or of a scalar."""
    stored = {array: chores.whole(array) for array in initial_bins(stage.node)}
    fields, _, _ = build.scatter_parts(stage.node)
    return [stored.get(field) or field.with_inputs(stored.get(x, x) for x in field.inputs) for field in fields]
