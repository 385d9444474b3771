"""Groups edges by a key, with a parallel counting sort."""

import struct
from functools import cache
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from onepass.backends.cpu import counting_sort, machine
from onepass.runtime import buffers, threads

Numbers: TypeAlias = NDArray[np.int32]

KEYS_FOR_A_THREAD = 1 << 15


def sort(keys: Numbers, rows: int, thread_count: int) -> tuple[Numbers, Numbers]:
    """(offsets, order): order[offsets[r]:offsets[r + 1]] are the places of the keys that equal r, rising."""
    chunks = max(1, min(thread_count, len(keys) // max(rows, KEYS_FOR_A_THREAD)))
    counters, order = np.zeros((chunks, rows), np.int32), buffers.allocator(keys.shape, np.int32, (0,))()
    arguments = struct.pack("3q", len(keys), -(-len(keys) // chunks), rows)

    def run(phase: str) -> None:
        threads.launcher()(threads.job(_code().address(phase), chunks, chunks, arguments), keys, counters, order)

    run(counting_sort.COUNT)
    ends = np.cumsum(counters.T, dtype=np.int32).reshape(rows, chunks)
    np.subtract(ends.T, counters, out=counters)
    run(counting_sort.PLACE)
    order[ends[-1, -1] :] = 0
    return np.concatenate([[0], ends[:, -1]], dtype=np.int32), order


def cut_into_pieces(offsets: Numbers, longest: int, count: int) -> tuple[Numbers, Numbers, Numbers]:
    """(where each piece starts, its row, each row's first piece), with empty pieces added to make up the count."""
    lengths = -(-np.diff(offsets) // longest)
    first = np.concatenate([[0], np.cumsum(lengths)], dtype=np.int32)
    rows, starts = np.zeros(count, np.int32), np.full(count + 1, offsets[-1], np.int32)
    used = rows[: first[-1]]
    used[:] = np.repeat(np.arange(len(lengths)), lengths)
    starts[: len(used)] = offsets[used] + (np.arange(len(used)) - first[used]) * longest
    return starts, rows, first


@cache
def _code() -> machine.Code:
    return machine.Code(counting_sort.llvm_text(), machine.host())
