"""Writes through index arrays, and histograms."""

import numpy as np
import pytest
from agreement import agree, assert_same, library_calls, program, sample, traces_of

import onepass


def draws(low, high, shape, seed=0, dtype=np.int64):
    return np.random.default_rng(seed).integers(low, high, shape).astype(dtype)


def compiles(source, parameters, arguments, ulps=0):
    agree(program(source, parameters), arguments, ulps=ulps)
    assert library_calls(program(source, parameters), *arguments()) == []


def writes(layout="C"):
    return sample((6, 7, 8), layout=layout), draws(-6, 6, 40), draws(-6, 6, 40, 1, np.int8), sample((40, 7, 8), seed=2)


@pytest.mark.parametrize("layout", ["C", "F"])
@pytest.mark.parametrize(
    "write",
    [
        "a[i] = v",
        "a[i] += v",
        "a[i] = 3",
        "a[i, j] = v[:, 0]",
        "a[:, i, j] = v[:, 0, 0]",
        "a[i, :, j] = v[..., 0]",
        "a[2, :, j] = v[..., 0]",
        "a[:, 2, j] = v[:, :6, 0].T",
        "a[:, i, ..., j] = v[:, :6, 0]",
        "a[1::2, None, i] = v[:, 0]",
        "a[i[:5, None], j[:7]] = v[:5]",
        "a[[1, 1, -2]] = v[:3]",
        "a[i[0], 1:] = v[0, 1:]",
        "a.T[i, j] = v[:, 0, :6]",
        "a.put(i * 50, v[:, 0, 0])",
        "np.put_along_axis(a, i[:6, None, None], v[:6, :1], 1)",
        "np.put_along_axis(a, v[:6, :, :5].astype(int) - 3, v[6:12, :, :5], -1)",
        "np.add.at(a, i, v)",
        "np.add.at(a, (i, j, 0), 1)",
        "np.subtract.at(a, (slice(None), i), v[:, 0])",
        "np.maximum.at(a, i, v); np.fmin.at(a, j, v + 4)",
        "np.multiply.at(a, i, v % 2 + 1)",
    ],
)
def test_writes(write, layout):
    function = program(f"{write}; a * 2", "a, i, j, v")
    agree(function, lambda: writes(layout))
    assert library_calls(function, *writes()) == []


@pytest.mark.parametrize(
    "write",
    [
        "a[i + 1] = v",
        "a[i - 1] += v",
        "a[0] = 0; np.add.at(a, i * 2, v)",
        "a[i] = v[1:]",
        "a[i, j[1:]] = 0",
        "a[i, 7] = 0",
        "a[i * 1.0] = 0",
        "a[i[:0]] = 0",
        "a[i[:6]] = a",
        "a[i] = v[None]",
        "a.put(i * 90, 1)",
        "a.put(i, [1, 2])",
        "np.put_along_axis(a, i[:6, None, None] * 9, 0, 1)",
        "np.add.at(j, i, 1.5)",
        "np.add.at(j, i, 300)",
        "np.maximum.at(j, i, i * 50)",
        "np.negative.at(a, i)",
        "np.broadcast_to(a, a.shape)[i] = 0",
        "a[i.reshape(5, 8).T, 0, 0] = v[:5, 0].T",
    ],
)
def test_errors_and_rare_forms(write):
    agree(program(f"{write}; a", "a, i, j, v"), writes)


@pytest.mark.parametrize("start", ["np.zeros_like(big)", "big"])
def test_a_loop_of_small_scatters_copies_the_array_once(start):
    def loop(big, i):
        a, seen = np.zeros_like(big) if start != "big" else big, 0
        for step in range(20):
            a[i + step] += 1
            seen = seen + a[i].sum()
        return a, seen

    agree(loop, lambda: (np.zeros(200_000), draws(0, 1000, 50)))
    report = onepass.explain(loop, np.zeros(200_000), draws(0, 1000, 50))
    assert sum(kernel.bytes_written for kernel in report.kernels) < 4 * 8 * 200_000, report


