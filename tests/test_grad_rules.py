"""Every operator row and node kind, against finite differences and PyTorch."""

import numpy as np
import pytest
import scipy.special
import torch
from gradients import assert_differentiates, assert_differentiates_twice, normal, weighted
from numpy.lib.stride_tricks import sliding_window_view

import onepass
from onepass.ir.operators import OPERATORS

X, Y, CUBE, V = normal(4, 5), normal(4, 5, seed=1), normal(3, 4, 5, seed=2), normal(5, seed=3)
I, J = np.array([3, 0, 0, -1, 2, 3, 0]), np.array([1, 1, 1, 4, 0, -1, 2])  # noqa: E741
NAMES = {"np": np, "onepass": onepass, "special": scipy.special, "windows": sliding_window_view, "I": I, "J": J}
FLOAT_ROWS = [name for name, row in OPERATORS.items() if "f" in row.kinds and row.result is None]
TORCH_NAMES = {"power": "pow", "fabs": "abs", "conjugate": "conj", "radians": "deg2rad", "degrees": "rad2deg"}


@pytest.fixture
def interpreted():
    """These kernels run once, so compiling them would be most of the time."""
    with onepass.settings(backend="interpreter"):
        yield


def program(source):
    """Statements in x, y, c and v, whose last one is the result."""
    *statements, result = source.split("; ")
    namespace = dict(NAMES, __name__="program")
    exec("def f(x, y, c, v):\n" + "".join(f"    {line}\n" for line in [*statements, f"return {result}"]), namespace)
    return namespace["f"]


@pytest.mark.parametrize("name", sorted(set(FLOAT_ROWS) - {"fma", "times", "where"}))
def test_operator(name, interpreted):
    function, arity = getattr(np, name, None) or getattr(scipy.special, name), OPERATORS[name].arity
    low, high = {"arccosh": (1.1, 3)}.get(name, (0.1, 0.9))
    is_signed = name[:3] not in ("log", "sqr") and "power" not in name and name != "arccosh"
    rng = np.random.default_rng(0)
    args = [rng.uniform(low, high, 9) * (rng.choice([-1, 1], 9) if is_signed else 1) for _ in range(arity)]
    assert_differentiates(function, *args)
    if OPERATORS[name].grad:
        assert_differentiates_twice(function, *args)
    if twin := name not in ("nextafter", "heaviside", "floor_divide") and getattr(
        torch, TORCH_NAMES.get(name, name), 0
    ):
        tensors = [torch.tensor(x, requires_grad=True) for x in args]
        twin(*tensors).backward(torch.arange(1, 10, dtype=torch.float64).cos())
        for found, x in zip(onepass.grad(weighted(function), tuple(range(arity)))(*args), tensors, strict=True):
            np.testing.assert_allclose(found, x.grad, rtol=1e-12)


