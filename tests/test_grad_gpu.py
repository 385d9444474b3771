"""Gradients of CUDA arrays."""
# ruff: noqa: F811

import numpy as np
import pytest

pytest.importorskip("triton")

from gpu_fixtures import cupy, forget_devices, mock, real  # noqa: F401
from gradients import normal

import onepass


def test_a_gradient_stays_on_the_device(cupy):
    def loss(w, x, index):
        return np.tanh(x @ w)[index].max(axis=1).sum()

    args = normal(4, 3), normal(6, 4, seed=1), np.array([0, 5, 5])
    found = onepass.grad(loss)(*map(cupy.asarray, args))
    assert type(found) is cupy.ndarray
    np.testing.assert_allclose(found.get(), onepass.grad(loss)(*args))
    _, pullback = onepass.vjp(np.exp, cupy.asarray(args[0]))
    np.testing.assert_allclose(pullback(cupy.asarray(args[0]))[0].get(), np.exp(args[0]) * args[0])
