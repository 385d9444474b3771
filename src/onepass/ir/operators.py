"""The elementwise operators. One row says everything about each."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from onepass.formulas.value import Value

BOOL = np.dtype(bool)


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

    def result_dtype(self, operand: np.dtype[Any]) -> np.dtype[Any]:
        return operand if self.result is None else self.result

    def __repr__(self) -> str:
        return self.name


def _row(ufunc: np.ufunc, formula: Callable[..., Value], kinds: str, cost: int = 1, result: Any = None) -> Operator:
    return Operator(ufunc.__name__, ufunc, formula, ufunc.nin, kinds, cost, result)


@cache
def cast_to(dtype: np.dtype[Any]) -> Operator:
    return Operator(f"to_{dtype}", lambda x: x.astype(dtype), lambda x: x.astype(dtype), 1, "biuf", result=dtype)


_ROWS = (
    Operator("where", np.where, lambda condition, a, b: condition.select(a, b), 3, "biuf"),
    _row(np.add, lambda a, b: a + b, "biuf"),
    _row(np.subtract, lambda a, b: a - b, "iuf"),
    _row(np.multiply, lambda a, b: a * b, "biuf"),
    _row(np.divide, lambda a, b: a / b, "f", cost=8),
    _row(np.bitwise_and, lambda a, b: a & b, "biu"),
    _row(np.bitwise_or, lambda a, b: a | b, "biu"),
    _row(np.less, lambda a, b: a < b, "biuf", result=BOOL),
    _row(np.greater, lambda a, b: a > b, "biuf", result=BOOL),
    _row(np.equal, lambda a, b: a.equal(b), "biuf", result=BOOL),
    _row(np.not_equal, lambda a, b: ~a.equal(b), "biuf", result=BOOL),
)
OPERATORS = {row.name: row for row in _ROWS}
