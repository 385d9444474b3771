"""Products and convolutions, against NumPy: values, dtypes, layouts, views and errors."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from agreement import LAYOUTS, agree, assert_same, library_calls, program, sample
from numpy.lib.stride_tricks import sliding_window_view
from test_frontend_operations import lines

import onepass

PRODUCTS = """
x @ y.mT, x[0] @ y.mT, x @ y[0, 0], x[0, :, 0] @ y, x[0, 0] @ y[0, 0], x[:, None] @ y.mT[:2], x[..., :1] @ y[:, :1]
np.matmul(x, y.mT, dtype="f8"), np.linalg.matmul(x[0], y[0].T), x[0] @ [1, 2, 3, 4, 5], x[:1, :1, :1] @ y[0, :1, :1]
np.dot(x, y.mT), x.dot(y[0, 0]), np.dot(x[0, 0], y[0, 0]), np.dot(x, 2), np.dot(y[0, 0, 0], x[0]), np.inner(x, y[0])
np.vdot(x, y), np.vdot(x, y.T), np.vecdot(x, y[0]), np.vecdot(x, y[0, :, :1].T[..., None], axis=1)
np.linalg.vecdot(x, y)
np.tensordot(x, y[0]), np.tensordot(x, y, 3), np.tensordot(x, y, ([2, 0], [-1, 0]))
np.linalg.tensordot(x[0], y[0], axes=0)
np.linalg.multi_dot([x[0], y[0].T, x[1]]), np.linalg.multi_dot([x[0, 0], y[0].T, x[1], y[1].T, x[2, :, 0]])
np.einsum("bij,bkj->bik", x, y), np.einsum("bij,bkj", x, y), np.einsum("...j,...j", x, y[0])
np.einsum("Ba,aA", x[0], y[0].T)
np.einsum("i...,j...->...ji", x, y[:, :1]), np.einsum("ij,kl->k", x[0], y[0]), np.einsum("i,j", x[0, 0], y[0, 0])
np.einsum(x, [0, ..., 27], y, [1, ..., 27]), np.einsum(x[0], [0, 1], y[0], [2, 1], [2, 0])
np.einsum(",ij", x[0, 0, 0], y[0])
np.einsum("ijk->j", x), np.einsum("ii", x[0, :, :4]), np.einsum("iji,j->i", x[..., :3], y[0, :, 0])
np.einsum("ij,ij", x[0], y[0, :1])
np.einsum("ijk->kij", x), np.einsum("...", y), np.einsum("ij->i", x[0, :, :1])
np.einsum("ijk,ijk->ik", x, y, order="F")
np.einsum("ij,kj,kl->il", x[0], y[0], x[1]), np.einsum("ij,ij,ij->ij", x[0], y[0], x[1])
np.einsum("ijk,k", x, y[0, 0], dtype="f8")
np.einsum("bij,bkj->kbi", x, y, optimize=True), np.einsum("ij,kj,kl->li", x[0], y[0], x[1], optimize="greedy")
z = x.copy(); z @= y[0].T @ y[1]; w = z[0, 0]; w @= y[0].T @ y[1]; z
z = np.zeros((4, 4)); np.matmul(x[0], y[0].T, out=z.T) is z, z
z = x[0] @ y[0].T; np.dot(z, z, out=z) is z, np.einsum("ij,jk", z, z.T, out=z.copy())
np.einsum("ijk->kji", x)[1] = 0; x
"""
ERRORS = """
x @ y
x @ 2
x[..., :1] @ y.mT
x[:2] @ y.mT
x @= y.mT; x
np.dot(x, y)
np.dot(x[0], y[0].T, out=np.zeros((4, 4)).T)
np.matmul(x, y.mT, out=np.zeros((3, 4, 4), int))
np.vdot(x, y[0])
np.vecdot(x, y[..., :1])
np.tensordot(x, y, 1)
np.linalg.multi_dot([x[0], y[0], x[0]])
np.einsum("ij,ij", x, y)
np.einsum("ii", x[0])
np.einsum("ij,jk", x[0], y[0])
np.einsum("ij->ii", x[0])
np.einsum("ij,ij", x[0], y[0], dtype="f4")
np.convolve(x[0], y[0, 0])
np.convolve(x[0, 0], y[0, 0], "most")
np.correlate(x[0, 0, :0], y[0, 0])
"""


def pair(dtypes=("f8", "f8"), layouts="CC"):
    return [sample((3, 4, 5), *kind, seed) for seed, kind in enumerate(zip(dtypes, layouts, strict=True))]


@pytest.mark.parametrize("source", lines(PRODUCTS))
def test_products_are_compiled_and_agree_in_any_layout(source):
    assert not library_calls(program(source), *pair())
    with onepass.settings(backend="interpreter"):
        for layouts in [("F", "F"), ("rolled", "reversed"), ("stepped", "F")]:
            agree(program(source), lambda layouts=layouts: pair(layouts=layouts))


@pytest.mark.parametrize("dtypes", ["? ?", "i1 i1", "u1 i1", "f2 f2", "i4 f4", "u8 u8", "c8 f4"])
def test_dtypes_promote_and_wrap(dtypes):
    source = (
        """x @ y.mT, np.dot(x[0], 3), np.einsum("ijk,k,lk->l", x, y[0, 0], y[0] > 8), np.convolve(x[0, 0], y[0, 0])"""
    )
    agree(program(source), lambda: pair(dtypes.split()))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_16_bit_floats_are_summed_in_float32(dtype):
    function = program("x @ x.T, np.dot(x, x.T), np.vdot(x, x), np.correlate(x[0], x[1])", "x")
    assert not library_calls(function, np.ones((2, 5001), dtype))
    agree(function, lambda: [np.ones((2, 5001), dtype)])


@pytest.mark.parametrize("source", lines(ERRORS))
def test_errors_are_numpys(source):
    with pytest.raises((ValueError, TypeError)):
        program(source)(*pair())
    agree(program(source), pair, strict=False)


def test_steps_in_narrow_integers_wrap_as_numpys_do():
    source = "np.linalg.multi_dot([x[0], x[1].T, y[0]]), np.einsum('ijk,ij->i', x * 9, y[..., 0], optimize=True)"
    agree(program(source), lambda: pair(["i1", "f4"]))


def test_complex_vectors_are_conjugated():
    source = "np.vdot(x * 1j, y.T), np.vecdot(x[0] + 1j, y[0], axis=0), np.vecdot(x[0, 0], y[0] * 1j), np.vdot(x, y)"
    agree(program(source), lambda: pair(["c8", "f4"]))


def test_filtered_operands():
    agree(program("m = x[0, :, 0] > 3; x[0][m] @ y[0].T, x[0][m].T @ y[0][m], np.vecdot(x[0][m], y[0][m])"), pair)


def test_empty_dimensions():
    agree(program("x[..., :0] @ y.mT[:, :0], x[:0] @ y[0].T, np.einsum('ij,k->k', x[0, :0], y[0, 0])"), pair)


@pytest.mark.skipif(not hasattr(np, "matvec"), reason="needs NumPy 2.2")
def test_matvec_and_vecmat():
    function = program("np.matvec(x, y[:, 0]), np.vecmat(x[0, :, 0], y)")
    assert not library_calls(function, *pair())
    agree(function, pair)


def test_a_diagonal_from_einsum_can_be_written_to():
    agree(program("np.einsum('ii->i', x[0, :, :4])[:] = 0; x + y"), pair, strict=False)


def test_a_sum_of_one_term_has_no_negative_zero():
    function = program("np.signbit(x @ y), np.signbit(np.einsum('ij,jk', x, y))")
    agree(function, lambda: [np.zeros((3, 1)), -np.ones((1, 4))])


@pytest.mark.parametrize("lengths", [(9, 4), (4, 9), (3, 8), (5, 5), (6, 1), (1, 1), (2, 2)])
def test_convolutions_never_multiply_the_padding(lengths):
    def every_mode(a, v):
        return [f(a, v, mode) for f, mode in itertools.product([np.convolve, np.correlate], ["full", "same", "valid"])]

    def vectors(number=0, place=0, value=1):
        arrays = [sample(length, seed=length + seed) for seed, length in enumerate(lengths)]
        arrays[number][place] = value
        return arrays

    assert not library_calls(every_mode, *vectors())
    with onepass.settings(backend="interpreter"):
        for change in [(), (0, 0, np.inf), (0, -1, np.nan), (1, 0, np.nan), (1, -1, np.inf)]:
            agree(every_mode, lambda change=change: vectors(*change))


def channels_first(x, w):
    windows = sliding_window_view(np.pad(x, [(0, 0), (0, 0), (2, 2), (2, 2)]), (5, 5), (2, 3))
    return np.einsum("nchwij,ocij->nohw", windows[:, :, ::2, ::2, ::2, ::2], w)


def channels_last(x, w):
    return np.tensordot(sliding_window_view(x, (3, 3), (1, 2)), w, 3)


@pytest.mark.parametrize(
    ("layer", "shapes"),
    [(channels_first, [(2, 4, 20, 20), (5, 4, 3, 3)]), (channels_last, [(2, 20, 20, 4), (4, 3, 3, 5)])],
)
def test_windows_are_never_copied(layer, shapes):
    x, w = (sample(shape, "f4") for shape in shapes)
    agree(layer, lambda: [x.copy(), w.copy()])
    assert onepass.explain(layer, x, w).temporary_bytes < 2 * x.nbytes
    gradient = onepass.grad(lambda x, g: (layer(x, w) * g).sum())
    assert onepass.explain(gradient, x, layer(x, w)).temporary_bytes < 4 * x.nbytes


@pytest.mark.parametrize("layout", LAYOUTS)
def test_lazy_arrays_have_the_same_rules(layout):
    x = sample((4, 5), layout=layout)
    function = program("np.einsum('ij,kj', x @ x.T, x.T)", "x")
    assert_same(np.asarray(function(onepass.lazy(x))), function(x))


@pytest.mark.parametrize("dtypes", [("c8", "c8"), ("f4", "c16")])
def test_complex_products(dtypes):
    products = "z @ w, z.dot(w[:, 0]), np.inner(z, z), np.einsum('ij,jk->ki', z, w), np.abs(np.tensordot(z, w, 1)) > 9"
    agree(program(f"z = x * (1 + 2j); w = y.T * (3 - 1j); {products}"), lambda: [sample((40, 7), x) for x in dtypes])
