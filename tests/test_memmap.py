"""A mapped file streams through kernels, and is never copied."""

import tracemalloc

import numpy as np
import pytest
from agreement import leaves

import onepass

SHAPE = (2200, 1000)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("maps")
    np.random.default_rng(0).normal(size=SHAPE).tofile(folder / "in")
    return np.memmap(folder / "in", float, "r", shape=SHAPE), np.memmap(folder / "out", float, "w+", shape=SHAPE)


def peak_bytes(function):
    """Of anonymous memory, since tracemalloc sees each array that NumPy or a kernel allocates, but no mapping."""
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def standardise(x, out):
    out[...] = (x - x.mean(0)) / x.std(0)
    out.flush()


def smooth(x, out):
    out[1:-1] = (x[2:] + x[:-2]) / 2
    out *= 3


def slabs(x, out):
    for start in range(0, len(x), 50):
        out[start : start + 50] = x[start : start + 50] * 2


STREAMED = {
    "total": lambda x, out: (x * x).sum(),
    "skipping": lambda x, out: (np.nanmean(x, 0), np.nanstd(x, 1), np.nansum(x, 0), np.nanmax(x, 1), np.nanmin(x)),
    "norm": lambda x, out: np.linalg.norm(x, axis=1),
    "filter": lambda x, out: (x[x > 0].mean(), x[x > 4]),
    "cast": lambda x, out: x.astype(np.int32).sum(0),
    "copies": lambda x, out: (np.round(x, 1) * np.roll(x, 1, 0) + np.zeros_like(x) + x.copy()).sum(1),
    "views": lambda x, out: (np.asarray(x).T[::2] * 2).sum(0) + (x.ravel() ** 2).max(),
    "differences": lambda x, out: np.diff(x).max(),
    "histogram": lambda x, out: np.histogram(x * 2, 10, (-3, 3)),
    "standardise": standardise,
    "smooth": smooth,
    "slabs": slabs,
}


@pytest.mark.parametrize("name", STREAMED)
def test_no_call_allocates_anything_like_the_file(files, name):
    (x, out), function = files, STREAMED[name]
    jitted, out[...] = onepass.jit(function), 1
    got, written, out[...] = jitted(x, out), np.array(out), 1
    for ours, theirs in zip(leaves(got), leaves(function(x, out)), strict=True):
        assert type(ours) is type(theirs)
        assert ours is theirs or np.allclose(ours, theirs)
    assert np.allclose(written, out)
    assert peak_bytes(lambda: [jitted(x, out) for _ in range(7)]) < x.nbytes / 10


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.astype(np.float32),
        lambda x: (x.copy()[1:].T, np.asarray(x), x.ravel(), x.argmax(0)),
        lambda x: np.sort(np.cumsum(x, 0)),
        lambda x: (isinstance(np.zeros_like(x), np.memmap), repr(np.round(x))),
        lambda x: np.copy(np.roll(x, 1)),
    ],
)
def test_a_result_has_the_type_that_numpy_gives(files, function):
    x = files[0][:4, :5]
    for ours, theirs in zip(leaves(onepass.jit(function, strict=True)(x)), leaves(function(x)), strict=True):
        assert type(ours) is type(theirs)
        np.testing.assert_array_equal(ours, theirs)


def test_a_lazy_array_reads_a_read_only_file_in_place(files):
    x, totals = files[0], []
    onepass.evaluate((onepass.lazy(x) * 2).sum(0))
    assert peak_bytes(lambda: totals.append(onepass.evaluate((onepass.lazy(x) * 2).sum(0)))) < x.nbytes / 10
    np.testing.assert_allclose(totals[0], (x * 2).sum(0))
    with pytest.raises(ValueError, match="read-only"):
        onepass.lazy(x)[0] = 1


def test_a_derivative_reads_a_file(files):
    x = files[0][:4, :5]
    np.testing.assert_allclose(onepass.grad(lambda x: (x.copy() ** 2).sum())(x), 2 * x)
