"""With a GPU's schedules, programs give NumPy's answer: as tile SSA, whose addresses are checked, and as Triton."""

from functools import partial, reduce

import numpy as np
import pytest

pytest.importorskip("triton")

import test_fusion
from fusing import arguments, assert_agree, integers, normal
from fuzzing.variants import check_tame

import onepass
from onepass.backends.gpu import schedule
from onepass.ir import build
from onepass.ir.graph import Graph, Result
from onepass.ir.operators import OPERATORS
from onepass.lower.lowering import lower
from onepass.options import Settings
from onepass.passes.share import share
from onepass.runtime.program import plan_for
from onepass.runtime.targets import TritonInterpreter

BACKENDS = ("gpu-interpreter", "triton-interpreter")


def softmax(x, axis=-1):
    e = np.exp(x - x.max(axis=axis, keepdims=True))
    return e / e.sum(axis=axis, keepdims=True)


def normalise_in_place(x):
    x -= x.max(axis=1, keepdims=True)
    x /= x.sum(axis=1, keepdims=True)


def nested(x):
    top = x.max(2)
    shifted = np.exp(top)
    return shifted / shifted.sum(1, keepdims=True) + top


def margins(x):
    return x.sum(axis=1), x.argmax(axis=0), x.sum(axis=0), x.min()


CASES = {name: test.case for name, test in vars(test_fusion).items() if hasattr(test, "case")} | {
    "long rows are recomputed": (softmax, [normal(3, 9001)], {}),
    "few long rows are split": (softmax, [normal(2, 40_001)], {}),
    "long rows are updated in place": (normalise_in_place, [normal(3, 9001)], {}),
    "reductions wait in scratch space": (nested, [normal(2, 700, 40)], {}),
    "partial results are revisited": (margins, [normal(30, 9001)], {}),
    "columns are split": (lambda x: (x.sum(axis=0), x.argmin(axis=0)), [normal(9001, 50)], {}),
    "columns are held": (lambda x: softmax(x, 0), [normal(40, 7001)], {}),
    "chunks take several steps": (lambda x: (x.sum(), x.argmax()), [normal(600_001)], {}),
    "rows are gathered": (lambda x, i: x[i] * 2, [normal(50, 70), integers(-50, 50, 300)], {}),
}


def check_case(case, backend):
    program, makers, options = case
    given, expected_arguments = arguments(makers), arguments(makers)
    expected = program(*expected_arguments)
    with onepass.settings(**options, backend=backend):
        assert_agree(onepass.jit(program, strict=True)(*given), expected)
    assert_agree(given, expected_arguments)


def kernels(function, *makers):
    with onepass.settings(backend="triton-interpreter"):
        return onepass.explain(function, *arguments(makers)).kernels


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", CASES)
def test_a_case_agrees(name, backend):
    check_case(CASES[name], backend)


@pytest.mark.parametrize("seed", range(150))
def test_small_programs_agree(seed):
    for backend in BACKENDS:
        check_tame(seed, largest=2500, backend=backend, max_buffers=4 if seed % 5 == 0 else None)


@pytest.mark.parametrize("seed", range(2000, 2025))
def test_programs_of_many_chunks_agree(seed):
    for backend in BACKENDS:
        check_tame(seed, largest=60_000, backend=backend)


def test_a_short_row_is_loaded_once_and_needs_no_loop():
    [kernel] = kernels(softmax, normal(500, 100))
    assert (kernel.code.count("tl.load"), kernel.code.count("tl.store")) == (1, 1)
    assert "for " not in kernel.code


def test_a_long_row_is_recomputed_and_not_stored():
    [kernel] = kernels(softmax, normal(3, 9001))
    assert (kernel.code.count("tl.load"), kernel.code.count("tl.store")) == (3, 1)


def test_columns_accumulate_in_registers():
    [kernel] = kernels(lambda x: x.sum(axis=0), normal(9001, 500))
    main, _finish = kernel.code.split("import triton\n")[1:]
    assert (main.count("tl.load"), main.count("tl.store"), main.count("barrier")) == (1, 1, 0)


@pytest.mark.parametrize(
    "function, maker",
    [
        (normalise_in_place, normal(70, 30)),
        (normalise_in_place, normal(3, 9001)),
        (nested, normal(2, 700, 40)),
        (margins, normal(20, 9001)),
    ],
)
def test_a_barrier_parts_each_load_from_each_store_of_one_buffer(function, maker):
    [kernel] = kernels(function, maker)
    assert "tl.debug_barrier()" in kernel.code
    for routine in kernel.code.split("def kernel"):
        for stretch in routine.split("tl.debug_barrier()"):
            assert not any(f"load(b{n} " in stretch and f"store(b{n} " in stretch for n in range(9)), kernel.code


@pytest.mark.parametrize("are_arrays", [True, False])
def test_the_limit_on_parameters_splits_a_kernel(are_arrays):
    arrays = [build.array(np.dtype(float), (40,), (1,)) for _ in range(400 if are_arrays else 1)]
    scalars = [build.const(np.float64(number)) for number in range(0 if are_arrays else 560)]
    total = reduce(partial(build.apply, OPERATORS["add"]), arrays + scalars)
    graph = Graph(tuple(arrays), (Result(total, (0,)),))
    target = TritonInterpreter(Settings(max_buffers=1000))
    plan = plan_for(share(graph), target)
    assert any("more than 500 parameters" in refusal.reason for refusal in plan.refusals)
    for kernel in plan.kernels:
        [launch] = lower(kernel, plan.layouts, target)
        assert len(launch.buffers) + len(launch.arguments) <= 500


@pytest.mark.parametrize("seed", range(300, 330))
def test_programs_agree_with_wide_offsets(seed, monkeypatch):
    monkeypatch.setattr(schedule, "NARROW_LIMIT", 0)
    for backend in BACKENDS:
        check_tame(seed, largest=2500, backend=backend, max_buffers=63)  # No other test's plans have this budget.
