"""Products of 8-bit integers, in the form that a machine has instructions for.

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
from onepass.ir.products import THIN, TIMES, TIMES_BYTES, WORD, Bytes, contract, is_matrix_product, sizes
from onepass.passes.derivatives.algebra import apply, filled, region, summed, total
from onepass.passes.simplify import simplify

MOST_EXACT_TERMS = 1 << 15
"""So many products of bytes cannot overflow 32 bits."""
_ONES, _TOP_BITS = 0x01010101, -0x7F7F7F80


class _Factor(NamedTuple):
    """bytes + the sum of the offsets. Each has the rank of the terms, and no offset varies along the sum."""

    bytes: Node
    offsets: tuple[Node, ...] = ()


class _Packed(NamedTuple):
    """A factor as the machine takes it: the bytes are those + shift."""

    operand: Node
    shift: int
    total: Node
    """The sum of the bytes."""


def with_byte_products(graph: Graph, form: Bytes) -> Graph:
    packed = graph.rewritten(lambda x: _of_bytes(x, form) if x.dtype.kind in "iu" and is_matrix_product(x) else None)
    return graph if packed is graph else _with_inputs_as_words(simplify(packed))


def _of_bytes(product: Node, form: Bytes) -> Node | None:
    assert isinstance(product.kind, Reduce)
    [terms], dimensions, dtype = product.inputs, product.kind.dimensions, product.dtype
    along = {axes_for(terms.shape)[dimension] for dimension in dimensions}
    position, depth = every_position(terms.shape), sizes(product).depth
    a, b = (_factor(x, build.broadcast_position(position, x.shape), terms.shape, along) for x in terms.inputs)
    if not a or not b or depth <= 4 * THIN or (dtype.itemsize > 4 and depth > MOST_EXACT_TERMS):
        return None
    if any(x.bytes.shape[dimension] < terms.shape[dimension] for x in (a, b) for dimension in dimensions):
        return None
    a, b = sorted((a, b), key=lambda x: x.bytes.dtype.kind == "i")
    pack, times = (_as_words, TIMES_BYTES) if form is Bytes.WORDS else (_widened, TIMES)
    left, right = (pack(x.bytes, kind, dimensions) for x, kind in zip((a, b), form.value, strict=True))

    def number(value: int) -> Node:
        return build.cast(build.literal(value, np.int64), dtype)

    p, q = ([_without(offset, dimensions) for offset in x.offsets] for x in (a, b))
    parts = [apply("multiply", apply("multiply", total(p), total(q)), number(depth))] if p and q else []
    if left.shift and right.shift:
        parts.append(number(-depth * left.shift * right.shift))
    for offsets, own, other in ((p, left, right), (q, right, left)):
        if offsets or own.shift:
            parts.append(apply("multiply", total([number(own.shift), *offsets]), build.cast(other.total, dtype)))
    raw = build.cast(contract(left.operand, right.operand, dimensions, times), dtype)
    return build.broadcast(total([*parts, raw]), product.shape)


def _shift(x: Node, kind: str) -> int:
    """Flipping its top bit makes a byte of the other kind, 128 away."""
    return 0 if x.dtype.kind == kind else 128 if kind == "i" else -128


def _widened(x: Node, kind: str, dimensions: Sequence[int]) -> _Packed:
    shift = _shift(x, kind)
    flipped = build.cast(apply("bitwise_xor", x, 128), np.int8) if shift else x
    return _Packed(build.cast(flipped, np.int32), shift, summed(build.cast(x, np.int32), dimensions))


def _as_words(x: Node, kind: str, dimensions: Sequence[int]) -> _Packed:
    """Zeros fill the last word. At most one of two factors is flipped, so the other's zeros still cancel them."""
    dimension = max(reversed(dimensions), key=lambda dimension: min(x.shape[dimension], 16))
    extent, shift, ones = x.shape[dimension], _shift(x, kind), build.literal(_ONES, np.int32)
    if spare := -extent % 4:
        padded = (*x.shape[:dimension], extent + spare, *x.shape[dimension + 1 :])
        x = build.splice(filled(0, x.dtype, padded), list(map(range, x.shape)), x)
    spans = (range(first, extent + spare, 4) for first in range(4))
    words = build.apply(WORD, *[build.select(x, region(x.shape, dimension, span)) for span in spans])
    in_words = build.apply(TIMES_BYTES, *((ones, words) if x.dtype.kind == "i" else (words, ones)))
    return _Packed(apply("bitwise_xor", words, _TOP_BITS) if shift else words, shift, summed(in_words, dimensions))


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


def _without(x: Node, dimensions: Sequence[int]) -> Node:
    return build.reshape(x, tuple([extent for d, extent in enumerate(x.shape) if d not in dimensions]))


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
