"""How ATen graphs are cut into regions, and how those run."""

import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from compiling import assert_matches, compiled, fresh_dynamo, with_gradients  # noqa: F401
from gpu_fixtures import forget_devices, mock  # noqa: F401
from torch.autograd import forward_ad

import onepass
from onepass.backends.cpu import machine, products
from onepass.frontend import foreign
from onepass.pytorch import memory, running


def steps(function, *args):
    return [getattr(step, "name", "kernel") for step in onepass.explain(function, *args).steps]


def test_work_between_library_calls_is_one_region():
    def f(x):
        gate = x.sigmoid() * 2
        a = x.sort(0).values.relu()
        return (a * gate + x.sort(1).values.tanh()).sum(1)

    args = [torch.randn(50, 20)]
    assert steps(f, *args) == ["sort", "sort", "kernel"]
    assert_matches(f, *args)


def test_a_gather_is_repeated_after_a_library_call_and_not_stored():
    def f(x, src, dst):
        message = x[src] * 2
        h = torch.zeros_like(x).index_add(0, dst, message).lgamma()
        return torch.zeros_like(x).index_add(0, src, message * h[dst])

    args = torch.rand(100, 16), *torch.randint(100, (2, 5000))
    assert onepass.explain(f, *args).temporary_bytes == 2 * args[0].nbytes
    assert_matches(f, *args, tolerance=1e-2)


def test_views_between_library_calls_stay_views_and_a_small_operator_stays_pytorchs():
    assert steps(lambda x: x.lgamma().T[1:].digamma().exp(), torch.rand(6, 5)) == ["lgamma", "digamma", "exp"]


@pytest.mark.parametrize(
    "name",
    "relu leaky_relu tanh elu softplus hardsigmoid sigmoid gelu silu hardtanh relu6 mish hardswish".split(),  # noqa: SIM905
)
def test_an_activation_fuses_with_its_neighbours(name):
    def f(x):
        return getattr(F, name)(x * 3) + 1

    x = torch.randn(300, requires_grad=True)
    assert steps(f, x) == ["kernel", "kernel"]
    assert_matches(f, x)


PRODUCTS = {
    "linear": (lambda x, w, b: F.prelu(F.linear(x, w, b), b[:1]), [(2, 40, 24), (30, 24), (30,)]),
    "addmm": (lambda c, x, w: torch.addmm(c, x, w, beta=0.5, alpha=2).tanh(), [(40, 30), (40, 24), (24, 30)]),
    "conv2d": (lambda x, w, b: F.conv2d(x, w, b, 2, 0, (1, 2)).relu(), [(2, 6, 15, 15), (8, 6, 3, 3), (8,)]),
    "attention": (lambda *qkv: F.scaled_dot_product_attention(*qkv, is_causal=True) * 2, [(2, 3, 20, 8)] * 3),
}


@pytest.mark.skipif(bool(products.library(machine.host())), reason="PyTorch's library multiplies on this CPU")
@pytest.mark.parametrize("name", PRODUCTS)
def test_a_product_shares_its_kernel_with_what_follows(name):
    f, shapes = PRODUCTS[name]
    args = [torch.randn(shape) for shape in shapes]
    assert steps(f, *args) == ["kernel"]
    assert_matches(f, *[x.requires_grad_() for x in args], tolerance=1e-3)


@pytest.mark.skipif(bool(products.library(machine.host())), reason="PyTorch's library multiplies on this CPU")
def test_a_channels_last_convolution_takes_what_follows_but_not_what_comes_before():
    def f(x, w):
        return F.conv2d(x.tanh() * 2, w).relu()

    args = torch.randn(2, 16, 5, 5).contiguous(memory_format=torch.channels_last), torch.randn(32, 16, 1, 1)
    assert steps(f, *args) == ["kernel", "kernel"]
    assert_matches(f, *args)


def test_attention_to_nothing_is_zero():
    mask = torch.arange(12) < torch.arange(12)[:, None]
    args = [torch.randn(1, 2, 12, 8, requires_grad=True) for _ in range(3)]
    assert_matches(lambda *qkv: F.scaled_dot_product_attention(*qkv, attn_mask=mask), *args)


def test_assignment_to_slices_is_one_kernel():
    def f(u):
        new = u.clone()
        new[1:-1, 1::2] += u[2:, 1::2] * 2
        return new

    report = onepass.explain(f, torch.randn(30, 30))
    assert (len(report.steps), report.temporary_bytes) == (1, 0)
    assert_matches(f, torch.randn(30, 30, requires_grad=True))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_numbers_are_rounded_where_eager_mode_rounds_them(dtype):
    def f(x, single):
        return x + 0.1234, 0.1234 - x, x * 0.1234, x / single, single * x, x + single, x % 0.3, x > 0.1234, 3 / x

    args = torch.randn(1024).to(dtype), torch.tensor(0.1234)
    torch.testing.assert_close(compiled(f)(*args), f(*args), rtol=0, atol=0)


