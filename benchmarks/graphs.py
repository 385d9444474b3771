#!/usr/bin/env python3
"""Time message passing on a `Graph`, on changing edges and in training, and fail if a figure misses its target.

Each side of a comparison runs in a process of its own, as in `run.py`. Times are the least of several, in ms.
"""

import argparse
import json
import sys
import time

import engines
import inputs
import numpy as np
import programs
from measuring import MB, environment, python, sample, samples_agree, watch_memory

import onepass

CALLS = 7


@onepass.vertex_program(strict=True)
def inflow(v):
    e = v.in_edges
    return e.sum(e.src.share)


@onepass.jit(strict=True)
def pagerank_step(graph, rank, degree):
    new = 0.15 / len(rank) + 0.85 * inflow(graph, nodes={"share": rank / degree})
    return new, np.abs(new - rank).sum()


@onepass.vertex_program(strict=True)
def gat(v):
    e = v.in_edges
    score = e.src.left + v.right
    score = np.where(score > 0, score, 0.2 * score)
    weight = np.exp(score - e.max(score))
    return e.sum((weight / e.sum(weight))[..., None] * e.src.h)


def attention_inputs(scale=1.0):
    h, left, right, src, dst = inputs.make("gat", 0, scale)
    return {"h": h, "left": left, "right": right}, src, dst


def pagerank_on_graph():
    rank, degree, src, dst = inputs.make("pagerank_step", 0, 1)
    graph = onepass.Graph(src, dst, len(rank))
    return timed(lambda: pagerank_step(graph, rank, degree))


def pagerank_on_matrix():
    return timed(engines.with_sparse("pagerank_step", inputs.make("pagerank_step", 0, 1)))


def configured_jax():
    import jax

    jax.config.update("jax_platforms", "cpu")
    return jax


def new_edges(name, engine):
    """The edges are shuffled before each call, outside the timing, so no two calls see the same list."""
    args, rng = list(inputs.make(name, 0, 1)), np.random.default_rng(0)
    ends = [place for place, x in enumerate(args) if x.dtype.kind == "i"]

    def prepare():
        order = rng.permutation(len(args[ends[0]]))
        for place in ends:
            args[place] = args[place][order]
        return args if engine == "onepass" else jax.block_until_ready(engines.converted(args, jax.device_put))

    if engine == "onepass":
        return timed(onepass.jit(getattr(programs, name), strict=True), prepare)
    import programs_jax

    jax = configured_jax()
    function = jax.jit(getattr(programs_jax, name))
    return timed(lambda *given: jax.block_until_ready(function(*given)), prepare)


def training(engine):
    """The gradients of a layer's squared error, by its features and both halves of its scores."""
    nodes, src, dst = attention_inputs()
    target = np.random.default_rng(1).standard_normal(nodes["h"].shape, np.float32)
    if engine == "onepass":
        graph = onepass.Graph(src, dst, len(target))
        step = onepass.grad(lambda nodes, target: ((gat(graph, nodes=nodes) - target) ** 2).sum())
        return timed(lambda: tuple(step(nodes, target).values()))
    import programs_jax

    jax = configured_jax()
    step = jax.jit(jax.grad(lambda nodes, target, *ends: ((programs_jax.gat(*nodes, *ends) - target) ** 2).sum()))
    given = jax.block_until_ready(jax.device_put((tuple(nodes.values()), target, src, dst)))
    return timed(lambda: jax.block_until_ready(step(*given)))


def attention(scale, is_star=False):
    nodes, src, dst = attention_inputs(scale)
    graph = onepass.Graph(src, np.zeros_like(dst) if is_star else dst, len(nodes["h"]))
    found = timed(lambda: gat(graph, nodes=nodes))
    return {"ms": found["ms"], "ns_per_edge": 1e6 * found["ms"] / graph.num_edges}


