"""The longer derivatives of the operator table, and the parts that its rows share.

Each takes the result's cotangent `g`, the result `y` and the operands, and gives a cotangent or None for each operand.
They are written in NumPy, and run on any value that takes its ufuncs.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

Derivative: TypeAlias = Callable[..., Sequence[Any]]

LN2, LN10 = math.log(2), math.log(10)


def unchanged(g: Any, y: Any, x: Any) -> Sequence[Any]:
    return [g]


def where(g: Any, y: Any, condition: Any, a: Any, b: Any) -> Sequence[Any]:
    return None, np.where(condition, g, 0), np.where(condition, 0, g)


def cathetus(x: Any) -> Any:
    """sqrt(1 - x * x), without cancellation near 1."""
    return np.sqrt((1 - x) * (1 + x))


def gaussian(sign: int) -> Derivative:
    return lambda g, y, x: [g * (sign * 2 / math.sqrt(math.pi)) * np.exp(-x * x)]


def choice(wins: Callable[[Any, Any], Any]) -> Derivative:
    """For an operator whose result is one of its operands. A tie is shared equally."""

    def derivative(g: Any, y: Any, a: Any, b: Any) -> Sequence[Any]:
        tie = np.where(a == b, 0.5 * g, 0)
        return np.where(wins(a, b), g, tie), np.where(wins(b, a), g, tie)

    return derivative


def clip(g: Any, y: Any, x: Any, low: Any, high: Any) -> Sequence[Any]:
    raised = np.maximum(x, low)
    to_raised, to_high = choice(np.less)(g, y, raised, high)
    return *choice(np.greater)(to_raised, raised, x, low), to_high


def power(g: Any, y: Any, base: Any, exponent: Any) -> Sequence[Any]:
    """x ** 0 and 0 ** p are constant, where the formulas alone would give 0 * inf."""
    lower = np.where((exponent == 0) & (base == 0), 0, exponent - 1)
    return g * exponent * base**lower, g * y * np.log(np.where(base == 0, 1, base))


def modulus(g: Any, y: Any, a: Any, b: Any) -> Sequence[Any]:
    return g, -g * np.rint((a - y) / b)


def copysign(g: Any, y: Any, a: Any, b: Any) -> Sequence[Any]:
    return g * np.sign(a) * np.sign(y), None


def arctan2(g: Any, y: Any, a: Any, b: Any) -> Sequence[Any]:
    radius = np.hypot(a, b)
    return g * (b / radius) / radius, -g * (a / radius) / radius


def hypot(g: Any, y: Any, a: Any, b: Any) -> Sequence[Any]:
    radius = np.where(y == 0, 1, y)
    return g * (a / radius), g * (b / radius)


def log_of_sum(exponential: np.ufunc) -> Derivative:
    def derivative(g: Any, y: Any, a: Any, b: Any) -> Sequence[Any]:
        # Equal infinities have no difference.
        return [g * exponential(np.where(np.isinf(x) & (x == y), 0, x - y)) for x in (a, b)]

    return derivative
