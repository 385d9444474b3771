"""Running totals along one axis."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import NDArray

from onepass.frontend.arrays import layouts
from onepass.frontend.arrays.array import Lazy, read_value
from onepass.frontend.arrays.dispatch import Rule, rule
from onepass.frontend.arrays.operands import as_array, traced
from onepass.frontend.errors import Declined
from onepass.frontend.rules.reductions import accumulator, combiner_name, deliver
from onepass.frontend.rules.shaping import flatten
from onepass.frontend.rules.statistics import total_skipping_nan
from onepass.frontend.rules.terms import count_scalar_loop
from onepass.frontend.tracing import values
from onepass.frontend.tracing.values import compiled
from onepass.frontend.tracing.windows import integer
from onepass.ir import build, combiners
from onepass.ir.nodes import Combiner, DType, is_storage_only
from onepass.ir.operators import OPERATORS

_NUMPY_INSTRUCTIONS = 16  # For each element, which waits for the one before.


def combiner_for(ufunc: np.ufunc, dtype: DType) -> Combiner:
    """For a scan or a scatter, where NumPy starts from the first term and rounds every step to the dtype."""
    name = combiner_name(ufunc)
    kinds = OPERATORS[name].kinds + "c" * (name == "add") if name == ufunc.__name__ else "b"
    if is_storage_only(compiled(dtype)) or dtype.kind not in kinds:
        raise Declined(f"this use of {ufunc.__name__} on {dtype} is not compiled")
    return combiners.of_ufunc(name, values.part_dtype(dtype), keeps_negative_zero=True)


def accumulate(ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None) -> Lazy:
    x = as_array(array)
    if not x.shape or axis is None or type(axis) is tuple:
        raise Declined("a scan needs one axis")
    combiner_name(ufunc)
    dimension = normalize_axis_index(integer(axis), x.ndim)
    result = accumulator(ufunc, compiled(x.dtype), None if dtype is None else np.dtype(dtype))
    combiner = combiner_for(ufunc, result)
    value = values.each(lambda node: build.scan(combiner, [node], dimension), values.cast(read_value(x), result))
    count_scalar_loop(x.size, _NUMPY_INSTRUCTIONS)
    return deliver(value, layouts.ask(_accumulate, [x.window], dimension), out)


def _running(ufunc: np.ufunc) -> Rule:
    def running(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Lazy:
        x = as_array(a)
        if axis is None and x.ndim != 1:
            x = flatten(x)
        return accumulate(ufunc, x, 0 if axis is None else axis, dtype, out)

    return running


def _cumulative(ufunc: np.ufunc) -> Rule:
    def cumulative(
        x: Any, /, *, axis: Any = None, dtype: Any = None, out: Any = None, include_initial: Any = False
    ) -> Any:
        if axis is None and traced(x).ndim > 1:
            raise ValueError("an array with more than one dimension needs an axis")
        along = 0 if axis is None else axis
        if not include_initial:
            return accumulate(ufunc, x, along, dtype, out)
        if out is not None:
            raise Declined("include_initial= is not compiled together with out=")
        totals: Any = accumulate(ufunc, x, along, dtype)
        first = totals[(*[slice(None)] * (along % totals.ndim), slice(1))]
        return np.concatenate([np.full_like(first, ufunc.identity), totals], along)

    return cumulative


def _accumulate(operands: list[NDArray[Any]], dimension: int) -> Any:
    return np.add.accumulate(operands[0], dimension)


def _register(ufunc: np.ufunc, name: str) -> None:
    function: Callable[..., Any] = getattr(np, f"cum{name}")
    rule(function, getattr(np.ndarray, f"cum{name}"), keeps_subclass=True)(_running(ufunc))
    rule(getattr(np, f"nancum{name}"), keeps_subclass=True)(total_skipping_nan(function, ufunc.identity))
    if standard := getattr(np, f"cumulative_{name}", None):  # From NumPy 2.1 on.
        rule(standard, keeps_subclass=True)(_cumulative(ufunc))


_register(np.add, "sum")
_register(np.multiply, "prod")
