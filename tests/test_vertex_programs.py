"""`Graph` and `vertex_program`, against a Python loop over the vertices, and the examples that use them."""

import gc
import pickle
import runpy
from pathlib import Path
from types import SimpleNamespace

import networkx as nx
import numpy as np
import pytest
import scipy.sparse
from fusing import assert_agree

import onepass
from onepass import Graph, vertex_program
from onepass.runtime import contents

EXAMPLES = Path(__file__).parent.parent / "examples"
SCALE = np.float64(0.5)


def random_graph(vertices=211, edges=4201, seed=0):
    """It has loops and duplicates. The last vertex has no in-edges, and the first no out-edges."""
    rng = np.random.default_rng(seed)
    return Graph(rng.integers(1, vertices, edges), rng.integers(0, vertices - 1, edges), vertices)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape)


def rows(features, number):
    return {name: array[number] for name, array in features.items()}


def looped(graph, message, nodes, edges=None, aggregate=np.sum, toward="dst"):
    """`message(src, dst, edge)` for one edge at a time, and then `aggregate` for one vertex at a time."""
    messages = [
        message(*(SimpleNamespace(**x) for x in (rows(nodes, a), rows(nodes, b), rows(edges or {}, number))))
        for number, (a, b) in enumerate(zip(graph.src, graph.dst, strict=True))
    ]
    if aggregate is None:
        return np.array(messages)
    nothing = np.zeros_like(aggregate(messages[:1], axis=0))
    own = ([messages[n] for n in np.flatnonzero(getattr(graph, toward) == v)] for v in range(graph.num_nodes))
    return np.array([aggregate(found, axis=0) if found else nothing for found in own])


def each_way(function, *args, **kwargs):
    """The answer, once it is known to be the same traced, replayed and in plain NumPy."""
    program = vertex_program(function, strict=True)
    plain = program.function(*args, **kwargs)
    for _ in range(2):
        assert_agree(program(*args, **kwargs), plain)
    return plain


def leaky_relu(x):
    return np.where(x > 0, x, 0.2 * x)


def attend(v):
    e = v.in_edges
    score = leaky_relu(e.src.left + v.right)
    weight = np.exp(score - e.max(score))
    return e.sum((weight / e.sum(weight))[..., None] * e.src.h)


gat = vertex_program(attend, strict=True)


@vertex_program(strict=True)
def spread(v):
    return v.in_edges.sum(v.in_edges.src.h)


def attention_features(count):
    return {"h": normal(count, 4, 9), "left": normal(count, 4), "right": normal(count, 4, seed=1)}


def looped_attention(graph, h, left, right):
    out = np.zeros_like(h)
    for v in range(graph.num_nodes):
        if len(neighbours := graph.src[graph.dst == v]):
            weight = np.exp(leaky_relu(left[neighbours] + right[v]))
            out[v] = ((weight / weight.sum(0))[..., None] * h[neighbours]).sum(0)
    return out


def test_attention_is_one_kernel_and_replays():
    graph, nodes = random_graph(), attention_features(211)
    assert_agree(each_way(attend, graph, nodes=nodes), looped_attention(graph, **nodes))
    report = onepass.explain(gat, graph, nodes=nodes)
    assert (len(report.kernels), len(report.library_calls), report.temporary_bytes) == (1, 0, 0), report
    assert {line.file for line in report.kernels[0].lines} == {__file__}
    gat(graph, nodes=nodes)
    before, other = onepass.cache_info(), random_graph(seed=1)
    assert_agree(gat(other, nodes=nodes), looped_attention(other, **nodes))
    assert onepass.cache_info() == before


def test_a_program_fuses_with_the_function_around_it():
    graph, nodes, bias = random_graph(), attention_features(211), normal(9)

    def layer(nodes):
        return np.maximum(gat(graph, nodes=nodes) + bias, 0)

    assert len(onepass.explain(layer, nodes).kernels) == 1
    assert_agree(onepass.jit(layer, strict=True)(nodes), np.maximum(looped_attention(graph, **nodes) + bias, 0))


