"""erf and erfc. Each is one expression over the whole range, so no lane computes a branch that it does not need."""

from onepass.formulas import coefficients, exponential
from onepass.formulas.floats import at_most, by_precision, copysign, fma, multiply_add, polynomial, scale
from onepass.formulas.value import Value


def erf(x: Value) -> Value:
    """-expm1(log(erfc(x))). That logarithm is smooth, and matters less and less as x grows."""
    magnitude = at_most(abs(x), by_precision(x, 4, 6))
    logarithm = multiply_add(-magnitude, polynomial(magnitude, coefficients.ERF), -magnitude)
    return copysign(exponential.saturating_expm1(logarithm), x)


def erfc(x: Value) -> Value:
    """exp(-x**2) / (1 + 2 x), times a factor that stays near 1."""
    magnitude = at_most(abs(x), by_precision(x, 10.25, 27.4))
    # (x - 3) / (x + 3), in a form that is more accurate near zero.
    excess = polynomial(multiply_add(magnitude / (magnitude + 3), 2, -1), coefficients.ERFC)
    square, doubled = magnitude * magnitude, magnitude + magnitude
    divisor = doubled + 1
    inverse = 1 / divisor
    # The rounding errors of the square and of the inverse are put back through the exponent.
    shortfall = multiply_add(inverse, (divisor - 1) - doubled, fma(-inverse, divisor, 1))
    n, r = exponential.reduce(-square)
    growth = exponential.small_expm1(r + (shortfall - fma(magnitude, magnitude, -square)))
    tail = scale(multiply_add(inverse, multiply_add(excess, growth, excess) + growth, inverse), n)
    return (x < 0).select(2 - tail, tail)
