"""Each operation against NumPy, over layouts and dtypes, and whether it is compiled or a library call."""

import itertools
import zlib

import numpy as np
import pytest
from agreement import LAYOUTS, agree, library_calls, program, sample, traces_of

import onepass

SHAPE = (3, 4, 5)
DTYPES = ["?", "i1", "u1", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]

ELEMENTWISE = """
x + y, x * 2, 1 / y, x // y, x % 4, abs(x)
x < y, x == 3, 2.5 >= y, np.logical_and(x, 0), np.logical_not(y)
x + y[0], x[:, :1] * y[..., :1], x + y.T.copy().T
np.float32(2) * x, np.int8(2) + y, x * True, np.float64(3) ** y[0, 0, 0]
np.add(x, y, dtype="f4"), np.multiply(x, y, order="F")
np.where(x > 4, x, y), np.where(y, 1, 2.5), np.where(x > 4, 0, y[0])
np.clip(x, 2, 6), x.clip(y), np.clip(x, None, 3.5), x.clip(2, y)
divmod(x, y), np.divmod(x, 2)
x + [1, 2, 3, 4, 5], x * (2.0,)
x.astype("f4"), x.astype("i2", order="F"), y.astype(y.dtype, copy=False), x.sum().astype("f4")
np.round(x / 7.0), (y / 7.0).round(2), np.round(x * 7.0, -1)
"""
REDUCTIONS = """
x.sum(), x.sum(1), x.sum((0, -1), keepdims=True), np.sum(y, axis=0, dtype="f8"), x.sum(())
x[:, :2].prod(1), x.max(0), np.min(y, axis=(1, 2)), x.max(initial=8)
(x > 4).any(2), y.all(), np.any(x, axis=0, keepdims=True)
x.argmax(), x.argmin(1), np.argmax(y, axis=0, keepdims=True), y.argmin(keepdims=True)
x.sum(1, where=y > 3), x.max(0, where=y[0] > 3, initial=1), np.add.reduce(x), np.logical_or.reduce(y > 8, 2)
x.mean(), x.mean(1), np.mean(y, (0, 2), keepdims=True), x.mean(2, dtype="f8")
"""
VIEWS = """
x[1], x[:, ::-2], x[..., None, 1:3], x[-1, 2, ...], x[1, 2, 3], x[1, 2, 3, ...], x[...], x[5:], x[None][1:]
x.T, x.transpose(1, 0, 2), x.swapaxes(0, -1), x.mT, np.moveaxis(x, 0, 2), np.flip(x, 1), np.fliplr(y), x.view()
x.reshape(12, 5), x.reshape(-1), x.reshape((3, 2, 2, 5)), x.reshape(4, 15, order="F"), x[:, 1:3].reshape(3, 10)
x.ravel(), x.ravel("F"), y.flatten(), y.flatten("F"), x[0, 0].ravel()
z = x * y; z, z[1:], z.T, z.reshape(-1), z[0, 0, 0]
x[:1].squeeze(), x.squeeze(), np.expand_dims(x, (0, 2)), np.atleast_2d(x[0, 0]), np.atleast_1d(y), x.real
np.broadcast_to(x[0], (2, 4, 5)), np.broadcast_to(y, y.shape), np.broadcast_to(x[:1], x.shape) + y
np.split(x, 2, axis=1), np.array_split(y, 2), [row * 2 for row in x]
x.copy(), x.copy("K"), np.copy(y), np.array(x), np.asarray(x), np.ascontiguousarray(y), np.asfortranarray(x)
np.concatenate([x, y]), np.concatenate((x, y[:, :0], y), 1), np.concatenate([x[0], y[0]], None)
np.stack([x, y], -1), np.vstack([x[0], y[0, 0]]), np.hstack([x, y]), np.column_stack([x[0], y[0, :, 0]])
np.array([x, y]), np.stack([x.max(), y.min()])
np.zeros_like(x), np.ones_like(y, "f4"), np.full_like(x, 3), np.full((2, 5), x[0, 0]), np.ones((2, 3), order="F")
np.arange(5) * x, np.arange(9, 0, -2), np.arange(3, dtype="f4"), np.zeros(()), np.full(3, 1.5, int)
np.shape(x), np.ndim(y), np.result_type(x, y), x.flags.c_contiguous, x.flags.f_contiguous, len(x), x.nbytes
"""
GATHERS = """
x[[2, -1]], x[:, [1, 1, 3]], x[..., [[0], [4]]], x[[0, 1], [2, 3]], x[[0, 1], :, [2, 3]]
x[0, :, [1, 2]], x[:, 1, [1, 2]], x[None, [0, 1], ::-1], x[:, [1], ..., [1, 2]], x[1:2, [1, 2], None, 3]
i = y.astype("i1") % 3 - 1; x[i], x[:, i[0]], x[i[0], i[1], i[2]], x[i[0].T, :, 1]
x.ravel()[y.argmax()], np.take(x, [3, 0], axis=1), x.take([[7], [59]]), x.take(1, 2)
np.take_along_axis(x, y.argmax(1, keepdims=True), 1)
"""
WRITES = """
x[1:] = x[:-1]; x[0, ::-1] = y[1]; x.T[2] = 7; x
v = x[:, 1:3]; before = v * 1; x[...] = y; v, before
x[y > 4] = 0; x[y[:, 0, 0] > 4] = 1; None
x.reshape(-1)[::7] = 0; x.reshape(3, 2, 2, 5)[:, 1, ::-1] = 1; x.sum()
x[0, 1, 2] = x[1, 1, 1]; x[None, 0] = y[None, None, 1]; x[::2] *= x[::-2]; None
np.copyto(x, y, casting="unsafe", where=y > 5); y.fill(1); np.maximum(x, x[0], out=x, where=x > 2)
z = np.zeros(x.shape); v = z[1:]; v += y[1:]; z[..., 0] = 3; z, v
np.max(x[1:] * x[0], axis=0, out=x[0]); np.clip(y, y[0], y[1], out=y)
"""
LIBRARY = """
np.cumsum(x * y, 1) + 1, np.sort(x, axis=None), x.argsort(kind="stable")
(x[0] * 1j) @ y[0].T, np.sort(x), np.maximum.accumulate(y)
x[y > 4] * 2, np.nonzero(x > 4), np.unique(y, return_counts=True)
x[[0, 0, 2]] = y; np.place(x, x > 4, y); x + 1
before = x * 1; np.maximum.at(x, ([0, 0], [1, 1]), y[0, :2].astype(x.dtype)); x[1].sort(); before, x
z = x * 1; w = z + 1; np.negative.at(z, [1]); np.square.at(z, [2]); z, w
np.einsum("iij->ij", x[:, :3]), x.imag
np.subtract.accumulate(y, axis=0, out=x[::-1])
np.fft.rfft(y * 1.0) * 2
x[:0] + 1, x[:0].sum(0), np.zeros((0, 2)), np.linspace(0, 1, 5) * x, np.eye(3)
np.array([x.max(), 2]), np.modf(x / 2), np.concatenate([y] * 17), x < 2**70, np.allclose(x, y)
"""
ERRORS = """
x + y[:, :2]
x.sum(3)
x.sum([0, 1])
x.sum((0, 0))
x.argmax((0,))
x.max(axis=True)
x[:0].max()
x[3]
x[0, 0, 0, 0]
x[..., 0, ...]
x[1.0]
x[::0]
x[[0, 3]]
x[[0, 1], [0, 1, 2]]
x[y[0] > 1] = 0; x
x += 1; x[y]; x += 1; None
x += 0.5; None
x[0] = y; None
x[0, 0, 0] = 2**70; None
x[0, 0, 0] = (y / 0).max(); None
x.astype("i1") + 300
x ** -1
x ** (y - 5)
-(x > y)
x.reshape(7, -1)
x.reshape(-1, -1)
x.transpose(0, 1)
x.squeeze(0)
np.broadcast_to(x, (4, 5))
np.broadcast_to(x, x.shape)[0] = 1; None
np.concatenate([x, y[0]])
np.stack([x, y[:2]])
np.add(x, y, out=x[0])
np.copyto(x, y * 0.5)
x.astype("i1", casting="safe")
np.zeros(-1)
np.zeros(2.0)
np.ones((2**40, 2**40))
np.ones(2**55) + x.sum()
s = x.sum(); s[...] = 0; s
len(x.sum())
1 if x > 0 else 2
np.sum(x, nonsense=1)
np.linalg.inv(x[0, :, :4] * 0)
x.nonsense
"""


