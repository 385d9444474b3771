"""Matrix products and convolutions. Each is a sum of `times` over views, so it needs no node kind of its own."""

import math
from collections.abc import Sequence
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from onepass.formulas import words
from onepass.formulas.floats import multiply_add
from onepass.formulas.value import Value
from onepass.ir import build
from onepass.ir.combiners import of_ufunc
from onepass.ir.nodes import Map, Node, Reduce
from onepass.ir.operators import OPERATORS, Operator


def _add_times(a: Value, b: Value, total: Value) -> Value:
    return multiply_add(a, b, total) if total.dtype.kind == "f" else total + a * b


def _bytes_of(word: Any) -> Any:
    return np.asarray(word)[..., None] >> np.arange(0, 32, 8, dtype=np.int32)


def _times_bytes(unsigned: Any, signed: Any) -> Any:
    return ((_bytes_of(unsigned) & 255) * _bytes_of(signed).astype(np.int8)).sum(-1, np.int32)


def _word(*parts: Any) -> Any:
    return sum(part.astype(np.uint8).astype(np.int32) << 8 * place for place, part in enumerate(parts))


TIMES = OPERATORS["times"]
WORD = Operator("word", _word, words.word, 4, "iu", cost=3, result=np.dtype(np.int32))
TIMES_BYTES = Operator("times_bytes", _times_bytes, lambda a, b: words.add_byte_products(a, b, a.like(0)), 2, "i")
"""Four terms at once, from a word of unsigned bytes and one of signed bytes."""
_ACCUMULATIONS = {
    TIMES: Operator("add_times", lambda a, b, total: total + a * b, _add_times, 3, TIMES.kinds),
    TIMES_BYTES: Operator("add_bytes", lambda a, b, total: total + _times_bytes(a, b), words.add_byte_products, 3, "i"),
}
THIN = 4
"""With no more rows, columns or terms than this, a product is bound by memory, and is an ordinary reduction."""


class Bytes(Enum):
    """The form in which a machine multiplies 8-bit integers quickly. Its value is the kind of each factor."""

    WORDS = "ui"
    SIGNED = "ii"


class Sizes(NamedTuple):
    """Of one product in a batch: rows by depth, times depth by columns."""

    rows: int
    depth: int
    columns: int


def contract(a: Node, b: Node, dimensions: Sequence[int], times: Operator = TIMES) -> Node:
    """The sum of a * b along some dimensions of the shape that they broadcast to. They have one dtype."""
    return build.reduce(of_ufunc("add", a.dtype), [build.apply(times, a, b)], dimensions)


def are_terms(node: Node) -> bool:
    return isinstance(node.kind, Map) and node.kind.operator in _ACCUMULATIONS


def is_contraction(node: Node) -> bool:
    return isinstance(node.kind, Reduce) and not node.kind.is_ragged and are_terms(node.inputs[0])


def sizes(product: Node) -> Sizes:
    assert isinstance(product.kind, Reduce)
    [terms], summed = product.inputs, product.kind.dimensions
    a, b = ((1,) * (len(terms.shape) - len(x.shape)) + x.shape for x in terms.inputs)
    kept = [dimension for dimension in range(len(terms.shape)) if dimension not in summed]
    rows, columns = (math.prod(ours[d] for d in kept if theirs[d] == 1) for ours, theirs in ((a, b), (b, a)))
    return Sizes(rows, terms.size // product.size, columns)


def is_matrix_product(node: Node) -> bool:
    return is_contraction(node) and min(sizes(node)) > THIN


def accumulation(product: Node) -> Operator:
    """From two factors and a sum to the next sum."""
    terms = product.inputs[0].kind
    assert isinstance(terms, Map)
    return _ACCUMULATIONS[terms.operator]
