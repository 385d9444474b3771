"""Helpers for tests of the PyTorch back end."""

import pytest
import torch
from torch.utils._pytree import tree_leaves


@pytest.fixture(autouse=True)
def fresh_dynamo():
    """On one thread, since a child that other tests fork would hang in a team of OpenMP's."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch._dynamo.reset()
    torch.manual_seed(0)
    yield
    torch.set_num_threads(threads)


def compiled(function, **options):
    return torch.compile(function, backend="onepass", options={"strict": True}, **options)


def with_gradients(function, *args, leaves=None):
    """Its results and their gradients, by default for every argument that requires one. It is seeded."""
    torch.manual_seed(1)
    results = tree_leaves(function(*args))
    leaves = leaves or [x for x in args if getattr(x, "requires_grad", False)]
    loss = sum((y * torch.randn(y.shape)).sum() for y in results if y.requires_grad)
    return results, torch.autograd.grad(loss, leaves, materialize_grads=True) if leaves else ()


def assert_matches(function, *args, leaves=None, tolerance=1e-4, **options):
    got, want = (with_gradients(f, *args, leaves=leaves) for f in (compiled(function, **options), function))
    torch.testing.assert_close(got, want, rtol=tolerance, atol=tolerance, equal_nan=True)
    torch.testing.assert_close(got[0], want[0], rtol=tolerance, atol=tolerance, equal_nan=True, check_stride=True)
