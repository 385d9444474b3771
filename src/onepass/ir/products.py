"""Matrix products and convolutions. Each is a sum of `times` over views, so it needs no node kind of its own."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from onepass.formulas.floats import multiply_add
from onepass.formulas.value import Value
from onepass.ir import build
from onepass.ir.combiners import of_ufunc
from onepass.ir.nodes import Map, Node, Reduce
from onepass.ir.operators import OPERATORS, Operator


def _add_times(a: Value, b: Value, total: Value) -> Value:
    return multiply_add(a, b, total) if total.dtype.kind == "f" else total + a * b


TIMES = OPERATORS["times"]
_ADD_TIMES = Operator("add_times", lambda a, b, total: total + a * b, _add_times, 3, TIMES.kinds)
THIN = 4
"""With no more rows, columns or terms than this, a product is bound by memory, and is an ordinary reduction."""


class Sizes(NamedTuple):
    """Of one product in a batch: rows by depth, times depth by columns."""

    rows: int
    depth: int
    columns: int


def contract(a: Node, b: Node, dimensions: Sequence[int]) -> Node:
    """The sum of a * b along some dimensions of the shape that they broadcast to. They have one dtype."""
    return build.reduce(of_ufunc("add", a.dtype), [build.apply(TIMES, a, b)], dimensions)


def are_terms(node: Node) -> bool:
    return isinstance(node.kind, Map) and node.kind.operator is TIMES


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
    return _ADD_TIMES
