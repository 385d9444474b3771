"""What holds of every plan: its bits, its accuracy, its memory, and what a failure leaves behind."""

import os
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import onepass
from onepass.ir import build, combiners
from onepass.ir.graph import Graph, Update
from onepass.ir.operators import BOOL, OPERATORS
from onepass.runtime import program, targets

N, BINS = 600_001, 300_000


def strict(function):
    return onepass.jit(function, strict=True)


def aggregate(x, i):
    out = np.zeros((1000, 8), x.dtype)
    np.add.at(out, i % 1000, x[:8000].reshape(1000, 8)[i // 300] * x[:, None])
    return out


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: x.sum(),
        lambda x, i: x[1:].reshape(-1, 40).sum(axis=0),
        lambda x, i: np.cumsum(x),
        lambda x, i: np.cumsum(x[1:].reshape(-1, 40), axis=0),
        lambda x, i: np.bincount(i % 50, x, 50),
        lambda x, i: np.bincount(i, x, BINS),
        aggregate,
    ],
)
def test_bits_do_not_depend_on_the_thread_count(function):
    rng, found = np.random.default_rng(0), set()
    x, i = rng.standard_normal(N, np.float32), rng.integers(0, BINS, N)
    for threads in (1, 2, 5):
        with onepass.settings(threads=threads):
            found.add(strict(function)(x, i).tobytes())
    assert len(found) == 1


@pytest.mark.parametrize(("shape", "axis"), [((N,), 0), ((3, N), 1), ((N // 5, 5), 0), ((700, 1001), 1)])
def test_a_running_sum_of_non_negative_terms_never_decreases(shape, axis):
    rng = np.random.default_rng(0)
    x = np.exp(rng.normal(0, 4, shape)).astype(np.float32) * (rng.random(shape) < 0.5)
    assert (np.diff(strict(lambda x: x.cumsum(axis))(x), axis=axis) >= 0).all()


@pytest.mark.parametrize(
    "total", [lambda x: x.sum(), lambda x: x[:, :3].sum(), lambda x: x[x > 0].sum(), lambda x: x.reshape(2, -1).sum(1)]
)
def test_a_long_sum_does_not_drift(total):
    x = np.full((1_000_000, 5), 0.1, np.float32)
    np.testing.assert_allclose(strict(total)(x), total(x.astype(np.float64)), rtol=1e-6)


def test_many_bins_are_not_copied():
    i = np.random.default_rng(0).integers(0, 10**7, 10**6)
    tracemalloc.start()
    try:
        counts = strict(lambda i: np.bincount(i, minlength=10**7))(i)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(counts, np.bincount(i, minlength=10**7))
    assert peak < 1.2 * counts.nbytes


@pytest.mark.parametrize("function", [lambda x: np.cumsum(x), lambda x: x[x > 3], lambda x: np.bincount(x, None, 9)])
def test_new_lengths_compile_nothing(function):
    compiled = strict(function)
    compiled(np.arange(100) % 9)
    before = onepass.cache_info().compiles
    for length in (101, 5000, N):
        np.testing.assert_array_equal(compiled(np.arange(length) % 9), function(np.arange(length) % 9))
    assert onepass.cache_info().compiles == before


def test_a_check_that_an_update_reads_still_comes_first():
    x = build.array(np.dtype(np.int64), (100,), (1,))
    is_negative = build.apply(OPERATORS["less"], x, build.literal(0, x.dtype))
    check = build.reduce(combiners.of_ufunc("bitwise_or", BOOL), [is_negative], [0])
    update = Update(x, build.apply(OPERATORS["add"], x, build.cast(check, x.dtype)))
    given = np.arange(100) - 1
    with pytest.raises(program.CheckFailed):
        program.prepare(Graph((x,), (), (update,), (check,))).run(given)
    np.testing.assert_array_equal(given, np.arange(100) - 1)


def test_nothing_is_allocated_once_an_argument_has_changed(monkeypatch):
    a, b = np.ones(1237), np.ones(1239)
    allocator = targets.Cpu.allocator

    def watched(*layout):
        def allocate():
            assert (a == 1).all()
            assert (b == 1).all()
            return allocator(*layout)()

        return allocate

    def step(a, b):
        a += 1
        b[1:] = b[:-1] * 3
        return np.cumsum(b)[::-1] + 1, a[a > 0]

    monkeypatch.setattr(targets.Cpu, "allocator", staticmethod(watched))
    strict(step)(a, b)
    assert (a[0], b[1]) == (2, 3)


def test_a_new_trace_counts_the_cores_again(monkeypatch):
    x = np.ones(1241)
    for cores in (3, 4):
        monkeypatch.setattr(program, "available_threads", lambda cores=cores: cores)
        before = onepass.cache_info().plans
        strict(lambda x: x + 1)(x)
        assert onepass.cache_info().plans == before + 1


def shuffles(x, i):
    for _ in range(8):
        x = x.reshape(6, 35).T.reshape(10, 21).T.reshape(15, 14).T
    return x + 1


def gathers(x, i):
    for _ in range(300):
        x = x[i]
    return x


@pytest.mark.parametrize("function", [shuffles, gathers])
def test_chains_of_indices_of_any_length_are_planned(function):
    x, i = np.arange(210.0), np.random.default_rng(0).permutation(210)
    np.testing.assert_array_equal(strict(function)(x, i), function(x, i))


def test_a_long_chain_of_scans_is_split():
    def chain(x):
        for _ in range(9):
            x = np.cumsum(x) % 7
        return x

    x = np.arange(N) % 5
    np.testing.assert_array_equal(strict(chain)(x), chain(x))
    report = onepass.explain(chain, x)
    assert len(report.kernels) == 3
    assert any("scans that feed each other" in refusal.reason for refusal in report.refusals)


def centre(x):
    y = np.exp(x)
    return y - y.mean(axis=1, keepdims=True), y.T.cumsum(1), x.argmax(0)


def printed_kernels():
    report = onepass.explain(centre, np.ones((67, 131)))
    return "\n".join(kernel.ir + kernel.code for kernel in report.kernels)


def test_a_kernel_prints_the_same_in_every_process():
    command = [sys.executable, "-c", "import test_promises; print(test_promises.printed_kernels(), end='')"]
    options = {"cwd": Path(__file__).parent, "env": os.environ | {"PYTHONHASHSEED": "1"}, "text": True}
    assert subprocess.check_output(command, **options) == printed_kernels()
    assert all(word in printed_kernels() for word in ("for ", "accumulator", "exp("))


PROTECTED_HALF = """
import ctypes, mmap, numpy as np, onepass
out = np.frombuffer(mmap.mmap(-1, 1 << 21))
half = len(out) // 2
ctypes.CDLL(None).mprotect(ctypes.c_void_p(out[half:].ctypes.data), 1 << 20, mmap.PROT_READ)

@onepass.jit(strict=True)
def assign(out, first, second):
    out[first] = 1
    out[second] = 2

place = np.arange(len(out))
assign(out, place < half, place < 100)
assert out.sum() == half + 100
"""


def test_an_assignment_under_a_mask_writes_no_other_element():
    """Another thread may be assigning to those. Here they are read-only, so a write would end the process."""
    subprocess.run([sys.executable, "-c", PROTECTED_HALF], check=True)
