"""Counts and sums by bin. `kept` is as in `scatters`.

NumPy itself makes the edges of equal bins, from the range alone, so that they fall exactly where it puts them.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onepass.frontend import purity
from onepass.frontend.arrays.array import Lazy, computed, fetch, fresh, read, whole
from onepass.frontend.arrays.dispatch import rule
from onepass.frontend.arrays.operands import as_array, node_of, traced
from onepass.frontend.errors import Declined
from onepass.frontend.rules.lookup import count_passing, entry, integer_term
from onepass.frontend.rules.reductions import reduce
from onepass.frontend.rules.terms import (
    DOUBLE,
    INT32,
    INT64,
    SINGLE,
    UINT64,
    Term,
    assume_none,
    check_none,
    count_scalar_loop,
    where,
    widened,
)
from onepass.frontend.tracing.trace import active
from onepass.frontend.tracing.windows import c_order
from onepass.ir import build, combiners
from onepass.ir.nodes import DType, Node, Shape, is_storage_only

_COUNTING_INSTRUCTIONS, _BINNING_INSTRUCTIONS = 16, 64  # NumPy's, for each element.
_EXACT_INTEGERS = 2**53


@rule(np.bincount, keeps_subclass=True)
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0, *, kept: Lazy | None = None) -> Lazy:
    index, scale = as_array(x), None if weights is None else as_array(weights)
    if index.ndim != 1 or not np.can_cast(index.dtype, INT64) or not _is_count(minlength, 0):
        raise Declined("bincount is not compiled with these arguments")
    if scale is not None and (scale.shape != index.shape or not np.can_cast(scale.dtype, DOUBLE)):
        raise Declined("these weights are not compiled")
    if scale is not None:
        _ensure_any(kept)  # With no values, NumPy's sums are integers.
    length, place = int(minlength), _only(kept, Term(node_of(index, INT64)), 0)
    if not (length and assume_none((Term(build.cast(place.node, UINT64)) >= _unsigned(length)).node)):
        check_none((place < 0).node, ValueError("'list' argument must have no negative elements"))
        del place  # Reading the length evaluates pending work, which leaves nodes out of date.
        length = _length(index, kept, length)
    if not length:
        raise Declined("there are no bins")
    count_scalar_loop(index.size, _COUNTING_INSTRUCTIONS)
    place = _only(kept, Term(node_of(index, INT64)), -1)
    return fresh(_totals(place, (length,), None if scale is None else node_of(scale, DOUBLE)), (0,))


@rule(np.histogram, keeps_subclass=True)
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None, *, kept: Lazy | None = None
) -> tuple[Any, Any]:
    x, scale = _sample(a), None if weights is None else as_array(weights)
    if scale is not None and (scale.shape != x.shape or scale.dtype not in (SINGLE, DOUBLE, INT32, INT64)):
        raise Declined("these weights are not compiled")
    (axis,) = _axes([x], [bins], [range], kept, np.histogram_bin_edges)
    wide = DOUBLE if scale is not None and scale.dtype.kind == "f" else INT64
    terms = None if scale is None else node_of(scale, wide)
    # Between given edges, NumPy takes differences of a running sum, where one infinity spoils every later bin.
    is_running = terms and wide == DOUBLE and not axis.is_uniform
    if terms and is_running and not assume_none((~np.isfinite(_only(kept, Term(terms), 0))).node):
        raise Declined("a weight may not be finite")
    totals = _totals(_only(kept, axis.bin_of(x), -1), (axis.count,), terms)
    counts: Any = fresh(totals if scale is None else build.cast(totals, scale.dtype), (0,))
    if _flag(density):
        counts = counts / axis.widths().astype(DOUBLE) / counts.sum()
    return counts, axis.edges


@rule(np.histogramdd, keeps_subclass=True)
def histogramdd(
    sample: Any,
    bins: Any = 10,
    range: Any = None,
    density: Any = None,
    weights: Any = None,
    *,
    kept: Lazy | None = None,
) -> tuple[Any, list[Any]]:
    if getattr(sample, "ndim", 0) == 2:
        columns = list(sample.T)
    else:
        columns = [traced(column) for column in (sample if type(sample) in (list, tuple) else [sample])]
    scale = None if weights is None else as_array(weights)
    vectors = columns if scale is None else [*columns, scale]
    if not columns or any(x.ndim != 1 or x.shape != columns[0].shape for x in vectors):
        raise Declined("the coordinates and weights are not vectors of one length")
    if scale is not None and not np.can_cast(scale.dtype, DOUBLE):
        raise Declined("these weights are not compiled")
    dtype = np.result_type(*[x.dtype for x in columns])
    columns = [_sample(x.astype(dtype, copy=False)) for x in columns]
    each = list(bins) if type(bins) in (list, tuple) else [bins] * len(columns) if _is_count(bins, 1) else []
    ranges = [None] * len(columns) if range is None else range
    if type(ranges) not in (list, tuple) or not len(each) == len(ranges) == len(columns):
        raise Declined("the bins or ranges are not given for each coordinate")
    axes = _axes(columns, each, ranges, kept, _edges_of_coordinate)
    place = integer_term(0)
    for axis, x in zip(axes, columns, strict=True):
        own = axis.bin_of(x)
        place = where((own < 0) | (place < 0), -1, place * integer_term(axis.count) + own)
    shape = tuple([axis.count for axis in axes])
    totals = _totals(_only(kept, place, -1), shape, None if scale is None else node_of(scale, DOUBLE))
    counts: Any = fresh(build.cast(totals, DOUBLE), c_order(len(shape)))
    if _flag(density):
        total = counts.sum()
        for dimension, axis in enumerate(axes):
            counts = counts / axis.widths().reshape(-1, *[1] * (len(axes) - dimension - 1))
        counts = counts / total
    elif len(shape) > 1:  # NumPy's counts are a view inside its bins for outliers, so that reshaping them copies.
        counts = np.pad(counts, 1)[(slice(1, -1),) * len(shape)]
    return counts, [axis.edges for axis in axes]


@rule(np.histogram2d, keeps_subclass=True)
def histogram2d(
    x: Any,
    y: Any,
    bins: Any = 10,
    range: Any = None,
    density: Any = None,
    weights: Any = None,
    *,
    kept: Lazy | None = None,
) -> tuple[Any, ...]:
    if type(bins) is Lazy and bins.ndim == 1 and bins.size > 2:
        bins = [bins, bins]
    counts, edges = histogramdd([x, y], bins, range, density, weights, kept=kept)
    return counts, *edges


@rule(np.digitize, keeps_subclass=True)
def digitize(x: Any, bins: Any, right: Any = False) -> Lazy:
    keys, edges = as_array(x), as_array(bins)
    dtype = np.promote_types(keys.dtype, edges.dtype)
    if edges.ndim != 1 or edges.size < 2 or dtype.kind not in "iuf":
        raise Declined("these edges are not compiled")
    key, given, is_right = Term(widened(node_of(keys, dtype))), widened(node_of(edges, dtype)), _flag(right)
    falls = entry(given, integer_term(0)) > entry(given, integer_term(given.size - 1))
    rising = where(falls, Term(build.select(given, [range(given.size)[::-1]])), Term(given))
    count = count_passing(rising.node, lambda edge: ~(edge >= key if is_right else edge > key))
    return computed(where(falls, integer_term(given.size) - count, count).node, c_order(keys.ndim))


class _Axis:
    """The bins along one coordinate. Each has its left edge, and the last has its right one too."""

    def __init__(self, edges: Lazy, is_uniform: bool) -> None:
        self.edges, self.is_uniform, self.count = edges, is_uniform, edges.size - 1

    def widths(self) -> Any:
        edges: Any = self.edges
        return edges[1:] - edges[:-1]

    def bin_of(self, x: Lazy) -> Any:
        """-1 for a value that is in no bin."""
        count_scalar_loop(x.size, _BINNING_INSTRUCTIONS)
        dtype = np.promote_types(x.dtype, self.edges.dtype)
        key, edges, last = Term(node_of(x, dtype)), node_of(self.edges, dtype), integer_term(self.count - 1)
        low, high = entry(edges, integer_term(0)), entry(edges, last + 1)
        if self.is_uniform:
            scale = Term(build.const(dtype.type(self.count))) / (high - low)
            guess = Term(build.cast(((key - low) * scale).node, INT64))  # It is at most one bin out.
            place = where(key < entry(edges, guess), guess - 1, where(key < entry(edges, guess + 1), guess, guess + 1))
        else:
            place = count_passing(edges, lambda edge: edge <= key) - 1
        return where((key >= low) & (key <= high), np.minimum(place, last), -1)


def _axes(
    samples: Sequence[Lazy], bins: Sequence[Any], ranges: Sequence[Any], kept: Lazy | None, edges: Callable[..., Any]
) -> list[_Axis]:
    """The extremes that no range gives are all found in one sweep."""
    trace, counts = active.get(), {place: int(count) for place, count in enumerate(bins) if _is_count(count, 1)}
    given = {place: _given_edges(each) for place, each in enumerate(bins) if place not in counts}
    for place, count in counts.items():
        if not (ranges[place] is None or _is_range(ranges[place])) or (samples[place].itemsize < 8 and count > 2**20):
            raise Declined("these bins are not compiled")
    unbounded = [place for place in counts if ranges[place] is None]
    if unbounded:
        _ensure_any(kept)
    bounds = {
        place: [_extreme(ufunc, samples[place], kept) for ufunc in (np.minimum, np.maximum)] for place in unbounded
    }
    bounds = {place: bounds.get(place) or list(ranges[place]) for place in counts}
    pending = [bound for pair in bounds.values() for bound in pair if type(bound) is Lazy]
    found, tape = dict(zip(map(id, pending), fetch(pending), strict=True)), trace.tape
    for place, pair in bounds.items():
        make = partial(_equal_edges, edges, samples[place].dtype, counts[place], place not in unbounded)
        if any(id(bound) in found for bound in pair):
            array = tape.call(make, *[found.get(id(bound)) or tape.operand(bound) for bound in pair])
        else:
            array = tape.call(np.ndarray.copy, tape.operand(make(*pair)))
        given[place] = whole(trace.adopt(array))
    return [_Axis(given[place], is_uniform=place in counts) for place in range(len(samples))]


def _equal_edges(edges_for: Callable[..., Any], dtype: DType, count: int, is_range: bool, *bounds: Any) -> NDArray[Any]:
    """The bounds are a range, or else the extremes of the sample."""
    with np.errstate(all="ignore"):
        edges: NDArray[Any] = np.array(
            edges_for(np.array(() if is_range else bounds, dtype), count, bounds if is_range else None)
        )
        keys = edges.astype(np.promote_types(dtype, edges.dtype))
        lag = np.arange(count + 1) - np.floor((keys - keys[0]) * (count / (keys[-1] - keys[0])))
    is_rounded = is_range and dtype.kind != "f" and np.abs(edges).max() >= _EXACT_INTEGERS
    if is_rounded or not ((lag >= 0) & (lag <= 1)).all():  # Then `bin_of` could guess more than one bin out.
        raise Declined("the bins are too narrow or too wide for their dtype")
    return edges


def _edges_of_coordinate(sample: NDArray[Any], count: int, bounds: Any) -> Any:
    return np.histogramdd(sample[:, None], count, [bounds])[1][0]


def _given_edges(bins: Any) -> Lazy:
    edges = as_array(bins)
    if edges.ndim != 1 or edges.size < 2 or type(bins) is np.ndarray:
        raise Declined("these bins are not compiled")
    return _sample(edges) if edges is bins else fresh(read(_sample(edges)), (0,))


def _sample(a: Any) -> Lazy:
    x = as_array(a)
    if x.dtype.kind not in "iuf" or is_storage_only(x.dtype) or not x.shape or x.memory.value is None:
        raise Declined(f"a histogram of this {x.dtype} array is not compiled")
    return x


def _extreme(ufunc: np.ufunc, x: Lazy, kept: Lazy | None) -> Lazy:
    identity = Term(combiners.of_ufunc(ufunc.__name__, x.dtype).identity[0])
    return reduce(ufunc, fresh(_only(kept, Term(read(x)), identity).node, c_order(x.ndim)), None)


def _length(index: Lazy, kept: Lazy | None, least: int) -> int:
    """Evaluates the largest index. A replay holds for as long as the length is the same."""
    place = _only(kept, Term(node_of(index, INT64)), -1)
    largest = computed(build.reduce(combiners.of_ufunc("maximum", INT64), [place.node], [0]), ())
    tape = active.get().tape
    length = tape.call(lambda found: max(int(found) + 1, least), *fetch([largest]))
    tape.expect_equal(length)
    return int(length.value)


def _totals(place: Any, shape: Shape, weights: Node | None) -> Node:
    """The places count through the bins in row-major order."""
    terms = build.literal(1, INT64) if weights is None else build.ravel(weights)
    bins = build.broadcast(build.literal(0, terms.dtype), (math.prod(shape),))
    add = combiners.of_ufunc("add", terms.dtype, keeps_negative_zero=True)
    return build.reshape(build.scatter(add, [bins], [build.ravel(place.node)], [terms]), shape)


def _only(kept: Lazy | None, value: Any, otherwise: Any) -> Any:
    return value if kept is None else where(Term(read(kept)), value, otherwise)


def _ensure_any(kept: Any) -> None:
    if kept is not None and not assume_none(read(~kept.any())):
        raise Declined("there may be no values")


def _unsigned(number: int) -> Any:
    return Term(build.const(np.uint64(number)))


def _is_count(value: Any, least: int) -> bool:
    return (type(value) is int or isinstance(value, np.integer)) and least <= int(value) < _EXACT_INTEGERS


def _is_range(bounds: Any) -> bool:
    if type(bounds) not in (list, tuple) or len(bounds) != 2:
        return False
    numbers = [x.dtype.type(0) if type(x) is Lazy and x.is_scalar else x for x in bounds]
    return all(isinstance(x, int | float | np.integer | np.float32) for x in numbers)


def _flag(value: Any) -> bool:
    if not purity.is_value(value):
        raise Declined("a flag is not a plain value")
    return bool(value)
