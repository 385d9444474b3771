"""Every exact operator and every cast gives NumPy's bits."""

import numpy as np
import pytest
from formula_loops import PROCESSORS, any_bits, combinations, run
from math_accuracy import FUNCTIONS

from onepass.ir.operators import OPERATORS, cast_to

DTYPES = [np.dtype(code) for code in ("?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8")]
HALF = np.dtype(np.float16)
TARGETS = [("host", 1), *((name, 16) for name in PROCESSORS)]
# Which of two tied zeros NumPy chooses depends on the machine, and on the position in the array.
TIES_ZEROS = {"maximum", "minimum", "fmax", "fmin", "clip"}

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def corners(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        info = np.finfo(dtype)
        edges = [info.smallest_subnormal, info.tiny, info.max, 1 / info.eps, 2 / info.eps - 1, 0.5 - info.eps / 4]
        magnitudes = np.array([0, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 7, 1e17, 1e-20, np.inf, np.nan, *edges], dtype)
        return np.concatenate([magnitudes, -magnitudes])
    powers = [2**exponent + step for exponent in (3, 4, 5, 6, 7, 15, 31, 49, 53, 63) for step in (-1, 0, 1)]
    magnitudes = np.array([0, 1, 2, 3, 5, 12, 100, *powers], np.uint64).astype(dtype)
    return np.unique(np.concatenate([magnitudes, -magnitudes]))


def spread(rng, dtype, size=4000):
    """Values of every magnitude. Small ones come together, since one large lane sends a vector down a rare path."""
    if dtype.kind == "b":
        return rng.random(size) < 0.5
    if dtype.kind == "f":
        moderate = rng.standard_normal(size) * 10.0 ** rng.integers(-3, 9, size)
        # Multiplying by one makes signalling NaNs quiet.
        return np.concatenate([moderate.astype(dtype), np.rint(moderate).astype(dtype), any_bits(rng, dtype, size) * 1])
    width = 8 * dtype.itemsize
    shifts = [rng.integers(least, width, size).astype(dtype) for least in (width // 4, 0)]
    return np.concatenate([any_bits(rng, dtype, size) >> shift for shift in (*shifts, 0)])


def operands_for(name, dtype):
    rng, arity = np.random.default_rng(0), OPERATORS[name].arity
    operands = [np.concatenate([grid, spread(rng, dtype)]) for grid in combinations(corners(dtype), arity)]
    if name == "where":
        operands[0] = rng.random(operands[0].size) < 0.5
    if name == "power":
        operands[1] = operands[1] & np.iinfo(dtype).max
    return operands


def assert_identical(actual, expected, operands):
    assert actual.dtype == expected.dtype
    wrong = actual != expected
    if expected.dtype.kind == "f":
        wrong = np.where(np.isnan(expected), ~np.isnan(actual), wrong | (np.signbit(actual) != np.signbit(expected)))
    assert not wrong.any(), [array[wrong][:5] for array in (*operands, actual, expected)]


def check(name, operands, lanes, processor="host"):
    row = OPERATORS[name]
    actual, expected = (
        run(row.formula, *operands, lanes=lanes, processor=PROCESSORS[processor]),
        row.reference(*operands),
    )
    assert actual.dtype == row.result_dtype(operands[-1].dtype)
    if name in TIES_ZEROS and actual.dtype.kind == "f":
        actual, expected = actual + 0, expected + 0
    assert_identical(actual, expected, operands)


def exact_dtypes(name):
    kinds = set(OPERATORS[name].kinds) - set("f" if name in FUNCTIONS else "")
    if name in ("floor", "ceil", "trunc") and np.floor(0).dtype.kind == "f":  # NumPy 2.0 converts to floats first.
        kinds = {"f"}
    return [dtype for dtype in DTYPES if dtype.kind in kinds]


@pytest.mark.parametrize("name", [name for name in OPERATORS if exact_dtypes(name)])
def test_an_exact_operator_gives_numpys_bits(name):
    for dtype in exact_dtypes(name):
        operands = operands_for(name, dtype)
        for lanes in (1, 16):
            check(name, operands, lanes)


@pytest.mark.parametrize("name", ["floor_divide", "remainder", "left_shift", "right_shift", "rint", "floor", "maximum"])
@pytest.mark.parametrize("processor, lanes", [("host", 2), ("host", 128), *((name, 8) for name in PROCESSORS)])
def test_other_widths_and_processors_agree(name, processor, lanes):
    for dtype in exact_dtypes(name):
        check(name, operands_for(name, dtype), lanes, processor)


@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if dtype.kind != "b"], ids=str)
@pytest.mark.parametrize("processor", PROCESSORS)
def test_division_is_exact_beside_a_multiple_of_the_divisor(dtype, processor):
    rng = np.random.default_rng(1)
    a, b = spread(rng, dtype, 20_000), spread(rng, dtype, 20_000)
    multiple = a // b * b
    if dtype.kind == "f":
        beside = [np.nextafter(multiple, dtype.type(side)) for side in (-np.inf, np.inf)]
    else:
        beside = [multiple - 1, multiple + 1]
    for name in ("floor_divide", "remainder"):
        check(name, [np.concatenate([multiple, *beside]), np.tile(b, 3)], 8, processor)


@pytest.mark.parametrize("processor, lanes", TARGETS)
def test_where_moves_float16(processor, lanes):
    check("where", operands_for("where", HALF), lanes, processor)


def check_cast(x, dtype, lanes, processor):
    actual = run(cast_to(dtype).formula, x, lanes=lanes, processor=PROCESSORS[processor])
    assert_identical(actual, x.astype(dtype), [x])


@pytest.mark.parametrize("source", [*DTYPES, HALF], ids=str)
@pytest.mark.parametrize("processor, lanes", TARGETS)
def test_a_cast_gives_numpys_bits(source, processor, lanes):
    x = np.concatenate([corners(source), spread(np.random.default_rng(2), source)])
    for dtype in [*DTYPES, HALF]:
        representable = slice(None)
        if source.kind == "f" and dtype.kind in "iu":
            whole = np.trunc(x.astype(np.float64))
            representable = (whole >= np.iinfo(dtype).min) & (whole < float(np.iinfo(dtype).max + 1))
        check_cast(x[representable], dtype, lanes, processor)


@pytest.mark.parametrize("wide", [np.dtype(np.float32), np.dtype(np.float64)], ids=str)
@pytest.mark.parametrize("processor, lanes", TARGETS)
def test_every_float16_widens_and_every_tie_rounds_once(wide, processor, lanes):
    halves = np.arange(2**16, dtype=np.uint16).view(HALF)
    check_cast(halves, wide, lanes, processor)
    steps = np.append(halves[:0x7C00].astype(wide), wide.type(2**16))
    ties = (steps[:-1] + steps[1:]) / 2
    x = np.concatenate([steps, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    check_cast(np.concatenate([x, -x]), HALF, lanes, processor)


@pytest.mark.parametrize("source", ["f4", "f8"])
@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "u4", "u8"])
def test_a_float_outside_a_narrow_or_unsigned_type_wraps(source, dtype):
    x = np.array([-1, -1.5, -200, 300.7, 70_000, -70_000, 2**30, -(2**31)], source)
    for lanes in (1, 16):
        assert_identical(run(cast_to(np.dtype(dtype)).formula, x, lanes=lanes), x.astype(np.int64).astype(dtype), [x])
