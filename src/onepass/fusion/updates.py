"""Writing to the caller's arrays: which regions, and when that is safe."""

from collections.abc import Mapping
from dataclasses import dataclass

from onepass.fusion.element import Element
from onepass.fusion.kinds import initial_bins
from onepass.fusion.plan import Layouts
from onepass.fusion.stage import Stage
from onepass.ir import build
from onepass.ir.graph import Update
from onepass.ir.index import Position
from onepass.ir.nodes import Map, Node, Scatter, Splice, View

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


def commits_for(update: Update, users: Mapping[Node, int]) -> list[Commit]:
    """Only the regions or the elements that were assigned to, if that is less work than the whole."""
    whole = tuple(range(extent) for extent in update.target.shape)
    is_scatter = isinstance(update.value.kind, Scatter) and build.scatter_parts(update.value)[0] == (update.target,)
    if is_scatter and users[update.value] == 1:
        return [Commit(update.target, whole, update.value)]
    regions, base = {}, update.value
    while isinstance(base.kind, Splice):
        regions[base.kind.region], base = base.inputs[1].size, base.inputs[0]
    if base is not update.target or len(regions) > MOST_REGIONS or sum(regions.values()) >= base.size:
        regions = {whole: base.size}
    return [Commit(update.target, region, build.select(update.value, region)) for region in regions]


def assignment_masks(update: Stage, layouts: Layouts) -> list[Element]:
    """The masks of `target[mask] = ...`, if an update is nothing but such assignments."""
    masks, element = [], update.element
    while operands := update.steps.get(element):
        kind = element.node.kind
        if isinstance(kind, Map) and kind.operator.name == "where":
            masks.append(operands[0])
        elif not isinstance(kind, View | Splice) or len(operands) > 1:
            return []
        element = operands[-1]
    is_old = element.node is update.destination.node and layouts.address(element) == layouts.address(update.destination)
    return masks if is_old else []


def reads_destination(update: Stage, reader: Stage) -> bool:
    """Whether a stage may see what `update` overwrites."""
    return _starts_from(update, reader) or bool(_overlapping_reads(update, reader))


def reads_only_in_step(update: Stage, reader: Stage, layouts: Layouts) -> bool:
    """Whether one sweep can hold both: each element is read just once, at the step that overwrites it."""
    address = layouts.address(update.destination)
    return not _starts_from(update, reader) and all(
        not update.is_scattered and reader.axes == update.axes and layouts.address(read) == address
        for read in _overlapping_reads(update, reader)
    )


def _starts_from(update: Stage, reader: Stage) -> bool:
    return reader is not update and update.destination.node in initial_bins(reader.node)


def _overlapping_reads(update: Stage, reader: Stage) -> list[Element]:
    target, written = update.destination

    def overlaps(position: Position) -> bool:
        pairs = ((mine.bounds, theirs.bounds) for mine, theirs in zip(written, position, strict=True))
        return update.is_scattered or all(mine[0] <= theirs[1] and theirs[0] <= mine[1] for mine, theirs in pairs)

    return [read for read in reader.reads if read.node is target and overlaps(read.position)]
