"""The circular functions and their inverses."""

import math

from onepass.formulas import coefficients
from onepass.formulas.floats import (
    at_least,
    at_most,
    bits,
    by_precision,
    copysign,
    flip_sign,
    fma,
    multiply_add,
    polynomial,
    rounder,
    sign_bit,
    sqrt,
)
from onepass.formulas.value import Value


def sin(x: Value) -> Value:
    shifted = multiply_add(x, 1 / math.pi, rounder(x))
    r = _subtract_multiple(x, shifted - rounder(x), 1)
    return _unless_huge(_signed_sine(r, shifted), "sin", x)


def cos(x: Value) -> Value:
    # cos(x) = sin(x + pi / 2), and the quarter turn joins the multiple of pi, where it costs no accuracy.
    shifted = multiply_add(abs(x), 1 / math.pi, 0.5) + rounder(x)
    r = _subtract_multiple(abs(x), shifted - rounder(x) - 0.5, 1)
    return _unless_huge(_signed_sine(r, shifted), "cos", x)


def tan(x: Value) -> Value:
    shifted = multiply_add(x, 2 / math.pi, rounder(x))
    r = _subtract_multiple(x, shifted - rounder(x), 0.5)
    ratio, odd = polynomial(r * r, coefficients.COT), sign_bit(_parity(shifted))
    return _unless_huge(odd.select(-ratio, r) / odd.select(r, ratio), "tan", x)


def arcsin(x: Value) -> Value:
    near_one, angle = _reduced_arcsin(x)
    return copysign(near_one.select(multiply_add(angle, -2, math.pi / 2), angle), x)


def arccos(x: Value) -> Value:
    near_one, angle = _reduced_arcsin(x)
    signed = flip_sign(angle, x)
    return near_one.select(multiply_add(signed, 2, (x < 0).select(x.like(math.pi), 0)), math.pi / 2 - signed)


def arctan(x: Value) -> Value:
    magnitude = abs(x)
    steep = magnitude > 1
    return copysign(_first_quadrant(steep.select(1 / magnitude, magnitude), steep), x)


def arctan2(y: Value, x: Value) -> Value:
    rise, run = abs(y), abs(x)
    steep = rise > run
    slope = steep.select(run, rise) / steep.select(rise, run)
    # Two zeros or two infinities have an angle, though they have no quotient.
    slope = rise.equal(run).select(rise.equal(0).select(rise, 1), slope)
    angle = _first_quadrant(slope, steep)
    return copysign(sign_bit(x).select(math.pi - angle, angle), y)


def _subtract_multiple(x: Value, n: Value, fraction: float) -> Value:
    """x - n * fraction * pi. The parts of pi are all positive, which keeps the sign of a zero."""
    for part in coefficients.PI[x.dtype.name]:
        x = fma(n, -part * fraction, x)
    return x


def _unless_huge(usual: Value, name: str, x: Value) -> Value:
    """Far from zero, three floats hold too little of pi."""
    return usual.patch(abs(x) > by_precision(x, 2.0**16, 2.0**40), lambda: x.emitter.library(name, x))


def _parity(shifted: Value) -> Value:
    """The last bit, moved to where the sign is."""
    return bits(shifted) << 8 * shifted.dtype.itemsize - 1


def _signed_sine(r: Value, shifted: Value) -> Value:
    sine = flip_sign(r, _parity(shifted)) * polynomial(r * r, coefficients.SIN)
    # Rounding could pass 1, and turn a later arccos or sqrt(1 - sine**2) into NaN.
    return at_least(at_most(sine, 1), -1)


def _reduced_arcsin(x: Value) -> tuple[Value, Value]:
    """Whether |x| is near 1; there arccos(|x|) / 2, and elsewhere arcsin(|x|)."""
    magnitude = abs(x)
    near_one, haversine = magnitude > 0.5, multiply_add(magnitude, -0.5, 0.5)
    sine, square = near_one.select(sqrt(haversine), magnitude), near_one.select(haversine, x * x)
    return near_one, multiply_add(sine * square, polynomial(square, coefficients.ARCSIN), sine)


def _first_quadrant(slope: Value, steep: Value) -> Value:
    """The angle of a slope of at most 1, which is measured from the vertical where `steep` holds."""
    square = slope * slope
    angle = multiply_add(slope * square, polynomial(square, coefficients.ARCTAN), slope)
    return steep.select(math.pi / 2 - angle, angle)
