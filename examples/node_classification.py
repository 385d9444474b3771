"""Train a GCN and a GAT to find communities from a few labelled vertices.

The karate club is from W. W. Zachary, "An Information Flow Model for Conflict and Fission in Small Groups" (1977),
with his record of the side that each member took, as NetworkX ships it. The large graph is generated.

Usage: node_classification.py [vertices of the large graph]
"""

import sys

import networkx as nx
import numpy as np

import onepass

HEADS, WIDTH = 2, 8


@onepass.vertex_program
def convolve(v):
    e = v.in_edges
    return e.sum(e.src.h / np.sqrt(e.src.out_degree.astype(np.float32))) / np.sqrt(v.in_degree.astype(np.float32))


@onepass.vertex_program
def attend(v, left, right):
    e = v.in_edges
    score = (e.src.h * left).sum(-1) + (v.h * right).sum(-1)
    score = np.where(score > 0, score, 0.2 * score)
    weight = np.exp(score - e.max(score))
    return e.sum((weight / e.sum(weight))[..., None] * e.src.h)


def gcn(graph, x, layer):
    return convolve(graph, nodes={"h": x @ layer["w"]})


def gat(graph, x, layer):
    h = (x @ layer["w"]).reshape(len(x), HEADS, WIDTH)
    return attend(graph, layer["left"], layer["right"], nodes={"h": h}).reshape(len(x), -1)


def logits(model, propagate, graph, x):
    for layer in model["layers"]:
        x = np.tanh(propagate(graph, x, layer))
    return x @ model["out"]


def cross_entropy(model, propagate, graph, x, targets):
    """The targets are one-hot, and zero for a vertex whose label is hidden."""
    z = logits(model, propagate, graph, x)
    z = z - z.max(axis=1, keepdims=True)
    return -(targets * (z - np.log(np.exp(z).sum(axis=1, keepdims=True)))).sum() / targets.sum()


def descended(model, gradient, rate):
    layers = zip(model["layers"], gradient["layers"], strict=True)
    return {
        "layers": [{name: layer[name] - rate * slopes[name] for name in layer} for layer, slopes in layers],
        "out": model["out"] - rate * gradient["out"],
    }


def accuracy(propagate, graph, x, labels, is_known, steps):
    """Train on the known labels, and test on the others."""
    rng, classes = np.random.default_rng(0), labels.max() + 1

    def weights(*shape):
        return rng.standard_normal(shape, np.float32) / shape[0] ** 0.5

    layers = [
        {"w": weights(inputs, HEADS * WIDTH), "left": 0.1 * weights(HEADS, WIDTH), "right": 0.1 * weights(HEADS, WIDTH)}
        for inputs in (x.shape[1], HEADS * WIDTH)
    ]
    model = {"layers": layers, "out": weights(HEADS * WIDTH, classes)}
    targets, gradient = np.eye(classes, dtype=np.float32)[labels] * is_known[:, None], onepass.grad(cross_entropy)
    for _ in range(steps):
        model = descended(model, gradient(model, propagate, graph, x, targets), 0.5)
    return (logits(model, propagate, graph, x).argmax(axis=1) == labels)[~is_known].mean()


def with_loops(graph):
    return graph.add_edges(np.arange(graph.num_nodes), np.arange(graph.num_nodes))


def karate_club():
    """Only the two leaders are labelled, and a member has no feature but an identity."""
    club = nx.karate_club_graph()
    labels = np.array([int(side == "Officer") for _, side in club.nodes(data="club")])
    graph = with_loops(onepass.Graph.from_networkx(club))
    return graph, np.eye(34, dtype=np.float32), labels, np.isin(np.arange(34), [0, 33])


def planted_communities(count, classes=4, degree=12):
    """Four edges in five are drawn within a community. Features are mostly noise, and a tenth of labels are known."""
    rng = np.random.default_rng(0)
    count -= count % classes
    labels, (src, dst) = np.arange(count) % classes, rng.integers(0, count, (2, degree * count))
    dst = np.where(rng.random(len(src)) < 0.8, dst - labels[dst] + labels[src], dst)
    x = rng.standard_normal((count, 16), np.float32) + 0.8 * np.eye(16, dtype=np.float32)[labels]
    return with_loops(onepass.Graph(src, dst, count)), x, labels, rng.random(count) < 0.1


def main(count=100_000):
    problems = {"karate club": (karate_club(), 100, 0.9), "planted communities": (planted_communities(count), 40, 0.95)}
    for name, (problem, steps, least) in problems.items():
        for propagate in (gcn, gat):
            found = accuracy(propagate, *problem, steps)
            print(f"{propagate.__name__} on {name}: {found:.1%} of the hidden labels are right")
            assert found >= least


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
