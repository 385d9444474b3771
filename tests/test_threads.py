import ctypes
import mmap
import os
import signal
import struct
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
from subprocesses import IS_WINDOWS, in_fork, posix_only, run_alone

from onepass.backends.cpu.machine import Code, host
from onepass.runtime import buffers_code, limits, threads_code
from onepass.runtime.buffers import allocator
from onepass.runtime.threads import available_threads, job, launcher

# mark(runs, workers, scratch): sleeps for its first parameter, in microseconds, if that is not 0. It then adds its
# second parameter to runs[chunk], and notes the worker, or -1 if another chunk had the worker's scratch meanwhile.
MARK = """
declare i32 @usleep(i32)
define void @mark(ptr %buffers, ptr %parameters, i64 %chunk, i64 %worker) {
  %table = load [3 x ptr], ptr %buffers
  %runs = extractvalue [3 x ptr] %table, 0
  %workers = extractvalue [3 x ptr] %table, 1
  %scratch = extractvalue [3 x ptr] %table, 2
  %words = load [2 x i64], ptr %parameters
  %delay = extractvalue [2 x i64] %words, 0
  %step = extractvalue [2 x i64] %words, 1
  %mine = getelementptr i64, ptr %scratch, i64 %worker
  store volatile i64 %chunk, ptr %mine
  %slow = icmp ne i64 %delay, 0
  br i1 %slow, label %sleep, label %finish
sleep:
  %microseconds = trunc i64 %delay to i32
  call i32 @usleep(i32 %microseconds)
  br label %finish
finish:
  %run = getelementptr i64, ptr %runs, i64 %chunk
  atomicrmw add ptr %run, i64 %step monotonic
  %holder = load volatile i64, ptr %mine
  %alone = icmp eq i64 %holder, %chunk
  %noted = select i1 %alone, i64 %worker, i64 -1
  %note = getelementptr i64, ptr %workers, i64 %chunk
  store i64 %noted, ptr %note, !nontemporal !{i32 1}
  ret void
}
"""
if IS_WINDOWS:
    MARK = MARK.replace("usleep", "Sleep").replace("trunc i64 %delay to i32", "add i32 1, 0")  # Its shortest.


@cache
def code():
    return Code(MARK, host())


def marking(chunks, threads, delay=0, **options):
    """The arguments of a launch."""
    work = job(code().address("mark"), chunks, threads, struct.pack("q", delay), **options) + struct.pack("q", 1)
    return work, np.zeros(chunks, np.int64), np.full(chunks, -1), np.zeros(512, np.int64)


def check_launch(chunks, threads, delay=0):
    """Gives the workers that took part."""
    arguments = _, runs, workers, _ = marking(chunks, threads, delay)
    assert launcher()(*arguments) is None
    assert (runs == 1).all()
    assert ((workers >= 0) & (workers < threads)).all()
    return set(workers.tolist())


@pytest.mark.parametrize("threads", [1, 2, 3, 8])
@pytest.mark.parametrize("chunks", [0, 1, 2, 3, 7, 64, 10_001])
def test_every_chunk_runs_once(chunks, threads):
    check_launch(chunks, threads)


def test_sleeping_workers_wake_and_take_part():
    for _ in range(3):
        time.sleep(0.01)
        assert len(check_launch(64, 4, delay=2000)) > 1


def test_a_late_worker_does_not_join_a_launch_of_fewer_threads():
    for _ in range(2000):
        check_launch(8, 8)
        check_launch(200, 2)


def test_python_threads_may_launch_at_once():
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: check_launch(2 + n % 50, 1 + n % 4, delay=n % 2), range(400)))


@pytest.mark.parametrize(("chunks", "holds_gil"), [(1, True), (2, False)])
def test_only_a_single_chunk_keeps_the_gil(chunks, holds_gil):
    asking = Code(
        """declare i32 @PyGILState_Check()
        define void @ask(ptr %buffers, ptr %parameters, i64 %chunk, i64 %worker) {
          %out = load ptr, ptr %buffers
          %held = call i32 @PyGILState_Check()
          store i32 %held, ptr %out
          ret void
        }""",
        host(),
    )
    held = np.full(1, -1, np.int32)
    launcher()(job(asking.address("ask"), chunks, 1, b""), held)
    assert held[0] == holds_gil


