"""Trains PyTorch Geometric's own graph attention network to find planted communities. One line makes it fused.

Usage: pyg_attention.py [vertices]
"""

import sys
import time

import torch
from torch_geometric.nn import GATv2Conv

COMMUNITIES, FEATURES, DEGREE, STEPS = 4, 16, 16, 40


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = GATv2Conv(FEATURES, 16, heads=4), GATv2Conv(64, COMMUNITIES)

    def forward(self, x, edges):
        return self.second(torch.nn.functional.elu(self.first(x, edges)), edges)


def planted_communities(vertices):
    """Four edges in five stay within a community, and a vertex's own features say little about which that is."""
    labels, src = torch.arange(vertices) % COMMUNITIES, torch.randint(vertices, (vertices * DEGREE,))
    near = torch.randint_like(src, vertices // COMMUNITIES) * COMMUNITIES + labels[src]
    dst = torch.where(torch.rand(len(src)) < 0.8, near, torch.randint_like(src, vertices))
    x = torch.randn(vertices, FEATURES) + torch.nn.functional.one_hot(labels, FEATURES)
    return x, torch.stack([src, dst]), labels


def main(vertices=20_000):
    torch.manual_seed(0)
    (x, edges, labels), network = planted_communities(vertices), Network()
    model = torch.compile(network, backend="onepass")
    torch.testing.assert_close(model(x, edges), network(x, edges), rtol=1e-4, atol=1e-4)

    optimiser, known = torch.optim.Adam(network.parameters(), 0.02), torch.rand(vertices) < 0.2
    for _ in range(STEPS):
        start, scores = time.perf_counter(), model(x, edges)
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(scores[known], labels[known]).backward()
        optimiser.step()
    milliseconds, right = 1e3 * (time.perf_counter() - start), (scores.argmax(1) == labels)[~known].float().mean()
    print(f"{right:.1%} of the hidden labels are right, and a training step takes {milliseconds:.0f} ms")
    assert right > 0.8


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
