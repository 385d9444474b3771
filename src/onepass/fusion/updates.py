"""Writing to the caller's arrays: which regions, and when that is safe."""

from dataclasses import dataclass

from onepass.fusion.plan import Layouts
from onepass.fusion.stage import Element, Stage
from onepass.ir import build
from onepass.ir.graph import Update
from onepass.ir.nodes import Node, Splice

MOST_REGIONS = 8


@dataclass(frozen=True, slots=True)
class Commit:
    """target[region] = value"""

    target: Node
    region: tuple[range, ...]
    value: Node

    def destination(self, element: Element) -> Element:
        position = zip(element.position, self.region, strict=True)
        return Element(self.target, tuple(index * span.step + span.start for index, span in position))


def commits_for(update: Update) -> list[Commit]:
    """Only the regions that were assigned to, if that is less work than the whole."""
    regions, base = {}, update.value
    while isinstance(base.kind, Splice):
        regions[base.kind.region], base = base.inputs[1].size, base.inputs[0]
    if base is not update.target or len(regions) > MOST_REGIONS or sum(regions.values()) >= base.size:
        regions = {tuple(range(extent) for extent in base.shape): base.size}
    return [Commit(update.target, region, build.select(update.value, region)) for region in regions]


def reads_of_destination(update: Stage, reader: Stage) -> list[Element]:
    """The reads that may see what `update` overwrites."""
    target, written = update.destination
    return [
        read
        for read in reader.reads
        if read.node is target
        and all(
            mine.bounds[0] <= theirs.bounds[1] and theirs.bounds[0] <= mine.bounds[1]
            for mine, theirs in zip(written, read.position, strict=True)
        )
    ]


def reads_only_in_step(update: Stage, reader: Stage, layouts: Layouts) -> bool:
    """Whether one sweep can hold both: each element is read just once, at the step that overwrites it."""
    address = layouts.address(update.destination)
    return all(
        reader.axes == update.axes and layouts.address(read) == address for read in reads_of_destination(update, reader)
    )
