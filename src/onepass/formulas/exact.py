"""Operators that choose, round or move bits. Each gives exactly NumPy's answer."""

import math
from collections.abc import Callable

import numpy as np

from onepass.formulas.floats import bits, copysign, is_nan, unsigned
from onepass.formulas.value import Value


def maximum(a: Value, b: Value) -> Value:
    return is_nan(a).select(a, (a > b).select(a, b)) if a.dtype.kind == "f" else a.apply("maximum", b)


def minimum(a: Value, b: Value) -> Value:
    return is_nan(a).select(a, (a < b).select(a, b)) if a.dtype.kind == "f" else a.apply("minimum", b)


def fmax(a: Value, b: Value) -> Value:
    return is_nan(b).select(a, (a > b).select(a, b)) if a.dtype.kind == "f" else maximum(a, b)


def fmin(a: Value, b: Value) -> Value:
    return is_nan(b).select(a, (a < b).select(a, b)) if a.dtype.kind == "f" else minimum(a, b)


def clip(x: Value, low: Value, high: Value) -> Value:
    # The bounds come first, so that their tests for NaN can leave the loop when they are scalars.
    return minimum(high, maximum(low, x))


def sign(x: Value) -> Value:
    if x.dtype.kind == "f":
        return (abs(x) > 0).select(copysign(1, x), abs(x))
    return minimum(maximum(x, x.like(-1)) if x.dtype.kind == "i" else x, x.like(1))


def heaviside(x: Value, at_zero: Value) -> Value:
    return x.equal(0).select(at_zero, (x > 0).select(1, (x < 0).select(0, x)))


def rounding(primitive: str) -> Callable[[Value], Value]:
    return lambda x: x.apply(primitive) if x.dtype.kind == "f" else x


def nextafter(x: Value, target: Value) -> Value:
    outwards = (x < target) ^ (x < 0)
    neighbour = (bits(x) + outwards.select(bits(x).like(1), -1)).view(x.dtype)
    moved = x.equal(0).select(copysign(float(np.finfo(x.dtype).smallest_subnormal), target), neighbour)
    return ((x < target) | (x > target)).select(moved, is_nan(x).select(x, target))


def spacing(x: Value) -> Value:
    # Adding zero makes -0.0 positive. The float after infinity is NaN.
    return (bits(x + 0) + 1).view(x.dtype) - x


def radians(x: Value) -> Value:
    return x * float(x.dtype.type(math.pi) / 180)


def degrees(x: Value) -> Value:
    return x * float(180 / x.dtype.type(math.pi))


def left_shift(x: Value, count: Value) -> Value:
    width = 8 * x.dtype.itemsize
    return (unsigned(count) < width).select(x << (count & width - 1), 0)


def right_shift(x: Value, count: Value) -> Value:
    width = 8 * x.dtype.itemsize
    if x.dtype.kind == "i":
        return x >> unsigned(count).apply("minimum", width - 1).view(x.dtype)
    return (count < width).select(x >> (count & width - 1), 0)


def bitwise_count(x: Value) -> Value:
    return abs(x).apply("count_ones").astype(np.uint8)
