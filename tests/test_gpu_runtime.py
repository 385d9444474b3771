"""Graphs on a CUDA device: a mock that checks each launch against its PTX, and a real one where there is one."""
# ruff: noqa: F811

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip("triton")

from fuzzing.variants import check_tame
from gpu_fixtures import cupy, forget_devices, mock, real  # noqa: F401
from gpu_mock import MockCupy
from test_gpu_programs import CASES, check_case

from onepass.backends.gpu import toolchain
from onepass.ir import build, combiners
from onepass.ir.graph import Graph, Result, Update
from onepass.ir.operators import BOOL, OPERATORS
from onepass.runtime import buffers, program
from onepass.runtime.device import Device, GpuUnavailable
from onepass.runtime.program import CheckFailed, prepare

GPU, F32, I64 = Device(0), np.dtype(np.float32), np.dtype(np.int64)


def send_graphs_to(cupy, monkeypatch):
    """Every graph that the front end makes runs on the device, on copies of its inputs that keep their strides."""

    def upload(array):
        low, high = np.lib.array_utils.byte_bounds(array)
        span = np.ctypeslib.as_array((np.ctypeslib.ctypes.c_uint8 * (high - low)).from_address(low))
        return cupy.ndarray(
            array.shape, array.dtype, cupy.asarray(span).data + (array.ctypes.data - low), array.strides
        )

    def prepare_there(graph, *_):
        prepared = prepare(graph, GPU)

        def run(*arrays):
            copies = [upload(array) for array in arrays]
            found = prepared.run(*copies)
            for place in (graph.inputs.index(update.target) for update in graph.updates):
                arrays[place][...] = copies[place].get()
            pairs = zip(found, graph.results, strict=True)
            results = tuple(buffers.allocator(there.shape, there.dtype, x.order)() for there, x in pairs)
            for result, there in zip(results, found, strict=True):
                result[...] = there.get()
            return results

        return replace(prepared, run=run)

    monkeypatch.setattr(program, "prepare", prepare_there)


def scaled(size, factor=np.float32(2)):  # noqa: B008
    x = build.array(F32, (size,), (1,))
    return Graph((x,), (Result(build.apply(OPERATORS["multiply"], x, build.const(factor)), (0,)),))


@pytest.mark.parametrize("seed", range(2, 12))
def test_random_programs_launch_as_their_ptx_declares(mock, monkeypatch, seed):
    send_graphs_to(mock, monkeypatch)
    check_tame(seed, largest=2500)


@pytest.mark.parametrize("largest", [2500, 600_000])
def test_random_programs_on_a_real_device(real, monkeypatch, largest):
    send_graphs_to(real, monkeypatch)
    for seed in range(150):
        check_tame(seed, largest)


def test_every_case_on_a_real_device(real, monkeypatch):
    send_graphs_to(real, monkeypatch)
    for case in CASES.values():
        check_case(case, "cpu")


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i4", "u8", "f2", "f4", "f8"])
def test_scalars_of_every_width_arrive(cupy, dtype):
    value = np.dtype(dtype).type(3)
    graph = Graph((), (Result(build.broadcast(build.const(value), (70,)), (0,)),))
    np.testing.assert_array_equal(prepare(graph, GPU).run()[0].get(), np.full(70, value), strict=True)


def test_an_index_out_of_range_fails_before_any_update_and_the_device_goes_on(cupy):
    table, index = build.array(F32, (8,), (1,)), build.array(I64, (8,), (1,))
    outside = build.apply(OPERATORS["greater"], index, build.const(np.int64(7)))
    failed = build.reduce(combiners.of_ufunc("bitwise_or", BOOL), [outside], [0])
    run = prepare(Graph((table, index), (), (Update(table, build.gather(table, index)),), (failed,)), GPU).run
    x = cupy.asarray(np.arange(8, dtype=F32))
    with pytest.raises(CheckFailed):
        run(x, cupy.asarray(np.full(8, 2**40 + 1)))
    np.testing.assert_array_equal(x.get(), np.arange(8))
    run(x, cupy.asarray(np.arange(8)[::-1].copy()))
    np.testing.assert_array_equal(x.get(), np.arange(8)[::-1])


def test_a_misaligned_view_gets_a_kernel_of_its_own(cupy):
    run, whole = prepare(scaled(1024), GPU).run, cupy.asarray(np.arange(1025, dtype=F32))
    for start in (0, 1):
        [result] = run(cupy.ndarray((1024,), F32, whole.data + 4 * start))
        np.testing.assert_array_equal(result.get(), 2 * np.arange(start, start + 1024))


def test_threads_launch_one_program(cupy):
    run = prepare(scaled(64), GPU).run
    arrays = [cupy.asarray(np.full(64, number, F32)) for number in range(8)]
    with ThreadPoolExecutor(4) as pool:
        assert [result.get()[-1] for [result] in pool.map(run, arrays)] == list(range(0, 16, 2))


def test_a_run_allocates_and_launches_on_the_current_stream_and_does_not_wait(mock):
    run, x = prepare(scaled(1024), GPU).run, mock.asarray(np.ones(1024, F32))
    mock.calls.clear()
    for mock.stream in (0, 77):
        run(x)
    assert mock.calls == ["allocate", "launch"] * 2
    assert [launch.stream for launch in mock.launches] == [0, 77]
    assert "ld.global.v4" in mock.launches[0].ptx


def test_new_sizes_and_scalars_compile_nothing(mock):
    for size, factor in ((1024, 2), (4000, 3), (1 << 33, 5), (1 << 34, 7)):
        prepare(scaled(size, np.float32(factor)), GPU)
    assert [source.scalars[0] for source, *_ in mock.binaries.values()] == [np.int32, np.int64]


def test_another_device_is_entered_and_left(mock):
    prepare(scaled(8), Device(1)).run(mock.asarray(np.ones(8, F32)))
    assert (mock.launches[0].device, mock.get_device()) == (1, 0)


def test_what_is_missing_is_named(mock, monkeypatch):
    def no_driver(number):
        raise RuntimeError("cudaErrorInsufficientDriver")

    mock.cuda.Device = no_driver
    with pytest.raises(GpuUnavailable, match=r"cudaErrorInsufficientDriver.*nvidia-smi"):
        prepare(scaled(8), GPU)
    monkeypatch.setitem(sys.modules, "cupy", MockCupy("75"))
    with pytest.raises(GpuUnavailable, match=r"capability 7\.5"):
        prepare(scaled(8), GPU)
    monkeypatch.delitem(sys.modules, toolchain.__name__)
    monkeypatch.setitem(sys.modules, "triton", None)
    with pytest.raises(GpuUnavailable, match=r"onepass\[gpu\]"):
        prepare(scaled(8), GPU)
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(GpuUnavailable, match="cupy-cuda12x"):
        prepare(scaled(8), GPU)


def test_nothing_optional_is_imported_until_it_is_used():
    script = """
import sys, numpy, onepass
x = numpy.ones(9)
onepass.jit(lambda x: x + 1, strict=True)(x)
with onepass.settings(backend="triton-interpreter"):
    assert "tl.load" in onepass.explain(lambda x: x + 1, x).kernels[0].code
    assert not {"triton", "cupy", "ml_dtypes", "torch"} & set(sys.modules)
    onepass.jit(lambda x: x + 1, strict=True)(x)
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
