"""Schedules for a GPU. A chunk is one program of the grid, whose threads share each tile.

Tiles are powers of two. That of the outermost axis never depends on its extent, so a new batch size compiles nothing.
"""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from onepass.backends.gpu.atomics import needs_locks
from onepass.fusion.context import Budget, Library
from onepass.fusion.plan import Kernel, Layouts, Phase, Sweep, placed
from onepass.fusion.products import narrow_factors
from onepass.fusion.stage import Stage
from onepass.ir.index import Axis, Index, linear_sums, volume
from onepass.ir.nodes import Law, Reduce, Scatter
from onepass.ir.products import Bytes
from onepass.lower.dots import SHORTEST_SIDE
from onepass.lower.schedule import SLABS, WIDE_INDEX, Schedule, transposed_axis, widest_item
from onepass.lower.ssa import SCRATCH_ALIGNMENT, TileAxis

WARP = 32
FEWEST_WARPS, MOST_WARPS = 4, 16
COSTLY, MANY_ACCUMULATED_BYTES = 100, 32
"""Past either of these for each element, a thread takes half as many elements, which leaves it enough registers."""
HELD_BLOCKS = 8
"""A row stays in registers from sweep to sweep if it is at most this many ordinary tiles."""
COLUMN_STRIP, TRANSPOSED_STRIP = 128, 32
FEW_SLABS = 4
EDGES_AT_ONCE = 4
"""The fewest in a tile of a ragged sweep. Their gathers overlap."""
PRODUCT_SIDE, PRODUCT_TERMS, PRODUCT_WARPS = 64, 32, 8
PROGRAMS = 1024
"""A reduction, a scan or a filter is split into about this many programs: several for each multiprocessor."""
CROWDED_BINS, MOST_SETS, VALUES_FOR_A_COPY = 1 << 17, 1024, 8
"""Atomics on one address take turns, so fewer bins than this are copied, if there are enough values to repay it."""
NARROW_INDEX = np.dtype(np.int32)
NARROW_LIMIT = 1 << 30
"""The sum of two such numbers still fits: the end of a chunk, or the distance to a bound."""
MOST_PARAMETERS = 500
"""At eight bytes each, they fit the 4 KB that every driver passes."""
LAUNCH_SECONDS, BYTES_PER_SECOND = 5e-6, 1.5e12


def budget(buffers: int) -> Budget:
    return Budget(
        buffers,
        parameters=MOST_PARAMETERS,
        few_rows=128,
        long_row=1 << 15,
        few_columns=1 << 14,
        cuts_assignments=True,
        few_product_rows=2048,
        most_spanning_sums=0,
        library=Library("cuBLAS", speedup=1.25, terms_per_byte=8, terms_per_call=1e8, busy_sums=1 << 19),
        byte_products=Bytes.SIGNED,
    )


def seconds(kernel: Kernel) -> float:
    """A rough estimate."""
    instructions = sum(stage.work for stage in kernel.main.stages)
    return LAUNCH_SECONDS + max(instructions * 1e-13, (kernel.bytes_read + kernel.bytes_written) / BYTES_PER_SECOND)


