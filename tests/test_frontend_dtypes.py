"""Complex numbers and bfloat16, for which kernels have no arithmetic of their own."""

import itertools

import numpy as np
import pytest
from agreement import agree, assert_same, library_calls, program, sample
from test_frontend_operations import GATHERS, VIEWS, lines

import onepass
from onepass.frontend.rules.complex_math import FORMULAS
from onepass.ir.operators import OPERATORS

COMPLEX = """
x + y, x * 2j, x / y, 1 / x, x * y.real, -x.conj(), x == y, x < y, x.astype("c8"), x.real.astype("c16"), x.astype(bool)
x**2, x**3, x**-1, x**-2, x**7, np.power(x, 2), x**0.5, abs(x), np.angle(x), np.exp(1j * x.real)
x.real, x.imag[1:].T, x.T.real.reshape(-1), x[0, 0, 0].imag, np.real(x * y), x.real.real, x.imag * 2
x.real[0] = 1; x.imag *= 2; y.real = x.imag; x.reshape(-1)[::7].imag = 3; x, y.imag
x[1:] = x[:-1]; x[0, ::-1] = y[1].real; x.T[2] = 7j; x[y.real > 4] = 0; x *= y; x
z = np.zeros(x.shape, complex); v = z.imag; z[1:] += y[1:]; v[0] = 5; z, v, np.full(3, 1j), np.ones_like(x)
np.where(x.real > 4, x, 1j), np.where(x, 1, y.imag), np.add(x, y, out=x, where=y.real > 3), x + [1j, 2, 3, 4, 5]
x.sum(), x.sum(1, initial=1j), x.mean((0, 2)), x.var(), x.std(1), x.any(), x.sum(0, where=y.real > 3)
np.vdot(x, y + 1), np.linalg.norm(x), np.linalg.norm(x, axis=1), np.isclose(x, y), np.nan_to_num(x), np.isreal(x)
"""
NOT_FUSED = """
x.astype("f8"), x.max(), x.prod(0), x**y, np.arcsin(x), np.round(x, 1), np.sort(x), x.argmax()
x.real[0] = y[0]; x.imag[1] = np.complex128(2j); x
x.real[0] = 1j; x
x // y
w = np.fft.fft(x * y); w.imag[0] = 0; np.add.at(w.real, [0, 0], 1); w * 2
"""
EDGES = [0, 1e-310, 1e-40, 1e-9, 0.6, 0.8, 1, 2.5, 30, 89, 710, 3e38, 1e200, 1.7e308, np.inf, np.nan]


def complex_sample(dtype, layout, seed):
    z = sample((3, 4, 5), dtype, layout, seed)
    z.imag = sample((3, 4, 5), seed=seed + 2)
    return z


@pytest.mark.parametrize("source", lines(COMPLEX))
@pytest.mark.parametrize(("dtype", "layout"), [("c16", "C"), ("c8", "rolled"), ("c16", "stepped")])
def test_complex_programs(source, dtype, layout):
    def arguments():
        return complex_sample(dtype, layout, 0), complex_sample("c8", "C", 1)

    assert library_calls(program(source), *arguments()) == []
    agree(program(source), arguments, ulps=8)


@pytest.mark.parametrize("source", lines(VIEWS, GATHERS, NOT_FUSED))
def test_complex_arrays_are_moved_like_real_ones(source):
    agree(program(source), lambda: (complex_sample("c16", "F", 0), complex_sample("c8", "reversed", 1)))


@pytest.mark.parametrize("dtype", ["c8", "c16"])
@pytest.mark.parametrize("name", FORMULAS)
def test_complex_special_values(name, dtype):
    ufunc = getattr(np, name)
    edges = EDGES if ufunc.nin == 1 else [0, 1e-200, 0.6, 2.5, 1e200, np.inf, np.nan]
    with np.errstate(all="ignore"):
        parts = np.array(list(itertools.product([*edges, *np.negative(edges)], repeat=2 * ufunc.nin)))
        arguments = [z.copy() for z in parts.view("c16").astype(dtype).T]
        want = ufunc(*arguments)
    got = onepass.jit(lambda *zs: ufunc(*zs), strict=True)(*arguments)
    assert got.dtype == want.dtype
    if want.dtype == bool:
        return assert_same(got, want)
    limits, is_finite = np.finfo(dtype), np.isfinite(np.array(arguments)).all(0)
    for ours, theirs in ((got.real, want.real), (got.imag, want.imag)):
        # Where a NaN is involved, C leaves some signs open.
        signed = ~np.isnan(want) & is_finite
        np.testing.assert_allclose(abs(ours), abs(theirs), 6 * limits.eps, 8 * limits.smallest_subnormal)
        has_sign = signed | (~np.isnan(want) & (theirs != 0))
        np.testing.assert_array_equal(np.signbit(ours[has_sign]), np.signbit(theirs[has_sign]))
    return None


