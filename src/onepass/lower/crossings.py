"""Arrays that a product's kernel meets across its vectors. Each is transposed a block at a time, in a light loop of its
own, so that the sweep's arithmetic is not unrolled."""

from onepass.fusion.element import Element
from onepass.fusion.plan import Sweep
from onepass.fusion.stage import Stage
from onepass.fusion.updates import assignment_masks
from onepass.ir.index import Axis
from onepass.lower import ssa
from onepass.lower.member import Host
from onepass.lower.panels import Panel, transposing
from onepass.lower.space import Bounds


class Crossings:
    def __init__(self, phase: Host, sweep: Sweep, writes: dict[Stage, Element]) -> None:
        self._phase, self._axis = phase, sweep.axis
        stages = [item for item in sweep.body if isinstance(item, Stage)]
        reads = dict.fromkeys(read for stage in stages if not stage.is_product for read in stage.reads)
        self._reads = [read for read in reads if read in phase.kernel.reads and self._crosses(read)]
        plain = (stage for stage in stages if stage in writes and not stage.is_scattered and stage.kept >= stage.swept)
        unmasked = (stage for stage in plain if not (stage.is_update and assignment_masks(stage, phase.layouts)))
        self._writes = {stage: writes[stage] for stage in unmasked if self._crosses(writes[stage])}
        self.panels: dict[Element | Stage, Panel] = {}

    def __bool__(self) -> bool:
        return bool(self._reads or self._writes)

    def start_block(self, block: Bounds) -> None:
        for read in self._reads:
            self._bring(read, self.panels.setdefault(read, self._panel(read, block)))
        self.panels |= {stage: self._panel(element, block) for stage, element in self._writes.items()}

    def end_block(self) -> None:
        for stage, destination in self._writes.items():
            self._send(self.panels[stage], destination)

    def _bring(self, read: Element, panel: Panel) -> None:
        vector = self._vector(read)
        tiles = transposing(self._phase, vector, [read], [self._axis])
        panel.visit(lambda: panel.store(self._phase.load(read)), [vector], tiles)

    def _send(self, panel: Panel, destination: Element) -> None:
        phase, vector = self._phase, self._vector(destination)

        def store() -> None:
            address = phase.space.address(destination.node, phase.layouts.address(destination))
            phase.writer.add(ssa.Store(address, panel.load(), phase.space.masks(address.axes)))

        panel.visit(store, [vector], transposing(phase, vector, [destination], [self._axis]))

    def _panel(self, element: Element, block: Bounds) -> Panel:
        phase, vector = self._phase, self._vector(element)
        assert phase.schedule.blocking
        box = {self._axis: block, vector: phase.space.current(vector)}
        lengths = {self._axis: phase.schedule.blocking.length, vector: phase.space.step(vector)}
        return Panel(phase, element.node.dtype, box, lengths)

    def _tiled(self, element: Element) -> list[Axis]:
        return [axis for axis in self._phase.layouts.address(element).axes if axis in self._phase.space.tile_axis]

    def _vector(self, element: Element) -> Axis:
        return self._tiled(element)[0]

    def _crosses(self, element: Element) -> bool:
        phase = self._phase
        if not phase.schedule.blocking or len(tiled := self._tiled(element)) != 1 or tiled[0] in phase.kernel.short:
            return False
        return bool(transposing(phase, tiled[0], [element], [self._axis]))
