"""reduce, scan, scatter and fold, against Python loops, and the examples that use them."""

import functools
import itertools
import runpy
from pathlib import Path

import numpy as np
import pytest
from agreement import assert_same, sample, traces_of

import onepass
from onepass.frontend.operators import plain

EXAMPLES = Path(__file__).parent.parent / "examples"


def compose(first, second):
    return first[0] * second[0], second[0] * first[1] + second[1]


def each_way(name, *args):
    """The answer in a strict function, once it is known to be the same alone and in plain NumPy."""
    form = getattr(onepass, name)
    expected = getattr(plain, name)(*args)
    assert_same(form(*args), expected)
    for backend in ("cpu", "interpreter"):
        with onepass.settings(backend=backend):
            assert_same(onepass.jit(lambda *given: form(*given), strict=True)(*args), expected)
    return expected


@pytest.mark.parametrize(("shape", "axis"), [((1,), 0), ((3001,), 0), ((37, 5), 0), ((5, 70), -1), ((3, 33, 4), 1)])
def test_an_operator_that_does_not_commute(shape, axis):
    xs = sample(shape, "u8") * 2 + 1, sample(shape, "u8", "F", seed=1)
    rows = list(zip(*[np.moveaxis(x, axis, 0) for x in xs], strict=True))
    with np.errstate(all="ignore"):
        assert_same(each_way("reduce", compose, (1, 0), xs, axis)[1], functools.reduce(compose, rows)[1].copy())
        for reverse, step in [(False, 1), (True, -1)]:
            totals = [b for _, b in itertools.accumulate(rows[::step], compose)][::step]
            np.testing.assert_array_equal(
                each_way("scan", compose, (1, 0), xs, axis, reverse)[1], np.stack(totals, axis)
            )


@pytest.mark.parametrize("dtype", ["?", "i1", "f2", "f4"])
def test_ufuncs_are_operators(dtype):
    x = sample((40, 3), dtype)
    assert_same(each_way("scan", np.maximum, 0, x, 0, False), np.maximum.accumulate(x))
    assert_same(each_way("reduce", np.add, 0, x, None), x.sum(dtype=dtype))


def test_an_operator_may_read_arrays_from_outside():
    cap, x, index = np.array([20.0, 90, 1000]), sample((50, 3)), np.arange(50) % 4 - 1

    def saturate(a, b):
        return np.minimum(a + b, cap)

    for cap[0] in (20, 30):
        assert_same(each_way("scan", saturate, 0, x, 0, False), np.minimum(x.cumsum(0), cap))
        totals = np.zeros((5, 3))
        np.add.at(totals, index, x)
        assert_same(each_way("scatter", saturate, 0, np.zeros((5, 3)), index, x), np.minimum(totals, cap))


def test_scatter_over_tuples_and_two_indices():
    def best(left, right):
        wins = (right[0] > left[0]) | ((right[0] == left[0]) & (right[1] < left[1]))
        return np.where(wins, right[0], left[0]), np.where(wins, right[1], left[1])

    x, i, j = sample(999), sample(999, int, seed=1) % 2, sample(999, int, seed=2) % 3
    dest = np.full((2, 3), -np.inf), np.zeros((2, 3), int)
    _, places = each_way("scatter", best, (-np.inf, 0), dest, (i, j), (x, np.arange(999)))
    assert places.tolist() == [[np.where((i == r) & (j == c), x, 0).argmax() for c in range(3)] for r in range(2)]
    assert not dest[1].any()


@pytest.mark.parametrize(("shape", "axis"), [((1,), 0), ((2500,), 0), ((37, 70), 0), ((70, 37), 1)])
def test_fold(shape, axis):
    def step(state, x):
        count, level = state
        return (count + 1, np.maximum(level + x - 5, 0)), (level, count)

    x, level, levels = sample(shape, "f4"), np.float32(3), []
    for row in np.moveaxis(x, axis, 0):
        levels.append(np.broadcast_to(level, row.shape))
        level = np.maximum(level + row - 5, 0)
    state, (ys, counts) = each_way("fold", step, (0, 3.0), x, axis - len(shape) if axis else 0)
    assert_same((state, ys, counts), ((np.int64(shape[axis]), level), np.stack(levels, axis), np.arange(shape[axis])))


