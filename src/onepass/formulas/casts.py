"""The casts that machines lack, or disagree on."""

import math
from typing import Any

import numpy as np

from onepass.formulas.floats import bits, exponent_bias, flip_sign, fraction_bits, is_nan, unsigned
from onepass.formulas.value import Value

_BFLOAT_NAN = 0x7FC0
_HALF_FRACTION_BITS, _HALF_BIAS = 10, 15
_HALF_SIGN, _HALF_INFINITY, _HALF_NAN, _HALF_SMALLEST_NORMAL = 0x8000, 0x7C00, 0x7E00, 0x0400


def is_bfloat16(dtype: np.dtype[Any]) -> bool:
    """NumPy lacks it, so it is known by name. Back ends hold it as 16 bits that they never look into."""
    return dtype.kind == "V" and dtype.name == "bfloat16"


def cast(x: Value, dtype: np.dtype[Any]) -> Value:
    if is_bfloat16(x.dtype):
        x = (bits(x).astype(np.int32) << 16).view(np.float32)
    return _to_bfloat16(x).view(dtype) if is_bfloat16(dtype) else x.astype(dtype)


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


def _to_bfloat16(x: Value) -> Value:
    """Its bits, rounded once."""
    single = _to_odd_single(x)
    word = unsigned(single)
    rounded = (word + ((word >> 16) & 1) + 0x7FFF) >> 16
    return is_nan(single).select((word >> 16) & _HALF_SIGN | _BFLOAT_NAN, rounded).astype(np.uint16)


def _to_odd_single(x: Value) -> Value:
    """As float32, with the last bit set if anything was lost. Rounding that again is as good as rounding once."""
    if x.dtype.itemsize < 4 or x.dtype == np.float32:
        return x.astype(np.float32)
    if x.dtype.kind != "f" and x.dtype.itemsize == 8:
        lost = x & 0x7FF
        x = (unsigned(abs(x)) < 1 << 53).select(x, (x - lost) | ((lost + 0x7FF) & 0x800))
    double = x.astype(np.float64)
    nearest = double.astype(np.float32)
    back = nearest.astype(np.float64)
    truncated = bits(nearest) - (abs(back) > abs(double)).astype(np.int32)
    return (truncated | (~back.equal(double)).astype(np.int32)).view(np.float32)
