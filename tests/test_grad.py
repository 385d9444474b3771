"""`grad`, `value_and_grad` and `vjp` as a user meets them: structures, composition, errors, and what is stored."""

from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest
import torch
from gradients import assert_differentiates, normal
from numpy.testing import assert_allclose, assert_array_equal

import onepass
from onepass import TraceError, grad, jit, value_and_grad, vjp

X, W = normal(6, 4), normal(4, 3, seed=1)


def layer(w, x):
    return np.tanh(x @ w).sum()


def slope(w, x):
    return x.T @ (1 - np.tanh(x @ w) ** 2)


class Point(NamedTuple):
    x: float
    y: np.ndarray


def test_structures_argnums_and_aux():
    def loss(label, params, point, *, scale):
        value = layer(params["layers"][0], X) * scale + point.x * point.y.sum()
        return value, {"label": label, "twice": 2 * point.y}

    params = {"layers": [W, None], "unused": (np.ones(2, np.float32), np.ones((0, 3)))}
    (value, aux), (point, found) = value_and_grad(loss, (-1, 1), has_aux=True)("a", params, Point(2.0, X), scale=3)
    assert_allclose(value, 3 * layer(W, X) + 2 * X.sum())
    assert aux["label"] == "a" and np.array_equal(aux["twice"], 2 * X)
    assert type(point) is Point and isinstance(point.x, float) and np.array_equal(point.y, np.full_like(X, 2))
    assert_allclose(found["layers"][0], 3 * slope(W, X))
    assert found["layers"][1] is None and found["unused"][1].shape == (0, 3)
    assert_array_equal(found["unused"][0], np.zeros(2, np.float32), strict=True)


def test_replays_and_follows_its_data():
    data = {"x": X}
    gradient = grad(lambda w, rate: layer(w, data["x"]) * rate, (0, 1))
    for step in range(6):
        if step == 2:
            traces = onepass.cache_info().traces
        data["x"] = x = normal(6, 4, seed=step)
        dw, rate = gradient(W + step, step + 0.5)
        assert_allclose(dw, slope(W + step, x) * (step + 0.5), atol=1e-12)
        assert_allclose(rate, layer(W + step, x))
    assert onepass.cache_info().traces == traces


def test_composes_with_jit():
    def falls_back(w, x):
        id(w)
        return grad(layer)(w, x)

    forms = [jit(grad(layer)), grad(jit(layer)), jit(lambda w, x: grad(lambda w: jit(layer)(w, x))(w), strict=True)]
    for form in [*forms, jit(falls_back)]:
        for _ in range(16):  # Long enough for a race with the plain function.
            assert_allclose(form(W, X), slope(W, X))
    assert not onepass.explain(grad(layer), W, X).library_calls
    assert_allclose(grad(layer)(onepass.lazy(W), X), slope(W, X))


def test_training_steps_update_in_place():
    @jit(strict=True)
    def train(w):
        for _ in range(12):
            w -= 0.1 * grad(layer)(w, X)

    found, expected = W.copy(), W.copy()
    for _ in range(2):
        train(found)
    for _ in range(24):
        expected -= 0.1 * slope(expected, X)
    assert_allclose(found, expected)


def test_derivatives_of_derivatives():
    assert_allclose(grad(grad(grad(np.sin)))(0.3), -np.cos(0.3))
    assert grad(lambda x: x * grad(lambda y: x + y)(x))(3.0) == 1
    assert grad(lambda x: grad(lambda y: x * y * y)(x * x))(3.0) == 54
    assert grad(grad(lambda x: np.prod(np.stack([x, x, 1 + x]))))(0.0) == 2
    assert_allclose(grad(lambda g: vjp(np.exp, X)[1](g)[0].sum())(X), np.exp(X))


