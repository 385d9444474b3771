"""`jit` and `explain` on CUDA arrays: those of a mock that counts its waits, and real ones where there is a GPU."""
# ruff: noqa: F811

import itertools
import sys
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest

pytest.importorskip("triton")

from agreement import leaves, memory_order, program, sample, traces_of
from gpu_fixtures import cupy, forget_devices, mock, real  # noqa: F401
from gpu_mock import MockCupy

import onepass
from onepass.backends.gpu import toolchain
from onepass.runtime.device import GpuUnavailable

PROGRAMS = [
    "x * 2 + y",
    "x.sum(), x.T.max(axis=1), x[0, 0]",
    "x, x[1:, ::-1], x.T.reshape(2, 4, 8), np.broadcast_to(y[0], (3, 8)), x.diagonal()",
    "z = x + y; z, z[2], z.T",
    "x[1:] += x[:-1]; y *= 2; x",
    "x[0] = np.arange(8); np.zeros((8, 8)) + x, np.ones(3)",
    "x * np.array([1, 2, 3, 4, 5, 6, 7, 8]) + [1] * 8, np.hanning(5), np.zeros(0)",
    "np.sort(x + y) * 2, x.argsort(kind='stable'), x @ y, np.linalg.matrix_power(x, 2)",
    "x.sort(); x += 1; None",
    "np.array([x.sum(), 1.0])",
    "x * 2 if x.max() > 3 else y, float(y.min()), x[: int(y[0, 0])]",
    "z = x + 1j * y; z * z, z.real",
    "x[y[0].astype(int) - 2]",
    "x.cumsum(axis=1), x[x > 4], x[x > 99]",
    "np.bincount(x.ravel().astype(int)), np.histogram(x, 4)",
    "i = y[0].astype(int) % 8; np.add.at(x, i, 1); y[i] = x; None",
    "x + np.random.default_rng(1).integers(0, 9, 8)",
]


def agree(cupy, function, twin=None, *, calls=2, strict=True, make=lambda: [sample((8, 8), seed=n) for n in (1, 2)]):
    """A traced call and the next, against NumPy: values, layouts, updates, and which arrays share memory."""
    jitted = onepass.jit(function, strict=strict)
    for _ in range(calls):
        ours, theirs = [cupy.asarray(x) for x in make()], make()
        got, want = leaves([jitted(*ours), ours]), leaves([(twin or function)(*theirs), theirs])
        arrays = []
        for a, b in zip(got, want, strict=True):
            if isinstance(b, np.ndarray | np.generic):
                assert type(a) is cupy.ndarray and memory_order(a) == memory_order(b)
                np.testing.assert_array_equal(a.get(), b, strict=True)
                arrays.append((a, b))
            else:
                assert a == b
        for (a, b), (c, d) in itertools.combinations(arrays, 2):
            assert (a is c, cupy.may_share_memory(a, c)) == (b is d, np.may_share_memory(b, d))


@pytest.mark.parametrize("source", PROGRAMS)
def test_the_answer_is_numpys(cupy, source):
    agree(cupy, program(source))


def test_a_function_may_be_written_with_cupy(cupy):
    source = "z = np.zeros(8) + np.maximum(x, 3).sum(axis=0); z, np.sort(np.asarray(y)), np.linalg.matrix_power(x, 2)"
    agree(cupy, program(source, np=cupy), program(source))
    agree(cupy, lambda x, y: cupy.get_array_module(x).abs(x) * isinstance(x + y, cupy.ndarray), lambda x, y: x * 1)
    assert onepass.jit(lambda: cupy.arange(5) * 2, strict=True)().get().tolist() == [0, 2, 4, 6, 8]


def test_arrays_come_from_globals_and_attributes_too(cupy):
    model = SimpleNamespace(weights=cupy.asarray(np.ones(4)))
    jitted = onepass.jit(lambda: np.arange(4) * model.weights, strict=True)
    assert jitted().get().tolist() == [0, 1, 2, 3]
    model.weights = cupy.asarray(np.full(4, 2.0))
    assert jitted().get().tolist() == [0, 2, 4, 6]
    model.weights = np.ones(4)
    assert type(jitted()) is np.ndarray


