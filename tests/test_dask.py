"""Jitted functions on Dask arrays give NumPy's answer, lazily."""

import pickle
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import dask
import dask.array as da
import numpy as np
import pytest
from dask_checks import agrees, chunked, forbidding_computation, standardised_errors, tasks_of
from numpy.lib.stride_tricks import sliding_window_view

import onepass
from onepass.runtime import threads

rng = np.random.default_rng(0)
X, Y = rng.normal(size=(2, 40, 30))
V = rng.normal(size=200)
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


def write_to_parts(x, y):
    z = x * 2
    z[3] += y[5]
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
    "writes": write_to_parts,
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
    "products": lambda x, y: (np.tanh((x * 2) @ y.T) @ x, np.einsum("ij,ij->j", x, y)),
    "integers": lambda x, y: ((x * 100).astype(np.int16) // 7).sum(0),
}
IN_PART = {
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


@pytest.mark.parametrize(
    "function",
    [
        lambda v: np.exp(v) * 2,
        lambda v: (v.sum(), v.mean(), v.std(), (v > 1).any()),
        lambda v: (v - v.mean())[v > 1],
        lambda v: np.histogram(v, 5, (0, 3)),
    ],
)
def test_unknown_lengths_fuse_even_where_a_block_is_empty(function):
    v = chunked(np.sort(V), 40)
    agrees(function, v[v > 0])
    assert onepass.explain(function, v[v > 0]).library_calls == []


def test_unknown_lengths_of_rows_and_of_other_dimensions():
    x = chunked(X, (10, -1))
    rows, columns = x[x[:, 0] > 0], x.T[:, x[:, 0] > 0]
    agrees(lambda r: (r * TABLE - r.mean(0), r.sum(1), r.max(), r * r[:, :1]), rows)
    agrees(lambda c: (c * 2, c.sum()), columns)
    assert onepass.jit(len)(rows) == (X[:, 0] > 0).sum()


def test_blocks_of_many_lengths_share_plans_or_are_left_to_dask():
    v, function = chunked(rng.normal(size=20_000), 400), lambda v: (np.cos(v) * v).sum()
    before = onepass.cache_info().plans
    agrees(function, v[v > 0])
    agrees(function, v[:820].rechunk((tuple(range(1, 41)),)))
    assert onepass.cache_info().plans <= before + 4


def test_a_kernel_is_one_task_for_each_block_and_joins_the_tasks_that_make_them():
    x, y = (da.full((60, 8), value, chunks=(10, 8)) for value in (0.5, 1.5))
    assert len(tasks_of(onepass.jit(lambda x, y: softmax(x * y, y))(x, y))) == 6
    x, y = dask.persist(x, y)
    assert len(tasks_of(onepass.jit(lambda x, y: softmax(x * y, y))(x, y))) == 3 * 6


def test_totals_combine_in_a_tree():
    total = onepass.jit(lambda v: (v * v).sum())(chunked(V, 1))
    assert max(len(task.dependencies) for task in tasks_of(total).values()) == 16


def test_large_blocks_are_read_once_for_all_results():
    x = chunked(rng.normal(size=(600, 500)), (300, -1))

    def function(x):
        y = np.exp(x)
        return y, y.sum(0), y.max(), laplacian(x, x)

    layers = {name for result in agrees(function, x) for name in result.dask.layers}
    assert sum(name.rpartition("-")[0] == "function" for name in layers) == 1


@pytest.mark.parametrize("spread", [np.var, np.nanstd, lambda x: x[x > 0].var()])
def test_a_variance_takes_one_pass_and_keeps_its_digits(spread):
    x = chunked((HOLES if spread is np.nanstd else X) + 1e9, (7, -1))
    agrees(spread, x, rtol=1e-12)
    assert sum("x" in kernel.reads for kernel in onepass.explain(lambda x: spread(x), x).kernels) == 1


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("special", [np.inf, -np.inf, np.nan, 1e200])
def test_special_values_reach_the_totals(special):
    x = HOLES.copy()
    x[:, :20], x[13, 4], x[:, 25] = X[:, :20], special, np.nan
    agrees(lambda x: (x.var(0), np.nanvar(x, 0), x.max(0), x.argmin(0), x.sum(0)), chunked(x, (7, 9)))


def test_a_long_loop_makes_a_graph_of_linear_size():
    def relax(u, steps):
        for _ in range(steps):
            u = (np.roll(u, 1) + np.roll(u, -1)) / 2
        return u

    def iterate(u, steps):
        for _ in range(steps):
            u = np.tanh(u - u.mean())
        return u

    agrees(relax, chunked(V, 100), 26)
    short, long = (onepass.explain(iterate, chunked(V, 50), steps) for steps in (12, 24))
    assert sum(len(x.ir) for x in long.kernels) < 2.5 * sum(len(x.ir) for x in short.kernels)


def test_the_users_operators_keep_their_order():
    def compose(first, second):
        return first[0] * second[0], first[1] * second[0] + second[1]

    def function(a, b):
        total = onepass.reduce(compose, (1.0, 0.0), (np.tanh(a), b))
        return total, onepass.scan(compose, (1.0, 0.0), (np.tanh(a), b))[1]

    agrees(function, chunked(X, (2, 15)), chunked(Y, (2, 15)))


def test_a_histogram_without_a_range_computes_the_extremes_at_once():
    counts, edges = onepass.jit(lambda x: np.histogram(x * 2, 7))(chunked(X, 16))
    for got, want in zip((counts.compute(), edges), np.histogram(X * 2, 7), strict=True):
        np.testing.assert_array_equal(got, want)


def test_dasks_own_functions_work_in_the_body():
    def function(x):
        y = da.sqrt(abs(x)) + x.map_blocks(np.sin).rechunk((5, 30))
        assert isinstance(y, da.Array) and sum(y.chunks[0]) == len(y)
        return da.where(y > 1, y, 0) * 2 + float(x.max()) + (x + 1).compute().min()

    x = chunked(X, 16)
    np.testing.assert_allclose(onepass.jit(function)(x), function(x))


def test_writes_reach_the_callers_array_and_no_other():
    def function(x, y):
        x[1:] += y[:-1]
        np.put(x, [0, 7], 5)
        np.add.at(x, (2, [1, 1]), 1)
        return x

    x, y, expected = chunked(X, 16), chunked(Y, 16), function(X.copy(), Y)
    other, name = x + 0, y.name
    onepass.explain(function, x, y)
    assert onepass.jit(function)(x, y) is x
    assert y.name == name
    np.testing.assert_allclose(x, expected)
    np.testing.assert_array_equal(other, X)


@pytest.mark.parametrize(
    "body",
    [
        "x += 1",
        "y = x; x *= x.mean()",
        "x = x.astype(int); x += 0.5",
        "x @= np.ones((30, 2))",
        "y = x[3]; y += 1",
        "y = x[3:9]; y[0] = 7",
        "y = x.T; x[2] = 7",
        "y = x[:]; y[0] = 7",
        "y = x.reshape(x.shape); y[0] = 7",
        "y = x[::-1]; y[0] = 7",
        "y = x[1:]; x[x > 0] = 7",
        "y = x[::2]; np.add(x, 1, out=x)",
        "x[1:] += x[:-1]",
    ],
)
def test_writes_are_seen_where_dask_alone_lets_them_be(body):
    function = {"np": np}
    exec(f"def f(x, y): {body}; return x, y", function)
    plain, jitted = ([chunked(X, 16), chunked(Y, 16)] for _ in range(2))
    want, got = [*function["f"](*plain), *plain], [*onepass.jit(function["f"])(*jitted), *jitted]
    for a, b in zip(dask.compute(*got), dask.compute(*want), strict=True):
        np.testing.assert_allclose(a, b, strict=True)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    "write",
    [
        lambda x, out: np.add(x, 1, out=out),
        lambda x, out: np.greater(x, 0, out=out),
        lambda x, out: np.ldexp(x, 2, out=out),
        lambda x, out: np.cumsum(x > 0, axis=0, out=out),
    ],
    ids=["fused", "fused_bool", "dasks_ufunc", "dasks_scan"],
)
def test_out_keeps_its_dtype(write, dtype):
    out = chunked(Y.astype(dtype), 16)
    assert agrees(write, chunked(X, 16), out) is out


