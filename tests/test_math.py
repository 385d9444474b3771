"""The math functions: their error, their special values, and the results that programs count on being exact."""

import llvmlite.binding as llvm
import numpy as np
import pytest
from formula_loops import PROCESSORS, combinations, loop_text, run
from math_accuracy import FUNCTIONS, HAS_LONG_DOUBLE, arguments, worst_errors

from onepass.backends.cpu.machine import Processor
from onepass.ir.operators import OPERATORS

TARGETS = [("host", 1), *((name, 16 if name == "host" else 4) for name in PROCESSORS)]
in_both_precisions = pytest.mark.parametrize("dtype", [np.float32, np.float64])
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def results(name, *operands):
    for processor, lanes in TARGETS:
        yield run(OPERATORS[name].formula, *operands, lanes=lanes, processor=PROCESSORS[processor])


@in_both_precisions
@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_error_is_within_4_ulp(name, dtype):
    if dtype == np.float64 and not HAS_LONG_DOUBLE:
        pytest.skip("the true values need a type wider than float64")
    for error, where in worst_errors(name, dtype, 6000, TARGETS):
        assert error <= 4, where


@in_both_precisions
@pytest.mark.parametrize("name", FUNCTIONS)
def test_special_values_are_numpys(name, dtype):
    info = np.finfo(dtype)
    edges = [info.smallest_subnormal, info.tiny, 1 - info.epsneg, 1 + info.eps, 2 / info.eps - 1, info.max]
    magnitudes = np.array([0, 0.5, 1, 2, 2.5, 3, 2000, np.inf, np.nan, *edges], dtype)
    operands = combinations(np.concatenate([magnitudes, -magnitudes]), OPERATORS[name].arity)
    expected = OPERATORS[name].reference(*operands)
    # Where the terms of logaddexp cancel, what is left is rounding error, in NumPy too.
    cancels = name.startswith("logaddexp") & (np.max(operands, axis=0) < -0.25) & (abs(expected) < 0.25)
    operands, expected = [operand[~cancels] for operand in operands], expected[~cancels]
    numbers = ~np.isnan(expected)
    for actual in results(name, *operands):
        assert actual.dtype == expected.dtype
        np.testing.assert_allclose(actual, expected, rtol=5 * info.eps, atol=info.smallest_subnormal)
        np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]))
        np.testing.assert_array_equal(actual[expected == 0], 0)


def exact_cases(dtype):
    info = np.finfo(dtype)
    twos, tens, whole = np.arange(info.minexp - info.nmant, info.maxexp), np.arange(info.precision + 4), np.arange(250)
    bases, exponents = np.array([(b, e) for b in range(1, 300) for e in range(54) if b**e < 2 / info.eps]).T
    return [
        ("exp", [0], 1),
        ("cosh", [0], 1),
        ("cos", [[0, np.pi]], [1, -1]),
        ("sin", [np.pi / 2], 1),
        ("erfc", [[0, -10]], [1, 2]),
        ("erf", [[10, np.inf]], 1),
        ("tanh", [[30, np.inf]], 1),
        ("expm1", [[-50, -np.inf]], -1),
        ("arcsin", [1], np.pi / 2),
        ("arccos", [[0, -1]], [np.pi / 2, np.pi]),
        ("exp2", [twos], 2.0**twos),
        ("log2", [2.0**twos], twos),
        ("log10", [10**tens], tens),
        ("cbrt", [whole**3], whole),
        ("hypot", [3 * whole, 4 * whole], 5 * whole),
        ("power", [bases, exponents], bases**exponents),
        ("power", [whole**2, np.full(whole.size, 0.5)], whole),
        ("power", [np.full(twos.size, 2), twos], 2.0**twos),
    ]


@in_both_precisions
def test_round_results_are_exact(dtype):
    for name, operands, expected in exact_cases(dtype):
        for actual in results(name, *(np.array(operand, dtype, ndmin=1) for operand in operands)):
            np.testing.assert_array_equal(actual, np.array(expected, dtype), name)


@in_both_precisions
@pytest.mark.parametrize("name", ["sin", "cos", "tanh", "erf"])
def test_a_bounded_function_never_passes_one(name, dtype):
    for actual in results(name, *arguments(name, dtype, 20_000)):
        assert not (abs(actual) > 1).any()


@in_both_precisions
@pytest.mark.parametrize("name", ["exp", "log", "sin", "power", "cbrt"])
def test_the_number_of_lanes_does_not_change_a_result(name, dtype):
    operands = arguments(name, dtype, 2000)
    scalar, *vectors = (run(OPERATORS[name].formula, *operands, lanes=lanes) for lanes in (1, 2, 8, 128))
    for vector in vectors:
        np.testing.assert_array_equal(vector, scalar)


@in_both_precisions
def test_every_function_compiles_for_arm(dtype):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple("aarch64-unknown-linux-gnu").create_target_machine()
    for row in (OPERATORS[name] for name in FUNCTIONS):
        text, _ = loop_text(row.formula, [np.dtype(dtype)] * row.arity, 4, Processor("generic", "+neon"))
        assert "x86" not in text
        assert "fmla" in machine.emit_assembly(llvm.parse_assembly(text))
