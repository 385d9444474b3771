"""The elementwise operators. One row says everything about each."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from onepass.formulas import division, error_function, exact, exponential, floats, logarithm, powers, trigonometric
from onepass.formulas.casts import cast
from onepass.formulas.value import Value
from onepass.ir import partials
from onepass.ir.partials import LN2, LN10, Derivative

BOOL = np.dtype(bool)
ANY_KIND = "biufV"
"""With that of bfloat16, which is only moved and cast."""


@dataclass(frozen=True, slots=True, eq=False)
class Operator:
    """All operands have one dtype (but for the condition of `where`), whose kind is among `kinds`."""

    name: str
    """NumPy's name for the ufunc, or SciPy's."""
    reference: Callable[..., Any]
    """Its meaning, on NumPy arrays."""
    formula: Callable[..., Value]
    """The same, in terms of the primitives of a back end."""
    arity: int
    kinds: str
    cost: int = 1
    """Roughly, vector instructions for each element."""
    result: np.dtype[Any] | None = None
    """The result's dtype, if it is not that of the operands."""
    libdevice: bool = False
    """Whether a GPU calls NVIDIA's function of this name. It suits a formula that falls back on the C library."""
    grad: Derivative | None = None
    """See `partials`. A row without one is constant wherever it is continuous, or is not for floats."""

    def result_dtype(self, operand: np.dtype[Any]) -> np.dtype[Any]:
        return operand if self.result is None else self.result

    def __repr__(self) -> str:
        return self.name


def _row(ufunc: np.ufunc, formula: Callable[..., Value], kinds: str, **columns: Any) -> Operator:
    return Operator(ufunc.__name__, ufunc, formula, ufunc.nin, kinds, **columns)


def _special(
    function: Callable[[float], float], formula: Callable[..., Value], cost: int, grad: Derivative
) -> Operator:
    """One of SciPy's functions. Python's own gives its meaning, so that SciPy need not be installed."""
    on_arrays = np.vectorize(function, otypes=[np.float64])
    return Operator(function.__name__, lambda x: on_arrays(x).astype(x.dtype), formula, 1, "f", cost, grad=grad)


def _fma(a: Any, b: Any, c: Any) -> Any:
    """a * b + c, rounded once. NumPy has no such ufunc, but multiplies complex numbers with it."""
    # Imported here, since only the interpreter needs it, and it is slow to load.
    from fractions import Fraction

    def one(x: float, y: float, z: float) -> float:
        if not (math.isfinite(x) and math.isfinite(y) and x and y):
            return x * y + z
        if not math.isfinite(z):
            return z
        exact = Fraction(x) * Fraction(y) + Fraction(z)
        if abs(exact) >= 2**1024 - 2**970:
            return math.inf if exact > 0 else -math.inf
        nearest = float(exact)
        if c.dtype == np.float64 or nearest == exact or nearest / math.ulp(nearest) % 2:
            return nearest
        # An odd last bit is never a tie in float32, so rounding again is as good as rounding once.
        return math.nextafter(nearest, math.inf if exact > nearest else -math.inf)

    return np.vectorize(one, otypes=[np.float64])(*(x.astype(np.float64) for x in (a, b, c))).astype(c.dtype)


@cache
def cast_to(dtype: np.dtype[Any]) -> Operator:
    name, grad = f"to_{dtype}", partials.unchanged
    return Operator(name, lambda x: x.astype(dtype), lambda x: cast(x, dtype), 1, ANY_KIND, result=dtype, grad=grad)


