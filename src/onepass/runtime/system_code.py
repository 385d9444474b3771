"""What the runtime's machine code asks of the operating system. Threads and locks are Python's own, on any system."""

import ctypes
import mmap
import os
import sys
import time

from onepass.formulas.value import Value
from onepass.runtime.native import Routine, c_int

CORE_SET_BYTES = 128
HUGE_BYTES = 4 << 20  # Where NumPy starts to ask for huge pages.
_BILLION = 1_000_000_000

if sys.platform == "win32":
    _COMMIT_AND_RESERVE, _RELEASE, _READ_AND_WRITE = 0x3000, 0x8000, 4

    def nanoseconds(f: Routine) -> Value:
        frequency, clock = ctypes.c_int64(), f.stack(1)
        ctypes.windll.kernel32.QueryPerformanceFrequency(ctypes.byref(frequency))
        f.invoke("QueryPerformanceCounter", clock)
        return (f.read(clock).astype(float) * (_BILLION / frequency.value)).astype(clock.dtype)

    def sleep(f: Routine, seconds: int) -> None:
        f.invoke("Sleep", 1000 * seconds)

    def map_pages(f: Routine, size: Value) -> Value:
        return f.invoke("VirtualAlloc", 0, size, _COMMIT_AND_RESERVE, _READ_AND_WRITE)

    def unmap_pages(f: Routine, start: Value, size: Value) -> None:
        f.invoke("VirtualFree", start, 0, _RELEASE)

else:

    def nanoseconds(f: Routine) -> Value:
        clock = f.stack(2)
        f.invoke("clock_gettime", time.CLOCK_MONOTONIC, clock)
        return f.read(clock) * _BILLION + f.read(clock + 8)

    def sleep(f: Routine, seconds: int) -> None:
        f.invoke("sleep", seconds)

    def map_pages(f: Routine, size: Value) -> Value:
        """Zeroed memory, or 0."""
        protection, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
        start = f.invoke("mmap", 0, size, protection, flags, -1, 0)
        is_mapped = ~start.equal(-1)
        if hasattr(mmap, "MADV_HUGEPAGE") and os.environ.get("NUMPY_MADVISE_HUGEPAGE") != "0":
            with f.when(is_mapped & (size >= HUGE_BYTES)):
                f.invoke("madvise", start, size, mmap.MADV_HUGEPAGE)
        return is_mapped.select(start, 0)

    def unmap_pages(f: Routine, start: Value, size: Value) -> None:
        f.invoke("munmap", start, size)


def keep_off_this_core(f: Routine, thread: Value, avoided: Value, cores: Value) -> None:
    """Linux may wake a worker on the core that woke it, and leave the two there for milliseconds.

    `avoided` is the address of a word that remembers the last call's core, and `cores` that of CORE_SET_BYTES.
    """
    if sys.platform != "linux":
        return
    core = c_int(f.invoke("sched_getcpu"))
    moved = ~f.read(avoided).equal(core + 1)
    with f.when(moved & (thread > 0)), f.when(c_int(f.invoke("sched_getaffinity", 0, CORE_SET_BYTES, cores)).equal(0)):
        f.write(avoided, core + 1)
        word = cores + (core >> 6) * 8
        f.write(word, f.read(word) & ~(f.word(1) << (core & 63)))
        f.invoke("pthread_setaffinity_np", thread, CORE_SET_BYTES, cores)  # It refuses an empty set, as it should.
