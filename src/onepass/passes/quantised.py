"""Products of 8-bit integers, for a machine that multiplies and adds four pairs of bytes at once.

Zero points move out of the sum: the sum of (a + p) * (b + q) is that of a * b, and p times that of b, and so on.
Integers wrap, so this is exact.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onepass.ir import build
from onepass.ir.graph import Graph, ancestry
from onepass.ir.index import Axis, Position, axes_for, axes_in, every_position, flatten, substitute
from onepass.ir.nodes import Input, Map, Node, Reduce, Shape, View
from onepass.ir.operators import cast_to
from onepass.ir.products import THIN, TIMES_BYTES, WORD, contract, is_matrix_product, sizes
from onepass.passes.derivatives.algebra import apply, filled, region, total
from onepass.passes.simplify import simplify

MOST_EXACT_TERMS = 1 << 15
"""So many products of bytes cannot overflow 32 bits."""
_ONES, _TOP_BITS = 0x01010101, -0x7F7F7F80


class _Factor(NamedTuple):
    """bytes + the sum of the offsets. Each has the rank of the terms, and no offset varies along the sum."""

    bytes: Node
    offsets: tuple[Node, ...] = ()


def with_byte_products(graph: Graph) -> Graph:
    packed = graph.rewritten(
        lambda node: _in_words(node) if node.dtype.kind in "iu" and is_matrix_product(node) else None
    )
    return graph if packed is graph else _with_inputs_as_words(simplify(packed))


def _in_words(product: Node) -> Node | None:
    assert isinstance(product.kind, Reduce)
    [terms], dimensions, dtype = product.inputs, product.kind.dimensions, product.dtype
    along = {axes_for(terms.shape)[dimension] for dimension in dimensions}
    position, depth = every_position(terms.shape), sizes(product).depth
    a, b = (_factor(x, build.broadcast_position(position, x.shape), terms.shape, along) for x in terms.inputs)
    packed = max(reversed(dimensions), key=lambda dimension: min(terms.shape[dimension], 16))
    if not a or not b or depth <= 4 * THIN or (dtype.itemsize > 4 and depth > MOST_EXACT_TERMS):
        return None
    if any(x.bytes.shape[dimension] < terms.shape[dimension] for x in (a, b) for dimension in dimensions):
        return None
    a, b = sorted((a, b), key=lambda x: x.bytes.dtype.kind == "i")
    left, right = _words(a.bytes, packed), _words(b.bytes, packed)
    sum_a, sum_b = (build.cast(_sum_of_bytes(x, dimensions), dtype) for x in (left, right))
    parts = []
    if a.bytes.dtype.kind == "i":  # Flipping its top bit adds 128 to a signed byte, and takes it from an unsigned one.
        left, parts = apply("bitwise_xor", left, _TOP_BITS), [_scaled(sum_b, -128)]
    elif b.bytes.dtype.kind == "u":
        right, parts = apply("bitwise_xor", right, _TOP_BITS), [_scaled(sum_a, 128)]
    p, q = ([_without(total(x.offsets), dimensions)] if x.offsets else [] for x in (a, b))
    parts += [apply("multiply", *pair) for pair in [*zip(p, [sum_b], strict=False), *zip(q, [sum_a], strict=False)]]
    if p and q:
        parts.append(apply("multiply", apply("multiply", *p, *q), build.cast(_count(terms, dimensions), dtype)))
    raw = build.cast(contract(left, right, dimensions, TIMES_BYTES), dtype)
    return build.broadcast(total([*parts, raw]), product.shape)


def _factor(node: Node, position: Position, shape: Shape, along: set[Axis]) -> _Factor | None:
    """`position` is where the terms, which have that shape, read the node."""

    def at(x: Node) -> Position:
        return build.broadcast_position(position, x.shape)

    match node:
        case Node(View(inner), [x]):
            return _factor(x, substitute(inner, dict(zip(axes_for(node.shape), position, strict=True))), shape, along)
        case _ if node.dtype.itemsize == 1:
            return _Factor(_compact(node, position, shape))
        case Node(Map(operator), [x]) if operator is cast_to(node.dtype) and x.dtype in (np.int8, np.uint8):
            return _Factor(_compact(x, position, shape))
        case Node(Map(operator), [x, offset]) if operator.name in ("add", "subtract"):
            if along.isdisjoint(axes_in(at(offset))) and (factor := _factor(x, at(x), shape, along)):
                offset = _compact(offset, at(offset), shape)
                signed = apply("negative", offset) if operator.name == "subtract" else offset
                return _Factor(factor.bytes, (*factor.offsets, signed))
    return None


def _compact(x: Node, position: Position, shape: Shape) -> Node:
    varying = axes_in(position)
    return build.view(x, tuple([axis.extent if axis in varying else 1 for axis in axes_for(shape)]), position)


def _words(x: Node, dimension: int) -> Node:
    """Zeros fill the last word."""
    extent = x.shape[dimension]
    if spare := -extent % 4:
        padded = (*x.shape[:dimension], extent + spare, *x.shape[dimension + 1 :])
        x = build.splice(filled(0, x.dtype, padded), list(map(range, x.shape)), x)
    spans = (range(first, extent + spare, 4) for first in range(4))
    return build.apply(WORD, *[build.select(x, region(x.shape, dimension, span)) for span in spans])


def _sum_of_bytes(words: Node, dimensions: Sequence[int]) -> Node:
    ones = build.literal(_ONES, np.int32)
    operands = (ones, words) if words.inputs[0].dtype.kind == "i" else (words, ones)
    return contract(*operands, dimensions, TIMES_BYTES)


def _scaled(x: Node, factor: int) -> Node:
    return apply("multiply", x, build.cast(build.literal(factor, np.int64), x.dtype))


def _without(x: Node, dimensions: Sequence[int]) -> Node:
    return build.reshape(x, tuple([extent for d, extent in enumerate(x.shape) if d not in dimensions]))


def _count(terms: Node, dimensions: Sequence[int]) -> Node:
    return build.literal(np.prod([terms.shape[dimension] for dimension in dimensions]), np.int64)


def _with_inputs_as_words(graph: Graph) -> Graph:
    """An input that is only read four neighbouring bytes at a time is an input of words."""
    nodes = ancestry([*graph.inputs, *graph.roots])
    users = Counter([*graph.roots, *(update.target for update in graph.updates), *(x for n in nodes for x in n.inputs)])
    new: dict[Node, Node] = {}
    for node in nodes:
        if node.kind == Map(WORD) and all(users[x] == 1 for x in node.inputs) and (words := _as_input(node)):
            array = node.inputs[0].inputs[0]
            if users[array] == len(node.inputs):
                new[node] = new[array] = words
    for node in nodes:
        if node not in new:
            new[node] = node.with_inputs(new[x] for x in node.inputs)
    return graph.replaced(new)


def _as_input(word: Node) -> Node | None:
    match word.inputs:
        case [Node(View(position), [Node(Input(strides)) as array]), *_]:
            first = flatten(position, strides)
        case _:
            return None
    for place, part in enumerate(word.inputs):
        if not isinstance(part.kind, View) or part.inputs != (array,):
            return None
        if flatten(part.kind.position, strides) != first + place:
            return None
    steps = [first.coefficient(axis) for axis in axes_for(word.shape)]
    if not first.is_affine or first.offset or any(step % 4 or step < 0 for step in steps):
        return None
    return build.array(word.dtype, word.shape, [step // 4 for step in steps])
