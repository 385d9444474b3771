"""Selection and assignment by a mask. Subscripts of every kind start here."""

import operator
from typing import Any

import numpy as np

from onepass.frontend.arrays.array import Lazy, fresh, read, read_value, write
from onepass.frontend.arrays.dispatch import rule
from onepass.frontend.arrays.operands import as_array, assigned, node_of, traced
from onepass.frontend.arrays.selection import by_row, is_same_value, selected
from onepass.frontend.errors import Declined
from onepass.frontend.rules import elementwise, indexing, scatters
from onepass.frontend.rules.shaping import EVERYTHING
from onepass.frontend.rules.terms import BOOL, INT64, apply, check_none, choose, count_scalar_loop
from onepass.frontend.tracing import values
from onepass.frontend.tracing.values import Value
from onepass.frontend.tracing.windows import c_order, integer, order_of
from onepass.ir import build, combiners
from onepass.ir.nodes import Node, Shape

_NUMPY_INSTRUCTIONS = 16  # For each element of the mask.


@rule(operator.getitem)
def getitem(array: Any, key: Any) -> Lazy:
    if not (masked := _masked(array, key)):
        return indexing.getitem(array, key)
    x, mask = masked
    if x.ndim > mask.ndim + 1 and order_of(x.window.strides[mask.ndim :]) != c_order(x.ndim - mask.ndim):
        raise Declined("the rows are not in row-major order")
    return _select(read_value(x), read(mask))


@rule(operator.setitem)
def setitem(array: Any, key: Any, value: Any) -> None:
    if masked := _masked(array, key):
        return assign(*masked, value)
    if any(type(item) in (Lazy, list, np.ndarray) for item in (key if isinstance(key, tuple) else [key])):
        return scatters.assign(traced(array), key, value)
    return indexing.setitem(array, key, value)


def assign(x: Lazy, mask: Lazy, value: Any) -> None:
    """x[mask] = value, where the value may be filtered by an equal mask."""
    test, row = read(mask), x.shape[mask.ndim :]
    if type(value) is Lazy and value.selection:
        full, own = value.selection
        if not is_same_value(read(own), build.ravel(test)) or full.ndim != 1 + len(row):
            raise Declined("the values are filtered by another mask")
        part = values.reshape(_rows(assigned(full, x.dtype), row), (*mask.shape, *full.shape[1:]))
    else:
        part = _rows(assigned(value, x.dtype), row)
        if len(part.shape) > len(row) and part.shape[0] > 1:
            if type(value) is Lazy and value.memory is x.memory:
                raise Declined("the values lie in the array that is written")
            part = _dealt(part, test)
    write(x, choose(by_row(test, x.ndim), part, read_value(x)))


@rule(np.compress, keeps_subclass=True)
def compress(condition: Any, a: Any, axis: Any = None) -> Lazy:
    x, test = as_array(a), as_array(condition)
    shape = (x.size,) if axis is None else x.shape
    if test.shape != shape[:1] or not shape or (axis is not None and integer(axis) not in (0, -x.ndim)):
        raise Declined("only a condition for the whole of the first axis is compiled")
    return _select(values.reshape(read_value(x), shape), node_of(test, BOOL))


@rule(np.ndarray.compress, keeps_subclass=True)
def compress_method(x: Lazy, condition: Any, axis: Any = None) -> Lazy:
    return compress(condition, x, axis)


@rule(np.extract, keeps_subclass=True)
def extract(condition: Any, arr: Any) -> Lazy:
    test = build.ravel(node_of(as_array(condition), BOOL))
    return compress(fresh(test, (0,)), arr)


@rule(np.flatnonzero, keeps_subclass=True)
def flatnonzero(a: Any) -> Lazy:
    test = build.ravel(node_of(traced(a), BOOL))
    return _select(build.iota(test.size), test)


@rule(np.nonzero, np.ndarray.nonzero, keeps_subclass=True)
def nonzero(a: Any) -> tuple[Lazy, ...]:
    test = node_of(traced(a), BOOL)
    return tuple([_select(coordinate, test) for coordinate in _coordinates(test.shape)])


@rule(np.argwhere, keeps_subclass=True)
def argwhere(a: Any) -> Any:
    """With several columns the result is column-major, which only its length can lay out."""
    if traced(a).ndim != 1:
        columns: Any = nonzero(a)
        return np.stack(columns).T
    return _select(build.reshape(build.iota(a.size), (a.size, 1)), node_of(a, BOOL))


@rule(np.where)
def where(condition: Any, /, *choices: Any) -> Any:
    return elementwise.where(condition, *choices) if choices else nonzero(condition)


def is_mask(key: Any) -> bool:
    return type(key) is Lazy and key.ndim > 0 and key.dtype == BOOL


def _masked(array: Any, key: Any) -> tuple[Lazy, Lazy] | None:
    """For a key that is a mask, alone or followed by basic items: a view that those have selected, and the mask."""
    mask, *rest = key if type(key) is tuple and key else [key]
    if not is_mask(mask) or not all(item is ... or type(item) in (int, slice) for item in rest):
        return None
    x = traced(array)
    if mask.shape != x.shape[: mask.ndim]:
        raise Declined("the mask does not have the array's shape")
    return indexing.getitem(x, (*[EVERYTHING] * mask.ndim, *rest)) if rest else x, mask


def _select(value: Value, mask: Node) -> Lazy:
    count_scalar_loop(mask.size, _NUMPY_INSTRUCTIONS)
    shape = (mask.size, *value.shape[len(mask.shape) :])
    return selected(fresh(values.reshape(value, shape), c_order(len(shape))), fresh(build.ravel(mask), (0,)))


def _rows(value: Value, row: Shape) -> Value:
    """Checks that it is at most one row, or a stack of them."""
    stack = value.shape[: max(len(value.shape) - len(row), 0)]
    if len(stack) > 1 or np.broadcast_shapes(value.shape[len(stack) :], row) != row:
        raise Declined("the values do not fit the selected rows")
    return value


def _dealt(rows: Value, mask: Node) -> Value:
    """The rows in order, each at the next place where the mask is true."""
    count_scalar_loop(mask.size, _NUMPY_INSTRUCTIONS)
    add, ones = combiners.of_ufunc("add", INT64), build.cast(build.ravel(mask), INT64)
    check_none(apply("not_equal", build.reduce(add, [ones], [0]), build.const(np.int64(rows.shape[0]))))
    rank = build.reshape(apply("subtract", build.scan(add, [ones], 0), ones), mask.shape)
    return values.each(lambda node: build.gather(node, rank), rows)


def _coordinates(shape: Shape) -> list[Node]:
    if not shape:
        raise Declined("the operand has no dimensions")
    return [build.broadcast(build.coordinate(shape, dimension), shape) for dimension in range(len(shape))]
