"""Profiles and `onepass info`, on a mock of CuPy."""
# ruff: noqa: F811

import numpy as np
import pytest

pytest.importorskip("triton")

from gpu_fixtures import forget_devices, mock  # noqa: F401
from reported import X, smooth

import onepass
from onepass.cli import main
from onepass.report import profile


def test_a_profile_on_a_gpu(mock, monkeypatch, request):
    monkeypatch.setattr(profile, "PROBE_BYTES", 1 << 13)
    request.addfinalizer(profile.bandwidth.cache_clear)
    x = mock.asarray(X[:8])
    timed = onepass.explain(smooth, x, 1).profile()
    assert all(kernel.seconds > 0 and "triton" in kernel.code for kernel in timed.kernels)
    np.testing.assert_array_equal(x.get(), X[:8])


def test_info_lists_gpus(mock, capsys):
    mock.cuda.runtime.getDeviceCount = lambda: 1
    mock.cuda.runtime.getDeviceProperties = lambda number: {"name": b"Mock", "major": 9, "minor": 0}
    main(["info"])
    assert "0: Mock, compute capability 9.0, 1.07 GB" in capsys.readouterr().out