def lines(*blocks):
    return [line for block in blocks for line in block.strip().splitlines()]


def variants(source, count):
    """The plainest operands, and some others that the source picks for itself."""
    every = list(itertools.product(DTYPES, LAYOUTS, DTYPES, LAYOUTS))
    picks = np.random.default_rng(zlib.crc32(source.encode())).choice(len(every), count)
    return [("f8", "C", "f8", "C"), *(every[pick] for pick in picks)]


def operands(x_dtype, x_layout, y_dtype, y_layout):
    return lambda: (sample(SHAPE, x_dtype, x_layout), sample(SHAPE, y_dtype, y_layout, seed=1))


@pytest.mark.parametrize("source", lines(ELEMENTWISE, REDUCTIONS, VIEWS, GATHERS, WRITES))
def test_compiled(source):
    plainest, jitted = operands("f8", "C", "f8", "C"), onepass.jit(program(source), strict=True)
    assert library_calls(jitted, *plainest()) == []
    assert [traces_of(jitted, *plainest()) for _ in range(2)] == [1, 0]
    for variant in variants(source, 2):
        agree(program(source), operands(*variant), ulps=4 if "**" in source else 0)


@pytest.mark.parametrize("source", lines(LIBRARY))
def test_library_calls(source):
    assert library_calls(program(source), *operands("f8", "C", "f8", "C")())
    for variant in variants(source, 2):
        agree(program(source), operands(*variant))


