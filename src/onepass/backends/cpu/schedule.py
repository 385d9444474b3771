"""Schedules for a CPU: which axes go in vector registers, and how rows are cut into chunks.

Tiles depend on dtypes and layouts but not on sizes, so new sizes compile nothing. Chunks depend on sizes but not on
the number of threads, so a result has the same bits however many there are.
"""

import math
from collections.abc import Iterator, Mapping, Sequence

from onepass.backends.cpu import products
from onepass.backends.cpu.machine import Processor
from onepass.fusion.axes import rigid_axes
from onepass.fusion.context import Budget
from onepass.fusion.kinds import step_cost
from onepass.fusion.loops import LARGE, SHORT
from onepass.fusion.plan import Kernel, Layouts, Phase, placed
from onepass.fusion.stage import Stage
from onepass.ir.index import Axis, axes_in, volume
from onepass.ir.nodes import Law, Reduce, Scatter
from onepass.ir.products import Bytes
from onepass.lower.schedule import FEW_BINS, Schedule, transposed_axis, widest_item
from onepass.lower.ssa import TileAxis

MOST_LANES = 128
UNROLLED_COST = 800
"""A loop body is unrolled, at most four times, until it has about this many instructions."""
MOST_TILE_COST, MOST_TILE_ROWS = 900, 16
TRANSPOSED_ROWS, SHARING_ROWS = 8, 4
CHUNK_SECONDS = 12e-6
"""Less work than this is not worth handing to another thread."""
MOST_CHUNKS, CHUNK_TILES, MOST_PRODUCT_SLABS = 512, 8, 32
COLUMN_STRIP, COLUMN_ROWS = 4096, 256
"""A chunk of a reduction down columns: its partial results stay in cache, and are few beside its input."""
TRANSPOSED_STRIP, TRANSPOSED_BLOCK_ROWS = 512, 64
STREAMING_BYTES = 30 << 20
VALUES_FOR_A_PRIVATE_BIN, MOST_PRIVATE_SETS = 8, 64
SHORT_ROW, LONG_ROW = 128, 512
PREFETCH_STEPS = 32
AHEAD, AHEAD_IN_EACH_ROW = 4096, 512
"""In bytes. A processor's own prefetcher rests while later sweeps work in cache, and masked loads may not train it."""
CACHED_BYTES = 2 << 20
OWNERS, MOST_OWNERS = -2, 8
"""Bins too many for the cache are shared out: threads then repeat the arithmetic, but overlap the cache misses."""


def budget(buffers: int, processor: Processor) -> Budget:
    form = Bytes.WORDS if processor.has_byte_products else None
    return Budget(buffers, library=products.library(processor), byte_products=form)


