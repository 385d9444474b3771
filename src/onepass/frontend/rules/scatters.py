"""Writes through index arrays: assignment, in which the last value wins, and `ufunc.at`, in which all count.

A rule that takes `kept` leaves out the places at which that mask is false. That is how it serves filtered arrays.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from onepass.frontend.arrays.array import Lazy, ensure_writeable, read, read_value, write
from onepass.frontend.arrays.dispatch import rule
from onepass.frontend.arrays.operands import as_array, assigned, node_of, operand, traced, value_of
from onepass.frontend.errors import Declined
from onepass.frontend.rules.indexing import in_range, items_of, spelled_out
from onepass.frontend.rules.scans import combiner_for
from onepass.frontend.rules.shaping import EVERYTHING
from onepass.frontend.rules.terms import INT64, apply, count_scalar_loop
from onepass.frontend.tracing.trace import active
from onepass.frontend.tracing.values import Value, each, real_only
from onepass.frontend.tracing.windows import integer
from onepass.ir import build, combiners
from onepass.ir.nodes import Combiner, DType, Node, Shape

_NUMPY_INSTRUCTIONS = 24  # For each value.


def assign(x: Lazy, key: Any, value: Any, kept: Lazy | None = None) -> None:
    """x[key] = value"""
    items, source = items_of(key), operand(value) if type(value) is np.ndarray else value
    arrays = _prepare(x, [*items, source])
    ranks = [index.ndim for index in items if type(index) is Lazy]
    if sum(ranks) > 1:  # NumPy promises the order of one vector only.
        _ensure_visited_in_order(arrays, source, may_transpose=max(ranks) > 1)
    part = real_only(assigned(source, x.dtype))
    _update(x, items, part, combiners.assignment(part.dtype), kept)


def at(ufunc: np.ufunc, a: Any, indices: Any, b: Any, /, *, kept: Lazy | None = None) -> None:
    x, items = traced(a), items_of(indices)
    if type(b) in (int, float) and _at_takes_scalars_as_weak():
        b = np.result_type(x.dtype, b).type(b)
    terms = as_array(b)
    _prepare(x, [*items, terms])
    combiner = combiner_for(np.add if ufunc is np.subtract and x.dtype.kind != "b" else ufunc, x.dtype)
    if not _can_narrow(combiner.name, terms.dtype, x.dtype, b):
        raise Declined(f"NumPy combines {x.dtype} and {terms.dtype} in a wider dtype")
    part = value_of(terms, x.dtype)
    _update(x, items, each(partial(apply, "negative"), part) if ufunc is np.subtract else part, combiner, kept)


@cache
def _at_takes_scalars_as_weak() -> bool:
    """Newer versions of NumPy give a Python number the array's dtype, as other ufunc calls do."""
    try:
        np.add.at(np.zeros(1, np.uint8), 0, -1)
    except (OverflowError, TypeError) as error:
        return isinstance(error, OverflowError)
    return False


@rule(np.put, np.ndarray.put)
def put(a: Any, indices: Any, v: Any, /) -> None:
    x, index, source = traced(a), as_array(indices), as_array(v)
    _prepare(x, [index, source])
    window = x.window.reshaped((x.size,)) if x.ndim != 1 and x.size else x.window
    if window is None or index.dtype.kind not in "iu" or not np.can_cast(index.dtype, INT64):
        raise Declined("put is not compiled for these arrays")
    if source.size not in (1, index.size) or (type(v) is Lazy and not np.can_cast(source.dtype, x.dtype)):
        raise Declined("put is not compiled for these values")
    part = real_only(assigned(v, x.dtype))
    part = build.reshape(part, index.shape if source.size > 1 else ())
    _update(Lazy(x.memory, window), [index], part, combiners.assignment(part.dtype), None)


@rule(np.put_along_axis)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    x, index = traced(arr), traced(indices)
    if axis is None or index.ndim != x.ndim or index.dtype.kind not in "iu":
        raise Declined("these indices are not compiled")
    arrays = _prepare(x, [index, values])
    if x.ndim > 1:
        _ensure_visited_in_order(arrays, values, may_transpose=False)
    dimension = normalize_axis_index(integer(axis), x.ndim)
    shape = (*x.shape[:dimension], index.shape[dimension], *x.shape[dimension + 1 :])
    part = real_only(assigned(values, x.dtype))
    if np.broadcast_shapes(shape, index.shape, part.shape) != shape:
        raise Declined("the indices or values are larger than the array along another axis")
    place, combiner = in_range(read(index), x.shape[dimension]), combiners.assignment(part.dtype)
    _commit(x, math.prod(shape), lambda bins: build.scatter(combiner, [bins], [place], [part], dimension))


def positions(indices: Sequence[Node], extents: Shape, kept: Node | None = None) -> tuple[list[Node], Shape]:
    """Checked indices that count from the start, broadcast together and flattened, and the shape that they had."""
    block = build.common_shape(indices)
    if kept is not None:
        indices = [apply("where", kept, index, build.literal(0, index.dtype)) for index in indices]
    places = [in_range(index, extent) for index, extent in zip(indices, extents, strict=False)]
    if kept is not None:
        places[0] = apply("where", kept, places[0], build.literal(-1, INT64))
    return [build.ravel(build.broadcast(place, block)) for place in places], block


