"""Derivatives of gathers, scatters and filters.

A gather and a scatter are each other's transposes, by the very same index node. Nothing that is as large as the
indices is needed from the forward program, so edge values can be recomputed.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from onepass.ir import build, combiners
from onepass.ir.index import Index, axes_for, every_position, substitute
from onepass.ir.nodes import Node, Scatter, View
from onepass.passes.derivatives.algebra import NotDifferentiable, along, apply, coordinate, filled, operator_of

_INT64 = np.dtype(np.int64)


def of_gather(node: Node, g: Node) -> Node:
    """For the source. An index that was out of range, and so clamped, adds nothing."""
    source, *indices = node.inputs
    block, row = build.common_shape(indices), source.shape[len(indices) :]
    vectors = [build.reshape(build.broadcast(index, block), (math.prod(block),)) for index in indices]
    places = [along(vector, 0, 1 + len(row)) for vector in vectors]
    rows = build.reshape(g, (math.prod(block), *row))
    return _scattered("add", filled(0, g.dtype, source.shape), places, rows, 0)


def of_scatter(node: Node, g: Node, is_checked: Callable[[Node], bool]) -> tuple[Node, Node, list[Node]]:
    """For the bins and for the values, and the conditions under which a value counts. Otherwise it has none."""
    assert isinstance(node.kind, Scatter)
    combiner, dimension = node.kind.combiner, node.kind.dimension
    (bins, *_), indices, (values, *_) = build.scatter_parts(node)
    rank, name = len(values.shape), operator_of(combiner)
    vectors = [vector for index in indices if (vector := _vector_behind(index, dimension))]
    are_vectors = len(vectors) == len(indices)
    places = [along(vector, dimension, rank) for vector in vectors] if are_vectors else indices

    def taken(array: Node) -> Node:
        if are_vectors and not dimension:
            return build.gather(array, *vectors)
        others = [coordinate(values.shape, d) for d in range(rank)]
        return build.gather(array, *others[:dimension], *places, *others[dimension + 1 :])

    inside = [
        apply("less", build.cast(place, np.uint64), build.const(np.uint64(extent)))
        for place, extent in zip(places, bins.shape[dimension:], strict=False)
        if not is_checked(_viewed(place))
    ]
    if name == "add":
        return g, taken(g), inside
    if name in ("maximum", "minimum", "fmax", "fmin"):
        stays, wins = apply("equal", bins, node), apply("equal", values, taken(node))
        ties = _scattered("add", build.cast(stays, g.dtype), indices, build.cast(wins, g.dtype), dimension)
        share = apply("divide", g, apply("maximum", ties, 1))
        return apply("where", stays, share, 0), taken(share), [*inside, wins]
    if combiner.result == combiner.right and len(combiner.result) == 1:
        turn = coordinate(values.shape, dimension)
        last = _scattered("maximum", filled(-1, _INT64, bins.shape), indices, turn, dimension)
        wins = apply("equal", taken(last), turn)
        return apply("where", apply("less", last, 0), g, 0), taken(g), [*inside, wins]
    raise NotDifferentiable(f"a scatter by {combiner.name}")


def of_filter(node: Node, g: Node) -> Node:
    """For the values where the mask is true. `g` has the length that the result turned out to have."""
    counts = build.scan(combiners.of_ufunc("add", _INT64), [build.cast(node.inputs[1], _INT64)], 0)
    return build.gather(g, apply("subtract", counts, 1))


def _scattered(name: str, bins: Node, indices: Sequence[Node], values: Node, dimension: int) -> Node:
    combiner = combiners.of_ufunc(name, bins.dtype, keeps_negative_zero=True)
    return build.scatter(combiner, [bins], indices, [values], dimension)


def _viewed(x: Node) -> Node:
    return _viewed(x.inputs[0]) if isinstance(x.kind, View) else x


def _vector_behind(index: Node, dimension: int) -> Node | None:
    """The innermost vector of which an index is just a broadcast, along all its other dimensions."""
    position, vector = every_position(index.shape), None
    wanted: tuple[tuple[Index, ...], tuple[int, ...]] = (position[dimension],), (index.shape[dimension],)
    while True:
        vector = index if (position, index.shape) == wanted else vector
        if not isinstance(index.kind, View):
            return vector
        position = substitute(index.kind.position, dict(zip(axes_for(index.shape), position, strict=True)))
        index = index.inputs[0]
