"""The functions that are written over the basic operations, against NumPy and SciPy."""

import itertools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from agreement import agree, assert_same, library_calls, program, sample
from numpy.lib.stride_tricks import sliding_window_view
from test_frontend_operations import lines, operands, variants

import onepass

special = pytest.importorskip("scipy.special")

EXACT = """
np.roll(x, 2), np.roll(x, -1, 1), np.roll(y, (1, 7), (0, 2)), np.roll(y, 1, (1, 1)), np.roll(x, 3, 0)
np.fft.fftshift(x), np.fft.ifftshift(y, 1), np.rot90(x), np.rot90(x, 2), np.rot90(y, -1, (2, 0)), np.rot90(y, 4)
np.pad(x, 1), np.pad(y[0], ((1, 2), (0, 3)), constant_values=((1, 2), (3, 4))), np.pad(y, 0)
np.pad(x[0], 2, "edge"), np.pad(y[0], (1, 3), mode="wrap"), np.pad(x[0, 0], 2, constant_values=x.max())
np.pad(x[0], (3, 1), "reflect"), np.pad(y[0], ((4, 0), (1, 5)), "symmetric")
np.tile(x, 2), np.tile(y[0], (2, 1, 3)), np.repeat(x, 2), y.repeat(3, 1), np.kron(x[0], y[1])
np.meshgrid(x[0, 0], y[0, :, 0]), np.meshgrid(x[0], y[0, 0], [1, 2], indexing="ij", sparse=True)
np.mgrid[:3, 1:5], np.ogrid[:3, 0:1:5j], np.mgrid[-1:1:7j], np.indices((2, 3), "i4"), np.indices((2, 3), sparse=True)
np.linspace(0, 1, 7), np.linspace(-1.5, 9, 11, False), np.linspace(-9, 9, 5, dtype=int), np.linspace(0, 1e-323, 9)
np.linspace(x.min() * 1.0, y.max() * 3.0), np.linspace(np.float32(0.1), 3, 9)
np.eye(4, 5) * x, np.eye(3, k=-1, dtype=bool, order="F"), np.identity(2), np.tri(3, 4, 1), np.tril(x), np.triu(y[0], 1)
np.diff(x), np.diff(y, 2, 1), np.diff(x, axis=0, prepend=y[:1]), np.diff(x[0], append=0)
np.gradient(x), np.gradient(y[0], 0.3, axis=1, edge_order=2)
np.outer(x[0], y[0, 0]), np.add.outer(x[0], y[0]), np.less.outer(x[0, 0], y), np.polyval([1, 2, 3], x)
np.cross(x[..., :3], y[0, :, 2:]), np.cross(x, y, axis=0)
np.diagonal(x), x.diagonal(1, 2, 1), np.diag(y[0], -1), np.diagonal(y * 2)[1:].T + 1, np.trace(x), y[0].trace(1)
v = windows(x, 2, 1); x[0] = 0; v, v.max(-1), windows(y[0], (2, 3)), windows(y * 2, (2, 2), (2, 2))[1]
np.select([x > 6, y > 3], [x, y[0]]), np.select([x > 4], [1.5], -1), np.piecewise(x, [x > 6, y > 7], [1, 0, 1])
np.choose((x > 3) * 1 + (x > 6), [y, 5, y[0]]), np.append(x, y), np.append(x, y, 1), np.dstack([x[0], y[0]])
np.searchsorted([1, 3, 3, 8], x), np.searchsorted(np.arange(9), y, "right"), np.interp(x, [2, 4.5, 8], y[0, 0, :3])
np.isclose(x, y, atol=1), np.allclose(x, y), np.array_equal(x, x * 1), np.nan_to_num(x / (y > 2)), np.isposinf(x / 0)
a, b = np.broadcast_arrays(x[0], y[:, :1]); a + b, np.broadcast_arrays(x, y), np.atleast_3d(x[0], y), np.flipud(x)
np.vdot(x * 1.0, y), np.vecdot(x[0] * 1.0, y[0, 0]), np.ptp(x * 1, 1), np.count_nonzero(y > 4, 0), x.conj()
"""
ROUNDED = """
np.sinc(x / 7), np.angle(x), np.trapezoid(x, dx=0.5), np.trapezoid(x, y, axis=1)
np.average(x), np.average(x, 1, y), np.average(x, -1, [1, 2, 3, 4, 5], keepdims=True)
np.linalg.norm(x), np.linalg.norm(x, axis=1), np.linalg.norm(y, 1, 0, True), np.linalg.norm(y, np.inf, (1, 2))
np.linalg.norm(x, 3, -1), np.linalg.norm(x[0], "fro", keepdims=True), np.linalg.vector_norm(y, axis=(0, 1))
"""
SKIPPING_NAN = """
np.nansum(x), np.nansum(x, 1, keepdims=True), np.nanprod(x[:, :2], 1), np.nanmax(x, 2), np.nanmin(x)
np.nanmean(x), np.nanmean(x, 2), np.nanvar(x, 2, ddof=1), np.nanstd(x, (0, 1), keepdims=True), np.nanvar(x)
np.nanargmax(x), np.nanargmin(x, 1, keepdims=True)
np.nanargmax(x, 2)
"""
ERRORS = """
np.roll(x, 1, 3)
np.rot90(x, 1, (0, 0))
np.pad(x, -1)
np.pad(x, 1.5)
np.pad(x, (1, 2, 3))
np.pad(x, 1, "edge", constant_values=1)
np.pad(x, 1, "nonsense")
np.repeat(x, -1)
np.meshgrid(x, indexing="ji")
np.diff(x, -1)
np.gradient(x[:1])
np.cross(x, y)
np.diagonal(x, 0, 1, 1)
np.diagonal(x)[0] = 1; None
windows(x, 6, 2)
windows(x, 2)
np.select([x], [y])
np.choose(x, [1, 2])
np.interp(x, [1, 2], [1, 2, 3])
np.average(x, 0, y * 0)
np.average(x, None, y[0])
np.vdot(x, y[0])
np.vecdot(x[0], y[0, :, :1])
np.linalg.norm(x, "fro")
np.linspace(0, 1, 2.5)
np.eye(-1)
"""
SPECIAL_VALUES = [-np.inf, -700, -30, -1, -0.3, -0.0, 0, 1e-30, 0.2, 0.5, 0.5001, 0.9, 1, 1.01, 7, 1e30, np.inf, np.nan]


