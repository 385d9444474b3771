"""New arrays: constants, ranges, copies and casts."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from onepass.frontend.arrays import layouts
from onepass.frontend.arrays.array import Lazy, fresh, read_value, write
from onepass.frontend.arrays.dispatch import Rule, holds_lazy, rule
from onepass.frontend.arrays.operands import as_array, assigned, operand, traced
from onepass.frontend.errors import Declined
from onepass.frontend.rules.terms import INT64, apply
from onepass.frontend.tracing import values
from onepass.frontend.tracing.trace import active
from onepass.frontend.tracing.values import Value, compiled
from onepass.frontend.tracing.windows import Order, c_order, integer, integers
from onepass.ir import build
from onepass.ir.nodes import DType, Shape

_LARGEST = np.iinfo(np.intp).max
_MOST_DIMENSIONS = 64


def _filled(value: Value, shape: Shape, order: Order) -> Lazy:
    if not all(extent > 0 for extent in shape) or len(shape) > _MOST_DIMENSIONS:
        raise Declined("the array is empty")
    if np.broadcast_shapes(value.shape, shape) != shape:
        raise Declined("the fill value does not have the array's shape")
    if math.prod(shape) * value.dtype.itemsize > _LARGEST:
        raise ValueError("array is too big")
    return fresh(values.broadcast(value, shape), order)


def _literal(number: int, dtype: DType) -> Value:
    return values.cast(build.literal(number, values.part_dtype(compiled(dtype))), dtype)


def _filled_like(prototype: Any, value: Callable[[DType], Value], dtype: Any, order: Any, shape: Any) -> Lazy:
    x = as_array(prototype)
    if shape is not None and integers(shape) != x.shape:
        raise Declined("shape= is not compiled")
    wanted = compiled(x.dtype if dtype is None else np.dtype(dtype))
    return _filled(value(wanted), x.shape, layouts.of_copy(x.window, order, x.itemsize))


def _constant(number: int) -> Rule:
    def constant(shape: Any, dtype: Any = None, order: Any = "C") -> Lazy:
        extents = integers(shape)
        return _filled(_literal(number, np.dtype(dtype)), extents, layouts.named(order, len(extents)))

    return constant


def _constant_like(number: int) -> Rule:
    def constant_like(a: Any, /, dtype: Any = None, order: Any = "K", *, shape: Any = None) -> Lazy:
        return _filled_like(a, lambda wanted: _literal(number, wanted), dtype, order, shape)

    return constant_like


rule(np.zeros, np.empty)(_constant(0))
rule(np.ones)(_constant(1))
rule(np.zeros_like, np.empty_like, keeps_subclass=True)(_constant_like(0))
rule(np.ones_like, keeps_subclass=True)(_constant_like(1))


@rule(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> Lazy:
    extents = integers(shape)
    wanted = as_array(fill_value).dtype if dtype is None else np.dtype(dtype)
    return _filled(assigned(fill_value, wanted), extents, layouts.named(order, len(extents)))


@rule(np.full_like, keeps_subclass=True)
def full_like(a: Any, fill_value: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None) -> Lazy:
    return _filled_like(a, lambda wanted: assigned(fill_value, wanted), dtype, order, shape)


@rule(np.ndarray.fill)
def fill(a: Any, value: Any, /) -> None:
    x = operand(value)
    if isinstance(x, Lazy) and not x.is_scalar:
        raise Declined("the fill value is an array")
    write(traced(a), assigned(x, a.dtype))


@rule(np.arange)
def arange(first: Any, /, stop: Any = None, step: Any = 1, dtype: Any = None) -> Lazy:
    bounds = (0, first, step) if stop is None else (first, stop, step)
    wanted = compiled(INT64 if dtype is None else np.dtype(dtype))
    # Within these limits every element, and NumPy's own arithmetic in the dtype, is exact.
    exact = 2 ** (np.finfo(wanted).nmant - 1) if wanted.kind == "f" else min(2 ** (8 * wanted.itemsize - 2), 2**51)
    lowest = 0 if wanted.kind == "u" else -exact
    if wanted.kind not in "iuf" or not all(
        type(bound) in (int, np.int64) and lowest <= bound <= exact for bound in bounds
    ):
        raise Declined("only ranges of integers are compiled")
    span = range(*bounds)
    if not span:
        raise Declined("the array is empty")
    value = build.iota(len(span))
    if stop is not None or step != 1:
        value = apply("add", apply("multiply", value, build.const(np.int64(step))), build.const(np.int64(span.start)))
    return fresh(build.cast(value, wanted), (0,))


def converted(x: Lazy, dtype: Any, order: Any, copy: bool | None) -> Lazy:
    """With `copy` None, the array itself if it will do."""
    wanted = x.dtype if dtype is None else np.dtype(dtype)
    if not copy and wanted == x.dtype and not x.is_scalar:
        if order == "A":
            raise Declined("order='A' is not compiled")
        if order == "K" or x.window.is_dense(layouts.named(order, x.ndim), x.itemsize):
            return x
    if copy is False:
        raise ValueError("Unable to avoid copy while creating an array as requested.")
    return fresh(values.cast(read_value(x), wanted), layouts.of_copy(x.window, order, x.itemsize))


@rule(np.ndarray.astype, keeps_subclass=True)
def astype(x: Lazy, dtype: Any, order: Any = "K", casting: Any = "unsafe", *, copy: Any = True) -> Lazy:
    if casting == "same_value" or not np.can_cast(x.dtype, dtype, casting):
        raise Declined("the cast may be refused")
    result = converted(x, np.dtype(dtype), order, True if copy else None)
    return Lazy(result.memory, result.window, is_scalar=True) if x.is_scalar else result


@rule(np.astype, keeps_subclass=True)
def astype_function(x: Any, dtype: Any, /, *, copy: Any = True) -> Lazy:
    return astype(traced(x), dtype, copy=copy)


@rule(np.ndarray.copy, keeps_subclass=True)
def copy_method(x: Lazy, order: Any = "C") -> Lazy:
    return astype(x, x.dtype, order)


@rule(np.copy)
def copy(a: Any, order: Any = "K") -> Lazy:
    return converted(as_array(a), None, order, True)


@rule(np.array, keeps_subclass=True)
def array(
    source: Any, /, dtype: Any = None, *, copy: Any = True, order: Any = "K", subok: Any = False, ndmin: Any = 0
) -> Lazy:
    if type(source) is Lazy and type(copy) in (bool, type(None)):
        return with_rank(converted(source, dtype, order or "K", copy), integer(ndmin))
    if ndmin:
        raise Declined("ndmin= is compiled only for an array")
    if type(source) not in (list, tuple) or copy is False or not source:
        raise Declined("the operand is not an array")
    if active.get().history() and dtype is None and holds_lazy(source):  # A library call would have no derivative.
        items: Any = [array(x) if holds_lazy(x) and type(x) is not Lazy else as_array(x) for x in source]
        return converted(traced(np.stack(items)), None, order or "K", None)
    if not all(type(item) is Lazy and item.shape == source[0].shape and not item.is_scalar for item in source):
        raise Declined("a sequence is converted to an array")
    wanted = np.result_type(*[item.dtype for item in source]) if dtype is None else np.dtype(dtype)
    if dtype is None and len({item.dtype for item in source}) > 2:
        raise Declined("the arrays have several dtypes")
    value = joined([values.reshape(read_value(item), (1, *item.shape)) for item in source], 0, wanted)
    return fresh(value, c_order(len(value.shape)) if order in ("K", None) else layouts.named(order, len(value.shape)))


def with_rank(x: Lazy, rank: int) -> Lazy:
    return x if x.ndim >= rank else Lazy(x.memory, x.window.indexed([None] * (rank - x.ndim) + [slice(None)] * x.ndim))


@rule(np.asarray, np.asanyarray, keeps_subclass=True)
def asarray(a: Any, dtype: Any = None, order: Any = None) -> Lazy:
    return array(a, dtype, copy=None, order=order)


def _as_dense(order: str) -> Rule:
    def as_dense(a: Any, dtype: Any = None) -> Lazy:
        if not traced(a).shape:
            raise Declined("the operand has no dimensions")
        return converted(a, dtype, order, None)

    return as_dense


rule(np.ascontiguousarray, keeps_subclass=True)(_as_dense("C"))
rule(np.asfortranarray, keeps_subclass=True)(_as_dense("F"))

MOST_PARTS = 16
"""Each part of a concatenation is an arm that every element has to test."""


def joined(parts: list[Value], dimension: int, dtype: DType) -> Value:
    if len(parts) > MOST_PARTS:
        raise Declined(f"it joins more than {MOST_PARTS} arrays")
    return values.each(lambda *nodes: build.concatenate(nodes, dimension), *[values.cast(x, dtype) for x in parts])
