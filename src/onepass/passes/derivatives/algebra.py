"""What derivative rules are written in."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from onepass.ir import build, combiners
from onepass.ir.nodes import Combiner, DType, Map, Node, Shape, is_storage_only
from onepass.ir.operators import OPERATORS


class NotDifferentiable(Exception):
    """The message names what has no rule."""


class Symbol(NDArrayOperatorsMixin):
    """A node that takes operators, ufuncs and `np.where`, as the operator table's derivatives need."""

    def __init__(self, node: Node) -> None:
        self.node = node

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any) -> Symbol:
        return Symbol(apply(ufunc.__name__, *[x.node if type(x) is Symbol else x for x in operands]))

    def __array_function__(self, function: Any, types: Any, operands: Any, kwargs: Any) -> Symbol:
        return self.__array_ufunc__(function, "__call__", *operands)


def apply(name: str, *operands: Node | float) -> Node:
    """Numbers become literals, with the dtype of the last node."""
    dtype = next(x.dtype for x in reversed(operands) if isinstance(x, Node))
    return build.apply(OPERATORS[name], *[x if isinstance(x, Node) else build.literal(x, dtype) for x in operands])


def is_inexact(dtype: DType) -> bool:
    return dtype.kind == "f" or is_storage_only(dtype)


def wide(dtype: DType) -> DType:
    """The dtype in which values of this one, and their cotangents, are computed."""
    return np.dtype(np.float32) if is_storage_only(dtype) else dtype


def filled(number: float, dtype: DType, shape: Shape) -> Node:
    return build.broadcast(build.literal(number, dtype), shape)


def total(terms: Iterable[Node]) -> Node:
    return functools.reduce(functools.partial(apply, "add"), terms)


def summed(x: Node, dimensions: Sequence[int]) -> Node:
    return build.reduce(combiners.of_ufunc("add", x.dtype), [x], dimensions) if dimensions else x


def summed_to(x: Node, shape: Shape) -> Node:
    """The transpose of broadcasting."""
    padded = (1,) * (len(x.shape) - len(shape)) + shape
    return build.reshape(summed(x, [d for d, extent in enumerate(padded) if extent != x.shape[d]]), shape)


def along(vector: Node, dimension: int, rank: int) -> Node:
    """A vector that broadcasts along the other dimensions."""
    return build.reshape(vector, (vector.size, *[1] * (rank - dimension - 1)))


def coordinate(shape: Shape, dimension: int) -> Node:
    return along(build.iota(shape[dimension]), dimension, len(shape))


def region(shape: Shape, dimension: int, span: range) -> list[range]:
    return [span if d == dimension else range(extent) for d, extent in enumerate(shape)]


def operator_of(combiner: Combiner) -> str | None:
    """The name of the operator that is all there is to a combiner, if one is."""
    match combiner.result:
        case [Node(Map(operator), inputs)] if inputs == combiner.left + combiner.right:
            return operator.name
    return None
