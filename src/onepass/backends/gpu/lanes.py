"""Operations across the lanes of a tile. Fields have one shape, and `dimension` counts its dimensions."""

from collections.abc import Iterable, Sequence

import numpy as np

from onepass.backends.gpu.arithmetic import Function
from onepass.backends.gpu.calls import combining_function
from onepass.formulas.value import Value
from onepass.ir.combiners import of_ufunc
from onepass.ir.nodes import Combiner
from onepass.ir.operators import BOOL

LANE = np.dtype(np.int32)


def reduce(function: Function, combiner: Combiner, fields: Sequence[Value], dimensions: Iterable[int]) -> list[Value]:
    """In no particular order."""
    for dimension in sorted(dimensions, reverse=True):
        fields = _across(function, "reduce", combiner, fields, dimension)
    return list(fields)


def scan(function: Function, combiner: Combiner, fields: Sequence[Value], dimension: int) -> list[Value]:
    return _across(function, "associative_scan", combiner, fields, dimension)


def pick(function: Function, value: Value, is_chosen: Value, dimensions: Iterable[int]) -> Value:
    """The one lane that is chosen, bit for bit."""
    word = value if value.dtype == BOOL else value.view(f"i{value.dtype.itemsize}")
    [chosen] = reduce(function, of_ufunc("bitwise_or", word.dtype), [is_chosen.select(word, 0)], dimensions)
    return chosen.view(value.dtype)


def count(function: Function, mask: Value, rank: int) -> Value:
    return reduce(function, of_ufunc("add", LANE), [mask.astype(LANE)], range(rank))[0]


def count_before(function: Function, mask: Value) -> Value:
    """For each lane of a vector, how many earlier ones are true."""
    ones = mask.astype(LANE)
    return scan(function, of_ufunc("add", LANE), [ones], 0)[0] - ones


def _across(function: Function, name: str, combiner: Combiner, fields: Sequence[Value], dimension: int) -> list[Value]:
    operands = fields[0].text if len(fields) == 1 else f"({', '.join(field.text for field in fields)})"
    expression = f"tl.{name}({operands}, {dimension}, {combining_function(function, combiner)})"
    return function.values(expression, [field.dtype for field in fields])
