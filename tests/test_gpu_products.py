"""Products at a GPU's sizes compile to tiles that fit its registers and shared memory, and use its tensor cores."""

import re

import inputs
import ml_dtypes
import numpy as np
import programs
import pytest

pytest.importorskip("triton")

from gpu_kernels import binary, launches_of, spills
from test_products import quantised

import onepass
from onepass.lower import ssa

SHARED_BYTES = 99 << 10
"""For one program, on the supported devices that have the least."""
TENSOR_CORES = {80: r"\bmma\.sync", 90: r"\bwgmma\.mma_async"}
FLOATS = [np.float32, np.float16, ml_dtypes.bfloat16]


class Blank(inputs.Draw):
    def normal(self, dtype, *shape):
        return np.zeros(shape, dtype)


def benchmark(name, dtype):
    args = inputs.MAKERS[name](Blank(0, scale=4))
    return getattr(programs, name), *(x.astype(dtype) if x.dtype.kind == "f" else x for x in args)


def zeros(dtype, *shapes):
    return [np.zeros(shape, dtype) for shape in shapes]


def multiplying(*call):
    [launch] = (x for x in launches_of(*call) if any(isinstance(y, ssa.Dot) for y in ssa.instructions(x.routine.body)))
    return launch


def fitting_ptx(launch, capability):
    compiled = binary(launch, capability)
    assert spills(compiled, capability) == 0 and compiled.shared_bytes <= SHARED_BYTES
    assert "tf32" not in compiled.ptx
    return compiled.ptx


def has_scratch(launch):
    return any(buffer.is_scratch for buffer in launch.routine.buffers)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", inputs.FAMILIES["contract"])
def test_a_benchmark_fits_and_keeps_its_product_out_of_memory(name, dtype):
    capability = (80, 90)[(list(inputs.FAMILIES["contract"]).index(name) + FLOATS.index(dtype)) % 2]
    launch = multiplying(*benchmark(name, dtype))
    ptx = fitting_ptx(launch, capability)
    assert bool(re.search(TENSOR_CORES[capability], ptx)) == (dtype is not np.float32)
    assert re.search(r"cp\.async\.c[ag]\.shared\.global", ptx) and not has_scratch(launch)


@pytest.mark.parametrize("capability", [80, 90])
def test_bytes_reach_the_tensor_cores(capability):
    x, w = np.zeros((32_000, 256), np.uint8), np.zeros((256, 1024), np.int8)
    ptx = fitting_ptx(multiplying(quantised, x, w, 120, np.zeros(1024, np.int32), 0.5), capability)
    assert re.search(rf"{TENSOR_CORES[capability]}\S*\.s32\.s8\.s8", ptx)


@pytest.mark.parametrize("dtype", ["?", "i4", "i8", "f8"])
def test_other_dtypes_fit(dtype):
    [launch] = launches_of(lambda x, w: x @ w, *zeros(dtype, (4096, 64), (64, 1024)))
    fitting_ptx(launch, 80)


@pytest.mark.parametrize(("dtype", "features"), [("f4", 64), ("f4", 128), ("f2", 64), ("f2", 256)])
def test_attention_keeps_no_scores(dtype, features):
    args = zeros(dtype, *[(8, 4096, features)] * 3)
    with onepass.settings(backend="gpu-interpreter"):
        assert onepass.explain(programs.attention, *args).temporary_bytes == 0
    assert not has_scratch(multiplying(programs.attention, *args))


def test_a_product_is_not_recomputed_for_every_tile_of_a_wide_one():
    args = zeros("f2", (8192, 256), (256, 256), (256, 4096))
    assert has_scratch(multiplying(lambda x, up, down: np.maximum(x @ up, 0) @ down, *args))