def test_small_work_stays_compiled_since_cupy_could_not_run_it(cupy):
    agree(cupy, program("x + np.ones(8)"), calls=20, strict=False)


def test_what_cannot_be_traced_runs_in_cupy(cupy):
    def function(x, y):
        x += 1
        return np.sqrt(x * x), x.strides

    agree(cupy, function, strict=False)
    with pytest.raises(onepass.TraceError, match="strides"):
        agree(cupy, function)


def test_interleaved_views_are_updated_and_overlapping_ones_are_left_to_cupy(cupy):
    def function(a, b):
        a += b

    x, jitted = cupy.asarray(np.arange(8.0)), onepass.jit(function, strict=True)
    jitted(x[::2], x[1::2])
    assert x.get().tolist() == [1, 1, 5, 3, 9, 5, 13, 7]
    with pytest.raises(onepass.TraceError, match="overlaps"):
        jitted(x[::2], x[::2])


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize(
    "source, bad, error",
    [
        ("x[:] = x[y]; x", 4, IndexError),
        ("x[y] = 7; x", -5, IndexError),
        ("np.bincount(y, minlength=4)", -1, ValueError),
    ],
)
def test_bad_indices_raise_where_cupy_would_wrap(cupy, source, bad, error, strict):
    jitted, x = onepass.jit(program(source), strict=strict), cupy.asarray(np.arange(4.0))
    for _ in range(2):
        before = x.get()
        with pytest.raises(error):
            jitted(x, cupy.asarray(np.array([0, 1, bad, 2])))
        np.testing.assert_array_equal(x.get(), before)
        jitted(x, cupy.asarray(np.array([3, 2, 1, 0])))


@pytest.mark.parametrize("strict, error", [(False, TypeError), (True, onepass.TraceError)])
def test_mixed_devices_say_what_to_do(cupy, strict, error):
    jitted, there, here = onepass.jit(program("x + y"), strict=strict), cupy.asarray(np.ones(4)), np.ones(4)
    for args in [(there, here), (here, there)] * 2:
        with pytest.raises(error, match=r"y is on .* but other arrays are on .* cupy\.asarray"):
            jitted(*args)


def test_a_function_that_moves_arrays_itself_still_works(cupy):
    jitted = onepass.jit(lambda x: cupy.asnumpy(cupy.asarray(x) * 2))
    assert jitted(np.ones(2)).tolist() == jitted(np.ones(2)).tolist() == [2, 2]


def test_explain_shows_triton_and_changes_nothing(cupy):
    x = cupy.asarray(np.ones(9))
    report = onepass.explain(program("x += 1; np.sort(y * 2)"), x, x.copy())
    assert all("@triton.jit" in kernel.code for kernel in report.kernels) and len(report.library_calls) == 1
    assert x.get().tolist() == [1] * 9


@pytest.mark.parametrize(
    "source, waits",
    [
        ("x / x.sum() + np.arange(8)", 0),
        ("x[0] += 1; np.sort(x * [2] * 8)[1], x.max()", 0),
        ("x[x > 3].sum(), x.cumsum()", 0),
        ("x[y.astype(int) % 8]", 1),
        ("x[x > 3]", 1),
        ("x * 2 if x.max() > 3 else y", 1),
    ],
)
def test_it_waits_only_for_a_value_or_a_check(mock, source, waits):
    jitted = onepass.jit(program(source))
    for _ in range(2):
        args = [mock.asarray(sample((8, 8))) for _ in range(2)]
        mock.calls.clear()
        jitted(*args)
        assert mock.calls.count("wait") == waits


def test_a_replay_only_allocates_and_launches_on_the_callers_stream(mock):
    jitted, x = onepass.jit(program("x * 2 + y")), mock.asarray(np.ones(64))
    jitted(x, 1.0)
    mock.calls.clear()
    with mock.cuda.Stream() as stream:
        assert traces_of(jitted, x, 1.0) == 0
    assert mock.calls == ["allocate", "launch"] and mock.launches[-1].stream == stream.ptr


