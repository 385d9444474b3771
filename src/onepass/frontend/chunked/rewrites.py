"""Rewrites that save a pass over every block, or a shuffle. Each gives None where it does not apply."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from onepass.ir import build, combiners
from onepass.ir.graph import ancestry
from onepass.ir.index import axes_in
from onepass.ir.nodes import Combiner, Const, Gather, Literal, Map, Node, Reduce, Scatter, View
from onepass.ir.operators import OPERATORS, cast_to

_DOUBLE = np.dtype(np.float64)
_ZERO, _ONE = build.literal(0, _DOUBLE), build.literal(1, _DOUBLE)


def squares_from_moments(node: Node) -> Node | None:
    """sum((x - c) ** 2) is sum((x - m) ** 2) + n * (m - c) ** 2, where m is the exact mean of x.

    When c is the mean as NumPy rounds it, the blocks then need not wait in memory until it is known.
    """
    if not _is_sum(node) or node.dtype.kind != "f":
        return None
    assert isinstance(node.kind, Reduce)
    dimensions, shape = node.kind.dimensions, node.inputs[0].shape
    outer, square = _unmasked(node.inputs[0])
    if _name(square) not in ("multiply", "square") or len(set(square.inputs)) != 1:
        return None
    inner, deviation = _unmasked(square.inputs[0])
    if _name(deviation) != "subtract" or (outer and inner):
        return None
    (x, centre), masked = deviation.inputs, outer or inner
    kept = tuple(1 if d in dimensions else extent for d, extent in enumerate(shape))
    if x.shape != shape or (1,) * (len(shape) - len(centre.shape)) + centre.shape != kept:
        return None
    total = _numerator(centre)
    if not _is_sum(total):
        return None
    mask, terms = _unmasked(total.inputs[0]) if masked else (None, total.inputs[0])
    if terms is not x or mask != masked or total.kind != node.kind:  # An infinite x must make the centre so too.
        return None

    def only(value: Node) -> Node:
        arms = (value, _ZERO) if masked and masked[1] else (_ZERO, value)
        return build.broadcast(_apply("where", masked[0], *arms) if masked else value, shape)

    fields = [only(_ONE), only(build.cast(x, _DOUBLE)), *[build.broadcast(_ZERO, shape)] * 2]
    count, pivot, offset, squares = (build.reduce(_moments(), fields, dimensions, field) for field in range(4))
    gap = _apply("add", _apply("subtract", pivot, build.cast(build.reshape(centre, node.shape), _DOUBLE)), offset)
    result = _apply("add", squares, _apply("multiply", count, _apply("multiply", gap, gap)))
    return build.cast(_apply("where", _apply("equal", count, _ZERO), _ZERO, result), node.dtype)


def scatter_into_identity(node: Node) -> Node | None:
    """Scattering into bins is combining them with a scatter into the identity, which any block can start from."""
    if not isinstance(kind := node.kind, Scatter):
        return None
    bins, indices, values = build.scatter_parts(node)
    empty = [build.broadcast(identity, node.shape) for identity in kind.combiner.identity]
    if all(x.kind == y.kind and _source(x).kind == _source(y).kind for x, y in zip(bins, empty, strict=True)):
        return None
    totals = [build.scatter(kind.combiner, empty, indices, values, kind.dimension, f) for f in range(len(bins))]
    return combiners.combine_nodes(kind.combiner, bins, totals)[kind.field]


def unflattened(vectors: Sequence[Node], is_shuffle: Callable[[Node], bool]) -> list[Node] | None:
    """f(x.ravel()) is f(x).ravel(). Gives f(x) for each vector, for a user to whom their order does not matter."""
    shape = vectors[0].shape

    def is_end(node: Node) -> bool:
        return node.shape != shape or not isinstance(node.kind, Map | Gather)

    nodes = [node for node in ancestry(vectors, is_end) if node.shape == shape]
    shapes = {node.inputs[0].shape for node in nodes if is_shuffle(node)}
    if len(shape) != 1 or len(shapes) != 1:
        return None
    original, new = shapes.pop(), dict[Node, Node]()
    for node in nodes:
        if is_shuffle(node):
            new[node] = node.inputs[0]
        elif isinstance(node.kind, View) and not axes_in(node.kind.position):
            new[node] = build.view(node.inputs[0], original, node.kind.position)
        elif is_end(node) or (isinstance(node.kind, Gather) and not _is_lookup(node)):
            return None
        else:
            new[node] = Node(node.kind, tuple(new.get(x, x) for x in node.inputs), node.dtype, original)
    return [new[vector] for vector in vectors]


@cache
def _moments() -> Combiner:
    """(count, pivot, mean - pivot, sum of squares about the mean). The pivot is a term, so no offset costs digits."""

    def formula(left: Sequence[Node], right: Sequence[Node]) -> Sequence[Node]:
        count = _apply("add", left[0], right[0])
        pivot = _apply("where", _apply("equal", left[0], _ZERO), right[1], left[1])
        gap = _apply("add", _apply("subtract", right[1], pivot), _apply("subtract", right[2], left[2]))
        gap = _apply("where", _apply("equal", right[0], _ZERO), _ZERO, gap)
        shift = _apply("multiply", gap, _apply("divide", right[0], _apply("fmax", count, _ONE)))
        between = _apply("multiply", _apply("multiply", gap, left[0]), shift)
        return count, pivot, _apply("add", left[2], shift), _apply("add", left[3], _apply("add", right[3], between))

    return combiners.combiner("moments", [_ZERO] * 4, formula)


def _apply(name: str, *operands: Node) -> Node:
    return build.apply(OPERATORS[name], *operands)


def _name(node: Node) -> str:
    return node.kind.operator.name if isinstance(node.kind, Map) else ""


def _source(node: Node) -> Node:
    return _source(node.inputs[0]) if isinstance(node.kind, View) else node


def _is_lookup(gather: Node) -> bool:
    source, *indices = gather.inputs
    return len(indices) == len(source.shape) and source.shape != gather.shape


def _is_sum(node: Node) -> bool:
    return isinstance(node.kind, Reduce) and node.kind.combiner is combiners.of_ufunc("add", node.dtype)


def _is_zero(node: Node) -> bool:
    scalar = _source(node)
    if _name(scalar) == cast_to(scalar.dtype).name:
        return _is_zero(scalar.inputs[0])
    return isinstance(scalar.kind, Const | Literal) and not any(scalar.kind.bits)


def _unmasked(node: Node) -> tuple[tuple[Node, bool] | None, Node]:
    """where(mask, x, 0) gives ((mask, True), x), and where(mask, 0, x) gives ((mask, False), x)."""
    if _name(node) == "where":
        mask, chosen, otherwise = node.inputs
        if _is_zero(otherwise) or _is_zero(chosen):
            return ((mask, True), chosen) if _is_zero(otherwise) else ((mask, False), otherwise)
    return None, node


def _numerator(node: Node) -> Node:
    while isinstance(node.kind, View) or _name(node) in ("divide", cast_to(node.dtype).name):
        node = node.inputs[0]
    return node
