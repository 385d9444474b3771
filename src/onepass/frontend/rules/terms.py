"""Operators on nodes, and a way to write formulas over them in NumPy's notation."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from onepass.frontend.errors import Declined
from onepass.frontend.tracing import values
from onepass.frontend.tracing.trace import active
from onepass.frontend.tracing.values import Value
from onepass.ir import build, combiners
from onepass.ir.nodes import Node, is_storage_only
from onepass.ir.operators import OPERATORS

BOOL, HALF, SINGLE, DOUBLE, INT32, INT64, UINT64 = map(np.dtype, ("?", "f2", "f4", "f8", "i4", "i8", "u8"))
_NOT_BY_WAY_OF_SINGLE = {
    "float16": ("nextafter", "spacing"),
    "bfloat16": ("nextafter", "spacing", "floor_divide", "remainder", "sign", "heaviside", "deg2rad", "rad2deg"),
}
"""For these, float32's answer does not round to that of NumPy or ml_dtypes."""
_SCALAR_CODE = 4
"""What a formula replaces is not vectorised, and takes at least this many times the instructions."""


def apply(name: str, *operands: Node) -> Node:
    """An operator on nodes of one dtype. 16-bit floats are computed in float32 and rounded, as NumPy does it."""
    dtype, row = operands[-1].dtype, OPERATORS.get(name)
    if row is None:
        raise Declined(f"{name} is not compiled")
    if is_storage_only(dtype) and name != "where" and name not in _NOT_BY_WAY_OF_SINGLE[dtype.name]:
        wide = apply(name, *map(widened, operands))
        return build.cast(wide, dtype) if wide.dtype == SINGLE else wide
    if dtype.kind not in row.kinds or (is_storage_only(dtype) and name != "where"):
        raise Declined(f"{name} of {dtype} is not compiled")
    return build.apply(row, *operands)


def widened(node: Node) -> Node:
    return build.cast(node, SINGLE) if is_storage_only(node.dtype) else node


def choose(condition: Node, chosen: Value, otherwise: Value) -> Value:
    return values.each(lambda a, b: apply("where", condition, a, b), chosen, otherwise)


def check_none(failures: Node, error: Exception | None = None) -> None:
    """If any of these is true, the plain function runs instead. On a GPU, `error` is raised if there is one."""
    if failures.shape:
        failures = build.reduce(combiners.of_ufunc("bitwise_or", BOOL), [failures], range(len(failures.shape)))
    active.get().check(failures, error)


def assume_none(failures: Node) -> bool:
    """Bet that none of these is true, unless the function has lost a bet. If one is, it is traced again."""
    trace = active.get()
    if trace.may_assume:
        trace.tape.has_assumptions = True
        check_none(failures)
    return trace.may_assume


def count_scalar_loop(elements: int, instructions: int) -> None:
    """For the estimate of NumPy's time, where it does not use vector instructions."""
    active.get().costs.instructions += elements * instructions


class Term(NDArrayOperatorsMixin):
    """A node that takes operators and ufuncs. Nothing is promoted, and Python's numbers become literals."""

    __slots__ = ("node",)

    def __init__(self, node: Node) -> None:
        self.node = node

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **kwargs: Any) -> Any:
        assert method == "__call__" and not kwargs
        return term(ufunc.__name__, *operands)


def term(name: str, *operands: Any) -> Any:
    """Any row of the operator table, on terms and numbers."""
    dtype = next(x.node.dtype for x in reversed(operands) if type(x) is Term)
    node = apply(name, *[x.node if type(x) is Term else build.literal(x, dtype) for x in operands])
    active.get().costs.instructions += node.size * OPERATORS[name].cost * _SCALAR_CODE
    return Term(node)


def where(condition: Any, chosen: Any, otherwise: Any) -> Any:
    """At least one choice is a term."""
    return term("where", condition, chosen, otherwise)
