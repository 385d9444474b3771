"""Matrix products and convolutions. Each is a sum of `times` over views, so it needs no node kind of its own."""

from collections.abc import Sequence

from onepass.ir import build
from onepass.ir.combiners import of_ufunc
from onepass.ir.nodes import Map, Node, Reduce
from onepass.ir.operators import OPERATORS

TIMES = OPERATORS["times"]


def contract(a: Node, b: Node, dimensions: Sequence[int]) -> Node:
    """The sum of a * b along some dimensions of the shape that they broadcast to. They have one dtype."""
    return build.reduce(of_ufunc("add", a.dtype), [build.apply(TIMES, a, b)], dimensions)


def are_terms(node: Node) -> bool:
    return isinstance(node.kind, Map) and node.kind.operator is TIMES


def is_contraction(node: Node) -> bool:
    return isinstance(node.kind, Reduce) and not node.kind.is_ragged and are_terms(node.inputs[0])
