"""NumPy: dtypes, integer and floating-point corner values, and the accuracy of reductions."""

import numpy as np
from marks import may_fall_back, observes, within
from samples import SPECIALS, N, accurate, floats, ints, outcome, pairs, tiled, whole


def case_python_scalars_are_weak(jit):
    """A Python scalar takes the array's dtype, and is rounded to it before use (NEP 50)."""
    f = jit(lambda x, i: (x * 0.1, 1 / x, x + 16_777_217, x**2, x == 0.1, i + 3, i * 0.5, i / 3))
    x = floats(dtype=np.float32)
    x[::5] = 0.1
    return f(x, ints(-128, 128, dtype=np.int8))


def case_scalar_type_changes_between_calls(jit):
    """2, 2.0, True and NumPy scalars compare equal or nearly so, yet each promotes in its own way."""
    f = jit(lambda x, s: x * s + s)
    scalars = [1, 1.0, True, np.float32(1), np.float64(1), np.int64(1), np.array(1.0), 2]
    return [f(whole(dtype=dtype), s) for dtype in (np.float32, np.int16) for s in scalars]


def case_mixed_dtypes_promote(jit):
    """Pairs of arrays promote by NumPy's table, not by C's."""
    f = jit(lambda a, b: (a + b, a / b, np.where(a > b, a, b)))
    kinds = [("i1", "u1"), ("i4", "f4"), ("i2", "f4"), ("u4", "i4"), ("u8", "i8"), ("?", "i1"), ("f4", "f8")]
    return [f(whole(dtype=a), whole(dtype=b, seed=1)) for a, b in kinds]


@may_fall_back
def case_python_int_out_of_range(jit):
    """Adding a Python int that does not fit the dtype raises OverflowError; comparing with one works."""
    add, less = jit(lambda x, k: x * 2 + k), jit(lambda x, k: x * 2 < k)
    x = ints(0, 256, dtype=np.uint8)
    return [(outcome(add, x, k), less(x, k)) for k in (5, 255, 256, -1, 2**70)]


