"""How a CPU runs a kernel's matrix products: the axis that its vectors lie along, and the tile of sums."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from onepass.backends.cpu.machine import Processor
from onepass.fusion.context import Library
from onepass.fusion.element import Element
from onepass.fusion.plan import Kernel, Layouts, Sweep
from onepass.fusion.products import lane_axes
from onepass.fusion.stage import Stage
from onepass.ir.index import Axis, axes_in, volume
from onepass.lower.schedule import Blocking, contiguous_across
from onepass.lower.ssa import TileAxis

MOST_ROWS, BLOCK, DEPTH, ACROSS = 8, 48, 256, 8
MOST_LANES, MANY_TILES = 128, 16
COPY, TRANSPOSE, GATHER = 3, 12, 80
"""What it takes to move a vector, in multiply-adds."""
NARROW_TILE = 1.5
"""A tile of one vector waits for its own sums."""
PACKED_ROWS, FEWEST_PACKED_ROWS, FEWEST_CHUNKS = 768, 96, 16
"""Each chunk packs the wide factor again, which so many rows of the thin one repay."""

Paths = Mapping[Stage, Sequence[Axis]]


class Orientation(NamedTuple):
    vector: Axis
    outermost: tuple[Axis, ...]


def library(processor: Processor) -> Library | None:
    """With AVX-512 or AVX2 a generated product is as fast. Elsewhere BLAS may have units that LLVM does not use."""
    if processor.has("avx2") and processor.has("fma"):
        return None
    return Library("BLAS", speedup=1.5, terms_per_byte=2, terms_per_call=1e5)


def blocking(stages: Iterable[Stage], vector: Axis, processor: Processor) -> Blocking:
    """The sums take at most three quarters of the registers."""
    lanes = processor.vector_bytes // max(stage.node.dtype.itemsize for stage in stages if stage.is_product)
    vectors = min(processor.vector_registers // 8, 1 << ((vector.extent - 1) // lanes).bit_length())
    columns = TileAxis(min(vectors * lanes, MOST_LANES), lanes)
    return Blocking(
        columns, min(processor.vector_registers * 3 // 4 // vectors, MOST_ROWS), BLOCK, DEPTH, min(ACROSS, lanes)
    )


def tile(vector: Axis, blocking: Blocking) -> TileAxis:
    """The end of a long axis takes a whole tile too, which wastes little, and halves the code."""
    size = blocking.columns.size
    return TileAxis(size, size) if vector.extent >= MANY_TILES * size else blocking.columns


def orientation(kernel: Kernel, paths: Paths, layouts: Layouts, processor: Processor) -> Orientation:
    def cost(choice: Orientation) -> float:
        return _cost(choice.vector, kernel, layouts, blocking(paths, choice.vector, processor).columns)

    return min(_orientations(kernel, paths), key=cost)


def least_rows(kernel: Kernel, vector: Axis, tile: TileAxis) -> dict[Axis, int]:
    """The chunks' axes, slowest first, each with the least that a chunk takes.

    The vector is fastest, so that a worker's next chunk finds the thin factor still in its cache.
    """
    rows, products = kernel.main.rows, [stage for stage in kernel.main.stages if stage.is_product]
    thin = [axis for axis in rows if any(axis in _thin_side(product, vector) for product in products)]
    least = dict.fromkeys(sorted(rows, key=lambda axis: (axis == vector, axis in thin)), 1)
    wanted = min(max(volume(rows) // tile.size // FEWEST_CHUNKS, FEWEST_PACKED_ROWS), PACKED_ROWS)
    for axis in reversed(thin):
        least[axis] = min(wanted, axis.extent)
        wanted = -(-wanted // least[axis])
    return least


def _orientations(kernel: Kernel, paths: Paths) -> Iterator[Orientation]:
    """Independent loops may change places, to bring either side of a product outermost."""
    free, body = [], kernel.main.body
    while len(body) == 1 and isinstance(sweep := body[0], Sweep) and sweep.axis in kernel.main.rows:
        free.append(sweep.axis)
        body = sweep.body
    product = next(stage for stage in paths if stage.is_product)
    if not product.spans and not any(stage.ordered for stage in paths):
        for inner, outer in (product.sides, product.sides[::-1]):
            order = sorted(free, key=lambda axis: (axis in inner, axis in outer))
            moved = {stage: [*order, *path[len(order) :]] for stage, path in paths.items()}
            yield from (Orientation(axis, tuple(order)) for axis in sorted(lane_axes(moved)))
    yield from (Orientation(axis, ()) for axis in sorted(lane_axes(paths)))


def _thin_side(product: Stage, vector: Axis) -> frozenset[Axis]:
    rows, columns = product.sides
    return frozenset() if product.spans else columns if vector in rows else rows


def _cost(vector: Axis, kernel: Kernel, layouts: Layouts, tile: TileAxis) -> float:
    def moving(element: Element) -> int:
        address = layouts.address(element)
        if address.coefficient(vector) == 1 or vector not in address.axes:
            return COPY * volume(address.axes)
        is_transposed = bool(contiguous_across(vector, address)) and volume(address.axes - {vector}) >= ACROSS
        return (TRANSPOSE if is_transposed else GATHER) * volume(address.axes)

    whole, rest = divmod(vector.extent, tile.size)
    lanes = whole * tile.size + -(-rest // tile.lanes) * tile.lanes * NARROW_TILE
    lanes *= NARROW_TILE if whole and tile.size == tile.lanes else 1
    total = 0.0
    for stage in kernel.main.stages:
        total += (1 if stage.is_product else 2) * stage.work * lanes / vector.extent
        packings = -(-volume(_thin_side(stage, vector)) // PACKED_ROWS) if stage.is_product else 1
        reads = (read for read in stage.reads if read in kernel.reads and vector in axes_in(read.position))
        total += packings * sum(moving(read) for read in reads)
        if stage.node in kernel.writes:
            total += moving(stage.destination)
    return total