def schedule(kernel: Kernel, phase: Phase, layouts: Layouts, processor: Processor, threads: int) -> Schedule:
    paths = {stage: [sweep.axis for sweep in sweeps] for stage, sweeps in placed(phase.body)}
    tiles = {axis: TileAxis(axis.extent, 1) for axis in kernel.memory_order if axis in kernel.short}
    transposed, ordered = None, {axis for stage in paths for axis in stage.ordered} | rigid_axes(paths)
    blocking, least, fixed = None, dict.fromkeys(phase.rows, 1), []
    outermost: tuple[Axis, ...] = ()
    if phase is kernel.main and (multiplying := [stage for stage in paths if stage.is_product]):
        vector, outermost = products.orientation(kernel, paths, layouts, processor)
        blocking = products.blocking(multiplying, vector, processor)
        tiles[vector], least, fixed = products.tile(vector, blocking), products.least_rows(kernel, vector, blocking.columns), [vector]
    ahead = AHEAD if not blocking else AHEAD_IN_EACH_ROW if any(stage.spans for stage in paths) else 0
    for axis in _vector_axes(kernel, paths, layouts, fixed):
        stages = [stage for stage, path in paths.items() if axis in path]
        lanes = processor.vector_bytes // max(widest_item(stage, axis) for stage in stages)
        cost = sum(stage.cost * volume(stage.axes & kernel.short) for stage in stages)
        rows = 1
        if not blocking and not any(tile.lanes == 1 and other not in kernel.short for other, tile in tiles.items()):
            across = transposed_axis(axis, stages, kernel, layouts) if phase is kernel.main else None
            unrolled = max(volume(stage.axes & kernel.short) for stage in stages)
            for other, size in [(across, min(TRANSPOSED_ROWS, lanes))] if across else _sharing_rows(axis, paths):
                is_small = size * cost <= MOST_TILE_COST and size * unrolled <= MOST_TILE_ROWS
                if rows == 1 and other not in {*tiles, *ordered} and is_small:
                    tiles[other], rows, transposed = TileAxis(size, 1), size, across
        if rows > 1 and (transposed or (volume(stages[0].axes) > LARGE and axis.extent > LONG_ROW)):
            ahead = AHEAD_IN_EACH_ROW
        is_single = rows > 1 or axis.row or any(stage.axes & kernel.short for stage in stages) or phase is kernel.finish
        unroll = 1 if is_single else next(count for count in (4, 2, 1) if count * cost <= UNROLLED_COST or count == 1)
        tiles[axis] = TileAxis(min(unroll * lanes, MOST_LANES), lanes)

    chunk = _chunk(kernel, phase, tiles, transposed, least, 1 if blocking else CHUNK_TILES)
    scatters = [stage for stage in paths if isinstance(stage.node.kind, Scatter)]
    private = frozenset(stage for stage in scatters if _wants_private_bins(stage, chunk))
    owners = None
    if scatters and not private and all(stage in scatters or _is_scalar_total(stage) for stage in paths):
        is_alone = all(length == axis.extent for axis, length in chunk.items())
        pays = is_alone and all(stage.node.nbytes > CACHED_BYTES and not stage.beside for stage in scatters)
        owners = Axis(OWNERS, min(threads, MOST_OWNERS) if pays and seconds(kernel) > 4 * CHUNK_SECONDS else 1)
        chunk[owners] = 1
    chunks = math.prod(-(-axis.extent // length) for axis, length in chunk.items())
    streaming = phase is kernel.main and kernel.bytes_read + kernel.bytes_written > STREAMING_BYTES
    return Schedule(
        tiles,
        chunk,
        min(threads, chunks),
        streaming,
        prefetch=PREFETCH_STEPS,
        ahead=ahead,
        owners=owners,
        private_bins=private,
        outermost=outermost,
        blocking=blocking,
    )


def seconds(kernel: Kernel) -> float:
    """A rough estimate of one thread's time."""
    instructions = sum(stage.work * widest_item(stage) / 64 for stage in kernel.main.stages)
    return max(instructions * 0.25e-9, (kernel.bytes_read + kernel.bytes_written) / 60e9)


def _is_scalar_total(stage: Stage) -> bool:
    """Such as an index check, which comes out the same however many chunks repeat it."""
    return isinstance(stage.node.kind, Reduce) and not stage.beside


def _wants_private_bins(stage: Stage, chunk: Mapping[Axis, int]) -> bool:
    assert stage.combiner
    is_cut = any(chunk.get(axis, axis.extent) < axis.extent for axis in stage.along)
    is_tuple = len(stage.combiner.identity) > 1
    return stage.combiner.law is Law.COMMUTATIVE and (is_cut or is_tuple or stage.node.size <= FEW_BINS)


def _least_for_a_slab(stage: Stage) -> int:
    """How many steps along its own axes repay a chunk's partial results."""
    if isinstance(stage.node.kind, Scatter):
        bins = stage.node.size // volume(stage.beside)
        return max(VALUES_FOR_A_PRIVATE_BIN * bins, volume(stage.along) // MOST_PRIVATE_SETS)
    if stage.is_product:
        return max(COLUMN_ROWS, volume(stage.swept) // MOST_PRODUCT_SLABS)
    return COLUMN_ROWS if stage.beside else 1


def _vector_axes(
    kernel: Kernel, paths: Mapping[Stage, Sequence[Axis]], layouts: Layouts, fixed: Sequence[Axis]
) -> list[Axis]:
    """The fastest in memory that can fill a vector, of which no two are in one nest of loops, nor with a fixed one."""
    chosen = list(fixed)
    stepwise = {axis for stage in paths for axis in stage.stepwise_axes(kernel.short)}
    stepwise |= {axis for axis in rigid_axes(paths) if not axis.row}
    first = {path[0] for path in paths.values() if path}
    fastest_first = kernel.memory_order[::-1]
    sliding = {axis for stage in paths for axis in _sliding_axes(stage, layouts)}
    for axis in sorted(
        fastest_first, key=lambda axis: (axis.extent <= SHORT and axis not in first, axis not in sliding)
    ):
        around = [path for path in paths.values() if axis in path]
        if around and axis not in stepwise and not any(other in path for other in chosen for path in around):
            chosen.append(axis)
    return chosen[len(fixed) :]


def _sliding_axes(stage: Stage, layouts: Layouts) -> Iterator[Axis]:
    """Those along which a window slides over neighbours. With a lane for each window, no total is across lanes."""
    for address in map(layouts.address, stage.reads if isinstance(stage.node.kind, Reduce) else ()):
        if within := [axis for axis in stage.along if abs(address.coefficient(axis)) == 1]:
            enough = min(within[0].extent, MOST_LANES)
            yield from (axis for axis in stage.beside if address.coefficient(axis) == 1 and axis.extent >= enough)


def _sharing_rows(vector: Axis, paths: Mapping[Stage, Sequence[Axis]]) -> Iterator[tuple[Axis, int]]:
    """The loop around the vector's, and how many of its steps at a time would share some work."""
    for stage, path in paths.items():
        if path[-1:] != [vector] or len(path) == 1:
            continue
        row, steps = path[-2], ((step_cost(node), axes_in(position)) for node, position in stage.steps)
        if sum(cost for cost, axes in steps if vector in axes and row not in axes) >= max(8, stage.cost / 2):
            yield row, SHARING_ROWS
        elif isinstance(stage.node.kind, Reduce) and row in stage.along and vector in stage.beside:
            yield from ((row, size) for size in (2 * SHARING_ROWS, SHARING_ROWS))  # They share a trip to the totals.
        elif (
            vector in stage.along and vector.extent <= SHORT_ROW and volume(stage.axes) > LARGE and row in stage.beside
        ):
            yield row, SHARING_ROWS  # Each waits for the steps across its lanes, but not for another's.


def _chunk(
    kernel: Kernel,
    phase: Phase,
    tiles: Mapping[Axis, TileAxis],
    transposed: Axis | None,
    least: dict[Axis, int],
    fewest_tiles: int,
) -> dict[Axis, int]:
    """A box of about the right amount of work, which takes inner axes whole before it grows along outer ones."""
    rows = list(least)
    work = seconds(kernel) if phase is kernel.main else seconds(kernel) / COLUMN_ROWS
    room = volume(rows) / min(max(work // CHUNK_SECONDS, 1), MOST_CHUNKS)
    most = {axis: axis.extent for axis in rows}
    if transposed and transposed in rows[:-1]:
        least[transposed] = min(transposed.extent, TRANSPOSED_BLOCK_ROWS)
        least[rows[-1]] = most[rows[-1]] = min(rows[-1].extent, TRANSPOSED_STRIP)
    for stage in phase.stages if phase is kernel.main else ():
        if cut := [axis for axis in rows if axis in stage.along]:
            whole = volume(stage.along) // volume(cut)
            for axis in reversed(cut):
                least[axis] = max(least[axis], min(axis.extent, _least_for_a_slab(stage) // whole))
                whole *= least[axis]
            if rows[-1] in stage.beside:
                most[rows[-1]] = min(most[rows[-1]], COLUMN_STRIP)

    chunk = {}
    room /= math.prod(least.values())
    for axis in reversed(rows):
        step = tiles[axis].size if axis in tiles else 1
        floor = min(most[axis], fewest_tiles * step) if axis in tiles else 1
        wanted = min(max(room * least[axis], least[axis], floor), most[axis])
        even_share = axis.extent / math.ceil(axis.extent / wanted)
        chunk[axis] = min(math.ceil(even_share / step) * step, axis.extent)
        room *= least[axis] / chunk[axis]
    return {axis: chunk[axis] for axis in rows}
