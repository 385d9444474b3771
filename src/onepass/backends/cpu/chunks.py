"""How a CPU cuts rows into chunks.

They depend on sizes but not on the number of threads, so a result has the same bits however many there are.
"""

import math

from onepass.backends.cpu import products
from onepass.backends.cpu.tiling import Tiling
from onepass.fusion.plan import Kernel, Phase
from onepass.fusion.stage import Stage
from onepass.ir.index import Axis, volume
from onepass.ir.nodes import Scatter
from onepass.lower.schedule import widest_item

INSTRUCTION_SECONDS, BYTES_PER_SECOND = 0.1e-9, 50e9
"""Fitted to the benchmarks' programs on one Zen 5 core, most of which they give to within a factor of two."""
CHUNK_SECONDS = 8e-6
"""Less work than this is not worth handing to another thread."""
MOST_CHUNKS, FEWEST_TILES = 512, 8
COLUMN_STRIP, COLUMN_ROWS = 4096, 256
"""A chunk of a reduction down columns: its partial results stay in cache, and are few beside its input."""
TRANSPOSED_STRIP, TRANSPOSED_BLOCK_ROWS = 512, 64
VALUES_FOR_A_PRIVATE_BIN, MOST_PRIVATE_SETS = 8, 64
MOST_PRODUCT_SLABS = 32


def seconds(kernel: Kernel) -> float:
    """A rough estimate of one thread's time."""
    instructions = sum(stage.work * widest_item(stage) / 64 for stage in kernel.main.stages)
    return max(instructions * INSTRUCTION_SECONDS, (kernel.bytes_read + kernel.bytes_written) / BYTES_PER_SECOND)


def chunk_for(kernel: Kernel, phase: Phase, tiling: Tiling) -> dict[Axis, int]:
    """A box of about the right amount of work, which takes inner axes whole before it grows along outer ones."""
    tiles, transposed, least, fewest_tiles = tiling.tiles, tiling.transposed, dict.fromkeys(phase.rows, 1), FEWEST_TILES
    if tiling.orientation:
        vector = tiling.orientation.vector
        least, fewest_tiles = products.least_rows(kernel, vector, tiles[vector]), 1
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


def _least_for_a_slab(stage: Stage) -> int:
    """How many steps along its own axes repay a chunk's partial results."""
    if isinstance(stage.node.kind, Scatter):
        bins = stage.node.size // volume(stage.beside)
        return max(VALUES_FOR_A_PRIVATE_BIN * bins, volume(stage.along) // MOST_PRIVATE_SETS)
    if stage.is_product:
        return max(COLUMN_ROWS, volume(stage.swept) // MOST_PRODUCT_SLABS)
    return COLUMN_ROWS if stage.beside else 1