def case_integers_wrap_at_every_step(jit):
    """Each intermediate wraps in its own dtype, and signed overflow is not assumed away."""
    f = jit(lambda a, b: ((a + b) // 2, a * b > 0, a + 1 > a, (a - b).astype(np.float64)))
    seen = []
    for dtype in (np.int8, np.uint8, np.uint16, np.int32, np.int64):
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        seen.append(f(*pairs([low, low + 1, 0, 3, high - 1, high], [low, 1, 2, high], dtype)))
    return seen


def case_integer_division_floors(jit):
    """// rounds down and % takes the divisor's sign, for variable and constant divisors alike."""
    f = jit(lambda a, b: (a // b, a % b, a // 4, a % 4, a // -3, a % -3))
    return f(*pairs([-(2**62) - 1, -13, -12, -1, 0, 1, 12, 13, 2**62 + 1], [-12, -5, -1, 1, 5, 12], np.int64))


def case_integer_division_never_traps(jit):
    """Dividing by zero gives 0 and the lowest integer over -1 wraps; neither kills the process."""
    f = jit(lambda a, b: (a // b, a % b, a / b, -a, np.abs(a)))
    return [f(*pairs([np.iinfo(dtype).min, -5, 0, 5], [0, -1, 3], dtype)) for dtype in (np.int32, np.int64)]


def case_shifts_past_the_width(jit):
    """A shift by the width or more gives 0, or -1 for a negative value shifted right."""
    f = jit(lambda a, n: (a << n, a >> n))
    return [f(*pairs([-100, -1, 0, 1, 100], [0, 1, 7, 8, 31, 32, 63, 64, 100], dtype)) for dtype in ("i1", "i4", "i8")]


def case_uint64_compares_exactly_with_int64(jit):
    """Comparing uint64 with int64 neither wraps nor rounds through float64."""
    f = jit(lambda u, i: (u == i, u > i, u <= i))
    unsigned = tiled([2**64 - 1, 2**63, 2**53 + 1, 0, 2**63 - 1, 7], np.uint64)
    return f(unsigned, tiled([-1, 2**63 - 1, 2**53, -(2**63), 2**63 - 1, 7], np.int64))


def case_bool_arithmetic(jit):
    """On bools + is or, * is and, ~ is not, and a sum counts."""
    f = jit(lambda p, q: (p + q, p * q, ~p, p ^ q, (p + q) * 3, p + 1, p * 2.5, (p + q).sum(), p.any(), p.all()))
    return f(floats() > 0, floats(seed=1) > 0)


def case_casts(jit):
    """Casts truncate towards zero, wrap integers, round to nearest, and treat NaN as true."""

    @jit
    def f(x, i, s):
        return x.astype(np.int32), x.astype(np.float32) - x, i.astype(np.uint8), i.astype(np.float32), s.astype(bool)

    return f(floats() * 1000, ints(-(2**62), 2**62), tiled(SPECIALS))


@may_fall_back
def case_float16_rounds_at_every_step(jit):
    """float16 intermediates are rounded, and overflow, as float16."""
    f = jit(lambda a, b: ((a * b) / b, (a + b) - a, np.sqrt(np.abs(a)) * 0.1))
    return f(floats(dtype=np.float16) * 300, floats(dtype=np.float16, seed=1) * 300)


@may_fall_back
@within(1e-14)
def case_complex_without_overflow(jit):
    """Complex abs and division do not overflow on large parts, and sqrt respects the branch cut."""
    f = jit(lambda z, w: (np.abs(z), z / w, (z * 1e-200).conj() * 1j, np.sqrt(z), z.real))
    return f(tiled([3e200 + 4e200j, complex(-4, 0.0), complex(-4, -0.0), 1 - 2j], complex), tiled([2e200j, 3], complex))


def case_no_fused_multiply_add(jit):
    """A product is rounded before it is added, so a * b - b * a is exactly zero."""
    f = jit(lambda a, b, c: (a * b + c, a * b - b * a, np.sqrt(a * a + c * c)))
    return [f(*(floats(dtype=dtype, seed=s) for s in range(3))) for dtype in (np.float32, np.float64)]


def case_no_algebraic_shortcuts(jit):
    """x * 0, x + 0, x - x, x / x, division by a constant and chains of constants are computed as written."""
    f = jit(lambda x: (x * 0, x + 0, 0 - x, -x, x - x, x / x, x / 3, x * 0.1 * 10, (x + 1e8) - 1e8, x != x))
    return f(tiled(SPECIALS)), f(floats())


def case_nan_in_elementwise_choices(jit):
    """maximum, minimum, clip and sign pass NaN on from either side; comparisons with NaN are false."""

    @jit
    def f(a, b):
        ties = np.maximum(a, b), np.minimum(a, b), np.clip(a, -1, 2), np.sign(a)
        return [tie + 0.0 for tie in ties], np.where(a < b, a, b), ~(a >= b), np.abs(a)  # Tied zeros have no set sign.

    return [f(*pairs(SPECIALS, SPECIALS, dtype)) for dtype in (np.float32, np.float64)]


def case_nan_in_reductions(jit):
    """One NaN anywhere makes max, min and sum NaN, and argmax points at the first."""
    f = jit(lambda x: ((x + 1).max(), (x + 1).min(), x.sum(), x.argmax(), np.argmin(x)))
    seen = []
    for positions in ([], [0], [N - 1], [30_001, 60_000]):
        x = whole(dtype=np.float32)
        x[positions] = np.nan
        seen.append(f(x))
    return seen


def case_argmax_takes_the_first_tie(jit):
    """Ties go to the lowest C-order index whatever the layout, and rows of -inf have a maximum."""
    f = jit(lambda x: (x.argmax(), x.argmax(axis=0), x.argmin(axis=1), x.max(axis=1)))
    x = -whole((700, 301))
    x[0] = -np.inf
    return f(x), f(np.asfortranarray(x))


def case_where_ignores_the_other_branch(jit):
    """NaN or inf in the branch not taken does not leak into the result."""
    f = jit(lambda x: (np.where(x > 0, np.sqrt(x), 0), np.where(x != 0, 1 / x, -0.0), np.where(x, 1, 2)))
    return f(tiled(SPECIALS, np.float32))


@within(1e-15)
def case_power_special_values(jit):
    """pow keeps its rules for negative bases, zeros, infinities and NaN."""
    f = jit(lambda a, b: (a**b, a**3, a**-2, a**0, 2.0**b))
    return f(*pairs(SPECIALS, SPECIALS))


def case_float_floor_division_and_rounding(jit):
    """Float // and % follow Python's sign rule exactly, and rounding goes to even."""
    f = jit(lambda a, b: (a // b, a % b, np.rint(a), np.floor(a), np.ceil(a)))
    return f(*pairs([*SPECIALS, 1.5, 2.5, 1e17, -1e-20, 0.49999999999999994], [*SPECIALS, 0.1]))


@within(1e-6)
def case_sine_of_large_arguments(jit):
    """float32 sin and cos stay accurate far from zero."""
    f = jit(lambda x: (np.sin(x), np.cos(x)))
    return f(np.geomspace(1e-3, 1e38, N).astype(np.float32)), f(tiled(SPECIALS, np.float32))


@within(1e-6, 3e-45)
def case_exp_log_tanh_over_the_whole_range(jit):
    """float32 exp, log and tanh overflow, underflow and saturate where they should, and keep tiny values."""
    f = jit(lambda x: (np.exp(x), np.log(x), np.tanh(x), np.log1p(x), np.expm1(x)))
    inputs = np.linspace(-110, 110, N), np.geomspace(1e-44, 1e38, N), tiled(SPECIALS)
    return [f(x.astype(np.float32)) for x in inputs]


def case_subnormals_are_kept(jit):
    """Subnormals are not flushed to zero, in the call or in the caller afterwards."""
    f = jit(lambda x: (x + x, x / 2, x * 1e30, x > 0, np.sqrt(x)))
    x = tiled([1e-45, 3e-42, 1.2e-38, 0], np.float32)
    return f(x), f(tiled([5e-324, 1e-310])), x * 2


def case_integer_reductions_widen(jit):
    """Sums and scans of narrow integers widen to 64 bits and stay exact; max does not widen."""
    f = jit(lambda x: (x.sum(), x.sum(axis=0), np.cumsum(x, axis=1), x.max(), x.min(axis=1, keepdims=True)))
    tops = [(np.int8, 127), (np.uint8, 255), (np.int32, 2**31 - 1), (np.int64, 2**62)]
    return [f(ints(top // 2, top, (300, 220), dtype)) for dtype, top in tops]


@observes(("float32", (), True), ("float32", (), True))
def case_long_float32_sum_is_accurate(jit):
    """A float32 sum or mean of 20 million terms is as accurate as a pairwise sum."""
    f = jit(lambda x: ((x * 2).sum(), x.mean()))
    x = np.resize(np.abs(floats(dtype=np.float32)) + 1, 20_000_003)
    total, mean = f(x)
    return accurate(total, 2 * x.sum(dtype=float), 5e-7), accurate(mean, x.mean(dtype=float), 5e-7)


def case_variance_of_offset_data(jit):
    """var and std do not cancel catastrophically when the mean dwarfs the spread."""
    f = jit(lambda x: (x.var(), x.std(axis=1, ddof=1)))
    x = floats((40, 25_001), np.float32) + 3000
    variance, deviation = f(x)
    exact = x.astype(float)
    return accurate(variance, exact.var(), 1e-5), accurate(deviation, exact.std(axis=1, ddof=1), 1e-5)


def case_cumsum_is_accurate(jit):
    """A long float32 running sum is as accurate as a sequential one, and a NaN spoils only what follows it."""
    f = jit(lambda x: np.cumsum(x * 2))
    x = np.abs(floats(1_000_003, np.float32)) + 1
    clean = accurate(f(x), np.cumsum(x * 2.0, dtype=float), 5e-4)
    x[700_001] = np.nan
    return clean, np.isnan(f(x))


@may_fall_back
def case_errstate_raise(jit):
    """Under np.errstate(...='raise') a bad operation raises, even if the function was compiled outside it."""
    f = jit(lambda a, b: np.sqrt(a) / b + 1)
    good, zero = whole(), whole() - 1
    seen = [f(good, zero), f(good, zero)]
    with np.errstate(divide="raise", invalid="raise"):
        seen += [outcome(f, good, good), outcome(f, good, zero), outcome(f, -good, good)]
    return seen, f(good, zero)
