"""A mock of CuPy, and the real one where there is a GPU."""

import os
import sys

import pytest
from gpu_mock import MockCupy

from onepass.backends.gpu import toolchain
from onepass.runtime import contents, cuda, program
from onepass.runtime.device import GpuUnavailable


@pytest.fixture(autouse=True)
def forget_devices():
    yield
    cuda.gpu.cache_clear()
    program._template.cache_clear()
    contents._memo.cache_clear()


@pytest.fixture
def mock(monkeypatch):
    cupy = MockCupy()
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    for module in (cupy.linalg, cupy.fft):
        monkeypatch.setitem(sys.modules, module.__name__, module)
    cupy.watch(toolchain, monkeypatch)
    return cupy


@pytest.fixture
def real():
    try:
        cuda.gpu(0)
    except GpuUnavailable as error:
        pytest.skip(str(error))
    if os.environ.get("ONEPASS_TEST_WITHOUT_POOL"):
        sys.modules["cupy"].cuda.set_allocator(None)
    return sys.modules["cupy"]


@pytest.fixture(params=["mock", "real"])
def cupy(request):
    return request.getfixturevalue(request.param)
