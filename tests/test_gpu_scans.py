"""Scans, folds, filters and scatters with a GPU's schedules: NumPy's answer, and code that compiles as it should."""

import re

import numpy as np
import pytest

pytest.importorskip("triton")

from gpu_kernels import binary, launches, spills
from graphs import graph_of, run_graph

from onepass.backends.gpu import schedule
from onepass.backends.gpu.codegen import triton_source
from onepass.ir import build, combiners
from onepass.ir.graph import Graph, Update
from onepass.ir.nodes import Law
from onepass.ir.operators import OPERATORS

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
I64 = np.dtype(np.int64)


def op(name, *operands):
    return build.apply(OPERATORS[name], *operands)


def integers(low, high, *shape, dtype=I64):
    return np.random.default_rng([high, *shape]).integers(low, high, shape).astype(dtype)


def then(left, right):
    """Of two functions a * x + b. It does not commute, and wraps exactly."""
    return [op("multiply", left[0], right[0]), op("add", op("multiply", left[1], right[0]), right[1])]


AFFINE = combiners.combiner("affine", [build.literal(1, I64), build.literal(0, I64)], then, Law.ASSOCIATIVE)
STEPS = combiners.combiner("steps", AFFINE.identity, then, Law.SEQUENTIAL)
SUM_AND_MAXIMUM = combiners.combiner(
    "pair", [build.literal(0, I64)] * 2, lambda a, b: [op("add", a[0], b[0]), op("maximum", a[1], b[1])]
)


def recurrence(a, b, axis):
    state, states = np.zeros_like(b.take([0], axis)), []
    for step in range(a.shape[axis]):
        states.append(state := state * a.take([step], axis) + b.take([step], axis))
    return np.concatenate(states, axis)


def cumsum(x, axis=0):
    return build.scan(combiners.of_ufunc("add", x.dtype, True), [x], axis)


def scatter(name):
    def function(bins, index, values):
        combiner = combiners.assignment(bins.dtype) if name == "assign" else combiners.of_ufunc(name, bins.dtype, True)
        return build.scatter(combiner, [bins], [index], [values])

    return function


def scattered(name, bins, index, values):
    bins = bins.copy()
    if name == "assign":
        bins[index] = values
    else:
        getattr(np, name).at(bins, index, values)
    return bins


def check(function, arrays, expected):
    for backend in ("gpu-interpreter", "triton-interpreter"):
        np.testing.assert_array_equal(run_graph(function, arrays, backend), expected, strict=True)


def ptx_of(function, arrays, capability=90):
    binaries = [binary(launch, capability) for launch in launches(graph_of(function, arrays))]
    assert not any(spills(compiled, capability) for compiled in binaries)
    return "".join(compiled.ptx for compiled in binaries)


@pytest.fixture
def few_programs(monkeypatch):
    """So that a small array has chunks of several tiles."""
    monkeypatch.setattr(schedule, "PROGRAMS", 7)


@pytest.mark.parametrize(
    "shape, axis", [((5,), 0), ((9001,), 0), ((70, 33), 1), ((3, 9001), 1), ((700, 33), 0), ((5, 40, 3), 1)]
)
def test_a_scan_of_a_scan(shape, axis, few_programs):
    x = integers(-9, 9, *shape)
    check(lambda x: cumsum(cumsum(x, axis), axis), [x], x.cumsum(axis).cumsum(axis))


@pytest.mark.parametrize("shape, axis", [((2, 40_001), 1), ((9001, 30), 0)])
def test_a_few_long_scans_are_cut(shape, axis, few_programs):
    x = integers(-9, 9, *shape, dtype=np.float32)
    check(lambda x: cumsum(x, axis), [x], x.cumsum(axis))
    assert len(launches(graph_of(lambda x: cumsum(x, axis), [x]))) == 3


