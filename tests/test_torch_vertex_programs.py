"""Vertex programs on tensors, against the same layers in eager PyTorch."""

import copy
import pickle

import numpy as np
import pytest
import torch
from torch import nn

import onepass

VERTICES, EDGES = 300, 5000
SRC, DST = torch.randint(VERTICES, (2, EDGES), generator=torch.Generator().manual_seed(0))
GRAPH = onepass.Graph(SRC, DST, VERTICES)


def total(messages):
    return messages.new_zeros(VERTICES, *messages.shape[1:]).index_add(0, DST, messages)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.vector, self.slope = nn.Linear(8, 8), nn.Parameter(torch.randn(2, 4)), 0.2

    @onepass.vertex_program(strict=True)
    def attend(self, v):
        e = v.in_edges
        score = ((e.src.h + v.h) * self.vector).sum(-1)
        weight = np.exp(np.where(score > 0, score, self.slope * score))
        return e.sum((weight / e.sum(weight))[..., None] * e.src.h)

    def forward(self, x):
        return self.attend(GRAPH, nodes={"h": self.linear(x).view(-1, 2, 4)}).flatten(1).relu()

    def in_pytorch(self, x):
        h = self.linear(x).view(-1, 2, 4)
        weight = nn.functional.leaky_relu(((h[SRC] + h[DST]) * self.vector).sum(-1), self.slope).exp()
        return total((weight / total(weight)[DST])[..., None] * h[SRC]).flatten(1).relu()


@onepass.vertex_program
def weighted(v, gain):
    e = v.in_edges
    return {"sum": e.sum(e.src.h * e.w) * gain, "own": v.h, "degree": v.in_degree}


def with_gradients(result, leaves):
    return result, torch.autograd.grad(result.square().sum(), leaves)


@pytest.mark.parametrize(
    "wrap", [lambda x: x, lambda x: torch.compile(x, backend="onepass")], ids=["eager", "compiled"]
)
def test_a_method_trains_its_modules_parameters(wrap):
    torch.manual_seed(0)
    layer, x = Attention(), torch.randn(VERTICES, 8, requires_grad=True)
    leaves, model = [x, *layer.parameters()], wrap(layer)
    for step in range(3):
        got, want = with_gradients(model(x), leaves), with_gradients(layer.in_pytorch(x), leaves)
        torch.testing.assert_close(got, want, rtol=1e-3, atol=1e-3)
        layer.vector.data *= 0.5
        layer.slope = 0.1 * step
    torch.testing.assert_close(copy.deepcopy(layer)(x), layer(x))


def test_features_shared_arguments_and_several_results():
    torch.manual_seed(0)
    leaves = h, w, gain = [
        torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in [(VERTICES, 3), (EDGES,), (3,)]
    ]
    results = pickle.loads(pickle.dumps(weighted))(GRAPH, gain, nodes={"h": h}, edges={"w": w})
    want = with_gradients(total(h[SRC] * w[:, None]) * gain + h, leaves)
    torch.testing.assert_close(with_gradients(results["sum"] + results["own"], leaves), want)
    assert torch.equal(results["degree"], DST.bincount(minlength=VERTICES))
    assert results["own"].data_ptr() != h.data_ptr()


def test_later_steps_are_replayed():
    layer, x = Attention(), torch.randn(VERTICES, 8)
    layer(x).sum().backward()
    before = onepass.cache_info()
    layer(x).sum().backward()
    assert onepass.cache_info() == before


def test_a_parameter_that_autograd_would_miss_is_an_error():
    gain = nn.Parameter(torch.ones(3))
    program = onepass.vertex_program(lambda v: v.h * gain)
    with pytest.raises(TypeError, match="Parameter"):
        program(GRAPH, nodes={"h": torch.ones(VERTICES, 3)})
