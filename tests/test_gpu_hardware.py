"""What only a real GPU can show: races, streams, graph capture, running out of memory, and 64-bit offsets."""
# ruff: noqa: F811

import ml_dtypes
import numpy as np
import pytest

pytest.importorskip("triton")

import test_gpu_edges
import test_products
from agreement import leaves
from fusing import arguments, assert_agree
from gpu_fixtures import forget_devices, real  # noqa: F401
from test_gpu_programs import check_case
from test_gpu_runtime import send_graphs_to

import onepass
from onepass.runtime import cuda

BEYOND_32_BITS = (1 << 31) + 4096


def scattered(ufunc):
    def program(bins, index, values):
        ufunc.at(bins, index, values)

    return program


def assigned(bins, index, values):
    bins[index] = values


def standardised(x):
    centred = x - x.mean(axis=0)
    return centred / np.sqrt((centred * centred).mean(axis=0)), np.cumsum(x, axis=1)


def samples(seed):
    return np.random.default_rng(seed).standard_normal((4000, 300))


@pytest.fixture
def on_device(real, monkeypatch):
    send_graphs_to(real, monkeypatch)


@pytest.fixture
def roomy(real):
    real.get_default_memory_pool().free_all_blocks()
    if real.cuda.Device().mem_info[0] < 4 * BEYOND_32_BITS:
        pytest.skip("this needs 9 GB of free device memory")
    yield real
    real.get_default_memory_pool().free_all_blocks()


@pytest.mark.parametrize("name", test_products.CASES)
def test_fused_products(name, on_device):
    function, makers, _ = test_products.CASES[name]
    check_case((function, makers, {}), "cpu")


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.int8, np.uint8])
def test_products_on_tensor_cores(dtype, on_device):
    wide = np.int32 if np.dtype(dtype).itemsize == 1 else np.float32
    makers = test_products.every_byte(dtype, 300, 131), test_products.every_byte(dtype, 131, 70)
    check_case((lambda x, w: x.astype(wide) @ w.astype(wide), makers, {}), "cpu")


@pytest.mark.parametrize("bins", [3, 100_000])
@pytest.mark.parametrize("dtype", ["i2", "i4", "i8", "f4", "f8"])
@pytest.mark.parametrize("program", [scattered(np.add), scattered(np.maximum), assigned], ids=["add", "max", "set"])
def test_racing_scatters(program, dtype, bins, on_device):
    rng = np.random.default_rng(0)
    index, values = rng.integers(0, bins, 50_000), rng.integers(-9, 9, 50_000).astype(dtype)
    check_case((program, [lambda _: np.zeros(bins, dtype), index, values], {}), "cpu")


@pytest.mark.parametrize(
    "program", [lambda x: np.cumsum(np.maximum.accumulate(x)), lambda x: x[x > 0], lambda x: (x.argmax(), x.sum())]
)
def test_racing_scans_and_filters(program, on_device):
    check_case((program, [np.random.default_rng(0).integers(-999, 999, 1_000_003)], {}), "cpu")


@pytest.mark.parametrize("name", test_gpu_edges.CASES)
def test_racing_edges(name, real):
    function, makers, options = test_gpu_edges.CASES[name]
    ours, theirs = [real.asarray(x) for x in arguments(makers)], arguments(makers)
    with onepass.settings(**options):
        got = leaves([onepass.jit(function, strict=True)(*ours), ours])
    want = leaves([function(*theirs), theirs])
    for a, b in zip(got, want, strict=True):
        if isinstance(b, np.ndarray | np.generic):
            assert_agree(a.get(), np.asarray(b))


def test_a_call_waits_for_the_work_before_it_on_its_own_stream(real):
    jitted, streams = onepass.jit(standardised, strict=True), [real.cuda.Stream(non_blocking=True) for _ in range(3)]
    pending = []
    for seed, stream in enumerate(streams * 2):
        with stream:
            x, delay = real.asarray(samples(seed)), real.ones((4096, 4096))
            x += (delay @ delay)[0, 0]  # A kernel on any other stream would overtake this.
            pending.append(jitted(x))
    real.cuda.Device().synchronize()
    for seed, results in enumerate(pending):
        for got, want in zip(results, standardised(samples(seed) + 4096), strict=True):
            np.testing.assert_allclose(got.get(), want, rtol=1e-9, atol=1e-9)


def test_a_replayed_call_is_captured_in_a_cuda_graph(real):
    jitted = onepass.jit(standardised, strict=True)
    with real.cuda.Stream(non_blocking=True) as stream:
        x = real.asarray(samples(0))
        for _ in range(3):  # Nothing may be compiled, or allocated by the driver, during a capture.
            jitted(x)
        stream.begin_capture()
        results = jitted(x)
        graph = stream.end_capture()
        for seed in (1, 2):
            x.set(samples(seed))
            graph.launch(stream)
            assert_agree([result.get() for result in results], standardised(samples(seed)))


def test_running_out_of_memory_leaves_what_numpy_would_and_the_device_goes_on(real):
    @onepass.jit(strict=True)
    def outer(x):
        x += 1
        return x[:, None] * x

    x = real.zeros(int(cuda.gpu(0).memory() ** 0.5))
    with pytest.raises(MemoryError):
        outer(x)
    assert (x == 1).all()
    np.testing.assert_array_equal(outer(x[:5]).get(), np.full((5, 5), 4))


def test_maps_and_reductions_beyond_32_bit_offsets(roomy):
    x = roomy.ones(BEYOND_32_BITS, np.int8)
    x[-3] = 5
    doubled, total, place = onepass.jit(lambda x: (x + x, x.sum(), x.argmax()), strict=True)(x)
    assert (int(total), int(place)) == (BEYOND_32_BITS + 4, BEYOND_32_BITS - 3)
    assert doubled[-4:].tolist() == [2, 10, 2, 2] and int(doubled.min()) == 2
    rows, columns = onepass.jit(lambda x: (x.sum(1), x.max(0)), strict=True)(x.reshape(-1, 4096))
    assert rows[-2:].tolist() == [4096, 4100] and columns[-4:].tolist() == [1, 5, 1, 1]


def test_indexing_and_scans_beyond_32_bit_offsets(roomy):
    @onepass.jit(strict=True)
    def program(x, index):
        x[index] = 7
        return x[index - 1], x[x > 0], np.maximum.accumulate(x)

    x = roomy.zeros(BEYOND_32_BITS, np.int8)
    x[-3] = 5
    before, kept, running = program(x, roomy.asarray([BEYOND_32_BITS - 2]))
    assert (before.tolist(), kept.tolist(), running[-4:].tolist()) == ([5], [5, 7], [0, 5, 7, 7])
