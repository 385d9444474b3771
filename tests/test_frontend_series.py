"""Programs that mix features, over a series of calls whose numbers and data change. All state must follow NumPy's."""

import contextlib
import io
import math
import types

import numpy as np
import pytest
from agreement import assert_same, leaves, outcome, sample

import onepass

FLOATS = [0.5, 2.0, 0.25, -0.0, 0.0, -3.0, float("nan"), np.inf, 2.0, 2.0, 0.5, 0.5, 0.5, 1, 0.5, 0.5]
INTEGERS = [1, 2, 3, 0, -1, 5, 300, 2, 2, 2, 4, 4, 4, 4, -200, 4]
PROGRAMS = []


def case(function):
    PROGRAMS.append(function)
    return function


@case
def branch_after_cuts(x, a, n, s):
    for k in range(14):
        x[k] = x[k - 1] * a
        x[::-1][k] += 1
    if x.sum() > 200:
        print("big", x[0], a)
        x += s.rng.random(40)
    return x[x > a]


@case
def loop_after_a_draw(x, a, n, s):
    x[:3] = s.rng.normal(size=3)
    print(a, x[:2])
    while x.max() < 30:
        x[1:] += abs(x[:-1]) * 0.5 + 1
        s.n += 1
    s.log.append(x[x > n].sum())
    return x[n]


@case
def filter_outlives_its_source(x, a, n, s):
    y = x[x > a]
    x[:] = 0
    y += n
    z = y.copy()
    y *= 2
    print(y[:2])
    return y, z, y[::2]


@case
def views_of_private_updates(x, a, n, s):
    y = x * 1
    v = y[2:9]
    c = np.sort(y)
    t = y + 1
    for k in range(20):
        y[k] = y[k + 1] + c[k]
        v[k % 7] += a
    w = np.einsum("i->i", t)
    return y, v, t, w, c


@case
def filters_in_a_loop(x, a, n, s):
    out = []
    for k in range(12):
        m = x > k * a
        out.append(x[m])
        x[m] -= 1
    return out


@case
def narrow_integers(x, a, n, s):
    i = x.astype("i1")
    return i + n, i * n if n < 100 else i, i > n, i // n, i / n, np.minimum(i, n)


@case
def assigned_integers(x, a, n, s):
    i = x.astype("u1")
    i[0] = n
    i[1:3] = a
    return i, i - a, np.where(i > 3, i, n), i**2 * n


@case
def sizes_from_numbers(x, a, n, s):
    return x[:n].sum(), x[n:] * a, np.roll(x, n), x.reshape(-1, 2)[:, n % 2], np.zeros(abs(n)) + a


@case
def signed_zeros(x, a, n, s):
    z = x * 0 * a
    return (
        1 / (z + a),
        np.copysign(x, a),
        np.maximum(z, a),
        np.minimum(a, z),
        math.copysign(1, a),
        x % a,
        a % x,
        1 / np.float32(a),
    )


@case
def failed_assumption(x, a, n, s):
    b = np.bincount(x.astype(int) + n, minlength=12)
    s.n += 1
    print(s.n)
    x += s.rng.integers(0, 2, 40)
    return b


@case
def late_index_error(x, a, n, s):
    x[0] = 5
    s.n += 1
    print("in")
    r = s.rng.random(3)
    y = x[(x * 0).astype(int) + n * 9]
    x[1] = 7
    return y + r[0]


@case
def computed_index(x, a, n, s):
    k = int(x.argmax())
    x[k] = a
    s.d[k] = x[:k]
    s.u = x[k:]
    s.u += 1
    return s.u, len(x[x > 4])


@case
def swapped_state(x, a, n, s):
    s.u, old = s.u * a + x[: len(s.u)], s.u
    old += 1
    return old, s.u


@case
def scalar_iteration(x, a, n, s):
    t = a
    for _ in range(n % 7):
        t = t * t - a if t < 1 else t / 2
        x *= t
    return t, type(t), t is a


@case
def library_result_written(x, a, n, s):
    y = np.unique(x)
    y[0] = a
    y[y > 5] += n
    x[: len(y)] = y
    return y


@case
def edges_written(x, a, n, s):
    h, e = np.histogram(x, 5, (0, abs(n) + 1))
    e *= a
    h[0] += 1
    return h, e


