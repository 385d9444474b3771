"""The ufuncs of scipy.special that are short formulas over the operator table, on real numbers."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onepass.frontend.rules.terms import DOUBLE, Term, term, where
from onepass.ir import build
from onepass.ir.nodes import Node


def evaluate(name: str, operands: Sequence[Node]) -> Node:
    dtype = DOUBLE if name in _ILL_CONDITIONED else operands[0].dtype
    result = FORMULAS[name](*[Term(build.cast(node, dtype)) for node in operands])
    return build.cast(result.node, operands[0].dtype)


def _logit(p: Any) -> Any:
    central = (p >= 0.25) & (p <= 0.75)  # Here the odds are near 1, and their difference from it is exact.
    return where(central, np.log1p((2 * p - 1) / (1 - p)), np.log(p / (1 - p)))


def _times(logarithm: np.ufunc) -> Callable[[Any, Any], Any]:
    return lambda x, y: where((x == 0) & (y == y), 0, x * logarithm(y))


def _relative_entropy(x: Any, y: Any) -> Any:
    ratio = x / y
    is_normal = (ratio > np.finfo(x.node.dtype).tiny) & (ratio < np.inf)
    far = np.log(where(is_normal, ratio, x)) - where(is_normal, 0, np.log(y))
    inside = x * where((ratio > 0.5) & (ratio < 2), np.log1p((x - y) / y), far)
    return where((x > 0) & (y > 0), inside, where((x != x) | (y != y), np.nan, _at_the_edge(x, y)))


def _at_the_edge(x: Any, y: Any) -> Any:
    return where((x == 0) & (y >= 0), abs(x), np.inf)


def _huber(delta: Any, r: Any) -> Any:
    return where(delta < 0, np.inf, where(abs(r) <= delta, 0.5 * r * r, delta * (abs(r) - 0.5 * delta)))


FORMULAS: dict[str, Callable[..., Any]] = {
    "expit": lambda x: 1 / (1 + np.exp(-x)),
    "logit": _logit,
    "log_expit": lambda x: where(x < 0, x, -0.0) - np.log1p(np.exp(-abs(x))),
    "xlogy": _times(np.log),
    "xlog1py": _times(np.log1p),
    "entr": lambda x: where(x == 0, 0, where(x < 0, -np.inf, -x * np.log(x))),
    "rel_entr": _relative_entropy,
    "ndtr": lambda x: 0.5 * term("erfc", x * -math.sqrt(0.5)),
    "huber": _huber,
}
_ILL_CONDITIONED = ("ndtr", "rel_entr")
"""In float32, the rounding of an intermediate would cost these many digits."""