def test_a_fold_may_have_more_states_than_series_and_no_output():
    rates, x = np.array([0, 0.5, 1]), sample(30)
    last, nothing = each_way("fold", lambda s, x: (rates * s + x, None), np.ones(3), x, 0)
    assert nothing is None and last[[0, 2]].tolist() == [x[-1], x.sum() + 1]


def test_a_call_outside_jit_is_replayed_as_its_numbers_change():
    def decay(x, rate, start):
        return onepass.fold(lambda s, x: (s * rate + x, s), start, x)[0]

    x = np.zeros(8)
    for rate in (0.5, 0.25, 2.0, 4.0):
        decay(x, rate, rate + 1)
    assert traces_of(decay, x, 0.125, 7.0) == 0
    assert decay(x, 3.0, 2.0) == 2 * 3**8


def test_operators_that_are_not_elementwise_run_in_numpy():
    matrices = sample((6, 2, 2))
    products = np.stack(list(itertools.accumulate(matrices, np.matmul)))

    def run(matrices):
        return onepass.fold(lambda s, m: (s @ m, s @ m), np.eye(2), matrices)[1]

    for found in (onepass.scan(np.matmul, np.eye(2), matrices), run(matrices), onepass.jit(run)(matrices)):
        assert_same(found, products)
    assert_same(onepass.scan(max, 0, matrices.ravel()), np.maximum.accumulate(matrices.ravel()))
    assert_same(onepass.reduce(lambda a, b: a[::-1] * 0 + a + b, 0, matrices), matrices.sum(0))
    with pytest.raises(onepass.TraceError, match="not elementwise"):
        onepass.jit(run, strict=True)(matrices)


def test_nothing_to_combine():
    assert_same(onepass.reduce(compose, (1, 0), (np.zeros((0, 2)),) * 2), (np.ones(2), np.zeros(2)))
    assert onepass.scan(np.add, 0, np.zeros(0)).shape == (0,)
    assert_same(onepass.fold(lambda s, x: (s + x, s), 2.0, np.zeros(0)), (np.float64(2), np.zeros(0)))


@pytest.mark.parametrize("wrap", [lambda f: f, onepass.jit(strict=True)])
@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: onepass.scan(lambda a, b: a[0], (0, 0), (x, x)), TypeError, r"structure array.*\(array, array\)"),
        (lambda x: onepass.reduce(lambda a, b: a / b, 1, x), TypeError, "dtype float64.*operands have int64"),
        (lambda x: onepass.reduce(compose, 0, (x, x)), TypeError, "identity has the structure"),
        (lambda x: onepass.reduce(compose, (1, 0), (x, x[1:])), ValueError, "different lengths"),
        (lambda x: onepass.scatter(np.add, 0, x[:3], x, x), IndexError, "out of bounds"),
        (lambda x: onepass.scatter(np.add, 0, x, x, x / 2), TypeError, "float64"),
        (lambda x: onepass.fold(lambda s, x: s + x, 0, x), TypeError, r"must return \(state, y\)"),
        (lambda x: onepass.fold(lambda s, x: (s + x / 2, s), x[0], x), TypeError, "from int64 to float64"),
    ],
)
def test_mistakes_are_named(call, error, message, wrap):
    with pytest.raises(error, match=message):
        wrap(call)(np.arange(1, 9) % 8)


@pytest.mark.parametrize("name", ["moving_average", "segmented_scan", "welford", "maximum_subarray", "kalman"])
def test_example(name, monkeypatch):
    monkeypatch.setattr(onepass, "jit", onepass.jit(strict=True))
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
