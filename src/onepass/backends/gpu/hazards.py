"""Where a program's threads must wait for each other.

Triton decides which threads hold an element, anew for each load and store, and may give one element to several. So a
load and a store of the same buffer race, in either order, unless a barrier comes between them.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from onepass.lower import ssa

Access = tuple[int, bool]
"""A buffer, and whether it is written."""


class Hazards:
    """Is told of each instruction, in order."""

    def __init__(self) -> None:
        self._unsettled: set[Access] = set()

    def needs_barrier(self, instruction: ssa.Instruction) -> bool:
        """Whether one must come first. A loop counts as all of its accesses, since it follows its own last step."""
        accesses = _accesses(instruction)
        racing = any((buffer, not writes) in self._unsettled for buffer, writes in accesses)
        if racing:
            self._unsettled = set()
        self._unsettled |= accesses
        return racing

    @contextmanager
    def loop(self) -> Iterator[None]:
        """Around its body. It may take no step, so what follows cannot count on a barrier inside it."""
        before = set(self._unsettled)
        yield
        self._unsettled |= before


def _accesses(instruction: ssa.Instruction) -> set[Access]:
    if isinstance(instruction, ssa.Overlay):  # Its body always runs, once, and is seen in its turn.
        return set()
    accesses: set[Access] = set()
    for inner in ssa.instructions((instruction,)):
        if isinstance(inner, ssa.Load | ssa.Store | ssa.Compress):
            accesses.add((inner.address.buffer, not isinstance(inner, ssa.Load)))
        elif isinstance(inner, ssa.Scatter):  # It has barriers of its own around what it reads.
            accesses.update((address.buffer, True) for address in inner.addresses)
    return accesses
