"""Views, concatenation, and questions that an array's shape and dtype can answer."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import NDArray

from onepass.frontend.arrays import layouts
from onepass.frontend.arrays.array import Lazy, computed, fresh, read_value
from onepass.frontend.arrays.dispatch import Rule, rule
from onepass.frontend.arrays.operands import as_array, traced
from onepass.frontend.errors import Declined
from onepass.frontend.rules.creation import converted, joined, with_rank
from onepass.frontend.tracing import values
from onepass.frontend.tracing.values import compiled
from onepass.frontend.tracing.windows import Window, c_order, integer, integers
from onepass.ir.nodes import Shape

EVERYTHING = slice(None)


def _seen(x: Lazy, window: Window) -> Lazy:
    return Lazy(x.memory, window)


@rule(np.transpose)
def transpose(a: Any, axes: Any = None) -> Lazy:
    x = traced(a)
    order = c_order(x.ndim)[::-1] if axes is None else normalize_axis_tuple(integers(axes), x.ndim)
    if len(order) != x.ndim:
        raise ValueError("axes don't match array")
    return _seen(x, x.window.transposed(order))


@rule(np.ndarray.transpose)
def transpose_method(x: Lazy, *axes: Any) -> Lazy:
    return transpose(x, axes[0] if len(axes) == 1 else axes or None)


@rule(np.swapaxes, np.ndarray.swapaxes)
def swapaxes(a: Any, axis1: Any, axis2: Any, /) -> Lazy:
    order = list(range(traced(a).ndim))
    i, j = (normalize_axis_index(integer(axis), a.ndim) for axis in (axis1, axis2))
    order[i], order[j] = j, i
    return transpose(a, order)


@rule(np.matrix_transpose, np.linalg.matrix_transpose)
def matrix_transpose(x: Any, /) -> Lazy:
    return swapaxes(x, -1, -2)


@rule(np.ndarray.view)
def view(x: Lazy) -> Lazy:
    return transpose(x, c_order(x.ndim))


@rule(np.reshape, keeps_subclass=True)
def reshape(a: Any, shape: Any, /, order: Any = "C") -> Lazy:
    x = traced(a)
    extents = _complete(integers(shape), x.size)
    if order == "F":
        return transpose(reshape(transpose(x), extents[::-1]))
    if order != "C":
        raise Declined(f"order={order!r} is not compiled")
    if window := x.window.reshaped(extents):
        return _seen(x, window)
    return fresh(values.reshape(read_value(x), extents), c_order(len(extents)))


@rule(np.ndarray.reshape, keeps_subclass=True)
def reshape_method(x: Lazy, first: Any, /, *rest: Any, order: Any = "C") -> Lazy:
    return reshape(x, (first, *rest) if rest else first, order)


@rule(np.ravel, np.ndarray.ravel, keeps_subclass=True)
def ravel(a: Any, order: Any = "C") -> Lazy:
    layouts.named(order, 0)
    return reshape(converted(traced(a), None, order, None), -1, order)


@rule(np.ndarray.flatten, keeps_subclass=True)
def flatten(x: Lazy, order: Any = "C") -> Lazy:
    in_order = _seen(x, x.window.transposed(layouts.named(order, x.ndim)))
    return fresh(values.reshape(read_value(in_order), (x.size,)), (0,))


def _complete(shape: Shape, size: int) -> Shape:
    if size == 0:
        raise Declined("an operand is empty")
    if shape.count(-1) == 1 and 0 not in shape:
        shape = tuple([size // -math.prod(shape) if extent == -1 else extent for extent in shape])
    if math.prod(shape) != size or any(extent < 0 for extent in shape):
        raise Declined("the shape does not fit")
    return shape


@rule(np.squeeze, np.ndarray.squeeze, keeps_subclass=True)
def squeeze(a: Any, axis: Any = None) -> Lazy:
    x = traced(a)
    units = [dimension for dimension, extent in enumerate(x.shape) if extent == 1]
    if axis is not None and type(axis) not in (int, tuple):
        raise Declined("the axis is not a plain integer")
    dropped = units if axis is None else normalize_axis_tuple(integers(axis), x.ndim)
    if not set(dropped) <= set(units):
        raise ValueError("cannot select an axis to squeeze out which has size not equal to one")
    return _seen(x, x.window.indexed([0 if d in dropped else EVERYTHING for d in range(x.ndim)])) if dropped else x


@rule(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> Lazy:
    x, axes = traced(a), integers(axis) if type(axis) in (tuple, list) else (integer(axis),)
    rank = x.ndim + len(axes)
    new = normalize_axis_tuple(axes, rank)
    return _seen(x, x.window.indexed([None if dimension in new else EVERYTHING for dimension in range(rank)]))


@rule(np.broadcast_to, keeps_subclass=True)
def broadcast_to(array: Any, shape: Any) -> Lazy:
    return _seen(array, traced(array).window.broadcast(integers(shape)))


@rule(np.lib.stride_tricks.sliding_window_view, keeps_subclass=True)
def sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> Lazy:
    array, widths = traced(x), integers(window_shape)
    axes = c_order(array.ndim) if axis is None else normalize_axis_tuple(integers(axis), x.ndim, allow_duplicate=True)
    shape = list(array.shape)
    for dimension, width in zip(axes, widths, strict=True):
        if not 0 < width <= shape[dimension]:
            raise Declined("the window is empty, or larger than the array")
        shape[dimension] -= width - 1
    sources = [[dimension] for dimension in (*range(array.ndim), *axes)]
    return _seen(array, array.window.skewed(sources, (*shape, *widths), (_slide, (widths, axes))))


def _slide(array: NDArray[Any], arguments: Any) -> Any:
    return np.lib.stride_tricks.sliding_window_view(array, *arguments)


@rule(np.diagonal, np.ndarray.diagonal, keeps_subclass=True)
def diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Lazy:
    x, shift = traced(a), integer(offset)
    pair = normalize_axis_tuple((integer(axis1), integer(axis2)), x.ndim)
    others = [dimension for dimension in range(x.ndim) if dimension not in pair]
    corner = [*[EVERYTHING] * len(others), slice(max(-shift, 0), None), slice(max(shift, 0), None)]
    window = x.window.transposed([*others, *pair]).indexed(corner)
    if 0 in window.shape:
        raise Declined("the diagonal is empty")
    sources = [*([dimension] for dimension in range(len(others))), [x.ndim - 2, x.ndim - 1]]
    return _seen(x, window.skewed(sources, (*window.shape[:-2], min(window.shape[-2:])), (_diagonal, (0, -2, -1))))


def _diagonal(array: NDArray[Any], arguments: Any) -> Any:
    return array.diagonal(*arguments)


def _component(part: int) -> Rule:
    def component(val: Any) -> Lazy:
        if type(val) is Lazy and val.dtype.kind in "biuf" and part == 0:
            return val
        if type(val) is not Lazy or compiled(val.dtype).kind != "c":
            raise Declined("the operand is not complex")
        view = _seen(val, val.window._replace(part=part))
        return computed(read_value(view), ()) if val.is_scalar else view

    return component


rule(np.real)(_component(0))
rule(np.imag)(_component(1))


@rule(np.concatenate)
def concatenate(arrays: Any, /, axis: Any = 0, *, dtype: Any = None) -> Lazy:
    parts = _parts(arrays)
    if axis is None:
        parts, axis = [flatten(part) for part in parts], 0
    dimension = normalize_axis_index(integer(axis), parts[0].ndim)
    if len({(part.ndim, part.shape[:dimension], part.shape[dimension + 1 :]) for part in parts}) > 1:
        raise ValueError("all the input array dimensions except for the concatenation axis must match exactly")
    wanted = np.result_type(*[part.dtype for part in parts]) if dtype is None else np.dtype(dtype)
    if not all(np.can_cast(part.dtype, wanted, "same_kind") for part in parts):
        raise TypeError("cannot cast an operand of concatenate")
    value = joined([read_value(part) for part in [part for part in parts if part.size] or parts], dimension, wanted)
    return fresh(value, layouts.ask(_concatenate, [part.window for part in parts], dimension))


@rule(np.stack)
def stack(arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Lazy:
    parts = [expand_dims(_seen(part, part.window), integer(axis)) for part in _parts(arrays)]
    return concatenate(parts, axis, dtype=dtype)


@rule(np.vstack)
def vstack(tup: Any, *, dtype: Any = None) -> Lazy:
    return concatenate([with_rank(part, 2) for part in _parts(tup)], 0, dtype=dtype)


@rule(np.hstack)
def hstack(tup: Any, *, dtype: Any = None) -> Lazy:
    parts = [with_rank(part, 1) for part in _parts(tup)]
    return concatenate(parts, min(parts[0].ndim - 1, 1), dtype=dtype)


@rule(np.column_stack)
def column_stack(tup: Any) -> Lazy:
    return concatenate([part if part.ndim > 1 else transpose(with_rank(part, 2)) for part in _parts(tup)], 1)


def _parts(arrays: Any) -> Sequence[Lazy]:
    if type(arrays) not in (list, tuple) or not arrays or any(type(part) in (int, float, complex) for part in arrays):
        raise Declined("the operands are not a list of arrays")
    return [as_array(part) for part in arrays]


def _concatenate(parts: list[NDArray[Any]], dimension: int) -> Any:
    return np.concatenate(parts, dimension)


def _from_metadata(function: Callable[..., Any]) -> Rule:
    def hollow(value: Any) -> Any:
        if type(value) in (list, tuple):
            return [hollow(item) for item in value] if any(type(item) is Lazy for item in value) else value
        return np.broadcast_to(np.zeros((), value.dtype), value.shape) if type(value) is Lazy else value

    def answer(*args: Any) -> Any:
        return function(*map(hollow, args))

    return answer


for _question in (np.shape, np.ndim, np.size, np.result_type, np.can_cast, np.iscomplexobj, np.isrealobj):
    rule(_question)(_from_metadata(_question))