def schedule(kernel: Kernel, phase: Phase, layouts: Layouts) -> Schedule:
    ragged = {stage.ragged for stage in phase.stages if stage.ragged and phase is kernel.main}
    # A row of a ragged sweep is short, and is a program of its own. One warp then has no other to wait for.
    fewest_warps, block = (1, _block(phase) // 2) if ragged else (FEWEST_WARPS, _block(phase))
    tiling = _Tiling([stage.swept if phase is kernel.main else stage.kept | {SLABS} for stage in phase.stages])
    if phase is kernel.main:
        in_order = (stage for stage in phase.stages if not stage.is_assignment)  # Those hold a contest instead.
        tiling.stepwise = {axis for stage in in_order for axis in stage.stepwise_axes(kernel.short)}
        tiling.stepwise |= {axis.row for axis in ragged if axis.row}
    for axis in kernel.short:
        tiling.grow(axis, axis.extent, math.inf)
    products = [stage for stage in phase.stages if stage.is_product]
    _tile_products(tiling, products)
    split: set[Axis] = set()
    main = None if phase is kernel.main else schedule(kernel, kernel.main, layouts)
    if main is None:
        carrying = (stage for stage in phase.stages if not isinstance(stage.node.kind, Scatter))
        split = {axis for stage in carrying for axis in stage.along if axis in phase.rows}
    elif max(map(main.slabs, phase.stages)) > FEW_SLABS:
        tiling.grow(SLABS, WARP if any(stage.kept for stage in phase.stages) else block, block)
    loops = _tile_loops(tiling, kernel, phase, layouts, block, split)

    sizes = tiling.sizes
    whole = {axis for axis in loops if axis in phase.rows or sizes.get(axis, 1) >= axis.extent} - split - ragged
    tiles = {axis: TileAxis(sizes[axis], 1) for axis in (SLABS, *kernel.memory_order) if sizes.get(axis, 1) > 1}
    chunk = _chunk(phase.rows, sizes, split, PROGRAMS * FEWEST_WARPS // fewest_warps)
    chunks = math.prod(-(-axis.extent // length) for axis, length in chunk.items())
    warps = min(max(fewest_warps * tiling.largest() // block, fewest_warps), MOST_WARPS)
    if products:
        warps = min(warps, PRODUCT_WARPS)
    reach = max(*_reaches(kernel, layouts), *_working_space(kernel, sizes, chunk, chunks))
    index = NARROW_INDEX if reach < NARROW_LIMIT and (main is None or main.index == NARROW_INDEX) else WIDE_INDEX
    scatters = [(stage, stage.node.kind.combiner) for stage in phase.stages if isinstance(stage.node.kind, Scatter)]
    return Schedule(
        tiles,
        chunk,
        chunks,
        whole=frozenset(whole),
        recompute=True,
        index=index,
        warps=warps,
        shared_bins={stage: sets for stage, _ in scatters if (sets := _sets_of_bins(stage))},
        locked=frozenset(stage for stage, combiner in scatters if needs_locks(combiner)),
        contested=frozenset(stage for stage, _ in scatters if stage.is_assignment),
        offsets_in_order=False,
    )


def _sets_of_bins(stage: Stage) -> int:
    """Zero if a scatter goes straight to its destination, which a tuple cannot: some fields may have none."""
    if not stage.combiner or stage.combiner.law is not Law.COMMUTATIVE:
        return 0
    sets = min(CROWDED_BINS, volume(stage.axes) // VALUES_FOR_A_COPY) // stage.node.size
    if sets < WARP // 4:
        return int(len(stage.combiner.identity) > 1)
    return min(1 << sets.bit_length() - 1, MOST_SETS)


def _block(phase: Phase) -> int:
    """The elements of an ordinary tile. Each thread has two 128-bit vectors of float32 or float64, or one."""
    if any(stage.is_stepwise for stage in phase.stages):
        return FEWEST_WARPS * WARP  # Each step waits for the last, so only more threads make it faster.
    rank = max(len(stage.axes) for stage in phase.stages)
    per_thread = 32 // max(4, *(widest_item(stage) for stage in phase.stages if len(stage.axes) == rank))
    accumulated = sum(field.nbytes for stage in phase.stages if stage.combiner for field in stage.combiner.identity)
    if sum(stage.cost for stage in phase.stages) > COSTLY or accumulated > MANY_ACCUMULATED_BYTES:
        per_thread //= 2
    return FEWEST_WARPS * WARP * per_thread


class _Tiling:
    """Tile sizes, chosen one axis at a time so that no stage's tile passes a capacity."""

    def __init__(self, spaces: Sequence[frozenset[Axis]]) -> None:
        self.sizes: dict[Axis, int] = {}
        self.stepwise: set[Axis] = set()
        self.settled: set[Axis] = set()
        self._spaces = spaces

    def largest(self) -> int:
        return max(math.prod(self.sizes.get(axis, 1) for axis in space) for space in self._spaces)

    def beside(self, axis: Axis) -> int:
        """The most elements that a tile has for each one along this axis."""
        others = (space - {axis} for space in self._spaces if axis in space)
        return max((math.prod(self.sizes.get(other, 1) for other in space) for space in others), default=1)

    def grow(self, axis: Axis, wanted: int, capacity: float) -> None:
        size = 1 if axis in self.stepwise else min(1 << (wanted - 1).bit_length(), capacity / self.beside(axis))
        if axis not in self.settled:
            self.sizes[axis] = max(int(size), self.sizes.get(axis, 1))


def _tile_products(tiling: _Tiling, products: Sequence[Stage]) -> None:
    """Tiles are matrices, of the longest axis on each side. An axis that is rows or columns anywhere is tiled so."""
    groups = [(side, PRODUCT_SIDE) for stage in products for side in stage.sides]
    groups += [(stage.along, _terms(stage)) for stage in products] + [(stage.beside, 1) for stage in products]
    for axes, size in groups:
        if all(tiling.sizes.get(axis, 1) == 1 for axis in axes):
            longest = max(axes, key=lambda axis: (axis.extent, axis.number))
            # One product's columns may be the next one's terms.
            limits = [2 * _terms(stage) for stage in products if longest in stage.along]
            tiling.grow(longest, min([size, *limits]), math.inf)
        for axis in axes:
            tiling.grow(axis, 1, math.inf)
        tiling.settled |= axes


def _terms(product: Stage) -> int:
    """In a tile. Without tensor cores, a thread holds every one of them for each of its rows and columns."""
    if narrow_factors(product):
        return PRODUCT_TERMS
    return SHORTEST_SIDE if product.node.dtype.kind == "f" else 1


def _tile_loops(
    tiling: _Tiling, kernel: Kernel, phase: Phase, layouts: Layouts, block: int, split: set[Axis]
) -> list[Axis]:
    """Gives the axes that have sweeps, fastest in memory first."""
    swept = {sweep.axis for _, sweeps in placed(phase.body) for sweep in sweeps}
    loops = [axis for axis in reversed(kernel.memory_order) if axis in swept]
    if not loops:
        return loops
    if any(axis.row for axis in loops):
        _tile_ragged(tiling, loops, phase.rows, block)
        return loops
    outermost = phase.rows[:1] or [item.axis for item in phase.body if isinstance(item, Sweep)]
    wanted = {axis: block if axis in outermost else axis.extent for axis in loops}
    fastest, rows = loops[0], [axis for axis in loops if axis in phase.rows]
    if fastest in rows:  # Whatever else a tile holds, a warp reads neighbouring elements.
        tiling.grow(fastest, min(wanted[fastest], WARP), block)
        if split and fastest not in split:
            wanted[fastest] = min(wanted[fastest], COLUMN_STRIP)

    stages = [stage for stage in phase.stages if fastest in stage.axes]
    across = transposed_axis(fastest, stages, kernel, layouts) if phase is kernel.main else None
    if across and across in rows:
        tiling.grow(across, min(wanted[across], TRANSPOSED_STRIP), block)
    for axis in loops:
        if axis not in rows:
            fits = axis.extent * tiling.beside(axis) <= HELD_BLOCKS * block
            tiling.grow(axis, wanted[axis], HELD_BLOCKS * block if fits else block)
    for axis in rows:
        tiling.grow(axis, wanted[axis], block)
    return loops


def _tile_ragged(tiling: _Tiling, loops: Sequence[Axis], rows: Sequence[Axis], block: int) -> None:
    """Features come first, and edges fill the rest. No tile depends on how many edges there are."""
    edges = [axis for axis in loops if axis.row]
    for axis in edges:
        is_streamed = axis == loops[0] and len(axis.bounds) > 1  # As when segments of each row of a matrix are summed.
        tiling.grow(axis, WARP if is_streamed else EDGES_AT_ONCE, block)
    for axis in loops:
        if not axis.row:
            tiling.grow(axis, axis.extent, block if axis in rows else HELD_BLOCKS * block)
    for axis in edges:
        tiling.grow(axis, WARP, block)


def _chunk(rows: Sequence[Axis], sizes: Mapping[Axis, int], split: set[Axis], programs: int) -> dict[Axis, int]:
    """One tile, but along the axes of a split reduction, where longer chunks leave fewer partial results."""
    steps = {axis: -(-axis.extent // sizes[axis]) for axis in rows}
    pieces = max(programs // math.prod(steps[axis] for axis in rows if axis not in split), 1)
    chunk = {axis: sizes[axis] for axis in rows}
    for axis in rows:
        if axis in split:
            chunk[axis] *= -(-steps[axis] // pieces)
            pieces = max(pieces // steps[axis], 1)
    return chunk


def _reaches(kernel: Kernel, layouts: Layouts) -> Iterator[int]:
    """Bounds on the extents, offsets and indices that the kernel computes."""
    indices: list[Index] = [index for stage in kernel.stages for index in stage.computed_indices()]
    for element in (*kernel.reads, *kernel.writes.values()):
        indices += [layouts.address(element), *element.position]
        yield from element.node.shape
    yield from (abs(bound) for index in linear_sums(indices) for bound in index.bounds)
    yield from (axis.extent for axis in kernel.memory_order)
    for stage in kernel.stages:
        if stage.is_scattered:  # The data chooses any element of the destination, or of a dense copy of it.
            node = stage.destination.node
            yield sum(extent * abs(stride) for extent, stride in zip(node.shape, layouts.strides(node), strict=True))
            yield from (node.size, volume(stage.along))
    yield from (max(node.shape, default=1) for stage in kernel.stages for node, _ in stage.steps)


def _working_space(kernel: Kernel, sizes: Mapping[Axis, int], chunk: Mapping[Axis, int], chunks: int) -> Iterator[int]:
    """Bounds on the sizes of partial results and scratch space. Only stages that combine need either."""
    yield chunks
    for stage in kernel.stages:
        if stage.combiner and not isinstance(stage.node.kind, Scatter):
            kept = stage.kept - {axis.row for axis in stage.kept}
            padded = math.prod(-(-axis.extent // sizes.get(axis, 1)) * sizes.get(axis, 1) for axis in kept)
            slabs = math.prod(-(-axis.extent // chunk[axis]) for axis in chunk if axis in stage.along)
            totals = padded * slabs if isinstance(stage.node.kind, Reduce) else volume(stage.beside) * (slabs + 1)
            yield max(padded, totals) + (chunks + 1) * SCRATCH_ALIGNMENT
