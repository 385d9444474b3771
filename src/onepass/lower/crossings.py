"""Arrays that a product's kernel meets across its vectors.

Each is transposed a block at a time, in a light loop of its own, so that the sweep's arithmetic is not unrolled.
"""

from collections.abc import Callable, Mapping
from functools import partial

from onepass.fusion.element import Element
from onepass.fusion.plan import Sweep
from onepass.fusion.stage import Stage
from onepass.fusion.updates import assignment_masks
from onepass.ir.index import Axis
from onepass.lower import ssa
from onepass.lower.member import Host
from onepass.lower.panels import Panel, transposing, visit
from onepass.lower.space import Bounds


class Crossings:
    def __init__(self, phase: Host, sweep: Sweep, writes: Mapping[Stage, Element]) -> None:
        self._phase, self._axis = phase, sweep.axis
        stages = [item for item in sweep.body if isinstance(item, Stage) and phase.schedule.blocking]
        reads = (read for stage in stages if not stage.is_product for read in stage.reads if read not in phase.panels)
        self._reads = [read for read in dict.fromkeys(reads) if read in phase.kernel.reads and self._crosses(read)]
        plain = (stage for stage in stages if stage in writes and not stage.is_scattered and stage.kept >= stage.swept)
        unmasked = (stage for stage in plain if not (stage.is_update and assignment_masks(stage, phase.layouts)))
        self._writes = {stage: writes[stage] for stage in unmasked if self._crosses(writes[stage])}

    def __bool__(self) -> bool:
        return bool(self._reads or self._writes)

    def start_block(self, block: Bounds) -> None:
        for stage, destination in self._writes.items():
            self._phase.panels[stage] = self._panel(destination, block)
        for read in self._reads:
            self._phase.panels[read] = self._panel(read, block)
            self._transpose(read, block, partial(self._bring, read))

    def end_block(self, block: Bounds) -> None:
        for stage, destination in self._writes.items():
            self._transpose(destination, block, partial(self._send, stage))
            del self._phase.panels[stage]
        for read in self._reads:
            del self._phase.panels[read]

    def _bring(self, read: Element) -> None:
        self._phase.panels[read].store(self._phase.load(read))

    def _send(self, stage: Stage) -> None:
        phase, destination = self._phase, self._writes[stage]
        address = phase.space.address(destination.node, phase.layouts.address(destination))
        phase.writer.add(ssa.Store(address, self._phase.panels[stage].load(), phase.space.masks(address.axes)))

    def _transpose(self, element: Element, block: Bounds, move: Callable[[], None]) -> None:
        [vector] = self._tiled(element)
        visit(self._phase, {self._axis: block}, transposing(self._phase, vector, [element], [self._axis]), move)

    def _panel(self, element: Element, block: Bounds) -> Panel:
        phase, [vector] = self._phase, self._tiled(element)
        assert phase.schedule.blocking
        box = {self._axis: block, vector: phase.space.current(vector)}
        lengths = {self._axis: phase.schedule.blocking.length, vector: phase.space.step(vector)}
        return Panel(phase, element.node.dtype, box, lengths)

    def _tiled(self, element: Element) -> list[Axis]:
        return [axis for axis in self._phase.layouts.address(element).axes if axis in self._phase.space.tile_axis]

    def _crosses(self, element: Element) -> bool:
        tiled = self._tiled(element)
        is_vector = len(tiled) == 1 and tiled[0] not in self._phase.kernel.short
        return is_vector and bool(transposing(self._phase, tiled[0], [element], [self._axis]))