def test_a_replay_is_for_one_device(mock):
    jitted = onepass.jit(program("np.sort(x) * [1, 2] + y"))
    for number in (0, 1, 0):
        with mock.cuda.Device(number):
            x = mock.asarray(np.ones(2))
        assert jitted(x, x).data.device_id == mock.launches[-1].device == number
    with mock.cuda.Device(1), pytest.raises(TypeError, match="is on CUDA device 1"):
        onepass.jit(np.add)(x, mock.asarray(np.ones(2)))


def test_a_decision_to_run_plain_on_the_host_does_not_reach_the_gpu(mock):
    jitted = onepass.jit(program("x + np.ones(2)", "x"))
    for _ in range(40):
        jitted(np.ones(2))
    assert jitted(mock.asarray(np.ones(2))).get().tolist() == [2, 2]


@pytest.mark.parametrize("call", [lambda f, x: onepass.jit(f)(x), onepass.explain])
def test_a_missing_requirement_is_no_reason_to_fall_back(mock, monkeypatch, call):
    monkeypatch.delitem(sys.modules, toolchain.__name__)
    monkeypatch.setitem(sys.modules, "triton", None)
    with pytest.raises(GpuUnavailable, match=r"onepass\[gpu\]"):
        call(lambda x: x + 1, mock.asarray(np.ones(2)))
    monkeypatch.setitem(sys.modules, "cupy", MockCupy("75"))
    monkeypatch.setitem(sys.modules, toolchain.__name__, toolchain)
    with pytest.raises(GpuUnavailable, match="capability"):
        call(lambda x: x + 1, mock.asarray(np.ones(2)))


def library_of_tensors(name, mock, monkeypatch):
    """As much of PyTorch as a call uses. Its capsules are the mock's arrays."""

    class Tensor:
        __module__, device = name, SimpleNamespace(index=0)

        def __init__(self, array):
            assert min(array.strides, default=0) >= 0
            self.array = array

        def __dlpack_device__(self):
            return 2, 0

        def __dlpack__(self, stream):
            return self.array

    def empty(size, dtype, device):
        mock.calls.append("allocate tensor")
        memory = np.empty(size + 16, np.uint8)
        return SimpleNamespace(data_ptr=lambda: memory.ctypes.data - memory.ctypes.data % -16)

    library = ModuleType(name)
    streams = SimpleNamespace(current_stream=lambda device: SimpleNamespace(cuda_stream=55))
    vars(library).update(Tensor=Tensor, from_dlpack=Tensor, empty=empty, uint8=None, cuda=streams)
    monkeypatch.setitem(sys.modules, name, library)
    return library


@pytest.mark.parametrize("name, stream, allocation", [("torch", 55, "allocate tensor"), ("other", 0, "allocate")])
def test_other_cuda_arrays_come_back_as_their_own_kind(mock, monkeypatch, name, stream, allocation):
    def function(x, state):
        x += 1
        state["total"] = state["total"] + x
        return x, (x * 2)[::-1]

    library, jitted = library_of_tensors(name, mock, monkeypatch), onepass.jit(function, strict=True)
    x, total = (library.Tensor(mock.asarray(np.arange(3.0))) for _ in range(2))
    state = {"total": total}
    jitted(x, state)
    mock.calls.clear()
    assert traces_of(lambda: state.update(result=jitted(x, state))) == 0
    assert {call for call in mock.calls if "allocate" in call} == {allocation} and "wait" not in mock.calls
    assert {launch.stream for launch in mock.launches} == {stream}
    assert state["result"][0] is x and state["result"][1].array.get().tolist() == [8, 6, 4]
    assert state["total"].array.get().tolist() == [3, 6, 9]
    assert "tl.load" in onepass.explain(np.negative, x).kernels[0].code
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(GpuUnavailable, match="cupy-cuda12x"):
        jitted(x, state)


def test_real_tensors(real):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    jitted = onepass.jit(lambda x: np.sort(x * 2)[::-1] + np.arange(4), strict=True)
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(2):
            assert jitted(torch.arange(4.0, device="cuda")).tolist() == [6, 5, 4, 3]
