"""How the scripts here take times, measure memory, check answers and start processes."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

MB = 1e6
SLOWER_BY, SLOWER_SECONDS = 1.05, 5e-6
SETTLING_CALLS = 14  # jit runs some of its first calls in NumPy, to choose between the two.
WARM_HEAP = (
    "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=17179869184:glibc.malloc.hugetlb=1:glibc.malloc.arena_max=1"
)


def seconds(function, *args):
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start


def times(call, budget=0.0, least=3):
    """The seconds of each of at least `least` calls, which go on until the budget is spent."""
    found, end = [], time.perf_counter() + budget
    while len(found) < least or (time.perf_counter() < end and len(found) < 10_000):
        found.append(seconds(call))
    return found


def is_slower(ours, baseline):
    return ours > SLOWER_BY * baseline + SLOWER_SECONDS


def least_time(call, budget, pause=0.0):
    """`pause` lets the threads of whatever ran before stop spinning."""
    time.sleep(pause)
    return min(times(call, budget, least=2))


def least_times(ours, baseline, budget, pause=0.0):
    """Each side's least time. An apparent miss is timed again, since noise only adds time."""
    best = [np.inf, np.inf]
    for _ in range(3):
        for side, call in enumerate((ours, baseline)):
            best[side] = min(best[side], least_time(call, budget, pause))
        if not is_slower(*best):
            break
    return best


def resident(field):
    """A figure of Linux's /proc/self/status, in bytes."""
    return 1024 * int(re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[1])


def watch_memory():
    """A function that says how many bytes the peak resident memory has grown by, from an empty buffer pool."""
    if buffers := sys.modules.get("onepass.runtime.buffers"):
        buffers.pool().empty()
    Path("/proc/self/clear_refs").write_text("5")  # Forget earlier peaks.
    before = resident("VmRSS")
    return lambda: resident("VmHWM") - before


def on_host(part):
    part = getattr(part, "tensor", part)  # An array of PyTorch's NumPy layer.
    if hasattr(part, "cpu"):
        return part.numpy(force=True)
    return part.get() if hasattr(part, "get") else np.asarray(part)


def arrays(result):
    return [on_host(part) for part in (result if isinstance(result, tuple) else (result,))]


def widened(array):
    return array.astype(np.result_type(array, np.float64)) if array.dtype.kind in "fc" else array


def agrees(got, want, tolerance):
    """Loose enough for float32 against float64; `tests/conformance` is the strict check."""
    if got.shape != want.shape:
        if not got.ndim or got.shape[1:] != want.shape[1:] or abs(len(got) - len(want)) > 1e-6 * len(want):
            return False
        # A filter may keep or drop the few values that round across its threshold.
        got, want = got[:1000], want[:1000]
    if np.array_equal(got, want):
        return True
    if want.dtype.kind in "biu":
        slack = 2 if want.ndim != 1 and want.dtype.itemsize > 1 else 0
        return np.isclose(got, want, rtol=1e-3, atol=slack).mean() > 0.999
    return np.linalg.norm(got - want) <= tolerance * np.linalg.norm(want)


def all_agree(got, want, tolerance):
    return len(got) == len(want) and all(agrees(g, w, tolerance) for g, w in zip(got, want, strict=True))


def sample(result):
    """At most a thousand elements of each array, in a form that another process can be sent."""
    return [part.ravel()[:: part.size // 999 + 1].tolist() for part in arrays(result)]


def samples_agree(got, want):
    return all_agree(*([np.array(part) for part in side] for side in (got, want)), 1e-3)


def environment(is_peer=False, binds_threads=False):
    """For a new process. A peer keeps its freed memory, and OpenMP must not stack spinning threads on one core."""
    env = {key: value for key, value in os.environ.items() if not key.startswith("OPENBLAS_")}
    return (
        env | ({"GLIBC_TUNABLES": WARM_HEAP} if is_peer else {}) | ({"OMP_PROC_BIND": "true"} if binds_threads else {})
    )


def python(*arguments, env):
    """The last line that a new interpreter prints, as JSON."""
    done = subprocess.run([sys.executable, *arguments], env=env, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout.splitlines()[-1])
