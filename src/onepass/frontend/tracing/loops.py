"""Where to cut a long trace: at the start of a loop's step, so that one graph after another has the same plan."""

import sys
import weakref
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType, FrameType
from typing import NamedTuple

from onepass.frontend.errors import TracedGlobals
from onepass.frontend.tracing.memory import Memory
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
    step_weight: int = 0

    def is_due(self, weight: int, pending: Callable[[], Iterable[Node]]) -> bool:
        """Whether to cut before the next step. Steps that each need kernels of their own gain nothing by waiting."""
        if self.cut_at is not None:
            return weight > _LATER_STRETCH or (self.steps == self.cut_at + 1 and _count_stages(pending()) > 0)
        if weight + self.step_weight > LONGEST_STRETCH:  # Or a loop inside this one would be cut, part of the way in.
            return True
        if self.steps not in (SHORT_LOOP - 1, SHORT_LOOP):
            return False
        before, self.stages = self.stages, _count_stages(pending())
        return self.steps == SHORT_LOOP and self.stages > before


class _Visit(NamedTuple):
    weight: int
    """Of the work that was pending then."""
    loops: dict[Hashable, Loop]
    """Those that start here, by the places where they end."""


class Loops:
    """Finds the loops from the places of the operations: a place that comes round again starts a step."""

    def __init__(self) -> None:
        self.place: Hashable = ()
        """Of the latest operation, in each of the user's frames."""
        self.base = 0
        """The identity of the frame below the user's."""
        self._path: dict[Hashable, _Visit] = {}
        self._positions: dict[int, Sequence[Hashable]] = {}

    def advance(self, operation: str, weight: int) -> Loop | None:
        """Note an operation. Returns the loop, if it starts one's next step."""
        end, self.place = self.place, self._locate(operation)
        if not self.place or self.place not in self._path:
            self._path[self.place] = _Visit(weight, {})
            return None
        earlier, loops = self._path[self.place]
        loop, inside = loops.get(end) or Loop(), None
        while inside != self.place:  # The loops inside this one start afresh.
            inside, _ = self._path.popitem()
            loops.pop(inside, None)
        self._path[self.place] = _Visit(weight, loops | {end: loop})
        loop.steps, loop.step_weight = loop.steps + 1, max(weight - earlier, 0)
        return loop

    def _locate(self, operation: str) -> Hashable:
        place = []
        frame: FrameType | None = sys._getframe(3)
        while frame and id(frame) != self.base:
            if isinstance(frame.f_globals, TracedGlobals):
                code = frame.f_code
                if id(code) not in self._positions:
                    self._positions[id(code)] = _places_in(code)
                place.append(self._positions[id(code)][frame.f_lasti // 2])
            frame = frame.f_back
        return (operation, *place) if place else ()  # x[i] += y reads and assigns at one source position.


class Transients:
    """Finds the places whose values a step leaves in a variable, for the next to replace unread."""

    def __init__(self) -> None:
        self._places: set[Hashable] = set()
        self._births: dict[Hashable, weakref.ref[Memory]] = {}
        self._on_probation: dict[Hashable, tuple[weakref.ref[Memory], weakref.ref[Node]]] = {}

    def born(self, place: Hashable, memory: Memory) -> None:
        self._births[place] = weakref.ref(memory)

    @contextmanager
    def among(self, live: Container[Memory]) -> Iterator[list[Memory]]:
        """Around a cut. What it stores and nothing reads before the next cut is transient from then on."""
        self._places.update(place for place, (memory, node) in self._on_probation.items() if not (memory() or node()))
        born = {place: memory for place, birth in self._births.items() if (memory := birth()) and memory in live}
        self._births.clear()
        yield [born[place] for place in self._places.intersection(born)]
        self._on_probation = {
            place: (weakref.ref(memory), weakref.ref(memory.value))
            for place, memory in born.items()
            if memory.stored and memory.value
        }


@lru_cache(maxsize=256)
def _places_in(code: CodeType) -> Sequence[Hashable]:
    """One for each instruction. Its offset moves when the interpreter specialises it, but its source does not."""
    places: dict[Hashable, object] = {}
    return [places.setdefault(position, object()) for position in code.co_positions()]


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
