"""Views, concatenation, and questions that an array's shape and dtype can answer."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import NDArray

from onepass.frontend import layouts
from onepass.frontend.array import Lazy, fresh, read
from onepass.frontend.dispatch import RULES, Rule, rule
from onepass.frontend.errors import Declined
from onepass.frontend.operands import as_array, traced
from onepass.frontend.rules.creation import converted, joined
from onepass.frontend.windows import Window, c_order, integer, integers
from onepass.ir import build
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
    return fresh(build.reshape(read(x), extents), c_order(len(extents)))


@rule(np.ndarray.reshape, keeps_subclass=True)
def reshape_method(x: Lazy, first: Any, /, *rest: Any, order: Any = "C") -> Lazy:
    return reshape(x, (first, *rest) if rest else first, order)


@rule(np.ravel, np.ndarray.ravel, keeps_subclass=True)
def ravel(a: Any, order: Any = "C") -> Lazy:
    layouts.named(order, 0)
    return reshape(converted(traced(a), None, order, None), -1, order)


@rule(np.ndarray.flatten, keeps_subclass=True)
def flatten(x: Lazy, order: Any = "C") -> Lazy:
    return fresh(build.reshape(read(_seen(x, x.window.transposed(layouts.named(order, x.ndim)))), (x.size,)), (0,))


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


@rule(np.atleast_1d)
def atleast_1d(a: Any, /) -> Lazy:
    return _with_rank(traced(a), 1)


@rule(np.atleast_2d)
def atleast_2d(a: Any, /) -> Lazy:
    return _with_rank(traced(a), 2)


def _with_rank(x: Lazy, rank: int) -> Lazy:
    return x if x.ndim >= rank else _seen(x, x.window.indexed([None] * (rank - x.ndim) + [EVERYTHING] * x.ndim))


def _by_duck_typing(function: Any) -> Rule:
    def own_code(a: Any, /, *args: Any, **kwargs: Any) -> Any:
        return function.__wrapped__(traced(a), *args, **kwargs)

    return own_code


# NumPy writes these over indexing and methods alone, so its own code serves, with its own checks.
for _function in (np.moveaxis, np.rollaxis, np.flip, np.split, np.array_split, np.hsplit, np.vsplit, np.dsplit):
    rule(_function)(_by_duck_typing(_function))


@rule(np.flipud)
def flipud(m: Any) -> Any:
    return RULES[np.flip](m, 0)


@rule(np.fliplr)
def fliplr(m: Any) -> Any:
    return RULES[np.flip](m, 1)


@rule(np.real)
def real(val: Any) -> Lazy:
    if type(val) is not Lazy or val.dtype.kind not in "biuf":
        raise Declined("complex numbers are not compiled")
    return val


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
    value = joined([read(part) for part in [part for part in parts if part.size] or parts], dimension, wanted)
    return fresh(value, layouts.ask(_concatenate, [part.window for part in parts], dimension))


@rule(np.stack)
def stack(arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Lazy:
    parts = [expand_dims(_seen(part, part.window), integer(axis)) for part in _parts(arrays)]
    return concatenate(parts, axis, dtype=dtype)


@rule(np.vstack)
def vstack(tup: Any, *, dtype: Any = None) -> Lazy:
    return concatenate([_with_rank(part, 2) for part in _parts(tup)], 0, dtype=dtype)


@rule(np.hstack)
def hstack(tup: Any, *, dtype: Any = None) -> Lazy:
    parts = [_with_rank(part, 1) for part in _parts(tup)]
    return concatenate(parts, min(parts[0].ndim - 1, 1), dtype=dtype)


@rule(np.column_stack)
def column_stack(tup: Any) -> Lazy:
    return concatenate([part if part.ndim > 1 else transpose(_with_rank(part, 2)) for part in _parts(tup)], 1)


def _parts(arrays: Any) -> Sequence[Lazy]:
    if type(arrays) not in (list, tuple) or not arrays or any(type(part) in (int, float) for part in arrays):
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