_ROWS = (
    # Arithmetic
    _row(np.add, lambda a, b: a + b, "biuf", grad=lambda g, y, a, b: [g, g]),
    _row(np.subtract, lambda a, b: a - b, "iuf", grad=lambda g, y, a, b: [g, -g]),
    _row(np.multiply, lambda a, b: a * b, "biuf", grad=lambda g, y, a, b: [g * b, g * a]),
    # The terms of a matrix product. Unlike those of `multiply`, they need not be rounded before they are summed.
    Operator("times", np.multiply, lambda a, b: a * b, 2, "biuf", grad=lambda g, y, a, b: [g * b, g * a]),
    _row(np.divide, lambda a, b: a / b, "f", cost=8, grad=lambda g, y, a, b: [g / b, -(g / b) * y]),
    Operator("fma", _fma, lambda a, b, c: a.apply("fma", b, c), 3, "f", grad=lambda g, y, a, b, c: [g * b, g * a, g]),
    _row(np.negative, lambda x: -x, "iuf", grad=lambda g, y, x: [-g]),
    _row(np.positive, lambda x: x, "iuf", cost=0, grad=partials.unchanged),
    _row(np.conjugate, lambda x: x, "iuf", cost=0, grad=partials.unchanged),
    _row(np.absolute, abs, "biuf", grad=lambda g, y, x: [g * np.sign(x)]),
    _row(np.fabs, abs, "f", grad=lambda g, y, x: [g * np.sign(x)]),
    _row(np.square, lambda x: x * x, "iuf", grad=lambda g, y, x: [2 * g * x]),
    _row(np.reciprocal, lambda x: 1 / x, "f", cost=8, grad=lambda g, y, x: [-g * y * y]),
    _row(np.sqrt, floats.sqrt, "f", cost=8, grad=lambda g, y, x: [0.5 * g / y]),
    _row(np.deg2rad, exact.radians, "f", grad=lambda g, y, x: [np.radians(g)]),
    _row(np.radians, exact.radians, "f", grad=lambda g, y, x: [np.radians(g)]),
    _row(np.rad2deg, exact.degrees, "f", grad=lambda g, y, x: [np.degrees(g)]),
    _row(np.degrees, exact.degrees, "f", grad=lambda g, y, x: [np.degrees(g)]),
    _row(np.floor_divide, division.floor_divide, "iuf", cost=24),
    _row(np.remainder, division.remainder, "iuf", cost=24, grad=partials.modulus),
    _row(np.fmod, division.fmod, "iuf", cost=22, grad=partials.modulus),
    _row(np.gcd, division.gcd, "iu", cost=300),
    _row(np.lcm, division.lcm, "iu", cost=320),
    # Comparisons and logic
    _row(np.less, lambda a, b: a < b, "biuf", result=BOOL),
    _row(np.less_equal, lambda a, b: a <= b, "biuf", result=BOOL),
    _row(np.greater, lambda a, b: a > b, "biuf", result=BOOL),
    _row(np.greater_equal, lambda a, b: a >= b, "biuf", result=BOOL),
    _row(np.equal, lambda a, b: a.equal(b), "biuf", result=BOOL),
    _row(np.not_equal, lambda a, b: ~a.equal(b), "biuf", result=BOOL),
    _row(np.logical_and, lambda a, b: a.astype(BOOL) & b.astype(BOOL), "biuf", result=BOOL),
    _row(np.logical_or, lambda a, b: a.astype(BOOL) | b.astype(BOOL), "biuf", result=BOOL),
    _row(np.logical_xor, lambda a, b: a.astype(BOOL) ^ b.astype(BOOL), "biuf", result=BOOL),
    _row(np.logical_not, lambda x: x.equal(0), "biuf", result=BOOL),
    # Bits
    _row(np.bitwise_and, lambda a, b: a & b, "biu"),
    _row(np.bitwise_or, lambda a, b: a | b, "biu"),
    _row(np.bitwise_xor, lambda a, b: a ^ b, "biu"),
    _row(np.invert, lambda x: ~x, "biu"),
    _row(np.left_shift, exact.left_shift, "iu", cost=3),
    _row(np.right_shift, exact.right_shift, "iu", cost=3),
    _row(np.bitwise_count, exact.bitwise_count, "iu", cost=3, result=np.dtype(np.uint8)),
    # Choices
    Operator("where", np.where, lambda condition, a, b: condition.select(a, b), 3, ANY_KIND, grad=partials.where),
    Operator("clip", np.clip, exact.clip, 3, "biuf", cost=4, grad=partials.clip),
    _row(np.maximum, exact.maximum, "biuf", cost=2, grad=partials.choice(np.greater)),
    _row(np.minimum, exact.minimum, "biuf", cost=2, grad=partials.choice(np.less)),
    _row(np.fmax, exact.fmax, "biuf", cost=2, grad=partials.choice(lambda a, b: (a > b) | np.isnan(b))),
    _row(np.fmin, exact.fmin, "biuf", cost=2, grad=partials.choice(lambda a, b: (a < b) | np.isnan(b))),
    _row(np.sign, exact.sign, "iuf", cost=3),
    _row(np.heaviside, exact.heaviside, "f", cost=6, grad=lambda g, y, a, b: [None, np.where(a == 0, g, 0)]),
    # The parts of a float
    _row(np.floor, exact.rounding("floor"), "biuf"),
    _row(np.ceil, exact.rounding("ceil"), "biuf"),
    _row(np.trunc, exact.rounding("trunc"), "biuf"),
    _row(np.rint, exact.rounding("rint"), "f"),
    _row(np.isnan, floats.is_nan, "biuf", result=BOOL),
    _row(np.isinf, floats.is_infinite, "biuf", result=BOOL),
    _row(np.isfinite, floats.is_finite, "biuf", result=BOOL),
    _row(np.signbit, floats.sign_bit, "f", result=BOOL),
    _row(np.copysign, floats.copysign, "f", grad=partials.copysign),
    _row(np.nextafter, exact.nextafter, "f", cost=12, grad=lambda g, y, a, b: [g, None]),
    _row(np.spacing, exact.spacing, "f", cost=3),
    # Math functions, which are within 4 ulp. The rows above, and integer powers, are exact.
    _row(np.exp, exponential.exp, "f", cost=16, grad=lambda g, y, x: [g * y]),
    _row(np.exp2, exponential.exp2, "f", cost=15, grad=lambda g, y, x: [g * y * LN2]),
    _row(np.expm1, exponential.expm1, "f", cost=22, grad=lambda g, y, x: [g * np.exp(x)]),
    _row(np.sinh, exponential.sinh, "f", cost=36, grad=lambda g, y, x: [g * np.cosh(x)]),
    _row(np.cosh, exponential.cosh, "f", cost=26, grad=lambda g, y, x: [g * np.sinh(x)]),
    _row(np.tanh, exponential.tanh, "f", cost=28, grad=lambda g, y, x: [g * (1 - y) * (1 + y)]),
    _row(np.log, logarithm.log, "f", cost=20, grad=lambda g, y, x: [g / x]),
    _row(np.log2, logarithm.log2, "f", cost=20, grad=lambda g, y, x: [g / (x * LN2)]),
    _row(np.log10, logarithm.log10, "f", cost=22, grad=lambda g, y, x: [g / (x * LN10)]),
    _row(np.log1p, logarithm.log1p, "f", cost=34, grad=lambda g, y, x: [g / (1 + x)]),
    _row(np.logaddexp, logarithm.logaddexp, "f", cost=56, grad=partials.log_of_sum(np.exp)),
    _row(np.logaddexp2, logarithm.logaddexp2, "f", cost=56, grad=partials.log_of_sum(np.exp2)),
    _row(np.arcsinh, logarithm.arcsinh, "f", cost=58, grad=lambda g, y, x: [g / np.hypot(x, 1)]),
    _row(np.arccosh, logarithm.arccosh, "f", cost=50, grad=lambda g, y, x: [g / np.sinh(y)]),
    _row(np.arctanh, logarithm.arctanh, "f", cost=46, grad=lambda g, y, x: [g / ((1 - x) * (1 + x))]),
    _row(np.sin, trigonometric.sin, "f", cost=20, libdevice=True, grad=lambda g, y, x: [g * np.cos(x)]),
    _row(np.cos, trigonometric.cos, "f", cost=22, libdevice=True, grad=lambda g, y, x: [-g * np.sin(x)]),
    _row(np.tan, trigonometric.tan, "f", cost=28, libdevice=True, grad=lambda g, y, x: [g * (1 + y * y)]),
    _row(np.arcsin, trigonometric.arcsin, "f", cost=26, grad=lambda g, y, x: [g / partials.cathetus(x)]),
    _row(np.arccos, trigonometric.arccos, "f", cost=28, grad=lambda g, y, x: [-g / partials.cathetus(x)]),
    _row(np.arctan, trigonometric.arctan, "f", cost=28, grad=lambda g, y, x: [g / (1 + x * x)]),
    _row(np.arctan2, trigonometric.arctan2, "f", cost=36, grad=partials.arctan2),
    _row(np.power, powers.power, "iuf", cost=80, grad=partials.power),
    # This differs from power only in how NumPy promotes its operands.
    Operator("float_power", np.power, powers.power, 2, "f", cost=80, grad=partials.power),
    _row(np.cbrt, powers.cbrt, "f", cost=40, grad=lambda g, y, x: [g / (3 * y * y)]),
    _row(np.hypot, powers.hypot, "f", cost=26, grad=partials.hypot),
    _special(math.erf, error_function.erf, cost=30, grad=partials.gaussian(1)),
    _special(math.erfc, error_function.erfc, cost=52, grad=partials.gaussian(-1)),
)
OPERATORS = {row.name: row for row in _ROWS}
