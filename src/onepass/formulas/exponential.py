"""Exponentials. Each writes its argument as n * log(2) + r with r small, and scales a polynomial in r by 2**n."""

import math

from onepass.formulas import coefficients
from onepass.formulas.floats import (
    at_least,
    at_most,
    by_precision,
    copysign,
    exponent_bias,
    fraction_bits,
    multiply_add,
    nearest_integer,
    polynomial,
    power_of_two,
    rounder,
    scale,
)
from onepass.formulas.value import Value

LN_2 = math.log(2)


def exp(x: Value) -> Value:
    n, r = reduce(clamp(x, LN_2))
    return scale(polynomial(r, coefficients.EXP), n)


def exp2(x: Value) -> Value:
    n, r = reduce_base_2(clamp(x, 1))
    return scale(polynomial(r, coefficients.EXP2), n)


def expm1(x: Value) -> Value:
    n, r = reduce(at_most(at_least(x, -saturation(x)), (exponent_bias(x) + 1.25) * LN_2))
    # 2**n can overflow when the result does not, so this computes half of the result.
    power = power_of_two(n - 1)
    half = multiply_add(small_expm1(r), power, power - 0.5)
    return (abs(x) < by_precision(x, 2.0**-25, 2.0**-54)).select(x, half + half)


def saturating_expm1(x: Value) -> Value:
    """expm1 for erf and tanh. They flatten out as x grows, so they need neither range checks nor all of log(2)."""
    n = nearest_integer(x, 1 / LN_2)
    power = power_of_two(n)
    return multiply_add(small_expm1(multiply_add(n, -LN_2, x)), power, power - 1)


def cosh(x: Value) -> Value:
    n, r = reduce(at_most(abs(x), _limit(x) * LN_2))
    half = scale(polynomial(r, coefficients.EXP), n - 1)
    return half + 0.25 / half


def sinh(x: Value) -> Value:
    magnitude = abs(x)
    n, r = reduce(at_most(magnitude, _limit(x) * LN_2))
    small, power = small_expm1(r), power_of_two(n)
    grown = multiply_add(small, power, power - 1)
    moderate = (grown + grown / (grown + 1)) * 0.5
    return copysign((magnitude > saturation(x)).select(scale(small + 1, n - 1), moderate), x)


def tanh(x: Value) -> Value:
    grown = saturating_expm1(at_most(abs(x + x), saturation(x)))
    return copysign(grown / (grown + 2), x)


def saturation(x: Value) -> float:
    """Past this, exp(-x) is lost when it is added to 1."""
    return (fraction_bits(x) + 4) * LN_2


def clamp(x: Value, unit: float) -> Value:
    """Brings x / unit into the range that `scale` takes. Beyond it, every result is zero or infinite anyway."""
    return at_most(at_least(x, -_limit(x) * unit), _limit(x) * unit)


def reduce(x: Value) -> tuple[Value, Value]:
    """A whole n and a small r, with x = n * log(2) + r."""
    n, r, correction = reduce_in_parts(x)
    return n, multiply_add(n, correction, r)


def reduce_in_parts(x: Value) -> tuple[Value, Value, float]:
    """n, an exact r and a tiny c, with x = n * log(2) + r + n * c."""
    high, low = coefficients.LN_2[x.dtype.name]
    n = nearest_integer(x, 1 / LN_2)
    return n, multiply_add(n, -high, x), -low


def reduce_base_2(x: Value) -> tuple[Value, Value]:
    n = (x + rounder(x)) - rounder(x)
    return n, x - n


def small_expm1(r: Value) -> Value:
    return multiply_add(r * r, polynomial(r, coefficients.EXPM1), r)


def _limit(x: Value) -> int:
    return exponent_bias(x) + fraction_bits(x) + 8
