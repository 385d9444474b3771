"""The one trace that all lazy arrays of a process belong to, and when it evaluates what nobody has read."""

import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onepass import system
from onepass.frontend.errors import frame_outside
from onepass.frontend.tracing.memory import Memory
from onepass.frontend.tracing.open import OpenTrace
from onepass.ir.graph import SourceLine, ancestry
from onepass.ir.nodes import Input, Node, Splice
from onepass.runtime.program import CheckFailed

LONGEST_CHAIN = 128
"""Nodes, each of which needs the one before."""
MOST_PINNED_ARRAYS = 8
MOST_PINNED_BYTES = 32 << 20
"""Pending values may keep alive either that many arrays that have no other use, or that many bytes of them."""

_REVIEW_INTERVAL = 64  # Operations.
_LONGEST_LOOP_BODY = 256


class Stream(OpenTrace):
    """It owns all its memory, so it has nothing to guard or to commit."""

    def __init__(self) -> None:
        super().__init__(SourceLine("<lazy>", 0))
        self._review_at = _REVIEW_INTERVAL
        self._review_site: object = None

    def begin(self, operation: str) -> None:
        self.operation = operation
        self.costs.operations += 1
        if self.storage.new_bytes > MOST_PINNED_BYTES // 2:
            self._release_pinned()
        if self.costs.operations >= self._review_at:
            # A loop is cut at the same point of its body each time, so that its pieces are the same kernel.
            site = _user_site()
            if site == self._review_site or self.costs.operations >= self._review_at + _LONGEST_LOOP_BODY:
                self._review_site = site
                self._cut_chains()
            elif self._review_site is None:
                self._review_site = site

    def check(self, failure: Node, error: Exception | None = None) -> None:
        """Settled at once, since the error belongs to this operation, whether or not its result is ever read."""
        outcome = self.allocate(failure, ())
        # The rule that is under way may hold any input, so none may be updated in place.
        splices = [node for node in ancestry([failure]) if type(node.kind) is Splice]
        self.store([outcome], self.storage.with_values(splices))
        assert outcome.stored
        if outcome.stored.value:
            raise CheckFailed

    def hand_over(self, copies: Sequence[Memory]) -> list[NDArray[Any]]:
        """Evaluate pending memories that have no other use, and give their arrays away."""
        # The originals come last, so that pending values go on from their arrays and not from the copies'.
        self.store([*copies, *self.storage.with_values([copy.value for copy in copies if copy.value])])
        arrays = []
        for copy in copies:
            assert copy.stored and copy.value
            node, copy.value = weakref.ref(copy.value), None
            arrays.append(copy.stored.value if node() is None else copy.stored.value.copy("K"))
        return arrays

    def settle_readers(self, arrays: Sequence[NDArray[Any]]) -> None:
        """Evaluate whatever a write to these arrays would change."""

        def is_written(node: Node) -> bool:
            read = self.storage.arrays[node].value if type(node.kind) is Input else None
            return read is not None and any(np.may_share_memory(read, array) for array in arrays)

        if arrays:
            self.store(self.storage.readers(is_written))

    def _cut_chains(self) -> None:
        """Evaluate the long chains, with what branches off them: a loop's history would repeat all its work."""
        values = self.storage.live().values()
        depths: dict[Node, int] = {}
        for node in ancestry(values):
            depths[node] = 1 + max([depths[operand] for operand in node.inputs], default=0)
        # A review takes time for each pending node, so many of those must make reviews rarer.
        self._review_at = self.costs.operations + max(_REVIEW_INTERVAL, len(depths) // 16)
        if long := [value for value in values if depths[value] > LONGEST_CHAIN]:
            links = {node for node in ancestry(long) if node.inputs}
            self.store(self.storage.readers(links.__contains__, max(value.nbytes for value in long)))

    def _release_pinned(self) -> None:
        pinned = self.storage.pinned()
        size = sum(node.nbytes for node in pinned)
        if len(pinned) > MOST_PINNED_ARRAYS and size > MOST_PINNED_BYTES:
            self.store(self.storage.readers(pinned.__contains__, size))


def _user_site() -> object:
    """The instruction of the user's code that is running."""
    frame = frame_outside(("onepass",))
    return frame and (frame.f_code, frame.f_lasti)


stream = Stream()
system.hold_across_fork(stream.lock)
