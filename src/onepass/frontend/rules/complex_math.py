"""NumPy's ufuncs on complex numbers, in terms of their parts. Special values are those of C99's Annex G."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from onepass.frontend.errors import Declined
from onepass.frontend.rules.terms import Term, term, where
from onepass.frontend.tracing.values import Pair, Value, cast, parts
from onepass.ir import build
from onepass.ir.nodes import DType

Parts: TypeAlias = tuple[Any, Any]

_LARGEST_MULTIPLIED_POWER = 99


def evaluate(name: str, operands: Sequence[Value]) -> Value:
    if name not in FORMULAS:
        raise Declined(f"{name} of complex numbers is not compiled")
    if name in _TRANSCENDENTAL:
        [z] = operands
        if z.dtype == np.complex128 and name in ONLY_COMPLEX64:
            raise Declined(f"{name} of complex128 would not be within 4 ulp")
        return cast(_value(FORMULAS[name](*map(Term, parts(cast(z, np.dtype(complex)))))), z.dtype)
    return _value(FORMULAS[name](*[Term(node) for operand in operands for node in parts(operand)]))


def integer_power(base: Value, exponent: Any) -> Value:
    """By repeated squaring, in NumPy's order."""
    if exponent.imag or not 0 < abs(exponent) <= _LARGEST_MULTIPLIED_POWER or exponent.real % 1:
        raise Declined("only small whole powers of complex numbers are compiled")
    count = int(exponent.real)
    x, y = map(Term, parts(base))
    one, zero = (Term(build.literal(number, x.node.dtype)) for number in (1, 0))
    power, square = (one, zero), (x, y)
    if 0 < count <= 3:
        power = square
        for _ in range(count - 1):
            power = _plain_product(x, y, *power)
    else:
        for bit in range(count.bit_length()):
            square = _plain_product(*square, *square) if bit else square
            power = _plain_product(*power, *square) if abs(count) >> bit & 1 else power
    power = _divide(one, zero, *power) if count < 0 else power
    return _value(tuple(where((x == 0) & (y == 0), 0 if count > 0 else np.nan, part) for part in power))


def _value(result: Any) -> Value:
    if type(result) is Term:
        return result.node
    nodes = [part.node for part in result]
    return Pair(*[build.broadcast(node, build.common_shape(nodes)) for node in nodes])


def _plain_product(a: Any, b: Any, c: Any, d: Any) -> Parts:
    return a * c - b * d, a * d + b * c


def _multiply(a: Any, b: Any, c: Any, d: Any) -> Parts:
    if (a.node.shape or c.node.shape) and _numpy_fuses_products(a.node.dtype):
        return term("fma", a, c, -(b * d)), term("fma", a, d, b * c)
    return _plain_product(a, b, c, d)


@cache
def _numpy_fuses_products(dtype: DType) -> bool:
    """It depends on the processor. Following it keeps chaotic iterations, such as Mandelbrot's, on NumPy's path."""
    near_one = 1 + np.finfo(dtype).eps
    z = np.full(64, complex(near_one, near_one), np.promote_types(dtype, np.complex64))
    return bool((z * z)[0].real)


def _divide(a: Any, b: Any, c: Any, d: Any) -> Parts:
    """Smith's method, which does not square the divisor."""
    wide, by_zero = abs(c) >= abs(d), (c == 0) & (d == 0)
    large, small = where(wide, c, d), where(wide, d, c)
    ratio = where(by_zero, 0, small / large)
    scale = 1 / where(by_zero, 0, large + small * ratio)
    real, imag = where(wide, a + b * ratio, a * ratio + b), where(wide, b - a * ratio, b * ratio - a)
    return where(by_zero, a, real) * scale, where(by_zero, b, imag) * scale


def _reciprocal(x: Any, y: Any) -> Parts:
    wide = abs(y) <= abs(x)
    large, small = where(wide, x, y), where(wide, y, x)
    ratio = small / large
    divisor = large + small * ratio
    with np.errstate(all="ignore"):
        of_zero = float(np.reciprocal(0j).real)  # NaN or infinity, by the version of NumPy.
    return where((x == 0) & (y == 0), of_zero, where(wide, 1, ratio) / divisor), -where(wide, ratio, 1) / divisor


def _ordering(strictly: np.ufunc, at_a_tie: np.ufunc) -> Callable[..., Any]:
    return lambda a, b, c, d: (strictly(a, c) & (b == b) & (d == d)) | ((a == c) & at_a_tie(b, d))


def _rescaling(x: Any, y: Any, of_scale: Callable[[float], float]) -> Any:
    """A function of the power of 4 that keeps a modulus clear of overflow and of the subnormals."""
    limits, size = np.finfo(x.node.dtype), np.maximum(abs(x), abs(y))
    usual = Term(build.literal(of_scale(1), x.node.dtype))
    return where(size > limits.max / 4, of_scale(0.25), where(size < 4 * limits.tiny, of_scale(4.0**27), usual))


def _sqrt(x: Any, y: Any) -> Parts:
    scale = _rescaling(x, y, float)
    large = np.sqrt((abs(x * scale) + np.hypot(x * scale, y * scale)) * 0.5) * _rescaling(x, y, lambda s: s**-0.5)
    small = where(large == 0, 0, abs(y) / (large + large))
    real, imag = where(x >= 0, large, small), np.copysign(where(x >= 0, small, large), y)
    return where(np.isinf(y), np.inf, real), where(np.isinf(y), y, where(np.isnan(x), x, imag))


