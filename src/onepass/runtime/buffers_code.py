"""The buffer pool, as machine code: the four functions of a NumPy memory handler. buffers.py is its Python side.

It is not Python because arrays die at any moment: inside the collector, with an exception pending, or at exit.
Each block is a mapping of its own, with a header just before its data. Spare blocks are in a list, newest first.
Nothing ever waits for the list: whoever finds it in use maps or unmaps a block without it.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from onepass.formulas.value import Value
from onepass.runtime import system_code
from onepass.runtime.native import Routine, c_long, nonzero

# Offsets in the pool, and from a block's data.
BUSY, NEWEST, CAP, SPARE_BYTES, SWEEPING, MAPPED, POOL_BYTES = range(0, 56, 8)
CAPACITY, OLDER, AGE = -8, -16, -24

MOST_BLOCKS = 256
IDLE_SECONDS = 3
PAGE = 4096


def routines() -> tuple[Routine, ...]:
    """NumPy passes a handler's context first, and that is the address of the pool."""
    unmap, map_ = _unmap(), _map()
    trim = _trim(unmap)
    sweep, empty = _sweep(trim), _empty(trim)
    take, give = _take(map_, empty), _give(unmap, trim, sweep)
    return unmap, map_, trim, sweep, empty, take, give, _take_zeroed(map_), _resize(take, give)


@contextmanager
def _if_free(f: Routine, pool: Value) -> Iterator[None]:
    with f.when(f.replace(pool + BUSY, 0, 1)):
        yield
        f.write(pool + BUSY, 0)


def _map() -> Routine:
    """A new block, or 0."""
    f = Routine("map_block", "pool", "size")
    pool, size = f.arguments
    capacity = size + (size >> 5)  # Room for a slightly larger array. Until one comes, it is only addresses.
    start = system_code.map_pages(f, capacity + PAGE)
    with f.when(start.equal(0)):
        f.return_(0)
    # A load waits for a recent store to the same place in another page. NumPy's large arrays start 16 bytes into a
    # page, so ours start well away from there, and from one another.
    block = start + 1024 + (f.update(pool + MAPPED, "add", 3) & 7) * 384
    f.write(block + CAPACITY, capacity)
    f.return_(block)
    return f


def _unmap() -> Routine:
    f = Routine("unmap_block", "block")
    (block,) = f.arguments
    system_code.unmap_pages(f, block & -PAGE, f.read(block + CAPACITY) + PAGE)
    return f


def _trim(unmap: Routine) -> Routine:
    """Age the spare blocks by some seconds, and keep the newest that fit in a budget of bytes."""
    f = Routine("trim", "pool", "budget", "seconds")
    pool, budget, seconds = f.arguments
    link, kept, count = f.variable(pool + NEWEST), f.variable(f.word(0)), f.variable(f.word(0))
    with f.while_(lambda: nonzero(f.read(link.get()))):
        block = f.read(link.get())
        total, age = kept.get() + f.read(block + CAPACITY), f.read(block + AGE) + seconds

        def keep() -> None:
            f.write(block + AGE, age)
            link.set(block + OLDER)
            kept.set(total)
            count.set(count.get() + 1)

        def drop() -> None:
            f.write(link.get(), f.read(block + OLDER))
            f.invoke(unmap.address, block)

        f.branch((total <= budget) & (age <= IDLE_SECONDS) & (count.get() < MOST_BLOCKS), keep, drop)
    f.write(pool + SPARE_BYTES, kept.get())
    return f


def _sweep(trim: Routine) -> Routine:
    """A thread that lives for as long as there are spare blocks."""
    f = Routine("sweep", "pool")
    (pool,) = f.arguments
    sweeping = f.variable(f.word(1))
    with f.while_(lambda: nonzero(sweeping.get())):
        system_code.sleep(f, 1)
        with _if_free(f, pool):
            f.invoke(trim.address, pool, f.read(pool + CAP), 1)
            sweeping.set(f.read(pool + NEWEST))
            f.write(pool + SWEEPING, sweeping.get())
    return f


def _empty(trim: Routine) -> Routine:
    f = Routine("empty", "pool")
    (pool,) = f.arguments
    with _if_free(f, pool):
        f.invoke(trim.address, pool, -1, 0)
    return f


def _take(map_: Routine, empty: Routine) -> Routine:
    """malloc: the newest spare block that is at most a sixteenth too large, or else a new one."""
    f = Routine("take", "pool", "size")
    pool, size = f.arguments
    found = f.variable(f.word(0))
    with _if_free(f, pool):
        link = f.variable(pool + NEWEST)
        with f.while_(lambda: found.get().equal(0) & nonzero(f.read(link.get()))):
            block = f.read(link.get())
            capacity = f.read(block + CAPACITY)
            with f.when((size <= capacity) & (capacity - size <= size >> 4)):
                f.write(link.get(), f.read(block + OLDER))
                f.write(pool + SPARE_BYTES, f.read(pool + SPARE_BYTES) - capacity)
                found.set(block)
            link.set(block + OLDER)
    with f.when(found.get().equal(0)):
        found.set(f.invoke(map_.address, pool, size))
    with f.when(found.get().equal(0)):
        f.invoke(empty.address, pool)
        found.set(f.invoke(map_.address, pool, size))
    f.return_(found.get())
    return f


def _give(unmap: Routine, trim: Routine, sweep: Routine) -> Routine:
    """free."""
    f = Routine("give", "pool", "block", "size")
    pool, block, _ = f.arguments
    unwanted = f.variable(block)
    with f.when(nonzero(block)), _if_free(f, pool):
        f.write(block + AGE, 0)
        f.write(block + OLDER, f.read(pool + NEWEST))
        f.write(pool + NEWEST, block)
        unwanted.set(0)
        f.invoke(trim.address, pool, f.read(pool + CAP), 0)
        with f.when(f.read(pool + SWEEPING).equal(0)):
            thread = c_long(f.invoke("PyThread_start_new_thread", sweep.address, pool))
            f.write(pool + SWEEPING, thread + 1)  # -1 is failure.
    with f.when(nonzero(unwanted.get())):
        f.invoke(unmap.address, block)
    return f


def _take_zeroed(map_: Routine) -> Routine:
    """calloc. A new mapping is zero already."""
    f = Routine("take_zeroed", "pool", "count", "size")
    pool, count, size = f.arguments
    f.return_(f.invoke(map_.address, pool, count * size))
    return f


def _resize(take: Routine, give: Routine) -> Routine:
    """realloc."""
    f = Routine("resize", "pool", "old", "size")
    pool, old, size = f.arguments
    new = f.invoke(take.address, pool, size)
    with f.when(nonzero(new) & nonzero(old)):
        f.invoke("memcpy", new, old, size.apply("minimum", f.read(old + CAPACITY)))
        f.invoke(give.address, pool, old, 0)
    f.return_(new)
    return f
