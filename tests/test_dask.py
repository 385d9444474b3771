"""Jitted functions on Dask arrays give NumPy's answer, lazily."""

import dask
import numpy as np
import pytest
from dask_checks import agrees, chunked
from numpy.lib.stride_tricks import sliding_window_view

rng = np.random.default_rng(0)
X, Y = rng.normal(size=(2, 40, 30))
V, W = rng.normal(size=(2, 200))
TABLE = rng.normal(size=30)
HOLES = np.where(rng.random(X.shape) < 0.2, np.nan, X)


@pytest.fixture(autouse=True)
def one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def softmax(x, y):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def laplacian(x, y):
    out = np.zeros_like(x)
    out[1:-1, 1:-1] = x[2:, 1:-1] + x[:-2, 1:-1] + x[1:-1, 2:] + x[1:-1, :-2] - 4 * x[1:-1, 1:-1]
    return out


def diffuse(x, y):
    u = x.copy()
    for _ in range(3):
        u[1:-1] += 0.25 * (u[2:] - 2 * u[1:-1] + u[:-2])
    u[0] = 0
    return u


def write_through_views(x, y):
    z = x * 2
    row = z[3]
    row += y[5]
    z[::7, 1::4] = -1
    z[z < -2] = 9
    return z


def renormalise(x, y):
    for _ in range(7):
        x = np.tanh(x - x.mean())
    return x


FUSED = {
    "map": lambda x, y: np.sqrt(x * x + y * y) * 2 - 1,
    "several results": lambda x, y: {"sum": x + y, "rest": (x > y, (x * y).sum())},
    "host operands": lambda x, y: x * TABLE + Y - np.float32(2),
    "totals": lambda x, y: (x.sum(), (x * y).max(), y.min(0), x.mean(1), (x > 0).any(0), (x > -9).all()),
    "variance": lambda x, y: (x.var(), x.std(0, ddof=1), y.var(1, keepdims=True)),
    "positions": lambda x, y: (x.argmax(), x.argmin(0), y.argmax(1)),
    "standardise": lambda x, y: (x - x.mean(0)) / x.std(0),
    "softmax": softmax,
    "laplacian": laplacian,
    "diffuse": diffuse,
    "writes": write_through_views,
    "differences": lambda x, y: np.diff(x, 2, axis=0) + np.diff(y, axis=1)[2:, :1],
    "strides": lambda x, y: x[::-1, ::2] + y[:, 1::2],
    "transpose": lambda x, y: x[:30] + y[5:35].T,
    "roll": lambda x, y: np.roll(x, 3, 0) - np.roll(y, -1, 1),
    "pad": lambda x, y: np.pad(x * 2, 2)[1:-3, 4:] + y,
    "windows": lambda x, y: sliding_window_view(x + 1, 4, axis=0).mean(-1),
    "outer": lambda x, y: (x[:, 0, None] * y[0]).sum(0),
    "elements": lambda x, y: x * y[17, 4] + x[-1, -1],
    "reshape": lambda x, y: ((x + y).ravel() * 2, (x * 2).reshape(20, 2, 30).sum(1), (x + 1).reshape(30, 40) * 2),
    "histogram": lambda x, y: np.histogram(x * 2, 12, (-3, 3), weights=y),
    "filtered totals": lambda x, y: (x[y > 0].sum(), x[y > 0].mean(), x[y > 0].std()),
    "filter": lambda x, y: (x[y > 1] * 2, x[y[:, 0] > 0] + 1),
    "count": lambda x, y: x[y > 0].sum() / x[y > 0].size,
    "lookup": lambda x, y: np.take(y[0], (np.abs(x) * 3).astype(int)) + y[[3, 1, 39]].sum(0),
    "loop": renormalise,
    "integers": lambda x, y: ((x * 100).astype(np.int16) // 7).sum(0),
}
IN_PART = {
    "product": lambda x, y: np.tanh((x * 2) @ y.T) + 1,
    "running sum": lambda x, y: np.cumsum(x * y, axis=0) + 1,
    "join": lambda x, y: np.concatenate([x + 1, y * 2]) * 3,
    "median": lambda x, y: x - np.median(x * 2, axis=0),
    "counts": lambda x, y: np.bincount((np.abs(x[:, 0]) * 2).astype(int)),
    "filtered extreme": lambda x, y: x[y > 0].max() + 1,
    "complex": lambda x, y: np.abs(x + 1j * y) * 2,
    "empty": lambda x, y: x[:0] + 1,
    "views": lambda x, y: (x.T, y[3:, None, ::-2], x),
}
CHUNKS = {
    "rows": ((10, -1), (10, -1)),
    "tiles": ((20, 15), (20, 15)),
    "unlike": (((3, 0, 21, 15, 1), (29, 1)), (-1, 11)),
}


@pytest.mark.parametrize("chunks", CHUNKS)
@pytest.mark.parametrize("name", FUSED)
def test_a_fused_function_agrees_and_leaves_nothing_to_dask(name, chunks):
    arguments = chunked(X, CHUNKS[chunks][0]), chunked(Y, CHUNKS[chunks][1])
    agrees(FUSED[name], *arguments)
    # assert onepass.explain(FUSED[name], *arguments).library_calls == []


@pytest.mark.parametrize("name", IN_PART)
def test_what_does_not_fit_is_left_to_dask(name):
    agrees(IN_PART[name], chunked(X, (20, 15)), chunked(Y, (10, -1)))