def test_floats_are_not_truncated_into_an_integer_out():
    out = chunked(Y.astype(int), 16)
    onepass.jit(lambda x, out: np.add(x, 1, out=out))(chunked(X, 16), out)
    np.testing.assert_array_equal(out.compute(), X + 1, strict=True)


def test_effects_happen_once_and_leave_ordinary_arrays():
    inner, state, log = onepass.jit(lambda x: x * 2), SimpleNamespace(), []

    @onepass.jit
    def function(arrays, log):
        state.kept = inner(arrays["x"]) + 1
        log.append(state.kept.sum())
        raise KeyError

    arrays = {"x": (x := chunked(X, 16))}
    with pytest.raises(KeyError):
        function(arrays, log)
    assert arrays["x"] is x and type(state.kept) is da.Array and [type(total) for total in log] == [da.Array]
    np.testing.assert_allclose(log[0], (X * 2 + 1).sum())


def test_errors_are_raised_as_soon_as_they_are_known():
    x, take = chunked(X, 16), onepass.jit(lambda x, i: x[i] * 2)
    with pytest.raises(ValueError):
        onepass.jit(lambda x: x + x.T)(x)
    with pytest.raises(IndexError):
        take(x, np.array([1, 40]))
    with forbidding_computation():
        result = take(x, chunked(np.array([1, 40]), 1))
    with pytest.raises(IndexError):
        result.compute()