@case
def repeated_filter(x, a, n, s):
    y = x[x > 3]
    for _ in range(15):
        y = y[y > y.mean() - 3] * 1.0625 + a
    return y


@case
def mask_changed_later(x, a, n, s):
    m = x > 4
    y = x[m]
    m[:5] = True
    x[m] = a
    return y.sum(), y, x[m]


@case
def complex_views(x, a, n, s):
    z = x + 1j * a
    z[3:6] *= n
    w = z.real
    w += 1
    s.u = w[:4]
    return z


@case
def sorted_in_place(x, a, n, s):
    y = np.cumsum(x)
    y2 = y
    y[y > 50] = a
    np.add.at(y, [1, 1, n % 40], a)
    y.sort()
    q = y[::-1]
    q[0] = n
    return y2, q


@case
def validation(x, a, n, s):
    if x.min() <= n:
        raise ValueError("too small")
    x -= a
    return f"{x[0]:.2f} {a}"


@case
def own_generator(x, a, n, s):
    r = np.random.default_rng(abs(n))
    y = r.normal(a if a == a else 0, 1, 40)
    s.u = y[:4]
    return y + x


@case
def counter(x, a, n, s):
    s.n += 1
    if s.n % 2:
        x[::2] = a
    else:
        x[1::2] = s.n
    return x.astype("f4") * s.n**9, np.float32(a) * x.sum() > a


@case
def float_ranges(x, a, n, s):
    y = np.zeros(40, "f4")
    y[n % 40] = a
    y[y == 0] = n
    y[:2] = n**30
    f = y.astype("f2")
    f[0] = a
    return y, f, x.astype("f4") < a, x.astype("i8") * 2**53 < float(n)


@case
def scatters_in_a_loop(x, a, n, s):
    big = np.zeros(50000)
    i = x.astype(int)
    old = big[:5]
    c = big.copy()
    for k in range(12):
        big[i + k] += a
        prev = big[3]
        np.add.at(big, i, 1)
        c = c + big
    return big, old, prev, c


@case
def python_numbers(x, a, n, s):
    d = {a: 1, n: 2}
    return (
        sorted([a, n, 2], key=abs),
        max(a, n),
        d.get(2),
        round(a * 0 + 1.5),
        [n] * 2,
        a and n,
        -n // 2,
        abs(a),
        divmod(n, 3),
        n / 3,
    )


@case
def growing_history(x, a, n, s):
    s.log.append(a)
    s.d[len(s.log)] = s.log[-2:]
    return x * sum(s.log) / len(s.log)


@case
def filters_written_back(x, a, n, s):
    x[x > 5] = x[x > 5] * a
    y = x[x < 3]
    y2 = np.concatenate([y, y])
    x[: len(y)] = y[::-1]
    return y2.mean(), np.nonzero(x > a)


@case
def gradient(x, a, n, s):
    g = onepass.grad(lambda v: (v[v > a] ** 2).sum() * n)(x)
    x -= g
    return g


@case
def user_operators(x, a, n, s):
    c = onepass.scan(lambda p, q: p + q, 0.0, x * a)
    t = onepass.fold(lambda st, v: (st * a + v, st), np.float64(n), x)
    return c[-1] > 0, t


def observed(function, x, a, n, state):
    with contextlib.redirect_stdout(io.StringIO()) as text:
        result = outcome(function, (x, a, n, state))
    found = leaves([result, x, text.getvalue(), vars(state) | {"rng": state.rng.bit_generator.state}])
    floats = [leaf for leaf in found if isinstance(leaf, np.ndarray) and leaf.dtype.kind == "f"]
    signs = [np.signbit(array[~np.isnan(array)]) for array in floats]
    return [repr(leaf) if type(leaf) is float else leaf for leaf in found], signs


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize("function", PROGRAMS)
def test_a_series_of_calls(function, strict):
    jitted = onepass.jit(function, strict=strict)
    ours, theirs = (
        types.SimpleNamespace(n=0, log=[], d={}, u=np.ones(4), rng=np.random.default_rng(0)) for _ in range(2)
    )
    for call, numbers in enumerate(zip(FLOATS, INTEGERS, strict=True)):
        got = observed(jitted, sample(40, seed=call // 3), *numbers, ours)
        assert_same(got, observed(function, sample(40, seed=call // 3), *numbers, theirs), 64)