def changing(change, is_rebuilt):
    """A graph in use gains or loses a thousandth of its edges. The time includes the first call on the result."""
    nodes, src, dst = attention_inputs()
    rng, count = np.random.default_rng(0), len(nodes["h"])
    graph = onepass.Graph(src, dst, count)
    gat(graph, nodes=nodes)

    def prepare():
        nonlocal src, dst
        if change == "add_edges":
            edit = rng.integers(0, count, (2, len(src) // 1000))
            src, dst = np.concatenate([src, edit[0]]), np.concatenate([dst, edit[1]])
            return edit
        edit = rng.integers(0, len(src), (1, len(src) // 1000))
        src, dst = np.delete(src, edit), np.delete(dst, edit)
        return edit

    def step(*edit):
        nonlocal graph
        graph = onepass.Graph(src, dst, count) if is_rebuilt else getattr(graph, change)(*edit)
        return gat(graph, nodes=nodes)

    return timed(step, prepare)


def timed(call, prepare=tuple):
    """`mb` is the growth of the peak resident memory, compiler and results included. `sample` is of the answer."""
    growth, times = watch_memory(), []
    for _ in range(CALLS + 1):
        args, result = prepare(), None
        start = time.perf_counter()
        result = call(*args)
        times.append(time.perf_counter() - start)
    megabytes = growth() / MB
    return {"ms": 1e3 * min(times[1:]), "mb": megabytes, "sample": sample(result)}


def in_subprocess(function, *args, is_peer=False):
    env = environment(is_peer, binds_threads=function is pagerank_on_matrix)
    return python(__file__, "--worker", json.dumps([function.__name__, *args]), env=env)


def compare(title, ours, theirs, need, key="ms"):
    """Print a row. It is a pass if the answers agree, and the other figure is at least `need` times ours."""
    is_right, ratio = samples_agree(ours.get("sample", ()), theirs.get("sample", ())), theirs[key] / ours[key]
    verdict = "WRONG" if not is_right else "ok" if ratio >= need else "MISSED"
    print(f"{title:58}{key:>12}{ours[key]:9.1f}{theirs[key]:9.1f}{ratio:7.2f}{need:7.2f}  {verdict}", flush=True)
    return verdict == "ok"


def check_pagerank():
    ours, theirs = in_subprocess(pagerank_on_graph), in_subprocess(pagerank_on_matrix, is_peer=True)
    yield compare("pagerank_step on a Graph, against a ready CSR matrix", ours, theirs, 1)


def check_new_edges():
    for name in ("gcn", "gat"):
        ours, theirs = in_subprocess(new_edges, name, "onepass"), in_subprocess(new_edges, name, "jax", is_peer=True)
        yield compare(f"{name} with new edges on every call, against JAX", ours, theirs, 1)


def check_training():
    ours = in_subprocess(training, "onepass")
    yield compare("GAT training step, against JAX", ours, in_subprocess(training, "jax", is_peer=True), 3)
    # A heap that keeps freed memory makes JAX faster, but would overstate what it needs.
    yield compare("GAT training step, against JAX", ours, in_subprocess(training, "jax"), 5, "mb")


def check_scaling():
    usual = in_subprocess(attention, 1)
    for title, args in {"on a star": (1, True), "at ten times the size": (10,)}.items():
        yield compare(
            f"gat {title}, against the usual graph", in_subprocess(attention, *args), usual, 0.5, "ns_per_edge"
        )


def check_updates():
    for change in ("add_edges", "remove_edges"):
        ours, theirs = (in_subprocess(changing, change, is_rebuilt) for is_rebuilt in (False, True))
        yield compare(f"{change} and gat, against a new Graph and gat", ours, theirs, 1)


CHECKS = {
    "pagerank": check_pagerank,
    "new_edges": check_new_edges,
    "training": check_training,
    "scaling": check_scaling,
    "updates": check_updates,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of: {', '.join(CHECKS)}; by default all")
    parser.add_argument("--worker", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        print(json.dumps(globals()[options.worker[0]](*options.worker[1:])))
        return 0
    if unknown := set(options.names) - set(CHECKS):
        parser.error(f"unknown: {', '.join(unknown)}")
    print(f"{'':58}{'unit':>12}{'onepass':>9}{'other':>9}{'ratio':>7}{'need':>7}")
    verdicts = [verdict for name in options.names or CHECKS for verdict in CHECKS[name]()]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
