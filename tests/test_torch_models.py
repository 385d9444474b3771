"""Unmodified models of PyTorch Geometric and Hugging Face, and training across processes."""

import copy
import subprocess
import sys

import models
import pytest
import torch
import transformers
from compiling import assert_matches, compiled, fresh_dynamo, with_gradients  # noqa: F401

import onepass

VERTICES, EDGES, FEATURES = 200, 6000, 32


def graph():
    skewed = (VERTICES * torch.rand(EDGES) ** 2).long()
    return torch.randn(VERTICES, FEATURES, requires_grad=True), torch.stack([torch.randint(VERTICES, (EDGES,)), skewed])


def assert_stores_no_message(layer, x, edges):
    report = onepass.explain(layer, x, edges)
    assert max(step.bytes_written for step in report.steps) < EDGES * FEATURES * x.element_size() / 4
    assert {call.name for call in report.library_calls} <= {"mm", "addmm", "ne", "index", "cat", "add", "sum", "relu"}


@pytest.mark.parametrize("name", models.LAYERS)
def test_a_graph_layer_matches_and_stores_no_message(name):
    layer, (x, edges) = models.graph_layer(name, FEATURES, heads=2), graph()
    assert_matches(layer, x, edges, leaves=[x, *layer.parameters()], tolerance=1e-3)
    assert_stores_no_message(layer, x, edges)


def test_a_graph_layer_is_one_graph_when_masks_are_captured():
    layer, (x, edges) = models.graph_layer("GATConv", FEATURES, heads=2), graph()
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        model, leaves = compiled(layer, fullgraph=True), [x, *layer.parameters()]
        for given in (edges, torch.where(edges % 7 == 0, 0, edges)):
            got, want = (with_gradients(f, x, given, leaves=leaves) for f in (model, layer))
            torch.testing.assert_close(got, want, rtol=1e-3, atol=1e-3)
        assert_stores_no_message(layer, x, edges)


def test_a_transformer_trains_with_eagers_dropout():
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
    model = transformers.BertModel(transformers.BertConfig(vocab_size=50, **sizes))
    tokens, mask = torch.randint(50, (3, 10)), torch.arange(10) < torch.tensor([[10], [7], [4]])
    assert_matches(lambda *args: model(*args).pooler_output, tokens, mask, leaves=list(model.parameters()))


def resnet():
    config = transformers.ResNetConfig(embedding_size=16, hidden_sizes=[32], depths=[2], layer_type="basic")
    return transformers.ResNetModel(config), torch.randn(2, 3, 32, 32)


def test_a_resnet_gives_eagers_strides_from_channels_last_convolutions():
    model, images = resnet()
    for buffer in filter(torch.is_floating_point, model.eval().buffers()):
        buffer.uniform_(0.5, 1.5)
    with torch.no_grad():
        got, want = compiled(model)(images), model(images)
    torch.testing.assert_close(dict(got), dict(want), rtol=1e-4, atol=1e-4, check_stride=True)


def test_batch_norm_trains_and_updates_its_statistics():
    ours = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.BatchNorm2d(8), torch.nn.ReLU())
    theirs, images = copy.deepcopy(ours), torch.randn(4, 3, 9, 9)
    got, want = (
        with_gradients(f, images, leaves=list(x.parameters())) for f, x in ((compiled(ours), ours), (theirs, theirs))
    )
    torch.testing.assert_close((got, ours.state_dict()), (want, theirs.state_dict()), rtol=1e-4, atol=1e-4)


RANK = """
import copy, os, sys, torch, onepass
from torch import distributed, nn

os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
torch.set_num_threads(1)
distributed.init_process_group("gloo", init_method=f"file://{sys.argv[1]}", rank=int(sys.argv[2]), world_size=2)
torch.manual_seed(0)

class Model(nn.Sequential):  # Under DistributedDataParallel, Dynamo starts only at the user's own code.
    def forward(self, x):
        return super().forward(x)

ours = Model(*[x for _ in range(3) for x in (nn.Linear(600, 600), nn.LayerNorm(600), nn.GELU())])
theirs = copy.deepcopy(ours)
# Small buckets, so that Dynamo splits the graph where gradients are sent.
model = torch.compile(nn.parallel.DistributedDataParallel(ours, bucket_cap_mb=1), backend="onepass")
for batches in torch.randn(3, 2, 60, 600):
    model(batches[distributed.get_rank()]).square().mean().backward()
    theirs(batches).square().mean().backward()
    got, want = ([x.grad for x in each.parameters()] for each in (ours, theirs))
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-8)
assert onepass.cache_info().plans
distributed.destroy_process_group()
"""


def test_distributed_training_gives_eagers_gradients(tmp_path):
    ranks = [subprocess.Popen([sys.executable, "-c", RANK, tmp_path / "store", rank]) for rank in "01"]
    try:
        assert [rank.wait(timeout=240) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