@pytest.mark.skipif(np.finfo("g").eps == np.finfo("d").eps, reason="long double is no more precise")
@pytest.mark.parametrize("name", ["exp", "sqrt", "log", "log10", "sinh", "cos", "tan", "tanh"])
def test_complex_functions_are_within_4_ulp_or_numpys_own(name):
    ufunc, z = getattr(np, name), np.random.default_rng(0).uniform(-1.5, 1.5, 40_000).view("c16")
    got, exact = onepass.jit(lambda z: ufunc(z), strict=True)(z).view("d"), ufunc(z.astype("G")).view("g")
    assert ((abs(got - exact) <= 4 * np.spacing(abs(got))) | (got == ufunc(z).view("d"))).all()


def test_a_chain_of_complex_operations_is_one_kernel():
    z = sample(100_000, "c16")
    report = onepass.explain(program("z = x * x + y; np.exp(1j * z.real) * z / y"), z, z + 1j)
    assert (len(report.kernels), report.temporary_bytes) == (1, 0)


def test_a_chaotic_iteration_follows_numpy():
    def orbit(c):
        z = c
        for _ in range(10):
            z = z * z / (c + 3) + z**2 + c
        return z

    agree(orbit, lambda: [np.random.default_rng(0).uniform(-0.5, 0.2, 512).view("c16")])


def test_the_interpreter_multiplies_complex_numbers_alike():
    with onepass.settings(backend="interpreter"):
        agree(program("x * y / 7 * x"), lambda: (complex_sample("c16", "C", 0), complex_sample("c16", "F", 1)))


@pytest.fixture
def bfloat16():
    return pytest.importorskip("ml_dtypes").bfloat16


@pytest.mark.parametrize("name", [name for name in OPERATORS if isinstance(getattr(np, name, None), np.ufunc)])
def test_bfloat16_ufuncs(name, bfloat16):
    ufunc, row = getattr(np, name), OPERATORS[name]
    x = np.arange(2**16, dtype="u2").view(bfloat16)
    edges = np.array([0, -0.0, 1, -1, np.inf, -np.inf, np.nan], bfloat16)
    pairs = [np.append(x, edges.repeat(7)), np.append(np.random.default_rng(0).permutation(x), np.tile(edges, 7))]
    if "f" not in row.kinds:
        return
    with np.errstate(all="ignore"):
        want = ufunc(*pairs[: ufunc.nin])
        got = onepass.jit(lambda *xs: ufunc(*xs), strict=True)(*pairs[: ufunc.nin])
        assert got.dtype == want.dtype
        is_rounded = list(OPERATORS).index(name) >= list(OPERATORS).index("exp")
        np.testing.assert_allclose(got.astype("f8"), want.astype("f8"), 2**-7 * is_rounded, 1e-40 * is_rounded)


@pytest.mark.parametrize(
    ("source", "is_fused"),
    [
        (
            "(x / 7 + 0.1) * x, np.exp2(x), x * y, x > 2.5, np.where(x > 3, x, 0.3), x.max(1), x.argmin(), x[[1, 0]]",
            True,
        ),
        (
            "x[1:] *= x[:-1]; x[0] = y[1] / 7; (y / 7).astype(B), x.astype('f4').sum(), np.ones(3, B), np.pad(x, 1)",
            True,
        ),
        ("(y * 2**30 + 2**22 + 1).astype(B), (y.astype(int) * 2**30 + 2**22 + 1).astype(B), x.astype('i1')", True),
        (
            "x**2, x.sum(), x.mean(0), x.var(), np.clip(x, 2, 3), np.round(x / 7, 1), x // 3, np.linalg.norm(x)",
            False,
        ),
    ],
)
def test_bfloat16_programs(source, is_fused, bfloat16):
    def arguments():
        return sample((30, 40), bfloat16, "F"), sample((30, 40), seed=1)

    assert (library_calls(program(source, B=bfloat16), *arguments()) == []) == is_fused
    agree(program(source, B=bfloat16), arguments)
