"""Kernels compile for sm_80 and sm_90, and their PTX keeps the promises."""

import re
import runpy
from functools import cache
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("triton")

from fusing import arguments
from gpu_kernels import binary, launches, launches_of, spills
from test_gpu_programs import CASES

from onepass.backends.gpu.codegen import triton_source
from onepass.ir import build, combiners
from onepass.ir.graph import Graph, Result

PROGRAMS, INPUTS = (runpy.run_path(Path(__file__).parents[1] / "benchmarks" / x) for x in ("programs.py", "inputs.py"))
BENCHMARKS = [*INPUTS["FAMILIES"]["elementwise"], *INPUTS["FAMILIES"]["reduce"]]
WITH_MATH_FUNCTIONS = {"black_scholes", "haversine", "transpose_mix", "softmax"}
WITH_NARROW_ACCESSES = {"heat_step", "nbody"}  # Neighbours are one element off, and points have three coordinates.
WIDE = re.compile(r"\.v4\.[bf]32|\.v2\.[bf]64")


@cache
def benchmark_launches(name):
    return launches_of(PROGRAMS[name], *INPUTS["make"](name, scale=0.2))


@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.parametrize("name", BENCHMARKS)
def test_a_benchmark_is_exact_and_lean(name, capability):
    binaries = [binary(launch, capability) for launch in benchmark_launches(name)]
    for compiled in binaries:
        assert spills(compiled, capability) == 0
        assert not re.search(r"\.approx|\.ftz|div\.full", compiled.ptx)
        # ptxas may contract an addition or a product that names no rounding.
        assert not re.search(r"\b(add|sub|mul)\.f(32|64)", compiled.ptx)
        assert name in WITH_MATH_FUNCTIONS or not re.search(r"\b(fma|mad)\.rn", compiled.ptx)
    loads = re.findall(r"ld\.global(?!\.nc)\S*", binaries[0].ptx)  # libdevice reads its tables with .nc.
    assert loads
    assert name in WITH_NARROW_ACCESSES or all(map(WIDE.search, loads)), loads
    if name in INPUTS["FAMILIES"]["elementwise"]:
        assert all(map(WIDE.search, re.findall(r"st\.global\S*", binaries[0].ptx)))


@pytest.mark.parametrize("number, name", list(enumerate(name for name in CASES if "five_hundred" not in name)))
def test_a_case_compiles_without_spills(number, name):
    program, makers, _ = CASES[name]
    capability = (80, 90)[number % 2]
    for launch in launches_of(program, *arguments(makers)):
        assert spills(binary(launch, capability), capability) == 0


@pytest.mark.parametrize(
    "shape, strides, index",
    [
        ((30_000, 30_000), (30_000, 1), np.int32),
        ((50_000, 50_000), (50_000, 1), np.int64),
        ((9, 9), (1 << 29, 1), np.int64),
        ((9, 9), (-1 << 29, 1), np.int64),
        ((50_000, 50_000), (1, 1), np.int32),
    ],
)
def test_offsets_are_wide_only_where_an_array_needs_it(shape, strides, index):
    x = build.array(np.dtype(np.float32), shape, strides)
    total = build.reduce(combiners.of_ufunc("add", x.dtype), [x], [1])
    for launch in launches(Graph((x,), (Result(total, (0,)),))):
        assert set(triton_source(launch.routine).scalars) == {np.dtype(index)}
        assert binary(launch, 90).cubin