def scattered(
    combiner: Combiner,
    bins: Sequence[Node],
    places: tuple[list[Node], Shape],
    parts: Sequence[Node],
    dimension: int = 0,
) -> list[Node]:
    """Each field of the bins, after the parts have gone to these `positions`."""
    vectors, block = places
    before, after = bins[0].shape[:dimension], bins[0].shape[dimension + len(vectors) :]
    shape = (*before, *block, *after)
    if np.broadcast_shapes(shape, *[part.shape for part in parts]) != shape:
        raise Declined("the values do not broadcast to the places")
    flat = [build.reshape(build.broadcast(part, shape), (*before, vectors[0].size, *after)) for part in parts]
    indices = [build.reshape(vector, (vector.size, *[1] * len(after))) for vector in vectors]
    return [build.scatter(combiner, bins, indices, flat, dimension, field) for field in range(len(bins))]


def _update(x: Lazy, items: Sequence[Any], part: Value, combiner: Combiner, kept: Lazy | None) -> None:
    """As in NumPy, an integer among index arrays is one of them."""
    key = spelled_out(items, x.ndim)
    indexed = [place for place, item in enumerate(key) if type(item) in (int, Lazy)]
    if not indexed:
        raise Declined("there is no index array")
    indices = [read(key[place]) if type(key[place]) is Lazy else node_of(key[place], INT64) for place in indexed]
    window, dimension = x.window, indexed[0]
    if any(item is None or (type(item) is slice and item != EVERYTHING) for item in key):
        window = window.indexed([EVERYTHING if place in indexed else item for place, item in enumerate(key)])
    written = [place for place, item in enumerate(items) if type(item) in (int, Lazy)]
    if written[-1] - written[0] >= len(written):  # Indices that are apart put their dimensions first.
        window, dimension = window.transposed([*indexed, *(d for d in range(len(key)) if d not in indexed)]), 0
    extents = window.shape[dimension : dimension + len(indices)]
    target = Lazy(x.memory, window)
    if not target.size:
        raise Declined("an operand is empty")
    places = positions(indices, extents, None if kept is None else read(kept))
    count = math.prod(places[1]) * target.size // math.prod(extents)
    if x.dtype.kind == "c" and count < target.size:
        raise Declined("a few complex numbers are changed quicker in place")

    def scatter(bins: Node, terms: Node) -> Node:
        return scattered(combiner, [bins], places, [terms], dimension)[0]

    _commit(target, count, lambda bins: each(scatter, bins, part))


def _commit(x: Lazy, count: int, scatter: Callable[[Any], Value]) -> None:
    ensure_writeable(x)
    trace = active.get()
    numpy_bytes = trace.costs.numpy_bytes
    write(x, scatter(read_value(x)))
    trace.costs.numpy_bytes = numpy_bytes + 2 * count * x.itemsize  # NumPy touches only the places.
    count_scalar_loop(count, _NUMPY_INSTRUCTIONS)
    trace.settle_patch(x.memory, only_in_place=True)


def _prepare(x: Lazy, operands: Sequence[Any]) -> list[Lazy]:
    """Gives the arrays among the operands. It may evaluate, so it comes before any node is read."""
    arrays = [item for item in operands if type(item) is Lazy]
    if any(array.memory is x.memory for array in arrays):
        raise Declined("the indices or values lie in the array that is written")
    active.get().settle_patch(x.memory, only_in_place=False)
    return arrays


def _ensure_visited_in_order(arrays: Sequence[Lazy], source: Any, may_transpose: bool) -> None:
    """NumPy's iterator follows memory, so it may run backwards along a dimension, or take them in another order."""
    is_reversed = any(stride < 0 for array in arrays for stride in array.window.strides)
    if getattr(source, "ndim", 0) and (is_reversed or (may_transpose and not all(map(_is_row_major, arrays)))):
        raise Declined("which value wins would depend on the order in which NumPy visits these arrays")


def _is_row_major(x: Lazy) -> bool:
    steps = [abs(stride) for extent, stride in zip(x.shape, x.window.strides, strict=True) if extent > 1 and stride]
    return steps == sorted(steps, reverse=True)


def _can_narrow(name: str, given: DType, dtype: DType, value: Any) -> bool:
    """Whether casting the values first gives the same as casting after each step, up to the rounding of a sum."""
    if np.can_cast(given, dtype):
        return True
    if dtype.kind == "f":
        return given.kind in "iuf" and name != "multiply"
    if dtype.kind == "b" or np.promote_types(given, dtype).kind not in "iu":
        return False
    fits = type(value) is int and np.iinfo(dtype).min <= value <= np.iinfo(dtype).max
    return fits or name in ("add", "multiply") or name.startswith("bitwise")
