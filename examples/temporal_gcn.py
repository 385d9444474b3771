"""A recurrent GCN learns to forecast heat that spreads over a graph whose edges come and go.

Usage: temporal_gcn.py [vertices]
"""

import sys

import numpy as np

import onepass

SNAPSHOTS, HIDDEN = 4, 8


@onepass.vertex_program
def with_neighbours(v):
    e = v.in_edges
    return np.concatenate([v.x, e.mean(e.src.x)])


def history(count, rng):
    """Snapshots, the heat on each, and the heat after each. A twentieth of the edges is replaced at every step."""
    graph, heat = onepass.Graph(*rng.integers(0, count, (2, 6 * count)), count), rng.standard_normal((count, 1))
    for _ in range(SNAPSHOTS):
        after = with_neighbours(graph, nodes={"x": heat}) @ np.array([[0.3], [0.9]])
        yield graph, heat, after
        gone = rng.random(graph.num_edges) < 0.05
        graph = graph.remove_edges(gone).add_edges(*rng.integers(0, count, (2, gone.sum() + 10)))
        heat = after + 0.5 * rng.standard_normal((count, 1))


def error(model, snapshots):
    """The state of each vertex is gated, as in a GRU, and the gradient goes back through all snapshots."""
    state, total = np.zeros((snapshots[0][0].num_nodes, HIDDEN)), 0.0
    for graph, heat, after in snapshots:
        seen = np.concatenate([with_neighbours(graph, nodes={"x": heat}), state], axis=1)
        gate = 1 / (1 + np.exp(-(seen @ model["gate"] + model["bias"])))
        state = state + gate * (np.tanh(seen @ model["update"]) - state)
        total = total + ((state @ model["out"] - after) ** 2).mean()
    return total / len(snapshots)


def main(count=20_000):
    rng = np.random.default_rng(0)
    shapes = {"gate": (2 + HIDDEN, HIDDEN), "bias": (HIDDEN,), "update": (2 + HIDDEN, HIDDEN), "out": (HIDDEN, 1)}
    model = {name: 0.3 * rng.standard_normal(shape) for name, shape in shapes.items()}
    training, unseen, gradient = list(history(count, rng)), list(history(count, rng)), onepass.grad(error)
    for _ in range(100):
        model = {name: model[name] - 0.4 * slope for name, slope in gradient(model, training).items()}
    share = error(model, unseen) / np.mean([(heat - after) ** 2 for _, heat, after in unseen])
    print(f"On unseen snapshots, the squared error is {share:.1%} of that of forecasting no change")
    assert share < 0.05


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