def test_random_numbers_are_eagers():
    def f(x):
        late = torch.rand_like(x @ x)
        return F.dropout(x * 2, 0.3) + late + torch.randn(x.shape), torch.randint(9, (4,))

    assert_matches(f, torch.randn(30, 30, requires_grad=True))


def test_a_checkpoint_is_kept_to():
    def f(x):
        return torch.utils.checkpoint.checkpoint(lambda x: (x @ x).tanh() @ x, x.sin(), use_reentrant=False)

    assert_matches(f, torch.randn(9, 9, requires_grad=True))


def test_new_sizes_compile_nothing():
    def f(x, y):
        z = (x @ y).flatten()
        return (torch.cat([z, z * x.shape[0]]).view(-1, x.shape[0]).softmax(0) + torch.arange(x.shape[0])).T

    model, counts = compiled(f, dynamic=True), []
    for rows in (20, 21, 35):
        args = torch.randn(rows, 6, requires_grad=True), torch.randn(6, 50)
        torch.testing.assert_close(with_gradients(model, *args), with_gradients(f, *args), rtol=1e-3, atol=1e-3)
        counts.append(onepass.cache_info().compiles)
    assert len(set(counts)) == 1


def test_sizes_are_planned_for_once_they_have_come_often_enough():
    model = torch.compile(lambda x: x * 2 + 1, backend="onepass", dynamic=True)
    model(torch.ones(5))
    plans, x = onepass.cache_info().plans, torch.ones(54_321)
    assert model(x).eq(3).all() and onepass.cache_info().plans == plans
    assert all(model(x).eq(3).all() for _ in range(50)) and onepass.cache_info().plans == plans + 1


def test_masks_and_histograms_whose_sizes_follow_the_data():
    def f(x, index):
        picked = x[:, x[0] > 0]
        return (picked * 2).sum(1), torch.bincount(index.abs(), minlength=8) + 1, x[0, index] * 2

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        model = compiled(f, fullgraph=True)
        for shift, low, high in ((0, 0, 8), (-99, 0, 8), (0, 0, 20), (0, -7, 8), (0, 0, 8)):
            args = torch.randn(3, 40) + shift, torch.randint(low, high, (100,))
            torch.testing.assert_close(model(*args), f(*args))