def test_thousands_of_views_give_their_data_pointers():
    arrays, seen = [np.zeros(9)[n % 9 :: -1] for n in range(5000)], []
    words = ctypes.POINTER(ctypes.c_int64)
    phase = ctypes.CFUNCTYPE(None, words, words, ctypes.c_int64, ctypes.c_int64)(
        lambda buffers, *_: seen.extend(buffers[: len(arrays)])
    )
    launcher()(job(ctypes.cast(phase, ctypes.c_void_p).value, 1, 1, b""), *arrays)
    assert seen == [array.ctypes.data for array in arrays]


def test_a_scalar_is_not_taken_for_an_array():
    with pytest.raises(TypeError):
        launcher()(*marking(1, 1), np.float64(1))


def test_a_launch_keeps_no_references():
    arguments = marking(4, 2)
    before = [*map(sys.getrefcount, arguments)]
    launcher()(*arguments)
    assert [*map(sys.getrefcount, arguments)] == before


def test_too_many_chunks_are_refused():
    with pytest.raises(ValueError, match="at most"):
        job(0, 1 << 40, 1, b"")


def interrupt():
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    launch = launcher()
    for chunks, interruptible in ((100_000, True), (500, False)):
        arguments = _, runs, _, _ = marking(chunks, 2, delay=1000, interruptible=interruptible)
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            launch(*arguments)
        done = runs.sum()
        assert (done < chunks) == interruptible
        assert len(check_launch(64, 2, delay=1000)) == 2
        assert runs.sum() == done


def keep_launching():
    arguments = marking(64, 3, delay=100)
    threading.Thread(target=lambda: [launcher()(*arguments) for _ in range(10**9)], daemon=True).start()
    while not arguments[1].any():
        time.sleep(0.001)


def fork_in_mid_launch():
    def child():
        assert len(check_launch(64, 3, delay=1000)) > 1

    keep_launching()
    assert all(in_fork(child) for _ in range(5))


@pytest.mark.parametrize(
    "scenario", [keep_launching, *(pytest.param(x, marks=posix_only) for x in (interrupt, fork_in_mid_launch))]
)
def test_signals_exit_and_fork(scenario):
    run_alone(scenario)


def without_linux():
    sys.platform = "darwin"
    del os.sched_getaffinity, mmap.MADV_HUGEPAGE
    text = "".join(map(str, (*threads_code.routines(), *buffers_code.routines())))
    assert "sched_" not in text and "pthread_" not in text and "madvise" not in text
    assert len(check_launch(64, 2, delay=2000)) == 2 and available_threads() >= 1
    allocator((1 << 20,), float, (0,))().fill(1)


@pytest.mark.skipif(sys.platform != "linux", reason="takes away what only Linux has")
def test_posix_is_enough():
    run_alone(without_linux)


@pytest.mark.parametrize(("setting", "expected"), [("3", 3), ("2,1", 2), ("99", 8), ("0", 8), ("", 8), ("many", 8)])
def test_omp_num_threads_lowers_the_thread_count(monkeypatch, setting, expected):
    monkeypatch.setattr(limits, "usable_cores", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", setting)
    assert available_threads() == expected


def test_affinity_limits_the_thread_count(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {5}, raising=False)
    assert available_threads() == 1


VERSION_1 = {
    "proc/self/cgroup": "4:memory:/a/b\n1:cpu,cpuacct:/a/b\n",
    "sys/fs/cgroup/cpu,cpuacct/a/cpu.cfs_quota_us": "250000",
    "sys/fs/cgroup/cpu,cpuacct/a/cpu.cfs_period_us": "100000",
    "sys/fs/cgroup/cpu,cpuacct/a/b/cpu.cfs_quota_us": "-1",
    "sys/fs/cgroup/cpu,cpuacct/a/b/cpu.cfs_period_us": "100000",
    "sys/fs/cgroup/memory/memory.limit_in_bytes": "1000",
}
VERSION_2 = {
    "proc/self/cgroup": "0::/a/b\n",
    "sys/fs/cgroup/a/cpu.max": "250000 100000",
    "sys/fs/cgroup/a/memory.max": "max",
    "sys/fs/cgroup/a/b/cpu.max": "max 100000",
    "sys/fs/cgroup/a/b/memory.max": "1000",
}


@pytest.mark.parametrize("files", [VERSION_1, VERSION_2])
def test_limits_of_a_cgroup_and_its_ancestors_are_found(tmp_path, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert (limits.cgroup_cores(tmp_path), limits.cgroup_memory(tmp_path)) == ((3,), (1000,))