PROGRAMS = """
x * v + y[:, :1] / (2 + c**2) - v[0]
np.where(x > 0, x * y, np.sin(v))
x.astype(np.float64, copy=True) ** 3 * x.astype(int)
special.expit(x) + special.xlogy(x, y * y)
abs((x + 1j * y) * (v - 2j)) + np.exp(1j * x).imag
x.T * c.transpose(2, 0, 1)[:, 0]
x.T.reshape(2, 10) * y.reshape(2, 10)
c[1:, ::-2, 4:0:-3] * c[0, 1, 2] + c[None, 1:, 2:, 3, None]
x[::-1, ::-1] * x
np.broadcast_to(v[:, None], (2, 5, 3)) ** 2
windows(v, 3) ** 2 + windows(x, (2, 3))[::2, :, 0]
windows(c, 4, axis=2)[..., ::-1] ** 2
np.diagonal(c, 1, 1, 2) * np.trace(x) + np.diag(x)
np.concatenate([x, y * x, v[None]]) * np.roll(v, 2)
np.pad(x, 2) * np.pad(y, 2, mode="edge") + np.pad(x, 2, mode="reflect") * np.pad(y, 2, mode="wrap")
np.tile(v, 2) * np.repeat(v, 2)
z = x * y; z[1:] += z[:-1] ** 2; z[0, ::2] = v[:3]; z[2] = 1; z
x *= y; x[1] = x[2] * v; x.T[0] += 1; x
z = x.copy(); z[z < 0] = 0; z.reshape(-1)[3:9] *= y.ravel()[:6]; z
c.sum((0, 2))[:, None] * c.mean(0) + c.var(1, keepdims=True) + c.std()
c.max(1) * x.min(0) + c.max((0, 1)) + np.nanmax(x)
c.prod((0, 2)) * x.prod(1) + v.prod()
np.sum(x * y, 1, where=y > 0) + np.linalg.norm(x, axis=1)
np.exp(x - x.max(1, keepdims=True)) / np.exp(x - x.max(1, keepdims=True)).sum(1, keepdims=True)
np.cumsum(c, 1) * np.cumsum(x).reshape(4, 5)
np.cumprod(c, 1) + np.cumprod(v) + np.cumprod(x[:1], 0)
np.maximum.accumulate(x, 1) * np.minimum.accumulate(y)
x[I] ** 2 * v[J, None] + x[I, J][:, None]
c[:, I] * c[..., J].sum() + c[:, I, J][..., None]
x[I[:6].reshape(2, 3)] * np.take_along_axis(x, np.argsort(y, 1), 1)[0] * v[y.argmax() % 5]
np.interp(x, np.arange(-2.0, 3.0) / 2 + v / 50, v)
np.add.at(y, I, x[I] * v); np.subtract.at(y, (I, J), v[J]); y * y
np.add.at(c, (slice(None), I), x[I]); c * c
np.maximum.at(y, I, c[0, I] * v[J, None]); np.minimum.at(v, J, x[I, J] * np.arange(1, 8)); y * v
y[I] = x[I] * v[J, None]; y[I, J] *= 2; y * y
np.put_along_axis(y, J[:4, None], x[:, :1] ** 2, 1); y
np.bincount(abs(J), x[I, J] ** 2, 6) * np.add.reduceat(v, [0, 2]).sum()
x[x > 0] ** 2 * v[0]
np.sqrt(x[x > 0]).sum() * np.log(y[y > 0]).mean() * v
c[c[:, 0, 0] > -1] @ v
x[x > 0] = np.sqrt(x[x > 0]); x
onepass.scan(lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1]), (1.0, 0.0), (x, y), 1)[1]
onepass.reduce(lambda a, b: a + b + a * b, 0.0, x, 0)
onepass.fold(lambda s, x: (np.tanh(s * x + 1), s * s + x), 0.5, x, 0)[1]
np.tanh(x @ y.T) @ x
c @ v + (v @ x.T) * (v @ v)
np.matmul(c[:, None], c.mT[:2]) + c[:2] @ x.T + x[:, :1] @ y[:1, :4] + (v @ c.mT)[0]
np.dot(c, c.mT)[..., 0] * x.dot(v)[:, None] + np.dot(v[0], v[:3])
np.tensordot(c, x) * np.tensordot(x, c, ([1, 0], [2, 1])) + np.inner(c, v)[:, 0] + np.vecdot(c, x)[:, 1]
np.einsum("bij,ij->bi", c, x) * np.einsum("...j,kj,k", c, y, v[:4]) + np.einsum("ii", x[:, :4])
np.einsum("ij,ij,k->ki", x, y[:1], v) + np.einsum("ij->ji", x)
z = np.sin(x); w = z @ v; z *= 2; z[0] = v; z * w[:, None]
np.array([v[0] * v[1], 2.0, x.sum()]) * np.sum(v[2] ** 2)
x * np.linalg.inv(np.eye(5) * 2)[0] * (np.argsort(y, 0) + int(v[0] * 3) + float(np.floor(v[1])))
x * y if x.sum() > 0 else x * v
np.add.at(y, I[:0], x[I[:0]]); y * np.vdot(x, y.T) + x[:0].sum() + x[:, :0] @ y[:0] + x.ravel()[:4, None] @ [[1.0] * 5]
""".strip().splitlines()


