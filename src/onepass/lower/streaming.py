"""Stores that bypass the cache. They pay only if they fill whole cache lines."""

from onepass.fusion.element import Element
from onepass.fusion.plan import Layouts, Sweep
from onepass.ir.index import Index
from onepass.ir.nodes import DType
from onepass.lower.member import Host
from onepass.lower.space import SHORTEST_ALIGNED_ROW
from onepass.lower.ssa import CACHE_LINE


def fills_lines(destination: Element, layouts: Layouts) -> bool:
    """Rows share lines with their neighbours, which matters unless they are long, or so short that a tile has many."""
    steps = sorted(abs(factor) for _, factor in layouts.address(destination).terms)
    pitch = steps[1] * destination.node.dtype.itemsize if len(steps) > 1 else 0
    return pitch % CACHE_LINE == 0 or not CACHE_LINE < pitch < SHORTEST_ALIGNED_ROW


def streamed_row(phase: Host, sweep: Sweep) -> tuple[Index, DType] | None:
    """A store along rows that need not start on a cache line, so that the sweep should first step up to one."""
    if phase.schedule.streaming is None or any(stage.ordered for stage in phase.kernel.stages):
        return None  # Each phase of a scan must cut its tiles at the same places.
    for stage in sweep.body:
        if isinstance(stage, Sweep) or stage.node not in phase.kernel.writes or stage.is_update or stage.along:
            continue
        address = phase.layouts.address(stage.destination)
        is_row = address.is_affine and address.coefficient(sweep.axis) == 1 and len(address.terms) > 1
        if is_row and [axis for axis in address.axes if axis in phase.space.tile_axis] == [sweep.axis]:
            return address, stage.node.dtype
    return None