def test_an_error_is_pytorchs_and_comes_before_any_update():
    def f(x, divisor):
        x.add_(x // divisor)

    x = torch.arange(9)
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        compiled(f)(x, torch.arange(9))
    assert torch.equal(x, torch.arange(9))


def test_an_update_is_made_in_place_unless_its_arguments_overlap():
    def f(a, b):
        a.mul_(2).add_(b.flip(0))

    model, report = compiled(f), onepass.explain(f, torch.ones(50), torch.ones(50))
    assert (len(report.steps), report.temporary_bytes) == (1, 0)
    for start in (50, 10):
        ours, theirs = np.arange(100.0), np.arange(100.0)
        model(torch.from_numpy(ours[:50]), torch.from_numpy(ours[start : start + 50]))
        seen = torch.tensor(theirs[start : start + 50])
        f(torch.from_numpy(theirs[:50]), seen)
        assert np.array_equal(ours, theirs)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_arguments_that_were_apart_may_later_share_a_storage(mode):
    def f(a, b):
        return a.add_(1) * b

    model = compiled(f)
    with mode():
        model(torch.ones(40), torch.ones(40))
        ours, theirs = torch.arange(50.0), torch.arange(50.0)
        assert torch.equal(model(ours[:40], ours[10:]), f(theirs[:40], theirs[10:])) and torch.equal(ours, theirs)


def test_an_argument_and_a_small_result_can_be_resized():
    x = torch.ones(5)
    y = compiled(lambda x: x * 2 + 1)(x)
    assert y.resize_(9)[:5].eq(3).all() and torch.neg(x.resize_(1000).fill_(1), out=y.resize_(0)).sum() == -1000


def test_gradients_that_are_not_plain_memory():
    def gradients(f):
        y = f(x)
        given = [(torch.ones(9), False), (torch._neg_view(torch.ones(9)), False), (torch.eye(9), True)]
        found = [torch.autograd.grad(y, x, each, retain_graph=True, is_grads_batched=flag) for each, flag in given]
        return found, torch.autograd.grad(y.sgn().sum(), x)[0].clone()

    def f(x):
        return x.sin() * x

    x = torch.randn(9, requires_grad=True)
    torch.testing.assert_close(gradients(compiled(f)), gradients(f))


def test_dual_tensors_keep_their_tangents():
    x, model = torch.randn(9), compiled(lambda x: x.sin() * 2)
    with forward_ad.dual_level():
        torch.testing.assert_close(forward_ad.unpack_dual(model(forward_ad.make_dual(x, x))).tangent, x.cos() * x * 2)


def test_a_failure_to_compile_leaves_the_region_to_pytorch(monkeypatch, caplog):
    monkeypatch.setattr(running, "prepare", None)
    assert torch.compile(lambda x: x * 2 + 1, backend="onepass")(torch.ones(3)).tolist() == [3, 3, 3]
    assert "onepass failed to compile" in caplog.text
    with pytest.raises(TypeError):
        compiled(lambda x: x * 2 - 1)(torch.ones(3))


def test_an_unknown_option_is_named():
    with pytest.raises(Exception, match="not 'fast'"):
        torch.compile(lambda x: x + 1, backend="onepass", options={"fast": True})(torch.ones(3))


def test_explain_changes_nothing_and_says_where_the_graph_breaks():
    class Model(torch.nn.BatchNorm1d):
        def forward(self, x):
            x.add_(torch.rand(4))
            y = super().forward(x)
            return y[y > 0].exp() * 2

    model, x, random = Model(4), torch.ones(6, 4), torch.get_rng_state()
    report = onepass.explain(model, x)
    assert x.eq(1).all() and not model.running_mean.any() and model.weight.grad is None
    assert torch.equal(random, torch.get_rng_state())
    assert any("Dynamo" in refusal.reason for refusal in report.refusals)
    assert {line.file for line in report.kernels[0].lines} == {__file__}
    assert "against PyTorch's" in repr(report) and "PyTorch moves" in report.html()


def test_cuda_tensors_go_to_the_gpus_kernels_on_pytorchs_stream(mock, monkeypatch):  # noqa: F811
    """The mock's device memory is the host's, so CPU tensors stand in for CUDA ones."""
    allocate, on_host, gpu = foreign._allocate, torch.device("cpu", 0), memory.Cuda(torch.device("cuda", 0))
    monkeypatch.setattr(running, "memory_of", lambda _: gpu)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: type("Stream", (), {"cuda_stream": 55}))
    monkeypatch.setattr(torch.utils.dlpack, "from_dlpack", lambda array: torch.from_numpy(array.host.copy("K")))
    monkeypatch.setattr(foreign, "_allocate", lambda cuda, torch, _, size: allocate(cuda, torch, on_host, size))
    assert_matches(
        lambda x, i: (x.T[i] * 2).softmax(1), torch.randn(8, 30, requires_grad=True), torch.randint(30, (40,))
    )
    assert {launch.stream for launch in mock.launches} == {55} and "allocate" not in mock.calls


THREADS = """
import os, sys, onepass
assert "torch" not in sys.modules
import torch

f, x = torch.compile(lambda x: (x * 2).sum() + x.max(), backend="onepass"), torch.rand(4_000_000)
torch.set_num_threads(1)
alone = f(x)
torch.set_num_threads(3)
x.sum()
threads = len(os.listdir("/proc/self/task"))
assert all(torch.equal(f(x), alone) for _ in range(20)) and torch.isclose(alone, 2 * x.sum() + x.max())
assert onepass.cache_info().plans == 2 and len(os.listdir("/proc/self/task")) <= threads
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it counts threads in /proc")
def test_kernels_run_on_pytorchs_own_threads():
    subprocess.run([sys.executable, "-c", THREADS], check=True)


def test_a_maximum_is_found_again_in_the_very_bits_that_gave_it():
    """A sum that the backward pass computed again might be grouped in another way, and then equal no maximum."""

    def f(x, src, dst):
        score = (x[src] * x[dst]).sum(1) * 2
        return x.new_zeros(len(x)).scatter_reduce(0, dst, score, "amax", include_self=False)

    model = torch.compile(f, backend="onepass", dynamic=True)
    for edges in (5000, 300):  # The second is new, so that PyTorch runs its forward pass.
        args = torch.randn(70, 37, requires_grad=True), *torch.randint(70, (2, edges))
        for _ in range(12):
            torch.testing.assert_close(with_gradients(model, *args), with_gradients(f, *args), rtol=1e-3, atol=1e-3)