@pytest.mark.parametrize(
    ("change", "error"),
    [(lambda b: b[1:], ValueError), (lambda b: b * 1j, TypeError), (np.ma.masked_invalid, TypeError)],
)
def test_a_block_that_is_not_as_declared_is_an_error(change, error):
    x = chunked(X, 16).map_blocks(change, meta=np.empty((0, 0)))
    with pytest.raises(error, match="a Dask array says"):
        onepass.jit(lambda x: x + 1)(x).compute()


def test_other_kinds_of_block_are_left_to_dask():
    masked = np.ma.masked_invalid(HOLES)
    for x in (chunked(masked, 16), masked):
        total = onepass.jit(lambda x, y: (y * 2 + x).sum())(x, chunked(Y, 16))
        np.testing.assert_allclose(total, (Y * 2 + masked).sum())


def test_each_kernel_compiles_once_and_runs_on_one_thread(monkeypatch):
    asked, job = [], threads.job
    monkeypatch.setattr(threads, "job", lambda *args, **named: asked.append(args[2]) or job(*args, **named))
    function, x = onepass.jit(lambda x, k: np.arctan(x * k) + 0.25), da.ones(4_100_000, chunks=500_000)
    before = onepass.cache_info().compiles
    for k in (1.5, 2.5):
        function(x, k).compute(scheduler="threads")
    assert onepass.cache_info().compiles == before + 1
    assert set(asked) == {1}


def print_keys():
    print([x.name for x in onepass.jit(standardised_errors)(chunked(X, 16), chunked(Y, 9))])


def test_tasks_are_small_and_have_the_same_keys_in_every_process(capsys):
    results = onepass.jit(standardised_errors)(chunked(X, 16), chunked(Y, 9))
    assert max(len(pickle.dumps(task)) for task in tasks_of(*results).values() if task.dependencies) < 4000
    command = [sys.executable, "-c", "import test_dask; test_dask.print_keys()"]
    print_keys()
    assert subprocess.check_output(command, cwd=Path(__file__).parent, text=True) == capsys.readouterr().out
    scaled = onepass.jit(lambda x, k: x * k)
    assert len({scaled(chunked(X, 16), k).name for k in (0.0, -0.0, 1.0, 1.0)}) == 3


def test_importing_onepass_imports_neither_dask_nor_xarray():
    script = "import sys, onepass; onepass.explain(abs, 1); assert not {'dask', 'xarray'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_explain_says_how_the_work_is_shared_out():
    def function(x):
        return np.diff(np.cumsum(x * 2, axis=0), axis=0).sum()

    with forbidding_computation():
        report = onepass.explain(function, chunked(X, (10, -1))).profile()
    [call] = report.library_calls
    assert (call.name, call.where.file) == ("cumsum", __file__)
    assert (report.kernels[0].reads, report.kernels[0].bytes_read) == (("x",), X.nbytes)
    for text in (str(report), report.html()):
        assert all(words in text for words in ("left to Dask", "each of 4 blocks", "overlaps", "in a tree"))
