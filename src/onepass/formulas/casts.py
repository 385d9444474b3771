"""The casts that machines lack, or disagree on."""

import math
from typing import Any

import numpy as np

from onepass.formulas.floats import bits, exponent_bias, flip_sign, fraction_bits, is_nan, unsigned
from onepass.formulas.value import Value

_HALF_FRACTION_BITS, _HALF_BIAS = 10, 15
_HALF_SIGN, _HALF_INFINITY, _HALF_NAN, _HALF_SMALLEST_NORMAL = 0x8000, 0x7C00, 0x7E00, 0x0400


def to_integer(x: Value, dtype: np.dtype[Any]) -> Value:
    """A float as a narrow or unsigned integer. It goes by way of int32 or int64, so -1.0 wraps as in NumPy on x86."""
    if dtype.itemsize < 4:
        return x.astype(np.int32).astype(dtype)
    top_bit = 1 << 8 * dtype.itemsize - 1
    high = x >= top_bit
    low_bits = unsigned(high.select(x - top_bit, x).astype(f"i{dtype.itemsize}"))
    return high.select(low_bits ^ top_bit, low_bits)


def from_half(half: Value) -> Value:
    """float16 as float32."""
    extended = bits(half).astype(np.int32)
    magnitude = extended & _HALF_SIGN - 1
    subnormal = magnitude.astype(np.float32) * 2.0**-24
    shifted = magnitude << fraction_bits(subnormal) - _HALF_FRACTION_BITS
    normal = shifted + (exponent_bias(subnormal) - _HALF_BIAS << fraction_bits(subnormal))
    large = (magnitude < _HALF_INFINITY).select(normal, shifted | bits(subnormal.like(math.inf)))
    return flip_sign((magnitude < _HALF_SMALLEST_NORMAL).select(subnormal, large.view(np.float32)), extended)


def to_half(x: Value) -> Value:
    """float32 or float64 as float16, rounded once."""
    magnitude, width = abs(x), fraction_bits(x)
    dropped = width - _HALF_FRACTION_BITS
    rebiased = bits(magnitude) - (exponent_bias(x) - _HALF_BIAS << width)
    ties_to_even = ((rebiased >> dropped) & 1) + ((1 << dropped - 1) - 1)
    normal = ((rebiased + ties_to_even) >> dropped).apply("minimum", _HALF_INFINITY)
    # The last bit of this float is worth the smallest float16, so the addition does the rounding.
    anchor = x.like(2.0 ** (width - 24))
    subnormal = bits(magnitude + anchor) - bits(anchor)
    result = is_nan(x).select(_HALF_NAN, (magnitude < 2.0 ** (1 - _HALF_BIAS)).select(subnormal, normal))
    sign = (bits(x) >> 8 * x.dtype.itemsize - 16) & _HALF_SIGN
    return (result | sign).astype(np.int16).view(np.float16)
