"""Functions that look each element up in a table or among a few choices."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from onepass.frontend.arrays.array import Lazy, computed, read_value
from onepass.frontend.arrays.dispatch import rule
from onepass.frontend.arrays.operands import as_array, node_of, traced
from onepass.frontend.errors import Declined
from onepass.frontend.rules import terms
from onepass.frontend.rules.creation import MOST_PARTS
from onepass.frontend.rules.terms import BOOL, DOUBLE, INT64, Term, apply, check_none, where
from onepass.frontend.tracing import values
from onepass.frontend.tracing.windows import c_order
from onepass.ir import build
from onepass.ir.nodes import Node

_STEPS_AT_A_TIME = 2
"""The steps of a search are rounded up to a multiple of this, so that one kernel serves many sizes of table."""
_MOST_KNOTS = 1024
"""NumPy's interp starts each search from the last one's answer. With more, that wins when the keys are in order."""


def entry(table: Node, index: Any) -> Any:
    return Term(build.gather(table, index.node))


def integer_term(number: int) -> Any:
    return Term(build.const(np.int64(number)))


def _table(given: Any, keys: Lazy, dtype: Any) -> Node:
    table = as_array(given)
    if table.ndim != 1 or not 1 < table.size <= keys.size:
        raise Declined("only a table with several entries, and no more than there are keys, is compiled")
    return terms.widened(node_of(table, dtype))


def _last_passing(table: Node, passes: Callable[[Any], Any]) -> Any:
    """The index of the last entry that passes a test which holds for a prefix of the table, or else 0."""
    # In a table that is out of order, or has a NaN, the answer would depend on the way that NumPy searches.
    earlier, later = (build.select(table, [range(start, start + table.size - 1)]) for start in (0, 1))
    check_none(apply("logical_not", apply("less_equal", earlier, later)))
    return search(table, passes)


def search(table: Node, passes: Callable[[Any], Any]) -> Any:
    """The same, for a table that is known to be in order."""
    index, left = integer_term(0), table.size
    for _ in range(math.ceil((left - 1).bit_length() / _STEPS_AT_A_TIME) * _STEPS_AT_A_TIME):
        probe = index + integer_term(left // 2)
        index, left = where(passes(entry(table, probe)), probe, index), left - left // 2
    return index


def count_passing(table: Node, passes: Callable[[Any], Any]) -> Any:
    """The length of the prefix that passes."""
    index = _last_passing(table, passes)
    return where(passes(entry(table, index)), index + 1, index)


@rule(np.searchsorted, np.ndarray.searchsorted, keeps_subclass=True)
def searchsorted(a: Any, v: Any, side: Any = "left") -> Lazy:
    keys = as_array(v)
    dtype = np.promote_types(as_array(a).dtype, keys.dtype)
    if side not in ("left", "right") or dtype.kind not in "iuf":
        raise Declined("searchsorted is not compiled with these arguments")
    table, key = _table(a, keys, dtype), Term(terms.widened(node_of(keys, dtype)))

    def precedes(item: Any) -> Any:
        return ~(item >= key if side == "left" else item > key)  # Every number precedes a NaN.

    return computed(count_passing(table, precedes).node, c_order(keys.ndim))


@rule(np.interp, keeps_subclass=True)
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Lazy:
    keys = as_array(x)
    knots, heights, key = _table(xp, keys, DOUBLE), _table(fp, keys, DOUBLE), Term(node_of(keys, DOUBLE))
    if knots.shape != heights.shape:
        raise ValueError("fp and xp are not of the same length")
    if knots.size > _MOST_KNOTS:
        raise Declined(f"there are more than {_MOST_KNOTS} knots")
    first, last = integer_term(0), integer_term(knots.size - 1)
    below, above = (
        entry(heights, end) if given is None else Term(node_of(as_array(given), DOUBLE))
        for given, end in ((left, first), (right, last))
    )
    if below.node.shape or above.node.shape:
        raise Declined("left and right are not scalars")
    index = _last_passing(knots, lambda knot: knot <= key)
    x0, x1, y0, y1 = (entry(table, place) for table in (knots, heights) for place in (index, index + 1))
    slope = (y1 - y0) / (x1 - x0)
    # With an infinite height, the line may be defined from only one of its ends.
    forward, backward = slope * (key - x0) + y0, slope * (key - x1) + y1
    y = where(forward == forward, forward, where((backward != backward) & (y0 == y1), y0, backward))
    y = where(key < entry(knots, first), below, where(key > entry(knots, last), above, where(key == x0, y0, y)))
    return computed(where(key == key, y, key).node, c_order(keys.ndim))


@rule(np.choose, np.ndarray.choose, keeps_subclass=True)
def choose(a: Any, choices: Any, /) -> Lazy:
    selector = traced(a)
    if type(choices) not in (list, tuple) or not 0 < len(choices) <= MOST_PARTS or not np.can_cast(a.dtype, INT64):
        raise Declined(f"only a list of up to {MOST_PARTS} choices is compiled")
    arrays = [as_array(choice) for choice in choices]
    samples = [x if type(x) in (int, float, complex) else y.dtype.type(0) for x, y in zip(choices, arrays, strict=True)]
    dtype, index = np.choose(0, samples).dtype, Term(node_of(selector, INT64))
    value, *others = (values.cast(read_value(x), dtype) for x in arrays)
    for number, other in enumerate(others, 1):
        value = terms.choose((index == number).node, other, value)
    check_none(((index < 0) | (index >= len(choices))).node)
    shape = np.broadcast_shapes(value.shape, selector.shape)
    return computed(values.broadcast(value, shape), c_order(len(shape)))


@rule(np.piecewise, keeps_subclass=True)
def piecewise(x: Any, condlist: Any, funclist: Any) -> Any:
    array: Any = traced(x)
    if type(condlist) is not list or type(funclist) is not list or len(funclist) - len(condlist) not in (0, 1):
        raise Declined("piecewise is not compiled with these arguments")
    if not condlist or not all(type(test) is Lazy and test.shape == array.shape != () for test in condlist):
        raise Declined("the conditions do not have the array's shape")
    if not all(isinstance(piece, int | float | np.number) for piece in funclist):
        raise Declined("only constant pieces are compiled")
    result = np.zeros_like(array)
    result[...] = funclist[-1] if len(funclist) > len(condlist) else 0
    for test, piece in zip(condlist, funclist, strict=False):
        result[test.astype(BOOL)] = piece
    return result