@pytest.mark.parametrize("starts", [[0, 3, 20], [5, 5, 9, 36], [7], [9, 2, 30], [0, 37], [-1, 2]])
@pytest.mark.parametrize("dtype", ["f4", "i1"])
def test_reduceat(starts, dtype):
    source = "np.add.reduceat(x, i), np.maximum.reduceat(x.T, i, 1), np.add.reduceat(x[:, 0], i)"
    agree(program(source, "x, i"), lambda: (sample((37, 5), dtype), np.array(starts)))


@pytest.mark.parametrize("high", [1, 20, 21, 300])
def test_bincount(high):
    source = "np.bincount(i, minlength=20), np.bincount(i, w, 20), np.bincount(i // 2), np.bincount(i > 3)"
    compiles(source, "i, w", lambda: (draws(0, high, 999, dtype=np.int16), sample(999, "f4")))


def test_bincount_remembers_that_minlength_was_too_short():
    count = onepass.jit(lambda i: np.bincount(i, minlength=10), strict=True)
    for high in (10, 10, 30, 10, 30, 30, 30, 30, 30, 30):
        assert_same(count(draws(0, high, 999)), np.bincount(draws(0, high, 999), minlength=10))
    assert traces_of(count, draws(0, 30, 999, seed=1)) == 0
    with pytest.raises(ValueError, match="negative"):
        count(draws(-1, 30, 999))


@pytest.mark.parametrize("dtype", ["f4", "f8", "i2", "u8"])
@pytest.mark.parametrize(
    "call",
    [
        "np.histogram(x)",
        "np.histogram(x, 30, (0.1, 9.1), weights=w)",
        "np.histogram(x.reshape(-1, 2), 7, (2, 9), density=True)",
        "np.histogram(x * 0, 3)",
        "np.histogram(x, 11, (1, x.max()))",
        "np.histogram(x, [0, 1, 1, 2.5, 9], weights=w.astype(int))",
        "np.histogram(x, e, weights=w, density=True)",
        "np.histogram2d(x, w, (30, 4))",
        "np.histogram2d(x, w, [e, 9], [None, (0.1, 9.1)], True, w)",
        "np.histogram2d(x, w, e)",
        "np.histogramdd(x.reshape(-1, 3), 3)",
        "np.digitize(x, e), np.digitize(x, e, True), np.digitize(x, e[::-1]), np.digitize(x, e[::-1], True)",
    ],
)
def test_values_on_and_next_to_the_edges(call, dtype):
    edges = np.linspace(0.1, 9.1, 31)
    on = np.concatenate([edges, np.linspace(0, 12, 11), np.linspace(0, 12, 31), [5]]).astype(dtype)
    x = np.concatenate([on, np.nextafter(on, 99), np.nextafter(on, 0)] if dtype[0] == "f" else [on] * 3)
    compiles(call, "x, w, e", lambda: (x, sample(x.size, "f4"), edges[::3].copy()), ulps=4)


@pytest.mark.parametrize(
    "call",
    [
        "np.histogram(x)",
        "np.histogram(x, 4, (0, 3))",
        "np.histogram(x, [0, 1, np.inf])",
        "np.histogram(x[3:], [0, 2, 4, 9], weights=x[1:-2])",
        "np.histogram(x, [2, 1, 3])",
        "np.histogram(x, 4, (3, 0))",
        "np.histogram(x, 0)",
        "np.histogram(x[3:], 'auto')",
        "np.histogram2d(x, x, 2, [(0, 3), (0, 9)])",
        "np.digitize(x, [1, 2, 3]), np.digitize(x, [3, 2, 1]), np.digitize(x, [2, 2])",
        "np.digitize(x, [1, 3, 2])",
    ],
)
def test_special_values_and_bad_bins(call):
    agree(program(call, "x"), lambda: [np.array([np.nan, -np.inf, np.inf, 0, 1, 2, 3, 8])])