@pytest.mark.parametrize("toward", ["src", "dst"])
@pytest.mark.parametrize("dtype", [np.float32, np.int8, bool])
def test_each_aggregation_in_each_direction(toward, dtype):
    graph, names = random_graph(70, 4100), ["sum", "max", "min", "mean"]
    nodes, edges = {"h": (3 * normal(70, 9)).astype(dtype)}, {"w": (2 * normal(4100)).astype(dtype)}

    def program(v):
        e = v.in_edges if toward == "dst" else v.out_edges
        return [getattr(e, name)(e.src.h * e.w + e.dst.h) for name in names]

    wanted = [looped(graph, lambda a, b, e: a.h * e.w + b.h, nodes, edges, getattr(np, n), toward) for n in names]
    assert_agree(each_way(program, graph, nodes=nodes, edges=edges), wanted)


EXPRESSIONS = [
    "a.s * b.x, a.x + b.m, w * a.s, 1 - e.s, np.float64(2) * a.x, SCALE ** e.s, -abs(a.x), np.clip(a.m, b.s, 1)",
    "a.m.sum(), (a.m * b.x).mean(0), a.m.max(-1, keepdims=True), np.sum(e.s), np.add.reduce(a.m), a.m.argmax()",
    "np.linalg.norm(a.x - b.x), np.linalg.norm(a.m, 1, axis=0), a.m.cumsum(), np.sort(a.m, 0), np.roll(a.m, 1)",
    "a.m[0], a.m[:, ::-1], a.x[None], a.s[..., None], a.m[[1, 0], 1:], a.m[None][0, :, [2, 0]], a.m[:, w[0] > 0]",
    "a.m[e.k], a.m[..., b.k], a.m[e.k, a.k], np.take(a.m, e.k, axis=1), np.take(a.m, b.k), a.m.take([0, 4])",
    "a.m.T, a.m.reshape(-1, 2), a.m.ravel(), a.x[None].squeeze(), np.expand_dims(a.m, -1), np.broadcast_to(a.s, 2)",
    "np.concatenate([a.x, b.x, w[0]]), np.stack([a.s, e.s, 1.0]), np.hstack([a.x, e.s]), *np.split(a.m, 2), *a.x",
    "a.x @ w, w @ a.x, a.m @ w, w @ a.m.T, a.x @ b.x, w[0] @ a.x, a.m @ b.x, a.x @ b.m.T, a.m @ b.m.T, a.x @ w[None]",
    "np.dot(a.m, w[0]), np.outer(a.x, b.m), np.einsum('ij,j', a.m, b.x), np.einsum('...j,jk->...k', a.m, w)",
    "np.einsum('ij,ij->j', a.m, b.m), np.einsum('ij,ij->ji', a.m, b.m), np.vecdot(a.m, b.x), a.m.clip(min=0)",
    "a.x.astype(np.float32), np.full_like(a.m, e.s), a.x / (a.x.shape[-1] * len(a.m) * np.ndim(a.m)), a.k == b.k",
]


@pytest.mark.parametrize("source", EXPRESSIONS)
def test_code_for_one_edge_means_what_it_does_in_numpy(source):
    """There are as many vertices as features, so that mistaking one axis for another would not raise."""
    graph, w = Graph([0, 1, 2, 2, 1], [1, 1, 0, 1, 0], 3), normal(3, 3)
    nodes = {"s": normal(3), "x": normal(3, 3, seed=1), "m": normal(3, 2, 3), "k": np.array([1, 0, 1])}
    edges = {"s": normal(5), "k": np.array([0, 1, 1, 0, 0])}
    formula = eval(f"lambda a, b, e, w: ({source})")
    found = each_way(
        lambda v, w: formula(v.in_edges.src, v.in_edges.dst, v.in_edges, w), graph, w, nodes=nodes, edges=edges
    )
    for number, got in enumerate(found):
        assert_agree(got, looped(graph, lambda *ends, n=number: formula(*ends, w)[n], nodes, edges, None))


