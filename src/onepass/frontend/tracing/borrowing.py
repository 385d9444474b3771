"""The caller's arrays: which of them a trace may write to, and how its writes reach them at its end.

Only the regions that were written go back, since another thread may be filling in the rest.
"""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

import numpy as np

from onepass.frontend.tracing.memory import Memory, can_update, may_overlap_itself
from onepass.frontend.tracing.places import is_writeable
from onepass.frontend.tracing.tape import Ref, Tape
from onepass.frontend.tracing.windows import Region
from onepass.fusion.updates import MOST_REGIONS
from onepass.ir import build
from onepass.ir.graph import Update
from onepass.ir.nodes import DType, Node, Shape, Splice

_MOST_REMEMBERED_REGIONS = 4096


@dataclass(slots=True)
class _Loan:
    array: Ref
    initial: Node | None
    written: dict[Region, None] = field(default_factory=dict)
    obstacle: str = ""
    """Why a write to it cannot be traced, if that is known beforehand."""


class Copy(NamedTuple):
    """Writes that no kernel can make, and that are copied back from the memory's own array."""

    memory: Memory
    array: Ref
    regions: Sequence[Region]

    @property
    def nbytes(self) -> int:
        return sum(map(_size, self.regions)) * self.memory.dtype.itemsize


class Borrowed:
    def __init__(self, tape: Tape, abandon: Callable[[str], NoReturn]) -> None:
        self._tape, self._abandon = tape, abandon
        self._loans: dict[Memory, _Loan] = {}
        self._targets: dict[Memory, _Loan] = {}
        self._flushed: dict[Memory, Ref] = {}

    @property
    def arrays(self) -> list[Ref]:
        return [loan.array for loan in self._loans.values()]

    @property
    def largest(self) -> dict[str, tuple[Shape, DType]]:
        """The layouts of the few that say most about the cost of a call, by their variables."""
        largest = sorted(self.arrays, key=lambda array: -array.value.size)[:3]
        return {name: (array.shape, array.dtype) for name, array in largest}

    def add(self, memory: Memory, array: Ref) -> None:
        memory.origin = array
        self._loans[memory] = _Loan(array, memory.value)
        if self._targets:
            self._ensure_updatable([loan.array for loan in self._targets.values()], [array])

    def flush(self, memory: Memory) -> None:
        """A np.memmap, once the writes have reached it."""
        self._flushed[memory] = self._loans[memory].array

    def forbid_writes(self, memory: Memory, reason: str) -> None:
        self._loans[memory].obstacle = reason

    def will_write(self, memory: Memory, region: Region | None) -> None:
        """None is the whole array."""
        loan = self._loans[memory]
        if memory not in self._targets:
            if loan.obstacle:
                self._abandon(loan.obstacle)
            if not is_writeable(loan.array.value):
                raise ValueError("assignment destination is read-only")
            if may_overlap_itself(loan.array.value):
                self._abandon("it writes to an array whose elements overlap")
            self._targets[memory] = loan
            self._ensure_updatable([loan.array], self.arrays)
        region = tuple(map(range, loan.array.value.shape)) if region is None else region
        if all(region):
            loan.written[region] = None
            if len(loan.written) > _MOST_REMEMBERED_REGIONS:
                loan.written = {_hull(loan.written): None}

    def writes(self) -> tuple[list[Update], list[Copy]]:
        """What the last graph must write, and what is copied after it."""
        if self._targets:
            self._guard([loan.array for loan in self._targets.values()], is_updatable=True)
        updates, copies = [], []
        for memory, loan in self._targets.items():
            if not (regions := _coalesced(loan.written)):
                continue
            if loan.initial and memory.value and len(regions) <= MOST_REGIONS:
                updates.append(Update(loan.initial, _confined(memory.value, loan.initial, regions)))
            else:
                copies.append(Copy(memory, loan.array, regions))
        return updates, copies

    def give_back(self, copies: Sequence[Copy]) -> None:
        """Once the last graph has run."""
        for memory, array, regions in copies:
            assert memory.stored
            keys = [(*[slice(span.start, span.stop, span.step) for span in region], ...) for region in regions]
            self._tape.call(_copy_regions, array, memory.stored, self._tape.operand(keys))
        for memory, loan in self._targets.items():
            memory.stored = loan.array
        self._targets.clear()
        for array in self._flushed.values():
            self._tape.call(np.memmap.flush, array)

    def _ensure_updatable(self, targets: Sequence[Ref], others: Sequence[Ref]) -> None:
        if not can_update([target.value for target in targets], [other.value for other in others]):
            self._guard(targets, is_updatable=False)  # The refusal holds only for calls whose arrays overlap too.
            self._abandon("it writes to an array that overlaps another of its arrays")

    def _guard(self, targets: Sequence[Ref], is_updatable: bool) -> None:
        arrays = self.arrays
        template = f"{{}}(({'{}, ' * len(targets)}), ({'{}, ' * len(arrays)})) is {is_updatable}"
        self._tape.require(template, self._tape.constant(can_update), *targets, *arrays)


def _size(region: Region) -> int:
    return math.prod(map(len, region))


def _hull(regions: Collection[Region]) -> Region:
    """The smallest region that holds them all."""
    hull = []
    for spans in zip(*regions, strict=True):
        ends = [end for span in spans for end in (span[0], span[-1])]
        first = min(ends)
        step = math.gcd(*[end - first for end in ends], *[span.step for span in spans if len(span) > 1])
        hull.append(range(first, max(ends) + 1, step or 1))
    return tuple(hull)


def _coalesced(regions: Collection[Region]) -> list[Region]:
    """Their hull if it is no more work, and else the regions themselves. Either way they run forwards."""
    if regions and _size(hull := _hull(regions)) <= sum(map(_size, regions)):
        return [hull]
    return list(dict.fromkeys([_hull([region]) for region in regions]))


def _confined(value: Node, initial: Node, regions: Sequence[Region]) -> Node:
    """The same value, in a form that shows that it differs from the initial one only in these regions."""
    parts = [range(extent) for extent in value.shape[len(regions[0]) :]]  # Of complex numbers.
    regions = [(*region, *parts) for region in regions]
    spliced, base = set(), value
    while isinstance(base.kind, Splice):
        spliced.add(base.kind.region)
        base = base.inputs[0]
    is_evident = base is initial and len(spliced) <= MOST_REGIONS and sum(map(_size, spliced)) < value.size
    if is_evident or _size(regions[0]) == value.size:
        return value
    for region in regions:
        initial = build.splice(initial, region, build.select(value, region))
    return initial


def _copy_regions(target: Any, source: Any, keys: Sequence[Any]) -> None:
    for key in keys:
        np.copyto(target[key], source[key])
