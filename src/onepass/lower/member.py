"""What reductions, scans and scatters have in common, as the loops of a phase see them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from onepass.fusion.element import Element
from onepass.fusion.plan import Kernel, Layouts, Sweep
from onepass.fusion.stage import Stage
from onepass.ir.index import Axis
from onepass.ir.nodes import Combiner
from onepass.lower.accumulate import identity
from onepass.lower.schedule import Schedule
from onepass.lower.space import Bounds, Space
from onepass.lower.ssa import Tile, TileAxis
from onepass.lower.writer import Writer


class Stand(Protocol):
    """Stands in for an array in memory."""

    def load(self) -> Tile: ...

    def store(self, value: Tile) -> None: ...


class Host(Protocol):
    """The phase that is being written."""

    kernel: Kernel
    layouts: Layouts
    schedule: Schedule
    writer: Writer
    space: Space
    sweeps: dict[Stage, tuple[Sweep, ...]]
    panels: dict[Element | Stage, Stand]

    def compute(self, element: Element, stage: Stage) -> Tile: ...

    def load(self, element: Element) -> Tile: ...

    def deliver(self, stage: Stage, value: Tile) -> None: ...

    def retiled(self, tiles: Mapping[Axis, TileAxis | None]) -> AbstractContextManager[None]: ...

    def at(self, place: Mapping[Axis, Tile]) -> AbstractContextManager[None]: ...


class Member:
    """Stages that combine elements, and differ only in the field that they take. The phase tells it where it is."""

    def __init__(self, phase: Host, stages: Sequence[Stage]) -> None:
        assert stages[0].combiner
        self.phase, self.stages, self.stage, self.combiner = phase, stages, stages[0], stages[0].combiner
        self.writer, self.space = phase.writer, phase.space
        self.path = [sweep.axis for sweep in phase.sweeps[self.stage]]
        self.depth = max((depth for depth, axis in enumerate(self.path, 1) if axis in self.stage.beside), default=0)
        """How many loops are outside the innermost run of those that it combines along."""
        self.works_in_blocks = False

    def start_chunk(self) -> None: ...

    def prepare(self) -> None:
        """In the same loop as `start`, but before all that the loop holds."""

    def start(self) -> None:
        """Before the innermost run of loops that it combines along, which may be empty."""

    def start_block(self, block: Bounds) -> None: ...

    def step(self) -> None: ...

    def end_block(self) -> None: ...

    def end(self) -> None: ...

    def operands(self) -> list[Tile]:
        return [self.phase.compute(operand, self.stage) for operand in self.stage.operands]

    def deliver(self, fields: Sequence[Tile]) -> None:
        for stage in self.stages:
            self.phase.deliver(stage, fields[stage.field])

    def neutral_outside(self, axes: Iterable[Axis], values: Sequence[Tile]) -> Sequence[Tile]:
        """The values, with the identity in lanes that lie beyond the end of an axis."""
        masks = self.space.masks(self.space.tile_axes(axes))
        return neutral_unless(self.writer, masks, self.combiner, values)


def neutral_unless(writer: Writer, masks: Sequence[Tile], combiner: Combiner, values: Sequence[Tile]) -> Sequence[Tile]:
    if not masks:
        return values
    pairs = zip(values, identity(writer, combiner), strict=True)
    return [writer.apply("where", writer.all(masks), value, neutral) for value, neutral in pairs]
