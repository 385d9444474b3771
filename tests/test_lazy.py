"""Lazy arrays without a decorator, against plain NumPy."""

import copy
import pickle
import subprocess
import sys
import tracemalloc
from collections import deque
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import onepass
from onepass import LazyArray, evaluate, lazy
from onepass.runtime import program


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape)


def assert_same(got, want):
    if isinstance(want, tuple | list):
        for pair in zip(got, want, strict=True):
            assert_same(*pair)
        return
    got = evaluate(got)
    assert type(got) is type(want)
    if isinstance(want, np.ndarray | np.generic):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if np.asarray(want).dtype.kind in "fc":
        np.testing.assert_allclose(got, want, rtol=1e-12, atol=1e-12)
    else:
        np.testing.assert_array_equal(got, want)


@pytest.fixture
def graphs(monkeypatch):
    """Every graph that is evaluated."""
    seen, prepare = [], program.prepare
    monkeypatch.setattr(
        program, "prepare", lambda graph, *rest: seen.append(len(graph.results)) or prepare(graph, *rest)
    )
    return seen


@pytest.mark.parametrize(
    "read",
    [np.asarray, repr, str, bool, float, int, list, np.from_dlpack, pickle.dumps, np.array2string, evaluate],
)
def test_nothing_is_computed_until_it_is_read(read, graphs):
    y = (np.exp(lazy(normal(30))) + 1).sum(keepdims=True)
    y = y[0] if read in (float, int) else y
    assert (y.dtype, y.size, graphs) == (np.float64, 1, [])
    read(y)
    assert len(graphs) == 1
    read(y)
    assert len(graphs) == 1


def test_values_are_evaluated_together(graphs):
    a = normal(20, 30)
    e = np.exp(lazy(a))
    assert_same(evaluate(e.sum(), e.T * 2, a, 3), (np.exp(a).sum(), np.exp(a).T * 2, a, 3))
    assert len(graphs) == 1
    assert evaluate(lazy(a).T + 1).flags.f_contiguous
    assert evaluate() == ()


def test_a_value_without_a_name_is_stored_once(graphs):
    evaluate(lazy(normal(30)) * 2 + 1)
    assert graphs == [1]


def test_real_arrays_and_lazy_values_never_change_each_other():
    a, b = normal(30), normal(30)
    x = lazy(a)
    y = x * b
    z, later = y + 1, (x * 3) + 1
    a[:] = b[:] = 0
    for result in (*evaluate(x, y, y), np.asarray(y)):
        result[:] = 0
    assert_same((x, y, z), (normal(30), normal(30) ** 2, normal(30) ** 2 + 1))
    parts = [x * 3]
    later = parts[0] + 1
    evaluate(parts.pop())[:] = 0
    assert_same(later, normal(30) * 3 + 1)
    x += 1
    assert not a.any()


def test_an_array_without_a_copy_is_a_read_only_view():
    x = lazy(normal(5)) * 2
    seen, before = np.asarray(x, copy=False), x + 0
    x[0] = 7
    assert seen[0] == 7
    assert not seen.flags.writeable
    assert_same(before, normal(5) * 2)
    x.__dlpack__(copy=False)


def views(x):
    before, row = x + 1, x[1]
    row *= 2
    x.T[0] = 5
    x.reshape(-1)[::5] += x[0, 1]
    x[x > 1] = 0
    return before, row, x


def library_views(x):
    before, diagonal, bits = x * 2, np.einsum("ii->i", x), x.view(np.int64)
    half = diagonal / 2
    diagonal[:] = 3
    x[1] += 1
    return before, half, diagonal, bits, x


def library_writes(x):
    before = x + 1
    x.sort()
    np.add.at(x, ([0, 0], [1, 1]), 1)
    middle = x + 1
    np.cumsum(x, 0, None, x)
    np.fill_diagonal(x, 0)
    x[[0, 2]] = 4
    return before, middle, x


def complex_parts(x):
    z = x + 1j
    real, doubled = z.real, z.real * 2
    z.imag = 4
    z *= 2
    real += 1
    return z, real, doubled


