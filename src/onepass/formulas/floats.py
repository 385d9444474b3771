"""Taking floats apart and putting them together: what the other formulas are built from."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from onepass.formulas.value import Operand, Value


def by_precision(x: Value, single: float, double: float) -> float:
    return single if x.dtype == np.float32 else double


def fraction_bits(x: Value) -> int:
    return int(np.finfo(x.dtype).nmant)


def exponent_bias(x: Value) -> int:
    return int(np.finfo(x.dtype).maxexp) - 1


def bits(x: Value) -> Value:
    """The same bits, as a signed integer."""
    return x.view(f"i{x.dtype.itemsize}")


def unsigned(x: Value) -> Value:
    """The same bits, as an unsigned integer."""
    return x.view(f"u{x.dtype.itemsize}")


def is_nan(x: Value) -> Value:
    return ~x.equal(x)


def is_infinite(x: Value) -> Value:
    return abs(x).equal(math.inf) if x.dtype.kind == "f" else is_nan(x)


def is_finite(x: Value) -> Value:
    return abs(x) < math.inf if x.dtype.kind == "f" else x.equal(x)


def sign_bit(x: Value) -> Value:
    return bits(x) < 0


def copysign(magnitude: Operand, sign: Value) -> Value:
    return sign.like(magnitude).apply("copysign", sign)


def flip_sign(x: Value, sign: Value) -> Value:
    """x, negated where the top bit of `sign` is set."""
    return (bits(x) ^ (bits(sign) & bits(x.like(-0.0)))).view(x.dtype)


def at_most(x: Value, limit: Operand) -> Value:
    """NaN passes through x, and not through the limit. That is one instruction on x86."""
    return (x > limit).select(limit, x)


def at_least(x: Value, limit: Operand) -> Value:
    return (x < limit).select(limit, x)


def sqrt(x: Value) -> Value:
    return x.apply("sqrt")


def fma(a: Value, b: Operand, c: Operand) -> Value:
    """a * b + c, rounded once. A machine without the instruction takes a long time over it."""
    return a.apply("fma", b, c)


def multiply_add(a: Value, b: Operand, c: Operand) -> Value:
    """a * b + c, for where a second rounding does little harm."""
    return a.apply("multiply_add", b, c)


def polynomial(x: Value, table: Mapping[str, Sequence[float]]) -> Value:
    """The polynomial that the table holds for x's dtype, constant term first."""
    coefficients = table[x.dtype.name]
    if len(coefficients) <= 8:
        return _horner(x, coefficients)
    # Two chains of half the length keep more of the processor busy. The leading terms, where rounding matters, stay
    # in one chain.
    square = x * x
    tail = multiply_add(_horner(square, coefficients[3::2]), x, _horner(square, coefficients[2::2]))
    return _horner(x, [*coefficients[:2], tail])


def _horner(x: Value, coefficients: Sequence[Operand]) -> Value:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = multiply_add(total, x, coefficient)
    return total


def rounder(x: Value) -> float:
    """Adding this to a much smaller float rounds that to an integer, which is left in the low bits of the sum."""
    return 1.5 * 2.0 ** fraction_bits(x)


def nearest_integer(x: Value, factor: float) -> Value:
    """rint(x * factor), which must be far below `rounder`."""
    return multiply_add(x, factor, rounder(x)) - rounder(x)


def power_of_two(n: Value) -> Value:
    """2**n, for a whole float n in the range of normal exponents."""
    return (bits(n + (rounder(n) + exponent_bias(n))) << fraction_bits(n)).view(n.dtype)


def scale(x: Value, n: Value) -> Value:
    """x * 2**n, for x near 1 and a whole float n within nearly twice the range of exponents."""
    if x.emitter.offers("scale", x):
        return x.apply("scale", n)
    both = unsigned(n + (rounder(n) + 2 * exponent_bias(n)))
    half = both >> 1
    first, second = ((exponent << fraction_bits(x)).view(x.dtype) for exponent in (half, both - half))
    return x * first * second


def split(x: Value) -> tuple[Value, Value]:
    """m in [0.75, 1.5) and a whole float e, with x = m * 2**e.

    As suits a logarithm, e is -inf for zero and inf for inf, and one of the two is NaN if x is negative or NaN.
    """
    if x.emitter.offers("mantissa", x) and x.emitter.offers("exponent", x):
        m = x.apply("mantissa")
        return m, x.apply("exponent") - m.apply("exponent")
    width, bias = fraction_bits(x), exponent_bias(x)
    subnormal = x < 2.0 ** (1 - bias)
    carried = unsigned(subnormal.select(x * 2.0**width, x)) + (1 << width - 1)
    m = ((carried & (1 << width) - 1) + unsigned(x.like(0.75))).view(x.dtype)
    offset = rounder(x) + bias
    e = ((carried >> width) | unsigned(x.like(rounder(x)))).view(x.dtype) - subnormal.select(
        x.like(offset + width), offset
    )
    positive = (x < math.inf).select(e, x)
    return m, (x > 0).select(positive, x.equal(0).select(x.like(-math.inf), math.nan))
