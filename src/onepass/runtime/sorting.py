"""Groups edges by a key, and says which rows are too long for one worker."""

import math
import struct
from functools import cache

import numpy as np

from onepass.backends.cpu import counting_sort, machine
from onepass.runtime import buffers, threads
from onepass.runtime.device import Array, module_of

KEYS_FOR_A_THREAD = 1 << 15
HUB_SHARE, HUB_PIECES = 32, 64
"""A row with more than a 32nd of the edges, and enough for this many pieces, would hold up the other threads."""
EDGES_FOR_A_WARP = 128


class ForThreads:
    """A parallel counting sort."""

    def __init__(self, count: int, openmp: bool) -> None:
        self._count, self._openmp = count, openmp

    def sort(self, keys: Array, rows: int) -> tuple[Array, Array]:
        chunks = max(1, min(self._count, len(keys) // max(rows, KEYS_FOR_A_THREAD)))
        counters, order = np.zeros((chunks, rows), np.int32), buffers.allocator(keys.shape, np.int32, (0,))()
        arguments = struct.pack("3q", len(keys), -(-len(keys) // chunks), rows)

        def run(phase: str) -> None:
            job = threads.job(_code().address(phase), chunks, chunks, arguments, openmp=self._openmp)
            threads.launcher()(job, keys, counters, order)

        run(counting_sort.COUNT)
        ends = np.cumsum(counters.T, dtype=np.int32).reshape(rows, chunks)
        np.subtract(ends.T, counters, out=counters)
        run(counting_sort.PLACE)
        order[ends[-1, -1] :] = 0
        return np.concatenate([[0], ends[:, -1]], dtype=np.int32), order

    def longest_piece(self, edges: int, rows: int) -> int:
        return max(32, 4 * edges // rows)

    def longest_row(self, edges: int, rows: int) -> int:
        return max(edges // HUB_SHARE, HUB_PIECES * self.longest_piece(edges, rows))


class ForWarps:
    """The stable sort of the keys' own library."""

    def sort(self, keys: Array, rows: int) -> tuple[Array, Array]:
        xp, unsigned = module_of(keys), keys.view(np.uint32)  # Negative keys then come after the last row.
        order = xp.argsort(unsigned, kind="stable")
        offsets = xp.searchsorted(unsigned[order], xp.arange(rows + 1, dtype=np.uint32))
        return offsets.astype(np.int32), order.astype(np.int32)

    def longest_piece(self, edges: int, rows: int) -> int:
        """One warp combines all of a hub's pieces, so they must be few as well as short."""
        return max(EDGES_FOR_A_WARP, math.isqrt(edges) // 2)

    def longest_row(self, edges: int, rows: int) -> int:
        return 2 * self.longest_piece(edges, rows)


def cut_into_pieces(offsets: Array, longest: int, count: int) -> tuple[Array, ...]:
    """(where each piece starts, its row, each row's first piece), with empty pieces added to make up the count."""
    xp = module_of(offsets)
    first = xp.zeros(len(offsets), np.int64)
    first[1:] = xp.cumsum(-(-xp.diff(offsets) // longest))
    pieces = xp.arange(count + 1)
    rows = xp.searchsorted(first, pieces, side="right") - 1
    starts = xp.minimum(offsets[rows] + (pieces - first[rows]) * longest, offsets[-1])
    return tuple(x.astype(np.int32) for x in (starts, xp.minimum(rows[:-1], len(offsets) - 2), first))


@cache
def _code() -> machine.Code:
    return machine.Code(counting_sort.llvm_text(), machine.host())