def function(source, parameters="x, y"):
    return program(source, parameters, windows=sliding_window_view, special=special)


def assert_fused(source, *args, parameters="x, y"):
    report = onepass.explain(function(source, parameters), *args)
    assert (report.fallback, report.library_calls) == (None, [])


@pytest.mark.parametrize("source", lines(EXACT, ROUNDED))
def test_function(source):
    assert_fused(source, *operands("f8", "C", "f8", "C")())
    for variant in [*variants(source, 2), ("c16", "F", "f4", "C")]:
        agree(function(source), operands(*variant), ulps=8 if source in ROUNDED else 0)


@pytest.mark.parametrize("source", lines(ERRORS))
def test_errors_are_numpys(source):
    arguments = operands("i8", "C", "i8", "C")
    with pytest.raises(Exception):  # noqa: B017
        function(source)(*arguments())
    agree(function(source), arguments)


@pytest.mark.parametrize("source", lines(SKIPPING_NAN))
@pytest.mark.parametrize(("dtype", "layout"), [("f8", "C"), ("f4", "F"), ("f2", "rolled"), ("i2", "C"), ("c16", "C")])
def test_reductions_that_skip_nan(source, dtype, layout):
    def arguments():
        x = sample((3, 4, 5), dtype, layout)
        if dtype != "i2":
            x[0, 0], x[1, 1, 1:], x[2, 2, 2] = np.nan, np.nan, np.nan
        return [x]

    if dtype == "f8":
        assert_fused(source, sample((3, 4, 5)), parameters="x")
    agree(function(source, "x"), arguments, ulps=8)


@pytest.mark.parametrize("size", [2, 3, 8, 9, 100])
def test_searches(size):
    rng = np.random.default_rng(size)
    table, heights = np.sort(rng.integers(0, size, size)) / 3, rng.choice([*range(9), np.inf], size)
    keys = np.concatenate([table, rng.uniform(-1, size / 2, 200), SPECIAL_VALUES])
    source = "np.searchsorted(t, x), t.searchsorted(x, 'right'), np.interp(x, t, h), np.interp(x, t, h, -1, h[0] * 2)"
    assert_fused(source, keys, table, heights, parameters="x, t, h")
    for entries in (table, table[::-1], np.append(table[1:], np.nan)):
        agree(function(source, "x, t, h"), lambda entries=entries: (keys, entries, heights), strict=entries is table)


def test_tables_of_similar_sizes_share_a_kernel():
    search = onepass.jit(np.searchsorted, strict=True)
    search(np.arange(70.0), sample(999))
    before = onepass.cache_info().compiles
    assert_same(search(np.arange(250.0), sample(999)), np.searchsorted(np.arange(250.0), sample(999)))
    assert onepass.cache_info().compiles == before


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("name", "expit logit log_expit entr ndtr xlogy xlog1py rel_entr huber".split())  # noqa: SIM905
def test_special_ufuncs(name, dtype):
    pytest.importorskip("scipy", "1.15", "an older logit and rel_entr lose digits near their zeros")
    ufunc = getattr(special, name)
    arguments = list(np.array(list(itertools.product(SPECIAL_VALUES, repeat=ufunc.nin)), dtype).T)
    assert library_calls(lambda *xs: ufunc(*xs), *arguments) == []
    got = onepass.jit(lambda *xs: ufunc(*xs), strict=True)(*arguments)
    want = ufunc(*[x.astype("f8") for x in arguments])
    # SciPy's own erfc is some hundreds of ulp out in the far tail.
    tolerance = 1e-13 if (name, dtype) == ("ndtr", "f8") else 4 * np.finfo(dtype).eps
    with np.errstate(over="ignore"):
        np.testing.assert_allclose(got, want.astype(dtype), tolerance, np.finfo(dtype).tiny, strict=True)


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp"])
def test_special_reductions(name):
    x = sample((6, 5), layout="F") * 3
    x[0], x[1, 1], x[2, 2], x[3, 3] = -np.inf, np.inf, np.nan, -np.inf
    source = f"special.{name}(x, 1), special.{name}(x[4:]), special.{name}(x[3:].astype('f4'), axis=0)"
    assert_fused(source, x, parameters="x")
    plain = function(source, "x")
    with np.errstate(all="ignore"):
        for got, want in zip(onepass.jit(plain, strict=True)(x), plain(x), strict=True):
            assert type(got) is type(want)
            eps = np.finfo(want.dtype).eps
            np.testing.assert_allclose(got, want, 8 * eps, 2 * eps, strict=True)


def test_the_manual_is_current():
    root = Path(__file__).parents[1]
    page = subprocess.run(
        [sys.executable, root / "tools/list_functions.py"], capture_output=True, text=True, check=True
    )
    assert page.stdout == (root / "docs/numpy.md").read_text()