def test_results_have_memory_of_their_own():
    (a, b), same = grad(lambda a, b: (layer(a + b, X), a), (0, 1), has_aux=True)(W, W)
    assert_allclose(a, slope(2 * W, X))
    assert not np.shares_memory(a, b) and not np.shares_memory(same, W)
    y, pullback = vjp(lambda x: x, X)
    assert not np.shares_memory(y, X) and not np.shares_memory(pullback(X)[0], X)


def test_a_pullback_remembers_its_call():
    rng, x, w = np.random.default_rng(0), X.copy(), np.asfortranarray(W)[::-1]

    def function(x):
        mask = rng.random((6, 3)) < 0.5
        return {"y": np.exp(x @ w) * mask, "n": x.argmax()}, mask

    expected = w.T.copy()
    result, pullback, mask = vjp(function, x, has_aux=True)
    y = result["y"].copy()
    x[:] = w[:] = result["y"][:] = mask[:] = 0
    for seed in range(3):
        g = normal(6, 3, seed=seed)
        (found,) = pullback({"n": 0, "y": g})
        assert_allclose(found, (g * y) @ expected)
        found[:] = 0
    assert_allclose(jit(lambda g: pullback({"y": g, "n": 0})[0])(g), (g * y) @ expected)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32])
def test_narrow_floats(dtype):
    x, index = X.astype(dtype), np.array([0, 0, 5])
    found = grad(lambda x: (np.exp(x)[index] * x[0]).astype(np.float32).sum())(x)
    assert found.dtype == dtype
    expected = grad(lambda x: (np.exp(x)[index] * x[0]).sum())(x.astype(float))
    assert_allclose(found.astype(float), expected, rtol=0.03, atol=0.03)


def test_a_long_loop_has_few_plans():
    def diffuse(u, rate):
        u = u.copy()
        for _ in range(150):
            u[1:-1] += np.tanh(rate * (u[2:] - 2 * u[1:-1] + u[:-2]))
        return u

    plans = onepass.cache_info().plans
    assert_differentiates(diffuse, normal(12), np.array(0.05))
    assert onepass.cache_info().plans - plans < 12


def sorts(x):
    y = np.sort(x * 2)
    return y.sum()


def sorts_in_place(x):
    x.sort()
    return x[0, 0]


def reads(x):
    return x.sum() * float(x[0, 0])


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (sorts, TraceError, rf"test_grad.py:{sorts.__code__.co_firstlineno + 1}: sort is a library call"),
        (sorts_in_place, TraceError, "sort is a library call"),
        (reads, TraceError, rf"test_grad.py:{reads.__code__.co_firstlineno + 1}: Python reads"),
        (lambda x: x[0, 0].item() * x.sum(), TraceError, "Python reads"),
        (lambda x: np.linalg.det(x.T @ x), TraceError, "det is a library call"),
        (lambda x: abs(np.convolve(x[0] * 1j, W[0])).sum(), TraceError, "convolve is a library call"),
        (lambda x: np.random.default_rng(0).normal(x).sum(), TraceError, "normal is a library call"),
        (lambda x: np.random.default_rng(0).normal(x[0, 0]) * x.sum(), TraceError, "normal draws"),
        (lambda x: x.astype("g").sum().astype(float), TraceError, "derivative would be lost"),
        (lambda x: (np.multiply.at(x, [0], x[1:2] + 1), x.sum())[1], TraceError, "scatter by multiply"),
        (lambda x: x.sum() * id(x), TraceError, "it calls id"),
        (lambda x: x, TypeError, r"scalar, not an array of shape \(6, 4\)"),
        (lambda x: (x.sum(), x), TypeError, "has_aux=True"),
        (lambda x: x.argmax(), TypeError, "dtype int64"),
        (lambda x: x[np.array([6])].sum(), IndexError, "index 6 is out of bounds"),
        (lambda x: (x @ x).sum(), ValueError, "mismatch"),
    ],
)
def test_errors_name_their_cause(function, error, message):
    for form in (grad(function), jit(grad(function))):
        with pytest.raises(error, match=message):
            form(X)


