"""PageRank as a vertex program, checked against NetworkX.

Usage: pagerank.py [vertices]
"""

import sys

import networkx as nx
import numpy as np

import onepass

DAMPING = 0.85


@onepass.vertex_program
def inflow(v):
    e = v.in_edges
    return e.sum(e.src.rank / e.src.out_degree)


@onepass.jit
def step(graph, rank):
    """A page with no links shares its rank among all."""
    stranded = np.where(graph.out_degrees == 0, rank, 0).sum()
    new = DAMPING * inflow(graph, nodes={"rank": rank}) + (1 - DAMPING + DAMPING * stranded) / len(rank)
    return new, np.abs(new - rank).sum()


def pagerank(graph, tolerance=1e-10):
    rank, change = np.full(graph.num_nodes, 1 / graph.num_nodes), np.inf
    while change > tolerance:
        rank, change = step(graph, rank)
    return rank


def main(count=50_000):
    web = nx.gnm_random_graph(count, 5 * count, seed=0, directed=True)
    graph = onepass.Graph.from_networkx(web)
    rank, theirs = pagerank(graph), nx.pagerank(web, DAMPING, tol=1e-10 / count, max_iter=1000)
    np.testing.assert_allclose(rank, [theirs[page] for page in web], rtol=1e-6)
    print(onepass.explain(step, graph, rank))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
