"""Derives the polynomials of the math functions, and writes src/onepass/formulas/coefficients.py.

Run it as `python tools/derive_coefficients.py`. Each polynomial is the minimax fit, by Remez's exchange algorithm.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import mpmath as mp
import numpy as np

mp.mp.dps = 80
OUTPUT = Path(__file__).parents[1] / "src/onepass/formulas/coefficients.py"
GRID_POINTS = 1500
Real = Callable[[mp.mpf], mp.mpf]


@dataclass(frozen=True)
class Fit:
    name: str
    meaning: str
    target: Real
    weight: Real
    """How much an error in the polynomial changes the final result, relative to that result."""
    sizes: dict[str, tuple[int, float, float]]
    """For each dtype, the number of terms and the interval."""
    starts_with_one: bool = False
    """Whether the constant term is exactly 1."""
    reaches: mp.mpf | None = None
    """A point where the result must not fall short, such as the peak of the sine, which is then cut back to 1."""


def sizes(low: float, high: float, **terms: int) -> dict[str, tuple[int, float, float]]:
    return {dtype: (count, low, high) for dtype, count in terms.items()}


def odd(name: str, meaning: str, function: Real, high: float, terms: dict[str, int], leading: int = 1) -> Fit:
    """P in function(x) = leading * x + x**3 * P(x**2), for x up to `high`."""
    return Fit(
        name,
        meaning,
        lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - leading) / z,
        lambda z: z * mp.sqrt(z) / function(mp.sqrt(z)),
        sizes(0, high**2, **terms),
    )


def relative(name: str, meaning: str, function: Real, low: float, high: float, **terms: int) -> Fit:
    """The function itself, which is 1 at zero."""
    return Fit(name, meaning, function, lambda x: 1 / function(x), sizes(low, high, **terms), starts_with_one=True)


def log_ratio(s: mp.mpf) -> mp.mpf:
    return 2 * mp.atanh(s)


def scaled_erfc(t: mp.mpf) -> mp.mpf:
    x = 3 * (1 + t) / (1 - t)
    return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x)


# Intervals reach a little past the reduced range, since the reduction picks its multiple in rounded arithmetic.
FITS = (
    relative("EXP", "exp(r)", mp.exp, -0.3467, 0.3467, float32=6, float64=12),
    relative("EXP2", "2**r", lambda r: 2**r, -0.5, 0.5, float32=6, float64=12),
    relative("COARSE_EXP2", "2**r, for a float32 result", lambda r: 2**r, -0.5, 0.5, float64=7),
    Fit(
        "EXPM1",
        "(exp(r) - 1 - r) / r**2",
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r: abs(r**2 / mp.expm1(r)),
        sizes(-0.3467, 0.3467, float32=5, float64=10),
    ),
    Fit(
        "LOG1P",
        "(log(1 + f) - f) / f**2",
        lambda f: (mp.log1p(f) - f) / f**2,
        lambda f: abs(f**2 / mp.log1p(f)),
        sizes(-0.25, 0.5, float32=8),
    ),
    odd("LOG_RATIO", "(log((1 + s) / (1 - s)) - 2 s) / s**3, in s**2", log_ratio, 0.2, {"float64": 7}, leading=2),
    Fit(
        "FINE_LOG_RATIO",
        "(log((1 + s) / (1 - s)) - 2 s - 2 s**3 / 3) / s**5, in s**2",
        lambda z: (log_ratio(mp.sqrt(z)) / mp.sqrt(z) - 2 - 2 * z / 3) / z**2,
        lambda z: z**2 / 2,
        sizes(0, 0.04, float64=8),
    ),
    Fit(
        "COARSE_LOG2_RATIO",
        "log2((1 + s) / (1 - s)) / s, in s**2, for a float32 result",
        lambda z: log_ratio(mp.sqrt(z)) / mp.sqrt(z) / mp.ln2,
        lambda z: mp.ln2 / 2,
        sizes(0, 0.04, float64=5),
    ),
    Fit("CBRT", "cbrt(w), as a first guess", mp.cbrt, lambda w: 1 / mp.cbrt(w), sizes(0.375, 3, float32=5, float64=5)),
    replace(
        relative("SIN", "sin(r) / r, in r**2", lambda z: mp.sinc(mp.sqrt(z)), 0, 1.58**2, float32=5, float64=9),
        reaches=(mp.pi / 2) ** 2,
    ),
    relative(
        "COT", "r / tan(r), in r**2", lambda z: mp.sqrt(z) * mp.cot(mp.sqrt(z)), 0, 0.79**2, float32=5, float64=10
    ),
    odd("ARCSIN", "(arcsin(x) - x) / x**3, in x**2", mp.asin, 0.5, {"float32": 5, "float64": 12}),
    odd("ARCTAN", "(arctan(x) - x) / x**3, in x**2", mp.atan, 1, {"float32": 8, "float64": 19}),
    Fit(
        "ERF",
        "-log(erfc(x)) / x - 1",
        lambda x: -mp.log(mp.erfc(x)) / x - 1,
        lambda x: x * mp.erfc(x) / mp.erf(x),
        {"float32": (8, 0, 4), "float64": (22, 0, 6)},
    ),
    Fit(
        "ERFC",
        "(1 + 2 x) exp(x**2) erfc(x) - 1, in (x - 3) / (x + 3)",
        lambda t: scaled_erfc(t) - 1,
        lambda t: 1 / scaled_erfc(t),
        {"float32": (10, -1, 0.55), "float64": (23, -1, 0.81)},
    ),
)


def minimax(target: Real, weight: Real, powers: range, low: float, high: float) -> tuple[list[mp.mpf], mp.mpf]:
    """The coefficients of these powers that make the largest weighted error least, and that error."""
    middle, radius = (mp.mpf(high) + low) / 2, (mp.mpf(high) - low) / 2
    grid = [middle - radius * mp.cospi((mp.mpf(point) + 0.5) / GRID_POINTS) for point in range(GRID_POINTS)]
    # With the lowest power moved into the weight, the error alternates in sign even across zero.
    targets = [target(x) / x**powers.start for x in grid]
    weights = [weight(x) * abs(x) ** powers.start for x in grid]
    count = len(powers)
    reference = [int((point + 0.4) * GRID_POINTS / (count + 1)) for point in range(count + 1)]
    for _ in range(50):
        rows = [
            [*(grid[point] ** power for power in range(count)), (-1) ** row / weights[point]]
            for row, point in enumerate(reference)
        ]
        *coefficients, level = mp.lu_solve(rows, [targets[point] for point in reference])
        errors = [(horner(coefficients, x) - y) * w for x, y, w in zip(grid, targets, weights, strict=True)]
        worst = max(map(abs, errors))
        if worst < abs(level) * 1.001:
            return coefficients, worst
        reference = alternating_peaks(errors, count + 1)
    raise ArithmeticError("the exchange did not converge")


def horner(coefficients: list[mp.mpf], x: mp.mpf) -> mp.mpf:
    total = mp.mpf(0)
    for coefficient in reversed(coefficients):
        total = total * x + coefficient
    return total


def alternating_peaks(errors: list[mp.mpf], count: int) -> list[int]:
    runs = itertools.groupby(range(len(errors)), key=lambda point: errors[point] > 0)
    peaks = [max(run, key=lambda point: abs(errors[point])) for _, run in runs]
    while len(peaks) > count:
        peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
    return peaks


def rounded(fit: Fit, coefficients: list[mp.mpf], dtype: str) -> np.ndarray:
    result = np.array(coefficients, dtype)
    if fit.reaches is not None:
        wanted = fit.target(fit.reaches) * (1 + mp.mpf(float(np.finfo(dtype).eps)) / 4)
        result[-1] += float((wanted - horner(result.tolist(), fit.reaches)) / fit.reaches ** (len(result) - 1))
    return result


def polynomial_lines(fit: Fit) -> Iterator[str]:
    yield f"# {fit.meaning}"
    yield f"{fit.name} = {{"
    fixed = int(fit.starts_with_one)
    for dtype, (terms, low, high) in fit.sizes.items():
        coefficients, error = minimax(lambda x: fit.target(x) - fixed, fit.weight, range(fixed, terms), low, high)
        yield f'    "{dtype}": (  # On [{low:.4g}, {high:.4g}], within {float(error):.1e}'
        yield from (f"        {coefficient!s}," for coefficient in rounded(fit, [1] * fixed + coefficients, dtype))
        yield "    ),"
    yield "}"


def parts_lines(name: str, meaning: str, number: mp.mpf, widths: dict[str, tuple[int, ...]]) -> Iterator[str]:
    """A constant as a sum of positive floats, each with so many significant bits."""
    yield f"# {meaning}"
    yield f"{name} = {{"
    for dtype, part_widths in widths.items():
        parts: list[float] = []
        for width in part_widths:
            parts.append(float(mp.fsub(number, mp.fsum(parts), prec=width, rounding="d")))
        yield f'    "{dtype}": {tuple(parts)},'
    yield "}"


def main() -> None:
    short_first = {"float32": (15, 24), "float64": (41, 53)}
    sections = [
        ['"""Written by tools/derive_coefficients.py. Errors are relative to the result, before any rounding."""'],
        parts_lines("LN_2", "log(2). The first part times any exponent is exact.", mp.ln2, short_first),
        parts_lines("LOG10_2", "log10(2), likewise", mp.log10(2), short_first),
        parts_lines("PI", "pi", mp.pi, {"float32": (24,) * 3, "float64": (53,) * 3}),
        parts_lines("TWO_THIRDS", "2 / 3", mp.mpf(2) / 3, {"float64": (53, 53)}),
        *map(polynomial_lines, FITS),
    ]
    OUTPUT.write_text("\n\n".join("\n".join(section) for section in sections) + "\n")


if __name__ == "__main__":
    main()