def real_destinations(x):
    out = np.zeros(x.shape)
    assert np.add(x, 1, out=out) is out
    out += x
    out[0] = x[1]
    return out


def self_indexing(x):
    order = np.argsort(x.ravel())
    order[:2] = 5
    return order[order], order


def scalars(x):
    total = first = x.sum()
    total += 1
    element = x[0, 0]
    x[0, 0] = 9
    return total, first, element, x[: (x > 100).sum() + 2], round(total, 2), f"{total:.3f}", {x.argmax(): 1}[0]


def records(x):
    table = x.copy().view([("a", "f8"), ("b", "f8")])
    column = table["a"] + 1
    table[0, 0]["a"] = 5
    return column, table["a"]


PROGRAMS = [
    views,
    library_views,
    library_writes,
    complex_parts,
    real_destinations,
    self_indexing,
    scalars,
    records,
    lambda x: np.linalg.eigh(x + x.T)[0],
    lambda x: np.apply_along_axis(sum, 0, x * 2),
    lambda x: np.concatenate(deque([x, x + 1])),
    lambda x: (x.astype(object) * 2, x.astype("U3"), x.astype(">f8") + 1, x.astype(int).astype("m8[s]") * 2),
    lambda x: (x[:0] + 1, x[x > 0], x[[3, -1]], np.shares_memory(x, x[1:]), 2**x, divmod(x, 2), x @ x),
    lambda x: (list(x[0]), [row * 2 for row in x], x.tolist(), len(x), x.strides, x.flat[3], 0 in x),
    lambda x: (pickle.loads(pickle.dumps(x + 1)), copy.copy(x), copy.deepcopy(x.sum())),
    lambda x: x + np.ma.masked_less(normal(4, 4), 0),
]


@pytest.mark.parametrize("function", PROGRAMS)
def test_programs_agree_with_numpy(function):
    assert_same(function(lazy(normal(4, 4)) * 1), function(normal(4, 4)))


def test_objects_keep_their_identity():
    x, item = lazy(np.empty(2, object)), [np.ones(2)]
    x[0] = item
    assert x[0] is item


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x + np.ones(3),
        lambda x: x & 1,
        lambda x: x.reshape(5),
        lambda x: x.sum(axis=2),
        lambda x: x[4],
        lambda x: x[(x[0] > -9) * 4],
        lambda x: x.astype(int) ** (x > -9).astype(int).__neg__(),
        lambda x: np.broadcast_to(x, (2, 4, 4)).fill(0),
        lambda x: x.astype(int).__iadd__(0.5),
        lambda x: bool(x),
        lambda x: np.linalg.inv(x * 0),
    ],
)
def test_errors_are_numpys_and_come_at_once(mistake):
    with pytest.raises(Exception) as want:
        mistake(normal(4, 4))
    x = lazy(normal(4, 4)) * 1
    with pytest.raises(want.type) as got:
        mistake(x)
    assert str(got.value) == str(want.value)
    assert_same(x + 1, normal(4, 4) + 1)


def test_errstate_is_obeyed():
    x = lazy(np.zeros(3))
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        1 / x


def test_subclasses_are_refused():
    with pytest.raises(TypeError, match="MaskedArray"):
        lazy(np.ma.zeros(3))


def test_another_librarys_array_can_hold_a_lazy_one():
    class Labelled(np.lib.mixins.NDArrayOperatorsMixin):
        def __array_ufunc__(self, ufunc, method, *inputs):
            return ufunc(*[2 if x is self else x for x in inputs])

    x = lazy(normal(3))
    assert type(x * Labelled()) is type(np.add(x, Labelled())) is LazyArray


def test_a_loop_that_never_reads_is_cut_into_equal_pieces(graphs):
    def loop(x, steps):
        for _ in range(steps):
            x = np.sqrt(x * 0.5 + 1) - 0.25
        return x

    x = loop(lazy(np.ones(50)), 300)
    compiles = onepass.cache_info().compiles
    x = loop(x, 3000)
    assert onepass.cache_info().compiles <= compiles + 1
    assert 10 < len(graphs) < 200
    assert_same(x, loop(np.ones(50), 3300))


