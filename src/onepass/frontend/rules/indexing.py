"""Subscripts. Basic ones are views, and integer arrays are gathers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import NDArray

from onepass.frontend.arrays import layouts
from onepass.frontend.arrays.array import Lazy, computed, ensure_writeable, fresh, read, read_value, write
from onepass.frontend.arrays.dispatch import rule
from onepass.frontend.arrays.operands import as_array, assigned, traced
from onepass.frontend.errors import Declined
from onepass.frontend.rules.shaping import EVERYTHING, flatten
from onepass.frontend.rules.terms import INT64, UINT64, apply, check_none
from onepass.frontend.tracing import values
from onepass.frontend.tracing.trace import active
from onepass.frontend.tracing.windows import c_order, integer
from onepass.ir import build
from onepass.ir.nodes import Iota, Node, View


def getitem(array: Any, key: Any) -> Lazy:
    x, items = traced(array), items_of(key)
    if arrays := [item for item in items if type(item) is Lazy]:
        if not all(index.is_scalar for index in arrays) or _picks_element(x, items):
            return _gather(x, items)
        items = [integer(item) if type(item) is Lazy else item for item in items]  # The result is a view.
    part = Lazy(x.memory, x.window.indexed(spelled_out(items, x.ndim)))
    return computed(read_value(part), ()) if _picks_element(x, items) else part


def setitem(array: Any, key: Any, value: Any) -> None:
    x = traced(array)
    items = items_of(key)
    if any(type(item) is Lazy for item in items):
        raise Declined("this key is not compiled")
    target = Lazy(x.memory, x.window.indexed(spelled_out(items, x.ndim)))
    if type(value) is Lazy and value.memory is x.memory and value.window == target.window:
        return ensure_writeable(target)  # The last step of x[key] += y.
    part = assigned(value, x.dtype)
    if surplus := part.shape[: max(len(part.shape) - target.ndim, 0)]:
        if set(surplus) != {1} or not target.shape:
            raise Declined("the value has more dimensions than its place")
        part = values.reshape(part, part.shape[len(surplus) :])
    return write(target, part)


@rule(np.take, np.ndarray.take, keeps_subclass=True)
def take(a: Any, indices: Any, axis: Any = None) -> Lazy:
    x, index = as_array(a), as_array(indices)
    if index.dtype.kind not in "iu" or index.dtype == UINT64 or not x.shape:
        raise Declined("these indices are not compiled")
    x, dimension = (flatten(x), 0) if axis is None else (x, normalize_axis_index(integer(axis), x.ndim))
    value = read_value(_gather(x, [*[EVERYTHING] * dimension, index]))
    return computed(value, c_order(len(value.shape)))


@rule(np.take_along_axis, keeps_subclass=True)
def take_along_axis(arr: Any, indices: Any, axis: Any) -> Lazy:
    x, index = traced(arr), traced(indices)
    if axis is None or index.ndim != x.ndim or index.dtype.kind not in "iu" or not x.size:
        raise Declined("these indices are not compiled")
    key = [fresh(build.coordinate(x.shape, dimension), c_order(x.ndim)) for dimension in range(x.ndim)]
    key[normalize_axis_index(integer(axis), x.ndim)] = index
    return _gather(x, key)


def items_of(key: Any) -> list[Any]:
    """Each is None, Ellipsis, a slice, an int, or a lazy array of integers."""
    items = []
    for item in key if isinstance(key, tuple) else (key,):
        if isinstance(item, np.integer):
            item = int(item)
        elif not (item is None or item is ... or type(item) in (int, slice)):
            item = as_array(item)
            if item.dtype.kind not in "iu":
                raise Declined("this use of a mask is not compiled")
        items.append(item)
    return items


def _picks_element(x: Lazy, items: Sequence[Any]) -> bool:
    return len(items) == x.ndim and all(type(item) is int or (type(item) is Lazy and not item.shape) for item in items)


def spelled_out(items: Sequence[Any], rank: int) -> list[Any]:
    """The key without Ellipsis, and with an item for every dimension."""
    gaps = [place for place, item in enumerate(items) if item is ...]
    missing = rank - sum([item is not None for item in items]) + len(gaps)
    if missing < 0 or len(gaps) > 1:
        raise IndexError("too many indices for array")
    place = gaps[0] if gaps else len(items)
    return [*items[:place], *[EVERYTHING] * missing, *items[place + 1 :]]


def _gather(x: Lazy, items: Sequence[Any]) -> Lazy:
    key = spelled_out(items, x.ndim)
    window = x.window.indexed([EVERYTHING if type(item) is Lazy else item for item in key])
    dimensions = [item for item in key if type(item) is not int]
    indices = {dimension: item for dimension, item in enumerate(dimensions) if type(item) is Lazy}
    others = [dimension for dimension in range(len(dimensions)) if dimension not in indices]
    source = read_value(Lazy(x.memory, window.transposed([*indices, *others])))
    positions = [in_range(read(index), extent) for index, extent in zip(indices.values(), source.shape, strict=False)]
    value = values.each(lambda node: build.gather(node, *positions), source)

    # NumPy leaves the indices' dimensions in their place if they are all next to each other, counting integers.
    advanced = [place for place, item in enumerate(items) if type(item) in (int, Lazy)]
    before = next(place for place, item in enumerate(key) if type(item) in (int, Lazy))
    rank = len(value.shape)
    if before and advanced[-1] - advanced[0] == len(advanced) - 1:
        block = rank - len(others)
        order = [*range(block, block + before), *range(block), *range(block + before, rank)]
        value = values.each(lambda node: build.transpose(node, order), value)
    if rank < 2:
        return fresh(value, c_order(rank), _picks_element(x, items))
    extents = iter([window.shape[dimension] for dimension, item in enumerate(dimensions) if type(item) is slice])
    sketch = tuple([_sketch(item, next(extents) if type(item) is slice else 0) for item in key])
    if advanced[-1] - advanced[0] != len(advanced) - 1 and any(item is ... for item in items):
        place = next(place for place, item in enumerate(items) if item is ...)
        sketch = (*sketch[:place], ..., *sketch[place:])  # Even an empty ellipsis parts the indices.
    return fresh(value, layouts.ask(_subscript, [x.window, *(index.window for index in indices.values())], sketch))


def in_range(index: Node, extent: int) -> Node:
    """The index counted from the start, with a check that it is inside."""
    counter = index
    while isinstance(counter.kind, View):
        counter = counter.inputs[0]
    if isinstance(counter.kind, Iota) and counter.size <= extent:
        return index
    size, position = build.const(np.int64(extent)), build.cast(index, INT64)
    if index.dtype.kind == "i" or index.dtype == UINT64:
        negative = apply("less", position, build.literal(0, INT64))
        position = apply("where", negative, apply("add", position, size), position)
    outside = apply("greater_equal", build.cast(position, UINT64), build.cast(size, UINT64))
    check_none(outside, IndexError(f"an index is out of bounds for an axis with size {extent}"))
    if history := active.get().history():
        history.checked[id(position.kind)] = position
    return position


def _sketch(item: Any, extent: int) -> Any:
    """What an item of a key becomes for a miniature array, in a form that can be hashed."""
    return "array" if type(item) is Lazy else range(min(extent, 2)) if type(item) is slice else item and 0


def _subscript(arrays: list[NDArray[Any]], sketch: tuple[Any, ...]) -> Any:
    source, *indices = arrays
    key = [indices.pop(0) if item == "array" else slice(len(item)) if type(item) is range else item for item in sketch]
    return source[tuple(key)]