def test_bad_arguments():
    for argument, message in [(3, "dtype int64"), ({"w": [W > 0]}, r"argument 0\['w'\]\[0\] has"), ("a", "is a str")]:
        with pytest.raises(TypeError, match=message):
            grad(np.sum)(argument)
    for options, message in [
        ({"argnums": 1}, "1 positional"),
        ({"argnums": (0, -1)}, "twice"),
        ({"has_aux": 1}, "pair"),
    ]:
        with pytest.raises(TypeError, match=message):
            grad(np.sum, **options)(X)
    _, pullback = vjp(np.exp, X)
    with pytest.raises(TypeError, match=r"has shape \(4, 3\), but the result has \(6, 4\)"):
        pullback(W)
    with pytest.raises(TypeError, match="structure"):
        pullback((X, X))


NODES, EDGES, HEADS, FEATURES = 100, 20_000, 2, 8
SRC, DST = np.random.default_rng(0).integers(NODES, size=(2, EDGES))


def attend(h, left, right, src, dst):
    score = left[src] + right[dst]
    score = np.where(score > 0, score, 0.2 * score)
    top, total, out = np.full_like(left, -np.inf), np.zeros_like(left), np.zeros_like(h)
    np.maximum.at(top, dst, score)
    weight = np.exp(score - top[dst])
    np.add.at(total, dst, weight)
    messages = h[src] * (weight / total[dst])[:, :, None]
    np.add.at(out, dst, messages)
    return out, messages  # They are still at hand when the next product runs.


def attend_in_torch(h, left, right, src, dst):
    weight = torch.nn.functional.leaky_relu(left[src] + right[dst], 0.2).exp()
    weight = weight / torch.zeros_like(left).index_add(0, dst, weight)[dst]
    return torch.zeros_like(h).index_add(0, dst, h[src] * weight[:, :, None]), None


def attention_network(layers, x, src, dst, xp=np, attend=attend):
    for w, a in layers:
        h = (x @ w).reshape(NODES, HEADS, FEATURES)
        out, _messages = attend(h, (h * a[0]).sum(-1), (h * a[1]).sum(-1), src, dst)
        x = xp.tanh(out).reshape(NODES, -1)
    return (x * x).sum()


def test_graph_attention_stores_no_edge_features():
    width = HEADS * FEATURES
    layers = [[normal(width, width, seed=seed) / 3, normal(2, HEADS, FEATURES, seed=seed)] for seed in range(2)]
    args = normal(NODES, width), SRC, DST
    tensors = [[torch.tensor(x, requires_grad=True) for x in pair] for pair in layers]
    attention_network(tensors, *map(torch.tensor, args), torch, attend_in_torch).backward()
    for found, expected in zip(grad(attention_network)(layers, *args), tensors, strict=True):
        for gradient, tensor in zip(found, expected, strict=True):
            assert_allclose(gradient, tensor.grad, rtol=1e-8, atol=1e-10)
    recording = onepass.frontend.record(value_and_grad(attention_network), (layers, *args), {})
    graphs = [step.graph for step in recording.steps if isinstance(step, onepass.frontend.Evaluation)]
    assert max(result.value.size for graph in graphs for result in graph.results) <= NODES * width


def test_message_passing_plans_no_edge_features():
    def loss(w, x, norm, src, dst):
        for _ in range(2):
            h, x = x @ w, np.zeros_like(x)
            messages = h[src] * (norm[src] * norm[dst])[:, None]
            np.add.at(x, dst, messages)
            np.maximum.at(x, src, messages)
        return np.tanh(x).sum()

    report = onepass.explain(grad(loss, (0, 1, 2)), normal(32, 32), normal(NODES, 32), normal(NODES), SRC, DST)
    assert report.fallback is None and report.temporary_bytes < EDGES * 32 * 8 / 4
