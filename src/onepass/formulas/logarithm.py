"""Logarithms, and the functions made from them. Each writes its argument as m * 2**e with m near 1."""

import math

import numpy as np

from onepass.formulas import coefficients, exponential
from onepass.formulas.exact import maximum
from onepass.formulas.exponential import LN_2
from onepass.formulas.floats import copysign, is_nan, multiply_add, polynomial, scale, split, sqrt
from onepass.formulas.value import Value

_HUGE = 2.0**30
"""Past this, 1 is lost when it is added to a square."""


def log(x: Value) -> Value:
    m, e = split(x)
    return multiply_add(e, LN_2, _log_near_one(m))


def log2(x: Value) -> Value:
    m, e = split(x)
    return multiply_add(_log_near_one(m), 1 / LN_2, e)


def log10(x: Value) -> Value:
    # log10(2) comes in two parts so that a power of ten gives a whole number.
    m, e = split(x)
    high, low = coefficients.LOG10_2[x.dtype.name]
    return multiply_add(e, high, multiply_add(_log_near_one(m), math.log10(math.e), e * low))


def log1p(x: Value) -> Value:
    rounded = x + 1
    m, e = split(rounded)
    lost = (x - (rounded - 1)) / rounded
    return copysign(multiply_add(e, LN_2, _log_near_one(m) + is_nan(lost).select(0, lost)), x)


def arcsinh(x: Value) -> Value:
    magnitude, square = abs(x), x * x
    return copysign(_inverse_hyperbolic(magnitude, magnitude + square / (1 + sqrt(square + 1))), x)


def arccosh(x: Value) -> Value:
    excess = (x < 1).select(math.nan, x - 1)
    return _inverse_hyperbolic(x, excess + sqrt(multiply_add(excess, excess, excess + excess)))


def arctanh(x: Value) -> Value:
    magnitude = abs(x)
    return copysign(log1p((magnitude + magnitude) / (1 - magnitude)) * 0.5, x)


def logaddexp(a: Value, b: Value) -> Value:
    n, r = exponential.reduce(exponential.clamp(-_distance(a, b), LN_2))
    return maximum(a, b) + _softplus(n, r)


def logaddexp2(a: Value, b: Value) -> Value:
    n, r = exponential.reduce_base_2(exponential.clamp(-_distance(a, b), 1))
    return maximum(a, b) + _softplus(n, r * LN_2) * (1 / LN_2)


def _softplus(n: Value, r: Value) -> Value:
    """log(1 + 2**n * exp(r)). The errors of two functions add up here, so it takes the longer polynomial of expm1."""
    return log1p(scale(exponential.small_expm1(r) + 1, n))


def _distance(a: Value, b: Value) -> Value:
    """Zero between equal infinities too."""
    return a.equal(b).select(0, abs(a - b))


def _inverse_hyperbolic(x: Value, excess: Value) -> Value:
    """log(1 + excess), or log(2 * x) where x is so large that computing the excess may have overflowed."""
    huge = x > _HUGE
    result = log1p(huge.select(x - 1, excess))
    return huge.select(result + LN_2, result)


def _log_near_one(m: Value) -> Value:
    f = m - 1
    if m.dtype == np.float32:
        return multiply_add(f * f, polynomial(f, coefficients.LOG1P), f)
    # A division halves the number of terms. With 2 s = f - s f, its rounding error stays out of the leading one.
    s = f / (m + 1)
    square = s * s
    return multiply_add(s, multiply_add(square, polynomial(square, coefficients.LOG_RATIO), -f), f)
