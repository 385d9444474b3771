"""Reductions along any axes."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import NDArray

from onepass.frontend.arrays import layouts
from onepass.frontend.arrays.array import Lazy, computed, read, read_value
from onepass.frontend.arrays.dispatch import Rule, rule
from onepass.frontend.arrays.operands import as_array, assigned, output
from onepass.frontend.errors import Declined
from onepass.frontend.rules.elementwise import call_ufunc, store, ufunc_of
from onepass.frontend.rules.terms import BOOL, DOUBLE, HALF, INT32, INT64, SINGLE, apply, choose, widened
from onepass.frontend.tracing import values
from onepass.frontend.tracing.trace import active
from onepass.frontend.tracing.values import Value, compiled
from onepass.frontend.tracing.windows import Order, c_order, integer
from onepass.ir import build, combiners
from onepass.ir.nodes import DType, Shape, is_storage_only
from onepass.ir.operators import OPERATORS

_ABSENT: Any = object()
_LOGICAL = {"logical_and": "bitwise_and", "logical_or": "bitwise_or", "logical_xor": "bitwise_xor"}
COMBINERS = {
    **{name: name for name in ("add", "multiply", "maximum", "minimum", "fmax", "fmin", *_LOGICAL.values())},
    **_LOGICAL,
}


def combiner_name(ufunc: np.ufunc) -> str:
    if ufunc.__name__ not in COMBINERS or getattr(np, ufunc.__name__) is not ufunc:
        raise Declined(f"{ufunc.__name__} is not compiled as a reduction, scan or scatter")
    return COMBINERS[ufunc.__name__]


def reduce(
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = _ABSENT,
    where: Any = True,
) -> Lazy:
    name = combiner_name(ufunc)
    if initial is None:
        raise Declined("initial=None is not compiled")
    x = as_array(array)
    value, axes, windows = read_value(x), _axes(x, axis), [x.window]
    result = compiled(accumulator(ufunc, x.dtype, None if dtype is None else np.dtype(dtype)))
    wide = SINGLE if is_storage_only(result) else result
    # ml_dtypes rounds each partial result to bfloat16, so its sums depend on their order far more than by rounding.
    kinds = {"add": "biufc", "multiply": "biuf"}.get(name) or OPERATORS[name].kinds + "V"
    if result.kind not in kinds:
        raise Declined(f"{name} of {result} is not compiled")
    value, combiner = values.cast(values.cast(value, result), wide), combiners.of_ufunc(name, values.part_dtype(wide))
    if where is not True:
        mask = as_array(where)
        if mask.dtype != BOOL or (initial is _ABSENT and ufunc.identity is None):
            raise Declined("this mask is not compiled")
        windows.append(mask.window.broadcast(x.shape))
        value = choose(read(mask), value, values.cast(combiner.identity[0], wide))
    if axes:
        value = values.each(lambda node: build.reduce(combiner, [node], axes), value)
    elif ufunc.identity is not None:
        value = values.each(partial(apply, name, combiner.identity[0]), value)
    if initial is not _ABSENT:
        start = assigned(initial, result)
        if start.shape:
            raise ValueError("initial must be a scalar")
        value = values.each(partial(apply, name), values.cast(start, wide), value)
    keep = _flag(keepdims)
    value = values.reshape(values.cast(value, result), _reduced_shape(x.shape, axes, keep))
    order = c_order(len(value.shape)) if len(value.shape) < 2 else layouts.ask(_sum, windows, axes, keep)
    return deliver(value, order, out)


def _arithmetic(ufunc: np.ufunc) -> Rule:
    def total(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = _ABSENT,
        where: Any = True,
    ) -> Lazy:
        return reduce(ufunc, a, axis, dtype, out, keepdims, initial, where)

    return total


def _extreme(ufunc: np.ufunc) -> Rule:
    def extreme(
        a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, initial: Any = _ABSENT, where: Any = True
    ) -> Lazy:
        return reduce(ufunc, a, axis, None, out, keepdims, initial, where)

    return extreme


def _quantifier(ufunc: np.ufunc) -> Rule:
    def quantify(a: Any, axis: Any = None, *, out: Any = None, keepdims: Any = False, where: Any = True) -> Lazy:
        return reduce(ufunc, a, axis, BOOL, out, keepdims, where=where)

    return quantify


def _position_of(name: str) -> Rule:
    def position(a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Lazy:
        x = as_array(a)
        value, axes = widened(read(x)), _axes(x, None if axis is None else integer(axis))
        along = tuple([extent if dimension in axes else 1 for dimension, extent in enumerate(x.shape)])
        count = math.prod(along)
        index = build.cast(build.iota(count), INT32 if count < 2**31 else INT64)
        index = build.broadcast(build.reshape(index, along), x.shape)
        first = build.reduce(combiners.first_extreme(name, value.dtype, index.dtype), [value, index], axes, field=1)
        shape = _reduced_shape(x.shape, axes, _flag(keepdims))
        return deliver(build.reshape(build.cast(first, INT64), shape), c_order(len(shape)), out)

    return position


rule(np.sum, np.ndarray.sum)(_arithmetic(np.add))
rule(np.prod, np.ndarray.prod)(_arithmetic(np.multiply))
rule(np.max, np.amax, np.ndarray.max)(_extreme(np.maximum))
rule(np.min, np.amin, np.ndarray.min)(_extreme(np.minimum))
rule(np.any, np.ndarray.any)(_quantifier(np.logical_or))
rule(np.all, np.ndarray.all)(_quantifier(np.logical_and))
rule(np.argmax, np.ndarray.argmax, keeps_subclass=True)(_position_of("maximum"))
rule(np.argmin, np.ndarray.argmin, keeps_subclass=True)(_position_of("minimum"))


@rule(np.mean, np.ndarray.mean)
def mean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True
) -> Lazy:
    x = as_array(a)
    result = _inexact(x, dtype)
    total = reduce(np.add, x, axis, SINGLE if dtype is None and result == HALF else result, None, keepdims, where=where)
    average = divided(total, _count(x, axis, keepdims, where), result if total.is_scalar else total.dtype)
    return deliver(values.cast(read_value(average), result), average.memory.order, out)


@rule(np.var, np.ndarray.var)
def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> Lazy:
    x = as_array(a)
    result = _inexact(x, dtype)
    if result.kind == "c" and dtype is not None:
        raise Declined("a variance with a complex dtype= is not compiled")
    if type(ddof) not in (int, float):
        raise Declined("ddof is not a plain number")
    count = _count(x, axis, keepdims, where)
    if isinstance(count, Lazy):
        freedom: Any = ufunc_of(np.maximum, ufunc_of(np.subtract, count, ddof), 0)
    elif (freedom := count - ddof) <= 0:
        raise Declined("there are no degrees of freedom")
    centre = divided(reduce(np.add, x, axis, result, None, True, where=where), _count(x, axis, True, where), result)
    deviation = ufunc_of(np.subtract, x, centre)
    result = values.part_dtype(result)
    variance = divided(
        reduce(np.add, squared_modulus(deviation), axis, result, None, keepdims, where=where), freedom, result
    )
    return variance if out is None else deliver(read(variance), variance.memory.order, out)


@rule(np.std, np.ndarray.std)
def std(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> Lazy:
    variance = var(a, axis, dtype, out, ddof, keepdims, where=where)
    return call_ufunc(np.sqrt, np.sqrt, variance, out=out)


@rule(np.ptp)
def ptp(a: Any, axis: Any = None, *, keepdims: Any = False) -> Lazy:
    highest, lowest = (reduce(ufunc, a, axis, keepdims=keepdims) for ufunc in (np.maximum, np.minimum))
    return ufunc_of(np.subtract, highest, lowest)


@rule(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Lazy:
    if axis is None and not keepdims and not hasattr(np.count_nonzero(0), "dtype"):
        raise Declined("this version of NumPy counts in a Python int")
    return reduce(np.add, ufunc_of(np.not_equal, as_array(a), False), axis, np.intp, None, keepdims)


def squared_modulus(x: Any) -> Any:
    return x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x


def _axes(x: Lazy, axis: Any) -> tuple[int, ...]:
    if not x.shape and not (axis is None and active.get().history()):  # A library call would have no derivative.
        raise Declined("the operand has no dimensions")
    if axis is None:
        return c_order(x.ndim)
    return normalize_axis_tuple(tuple(map(integer, axis)) if type(axis) is tuple else integer(axis), x.ndim)


def _flag(keepdims: Any) -> bool:
    if type(keepdims) not in (bool, int):
        raise Declined("keepdims is not a plain bool")
    return bool(keepdims)


def _reduced_shape(shape: Shape, axes: tuple[int, ...], keepdims: bool) -> Shape:
    return tuple([1 if d in axes else extent for d, extent in enumerate(shape) if keepdims or d not in axes])


@lru_cache(maxsize=512)
def accumulator(ufunc: np.ufunc, operand: DType, requested: DType | None) -> DType:
    dtype: DType = ufunc.reduce(np.zeros(1, operand), dtype=requested, keepdims=True).dtype
    return dtype


def _sum(operands: list[NDArray[Any]], axes: tuple[int, ...], keepdims: bool) -> Any:
    reduction: Callable[..., Any] = np.add.reduce
    mask = operands[1][..., None].view(bool)[..., 0] if operands[1:] else True  # A cast would lose its strides.
    return reduction(operands[0], axes, keepdims=keepdims, where=mask)


def deliver(value: Value, order: Order, out: Any) -> Lazy:
    if out is None:
        return computed(value, order)
    target = output(out)
    if (target.dtype, target.shape) != (value.dtype, value.shape):
        raise Declined("out= has another dtype or shape than the result")
    return store(target, value)


def _inexact(x: Lazy, requested: Any) -> DType:
    dtype = np.dtype(requested if requested is not None else np.float64 if x.dtype.kind in "biu" else x.dtype)
    compiled(x.dtype)
    if dtype.kind not in "fc":
        raise Declined(f"an average in {dtype} is not compiled")
    return dtype


def _count(x: Lazy, axis: Any, keepdims: Any, where: Any) -> Any:
    if where is True:
        return np.intp(math.prod(x.shape[dimension] for dimension in _axes(x, axis)))
    mask = as_array(where)
    return reduce(np.add, Lazy(mask.memory, mask.window.broadcast(x.shape)), axis, np.intp, None, keepdims)


def divided(total: Lazy, count: Any, dtype: DType) -> Lazy:
    """As in NumPy, the division is in float64."""
    wide = np.promote_types(total.dtype, DOUBLE)
    quotient = call_ufunc(np.divide, np.divide, total, count, dtype=wide)
    return computed(values.cast(read_value(quotient), dtype), total.memory.order)
