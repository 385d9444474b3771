"""How far one operation's result may be from NumPy's, given the very same operands.

A program names a bound as an annotation: `v2: summed(v1) = v1.sum(0)`. A bound takes the operation, as a function of
the annotation's arguments, and NumPy's result. It gives each element's distance, which is infinite where any value is
allowed. Within a distance of 0, zeros may differ in sign.
"""

import numpy as np

MATH_ULPS = 8
"""The 4 that onepass promises, and as many for NumPy's own functions."""


def ulps(count=MATH_ULPS):
    """Of the modulus, for a complex number."""
    return lambda _, want: count * _ulp(want)


def cancelling(*operands):
    """A few terms, none larger than the operands or 1, are rounded and added."""
    size = sum(_finite_size(operand) for operand in operands) + 1
    return lambda _, want: MATH_ULPS * (_ulp(want) + _info(want).eps * size)


def summed(*terms):
    """Linear in each operand. In any order, n terms add up to within n / 2 epsilons of the sum of their sizes."""

    def bound(operation, want):
        if terms[1:] and want.dtype.kind == "c" and not all(np.isfinite(each).all() for each in terms):
            return np.inf  # Which parts of such a product are NaN is up to BLAS.
        info, size = _info(want), np.abs(operation(*map(_finite_size, terms))).astype(float)
        count = np.abs(operation(*[np.ones(np.shape(each)) for each in terms]))
        count = np.maximum(count, np.size(terms[0]) // max(np.size(want), 1)) + 2
        return np.where(size * count < info.max, count * (info.eps * size + float(info.smallest_subnormal)), np.inf)

    return bound


def multiplied(factors):
    """Each factor adds a rounding, unless some order of them can overflow or underflow."""

    def bound(operation, want):
        size = _finite_size(factors)
        reach = operation(np.where(size == 0, 1, np.maximum(size, 1 / size)))
        return np.where(reach < 0.25 / _info(want).tiny, 4 * np.size(factors) * _ulp(want), np.inf)

    return bound


def spread(x, power):
    """A standard deviation to this power. It moves by no more than the mean does, and by its own sum's rounding."""

    def bound(_, want):
        info, largest, count = _info(want), _finite_size(x).max(initial=0), np.size(x) // max(np.size(want), 1) + 2
        if 4 * count * largest**2 > info.max:
            return np.inf
        deviation = _finite_size(want) ** (1 / power)
        error = 2 * count * info.eps * (deviation + largest) + np.sqrt(count * float(info.smallest_subnormal))
        return (deviation + error) ** power - deviation**power

    return bound


def representable(x):
    """The cast of a float is exact if the integer type can hold it, and otherwise undefined."""

    def bound(_, want):
        if np.asarray(x).dtype.kind not in "fc" or want.dtype.kind not in "iu":
            return 0
        whole, info = np.trunc(np.real(x).astype(float)), np.iinfo(want.dtype)
        return np.where((whole >= info.min) & (whole < float(info.max + 1)), 0, np.inf)

    return bound


def outside(got, want, distance):
    """Where `got` is further from `want` than allowed. An infinity counts as the largest finite number."""
    if want.dtype.kind not in "fc":
        return (got != want) & (distance != np.inf)
    largest, far = _info(want).max, False
    for pair in ((got.real, want.real), (got.imag, want.imag)):
        a, b = np.where(np.isnan(want), np.abs(pair), pair)  # Beside a NaN, C leaves the other part's sign open.
        gap = np.abs(np.clip(a, -largest, largest).astype(float) - np.clip(b, -largest, largest))
        far |= ~((gap <= distance) | (np.isnan(a) & np.isnan(b)))
    return far & (distance != np.inf)


def _finite_size(x):
    return np.abs(np.nan_to_num(np.asarray(x, complex), posinf=0, neginf=0))


def _info(want):
    return np.finfo(want.dtype if want.dtype.kind in "fc" else float)


def _ulp(want):
    info = _info(want)
    size = np.fmin(np.fmax(np.abs(want.real), np.abs(want.imag)), np.nextafter(info.max, info.dtype.type(0)))
    finite = np.fmax(_finite_size(want.real), _finite_size(want.imag)).astype(info.dtype)
    return np.spacing(np.fmin(size, finite) if want.dtype.kind == "c" else size.astype(info.dtype)).astype(float)


BOUNDS = {bound.__name__: bound for bound in (ulps, cancelling, summed, multiplied, spread, representable)}