@pytest.mark.parametrize("source", lines(ERRORS))
def test_errors_are_numpys(source):
    arguments = operands("i8", "C", "i8", "C")
    with pytest.raises(Exception), np.errstate(all="ignore"):  # noqa: B017
        program(source)(*arguments())
    agree(program(source), arguments)


@pytest.mark.parametrize("dtype", ["?", "i2", "f2", "f4", "f8"])
def test_variance(dtype):
    source = "x.var(), x.std(1, ddof=1), np.var(x, (0, 2), keepdims=True), x.mean(2, where=y > 1), x.var(where=y > 1)"
    agree(program(source), operands(dtype, "F", "f8", "C"), ulps=8)


@pytest.mark.parametrize("dtype", ["?", "i1", "f2", "f4", "f8"])
def test_scalar_exponents(dtype):
    source = "[x**2, x**0.5, x**-1.0, x**1, x**0, x**3, x**4, x**2.0, x**np.float64(2), np.power(x, 0.5), x[0] ** 0.5]"
    values = [-np.inf, -2.5, -0.0, 0.0, 0.3, 7, np.inf, np.nan] if dtype[0] == "f" else [0, 1, 5]
    agree(program(source, "x"), lambda: [np.array(values, dtype)], ulps=4)


def test_zero_dimensional_arrays():
    source = "x += 1; x, x + y, x[()], x[...], x[None], x.sum(), x.T, np.where(y, x, 0), y.copy(), y.reshape(1)"
    agree(program(source), lambda: (np.array(2.0), np.array(3, "i4")))


def test_scalars_behave_as_numbers():
    source = "n = x.argmax(); [0] * n, 'a' * n, x[:n], y[n], int(n), f'{x.sum():.1f}', round(x.max()), 1j * x.max()"
    agree(program(source), lambda: (sample(7), sample((7, 2))))


def test_arithmetic_on_shapes_stays_in_python():
    assert library_calls(program("x.reshape(np.prod(x.shape)) * np.sqrt(2)", "x"), sample(SHAPE)) == []
