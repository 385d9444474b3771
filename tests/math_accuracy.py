"""Measures the error of the math functions in ulp. Run as a script, it prints the table in docs/math.md."""

import sys

import mpmath
import numpy as np
import scipy.special
from formula_loops import PROCESSORS, Loop, any_bits, run

from onepass.formulas.floats import at_least, at_most, bits, is_nan
from onepass.ir.operators import OPERATORS

# The width of the part of each domain where the function does the most: polynomials change, or results overflow.
FUNCTIONS = {
    **dict.fromkeys(["exp", "exp2", "expm1", "sinh", "cosh"], lambda info: 1.2 * info.maxexp),
    **dict.fromkeys(["log", "log2", "log10", "log1p", "arcsinh", "arccosh", "arctan", "cbrt"], lambda info: 4),
    **dict.fromkeys(["arcsin", "arccos", "arctanh"], lambda info: 1),
    **dict.fromkeys(["sin", "cos", "tan"], lambda info: 2.0 ** (info.nmant * 0.8)),
    **dict.fromkeys(["tanh", "erf", "erfc", "logaddexp", "logaddexp2"], lambda info: 30),
    **dict.fromkeys(["arctan2", "hypot", "power", "float_power"], lambda info: 10),
}
HAS_LONG_DOUBLE = np.finfo(np.longdouble).nmant >= 63


def arguments(name, dtype, size, seed=0):
    """`size` points from each of several distributions, which together cover every float."""
    rng, info = np.random.default_rng(seed), np.finfo(dtype)
    width = FUNCTIONS[name](info)

    def signed(magnitudes):
        return magnitudes * rng.choice([-1, 1], size)

    def operand():
        tiny = signed(2.0 ** rng.uniform(-info.nmant, 0, size))
        parts = [rng.uniform(-width, width, size), rng.uniform(-2, 2, size), signed(1 + tiny)]
        parts += [signed(width * 2.0 ** rng.uniform(-30, 0, size)), any_bits(rng, dtype, size)]
        if name in ("sin", "cos", "tan"):
            parts.append(np.rint(width ** rng.random(size)) * (np.pi / 2))
        return np.concatenate([part.astype(dtype) * 1 for part in parts])

    operands = [operand() for _ in range(OPERATORS[name].arity)]
    if "power" not in name:
        return operands
    # Few random pairs have a finite power. These do, and reach both ends of the range.
    x, y = operands
    reaching = (rng.uniform(info.minexp - info.nmant, info.maxexp, x.size) / np.log2(abs(x))).astype(dtype)
    return [np.concatenate([x, abs(x), x]), np.concatenate([y, reaching, np.rint(reaching)])]


def true_values(name, operands):
    """In a type with at least eleven more bits."""
    single = operands[0].dtype == np.float32
    wide = np.float64 if single else np.longdouble
    if name.startswith("logaddexp"):
        # NumPy rounds the difference first.
        a, b = operands
        return np.maximum(a, b) + getattr(np, name)(0, -abs(a - b).astype(wide))
    if name not in ("erf", "erfc"):
        return getattr(np, name)(*(operand.astype(wide) for operand in operands))
    if single:
        return getattr(scipy.special, name)(operands[0].astype(np.float64))
    with mpmath.workprec(80):
        values = (getattr(mpmath, name)(x) for x in np.clip(operands[0], -30, 30).tolist())
        return np.array([mpmath.nstr(value, 24) for value in values], np.longdouble)


def ulps(name, operands, actual, true):
    info, size = np.finfo(actual.dtype), abs(true)
    if name.startswith("logaddexp"):
        # The two terms can cancel, in NumPy too, so the error counts against the larger.
        larger = np.maximum(*operands)
        size = np.fmax(size, np.fmax(abs(larger), abs(true - larger)))
    exponent = np.frexp(np.clip(size, info.tiny, info.max))[1]
    # Infinity counts as the float after the largest.
    top = np.ldexp(true.dtype.type(1), info.maxexp)
    error = abs(np.clip(actual.astype(true.dtype), -top, top) - np.clip(true, -top, top))
    error = np.ldexp(error, info.nmant + 1 - exponent)
    return np.where(np.isnan(actual) & np.isnan(true), 0, np.where(np.isnan(error), np.inf, error))


def worst_errors(name, dtype, size, targets):
    """For each (processor, lanes), the largest error and its arguments."""
    if name in ("erf", "erfc") and dtype == np.float64:
        size //= 20  # mpmath is slow.
    with np.errstate(all="ignore"):
        operands = arguments(name, dtype, size)
        true = true_values(name, operands)
        for processor, lanes in targets:
            actual = run(OPERATORS[name].formula, *operands, lanes=lanes, processor=PROCESSORS[processor])
            errors = ulps(name, operands, actual, true)
            yield float(errors.max()), [operand[errors.argmax()] for operand in operands]


def worst_of_every_float32(name):
    """The float64 formula gives the true values, so that the whole comparison runs as generated code."""
    formula, info = OPERATORS[name].formula, np.finfo(np.float32)

    def error(x):
        if name in ("sin", "cos", "tan"):
            x = (abs(x) > 2.0**17).select(0, x)  # The rest is the C library's work.
        both = formula(x).astype(np.float64), formula(x.astype(np.float64))
        actual, true = (at_least(at_most(value, 2.0**128), -(2.0**128)) for value in both)
        size = at_least(at_most(abs(true), info.max), info.tiny)
        ulp = (bits(size) & bits(size.like(np.inf))).view(np.float64) * info.eps
        return (is_nan(actual) & is_nan(true)).select(0, abs(actual - true) / ulp).astype(np.float32)

    loop, block = Loop(error, [np.dtype(np.float32)], 32), np.arange(2**16, dtype=np.uint32)
    return np.max([loop((block + start).view(np.float32)).max() for start in range(0, 2**32, block.size)])


def main():
    print("| Function | every float32 | float32 | float64 | float32, no FMA | float64, no FMA |")
    print("|---|---|---|---|---|---|")
    for name in sys.argv[1:] or sorted(FUNCTIONS):
        single, double = (
            [error for error, _ in worst_errors(name, dtype, 200_000, [("host", 16), ("baseline", 4)])]
            for dtype in (np.float32, np.float64)
        )
        every = f"{worst_of_every_float32(name):.2f}" if OPERATORS[name].arity == 1 else ""
        print(f"| `{name}` | {every} | {single[0]:.2f} | {double[0]:.2f} | {single[1]:.2f} | {double[1]:.2f} |")


if __name__ == "__main__":
    main()
