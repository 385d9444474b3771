"""Primitives that older x86 processors lack, with the same bits. LLVM would go lane by lane, or call libm."""

from collections.abc import Callable

import numpy as np

from onepass.formulas.floats import bits, copysign, fraction_bits, is_finite, unsigned
from onepass.formulas.value import Value

_SMALLEST_EXACT_PRODUCT = 2.0**-960
"""Below this, a product's rounding error may underflow."""


def rint(x: Value) -> Value:
    whole = 2.0 ** fraction_bits(x)
    return (abs(x) < whole).select(copysign((abs(x) + whole) - whole, x), x)


def floor(x: Value) -> Value:
    nearest = rint(x)
    return (nearest > x).select(nearest - 1, nearest)


ROUNDINGS: dict[str, Callable[[Value], Value]] = {
    "rint": rint,
    "floor": floor,
    "ceil": lambda x: -floor(-x),
    "trunc": lambda x: copysign(floor(abs(x)), x),
}


def to_double(x: Value) -> Value:
    """Each half of an int64 becomes the fraction of a float, exactly. Only their sum rounds."""
    high = ((unsigned(x) >> 32) ^ (1 << 31) | 0x453 << 52).view(np.float64)  # 2**84 + 2**63 + the high half
    low = (x & 0xFFFFFFFF | 0x433 << 52).view(np.float64)  # 2**52 + the low half
    return (high - (2.0**84 + 2.0**63 + 2.0**52)) + low


def fma(a: Value, b: Value, c: Value) -> Value:
    """Boldo and Melquiond's method: a sum that is rounded to odd can be rounded again without harm."""
    if a.dtype == np.float32:
        return _odd_sum(a.astype(np.float64) * b.astype(np.float64), c.astype(np.float64)).astype(np.float32)
    (a_high, a_low), (b_high, b_low), product = _halves(a), _halves(b), a * b
    product_error = (a_high * b_high - product) + a_high * b_low + a_low * b_high + a_low * b_low
    total, total_error = _sum_and_error(product, c)
    error = _odd_sum(total_error, product_error)
    usual = error.equal(0).select(total, total + error)  # Adding zero would lose the sign of -0.0.
    underflows = (abs(product) < _SMALLEST_EXACT_PRODUCT) & ~a.equal(0) & ~b.equal(0)
    return usual.patch(underflows | ~is_finite(usual), lambda: a.emitter.library("fma", a, b, c))


def _halves(x: Value) -> tuple[Value, Value]:
    """Two floats of 26 bits each, whose sum is x."""
    scaled = x * (2.0**27 + 1)
    high = scaled - (scaled - x)
    return high, x - high


def _sum_and_error(a: Value, b: Value) -> tuple[Value, Value]:
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def _odd_sum(a: Value, b: Value) -> Value:
    """a + b, or if that is no float, the neighbour whose last bit is set."""
    total, error = _sum_and_error(a, b)
    truncated = bits(total) + ((bits(total) ^ bits(error)) >> 63)
    return (abs(error) > 0).select((truncated | 1).view(total.dtype), total)