@pytest.mark.parametrize("shape, axis", [((9001,), 0), ((9, 300), 1), ((300, 40), 0)])
def test_what_does_not_commute_keeps_its_order(shape, axis, few_programs):
    a, b = integers(0, 99, *shape) | 1, integers(0, 50, *shape)
    expected = recurrence(a, b, axis)
    check(lambda *xs: build.scan(AFFINE, xs, axis, 1), [a, b], expected)
    check(lambda *xs: build.reduce(AFFINE, xs, [axis], 1), [a, b], expected.take(-1, axis))


def test_a_reduction_over_two_axes_keeps_row_major_order(few_programs):
    a, b = (integers(0, 99, 70, 30) | 1).T, integers(0, 50, 70, 30).T
    check(lambda *xs: build.reduce(AFFINE, xs, [0, 1], 1), [a, b], recurrence(a.ravel(), b.ravel(), 0)[-1])


@pytest.mark.parametrize("shape, axis", [((40,), 0), ((200, 20), 1), ((20, 200), 0)])
def test_a_fold_takes_one_step_at_a_time(shape, axis):
    a, b = integers(0, 99, *shape), integers(0, 50, *shape)
    check(lambda *xs: build.scan(STEPS, xs, axis, 1), [a, b], recurrence(a, b, axis))
    assert "associative_scan" not in str(
        triton_source(launches(graph_of(lambda *xs: build.scan(STEPS, xs, axis, 1), [a, b]))[0].routine)
    )


@pytest.mark.parametrize("dtype", ["?", "i1", "f2", "f8"])
@pytest.mark.parametrize("kept", [0, 1, 500, 1000])
def test_a_filter(kept, dtype, few_programs):
    x, mask = integers(0, 9, 9001, dtype=dtype), integers(0, 1000, 9001) < kept
    check(build.compress, [x, mask], x[mask])


@pytest.mark.parametrize("function", [lambda x, _: cumsum(x), build.compress])
def test_a_long_scan_has_a_bounded_number_of_chunks_whose_totals_are_scanned_in_tiles(function):
    x, mask = (build.array(np.dtype(dtype), (10**10,), (1,)) for dtype in "f?")
    value = function(x, mask)
    first, middle, last = launches(Graph((x, mask), (graph_of(lambda: value, []).results)))
    assert first.chunks == last.chunks <= schedule.PROGRAMS
    assert middle.chunks == 1 and middle.routine.tile_axes[0].size >= 512


@pytest.mark.parametrize("bins", [3, 700])
@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i4", "u8", "f4", "f8"])
@pytest.mark.parametrize("name", ["add", "maximum", "fmin", "multiply", "assign"])
def test_a_scatter(name, dtype, bins):
    values = integers(-2, 3, 1500) if name != "multiply" else integers(0, 2, 1500) * 2 - 1
    arrays = [integers(0, 3, bins, dtype=dtype), integers(0, bins, 1500), values.astype(dtype)]
    if dtype[0] == "f" and name in ("maximum", "fmin", "assign"):
        arrays[0][1], arrays[2][::400] = -np.nan, [np.nan, -np.nan] * 2
    check(scatter(name), arrays, scattered(name, *arrays))


def test_rows_are_scattered_and_the_last_wins():
    arrays = [integers(0, 9, 30, 50), integers(0, 30, 200, 1), integers(0, 999, 200, 50)]
    for name in ("add", "assign"):
        check(scatter(name), arrays, scattered(name, arrays[0], arrays[1][:, 0], arrays[2]))


@pytest.mark.parametrize("bins", [1, 5, 3000])
def test_a_scatter_of_tuples(bins):
    arrays = [integers(0, 9, bins), integers(0, bins, 2500), integers(0, 999, 2500)]
    for field, name in enumerate(["add", "maximum"]):
        function = lambda b, i, x: build.scatter(SUM_AND_MAXIMUM, [b, b], [i], [x, x], field=field)  # noqa: B023, E731
        check(function, arrays, scattered(name, *arrays))


