"""Writes the page that says what is fused, from the rules themselves: python tools/list_functions.py > docs/numpy.md"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

import onepass.frontend  # noqa: F401  It registers the rules.
from onepass.frontend.arrays.dispatch import RULES
from onepass.frontend.rules import complex_math, special
from onepass.ir.operators import OPERATORS

SUBJECTS = {
    "creation": "New arrays and casts",
    "grids": "Grids",
    "shaping": "Views, joins and questions of shape",
    "arranging": "Shifts, borders and repeats",
    "indexing": "Gathers",
    "lookup": "Tables and choices",
    "elementwise": "Other elementwise functions",
    "reductions": "Reductions",
    "statistics": "Statistics and vectors",
    "products": "Products",
    "einsum": "Products by subscripts",
    "convolutions": "Convolutions",
    "scans": "Scans",
    "filters": "Filters",
    "scatters": "Scatters",
    "histograms": "Histograms",
    "numpy_code": "NumPy's own Python code, over the rest",
}
COMMON = """argsort argpartition corrcoef cov delete fft.fft frexp insert isin ldexp linalg.solve logspace median modf
    nanmedian partition percentile quantile sort unique unwrap"""
NEWER_THAN_NUMPY_2_0 = {
    "numpy_code": ["unstack"],
    "products": ["matvec", "vecmat"],
    "scans": ["cumulative_prod", "cumulative_sum"],
}

PAGE = """# What is fused

`tools/list_functions.py` writes this page from the compiler's rules. `onepass.explain` names each library call in a
function, and its reason.

## Fused

| Subject | Functions |
|---|---|
{fused}

So are operators, the methods of these names, indexing and assignment by slices, integer arrays and masks, and
`ufunc.outer`. So are `reduce`, `accumulate`, `at` and `reduceat` for `add`, `multiply`, the extremes, and the logical
and bitwise ufuncs. [operators.md](operators.md) has the rules for scans, filters, scatters and histograms, and
[products.md](products.md) those for products.

## Library calls

NumPy runs every other function that has no effects, between kernels. Among them:

{library}

So does a fused function in a form that its rule leaves out:

| Function | Left to NumPy |
|---|---|
| Any | An empty operand; a dtype that is not listed below; a rarely used keyword |
| `concatenate` and its kin, `choose` | More than 16 arrays |
| `arange`, `linspace` | `arange` of floats; `linspace` between arrays |
| `pad` | Modes other than constant, edge, wrap, reflect and symmetric; a border wider than the array |
| `repeat`, `roll`, `gradient` | Counts, shifts or coordinates that are arrays |
| `diag`, `cross` | A vector to a matrix; 2-vectors |
| Products | Complex ones with under 32 rows or columns; `axes=`; most casts to `out=` |
| `convolve`, `correlate` | Complex numbers |
| `einsum` | A diagonal that is returned as a view; with `optimize`, a step among narrower integers |
| `searchsorted`, `interp` | A table with more entries than there are keys; `interp` with over 1,024 knots |
| `piecewise` | Pieces that are functions: the whole call then runs as plain NumPy |

A kernel checks that the table of `searchsorted` or `interp` is in order and has no NaN. If not, the whole call runs as
plain NumPy.

## Dtypes

| Dtype | How |
|---|---|
| bool, integers, float32, float64 | As they are |
| float16 | Computed in float32, and rounded after each operation |
| `ml_dtypes.bfloat16` | The same. `sum` and `prod` are library calls, since ml_dtypes rounds each partial result |
| complex64, complex128 | As two real arrays. `.real` and `.imag` are writeable views |

Complex arrays take views, assignment, gathers, joins, `where`, sums, means, variances, whole powers up to 99, and:

{complex}

The math functions have C99's special values. Against long double, on 400,000 random points, each part of a result is
within 3 ulp in complex64 and 4 ulp in complex128. These would not be, and are library calls for complex128:

{only_complex64}
"""


def name_of(function: Any) -> str | None:
    """None for methods, which have the names of functions."""
    if isinstance(function, str):
        return function
    if function is type(np.mgrid).__getitem__:
        return "mgrid ogrid"
    name = function.__name__
    places = {"": np, "linalg.": np.linalg, "fft.": np.fft, "lib.stride_tricks.": np.lib.stride_tricks}
    return next((prefix + name for prefix, module in places.items() if getattr(module, name, None) is function), None)


def listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in sorted(set(names)))


def page() -> str:
    groups = defaultdict(list, NEWER_THAN_NUMPY_2_0)
    for function, implementation in RULES.items():
        name = name_of(function) or ""
        groups["scans" if name.startswith("nancum") else implementation.__module__.rpartition(".")[2]] += name.split()
    ufuncs = [name for name in OPERATORS if isinstance(getattr(np, name, None), np.ufunc)]
    rows = {
        "Ufuncs, with `out=`, `where=` and `dtype=`": ufuncs,
        "Ufuncs of `scipy.special`": ["erf", "erfc", *special.FORMULAS],
        **{SUBJECTS[module]: groups[module] for module in sorted(groups, key=list(SUBJECTS).index)},
    }
    fused = {name for names in rows.values() for name in names}
    return PAGE.format(
        fused="\n".join(f"| {subject} | {listed(names)} |" for subject, names in rows.items()),
        library=listed(set(COMMON.split()) - fused),
        complex=listed(complex_math.FORMULAS),
        only_complex64=listed(complex_math.ONLY_COMPLEX64),
    )


if __name__ == "__main__":
    print(page(), end="")