def test_a_product_at_one_end_is_done_for_each_vertex():
    graph, nodes, w = random_graph(), {"h": normal(211, 16)}, normal(16, 8)

    def program(v, w):
        e = v.in_edges
        return e.sum(np.tanh(e.src.h @ w + e.dst.h @ w)) + v.h @ w

    report = onepass.explain(vertex_program(program), graph, w=w, nodes=nodes)
    assert report.temporary_bytes <= 3 * 211 * 8 * 8, report
    wanted = looped(graph, lambda a, b, _: np.tanh(a.h @ w + b.h @ w), nodes) + nodes["h"] @ w
    assert_agree(each_way(program, graph, w=w, nodes=nodes), wanted)


def test_a_shared_table_has_a_row_for_each_kind_of_edge():
    graph, nodes, edges, w = random_graph(9, 30), {"h": normal(9, 3)}, {"kind": np.arange(30) % 4}, normal(4, 3, 2)

    def program(v):
        e = v.in_edges
        return e.sum(e.src.h @ e.kind.lookup(w))

    wanted = looped(graph, lambda a, _, e: a.h @ w[e.kind], nodes, edges)
    assert_agree(each_way(program, graph, nodes=nodes, edges=edges), wanted)


def test_results_for_vertices_and_edges_together():
    graph, x = Graph([0, 0, 2, 2], [1, 1, 2, 0], 4), np.array([1.0, 2, -np.inf, 8])

    def program(v):
        into, out = v.in_edges, v.out_edges
        extremes = into.max(into.src.x), into.min(into.src.x, empty=v.x), into.mean(into.src.id, np.nan)
        return into.dst.x, out.sum(1), out.dst.in_degree + into.sum(v.id), 7, *extremes

    wanted = [x[graph.dst], [2, 0, 2, 0], [2, 2, 3, 3], [7] * 4, [-np.inf, 1, -np.inf, 0], [-np.inf, 1, -np.inf, 8]]
    assert_agree(each_way(program, graph, nodes={"x": x}), [*map(np.array, wanted), np.array([2, 0, 2, np.nan])])


def test_a_method_and_a_shared_number_that_changes():
    class Layer:
        @vertex_program(strict=True)
        def __call__(self, v, gain):
            return gain * v.in_edges.sum(v.in_edges.src.h * self.gain)

    graph, layer, nodes = random_graph(9, 20), Layer(), {"h": normal(9, 2)}
    traces = onepass.cache_info().traces
    for layer.gain in (0.5, 1.5, 2.5, 3.5):
        wanted = looped(graph, lambda a, *_: a.h, nodes) * layer.gain * (layer.gain + 1)
        assert_agree(layer(graph, layer.gain + 1, nodes=nodes), wanted)
    assert onepass.cache_info().traces == traces + 2


def test_a_bipartite_graph():
    rng = np.random.default_rng(0)
    matrix = scipy.sparse.coo_array(rng.random((90, 130)) * (rng.random((90, 130)) < 0.4))
    graph, dense, users, items = Graph.from_scipy(matrix), matrix.toarray(), normal(90, 8), normal(130, 8)
    given = {"nodes": {"h": (users, items), "bias": items[:, 0]}, "edges": {"w": matrix.data}}

    def forward(v):
        return v.h + v.bias + v.in_edges.sum(v.in_edges.w * v.in_edges.src.h)

    def backward(v):
        return v.out_edges.sum(v.out_edges.w * v.out_edges.dst.h) + v.h

    assert_agree(each_way(forward, graph, **given), items + items[:, :1] + dense.T @ users)
    assert_agree(each_way(backward, graph, **given), users + dense @ items)
    with pytest.raises(ValueError, match="in-edges or out-edges, but not both"):
        vertex_program(lambda v: (v.in_edges, v.out_edges))(graph)
    with pytest.raises(ValueError, match=r"'bias' has shape \(130,\), but the graph has 90 sources"):
        vertex_program(lambda v: v.in_edges.src.bias)(graph, **given)


