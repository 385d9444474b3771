"""`ufunc.reduceat`, as ragged reductions.

A long segment has two levels, so that it is shared among workers and its sum stays accurate. Its first block or two
are combined directly, as a short segment is, and the rest through a total for each block.
"""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import NDArray

from onepass.frontend.arrays import layouts
from onepass.frontend.arrays.array import Lazy, fresh
from onepass.frontend.arrays.operands import as_array, node_of, traced
from onepass.frontend.arrays.selection import by_row
from onepass.frontend.errors import Declined
from onepass.frontend.rules.lookup import entry, integer_term, search
from onepass.frontend.rules.reductions import accumulator
from onepass.frontend.rules.scans import combiner_for
from onepass.frontend.rules.terms import DOUBLE, INT64, SINGLE, Term, apply, assume_none, term, where
from onepass.frontend.tracing.windows import integer
from onepass.ir import build, combiners
from onepass.ir.nodes import Combiner, Node

SHORTEST_BLOCK_BITS = 8


def reduceat(ufunc: np.ufunc, array: Any, indices: Any, axis: Any = 0, dtype: Any = None) -> Lazy:
    x, index = traced(array), as_array(indices)
    if not x.shape or index.ndim != 1 or index.dtype.kind not in "iu" or not np.can_cast(index.dtype, INT64):
        raise Declined("these indices are not compiled")
    dimension = normalize_axis_index(integer(axis), x.ndim)
    result = accumulator(ufunc, x.dtype, None if dtype is None else np.dtype(dtype))
    # NumPy sums each segment pairwise, with less error than a sum in order has in the same dtype.
    wide = DOUBLE if ufunc is np.add and result == SINGLE else result
    combiner, count = combiner_for(ufunc, wide), index.size
    order = [dimension, *(d for d in range(x.ndim) if d != dimension)]
    terms = build.transpose(build.cast(node_of(x, result), wide), order)

    rows, end = max(count, 2), integer_term(terms.shape[0])  # A ragged sweep needs an axis of rows.
    starts: Any = Term(build.broadcast(node_of(index, INT64), (rows,)))
    following = build.select(starts.node, [range(1, rows)])
    stops = Term(build.splice(build.broadcast(end.node, (rows,)), [range(rows - 1)], following))
    if not assume_none(((starts < 0) | (starts > stops) | (starts >= end)).node):
        raise Declined("the indices do not increase")

    totals = build.gather(terms, starts.node)  # What NumPy gives for an empty segment.
    if terms.shape[0] > 1:
        is_empty = by_row((starts == stops).node, x.ndim)
        totals = apply("where", is_empty, totals, _totals(combiner, terms, starts, stops))
    totals = build.select(totals, [range(rows - count, rows), *map(range, terms.shape[1:])])
    value = build.transpose(build.cast(totals, result), np.argsort(order).tolist())
    return fresh(value, layouts.ask(_reduceat, [x.window], dimension, min(count, 2)))


def _totals(combiner: Combiner, terms: Node, starts: Any, stops: Any) -> Node:
    def reduced(values: Node, starts: Term, stops: Term) -> Node:
        return build.reduce_pieces(combiner, [values], (starts.node, stops.node))

    extent = terms.shape[0]
    bits = max(SHORTEST_BLOCK_BITS, extent.bit_length() // 2)  # About as many blocks as each has elements.
    if extent <= 2 << bits:
        return reduced(terms, starts, stops)
    shift, length = integer_term(bits), integer_term(1 << bits)

    def first_block(start: Any) -> Any:
        return (start >> shift) + 2

    block = Term(build.iota(-(-extent >> bits)))
    place = block << shift
    owner = search(starts.node, lambda start: start <= place)
    is_needed = block >= first_block(entry(starts.node, owner))
    blocks = reduced(terms, place, where(is_needed, term("minimum", place + length, entry(stops.node, owner)), place))
    heads = reduced(terms, starts, term("minimum", stops, first_block(starts) << shift))
    rests = reduced(blocks, first_block(starts), -(-stops >> shift))
    return combiners.combine_nodes(combiner, [heads], [rests])[0]


def _reduceat(operands: list[NDArray[Any]], dimension: int, count: int) -> Any:
    return np.add.reduceat(operands[0], [0] * count, dimension)
