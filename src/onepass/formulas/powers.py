"""Powers and roots."""

import math

import numpy as np

from onepass.formulas import coefficients, exponential
from onepass.formulas.floats import (
    at_least,
    by_precision,
    copysign,
    fma,
    is_finite,
    is_infinite,
    is_nan,
    multiply_add,
    nearest_integer,
    polynomial,
    power_of_two,
    scale,
    split,
    sqrt,
    unsigned,
)
from onepass.formulas.value import Value


def power(x: Value, y: Value) -> Value:
    if x.dtype.kind != "f":
        return _integer_power(x, y)
    magnitude = _single_power(abs(x), y) if x.dtype == np.float32 else _double_power(abs(x), y)
    return magnitude.patch(~((x > 0) & is_finite(x + y)), lambda: _special_power(x, y, magnitude))


def cbrt(x: Value) -> Value:
    m, e = split(abs(x))
    third = nearest_integer(e, 1 / 3)
    w = m * power_of_two(multiply_add(third, -3, e))
    root = polynomial(w, coefficients.CBRT)
    # Each step of Halley's method triples the number of good bits.
    for _ in range(1 if x.dtype == np.float32 else 2):
        excess = multiply_add(root * root, root, -w)
        root = root - root * excess / multiply_add(excess, 2, w * 3)
    return is_finite(e).select(copysign(root * power_of_two(third), x), x)


def hypot(a: Value, b: Value) -> Value:
    # Scaling by a power of two keeps the squares from overflowing or vanishing.
    large, factor = by_precision(a, 2.0**40, 2.0**400), by_precision(a, 2.0**100, 2.0**700)
    longest = at_least(abs(a), abs(b))
    huge, tiny = longest > large, longest < 1 / large
    down = huge.select(1 / factor, tiny.select(a.like(factor), 1))
    up = huge.select(factor, tiny.select(a.like(1 / factor), 1))
    x, y = a * down, b * down
    return (is_infinite(a) | is_infinite(b)).select(math.inf, sqrt(multiply_add(x, x, y * y)) * up)


def _integer_power(x: Value, y: Value) -> Value:
    """By repeated squaring. NumPy refuses a negative exponent; here it counts as a large one."""

    def step(product: Value, base: Value, exponent: Value) -> tuple[Value, Value, Value]:
        return (exponent & 1).equal(0).select(product, product * base), base * base, exponent >> 1

    return x.emitter.iterate((x.like(1), x, unsigned(y)), lambda _, __, exponent: exponent > 0, step)[0]


def _single_power(x: Value, y: Value) -> Value:
    """2**(y * log2(x)). The exponent needs eight more bits than the result, so it is a float64."""
    m, e = (part.astype(np.float64) for part in split(x))
    s = (m - 1) / (m + 1)
    logarithm = multiply_add(s, polynomial(s * s, coefficients.COARSE_LOG2_RATIO), e)
    n, r = exponential.reduce_base_2(exponential.clamp(logarithm * y.astype(np.float64), 0.25))
    return (polynomial(r, coefficients.COARSE_EXP2) * power_of_two(n)).astype(np.float32)


def _double_power(x: Value, y: Value) -> Value:
    """exp(y * log(x)). The exponent needs eleven more bits than the result, so it is a sum of two floats."""
    logarithm, logarithm_low = _fine_log(x)
    product, product_low = _exact_product(logarithm, y)
    clamped = exponential.clamp(product, exponential.LN_2)
    product_low = clamped.equal(product).select(multiply_add(logarithm_low, y, product_low), 0)
    n, r, correction = exponential.reduce_in_parts(clamped)
    r_low = multiply_add(n, correction, product_low)
    # The exact part of r is added last, so that a power such as 10.0**2.0 comes out whole.
    rounded = r + r_low
    return scale(r + multiply_add(rounded * rounded, polynomial(rounded, coefficients.EXPM1), r_low) + 1, n)


def _fine_log(x: Value) -> tuple[Value, Value]:
    """log(x) = e log(2) + 2 s + 2 s**3 / 3 + ..., with s = (m - 1) / (m + 1), as a sum of two floats."""
    m, e = split(x)
    f, inverse = m - 1, 1 / (m + 1)
    s = f * inverse
    s_low = fma(-s, f, multiply_add(s, -2, f)) * inverse
    square, square_low = _exact_product(s, s)
    cube, cube_low = _exact_product(square, s)
    two_thirds, two_thirds_low = coefficients.TWO_THIRDS["float64"]
    cubic, low = _exact_product(cube, s.like(two_thirds))
    low = multiply_add(multiply_add(square_low, s, cube_low), two_thirds, low)
    low = multiply_add(s_low + s_low, multiply_add(square, square + 1, 1), low)
    low = multiply_add(cube, multiply_add(square, polynomial(square, coefficients.FINE_LOG_RATIO), two_thirds_low), low)
    ln_2, ln_2_low = coefficients.LN_2["float64"]
    total, first_error = _exact_sum(e * ln_2, s + s)
    total, second_error = _exact_sum(total, cubic)
    return _exact_sum(total, multiply_add(e, ln_2_low, first_error + second_error) + low)


def _exact_product(a: Value, b: Value) -> tuple[Value, Value]:
    product = a * b
    return product, fma(a, b, -product)


def _exact_sum(larger: Value, smaller: Value) -> tuple[Value, Value]:
    total = larger + smaller
    return total, (larger - total) + smaller


def _special_power(x: Value, y: Value, magnitude: Value) -> Value:
    """C's rules for a base that is negative or zero, and for operands that are not finite."""
    base = abs(x)
    extreme = base.equal(0) | is_infinite(x) | is_infinite(y)
    magnitude = extreme.select(((base > 1) ^ (y > 0)).select(0, x.like(math.inf)), magnitude)
    whole, even = (part.apply("rint").equal(part) for part in (y, y * 0.5))
    signed = (whole & ~even).select(copysign(magnitude, x), magnitude)
    undefined = is_nan(x) | is_nan(y) | ((x < 0) & ~whole & ~extreme)
    one = y.equal(0) | x.equal(1) | (base.equal(1) & is_infinite(y))
    return one.select(1, undefined.select(math.nan, signed))
