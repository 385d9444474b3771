"""The operators that NumPy's reductions use, each with its identity."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import TypeVar

import numpy as np

from onepass.ir import build
from onepass.ir.graph import ancestry
from onepass.ir.nodes import Combiner, DType, Map, Node
from onepass.ir.operators import OPERATORS, Operator

T = TypeVar("T")
Fields = Sequence[Node]


def combiner(name: str, identity: Fields, formula: Callable[[Fields, Fields], Fields]) -> Combiner:
    left, right = (tuple(build.array(field.dtype, (), ()) for field in identity) for _ in range(2))
    return Combiner(name, tuple(identity), left, right, tuple(formula(left, right)))


def combine(
    combiner: Combiner, left: Sequence[T], right: Sequence[T], apply: Callable[[Operator, Sequence[T]], T]
) -> list[T]:
    """Run a combiner on any kind of value, given how to apply an operator to that kind."""
    values = dict(zip(combiner.left + combiner.right, [*left, *right], strict=True))
    for node in ancestry(combiner.result):
        if isinstance(node.kind, Map):
            values[node] = apply(node.kind.operator, [values[x] for x in node.inputs])
    return [values[node] for node in combiner.result]


@cache
def of_ufunc(name: str, dtype: DType) -> Combiner:
    """For add, multiply, maximum, minimum, fmax, fmin and the bitwise operators."""
    return combiner(name, [_identity(name, dtype)], lambda left, right: [_apply(name, left[0], right[0])])


@cache
def first_extreme(name: str, dtype: DType) -> Combiner:
    """(value, index) of the first "maximum" or "minimum". A NaN beats every number."""
    beats = {"maximum": "greater", "minimum": "less"}[name]

    def formula(left: Fields, right: Fields) -> Fields:
        (a, i), (b, j) = left, right
        earlier = _apply("less", j, i)
        wins = _apply("bitwise_or", _apply(beats, b, a), _apply("bitwise_and", _apply("equal", b, a), earlier))
        if dtype.kind == "f":
            first_nan = _apply("bitwise_or", _apply("equal", a, a), earlier)
            wins = _apply("bitwise_or", wins, _apply("bitwise_and", _apply("not_equal", b, b), first_nan))
        return _apply("where", wins, b, a), _apply("where", wins, j, i)

    return combiner(f"arg{name[:3]}", [_identity(name, dtype), build.literal(2**63 - 1, np.int64)], formula)


def _apply(name: str, *operands: Node) -> Node:
    return build.apply(OPERATORS[name], *operands)


def _identity(name: str, dtype: DType) -> Node:
    if dtype.kind == "f" and name in ("fmax", "fmin"):
        return build.literal(np.nan, dtype)
    if name in ("maximum", "fmax", "minimum", "fmin"):
        lowest, highest = _limits(dtype)
        return build.literal(lowest if "max" in name else highest, dtype)
    return build.literal(np.array(getattr(np, name).identity).astype(dtype), dtype)


def _limits(dtype: DType) -> tuple[float, float]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (-np.inf, np.inf) if dtype.kind == "f" else (False, True)
