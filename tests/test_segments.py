"""`ufunc.reduceat` is a ragged reduction, in two levels where segments may be long."""

import math

import numpy as np
import pytest
from fusing import assert_agree, fuses, normal

import onepass

LENGTH = 1500
STARTS = {
    "one": [40],
    "long": [3, 3, 511, 512, 1499],
    "on the edges of blocks": [0, 256, 1024, 1280],
    "short": list(range(7, LENGTH, 90)),
}


@fuses(normal(400), np.arange(5, 400, 7), kernels=1)
def test_work_on_both_sides_joins_the_sweep(x, starts):
    return np.sqrt(np.add.reduceat(x * x, starts)) + np.maximum.reduceat(x, starts)


@fuses(normal(400, 9), np.arange(0, 400, 8), kernels=2, temporary_bytes=50 * 8)
def test_rows_store_only_their_bounds(x, starts):
    return np.sqrt(np.add.reduceat(x * x, starts))


def several(x, starts):
    rows = np.exp(x).sum(axis=1)  # Whole, although the segments leave out its start.
    return rows, np.add.reduceat(rows, starts).cumsum(), np.minimum.reduceat(x.T, starts, axis=1)


@pytest.mark.parametrize("backend", ["cpu", "gpu-interpreter"])
@pytest.mark.parametrize("name", STARTS)
def test_segments_of_any_length(name, backend):
    x, starts = np.random.default_rng(0).standard_normal((LENGTH, 6)), np.array(STARTS[name])
    with onepass.settings(backend=backend):
        assert_agree(onepass.jit(several, strict=True)(x, starts), several(x, starts))


@pytest.mark.parametrize("backend", ["interpreter", "gpu-interpreter"])
@pytest.mark.parametrize("bad", [-1, LENGTH, 2**32 + 5, -(2**63), 2**63 - 1])
def test_an_index_out_of_range_reads_nothing_outside(bad, backend):
    compiled, x = onepass.jit(lambda x, starts: np.add.reduceat(x, starts)), np.ones(LENGTH)
    with onepass.settings(backend=backend):
        compiled(x, np.array([0, 9, 700]))
        with pytest.raises(IndexError):
            compiled(x, np.array([0, bad, 700]))


def test_a_long_sum_is_accurate():
    x = np.full(2_000_000, 0.1)
    total = onepass.jit(lambda x, starts: np.add.reduceat(x, starts), strict=True)(x, np.array([0, 1]))[1]
    assert total == pytest.approx(math.fsum(x[1:]), rel=2e-14)


@pytest.mark.parametrize("ufunc", [np.add, np.maximum])
def test_the_gradient_reaches_each_segment(ufunc):
    x, starts = np.random.default_rng(0).standard_normal(LENGTH), np.array(STARTS["long"])
    weights, expected = np.arange(1.0, 6), np.zeros(LENGTH)
    for weight, start, stop in zip(weights, starts, [*starts[1:], LENGTH], strict=True):
        part = x[start : max(stop, start + 1)]
        expected[start : start + len(part)] += weight * (ufunc is np.add or part == part.max())
    assert_agree(onepass.grad(lambda x: (ufunc.reduceat(x, starts) * weights).sum())(x), expected)
