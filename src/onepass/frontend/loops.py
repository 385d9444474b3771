"""Where to cut a long trace: at the start of a loop's step, so that one graph after another has the same plan."""

import sys
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from types import FrameType

from onepass.frontend.errors import TracedGlobals
from onepass.ir.graph import ancestry
from onepass.ir.nodes import Map, Node, View

SHORT_LOOP = 9
"""Steps that stay in one graph."""
LONGEST_STRETCH = 400
"""The weight of elementwise work that stays in one graph."""
_LATER_STRETCH = 56  # Enough to hide the trip to memory, quick to compile, and within one kernel's buffers.


@dataclass(slots=True)
class Loop:
    steps: int = 0
    """How many are complete."""
    cut_at: int | None = None
    stages: int = 0

    def is_due(self, weight: int, pending: Callable[[], Iterable[Node]]) -> bool:
        """Whether to cut before the next step. Steps that each need kernels of their own gain nothing by waiting."""
        if weight > (LONGEST_STRETCH if self.cut_at is None else _LATER_STRETCH):
            return True
        if self.cut_at is not None:
            return self.steps == self.cut_at + 1 and _count_stages(pending()) > 0
        if self.steps not in (SHORT_LOOP - 1, SHORT_LOOP):
            return False
        before, self.stages = self.stages, _count_stages(pending())
        return self.steps == SHORT_LOOP and self.stages > before


class Loops:
    """Finds the loops from the places of the operations: a place that comes round again starts a step."""

    def __init__(self) -> None:
        self.place: Hashable = ()
        """Of the latest operation, in each of the user's frames."""
        self.base = 0
        """The identity of the frame below the user's."""
        self._path: dict[Hashable, Loop | None] = {}
        self._positions: dict[int, list[Hashable]] = {}

    def advance(self) -> Loop | None:
        """Note an operation. Returns the loop, if it starts one's next step."""
        self.place = place = self._locate()
        if not place or place not in self._path:
            self._path[place] = None
            return None
        while (last := self._path.popitem())[0] != place:  # The loops inside this one start afresh.
            pass
        loop = self._path[place] = last[1] or Loop()
        loop.steps += 1
        return loop

    def _locate(self) -> Hashable:
        place = []
        frame: FrameType | None = sys._getframe(3)
        while frame and id(frame) != self.base:
            if isinstance(frame.f_globals, TracedGlobals):
                # An instruction's offset moves when the interpreter specialises it. Its source position does not.
                code = frame.f_code
                if id(code) not in self._positions:
                    self._positions[id(code)] = [(id(code), position) for position in code.co_positions()]
                place.append(self._positions[id(code)][frame.f_lasti // 2])
            frame = frame.f_back
        return tuple(place)


def _count_stages(values: Iterable[Node]) -> int:
    """How many values are more than elementwise, or are computed and then read at other positions."""
    stages = set()
    for node in ancestry(values):
        if type(node.kind) is View:
            if type(node.inputs[0].kind) is Map and node.inputs[0].shape:
                stages.add(node.inputs[0])
        elif node.inputs and type(node.kind) is not Map:
            stages.add(node)
    return len(stages)
