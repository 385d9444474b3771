"""Every operator and cast as generated Triton: its values under the interpreter, and that it compiles."""

import itertools

import numpy as np
import pytest

pytest.importorskip("triton")

from formula_loops import combinations
from gpu_kernels import binary, launches
from graphs import run_graph
from math_accuracy import FUNCTIONS, HAS_LONG_DOUBLE, arguments, true_values, ulps
from test_operators import DTYPES, HALF, TIES_ZEROS, assert_identical, corners, exact_dtypes, operands_for, spread

from onepass.ir import build
from onepass.ir.graph import Graph, Result
from onepass.ir.operators import BOOL, OPERATORS, cast_to

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def apply(operator, *operands):
    return run_graph(lambda *nodes: build.apply(operator, *nodes), operands, "triton-interpreter")


@pytest.mark.parametrize("name", [name for name in OPERATORS if exact_dtypes(name)])
def test_an_exact_operator_gives_numpys_bits(name):
    row = OPERATORS[name]
    for dtype in exact_dtypes(name):
        grid = len(corners(dtype)) ** row.arity
        operands = [np.concatenate([x[:grid][:: 1 + grid // 5000], x[grid::16]]) for x in operands_for(name, dtype)]
        actual, expected = apply(row, *operands), row.reference(*operands)
        if name in TIES_ZEROS and dtype.kind == "f":
            actual, expected = actual + 0, expected + 0
        assert_identical(actual, expected, operands)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", [name for name in FUNCTIONS if not OPERATORS[name].libdevice])
def test_a_math_function_is_within_4_ulp_and_has_numpys_special_values(name, dtype):
    if dtype == np.float64 and not HAS_LONG_DOUBLE:
        pytest.skip("the true values need a type wider than float64")
    row, operands = OPERATORS[name], arguments(name, dtype, 100)
    assert ulps(name, operands, apply(row, *operands), true_values(name, operands)).max() <= 4
    special = combinations(np.array([0, -0.0, 1, -1, np.inf, -np.inf, np.nan], dtype), row.arity)
    np.testing.assert_allclose(apply(row, *special), row.reference(*special), rtol=5 * np.finfo(dtype).eps)


@pytest.mark.parametrize("source", [*DTYPES, HALF], ids=str)
def test_a_cast_gives_numpys_bits(source):
    everything = np.concatenate([corners(source), spread(np.random.default_rng(2), source, 300)])
    for dtype in [*DTYPES, HALF]:
        x = everything
        if source.kind == "f" and dtype.kind in "iu":
            whole = np.trunc(x.astype(np.float64))
            x = x[(whole >= np.iinfo(dtype).min) & (whole < float(np.iinfo(dtype).max + 1))]
        assert_identical(apply(cast_to(dtype), x), x.astype(dtype), [x])


def compile_together(inputs, values, capability):
    graph = Graph(tuple(inputs), tuple(Result(value, (0,)) for value in values))
    return "".join(binary(launch, capability).ptx for launch in launches(graph))


@pytest.mark.parametrize("dtype, capability", list(zip(DTYPES, itertools.cycle([80, 90]))), ids=str)
def test_every_operator_compiles_to_exact_instructions(dtype, capability):
    condition, *operands = (build.array(kind, (4096,), (1,)) for kind in (BOOL, dtype, dtype, dtype))
    rows = [row for row in OPERATORS.values() if dtype.kind in row.kinds and row.name != "where"]
    values = [build.apply(row, *operands[: row.arity]) for row in rows if not row.libdevice]
    values += [build.apply(OPERATORS["where"], condition, *operands[:2])]
    values += [build.cast(operands[0], other) for other in [*DTYPES, HALF]]
    ptx = compile_together([condition, *operands], values, capability)
    assert "div.full" not in ptx and "sqrt.approx" not in ptx
    compile_together(operands[:1], [build.apply(row, operands[0]) for row in rows if row.libdevice], capability)