def _log(x: Any, y: Any) -> Parts:
    scale = _rescaling(x, y, float)
    far = np.log(np.hypot(x * scale, y * scale)) - _rescaling(x, y, math.log)
    # Near the unit circle, the rounding errors of the squares are much of the answer.
    large, small = np.maximum(abs(x), abs(y)), np.minimum(abs(x), abs(y))
    first, second = large * large, small * small
    errors = term("fma", large, large, -first) + term("fma", small, small, -second)
    excess = where(first < 0.5, (first - 0.5) + (second - 0.5), (first - 1) + second) + errors
    return where(abs(excess) < 0.5, 0.5 * np.log1p(excess), far), np.arctan2(y, x)


def _log10(x: Any, y: Any) -> Parts:
    real, imag = _log(x, y)
    return real * math.log10(math.e), imag * math.log10(math.e)


def _overflows(x: Any) -> Any:
    return x > math.floor(math.log(np.finfo(x.node.dtype).max))


def _exp(x: Any, y: Any) -> Parts:
    growth = np.exp(where(_overflows(x), x * 0.5, x))
    rest = where(_overflows(x), growth, 1)
    no_angle = np.isinf(x) & ~np.isfinite(y)
    real = where(no_angle, growth, growth * np.cos(y) * rest)
    return real, where(y == 0, y, where(no_angle & (x < 0), 0, growth * np.sin(y) * rest))


def _hyperbolic(x: Any, y: Any, first: np.ufunc, second: np.ufunc) -> Parts:
    """first(x) cos(y) + i second(x) sin(y), for sinh and cosh in either order."""
    large = _overflows(abs(x))
    half = where(large, x * 0.5, x)
    of_half: dict[np.ufunc, Any] = {np.sinh: np.sinh(half), np.cosh: np.cosh(half)}
    rest = where(large, 2 * of_half[np.cosh], 1)
    a, b, sine = of_half[first], of_half[second], np.sin(y)
    real = where((a == 0) | (np.isinf(x) & np.isnan(sine)), where(np.cos(y) < 0, -a, a), a * np.cos(y) * rest)
    zero = where(np.signbit(b) ^ np.signbit(sine), -0.0, Term(build.literal(0, x.node.dtype)))
    return real, where((y == 0) | (b == 0), zero, b * sine * rest)


def _sinh(x: Any, y: Any) -> Parts:
    return _hyperbolic(x, y, np.sinh, np.cosh)


def _cosh(x: Any, y: Any) -> Parts:
    return _hyperbolic(x, y, np.cosh, np.sinh)


def _tanh(x: Any, y: Any) -> Parts:
    """Kahan's form. Beyond 22, the real part rounds to 1."""
    tangent, sinh, flat = np.tan(y), np.sinh(x), abs(x) > 22
    secant_squared = 1 + tangent * tangent
    divisor = 1 + secant_squared * sinh * sinh
    real = where(x == 0, x, secant_squared * np.sqrt(1 + sinh * sinh) * sinh / divisor)
    imag = where(flat, 4 * tangent / secant_squared * np.exp(-2 * abs(x)), tangent / divisor)
    real = where(np.isinf(x) | (flat & np.isfinite(y)), np.sign(x), real)
    return real, where(y == 0, y, where(np.isinf(x) & ~np.isfinite(y), 0, imag))


def _circular(hyperbolic: Callable[[Any, Any], Parts]) -> Callable[[Any, Any], Parts]:
    """-i f(iz)."""

    def rotated(x: Any, y: Any) -> Parts:
        real, imag = hyperbolic(-y, x)
        return imag, -real

    return rotated


_TRANSCENDENTAL: dict[str, Callable[..., Any]] = {
    "exp": _exp,
    "log": _log,
    "log10": _log10,
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "sin": _circular(_sinh),
    "cos": lambda x, y: _cosh(-y, x),
    "tan": _circular(_tanh),
}
"""Each adds up the errors of several real functions, so complex64 is computed in double precision."""
ONLY_COMPLEX64 = _TRANSCENDENTAL.keys() - {"exp"}
FORMULAS: dict[str, Callable[..., Any]] = {
    "add": lambda a, b, c, d: (a + c, b + d),
    "subtract": lambda a, b, c, d: (a - c, b - d),
    "multiply": _multiply,
    "divide": _divide,
    "negative": lambda x, y: (-x, -y),
    "positive": lambda x, y: (x, y),
    "conjugate": lambda x, y: (x, -y),
    "square": lambda x, y: _multiply(x, y, x, y),
    "reciprocal": _reciprocal,
    "absolute": np.hypot,
    "rint": lambda x, y: (np.rint(x), np.rint(y)),
    "equal": lambda a, b, c, d: (a == c) & (b == d),
    "not_equal": lambda a, b, c, d: (a != c) | (b != d),
    "less": _ordering(np.less, np.less),
    "less_equal": _ordering(np.less, np.less_equal),
    "greater": _ordering(np.greater, np.greater),
    "greater_equal": _ordering(np.greater, np.greater_equal),
    "isnan": lambda x, y: np.isnan(x) | np.isnan(y),
    "isinf": lambda x, y: np.isinf(x) | np.isinf(y),
    "isfinite": lambda x, y: np.isfinite(x) & np.isfinite(y),
    "sqrt": _sqrt,
    **_TRANSCENDENTAL,
}