@pytest.mark.parametrize(("vertices", "src"), [(0, []), (3, []), (1, [0]), (2, [1, 1])])
def test_graphs_with_next_to_nothing(vertices, src):
    graph, nodes = Graph(src, src, vertices), attention_features(vertices)
    assert_agree(each_way(attend, graph, nodes=nodes), looped_attention(graph, **nodes))
    assert_agree(each_way(lambda v: 2 * v.out_edges.dst.h.reshape(-1), graph, nodes=nodes).shape, (len(src), 36))
    gradient = onepass.grad(lambda h: gat(graph, nodes={**nodes, "h": h}).sum())(nodes["h"])
    assert_agree(gradient, np.ones_like(gradient) * (graph.in_degrees > 0)[:, None, None])


def slope(function, x, direction, step=1e-6):
    return (function(x + step * direction) - function(x - step * direction)) / (2 * step)


def test_the_gradient_of_attention():
    graph, nodes, target = random_graph(), attention_features(211), normal(211, 4, 9, seed=2)
    gradients = onepass.grad(lambda nodes: (gat(graph, nodes=nodes) * target).sum())(nodes)
    for name, x in nodes.items():
        direction = normal(*x.shape, seed=3)
        wanted = slope(lambda x, n=name: (looped_attention(graph, **{**nodes, n: x}) * target).sum(), x, direction)
        assert np.vdot(gradients[name], direction) == pytest.approx(wanted, rel=1e-5)


@pytest.mark.filterwarnings("error")
def test_a_vertex_that_no_edge_reads_has_no_part_in_a_gradient():
    graph, h, w = random_graph(9, 30), normal(9, 3), normal(3, 2)

    def program(v, w):
        e = v.in_edges
        return e.sum(e.src.h / e.src.out_degree @ w)

    each_way(program, graph, w, nodes={"h": h})
    by_h, by_w = onepass.grad(lambda h, w: vertex_program(program)(graph, w, nodes={"h": h}).sum(), (0, 1))(h, w)
    is_read = graph.out_degrees > 0
    assert_agree((by_h, by_w), (np.outer(is_read, w.sum(1)), np.outer(h[is_read].sum(0), np.ones(2))))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (([0, 3], [0, 1], 3), IndexError, r"src\[1\] is 3, which is out of range for a graph with 3 vertices"),
        (([0, 1], [-1, 1], 3), IndexError, r"dst\[0\] is -1"),
        (([0], [2**32], 3), IndexError, r"dst\[0\] is 4294967296"),
        (([2], [2], (3, 2)), IndexError, "with 2 destinations"),
        (([0, 1], [0], 3), ValueError, "same length, but have 2 and 1"),
        (([0.5], [0], 3), TypeError, "src must hold integers"),
        (([[0]], [0], 3), ValueError, "src must be a vector"),
        (([0], [0], 1.0), TypeError, "num_nodes must be an integer"),
        (([], [], -1), ValueError, "must not be negative"),
    ],
)
def test_bad_edges(arguments, error, message):
    with pytest.raises(error, match=message):
        Graph(*arguments)


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize(
    ("source", "given", "error", "message"),
    [
        ("v.in_edges.src.g", {}, AttributeError, "no vertex feature 'g'; nodes= has 'h'"),
        ("v.in_edges.w", {}, AttributeError, "no edge feature 'w'; edges= has none"),
        ("v.h", {"nodes": {"h": np.ones(4)}}, ValueError, r"'h' has shape \(4,\), but the graph has 3 vertices"),
        ("v.h", {"edges": {"w": np.ones(3)}}, ValueError, r"'w' has shape \(3,\), but the graph has 2 edges"),
        ("v.h", {"edges": {"sum": np.ones(2)}}, ValueError, "cannot have a feature named 'sum'"),
        ("v.h", {"nodes": np.ones(3)}, TypeError, "must be a dict"),
        ("v.in_edges.src.h + v.out_edges.dst.h", {}, ValueError, "in-edges and of out-edges cannot be mixed"),
        ("v.in_edges.sum(v.out_edges.dst.h)", {}, ValueError, "in-edges and of out-edges cannot be mixed"),
        ("v.h if v.h > 0 else 0", {}, TypeError, "cannot branch"),
        ("v.h.sum(axis=0)", {}, np.exceptions.AxisError, "out of bounds"),
        ("np.ones(3)[v.id]", {}, TypeError, "index.lookup"),
        ("np.unique(v.h)", {}, TypeError, "unique is not supported"),
    ],
)
def test_bad_programs(source, given, error, message, strict):
    program = vertex_program(eval(f"lambda v: {source}"), strict=strict)
    with pytest.raises(error, match=message):
        program(Graph([0, 1], [1, 2]), **{"nodes": {"h": np.ones(3)}, **given})