def test_a_scatter_that_does_not_commute_goes_in_order():
    halve_and_add = lambda a, b: [op("add", op("add", a[0], a[0]), b[0])]  # noqa: E731
    combiner = combiners.combiner("shift", [build.literal(0, I64)], halve_and_add, Law.SEQUENTIAL)
    bins, index, values = integers(0, 9, 4, 5), integers(0, 4, 30, 1), integers(0, 9, 30, 5)
    expected = bins.copy()
    for [row], value in zip(index, values, strict=True):
        expected[row] = 2 * expected[row] + value
    check(lambda b, i, x: build.scatter(combiner, [b], [i], [x]), [bins, index, values], expected)


def test_small_float32_terms_avoid_the_instruction_that_flushes(monkeypatch):
    from triton.runtime.interpreter import interpreter_builder

    def flushing(operation, pointer, value, mask, *rest, real=interpreter_builder.create_atomic_rmw):
        assert value.data.dtype.kind != "f" or np.all(abs(value.data[mask.data]) >= 2.0**-100)
        return real(operation, pointer, value, mask, *rest)

    monkeypatch.setattr(interpreter_builder, "create_atomic_rmw", flushing)
    index, values = integers(0, 99, 300), integers(-5, 5, 300, dtype=np.float32)
    arrays = [np.zeros(99, np.float32), index, np.where(index % 2, values * np.float32(2.0**-149), values)]
    check(scatter("add"), arrays, scattered("add", *arrays))


def test_a_few_assignments_touch_only_their_own_bins():
    bins, index, values = (build.array(I64, (size,), (1,)) for size in (10**8, 10, 10))
    update = Update(bins, scatter("assign")(bins, index, values))
    assert [launch.chunks for launch in launches(Graph((bins, index, values), (), (update,)))] == [1, 1, 1]


@pytest.mark.parametrize(
    "name, dtype, instructions, capability",
    [
        ("add", "i8", {"add"}, 80),
        ("maximum", "u4", {"max"}, 90),
        ("add", "f8", {"add"}, 90),
        ("add", "f4", {"add", "or", "cas"}, 80),
        ("maximum", "f8", {"or", "cas"}, 90),
        ("add", "?", {"exch"}, 80),
        ("assign", "f2", {"max"}, 90),
    ],
)
def test_a_scatter_compiles_to_the_atomics_that_it_needs(name, dtype, instructions, capability):
    ptx = ptx_of(scatter(name), [np.zeros(999, dtype), np.zeros(4096, I64), np.zeros(4096, dtype)], capability)
    assert set(re.findall(r"\b(?:atom|red)\.\S*\b(add|max|or|cas|exch)\.", ptx)) == instructions


@pytest.mark.parametrize(
    "function, shape, dtypes, capability",
    [
        (cumsum, (1 << 20,), ["f4"], 90),
        (cumsum, (1 << 16, 30), ["f8"], 80),
        (cumsum, (5000,), ["?"], 80),
        (lambda x: cumsum(x, 1), (999, 3), ["i2"], 90),
        (lambda *xs: build.scan(AFFINE, xs, 1, 1), (999, 4096), [I64] * 2, 80),
        (lambda *xs: build.reduce(AFFINE, xs, [0], 1), (1 << 20,), [I64] * 2, 90),
        (lambda *xs: build.scan(STEPS, xs, 1, 1), (999, 99), [I64] * 2, 90),
        (build.compress, (1 << 20,), ["f4", "?"], 80),
        (lambda i: build.scatter(SUM_AND_MAXIMUM, [build.iota(9)] * 2, [i], [i, i]), (1 << 20,), [I64], 90),
    ],
)
def test_it_compiles_without_spills(function, shape, dtypes, capability):
    assert ".ftz" not in ptx_of(function, [np.empty(shape, dtype) for dtype in dtypes], capability)
