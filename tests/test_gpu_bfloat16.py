"""bfloat16 is moved and cast as ml_dtypes does it, bit for bit, on every back end."""

from importlib.util import find_spec

import numpy as np
import pytest
from graphs import graph_of, run_graph
from test_operators import DTYPES, HALF, assert_identical, corners, spread

from onepass.ir import build
from onepass.ir.operators import OPERATORS
from onepass.ir.verify import IllFormed

BFLOAT = np.dtype(pytest.importorskip("ml_dtypes").bfloat16)
EVERY = np.arange(2**16, dtype=np.uint16).view(BFLOAT)
needs_triton = pytest.mark.skipif(not find_spec("triton"), reason="needs Triton")
on_every_back_end = pytest.mark.parametrize(
    "backend", ["cpu", "interpreter", pytest.param("triton-interpreter", marks=needs_triton)]
)
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def beside_ties(dtype):
    """Where rounding twice would show."""
    ties = ((np.arange(0, 0x7F80, 7, dtype=np.uint32) << 16) + 0x8000).view(np.float32)
    if dtype.kind == "f":
        ties = ties.astype(dtype)
        return np.concatenate([ties, -ties, np.nextafter(ties, 0), np.nextafter(-ties, -np.inf)])
    ties = ties[(ties > 256) & (ties < np.iinfo(dtype).max)].astype(dtype)
    return np.concatenate([ties, ties + 1, ties - 1, -ties, 1 - ties, -ties - 1])


@on_every_back_end
@pytest.mark.parametrize("dtype", [*DTYPES, HALF], ids=str)
def test_a_cast_to_bfloat16_rounds_once(dtype, backend):
    parts = [corners(dtype), spread(np.random.default_rng(0), dtype, 500)]
    x = np.concatenate(parts if dtype.kind == "b" else [*parts, beside_ties(dtype)])
    found = run_graph(lambda x: build.cast(x, BFLOAT), [x], backend)
    np.testing.assert_array_equal(found.view(np.uint16), x.astype(BFLOAT).view(np.uint16))


@on_every_back_end
@pytest.mark.parametrize("dtype", [*DTYPES, HALF], ids=str)
def test_a_cast_from_bfloat16(dtype, backend):
    x = EVERY if dtype == np.float32 else EVERY[::5]
    if dtype.kind in "iu":
        whole = np.trunc(x.astype(np.float64))
        x = x[(whole >= np.iinfo(dtype).min) & (whole < float(np.iinfo(dtype).max + 1))]
    assert_identical(run_graph(lambda x: build.cast(x, dtype), [x], backend), x.astype(dtype), [x])


def moved(x, condition, index):
    chosen = build.apply(OPERATORS["where"], condition, build.gather(x, index), build.const(BFLOAT.type(-1.5)))
    return build.concatenate([chosen, build.broadcast(build.literal(2.5, BFLOAT), (3,)), x], 0)


def things_to_move():
    rng = np.random.default_rng(0)
    return EVERY[::-61], rng.random(500) < 0.5, rng.integers(0, 1000, 500)


@on_every_back_end
def test_bits_are_moved_untouched(backend):
    x, condition, index = arrays = things_to_move()
    expected = np.concatenate([np.where(condition, x[index], BFLOAT.type(-1.5)), np.full(3, 2.5, BFLOAT), x])
    found = run_graph(moved, arrays, backend)
    assert found.dtype == BFLOAT
    np.testing.assert_array_equal(found.view(np.uint16), expected.view(np.uint16))


@needs_triton
def test_it_compiles_for_a_gpu():
    from gpu_kernels import binary, launches

    def round_trip(*nodes):
        return build.cast(build.cast(moved(*nodes), np.int64), BFLOAT)

    assert all(binary(launch, 80).cubin for launch in launches(graph_of(round_trip, things_to_move())))


def test_arithmetic_on_it_is_ill_formed():
    with pytest.raises(IllFormed):
        run_graph(lambda x: build.apply(OPERATORS["add"], x, x), [EVERY], "cpu")
