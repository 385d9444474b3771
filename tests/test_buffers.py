import builtins
import gc
import itertools
import pickle
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from subprocesses import in_fork, posix_only, run_alone

from onepass.runtime import buffers
from onepass.runtime.buffers import Pool, allocator

MB = 1 << 20


@pytest.fixture
def pool(monkeypatch):
    private = Pool(cap=16 * MB)
    monkeypatch.setattr(buffers, "pool", lambda: private)
    return private


def array_of(size):
    return allocator((size,), np.uint8, (0,))()


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
@pytest.mark.parametrize("shape", [(2, 3, 4), (2, 1, 4), (3, 0, 2), (30, 40, 50)])
def test_strides_are_numpys(shape, order):
    model = np.empty([shape[dimension] for dimension in order], np.float32).transpose(np.argsort(order))
    array = allocator(shape, np.float32, order)()
    assert (type(array), array.shape, array.dtype, array.strides) == (np.ndarray, shape, np.float32, model.strides)
    assert array.flags.owndata and array.flags.writeable and array.base is None


def test_no_dimensions():
    assert allocator((), bool, ())().shape == ()


def test_large_arrays_are_aligned_and_apart():
    arrays = [array_of(MB + n) for n in range(20)]
    for n, array in enumerate(arrays):
        array[:] = n
    assert all(array.ctypes.data % 64 == 0 and (array == n).all() for n, array in enumerate(arrays))


def test_memory_returns_when_the_last_view_dies(pool):
    array = array_of(MB)
    address, view = array.ctypes.data, memoryview(array[5:])
    del array
    assert pool.spare_bytes == 0
    del view
    assert pool.spare_bytes >= MB
    assert array_of(MB).ctypes.data == address


@pytest.mark.parametrize(("factor", "reused"), [(0.9, False), (0.98, True), (1.02, True), (1.1, False)])
def test_near_sizes_share_memory(pool, factor, reused):
    address = array_of(MB).ctypes.data
    assert (array_of(int(factor * MB)).ctypes.data == address) == reused


def test_changing_sizes_stay_within_the_cap(pool):
    for size in np.random.default_rng(0).integers(MB // 8, 20 * MB, 500).tolist():
        array_of(size)[-1] = 1
        assert pool.spare_bytes <= 16 * MB


def test_an_idle_pool_empties_itself(pool):
    array_of(MB)
    deadline = time.monotonic() + 60
    while pool.spare_bytes:
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_other_arrays_do_not_use_the_pool(pool):
    array = array_of(MB)
    array.copy(), np.empty(MB, np.uint8)
    assert pool.spare_bytes == 0


def test_results_are_ordinary_arrays():
    array, values = array_of(MB), np.arange(MB).astype(np.uint8)
    array.setflags(write=False)
    array.setflags(write=True)
    array[:] = values
    for copy in (pickle.loads(pickle.dumps(array)), np.from_dlpack(array)):
        assert np.array_equal(copy, values)
    for size in (3 * MB, 10, 0):
        array.resize(size, refcheck=False)
        assert np.array_equal(array[:MB], values[:size]) and not array[MB:].any()


def test_a_dtype_that_needs_zeroed_memory_gets_it(pool):
    array_of(MB).fill(1)
    assert (allocator((MB // 8,), "U2", (0,))() == "").all()


def test_threads_never_share_a_block(pool):
    def fill(n):
        array = array_of(MB // 4)
        array.fill(n % 256)
        return (array == n % 256).all()

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(fill, range(2000)))


def test_the_collector_may_free_and_allocate(pool):
    class Cycle:
        def __init__(self):
            self.array, self.me = array_of(MB), self

        def __del__(self):
            array_of(MB)

    for _ in range(1000):
        Cycle()
    gc.collect()
    assert 0 < pool.spare_bytes <= 16 * MB


def test_an_impossible_size_raises_memory_error():
    with pytest.raises(MemoryError):
        array_of(1 << 60)


def run_out_of_addresses():
    import resource

    array_of(64 * MB)
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + 32 * MB, resource.getrlimit(resource.RLIMIT_AS)[1]))
    array_of(80 * MB).fill(1)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on address space")
def test_spare_memory_is_given_up_before_failing(monkeypatch):
    monkeypatch.setenv("MALLOC_ARENA_MAX", "1")  # Or the sweeper, as it starts, may take 64 MB of addresses.
    run_alone(run_out_of_addresses)


def fork_and_exit_with_live_arrays():
    def child():
        assert buffers.pool().spare_bytes == 0
        builtins.survivor[:] = 2
        del builtins.survivor
        assert buffers.pool().spare_bytes > 0

    builtins.survivor = array_of(MB)
    builtins.survivor[:] = 1
    array_of(2 * MB)
    assert in_fork(child)
    assert (builtins.survivor == 1).all()


@posix_only
def test_fork_and_exit():
    run_alone(fork_and_exit_with_live_arrays)