def test_a_graph_owns_its_edges():
    src = np.array([0, 1, 1])
    graph = Graph(src, [1, 2, 2])
    src[0] = 2
    for copy in (graph, pickle.loads(pickle.dumps(graph)), graph.reversed.reversed):
        assert (copy.src.tolist(), copy.src.dtype, copy.num_nodes) == ([0, 1, 1], np.int32, 3)
        assert (copy.in_degrees.tolist(), copy.out_degrees.tolist()) == ([0, 1, 2], [1, 2, 0])
        with pytest.raises(ValueError):
            copy.dst.flags.writeable = True
        with pytest.raises(AttributeError):
            copy.src = src


@pytest.mark.parametrize("kind", [nx.Graph, nx.DiGraph, nx.MultiGraph])
def test_a_graph_from_networkx(kind):
    theirs = kind([("b", "a"), ("a", "c"), ("c", "c"), ("a", "c")])
    theirs.add_node("alone")
    graph, adjacency = Graph.from_networkx(theirs), np.zeros((4, 4))
    np.add.at(adjacency, (graph.src, graph.dst), 1)
    assert_agree(adjacency, nx.to_numpy_array(theirs))


def test_plain_code_reads_a_graph_and_never_compares_its_edges(monkeypatch):
    def average(graph, h):
        out = np.zeros((graph.num_nodes, 8))
        np.add.at(out, graph.dst, h[graph.src])
        return out / np.maximum(graph.in_degrees, 1)[:, None]

    monkeypatch.delattr(contents, "_hint")
    compiled, h = onepass.jit(average, strict=True), normal(211, 8)
    for seed in range(3):
        assert_agree(compiled(random_graph(seed=seed), h), average(random_graph(seed=seed), h))


def test_edges_come_and_go_with_no_recompile():
    rng, graph, nodes = np.random.default_rng(0), random_graph(edges=5000), attention_features(211)
    pairs = np.stack([graph.src, graph.dst])
    for step in range(7):
        assert_agree((graph.src, graph.dst), tuple(pairs.astype(np.int32)))
        assert_agree(graph.in_degrees, np.bincount(pairs[1], minlength=211))
        assert_agree(gat(graph, nodes=nodes), looped_attention(graph, **nodes))
        if step == 0:
            compiles = onepass.cache_info().compiles
        gone, new = rng.integers(0, graph.num_edges, 20 * step), rng.integers(0, 211, (2, 30 * (step % 4)))
        which = gone if step % 2 else np.isin(np.arange(graph.num_edges), gone)
        graph, pairs = graph.remove_edges(which).add_edges(*new), np.hstack([np.delete(pairs, gone, 1), new])
    assert onepass.cache_info().compiles == compiles
    with pytest.raises(IndexError, match=r"dst\[0\] is 211"):
        graph.add_edges([0], [211])
    with pytest.raises(IndexError, match=r"edges\[0\] is 9999"):
        graph.remove_edges([9999])
    with pytest.raises(ValueError, match="the mask has shape"):
        graph.remove_edges([True])


def test_groupings_go_with_their_graph():
    gc.collect()
    graph, before = random_graph(), contents.memo().nbytes
    for _ in range(2):
        spread(graph, nodes={"h": normal(211, 8)})
    assert contents.memo().nbytes > before
    del graph
    assert contents.memo().nbytes <= before


@pytest.mark.parametrize(("name", "size"), [("node_classification", 2000), ("temporal_gcn", 800), ("pagerank", 1000)])
def test_example(name, size):
    runpy.run_path(str(EXAMPLES / f"{name}.py"))["main"](size)
