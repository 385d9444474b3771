"""Whole quotients and remainders, exactly as NumPy gives them. No machine divides vectors of integers, so floats do."""

import numpy as np

from onepass.formulas.floats import bits, copysign, flip_sign, fma, fraction_bits, multiply_add, rounder, unsigned
from onepass.formulas.value import Value

_SMALL = 1 << 49
"""Below this, float64 has the bits to spare that `_small_quotient` needs."""


def floor_divide(a: Value, b: Value) -> Value:
    if a.dtype.kind == "f":
        return _float_quotient(a, b)
    if a.lanes == 1:
        return _quotient_from_magnitudes(a, b)
    if a.dtype.itemsize < 8:
        real = np.float32 if a.dtype.itemsize < 4 else np.float64
        return _small_quotient(a.astype(real), b.astype(real)).astype(a.dtype)
    usual = _small_quotient(_small_to_float(a), _small_to_float(b)).astype(a.dtype)
    return usual.patch(unsigned(abs(a) | abs(b)) >= _SMALL, lambda: _quotient_from_magnitudes(a, b))


def remainder(a: Value, b: Value) -> Value:
    """With the divisor's sign."""
    if a.dtype.kind != "f":
        return b.equal(0).select(0, a - floor_divide(a, b) * b)
    rest = fmod(a, b)
    return copysign(_signs_differ(rest, b).select(rest + b, rest), b)


def fmod(a: Value, b: Value) -> Value:
    """With the dividend's sign."""
    if a.dtype.kind != "f":
        rest = remainder(unsigned(abs(a)), unsigned(abs(b))).view(a.dtype)
        return (a < 0).select(-rest, rest)
    dividend, divisor = abs(a), abs(b)
    quotient = (dividend / divisor).apply("trunc")
    rest = fma(-quotient, divisor, dividend)
    # The division may have rounded up to the next integer.
    rest = (rest < 0).select(rest + divisor, rest)
    usual = (dividend < divisor).select(a, copysign(rest, a))
    inexact = (quotient >= 2.0 ** (fraction_bits(a) + 1)) & (divisor > 0)
    return usual.patch(inexact, lambda: a.emitter.library("fmod", a, b))


def gcd(a: Value, b: Value) -> Value:
    def euclid(x: Value, y: Value) -> tuple[Value, Value]:
        return y.equal(0).select(x, y), remainder(x, y)

    divisor, _ = a.emitter.iterate((unsigned(abs(a)), unsigned(abs(b))), lambda _, y: y > 0, euclid)
    return divisor.view(a.dtype)


def lcm(a: Value, b: Value) -> Value:
    return floor_divide(unsigned(abs(a)), unsigned(gcd(a, b))).view(a.dtype) * abs(b)


def _signs_differ(rest: Value, b: Value) -> Value:
    return flip_sign(rest, b) < 0


def _float_quotient(a: Value, b: Value) -> Value:
    """Python's algorithm, whose roundings show once the quotient is large."""
    rest, ratio = fmod(a, b), a / b
    quotient = (a - rest) / b
    quotient = _signs_differ(rest, b).select(quotient - 1, quotient)
    whole = quotient.apply("floor")
    whole = (quotient - whole > 0.5).select(whole + 1, whole)
    return b.equal(0).select(ratio, copysign(whole, ratio))


def _reciprocal(b: Value, numerator: float = 1) -> Value:
    """Zero for zero, which makes the quotient zero. When the divisor is a scalar, LLVM takes this out of the loop."""
    return b.equal(0).select(0, numerator / b)


def _small_quotient(a: Value, b: Value) -> Value:
    """floor(a / b) as an integer, for whole floats with four bits to spare.

    a / b is a multiple of 1 / |b|. Moved up by half of that and down by a half, it is far enough from a tie that it
    rounds to its floor despite the error of the reciprocal.
    """
    inverse = _reciprocal(b)
    return _small_to_integer(multiply_add(a, inverse, multiply_add(abs(inverse), 0.5, -0.5)))


def _small_to_integer(x: Value) -> Value:
    """The nearest one. Before AVX-512, x86 has no instruction for this in 64 bits, nor for the way back."""
    return bits(x + rounder(x)) - bits(x.like(rounder(x)))


def _small_to_float(n: Value) -> Value:
    real = n.view(np.float64)
    return (bits(n) + bits(real.like(rounder(real)))).view(np.float64) - rounder(real)


def _quotient_from_magnitudes(a: Value, b: Value) -> Value:
    if a.dtype.kind == "u":
        return _unsigned_quotient(a, b)
    dividend, divisor = unsigned(abs(a)), unsigned(abs(b))
    # floor(-n / d) is ~((n - 1) // d) for positive n and d.
    negative = ((a ^ b) < 0) & (dividend > 0) & (divisor > 0)
    quotient = _unsigned_quotient(negative.select(dividend - 1, dividend), divisor).view(a.dtype)
    return negative.select(~quotient, quotient)


def _unsigned_quotient(a: Value, b: Value) -> Value:
    """For a scalar, or a vector of uint64."""
    if a.lanes == 1:
        return b.equal(0).select(0, a.apply("divide", b.apply("maximum", 1)))
    # An estimate has 49 good bits and is never too large. The first gives the top of the quotient, and the second
    # leaves it at most one short.
    inverse = _reciprocal(b.astype(np.float64), 1 - 2.0**-50)
    quotient, rest = a.like(0), a
    for shift in (14, 0):
        whole = (rest.astype(np.float64) * (inverse * 2.0**-shift)).apply("floor")
        estimate = unsigned(_small_to_integer(whole)) << shift
        quotient, rest = quotient + estimate, rest - estimate * b
    return (rest > b - 1).select(quotient + 1, quotient)
