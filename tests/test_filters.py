"""Filtered arrays, whose length stays unknown until Python asks for it."""

import numpy as np
import pytest
from agreement import agree, assert_same, library_calls, program, sample, traces_of

import onepass

UNSTORED = [
    "x[x > t]",
    "x[x > t], x[x > t], y[x > t] * 2",
    "x[x > t] + y[x > t]",
    "k = x[x > t]; k[k < 8] + 1, k",
    "k = x[x > t]; k += 1; k[k > 7] = 0; k[k < 7] *= 2; k, x",
    "k = x[x > t]; x += 1; k",
    "k = x[x > t]; k.sum(), k.any(), k.all(), (k % 2 + 1)[k > 8].prod(), np.count_nonzero(k - 7), k.max(initial=2)",
    "k = x[x > t]; k.mean(), k.var(), k.std(ddof=1), k - k.mean()",
    "k = x[x > t]; k.cumsum(), np.maximum.accumulate(k)",
    "k = x[x > t]; np.where(k > 7, k, 0).astype('i2'), k.clip(2, 8), divmod(k, 2), k * 1j",
    "x[x[:, 0] > t], x[x[:, 0] > t, 1:3], x[x[:, 0] > t, 2]",
    "k = x[x[:, 0] > t] * y[0]; k, k.sum(0), k.max(1), k.sum(), k.sum(-1, keepdims=True) - k",
    "np.nonzero(x > t), np.where(x[0] > t), np.flatnonzero(x > t), np.argwhere(x[0] > t)",
    "y[np.nonzero(x > t)], y[np.flatnonzero(x[:, 0] > t)]",
    "np.extract(x > t, y), np.compress(x[:, 0] > t, y, 0), y.compress(x.ravel() > t)",
    "y[x > t] = np.sqrt(x[x > t]); y",
    "y[x > t] += 2; y",
    "y[x[:, 0] > t] = x[0]; y",
    "y[x[:, 0] > t, 1] = x[x[:, 0] > t, 2]; y",
    "y[np.where(x > t)] = x[x > t]; y",
    "i = x.astype(int) * 20; y[i[i < 30], 0], y",
    "i = x.astype(int); np.add.at(y, (i[x > t], 0), x[x > t]); y",
    "i = x.astype(int) - 2; np.bincount(i[x > t + 2], None, 8)",
    "np.histogram(x[x > t], 4, (0, 8), weights=y[x > t]), np.digitize(x[x > t], [3, 8])",
]
STORED = [
    "k = x[x > t]; len(k), k.shape, k.size, k + 1",
    "k = x[x > t]; k.min(), k.max()",
    "np.sort(x[x > t]), x[x > t][::2], np.concatenate([x[x > t], y[y > t]])",
    "k = x[x > t]; v = k[:3]; v += 1; k",
    "x[x > t] + y[y > t]",
    "x[x > t] + y[0, :1]",
    "x[x > t].argmax(), np.argwhere(x > t)",
    "x.astype(int)[x > t] ** (x.astype(int) - 1 - t)[x > t]",
    "y[x > t] = np.sort(x[x > t]); y",
    "y[x > t] = x[y > t]; y",
    "y[x > t] = x[0]; y",
    "x[:, x[0] > t], x[x > t, None]",
    "x[x[0] > t]",
    "k = x[x > t]; j = np.nan_to_num(k, copy=False); len(j); j += 1; k",
    "np.bitwise_and.reduce(x.astype('u1')[x > t], dtype=int), x[x > t].mean(where=False)",
    "np.histogram(x[x > t]), np.bincount(x.astype(int)[x > t], y[x > t], 3)",
]


def arguments(threshold, layout="C"):
    return lambda: (sample((33, 10), layout=layout), sample((33, 10), seed=1), threshold)


@pytest.mark.parametrize("source", UNSTORED)
def test_operations_that_need_no_length(source):
    function = program(source, "x, y, t")
    for threshold, layout in [(5, "C"), (9, "C"), (0, "F")]:
        agree(function, arguments(threshold, layout), ulps=64)
    if "count_nonzero" in source and type(np.count_nonzero(0)) is int:
        pytest.skip("this NumPy counts in a Python int, which needs the value")
    report = onepass.explain(function, *arguments(5)())
    assert not report.library_calls and report.temporary_bytes < 330, report


@pytest.mark.parametrize("source", STORED)
def test_operations_that_need_the_length(source):
    for threshold in (5, 9, 0):
        agree(program(source, "x, y, t"), arguments(threshold))


def test_values_are_dealt_to_the_places_of_a_mask():
    x = sample((33, 10))
    for source, values in [("x > 5", sample((x > 5).sum())), ("x[:, 0] > 5", sample(((x[:, 0] > 5).sum(), 10)))]:
        function = program(f"x[{source}] = v; x", "x, v")
        agree(function, lambda: (x.copy(), values))  # noqa: B023
        assert library_calls(function, x, values) == []


def test_a_filtered_result_is_replayed_at_any_length():
    select = onepass.jit(lambda x: (x[x > 5] * 2, x[x[:, 0] > 5]), strict=True)
    select(sample((100, 3)))
    for x in (sample((100, 3), seed=1), np.zeros((100, 3)), np.full((100, 3), 7.0)):
        assert traces_of(select, x) == 0
        assert_same(select(x), (x[x > 5] * 2, x[x[:, 0] > 5]))


def test_a_replay_notices_that_a_length_has_changed():
    function = program("k = x[x > 5]; k / len(k)", "x")
    jitted = onepass.jit(function, strict=True)
    for seed in (0, 0, 1, 2, 2):
        assert_same(jitted(sample(100, seed=seed)), function(sample(100, seed=seed)))
