"""Indexing that touches one element of each row, as in `logits[np.arange(n), labels]` or a diagonal.

A gather would have the whole array stored first, and a scatter would store it for what follows. As a test on each
element's column, both fuse with the sweeps around them.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from onepass.ir import build, combiners
from onepass.ir.graph import Graph, ancestry
from onepass.ir.index import Axis, Index, Position, axes_for, every_position, substitute
from onepass.ir.nodes import Gather, Iota, Map, Node, Scatter, Shape, View
from onepass.ir.products import is_matrix_product
from onepass.passes.derivatives.algebra import apply, coordinate, total, wide

MOST_PICKS = 4
"""From one array. Each tests every element."""


def with_picks_in_sweeps(graph: Graph) -> Graph:
    nodes = ancestry(graph.roots)
    if not any(map(is_matrix_product, nodes)):
        return graph
    if any(count > MOST_PICKS for count in Counter(node.inputs[0] for node in filter(_picked, nodes)).values()):
        return graph
    return graph.rewritten(lambda node: _picked(node) or _marked(node))


def _picked(node: Node) -> Node | None:
    """x[i, column[i]] is the sum over j of where(j == column[i], x[i, j], -0.0)."""
    if not isinstance(node.kind, Gather | View) or node.size >= node.inputs[0].size:
        return None
    source, *indices = node.inputs
    if isinstance(node.kind, View) and all(index.is_affine for index in node.kind.position):
        indices = [_as_array(index, node.shape) for index in node.kind.position]
    if not _follows_product(source) or not (found := _column(indices, node.shape, source.shape)):
        return None
    dimension, column, rows = found
    add = combiners.of_ufunc("add", wide(source.dtype), keeps_negative_zero=source.dtype.kind in "fV")
    is_picked = _is_at(apply("clip", column, 0, source.shape[dimension] - 1), source.shape, dimension)
    terms = apply("where", is_picked, build.cast(source, add.identity[0].dtype), add.identity[0])
    return build.view(build.cast(build.reduce(add, [terms], [dimension]), node.dtype), node.shape, rows)


def _marked(node: Node) -> Node | None:
    """After x[i, column[i]] = v[i], x is where(j == column[i], v[i], x[i, j])."""
    if not isinstance(node.kind, Scatter):
        return None
    (bins, *more), indices, (values, *_) = build.scatter_parts(node)
    is_fresh = isinstance(bins.kind, View) and not bins.inputs[0].shape
    if more or not (is_fresh or _follows_product(bins)) or not (found := _column(indices, values.shape, node.shape)):
        return None
    dimension, column, rows = found
    spread = _by_row(values, rows, node.shape, dimension)
    [marked] = combiners.combine_nodes(node.kind.combiner, [bins], [spread])
    is_marked = _is_at(apply("clip", column, -1, node.shape[dimension]), node.shape, dimension)
    return apply("where", is_marked, marked, bins)


def _as_array(index: Index, shape: Shape) -> Node:
    if isinstance(index.atom, Axis):
        return coordinate(shape, index.atom.number)
    terms = (apply("multiply", coordinate(shape, axis.number), index.coefficient(axis)) for axis in sorted(index.axes))
    return total([build.literal(index.offset, np.int64), *terms])


def _follows_product(x: Node) -> bool:
    nodes = ancestry([x], lambda node: not isinstance(node.kind, Map | View) or node.size < x.size)
    return any(node.size == x.size and is_matrix_product(node) for node in nodes)


def _column(indices: Sequence[Node], block: Shape, shape: Shape) -> tuple[int, Node, Position] | None:
    """If all indices but one count through their dimensions: that one's dimension, it, and the row of each element."""
    counters = [_counter(index, block) for index in indices]
    counters = [None if axis in counters[:place] else axis for place, axis in enumerate(counters)]  # A diagonal.
    rows = tuple([counter for counter in counters if counter])
    if len(indices) != len(shape) or len(rows) != len(shape) - 1 or not rows:
        return None
    dimension = counters.index(None)
    extents = [extent for d, extent in enumerate(shape) if d != dimension]
    axes = [axis for axis in axes_for(block) if axis.extent > 1]
    if sorted(rows) != axes or [axis.extent for axis in rows] != extents or shape[dimension] >= np.iinfo(np.int32).max:
        return None
    position = tuple([every_position(block)[axis.number] for axis in rows])
    return dimension, _by_row(build.broadcast(indices[dimension], block), position, shape, dimension), position


def _counter(index: Node, block: Shape) -> Axis | None:
    """The axis of the block whose coordinate this is."""
    position = build.broadcast_position(every_position(block), index.shape)
    while isinstance(index.kind, View):
        position = substitute(index.kind.position, dict(zip(axes_for(index.shape), position, strict=True)))
        index = index.inputs[0]
    atom = position[0].atom if isinstance(index.kind, Iota) else None
    return atom if isinstance(atom, Axis) else None


def _by_row(x: Node, rows: Position, shape: Shape, dimension: int) -> Node:
    """From one value for each element of the block to one for each row of an array of this shape."""
    flat = (*shape[:dimension], 1, *shape[dimension + 1 :])
    others = [index for d, index in enumerate(every_position(flat)) if d != dimension]
    places = dict(zip(rows, others, strict=True))
    return build.view(x, flat, tuple([places.get(index, index) for index in every_position(x.shape)]))


def _is_at(column: Node, shape: Shape, dimension: int) -> Node:
    return apply("equal", build.cast(coordinate(shape, dimension), np.int32), build.cast(column, np.int32))