@pytest.mark.parametrize("source", PROGRAMS)
def test_program(source):
    function = program(source)
    assert_differentiates(function, X, Y, CUBE, V)
    with onepass.settings(backend="interpreter"):
        assert_differentiates_twice(lambda s: function(X * s[0], Y * s[1], CUBE * s[2], V * s[3]), 1 + V[:4] / 99)


def gradient_of_sum(function, *values):
    return onepass.grad(lambda x: np.sum(function(x)))(np.array(values, float)).tolist()


def test_ties_are_shared():
    def largest_in_bins(x):
        bins = x[:2].copy()
        np.maximum.at(bins, [0, 0, 1], x[2:])
        return bins

    assert gradient_of_sum(np.max, 1, 3, 3, 3, 3) == [0, 0.25, 0.25, 0.25, 0.25]
    assert gradient_of_sum(lambda x: np.maximum(x, 0), -1, 0, 1) == [0, 0.5, 1]
    assert gradient_of_sum(lambda x: np.clip(x, 0, 1), -1, 0, 0.5, 1, 2) == [0, 0.5, 1, 0.5, 0]
    assert gradient_of_sum(largest_in_bins, 2, 5, 2, 2, 1) == [1 / 3, 1, 1 / 3, 1 / 3, 0]


def test_products_and_powers_at_zero():
    assert gradient_of_sum(np.prod, 2, 0, 3) == [0, 6, 0]
    assert gradient_of_sum(np.prod, 0, 0, 3) == [0, 0, 0]
    assert gradient_of_sum(np.cumprod, 2, 0, 3) == [1, 8, 0]
    assert gradient_of_sum(lambda x: x ** np.arange(3.0), 0, 0, 0) == [0, 1, 0]
    assert gradient_of_sum(lambda x: 0.0**x, 1, 2) == [0, 0]


def test_a_discarded_nan_stays_discarded():
    assert gradient_of_sum(lambda x: np.where(x > 0, np.sqrt(x), 0), -1, 0, 4) == [0, 0, 0.25]
    assert gradient_of_sum(lambda x: np.log(x[x > 0]), -1, 0, 4) == [0, 0, 0.25]
    assert gradient_of_sum(lambda x: np.nansum(x * x), np.nan, 4) == [0, 8]


STEPS = [
    lambda xp, a, b: xp.tanh(a) * b,
    lambda xp, a, b: a / (1 + b * b),
    lambda xp, a, b: a.T - b[1],
    lambda xp, a, b: a @ b / 4,
    lambda xp, a, b: xp.where(a > b, xp.sin(a), b),
    lambda xp, a, b: a - xp.amax(b, 0) + a.sum(1)[:, None],
    lambda xp, a, b: xp.cumsum(a, 1) + xp.cumprod(xp.cos(b), 0),
    lambda xp, a, b: a[[2, 0, 2, 1]] + b[:, [1, 1, 3, 0]],
    lambda xp, a, b: xp.concatenate([a[::2], b.reshape(2, 8)[:, 3:7]]),
    lambda xp, a, b: xp.maximum(a, b.T / 3) * xp.cos(b).prod(0),
]


@pytest.mark.parametrize("seed", range(16))
def test_random_program_against_torch(seed, interpreted):
    choices = np.random.default_rng(seed).integers(1000, size=(8, 3)).tolist()

    def loss(xp, *values):
        values = list(values)
        for step, a, b in choices:
            values.append(STEPS[step % len(STEPS)](xp, values[-1 - a % 2], values[b % len(values)]))
        return xp.sin(values[-1] + values[-2]).sum()

    args = normal(4, 4, seed=seed), normal(4, 4, seed=seed + 100)
    tensors = [torch.tensor(x, requires_grad=True) for x in args]
    expected = torch.autograd.grad(loss(torch, *tensors), tensors, materialize_grads=True)
    np.testing.assert_allclose(onepass.grad(lambda a, b: loss(np, a, b), (0, 1))(*args), expected, 1e-9, 1e-12)
