"""The operators that NumPy's reductions use, each with its identity."""

from collections.abc import Callable, Hashable, Sequence
from functools import cache, lru_cache
from typing import Any, TypeVar

import numpy as np

from onepass.ir import build
from onepass.ir.graph import ancestry
from onepass.ir.nodes import Combiner, DType, Law, Literal, Map, Node
from onepass.ir.operators import OPERATORS, Operator

T = TypeVar("T")
Fields = Sequence[Node]
_INT64 = np.dtype(np.int64)


def combiner(
    name: str,
    identity: Fields,
    formula: Callable[[Fields, Fields], Fields],
    law: Law = Law.COMMUTATIVE,
    right: Sequence[DType] | None = None,
) -> Combiner:
    """`formula` may use maps and literals. Equal formulas give one combiner, and so share plans and code."""
    dtypes = [field.dtype for field in identity]
    earlier, later = (tuple(build.array(dtype, (), ()) for dtype in side) for side in (dtypes, right or dtypes))
    result = tuple(formula(earlier, later))
    numbers = {node: number for number, node in enumerate(ancestry([*identity, *earlier, *later, *result]))}
    cost = sum(node.kind.operator.cost for node in numbers if isinstance(node.kind, Map))
    structure = tuple((node.kind, node.dtype, *map(numbers.get, node.inputs)) for node in numbers)
    key = name, law, structure, tuple(map(numbers.get, identity)), tuple(map(numbers.get, result))
    return _known(key).setdefault(key, Combiner(name, tuple(identity), earlier, later, result, law, cost))


@lru_cache(1024)
def _known(key: Hashable) -> dict[Hashable, Combiner]:
    return {}


def combine(
    combiner: Combiner,
    left: Sequence[T],
    right: Sequence[T],
    apply: Callable[[Operator, Sequence[T]], T],
    constant: Callable[[Any, DType], T],
) -> list[T]:
    """Run a combiner on any kind of value, given how to apply an operator to that kind and to make a constant."""
    values = dict(zip(combiner.left + combiner.right, [*left, *right], strict=True))
    for node in ancestry(combiner.result):
        if isinstance(node.kind, Map):
            values[node] = apply(node.kind.operator, [values[x] for x in node.inputs])
        elif isinstance(node.kind, Literal):
            values[node] = constant(np.frombuffer(node.kind.bits, node.dtype)[0], node.dtype)
    return [values[node] for node in combiner.result]


def combine_nodes(combiner: Combiner, left: Fields, right: Fields) -> list[Node]:
    return combine(combiner, left, right, lambda operator, operands: build.apply(operator, *operands), build.literal)


@cache
def of_ufunc(name: str, dtype: DType, keeps_negative_zero: bool = False) -> Combiner:
    """For add, multiply, maximum, minimum, fmax, fmin and the bitwise operators.

    NumPy's sum starts from 0.0, but its running sum and add.at start from their first term, as from -0.0.
    """
    identity = build.literal(-0.0, dtype) if name == "add" and keeps_negative_zero else _identity(name, dtype)
    return combiner(name, [identity], lambda left, right: [_apply(name, left[0], right[0])])


@cache
def assignment(dtype: DType) -> Combiner:
    """The last value wins. It has no true identity, so only a scatter may use it."""
    return combiner("assign", [build.literal(0, dtype)], lambda _, right: right, Law.SEQUENTIAL)


@cache
def first_extreme(name: str, dtype: DType, index: DType = _INT64) -> Combiner:
    """(value, index) of the first "maximum" or "minimum". A NaN beats every number."""
    holds, nowhere = {"maximum": "greater_equal", "minimum": "less_equal"}[name], _identity("minimum", index)

    def candidate(value: Node, place: Node, rival: Node) -> Node:
        """Choices are quicker than logic on masks, which waits longer for each result."""
        kept = _apply("where", _apply(holds, value, rival), place, nowhere)
        return _apply("where", _apply("equal", value, value), kept, place) if dtype.kind == "f" else kept

    def formula(left: Fields, right: Fields) -> Fields:
        (a, i), (b, j) = left, right
        return _apply(name, a, b), _apply("minimum", candidate(a, i, b), candidate(b, j, a))

    return combiner(f"arg{name[:3]}", [_identity(name, dtype), nowhere], formula)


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