def test_a_loops_history_is_evaluated_with_the_loop(graphs):
    def history(x):
        return [(x := x * 0.5 + 1).sum() for _ in range(400)]

    early = history(lazy(normal(50)))[:300]
    graphs.clear()
    assert_same(early, history(normal(50))[:300])
    assert len(graphs) < 10


def test_a_loop_does_not_keep_all_that_it_has_read():
    a = np.ones(1 << 19)
    total = lazy(a)
    tracemalloc.start()
    try:
        for _ in range(100):
            total = total + a
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 20 * a.nbytes
    assert_same(total, a * 101)


def test_a_changing_scalar_compiles_nothing():
    def descend(w, rates):
        for rate in rates:
            w = w - rate * (2 * w - 1)
            loss = float((w * w).sum())
        return w, loss

    rates = np.linspace(0.1, 0.2, 200).tolist()
    w, _ = descend(lazy(normal(50)), rates[:3])
    before = onepass.cache_info()
    assert_same(descend(w, rates[3:]), descend(normal(50), rates))
    assert onepass.cache_info() == before


def test_threads_share_lazy_arrays():
    shared = lazy(normal(100)) * 2

    def work(x, step):
        for _ in range(50):
            x = x * 0.5 + step
            float(x.sum())
        return x

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(work, [shared] * 8, range(8)))
    assert_same(results, [work(normal(100) * 2, step) for step in range(8)])


def test_a_value_outlives_its_settings():
    with onepass.settings(backend="interpreter"):
        y = lazy(normal(9)) * 2
        z = y + float(y.sum())
    assert_same(z, normal(9) * 2 + (normal(9) * 2).sum())


@pytest.mark.parametrize("strict", [False, True])
def test_jitted_functions_take_lazy_arguments(strict):
    @onepass.jit(strict=strict)
    def step(x, by):
        x[1:] += by
        return x * 2, x

    x = lazy(normal(9)) + 1
    doubled, same = step(x, by=lazy(1.0))
    assert type(doubled) is np.ndarray
    assert same is x
    assert_same((doubled, x), step.function(normal(9) + 1, 1.0))


@pytest.mark.parametrize("strict", [False, True])
def test_jitted_functions_see_the_present_value_of_a_lazy_global(strict):
    weights = lazy(normal(9)) * 2
    scale = onepass.jit(lambda x: x * weights, strict=strict)
    for offset in range(3):
        assert_same(scale(normal(9)), normal(9) * (normal(9) * 2 + offset))
        weights += 1


def test_the_namespace_gives_lazy_arrays(graphs):
    xp = lazy(1).__array_namespace__()
    assert xp is onepass.array_api
    y = xp.sum(xp.exp(xp.asarray(normal(3, 3)) + xp.ones(3, dtype=xp.float64)), axis=0)
    assert not graphs
    want = np.exp(normal(3, 3) + 1).sum(axis=0)
    results = y, xp.linalg.vector_norm(y), xp.fft.fft(y), xp.add(1, 2), xp.unique_counts(y).counts, xp.eye(2)
    assert {type(result) for result in results} == {LazyArray}
    assert_same(results, (want, np.linalg.norm(want), np.fft.fft(want), np.int64(3), np.ones(3, int), np.eye(2)))
    assert type(xp.lib.stride_tricks.sliding_window_view(y, 2)) is LazyArray
    if xp.__array_api_version__ >= "2023.12":
        assert xp.__array_namespace_info__().default_device() == y.device
    with pytest.raises(ValueError, match="cannot share"):
        xp.asarray(want, copy=False)


def test_the_namespace_is_imported_on_use():
    code = "import sys, onepass; assert 'onepass.array_api' not in sys.modules; onepass.array_api.linalg.solve"
    subprocess.run([sys.executable, "-c", code], check=True)
