"""From the values that one grid of tasks must give, to its program and each block's geometry."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from onepass import options
from onepass.frontend.chunked.program import Crop, Output, Program, Step
from onepass.frontend.chunked.regions import Column, Grid, Part, Region, Use, spread
from onepass.ir.index import axes_in
from onepass.ir.nodes import Filter, Input, Node, Reduce, Scatter, Shape, Splice, View


class Goal(NamedTuple):
    """An `Output`, over the nodes of the whole arrays. They have one shape."""

    kind: Reduce | Scatter | Filter | None
    operands: tuple[Node, ...]
    bins: Shape = ()

    @property
    def combined(self) -> tuple[int, ...] | None:
        """The dimensions of the grid along which partial results are combined."""
        if isinstance(self.kind, Scatter):
            return tuple(range(len(self.operands[0].shape)))
        return self.kind.dimensions if isinstance(self.kind, Reduce) else None


class SweepPlan:
    def __init__(self, parcels: Sequence[Sequence[Goal]], grid: Grid, is_stored: Callable[[Node], bool]) -> None:
        self.parts, uses = spread([x for parcel in parcels for goal in parcel for x in goal.operands], grid, is_stored)
        self.nodes: list[Node | None] = []
        """What each step computes a region of."""
        self._steps: list[Step] = []
        self._columns: list[Column] = []
        self._numbers: dict[Part, int] = {}
        for part in self.parts:
            inputs = tuple(map(self._step_for, part.operands))
            kind = Input(()) if part.is_leaf else part.node.kind
            if isinstance(kind, Splice):  # Only its steps matter, and the rest would make equal programs differ.
                kind = replace(kind, region=tuple(range(0, 1, span.step) for span in kind.region))
            step = Step(kind, inputs, part.node.dtype, len(part.node.shape))
            self._numbers[part] = self._add(step, part.node, part.region, list(_origin(part)))
        roots = map(self._step_for, uses)
        outputs = tuple(
            tuple(Output(goal.kind, tuple(next(roots) for _ in goal.operands), goal.bins) for goal in parcel)
            for parcel in parcels
        )
        settings = options.current.get()
        self.program = Program(tuple(self._steps), outputs, settings.backend, settings.max_buffers)

    def geometry(self) -> Column:
        """A row for each block."""
        return np.stack(self._columns, axis=1, dtype=np.int64)

    def _step_for(self, use: Use) -> int:
        number, held, wanted = self._numbers[use.part], use.part.region, use.region
        if wanted is held or np.array_equal(wanted.volume, held.volume):
            return number
        origin = [inner[0] - outer[0] for inner, outer in zip(wanted.spans, held.spans, strict=True)]
        return self._add(Step(Crop(), (number,), use.part.node.dtype, len(origin)), None, wanted, origin)

    def _add(self, step: Step, node: Node | None, region: Region, origin: Sequence[Column]) -> int:
        numbers = [*(stop - start for start, stop in region.spans), *origin]
        self._columns += [region.is_needed, *(column * region.is_needed for column in numbers)]
        self._steps.append(step)
        self.nodes.append(node)
        return len(self._steps) - 1


def _origin(part: Part) -> Iterator[Column]:
    """Zero wherever it does not matter, so that most blocks have one geometry."""
    kind, region = None if part.is_leaf else part.node.kind, part.region
    divided = axes_in(index for index in kind.position if not index.is_affine) if isinstance(kind, View) else ()
    for dimension, (start, _) in enumerate(region.spans):
        if isinstance(kind, Splice):
            span, inside = kind.region[dimension], part.operands[1].region
            yield (span.start + inside.spans[dimension][0] * span.step - start) * inside.is_needed
        else:
            yield start * any(axis.number == dimension for axis in divided)
