"""Schedules for a CPU: its tiles, its chunks, and where scatters keep their bins."""

import math
from collections.abc import Mapping

from onepass.backends.cpu import products
from onepass.backends.cpu.chunks import CHUNK_SECONDS, chunk_for, seconds
from onepass.backends.cpu.machine import Processor
from onepass.backends.cpu.tiling import Tiling
from onepass.fusion.context import Budget
from onepass.fusion.plan import Kernel, Layouts, Phase
from onepass.fusion.stage import Stage
from onepass.ir.index import Axis
from onepass.ir.nodes import Law, Reduce, Scatter
from onepass.ir.products import Bytes
from onepass.lower.schedule import FEW_BINS, Schedule

STREAMING_BYTES = 30 << 20
PREFETCH_STEPS = 32
CACHED_BYTES = 2 << 20
OWNERS, MOST_OWNERS = -2, 8
"""Bins too many for the cache are shared out: threads then repeat the arithmetic, but overlap the cache misses."""


def budget(buffers: int, processor: Processor) -> Budget:
    form = Bytes.WORDS if processor.has_byte_products else None
    return Budget(buffers, library=products.library(processor), byte_products=form)


def schedule(kernel: Kernel, phase: Phase, layouts: Layouts, processor: Processor, threads: int) -> Schedule:
    tiling, stages = Tiling(kernel, phase, layouts, processor), phase.stages
    chunk = chunk_for(kernel, phase, tiling)
    scatters = [stage for stage in stages if isinstance(stage.node.kind, Scatter)]
    private = frozenset(stage for stage in scatters if _wants_private_bins(stage, chunk))
    owners = None
    if scatters and not private and all(stage in scatters or _is_scalar_total(stage) for stage in stages):
        is_alone = all(length == axis.extent for axis, length in chunk.items())
        pays = is_alone and all(stage.node.nbytes > CACHED_BYTES and not stage.beside for stage in scatters)
        owners = Axis(OWNERS, min(threads, MOST_OWNERS) if pays and seconds(kernel) > 4 * CHUNK_SECONDS else 1)
        chunk[owners] = 1
    chunks = math.prod(-(-axis.extent // length) for axis, length in chunk.items())
    streaming = phase is kernel.main and kernel.bytes_read + kernel.bytes_written > STREAMING_BYTES
    return Schedule(
        tiling.tiles,
        chunk,
        min(threads, chunks),
        streaming,
        prefetch=PREFETCH_STEPS,
        ahead=tiling.ahead,
        owners=owners,
        private_bins=private,
        outermost=tiling.orientation.outermost if tiling.orientation else (),
        blocking=tiling.blocking,
    )


def _is_scalar_total(stage: Stage) -> bool:
    """Such as an index check, which comes out the same however many chunks repeat it."""
    return isinstance(stage.node.kind, Reduce) and not stage.beside


def _wants_private_bins(stage: Stage, chunk: Mapping[Axis, int]) -> bool:
    assert stage.combiner
    is_cut = any(chunk.get(axis, axis.extent) < axis.extent for axis in stage.along)
    is_tuple = len(stage.combiner.identity) > 1
    return stage.combiner.law is Law.COMMUTATIVE and (is_cut or is_tuple or stage.node.size <= FEW_BINS)
